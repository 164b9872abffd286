"""Quicksort and quickselect for the CPU, a vector at a time and with no branch on a comparison.

A row has two sides, and a partition moves a range from one to the other. Lesser records keep their
order and the rest have it reversed, so ties are always in their first order or its reverse. Thus
only keys need be compared, and a range of equal keys is soon found to be sorted.

A range is finished once it is sorted, or holds none of the wanted ranks, or fits a network in
registers. Pivots depend on the range alone, so the number of threads cannot change a result.

Some data defeats any way of sampling. So past a depth of 2 log n, a pivot halves the span of the
range's keys. That can happen only once for each bit of a key, which bounds the time by O(n log n).
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import INT, Expr, where
from nbx.ir.index import ZERO, Index, Point, lanes, unravel
from nbx.ir.loops import Cell, Kernel
from nbx.ir.rounding import ceil_div
from nbx.kernels.common import records
from nbx.kernels.common.records import Record
from nbx.kernels.common.sources import (
    Array,
    Place,
    Scratch,
    Sink,
    Source,
    Variables,
    row_of,
    store_each,
)
from nbx.kernels.common.sweep import TASK_WORK, pointwise, serial_sweep, sweep
from nbx.kernels.common.tables import tabulated
from nbx.targets.base import Cpu

# The table of shuffles has a row for each subset of the lanes.
_MOST_LANES = 8
_MOST_LOCAL_BYTES = 1 << 20
# Levels with sampled pivots, for each bit of a row's length.
_SAMPLED_LEVELS = 2


class _Range(NamedTuple):
    """`side` is where that copy of the row starts. `depth` counts the partitions so far."""

    start: Expr
    stop: Expr
    side: Expr
    depth: Expr

    @property
    def length(self) -> Expr:
        return self.stop - self.start

    def halves(self, middle: Expr, side: Expr) -> tuple["_Range", "_Range"]:
        moved = self._replace(side=side, depth=self.depth + 1)
        return moved._replace(stop=middle), moved._replace(start=middle)

    @staticmethod
    def load(b: Builder, table: Source, at: Index) -> "_Range":
        return _Range(*records.of(table.load(b, (at, Index(n))) for n in range(_FIELDS)))

    def store(self, b: Builder, table: Place, at: Index) -> None:
        for n, field in enumerate(self):
            table.store(b, (at, Index(n)), field)


_FIELDS = len(_Range._fields)


@dataclass(frozen=True)
class Problem:
    """A record of several `words` ends with its position. Without `ranks`, all are wanted."""

    cpu: Cpu
    words: Sequence[Source]
    ranks: Source | None
    sink: Sink

    @property
    def rows(self) -> tuple[int, ...]:
        return self.words[0].shape[:-1]

    @property
    def length(self) -> int:
        return self.words[0].shape[-1]

    @property
    def width(self) -> int:
        return min(_MOST_LANES, records.lanes_for(self.cpu, [x.dtype for x in self.words]))

    @property
    def leaf(self) -> int:
        """How many records the network takes."""
        return self.width * (8 if len(self.words) <= 2 else 4)

    @property
    def work(self) -> int:
        """For each row."""
        return self.length * len(self.words) * (4 if self.ranks else self.length.bit_length())

    def room(self, tasks: int) -> int:
        """For both sides of a row, and for each task's latest leaf, well apart from the others."""
        return 2 * (self.length + tasks * self.leaf)

    def whole(self) -> _Range:
        return _Range(*(expr.const(n, INT) for n in (0, self.length, 0, 0)))


