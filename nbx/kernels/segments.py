"""Sums over segments. One thread takes each in order, with vectors along any other axes."""

import math
from collections.abc import Sequence

from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.index import Index, unravel
from nbx.ir.loops import Kernel
from nbx.ir.scalar import elements, table
from nbx.kernels.common.lowering import Worker, lower
from nbx.kernels.common.sources import Sink, Source, Variables
from nbx.kernels.common.sweep import sweep
from nbx.ops.segments import SegmentSum
from nbx.targets.base import Cpu, Machine


@lower.register
def _(op: SegmentSum, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    assert isinstance(worker, Machine)
    (x, bounds), b = operands, Builder()
    (length, *rest), count = x.shape, bounds.shape[0] - 1
    columns, work = math.prod(rest), (x.cost + 2) * (1 + length // count)
    width = min(columns, worker.lanes(x.dtype)) if isinstance(worker, Cpu) else 1

    def bound(number: Index) -> Index:
        found = bounds.load(b, (number,))
        assert isinstance(found, Expr)
        return b.index(found, length + 1)

    for segment, *column in sweep(
        b, worker, [count, columns] if columns > 1 else [count], width, work
    ):
        at = unravel(sum(column, Index(0)), rest)
        total = Variables(b, [elements.constant(0, x.dtype)], column[0].lanes if column else 1)
        for row in b.loop(bound(segment + 1), bound(segment)):
            terms = [*total.get(), x.load(b, (row, *at))]
            total.set([table.evaluate("add", terms, x.dtype, x.dtype)])
        sink(b, (segment, *at), total.get())
    return [b.finish("segment_sum", count * columns * work)]
