"""NumPy's integer functions, which wrap, and never trap.

A CPU has no vector instruction to divide integers, so those that floats can hold divide as floats.
"""

from collections.abc import Callable

import numpy as np

from nbx.ir import expr
from nbx.ir.expr import Expr, const, native, rarely, where
from nbx.ir.scalar.floats import signs_differ
from nbx.ir.scalar.maths.arithmetic import bits as _unsigned
from nbx.ir.scalar.maths.arithmetic import fma, shifter

# How many steps of a long method are taken between two tests for its end.
_STEPS = 4
# With more bits than this, a product with a reciprocal in float64 could miss the quotient.
_FLOAT_BITS = 48

_Binary = Callable[[Expr, Expr], Expr]


def _width(x: Expr) -> int:
    return 8 * x.dtype.itemsize


def _safe_divisor(y: Expr) -> Expr:
    """Hardware traps on dividing by 0, and on dividing the smallest integer by -1."""
    return where(y.eq(0) | y.eq(-1) if y.dtype.kind == "i" else y.eq(0), 1, y)


def _unsplat(x: Expr) -> Expr:
    return x.args[0] if x.op == "splat" else x


def _to_float(x: Expr) -> Expr:
    if _width(x) < 64:
        return x.to(np.float64 if _width(x) == 32 else np.float32)
    shift = const(shifter(np.dtype(np.float64)), np.float64)
    return (x + shift.view(x.dtype)).view(shift.dtype) - shift


def _nearest(x: Expr, dtype: np.dtype) -> Expr:
    """The integer nearest to a float, wrapped."""
    shift, word = const(shifter(x.dtype), x.dtype), f"i{x.dtype.itemsize}"
    return ((x + shift).view(word) - shift.view(word)).to(dtype)


def _is_wide(x: Expr) -> Expr:
    offset = 2**_FLOAT_BITS if x.dtype.kind == "i" else 0
    return (_unsigned(x) + offset >> _FLOAT_BITS + bool(offset)).ne(0)


def _through_floats(rule: _Binary, x: Expr, y: Expr, otherwise: Expr) -> Expr:
    """`rule` takes floats, and gives one that rounds to the result."""
    if otherwise.lanes == 1:
        return otherwise
    x, y = _unsplat(x), _unsplat(y)
    found = _nearest(rule(_to_float(x), _to_float(y)), x.dtype)
    if _width(x) == 64:
        found = rarely(_is_wide(x) | _is_wide(y), otherwise, found)
    return expr.on_host(found, otherwise)


def _division(of_integers: _Binary, of_floats: _Binary) -> _Binary:
    def divide(x: Expr, y: Expr) -> Expr:
        by, found = _unsplat(y), of_integers(x, y)
        # A shift beats floats, and so does a vector's high product where there is such a thing.
        is_shift = (_positive_constant(y) or 0).bit_count() == 1
        if is_shift or (by.lanes == 1 and _width(x) <= (32 if by.op == "const" else 16)):
            return found
        return _through_floats(lambda p, q: where(q.eq(0), 0, of_floats(p, q)), x, y, found)

    return divide


def _float_quotient(x: Expr, y: Expr) -> Expr:
    """Rounded down. Half a step more keeps a product with the reciprocal clear of the integers."""
    if y.lanes > 1:
        return native("floor", x / y)
    return native("floor", fma(x, 1 / y, abs(0.5 / y)))


def _float_remainder(x: Expr, y: Expr) -> Expr:
    return fma(_float_quotient(x, y), -y, x)


def _float_fmod(x: Expr, y: Expr) -> Expr:
    return native("copysign", _float_remainder(abs(x), abs(y)), x)


def _shared_divisor(x: Expr, y: Expr) -> Expr | None:
    """The one divisor of a whole vector, if it is known only at run time."""
    y = _unsplat(y)
    return y if y.lanes == 1 < x.lanes and y.op != "const" else None


