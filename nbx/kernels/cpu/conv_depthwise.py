"""Convolution on the CPU of each channel with a small filter of its own.

There is too little arithmetic to repay packing, so the input is read where it lies. Reading,
summing and writing then overlap. A tile is a few adjacent positions, which share their loads.
"""

import math
from functools import partial

from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Index, Point, lanes, unravel, within_shape
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, even_split
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Element, constant
from nbx.kernels.common.access import Access
from nbx.kernels.common.conv_geometry import CHANNEL, GROUP, IMAGE, ROW, Convolution
from nbx.kernels.common.matmul_problem import summing
from nbx.kernels.common.sources import Array, Place, reindexed, row_of
from nbx.kernels.common.sums import RUN
from nbx.kernels.common.sweep import serial_sweep, strips, unrolled
from nbx.kernels.cpu import reduce
from nbx.kernels.cpu.register_tiles import shifted
from nbx.targets.base import Cpu

# Positions along the last two spatial axes.
_TILE = 2, 3
# Fused work on an input is done again by each tile that reads it.
_MOST_TAPS, _MOST_COST, _FEWEST_TASKS = 16, 8, 4
# For a filter's gradient: the taps that share their loads, and the parts that a sum is cut into.
_STRIP, _PARTS = 7, 32


def suits(cpu: Cpu, p: Convolution) -> bool:
    return (
        p.x.shape[CHANNEL] == p.shape[CHANNEL] == 1
        and math.prod(p.w.shape[1:-2]) <= _MOST_TAPS
        and p.x.cost + p.w.cost <= _MOST_COST
        and math.prod(_task_counts(p)) >= _FEWEST_TASKS
        and _reads_vectors(cpu, p)
        and not p.accesses()[1].scatter(GROUP)
    )


def suits_gradient(cpu: Cpu, p: Convolution) -> bool:
    """Whether it is the gradient of such a filter, whose few taps are then the positions."""
    return (
        p.shape[IMAGE] == p.shape[CHANNEL] == 1
        and math.prod(p.shape[2:-1]) <= _MOST_TAPS
        and p.x.cost <= _MOST_COST
        and p.axes[-1].taps <= _STRIP * RUN
        and _reads_vectors(cpu, p)
    )


def _reads_vectors(cpu: Cpu, p: Convolution) -> bool:
    is_wide = all(p.x.shape) and 2 * p.shape[GROUP] >= max(4, cpu.lanes(p.dtype))
    return is_wide and not any(Access(x.shape, x.load).scatter(GROUP) for x in (p.x, p.w))


def schedule(cpu: Cpu, p: Convolution) -> list[Kernel]:
    b, counts, (*tile, width) = Builder(), _task_counts(p), _tile(p)
    for task in b.tasks(math.prod(counts)):
        image, *number = unravel(task, counts)
        first = [n * size for n, size in zip(number, tile, strict=True)]
        for start, length in strips(b, p.shape[ROW], width):
            for group, count in strips(b, p.shape[GROUP], cpu.lanes(p.dtype)):
                _sum_tile(b, p, (group + lanes(count), image), (*first, start), (*tile, length))
    return [b.finish("depthwise", p.work)]


def gradient(cpu: Cpu, p: Convolution) -> list[Kernel]:
    """A task adds some rows of taps to totals of its own, and a second kernel adds those up."""
    b, rows, taps = Builder(), (p.x.shape[CHANNEL], *p.w.shape[1:-3]), p.axes[-1].taps
    count = math.prod(rows)
    each = even_split(count, min(RUN // ceil_div(taps, _STRIP), ceil_div(count, _PARTS)))
    partials = Array.new((ceil_div(count, each), *p.shape[2:-1], p.shape[GROUP]), p.dtype)
    for task in b.tasks(partials.shape[0]):
        totals = row_of(partials, (task,))
        serial_sweep(b, cpu, totals.shape, partial(_clear, totals))
        for row in b.chunk(task, each, count):
            channel, *outer = unravel(row, rows)
            for start, length in strips(b, taps, _STRIP):
                strip = [(*outer, start + n) for n in range(length)]
                for group, width in strips(b, p.shape[GROUP], cpu.lanes(p.dtype)):
                    _add_strip(b, p, group + lanes(width), channel, strip, totals)
    shape = (*p.shape, partials.shape[0])
    terms = reindexed(partials, shape, lambda at: (at[-1], *at[2:-2], at[GROUP]))
    return [b.finish("depthwise_long", p.work), *reduce.schedule(cpu, summing(terms, p.sink))]


def _clear(totals: Place, b: Builder, at: Point) -> None:
    totals.store(b, at, constant(0, totals.dtype))


def _add_strip(
    b: Builder, p: Convolution, groups: Index, channel: Index, taps: list[Point], totals: Place
) -> None:
    weights = [p.w.load(b, (groups, *tap, channel, ZERO)) for tap in taps]
    sums = {position: constant(0, p.dtype) for position in unrolled(p.shape[2:-1])}
    for position in sums:
        for tap, weight in zip(taps, weights, strict=True):
            value = _padded_input(b, p, (groups, ZERO), p.under(position, tap), channel)
            sums[position] = elements.multiply_add(value, weight, sums[position])
    for position, term in sums.items():
        at = (*position, groups)
        totals.store(b, at, elements.add(totals.load(b, at), term))


def _tile(p: Convolution) -> Shape:
    return ((1,) * len(p.axes) + _TILE)[-len(p.axes) :]


def _task_counts(p: Convolution) -> Shape:
    """A task is one row of tiles."""
    return (p.shape[IMAGE], *map(ceil_div, p.shape[2:ROW], _tile(p)))


def _sum_tile(b: Builder, p: Convolution, lead: Point, first: Point, tile: Shape) -> None:
    """`lead` is a vector of groups and an image."""
    totals = {shifted(first, offset): constant(0, p.dtype) for offset in unrolled(tile)}
    for tap in unrolled(p.w.shape[1:-2]):
        weight = p.w.load(b, (lead[GROUP], *tap, ZERO, ZERO))
        for position, total in totals.items():
            value = _padded_input(b, p, lead, p.under(position, tap))
            totals[position] = elements.multiply_add(value, weight, total)
    for position, total in totals.items():
        for _ in b.where(within_shape(position, p.shape[2:-1])):
            p.sink(b, (*lead, *position, ZERO), [total])


def _padded_input(
    b: Builder, p: Convolution, lead: Point, place: Point, channel: Index = ZERO
) -> Element:
    """Reads the nearest element in any case, since not every CPU has a quick masked load."""
    nearest = (at.clamp(0, axis.size - 1) for at, axis in zip(place, p.axes, strict=True))
    value = p.x.load(b, (*lead, *nearest, channel))
    if mask := p.is_data(place):
        return elements.select(b.holds(mask), value, constant(0, p.dtype))
    return value
