"""Operators on Python numbers, of which some are traced. An int has 64 bits, and never wraps."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, DivisionError, DTypeError, RangeError
from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.library.numpy.ufuncs import COMPARISONS
from nbx.library.typing import Array, Numeric
from nbx.ops.elementwise import apply, cast, full, scalar_constant
from nbx.tracing import convert, freezing, narrowing, protocols, ranges, stacking, tracer
from nbx.tracing.dispatch import implements
from nbx.tracing.frame import patterns
from nbx.tracing.mixed import Mixed
from nbx.tracing.number import example_of
from nbx.tracing.python import sameness
from nbx.tracing.trace import Trace, both, current, is_ok, ok
from nbx.tracing.tracer import Kind, Tracer

Operator = Callable[..., Any]

INT = np.dtype(np.int64)

_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
# For each operator that can overflow, about what it gives, from floats.
_ESTIMATES: dict[Operator, Operator] = {
    **{f: f for f in (np.add, np.subtract, np.multiply, np.negative, np.absolute)},
    np.floor_divide: np.divide,
    np.left_shift: lambda x, n: np.ldexp(x, np.minimum(n, 64).astype(np.int32)),
    protocols.power: np.power,
}
# Python takes whole powers of a complex number, up to this, by multiplication.
_MOST_MULTIPLIED = 100
_TOO_LONG = (
    "a Python int that depends on the data has passed 64 bits; "
    "compute with np.int64 or np.uint64 to let it wrap, or with float"
)


@implements(Kind.WEAK)
def operate(function: Operator, *operands: Numeric) -> Tracer | tuple[object, object]:
    if function is np.divmod:
        return operate(np.floor_divide, *operands), operate(np.remainder, *operands)
    if any(map(convert.mixed, operands)):
        return _both_ways(function, operands)
    if function in COMPARISONS:
        is_order = function not in (np.equal, np.not_equal)
        if is_order and complex in map(convert.promotes_as, operands):
            raise DTypeError("Python's complex numbers have no order; compare abs(z) or z.real")
        return _weak(convert.value(_compare(function, *operands)))
    arrays = _promoted(function, operands)
    _check_domain(function, *arrays)
    result = (_power if function is protocols.power else function)(*arrays)
    if result.dtype == INT and function in _ESTIMATES and not ranges.is_exact(result.value):
        _unroll_for_long_ints(function, arrays, result.value)
        if has_wrapped := _has_wrapped(function, arrays, result):
            current().check(has_wrapped, RangeError, _TOO_LONG, is_limit=True)
    return _weak(result.value)


def _has_wrapped(function: Operator, operands: Sequence[Tracer], result: Tracer) -> Value | None:
    if function in (np.add, np.subtract, np.multiply):
        x, y = (convert.value(operand, INT) for operand in operands)
        if (known := scalar_constant(y)) is not None:
            return ranges.beyond(x, *_domain(*_line(function, int(known), is_first=False)))
        if (known := scalar_constant(x)) is not None:
            return ranges.beyond(y, *_domain(*_line(function, int(known), is_first=True)))
    if function in (np.add, np.subtract):
        a, b = (operand.astype(INT) for operand in operands)
        return convert.value((a ^ result) & ((b ^ result) if function is np.add else (a ^ b)) < 0)
    # It is then out by at least 2⁶⁴, which even a float shows.
    estimate = _ESTIMATES[function](*(x.astype(float) for x in operands))
    return convert.value(abs(estimate - result) > 2.0**63)


def _line(function: Operator, constant: int, is_first: bool) -> tuple[int, int]:
    """The slope and the intercept of an operator that has one constant operand."""
    if function is np.subtract:
        return (-1, constant) if is_first else (1, -constant)
    return (1, constant) if function is np.add else (constant, 0)


def _domain(slope: int, intercept: int) -> ranges.Bounds:
    """The ints at which a line that is not level has 64 bits."""
    low, high = (-(2**63) - intercept, 2**63 - 1 - intercept)[:: 1 if slope > 0 else -1]
    return -(-low // slope), high // slope


def _unroll_for_long_ints(function: Operator, operands: Sequence[Tracer], result: Value) -> None:
    """A short loop may be building an int, such as a factorial, that only Python can hold."""
    is_long = (ranges.magnitude(x.value) > ranges.COUNTER for x in operands)
    if function not in (np.add, np.subtract) or all(is_long):
        freezing.unfold(result, is_costly=True)


def _weak(x: Value) -> Tracer:
    return tracer.of_kind(x, Kind.WEAK)


def _promoted(function: Operator, operands: Sequence[Numeric]) -> list[Tracer]:
    """As NumPy's scalars, of the one dtype that Python would compute in."""
    dtype = convert.result_type(*operands, 0.0 if function is np.divide else False)
    dtype = INT if dtype.kind == "b" and function not in _BITWISE else dtype
    try:
        return [tracer.result(convert.value(x, dtype)) for x in operands]
    except OverflowError:
        raise RangeError(_TOO_LONG) from None


