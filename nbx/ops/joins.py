"""Primitives that put arrays together: padding and concatenation."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.graph import Node, Shape, Type, Value
from nbx.ir.index import Mask, Point, within
from nbx.ir.scalar.elements import Element, select
from nbx.ops.base import Derivatives, Fusible, Primitive, Read
from nbx.ops.elementwise import full
from nbx.ops.tangents import filled, zeros_like
from nbx.ops.views import Coordinate, Transparent, along, broadcast, take_range, view, with_axis

Width = tuple[int, int, int]
"""How much filler goes before, after and between the elements along one axis."""


@dataclass(frozen=True)
class Pad(Transparent):
    """Puts a filler before, after and between elements. A negative edge crops.

    The second operand is the filler, with the shape of the result.
    """

    widths: tuple[Width, ...]

    cost = 2
    routes = True

    def __str__(self) -> str:
        return f"pad{list(self.widths)}"

    def padded(self, shape: Shape) -> Shape:
        return tuple(
            max(0, before + size + max(size - 1, 0) * between + after)
            for size, (before, after, between) in zip(shape, self.widths, strict=True)
        )

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [operands[1].type]

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        x, filler = node.operands
        point, inside = [], []
        for index, size, (before, _, between) in zip(at, x.shape, self.widths, strict=True):
            position, gap = divmod(index - before, between + 1)
            point.append(position)
            inside += [*within(position, size), *within(gap, 1)]
        value = read(x, tuple(point), (*mask, *inside))
        return select(b.holds(tuple(inside)), value, read(filler, at, mask)) if inside else value

    def beneath(
        self, shape: Shape, coordinates: Sequence[Coordinate], operand: Shape
    ) -> list[Coordinate] | None:
        found = []
        for c, size, (before, _, between) in zip(coordinates, operand, self.widths, strict=True):
            reach = [step * max(n - 1, 0) for step, n in zip(c.steps, shape, strict=True)]
            low, high = (c.start - before + sum(end(0, r) for r in reach) for end in (min, max))
            if between or low < 0 or high >= size:
                return None
            found.append(Coordinate(c.start - before, c.steps))
        return found

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        return Pad(((0, 0, 0), *self.widths)).apply(*operands)

    def row(self, node: Node) -> Primitive | None:
        return None if any(self.widths[0]) else Pad(self.widths[1:])

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return self.apply(*filled(tangents, node.operands))

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        (c,) = filled(cotangents, node.results)
        nothing = zeros_like(node.operands[0])
        edges = [(-before, -after, 0) for before, after, _ in self.widths]
        inner = pad_with_zeros(c, edges)
        steps = [along(axis, c.ndim, 0, width[2] + 1) for axis, width in enumerate(self.widths)]
        return [view(inner, nothing.shape, steps), self(nothing, c)]


@dataclass(frozen=True)
class Concat(Fusible):
    axis: int
    lengths: tuple[int, ...]

    routes = uses_all = True

    def __str__(self) -> str:
        return f"concat[{self.axis}]"

    @property
    def cost(self) -> int:
        return 2 * len(self.lengths)

    @cached_property
    def starts(self) -> list[int]:
        return [0, *itertools.accumulate(self.lengths[:-1])]

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type(with_axis(operands[0].shape, self.axis, sum(self.lengths)), operands[0].dtype)]

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        result = None
        for piece, start, length in zip(node.operands, self.starts, self.lengths, strict=True):
            index = at[self.axis] - start
            inside = within(index, length)
            if result is None or all(side.high >= 0 for side in inside):
                point = (*at[: self.axis], index, *at[self.axis + 1 :])
                value = read(piece, point, (*mask, *inside))
                result = value if result is None else select(b.holds(inside), value, result)
        assert result is not None
        return result

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        return replace(self, axis=self.axis + 1).apply(*operands)

    def row(self, node: Node) -> Primitive | None:
        return replace(self, axis=self.axis - 1) if self.axis else None

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return self.apply(*filled(tangents, node.operands))

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        (c,), pieces = cotangents, zip(self.starts, self.lengths, strict=True)
        return [c and take_range(c, self.axis, range(at, at + n)) for at, n in pieces]


def pad(x: Value, filler: Value, widths: Sequence[Width]) -> Value:
    op = Pad(tuple(widths))
    if not any(map(any, widths)):
        return x
    filler = broadcast(filler, op.padded(x.shape))
    return op(x, filler) if x.size else filler


def pad_with_zeros(x: Value, widths: Sequence[Width]) -> Value:
    return pad(x, full((), 0, x.dtype), widths)


def pad_axis_with_zeros(x: Value, axis: int, width: Width) -> Value:
    return pad_with_zeros(x, [width if n == axis else (0, 0, 0) for n in range(x.ndim)])


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    pieces = [piece for piece in pieces if piece.shape[axis]] or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    return Concat(axis, tuple(piece.shape[axis] for piece in pieces))(*pieces)
