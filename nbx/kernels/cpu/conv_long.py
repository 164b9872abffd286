"""Convolution with a small result and long sums, which is what the gradient of a filter is.

The sums are cut into parts, and a last kernel adds those up. On the CPU a task keeps a block of
totals, and adds to it from one small chunk of the taps and channels after another.
"""

import itertools
import math
from collections.abc import Iterator
from enum import Enum

from nbx.internals.lazy import dataclass
from nbx.internals.typing import T
from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Index, Mask, Point, lanes, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, even_split, round_up
from nbx.ir.scalar import elements, table
from nbx.ir.scalar.elements import Element, constant, part_dtypes
from nbx.kernels.common.access import Access
from nbx.kernels.common.conv_geometry import Candidate, Convolution
from nbx.kernels.common.folding import Folding
from nbx.kernels.common.matmul_problem import summing
from nbx.kernels.common.sources import Array, Computed, Scratch, load_or_zero, reindexed
from nbx.kernels.common.sums import RUN, Span, Tile
from nbx.kernels.common.sweep import TASK_WORK, nest, serial_sweep
from nbx.kernels.cpu import reduce, register_tiles
from nbx.kernels.cpu.register_tiles import Factors, shifted
from nbx.targets.base import Cpu

_TASKS, _ROW_VECTORS = 16, 32


def suits(p: Convolution) -> bool:
    taps = math.prod(p.w.shape[1:-2])
    return 2 * math.prod(p.shape[2:-1]) <= taps and taps * p.w.shape[-2] >= 2 * RUN


def as_reduction(p: Convolution) -> Folding:
    """For a GPU, where there are too few channels for tiles."""
    rank = len(p.shape)

    def term(b: Builder, at: Point, mask: Mask) -> Element:
        (group, image, *position, output), (channel, *tap) = at[:rank], at[rank:]
        space = p.under(position, tap)
        x = load_or_zero(b, p.x, (group, image, *space, channel), (*mask, *p.is_data(space)))
        w = p.w.load(b, (group, *tap, channel, output), mask)
        return table.evaluate("multiply", [x, w], p.dtype, p.dtype)

    terms = Computed((*p.shape, *_sum_shape(p)), p.dtype, p.x.cost + p.w.cost + 2, term)
    return summing(terms, p.sink, len(p.axes) + 1)


def _sum_shape(p: Convolution) -> Shape:
    """Channels, and then taps."""
    return p.w.shape[-2], *p.w.shape[1:-2]


class Along(Enum):
    """Where a tile's vectors lie. Each but the last is an axis of the result."""

    OUTPUTS = -1
    IMAGES = 1
    GROUPS = 0
    TAPS = None


@dataclass(frozen=True)
class _Tile:
    """How many images, last-axis positions and outputs a tile has, counting a vector as one."""

    along: Along
    images: int
    positions: int
    outputs: int

    def shape(self, rank: int, width: int) -> Shape:
        shape = [1, self.images, *[1] * (rank - 4), self.positions, self.outputs]
        if self.along.value is not None:
            shape[self.along.value] *= width
        return tuple(shape)

    @property
    def factors(self) -> tuple[Factors, Factors]:
        return Factors(self.images * self.positions), Factors(self.outputs)


