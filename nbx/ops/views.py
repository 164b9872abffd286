"""Primitives that only rearrange the elements of one array."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.graph import Node, Shape, Type, Value
from nbx.ir.index import ZERO, Index, Mask, Point, ravel, unravel
from nbx.ir.scalar.elements import Element
from nbx.ops.base import Derivatives, Fusible, Primitive, Read


class Rearrangement(Fusible):
    """Each element of the result is one element of the operand."""

    shape: Shape
    cost = 0
    routes = True

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type(self.shape, operands[0].dtype)]

    def source(self, at: Point, operand: Shape) -> Point:
        raise NotImplementedError

    def destination(self, at: Point, operand: Shape) -> Point:
        """The inverse of `source`, if `is_invertible`."""
        raise NotImplementedError

    def is_invertible(self, operand: Shape) -> bool:
        return True

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        (x,) = node.operands
        return read(x, self.source(at, x.shape), mask)


@dataclass(frozen=True)
class Coordinate:
    """A position along one axis of an operand: `start`, plus a step for each axis of the view."""

    start: int
    steps: tuple[int, ...]


class Transparent(Fusible):
    """A view of its result may be just a view of its first operand."""

    def beneath(
        self, shape: Shape, coordinates: Sequence[Coordinate], operand: Shape
    ) -> list[Coordinate] | None:
        """The coordinates of such a view in that operand, if it has any."""
        raise NotImplementedError


@dataclass(frozen=True)
class View(Rearrangement, Transparent):
    """Any affine index map: slices, transposes, broadcasts, diagonals and sliding windows."""

    shape: Shape
    coordinates: tuple[Coordinate, ...]

    def __str__(self) -> str:
        def text(c: Coordinate) -> str:
            terms = [f"i{n}" if s == 1 else f"{s}*i{n}" for n, s in enumerate(c.steps) if s]
            return "+".join([*terms, str(c.start)] if c.start or not terms else terms)

        return f"view[{', '.join(map(text, self.coordinates))}]"

    def source(self, at: Point, operand: Shape) -> Point:
        return tuple(
            sum((i * step for i, step in zip(at, c.steps, strict=True) if step), Index(c.start))
            for c in self.coordinates
        )

    def is_invertible(self, operand: Shape) -> bool:
        walked = [self._walked(c) for c in self.coordinates]
        axes = [axis for axes in walked for axis in axes]
        return (
            math.prod(operand) == math.prod(self.shape)
            and len(set(axes)) == len(axes)
            and all(
                [self.shape[axis] for axis in axes] == ([] if size == 1 else [size])
                for axes, size in zip(walked, operand, strict=True)
            )
        )

    def destination(self, at: Point, operand: Shape) -> Point:
        point = [ZERO] * len(self.shape)
        for c, index in zip(self.coordinates, at, strict=True):
            for axis in self._walked(c):
                point[axis] = (index - c.start) * c.steps[axis]
        return tuple(point)

    @staticmethod
    def _walked(coordinate: Coordinate) -> list[int]:
        return [axis for axis, step in enumerate(coordinate.steps) if step]

    def beneath(
        self, shape: Shape, coordinates: Sequence[Coordinate], operand: Shape
    ) -> list[Coordinate]:
        return [_compose(c, coordinates, len(shape)) for c in self.coordinates]

    def batched(self, size: int) -> View:
        first = Coordinate(0, (int(size > 1), *(0 for _ in self.shape)))
        rest = (Coordinate(c.start, (0, *c.steps)) for c in self.coordinates)
        return View((size, *self.shape), (first, *rest))

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        batched = self.batched(operands[0].shape[0])
        return (view(operands[0], batched.shape, batched.coordinates),)

    def unbatched(self, operand: Shape) -> View | None:
        rest = (Coordinate(c.start, c.steps[1:]) for c in self.coordinates[1:])
        row = View(self.shape[1:], tuple(rest))
        return row if operand and row.batched(operand[0]) == self else None

    def row(self, node: Node) -> Primitive | None:
        return self.unbatched(node.operands[0].shape)

    def drops(self, node: Node) -> bool:
        shown = math.prod(size for axis, size in enumerate(self.shape) if not self.repeats(axis))
        overlaps = any(len(self._walked(c)) > 1 for c in self.coordinates)
        return overlaps or shown < node.operands[0].size

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return [t and view(t, self.shape, self.coordinates) for t in tangents]

    def repeats(self, axis: int) -> bool:
        """Whether the view is the same all along an axis."""
        return not any(c.steps[axis] for c in self.coordinates)

    def flat(self, operand: Shape) -> Coordinate:
        """The view's coordinate in its operand laid out flat."""
        strides = [math.prod(operand[axis + 1 :]) for axis in range(len(operand))]
        return _compose(Coordinate(0, tuple(strides)), self.coordinates, len(self.shape))


