"""Convolution of any spatial rank."""

import math
from collections.abc import Iterator, Sequence

from nbx.ir.builder import Builder
from nbx.ir.index import Index, Mask, Point, ceil_div, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.scalar.elements import Element
from nbx.kernels.access import Access
from nbx.kernels.conv_geometry import Convolution
from nbx.kernels.gpu.sweep import sweep
from nbx.kernels.gpu.tiles import tiled_product
from nbx.kernels.memory import Computed, load_or_zero, reindexed
from nbx.kernels.sums import Span, even_split, sum_products
from nbx.ops.products import Conv
from nbx.targets.base import Gpu


def schedule(gpu: Gpu, op: Conv, p: Convolution) -> list[Kernel]:
    # A matrix tile wants many output channels, and cannot skip the taps that lie in padding.
    useful = math.prod(axis.mean_taps(1) / axis.taps for axis in p.axes)
    if p.shape[-1] >= 12 and useful >= 0.25:
        return [_implicit_product(gpu, p)]
    return [_direct(gpu, p)]


def _implicit_product(gpu: Gpu, p: Convolution) -> Kernel:
    """A matrix product whose rows are output positions, and whose terms are taps and channels."""
    groups, *rows, outputs = p.shape
    terms = p.w.shape[1:-1]

    def patch(b: Builder, at: Point, mask: Mask) -> Element:
        (image, *position), (*tap, channel) = unravel(at[1], rows), unravel(at[2], terms)
        space = [axis.source(*pair) for axis, *pair in zip(p.axes, position, tap, strict=True)]
        inside = [
            side for axis, i in zip(p.axes, space, strict=True) for side in within(i, axis.size)
        ]
        return load_or_zero(b, p.x, (at[0], image, *space, channel), (*mask, *inside))

    def sink(b: Builder, at: Point, values: Sequence[Element]) -> None:
        p.sink(b, (at[0], *unravel(at[1], rows), at[2]), values)

    m, k = math.prod(rows), math.prod(terms)
    patches = Computed((groups, m, k), p.dtype, p.x.cost, patch)
    filters = reindexed(
        p.w, (groups, k, outputs), lambda at: (at[0], *unravel(at[1], terms), at[2])
    )
    return tiled_product("conv_tiled", gpu, patches, filters, sink)


def _direct(gpu: Gpu, p: Convolution) -> Kernel:
    """A thread sums a few output channels at one position, over only the taps that meet data."""
    outputs, channels = p.shape[-1], p.x.shape[-1]
    width = even_split(outputs, 4)
    # Warps lie along whichever of the group, image and spatial axes is adjacent in the input.
    access = Access(p.x.shape, p.x.load)
    order = sorted(range(len(p.shape) - 1), key=lambda n: (p.shape[n] > 1, -access.scatter(n)))
    b = Builder()

    def emit(group: Index, image: Index, position: Point, first: Index) -> None:
        def factors(at: Point) -> Iterator[tuple[Element, Element]]:
            *tap, channel = at
            space = [axis.source(*pair) for axis, *pair in zip(p.axes, position, tap, strict=True)]
            x = p.x.load(b, (group, image, *space, channel))
            for n in range(width):
                yield x, p.w.load(b, (group, *at, (first + n).clamp(0, outputs - 1)))

        spans = [axis.useful_taps(index, 1) for axis, index in zip(p.axes, position, strict=True)]
        totals = sum_products(b, p.dtype, width, 1, [*spans, Span(channels)], factors)
        for n, total in enumerate(totals):
            for _ in b.where(within(first + n, outputs)):
                p.sink(b, (group, image, *position, first + n), [total])

    for strip, *at in sweep(b, gpu, [ceil_div(outputs, width), *(p.shape[n] for n in order)]):
        group, image, *position = (at[order.index(n)] for n in range(len(order)))
        emit(group, image, tuple(position), strip * width)
    return b.finish("conv_direct", p.work)
