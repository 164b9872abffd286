"""Batched matrix products: on tiles, or without them where there is too little reuse to gain."""

import math
from collections.abc import Iterator

from nbx.ir.builder import Builder
from nbx.ir.index import Index, Point, ceil_div, lanes, within
from nbx.ir.loops import Kernel
from nbx.ir.scalar.elements import Element
from nbx.kernels.gpu import reduce, vectors
from nbx.kernels.gpu.staging import Operand
from nbx.kernels.gpu.sweep import sweep
from nbx.kernels.gpu.tiles import tiled_product
from nbx.kernels.memory import Sink, Source
from nbx.kernels.products import Matmul, as_reduction
from nbx.kernels.sums import RUN, Span, Tile, even_split
from nbx.ops.products import Contract
from nbx.targets.base import Gpu

# The side of the smallest tile.
_SMALL = 16
# A thread that sums several rows stores them apart, so each must fill whole sectors.
_WIDE_ROW_BYTES = 64
_MOST_SUM_BYTES, _MOST_UNROLLED = 160, 512


def schedule(gpu: Gpu, op: Contract, lhs: Source, rhs: Source, sink: Sink) -> list[Kernel]:
    p = Matmul.of(lhs, rhs, sink)
    batches, m, k, n = p.sizes
    if 1 in (m, n) or (m * n <= _SMALL and k > RUN):
        return reduce.schedule(gpu, as_reduction(lhs, rhs, sink))
    if k < 4 or (min(m, n) <= _SMALL and k <= _SMALL) or (min(m, n) < _SMALL // 2 and k <= RUN):
        return [_tiny(gpu, p)]
    rows = Operand(p.lhs, (batches, m, k), lambda at: (at, ()))
    columns = Operand(p.rhs, (batches, n, k), lambda at: ((at[0], at[2], at[1]), ()))
    return tiled_product("matmul_tiled", gpu, op.precision, rows, columns, p.sink)


def _tiny(gpu: Gpu, p: Matmul) -> Kernel:
    """A thread sums a vector of columns, in a few rows. Its neighbours share loads in the cache."""
    batches, m, k, n = p.sizes
    most = min(4, vectors.widest(p.dtype))
    width, chunk = math.gcd(n, most), math.gcd(k, most)
    height = _height(gpu, p, width)
    strips = ceil_div(m, height)
    span = Span(k // chunk, role="unrolled" if k * height * width <= _MOST_UNROLLED else "serial")
    b = Builder()

    def emit(batch: Index, rows: list[Index], column: Index) -> None:
        def step(tile: Tile, at: Point) -> None:
            terms = at[0] * chunk + lanes(chunk)
            left = [p.lhs.load(b, (batch, row.clamp(0, m - 1), terms)) for row in rows]
            for term in range(chunk):
                right = p.rhs.load(b, (batch, at[0] * chunk + term, column))
                tile.add_products(_times(left, term, right))

        tile = Tile(b, p.dtype, height, width)
        tile.accumulate([span], step, chunk)
        for row, total in zip(rows, tile.get(), strict=True):
            for _ in b.where(within(row, m)):
                p.sink(b, (batch, row, column), [total])

    for batch, strip, vector in sweep(b, gpu, (batches, strips, n // width)):
        emit(batch, [strip + i * strips for i in range(height)], vector * width + lanes(width))
    return b.finish("matmul_tiny", math.prod(p.sizes))


def _times(left: list[Element], term: int, right: Element) -> Iterator[tuple[Element, Element]]:
    return ((vectors.lane(x, term), right) for x in left)


def _height(gpu: Gpu, p: Matmul, width: int) -> int:
    """As many rows for each thread as the registers hold, while there are threads enough."""
    batches, m, _, n = p.sizes
    if n * p.dtype.itemsize < _WIDE_ROW_BYTES:
        return 1
    spare = 4 * batches * m * n // (width * gpu.resident_threads)
    return even_split(m, min(spare, _MOST_SUM_BYTES // (width * max(4, p.dtype.itemsize))))
