"""Sums of products: matrix multiplication and convolution, with any number of batch axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from typing import Literal, Self

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Node, Shape, Type, Value
from nbx.ir.rounding import ceil_div
from nbx.ops import joins, views
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.elementwise import apply, cast, full
from nbx.ops.tangents import filled, plus

Precision = Literal["full", "tensorfloat32", "widened", "float16", "widened bfloat16", "bfloat16"]
"""What a schedule may assume of a product in float32.

With "tensorfloat32" it may round the operands to 11 bits. With "widened" they come from float16,
and with "float16" the result goes back to that too. The last two say the same of bfloat16.
"""


def widened_from(dtype: np.dtype) -> Precision:
    return "widened bfloat16" if dtypes.is_bfloat16(dtype) else "widened"


# A shared matrix this small gains nothing from one large product, and can stay in a mapped loop.
_TINY = 64


@dataclass(frozen=True)
class Product(Primitive):
    """Both operands have the result's dtype, which is no bool or half, and are not empty."""

    precision: Precision = field(default="full", kw_only=True)

    @property
    def _note(self) -> str:
        return "" if self.precision == "full" else f"<{self.precision}>"

    @property
    def _for_derivatives(self) -> Self:
        """The cotangent of a wide result may not fit in float16, though the operands did."""
        return replace(self, precision="full") if "widened" in self.precision else self

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        (x, y), (dx, dy), op = node.operands, tangents, self._for_derivatives
        return [plus(dx and op(dx, y), dy and op(x, dy))]

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        (c,), op = filled(cotangents, node.results), self._for_derivatives
        rules = zip((op.to_left, op.to_right), active, strict=True)
        return [rule(c, *node.operands) if is_active else None for rule, is_active in rules]

    def to_left(self, c: Value, lhs: Value, rhs: Value) -> Value:
        """The cotangent of `lhs`, given that of the result."""
        raise NotImplementedError

    def to_right(self, c: Value, lhs: Value, rhs: Value) -> Value:
        raise NotImplementedError


@dataclass(frozen=True)
class Contract(Product):
    """(batch..., M, K) times (batch..., K, N)."""

    runs_in_row = gains_from_tiles = uses_all = True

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

    def positions(self, node: Node) -> int:
        return node.results[0].size * node.operands[0].shape[-1]

    def flops(self, node: Node) -> float:
        return 2 * self.positions(node)

    def rereads(self, node: Node, operand: int) -> tuple[int, bool]:
        own, other = node.results[0].shape[-2:][:: -1 if operand else 1]
        return node.operands[operand].size * other, own > 1

    def to_left(self, c: Value, lhs: Value, rhs: Value) -> Value:
        return self._times(c, views.moveaxis(rhs, -1, -2))

    def to_right(self, c: Value, lhs: Value, rhs: Value) -> Value:
        return self._times(views.moveaxis(lhs, -1, -2), c)

    def _times(self, lhs: Value, rhs: Value) -> Value:
        """An outer product sums nothing, and so can fuse."""
        return self(lhs, rhs) if lhs.shape[-1] > 1 else apply("multiply", lhs, rhs)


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

    def drops(self, node: Node) -> bool:
        return any(w.stride * w.dilation > 1 or min(w.before, w.after) < 0 for w in self.windows)

    def flops(self, node: Node) -> float:
        terms = math.prod(node.operands[1].shape[-len(self.windows) - 2 : -1])
        return 2 * node.results[0].size * terms

    def to_left(self, c: Value, lhs: Value, rhs: Value) -> Value:
        """The cotangent meets the flipped filter. Each phase of a stride has its own channels."""
        rank = len(self.windows)
        first = lhs.ndim - rank - 1
        windows, edges = [], [(0, 0, 0)] * lhs.ndim
        for number, w in enumerate(self.windows):
            axis, size = first + number, lhs.shape[first + number]
            rhs, dilation = _in_phases(rhs, first - 1 + 2 * number, w)
            reach = (rhs.shape[first - 1 + 2 * number] - 1) * dilation
            (skipped, early), count = divmod(w.before, w.stride), c.shape[axis]
            rounds = ceil_div(early + size, w.stride)
            windows.append(Window(1, reach - skipped, skipped + rounds - count, dilation))
            edges[axis] = (-early, early + size - rounds * w.stride, 0)
        lead, last = range(first - 1), rhs.ndim - 2
        taps, phases = (range(first - 1 + n, last, 2) for n in range(2))
        rhs = views.transpose(rhs, [*lead, *taps, last + 1, *phases, last])
        merged = views.reshape(rhs, (*rhs.shape[: first + rank], math.prod(rhs.shape[-rank - 1 :])))
        found = replace(self, windows=tuple(windows))(c, merged)
        found = views.reshape(found, (*found.shape[:-1], *rhs.shape[-rank - 1 :]))
        woven = (first + n + side for n in range(rank) for side in (0, rank))
        found = views.transpose(found, [*range(first), *woven, found.ndim - 1])
        shape = tuple(n - low - high for n, (low, high, _) in zip(lhs.shape, edges, strict=True))
        return joins.pad_with_zeros(views.reshape(found, shape), edges)

    def to_right(self, c: Value, lhs: Value, rhs: Value) -> Value:
        """The cotangent is the filter, images and channels swap, and so do stride and dilation."""
        image = lhs.ndim - len(self.windows) - 2
        windows = []
        for axis, w in enumerate(self.windows, image + 1):
            reach = w.span(rhs.shape[axis - 1]) + (c.shape[axis] - 1) * w.stride
            after = reach - w.before - lhs.shape[axis]
            windows.append(Window(w.dilation, w.before, after, w.stride))
        x = views.moveaxis(views.moveaxis(lhs, image, -1), -2, image)
        found = replace(self, windows=tuple(windows))(x, views.moveaxis(c, image, -2))
        return views.moveaxis(found, image, -2)


def _in_phases(w: Value, axis: int, window: Window) -> tuple[Value, int]:
    """Splits an axis of taps into flipped taps and phases. Also gives the new taps' dilation."""
    dilation = window.dilation
    if window.stride > 1:
        width = (0, -window.span(w.shape[axis]) % window.stride, dilation - 1)
        w, dilation = joins.pad_axis_with_zeros(w, axis, width), 1
    taps = w.shape[axis] // window.stride
    w = views.reshape(w, _splice(w.shape, axis, 1, taps, window.stride))
    return views.flip(w, axis), dilation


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
    exact = np.float32 if lhs.dtype == np.bool_ else dtypes.widened(lhs.dtype)
    if dtypes.is_half(lhs.dtype):
        op = replace(op, precision="bfloat16" if dtypes.is_bfloat16(lhs.dtype) else "float16")
    return cast(op(cast(lhs, exact), cast(rhs, exact)), lhs.dtype)