def schedule(p: Problem) -> list[Kernel]:
    rows, threads = math.prod(p.rows), p.cpu.threads
    wanted = ceil_div(4 * threads, rows) if threads > 1 else 1
    # A selection follows few ranges, so its threads mostly hand data from cache to cache.
    least_work = TASK_WORK * (128 if p.ranks else 4)
    levels = (max(1, min(wanted, p.work // least_work)) - 1).bit_length()
    if not levels and p.room(1) * sum(x.dtype.itemsize for x in p.words) <= _MOST_LOCAL_BYTES:
        return [_row_by_row(p)]
    return list(_range_by_range(p, levels))


def _row_by_row(p: Problem) -> Kernel:
    b, sides = Builder(), [Scratch((p.room(1),), x.dtype) for x in p.words]

    def fetch(row: Point, b: Builder, at: Point) -> None:
        store_each(sides)(b, at, records.load(b, p.words, (*row, *at)))

    for (number,) in sweep(b, p.cpu, [math.prod(p.rows)], 1, p.work):
        row = unravel(number, p.rows)
        serial_sweep(b, p.cpu, [p.length], partial(fetch, row))
        _Row(b, p, row, sides).finish(p.whole(), ZERO)
    return b.finish("quicksort", math.prod(p.rows) * p.work)


def _range_by_range(p: Problem, levels: int) -> Iterator[Kernel]:
    """Each level has twice the tasks of the last. Their ranges are numbered as in a heap."""
    rows = math.prod(p.rows)
    sides = [Array.new((*p.rows, p.room(1 << levels)), x.dtype) for x in p.words]
    heaps = Array.new((*p.rows, 2 << levels, _FIELDS), INT)

    def fetch(b: Builder, at: Point) -> None:
        store_each(sides)(b, at, records.load(b, p.words, at))

    yield pointwise("map", p.cpu, p.words[0].shape, fetch, sum(x.cost for x in p.words))
    for level in range(levels + 1):
        b = Builder()
        for task in b.tasks(rows << level):
            *at, part = unravel(task, (*p.rows, 1 << level))
            row = _Row(b, p, tuple(at), [row_of(x, tuple(at)) for x in sides])
            heap, node = row_of(heaps, tuple(at)), part + (1 << level)
            own = _Range.load(b, heap, node) if level else p.whole()
            if level == levels:
                row.finish(own, part)
            else:
                for n, half in enumerate(row.share(own)):
                    half.store(b, heap, 2 * node + n)
        yield b.finish("quicksort", rows * (p.work if level == levels else 4 * p.length))


@tabulated
def _shuffles(width: int, pieces: int) -> np.ndarray:
    """For each set of lanes: those in order, and then the others in reverse."""
    lane = np.arange(width)
    is_chosen = np.arange(1 << width)[:, None] >> lane & 1
    order = np.argsort(np.where(is_chosen, lane, 2 * width - lane))
    return (pieces * order[..., None] + np.arange(pieces)).reshape(1 << width, -1).astype(np.uint8)


def _median(x: Record, y: Record, z: Record) -> Record:
    low, high = records.ordered(x, y)
    return records.ordered(low, records.ordered(high, z)[0])[1]


def _network(record: Record, width: int) -> Record:
    """Sorts the lanes of a wide vector, by a bitonic network.

    Neighbours in the result lie in different registers until the end, so few stages shuffle.
    """
    size = record[0].lanes
    registers = size // width
    held = places = sorted(range(size), key=lambda place: place % registers)
    halves = [[expr.permute(range(n, n + size // 2), x) for x in record] for n in (0, size // 2)]

    def picked(wanted: Sequence[int]) -> Record:
        return list(map(partial(expr.permute, [held.index(n) for n in wanted]), *halves))

    for level in range(1, size.bit_length()):
        for bits in ((1 << level) - 1, *(1 << n for n in reversed(range(level - 1)))):
            low = [place for place in places if place < place ^ bits]
            high = [place ^ bits for place in low]
            halves, held = [*map(list, records.ordered(picked(low), picked(high)))], low + high
    return picked(range(size))


@dataclass(frozen=True)
class _Row:
    b: Builder
    p: Problem
    row: Point
    sides: Sequence[Place]

    def place(self, position: Expr, count: int = 1) -> Index:
        return self.b.index(position, self.sides[0].shape[0], in_bounds=True) + lanes(count)

    def load(self, position: Expr, count: int = 1) -> Record:
        return records.load(self.b, self.sides, (self.place(position, count),))

    def store(self, position: Expr, record: Record) -> None:
        store_each(self.sides)(self.b, (self.place(position, record[0].lanes),), record)

    def keys(self, record: Record) -> Record:
        return record[:-1] or record

    def share(self, whole: _Range) -> tuple[_Range, _Range]:
        """Two ranges that can be finished apart. The second may be empty."""
        b, cut = self.b, Variables(self.b, [whole.stop, whole.side], 1)
        with b.when(self.is_wanted(whole) & (whole.length > self.p.leaf)):
            is_sorted, middle, side = self.divide(whole)
            cut.set([where(is_sorted, whole.start + (whole.length >> 1), middle), side])
        return whole.halves(*records.of(cut.get()))

    def finish(self, whole: _Range, task: Index) -> None:
        b, p, depth = self.b, self.p, Cell(INT, 1)
        # The shorter half is taken first, which bounds the depth.
        stack = Scratch((p.length.bit_length() + 2, _FIELDS), INT, private=True)
        spare = b.position(2 * (p.length + task * p.leaf), INT)

        def push(part: _Range) -> None:
            part.store(b, stack, b.index(top := b.get(depth), stack.shape[0], in_bounds=True))
            b.set(depth, top + 1)

        def step() -> Expr:
            b.set(depth, top := b.get(depth) - 1)
            part = _Range.load(b, stack, b.index(top, stack.shape[0], in_bounds=True))
            is_wanted, is_short = self.is_wanted(part), part.length <= p.leaf
            ready = Variables(b, [expr.const(True, bool), part.side + part.start], 1)
            with b.when(is_wanted & is_short):
                self.store(spare, self.sorted_leaf(part))
                ready.set([expr.const(True, bool), spare])
            with b.when(is_wanted & ~is_short):
                is_sorted, middle, side = self.divide(part)
                ready.set([is_sorted, side + part.start])
                with b.when(~is_sorted):
                    halves = part.halves(middle, side)
                    for x, y in (halves, halves[::-1]):
                        push(_Range(*records.choose(halves[0].length > halves[1].length, x, y)))
            is_ready, source = records.of(ready.get())
            with b.when(is_ready):
                self.deliver(source, part)
            return b.get(depth) > 0

        b.set(depth, expr.const(0, INT))
        push(whole)
        b.repeat(step, is_brief=True)

    def is_wanted(self, part: _Range) -> Expr:
        b, ranks, found = self.b, self.p.ranks, Cell(expr.BOOL, 1)
        if ranks is None:
            return expr.const(True, bool)
        b.set(found, expr.const(False, bool))
        for number in b.loop(ranks.shape[-1]):
            (rank,) = records.load(b, [ranks], (*self.row, number))
            b.set(found, b.get(found) | (part.start <= rank) & (rank < part.stop))
        return b.get(found)

    def deliver(self, source: Expr, part: _Range) -> None:
        first = self.place(source)
        start, count = (self.b.index(x, self.p.length + 1, True) for x in (part.start, part.length))

        def body(b: Builder, at: Point) -> None:
            record = records.load(b, self.sides, (first + at[0],))
            self.p.sink(b, (*self.row, start + at[0]), record)

        serial_sweep(self.b, self.p.cpu, [count], body)

    def sorted_leaf(self, part: _Range) -> Record:
        p, record = self.p, self.load(part.side + part.start, self.p.leaf)
        # With words of one size, one mask serves them all.
        wide = np.result_type(*(word.dtype for word in record))
        inside = self.b.position(lanes(p.leaf), wide) < part.length.to(wide)
        padding = records.last([wide] * len(record))
        found = _network(records.choose(inside, [x.to(wide) for x in record], padding), p.width)
        return [new.to(old.dtype) for new, old in zip(found, record, strict=True)]

    def divide(self, part: _Range) -> tuple[Expr, Expr, Expr]:
        """Whether it is sorted, or else where its upper half starts; and the side it is now on.

        If no key is below the pivot, a second try has the pivot just above those least keys.
        """
        b, pivot = self.b, Variables(self.b, self.ninther(part), 1)
        with b.when(part.depth >= _SAMPLED_LEVELS * self.p.length.bit_length()):
            pivot.set(self.midpoint(part))
        state = Variables(b, [expr.const(False, bool), part.start, part.side], 1)

        def attempt() -> Expr:
            now = part._replace(side=records.of(state.get())[2])
            state.set([is_sorted := self.is_sorted(now), part.start, now.side])
            with b.when(~is_sorted):
                keys = records.of(pivot.get())
                state.set([is_sorted, self.partition(now, keys), self.p.length - now.side])
                pivot.set([*keys[:-1], keys[-1] + 1])
            return ~is_sorted & records.of(state.get())[1].eq(part.start)

        b.repeat(attempt, is_brief=True)
        is_sorted, middle, side = records.of(state.get())
        return is_sorted, middle, side

    def ninther(self, part: _Range) -> Record:
        """Tukey's. A hash shifts the samples, so they follow no pattern of the data."""
        step = (part.length.view(np.uint64) / 9).view(INT)
        noise = (part.start + part.stop) * 0x9E3779B1 >> 16 & 0xFFFF
        first = part.side + part.start + (noise * step >> 16)
        samples = [self.keys(self.load(first + n * step)) for n in range(9)]
        return _median(*(_median(*samples[n::3]) for n in range(3)))

    def midpoint(self, part: _Range) -> Record:
        """Halves the span of the first word in which the keys differ."""
        b, first = self.b, part.side + part.start
        least, most = (Variables(b, self.keys(self.load(first)), 1) for _ in range(2))
        for n in b.loop(b.index(part.length, self.p.length + 1, in_bounds=True)):
            keys = self.keys(self.load(first + b.position(n, INT)))
            least.set(records.ordered(records.of(least.get()), keys)[0])
            most.set(records.ordered(records.of(most.get()), keys)[1])
        pivot, is_decided = [], expr.const(False, bool)
        for low, high in zip(records.of(least.get()), records.of(most.get()), strict=True):
            rounded_up = (low | high) - ((low ^ high) >> 1)
            pivot.append(where(is_decided, int(np.iinfo(low.dtype).min), rounded_up))
            is_decided |= low.ne(high)
        return pivot

    def is_sorted(self, part: _Range) -> Expr:
        b, width, position, falls = self.b, self.p.width, Cell(INT, 1), Cell(expr.BOOL, 1)
        last = part.side + part.stop - 1 - width

        def step() -> Expr:
            at = where((wanted := b.get(position)) < last, wanted, last)
            found = expr.any_lane(records.precedes(self.load(at + 1, width), self.load(at, width)))
            b.set(falls, found)
            b.set(position, wanted + width)
            return ~found & (wanted < last)

        b.set(position, part.side + part.start)
        b.repeat(step, is_brief=True)
        return ~b.get(falls)

    def partition(self, part: _Range, pivot: Record) -> Expr:
        """Each vector is stored at both ends of the gap, and each end keeps its own lanes.

        The odd records go first. Then the two stores never overlap, or else coincide.
        """
        b, width, other = self.b, self.p.width, self.p.length - part.side
        gap = Variables(b, [other + part.start, other + part.stop], 1)

        def move(record: Record) -> None:
            count = record[0].lanes
            bits = expr.lane_bits(records.precedes(self.keys(record), pivot))
            record = [self.shuffled(word, bits) for word in record] if count > 1 else record
            (low, high), lesser = records.of(gap.get()), expr.native("ctpop", bits)
            self.store(low, record)
            self.store(high - count, record)
            gap.set([low + lesser, high - count + lesser])

        first, odd = part.side + part.start, part.length & width - 1
        for n in b.loop(b.index(odd, width, in_bounds=True)):
            move(self.load(first + b.position(n, INT)))
        vectors = part.length >> width.bit_length() - 1
        for n in b.loop(b.index(vectors, self.p.length // width + 1, in_bounds=True)):
            move(self.load(first + odd + b.position(n * width, INT), width))
        return records.of(gap.get())[0] - other

    def shuffled(self, word: Expr, bits: Expr) -> Expr:
        width, pieces = word.lanes, word.dtype.itemsize // 4
        at = self.b.index(bits, 1 << width, in_bounds=True), lanes(width * pieces)
        return expr.rearrange(_shuffles(width, pieces).load(self.b, at).to(np.int32), word)
