"""Tells, from the operands alone, which outputs a fast algorithm may compute.

Let `a` be the magnitudes of the inputs under one output, and `b` those of its taps. The error of a
direct sum goes with `a · b`. A fast algorithm also multiplies inputs by taps that they never meet,
so its error goes with `‖a‖₂ ‖b‖₂`. It is used where the first is at least `_COSINE` of the second.

To compute `a · b` would take a whole convolution. But for any `t`, by Cauchy and Schwarz,

    a · b ≥ t ‖a‖₁ - ‖a‖₂ ‖max(t - b, 0)‖₂.

So each filter sets a limit, which `(‖a‖₁ / ‖a‖₂)²`, roughly the number of inputs that matter, must
reach. A spike, a NaN or an infinity fails. The bound holds however the magnitudes are paired, and
on ordinary data the true cosine is about ten times `_COSINE`. The parts of a complex number
count as two inputs, so each part of a result is accurate by itself.

Integers wrap, which is harmless. They need only room in the result for the algorithm's doublings.
"""

from collections.abc import Sequence

import numpy as np

from nbx.ir import expr
from nbx.ir.expr import Expr, where

# The worst pairing found then errs by 26 ulp. At 1/12 it is 14, but rectified data seldom passes.
_COSINE = 1 / 24
# `t`, as a share of the root mean square of `b`. It is the best for normally distributed taps.
_SMALL = 0.3


def norm_dtype(dtype: np.dtype) -> np.dtype:
    """For real numbers of `dtype`, with as many lanes."""
    return np.dtype(f"f{dtype.itemsize}")


def with_element(norms: Sequence[Expr], x: Expr) -> list[Expr]:
    """The sum of magnitudes and the sum of squares, with one more element."""
    x = x.to(norms[0].dtype)
    return [norms[0] + abs(x), expr.muladd(x, x, norms[1])]


def without_underflow(magnitudes: Expr, squares: Expr) -> Expr:
    """A sum of squares that is zero only if every element is."""
    return where(magnitudes > 0, squares + float(np.finfo(squares.dtype).tiny), squares)


def small_tap(squares: Expr, terms: int) -> Expr:
    return expr.native("sqrt", squares * (_SMALL**2 / terms))


def with_shortfall(total: Expr, tap: Expr, small: Expr) -> Expr:
    gap = small - abs(tap)
    return where(gap > 0, expr.muladd(gap, gap, total), total)


def limit(squares: Expr, small: Expr, shortfalls: Expr) -> Expr:
    """Of a filter of floats. That of integers is its sum of squares."""
    ratio = (_COSINE * expr.native("sqrt", squares) + expr.native("sqrt", shortfalls)) / small
    return where(_is_in_range(squares), where(squares > 0, ratio * ratio, 0), np.inf)


def is_accurate(magnitudes: Expr, squares: Expr, limit: Expr) -> Expr:
    return (magnitudes * magnitudes >= limit * squares) & _is_in_range(squares)


def is_exact(squares: Expr, limit: Expr, bits: int) -> Expr:
    """Whether a sum of products is sure to fit in a signed integer of so many bits."""
    return squares * limit < 4.0 ** (bits - 2)


def _is_in_range(squares: Expr) -> Expr:
    """Whether overflow is impossible, and underflow harmless."""
    most = 4.0 ** (np.finfo(squares.dtype).maxexp // 3)
    return (squares <= most) & (squares >= 1 / most) | squares.eq(0)
