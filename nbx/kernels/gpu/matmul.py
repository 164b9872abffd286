"""Batched matrix products: on tiles, or without them where there is too little reuse to gain."""

import math

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.index import Point, lanes, within
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, even_split
from nbx.kernels.common.lane_team import Team
from nbx.kernels.common.matmul_problem import Matmul
from nbx.kernels.common.sources import store_each
from nbx.kernels.common.sums import Span, Tile
from nbx.kernels.gpu import thread_rows, vectors
from nbx.kernels.gpu.row_tiles import RowBlock, RowTile, is_scattered
from nbx.kernels.gpu.sweep import sweep
from nbx.kernels.gpu.tile_loads import Operand
from nbx.kernels.gpu.tiles import tiled_product
from nbx.ops.products import Contract
from nbx.targets.base import Gpu

# A thread that sums several rows stores them apart, so each must fill whole sectors.
_WIDE_ROW_BYTES = 64
_MOST_SUM_BYTES, _MOST_UNROLLED = 160, 512


def tiny(gpu: Gpu, p: Matmul) -> Kernel:
    return _by_threads(p) if _suits_a_thread(gpu, p) else _in_strips(gpu, p)


def tiled(gpu: Gpu, op: Contract, p: Matmul) -> list[Kernel]:
    batches, m, k, n = p.sizes
    rows = Operand(p.lhs, (batches, m, k), lambda at: (at, ()))
    columns = Operand(p.rhs, (batches, n, k), lambda at: ((at[0], at[2], at[1]), ()))
    return tiled_product("matmul_tiled", gpu, op.precision, rows, columns, p.sink)


def _in_strips(gpu: Gpu, p: Matmul) -> Kernel:
    b, strips = Builder(), Strips.of(p, gpu.resident_threads // 4)
    for at in sweep(b, gpu, strips.counts):
        strips.emit(b, at)
    return b.finish("matmul_tiny", math.prod(p.sizes))


def _suits_a_thread(gpu: Gpu, p: Matmul) -> bool:
    """Whether there are very many products, so small that strips would not fill their sectors."""
    batches, m, k, n = p.sizes
    fits = (m * k + k * n + m * n) * p.dtype.itemsize <= thread_rows.ROOM
    is_many = batches >= gpu.resident_threads // 4
    return fits and is_many and is_scattered(p.lhs, 1) and is_scattered(p.rhs, 1)


def _by_threads(p: Matmul) -> Kernel:
    """A thread for each product, whose factors and result pass through shared memory."""
    b, (batches, m, k, n), size = Builder(), p.sizes, thread_rows.THREADS
    for block in RowBlock.grid(b, (batches,), size, size):
        tiles = [RowTile(block, shape, p.dtype) for shape in [(m, k), (k, n), (m, n)]]
        lhs, rhs, result = (tile.row(block.thread, tile.shape) for tile in tiles)
        tiles[0].read(b, p.lhs)
        tiles[1].read(b, p.rhs)
        b.barrier()
        for _ in b.where(block.has(block.thread)):
            b.splice(Team().matmul(lhs, rhs, store_each([result])).body)
        b.barrier()
        for at, value in tiles[2].contents(b):
            p.sink(b, at, [value])
    return b.finish("matmul_tiny", math.prod(p.sizes))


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
                tile.add_products((vectors.lane(x, term), right) for x in left)

        is_short = k * self.height * self.width <= _MOST_UNROLLED
        tile = Tile(b, p.dtype, self.height, self.width)
        tile.accumulate([Span(k // chunk, role="unrolled" if is_short else "serial")], step, chunk)
        for row, total in zip(rows, tile.get(), strict=True):
            for _ in b.where(within(row, m)):
                p.sink(b, (batch, row, column), [total])