def _best_tile(cpu: Cpu, p: Convolution) -> tuple[_Tile, float]:
    """With the cycles that it would take."""
    width, taps = cpu.lanes(p.dtype), p.axes[-1].taps
    reading = Access(p.x.shape, p.x.load), Access(p.w.shape, p.w.load)
    # For each choice, the axes of the two operands that must be adjacent once they are packed.
    adjacent = {
        Along.OUTPUTS: (None, -1),
        Along.IMAGES: (1, None),
        Along.GROUPS: (0, 0),
        Along.TAPS: (-2, -3),
    }
    repacking = {
        along: sum(
            2 * math.prod(access.shape)
            for access, axis in zip(reading, axes, strict=True)
            if axis is not None and access.scatter(axis)
        )
        for along, axes in adjacent.items()
    }

    def cycles(tile: _Tile) -> float:
        step = register_tiles.step_cycles(cpu, p.dtype, *tile.factors)
        steps = math.prod(_sum_shape(p))
        if tile.along is Along.TAPS:
            steps = steps // taps * ceil_div(taps, width)
            # Its loads of the input are unaligned, or even gathered.
            step += (
                tile.images * tile.positions * (width if p.axes[-1].window.dilation > 1 else 0.5)
            )
        elif tile.positions == 1:
            step *= p.axes[-1].mean_taps(1) / taps
        tiles = math.prod(map(ceil_div, p.shape, tile.shape(len(p.shape), width)))
        return tiles * steps * step + repacking[tile.along]

    sizes = (range(1, min(n, most) + 1) for n, most in ((p.shape[1], 16), (p.shape[-2], 8)))
    options = itertools.product(Along, *sizes, range(1, min(p.shape[-1], 12) + 1))
    best = min(itertools.starmap(_Tile, options), key=cycles)
    return best, cycles(best)


def _chunk(p: Convolution, width: int) -> Shape:
    """As many terms as one running sum should have. The last taps are taken `width` at a time."""
    room = 3 * RUN // 2 // len(part_dtypes(p.dtype))
    chunk: list[int] = []
    *outer, last = _sum_shape(p)
    # Each chunk packs the rows round its own too, so it should have several.
    longest = _ROW_VECTORS if width > 1 and math.prod(p.shape[2:-2]) > 1 else room
    for size in (ceil_div(last, width), *reversed(outer)):
        chunk.append(even_split(size, room if chunk else longest))
        room = room // chunk[-1]
    return (*reversed(chunk[1:]), chunk[0] * width)


def _slab_shape(p: Convolution, block: Shape, chunk: Shape) -> Shape:
    """Channels, groups, space and images."""
    reaches = (
        (positions - 1) * axis.window.stride + axis.window.span(taps)
        for axis, positions, taps in zip(p.axes, block[2:-1], chunk[1:], strict=True)
    )
    return (chunk[0], block[0], *reaches, block[1])


def _fit(cpu: Cpu, p: Convolution, tile: Shape, chunk: Shape, width: int) -> tuple[Shape, Shape]:
    """Halves the block of results, or the chunk, until what a task works on fits in L2."""
    rank, units = len(tile), (*tile, *[1] * (len(chunk) - 1), width)

    def footprint(sizes: Shape) -> int:
        block, chunk = sizes[:rank], sizes[rank:]
        filters = block[0] * math.prod(chunk) * block[-1]
        return math.prod(_slab_shape(p, block, chunk)) + filters + math.prod(block) * width

    def halvings(sizes: Shape) -> Iterator[Shape]:
        for axis, (size, unit) in enumerate(zip(sizes, units, strict=True)):
            if size > unit:
                yield (*sizes[:axis], round_up(ceil_div(size, 2), unit), *sizes[axis + 1 :])

    sizes = (*map(round_up, p.shape, tile), *chunk)
    while footprint(sizes) * p.dtype.itemsize > cpu.l2_bytes and (options := [*halvings(sizes)]):
        sizes = min(options, key=footprint)
    return sizes[:rank], sizes[rank:]


def candidate(cpu: Cpu, p: Convolution) -> Candidate:
    tile, cycles = _best_tile(cpu, p)
    return Candidate(cycles, lambda: _kernels(cpu, p, tile))


def _kernels(cpu: Cpu, p: Convolution, tile: _Tile) -> list[Kernel]:
    writer = _Writer(cpu, p, tile)
    for task in writer.b.tasks(writer.parts * math.prod(writer.blocks)):
        writer.task(task)
    partials, count = writer.partials, writer.parts * writer.spread

    def part(at: Point) -> Point:
        number, lane = divmod(at[-1], writer.spread)
        return (number, at[0], *at[2:-2], at[1], at[-2], lane)

    terms = reindexed(partials, (*p.shape, count), part)
    return [writer.b.finish("conv_long", p.work), *reduce.schedule(cpu, summing(terms, p.sink))]


