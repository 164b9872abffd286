"""Complex exponentials and logarithms."""

from fractions import Fraction

from nbx.ir.expr import Expr, where
from nbx.ir.scalar import maths
from nbx.ir.scalar.elements import Complex
from nbx.ir.scalar.floats import copysign, isfinite, isinf
from nbx.ir.scalar.maths.arithmetic import LN2, LN10
from nbx.ir.scalar.maths.exponential import exp_times
from nbx.ir.scalar.maths.logarithm import log_of_sum
from nbx.ir.scalar.maths.powers import squared_norm
from nbx.ir.scalar.maths.trigonometric import sin_cos


def _scaled(z: Complex, factor: Fraction) -> Complex:
    return Complex(z.real * float(factor), z.imag * float(factor))


def exp(z: Complex) -> Complex:
    x, y = z.real, z.imag
    imag, real = exp_times(x, *sin_cos(y))
    # Without an angle, only a modulus of zero or infinity survives.
    aimless = isinf(x) & ~isfinite(y)
    real = where(aimless, where(x > 0, x, 0), real)
    return Complex(real, where(y.eq(0) | aimless & (x < 0), copysign(0, y), imag))


def exp2(z: Complex) -> Complex:
    return exp(_scaled(z, LN2))


def expm1(z: Complex) -> Complex:
    sine, cosine = sin_cos(z.imag)
    half_sine = maths.sin(z.imag * 0.5)
    versine = where(cosine < 0.5, 1 - cosine, 2 * half_sine * half_sine)
    return Complex(maths.expm1(z.real) * cosine - versine, maths.exp(z.real) * sine)


def log_modulus(z: Complex) -> Expr:
    """Accurate near the unit circle too, since the squared modulus is held in two floats."""
    high, low, k = squared_norm(z.real, z.imag)
    return 0.5 * log_of_sum(high, low, doublings=k + k)


def log(z: Complex) -> Complex:
    return Complex(log_modulus(z), maths.arctan2(z.imag, z.real))


def log2(z: Complex) -> Complex:
    return _scaled(log(z), 1 / LN2)


def log10(z: Complex) -> Complex:
    return _scaled(log(z), 1 / LN10)


def log1p(z: Complex) -> Complex:
    x, y = z.real + 1, z.imag
    return Complex(maths.log(maths.hypot(x, y)), maths.arctan2(y, x))
