"""NumPy's exact functions of floats: those that need no approximation."""

import numpy as np

from nbx.ir.expr import Expr, const, libm, native, rarely, where
from nbx.ir.scalar.elements import half_from_bits, half_to_bits


def _bits(x: Expr) -> Expr:
    return x.view(f"i{x.dtype.itemsize}")


def isnan(x: Expr) -> Expr:
    return x.ne(x)


def isinf(x: Expr) -> Expr:
    return abs(x).eq(np.inf)


def isfinite(x: Expr) -> Expr:
    return abs(x) < np.inf


def signbit(x: Expr) -> Expr:
    return _bits(x) < 0


def copysign(x: Expr | float, y: Expr) -> Expr:
    return native("copysign", x, y)


def sign(x: Expr) -> Expr:
    return where(x.eq(0), 0, where(isnan(x), x, copysign(1, x)))


def heaviside(x: Expr, at_zero: Expr) -> Expr:
    return where(x.eq(0), at_zero, where(isnan(x), x, (x > 0).to(x.dtype)))


def maximum(x: Expr, y: Expr) -> Expr:
    return where(isnan(x), x, where(x > y, x, y))


def minimum(x: Expr, y: Expr) -> Expr:
    return where(isnan(x), x, where(x < y, x, y))


def fmax(x: Expr, y: Expr) -> Expr:
    return where(isnan(y), x, where(x > y, x, y))


def fmin(x: Expr, y: Expr) -> Expr:
    return where(isnan(y), x, where(x < y, x, y))


def fmod(x: Expr, y: Expr) -> Expr:
    """A quotient that a float can count up to is right or one over, and leaves an exact rest."""
    size, by = abs(x), abs(y)
    quotient = native("trunc", abs(x / y))
    rest = native("fma", -quotient, by, size)
    found = copysign(where(size < by, size, where(rest < 0, rest + by, rest)), x)
    is_huge = (quotient >= 2.0 ** np.finfo(x.dtype).nmant) & by.ne(0)
    return rarely(is_huge, libm("fmod", x, y), found)


def signs_differ(rest: Expr, y: Expr) -> Expr:
    return rest.ne(0) & ((rest < 0) ^ (y < 0))


def remainder(x: Expr, y: Expr) -> Expr:
    rest = fmod(x, y)
    return where(rest.eq(0), copysign(0, y), where(signs_differ(rest, y), rest + y, rest))


def floor_divide(x: Expr, y: Expr) -> Expr:
    """Python's rule: divide what is left once the exact remainder is gone."""
    rest = fmod(x, y)
    quotient = (x - rest) / y - signs_differ(rest, y).to(x.dtype)
    floor = native("floor", quotient)
    nearest = where(quotient - floor > 0.5, floor + 1, floor)
    return where(y.eq(0), x / y, where(quotient.eq(0), copysign(0, x / y), nearest))


def fraction(x: Expr) -> Expr:
    return copysign(where(isinf(x), 0, x - native("trunc", x)), x)


def frexp(x: Expr) -> tuple[Expr, Expr]:
    info = np.finfo(x.dtype)
    subnormal = abs(x) < info.smallest_normal.item()
    bits = _bits(where(subnormal, x * 2.0**64, x))
    field = (2 * info.maxexp - 1) << info.nmant
    mantissa = (bits & ~field | _bits(const(0.5, x.dtype))).view(x.dtype)
    exponent = ((bits & field) >> info.nmant).to(np.int32) - (info.maxexp - 2)
    ordinary = isfinite(x) & x.ne(0)
    return where(ordinary, mantissa, x), where(ordinary, exponent - subnormal.to(np.int32) * 64, 0)


def ldexp(x: Expr, n: Expr) -> Expr:
    """Scales by two exact powers of two, so that only the last product can round."""
    info = np.finfo(x.dtype)
    mantissa, exponent = frexp(x)
    total = exponent + _clip(n, -4 * info.maxexp, 4 * info.maxexp).to(np.int32)
    total = _clip(total, info.minexp - info.nmant - 2, info.maxexp + 1)
    for step in (total >> 1, total - (total >> 1)):
        scale = (step + (info.maxexp - 1)).to(_bits(x).dtype) << info.nmant
        mantissa = mantissa * scale.view(x.dtype)
    return mantissa


def _clip(n: Expr, low: int, high: int) -> Expr:
    return where(n < low, low, where(n > high, high, n))


def _step(x: Expr, outward: Expr, char: str) -> Expr:
    """The neighbour of `x` that is further from zero, or nearer, in the dtype with that `char`."""
    half, unit = char == "e", 1 << 16 if char == "E" else 1
    bits = half_to_bits(x) if half else _bits(x)
    bits = where(outward, bits + unit, bits - unit)
    return half_from_bits(bits) if half else bits.view(x.dtype)


def nextafter(x: Expr, y: Expr, char: str = "f") -> Expr:
    start = where(x.eq(0), copysign(0, y), x)
    moved = _step(start, (x < y) ^ signbit(start), char)
    # Between two float16 zeros, NumPy gave the first until version 2.5.
    keeps_first = char == "e" and not np.signbit(np.nextafter(np.float16(0), np.float16(-0.0)))
    return where(isnan(x) | isnan(y), x + y, where(x.eq(y), x if keeps_first else y, moved))


def spacing(x: Expr, char: str = "f") -> Expr:
    # NumPy steps a float16 upward, and the wider floats away from zero.
    start = x if char == "E" else where(x.eq(0), 0, x)
    outward = start >= 0 if char == "e" else const(True, bool)
    return where(isfinite(x), _step(start, outward, char) - start, np.nan)
