"""Convolution with too few channels for a matrix tile: depthwise, images, and wide filters.

Warps lie along the axis that is adjacent in the input, so their loads are coalesced. A thread
slides along another axis, and uses each element that it loads for every sum that it can.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.index import Index, Point, lanes, within, within_shape
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, even_split
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Element
from nbx.kernels.common.conv_geometry import Convolution
from nbx.kernels.common.sources import load_or_zero
from nbx.kernels.common.sums import Span, Tile
from nbx.kernels.gpu import vectors
from nbx.kernels.gpu.sweep import sweep
from nbx.targets.base import Gpu

_GROUPS, _IMAGES, _SPACE = 0, 1, 2  # Axes of the input.
_MOST_SUM_BYTES, _MOST_SLID, _MOST_UNROLLED = 144, 12, 400
# Below this share of useful taps, a loop over those alone beats testing each.
DENSE = 0.85
_LOAD_COST = 4


@dataclass(frozen=True)
class _Strip:
    """A thread's sums: `width` outputs, and `length` positions along spatial `axis`.

    Each is a vector of `lanes`, which lies `across` the groups or the images.
    """

    width: int
    lanes: int = 1
    across: int = _GROUPS
    axis: int | None = None
    length: int = 1

    @property
    def vector(self) -> tuple[int, int]:
        """Its groups and its images."""
        return (self.lanes, 1) if self.across == _GROUPS else (1, self.lanes)

    def counts(self, p: Convolution) -> list[int]:
        """How many strips lie along each axis of the result."""
        space = (self.length if n == self.axis else 1 for n in range(len(p.axes)))
        return list(map(ceil_div, p.shape, (*self.vector, *space, self.width)))


def kernel(gpu: Gpu, p: Convolution) -> Kernel:
    spread = partial(vectors.spread, p.x.shape, p.x.load)
    *outer, adjacent = sorted(range(len(p.shape) - 1), key=lambda n: -spread(n))
    strip = min(_strips(p, adjacent), key=partial(_cost, gpu, p))
    counts, order = strip.counts(p), [len(p.shape) - 1, *outer, adjacent]
    b = Builder()
    for at in sweep(b, gpu, [counts[n] for n in order]):
        _Thread(b, p, strip, [at[order.index(n)] for n in range(len(order))]).emit(adjacent)
    return b.finish("conv_direct", p.work)


def _strips(p: Convolution, adjacent: int) -> Iterator[_Strip]:
    size = max(4, p.dtype.itemsize)
    for single in _vectors(p, adjacent, 16 // size):
        yield single
        longest = min(_MOST_SLID, _MOST_SUM_BYTES // (single.width * single.lanes * size))
        for number, axis in enumerate(p.axes):
            if _SPACE + number != adjacent and axis.taps <= _MOST_SLID:
                lengths = {even_split(axis.positions, most) for most in range(2, longest + 1)}
                yield from (replace(single, axis=number, length=n) for n in sorted(lengths))


def _vectors(p: Convolution, adjacent: int, most: int) -> list[_Strip]:
    """Strips of one position."""
    width = even_split(p.shape[-1], 4)
    if adjacent == _GROUPS and width == 1:
        return [_Strip(width, vectors.vector_width(p.x.shape, p.x.load, _GROUPS, most))]
    widest = vectors.vector_width(p.x.shape, p.x.load, _IMAGES, most) if adjacent == _IMAGES else 1
    return [_Strip(width, 2**n, _IMAGES) for n in range(widest.bit_length())]


def _cost(gpu: Gpu, p: Convolution, strip: _Strip) -> float:
    """Instructions for each thread, times the threads, of which too few are no faster."""
    steps, taps, inputs, useful = math.prod(p.w.shape[1:-1]), 1, 1, 1.0
    if strip.axis is not None:
        axis = p.axes[strip.axis]
        steps, taps = steps // axis.taps, axis.taps
        inputs = min(axis.reach(strip.length), strip.length * taps, axis.size)
        # A strip that spans its axis is known to meet the padding, and leaves those taps out.
        useful = axis.mean_taps(1) if strip.length == axis.positions else taps
    products = useful * strip.length * strip.lanes
    each = strip.width * (products + taps * _LOAD_COST) + _LOAD_COST * inputs
    return steps * each * max(math.prod(strip.counts(p)), gpu.resident_threads // 8)


class _Thread:
    def __init__(self, b: Builder, p: Convolution, strip: _Strip, at: Sequence[Index]) -> None:
        self.b, self.p, self.strip = b, p, strip
        _, _, *self.first, output = at
        self.group, self.image = (x * n + lanes(n) for x, n in zip(at, strip.vector, strict=False))
        self.outputs = [output * strip.width + n for n in range(strip.width)]
        self.positions = [self._along(self.first, n, strip.length) for n in range(strip.length)]
        self.slid_taps = 1 if strip.axis is None else p.axes[strip.axis].taps
        self.skipping: set[int] = set()

    def _along(self, at: Sequence[Index], offset: int, scale: int = 1) -> list[Index]:
        return [x * scale + offset if n == self.strip.axis else x for n, x in enumerate(at)]

    def emit(self, adjacent: int) -> None:
        b, p, strip = self.b, self.p, self.strip
        tile = Tile(b, p.dtype, strip.length * strip.width, strip.lanes)
        additions = self.slid_taps * len(elements.part_dtypes(p.dtype))
        tile.accumulate(self._spans(adjacent), self._step, additions)
        totals = iter(tile.get())
        for position in self.positions:
            for output, total in zip(self.outputs, totals, strict=False):
                at = (self.group, self.image, *position, output)
                for _ in b.where(within_shape(at[_SPACE:], p.shape[_SPACE:])):
                    p.sink(b, at, [total])

    def _spans(self, adjacent: int) -> list[Span]:
        """The loops over taps and channels. The inner ones are unrolled while that is short."""
        spans = []
        for number, axis in enumerate(self.p.axes):
            useful = axis.useful_taps(self.first[number], 1)
            # A warp is as slow as its slowest lane, so skipping gains nothing along it.
            is_futile = _SPACE + number == adjacent and useful.longest == axis.taps
            if number == self.strip.axis:
                spans.append(Span(1))
            elif is_futile or axis.mean_taps(1) >= DENSE * axis.taps:
                spans.append(Span(axis.taps))
            else:
                spans.append(useful)
                self.skipping.add(number)
        spans.append(Span(self.p.x.shape[-1]))
        size = self.slid_taps * self.strip.length * self.strip.width * self.strip.lanes
        for number in reversed(range(len(spans))):
            size = max(size, _MOST_UNROLLED // 16) * spans[number].longest
            if number in self.skipping or size > _MOST_UNROLLED:
                break
            spans[number] = replace(spans[number], role="unrolled")
        return spans

    def _step(self, tile: Tile, at: Point) -> None:
        b, p, (*first_tap, channel) = self.b, self.p, at
        totals, last = tile.get(), p.shape[-1] - 1
        for offset in range(self.slid_taps):
            tap = self._along(first_tap, offset)
            for number, position in enumerate(self.positions):
                if (x := self._input(position, tap, channel)) is None:
                    continue
                for n, output in enumerate(self.outputs, number * self.strip.width):
                    w = p.w.load(b, (self.group, *tap, channel, output.clamp(0, last)))
                    totals[n] = elements.multiply_add(x, w, totals[n])
        for variable, total in zip(tile.sums, totals, strict=True):
            variable.set([total])

    def _input(self, position: list[Index], tap: list[Index], channel: Index) -> Element | None:
        """What a tap meets, or None if that is always padding. The builder loads each just once."""
        axes, space = self.p.axes, self.p.under(position, tap)
        tested = (n for n in range(len(axes)) if n not in self.skipping)
        mask = sum((within(space[n], axes[n].size) for n in tested), ())
        if any(index.high < 0 for index in mask):
            return None
        at = (self.group, self.image, *space, channel)
        return self.b.once((self, at), lambda: load_or_zero(self.b, self.p.x, at, mask))
