"""Logarithms, as `k * log(2) + log(1 + f)`.

With `u = f / (1 + f / 2)`, `log(1 + f)` is the odd series `u + u**3 / 12 + ...`.
"""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from nbx.ir.expr import Expr, muladd, where
from nbx.ir.scalar.maths.arithmetic import (
    LN2,
    LN10,
    decompose,
    exact_product,
    exact_sum,
    fma,
    pieces,
    polynomial,
)
from nbx.ir.scalar.maths.coefficients import LOG, WIDE_LOG
from nbx.ir.scalar.maths.exponential import exp, exp2


def _log_parts(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Exact `k` and `f`, and a small `tail`, such that `log(x)` is `k * log(2) + f + tail`."""
    k, f = decompose(x)
    u = f / muladd(f, 0.5, 1)
    # u is f - u * f / 2, which leaves the division's rounding error in the small part.
    return k, f, u * muladd(u * u, polynomial(u * u, LOG), f * -0.5)


def _add_doublings(k: Expr, f: Expr, tail: Expr) -> Expr:
    high, low = pieces(LN2, k.dtype)
    return fma(k, high, f + muladd(k, low, tail))


def _with_edges(x: Expr, logarithm: Expr) -> Expr:
    """Supply the logarithms of zero, negative numbers, infinity and NaN."""
    return where(x <= 0, where(x < 0, np.nan, x - np.inf), where(x < np.inf, logarithm, x))


def log(x: Expr) -> Expr:
    return _with_edges(x, _add_doublings(*_log_parts(x)))


def _log_to_base(x: Expr, log_of_base: Fraction) -> Expr:
    k, f, tail = _log_parts(x)
    high, low = pieces(1 / log_of_base, x.dtype)
    step, step_low = pieces(LN2 / log_of_base, x.dtype)
    small = muladd(tail, high, f * low)
    small = muladd(k, step_low, small) if step_low else small
    return _with_edges(x, fma(k, step, fma(f, high, small)))


def log2(x: Expr) -> Expr:
    return _log_to_base(x, LN2)


def log10(x: Expr) -> Expr:
    return _log_to_base(x, LN10)


def log_of_sum(high: Expr, low: Expr, doublings: Expr | None = None) -> Expr:
    """`log((high + low) * 2**doublings)`, where `low` is as small as a rounding error."""
    k, f, tail = _log_parts(high)
    k = k if doublings is None else k + doublings
    return _with_edges(high, _add_doublings(k, f, tail + low / high))


def log1p(x: Expr, doublings: Expr | None = None) -> Expr:
    """`log((1 + x) * 2**doublings)`."""
    total = 1 + x
    return where(x.eq(0), x, log_of_sum(total, x - (total - 1), doublings))


def wide_log(x: Expr) -> tuple[Expr, Expr]:
    """`log(x)` as the sum of two floats, with about 11 more bits than one holds."""
    k, f = decompose(x)
    inverse = 1 / muladd(f, 0.5, 1)
    u = f * inverse
    u_low = fma(u, f * -0.5, f - u) * inverse

    square, square_low = exact_product(u, u)
    cube, cube_low = exact_product(square, u)
    twelfth, twelfth_low = pieces(Fraction(1, 12), x.dtype)
    second, second_low = exact_product(cube, twelfth)
    second_low = muladd(muladd(square_low, u, cube_low), twelfth, second_low)
    slope = muladd(muladd(square, 1 / 16, 1 / 4), square, 1)
    later = muladd(square, polynomial(square, WIDE_LOG), twelfth_low)

    # So few bits that the product with any exponent is exact.
    grid = 2 ** (np.finfo(x.dtype).nmant + 1 - np.finfo(x.dtype).nexp)
    short = Fraction(round(LN2 * grid), grid)
    high, first_error = exact_sum(k * float(short), u)
    high, second_error = exact_sum(high, second)
    low = muladd(u_low, slope, second_low) + (first_error + second_error)
    high, low = exact_sum(high, muladd(cube, later, muladd(k, float(LN2 - short), low)))
    return _with_edges(x, high), low


def _log_add(x: Expr, y: Expr, power: Callable[[Expr], Expr], log_of_base: Fraction) -> Expr:
    """NumPy's formula. Equal arguments are set apart because they may be infinite."""
    excess = log1p(power(-abs(x - y))) * float(1 / log_of_base)
    return where(x > y, x, y) + where(x.eq(y), float(LN2 / log_of_base), excess)


def logaddexp(x: Expr, y: Expr) -> Expr:
    return _log_add(x, y, exp, Fraction(1))


def logaddexp2(x: Expr, y: Expr) -> Expr:
    return _log_add(x, y, exp2, LN2)
