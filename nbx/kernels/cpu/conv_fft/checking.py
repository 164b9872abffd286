"""Keeps each output of the transforms only if its own terms are large enough to hide their error.

The sum of the terms' magnitudes is at least the magnitude of the output, which settles most. Where
terms have cancelled, magnitudes are added up until there are enough. Failing that, as beside a
spike or in a segment with a NaN, the output is summed directly.
"""

import math
from collections.abc import Callable

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr, any_lane
from nbx.ir.index import Index, Point, as_index, lanes, within, within_shape
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar.elements import real
from nbx.kernels.common import sums
from nbx.kernels.common.sources import Array, Source, Variables
from nbx.kernels.common.sums import Span
from nbx.kernels.common.sweep import sweep
from nbx.kernels.cpu.conv_fft.operands import DOUBLE, Operand
from nbx.kernels.cpu.conv_fft.plans import Plan

# Simple instructions for each output of ordinary data.
_WORK = 16
# So many magnitudes are added between one test and the next.
_CHUNK = 16


def kernel(plan: Plan, x: Operand, w: Operand, limbs: Source, results: Array) -> Kernel:
    """`limbs` is (limb, segment..., O, space...), and `results` (groups, images, O, space...)."""
    b, rank, strip = Builder(), len(plan.segments), plan.strip
    strips = (*limbs.shape[1:-1], ceil_div(limbs.shape[-1], strip))
    for *at, number in sweep(b, plan.cpu, strips, 1, _WORK * strip):
        segment, output, offsets = tuple(at[:rank]), at[rank], (*at[rank + 1 :], number * strip)
        places = zip(plan.axes, segment[2:], offsets, strict=True)
        position = tuple(n * axis.outputs + offset for axis, n, offset in places)
        for _ in b.where(within_shape(position, plan.p.shape[2:-1])):
            pieces = (x, segment), (w, (segment[0], output))
            inside = within(row := offsets[-1] + lanes(strip), limbs.shape[-1])
            found = [real(limbs.load(b, (Index(n), *at, row), inside)) for n in range(plan.limbs)]
            y, *fraction = (limb * (1 / math.prod(plan.lengths)) for limb in found)
            if fraction:
                left, right = (real(operand.scales.load(b, piece)) for operand, piece in pieces)
                y = (expr.native("rint", y) + fraction[0]) * (1 / (left * right))
            left, right = (real(operand.norms.load(b, piece)) for operand, piece in pieces)
            place = (*segment[:2], output, *position)
            y = _Strip(b, plan, x.packed, w.packed, place).checked(y, left * right)
            results.store(b, (*place[:-1], place[-1] + lanes(strip)), y)
    return b.finish("conv_check", _WORK * results.buffer.size)


class _Strip:
    """Adjacent outputs of a row, from `place`, with one in each lane."""

    def __init__(self, b: Builder, plan: Plan, x: Array, w: Array, place: Point) -> None:
        self.b, self.plan, self.x, self.w, self.place = b, plan, x, w, place
        *outer, row = plan.p.axes
        self.is_wanted = b.holds(within(place[-1] + lanes(plan.strip), row.positions))
        self.spans = [
            Span(plan.channels),
            *(axis.useful_taps(at, 1) for axis, at in zip(outer, place[3:], strict=False)),
            row.useful_taps(place[-1], plan.strip),
        ]

    def checked(self, y: Expr, norms: Expr) -> Expr:
        b, plan = self.b, self.plan
        if plan.dtype.kind == "f":
            least = norms * plan.least_sum
            is_kept = self.magnitudes(abs(y), least) >= least
            # Whole numbers that cancel should give zero, which is within an ulp of the terms.
            y = expr.where(abs(y) <= least * float(np.finfo(plan.dtype).eps), 0, y)
        else:
            is_kept = norms * plan.error < 0.5
            y = expr.where(is_kept, expr.native("rint", y), 0).to(np.int64)
        result = Variables(b, [y := y.to(plan.dtype)], plan.strip)
        with b.when(any_lane(~is_kept & self.is_wanted)):
            result.set([expr.where(is_kept, y, self.total())])
        return real(result.get()[0])

    def factors(self, term: Point) -> tuple[Expr, Expr]:
        (group, image, output, *position), (channel, *taps) = self.place, term
        *outer, row = self.plan.p.under(position, taps)
        row += self.plan.margin + lanes(self.plan.strip)
        x = self.x.load(self.b, (group, image, channel, *outer, row))
        return real(x), real(self.w.load(self.b, (group, output, *term)))

    def total(self) -> Expr:
        totals = sums.Tile(self.b, self.plan.dtype, 1, self.plan.strip)
        totals.accumulate(self.spans, lambda tile, term: tile.add_product(0, *self.factors(term)))
        return real(totals.get()[0])

    def magnitudes(self, known: Expr, enough: Expr) -> Expr:
        """A lower bound of their sum. Taps are taken from the middle, where most filters peak."""
        b, plan = self.b, self.plan
        total = Variables(b, [expr.const(0, plan.dtype)], plan.strip)
        channels, *outer, row = self.spans
        # At the end of a row, some lanes meet data only in the first taps of their strip.
        halves = [channels, *map(_second_half, outer), _second_half(row, 2 * plan.strip)]
        is_open = (known < enough) & self.is_wanted

        def goes_on() -> Expr:
            return any_lane(is_open & (real(total.get()[0]).to(DOUBLE) < enough))

        def add(outer: Point, chunk: Index) -> None:
            for tap in b.chunk(chunk, _CHUNK, halves[-1].count):
                x, w = self.factors((*outer, tap + halves[-1].start))
                total.set([expr.muladd(abs(x), abs(w), real(total.get()[0]))])

        def visit(outer: Point) -> None:
            count, start = as_index((span := halves[len(outer)]).count), span.start
            if len(outer) < len(halves) - 1:
                _count_while(b, count, goes_on, lambda n: visit((*outer, n + start)))
            else:
                _count_while(b, (count + _CHUNK - 1) // _CHUNK, goes_on, lambda n: add(outer, n))

        with b.when(any_lane(is_open)):
            visit(())
        return expr.where(is_open, real(total.get()[0]).to(DOUBLE), known)


def _second_half(span: Span, least: int = 0) -> Span:
    """Or the whole, if it is no longer than `least`."""
    skipped = (as_index(span.count) - least).clamp(0, span.longest) // 2
    return Span(span.count - skipped, span.start + skipped)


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
