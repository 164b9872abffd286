"""The operands as arrays of real numbers, with the norm of each segment and of each filter."""

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr, where
from nbx.ir.graph import Shape
from nbx.ir.index import Index, Mask, Point, within, within_shape
from nbx.ir.loops import Kernel
from nbx.ir.scalar.elements import parts, real
from nbx.kernels.common.conv_geometry import ROW
from nbx.kernels.common.matmul_problem import summing
from nbx.kernels.common.sources import Array, Computed, Source, load_or_zero
from nbx.kernels.common.sweep import pointwise
from nbx.kernels.cpu import reduce
from nbx.kernels.cpu.conv_fft.plans import Plan

DOUBLE = np.dtype(np.float64)
# With norms in this range, nothing overflows and underflow is harmless.
_LARGEST_NORM = 2.0**300
_EXPONENT_BITS = 0x7FF << 52


@dataclass(frozen=True)
class Operand:
    """`pieces` is (piece..., C, space...). A norm is NaN where its piece cannot be transformed."""

    packed: Array
    pieces: Source
    norms: Array
    scales: Array
    kernels: list[Kernel]


def inputs(plan: Plan) -> Operand:
    """Packed as (groups, images, C, space...). Rows have zeros for all that reads past them."""
    x, row, rank = plan.p.x, plan.axes[-1], len(plan.segments)
    end = max(x.shape[ROW], row.start(Index(row.count - 1)).const + row.inputs)
    space = (*x.shape[2:ROW], plan.margin + end + plan.strip)
    packed = Array.new((*x.shape[:2], plan.channels, *space), plan.dtype)

    def pack(b: Builder, at: Point) -> None:
        group, image, channel, *outer, place = at
        source = (group, image, *outer, place - plan.margin, channel)
        value = load_or_zero(b, x, source, within(source[ROW], x.shape[ROW]))
        for number, part in enumerate(parts(value)):
            packed.store(b, (group, image, channel * plan.parts + number, *at[3:]), part)

    def element(b: Builder, at: Point, mask: Mask) -> Expr:
        places = zip(plan.axes, at[2:rank], at[rank + 1 :], strict=True)
        *outer, last = (axis.start(segment) + offset for axis, segment, offset in places)
        inside = (*mask, *within_shape(outer, space[:-1]))
        place = (*at[:2], at[rank], *outer, last + plan.margin)
        return real(load_or_zero(b, packed, place, inside)).to(DOUBLE)

    first = pointwise("conv_pack", plan.cpu, (*x.shape[:2], x.shape[-1], *space), pack, x.cost)
    return _operand(plan, packed, first, Computed(_shape(plan, plan.segments), DOUBLE, 2, element))


def filters(plan: Plan) -> Operand:
    """Packed as (groups, O, C, taps...). The pieces are flipped."""
    w, taps = plan.p.w, plan.p.w.shape[1:-2]
    packed = Array.new((*plan.filters, plan.channels, *taps), plan.dtype)

    def pack(b: Builder, at: Point) -> None:
        group, *tap, channel, output = at
        tap_parts = parts(w.load(b, at))
        for i, o in np.ndindex(plan.parts, plan.parts):
            place = (group, output * plan.parts + o, channel * plan.parts + i, *tap)
            packed.store(b, place, -tap_parts[1] if i > o else tap_parts[o - i])

    def element(b: Builder, at: Point, mask: Mask) -> Expr:
        tap = [size - 1 - n for size, n in zip(taps, at[3:], strict=True)]
        inside = (*mask, *within_shape(tap, taps))
        return real(load_or_zero(b, packed, (*at[:3], *tap), inside)).to(DOUBLE)

    first = pointwise("conv_pack", plan.cpu, w.shape, pack, w.cost)
    return _operand(plan, packed, first, Computed(_shape(plan, plan.filters), DOUBLE, 2, element))


def _shape(plan: Plan, pieces: Shape) -> Shape:
    return (*pieces, plan.channels, *(axis.inputs for axis in plan.axes))


def _operand(plan: Plan, packed: Array, packing: Kernel, pieces: Source) -> Operand:
    rank = len(plan.axes) + 1
    norms, scales = (Array.new(pieces.shape[:-rank], DOUBLE) for _ in range(2))

    def square(b: Builder, at: Point, mask: Mask) -> Expr:
        """Only zero gives zero."""
        x = real(pieces.load(b, at, mask))
        return where(x.eq(0), x, expr.muladd(x, x, float(np.finfo(DOUBLE).tiny)))

    def store(b: Builder, at: Point, squares: Expr) -> None:
        norm = expr.native("sqrt", squares)
        is_usual = (norm >= 1 / _LARGEST_NORM) & (norm <= _LARGEST_NORM)
        norms.store(b, at, where(is_usual | norm.eq(0), norm, np.nan))
        power = ((plan.largest_norm / norm).view(np.int64) & _EXPONENT_BITS).view(DOUBLE)
        scales.store(b, at, where(is_usual, power, 1))

    squares = Computed(pieces.shape, DOUBLE, pieces.cost + 3, square)
    total = summing(squares, lambda b, at, sums: store(b, at, real(sums[0])), rank)
    return Operand(packed, pieces, norms, scales, [packing, *reduce.schedule(plan.cpu, total)])
