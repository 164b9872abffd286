"""Keeps each output of the transforms only if its own terms are large enough to hide their error.

The sum of the terms' magnitudes is at least the magnitude of the output, which settles most. Where
terms have cancelled, magnitudes are added up until there are enough. Failing that, as beside a
spike or in a segment with a NaN, the output is summed directly.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.index import Index, Mask, Point, as_index, lanes, within, within_shape
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar.elements import real
from nbx.kernels.common import sums
from nbx.kernels.common.sources import Array, Source, Variables, load_or_zero
from nbx.kernels.common.sums import Span
from nbx.kernels.common.sweep import sweep
from nbx.kernels.cpu.conv_fft.operands import DOUBLE, Operand
from nbx.kernels.cpu.conv_fft.plans import Plan
from nbx.kernels.cpu.register_tiles import across_lanes

# Simple instructions for each output of ordinary data.
_WORK = 32
# Enough sums at once to hide their latency.
_MOST_VECTORS = 4


def kernel(plan: Plan, x: Operand, w: Operand, limbs: Source, results: Array) -> Kernel:
    """`limbs` is (limb, segment..., O, space...), and `results` (groups, images, O, space...)."""
    b, rank = Builder(), len(plan.segments)
    for at in sweep(b, plan.cpu, limbs.shape[1:], 1, _WORK):
        segment, output, offsets = at[:rank], at[rank], at[rank + 1 :]
        places = zip(plan.axes, segment[2:], offsets, strict=True)
        position = tuple(number * axis.outputs + offset for axis, number, offset in places)
        for _ in b.where(within_shape(position, plan.p.shape[2:-1])):
            pieces = (x, segment), (w, (segment[0], output))
            left, right = (real(y.norms.load(b, piece)) for y, piece in pieces)
            found = [real(limbs.load(b, (Index(n), *at))) for n in range(plan.limbs)]
            y, *fraction = (limb * (1 / math.prod(plan.lengths)) for limb in found)
            if fraction:
                scales = [1 / real(y.scales.load(b, piece)) for y, piece in pieces]
                y = (expr.native("rint", y) + fraction[0]) * (scales[0] * scales[1])
            place = (*segment[:2], output, *position)
            terms = _Terms(b, plan, x.packed, w.packed, place)
            results.store(b, place, _checked(terms, y, left * right))
    return b.finish("conv_check", _WORK * results.buffer.size)


def _checked(terms: "_Terms", y: Expr, norms: Expr) -> Expr:
    b, plan = terms.b, terms.plan
    if plan.dtype.kind == "f":
        least = norms * plan.least_sum
        magnitude = Variables(b, [abs(y)], 1)
        with b.when(abs(y) < least):
            magnitude.set([terms.magnitudes(least)])
        is_kept, y = real(magnitude.get()[0]) >= least, y + 0.0
    else:
        is_kept = norms * plan.error < 0.5
        y = expr.where(is_kept, expr.native("rint", y), 0).to(np.int64)
    result = Variables(b, [y.to(plan.dtype)], 1)
    with b.when(~is_kept):
        result.set([terms.total()])
    return real(result.get()[0])


class _Terms:
    """The products of one output that meet data. Along the row, taps and channels are one run."""

    def __init__(self, b: Builder, plan: Plan, x: Array, w: Array, place: Point) -> None:
        self.b, self.plan, self.x, self.w, self.place = b, plan, x, w, place
        pairs = zip(plan.p.axes, place[3:], strict=True)
        *self.outer, self.row = (axis.useful_taps(position, 1) for axis, position in pairs)
        self.length, self.lanes = as_index(self.row.count) * plan.channels, plan.cpu.lanes(x.dtype)
        self.vectors = max(1, min(_MOST_VECTORS, ceil_div(self.length.high, self.lanes)))
        self.chunk = self.vectors * self.lanes

    def factors(self, outer: Point, first: Index, is_last: bool) -> list[tuple[Expr, Expr]]:
        """Of a chunk of the run. Only the last can pass its end."""
        group, image, output, *position = self.place
        taps = (*outer, as_index(self.row.start))
        corners = (group, image, *self.plan.p.under(position, taps)), (group, output, *taps)

        def pair(at: Index) -> tuple[Expr, Expr]:
            mask: Mask = within(at, self.length) if is_last else ()
            x, w = (
                real(load_or_zero(self.b, array, (*corner, at), mask))
                for array, corner in zip((self.x, self.w), corners, strict=True)
            )
            return x, w

        return [pair(first + n * self.lanes + lanes(self.lanes)) for n in range(self.vectors)]

    def total(self) -> Expr:
        totals = sums.Tile(self.b, self.x.dtype, self.vectors, self.lanes)
        whole = (self.length - 1).clamp(0, self.length.high) // self.chunk

        def add(tile: sums.Tile, at: Point, is_last: bool = False) -> None:
            tile.add_products(iter(self.factors(at[:-1], at[-1] * self.chunk, is_last)))

        totals.accumulate([*self.outer, Span(whole)], add)
        totals.accumulate(self.outer, lambda tile, at: add(tile, (*at, whole), is_last=True))
        return _sum(list(map(real, totals.get())))

    def magnitudes(self, enough: Expr) -> Expr:
        """The sum of some. It starts in the middle, where filters tend to be largest."""
        b, total = self.b, Variables(self.b, [expr.const(0, DOUBLE)], 1)
        middle = self.length // 2
        chunks = (self.length - middle + self.chunk - 1) // self.chunk

        def goes_on() -> Expr:
            return real(total.get()[0]) < enough

        def add(outer: Point, chunk: Index) -> None:
            factors = self.factors(outer, middle + chunk * self.chunk, is_last=True)
            total.set([real(total.get()[0]) + _sum([abs(x * w) for x, w in factors]).to(DOUBLE)])

        def visit(outer: Point) -> None:
            if len(outer) == len(self.outer):
                _count_while(b, chunks, goes_on, lambda chunk: add(outer, chunk))
                return
            span = self.outer[len(outer)]
            skipped = as_index(span.count) // 2
            first = skipped + span.start
            _count_while(b, span.count - skipped, goes_on, lambda n: visit((*outer, first + n)))

        visit(())
        return real(total.get()[0])


def _sum(vectors: Sequence[Expr]) -> Expr:
    return across_lanes(Expr.__add__, sum(vectors[1:], vectors[0]))


def _count_while(
    b: Builder, stop: Index, goes_on: Callable[[], Expr], body: Callable[[Index], None]
) -> None:
    counter = Variables(b, [expr.const(0, np.int64)], 1)

    def step() -> Expr:
        number = real(counter.get()[0])
        body(b.index(number, max(1, stop.high), in_bounds=True))
        counter.set([number + 1])
        return (number + 1 < b.position(stop, np.int64)) & goes_on()

    for _ in b.where((stop - 1,)):
        b.repeat(step, is_brief=True)
