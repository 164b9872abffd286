"""Batched matrix products, with schedules for vector, tiny and large operands."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nbx.ir.builder import Builder
from nbx.ir.index import ZERO, Index, Mask, Point, ceil_div, lanes, ravel, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.scalar import elements, table
from nbx.ir.scalar.elements import Element
from nbx.kernels import cpu_tiles, reduce
from nbx.kernels.access import Access
from nbx.kernels.cpu_tiles import Resident, round_up
from nbx.kernels.folds import Folding
from nbx.kernels.gpu_tiles import tiled_product
from nbx.kernels.memory import (
    Array,
    Computed,
    Scratch,
    Sink,
    Source,
    load_or_zero,
    reindexed,
    store_each,
)
from nbx.kernels.sums import RUN, Span, even_split, sum_products
from nbx.kernels.sweep import TASK_WORK, strips, sweep
from nbx.ops.views import with_axis
from nbx.targets.base import Cpu, Gpu, Machine


@dataclass(frozen=True)
class Matmul:
    """(batches, m, k) times (batches, k, n)."""

    lhs: Source
    rhs: Source
    sink: Sink

    @property
    def dtype(self) -> np.dtype:
        return self.lhs.dtype

    @property
    def sizes(self) -> tuple[int, ...]:
        """batches, m, k and n."""
        return (*self.lhs.shape, self.rhs.shape[2])


def schedule(machine: Machine, lhs: Source, rhs: Source, sink: Sink) -> list[Kernel]:
    *batch, m, k = lhs.shape
    n = rhs.shape[-1]
    if 1 in (m, n) or (m * n <= 16 and k > 2 * RUN):
        return _as_reduction(machine, lhs, rhs, sink)
    if (parts := _parts_of_sum(machine, math.prod(batch) * m * n, k)) > 1:
        return _split_sum(machine, lhs, rhs, sink, parts)
    return [_tiled(machine, lhs, rhs, sink)]


def _tiled(machine: Machine, lhs: Source, rhs: Source, sink: Sink) -> Kernel:
    p = Matmul(*merge_batch_axes(len(lhs.shape) - 2, lhs, rhs, sink))
    _, m, k, n = p.sizes
    if isinstance(machine, Gpu):
        if min(m, n) < 12 or k < 4:
            return _gpu_tiny(machine, p)
        return tiled_product("matmul_tiled", machine, p.lhs, p.rhs, p.sink)
    fits = k * n * p.dtype.itemsize <= machine.l1_bytes // 2
    return (_cpu_small if fits else _cpu_blocked)(machine, p)


def merge_batch_axes(
    rank: int, lhs: Source, rhs: Source, sink: Sink
) -> tuple[Source, Source, Sink]:
    """The same operands and result, with one axis in place of their first `rank`."""
    batch = lhs.shape[:rank]

    def expand(at: Point) -> Point:
        return (*unravel(at[0], batch), *at[1:])

    lhs, rhs = (reindexed(x, (math.prod(batch), *x.shape[rank:]), expand) for x in (lhs, rhs))
    return lhs, rhs, lambda b, at, values: sink(b, expand(at), values)


def _as_reduction(machine: Machine, lhs: Source, rhs: Source, sink: Sink) -> list[Kernel]:
    """With a vector on either side there is no reuse for a tile to win."""

    def term(b: Builder, at: Point, mask: Mask) -> Element:
        *batch, i, j, k = at
        factors = [lhs.load(b, (*batch, i, k), mask), rhs.load(b, (*batch, k, j), mask)]
        return table.evaluate("multiply", factors, lhs.dtype, lhs.dtype)

    shape = (*lhs.shape[:-1], rhs.shape[-1], lhs.shape[-1])
    terms = Computed(shape, lhs.dtype, lhs.cost + rhs.cost + 1, term)
    return reduce.schedule(machine, _summing(terms, sink))


def _summing(terms: Source, sink: Sink) -> Folding:
    return Folding([terms], 1, lambda b, at, x, y: [elements.add(x[0], y[0])], sink)


def _parts_of_sum(machine: Machine, outputs: int, k: int) -> int:
    """A sum is cut up when it is too long to be accurate, or its results too few to share out."""
    wanted = machine.resident_threads * 4 if isinstance(machine, Gpu) else 16 * TASK_WORK
    return max(ceil_div(k, 64 * RUN), min(wanted // outputs, k // (8 * RUN)))


def _split_sum(machine: Machine, lhs: Source, rhs: Source, sink: Sink, parts: int) -> list[Kernel]:
    """A batch of products of shorter operands, and then their sum."""
    k = lhs.shape[-1]
    length = ceil_div(k, parts)

    def cut(source: Source, axis: int) -> Source:
        def element(b: Builder, at: Point, mask: Mask) -> Element:
            part, *rest = at
            rest[axis] += part * length
            inside = within(rest[axis], k) if parts * length > k else ()
            return load_or_zero(b, source, tuple(rest), (*mask, *inside))

        shape = (parts, *with_axis(source.shape, axis, length))
        return Computed(shape, source.dtype, source.cost + (parts * length > k), element)

    rank = len(lhs.shape)
    partials = Array.new((parts, *lhs.shape[:-1], rhs.shape[-1]), lhs.dtype)
    terms = reindexed(partials, (*partials.shape[1:], parts), lambda at: (at[-1], *at[:-1]))
    product = _tiled(machine, cut(lhs, rank - 1), cut(rhs, rank - 2), store_each([partials]))
    return [product, *reduce.schedule(machine, _summing(terms, sink))]


def _rows_times_column(
    b: Builder,
    lhs: Source,
    rows: list[Point],
    rhs: Source,
    before: Point,
    column: Index,
    terms: Span,
) -> list[Element]:
    """A register tile: several rows of `lhs`, times a column or a vector of columns of `rhs`."""

    def factors(at: Point) -> Iterator[tuple[Element, Element]]:
        right = rhs.load(b, (*before, at[0], column))
        return ((lhs.load(b, (*row, at[0])), right) for row in rows)

    return sum_products(b, lhs.dtype, len(rows), column.lanes, [terms], factors)


def _gpu_tiny(gpu: Gpu, p: Matmul) -> Kernel:
    """A thread sums a few rows of one column, so a warp reads and writes adjacent columns."""
    batches, m, k, n = p.sizes
    height = even_split(m, 12 if batches * m * n >= gpu.resident_threads else 1)
    b = Builder()
    for batch, strip, column in sweep(b, gpu, (batches, ceil_div(m, height), n), 1, k):
        rows = [strip * height + i for i in range(height)]
        safe: list[Point] = [(batch, row.clamp(0, m - 1)) for row in rows]
        totals = _rows_times_column(b, p.lhs, safe, p.rhs, (batch,), column, Span(k))
        for row, total in zip(rows, totals, strict=True):
            for _ in b.where(within(row, m)):
                p.sink(b, (batch, row, column), [total])
    return b.finish("matmul_tiny", math.prod(p.sizes))


def _cpu_small(cpu: Cpu, p: Matmul) -> Kernel:
    """For a right operand that fits in L1. Tiles have exact sizes and go straight to the sink.

    An operand is packed only if it is costly or awkward to load, and is loaded more than once.
    """
    batches, m, k, n = p.sizes
    height, width = cpu_tiles.matrix_tile(cpu, p.dtype, m, n)
    awkward = p.rhs.cost or p.dtype.kind == "c" or Access(p.rhs.shape, p.rhs.load).scatter(2)
    left = Scratch((1, height, k), p.dtype) if p.lhs.cost else None
    right = Scratch((1, k, n), p.dtype) if awkward and m > height else None
    terms = Span(k, role=cpu_tiles.role_for(k * height // 2))
    b = Builder()
    resident = Resident(b)

    def strip(batch: Index, top: Index, rows: int) -> None:
        if left:
            cpu_tiles.pack(b, cpu, p.lhs, (batch, top, 0), (1, rows, k), left)
        lines: list[Point] = [(ZERO, Index(i)) if left else (batch, top + i) for i in range(rows)]
        for first, count in strips(b, n, width):
            column = first + lanes(count)
            before = (ZERO if right else batch,)
            totals = _rows_times_column(
                b, left or p.lhs, lines, right or p.rhs, before, column, terms
            )
            for i, total in enumerate(totals):
                p.sink(b, (batch, top + i, column), [total])

    whole, rest = divmod(m, height)
    for batch, number in sweep(b, cpu, (batches, ceil_div(m, height)), 1, height * k * n // 4 + 1):
        if right:
            for _ in resident.unless_holding(batch):
                cpu_tiles.pack(b, cpu, p.rhs, (batch, 0, 0), (1, k, n), right)
        for _ in b.where((whole - 1 - number,)):
            strip(batch, number * height, height)
        for _ in b.where((number - whole,)):
            strip(batch, Index(m - rest), rest)
    return b.finish("matmul_small", math.prod(p.sizes))


def _block_sizes(cpu: Cpu, p: Matmul, height: int, width: int) -> tuple[int, int, int]:
    """A panel of the right block stays in L1, while the left block streams from L2."""
    batches, m, k, n = p.sizes
    itemsize = p.dtype.itemsize
    depth = even_split(k, min(3 * RUN, cpu.l1_bytes // 2 // (width * itemsize)))
    rows = min(m, cpu.l2_bytes // 2 // (depth * itemsize), 256)
    columns = min(n, cpu.l2_bytes // (rows * itemsize))
    while (
        batches * ceil_div(m, rows) * ceil_div(n, columns) < 8
        and rows * columns * k > 256 * TASK_WORK
    ):
        if max(rows, columns) <= 64:
            break
        rows, columns = (
            (ceil_div(rows, 2), columns) if rows > columns else (rows, ceil_div(columns, 2))
        )
    return round_up(even_split(m, rows), height), depth, round_up(even_split(n, columns), width)


def _cpu_blocked(cpu: Cpu, p: Matmul) -> Kernel:
    """A task packs blocks of both operands, and sums whole tiles into a padded block of results."""
    batches, m, k, n = p.sizes
    height, width = cpu_tiles.matrix_tile(cpu, p.dtype, m, n)
    rows, depth, columns = _block_sizes(cpu, p, height, width)
    left = Scratch((1, rows, depth), p.dtype)
    right = Scratch((columns // width, 1, depth, width), p.dtype)
    totals = Scratch((1, rows, columns), p.dtype)
    counts = (batches, ceil_div(n, columns), ceil_div(m, rows))
    b = Builder()
    resident = Resident(b)

    def add_tiles(tall: Index, deep: Index, wide: Index, step: Index) -> None:
        for panel in b.loop((wide + (width - 1)) // width):
            for strip in b.loop((tall + (height - 1)) // height):
                lines: list[Point] = [(ZERO, strip * height + i) for i in range(height)]
                sums = _rows_times_column(
                    b, left, lines, right, (panel, ZERO), lanes(width), Span(deep)
                )
                for line, total in zip(lines, sums, strict=True):
                    at = (*line, panel * width + lanes(width))
                    if step.high:
                        both = elements.add(totals.load(b, at), total)
                        total = elements.select(b.holds((step - 1,)), both, total)
                    totals.store(b, at, total)

    def block(batch: Index, block_column: Index, block_row: Index) -> None:
        top, first = block_row * rows, block_column * columns
        tall, wide = (m - top).clamp(0, rows), (n - first).clamp(0, columns)
        steps = ceil_div(k, depth)
        for step in b.loop(steps):
            start, deep = step * depth, (k - step * depth).clamp(0, depth)
            for _ in resident.unless_holding(
                ravel((batch, block_column, step), (*counts[:2], steps))
            ):
                cpu_tiles.pack_panels(b, cpu, p.rhs, (batch, start, first), (1, deep, wide), right)
            cpu_tiles.pack(b, cpu, p.lhs, (batch, top, start), (1, tall, deep), left)
            add_tiles(tall, deep, wide, step)
        cpu_tiles.unpack(b, cpu, totals, (batch, top, first), (1, tall, wide), p.sink)

    for task in b.tasks(math.prod(counts)):
        block(*unravel(task, counts))
    return b.finish("matmul_blocked", math.prod(p.sizes))