class _Writer:
    """Totals have the axes groups, positions, images, outputs, and the lanes of a sum."""

    def __init__(self, cpu: Cpu, p: Convolution, tile: _Tile) -> None:
        self.cpu, self.p, self.b = cpu, p, Builder()
        self.tile, self.width = tile, cpu.lanes(p.dtype)
        along = self.tile.along
        self.spread = self.width if along is Along.TAPS else 1
        self.tile_shape = self.tile.shape(len(p.shape), self.width)
        self.block, self.chunk = _fit(cpu, p, self.tile_shape, _chunk(p, self.spread), self.spread)
        self.blocks = tuple(map(ceil_div, p.shape, self.block))
        self.chunks = tuple(map(ceil_div, _sum_shape(p), self.chunk))
        tasks = min(_TASKS, p.work // (16 * TASK_WORK))
        wanted = ceil_div(math.prod(self.chunks) * math.prod(self.blocks), max(1, tasks))
        self.each = even_split(math.prod(self.chunks), min(RUN, wanted))
        self.parts = ceil_div(math.prod(self.chunks), self.each)

        # An operand whose elements are broadcast keeps the order that it has in memory.
        images = -2 if Access(p.x.shape, p.x.load).scatter(1) else -1
        outputs = -2 if Access(p.w.shape, p.w.load).scatter(-1) else -1
        slab, filters, totals = {
            Along.OUTPUTS: (images, -1, -2),
            Along.IMAGES: (-1, outputs, -3),
            Along.GROUPS: (1, 1, 0),
            Along.TAPS: (-2, -2, -1),
        }[along]
        self.slab = Scratch(_slab_shape(p, self.block, self.chunk), p.dtype, slab)
        shape = (self.chunk[0], self.block[0], *self.chunk[1:], self.block[-1])
        self.filters = Scratch(shape, p.dtype, filters)
        self.totals = Scratch((*_as_totals(self.block), self.spread), p.dtype, totals)
        self.partials = Array.new((self.parts, *_as_totals(p.shape), self.spread), p.dtype)
        for padded in (self.slab, self.filters):
            register_tiles.clear(self.b, cpu, padded)

    def task(self, task: Index) -> None:
        b, p = self.b, self.p
        part, *number = unravel(task, (self.parts, *self.blocks))
        origin, extents = register_tiles.piece(tuple(number), self.block, p.shape)
        zero = constant(0, p.dtype)
        serial_sweep(b, self.cpu, self.totals.shape, lambda b, at: self.totals.store(b, at, zero))
        tiles = [(n + (size - 1)) // size for n, size in zip(extents, self.tile_shape, strict=True)]
        for chunk in b.chunk(part, self.each, math.prod(self.chunks)):
            first, counts = register_tiles.piece(
                unravel(chunk, self.chunks), self.chunk, _sum_shape(p)
            )
            self.pack(origin, extents, first, counts)
            # One panel of the filters stays in L1 for all the images and positions.
            for group, panel, *position, image in nest(
                b, [tiles[0], tiles[-1], *tiles[2:-1], tiles[1]]
            ):
                self.add_tile(origin, first, counts, (group, image, *position, panel))
        start = (*_as_totals(origin), ZERO)

        def keep(b: Builder, at: Point) -> None:
            self.partials.store(b, (part, *shifted(start, at)), self.totals.load(b, at))

        serial_sweep(b, self.cpu, (*_as_totals(extents), self.spread), keep)

    def pack(self, origin: Point, extents: Point, first: Point, counts: Point) -> None:
        p = self.p
        corner = p.under(origin[2:-1], first[1:])

        def of_input(b: Builder, at: Point) -> None:
            channel, group, *space, image = shifted((first[0], origin[0], *corner, origin[1]), at)
            source, inside = (group, image, *space, channel), p.is_data(space)
            self.slab.store(b, at, load_or_zero(b, p.x, source, inside))

        def of_filters(b: Builder, at: Point) -> None:
            start = (first[0], origin[0], *first[1:], origin[-1])
            channel, group, *tap, output = shifted(start, at)
            inside = within(tap[-1], p.axes[-1].taps) if self.spread > 1 else ()
            self.filters.store(b, at, load_or_zero(b, p.w, (group, *tap, channel, output), inside))

        lead, row = (counts[0], extents[0]), self.chunk[-1] if self.spread > 1 else counts[-1]
        serial_sweep(self.b, self.cpu, (*lead, *self.slab.shape[2:-1], extents[1]), of_input)
        serial_sweep(self.b, self.cpu, (*lead, *counts[1:-1], row, extents[-1]), of_filters)

    def add_tile(self, origin: Point, first: Point, counts: Point, number: Point) -> None:
        b, p = self.b, self.p
        corner = tuple(n * size for n, size in zip(number, self.tile_shape, strict=True))
        cells = [*self.cells(corner)]
        lane = lanes(self.spread) if self.spread > 1 else ZERO

        def factors(at: Point) -> Iterator[tuple[Element, Element]]:
            channel, *tap = (*at[:-1], at[-1] * self.spread + lane)
            # A lane past the last tap would meet real input, which might be infinite.
            real = (
                within(first[-1] + tap[-1], p.axes[-1].taps)
                if p.axes[-1].taps % self.spread
                else ()
            )
            for group, image, *position, output in cells:
                pairs = zip(p.axes, position, tap, strict=True)
                space = (axis.source(*pair) + axis.window.before for axis, *pair in pairs)
                yield (
                    load_or_zero(b, self.slab, (channel, group, *space, image), real),
                    self.filters.load(b, (channel, group, *tap, output)),
                )

        sums = Tile(b, p.dtype, len(cells), self.width)
        spans = self.spans(shifted(origin, corner)[2:-1], first, counts)
        sums.accumulate(spans, lambda sums, at: sums.add_products(factors(at)))
        for cell, total in zip(cells, sums.get(), strict=True):
            at = (*_as_totals(cell), lane)
            self.totals.store(b, at, elements.add(self.totals.load(b, at), total))

    def cells(self, corner: Point) -> Iterator[Point]:
        """Where each of a tile's sums lies in the block."""
        tile = self.tile
        offsets = [*itertools.product(*map(range, (tile.images, tile.positions, tile.outputs)))]
        if register_tiles.holds_left(*tile.factors):
            offsets.sort(key=lambda offset: offset[2])
        for image, position, output in offsets:
            at = [*map(Index, (0, image, *[0] * (len(corner) - 4), position, output))]
            if (axis := tile.along.value) is not None:
                at[axis] = at[axis] * self.width + lanes(self.width)
            yield shifted(corner, tuple(at))

    def spans(self, position: Point, first: Point, counts: Point) -> list[Span]:
        """The terms of a chunk, less the taps that meet only padding."""
        spans = [Span(counts[0])]
        lengths = self.tile_shape[2:-1]
        for axis, at, length, start, most in zip(
            self.p.axes, position, lengths, first[1:], self.chunk[1:], strict=True
        ):
            useful = axis.useful_taps(at, length)
            low, high = (
                (n - start).clamp(0, most) for n in (useful.start, useful.start + useful.count)
            )
            spans.append(Span((high - low).clamp(0, most), low))
        if self.spread > 1:
            spans[-1] = Span((counts[-1] + (self.spread - 1)) // self.spread)
        return spans


def _as_totals(axes: tuple[T, ...]) -> tuple[T, ...]:
    return (axes[0], *axes[2:-1], axes[1], axes[-1])
