"""Convolution as a matrix product on the tile engine, whose left operand is never stored."""

import math
from collections.abc import Sequence

from nbx.ir.builder import Builder
from nbx.ir.index import Mask, Point, unravel
from nbx.ir.loops import Kernel
from nbx.ir.scalar.elements import Element
from nbx.kernels.common.conv_geometry import Convolution
from nbx.kernels.gpu.tile_loads import Operand
from nbx.kernels.gpu.tiles import tiled_product
from nbx.ops.products import Conv
from nbx.targets.base import Gpu


def schedule(gpu: Gpu, op: Conv, p: Convolution) -> list[Kernel]:
    """A matrix product whose rows are output positions, and whose terms are taps and channels."""
    groups, *rows, outputs = p.shape
    terms = p.w.shape[1:-1]

    def in_input(at: Point) -> tuple[Point, Mask]:
        (image, *position), (*tap, channel) = unravel(at[1], rows), unravel(at[2], terms)
        space = p.under(position, tap)
        return (at[0], image, *space, channel), p.is_data(space)

    def in_filter(at: Point) -> tuple[Point, Mask]:
        return (at[0], *unravel(at[2], terms), at[1]), ()

    def sink(b: Builder, at: Point, values: Sequence[Element]) -> None:
        p.sink(b, (at[0], *unravel(at[1], rows), at[2]), values)

    patches = Operand(p.x, (groups, math.prod(rows), math.prod(terms)), in_input, overlaps=True)
    filters = Operand(p.w, (groups, outputs, math.prod(terms)), in_filter)
    return tiled_product("conv_tiled", gpu, op.precision, patches, filters, sink)
