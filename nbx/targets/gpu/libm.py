"""The few C maths functions that a GPU's kernels call, as loop IR.

ROCm has them only as bitcode, which an LLVM older than ROCm's own cannot read.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from nbx.ir.builder import Builder
from nbx.ir.expr import Expr, Operand, const, muladd, native, where
from nbx.ir.loops import Cell
from nbx.ir.scalar.floats import copysign, frexp, isfinite, isinf, ldexp
from nbx.ir.scalar.maths.arithmetic import (
    HALF_PI,
    bits,
    exact_product,
    exact_sum,
    fma,
    pieces,
    polynomial,
)
from nbx.ir.scalar.maths.logarithm import log, wide_log
from nbx.ir.scalar.maths.trigonometric import near_zero

Pair = tuple[Expr, Expr]
"""A number as the sum of a float and a far smaller one."""

_F64 = np.dtype(np.float64)


def _variable(b: Builder, start: Expr) -> Cell:
    cell = Cell(start.dtype, 1)
    b.set(cell, start)
    return cell


def fmod(b: Builder, x: Expr, y: Expr) -> Expr:
    """Long division, with nearly a whole mantissa of the quotient in each exact step."""
    ordinary = isfinite(x) & isfinite(y) & y.ne(0)
    divisor, rest = where(ordinary, abs(y), 1), _variable(b, where(ordinary, abs(x), 0))

    def step() -> Expr:
        old = b.get(rest)
        excess = frexp(old)[1] - frexp(divisor)[1] - (np.finfo(x.dtype).nmant - 2)
        multiple = ldexp(divisor, where(excess > 0, excess, 0))
        # The quotient may have rounded up to a whole number, and so be one too many.
        new = fma(-native("floor", old / multiple), multiple, old)
        new = where(new < 0, new + multiple, new)
        b.set(rest, new)
        return new >= divisor

    b.repeat(step)
    return where(ordinary, copysign(b.get(rest), x), where(isfinite(x) & isinf(y), x, np.nan))


# Trigonometric functions of huge arguments

_TABLE_BITS = 64 * 19
_LIMB = 2**32 - 1


def _two_over_pi() -> list[int]:
    """Its whole part and then its fraction, in 64-bit words, from Machin's formula for π."""
    one = 1 << (_TABLE_BITS + 64)

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(300))

    digits = (2 * one << _TABLE_BITS) // (16 * arccot(5) - 4 * arccot(239))
    return [digits >> shift & (2**64 - 1) for shift in range(_TABLE_BITS, -1, -64)]


_TWO_OVER_PI = _two_over_pi()


def _window(skipped: Expr) -> list[Expr]:
    """The 192 bits of the table that follow `skipped` bits, as 32-bit limbs from the lowest."""
    words = [const(word, np.uint64) for word in _TWO_OVER_PI[:4]]
    for start in range(1, len(_TWO_OVER_PI) - 3):
        here = (skipped >> 6).eq(start)
        words = [where(here, _TWO_OVER_PI[start + n], word) for n, word in enumerate(words)]
    shift = skipped & 63
    aligned = [words[n] << shift | words[n + 1] >> 1 >> (63 - shift) for n in (2, 1, 0)]
    return [limb for word in aligned for limb in (word & _LIMB, word >> 32)]


def _times_limbs(factor: Expr, limbs: Sequence[Expr]) -> list[Expr]:
    """The low limbs of a product, as many as were given."""
    total = [const(0, np.uint64)] * len(limbs)
    for shift, digit in enumerate((factor & _LIMB, factor >> 32)):
        carry = const(0, np.uint64)
        for at in range(shift, len(limbs)):
            column = digit * limbs[at - shift] + total[at] + carry
            total[at], carry = column & _LIMB, column >> 32
    return total


def _reduce(size: Expr) -> tuple[Expr, Expr]:
    """`n % 4` and `r` for `size = n * π/2 + r`, where `size >= 1`: Payne and Hanek's method.

    Bits of 2/π before the window only add whole turns, and those after it are too small to matter.
    """
    word = bits(size)
    mantissa, field = word & (2**52 - 1) | 2**52, word >> 52
    *lower, top = _times_limbs(mantissa, _window(field - (1023 + 52 + 2 - 64)))
    quadrant = (top + 2**29) >> 30
    high = (top - (quadrant << 30)).to(np.int32).to(_F64) * 2.0**-30
    low = const(0, _F64)
    for place, limb in enumerate(reversed(lower)):
        high, error = exact_sum(high, limb.to(np.uint32).to(_F64) * 2.0 ** (-62 - 32 * place))
        low = low + error
    quarter, quarter_low = pieces(HALF_PI, _F64)
    return quadrant, fma(high, quarter, muladd(high, quarter_low, low * quarter))


