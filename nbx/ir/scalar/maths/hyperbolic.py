"""Hyperbolic functions and their inverses."""

import numpy as np

from nbx.ir.expr import Expr, muladd, where
from nbx.ir.scalar.floats import copysign
from nbx.ir.scalar.maths.arithmetic import (
    LN2,
    at_most,
    dwarfs_one,
    fma,
    nearest_multiple,
    polynomial,
    sqrt,
    two_to,
)
from nbx.ir.scalar.maths.coefficients import EXP, SINH
from nbx.ir.scalar.maths.exponential import exp
from nbx.ir.scalar.maths.logarithm import log1p


def sinh_cosh(x: Expr) -> tuple[Expr, Expr]:
    size = abs(x)
    rising = exp(size, doublings=-1)
    falling = 0.25 / rising
    series = muladd(size * (x * x), polynomial(x * x, SINH), size)
    return copysign(where(size < 1, series, rising - falling), x), rising + falling


def sinh(x: Expr) -> Expr:
    return sinh_cosh(x)[0]


def cosh(x: Expr) -> Expr:
    return sinh_cosh(x)[1]


def tanh(x: Expr) -> Expr:
    """`(exp(2x) - 1) / (exp(2x) + 1)`."""
    double = 2 * at_most(abs(x), 20)
    n = nearest_multiple(double, LN2)
    # One float serves for log(2): the result flattens out faster than that error grows.
    r, unit = fma(n, -float(LN2), double), two_to(-n)
    above = muladd(r * r, polynomial(r, EXP), r) + (1 - unit)
    # With the divisor made from the dividend, most of the dividend's error cancels.
    return copysign(above / muladd(unit, 2, above), x)


def _log_of_double_or(x: Expr, excess: Expr) -> Expr:
    """`log(2 * x)` where `x` is huge, since `excess` may have overflowed; else `log1p(excess)`."""
    huge = dwarfs_one(x)
    return log1p(where(huge, x, excess), doublings=huge.to(x.dtype))


def arcsinh(x: Expr) -> Expr:
    excess = abs(x) + x * x / (1 + sqrt(muladd(x, x, 1)))
    return copysign(_log_of_double_or(abs(x), excess), x)


def arccosh(x: Expr) -> Expr:
    t = x - 1
    return where(x < 1, np.nan, _log_of_double_or(x, t + sqrt(muladd(t, t, t + t))))


def arctanh(x: Expr) -> Expr:
    return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)
