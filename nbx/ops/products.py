"""Sums of products: matrix multiplication and convolution, with any number of batch axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from nbx.ir.graph import Node, Shape, Type, Value
from nbx.ops import views
from nbx.ops.base import Primitive
from nbx.ops.elementwise import cast, full

Precision = Literal["full", "tensorfloat32", "widened", "float16"]
"""What a schedule may assume of a product in float32.

With "tensorfloat32" it may round the operands to 11 bits. With "widened" they come from float16,
and with "float16" the result goes back to that too.
"""

# A shared matrix this small gains nothing from one large product, and can stay in a mapped loop.
_TINY = 64


@dataclass(frozen=True)
class Product(Primitive):
    """Both operands have the result's dtype, which is not bool or float16, and are not empty."""

    precision: Precision = field(default="full", kw_only=True)

    @property
    def _note(self) -> str:
        return "" if self.precision == "full" else f"<{self.precision}>"


@dataclass(frozen=True)
class Contract(Product):
    """(batch..., M, K) times (batch..., K, N)."""

    def __str__(self) -> str:
        return f"contract{self._note}"

    def infer(self, *operands: Value) -> Sequence[Type]:
        lhs, rhs = operands
        return [Type((*lhs.shape[:-1], rhs.shape[-1]), lhs.dtype)]

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        lhs, rhs = operands
        if not mapped[1] and math.prod(rhs.shape[1:]) > _TINY:
            return (_stacked(lambda x: self(x, views.take(rhs, 0, 0)), lhs, lhs.ndim - 3),)
        if not mapped[0] and math.prod(lhs.shape[1:]) > _TINY:
            return (_stacked(lambda x: self(views.take(lhs, 0, 0), x), rhs, rhs.ndim - 2),)
        return self.apply(lhs, rhs)

    def row(self, node: Node) -> Primitive | None:
        return self if node.results[0].ndim > 2 else None


@dataclass(frozen=True)
class Window:
    """How a filter moves along one axis."""

    stride: int
    before: int
    after: int
    dilation: int

    def __str__(self) -> str:
        return f"stride {self.stride} pad {self.before},{self.after} dilation {self.dilation}"

    def span(self, taps: int) -> int:
        return (taps - 1) * self.dilation + 1 if taps else 0

    def positions(self, size: int, taps: int) -> int:
        padded = self.before + size + self.after
        return max(0, (padded - self.span(taps)) // self.stride + 1) if padded > 0 else 0


@dataclass(frozen=True)
class Conv(Product):
    """Correlates (batch..., N, space..., C) with (batch..., taps..., C, O).

    The result is (batch..., N, positions..., O). Groups are batch axes.
    """

    windows: tuple[Window, ...]

    def __str__(self) -> str:
        return f"conv{self._note}[{'; '.join(map(str, self.windows))}]"

    def infer(self, *operands: Value) -> Sequence[Type]:
        x, w = operands
        rank = len(self.windows)
        sizes = zip(self.windows, x.shape[-rank - 1 : -1], w.shape[-rank - 2 : -2], strict=True)
        positions = (window.positions(size, taps) for window, size, taps in sizes)
        return [Type((*x.shape[: -rank - 1], *positions, w.shape[-1]), x.dtype)]

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        x, w = operands
        if mapped[1]:
            return self.apply(x, w)
        return (
            _stacked(lambda x: self(x, views.take(w, 0, 0)), x, x.ndim - len(self.windows) - 3),
        )


def _stacked(product: Callable[[Value], Value], x: Value, axis: int) -> Value:
    """Map `product` over the first axis of `x` as one large product, by merging it into `axis`."""
    moved = views.moveaxis(x, 0, axis)
    count, size = moved.shape[axis : axis + 2]
    result = product(views.reshape(moved, _splice(moved.shape, axis, 2, count * size)))
    return views.moveaxis(
        views.reshape(result, _splice(result.shape, axis, 1, count, size)), axis, 0
    )


def _splice(shape: Shape, axis: int, removed: int, *added: int) -> Shape:
    return (*shape[:axis], *added, *shape[axis + removed :])


def multiply(op: Product, lhs: Value, rhs: Value) -> Value:
    """Apply a product to any two operands of one dtype."""
    if not lhs.size or not rhs.size:
        return full(op.infer(lhs, rhs)[0].shape, 0, lhs.dtype)
    # A sum of ones in float32 never returns to zero, so it also serves for "any".
    exact = np.float32 if lhs.dtype in (np.bool_, np.float16) else lhs.dtype
    if lhs.dtype == np.float16:
        op = replace(op, precision="float16")
    return cast(op(cast(lhs, exact), cast(rhs, exact)), lhs.dtype)
