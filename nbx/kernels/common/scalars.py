"""Arithmetic for factorisations, on elements that may be real or complex. Products are fused."""

from functools import reduce
from typing import NamedTuple

from nbx.ir.expr import Expr, const, muladd, native, where
from nbx.ir.scalar import complex_arithmetic
from nbx.ir.scalar.elements import Complex, Element, multiply_add, parts, partwise
from nbx.kernels.common.butterflies import times
from nbx.ops.decompositions import NEGLIGIBLE


def real(x: Element) -> Expr:
    return parts(x)[0]


def like(x: Expr, model: Element) -> Element:
    return Complex(x, const(0, x.dtype)) if isinstance(model, Complex) else x


def conjugate(x: Element) -> Element:
    return complex_arithmetic.conjugate(x) if isinstance(x, Complex) else x


def negative(x: Element) -> Element:
    return partwise(Expr.__neg__, x)


def squared(x: Element) -> Expr:
    """Of its modulus."""
    return muladd(x.imag, x.imag, x.real * x.real) if isinstance(x, Complex) else x * x


def plus_squared(total: Element, x: Element) -> Expr:
    return reduce(lambda sum_, part: muladd(part, part, sum_), parts(x), real(total))


def magnitude(x: Element) -> Expr:
    """Within a factor of √2 of its modulus."""
    return abs(x.real) + abs(x.imag) if isinstance(x, Complex) else abs(x)


def product(x: Element, y: Element) -> Element:
    """`x` may be real where `y` is not."""
    if isinstance(x, Complex):
        assert isinstance(y, Complex)
        return times(x, y)
    return partwise(x.__mul__, y)


def less_product(total: Element, x: Element, y: Element) -> Element:
    return multiply_add(negative(x), y, total)


def reciprocal(x: Element) -> Element:
    return complex_arithmetic.reciprocal(x) if isinstance(x, Complex) else 1 / x


class Reflector(NamedTuple):
    """LAPACK's `I - tau v vᴴ`, where `v` is 1 and then `scale` times the tail of a column.

    Its conjugate transpose leaves `beta`, which is real, at the head of the column and no tail.
    """

    beta: Element
    tau: Element
    scale: Element

    @staticmethod
    def of(head: Element, squared_tail: Expr) -> "Reflector":
        rest = (
            muladd(head.imag, head.imag, squared_tail)
            if isinstance(head, Complex)
            else squared_tail
        )
        total = muladd(real(head), real(head), rest)
        is_needless = rest.eq(0) | (total < NEGLIGIBLE)
        beta = where(
            is_needless, real(head), -native("copysign", native("sqrt", total), real(head))
        )
        gap = partwise(Expr.__sub__, head, like(beta, head))
        tau = partwise(lambda part: where(is_needless, 0, -part / beta), gap)
        scale = partwise(lambda part: where(is_needless, 0, part), reciprocal(gap))
        return Reflector(like(beta, head), tau, scale)
