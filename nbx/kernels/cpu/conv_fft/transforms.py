"""The kernels in order: transform the segments and the filters, multiply, transform back, check."""

import math
from collections.abc import Sequence

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.graph import Shape, Value
from nbx.ir.index import ZERO, Index, Mask, Point, ravel, unravel, within
from nbx.ir.rounding import round_up
from nbx.ir.scalar.elements import Element, add, constant, from_parts, multiply_add, real
from nbx.kernels.common.conv_geometry import ROW, Candidate, Convolution
from nbx.kernels.common.lowering import lower
from nbx.kernels.common.sources import (
    Array,
    Computed,
    Part,
    Place,
    Source,
    Variables,
    load_or_zero,
    reindexed,
)
from nbx.kernels.common.sweep import pointwise
from nbx.kernels.cpu.conv_fft import checking, operands
from nbx.kernels.cpu.conv_fft.operands import DOUBLE, Operand
from nbx.kernels.cpu.conv_fft.plans import Plan, best
from nbx.ops.fourier import Fft, Kind
from nbx.ops.views import with_axis
from nbx.targets.base import CACHE_LINE, Cpu

# In bytes: a stride that soon comes back to the same set of the cache.
_SET = 2048


def candidate(cpu: Cpu, p: Convolution) -> Candidate | None:
    plan = best(cpu, p)
    return Candidate(plan.cycles, lambda: _Pipeline(plan).kernels) if plan else None


def _unflattened(planes: Source, first: int, shape: Shape) -> Place:
    """Some of the planes of an array, from the `first`, with `shape` in place of their number."""
    rank = len(shape)

    def place(at: Point) -> Point:
        return (ravel(at[:rank], shape) + first, *at[rank:])

    return Part(planes, (*shape, *planes.shape[1:]), place)  # type: ignore[arg-type]


