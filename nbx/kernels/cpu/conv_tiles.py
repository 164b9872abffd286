"""Chooses the register tile and the cache block of a convolution on the CPU.

A tile spans some positions of the last spatial axis, the row, and some output channels. Its vectors
lie along whichever axis keeps them fullest: output channels, the row, images or groups.
"""

import enum
import functools
import itertools
import math
from collections.abc import Iterator

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Shape
from nbx.ir.rounding import ceil_div, floor_power_of_two, round_up
from nbx.ir.scalar.elements import part_dtypes
from nbx.kernels.common.access import Access
from nbx.kernels.common.conv_geometry import CHANNEL, GROUP, IMAGE, ROW, Convolution
from nbx.kernels.common.sweep import TASK_WORK
from nbx.kernels.cpu import register_tiles
from nbx.kernels.cpu.register_tiles import Factors
from nbx.ops.views import with_axis
from nbx.targets.base import Cpu

# The most multiply-adds to write out, and the work that repays the time to compile each.
_MOST_UNROLLED, _WORK_TO_UNROLL = 400, 1 << 14
# Cycles to start and end a loop, and to move an element from one layout to another.
_LOOP_CYCLES, _REPACKING_CYCLES = 8, 1.5
_L2_BYTES_PER_CYCLE = 20


class Taps(enum.Enum):
    """How a tile goes through the taps along the row."""

    LOOPED = enum.auto()
    # A loop over only those that meet data.
    TRIMMED = enum.auto()
    # Written out, so that each input is loaded once and slides past the taps.
    SLIDING = enum.auto()
    # The same, for each tile of a short row in turn, without the products that meet padding.
    EXACT = enum.auto()


@dataclass(frozen=True)
class Tile:
    """`vectors` vectors along `axis`, at each of `positions` positions and `channels` channels."""

    axis: int
    vectors: int
    positions: int
    channels: int
    taps: Taps

    def shape(self, cpu: Cpu, p: Convolution) -> Shape:
        row = p.shape[ROW] if self.taps is Taps.EXACT else self.positions
        shape = (*(1,) * (len(p.shape) - 2), row, self.channels)
        return with_axis(shape, self.axis % len(shape), self.vectors * cpu.lanes(p.dtype))

    @property
    def is_unrolled(self) -> bool:
        return self.taps in (Taps.SLIDING, Taps.EXACT)

    @property
    def sums(self) -> int:
        return self.vectors * self.positions * self.channels

    @property
    def factors(self) -> tuple[Factors, Factors]:
        """What one tap reads of the input and of the filter."""
        return (
            Factors(self.positions, 1 if self.axis == CHANNEL else self.vectors),
            Factors(self.channels, self.vectors if self.axis in (GROUP, CHANNEL) else 1),
        )


def _tiles(cpu: Cpu, p: Convolution) -> Iterator[Tile]:
    for axis in (CHANNEL, ROW, IMAGE, GROUP):
        vectors = range(1, min(8, ceil_div(p.shape[axis], cpu.lanes(p.dtype))) + 1)
        positions = range(1, 2 if axis == ROW else min(14, p.shape[ROW]) + 1)
        channels = range(1, 2 if axis == CHANNEL else min(8, p.shape[CHANNEL]) + 1)
        for sizes in itertools.product(vectors, positions, channels):
            if math.prod(sizes) < cpu.registers:
                yield from (Tile(axis, *sizes, taps) for taps in Taps)


