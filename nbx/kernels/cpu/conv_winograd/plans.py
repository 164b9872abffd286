"""Chooses an algorithm for each axis, a block and a register tile, by an estimate of their cycles.

The block decides which outputs get direct sums, so it never depends on the number of threads.
"""

import functools
import heapq
import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Shape
from nbx.ir.index import Index, lanes
from nbx.ir.rounding import ceil_div, even_split, floor_power_of_two, round_up
from nbx.ir.scalar.elements import part_dtypes
from nbx.kernels.common.conv_geometry import CHANNEL, GROUP, IMAGE, Axis, Convolution
from nbx.kernels.cpu.conv_winograd.algorithms import DIRECT, GAUSS, Algorithm, for_taps
from nbx.kernels.cpu.register_tiles import Factors, step_cycles
from nbx.ops.views import with_axis
from nbx.targets.base import Cpu

# Less work does not repay the time to compile. A transform is written out, point by point.
_LEAST_WORK, _MOST_POINTS = 1 << 24, 64
# For a vector: to pack it or hand it to the sink, and for each point of a transform.
_COPY_CYCLES, _POINT_CYCLES = 3, 2
# To start and end a register tile, and a row of a block, and to find the norms at one position.
_TILE_CYCLES, _LINE_CYCLES, _NORM_CYCLES = 20, 80, 6
_L3_BYTES_PER_CYCLE = 24
# Tasks are taken to run so many at a time.
_CORES = 4
# A block is sought for so many of the choices of algorithm.
_TRIED = 5


@dataclass(frozen=True)
class Cut:
    """An axis whose positions are cut into tiles, and its taps into pieces, for an algorithm."""

    axis: Axis
    algorithm: Algorithm

    @cached_property
    def tiles(self) -> int:
        return ceil_div(self.axis.positions, self.algorithm.outputs)

    @cached_property
    def pieces(self) -> int:
        return ceil_div(self.axis.taps, self.algorithm.taps)

    @property
    def taps(self) -> int:
        """With the zeros that fill the last piece."""
        return self.pieces * self.algorithm.taps

    def offset(self, position: Index, tap: Index | int) -> Index:
        """Of an input from the first of its block."""
        return self.axis.source(position, tap) + self.axis.window.before

    def reach(self, tiles: int) -> int:
        window = self.axis.window
        return (tiles * self.algorithm.outputs - 1) * window.stride + window.span(self.taps)

    def transforms(self, tiles: int) -> int:
        """How many sets of inputs some tiles need. The next piece shares that of the next tile."""
        window = self.axis.window
        return (tiles - 1) * window.stride + window.span(self.pieces)


