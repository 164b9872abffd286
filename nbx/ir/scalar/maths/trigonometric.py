"""Trigonometric functions and their inverses."""

import numpy as np

from nbx.ir.expr import Expr, const, libm, muladd, rarely, where
from nbx.ir.scalar.floats import copysign, signbit
from nbx.ir.scalar.maths.arithmetic import (
    HALF_PI,
    bits,
    flip_sign,
    fma,
    pieces,
    polynomial,
    shifter,
    sign_bit,
    sqrt,
)
from nbx.ir.scalar.maths.coefficients import ARCSIN, ARCTAN, COS, SIN


def _quadrant(x: Expr) -> tuple[Expr, Expr, Expr]:
    """For `abs(x) = n * π/2 + r`: an integer with the low bits of `n`, `sin(r)` and `cos(r)`."""
    r = abs(x)
    shifted = muladd(r, float(1 / HALF_PI), shifter(x.dtype))
    n = shifted - shifter(x.dtype)
    for piece in pieces(-HALF_PI, x.dtype, 3):
        r = fma(n, piece, r)
    return bits(shifted), *near_zero(r)


def near_zero(r: Expr) -> tuple[Expr, Expr]:
    """The sine and cosine of an angle of at most π/4."""
    z = r * r
    return muladd(r * z, polynomial(z, SIN), r), muladd(muladd(polynomial(z, COS), z, -0.5), z, 1)


def _turned(n: Expr, sine: Expr, cosine: Expr) -> Expr:
    """The sine after `n` more quarter turns."""
    top = 8 * n.dtype.itemsize - 1
    return flip_sign(where((n & 1).eq(0), sine, cosine), n >> 1 << top)


def _unless_huge(name: str, x: Expr, usual: Expr) -> Expr:
    """Beyond this bound, reduction needs more of π than three floats hold."""
    return rarely(abs(x) > 2.0 ** (np.finfo(x.dtype).nmant - 6), libm(name, x), usual)


def sin_cos(x: Expr) -> tuple[Expr, Expr]:
    n, sine, cosine = _quadrant(x)
    return (
        _unless_huge("sin", x, flip_sign(_turned(n, sine, cosine), sign_bit(x))),
        _unless_huge("cos", x, _turned(n + 1, sine, cosine)),
    )


def sin(x: Expr) -> Expr:
    return sin_cos(x)[0]


def cos(x: Expr) -> Expr:
    return sin_cos(x)[1]


def tan(x: Expr) -> Expr:
    n, sine, cosine = _quadrant(x)
    even = (n & 1).eq(0)
    ratio = where(even, sine, -cosine) / where(even, cosine, sine)
    return _unless_huge("tan", x, flip_sign(ratio, sign_bit(x)))


def _arcsin_from(quarters: Expr, factor: Expr, x: Expr, z: Expr) -> Expr:
    """`quarters * π/2 + factor * arcsin(x)`, given `z = x**2 <= 1/4`."""
    high, low = pieces(HALF_PI, x.dtype)
    head = factor * x
    return muladd(quarters, high, head) + muladd(head * z, polynomial(z, ARCSIN), quarters * low)


def _halve_angle(x: Expr) -> tuple[Expr, Expr, Expr]:
    """Whether `abs(x) > 1/2`; then `sin(arccos(abs(x)) / 2)`, or else `abs(x)`; and its square."""
    outer = abs(x) > 0.5
    z = where(outer, muladd(abs(x), -0.5, 0.5), x * x)
    return outer, where(outer, sqrt(z), abs(x)), z


def arcsin(x: Expr) -> Expr:
    outer, sine, z = _halve_angle(x)
    one = const(1, x.dtype)
    return copysign(_arcsin_from(where(outer, one, 0), where(outer, -2, one), sine, z), x)


def arccos(x: Expr) -> Expr:
    outer, sine, z = _halve_angle(x)
    sign = copysign(1, x)
    return _arcsin_from(where(outer, 1 - sign, 1), where(outer, 2 * sign, -sign), sine, z)


def arctan2(y: Expr, x: Expr) -> Expr:
    """The angle from the nearest axis, added to that axis's own or taken from it."""
    steep, left = abs(y) > abs(x), signbit(x)
    t = where(steep, abs(x), abs(y)) / where(steep, abs(y), abs(x))
    angle = muladd(t * (t * t), polynomial(t * t, ARCTAN), t)
    # The diagonal is exact, and covers 0 / 0 and inf / inf.
    diagonal = where(y.eq(0), 0, const(float(HALF_PI / 2), x.dtype))
    angle = where(abs(y).eq(abs(x)), diagonal, angle)
    quarters = where(steep, 1, where(left, 2, const(0, x.dtype)))
    high, low = pieces(HALF_PI, x.dtype)
    offset = muladd(quarters, low, where(steep ^ left, -angle, angle))
    return copysign(muladd(quarters, high, offset), y)


def arctan(x: Expr) -> Expr:
    return arctan2(x, const(1, x.dtype))