def _compare(function: Operator, x: Numeric, y: Numeric) -> Array:
    """Python compares an int with a float exactly, where NumPy would round the int."""
    if {convert.promotes_as(x), convert.promotes_as(y)} != {int, float}:
        return function(x, y)
    if convert.promotes_as(x) is float:
        return _compare(lambda a, b: function(b, a), y, x)
    if type(x) is int:
        found = function(near := float(x), y)
        return (
            found if near == x else np.where(np.equal(y, near), function(x - int(near), 0), found)
        )
    whole, real = (tracer.result(convert.value(*pair)) for pair in ((x, INT), (y, None)))
    if ranges.magnitude(whole.value) <= 2**53:
        return function(whole, real)
    # Each half is exact as a float, and so is the first difference wherever its sign is in doubt.
    low: Array = np.bitwise_and(whole, 2**32 - 1)
    return function(np.subtract(whole, low) - real, -low)


def _check_domain(function: Operator, *operands: Tracer) -> None:
    last = operands[-1]
    least = ranges.bounds(last.value)[0] if last.dtype == INT else 0
    if function in _DIVISIONS and not (scalar_constant(last.value) or least > 0):
        convert.check(last == 0, DivisionError, "division by zero")
    if function in (np.left_shift, np.right_shift) and least < 0:
        convert.check(last < 0, ArgumentError, "negative shift count")


def _known(x: Tracer) -> complex | None:
    return None if (found := scalar_constant(x.value)) is None else found.item()


def _power(base: Tracer, exponent: Tracer) -> Tracer:
    known = _known(exponent)
    if known is None and exponent.dtype == INT and ranges.bounds(exponent.value)[0] < 0:
        freezing.unfold(exponent.value)  # Its sign decides the result's type.
    if known is None or known.real < 0:
        failed = (base == 0) & (exponent.real < 0)
        current().check(failed.value, DivisionError, "zero cannot be raised to a negative power")
    if (
        known is None
        and exponent.dtype == INT
        and (negative := ranges.beyond(exponent.value, 0, 2**63))
    ):
        message = "an int to a negative power is a float; convert the base with float(x)"
        current().exit(negative, message.partition(";")[0], ArgumentError(message))
    if base.dtype.kind == "f" and _may_be_complex(_known(base), known):
        if stacking.has_fixed_types():  # There may be no plain form to leave the call to.
            freezing.unfold(base.value, exponent.value, is_costly=True)
        message = "a negative number to a fractional power is complex; convert it with complex(x)"
        is_complex = (base < 0) & (exponent % 1 > 0)
        current().exit(is_complex.value, message.partition(";")[0], ArgumentError(message))
    if base.dtype.kind == "c" and not stacking.has_fixed_types():
        return _complex_power(base, exponent, known)
    base = base * 1.0 if known is not None and known.real < 0 else base
    result = convert.asarray(
        (np.float_power if base.dtype.kind == "f" else np.power)(base, exponent)
    )
    if result.dtype.kind == "f" and (known is None or abs(known) > 1):
        overflows = convert.asarray(np.isinf(result) & np.isfinite(base) & np.isfinite(exponent))
        current().check(overflows.value, RangeError, "a power of a Python float is out of range")
    return result


