"""One pass of a merge sort on a GPU.

A thread makes one chunk of the result. A binary search tells it how many of the
records before its chunk come from each of the two runs, and it merges from there without branches.
"""

import math
from collections.abc import Sequence
from functools import partial

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.expr import INT, Expr, where
from nbx.ir.index import Point, unravel
from nbx.ir.loops import Cell, Kernel
from nbx.kernels.common import records
from nbx.kernels.common.records import Record
from nbx.kernels.common.sources import Sink, Source
from nbx.kernels.common.sweep import sweep
from nbx.targets.base import Gpu

_THREAD_CHUNK = 16


def schedule(gpu: Gpu, run: Source, words: Sequence[Source], sink: Sink) -> list[Kernel]:
    length = words[0].shape[-1]
    count, rest = divmod(length, _THREAD_CHUNK)
    chunks = [(0, count, _THREAD_CHUNK), (length - rest, 1, rest)]
    return [_one_by_one(gpu, run, words, sink, *x) for x in chunks if all(x[1:])]


def _least(x: Expr, y: Expr | int) -> Expr:
    return where(x < y, x, y)


@dataclass(frozen=True)
class _Pair:
    """Two runs of a row, which start at `start` and `middle`."""

    b: Builder
    words: Sequence[Source]
    row: Point
    start: Expr
    middle: Expr
    end: Expr

    @staticmethod
    def at(b: Builder, words: Sequence[Source], row: Point, run: Expr, start: Expr) -> "_Pair":
        ends = (_least(start + n * run, words[0].shape[-1]) for n in (1, 2))
        return _Pair(b, words, row, start, *ends)

    def record(self, position: Expr) -> Record:
        at = (*self.row, self.b.index(position, self.words[0].shape[-1]))
        return records.load(self.b, self.words, at)

    def seek(self, position: Expr) -> Expr:
        """The next record of the first run, when the result has come to `position`."""
        b, bounds = self.b, (Cell(INT, 1), Cell(INT, 1))
        b.set(bounds[0], position - _least(self.end - self.middle, position - self.start))
        b.set(bounds[1], _least(self.middle, position))
        for _ in b.loop(self.words[0].shape[-1].bit_length()):
            low, high = map(b.get, bounds)
            probe = (low + high) >> 1
            rival = self.record(self.middle + position - probe - 1)
            taken = ~records.precedes(rival, self.record(probe))
            b.set(bounds[0], where((low < high) & taken, probe + 1, low))
            b.set(bounds[1], where(taken, high, probe))
        return b.get(bounds[0])

    def left_is_next(self, left: Expr, right: Expr) -> Expr:
        is_less = ~records.precedes(self.record(right), self.record(left))
        return (left < self.middle) & ((right >= self.end) | is_less)


def _one_by_one(
    gpu: Gpu, run: Source, words: Sequence[Source], sink: Sink, first: int, count: int, size: int
) -> Kernel:
    """Makes `count` chunks of `size` in each row, from `first` on. Runs are a power of two long."""
    b, left, rows = Builder(), Cell(INT, 1), run.shape
    for (flat,) in sweep(b, gpu, [math.prod(rows) * count], 1, 1):
        *row, number = unravel(flat, (*rows, count))
        (length,), start = records.load(b, [run], tuple(row)), first + number * size
        pair_at = partial(_Pair.at, b, words, tuple(row), length)
        position = b.position(start, INT)
        b.set(left, pair_at(position & -(2 * length)).seek(position) if start.high else position)
        for offset in b.loop(size):
            position = b.position(start + offset, INT)
            pair = pair_at(position & -(2 * length))
            own = where(position.eq(pair.start), position, b.get(left))
            other = pair.middle + position - own
            is_left = pair.left_is_next(own, other)
            b.set(left, own + is_left.to(INT))
            record = records.choose(is_left, pair.record(own), pair.record(other))
            sink(b, (*row, start + offset), record)
    return b.finish("merge", 16 * math.prod(rows) * count * size)
