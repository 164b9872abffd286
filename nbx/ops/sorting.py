"""A stable merge sort. Each pass is a node, and all passes share one kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbx.ir.graph import Type, Value
from nbx.ops import views
from nbx.ops.base import Primitive
from nbx.ops.elementwise import full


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


def sort(arrays: Sequence[Value], axis: int) -> tuple[Value, ...]:
    """Arrays of one shape, in the order that sorts the first. NaN comes last, as in NumPy."""
    moved = tuple(views.moveaxis(x, axis, -1) for x in arrays)
    *rows, length = moved[0].shape
    for level in range(max(length - 1, 0).bit_length()):
        moved = Merge().apply(full(tuple(rows), 1 << level, np.int64), *moved)
    return tuple(views.moveaxis(x, -1, axis) for x in moved)
