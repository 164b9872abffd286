"""Brings tiles of a product's operands from global memory to shared memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.internals.typing import T
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Index, Mask, Point, Var, lanes, ravel, within
from nbx.ir.loops import Buffer
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar.elements import Element, part_dtypes, parts, partwise
from nbx.kernels.common.sources import Array, Source, load_or_zero
from nbx.kernels.gpu import vectors
from nbx.kernels.gpu.masks import all_hold
from nbx.kernels.gpu.tiling import Feed
from nbx.targets.base import Gpu
from nbx.targets.gpu.alignment import aligned_run, same
from nbx.targets.gpu.instructions import BANK_ROW, COPY

_SMALLEST_COPY = 4


@dataclass(frozen=True)
class Operand:
    """A source seen as (batches, lines, terms). A line is a row on the left, a column on the right.

    `locate` gives a position in the source, and a mask without which the element is zero.
    """

    source: Source
    shape: Shape
    locate: Callable[[Point], tuple[Point, Mask]]
    overlaps: bool = False
    """Whether lines share elements, as a convolution's patches do."""

    def load(self, b: Builder, at: Point, mask: Mask = ()) -> Element:
        point, inside = self.locate(at)
        width = max(index.lanes for index in at)
        return load_or_zero(b, self.source, point, vectors.uniform((*mask, *inside), width))

    def stored_at(self, at: Point, dtype: np.dtype) -> tuple[Buffer, Index] | None:
        """Where an element lies in memory as `dtype`, if no work is fused into it."""
        b = Builder()
        value, count = self.source.load(b, self.locate(at)[0]), len(part_dtypes(dtype))
        if len(b.addresses) != count:
            return None
        buffer, address = b.addresses[0]
        array = Array.new((buffer.size // count,), dtype)
        if buffer.dtype != array.buffer.dtype:
            return None
        plain = replace(array, buffer=buffer).load(b, (address // count,))
        is_plain = len(parts(value)) == count and all(map(same, parts(value), parts(plain)))
        return (buffer, address) if is_plain else None

    def feed(self, gpu: Gpu, dtype: np.dtype) -> Feed:
        """How to move this operand into tiles of `dtype`."""
        axis = min((2, 1), key=partial(vectors.spread, self.shape, self.load))
        width = vectors.vector_width(self.shape, self.load, axis, vectors.widest(dtype))
        at = [Index.of(Var(size)) for size in self.shape]
        step = Var(width)
        at[axis] = Index.of(Var(self.shape[axis] // width)) * width + Index.of(step)
        place, count = self.stored_at(tuple(at), dtype), len(part_dtypes(dtype))
        is_plain = (
            place is not None
            and (width == 1 or place[1].stride(step) == count)
            and aligned_run(place[0], place[1].without(step), width * count) == width * count
            and not any(step in (x // width).variables() for x in self.locate(tuple(at))[1])
        )
        can_copy = COPY in gpu.instructions and width * dtype.itemsize >= _SMALLEST_COPY
        return Feed(axis == 2, width, is_plain, is_plain and can_copy, self.overlaps)


class Stage:
    """A ring of `slots` shared tiles, each of `lines` lines and `depth` terms.

    A tile's rows lie as they do in global memory, so nothing is transposed on the way in. Each
    row is swizzled: rotated by whole chunks, so that a column of chunks meets every bank.
    """

    def __init__(
        self, operand: Operand, feed: Feed, dtype: np.dtype, shape: Shape, chunk_bytes: int
    ) -> None:
        self.operand, self.feed = operand, feed
        slots, self.lines, self.depth = shape
        array = Array.new((slots, *self._laid_out(self.lines, self.depth)), dtype)
        self.shared = replace(array, buffer=replace(array.buffer, local=True))
        self.chunk_bytes = chunk_bytes

    def _laid_out(self, line: T, term: T) -> tuple[T, T]:
        """As a row and a column. It is its own inverse."""
        return (line, term) if self.feed.along_terms else (term, line)

    def _point(self, slot: Index, line: Index, term: Index) -> Point:
        row, column = self._laid_out(line, term)
        size, banked = self.chunk_bytes // self.shared.dtype.itemsize, BANK_ROW // self.chunk_bytes
        span = max(1, min(self.shared.shape[2] // size, banked))
        chunk, rest = divmod(column, size)
        rotated = chunk // span * span + (chunk + row // (banked // span)) % span
        return slot, row, rotated * size + rest

    def place(self, slot: Index, line: Index, term: Index) -> tuple[Buffer, Index]:
        address = ravel(self._point(slot, line, term), self.shared.shape)
        return self.shared.buffer, address * len(part_dtypes(self.shared.dtype))

    def load(self, b: Builder, slot: Index, line: Index, term: Index) -> Element:
        return self.shared.load(b, self._point(slot, line, term))

    def fetch(
        self, b: Builder, thread: Index, threads: int, origin: Point, mask: Mask, slot: Index
    ) -> Callable[[], None]:
        """Start to fill a slot with the tile at `origin`. Past the operand's edges it is zero.

        What passes through registers is stored by the function that this returns, so that the
        loads can be under way while the caller works.
        """
        _, rows, columns = self.shared.shape
        width, stores = self.feed.width, []
        count = rows * columns // width
        for turn in range(ceil_div(count, threads)):
            row, column = divmod(thread + turn * threads, columns // width)
            line, term = self._laid_out(row, column * width)
            at = (origin[0], origin[1] + line, origin[2] + term)
            needed = within(thread + turn * threads, count)
            inside = (*mask, *within(at[1], self.operand.shape[1]))
            inside += within(at[2], self.operand.shape[2])
            if self.feed.is_asynchronous:
                for _ in b.where(needed):
                    self._copy(b, at, inside, (slot, line, term))
            else:
                move = self._move_bits if self.feed.is_plain else self._compute
                stores.append((needed, move(b, at, (*needed, *inside), (slot, line, term))))

        def finish() -> None:
            for needed, store in stores:
                for _ in b.where(needed):
                    store()

        return finish

    def _source(self, at: Point, mask: Mask) -> tuple[Buffer, Index, Mask]:
        place = self.operand.stored_at(at, self.shared.dtype)
        assert place
        return *place, (*mask, *self.operand.locate(at)[1])

    def _copy(self, b: Builder, at: Point, mask: Mask, to: Point) -> None:
        buffer, address, mask = self._source(at, mask)
        size = expr.const(self.feed.width * self.shared.dtype.itemsize, np.int32)
        operands = [size, expr.const(self.feed.overlaps, bool), all_hold(mask)]
        b.instruction(COPY, [], operands, [self.place(*to), (buffer, address)])

    def _move_bits(self, b: Builder, at: Point, mask: Mask, to: Point) -> Callable[[], None]:
        buffer, address, mask = self._source(at, mask)
        run = lanes(self.feed.width * len(part_dtypes(self.shared.dtype)))
        bits = expr.where(b.holds(mask), b.load(buffer, address + run, mask), 0)
        shared, start = self.place(*to)
        return lambda: b.store(shared, start + run, bits)

    def _compute(self, b: Builder, at: Point, mask: Mask, to: Point) -> Callable[[], None]:
        line, term = self._laid_out(ZERO, lanes(self.feed.width))
        value = self.operand.load(b, (at[0], at[1] + line, at[2] + term), mask)
        value = partwise(lambda part: part.to(part_dtypes(self.shared.dtype)[0]), value)
        return lambda: self.shared.store(b, self._point(to[0], to[1] + line, to[2] + term), value)
