"""A stable merge sort. Each pass is a node, and all passes share one kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbx.ir.graph import Node, Type, Value
from nbx.ops import indexed, views
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.derivatives import present, refilled, zeros_like
from nbx.ops.elementwise import counter_dtype, full, iota


@dataclass(frozen=True)
class Merge(Primitive):
    """Merges each pair of sorted runs along the last axis.

    The operands are the length of a run, which is a power of two and has the shape of the other
    axes; then the keys; then any arrays that move with them.
    """

    def __str__(self) -> str:
        return "merge"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [x.type for x in operands[1:]]

    def varies(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        return active[1:]

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return refilled(tangents[1:], self.apply(*node.operands[:2], *present(tangents))[1:])

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        run, keys = node.operands[:2]
        last = keys.ndim - 1
        counter = counter_dtype(keys.shape[last])
        _, origins = self.apply(run, keys, iota(keys.shape, last, counter))

        def put_back(c: Value) -> Value:
            return indexed.scatter(zeros_like(c), [origins], c, last, distinct=True)

        return [None, *(c and put_back(c) for c in cotangents)]


def sort(arrays: Sequence[Value], axis: int) -> tuple[Value, ...]:
    """Arrays of one shape, in the order that sorts the first. NaN comes last, as in NumPy."""
    moved = tuple(views.moveaxis(x, axis, -1) for x in arrays)
    *rows, length = moved[0].shape
    for level in range(max(length - 1, 0).bit_length()):
        moved = Merge().apply(full(tuple(rows), 1 << level, np.int64), *moved)
    return tuple(views.moveaxis(x, -1, axis) for x in moved)