def _by_reciprocal(x: Expr, y: Expr) -> Expr:
    """Unsigned `x / |y|`, or `x` for a zero `y`. The one true division moves out of the loop.

    With the reciprocal rounded down, the estimate is right or one short. Bytes have room for
    twice the digits, and need no correction.
    """
    by = _safe_divisor(_unsigned(abs(y)))
    if _width(x) == 8:
        factor, wide = 0xFFFF / by.to(np.uint32) + 1, x.to(np.uint16)
        high, low = (digit.to(np.uint16) for digit in (factor >> 8, factor & 0xFF))
        return (wide * high + (wide * low >> 8) >> 8).to(x.dtype)
    estimate = multiply_high(x, (2 ** _width(x) - 1) / by)
    return estimate + (x - estimate * by >= by).to(x.dtype)


def _by_shared(x: Expr, y: Expr) -> Expr:
    """As `_by_constant`, for a divisor of either sign."""
    if x.dtype.kind == "u":
        return _by_reciprocal(x, y)
    flip = y >> _width(x) - 1
    # The least number is its own negative, and a negative divisor makes its quotient positive.
    turned = (x ^ flip) - flip
    sign = (turned & ~(x & flip)) >> _width(x) - 1
    return _by_reciprocal(_unsigned(turned ^ sign), y).view(x.dtype) ^ sign


def _fmod(x: Expr, y: Expr) -> Expr:
    if (by := _shared_divisor(x, y)) is None:
        return x % _safe_divisor(y)
    size = _unsigned(abs(x))
    rest = (size - _by_reciprocal(size, by) * _safe_divisor(_unsigned(abs(by)))).view(x.dtype)
    return where(x < 0, -rest, rest)


def _positive_constant(y: Expr) -> int | None:
    y = _unsplat(y)
    return y.detail if y.op == "const" and y.detail > 0 else None


def _by_constant(x: Expr, by: int) -> Expr:
    """Flipping the bits of a negative number, before and after, rounds its quotient down."""
    if by.bit_count() == 1:
        return x >> (by.bit_length() - 1)
    if x.dtype.kind == "u":
        return x / by
    sign = x >> (_width(x) - 1)
    return (_unsigned(x ^ sign) / by).view(x.dtype) ^ sign


def _remainder(x: Expr, y: Expr) -> Expr:
    if (by := _positive_constant(y)) and by.bit_count() == 1:
        return x & (by - 1)
    if (shared := _shared_divisor(x, y)) is not None:
        return (x - _by_shared(x, shared) * shared) & -shared.ne(0).to(x.dtype)
    return _fmod(x, y) + where(signs_differ(_fmod(x, y), y), y, 0)


def _floor_divide(x: Expr, y: Expr) -> Expr:
    if by := _positive_constant(y):
        return _by_constant(x, by)
    if (shared := _shared_divisor(x, y)) is not None:
        return _by_shared(x, shared) & -shared.ne(0).to(x.dtype)
    quotient = x / _safe_divisor(y) - signs_differ(_fmod(x, y), y).to(x.dtype)
    if x.dtype.kind == "i":
        quotient = where(y.eq(-1), -x, quotient)
    return where(y.eq(0), 0, quotient)


fmod = _division(_fmod, _float_fmod)
remainder = _division(_remainder, _float_remainder)
floor_divide = _division(_floor_divide, _float_quotient)


def multiply_high(x: Expr, y: Expr) -> Expr:
    """Of unsigned integers. Vectors have no such instruction, and widen or go by halves."""
    if x.lanes == y.lanes == 1:
        return expr.multiply_high(x, y)
    if (width := _width(x)) < 64:
        wide = f"u{width // 4}"
        return (x.to(wide) * y.to(wide) >> width).to(x.dtype)
    half = width // 2
    mask = 2**half - 1
    upper = (x >> half) * (y & mask) + ((x & mask) * (y & mask) >> half)
    lower = (x & mask) * (y >> half) + (upper & mask)
    return (x >> half) * (y >> half) + (upper >> half) + (lower >> half)


