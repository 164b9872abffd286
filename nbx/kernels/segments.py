"""Sums and other folds over segments. One thread takes each, with vectors along any other axes.

A fold, whose order is free, may have its vectors along the segment instead. On a GPU it is a scan.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Value
from nbx.ir.index import Index, Var, lanes, unravel
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar import elements, table
from nbx.kernels.common.access import Access
from nbx.kernels.common.folding import SHORT_FOLD, Folder, State
from nbx.kernels.common.lowering import Worker, expand, lower
from nbx.kernels.common.sources import Sink, Source, Variables
from nbx.kernels.common.sweep import sweep, vector_width
from nbx.kernels.cpu.reduce import fold_lanes
from nbx.ops.base import Primitive
from nbx.ops.segments import SegmentFold, SegmentSum
from nbx.targets.base import Cpu, Machine

# Unrolling takes longer to compile, which only many rows in short segments repay.
_FEWEST_ROWS, _LONGEST_UNROLLED = 1 << 14, 32
# In rows: how far ahead memory is asked for, and how many float64s fill a cache line.
_AHEAD, _LINE = 512, 8


@lower.register
def _(op: SegmentSum, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    assert isinstance(worker, Machine)
    (x, bounds), b = operands, Builder()
    (length, *rest), count = x.shape, bounds.shape[0] - 1
    columns, work = math.prod(rest), (x.cost + 2) * (1 + length // count)
    width = min(columns, worker.lanes(x.dtype)) if isinstance(worker, Cpu) else 1
    usual = ceil_div(length, count)
    is_unrolled = isinstance(worker, Cpu) and columns == 1
    is_unrolled &= length >= _FEWEST_ROWS and usual <= _LONGEST_UNROLLED

    def bound(number: Index) -> Index:
        found = bounds.load(b, (number,))
        assert isinstance(found, Expr)
        return b.index(found, length + 1)

    for segment, *column in sweep(
        b, worker, [count, columns] if columns > 1 else [count], width, work
    ):
        at, first, stop = unravel(sum(column, Index(0)), rest), bound(segment), bound(segment + 1)
        total = Variables(b, [elements.constant(0, x.dtype)], column[0].lanes if column else 1)
        for row in _unrolled_if(b, usual, x, first, stop) if is_unrolled else b.loop(stop, first):
            terms = [*total.get(), x.load(b, (row, *at))]
            total.set([table.evaluate("add", terms, x.dtype, x.dtype)])
        sink(b, (segment, *at), total.get())
    return [b.finish("segment_sum", count * columns * work)]


def _unrolled_if(b: Builder, usual: int, x: Source, first: Index, stop: Index) -> Iterator[Index]:
    """The rows of a segment, with no loop if it has the `usual` length, as most do in a stencil."""
    is_usual = b.position(stop - first, np.int64).eq(usual)
    with b.when(is_usual):
        for offset in range(0, usual, _LINE):
            _read_ahead(b, x, first + offset + _AHEAD)
        yield from (first + offset for offset in b.loop(usual, role="unrolled"))
    with b.when(~is_usual):
        yield from b.loop(stop, first)


def _read_ahead(b: Builder, x: Source, row: Index) -> None:
    """Asks for what a row is made from, but for what it gathers. It may be out of range."""
    var, trial = Var(x.shape[0]), Builder()
    x.load(trial, (Index.of(var), *(Index(0) for _ in x.shape[1:])))
    places = [
        (buffer, address.without(var) + row * stride)
        for buffer, address in trial.addresses
        if buffer.is_far and not address.needs_data and (stride := address.stride(var))
    ]
    if places:
        b.instruction("prefetch.l1", (), (), places)


@dataclass(frozen=True)
class _OneByOne(Primitive):
    function: str

    reads_once = True
    infer, positions = SegmentFold.infer, SegmentFold.positions


@expand.register
def _(op: SegmentFold, machine: Machine, operands: Sequence[Value]) -> Sequence[Value]:
    if isinstance(machine, Cpu):
        return _OneByOne(op.function).apply(*operands)
    return op.as_scan([x.type for x in operands]).inline(operands)


@lower.register
def _(op: _OneByOne, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    assert isinstance(worker, Cpu)
    (x, *ends), b = operands, Builder()
    (length, *rest), (count,), access = x.shape, ends[0].shape, Access(x.shape, x.load)
    columns, work = math.prod(rest), (x.cost + 2) * (1 + length // count)
    width = vector_width(worker, access)
    copies = 2 if length >= 16 * width * count else 1
    is_along = columns == 1 or access.scatter(0) < access.scatter(len(rest))

    def combine(p: State, q: State) -> State:
        return [table.evaluate(op.function, [*p, *q], x.dtype, x.dtype)]

    def fold(segment: Index, column: Index) -> None:
        first, last = (b.index(elements.parts(y.load(b, (segment,)))[0], length) for y in ends)
        size, at = (last - first + 1).clamp(1, length), unravel(column, rest)

        def item(offset: Index) -> State:
            return [x.load(b, (first + offset, *at))]

        if is_along:
            total = _along(Folder(b, [x.dtype], width * copies, combine), size, item)
        else:
            total = Folder(b, [x.dtype], column.lanes, combine).fold([size], lambda n: item(*n))
        sink(b, (segment, *at), total)

    if is_along:
        for column, segment in sweep(b, worker, [columns, count], 1, work):
            fold(segment, column)
    else:
        for segment, column in sweep(b, worker, [count, columns], width, work):
            fold(segment, column)
    return [b.finish("segment_fold", count * columns * work)]


def _along(folder: Folder, size: Index, item: Callable[[Index], State]) -> State:
    """Whole vectors, and then single elements."""
    b, width, total = folder.b, folder.lanes, Variables(folder.b, item(Index(0)), 1)
    vectors = size // width
    # A fold that is known to be short is one loop, and not a nest for the longest that could be.
    for low, high in ((1, SHORT_FOLD), (SHORT_FOLD + 1, vectors.high)):
        for _ in b.where((vectors - low, high - vectors)):
            count = vectors.clamp(low, high)
            wide = folder.fold([count], lambda at: item(at[0] * width + lanes(width)))
            total.set(fold_lanes(folder, Variables(b, wide, width).get()))
    for offset in b.loop(size, (vectors * width).clamp(1, size.high)):
        total.set(folder.combine(total.get(), item(offset)))
    return total.get()
