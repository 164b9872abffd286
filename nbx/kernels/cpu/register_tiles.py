"""What matmul and convolution share on the CPU: the choice of register tile, and packing."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Shape
from nbx.ir.index import Index, Point, as_index, lanes
from nbx.ir.loops import Cell, Role
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar.elements import Element, part_dtypes
from nbx.kernels.common.access import Access
from nbx.kernels.common.sources import Scratch, Sink, Source
from nbx.kernels.common.sums import Span, Tile
from nbx.kernels.common.sweep import serial_sweep, strips
from nbx.targets.base import Cpu

# Current cores start two multiply-adds and two loads in each cycle; a multiply-add takes four.
_PORTS, _LATENCY = 2, 4
_UNROLLED_STEPS = 16

Extents = Sequence[Index | int]


class Factors(NamedTuple):
    """One side of a tile's step: `operands`, each loaded whole into `width` registers."""

    operands: int
    width: int = 1

    @property
    def registers(self) -> int:
        return self.operands * self.width


def holds_left(left: Factors, right: Factors) -> bool:
    """Whether to keep all of `left` in registers and stream `right`, and not the reverse."""
    return left.registers + right.width < right.registers + left.width


def step_cycles(cpu: Cpu, dtype: np.dtype, left: Factors, right: Factors) -> float:
    """The time to add every product of `left` and `right` to its sum. Spilling takes for ever."""
    parts = len(part_dtypes(dtype))
    sums = left.operands * right.operands * max(left.width, right.width)
    held, streamed = (left, right) if holds_left(left, right) else (right, left)
    if parts * (sums + held.registers + streamed.width) > cpu.registers:
        return math.inf
    return loop_cycles(dtype, sums, left.registers + right.registers)


def loop_cycles(dtype: np.dtype, products: float, loads: float, chain: float = 1) -> float:
    """The time for one step of a loop, in which each sum waits for `chain` of the products."""
    parts = len(part_dtypes(dtype))
    ports = _PORTS if dtype.kind in "fc" else 1
    busiest = max(products * parts**2 / ports, loads * parts / _PORTS, _LATENCY * parts * chain)
    # Other instructions get in the way a little, even where they have ports to themselves.
    return busiest + (loads * parts + 4) / 8


def matrix_tile(cpu: Cpu, dtype: np.dtype, rows: int, columns: int) -> tuple[int, int]:
    """The height and width of the tile that covers a matrix soonest."""
    lanes = cpu.lanes(dtype)

    def cycles(tile: tuple[int, int]) -> float:
        height, vectors = tile
        tiles = ceil_div(rows, height) * ceil_div(columns, vectors * lanes)
        # With barely enough sums to cover the latency, every hitch leaves a port idle.
        least = 1.25 * loop_cycles(dtype, 0, height + vectors) if dtype.kind == "c" else 0
        return tiles * max(least, step_cycles(cpu, dtype, Factors(height), Factors(1, vectors)))

    height, vectors = min(((h, v) for h in range(1, 13) for v in range(1, 5)), key=cycles)
    return height, vectors * lanes


Sums = dict[tuple[Index, Index], Element]


def product_tile(
    b: Builder,
    dtype: np.dtype,
    rows: Sequence[Index],
    columns: Sequence[Index],
    terms: Span,
    left: Callable[[Index, Index], Element],
    right: Callable[[Index, Index], Element],
    meanwhile: Callable[[Index], None] = lambda term: None,
    group: int = 1,
) -> Sums:
    """A register tile: the sum for each of `rows` and each vector of `columns`.

    `meanwhile` is called once for each `group` of terms.
    """
    cells = list(itertools.product(rows, columns))

    def add_term(tile: Tile, term: Index) -> None:
        loaded = {column: right(term, column) for column in columns}
        tile.add_products((left(row, term), loaded[column]) for row, column in cells)

    def add_group(tile: Tile, at: Point) -> None:
        meanwhile(first := at[0] * group + terms.start)
        for number in range(group):
            add_term(tile, first + number)

    tile, parts = Tile(b, dtype, len(cells), [x.lanes for x in columns]), len(part_dtypes(dtype))
    groups, rest = divmod(as_index(terms.count), group)
    tile.accumulate([Span(groups, role=terms.role)], add_group, group * parts)
    for number in b.loop(rest):
        add_term(tile, groups * group + number + terms.start)
    return dict(zip(cells, tile.get(), strict=True))


