"""What every schedule of a matrix product shares."""

import math

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.index import Mask, Point, unravel, within
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar import elements, table
from nbx.ir.scalar.elements import Element
from nbx.kernels.common.folding import Folding
from nbx.kernels.common.sources import (
    Array,
    Computed,
    Sink,
    Source,
    load_or_zero,
    parts_last,
    reindexed,
    store_each,
)
from nbx.ops.views import with_axis


@dataclass(frozen=True)
class Matmul:
    """(batches, m, k) times (batches, k, n)."""

    lhs: Source
    rhs: Source
    sink: Sink

    @staticmethod
    def of(lhs: Source, rhs: Source, sink: Sink) -> "Matmul":
        return Matmul(*merge_batch_axes(len(lhs.shape) - 2, lhs, rhs, sink))

    @property
    def dtype(self) -> np.dtype:
        return self.lhs.dtype

    @property
    def sizes(self) -> tuple[int, ...]:
        """batches, m, k and n."""
        return (*self.lhs.shape, self.rhs.shape[2])

    @property
    def transposed(self) -> "Matmul":
        """The same results, with the operands' roles exchanged."""

        def flip(at: Point) -> Point:
            return at[0], at[2], at[1]

        lhs, rhs = (
            reindexed(x, (x.shape[0], x.shape[2], x.shape[1]), flip) for x in (self.rhs, self.lhs)
        )
        return Matmul(lhs, rhs, lambda b, at, values: self.sink(b, flip(at), values))


def merge_batch_axes(
    rank: int, lhs: Source, rhs: Source, sink: Sink
) -> tuple[Source, Source, Sink]:
    """The same operands and result, with one axis in place of their first `rank`."""
    batch = lhs.shape[:rank]

    def expand(at: Point) -> Point:
        return (*unravel(at[0], batch), *at[1:])

    lhs, rhs = (reindexed(x, (math.prod(batch), *x.shape[rank:]), expand) for x in (lhs, rhs))
    return lhs, rhs, lambda b, at, values: sink(b, expand(at), values)


def as_reduction(lhs: Source, rhs: Source, sink: Sink) -> Folding:
    """With a vector on either side there is no reuse for a tile to win."""

    def term(b: Builder, at: Point, mask: Mask) -> Element:
        *batch, i, j, k = at
        factors = [lhs.load(b, (*batch, i, k), mask), rhs.load(b, (*batch, k, j), mask)]
        return table.evaluate("multiply", factors, lhs.dtype, lhs.dtype)

    shape = (*lhs.shape[:-1], rhs.shape[-1], lhs.shape[-1])
    terms = Computed(shape, lhs.dtype, lhs.cost + rhs.cost + 1, term)
    # NumPy's sum starts from +0, so it is never -0.
    zero = elements.constant(0, lhs.dtype)
    return summing(terms, lambda b, at, total: sink(b, at, [elements.add(total[0], zero)]))


def summing(terms: Source, sink: Sink, rank: int = 1) -> Folding:
    return Folding([terms], rank, lambda b, at, x, y: [elements.add(x[0], y[0])], sink)


def split_sum(lhs: Source, rhs: Source, sink: Sink, parts: int) -> tuple[Matmul, Folding]:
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
    product = Matmul.of(cut(lhs, rank - 1), cut(rhs, rank - 2), store_each([partials]))
    return product, summing(parts_last(partials), sink)
