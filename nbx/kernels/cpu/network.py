"""A bitonic sorting network for the CPU, with a row in each vector lane.

It has no branches and moves nothing between lanes. A pass takes eight records into registers, which
is enough for three stages. Rows are padded to a power of two, and blocks of padding are skipped.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import INT, Expr
from nbx.ir.index import Index, Point, lanes, unravel
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, floor_power_of_two
from nbx.kernels.common import records
from nbx.kernels.common.access import Body
from nbx.kernels.common.records import Record
from nbx.kernels.common.sources import Scratch, Sink, Source
from nbx.kernels.common.sweep import TASK_WORK, serial_sweep, strips
from nbx.targets.base import Cpu

_STAGES = 3
_HELD = 1 << _STAGES
# Rows go in and out in strips, whose records stay in L1 while each lane has its turn.
_STRIP = 128

# A stage compares each record with the one whose number differs in these bits. A merge of two
# sorted halves starts by comparing them back to front.
_SORT, _MERGE, _FINISH = (1, 3, 1, 7, 2, 1), (7, 2, 1), (4, 2, 1)


def longest(cpu: Cpu, words: Sequence[np.dtype]) -> int:
    """Of the rows that stay in L2. For longer ones, a quicksort does less work."""
    return floor_power_of_two(cpu.l2_bytes // 4 // (cpu.vector_bytes * len(words)))


def schedule(cpu: Cpu, words: Sequence[Source], sink: Sink) -> list[Kernel]:
    *outer, length = words[0].shape
    b, rows = Builder(), math.prod(outer)
    block = _Block(b, cpu, [word.dtype for word in words], length)
    work = block.width * length * length.bit_length() ** 2 // 4
    most = min(rows, block.width)

    def sort(top: Index) -> None:
        count = (b.size(rows) - top).loosely(1, most) if rows % most else most

        def place(at: Point) -> Point:
            return (*unravel(top + at[0], outer), at[1])

        block.visit(count, lambda b, at: block.store(b, at, records.load(b, words, place(at))))
        block.sort()
        block.visit(count, lambda b, at: sink(b, place(at), records.load(b, block.words, at)))

    blocks, each = ceil_div(rows, block.width), max(1, TASK_WORK // work)
    for task in b.tasks(ceil_div(blocks, each)):
        for number in b.chunk(task, each, b.size(blocks)):
            sort(number * block.width)
    return [b.finish("sort_network", blocks * work)]


def _further(body: Body, first: Index, b: Builder, at: Point) -> None:
    body(b, (at[0], first + at[1]))


class _Block:
    """As many rows as a vector has lanes."""

    def __init__(self, b: Builder, cpu: Cpu, dtypes: Sequence[np.dtype], length: int) -> None:
        self.b, self.cpu, self.dtypes, self.length = b, cpu, dtypes, length
        self.width, self.levels = records.lanes_for(cpu, dtypes), (length - 1).bit_length()
        self.padded = max(_HELD, 1 << self.levels)
        self.words = [Scratch((self.width, self.padded), x, innermost=0) for x in dtypes]
        self.lane = lanes(self.width)
        for position in b.loop(self.padded, length):
            self.store(b, (self.lane, position), records.last(dtypes))

    def store(self, b: Builder, at: Point, record: Record) -> None:
        for word, value in zip(self.words, record, strict=True):
            word.store(b, at, value)

    def visit(self, rows: Index | int, body: Body) -> None:
        for first, count in strips(self.b, self.length, _STRIP):
            serial_sweep(self.b, self.cpu, [rows, count], partial(_further, body, first))

    def sort(self) -> None:
        b = self.b
        for group in b.loop(ceil_div(self.length, _HELD)):
            self.exchange([group * _HELD + n for n in range(_HELD)], _SORT)
        for level in b.loop(self.levels - _STAGES):
            widest = expr.const(2, INT) << b.position(level, INT)
            for places in self.groups(widest, mirrored=True):
                self.exchange(places, _MERGE)
            for number in b.loop(level // _STAGES + 1):
                stride = widest >> b.position((number + 1) * _STAGES, INT)
                # The last pass may repeat some stages, which changes nothing.
                for places in self.groups(expr.where(stride < 1, 1, stride), mirrored=False):
                    self.exchange(places, _FINISH)

    def groups(self, stride: Expr, mirrored: bool) -> Iterator[list[Index]]:
        """Positions `stride` apart. If `mirrored`, the second half reflects the first."""
        b, size = self.b, self.padded
        count = (stride + (self.length - 1) // _HELD) & -stride
        for number in b.loop(b.index(count, size // _HELD + 1)):
            offset = (group := b.position(number, INT)) & (stride - 1)
            start = (group - offset) * _HELD + offset
            low, step = b.index(start, size), b.index(stride, size)
            high = b.index(start ^ (stride - 1), size) if mirrored else low
            yield [(low if 2 * n < _HELD else high) + n * step for n in range(_HELD)]

    def exchange(self, places: Sequence[Index], stages: Sequence[int]) -> None:
        held = [records.load(self.b, self.words, (self.lane, place)) for place in places]
        for bits in stages:
            for n in (n for n in range(_HELD) if n < n ^ bits):
                held[n], held[n ^ bits] = records.ordered(held[n], held[n ^ bits])
        for place, record in zip(places, held, strict=True):
            self.store(self.b, (self.lane, place), record)
