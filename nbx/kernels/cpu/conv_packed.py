"""Convolution on the CPU.

A task packs the slab of input under one block of the result, and the filters for it. It sums whole
register tiles into a padded row of results, and hands the real part of each row to the sink.

Only the last spatial axis of the slab holds padding. Along the others, taps in padding are skipped.
"""

import itertools
import math
from dataclasses import replace

from nbx.ir.builder import Builder
from nbx.ir.index import ZERO, Index, Mask, Point, ravel, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar.elements import Element, constant, part_dtypes
from nbx.kernels.common import sums
from nbx.kernels.common.access import Body
from nbx.kernels.common.conv_geometry import (
    CHANNEL,
    GROUP,
    IMAGE,
    ROW,
    Axis,
    Candidate,
    Convolution,
)
from nbx.kernels.common.sources import Array, Computed, Scratch, load_or_zero, store_each
from nbx.kernels.common.sums import Span
from nbx.kernels.common.sweep import nest, pointwise, serial_sweep, vectors_of
from nbx.kernels.cpu import register_tiles
from nbx.kernels.cpu.conv_tiles import Model, Taps, Tile, best_block, slab_shape
from nbx.kernels.cpu.register_tiles import Extents, Resident, shifted
from nbx.ops.products import Window
from nbx.targets.base import Cpu

# With fewer terms in each sum, rearranging the data costs more than it can gain.
_HEAVY_FILTER = 256


def candidate(cpu: Cpu, p: Convolution) -> Candidate:
    model, phases = Model(cpu, p), cpu.lanes(p.dtype) // p.shape[IMAGE]
    cycles = model.cycles(model.best)
    if phases > 1 and len(p.axes) > 1 and math.prod(p.w.shape[1:-1]) >= _HEAVY_FILTER:
        phased, merge = _in_phases(p, phases)
        other = Model(cpu, phased)
        if (fewer := other.cycles(other.best)) < 0.85 * cycles:
            return Candidate(
                fewer,
                lambda: [
                    _kernel(cpu, phased, other.best),
                    pointwise("map", cpu, p.shape, merge, 1),
                ],
            )
    return Candidate(cycles, lambda: [_kernel(cpu, p, model.best)])


def _in_phases(p: Convolution, phases: int) -> tuple[Convolution, Body]:
    """Makes more images, to fill a vector: each takes every so many positions of the first axis.

    Also gives the work that puts one element of the result back in its place.
    """
    first, (groups, images, _, *rest) = p.axes[0], p.x.shape
    stride, before = first.window.stride, first.window.before
    lead = (phases - 1) * stride
    size, positions = first.size + lead, ceil_div(first.positions, phases)
    needed = (positions - 1) * phases * stride + first.window.span(first.taps)
    window = Window(
        phases * stride, before - lead, needed - size - before + lead, first.window.dilation
    )

    def element(b: Builder, at: Point, mask: Mask) -> Element:
        image, phase = divmod(at[IMAGE], phases)
        place = at[2] + phase * stride - lead
        inside = (*mask, *within(place, first.size))
        return load_or_zero(b, p.x, (at[GROUP], image, place, *at[3:]), inside)

    def merge(b: Builder, at: Point) -> None:
        position, phase = divmod(at[2], phases)
        p.sink(b, at, [result.load(b, (at[GROUP], at[IMAGE] * phases + phase, position, *at[3:]))])

    x = Computed((groups, images * phases, size, *rest), p.dtype, p.x.cost + 2, element)
    phased = replace(p, x=x, axes=(Axis(window, size, first.taps), *p.axes[1:]))
    result = Array.new(phased.shape, p.dtype)
    return replace(phased, sink=store_each([result])), merge


def _kernel(cpu: Cpu, p: Convolution, tile: Tile) -> Kernel:
    writer = _Writer(cpu, p, tile)
    for task in writer.b.tasks(math.prod(writer.counts)):
        writer.task(task)
    return writer.b.finish("conv", p.work)


def _offset(rank: int, axis: int, position: int, channel: int, vector: Index) -> Point:
    """Of one sum from the corner of its tile."""
    offset = [*[ZERO] * (rank - 2), Index(position), Index(channel)]
    offset[axis] += vector
    return tuple(offset)


