"""Functions of `scipy.special`."""

import numpy as np

from nbx.ir.expr import Expr, libm, muladd, rarely, where
from nbx.ir.scalar.floats import copysign, isinf
from nbx.ir.scalar.maths.arithmetic import at_most, exact_product, fma, polynomial, sqrt, two_to
from nbx.ir.scalar.maths.coefficients import ERF, ERFC, ERFINV, ERFINV_FAR, ERFINV_NEAR, LOG_ERFC
from nbx.ir.scalar.maths.exponential import exp, exp_parts, wide_exp
from nbx.ir.scalar.maths.logarithm import log


def erf(x: Expr) -> Expr:
    size = abs(x)
    series = muladd(size, polynomial(x * x, ERF), size)
    rounds_to_one = 4 if x.dtype.itemsize == 4 else 6
    n, mantissa = exp_parts(polynomial(at_most(size, rounds_to_one) - 1, LOG_ERFC))
    return copysign(rarely(size >= 1, 1 - mantissa * two_to(n), series), x)


def erfc(x: Expr) -> Expr:
    """`exp(-x**2) * (1 + bump) / (1 + 2x)`, where `bump` is small and varies slowly."""
    rounds_to_zero = 10.1 if x.dtype.itemsize == 4 else 27.3
    size = at_most(abs(x), rounds_to_zero)
    gaussian = wide_exp(*exact_product(size, -size))
    t = size / (size + 2)
    bump = t * polynomial(t - 0.5, ERFC)
    # The quotient is carried in two floats, or its roundings would be most of the error.
    divisor = muladd(size, 2, 1)
    inverse = 1 / divisor
    residual = fma(-inverse, muladd(size, 2, 1 - divisor), fma(-inverse, divisor, 1))
    tail = muladd(gaussian, inverse, gaussian * (inverse * (bump + residual)))
    return where(x < 0, 2 - tail, tail)


def _erfinv_ratio(gap: Expr) -> Expr:
    """`erfinv(y) / y`, given `1 - y**2`. It is nearly linear in the logarithm of that."""
    w = -log(gap)
    s = 1 / sqrt(root := sqrt(w))
    far = where(isinf(w), 1, polynomial(s - 0.375, ERFINV_FAR))
    tail = root * rarely(w > 25, far, polynomial(s - 0.5, ERFINV_NEAR))
    return rarely(w > 6.25, tail, polynomial(w - 2, ERFINV))


def erfinv(y: Expr) -> Expr:
    return (y + 0.0) * _erfinv_ratio(fma(-y, y, 1))  # SciPy gives 0 for -0.


def erfcinv(q: Expr) -> Expr:
    if q.dtype.itemsize == 8:
        q = where(q > 0, q * 0.5 * 2, q)  # SciPy halves it, which rounds a subnormal number.
    return -(q - 1) * _erfinv_ratio(q * (2 - q))


def expit(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def gammaln(x: Expr) -> Expr:
    """SciPy works in float64 too: float32 loses too much near the roots."""
    return where(isinf(x), x, libm("lgamma", x.to(np.float64)).to(x.dtype))
