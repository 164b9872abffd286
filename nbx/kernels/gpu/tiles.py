"""The GPU's matrix product: a block stages tiles in shared memory, and a thread sums in registers.

Convolution uses it too, with a left operand that gathers patches as it is loaded.
"""

import math

from nbx.ir.builder import Builder
from nbx.ir.index import Index, Point, ceil_div, unravel, within
from nbx.ir.loops import Kernel
from nbx.kernels.access import Access
from nbx.kernels.gpu.sweep import BLOCK
from nbx.kernels.memory import Scratch, Sink, Source, load_or_zero, reindexed
from nbx.kernels.sums import Span, Tile
from nbx.targets.base import Gpu

_SIDE = math.isqrt(BLOCK)
"""A block's threads form a square."""


def tiled_product(name: str, gpu: Gpu, lhs: Source, rhs: Source, sink: Sink) -> Kernel:
    """(batch, M, K) times (batch, K, N)."""
    (batches, m, k), n, dtype = lhs.shape, rhs.shape[2], lhs.dtype
    height, width = _register_tile(gpu, batches, m, n, dtype.itemsize)
    depth = min(k, 8 if dtype.itemsize > 8 else 16)
    left = _Stage(lhs, height * _SIDE, depth)
    right = _Stage(
        reindexed(rhs, (batches, n, k), lambda at: (at[0], at[2], at[1])), width * _SIDE, depth
    )
    blocks = (batches, ceil_div(m, left.lines), ceil_div(n, right.lines))
    b = Builder()

    def emit(block: Index, thread: Index) -> None:
        batch, block_row, block_column = unravel(block, blocks)
        top, first = block_row * left.lines, block_column * right.lines
        # Interleaving a thread's rows and columns keeps a warp's accesses adjacent.
        y, x = divmod(thread, _SIDE)
        cells = [(y + _SIDE * i, x + _SIDE * j) for i in range(height) for j in range(width)]

        def step(tile: Tile, at: Point) -> None:
            left.fill(b, thread, batch, top, at[0] * depth)
            right.fill(b, thread, batch, first, at[0] * depth)
            b.barrier()
            for d in b.loop(depth, role="unrolled"):
                tile.add_products(
                    (left.shared.load(b, (d, i)), right.shared.load(b, (d, j))) for i, j in cells
                )
            b.barrier()

        tile = Tile(b, dtype, len(cells))
        tile.accumulate([Span(ceil_div(k, depth))], step, terms=depth)
        for (i, j), total in zip(cells, tile.get(), strict=True):
            for _ in b.where((*within(top + i, m), *within(first + j, n))):
                sink(b, (batch, top + i, first + j), [total])

    for block, thread in b.grid(math.prod(blocks), BLOCK):
        emit(block, thread)
    return b.finish(name, batches * m * n * k)


def _register_tile(gpu: Gpu, batches: int, m: int, n: int, itemsize: int) -> tuple[int, int]:
    """As large as the registers and the matrix allow, while there are blocks enough."""
    tile = [min(4, ceil_div(m, _SIDE)), min(2 if itemsize > 8 else 4, ceil_div(n, _SIDE))]
    if itemsize <= 4 and tile[0] == 4 and batches * m * n >= 32 * gpu.resident_threads // 4:
        tile[0] = 8
    return tile[0], tile[1]


class _Stage:
    """The shared copy of `lines` lines and `depth` terms of a (batch, lines, K) operand."""

    def __init__(self, source: Source, lines: int, depth: int) -> None:
        self.source, self.lines, self.depth = source, lines, depth
        access = Access(source.shape, source.load)
        self.along_depth = access.scatter(2) <= access.scatter(1)
        # The odd pitch spreads a transposing write over the banks.
        self.shared = Scratch((depth, lines + 1), source.dtype)

    def fill(self, b: Builder, thread: Index, batch: Index, line0: Index, term0: Index) -> None:
        """Adjacent threads load adjacent elements. Beyond the operand's edges the tile is zero."""
        _, lines, terms = self.source.shape
        size = self.lines * self.depth
        for turn in b.loop(ceil_div(size, BLOCK), role="unrolled"):
            slot = turn * BLOCK + thread
            if self.along_depth:
                line, term = unravel(slot, (self.lines, self.depth))
            else:
                term, line = unravel(slot, (self.depth, self.lines))
            for _ in b.where(within(slot, size)):
                inside = (*within(line0 + line, lines), *within(term0 + term, terms))
                value = load_or_zero(b, self.source, (batch, line0 + line, term0 + term), inside)
                self.shared.store(b, (term, line), value)