class Model:
    """Estimates how many cycles a convolution takes with each tile."""

    def __init__(self, cpu: Cpu, p: Convolution) -> None:
        self.cpu, self.p, self.row, self.shape = cpu, p, p.axes[-1], p.shape
        self.parts = len(part_dtypes(p.dtype))
        self.rows = math.prod(axis.mean_taps(1) for axis in p.axes[:-1])
        self.row_taps = functools.cache(self.row.mean_taps)
        self.most_unrolled = min(_MOST_UNROLLED, p.work // _WORK_TO_UNROLL) / self.parts**2
        accesses = p.accesses()
        self.repacked = {
            axis: sum(math.prod(x.shape) for x in accesses if x.scatter(axis))
            for axis in (GROUP, IMAGE, ROW, CHANNEL)
        }
        self.best = min(_tiles(cpu, p), key=self.cycles)

    def cycles(self, tile: Tile) -> float:
        shape, channels = tile.shape(self.cpu, self.p), self.p.x.shape[CHANNEL]
        if tile.is_unrolled:
            row = channels * self._unrolled(tile) + _LOOP_CYCLES * (channels > 1)
        else:
            row = self._looped(tile, shape[ROW], channels)
        ends = ceil_div(shape[ROW], tile.positions) if tile.taps is Taps.EXACT else 1
        panel = (
            math.prod(self.p.w.shape[1:-1]) * shape[GROUP] * shape[CHANNEL] * self.p.dtype.itemsize
        )
        if panel > self.cpu.l1_bytes:
            row = max(row, ends * panel / math.prod(self.p.w.shape[1:-3]) / _L2_BYTES_PER_CYCLE)
        each = self.rows * row + ends * (2 * _LOOP_CYCLES + tile.sums * self.parts)
        tiles = math.prod(map(ceil_div, self.shape, shape))
        return tiles * each + _REPACKING_CYCLES * self.parts * self.repacked[tile.axis]

    def _looped(self, tile: Tile, positions: int, channels: int) -> float:
        step = register_tiles.step_cycles(self.cpu, self.p.dtype, *tile.factors)
        tap = channels * (step + self._misfit(tile)) + _LOOP_CYCLES * (channels > 4)
        if tile.taps is Taps.LOOPED:
            return self.row.taps * tap + _LOOP_CYCLES
        return self.row_taps(positions) * tap + 3 * _LOOP_CYCLES if self.row.taps > 7 else math.inf

    def _unrolled(self, tile: Tile) -> float:
        (inputs, weights), row = tile.factors, self.row
        strips, products = 1, row.taps * tile.sums
        if tile.taps is Taps.EXACT:
            strips = ceil_div(row.positions, tile.positions)
            if tile.axis == ROW or strips > 4:
                return math.inf
            products = round(self.row_taps(1) * row.positions) * tile.sums // tile.positions
        slides = tile.axis != ROW and row.taps > 1
        held = inputs.registers * (row.window.stride if slides else 1) + weights.width
        if products > self.most_unrolled or self.parts * (tile.sums + held) > self.cpu.registers:
            return math.inf
        loaded = row.taps * inputs.operands
        loaded = min(loaded, row.reach(tile.positions)) if slides else loaded
        loads = strips * (loaded * inputs.width + row.taps * weights.registers)
        chain = products / tile.sums
        cycles = register_tiles.loop_cycles(self.p.dtype, products, loads, chain)
        return cycles + row.taps * self._misfit(tile)

    def _misfit(self, tile: Tile) -> float:
        """Vectors along the row straddle cache lines, or with a stride have to be gathered."""
        if tile.axis != ROW:
            return 0
        lanes = self.cpu.lanes(self.p.dtype)
        return tile.vectors * self.parts * (lanes if self.row.window.stride > 1 else 0.25)


def slab_shape(p: Convolution, tile: Tile, block: Shape) -> Shape:
    """The input under a block. Only its rows hold padding, and only if the tile reads that."""
    reaches = [axis.reach(count) for axis, count in zip(p.axes, block[2:-1], strict=True)]
    clipped = (min(reach, axis.size) for reach, axis in zip(reaches[:-1], p.axes, strict=False))
    row = p.axes[-1].size if tile.taps is Taps.EXACT else reaches[-1]
    return (*block[:2], *clipped, row, p.x.shape[CHANNEL])


def best_block(cpu: Cpu, p: Convolution, tile: Tile) -> Shape:
    """Halves the result until a block's data fit in L2 and there are tasks enough."""
    room, terms = cpu.l2_bytes // 2 // p.dtype.itemsize, math.prod(p.w.shape[1:-1])
    unit, order = tile.shape(cpu, p), Access(p.x.shape, p.x.load).order()
    # Batches of about the same size get the same block, and so share machine code.
    shape = with_axis(p.shape, IMAGE, floor_power_of_two(p.shape[IMAGE]))

    def halved(block: Shape, axis: int) -> Shape:
        return with_axis(block, axis, round_up(ceil_div(block[axis], 2), unit[axis]))

    def tasks(block: Shape) -> int:
        return math.prod(map(ceil_div, shape, block))

    def footprint(block: Shape) -> int:
        return math.prod(slab_shape(p, tile, block))

    def row_of_totals(block: Shape) -> int:
        return block[GROUP] * unit[IMAGE] * block[ROW] * block[CHANNEL]

    def packing(block: Shape) -> float:
        """Elements packed in all, with a charge for each separate run of them in memory."""
        slab, run = slab_shape(p, tile, block), 1
        for axis in order:
            run *= slab[axis]
            if slab[axis] < p.x.shape[axis]:
                break
        return tasks(block) * math.prod(slab) * (1 + 128 / run)

    block = tuple(map(round_up, shape, unit))
    for axis in (GROUP, len(block) - 1):
        while block[GROUP] * terms * block[CHANNEL] > room and block[axis] > unit[axis]:
            block = halved(block, axis)
    for axis in (len(block) - 2, GROUP, len(block) - 1):
        while row_of_totals(block) > room // 4 and block[axis] > unit[axis]:
            block = halved(block, axis)
    while True:
        options = [halved(block, axis) for axis in range(len(block)) if block[axis] > unit[axis]]
        if tasks(block) >= 8 * cpu.threads or math.prod(block) * terms < 16 * TASK_WORK:
            too_large = footprint(block) > room // 2
            options = [o for o in options if too_large and footprint(o) < 0.8 * footprint(block)]
        if not options:
            return block
        block = min(options, key=packing)
