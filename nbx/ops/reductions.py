"""Reductions and scans, whose state is a tuple of scalars combined by a graph."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbx.ir.graph import Graph, Node, Type, Value
from nbx.ops import elementwise, views
from nbx.ops.base import Primitive


@dataclass(frozen=True)
class Reducer:
    """A scalar graph of two states, and then of any values that it captured from outside."""

    graph: Graph
    captured: tuple[Value, ...] = ()


@functools.cache
def binary_reducer(function: str, dtype: np.dtype) -> Reducer:
    x, y = Value((), dtype), Value((), dtype)
    return Reducer(Graph((x, y), (elementwise.apply(function, x, y),)))


@dataclass(frozen=True)
class Fold(Primitive):
    """The operands are the arrays to fold, then others with the shape of the axes that are kept."""

    body: Graph

    @property
    def width(self) -> int:
        return len(self.body.outputs)


@dataclass(frozen=True)
class Reduce(Fold):
    """Combines the last `rank` axes, which are not empty, in any order.

    After the arrays come their initial values if `seeded`, then what the body captured. An initial
    value is combined exactly once, so it need not be an identity.
    """

    rank: int
    seeded: bool

    def __str__(self) -> str:
        return f"reduce[last {self.rank}{', seeded' * self.seeded}]\n{self.body}"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type(x.shape[: x.ndim - self.rank], x.dtype) for x in operands[: self.width]]

    def row(self, node: Node) -> Primitive:
        return self


@dataclass(frozen=True)
class Scan(Fold):
    """Combines every prefix of the last axis, in order. After the arrays come captured values."""

    associative: bool = True

    def __str__(self) -> str:
        return f"scan{'' if self.associative else '[one by one]'}\n{self.body}"

    def row(self, node: Node) -> Primitive | None:
        return self if node.results[0].ndim > 1 else None

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [x.type for x in operands[: self.width]]


def reduce(
    reducer: Reducer, arrays: Sequence[Value], axes: Sequence[int], initial: Sequence[Value] = ()
) -> tuple[Value, ...]:
    """`initial` may be left out unless one of `axes` is empty."""
    shape = arrays[0].shape
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    result = tuple(shape[axis] for axis in kept)
    extras = [views.broadcast(x, result) for x in (*initial, *reducer.captured)]
    if any(shape[axis] == 0 for axis in axes):
        return tuple(extras[: len(arrays)])
    arrays = [views.transpose(x, [*kept, *sorted(axes)]) for x in arrays]
    if arrays[0].size == np.prod(result) and not initial:
        return tuple(views.reshape(x, result) for x in arrays)
    return Reduce(reducer.graph, len(axes), bool(initial)).apply(*arrays, *extras)


def scan(
    reducer: Reducer, arrays: Sequence[Value], axis: int, associative: bool = True
) -> tuple[Value, ...]:
    if arrays[0].shape[axis] < 2:
        return tuple(arrays)
    arrays = [views.moveaxis(x, axis, -1) for x in arrays]
    captured = [views.broadcast(x, arrays[0].shape[:-1]) for x in reducer.captured]
    prefixes = Scan(reducer.graph, associative).apply(*arrays, *captured)
    return tuple(views.moveaxis(x, -1, axis) for x in prefixes)


def over_all(function: str, x: Value, empty: object) -> Value:
    """All of `x` reduced to a scalar by a function from the scalar table."""
    if not x.size:
        return elementwise.full((), empty, x.dtype)
    return reduce(binary_reducer(function, x.dtype), [x], range(x.ndim))[0]
