"""Gives each thread a row of a larger kernel, and keeps its accesses to that row coalesced.

Short rows pass through shared memory whole. Long ones that a loop scans or stacks pass through a
few steps at a time.
"""

import math
from collections.abc import Iterator, Sequence
from typing import cast

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Index, within
from nbx.ir.rounding import ceil_div, floor_power_of_two, round_up
from nbx.kernels.common.sources import Part, Place, Source, row_of
from nbx.kernels.gpu.row_tiles import RowBlock, RowTile, is_scattered
from nbx.targets.base import Gpu

THREADS = 64
ROOM = 512
"""A thread's bytes of shared memory, for its whole rows and its chunks together."""

_CHUNK_BYTES = 256

Tiles = dict[int, tuple[RowTile, Source]]
"""For those of some arrays that are staged, by their number: the tile, and all of the rows."""


def blocks(b: Builder, gpu: Gpu, rows: Shape) -> Iterator["ThreadRows"]:
    threads = min(THREADS, round_up(math.prod(rows), gpu.warp))
    return map(ThreadRows, RowBlock.grid(b, rows, threads, threads))


class _LongRow(Part):
    """A thread's row of `whole`, which would be staged if there were room."""


class ThreadRows:
    """A thread that is not `live` has no row, and only helps to move those of the others."""

    def __init__(self, block: RowBlock) -> None:
        self.block, self.live, self._room = block, block.has(block.thread), ROOM

    def rows(
        self, b: Builder, operands: Sequence[Source], results: Sequence[Place]
    ) -> Iterator[tuple[list[Place], list[Place]]]:
        """This thread's row of each, for the code that works on them."""
        (inputs, reads), (outputs, writes) = map(self._rows, (operands, results))
        for _ in _between_copies(b, reads, writes, ZERO):
            yield inputs, outputs

    def _rows(self, arrays: Sequence[Source]) -> tuple[list[Place], Tiles]:
        block, rank, tiles = self.block, len(self.block.rows), Tiles()
        own = block.position(block.thread)
        rows = [row_of(whole, own) for whole in arrays]
        for number, (row, whole) in enumerate(zip(rows, arrays, strict=True)):
            if math.prod(block.rows) == 1 or not is_scattered(whole, rank):
                continue
            if _nbytes(row) > self._room:
                rows[number] = _LongRow(cast(Place, whole), row.shape, lambda at: (*own, *at))
                continue
            self._room -= _nbytes(row)
            tiles[number] = (tile := RowTile.of(block, whole)), whole
            rows[number] = tile.row(block.thread, row.shape)
        return rows, tiles

    def chunks(
        self, steps: int, scanned: Sequence[Source], stacks: Sequence[Place]
    ) -> "Chunks | None":
        """For a loop that every thread runs to its end, if any of these rows is worth staging."""
        long = [
            {n: x for n, x in enumerate(rows) if isinstance(x, _LongRow) and x.shape[0] == steps}
            for rows in (scanned, stacks)
        ]
        step_bytes = sum(_nbytes(x) for rows in long for x in rows.values()) // steps
        if not 0 < step_bytes <= self._room:
            return None
        size = floor_power_of_two(min(steps, max(1, min(self._room, _CHUNK_BYTES) // step_bytes)))
        self._room -= size * step_bytes

        def tile(row: _LongRow) -> tuple[RowTile, Source]:
            return RowTile.of(self.block, row.whole, size * math.prod(row.shape[1:])), row.whole

        reads, writes = ({n: tile(x) for n, x in rows.items()} for rows in long)
        return Chunks(self, steps, size, (scanned, reads), (stacks, writes))


@dataclass(frozen=True)
class Chunks:
    """A loop of `count` steps, taken `size` at a time."""

    rows: ThreadRows
    count: int
    size: int
    scanned: tuple[Sequence[Source], Tiles]
    stacks: tuple[Sequence[Source], Tiles]

    def steps(self, b: Builder) -> Iterator[tuple[Index, list[Place], list[Place]]]:
        """The step's number, and its element of each scanned operand and of each stack.

        Before and after the loop a thread may use its own rows, which others move meanwhile.
        """
        b.barrier()
        for chunk in b.loop(ceil_div(self.count, self.size)):
            for _ in _between_copies(b, self.scanned[1], self.stacks[1], chunk):
                for offset in b.loop(self.size):
                    step = chunk * self.size + offset
                    for _ in b.where((*self.rows.live, *within(step, self.count))):
                        sides = (self._at(*x, step, offset) for x in (self.scanned, self.stacks))
                        yield step, next(sides), next(sides)
        b.barrier()

    def _at(self, rows: Sequence[Source], tiles: Tiles, step: Index, offset: Index) -> list[Place]:
        def element(number: int, row: Source) -> Place:
            if number not in tiles:
                return row_of(row, (step,))
            window = tiles[number][0].row(self.rows.block.thread, (self.size, *row.shape[1:]))
            return row_of(window, (offset,))

        return [element(*pair) for pair in enumerate(rows)]


def _between_copies(b: Builder, reads: Tiles, writes: Tiles, window: Index) -> Iterator[None]:
    """The two barriers also keep each window's copies clear of the work on its neighbours."""
    for tile, whole in reads.values():
        tile.read(b, whole, window * tile.length)
    if reads or (writes and window.high):
        b.barrier()
    yield
    if writes or (reads and window.high):
        b.barrier()
    for tile, whole in writes.values():
        tile.write(b, cast(Place, whole), window * tile.length)


def _nbytes(x: Source) -> int:
    return math.prod(x.shape) * x.dtype.itemsize
