"""Complex hyperbolic functions, and the trigonometric ones as their reflections."""

import numpy as np

from nbx.ir.expr import Expr, muladd, rarely, where
from nbx.ir.scalar import maths
from nbx.ir.scalar.elements import Complex, swapped
from nbx.ir.scalar.floats import copysign, isfinite, isinf, isnan
from nbx.ir.scalar.maths.arithmetic import exact_product, fma
from nbx.ir.scalar.maths.exponential import exp_times
from nbx.ir.scalar.maths.hyperbolic import sinh_cosh
from nbx.ir.scalar.maths.trigonometric import sin_cos

# Beyond this, sinh and cosh have the same size. Below it, their squares fit in a float32.
_FAR = 40


def _hyperbolic_products(x: Expr, p: Expr, q: Expr) -> tuple[Expr, Expr]:
    """`sinh(x) * p` and `cosh(x) * q`, which may be finite though `cosh(x)` is not."""
    far, (sinh_x, cosh_x) = abs(x) > _FAR, sinh_cosh(x)
    far_p, far_q = exp_times(abs(x), copysign(1, x) * p, q, doublings=-1)
    return rarely(far, far_p, sinh_x * p), rarely(far, far_q, cosh_x * q)


def sinh(z: Complex) -> Complex:
    x, y = z.real, z.imag
    sine, cosine = sin_cos(y)
    real, imag = _hyperbolic_products(x, cosine, sine)
    real = where(~isfinite(y) & (x.eq(0) | isinf(x)), where(isinf(x), np.inf, x), real)
    return Complex(real, where(y.eq(0), y, imag))


def cosh(z: Complex) -> Complex:
    x, y = z.real, z.imag
    imag, real = _hyperbolic_products(x, *sin_cos(y))
    imag = where(isnan(imag), where(y.eq(0), y, where(x.eq(0), 0, imag)), imag)
    return Complex(where(isinf(x) & ~isfinite(y), np.inf, real), imag)


def tanh(z: Complex) -> Complex:
    """`(sinh(x) cosh(x) + i sin(y) cos(y)) / (sinh(x)**2 + cos(y)**2)`."""
    x, y = z.real, z.imag
    (sinh_x, cosh_x), (sine, cosine) = sinh_cosh(x), sin_cos(y)
    square, square_low = exact_product(cosine, cosine)
    divisor = muladd(sinh_x, sinh_x, square)
    inverse = 1 / divisor

    def over_divisor(p: Expr, q: Expr) -> Expr:
        """`p * q / divisor`, with the rounding errors of the products and the quotient put back."""
        product, product_low = exact_product(p, q)
        rough = product * inverse
        residual = fma(-rough, divisor, product) + muladd(-rough, square_low, product_low)
        return copysign(muladd(residual, inverse, rough), product)

    far = (abs(x) > _FAR) & isfinite(y) | isinf(x)
    real = where(far, copysign(1, x), over_divisor(sinh_x, cosh_x))
    decay = maths.exp(-2 * abs(x), doublings=2)
    far_imag = where(isfinite(y), sine * cosine * decay, copysign(0, y))
    imag = rarely(far, far_imag, over_divisor(sine, cosine))
    return Complex(where(x.eq(0), x, real), where(y.eq(0), y, imag))


def sin(z: Complex) -> Complex:
    return swapped(sinh(swapped(z)))


def cos(z: Complex) -> Complex:
    return cosh(Complex(-z.imag, z.real))


def tan(z: Complex) -> Complex:
    return swapped(tanh(swapped(z)))
