"""Exponentials, as `2**n * exp(r)` with `abs(r) <= log(2) / 2`."""

import numpy as np

from nbx.ir.expr import Expr, muladd, where
from nbx.ir.scalar.maths.arithmetic import (
    LN2,
    at_least,
    at_most,
    clamp,
    exact_sum,
    fma,
    nearest_multiple,
    pieces,
    polynomial,
    times_two_to,
    two_to,
)
from nbx.ir.scalar.maths.coefficients import EXP, EXP2


def _saturation(dtype: np.dtype) -> int:
    """`2.0**n` is zero or infinite once `abs(n)` reaches this."""
    info = np.finfo(dtype)
    return info.maxexp + info.nmant + 2


def _reduce(x: Expr) -> tuple[Expr, Expr, Expr]:
    """`n`, `r` and a small `rest` that make `x` equal to `n * log(2) + r + rest`."""
    high, low = pieces(-LN2, x.dtype)
    n = nearest_multiple(x, LN2)
    return n, fma(n, high, x), n * low


def exp_parts(x: Expr) -> tuple[Expr, Expr]:
    """`n` and `m` such that `exp(x)` is `2**n * m`."""
    high, low = pieces(-LN2, x.dtype)
    n = nearest_multiple(x, LN2)
    r = muladd(n, low, fma(n, high, x))
    return n, muladd(muladd(polynomial(r, EXP), r, 1), r, 1)


def _expm1_parts(x: Expr) -> tuple[Expr, Expr]:
    """`n` and `q` such that `exp(x)` is `2**n * (1 + q)`."""
    n, head, rest = _reduce(x)
    r = head + rest
    return n, head + muladd(r * r, polynomial(r, EXP), rest)


def exp(x: Expr, doublings: int = 0) -> Expr:
    """`exp(x) * 2**doublings`."""
    n, mantissa = exp_parts(clamp(x, _saturation(x.dtype) * float(LN2)))
    return times_two_to(mantissa, n + doublings if doublings else n)


def exp2(x: Expr) -> Expr:
    x = clamp(x, _saturation(x.dtype))
    n = nearest_multiple(x, 1)
    r = x - n
    return times_two_to(muladd(polynomial(r, EXP2), r, 1), n)


def expm1(x: Expr) -> Expr:
    info = np.finfo(x.dtype)
    n, q = _expm1_parts(at_least(at_most(x, (info.maxexp + 0.25) * float(LN2)), -40))
    half = two_to(n - 1)  # 2**n overflows before the result does.
    return where(abs(x) < float(info.epsneg), x, 2 * muladd(half, q, half - 0.5))


def wide_exp(high: Expr, low: Expr) -> Expr:
    """`exp(high + low)`, so near to correctly rounded that an exact result comes out exact."""
    limit = _saturation(high.dtype) * float(LN2)
    n, head, rest = _reduce(clamp(high, limit))
    r, rest = exact_sum(head, rest + where(abs(high) < limit, low, 0))
    total, error = exact_sum(1, r)
    tail = muladd(r * r, polynomial(r, EXP), muladd(rest, total, error))
    return times_two_to(total + tail, n)


def exp_times(x: Expr, *factors: Expr, doublings: int = 0) -> list[Expr]:
    """`exp(x) * 2**doublings` times each sine or cosine, though `exp(x)` alone may overflow."""
    n, mantissa = exp_parts(clamp(x, 2 * _saturation(x.dtype) * float(LN2)))
    # As much of the scaling as fits comes first, so that a subnormal factor loses no bits.
    n = n + doublings
    early = clamp(n, np.finfo(x.dtype).maxexp - 3)
    scaled = mantissa * two_to(early)
    return [times_two_to(scaled * factor, n - early) for factor in factors]
