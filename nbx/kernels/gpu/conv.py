"""Convolution of any spatial rank: a product on the tile engine, or direct for few channels."""

import math
from collections.abc import Sequence

from nbx.ir.builder import Builder
from nbx.ir.index import Mask, Point, unravel
from nbx.ir.loops import Kernel
from nbx.ir.scalar.elements import Element
from nbx.kernels import conv_long
from nbx.kernels.conv_geometry import Convolution
from nbx.kernels.gpu import conv_direct, conv_images, reduce
from nbx.kernels.gpu.staging import Operand
from nbx.kernels.gpu.tiles import tiled_product
from nbx.ops.products import Conv
from nbx.targets.base import Gpu


def schedule(gpu: Gpu, op: Conv, p: Convolution) -> list[Kernel]:
    # A tile wants many terms and a fair number of outputs, and cannot skip taps in the padding.
    useful = math.prod(axis.mean_taps(1) / axis.taps for axis in p.axes)
    channels, outputs = p.w.shape[-2:]
    if outputs >= (4 if channels >= 8 else 12) and useful >= 0.25:
        return _implicit_product(gpu, op, p)
    if conv_long.suits(p):
        return reduce.schedule(gpu, conv_long.as_reduction(p))
    return conv_images.schedule(gpu, p) if conv_images.suits(p) else [conv_direct.kernel(gpu, p)]


def _implicit_product(gpu: Gpu, op: Conv, p: Convolution) -> list[Kernel]:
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