def _may_be_complex(base: complex | None, exponent: complex | None) -> bool:
    """Of a power of floats. Each is None unless it is known."""
    return (base is None or base.real < 0) and (exponent is None or exponent.real % 1 != 0)


def _complex_power(base: Tracer, exponent: Tracer, known: complex | None) -> Tracer:
    """Python's steps are not NumPy's, which shows in the signs of zeros and in overflow."""
    if known is None or known.imag or known.real % 1 or abs(known) > _MOST_MULTIPLIED:
        result = convert.asarray(np.power(base, exponent))
        is_edge = (result.real == 0) | (result.imag == 0) | ~np.isfinite(result)
        current().exit(
            is_edge.value, "a power of a Python complex number has a zero or infinite part"
        )
        return result
    count, square = abs(int(known.real)), base
    result = one = tracer.result(full((), 1, base.dtype))
    for bit in range(count.bit_length()):
        result, square = result * square if count >> bit & 1 else result, square * square
    result = one / result if known.real < 0 else result
    overflows = convert.value(np.isinf(result))
    current().check(overflows, RangeError, "complex exponentiation is out of range")
    return result


# Scalars that are Python's for only some data


def _both_ways(function: Operator, operands: Sequence[Numeric]) -> Tracer:
    storages = list(map(convert.mixed, operands))
    pairs, mixed = list(zip(operands, storages, strict=True)), list(filter(None, storages))
    is_python = functools.reduce(both, dict.fromkeys(m.is_python for m in mixed))
    _leave_lone_numbers(function, mixed)
    numbers = [_weak(m.number) if m else x for x, m in pairs]
    number, in_python = _attempt(functools.partial(operate, function, *numbers))
    scalar, in_numpy = _attempt(
        lambda: function(*(_as_numpy(m, is_python) if m else x for x, m in pairs))
    )
    is_fixed = stacking.has_fixed_types()
    if isinstance(scalar, Exception):
        if isinstance(number, Exception) or is_fixed:
            raise scalar
        return _unless(apply("logical_not", is_python), _weak(number), in_python, scalar)
    if isinstance(number, Exception):
        return _unless(is_python, tracer.result(scalar), in_numpy, number)
    dtype = np.result_type(scalar.dtype, number.dtype.type().item())
    # No one scalar can be NumPy's bool and Python's int, or NumPy's int and Python's float.
    if dtype != scalar.dtype and not is_fixed:
        if scalar.dtype.kind == "b":
            return _unless(is_python, tracer.result(scalar), in_numpy)
        return _unless(apply("logical_not", is_python), _weak(number), in_python)
    if not (is_ok(in_python) and is_ok(in_numpy)):
        current().absorb(apply("where", is_python, in_python, in_numpy))
    agrees = dtype == scalar.dtype and dtype.kind != "c" and all(map(_is_faithful, mixed))
    if not agrees:
        scalar = apply("where", is_python, cast(number, dtype), cast(scalar, dtype))
    return _mixed(scalar, is_python, scalar if dtype == number.dtype else number)


def _attempt(compute: Callable[[], object]) -> tuple[Value | Exception, Value]:
    """The result, or the error that any such operands would raise, and the statuses."""
    with Trace().opened() as trace:
        try:
            return convert.value(compute()), trace.statuses
        except (TypeError, OverflowError) as error:
            return error.with_traceback(None), ok()


def _unless(when: Value, result: Tracer, statuses: Value, error: Exception | None = None) -> Tracer:
    """For one of the two ways. Python runs a call that goes the other."""
    current().exit(when, "the data decides whether an operator is Python's or NumPy's", error)
    current().absorb(statuses)
    return result


def _is_faithful(x: Mixed) -> bool:
    """Whether NumPy's operators give what Python's do, cast to their own dtype."""
    return x.fits and x.type.dtype != bool


