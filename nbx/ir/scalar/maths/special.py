"""Functions of `scipy.special`."""

import numpy as np

from nbx.ir.expr import Expr, libm, muladd, where
from nbx.ir.scalar.floats import copysign, isinf
from nbx.ir.scalar.maths.arithmetic import at_most, exact_product, fma, polynomial, two_to
from nbx.ir.scalar.maths.coefficients import ERF, ERFC, LOG_ERFC
from nbx.ir.scalar.maths.exponential import exp, exp_parts, wide_exp


def erf(x: Expr) -> Expr:
    size = abs(x)
    series = muladd(size, polynomial(x * x, ERF), size)
    rounds_to_one = 4 if x.dtype.itemsize == 4 else 6
    n, mantissa = exp_parts(polynomial(at_most(size, rounds_to_one) - 1, LOG_ERFC))
    return copysign(where(size < 1, series, 1 - mantissa * two_to(n)), x)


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


def expit(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))


def gammaln(x: Expr) -> Expr:
    """SciPy works in float64 too: float32 loses too much near the roots."""
    return where(isinf(x), x, libm("lgamma", x.to(np.float64)).to(x.dtype))
