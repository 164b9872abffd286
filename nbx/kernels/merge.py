"""One pass of a merge sort.

A GPU thread, or a lane of a CPU vector, makes one chunk of the result. A binary search tells it how
many of the elements before its chunk come from each of the two runs, and it merges from there
without branches.
"""

import math
from collections.abc import Sequence

import numpy as np

from nbx.ir.builder import Builder
from nbx.ir.expr import Expr, where
from nbx.ir.index import Index, Point, unravel
from nbx.ir.loops import Cell, Kernel
from nbx.ir.scalar import table
from nbx.ir.scalar.elements import Element, select
from nbx.kernels.memory import Sink, Source
from nbx.kernels.sweep import sweep
from nbx.targets.base import Gpu, Machine

_INT = np.dtype(np.int64)


def schedule(machine: Machine, run: Source, arrays: Sequence[Source], sink: Sink) -> list[Kernel]:
    *rows, length = arrays[0].shape
    # 264 is no power of two, at which the lanes would contend for one set of the cache.
    chunk, width = (16, 1) if isinstance(machine, Gpu) else (264, machine.vector_bytes // 4)
    chunk = min(chunk, length)

    def kernel(first: int, count: int, size: int) -> Kernel:
        """Makes `count` chunks of `size` in each row, from position `first` on."""
        b, chunks = Builder(), math.prod(rows) * count
        for (flat,) in sweep(b, machine, [chunks], width, 16 * size):
            *row, number = unravel(flat, (*rows, count))
            start = first + number * size
            merger = _Merger(b, run, arrays, tuple(row), flat.lanes)
            merger.seek(start)
            for offset in b.loop(size):
                sink(b, (*row, start + offset), merger.next(start + offset))
        return b.finish("merge", 16 * chunks * size)

    count, rest = divmod(length, chunk)
    return [kernel(0, count, chunk), *([kernel(length - rest, 1, rest)] if rest else [])]


def _least(x: Expr, y: Expr | int) -> Expr:
    return where(x < y, x, y)


class _Merger:
    """`left` is the next element of the first run. That of the second follows from the position."""

    def __init__(
        self, b: Builder, run: Source, arrays: Sequence[Source], row: Point, lanes: int
    ) -> None:
        size = run.load(b, row)
        assert isinstance(size, Expr)
        self.b, self.arrays, self.row, self.run = b, arrays, row, size
        self.length, self.left = arrays[0].shape[-1], Cell(_INT, lanes)

    def load(self, array: Source, index: Expr) -> Element:
        return array.load(self.b, (*self.row, self.b.index(index, self.length)))

    def precedes(self, first: Element, second: Element) -> Expr:
        found = table.evaluate(
            "sorts_before", [first, second], self.arrays[0].dtype, np.dtype(bool)
        )
        assert isinstance(found, Expr)
        return found

    def key(self, index: Expr) -> Element:
        return self.load(self.arrays[0], index)

    def runs(self, position: Expr) -> tuple[Expr, Expr, Expr]:
        """Where the pair of runs round a position starts, divides and ends."""
        start = position & -(2 * self.run)
        return (
            start,
            _least(start + self.run, self.length),
            _least(start + 2 * self.run, self.length),
        )

    def seek(self, first: Index) -> None:
        b, position = self.b, self.b.position(first, _INT)
        start, middle, end = self.runs(position)
        high = Cell(_INT, self.left.lanes)
        b.set(self.left, position - _least(end - middle, position - start))
        b.set(high, _least(middle, position))
        for _ in b.loop(self.length.bit_length() if first.high else 0):
            low, top = b.get(self.left), b.get(high)
            probe = (low + top) >> 1
            taken = ~self.precedes(self.key(middle + position - probe - 1), self.key(probe))
            b.set(self.left, where((low < top) & taken, probe + 1, low))
            b.set(high, where(taken, top, probe))

    def next(self, at: Index) -> list[Element]:
        b, position = self.b, self.b.position(at, _INT)
        start, middle, end = self.runs(position)
        left = where(position.eq(start), start, b.get(self.left))
        right = middle + position - left
        x, y = self.key(left), self.key(right)
        takes_left = (left < middle) & ((right >= end) | ~self.precedes(y, x))
        b.set(self.left, left + takes_left.to(_INT))
        source = where(takes_left, left, right)
        return [select(takes_left, x, y), *(self.load(array, source) for array in self.arrays[1:])]