def _leave_lone_numbers(function: Operator, mixed: Sequence[Mixed]) -> None:
    """If just one operand is Python's, NumPy may give it another dtype than its usual one."""
    for x, y in itertools.permutations(mixed, 2):
        if x.is_python is y.is_python or stacking.has_fixed_types():
            return
        is_lone = both(x.is_python, apply("logical_not", y.is_python))
        reason = "the data decides the dtype that an operator works in"
        if not _promotes_alike(function, x, y.type.dtype):
            current().exit(is_lone, reason)
        elif x.type.dtype.kind in "iu" and (misfits := ranges.misfits(x.number, x.type.dtype)):
            current().exit(both(is_lone, misfits), reason)


def _promotes_alike(function: Operator, x: Mixed, other: np.dtype) -> bool:
    """Whether its number, cast to its own dtype, does as well as that number beside `other`."""
    own = np.result_type(x.number.dtype.type().item(), other)
    usual = np.result_type(x.type.dtype, other)
    keeps_ints = x.is_int and function in (np.add, np.subtract, np.multiply)
    if own == INT and usual == np.float64 == x.type.dtype:
        return bool(keeps_ints) or function in (np.divide, *COMPARISONS)
    return own == usual and (x.type.dtype == usual or x.type.dtype.kind != "f")


def _as_numpy(x: Mixed, unless: Value) -> Tracer:
    return tracer.result(x.wrapped if x.is_python is unless else x.value)


def _mixed(wrapped: Value, is_python: Value, number: Value) -> Tracer:
    return Tracer(Mixed(wrapped, is_python, number), Layout((), ()), Kind.SCALAR)


def select(condition: Value, x: Numeric, y: Numeric) -> Numeric:
    """`x if condition else y`, for scalars that have at most one of NumPy's dtypes among them."""
    if not (stacking.has_fixed_types() or patterns.can_join(x, y)):
        return x if tracer.result(condition) else y
    sameness.note_joined(x, y)
    found, marks = _select(condition, x, y), [narrowing.is_int(x), narrowing.is_int(y)]
    if marks[0] is marks[1] and not narrowing.flag(x):
        return found
    return narrowing.marked(found, apply("where", condition, *marks))


def _select(condition: Value, x: Numeric, y: Numeric) -> Tracer:
    dtype, is_weak = convert.result_type(x, y), convert.is_weak(x) and convert.is_weak(y)
    # A `Mixed` has no room for an int of 64 bits, which only a uint64 can stand beside.
    is_long = any(type(z := example_of(each)) is int and z >= 2**63 for each in (x, y))
    if is_weak or is_long or dtype.kind not in "biuf" or not any(map(convert.may_be_weak, (x, y))):
        chosen = apply("where", condition, convert.value(x, dtype), convert.value(y, dtype))
        return _weak(chosen) if is_weak else tracer.result(chosen)
    python = np.result_type(*(_python_dtype(each) for each in (x, y) if convert.may_be_weak(each)))
    wrapped, is_python, number = (
        apply("where", condition, p, q) if p and q else p or q
        for p, q in zip(_parts(x, dtype, python), _parts(y, dtype, python), strict=True)
    )
    assert wrapped and is_python
    if not number:
        return tracer.result(wrapped)
    return _mixed(wrapped, is_python, wrapped if dtype.kind == "b" else number)


def _python_dtype(x: object) -> np.dtype:
    return mixed.number.dtype if (mixed := convert.mixed(x)) else convert.result_type(x)


def _parts(x: object, dtype: np.dtype, python: np.dtype) -> tuple[Value, Value, Value | None]:
    """Those of a `Mixed`. NumPy's own scalar has no number."""
    if mixed := convert.mixed(x):
        return cast(mixed.wrapped, dtype), mixed.is_python, cast(mixed.number, python)
    if not convert.is_weak(x):
        return convert.value(x, dtype), full((), False, bool), None
    number = convert.value(x, python)
    return cast(number, dtype), full((), True, bool), number
