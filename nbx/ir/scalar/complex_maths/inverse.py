"""Complex inverse trigonometric and hyperbolic functions."""

import numpy as np

from nbx.ir.expr import Expr, muladd, rarely, where
from nbx.ir.scalar import complex_arithmetic as cx
from nbx.ir.scalar import maths
from nbx.ir.scalar.complex_maths.exponential import log_modulus
from nbx.ir.scalar.elements import Complex, swapped
from nbx.ir.scalar.floats import copysign, isnan
from nbx.ir.scalar.maths.arithmetic import HALF_PI, LN2, at_least, at_most, dwarfs_one, fma, sqrt


def _is_huge(z: Complex) -> Expr:
    return dwarfs_one(abs(z.real)) | dwarfs_one(abs(z.imag))


def _hypot_excess(x: Expr, y: Expr) -> Expr:
    """`hypot(x, y) - x`, without cancellation, for an `x` that is zero or far from underflow."""
    return where(x.eq(0), y, y * y / (sqrt(muladd(x, x, y * y)) + x))


def _elliptic(z: Complex) -> tuple[Expr, Expr]:
    """`cosh(v) * cos(u)` and `v`, where `abs(x) + i abs(y)` is `sin(u + iv)`.

    `z` lies on an ellipse with foci at ±1 and the semi-major axis `cosh(v)`. That axis exceeds
    `max(abs(x), 1)` by an amount that can be had without cancellation, and so can all the rest.
    """
    x, y = abs(z.real), abs(z.imag)
    gap, outside = abs(x - 1), x > 1
    twice_excess = _hypot_excess(x + 1, y) + _hypot_excess(gap, y)
    axis = muladd(twice_excess, 0.5, at_least(x, 1))
    # These are sinh(v) and cosh(v) * cos(u) in some order. Only the smaller can underflow.
    large = sqrt(muladd(gap, 2, twice_excess) * (0.5 * (axis + at_most(x, 1))))
    small = where(large.eq(0), 0, y * (axis / large))
    expm1_v = muladd(twice_excess, 0.5, where(outside, gap + large, small))
    huge = _is_huge(z)
    adjacent = where(huge, y, where(outside, small, large))
    v = rarely(huge, log_modulus(z) + float(LN2), maths.log1p(expm1_v))
    return where(x.eq(0), 1, adjacent), v


def arcsin(z: Complex) -> Complex:
    adjacent, v = _elliptic(z)
    return Complex(maths.arctan2(z.real, adjacent), copysign(v, z.imag))


def arccos(z: Complex) -> Complex:
    adjacent, v = _elliptic(z)
    return Complex(maths.arctan2(adjacent, z.real), -copysign(v, z.imag))


def arcsinh(z: Complex) -> Complex:
    return swapped(arcsin(swapped(z)))


def arccosh(z: Complex) -> Complex:
    adjacent, v = _elliptic(z)
    angle = maths.arctan2(adjacent, z.real)
    return Complex(v, where(isnan(z.imag), angle, copysign(angle, z.imag)))


def arctanh(z: Complex) -> Complex:
    """`log((1 + z) / (1 - z)) / 2`, which tends to `1 / z ± iπ/2`."""
    x, y, huge = abs(z.real), abs(z.imag), _is_huge(z)
    real = 0.25 * maths.log1p(4 * x / muladd(1 - x, 1 - x, y * y))
    by_the_pole = x.eq(1) & (y < float(np.finfo(x.dtype).eps))
    real = rarely(by_the_pole, 0.5 * (float(LN2) - maths.log(y)), real)
    quarter = maths.hypot(0.25 * x, 0.25 * y)
    real = rarely(huge, x / 16 / quarter / quarter, real)
    real = where(x.eq(0) | cx.isinf(z), 0, real)
    imag = 0.5 * maths.arctan2(y + y, fma(-y, y, fma(-x, x, 1)))
    imag = where(huge & ~isnan(y) & (~isnan(x) | cx.isinf(z)), float(HALF_PI), imag)
    return Complex(copysign(real, z.real), copysign(imag, z.imag))


def arctan(z: Complex) -> Complex:
    return swapped(arctanh(swapped(z)))