def role_for(steps: int) -> Role:
    """Unroll a loop if that leaves few steps in all."""
    return "unrolled" if steps <= _UNROLLED_STEPS else "serial"


def rows_clash(source: Source) -> bool:
    """Rows that lie whole kilobytes apart compete for the same few sets of L1."""
    strides = Access(source.shape, source.load).strides(1)
    return any(s and s * source.dtype.itemsize % 1024 == 0 for s in strides)


def across_lanes(combine: Callable[[Expr, Expr], Expr], x: Expr) -> Expr:
    while half := x.lanes // 2:
        x = combine(expr.permute(range(half), x), expr.permute(range(half, 2 * half), x))
    return x


def shifted(origin: Extents, at: Point) -> Point:
    return tuple(index + start for start, index in zip(origin, at, strict=True))


def piece(number: Point, size: Shape, whole: Shape) -> tuple[Point, Point]:
    """Where a numbered piece of a shape starts, and how large it is."""
    start = tuple(n * length for n, length in zip(number, size, strict=True))
    ends = zip(whole, start, size, strict=True)
    return start, tuple((end - at).clamp(0, most) for end, at, most in ends)


def pack(
    b: Builder, cpu: Cpu, source: Source, origin: Extents, extents: Extents, to: Scratch
) -> None:
    """Copy a block of `source` to the start of `to`."""
    serial_sweep(
        b, cpu, extents, lambda b, at: to.store(b, at, source.load(b, shifted(origin, at)))
    )


def pack_panels(
    b: Builder, cpu: Cpu, source: Source, origin: Extents, extents: Extents, to: Scratch
) -> None:
    """As `pack`, but cuts the last axis into panels, which `to` has as an extra first axis."""
    width = to.shape[-1]
    whole, rest = divmod(as_index(extents[-1]), width)

    def copy(first: Index | int, panels: Index | int, columns: Index | int) -> None:
        def body(b: Builder, at: Point) -> None:
            *outer, panel, column = at
            element = source.load(b, shifted(origin, (*outer, (panel + first) * width + column)))
            to.store(b, (panel + first, *outer, column), element)

        serial_sweep(b, cpu, [*extents[:-1], panels, columns], body)

    copy(0, whole, width)
    if source.shape[-1] % width:
        copy(whole, 1, rest)


def unpack(
    b: Builder, cpu: Cpu, block: Source, origin: Extents, extents: Extents, to: Sink
) -> None:
    """Hand the start of a block of results to a sink."""
    serial_sweep(b, cpu, extents, lambda b, at: to(b, shifted(origin, at), [block.load(b, at)]))


def clear(b: Builder, cpu: Cpu, scratch: Scratch) -> None:
    """For one with padding. Leftover bits there may be subnormal floats, which multiply slowly."""
    for plane in scratch.planes:
        for start, count in strips(b, plane.size, cpu.lanes(plane.dtype)):
            b.store(plane, start + lanes(count), expr.const(0, plane.dtype))


def prefetch(b: Builder, cpu: Cpu, source: Source, at: Point) -> None:
    """Start to bring into a cache what an element is made from. `at` may be out of range."""
    trial = Builder()
    source.load(trial, at)
    places = [(buffer, address) for buffer, address in trial.addresses if not address.needs_data]
    # The parts of a complex number share a line.
    if places := [x for x in places if (x[0], x[1] - 1) not in places]:
        b.instruction(f"prefetch.l{cpu.prefetch_level}", (), (), places)


class Resident:
    """Remembers which block a thread last packed, so that its next task can reuse it."""

    def __init__(self, b: Builder) -> None:
        self.b, self.cell = b, Cell(np.dtype(np.int64), 1)
        b.set(self.cell, expr.const(-1, np.int64))

    def unless_holding(self, block: Index) -> Iterator[None]:
        number = expr.position(block, np.int64)
        with self.b.when(self.b.get(self.cell).ne(number)):
            self.b.set(self.cell, number)
            yield
