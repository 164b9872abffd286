"""One pass of a merge sort.

A thread makes one chunk of the result. A binary search tells it how many of the elements before
its chunk come from each of the two runs, and it merges from there without branches.
"""

import math
from collections.abc import Sequence

import numpy as np

from nbx.ir.builder import Builder
from nbx.ir.expr import Expr, where
from nbx.ir.index import Index, Point, ceil_div
from nbx.ir.loops import Cell, Kernel
from nbx.ir.scalar import table
from nbx.ir.scalar.elements import Element
from nbx.kernels.memory import Sink, Source
from nbx.kernels.sweep import sweep
from nbx.targets.base import Gpu, Machine

_INT = np.dtype(np.int64)


def schedule(machine: Machine, run: Source, arrays: Sequence[Source], sink: Sink) -> list[Kernel]:
    *rows, length = arrays[0].shape
    chunk = min(length, 16 if isinstance(machine, Gpu) else 1024)
    b = Builder()
    for *row, number in sweep(b, machine, [*rows, ceil_div(length, chunk)], 1, 16 * chunk):
        size = run.load(b, tuple(row))
        assert isinstance(size, Expr)
        merger = _Merger(b, arrays, tuple(row), size)
        merger.seek(number * chunk)
        for position in b.chunk(number, chunk, length):
            sink(b, (*row, position), merger.next(position))
    return [b.finish("merge", 16 * math.prod(arrays[0].shape))]


def _least(x: Expr, y: Expr | int) -> Expr:
    return where(x < y, x, y)


class _Merger:
    """`left` is the next element of the first run. That of the second follows from the position."""

    def __init__(self, b: Builder, arrays: Sequence[Source], row: Point, run: Expr) -> None:
        self.b, self.arrays, self.row, self.run = b, arrays, row, run
        self.length, self.left = arrays[0].shape[-1], Cell(_INT, 1)

    def load(self, array: Source, index: Expr) -> Element:
        return array.load(self.b, (*self.row, self.b.index(index, self.length)))

    def precedes(self, first: Expr, second: Expr) -> Expr:
        keys = self.arrays[0]
        pair = [self.load(keys, first), self.load(keys, second)]
        found = table.evaluate("sorts_before", pair, keys.dtype, np.dtype(bool))
        assert isinstance(found, Expr)
        return found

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
        high = Cell(_INT, 1)
        b.set(self.left, position - _least(end - middle, position - start))
        b.set(high, _least(middle, position))
        for _ in b.loop(self.length.bit_length() if first.high else 0):
            low, top = b.get(self.left), b.get(high)
            probe = (low + top) >> 1
            taken = ~self.precedes(middle + position - probe - 1, probe)
            b.set(self.left, where((low < top) & taken, probe + 1, low))
            b.set(high, where(taken, top, probe))

    def next(self, at: Index) -> list[Element]:
        b, position = self.b, self.b.position(at, _INT)
        start, middle, end = self.runs(position)
        left = where(position.eq(start), start, b.get(self.left))
        right = middle + position - left
        takes_left = (left < middle) & ((right >= end) | ~self.precedes(right, left))
        b.set(self.left, left + takes_left.to(_INT))
        source = where(takes_left, left, right)
        return [self.load(array, source) for array in self.arrays]
