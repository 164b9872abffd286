"""A scalar that is an int for some data and a float for other. The graph has it as a float.

Its storage says when it `is_int`, so that it is one again wherever that can be seen. A complex
scalar says in the same way when it `is_real`.
"""

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from nbx.ir.graph import Value
from nbx.ops import reductions
from nbx.ops.elementwise import apply, cast, full, scalar_constant
from nbx.tracing import adoption, convert, ranges
from nbx.tracing.mixed import MixedRows
from nbx.tracing.number import example_of, is_scalar
from nbx.tracing.trace import Trace, both, current
from nbx.tracing.tracer import Tracer

# Of ints, these give an int.
_CLOSED = (
    np.add,
    np.subtract,
    np.multiply,
    np.floor_divide,
    np.remainder,
    np.negative,
    np.positive,
    np.absolute,
    np.maximum,
    np.minimum,
    np.sign,
    np.square,
    np.conjugate,
)
# Of real numbers, these give the real part of what they give for complex ones.
_REAL = (*_CLOSED, np.divide, np.exp, np.sin, np.cos, np.sinh, np.cosh, np.tanh)


def flag(x: object) -> Value | None:
    return x.storage.is_int if type(x) is Tracer and x.is_scalar else None


def real_flag(x: object) -> Value | None:
    return x.storage.is_real if type(x) is Tracer and x.is_scalar else None


def is_marked(x: object) -> bool:
    return bool(flag(x) or real_flag(x))


def when_int(x: object) -> Value | None:
    """The flag, or else when one of NumPy's floats is Python's int instead."""
    if type(x) is Tracer and type(x.storage) is MixedRows and x.shape:
        if x.dtype.kind not in "fc" or x.storage.python.kind in "fc":
            return None
        return reductions.over_all("logical_and", x.storage.is_python.read(x.layout), False)
    mixed = convert.mixed(x)
    is_either = mixed and mixed.type.dtype.kind in "fc" and mixed.number.dtype.kind not in "fc"
    return flag(x) or (mixed.is_python if mixed and is_either else None)


def is_int(x: object) -> Value:
    """For any scalar."""
    if found := when_int(x):
        return found
    dtype = x.dtype if type(x) is Tracer else np.asarray(example_of(x)).dtype
    return full((), dtype.kind in "biu", bool)


def is_real(x: object) -> Value:
    """For any scalar or array."""
    if found := real_flag(x):
        return found
    if (mixed := convert.mixed(x)) and mixed.type.dtype.kind == "c" != mixed.number.dtype.kind:
        return mixed.is_python
    return full((), convert.result_type(x).kind != "c", bool)


def require_exact(x: object) -> None:
    """For a scalar that is about to be kept as a float."""
    if not (flag(x) or convert.mixed(x)) and convert.result_type(x).kind in "iu":
        require_53_bits(current(), convert.value(x))


def require_53_bits(trace: Trace, x: Value, when: Value | None = None) -> None:
    """For ints that pass through a float. One that has been rounded is at least 2**53."""
    if x.dtype.kind in "iu":
        is_long = ranges.beyond(x, -(2**53), 2**53)
    else:
        size = apply("absolute", cast(x, float))
        is_long = apply("logical_not", apply("less", size, full((), 2.0**53, float), dtype=bool))
    if is_long and scalar_constant(is_long) != 0:
        reason = "an int of over 53 bits is a float on another path"
        trace.exit(both(when, is_long) if when else is_long, reason)


def marked(x: Tracer, when: Value) -> Tracer:
    """`x` is new."""
    if x.dtype in (np.float64, np.complex128) or (x.dtype.kind in "fc" and convert.mixed(x)):
        x.storage.is_int = None if scalar_constant(when) == 0 else when
    return x


def marked_real(x: Tracer, when: Value) -> Tracer:
    if x.dtype == np.complex128 or (x.dtype.kind == "c" and convert.mixed(x)):
        x.storage.is_real = None if scalar_constant(when) == 0 else when
    return x


def _all(flags: Iterable[Value]) -> Value:
    found = list(flags)
    never = (x for x in found if scalar_constant(x) == 0)
    return next(never, None) or functools.reduce(both, found)


def operate(function: Callable[..., object], operands: Sequence[object], result: object) -> object:
    """Passes the mark on, from the operands of one of Python's operators to its result."""
    if not any(map(is_marked, operands)) or type(result) is not Tracer or not result.is_scalar:
        return result
    exponent = operands[1] if function.__name__ == "power" and type(operands[1]) is int else None
    fresh = result if all(result is not x for x in operands) else +result
    if function in _CLOSED or (exponent is not None and exponent >= 0):
        marked(fresh, _all(map(is_int, operands)))
    elif function.__name__ == "power" and not (exponent and convert.is_weak(result)):
        leave_ints(_all(map(is_int, operands)), "a power is of")
    if function in (np.floor_divide, np.remainder):
        _require_divisor(flag(fresh), operands[1])
    if function in _REAL or exponent is not None:
        marked_real(fresh, _all(map(is_real, operands)))
    else:
        require_complex(function.__name__, operands, fresh)
    return fresh


def _require_divisor(are_ints: Value | None, divisor: object) -> None:
    """By zero, NumPy's ints give 0 where its floats give no number."""
    if are_ints and not scalar_constant(value := convert.value(divisor)):
        is_zero = apply("equal", value, full((), 0, value.dtype), dtype=bool)
        leave_ints(both(are_ints, is_zero), "a division by zero is of")


def require_complex(name: str, operands: Sequence[object], result: object) -> None:
    """If a result that has no mark would be real, Python runs the call."""
    if type(result) is not Tracer or result.dtype.kind != "c" or real_flag(result):
        return
    numbers = numbers_in(operands)
    if not any(map(real_flag, numbers)) or current().differentiation.order:
        return
    if scalar_constant(are_real := _all(map(is_real, numbers))) != 0:
        current().exit(are_real, f"the data decides whether `{name}` is given a complex number")


def numbers_in(operands: Sequence[object]) -> list[object]:
    leaves: list[object] = []
    adoption.mapped(leaves.append, tuple(operands))
    return [x for x, _ in convert.evenly_spaced(leaves) if is_scalar(x) or type(x) is Tracer]


def leave_ints(when: Value, subject: str) -> None:
    """A derivative has no plain form, and is the same for ints as for their floats."""
    if not current().differentiation.order and scalar_constant(when) != 0:
        current().exit(when, f"the data decides whether {subject} ints or floats")


def narrowed(is_int: bool | np.bool_, x: Tracer | float) -> object:
    """The real value. Under a transform it may still be traced."""
    if type(x) is Tracer:
        return marked(+x, convert.value(is_int))
    return x if not is_int else int(x) if type(x) in (float, int, bool) else np.int64(x)


def real_part(is_real: bool | np.bool_, x: Tracer | complex) -> object:
    """The same, for a complex number."""
    if type(x) is Tracer:
        return marked_real(+x, convert.value(is_real))
    return x.real if is_real else x
