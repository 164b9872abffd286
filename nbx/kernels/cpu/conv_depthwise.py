"""Convolution on the CPU of each channel with a small filter of its own.

There is too little arithmetic to repay packing, so the input is read where it lies. Reading,
summing and writing then overlap. A tile is a few adjacent positions, which share their loads.
"""

import math

from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Point, lanes, unravel, within_shape
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Element, constant
from nbx.kernels.common.access import Access
from nbx.kernels.common.conv_geometry import CHANNEL, GROUP, IMAGE, ROW, Convolution
from nbx.kernels.common.sweep import strips, unrolled
from nbx.kernels.cpu.register_tiles import shifted
from nbx.targets.base import Cpu

# Positions along the last two spatial axes.
_TILE = 2, 3
# Fused work on an input is done again by each tile that reads it.
_MOST_TAPS, _MOST_COST, _FEWEST_TASKS = 16, 4, 4


def suits(cpu: Cpu, p: Convolution) -> bool:
    return (
        p.x.shape[CHANNEL] == p.shape[CHANNEL] == 1
        and all(p.x.shape)
        and 2 * p.shape[GROUP] >= max(4, cpu.lanes(p.dtype))
        and math.prod(p.w.shape[1:-2]) <= _MOST_TAPS
        and p.x.cost + p.w.cost <= _MOST_COST
        and math.prod(_task_counts(p)) >= _FEWEST_TASKS
        and not any(x.scatter(GROUP) for x in (*p.accesses(), Access(p.w.shape, p.w.load)))
    )


def schedule(cpu: Cpu, p: Convolution) -> list[Kernel]:
    b, counts, (*tile, width) = Builder(), _task_counts(p), _tile(p)
    for task in b.tasks(math.prod(counts)):
        image, *number = unravel(task, counts)
        first = [n * size for n, size in zip(number, tile, strict=True)]
        for start, length in strips(b, p.shape[ROW], width):
            for group, count in strips(b, p.shape[GROUP], cpu.lanes(p.dtype)):
                _sum_tile(b, p, (group + lanes(count), image), (*first, start), (*tile, length))
    return [b.finish("depthwise", p.work)]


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


def _padded_input(b: Builder, p: Convolution, lead: Point, place: Point) -> Element:
    """Reads the nearest element in any case, since not every CPU has a quick masked load."""
    nearest = (at.clamp(0, axis.size - 1) for at, axis in zip(place, p.axes, strict=True))
    value = p.x.load(b, (*lead, *nearest, ZERO))
    if mask := p.is_data(place):
        return elements.select(b.holds(mask), value, constant(0, p.dtype))
    return value
