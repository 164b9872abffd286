"""Batched matrix products."""

import math

from nbx.ir.builder import Builder
from nbx.ir.index import Point, ceil_div, within
from nbx.ir.loops import Kernel
from nbx.kernels.gpu import reduce
from nbx.kernels.gpu.sweep import sweep
from nbx.kernels.gpu.tiles import tiled_product
from nbx.kernels.memory import (
    Sink,
    Source,
)
from nbx.kernels.products import Matmul, as_reduction, rows_times_column, split_sum
from nbx.kernels.sums import RUN, Span, even_split
from nbx.ops.products import Contract
from nbx.targets.base import Gpu


def schedule(gpu: Gpu, op: Contract, lhs: Source, rhs: Source, sink: Sink) -> list[Kernel]:
    *batch, m, k = lhs.shape
    n = rhs.shape[-1]
    if 1 in (m, n) or (m * n <= 16 and k > 2 * RUN):
        return reduce.schedule(gpu, as_reduction(lhs, rhs, sink))
    wanted = 4 * gpu.resident_threads // (math.prod(batch) * m * n)
    if (parts := max(ceil_div(k, 64 * RUN), min(wanted, k // (8 * RUN)))) > 1:
        product, total = split_sum(lhs, rhs, sink, parts)
        return [_tiled(gpu, product), *reduce.schedule(gpu, total)]
    return [_tiled(gpu, Matmul.of(lhs, rhs, sink))]


def _tiled(gpu: Gpu, p: Matmul) -> Kernel:
    _, m, k, n = p.sizes
    if min(m, n) < 12 or k < 4:
        return _tiny(gpu, p)
    return tiled_product("matmul_tiled", gpu, p.lhs, p.rhs, p.sink)


def _tiny(gpu: Gpu, p: Matmul) -> Kernel:
    """A thread sums a few rows of one column, so a warp reads and writes adjacent columns."""
    batches, m, k, n = p.sizes
    height = even_split(m, 12 if batches * m * n >= gpu.resident_threads else 1)
    b = Builder()
    for batch, strip, column in sweep(b, gpu, (batches, ceil_div(m, height), n)):
        rows = [strip * height + i for i in range(height)]
        safe: list[Point] = [(batch, row.clamp(0, m - 1)) for row in rows]
        totals = rows_times_column(b, p.lhs, safe, p.rhs, (batch,), column, Span(k))
        for row, total in zip(rows, totals, strict=True):
            for _ in b.where(within(row, m)):
                p.sink(b, (batch, row, column), [total])
    return b.finish("matmul_tiny", math.prod(p.sizes))
