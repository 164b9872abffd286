"""The kernel that prepares the filters, once for all tasks."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Shape
from nbx.ir.index import Index, Mask, Point, unravel, within, within_shape
from nbx.ir.loops import Kernel
from nbx.ir.scalar.elements import Element, from_parts, parts, real
from nbx.kernels.common.conv_geometry import CHANNEL, GROUP
from nbx.kernels.common.sources import Array, Place, Source, Variables, load_or_zero, row_of
from nbx.kernels.common.sweep import nest, serial_sweep
from nbx.kernels.cpu.conv_winograd import accuracy
from nbx.kernels.cpu.conv_winograd.algorithms import Digits, transformed
from nbx.kernels.cpu.conv_winograd.plans import Plan


@dataclass(frozen=True)
class Planar:
    """An array held as real numbers, with a first axis for their parts."""

    planes: Place
    dtype: np.dtype
    cost = 0

    @property
    def shape(self) -> Shape:
        return self.planes.shape[1:]

    def load(self, b: Builder, at: Point, mask: Mask = ()) -> Element:
        numbers = map(Index, range(self.planes.shape[0]))
        return from_parts([real(self.planes.load(b, (n, *at), mask)) for n in numbers])

    def store(self, b: Builder, at: Point, value: Element) -> None:
        for number, part in enumerate(parts(value)):
            self.planes.store(b, (Index(number), *at), part)


class Filters:
    """Each array's first axes are the group and the panel, and its last the panel's channels."""

    def __init__(self, plan: Plan) -> None:
        self.plan, w = plan, plan.p.w
        self.counts, width = (w.shape[GROUP], plan.panels), plan.width
        self.plain = Array.new((*self.counts, plan.parts, *w.shape[1:-1], width), plan.dtype)
        shape = (*self.counts, *plan.points, *plan.pieces, w.shape[-2], width)
        self.transformed = Array.new(shape, plan.dtype)
        self.limits = Array.new((*self.counts, width), accuracy.norm_dtype(plan.dtype))

    def kernel(self) -> Kernel:
        b = Builder()
        for task in b.tasks(math.prod(self.counts)):
            panel = unravel(task, self.counts)
            plain = row_of(self.plain, panel)
            self._pack(b, panel, Planar(plain, self.plan.p.dtype))
            self._transform(b, plain, row_of(self.transformed, panel))
            for vector, limit in zip(self.plan.vectors, self._limits(b, plain), strict=True):
                self.limits.store(b, (*panel, vector), limit)
        return b.finish("winograd_filters", 4 * self.transformed.buffer.size)

    def _pack(self, b: Builder, panel: Point, plain: Planar) -> None:
        def copy(b: Builder, at: Point) -> None:
            w, output = self.plan.p.w, panel[1] * self.plan.width + at[CHANNEL]
            inside = within(output, w.shape[CHANNEL])
            plain.store(b, at, load_or_zero(b, w, (panel[GROUP], *at[:-1], output), inside))

        serial_sweep(b, self.plan.cpu, plain.shape, copy)

    def _transform(self, b: Builder, plain: Source, to: Place) -> None:
        plan = self.plan

        def tap(at: Point, digits: Digits) -> Expr:
            *pieces, channel, output = at
            places = zip(plan.cuts, pieces, digits[1:], strict=True)
            taps = [piece * cut.algorithm.taps + n for cut, piece, n in places]
            inside = within_shape(taps, plain.shape[1:-2])
            x = real(load_or_zero(b, plain, (Index(digits[0]), *taps, channel, output), inside))
            return x * 0.5**plan.doublings if plan.dtype.kind == "f" else x

        for *outer, vector in nest(b, [*plan.pieces, plain.shape[-2], len(self.plan.vectors)]):
            at = (*outer, vector * plan.lanes + self.plan.vectors[0])
            for point, x in transformed([x.of_taps for x in plan.algorithms], partial(tap, at)):
                to.store(b, (*map(Index, point), *at), x)

    def _limits(self, b: Builder, plain: Source) -> Sequence[Expr]:
        zero, lanes = expr.const(0, self.limits.dtype), self.plan.lanes
        norms = [Variables(b, [zero, zero], lanes) for _ in self.plan.vectors]
        for at in nest(b, plain.shape[:-1]):
            for vector, own in zip(self.plan.vectors, norms, strict=True):
                own.set(accuracy.with_element(reals(own), real(plain.load(b, (*at, vector)))))
        squares = [accuracy.without_underflow(*reals(own)) for own in norms]
        if self.plan.dtype.kind != "f":
            return squares
        small = [accuracy.small_tap(x, math.prod(plain.shape[:-1])) for x in squares]
        shortfalls = Variables(b, [zero for _ in self.plan.vectors], lanes)
        for at in nest(b, plain.shape[:-1]):
            taps = [real(plain.load(b, (*at, vector))) for vector in self.plan.vectors]
            shortfalls.set(list(map(accuracy.with_shortfall, reals(shortfalls), taps, small)))
        return list(map(accuracy.limit, squares, small, reals(shortfalls)))


def reals(variables: Variables) -> list[Expr]:
    return list(map(real, variables.get()))
