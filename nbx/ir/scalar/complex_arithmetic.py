"""NumPy's arithmetic and ordering of complex numbers."""

from nbx.ir.expr import Expr, where
from nbx.ir.scalar import floats
from nbx.ir.scalar.elements import Complex


def multiply(x: Complex, y: Complex) -> Complex:
    return Complex(x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real)


def divide(x: Complex, y: Complex) -> Complex:
    """Smith's method, which scales by the larger part of `y` so as not to overflow."""
    wide = abs(y.real) >= abs(y.imag)
    large, small = where(wide, y.real, y.imag), where(wide, y.imag, y.real)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    real = where(wide, x.real + x.imag * ratio, x.real * ratio + x.imag) * scale
    imag = where(wide, x.imag - x.real * ratio, x.imag * ratio - x.real) * scale
    zero = is_zero(y)
    return Complex(where(zero, x.real / 0, real), where(zero, x.imag / 0, imag))


def reciprocal(x: Complex) -> Complex:
    wide = abs(x.real) >= abs(x.imag)
    large, small = where(wide, x.real, x.imag), where(wide, x.imag, x.real)
    ratio = small / large
    size = large + small * ratio
    return Complex(where(wide, 1, ratio) / size, -where(wide, ratio, 1) / size)


def conjugate(x: Complex) -> Complex:
    return Complex(x.real, -x.imag)


def is_zero(x: Complex) -> Expr:
    return x.real.eq(0) & x.imag.eq(0)


def isnan(x: Complex) -> Expr:
    return floats.isnan(x.real) | floats.isnan(x.imag)


def isinf(x: Complex) -> Expr:
    return floats.isinf(x.real) | floats.isinf(x.imag)


def isfinite(x: Complex) -> Expr:
    return floats.isfinite(x.real) & floats.isfinite(x.imag)


def equal(x: Complex, y: Complex) -> Expr:
    return x.real.eq(y.real) & x.imag.eq(y.imag)


def _ordered(x: Complex, y: Complex, tie: Expr) -> Expr:
    comparable = ~floats.isnan(x.imag) & ~floats.isnan(y.imag)
    return (x.real < y.real) & comparable | x.real.eq(y.real) & tie


def less(x: Complex, y: Complex) -> Expr:
    return _ordered(x, y, x.imag < y.imag)


def less_equal(x: Complex, y: Complex) -> Expr:
    return _ordered(x, y, x.imag <= y.imag)
