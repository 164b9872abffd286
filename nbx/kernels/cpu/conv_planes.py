"""Convolution on the CPU of an image with one channel, whose rows are adjacent in memory.

Packing would take as long as the sums, so the input is read where it lies, and the waits for it
overlap the arithmetic. A tile is some vectors of each of two rows, which share their loads.
"""

import itertools
import math
from collections.abc import Container
from dataclasses import replace

from nbx.ir.builder import Builder
from nbx.ir.index import ZERO, Index, Point, lanes, unravel, within_shape
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, even_split, round_up
from nbx.kernels.common import sums
from nbx.kernels.common.conv_geometry import GROUP, ROW, Convolution
from nbx.kernels.common.sources import Scratch, Source, load_or_zero, reindexed
from nbx.kernels.common.sweep import serial_sweep
from nbx.kernels.cpu import register_tiles
from nbx.kernels.cpu.register_tiles import shifted
from nbx.targets.base import CACHE_LINE, Cpu

# The rows of a tile, and of a task.
_ROWS, _BAND = 2, 32
# Fused work on an input is done for each load. Tiles at the edges are slower.
_MOST_COST, _FEWEST_TILES = 1, 6


def suits(cpu: Cpu, p: Convolution) -> bool:
    if len(p.axes) != 2 or p.w.shape[-2:] != (1, 1) or p.dtype.kind == "c":
        return False
    down, along = p.axes
    return (
        down.window.stride == down.window.dilation == along.window.stride == 1
        and down.taps >= _ROWS
        and down.taps * along.taps <= sums.RUN
        and p.x.cost + p.w.cost <= _MOST_COST
        and min(along.size, along.positions) >= _FEWEST_TILES * _width(cpu, p)
        and not p.accesses()[0].scatter(ROW)
    )


def _width(cpu: Cpu, p: Convolution) -> int:
    """Of a tile. Registers are left for each row's tap, an input and a product."""
    return min(6, (cpu.registers - 2) // _ROWS - 1) * cpu.lanes(p.dtype)


def schedule(cpu: Cpu, p: Convolution) -> list[Kernel]:
    writer = _Writer(cpu, p)
    for task in writer.b.tasks(math.prod(writer.counts)):
        writer.task(unravel(task, writer.counts))
    return [writer.b.finish("conv_planes", p.work)]


class _Writer:
    def __init__(self, cpu: Cpu, p: Convolution) -> None:
        self.cpu, self.p, self.b, self.width = cpu, p, Builder(), _width(cpu, p)
        (*lead, height, length, _), (down, along) = p.shape, p.axes
        most = cpu.l1_bytes // (2 * _ROWS * self.width * p.dtype.itemsize)
        self.segment = even_split(ceil_div(length, self.width), most) * self.width
        self.counts = (*lead, ceil_div(height, _BAND), ceil_div(length, self.segment))
        self.totals = Scratch((1, 1, _ROWS, self.segment, 1), p.dtype)
        row = round_up(along.reach(self.width), cpu.lanes(p.dtype))
        self.patch = Scratch((down.reach(_ROWS), row), p.dtype)

    def task(self, number: Point) -> None:
        b, p, (*lead, band, segment) = self.b, self.p, number
        (height, length), left = p.shape[2:-1], segment * self.segment
        columns = (length - left).clamp(0, self.segment)
        for pair in b.chunk(band, _BAND // _ROWS, ceil_div(height, _ROWS)):
            top = pair * _ROWS
            for tile in b.loop((columns + self.width - 1) // self.width):
                self.tile((*lead, top, left + tile * self.width), tile * self.width)
            extents = (1, 1, (height - top).clamp(0, _ROWS), columns, 1)
            register_tiles.unpack(b, self.cpu, self.totals, (*lead, top, left, 0), extents, p.sink)

    def tile(self, corner: Point, column: Index) -> None:
        """One that meets padding reads a padded copy of its inputs."""
        b, p, start = self.b, self.p, self.p.under(corner[2:], (ZERO, ZERO))
        inputs = reindexed(
            p.x, self.patch.shape, lambda at: (*corner[:2], *shifted(start, at), ZERO)
        )

        def copy(b: Builder, at: Point) -> None:
            self.patch.store(b, at, load_or_zero(b, inputs, at, p.is_data(shifted(start, at))))

        room = [x.size - x.reach(n) + 1 for x, n in zip(p.axes, (_ROWS, self.width), strict=True)]
        is_inside = b.holds(within_shape(start, room))
        with b.when(is_inside):
            self.fetch_ahead(inputs)
            self.sum(corner[GROUP], inputs, column)
        with b.when(~is_inside):
            serial_sweep(b, self.cpu, self.patch.shape, copy)
            self.sum(corner[GROUP], self.patch, column)

    def fetch_ahead(self, inputs: Source) -> None:
        """Into L2, what the tile below will be the first to read."""
        cpu = replace(self.cpu, prefetch_level=2)
        columns = range(0, self.width, CACHE_LINE // self.p.dtype.itemsize)
        for row, column in itertools.product(range(_ROWS), columns):
            register_tiles.prefetch(
                self.b, cpu, inputs, (Index(inputs.shape[0] + row), Index(column))
            )

    def sum(self, group: Index, inputs: Source, column: Index) -> None:
        """A line of inputs at a time, since a width that is a power of two puts all in one set."""
        b, p, (down, along), count = self.b, self.p, self.p.axes, self.cpu.lanes(self.p.dtype)
        vectors = [first + lanes(count) for first in range(0, self.width, count)]
        cells = list(itertools.product(vectors, range(_ROWS)))
        totals = sums.Tile(b, p.dtype, len(cells), count)

        def add(line: Index, rows: Container[int]) -> None:
            for tap in b.loop(along.taps):
                for number, (vector, row) in enumerate(cells):
                    if row in rows:
                        x = inputs.load(b, (line, tap * along.window.dilation + vector))
                        weight = p.w.load(b, (group, line - row, tap, ZERO, ZERO))
                        totals.add_product(number, x, weight)

        add(ZERO, [0])
        for line in b.loop(down.taps - 1):
            add(line + 1, [0, 1])
        add(Index(down.taps), [1])
        for (vector, row), total in zip(cells, totals.get(), strict=True):
            self.totals.store(b, (ZERO, ZERO, Index(row), column + vector, ZERO), total)
