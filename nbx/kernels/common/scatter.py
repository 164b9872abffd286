"""Writes at positions that come from data. Picks that may coincide are taken in order."""

from collections.abc import Sequence

from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Point
from nbx.kernels.common.access import Body
from nbx.kernels.common.sweep import nest


def in_order(shape: Shape, picks: Sequence[int], write: Body) -> tuple[Shape, Body]:
    """The positions that are independent, and a body that loops over the axes in `picks`."""

    def body(b: Builder, at: Point) -> None:
        for inner in nest(b, [shape[axis] for axis in picks]):
            chosen = dict(zip(picks, inner, strict=True))
            write(b, tuple(chosen.get(axis, ZERO) + index for axis, index in enumerate(at)))

    return tuple(1 if axis in picks else size for axis, size in enumerate(shape)), body
