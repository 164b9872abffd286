"""Batched matrix products: on tiles, or without them where there is too little reuse to gain."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nbx.ir.builder import Builder
from nbx.ir.index import Index, Point, lanes, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, even_split
from nbx.ir.scalar.elements import Element
from nbx.kernels.gpu import reduce, vectors
from nbx.kernels.gpu.row_tiles import RowBlock, RowTile, is_scattered
from nbx.kernels.gpu.staging import Operand
from nbx.kernels.gpu.sweep import BLOCK, sweep
from nbx.kernels.gpu.tiles import tiled_product
from nbx.kernels.memory import Sink, Source, reindexed
from nbx.kernels.products import Matmul, as_reduction
from nbx.kernels.sums import RUN, Span, Tile
from nbx.ops.products import Contract
from nbx.targets.base import Gpu

# The side of the smallest tile.
_SMALL = 16
# A thread that sums several rows stores them apart, so each must fill whole sectors.
_WIDE_ROW_BYTES = 64
_MOST_SUM_BYTES, _MOST_UNROLLED = 160, 512
_MOST_STAGED_THREADS, _MOST_STAGED_BYTES = 16, 128


def schedule(gpu: Gpu, op: Contract, lhs: Source, rhs: Source, sink: Sink) -> list[Kernel]:
    p = Matmul.of(lhs, rhs, sink)
    batches, m, k, n = p.sizes
    if 1 in (m, n) or (m * n <= _SMALL and k > RUN):
        return reduce.schedule(gpu, as_reduction(lhs, rhs, sink))
    if k < 4 or (min(m, n) < _SMALL and k <= _SMALL) or (min(m, n) < _SMALL // 2 and k <= RUN):
        return [_tiny(gpu, p)]
    rows = Operand(p.lhs, (batches, m, k), lambda at: (at, ()))
    columns = Operand(p.rhs, (batches, n, k), lambda at: ((at[0], at[2], at[1]), ()))
    return tiled_product("matmul_tiled", gpu, op.precision, rows, columns, p.sink)


def _tiny(gpu: Gpu, p: Matmul) -> Kernel:
    b, strips = Builder(), Strips.of(p, gpu.resident_threads // 4)
    if _is_worth_staging(strips):
        _staged(b, gpu, strips)
    else:
        for at in sweep(b, gpu, strips.counts):
            strips.emit(b, at)
    return b.finish("matmul_tiny", math.prod(p.sizes))


def _is_worth_staging(strips: "Strips") -> bool:
    """Whether a warp has several products, whose rows are too short to fill their sectors."""
    p, (_, m, k, n) = strips.p, strips.p.sizes
    threads, nbytes = math.prod(strips.counts[1:]), (m + n) * k * p.dtype.itemsize
    is_small = threads <= _MOST_STAGED_THREADS and nbytes <= threads * _MOST_STAGED_BYTES
    return is_small and is_scattered(p.lhs, 1) and is_scattered(p.rhs, 1)


def _staged(b: Builder, gpu: Gpu, strips: "Strips") -> None:
    p, (batches, *each) = strips.p, strips.counts
    for block in RowBlock.grid(b, (batches,), BLOCK // math.prod(each), BLOCK):
        row, *at = unravel(block.thread, (BLOCK, *each))
        lhs, rhs = (_through_shared(b, block, x, row) for x in (p.lhs, p.rhs))
        b.barrier()
        for _ in b.where(block.has(row)):
            replace(strips, p=Matmul(lhs, rhs, p.sink)).emit(b, (block.first + row, *at))


def _through_shared(b: Builder, block: RowBlock, x: Source, row: Index) -> Source:
    """The same source, for a thread that reads only the batch that is this row of the block."""
    tile = RowTile.of(block, x)
    tile.read(b, x)
    return reindexed(tile.row(row, x.shape[1:]), x.shape, lambda at: at[1:])


@dataclass(frozen=True)
class Strips:
    """A thread sums `width` columns in `height` rows. Its neighbours share loads in the cache."""

    p: Matmul
    height: int
    width: int

    @staticmethod
    def of(p: Matmul, threads: int) -> "Strips":
        """As many rows for each thread as the registers hold, while so many `threads` have work."""
        batches, m, _, n = p.sizes
        width = math.gcd(n, 4, vectors.widest(p.dtype))
        if n * p.dtype.itemsize < _WIDE_ROW_BYTES:
            return Strips(p, 1, width)
        spare = ceil_div(batches * m * n, width * threads)
        most = _MOST_SUM_BYTES // (width * max(4, p.dtype.itemsize))
        return Strips(p, even_split(m, min(spare + spare // 4, most)), width)

    @property
    def counts(self) -> tuple[int, int, int]:
        batches, m, _, n = self.p.sizes
        return batches, ceil_div(m, self.height), n // self.width

    def emit(self, b: Builder, at: Point) -> None:
        p, (batch, strip, vector), (_, m, k, _) = self.p, at, self.p.sizes
        rows = [strip + i * self.counts[1] for i in range(self.height)]
        column = vector * self.width + lanes(self.width)
        chunk = math.gcd(k, 4, vectors.widest(p.dtype))

        def step(tile: Tile, at: Point) -> None:
            terms = at[0] * chunk + lanes(chunk)
            left = [p.lhs.load(b, (batch, row.clamp(0, m - 1), terms)) for row in rows]
            for term in range(chunk):
                right = p.rhs.load(b, (batch, at[0] * chunk + term, column))
                tile.add_products(_times(left, term, right))

        is_short = k * self.height * self.width <= _MOST_UNROLLED
        tile = Tile(b, p.dtype, self.height, self.width)
        tile.accumulate([Span(k // chunk, role="unrolled" if is_short else "serial")], step, chunk)
        for row, total in zip(rows, tile.get(), strict=True):
            for _ in b.where(within(row, m)):
                p.sink(b, (batch, row, column), [total])


def _times(left: list[Element], term: int, right: Element) -> Iterator[tuple[Element, Element]]:
    return ((vectors.lane(x, term), right) for x in left)