def _staggered(shape: Shape, dtype: np.dtype) -> Place:
    """No stride is a large power of two, or a transform's points would share a set of the cache."""
    strides = [1]
    for size in reversed(shape):
        stride = strides[0] * size
        clashes = stride * dtype.itemsize % _SET == 0
        strides.insert(0, stride + CACHE_LINE // dtype.itemsize if clashes else stride)
    whole = Array.new((strides.pop(0),), dtype)
    return Part(whole, shape, lambda at: (sum(map(Index.__mul__, at, strides), ZERO),))


def _padded(x: Source, axis: int, length: int) -> Source:
    def element(b: Builder, at: Point, mask: Mask) -> Element:
        return load_or_zero(b, x, at, (*mask, *within(at[axis], x.shape[axis])))

    return Computed(with_axis(x.shape, axis, length), x.dtype, x.cost + 1, element)


class _Pipeline:
    """A plane is one limb of one channel of a segment or a filter. One kernel serves them all."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.x, self.w = plan, operands.inputs(plan), operands.filters(plan)
        self.kernels = [*self.x.kernels, *self.w.kernels]
        # Zeros are added, and unwanted outputs dropped, one axis at a time.
        self.axes = [(n, x) for n, x in enumerate(plan.axes, 1) if x.length > 1]
        self.shapes = [(plan.limbs, *x, plan.channels) for x in (plan.segments, plan.filters)]
        count = sum(map(math.prod, self.shapes))
        planes = Array.new((count, *(x.inputs for x in plan.axes)), DOUBLE)
        for operand, own in zip((self.x, self.w), self.split(planes), strict=True):
            self.fill(operand, own)
        shape = (plan.limbs, *plan.segments, plan.filters[1])
        found = self.backward(self.multiply(self.forward(planes), shape))
        self.finish(_unflattened(found, 0, shape))

    def split(self, planes: Source) -> list[Place]:
        """Those of the segments, and those of the filters."""
        starts = 0, math.prod(self.shapes[0])
        return [_unflattened(planes, *each) for each in zip(starts, self.shapes, strict=True)]

    def fill(self, operand: Operand, planes: Place) -> None:
        rank = len(operand.norms.shape)

        def body(b: Builder, at: Point) -> None:
            limbs = [real(operand.pieces.load(b, at))]
            if self.plan.limbs > 1:
                scaled = limbs[0] * real(operand.scales.load(b, at[:rank]))
                limbs = [whole := expr.native("rint", scaled), scaled - whole]
            for number, limb in enumerate(limbs):
                planes.store(b, (Index(number), *at), limb)

        self.kernels.append(pointwise("conv_limbs", self.plan.cpu, planes.shape[1:], body, 4))

    def transform(self, x: Source, op: Fft, wanted: range | None = None) -> Source:
        """Gives only the `wanted` positions along the axis."""
        found, axis = _staggered(*op.infer(Value(x.shape, x.dtype))[0]), op.axis
        kept = wanted or range(found.shape[axis])

        def store(b: Builder, at: Point, values: Sequence[Element]) -> None:
            for _ in b.where(() if at[axis].lane else within(at[axis] - kept.start, len(kept))):
                found.store(b, at, values[0])

        def place(at: Point) -> Point:
            return (*at[:axis], at[axis] + kept.start, *at[axis + 1 :])

        self.kernels += lower(op, self.plan.cpu, [x], store)
        return reindexed(found, with_axis(found.shape, axis, len(kept)), place)

    def forward(self, x: Source) -> Source:
        for axis, segments in reversed(self.axes):
            kind: Kind = "from_real" if x.dtype == DOUBLE else "forward"
            x = self.transform(_padded(x, axis, segments.length), Fft(kind, axis, segments.length))
        return x

    def backward(self, x: Source) -> Source:
        for axis, segments in self.axes:
            kind: Kind = "to_real" if axis == self.axes[-1][0] else "backward"
            wanted = range(segments.skipped, segments.skipped + segments.outputs)
            x = self.transform(x, Fft(kind, axis, segments.length), wanted)
        return x

    def multiply(self, spectra: Source, shape: Shape) -> Source:
        plan, (x, w), rank = self.plan, self.split(spectra), len(self.plan.segments)
        planes, limbs = (math.prod(shape), *spectra.shape[1:]), list(map(Index, range(plan.limbs)))

        def products(b: Builder, at: Point, mask: Mask = ()) -> list[Element]:
            segment, output, frequency = at[:rank], at[rank], at[rank + 1 :]
            zeros = [constant(0, spectra.dtype) for _ in limbs]
            totals = Variables(b, zeros, max(index.lanes for index in at))
            for channel in b.loop(plan.channels):
                xs = [x.load(b, (n, *segment, channel, *frequency), mask) for n in limbs]
                ws = [w.load(b, (n, segment[0], output, channel, *frequency), mask) for n in limbs]
                totals.set(_with_product(xs, ws, totals.get()))
            return totals.get()

        def fused(b: Builder, at: Point, mask: Mask) -> Element:
            return products(b, (*unravel(at[0], shape[1:]), *at[1:]), mask)[0]

        def store(b: Builder, at: Point) -> None:
            for limb, product in zip(limbs, products(b, at), strict=True):
                found.store(b, (limb, *at), product)

        cost = 8 * plan.limbs * plan.channels
        if plan.limbs * plan.channels == 1 and len(self.axes) > 1:
            # A lone product is cheaper than a trip through memory, if it is read only once.
            return Computed(planes, spectra.dtype, cost, fused)
        found = _unflattened(stored := _staggered(planes, spectra.dtype), 0, shape)
        self.kernels.append(pointwise("conv_spectra", plan.cpu, found.shape[1:], store, cost))
        return stored

    def finish(self, limbs: Source) -> None:
        plan, p = self.plan, self.plan.p
        space = (*p.shape[2:ROW], round_up(p.shape[ROW], plan.strip))
        results = Array.new((*p.shape[:2], plan.filters[1], *space), plan.dtype)

        def hand_over(b: Builder, at: Point) -> None:
            places = ((*at[:2], at[-1] * plan.parts + n, *at[2:-1]) for n in range(plan.parts))
            p.sink(b, at, [from_parts([real(results.load(b, place)) for place in places])])

        self.kernels.append(checking.kernel(plan, self.x, self.w, limbs, results))
        self.kernels.append(pointwise("map", plan.cpu, p.shape, hand_over, 1))


def _with_product(
    x: Sequence[Element], w: Sequence[Element], totals: Sequence[Element]
) -> list[Element]:
    """The first limb has the product of the whole numbers, and any second has all the rest."""
    found = [multiply_add(x[0], w[0], totals[0])]
    if len(totals) > 1:
        found.append(multiply_add(x[1], add(*w), multiply_add(x[0], w[1], totals[1])))
    return found
