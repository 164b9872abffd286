"""The sizes of a convolution, and which taps meet data."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Shape
from nbx.ir.index import Index, Mask, Point, within_shape
from nbx.ir.loops import Kernel
from nbx.ir.scalar.elements import constant
from nbx.kernels.common.access import Access
from nbx.kernels.common.sources import Sink, Source
from nbx.kernels.common.sums import Span
from nbx.ops.products import Window

# Axes of the result. The input has the same ones, but for its channels.
GROUP, IMAGE, ROW, CHANNEL = 0, 1, -2, -1


@dataclass(frozen=True)
class Axis:
    """One spatial axis: `size` inputs and a filter of `taps`."""

    window: Window
    size: int
    taps: int

    @property
    def positions(self) -> int:
        return self.window.positions(self.size, self.taps)

    def source(self, position: Index, tap: Index | int) -> Index:
        """The input that a tap meets. Outside `range(size)` it meets padding."""
        return position * self.window.stride + tap * self.window.dilation - self.window.before

    def reach(self, count: int) -> int:
        """How many inputs, padding included, lie under `count` adjacent positions."""
        return (count - 1) * self.window.stride + self.window.span(self.taps)

    def useful_taps(self, position: Index, count: int) -> Span:
        """The taps that meet data at any of `count` positions from `position`."""
        dilation = self.window.dilation
        start = (-(self.source(position + (count - 1), 0) // dilation)).clamp(0, self.taps)
        stop = ((self.size - 1 - self.source(position, 0)) // dilation + 1).clamp(0, self.taps)
        return Span((stop - start).clamp(0, self.taps), start)

    def mean_taps(self, count: int) -> float:
        """The mean length of `useful_taps`, over a sample of the tiles of `count` positions."""
        tiles = range(0, self.positions, count)
        sample = tiles[len(tiles) // 32 :: max(1, len(tiles) // 16)]
        return sum(self.useful_taps(Index(p), count).longest for p in sample) / len(sample)


@dataclass(frozen=True)
class Convolution:
    """Correlates `x`, (groups, images, space..., C), with `w`, (groups, taps..., C, O)."""

    x: Source
    w: Source
    sink: Sink
    axes: tuple[Axis, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.x.dtype

    @property
    def shape(self) -> Shape:
        """The result's: (groups, images, positions..., O)."""
        return (*self.x.shape[:2], *(axis.positions for axis in self.axes), self.w.shape[-1])

    @property
    def work(self) -> int:
        return math.prod(self.shape) * math.prod(self.w.shape[1:-1])

    def under(self, position: Sequence[Index], tap: Sequence[Index]) -> Point:
        """The place in the input that a tap meets. It may be in the padding."""
        return tuple(x.source(*pair) for x, *pair in zip(self.axes, position, tap, strict=True))

    def is_data(self, place: Sequence[Index]) -> Mask:
        return within_shape(place, self.x.shape[2:-1])

    def accesses(self) -> tuple[Access, Access]:
        """How the input is read, and how the result is written."""
        zero = constant(0, self.dtype)
        writing = Access(self.shape, lambda b, at: self.sink(b, at, [zero]))
        return Access(self.x.shape, self.x.load), writing


@dataclass(frozen=True)
class Candidate:
    """One way to compute a convolution, and about how many cycles of one core it would take."""

    cycles: float
    kernels: Callable[[], list[Kernel]]