@dataclass(frozen=True)
class Reshape(Rearrangement):
    shape: Shape

    uses_all = True

    def __str__(self) -> str:
        return "reshape"

    def source(self, at: Point, operand: Shape) -> Point:
        return _reshaped(at, self.shape, operand)

    def destination(self, at: Point, operand: Shape) -> Point:
        return _reshaped(at, operand, self.shape)

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        return (reshape(operands[0], (operands[0].shape[0], *self.shape)),)

    def row(self, node: Node) -> Primitive | None:
        return Reshape(self.shape[1:]) if node.operands[0].shape[:1] == self.shape[:1] else None

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return [t and reshape(t, self.shape) for t in tangents]


def _reshaped(at: Point, old: Shape, new: Shape) -> Point:
    """Regroups each run of axes on its own, so that an axis that is kept keeps its index."""
    point: list[Index] = []
    first = 0
    for last in range(1, len(old) + 1):
        size = math.prod(old[first:last])
        ends = range(len(new), len(point), -1)
        if end := next((e for e in ends if math.prod(new[len(point) : e]) == size), None):
            point += unravel(ravel(at[first:last], old[first:last]), new[len(point) : end])
            first = last
    return (*point, *(ZERO for _ in new[len(point) :]))


def with_axis(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


@functools.lru_cache(4096)
def along(axis: int | None, rank: int, start: int = 0, step: int = 1) -> Coordinate:
    """The coordinate that follows one axis of a view, or that stays put if `axis` is None."""
    return Coordinate(start, tuple(step * (n == axis) for n in range(rank)))


def affine(shape: Shape, coordinates: Sequence[Coordinate]) -> View:
    """A view in normal form, which takes no steps along an axis of size 1."""

    def normal(c: Coordinate) -> Coordinate:
        return Coordinate(c.start, tuple(s * (n > 1) for s, n in zip(c.steps, shape, strict=True)))

    return View(shape, tuple(map(normal, coordinates)))


@functools.lru_cache(1024)
def identity(shape: Shape) -> View:
    return affine(shape, [along(axis, len(shape)) for axis in range(len(shape))])


def offset_along(shape: Shape, axis: int, start: int) -> View:
    rank = len(shape)
    return affine(shape, [along(n, rank, start * (n == axis)) for n in range(rank)])


def box(spans: Sequence[range]) -> View:
    """A run of adjacent elements along each axis."""
    starts = [along(axis, len(spans), span.start) for axis, span in enumerate(spans)]
    return affine(tuple(map(len, spans)), starts)


def view(x: Value, shape: Shape, coordinates: Sequence[Coordinate]) -> Value:
    if x.node and isinstance(x.op, Transparent):
        operand = x.node.operands[0]
        if (inner := x.op.beneath(shape, coordinates, operand.shape)) is not None:
            return view(operand, shape, inner)
    op = affine(shape, coordinates)
    return x if shape == x.shape and op == identity(shape) else op(x)


def _compose(inner: Coordinate, outer: Sequence[Coordinate], rank: int) -> Coordinate:
    pairs = [(step, c) for step, c in zip(inner.steps, outer, strict=True) if step]
    steps = (sum(step * c.steps[axis] for step, c in pairs) for axis in range(rank))
    return Coordinate(inner.start + sum(step * c.start for step, c in pairs), tuple(steps))


def place(x: Value, shape: Shape, axes: Sequence[int]) -> Value:
    """Axis `n` of `x` becomes `axes[n]`, and the rest repeat. Axes that meet give a diagonal."""
    pairs = zip(axes, x.shape, strict=True)
    return view(x, shape, [along(axis if n != 1 else None, len(shape)) for axis, n in pairs])


def broadcast(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else place(x, shape, range(len(shape) - x.ndim, len(shape)))


def transpose(x: Value, order: Sequence[int]) -> Value:
    shape = tuple(x.shape[axis] for axis in order)
    return place(x, shape, [list(order).index(axis) for axis in range(x.ndim)])


def moveaxis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return transpose(x, order)


def take_range(x: Value, axis: int, picks: range) -> Value:
    coordinates = list(identity(x.shape).coordinates)
    coordinates[axis] = along(axis, x.ndim, picks.start, picks.step)
    return view(x, with_axis(x.shape, axis, len(picks)), coordinates)


def flip(x: Value, axis: int) -> Value:
    return take_range(x, axis, range(x.shape[axis])[::-1])


def take(x: Value, axis: int, index: int) -> Value:
    return reshape(
        take_range(x, axis, range(index, index + 1)), x.shape[:axis] + x.shape[axis + 1 :]
    )


def reshape(x: Value, shape: Shape) -> Value:
    if x.node and isinstance(x.op, Reshape):
        (x,) = x.node.operands
    if x.shape == shape:
        return x
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    if [shape[axis] for axis in kept] != [size for size in x.shape if size != 1]:
        return Reshape(shape)(x)
    axes = iter(kept)
    return place(x, shape, [next(axes) if size != 1 else 0 for size in x.shape])


def repeats(x: Value, axis: int) -> bool:
    """Whether the graph shows that `x` is the same all along an axis."""
    return isinstance(x.op, View) and x.op.repeats(axis)
