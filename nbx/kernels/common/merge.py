"""One pass of a merge sort.

A task, or a GPU thread, makes one chunk of the result. A binary search tells it how many of the
records before its chunk come from each of the two runs, and it merges from there without branches.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr, where
from nbx.ir.index import Point, lanes, unravel
from nbx.ir.loops import Cell, Kernel
from nbx.kernels.common import records
from nbx.kernels.common.records import Record
from nbx.kernels.common.sources import Sink, Source, Variables
from nbx.kernels.common.sweep import sweep
from nbx.targets.base import Cpu, Gpu, Machine

_INT = np.dtype(np.int64)
_THREAD_CHUNK = 16


def schedule(
    machine: Machine, shortest: int, run: Source, words: Sequence[Source], sink: Sink
) -> list[Kernel]:
    if isinstance(machine, Cpu):
        return [_by_vectors(machine, 2 * shortest, run, words, sink)]
    length = words[0].shape[-1]
    count, rest = divmod(length, _THREAD_CHUNK)
    chunks = [(0, count, _THREAD_CHUNK), (length - rest, 1, rest)]
    return [_one_by_one(machine, run, words, sink, *x) for x in chunks if all(x[1:])]


def width(cpu: Cpu, words: Sequence[np.dtype]) -> int:
    """Records to a step. Each stage waits for the last, and more vectors fill the gap."""
    return records.lanes_for(cpu, words) * max(1, cpu.registers // 8 // len(words) ** 2)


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
        b, bounds = self.b, (Cell(_INT, 1), Cell(_INT, 1))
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

    def vector(self, position: Expr, end: Expr, count: int) -> Record:
        """`count` records from a run, padded where they pass its `end`."""
        b, length = self.b, self.words[0].shape[-1]
        found = Variables(b, padding := records.last([word.dtype for word in self.words]), count)
        with b.when(position + count <= end):
            at = (*self.row, b.index(position, length - count + 1) + lanes(count))
            found.set(records.load(b, self.words, at))
        with b.when(position + count > end):
            place = b.index(position, length + 1) + lanes(count)
            inside = (b.index(end, length + 1) - 1 - place,)
            some = records.load(b, self.words, (*self.row, place), inside)
            found.set(records.choose(b.holds(inside), some, padding))
        return records.of(found.get())


def _one_by_one(
    gpu: Gpu, run: Source, words: Sequence[Source], sink: Sink, first: int, count: int, size: int
) -> Kernel:
    """Makes `count` chunks of `size` in each row, from `first` on. Runs are a power of two long."""
    b, left, rows = Builder(), Cell(_INT, 1), run.shape
    for (flat,) in sweep(b, gpu, [math.prod(rows) * count], 1, 1):
        *row, number = unravel(flat, (*rows, count))
        (length,), start = records.load(b, [run], tuple(row)), first + number * size
        pair_at = partial(_Pair.at, b, words, tuple(row), length)
        position = b.position(start, _INT)
        b.set(left, pair_at(position & -(2 * length)).seek(position) if start.high else position)
        for offset in b.loop(size):
            position = b.position(start + offset, _INT)
            pair = pair_at(position & -(2 * length))
            own = where(position.eq(pair.start), position, b.get(left))
            other = pair.middle + position - own
            is_left = pair.left_is_next(own, other)
            b.set(left, own + is_left.to(_INT))
            record = records.choose(is_left, pair.record(own), pair.record(other))
            sink(b, (*row, start + offset), record)
    return b.finish("merge", 16 * math.prod(rows) * count * size)


def _by_vectors(cpu: Cpu, chunk: int, run: Source, words: Sequence[Source], sink: Sink) -> Kernel:
    """Each step merges the vector that is left over with one from the run whose head is less."""
    b, (*rows, length) = Builder(), words[0].shape
    count, heads = width(cpu, [word.dtype for word in words]), (Cell(_INT, 1), Cell(_INT, 1))
    for task in b.tasks(math.prod(rows) * length // chunk):
        *row, number = unravel(task, (*rows, length // chunk))
        (size,), position = records.load(b, [run], tuple(row)), b.position(number * chunk, _INT)
        pair = _Pair.at(b, words, tuple(row), size, position - position % (2 * size))
        left = pair.seek(position)
        b.set(heads[0], left + count)
        b.set(heads[1], pair.middle + position - left)
        held = Variables(b, pair.vector(left, pair.middle, count), count)
        for step in b.loop(chunk // count):
            is_left = pair.left_is_next(*(both := [b.get(head) for head in heads]))
            for head, old, moves in zip(heads, both, (is_left, ~is_left), strict=True):
                b.set(head, old + moves.to(_INT) * count)
            new = pair.vector(where(is_left, *both), where(is_left, pair.middle, pair.end), count)
            low, high = _merged(records.of(held.get()), new)
            held.set(high)
            sink(b, (*row, number * chunk + step * count + lanes(count)), low)
    return b.finish("merge", 4 * math.prod(rows) * length * len(words))


def _merged(x: Record, y: Record) -> tuple[Record, Record]:
    """A bitonic merge of two sorted vectors. A perfect shuffle lines up each stage's pairs."""
    count = x[0].lanes
    woven = [n // 2 + n % 2 * count for n in range(2 * count)]
    y = [expr.permute(reversed(range(count)), word) for word in y]
    for _ in range(count.bit_length()):
        pair = records.ordered(x, y)
        x, y = (list(map(partial(expr.permute, woven[n : n + count]), *pair)) for n in (0, count))
    return x, y
