"""The modulus, direction, square root and powers of a complex number."""

import numpy as np

from nbx.ir.expr import Expr, const, muladd, native, rarely, where
from nbx.ir.scalar import complex_arithmetic as cx
from nbx.ir.scalar import maths
from nbx.ir.scalar.complex_maths.exponential import exp, log
from nbx.ir.scalar.elements import Complex
from nbx.ir.scalar.floats import copysign, isinf, isnan
from nbx.ir.scalar.maths.arithmetic import two_to
from nbx.ir.scalar.maths.powers import is_whole, squared_norm

# NumPy takes whole powers below this by multiplication.
_MULTIPLIED_BELOW = 100


def _where(condition: Expr, z: Complex | complex, w: Complex) -> Complex:
    return Complex(where(condition, z.real, w.real), where(condition, z.imag, w.imag))


def absolute(z: Complex) -> Expr:
    return maths.hypot(z.real, z.imag)


def beyond(z: Complex, radius: Expr) -> Expr:
    """Has the sign of `abs(z) - radius`. The squares settle it, unless that is close to zero."""
    info, square = np.finfo(radius.dtype), radius * radius
    is_usual = (radius > float(info.tiny) ** 0.25) & (radius < float(info.max) ** 0.25)
    gap = muladd(z.real, z.real, muladd(z.imag, z.imag, -square))
    is_clear = abs(gap) > where(is_usual, square * (16 * float(info.eps)), np.inf)
    size = absolute(z)
    return rarely(~is_clear, where(size.eq(radius), 0, size - radius), gap)


def sign(z: Complex) -> Complex:
    x, y, size = z.real, z.imag, absolute(z)
    axis = Complex(where(isinf(x), copysign(1, x), 0), where(isinf(x), 0, copysign(1, y)))
    direction = _where(isinf(size), axis, Complex(x / size, y / size))
    return _where(isinf(x) & isinf(y), complex(np.nan, np.nan), _where(size.eq(0), 0j, direction))


def sqrt(z: Complex) -> Complex:
    """The larger part is `sqrt((abs(x) + abs(z)) / 2)`, in which nothing cancels."""
    x, y = z.real, z.imag
    square, _, k = squared_norm(x, y)
    mean = 0.5 * muladd(abs(x), two_to(-k), native("sqrt", square))
    large = where(isinf(square), np.inf, native("sqrt", mean) * two_to(0.5 * k))
    small = where(isinf(y) | large.eq(0), large, abs(y) / (large + large))
    return Complex(where(x < 0, small, large), copysign(where(x < 0, large, small), y))


def _whole_power(z: Complex, n: Expr) -> Complex:
    """NumPy's products in NumPy's order, which decides how they round and overflow."""
    one = Complex(const(1, n.dtype), const(0, n.dtype))
    count = where(abs(n) < _MULTIPLIED_BELOW, abs(n), 0).to(np.int32)
    squares, total = [z], one
    for bit in range(_MULTIPLIED_BELOW.bit_length()):
        total = _where((count & 1 << bit).ne(0), cx.multiply(total, squares[-1]), total)
        squares.append(cx.multiply(squares[-1], squares[-1]))
    total = _where(n < 0, cx.divide(one, total), total)
    for small, product in enumerate((z, squares[1], cx.multiply(z, squares[1])), start=1):
        total = _where(n.eq(small), product, total)
    return total


def _multiply_keeping_infinity(z: Complex, w: Complex) -> Complex:
    """C's product: where both parts would be NaN, an infinite factor gives an infinite result."""

    def tamed(factor: Complex) -> Complex:
        def part(x: Expr) -> Expr:
            finite = where(cx.isinf(factor) | isnan(x), 0, x)
            return copysign(where(isinf(x), 1, finite), x)

        return Complex(part(factor.real), part(factor.imag))

    plain, direction = cx.multiply(z, w), cx.multiply(tamed(z), tamed(w))
    lost = isnan(plain.real) & isnan(plain.imag) & (cx.isinf(z) | cx.isinf(w))
    return Complex(
        rarely(lost, direction.real * np.inf, plain.real),
        rarely(lost, direction.imag * np.inf, plain.imag),
    )


def power(z: Complex, w: Complex) -> Complex:
    whole = w.imag.eq(0) & is_whole(w.real) & (abs(w.real) < _MULTIPLIED_BELOW)
    result = _where(whole, _whole_power(z, w.real), exp(_multiply_keeping_infinity(w, log(z))))
    of_zero = where(w.real > 0, 0, const(np.nan, w.real.dtype))
    return _where(cx.is_zero(w), 1 + 0j, _where(cx.is_zero(z), Complex(of_zero, of_zero), result))
