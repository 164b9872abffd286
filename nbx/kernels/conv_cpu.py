"""Convolution on the CPU.

A task packs the slab of input under one block of the result, and the filters for it. It sums whole
register tiles into a padded block, and hands the real part of that to the sink. A tile spans some
positions of the last spatial axis and some output channels. Its vectors lie along whichever axis
keeps them fullest: output channels, that spatial axis, images or groups.

Only the last spatial axis of the slab holds padding. Along the others, taps in padding are skipped.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Index, Point, ceil_div, lanes, ravel, unravel
from nbx.ir.loops import Kernel
from nbx.ir.scalar.elements import Element, constant
from nbx.kernels import cpu_tiles
from nbx.kernels.access import Access
from nbx.kernels.conv_geometry import Convolution
from nbx.kernels.cpu_tiles import Extents, Factors, Resident, round_up, shifted
from nbx.kernels.memory import Scratch
from nbx.kernels.sums import Span, sum_products
from nbx.kernels.sweep import TASK_WORK, nest, serial_sweep
from nbx.ops.views import with_axis
from nbx.targets.base import Cpu

# Axes of the result. The input has the same ones, but for its channels.
GROUP, IMAGE, ROW, CHANNEL = 0, 1, -2, -1

_TASKS = 16


@dataclass(frozen=True)
class Tile:
    """`vectors` vectors along `axis`, at each of `positions` positions and `channels` channels."""

    axis: int
    vectors: int
    positions: int
    channels: int

    def shape(self, rank: int, width: int) -> Shape:
        shape = [*(1,) * (rank - 2), self.positions, self.channels]
        shape[self.axis] = self.vectors * width
        return tuple(shape)

    @property
    def factors(self) -> tuple[Factors, Factors]:
        """What one step reads of the input and of the filter."""
        return (
            Factors(self.positions, 1 if self.axis == CHANNEL else self.vectors),
            Factors(self.channels, self.vectors if self.axis in (GROUP, CHANNEL) else 1),
        )


def _tiles(p: Convolution) -> Iterator[Tile]:
    for axis in (CHANNEL, ROW, IMAGE, GROUP):
        positions = range(1, 2 if axis == ROW else min(12, p.shape[ROW]) + 1)
        channels = range(1, 2 if axis == CHANNEL else min(6, p.shape[CHANNEL]) + 1)
        for sizes in itertools.product((1, 2, 3, 4, 8), positions, channels):
            yield Tile(axis, *sizes)


def _best_tile(cpu: Cpu, p: Convolution) -> Tile:
    width, row = cpu.lanes(p.dtype), p.axes[-1]
    terms = p.x.shape[CHANNEL] * math.prod(axis.mean_taps(1) for axis in p.axes[:-1])
    row_taps = functools.cache(row.mean_taps)
    reading = Access(p.x.shape, p.x.load)
    writing = Access(p.shape, lambda b, at: p.sink(b, at, [constant(0, p.dtype)]))

    @functools.cache
    def repacking(axis: int) -> float:
        """An array whose adjacent elements lie along another axis is moved one at a time."""
        moved = [access for access in (reading, writing) if access.scatter(axis)]
        return sum(math.prod(access.shape) for access in moved)

    def cycles(tile: Tile) -> float:
        shape = tile.shape(len(p.shape), width)
        step = cpu_tiles.step_cycles(cpu, p.dtype, *tile.factors)
        if tile.axis == ROW and row.window.stride > 1:
            step += shape[ROW]
        steps = 3 + terms * (row_taps(shape[ROW]) if _skips_row_taps(p) else row.taps)
        return math.prod(map(ceil_div, p.shape, shape)) * steps * step + repacking(tile.axis)

    return min(_tiles(p), key=cycles)


def _skips_row_taps(p: Convolution) -> bool:
    """For a short filter, loops of a fixed length are worth more than the taps saved."""
    return p.axes[-1].taps > 7


def _slab_shape(p: Convolution, block: Shape) -> Shape:
    reaches = [axis.reach(count) for axis, count in zip(p.axes, block[2:-1], strict=True)]
    clipped = (min(reach, axis.size) for reach, axis in zip(reaches[:-1], p.axes, strict=False))
    return (*block[:2], *clipped, reaches[-1], p.x.shape[CHANNEL])


def _best_block(cpu: Cpu, p: Convolution, tile: Shape) -> Shape:
    """Halves the result until a block's data fit in L2 and there are tasks enough."""
    room, terms = cpu.l2_bytes // 2 // p.dtype.itemsize, math.prod(p.w.shape[1:-1])

    def halved(block: Shape, axis: int) -> Shape:
        return with_axis(block, axis, round_up(ceil_div(block[axis], 2), tile[axis]))

    def tasks(block: Shape) -> int:
        return math.prod(map(ceil_div, p.shape, block))

    def footprint(block: Shape) -> int:
        return math.prod(_slab_shape(p, block)) + math.prod(block)

    def packing(block: Shape) -> int:
        """Elements packed in all, with a charge for each row, since short rows copy slowly."""
        *outer, length, channels = _slab_shape(p, block)
        return tasks(block) * math.prod(outer) * (length * channels + 64)

    block = tuple(map(round_up, p.shape, tile))
    for axis in (GROUP, len(block) - 1):
        while block[GROUP] * terms * block[CHANNEL] > room and block[axis] > tile[axis]:
            block = halved(block, axis)
    while True:
        options = [halved(block, axis) for axis in range(len(block)) if block[axis] > tile[axis]]
        if tasks(block) >= _TASKS or math.prod(block) * terms < 16 * TASK_WORK:
            too_large = footprint(block) > room // 2
            options = [o for o in options if too_large and footprint(o) < 0.8 * footprint(block)]
        if not options:
            return block
        block = min(options, key=packing)