class _Writer:
    def __init__(self, cpu: Cpu, p: Convolution, tile: Tile) -> None:
        self.cpu, self.p, self.b, self.tile = cpu, p, Builder(), tile
        self.tile_shape, self.block = tile.shape(cpu, p), best_block(cpu, p, tile)
        self.counts = tuple(map(ceil_div, p.shape, self.block))
        self.slab = Scratch(slab_shape(p, tile, self.block), p.dtype, innermost=tile.axis)
        row = (self.block[GROUP], *self.tile_shape[IMAGE:ROW], *self.block[ROW:])
        self.totals = Scratch(row, p.dtype, innermost=tile.axis)
        panel = self.tile_shape[CHANNEL]
        filters = (self.block[CHANNEL] // panel, self.block[GROUP], *p.w.shape[1:-1], panel)
        self.filters = Scratch(filters, p.dtype, innermost=1 if tile.axis == GROUP else -1)
        self.resident_slab, self.resident_filters = Resident(self.b), Resident(self.b)
        for scratch, axes in ((self.slab, (GROUP, IMAGE)), (self.filters, (GROUP, CHANNEL))):
            if any(p.shape[axis] % self.tile_shape[axis] for axis in axes):
                register_tiles.clear(self.b, cpu, scratch)

    def task(self, task: Index) -> None:
        b, p, counts = self.b, self.p, self.counts
        # Tasks that share filters are numbered together.
        group, channel, *others = unravel(task, (counts[GROUP], counts[CHANNEL], *counts[1:-1]))
        origin, extents = register_tiles.piece((group, *others, channel), self.block, p.shape)
        if counts[IMAGE] > 1 and p.shape[IMAGE] % self.block[IMAGE]:
            images = (b.size(p.shape[IMAGE]) - origin[IMAGE]).loosely(1, self.block[IMAGE])
            extents = (extents[GROUP], images, *extents[2:])
        for _ in self.resident_filters.unless_holding(group * counts[CHANNEL] + channel):
            inner = p.w.shape[1:-1]
            start: Extents = (origin[GROUP], *(0 for _ in inner), origin[CHANNEL])
            size: Extents = (extents[GROUP], *inner, extents[CHANNEL])
            register_tiles.pack_panels(b, self.cpu, p.w, start, size, self.filters)
        corner = self.pack_slab(origin, extents)
        tiles = [(n + (size - 1)) // size for n, size in zip(extents, self.tile_shape, strict=True)]
        for outer in nest(b, tiles[IMAGE:ROW]):
            # One panel of filters stays in L1 along a whole row of tiles.
            for group, panel, strip in nest(b, [tiles[GROUP], tiles[CHANNEL], tiles[ROW]]):
                self.sum_tile(origin, corner, (group, *outer, strip, panel))
            image = outer[0] * self.tile_shape[IMAGE]
            images = (extents[IMAGE] - image).clamp(1, self.tile_shape[IMAGE])
            start = shifted(origin, (ZERO, image, *outer[1:], ZERO, ZERO))
            size = (extents[GROUP], images, *self.tile_shape[2:ROW], *extents[ROW:])
            register_tiles.unpack(b, self.cpu, self.totals, start, size, p.sink)

    def pack_slab(self, origin: Point, extents: Point) -> Point:
        """Returns the position in the input of the slab's first element."""
        b, p, shape = self.b, self.p, self.slab.shape
        *starts, left = (axis.source(at, 0) for axis, at in zip(p.axes, origin[2:-1], strict=True))
        left = ZERO if self.tile.taps is Taps.EXACT else left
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
        first = [n * size for n, size in zip(number, self.tile_shape, strict=True)]
        length = self.tile_shape[ROW] if self.tile.taps is Taps.EXACT else 1
        for start in range(0, length, self.tile.positions):
            count = self.tile.positions if length == 1 else min(self.tile.positions, length - start)
            at = (*first[:ROW], first[ROW] + start, first[CHANNEL])
            self.sum_strip(origin, corner, at, number[CHANNEL], count)

    def sum_strip(
        self, origin: Point, corner: Point, first: Point, panel: Index, count: int
    ) -> None:
        """`count` positions from `first`, which is relative to the block's `origin`."""
        b, p, tile = self.b, self.p, self.tile
        spans = self.spans(shifted(origin, first)[2:-1])
        vectors = vectors_of(self.tile_shape[tile.axis], self.cpu.lanes(p.dtype))
        pairs = list(itertools.product(range(count), range(tile.channels)))
        if tile.is_unrolled or register_tiles.holds_left(*tile.factors):
            pairs.sort(key=lambda pair: pair[1])
        cells = [_offset(len(first), tile.axis, *pair, x) for pair in pairs for x in vectors]

        def add_tap(totals: sums.Tile, taps: Point, source: Index) -> None:
            for number, cell in enumerate(cells):
                at = shifted(first, cell)
                space = zip(p.axes, shifted(origin, at)[2:-1], taps, corner[2:], strict=True)
                inside = [axis.source(index, tap) - start for axis, index, tap, start in space]
                if tile.taps is not Taps.EXACT or not within(inside[-1], p.axes[-1].size):
                    weight = self.filters.load(b, (panel, at[GROUP], *taps, source, cell[CHANNEL]))
                    totals.add_product(
                        number, self.slab.load(b, (*at[:2], *inside, source)), weight
                    )

        def step(totals: sums.Tile, at: Point) -> None:
            for last in unrolled:
                add_tap(totals, (*at[:-1], *last), at[-1])

        unrolled = [(Index(n),) for n in range(p.axes[-1].taps)] if tile.is_unrolled else [()]
        totals = sums.Tile(b, p.dtype, len(cells), [x.lanes for x in vectors])
        totals.accumulate(spans, step, len(unrolled) * len(part_dtypes(p.dtype)))
        in_row = (first[GROUP], *(ZERO for _ in p.axes), *first[ROW:])
        for cell, total in zip(cells, totals.get(), strict=True):
            self.totals.store(b, shifted(in_row, cell), total)

    def spans(self, position: Point) -> list[Span]:
        *outer, row = self.p.axes
        channels = self.p.x.shape[CHANNEL]
        spans = [axis.useful_taps(at, 1) for axis, at in zip(outer, position, strict=False)]
        if self.tile.is_unrolled:
            return [*spans, Span(channels)]
        if self.tile.taps is Taps.TRIMMED:
            spans.append(row.useful_taps(position[-1], self.tile_shape[ROW]))
        else:
            spans.append(Span(row.taps))
        return [*spans, Span(channels, role=register_tiles.role_for(4 * channels))]
