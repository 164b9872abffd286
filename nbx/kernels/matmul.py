"""Batched matrix products, with schedules for vector, tiny and large operands."""

import math

from nbx.ir.builder import Builder
from nbx.ir.index import ZERO, Index, Point, ceil_div, lanes, ravel, unravel
from nbx.ir.loops import Kernel
from nbx.ir.scalar import elements
from nbx.kernels import cpu_tiles, reduce
from nbx.kernels.access import Access
from nbx.kernels.cpu_tiles import Resident, round_up
from nbx.kernels.gpu import matmul as gpu_matmul
from nbx.kernels.memory import (
    Scratch,
    Sink,
    Source,
)
from nbx.kernels.products import Matmul, as_reduction, rows_times_column, split_sum
from nbx.kernels.sums import RUN, Span, even_split
from nbx.kernels.sweep import TASK_WORK, strips, sweep
from nbx.ops.products import Contract
from nbx.targets.base import Cpu, Gpu, Machine


def schedule(machine: Machine, op: Contract, lhs: Source, rhs: Source, sink: Sink) -> list[Kernel]:
    if isinstance(machine, Gpu):
        return gpu_matmul.schedule(machine, op, lhs, rhs, sink)
    *batch, m, k = lhs.shape
    n = rhs.shape[-1]
    if 1 in (m, n) or (m * n <= 16 and k > 2 * RUN):
        return reduce.schedule(machine, as_reduction(lhs, rhs, sink))
    if (parts := _parts_of_sum(math.prod(batch) * m * n, k)) > 1:
        product, total = split_sum(lhs, rhs, sink, parts)
        return [_tiled(machine, product), *reduce.schedule(machine, total)]
    return [_tiled(machine, Matmul.of(lhs, rhs, sink))]


def _tiled(cpu: Cpu, p: Matmul) -> Kernel:
    _, _, k, n = p.sizes
    fits = k * n * p.dtype.itemsize <= cpu.l1_bytes // 2
    return (_cpu_small if fits else _cpu_blocked)(cpu, p)


def _parts_of_sum(outputs: int, k: int) -> int:
    """A sum is cut up when it is too long to be accurate, or its results too few to share out."""
    return max(ceil_div(k, 64 * RUN), min(16 * TASK_WORK // outputs, k // (8 * RUN)))


def _cpu_small(cpu: Cpu, p: Matmul) -> Kernel:
    """For a right operand that fits in L1. Tiles have exact sizes and go straight to the sink.

    An operand is packed only if it is costly or awkward to load, and is loaded more than once.
    """
    batches, m, k, n = p.sizes
    height, width = cpu_tiles.matrix_tile(cpu, p.dtype, m, n)
    access = Access(p.rhs.shape, p.rhs.load)
    # Rows that lie whole kilobytes apart, as a block's may, compete for the same few sets of L1.
    clash = k > 8 and any(s and s * p.dtype.itemsize % 1024 == 0 for s in access.strides(1))
    awkward = p.rhs.cost or p.dtype.kind == "c" or access.scatter(2) or clash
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
            totals = rows_times_column(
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
                sums = rows_times_column(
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