@dataclass(frozen=True)
class Plan:
    """A `batch` of images and tiles is transformed together. A line is one row of its tiles.

    A task has a block of so many `steps` along each axis, which share their packed inputs.
    """

    cpu: Cpu
    p: Convolution
    cuts: tuple[Cut, ...]
    batch: Shape
    steps: Shape

    @cached_property
    def block(self) -> Shape:
        return tuple(map(operator.mul, self.batch, self.steps))

    @cached_property
    def dtype(self) -> np.dtype:
        """Of the products at the points, which are real."""
        return part_dtypes(self.p.dtype)[0]

    @cached_property
    def algorithms(self) -> list[Algorithm]:
        """The first is for the parts of a number."""
        return [GAUSS if self.parts > 1 else DIRECT, *(cut.algorithm for cut in self.cuts)]

    @property
    def parts(self) -> int:
        return self.p.dtype.itemsize // self.dtype.itemsize

    @property
    def points(self) -> Shape:
        return tuple(x.points for x in self.algorithms)

    @property
    def pieces(self) -> Shape:
        return tuple(cut.pieces for cut in self.cuts)

    @property
    def doublings(self) -> int:
        return sum(x.doublings for x in self.algorithms)

    @property
    def lanes(self) -> int:
        return self.cpu.lanes(self.dtype)

    @property
    def channels(self) -> int:
        """Of the input, in whole vectors."""
        return round_up(self.p.x.shape[CHANNEL], self.lanes)

    @cached_property
    def positions(self) -> Shape:
        """The images and positions of a block."""
        sizes = zip(self.cuts, self.block[1:], strict=True)
        return (self.block[0], *(n * cut.algorithm.outputs for cut, n in sizes))

    @cached_property
    def slab(self) -> Shape:
        """The same for its inputs."""
        return (self.block[0], *map(Cut.reach, self.cuts, self.block[1:]))

    @cached_property
    def counts(self) -> Shape:
        """Of blocks."""
        tiles = (self.p.x.shape[IMAGE], *(cut.tiles for cut in self.cuts))
        return (self.p.x.shape[GROUP], *map(ceil_div, tiles, self.block))

    @cached_property
    def inputs(self) -> Shape:
        """Of the transformed inputs at one point: pieces of the outer axes, lines, the row."""
        row = self.cuts[-1].transforms(self.batch[-1])
        return (*self.pieces[:-1], math.prod(self.batch[:-1]), row, self.channels)

    @property
    def runs(self) -> tuple[int, int]:
        """How many runs of evenly spaced tiles there are, and their length."""
        lines, length = math.prod(self.batch[:-1]), self.batch[-1]
        is_dense = self.inputs[-2] == length * self.cuts[-1].axis.window.stride
        return (1, lines * length) if is_dense else (lines, length)

    @cached_property
    def _tile(self) -> tuple[float, int, int]:
        terms = math.prod(self.pieces) * self.p.x.shape[CHANNEL]
        vectors = ceil_div(self.p.w.shape[CHANNEL], self.lanes)
        return _best_tile(self.cpu, self.dtype, self.runs[1], terms, vectors)

    @property
    def height(self) -> int:
        return self._tile[1]

    @property
    def width(self) -> int:
        """The output channels of a register tile, and so of a panel of filters."""
        return self._tile[2] * self.lanes

    @property
    def vectors(self) -> list[Index]:
        """The channels of a panel."""
        return [first + lanes(self.lanes) for first in range(0, self.width, self.lanes)]

    @property
    def panels(self) -> int:
        return ceil_div(self.p.w.shape[CHANNEL], self.width)

    @property
    def fast_cycles(self) -> float:
        """For the transforms and products of a block."""
        vectors = math.prod(self.inputs) + math.prod(self.batch) * self.panels * self.width
        each = self.runs[0] * self._tile[0] + _POINT_CYCLES * vectors / self.lanes
        return math.prod(self.points) * math.prod(self.steps) * each

    @cached_property
    def cycles(self) -> float:
        p, points, outputs = self.p, math.prod(self.points), self.panels * self.width
        slab, results = math.prod(self.slab), math.prod(self.positions)
        copied = self.parts * (slab * self.channels + results * outputs)
        filters = points * math.prod(self.pieces) * p.x.shape[CHANNEL] * outputs
        inputs = points * math.prod(self.inputs)
        held = copied + inputs + points * math.prod(self.batch) * self.width
        # What does not stay in L2 comes from L3: the filters once, the inputs for each panel.
        room = self.cpu.l2_bytes / self.dtype.itemsize
        steps = math.prod(self.steps)
        far = steps * filters * _missed(held + filters, room)
        far += (3 * copied + steps * inputs * (self.panels + 2)) * _missed(held, room)
        each = self.fast_cycles + _COPY_CYCLES * copied / self.lanes + _NORM_CYCLES * slab
        each += _LINE_CYCLES * (slab // self.slab[-1] + results // self.positions[-1])
        each += far * self.dtype.itemsize / _L3_BYTES_PER_CYCLE
        preparing = 3 * _COPY_CYCLES * p.x.shape[GROUP] * filters / self.lanes
        return round_up(math.prod(self.counts), _CORES) * each + preparing


def _missed(size: float, room: float) -> float:
    """The share of some data, read over and over, that a cache loses."""
    return min(max(2 * size / room - 1, 0), 2) / 2


@functools.lru_cache(1024)
def _best_tile(
    cpu: Cpu, dtype: np.dtype, length: int, terms: int, vectors: int
) -> tuple[float, int, int]:
    """The cycles for a run of tiles at one point, and the height and vectors that give them."""

    def cycles(height: int, width: int) -> float:
        step = step_cycles(cpu, dtype, Factors(height), Factors(1, width))
        return terms * step + height * width + _TILE_CYCLES if height else 0

    return min(
        (ceil_div(vectors, w) * (length // h * cycles(h, w) + cycles(length % h, w)), h, w)
        for w in range(1, min(4, vectors) + 1)
        for h in range(1, min(12, length, cpu.registers // w) + 1)
    )


def best(cpu: Cpu, p: Convolution) -> Plan | None:
    is_supported = p.dtype.kind in "fc" or (p.dtype.kind == "i" and p.dtype.itemsize >= 4)
    if not is_supported or p.work < _LEAST_WORK or min(p.w.shape[-2:]) < 3:
        return None
    # Batches of about the same size get the same block, and so share machine code.
    images, ones = floor_power_of_two(p.x.shape[IMAGE]), (1,) * (1 + len(p.axes))
    choices = itertools.product(*map(_cuts, p.axes))
    wholes = (Plan(cpu, p, cuts, (images, *(x.tiles for x in cuts)), ones) for cuts in choices)
    fit = (plan for plan in wholes if 1 < math.prod(plan.points) <= _MOST_POINTS)
    likely = heapq.nsmallest(_TRIED, fit, key=lambda plan: plan.fast_cycles)
    return min(map(_grown, likely), key=lambda plan: plan.cycles, default=None)


def _cuts(axis: Axis) -> list[Cut]:
    is_dense = axis.window.stride == axis.window.dilation == 1 and axis.positions > 1
    return [Cut(axis, x) for x in (DIRECT, *(for_taps(axis.taps) if is_dense else ()))]


def _grown(whole: Plan) -> Plan:
    """From one tile, doubles the batch or the steps along the best axis, while that does good."""
    plan = replace(whole, batch=whole.steps)
    while True:
        larger = min(_doublings(plan, whole.batch), key=lambda option: option.cycles, default=plan)
        if larger.cycles >= plan.cycles:
            return plan
        plan = larger


def _doublings(plan: Plan, tiles: Shape) -> Iterator[Plan]:
    for axis, (most, size, steps) in enumerate(zip(tiles, plan.batch, plan.steps, strict=True)):
        if size * steps < most:
            larger = even_split(ceil_div(most, steps), 2 * size + 1)
            yield replace(plan, batch=with_axis(plan.batch, axis, larger))
            for more in {even_split(ceil_div(most, size), 2 * steps + n) for n in (0, 1)}:
                yield replace(plan, steps=with_axis(plan.steps, axis, more))
