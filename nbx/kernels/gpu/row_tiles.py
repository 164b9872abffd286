"""Moves rows between global and shared memory, for threads that each work on a row of their own.

Such threads would touch a different sector each. A block moves its rows together instead, with
adjacent threads on adjacent elements.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Index, Mask, Point, ravel, unravel, within
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar.elements import Element, part_dtypes
from nbx.kernels.common.sources import Part, Place, Scratch, Source
from nbx.kernels.gpu import vectors
from nbx.targets.gpu.instructions import BANK_ROW, WIDEST

_WORD = 4


@dataclass(frozen=True)
class RowBlock:
    """A block of `threads` has `size` of the `rows`, from number `first`, if they exist."""

    rows: Shape
    first: Index
    size: int
    thread: Index
    threads: int

    @staticmethod
    def grid(b: Builder, rows: Shape, size: int, threads: int) -> Iterator["RowBlock"]:
        for number, thread in b.grid(ceil_div(math.prod(rows), size), threads):
            yield RowBlock(rows, number * size, size, thread, threads)

    def has(self, row: Index) -> Mask:
        return (*within(row, self.size), *within(self.first + row, math.prod(self.rows)))

    def position(self, row: Index) -> Point:
        return unravel(self.first + row, self.rows)


def is_scattered(whole: Source, rank: int) -> bool:
    """Whether the rows, along the first `rank` axes, lie too far apart for a thread to have one."""
    nbytes = math.prod(whole.shape[rank:]) * whole.dtype.itemsize
    if whole.dtype.itemsize < _WORD or WIDEST % max(1, nbytes) == 0:
        return False
    spreads = [*map(partial(vectors.spread, whole.shape, whole.load), range(len(whole.shape)))]
    return min(spreads[rank:], default=math.inf) < min(spreads[:rank])


class RowTile:
    """Shared memory for a window of `length` adjacent elements in each of a block's rows.

    A gap follows every few rows, so that threads on one row or on many meet no bank conflicts.
    """

    def __init__(
        self, block: RowBlock, shape: Shape, dtype: np.dtype, length: int | None = None
    ) -> None:
        self.block, self.shape, self.length = block, shape, length or math.prod(shape)
        banks = BANK_ROW // max(_WORD, part_dtypes(dtype)[0].itemsize)
        self._period, self._count = math.lcm(self.length, banks), block.size * self.length
        self._memory = Scratch((self._count + self._count // self._period,), dtype)

    @staticmethod
    def of(block: RowBlock, whole: Source, length: int | None = None) -> "RowTile":
        return RowTile(block, whole.shape[len(block.rows) :], whole.dtype, length)

    def row(self, row: Index, shape: Shape | None = None) -> Place:
        """One row's window, which is flat unless it is given a shape."""
        sizes = (self.length,) if shape is None else shape
        start = row * self.length + row // (self._period // self.length)
        return Part(self._memory, sizes, lambda at: (start + ravel(at, sizes),))

    def read(self, b: Builder, whole: Source, start: Index = ZERO) -> None:
        """Fill it from element `start` of each row. All the loads are under way together."""
        shares = list(self._shares(start))
        values = [whole.load(b, at, mask) for _, at, mask in shares]
        for (slot, _, mask), value in zip(shares, values, strict=True):
            for _ in b.where(mask):
                self._memory.store(b, (slot,), value)

    def contents(self, b: Builder, start: Index = ZERO) -> Iterator[tuple[Point, Element]]:
        """This thread's share of the elements, each with its position in the whole."""
        for slot, at, mask in self._shares(start):
            for _ in b.where(mask):
                yield at, self._memory.load(b, (slot,))

    def write(self, b: Builder, whole: Place, start: Index = ZERO) -> None:
        for at, value in self.contents(b, start):
            whole.store(b, at, value)

    def _shares(self, start: Index) -> Iterator[tuple[Index, Point, Mask]]:
        """This thread's elements: where each is in the tile and in the whole, and if it exists."""
        block = self.block
        for first in range(0, self._count, block.threads):
            number = first + block.thread
            row, offset = divmod(number, self.length)
            at = (*block.position(row), *unravel(start + offset, self.shape))
            mask = (*block.has(row), *within(start + offset, math.prod(self.shape)))
            yield number + number // self._period, at, mask