def reciprocal(x: Expr) -> Expr:
    return where(_unsigned(abs(x)).eq(1), x, 0)


def power(x: Expr, y: Expr) -> Expr:
    """For `y >= 0`. The steps for its high bits are taken only where it has any."""

    def rest(result: Expr, x: Expr, bits: range) -> Expr:
        for bit in bits[:_STEPS]:
            result, x = where((y >> bit & 1).ne(0), result * x, result), x * x
        if not (left := bits[_STEPS:]):
            return result
        return rarely((y >> left[0]).ne(0), rest(result, x, left), result)

    return rest(
        const(1, x.dtype), x, range(y.detail.bit_length() if y.op == "const" else _width(y))
    )


def left_shift(x: Expr, y: Expr) -> Expr:
    return where(_unsigned(y) < _width(x), x << (y & _width(x) - 1), 0)


def right_shift(x: Expr, y: Expr) -> Expr:
    beyond = x >> _width(x) - 1 if x.dtype.kind == "i" else 0
    return where(_unsigned(y) < _width(x), x >> (y & _width(x) - 1), beyond)


def sign(x: Expr) -> Expr:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def bitwise_count(x: Expr) -> Expr:
    bits = _unsigned(abs(x))
    ones = 2 ** _width(x) - 1
    bits = bits - (bits >> 1 & ones // 3)
    bits = (bits & ones // 5) + (bits >> 2 & ones // 5)
    bits = bits + (bits >> 4) & ones // 17
    return (bits * (ones // 255) >> _width(x) - 8).to(np.uint8)


def _trailing_zeros(x: Expr) -> Expr:
    return bitwise_count(~x & x - 1).to(x.dtype) & _width(x) - 1


def gcd(x: Expr, y: Expr) -> Expr:
    steps = min(_width(x), _FLOAT_BITS) + 1
    return _through_floats(lambda a, b: _euclid(abs(a), abs(b), steps), x, y, _binary_gcd(x, y))


def _euclid(a: Expr, b: Expr, steps: int) -> Expr:
    """Of floats. Each step takes the nearest multiple, and so at least halves `b`."""
    for _ in range(2):
        rest = abs(fma(native("rint", a / b), -b, a))
        a, b = where(b.eq(0), a, b), where(b.eq(0), 0, rest)
    return rarely(b.ne(0), _euclid(a, b, steps - 2), a) if steps > 2 else a


def _binary_gcd(x: Expr, y: Expr) -> Expr:
    """Stein's binary method. Each step drops a bit from one operand, which bounds the steps."""
    a, b = _unsigned(abs(x)), _unsigned(abs(y))
    twos = _trailing_zeros(a | b)
    a, b = where(a.eq(0), b, a), where(a.eq(0), 0, b)
    return (_odd_gcd(a >> _trailing_zeros(a), b, 2 * _width(x)) << twos).view(x.dtype)


def _odd_gcd(a: Expr, b: Expr, steps: int) -> Expr:
    odd, rest = a, b
    for _ in range(_STEPS):
        b = where(b.eq(0), a, b >> _trailing_zeros(b))
        a, b = where(a < b, a, b), where(a < b, b - a, a - b)
    return rarely(rest.ne(0), _odd_gcd(a, b, steps - _STEPS) if steps > _STEPS else a, odd)


def lcm(x: Expr, y: Expr) -> Expr:
    share = floor_divide(_unsigned(abs(x)), _unsigned(gcd(x, y)))
    return (share * _unsigned(abs(y))).view(x.dtype)


def compare_mixed(x: Expr, y: Expr) -> tuple[Expr, Expr]:
    """Two values of one dtype that compare as an int64 and a uint64 do."""
    if x.dtype.kind == "u":
        return compare_mixed(y, x)[::-1]
    return where(x < 0, 0, _unsigned(x)), where(x < 0, 1, y)
