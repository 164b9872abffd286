"""A direct convolution with a warp's lanes on different images, for filters that meet much padding.

All lanes are then at one position, so they skip the same taps and share each weight. It works on
copies of the input and the result in which the images of each bundle are interleaved.
"""

import math
from collections.abc import Iterator

import numpy as np

from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import Index, Point, ravel, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar import elements
from nbx.kernels.common.conv_geometry import Convolution
from nbx.kernels.common.sources import Array, Part, Place, Sink, Source, reindexed, store_each
from nbx.kernels.gpu import conv_direct
from nbx.kernels.gpu.row_tiles import RowBlock, RowTile
from nbx.kernels.gpu.sweep import BLOCK
from nbx.targets.base import Gpu

# A bundle stays in the cache while it is worked on.
_BUNDLE = 64
_WINDOW_BYTES = 384
# The multiply-adds, for each element of the input and the result, that make up for the copies.
_LEAST_WORK = 256


def suits(p: Convolution) -> bool:
    images, copied = p.shape[1], math.prod(p.x.shape) + math.prod(p.shape)
    is_padded = any(axis.mean_taps(1) < conv_direct.DENSE * axis.taps for axis in p.axes)
    fills_bundles = 8 * images >= 7 * _BUNDLE * ceil_div(images, _BUNDLE)
    return is_padded and fills_bundles and p.work >= _LEAST_WORK * copied


def schedule(gpu: Gpu, p: Convolution) -> list[Kernel]:
    """The bundles of each group are convolved as if they were further groups."""
    bundles = ceil_div(p.shape[1], _BUNDLE)
    x, y = (_bundled(shape, p.dtype) for shape in (p.x.shape, p.shape))
    w = reindexed(p.w, (x.shape[0], *p.w.shape[1:]), lambda at: (at[0] // bundles, *at[1:]))
    direct = conv_direct.kernel(gpu, Convolution(x, w, store_each([y]), p.axes))
    return [_interleave(p.x, x), direct, _separate(y, p.shape, p.sink)]


def _bundled(shape: Shape, dtype: np.dtype) -> Place:
    """Room for (groups, images, ...) as (bundles, images, ...), with the images adjacent."""
    groups, images, *rest = shape
    array = Array.new((groups * ceil_div(images, _BUNDLE), *rest, _BUNDLE), dtype)
    return Part(array, (array.shape[0], _BUNDLE, *rest), lambda at: (at[0], *at[2:], at[1]))


def _interleave(x: Source, bundled: Place) -> Kernel:
    """Zeros fill up the last bundle."""
    b, zero = Builder(), elements.constant(0, x.dtype)
    for window in _Window.grid(b, x.shape, x.dtype):
        window.tile.read(b, reindexed(x, x.shape[1:], window.in_group), window.start)
        b.barrier()
        for image, offset, at in window.across_images(b):
            is_real = window.block.has(image)
            value = window.tile.row(image).load(b, (offset,), is_real)
            bundled.store(b, at, elements.select(b.holds(is_real), value, zero))
    return b.finish("interleave", math.prod(x.shape))


def _separate(bundled: Place, shape: Shape, sink: Sink) -> Kernel:
    b = Builder()
    for window in _Window.grid(b, shape, bundled.dtype):
        for image, offset, at in window.across_images(b):
            window.tile.row(image).store(b, (offset,), bundled.load(b, at))
        b.barrier()
        for at, value in window.tile.contents(b, window.start):
            sink(b, window.in_group(at), [value])
    return b.finish("separate", math.prod(shape))


class _Window:
    """A block's share of a copy: some adjacent elements of each image of one bundle."""

    def __init__(self, shape: Shape, dtype: np.dtype, at: Point, thread: Index) -> None:
        self.group, bundle, number = at
        self.block = RowBlock(shape[1:2], bundle * _BUNDLE, _BUNDLE, thread, BLOCK)
        self.tile = RowTile(self.block, shape[2:], dtype, _length(dtype))
        self.start = number * self.tile.length
        self.bundle = ravel(at[:2], (shape[0], ceil_div(shape[1], _BUNDLE)))

    @staticmethod
    def grid(b: Builder, shape: Shape, dtype: np.dtype) -> Iterator["_Window"]:
        groups, images, *rest = shape
        counts = groups, ceil_div(images, _BUNDLE), ceil_div(math.prod(rest), _length(dtype))
        for number, thread in b.grid(math.prod(counts), BLOCK):
            yield _Window(shape, dtype, unravel(number, counts), thread)

    def in_group(self, at: Point) -> Point:
        return self.group, *at

    def across_images(self, b: Builder) -> Iterator[tuple[Index, Index, Point]]:
        """This thread's elements: the image, the offset in the window, and the bundled position."""
        shape = self.tile.shape
        for turn in b.loop(_BUNDLE * self.tile.length // BLOCK, role="unrolled"):
            offset, image = divmod(turn * BLOCK + self.block.thread, _BUNDLE)
            for _ in b.where(within(self.start + offset, math.prod(shape))):
                yield image, offset, (self.bundle, image, *unravel(self.start + offset, shape))


def _length(dtype: np.dtype) -> int:
    return _WINDOW_BYTES // max(4, dtype.itemsize)
