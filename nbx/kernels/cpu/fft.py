"""Transforms that fit in a CPU's cache. Each lane of a vector has a sequence of its own.

So the passes move nothing between lanes, and their twiddles are scalars. The sequences are rows of
the batch, or else the interleaved parts of one row, which a last pass puts together.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.index import ZERO, Index, Point, lanes, unravel
from nbx.ir.loops import Buffer, Kernel
from nbx.ir.rounding import ceil_div, floor_power_of_two, round_up
from nbx.ir.scalar.elements import Complex, part_dtypes
from nbx.kernels.common.access import Body
from nbx.kernels.common.butterflies import Passes, dft, times, twiddles
from nbx.kernels.common.fft_problem import Rows, Transform
from nbx.kernels.common.sweep import TASK_WORK, strips
from nbx.targets.base import Cpu

# Rows up to this long are never cut into two kernels, however few they are.
_SHORT = 256
# A pass may load from the source, or emit, by itself if its copies of that work cost no more.
_MOST_REPEATED = 400
# A vector of adjacent rows is one cache line. Memory gives more if several are read together.
_MOST_ABREAST = 8
# Such lines are asked for this many points before they are needed.
_AHEAD = 6
# With rows enough to share out, passes over one in the last cache beat a trip through memory.
_ENOUGH_ROWS, _FAR_CACHE = 4, 8

_Fetch = Callable[[Index], Complex]


def whole(cpu: Cpu, t: Transform) -> Kernel | None:
    """One kernel, unless the transform is better cut into shorter ones."""
    rows, width, nbytes = Rows(t), cpu.lanes(t.dtype), 2 * t.length * t.dtype.itemsize
    is_few = 2 * rows.size < width
    if not rows.is_across and (ways := _ways(t.length, width, is_few)):
        room = cpu.l2_bytes * (_FAR_CACHE if rows.size >= _ENOUGH_ROWS else 1)
        return _within_rows(t, rows, ways) if nbytes <= room else None
    if t.length > _SHORT and (is_few or nbytes * width > 2 * cpu.l2_bytes):
        return None
    width = min(width, floor_power_of_two(2 * rows.size - 1))
    abreast = min(_MOST_ABREAST, cpu.l2_bytes // (nbytes * width)) if rows.is_across else 1
    return _SideBySide(cpu, t, rows, width, max(1, abreast)).kernel()


def _ways(length: int, width: int, is_few: bool) -> int | None:
    """Into how many lanes to deal a row, if that leaves few of them idle in the last pass."""
    if length % width == 0 and (length >= 4 * width**2 or is_few):
        return width
    return next((n for n in (width, width // 2) if n > 1 and length % n**2 == 0), None)


class _Vectors:
    """Complex vectors in local memory, in `blocks` that are transformed apart."""

    def __init__(self, b: Builder, length: int, dtype: np.dtype, width: int, blocks: int) -> None:
        self.b, self.width, self.passes = b, width, Passes(length, dtype, 16)
        self._pitch = self.passes.room | 1
        self.buffer = Buffer(part_dtypes(dtype)[0], blocks * self._pitch * 2 * width, local=True)

    def address(self, block: Index, place: Index, part: int) -> Index:
        return ((block * self._pitch + place) * 2 + part) * self.width

    def load(self, block: Index, place: Index, count: int = 0) -> Complex:
        at = (self.address(block, place, part) + lanes(count or self.width) for part in (0, 1))
        return Complex(*(self.b.load(self.buffer, address) for address in at))

    def store(self, block: Index, place: Index, x: Complex, count: int = 0) -> None:
        for part, value in enumerate((x.real, x.imag)):
            address = self.address(block, place, part) + lanes(count or self.width)
            self.b.store(self.buffer, address, value)

    def transform(self, block: Index, fetch: _Fetch | None = None, cost: int = 0) -> None:
        """With `fetch`, which gives a point at some `cost`, the block is not filled yet."""
        if fetch and not 0 < min(self.passes.radices, default=0) * (cost + 30) <= _MOST_REPEATED:
            for point in self.b.loop(self.passes.length):
                self.store(block, self.passes.place(point), fetch(point))
            fetch = None
        if self.passes.radices:
            self._descend(block, 0, ZERO, fetch)

    def _descend(self, block: Index, level: int, start: Index, fetch: _Fetch | None) -> None:
        """Depth first, so that the later passes stay in the nearest cache."""
        b, passes = self.b, self.passes
        load, store = partial(self.load, block), partial(self.store, block)
        for offset in b.loop(span := passes.spans[level]):
            passes.butterfly(b, level, start, offset, load, store, fetch)
        for number in b.loop(passes.radices[level]) if span > 1 else ():
            self._descend(block, level + 1, start + number * span, None)

    def frequencies(self, block: Index, first: Index) -> list[Complex]:
        """For each lane, a vector of its frequencies from `first` on."""
        places = [self.passes.result(self.b, first + n) for n in range(self.width)]
        return _transposed(self.b, self.buffer, [partial(self.address, block, x) for x in places])


class _Staging:
    """Whole rows in local memory, in their natural order, with a plane for each part."""

    def __init__(self, b: Builder, t: Transform, width: int, rows: int) -> None:
        self.b, self.t, self.width = b, t, width
        self._pitch = (ceil_div(t.length, 16) + 1 | 1) * 16
        self.buffer = Buffer(part_dtypes(t.dtype)[0], rows * 2 * self._pitch, local=True)

    def address(self, row: Index, index: Index, part: int) -> Index:
        return (row * 2 + part) * self._pitch + index

    def load(self, row: Index, index: Index) -> Complex:
        return Complex(*(self.b.load(self.buffer, self.address(row, index, n)) for n in (0, 1)))

    def store(self, row: Index, index: Index, x: Complex) -> None:
        for part, value in enumerate((x.real, x.imag)):
            self.b.store(self.buffer, self.address(row, index, part), value)

    def fill(self, row: Index, at: Point) -> None:
        for first, count in strips(self.b, self.t.length, self.width):
            index = first + lanes(count)
            self.store(row, index, self.t.load(self.b, (*at, index)))

    def emit(self, row: Index, at: Point) -> None:
        for first, count in strips(self.b, self.t.count, self.width):
            self.t.emit(self.b, (*at, first + lanes(count)), partial(self.load, row))


def _transposed(
    b: Builder, buffer: Buffer, rows: Sequence[Callable[[int], Index]]
) -> list[Complex]:
    """The columns of a square of complex numbers, given the address of each part of each row."""
    real, imag = (_columns(b, buffer, [row(part) for row in rows]) for part in (0, 1))
    return list(map(Complex, real, imag))


def _columns(b: Builder, buffer: Buffer, rows: Sequence[Index]) -> list[Expr]:
    """Loads put each 128 bits in their place, so that no shuffle has to cross such a boundary."""
    width = len(rows)
    unit = min(width, 16 // buffer.dtype.itemsize)
    low = [n // unit * unit + n % unit // 2 + n % 2 * width for n in range(width)]
    halves, found = (low, [n + unit // 2 for n in low]), []
    for first in range(0, width, unit):
        pieces = [b.load(buffer, row + first + lanes(unit)) for row in rows]
        vectors = [expr.concatenate(pieces[n::unit]) for n in range(unit)]
        for _ in range(unit.bit_length() - 1):
            pairs = zip(vectors[: unit // 2], vectors[unit // 2 :], strict=True)
            vectors = [expr.permute(half, x, y) for x, y in pairs for half in halves]
        found += vectors
    return found


def _shared_out(b: Builder, count: int, work: int) -> Iterator[Index]:
    each = max(1, TASK_WORK // work)
    for task in b.tasks(ceil_div(count, each)):
        yield from b.chunk(task, each, b.size(count))


def _within_rows(t: Transform, rows: Rows, width: int) -> Kernel:
    """Lane `n` has every point of a row whose number leaves a remainder of `n`."""
    b, length = Builder(), t.length // width
    vectors, staging = _Vectors(b, length, t.dtype, width, 1), _Staging(b, t, width, 1)
    table = twiddles(width, round_up(length, width), 1, t.length, t.dtype)
    is_direct = t.is_plain and length % width == 0 and width * t.emit_cost <= _MOST_REPEATED

    def fetch(at: Point, point: Index) -> Complex:
        return t.load(b, (*at, point * width + lanes(width)))

    def last_pass(at: Point, first: Index) -> None:
        parts, k = vectors.frequencies(ZERO, first), first + lanes(width)
        parts[1:] = [times(x, table.number(b, Index(n), k)) for n, x in enumerate(parts) if n]
        found = dict(dft(b, width, parts.__getitem__))
        for frequency, x in ((n * length + k, found[n]) for n in range(width)):
            if is_direct:
                t.emit(b, (*at, frequency), {frequency: x}.__getitem__)
            else:
                staging.store(ZERO, frequency, x)

    for row in _shared_out(b, rows.size, t.work):
        at = rows.point(ZERO, row)
        vectors.transform(ZERO, partial(fetch, at), t.source.cost)
        # Backwards, since a last vector that is part empty spills into what a first one writes.
        for number in b.loop(count := ceil_div(length, width)):
            last_pass(at, (count - 1 - number if length % width else number) * width)
        if t.mirrors:
            staging.store(ZERO, Index(t.length), staging.load(ZERO, ZERO))
        if not is_direct:
            staging.emit(ZERO, at)
    return b.finish("fft", rows.size * t.work)


class _SideBySide:
    """Each lane has a row, and a task takes a few vectors of rows `abreast`."""

    def __init__(self, cpu: Cpu, t: Transform, rows: Rows, width: int, abreast: int) -> None:
        self.b, self.cpu, self.t, self.rows, self.width = Builder(), cpu, t, rows, width
        self.abreast = min(abreast, ceil_div(rows.size, width))
        self.blocks = ceil_div(rows.size, width * self.abreast)
        self.vectors = _Vectors(self.b, t.length, t.dtype, width, self.abreast)
        self.staging = _Staging(self.b, t, width, width)

    def kernel(self) -> Kernel:
        b, t, rows, vectors = self.b, self.t, self.rows, self.vectors
        count, work = rows.groups * self.blocks, t.work * self.width * self.abreast
        for number in _shared_out(b, count, work):
            group, block = unravel(number, (rows.groups, self.blocks))
            for own, size, at in self.across(group, block, t.length if rows.loads_across else 0):
                self.look_ahead(t.load, at)
                vectors.store(own, vectors.passes.place(at[-1]), t.load(b, at), size)
            for vector in b.chunk(block, self.abreast, b.size(ceil_div(rows.size, self.width))):
                own = vector - block * self.abreast
                if not rows.loads_across:
                    self.load_along(group, vector, own)
                vectors.transform(own)
                if not rows.stores_across:
                    self.emit_along(group, vector, own)
            for own, size, at in self.across(group, block, t.count if rows.stores_across else 0):
                self.look_ahead(t.emit_zero, at)
                t.emit(b, at, partial(self.frequency, own, size))
        return b.finish("fft", count * work)

    def look_ahead(self, body: Body, at: Point) -> None:
        """The hardware does not foresee steps of a page or more."""
        body(trial := Builder(), (*at[:-1], at[-1] + _AHEAD))
        places = [
            (buffer, address.without(address.lane))
            for buffer, address in trial.addresses
            if address.lane and address.stride(address.lane) == 1
            if buffer.contents is None and not address.needs_data
        ]
        if places:
            self.b.instruction(f"prefetch.l{self.cpu.prefetch_level}", (), (), places)

    def frequency(self, own: Index, size: int, k: Index) -> Complex:
        return self.vectors.load(own, self.vectors.passes.result(self.b, k), size)

    def across(self, group: Index, block: Index, count: int) -> Iterator[tuple[Index, int, Point]]:
        """For `count` points of a block: each vector's number in it, its lanes and its position."""
        b, (whole, rest) = self.b, divmod(self.rows.size, self.width)
        for index in b.loop(count) if whole else ():
            for vector in b.chunk(block, self.abreast, b.size(whole)):
                at = self.rows.point(group, vector * self.width + lanes(self.width))
                yield vector - block * self.abreast, self.width, (*at, index)
        for _ in b.where((block - (self.blocks - 1),)) if rest and count else ():
            at = self.rows.point(group, whole * self.width + lanes(rest))
            yield from ((Index(whole % self.abreast), rest, (*at, n)) for n in b.loop(count))

    def lanes_of(self, group: Index, vector: Index) -> Iterator[tuple[Index, Point]]:
        for row in self.b.chunk(vector, self.width, self.b.size(self.rows.size)):
            yield row - vector * self.width, self.rows.point(group, row)

    def load_along(self, group: Index, vector: Index, own: Index) -> None:
        b, staging, vectors = self.b, self.staging, self.vectors
        for lane, at in self.lanes_of(group, vector):
            staging.fill(lane, at)
        for number in b.loop(ceil_div(self.t.length, self.width)):
            first = number * self.width
            rows = [partial(staging.address, Index(n), first) for n in range(self.width)]
            for n, x in enumerate(_transposed(b, staging.buffer, rows)):
                vectors.store(own, vectors.passes.place(first + n), x)

    def emit_along(self, group: Index, vector: Index, own: Index) -> None:
        count = self.t.length + 1 if self.t.mirrors else self.t.count
        for number in self.b.loop(ceil_div(count, self.width)):
            first = number * self.width
            for lane, x in enumerate(self.vectors.frequencies(own, first)):
                self.staging.store(Index(lane), first + lanes(self.width), x)
        for row, at in self.lanes_of(group, vector):
            self.staging.emit(row, at)