def kernel(cpu: Cpu, p: Convolution) -> Kernel:
    writer = _Writer(cpu, p)
    for task in writer.b.tasks(math.prod(writer.counts)):
        writer.task(task)
    return writer.b.finish("conv", p.work)


class _Writer:
    def __init__(self, cpu: Cpu, p: Convolution) -> None:
        self.cpu, self.p, self.b = cpu, p, Builder()
        self.tile = _best_tile(cpu, p)
        self.tile_shape = self.tile.shape(len(p.shape), cpu.lanes(p.dtype))
        self.block = _best_block(cpu, p, self.tile_shape)
        self.counts = tuple(map(ceil_div, p.shape, self.block))
        self.slab = Scratch(_slab_shape(p, self.block), p.dtype, innermost=self.tile.axis)
        self.totals = Scratch(self.block, p.dtype, innermost=self.tile.axis)
        panel = self.tile_shape[CHANNEL]
        filters = (self.block[CHANNEL] // panel, self.block[GROUP], *p.w.shape[1:-1], panel)
        self.filters = Scratch(filters, p.dtype, innermost=1 if self.tile.axis == GROUP else -1)
        self.resident_slab, self.resident_filters = Resident(self.b), Resident(self.b)

    def task(self, task: Index) -> None:
        b, p, counts = self.b, self.p, self.counts
        # Tasks that share filters are numbered together.
        group, channel, *others = unravel(task, (counts[GROUP], counts[CHANNEL], *counts[1:-1]))
        origin = tuple(
            n * size for n, size in zip((group, *others, channel), self.block, strict=True)
        )
        extents = [
            (size - at).clamp(0, most)
            for size, at, most in zip(p.shape, origin, self.block, strict=True)
        ]
        for _ in self.resident_filters.unless_holding(group * counts[CHANNEL] + channel):
            inner = p.w.shape[1:-1]
            start: Extents = (origin[GROUP], *(0 for _ in inner), origin[CHANNEL])
            size: Extents = (extents[GROUP], *inner, extents[CHANNEL])
            cpu_tiles.pack_panels(b, self.cpu, p.w, start, size, self.filters)
        corner = self.pack_slab(origin, extents)
        tiles = [(n + (size - 1)) // size for n, size in zip(extents, self.tile_shape, strict=True)]
        # One panel of filters stays in L1 along a whole row of tiles.
        for *outer, panel, strip in nest(b, [*tiles[:ROW], tiles[CHANNEL], tiles[ROW]]):
            self.sum_tile(origin, corner, (*outer, strip, panel))
        cpu_tiles.unpack(b, self.cpu, self.totals, origin, extents, p.sink)

    def pack_slab(self, origin: Point, extents: list[Index]) -> Point:
        """Returns the position in the input of the slab's first element."""
        b, p, shape = self.b, self.p, self.slab.shape
        *starts, left = (axis.source(at, 0) for axis, at in zip(p.axes, origin[2:-1], strict=True))
        lasts = [size - length for size, length in zip(p.x.shape[2:ROW], shape[2:ROW], strict=True)]
        outer = (
            *origin[:2],
            *(start.clamp(0, last) for start, last in zip(starts, lasts, strict=True)),
        )
        identity = ravel((*outer, origin[ROW]), (*p.x.shape[:ROW], p.shape[ROW]))
        begin, end = ((edge - left).clamp(0, shape[ROW]) for edge in (0, p.x.shape[ROW]))

        def fill(first: Index, last: Index, padding: bool) -> None:
            def body(b: Builder, at: Point) -> None:
                at = (*at[:ROW], first + at[ROW], at[CHANNEL])
                value = (
                    constant(0, p.dtype) if padding else p.x.load(b, shifted((*outer, left, 0), at))
                )
                self.slab.store(b, at, value)

            length = (last - first).clamp(0, shape[ROW])
            serial_sweep(b, self.cpu, [*extents[:2], *shape[2:ROW], length, shape[CHANNEL]], body)

        for _ in self.resident_slab.unless_holding(identity):
            fill(ZERO, begin, padding=True)
            fill(begin, end, padding=False)
            fill(end, Index(shape[ROW]), padding=True)
        return (*outer, left)

    def sum_tile(self, origin: Point, corner: Point, number: Point) -> None:
        b, p, tile = self.b, self.p, self.tile
        first = [n * size for n, size in zip(number, self.tile_shape, strict=True)]
        position = shifted(origin, tuple(first))[2:-1]
        vector = lanes(self.tile_shape[tile.axis])
        first[tile.axis] += vector
        cells = list(itertools.product(range(tile.positions), range(tile.channels)))
        if cpu_tiles.holds_left(*tile.factors):
            cells.sort(key=lambda cell: cell[1])

        def factors(at: Point) -> Iterator[tuple[Element, Element]]:
            for step, channel in cells:
                here = shifted(origin[2:-1], (*first[2:ROW], first[ROW] + step))
                space = zip(p.axes, here, at[:-1], corner[2:], strict=True)
                inside = (axis.source(index, tap) - start for axis, index, tap, start in space)
                column = (vector if tile.axis == CHANNEL else ZERO) + channel
                yield (
                    self.slab.load(b, (*first[:2], *inside, at[-1])),
                    self.filters.load(b, (number[CHANNEL], first[GROUP], *at, column)),
                )

        sums = sum_products(b, p.dtype, len(cells), vector.lanes, self.spans(position), factors)
        for (step, channel), total in zip(cells, sums, strict=True):
            self.totals.store(b, (*first[:ROW], first[ROW] + step, first[CHANNEL] + channel), total)

    def spans(self, position: Point) -> list[Span]:
        *outer, row = self.p.axes
        channels = self.p.x.shape[CHANNEL]
        spans = [axis.useful_taps(at, 1) for axis, at in zip(outer, position, strict=False)]
        if _skips_row_taps(self.p):
            spans.append(row.useful_taps(position[-1], self.tile_shape[ROW]))
        else:
            spans.append(Span(row.taps, role=cpu_tiles.role_for(row.taps * channels)))
        return [*spans, Span(channels, role=cpu_tiles.role_for(4 * channels))]
