"""Folds over runs of rows whose ends come from the data, as in a compressed sparse matrix."""

import functools
from collections.abc import Sequence

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Graph, Node, Type, Value
from nbx.ops import indexed, reductions, views
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.elementwise import apply, cast, full, iota

# With fewer elements, it is better to stay a scan, which can be part of a larger kernel.
_FEWEST = 512


@dataclass(frozen=True)
class SegmentSum(Primitive):
    """Row `n` of the result is the sum, in order, of `x[bounds[n] : bounds[n + 1]]`.

    The bounds rise from 0 to the length of `x`, which is not 0.
    """

    reads_once = routes = uses_all = True

    def __str__(self) -> str:
        return "segment_sum"

    def infer(self, *operands: Value) -> Sequence[Type]:
        x, bounds = operands
        return [Type((bounds.size - 1, *x.shape[1:]), x.dtype)]

    def positions(self, node: Node) -> int:
        return node.operands[0].size

    flops = positions

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        x, bounds = operands
        size, length, *rest = x.shape
        if not size:
            return (full((0, bounds.shape[1] - 1, *rest), 0, x.dtype),)
        if not mapped[1]:
            found = self(views.moveaxis(x, 0, 1), views.take(bounds, 0, 0))
            return (views.moveaxis(found, 1, 0),)
        # The elements are laid end to end. Between each two there is an empty segment.
        wide = np.dtype(np.int64)
        starts = apply("multiply", iota(bounds.shape, 0, wide), full((), length, wide))
        flat = views.reshape(apply("add", cast(bounds, wide), starts), (bounds.size,))
        found = self(views.reshape(x, (size * length, *rest)), flat)
        rows = views.Coordinate(0, (bounds.shape[1], 1, *(0 for _ in rest)))
        others = [views.along(2 + n, x.ndim) for n in range(len(rest))]
        return (views.view(found, (size, bounds.shape[1] - 1, *rest), [rows, *others]),)

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return [tangents[0] and self(tangents[0], node.operands[1])]

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        (c,), (x, bounds) = cotangents, node.operands
        return [c and indexed.gather(c, [segment_numbers(bounds, x.shape[0])]), None]


@dataclass(frozen=True)
class SegmentFold(Primitive):
    """Row `n` of the result combines `x[firsts[n] : lasts[n] + 1]`, in any order.

    No segment is empty, and none starts inside another.
    """

    function: str

    reads_once = True

    def __str__(self) -> str:
        return f"segment_fold[{self.function}]"

    def infer(self, *operands: Value) -> Sequence[Type]:
        x, firsts, _ = operands
        return [Type((firsts.size, *x.shape[1:]), x.dtype)]

    positions = SegmentSum.positions

    def as_scan(self, operands: Sequence[Type]) -> Graph:
        return Graph.of(lambda *xs: [_by_scan(self.function, xs, True)], operands)


def fold(function: str, x: Value, firsts: Value, lasts: Value, any_order: bool) -> Value:
    if any_order and firsts.size and x.size >= _FEWEST:
        return SegmentFold(function)(x, firsts, lasts)
    return _by_scan(function, [x, firsts, lasts], any_order)


def marked(firsts: Value, length: int) -> Value:
    return indexed.scatter(full((length,), False, bool), [firsts], full((), True, bool))


def _by_scan(function: str, operands: Sequence[Value], any_order: bool) -> Value:
    """A scan that starts afresh with each segment, read where each ends."""
    x, firsts, lasts = operands
    marks = views.place(marked(firsts, x.shape[0]), x.shape, [0])
    _, prefixes = reductions.scan(_restarting(function, x.dtype), [marks, x], 0, any_order)
    return indexed.gather(prefixes, [lasts])


@functools.cache
def _restarting(name: str, dtype: np.dtype) -> reductions.Reducer:
    """Combines pairs of a mark and a term. A marked term forgets what came before it."""
    inputs = marked, x, restarts, y = tuple(Value((), t) for t in (np.dtype(bool), dtype) * 2)
    outputs = apply("logical_or", marked, restarts), apply("where", restarts, y, apply(name, x, y))
    return reductions.Reducer(Graph(inputs, outputs))


def segment_sum(x: Value, bounds: Value) -> Value:
    shape = (bounds.size - 1, *x.shape[1:])
    return SegmentSum()(x, bounds) if x.size and shape[0] else full(shape, 0, x.dtype)


def segment_numbers(bounds: Value, length: int) -> Value:
    """For each row, the segment that it lies in: how many later ones start at or before it."""
    starts, one = views.take_range(bounds, 0, range(1, bounds.size)), full((), 1, bounds.dtype)
    counts = indexed.scatter(full((length + 1,), 0, bounds.dtype), [starts], one, combine="add")
    counts = views.take_range(counts, 0, range(length))
    return reductions.scan(reductions.binary_reducer("add", bounds.dtype), [counts], 0)[0]