def _sin_cos(x: Expr) -> tuple[Expr, Expr]:
    """In float64, for `abs(x) >= 1`."""
    n, r = _reduce(abs(x).to(_F64))
    sine, cosine = near_zero(r)
    odd = (n & 1).ne(0)
    sine, cosine = where(odd, cosine, sine), where(odd, -sine, cosine)
    sign = where(isfinite(x), where((n & 2).ne(0), -1, const(1, _F64)), np.nan)
    return where(x < 0, -sine, sine) * sign, cosine * sign


def _tan(b: Builder, x: Expr) -> Expr:
    sine, cosine = _sin_cos(x)
    return (sine / cosine).to(x.dtype)


# The logarithm of the gamma function

_STIRLING_FROM = 24
_BERNOULLI = {2 * n + 2: Fraction(b) for n, b in enumerate("1/6 -1/30 1/42 -1/30 5/66".split())}
_EULER = Fraction("0.5772156649015328606065120900824024310421")


def _zeta_less_one(k: int, terms: int = 64) -> float:
    """By the Euler-Maclaurin formula."""
    tail = [1 / ((k - 1) * terms ** (k - 1)), 0.5 / terms**k]
    tail += [
        b * math.comb(k + n - 2, n - 1) / n / terms ** (k + n - 1) for n, b in _BERNOULLI.items()
    ]
    return math.fsum([*(1 / n**k for n in range(2, terms)), *tail])


_ABOUT_TWO = {64: [(-1) ** k * _zeta_less_one(k) / k for k in range(2, 28)]}
_STIRLING = {64: [float(b / (n * (n - 1))) for n, b in _BERNOULLI.items()]}


def _product(b: Builder, t: Expr, first: Expr, stop: Expr) -> Pair:
    """Of `t + k`, for whole `k` from `first` up to `stop`."""
    k, high, low = (_variable(b, x) for x in (first, const(1, _F64), const(0, _F64)))

    def step() -> Expr:
        now, old = b.get(k), b.get(high)
        factor, factor_low = exact_sum(now, t)
        new, error = exact_product(old, factor)
        b.set(low, muladd(b.get(low), factor, muladd(old, factor_low, error)))
        b.set(high, new)
        b.set(k, now + 1)
        return now + 1 < stop

    with b.when(first < stop):
        b.repeat(step)
    return b.get(high), b.get(low)


def _any_sum(x: Expr, y: Operand) -> Pair:
    """As `exact_sum`, for terms of any sizes."""
    total = x + y
    share = total - x
    return total, (x - (total - share)) + (y - share)


def _lgamma_small(b: Builder, x: Expr) -> Expr:
    """Taylor's series about 2, and whole steps from there. The two may cancel, so both are wide."""
    n = native("rint", x)
    t, above = x - n, n > 2
    steps, steps_low = _product(b, t, where(above, 2, n), where(above, n, 2))
    logarithm, log_low = wide_log(abs(steps))
    sign = where(above, 1, const(-1, _F64))
    slope, slope_low = pieces(1 - _EULER, _F64)
    line, line_low = exact_product(t, slope)
    total, error = _any_sum(line, sign * logarithm)
    low = muladd(t, slope_low, line_low + error) + sign * (log_low + steps_low / steps)
    return total + muladd(t * t, polynomial(t, _ABOUT_TWO), low)


def _lgamma_large(x: Expr) -> Expr:
    """Stirling's series, reflected for a negative number."""
    size = abs(x)
    (high, low), inverse = wide_log(size), 1 / size
    series = muladd(inverse, polynomial(inverse * inverse, _STIRLING), math.log(math.tau) / 2 - 0.5)
    positive = fma(size - 0.5, high - 1, muladd(size, low, series))
    sine, cosine = near_zero(abs(x - native("rint", x)) * float(HALF_PI))
    return where(x > 0, positive, log(float(HALF_PI) / (size * sine * cosine)) - positive)


def lgamma(b: Builder, x: Expr) -> Expr:
    """Of a float64."""
    small = abs(x) < _STIRLING_FROM
    result = where(small, _lgamma_small(b, where(small, x, 2)), _lgamma_large(x))
    return where(isinf(x) | ((x <= 0) & native("rint", x).eq(x)), np.inf, result)


FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "fmod": fmod,
    "sin": lambda b, x: _sin_cos(x)[0].to(x.dtype),
    "cos": lambda b, x: _sin_cos(x)[1].to(x.dtype),
    "tan": _tan,
    "lgamma": lgamma,
}
