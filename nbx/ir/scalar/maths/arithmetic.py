"""What the approximations are made of: polynomials, exact sums and products, and exponent bits."""

from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from nbx.ir.expr import Expr, Operand, const, muladd, native, where

HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529104875")
LN2 = Fraction("0.6931471805599453094172321214581765680755001343602552541207")
LN10 = Fraction("2.3025850929940456840179914546843642076011014886287729760333")


def pieces(value: Fraction, dtype: np.dtype, count: int = 2) -> list[float]:
    """Floats that add up to `value`, each the rounding error of those before it."""
    head = float(dtype.type(value))
    return [head, *pieces(value - Fraction(head), dtype, count - 1)] if count else []


def polynomial(x: Expr, by_width: Mapping[int, Sequence[float]]) -> Expr:
    coefficients = by_width[8 * x.dtype.itemsize]
    if len(coefficients) < 10:
        return _horner(x, coefficients)
    # Two chains halve the wait for results. They cancel more, so the largest terms stay out.
    square = x * x
    odd, even = (_horner(square, coefficients[start::2]) for start in (3, 4))
    return _horner(x, [*coefficients[:3], odd, even])


def _horner(x: Expr, coefficients: Sequence[Operand]) -> Expr:
    total = muladd(coefficients[-1], x, coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = muladd(total, x, coefficient)
    return total


def fma(x: Operand, y: Operand, z: Operand) -> Expr:
    return native("fma", x, y, z)


def sqrt(x: Expr) -> Expr:
    return native("sqrt", x)


def exact_sum(large: Operand, small: Expr) -> tuple[Expr, Expr]:
    """The rounded sum and its error. `large` must be zero, or in no lower binade than `small`."""
    total = large + small
    return total, (large - total) + small


def exact_product(x: Expr, y: Operand) -> tuple[Expr, Expr]:
    """The rounded product and its error."""
    product = x * y
    return product, fma(x, y, -product)


def at_most(x: Expr, limit: float) -> Expr:
    """NaN stays NaN."""
    return where(x > limit, limit, x)


def at_least(x: Expr, limit: float) -> Expr:
    """NaN stays NaN."""
    return where(x < limit, limit, x)


def clamp(x: Expr, limit: float) -> Expr:
    return at_least(at_most(x, limit), -limit)


def dwarfs_one(x: Expr) -> Expr:
    """Whether adding 1 to `x` is lost in rounding."""
    return x > 2 / float(np.finfo(x.dtype).eps)


def bits(x: Expr) -> Expr:
    return x.view(f"u{x.dtype.itemsize}")


def sign_bit(x: Expr) -> Expr:
    return bits(x) & 1 << (8 * x.dtype.itemsize - 1)


def flip_sign(x: Expr, sign: Expr) -> Expr:
    """`-x` where `sign` is the top bit, and `x` where it is zero."""
    return (bits(x) ^ sign).view(x.dtype)


def shifter(dtype: np.dtype) -> float:
    """Adding this to a small float rounds it to an integer, and leaves that in the low bits.

    It stands in for conversions, which AVX2 lacks for 64-bit integers.
    """
    return 1.5 * 2.0 ** np.finfo(dtype).nmant


def nearest_multiple(x: Expr, step: Fraction | int) -> Expr:
    """The integer nearest to `x / step`, as a float."""
    return muladd(x, float(1 / step), shifter(x.dtype)) - shifter(x.dtype)


def two_to(n: Expr) -> Expr:
    """`2**n`, where `n` is a whole float and the result is normal."""
    info = np.finfo(n.dtype)
    return (bits(n + (shifter(n.dtype) + info.maxexp - 1)) << info.nmant).view(n.dtype)


def times_two_to(x: Expr, n: Expr) -> Expr:
    """`x * 2**n` in two steps, so that `n` has twice the range and the result may be subnormal."""
    info = np.finfo(n.dtype)
    fields = bits(n + (shifter(n.dtype) + 2 * (info.maxexp - 1)))
    half = fields >> 1
    for field in (half, fields - half):
        x = x * (field << info.nmant).view(x.dtype)
    return x


def decompose(x: Expr) -> tuple[Expr, Expr]:
    """`k` and `f` such that a positive `x` is `2**k * (1 + f)`, with `1 + f` within √2 of 1."""
    info, magic = np.finfo(x.dtype), const(shifter(x.dtype), x.dtype)
    subnormal = x < float(info.smallest_normal)
    one, lowest = (bits(const(value, x.dtype)) for value in (1, 0.5**0.5))
    # The offset carries into the exponent just where the mantissa passes √2.
    word = bits(where(subnormal, x * 2.0**64, x)) + (one - lowest)
    mantissa = ((word & (1 << info.nmant) - 1) + lowest).view(x.dtype)
    biased = (word >> info.nmant | bits(magic)).view(x.dtype)
    bias = magic + (info.maxexp - 1)
    return biased - where(subnormal, bias + 64, bias), mantissa - 1
