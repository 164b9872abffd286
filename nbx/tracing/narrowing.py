"""A scalar that is an int for some data and a float for other. The graph has it as a float.

Its storage says when it `is_int`, so that it is one again wherever that can be seen.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbx.ir.graph import Value
from nbx.ops.elementwise import full, scalar_constant
from nbx.tracing import adoption, convert, ranges
from nbx.tracing.number import example_of, is_scalar
from nbx.tracing.trace import both, current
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
)


def flag(x: object) -> Value | None:
    return x.storage.is_int if type(x) is Tracer and x.is_scalar else None


def when_int(x: Any) -> Value | None:
    """The flag, or else when one of NumPy's floats is Python's int instead."""
    mixed = convert.mixed(x)
    is_either = mixed and x.dtype.kind in "fc" and mixed.number.dtype.kind not in "fc"
    return flag(x) or (mixed.is_python if mixed and is_either else None)


def is_int(x: Any) -> Value:
    """For any scalar."""
    if found := when_int(x):
        return found
    dtype = x.dtype if type(x) is Tracer else np.asarray(example_of(x)).dtype
    return full((), dtype.kind in "biu", bool)


def require_exact(x: Any) -> None:
    """For a scalar that is about to be kept as a float."""
    if flag(x) or convert.mixed(x) or convert.result_type(x).kind not in "iu":
        return
    if is_long := ranges.beyond(convert.value(x), -(2**53), 2**53):
        current().exit(is_long, "an int of over 53 bits is a float on another path")


def marked(x: Tracer, when: Value) -> Tracer:
    """`x` is new."""
    if x.dtype == np.float64 or (x.dtype.kind == "f" and convert.mixed(x)):
        x.storage.is_int = None if scalar_constant(when) == 0 else when
    return x


def operate(function: Callable[..., Any], operands: Sequence[Any], result: Any) -> Any:
    """Passes the mark on, from the operands of one of Python's operators to its result."""
    if not any(map(flag, operands)) or type(result) is not Tracer or result.dtype.kind != "f":
        return result
    is_square = function.__name__ == "power" and type(operands[1]) is int and operands[1] >= 0
    if result.is_scalar and (function in _CLOSED or is_square):
        fresh = result if all(result is not x for x in operands) else +result
        return marked(fresh, functools.reduce(both, map(is_int, operands)))
    return result


def require_floats(name: str, operands: Sequence[Any]) -> None:
    """For a function that makes an array. If that would be of ints, Python runs the call."""
    leaves: list[Any] = []
    adoption.mapped(leaves.append, tuple(operands))
    if not (flags := [*filter(None, map(when_int, leaves))]):
        return
    numbers = [x for x in leaves if (is_scalar(x) or type(x) is Tracer) and not when_int(x)]
    if not any(convert.result_type(x).kind in "fc" for x in numbers):
        leave_ints(functools.reduce(both, flags), f"`{name}` gives")


def leave_ints(when: Value, subject: str) -> None:
    """A derivative has no plain form, and is the same for ints as for their floats."""
    if not current().differentiation.order:
        current().exit(when, f"the data decides whether {subject} ints or floats")


def narrowed(is_int: Any, x: Any) -> Any:
    """The real value. Under a transform it may still be traced."""
    if type(x) is Tracer:
        return marked(+x, convert.value(is_int))
    return x if not is_int else int(x) if type(x) in (float, int, bool) else np.int64(x)
