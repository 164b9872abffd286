"""Powers and roots."""

import numpy as np

from nbx.ir.expr import Expr, const, muladd, native, where
from nbx.ir.scalar.floats import copysign, isfinite, isinf
from nbx.ir.scalar.maths.arithmetic import (
    clamp,
    decompose,
    exact_product,
    exact_sum,
    fma,
    nearest_multiple,
    polynomial,
    sqrt,
    two_to,
)
from nbx.ir.scalar.maths.coefficients import CBRT
from nbx.ir.scalar.maths.exponential import wide_exp
from nbx.ir.scalar.maths.logarithm import wide_log


def is_whole(x: Expr) -> Expr:
    return native("rint", x).eq(x)


def power(x: Expr, y: Expr) -> Expr:
    """`exp(y * log(x))`, with the extra bits that the exponential's magnification calls for."""
    high, low = wide_log(abs(x))
    finite_y = clamp(y, 2.0**80)  # As good as infinite, except that it makes (-1)**inf equal to 1.
    product, error = exact_product(high, finite_y)
    size = wide_exp(product, muladd(low, finite_y, error))
    signed = where(is_whole(y) & ~is_whole(y * 0.5), copysign(size, x), size)
    undefined = (x < 0) & (x > -np.inf) & ~is_whole(y)
    return where(x.eq(1) | y.eq(0), 1, where(undefined, np.nan, signed))


def cbrt(x: Expr) -> Expr:
    """A polynomial gives over half the bits, and one step of Newton's method the rest."""
    k, f = decompose(abs(x))
    third = nearest_multiple(k, 3)
    spare = muladd(third, -3, k)
    spare_root = where(spare > 0, 2 ** (1 / 3), where(spare < 0, 2 ** (-1 / 3), const(1, x.dtype)))
    guess = polynomial(f, CBRT) * spare_root
    square, square_low = exact_product(guess, guess)
    excess = muladd(square_low, guess, fma(square, guess, (-1 - f) * two_to(spare)))
    root = (guess - excess / (3 * square)) * two_to(third)
    return where(isfinite(x) & x.ne(0), copysign(root, x), x)


def squared_norm(x: Expr, y: Expr) -> tuple[Expr, Expr, Expr]:
    """`high`, `low` and an even `k` such that `x**2 + y**2` is `(high + low) * 4**k`.

    `high` is far from overflow and underflow. It is infinite if `x` or `y` is, even beside a NaN.
    """
    x, y = abs(x), abs(y)
    large, small = where(x > y, x, y), where(x > y, y, x)
    step = 3 * np.finfo(x.dtype).maxexp // 4
    huge, tiny = large > 2.0 ** (step / 2), large < 2.0 ** (-step / 2)
    k = where(huge, step, where(tiny, -step, const(0, x.dtype)))
    large, small = large * two_to(-k), small * two_to(-k)
    first, first_low = exact_product(large, large)
    second, second_low = exact_product(small, small)
    high, low = exact_sum(first, second)
    return where(isinf(x) | isinf(y), np.inf, high), low + (first_low + second_low), k


def hypot(x: Expr, y: Expr) -> Expr:
    """Almost always correctly rounded, as the C library's is."""
    high, low, k = squared_norm(x, y)
    root = sqrt(high)
    correction = (low - fma(root, root, -high)) / (root + root)
    return where(isfinite(correction), root + correction, root) * two_to(k)
