"""Filters that pick one element of each window: the least, the greatest, or one of some rank.

SciPy leaves their results open where a window has a NaN.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from nbx.errors import UnsupportedError
from nbx.internals.typing import Function
from nbx.ir.rounding import ceil_div
from nbx.library.lax import control
from nbx.library.scipy.ndimage import arguments
from nbx.library.scipy.ndimage.arguments import narrowed, per_axis, standing_for
from nbx.library.scipy.ndimage.windows import Windows, beside, extended, fold_runs
from nbx.library.typing import Array, Axes, MaybeShape, Numeric, ShapeLike
from nbx.tracing import convert
from nbx.tracing.tracer import Tracer

Pick = Callable[[Array, Array], Array]

# A network for more than this would not fit in one kernel.
_MOST_SORTED = 49
_SLAB = 1 << 20


def _lesser(x: Array, y: Array) -> Array:
    """One instruction, where `np.minimum` would look for NaN."""
    return np.where(x < y, x, y)


def _greater(x: Array, y: Array) -> Array:
    return np.where(y < x, x, y)


def _picked(x: Array, dtype: np.dtype) -> Array:
    """SciPy passes each through a float64, which only the widest integers notice."""
    is_same = x.dtype == dtype and (dtype.itemsize < 8 or dtype.kind == "f")
    return x if is_same else narrowed(x.astype(float), dtype)


def _extreme1d(
    pick: Pick, x: Array, size: int, axis: int, dtype: np.dtype, mode: str, cval: Numeric, at: int
) -> Array:
    axis %= x.ndim
    image = Windows.along(beside(x, mode, cval), axis, size, at, mode, cval).image
    return _picked(fold_runs(pick, image, axis, size), dtype)


class Options(NamedTuple):
    size: MaybeShape
    footprint: Array | None
    output: np.dtype
    mode: str
    cval: Numeric
    origin: ShapeLike
    axes: Axes


def _extreme(pick: Pick, input: Array, options: Options) -> Array:
    x, (size, footprint, dtype, mode, cval, origin, axes) = input, options
    if footprint is not None and not (footprint := np.asarray(footprint, bool)).all():
        footprint, origins = arguments.spread(x, axes, footprint, origin)
        assert isinstance(footprint, np.ndarray)
        windows = Windows.of(x, footprint.shape, origins, mode, cval)
        return _picked(functools.reduce(pick, windows.taps(footprint)), dtype)
    sizes = size if footprint is None else footprint.shape
    for axis, length, shift, edge in per_axis(x, axes, sizes, origin, mode):
        if length > 1:
            x = _extreme1d(pick, x, int(length), axis, dtype, edge, cval, shift)
    return x


def _extreme_filters(pick: Pick, line: Function, *wholes: Function) -> None:
    @standing_for(line)
    def along(
        input: Tracer, size: int, axis: int, output: np.dtype, mode: str, cval: Numeric, origin: int
    ) -> Array:
        return _extreme1d(pick, input, size, axis, output, mode, cval, origin)

    for whole in wholes:
        standing_for(whole)(functools.partial(_extreme, pick))


_extreme_filters(_lesser, ndimage.minimum_filter1d, ndimage.minimum_filter, ndimage.grey_erosion)
_extreme_filters(_greater, ndimage.maximum_filter1d, ndimage.maximum_filter)


@standing_for(ndimage.grey_dilation)
def grey_dilation(input: Tracer, options: Options) -> Array:
    footprint = options.footprint
    shape = options.size if footprint is None else np.shape(footprint)
    _, sizes, given = zip(*per_axis(input, options.axes, shape, options.origin), strict=True)
    flipped = None if footprint is None else np.flip(footprint)
    origins = arguments.mirrored(sizes, given)
    return _extreme(_greater, input, options._replace(footprint=flipped, origin=origins))


def _compound(original: Function, *steps: Callable[..., Array]) -> None:
    @standing_for(original)
    def both(input: Array, options: Options) -> Array:
        for step, dtype in zip(steps, (input.dtype, options.output), strict=True):
            input = step(input, options._replace(output=dtype)).astype(dtype)
        return input


_compound(ndimage.grey_opening, functools.partial(_extreme, _lesser), grey_dilation)
_compound(ndimage.grey_closing, grey_dilation, functools.partial(_extreme, _lesser))


# Ranks


def _exchanges(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange, which sorts any number of elements."""
    top = 1 << (count - 1).bit_length() - 1
    for bit in (top >> n for n in range(top.bit_length())):
        half, wanted, distance = top, 0, bit
        while distance:
            yield from ((n, n + distance) for n in range(count - distance) if n & bit == wanted)
            half, wanted, distance = half >> 1, bit, half - bit


def _by_network(taps: Sequence[Array], rank: int) -> Array:
    """What has no bearing on the wanted rank is dead code."""
    wires = list(taps)
    for low, high in _exchanges(len(wires)):
        x, y = wires[low], wires[high]
        is_less = x < y
        wires[low], wires[high] = np.where(is_less, x, y), np.where(is_less, y, x)
    return wires[rank]


def _by_sorting(windows: Windows, footprint: np.ndarray, rank: int) -> Array:
    """A slab at a time, since every window is copied."""
    view, _ = windows.stacked()
    count, shape = np.count_nonzero(footprint), view.shape[: footprint.ndim]
    rows = ceil_div(shape[0], ceil_div(view.size, _SLAB))
    slabs = ceil_div(shape[0], rows)
    widths = [(0, slabs * rows - shape[0]), *((0, 0) for _ in shape[1:])]
    view, _ = Windows(extended(windows.image, widths, "constant", 0), windows.shape).stacked()

    def step(_: None, slab: Tracer) -> tuple[None, Array]:
        flat = slab.reshape(rows, *shape[1:], footprint.size)
        kept = flat if count == footprint.size else flat[..., np.flatnonzero(footprint)]
        return None, np.sort(kept)[..., rank]

    _, found = control.scan(step, None, view.reshape(slabs, rows, *view.shape[1:]))
    return found.reshape(slabs * rows, *shape[1:])[: shape[0]]


def ranked(x: Tracer, choose: Callable[[int], int], options: Options) -> Array:
    """`choose` gives the rank, from how many elements a window has."""
    size, footprint, dtype, mode, cval, origin, axes = options
    if footprint is None:
        footprint = np.ones([length for _, length in per_axis(x, axes, size)])
    footprint, origins = arguments.spread(x, axes, np.asarray(footprint, bool), origin)
    assert isinstance(footprint, np.ndarray)
    count = int(footprint.sum())
    if (rank := choose(count) % count) in (0, count - 1):
        if not isinstance(mode, str):
            mode = [dict(per_axis(x, axes, mode)).get(n, "constant") for n in range(x.ndim)]
        pick = _greater if rank else _lesser
        return _extreme(pick, x, Options(None, footprint, dtype, mode, cval, origins, None))
    if x.ndim == 1 and count < footprint.size:
        raise UnsupportedError(
            "SciPy's rank filters ignore the holes in a footprint= of one dimension; "
            "give the array and the footprint another axis, as in x[None]"
        )
    if x.ndim == 1:
        cval = convert.asarray(cval).astype(x.dtype if x.dtype.kind == "f" else np.int64)
    x = x.astype(np.uint8) if x.dtype == bool else x
    windows = Windows.of(beside(x, mode, cval), footprint.shape, origins, mode, cval)
    if count <= _MOST_SORTED or not x.size:
        found = _by_network(windows.taps(footprint), rank)
    else:
        found = _by_sorting(windows, footprint, rank)
    return found if x.ndim == 1 else _picked(found, dtype)


@standing_for(ndimage.median_filter)
def median_filter(input: Tracer, options: Options) -> Array:
    return ranked(input, lambda n: n // 2, options)


@standing_for(ndimage.rank_filter)
def rank_filter(input: Tracer, rank: int, options: Options) -> Array:
    return ranked(input, lambda _: rank, options)


@standing_for(ndimage.percentile_filter)
def percentile_filter(input: Tracer, percentile: float, options: Options) -> Array:
    def choose(count: int) -> int:
        return min(int(count * (percentile + 100.0 * (percentile < 0)) / 100.0), count - 1)

    return ranked(input, choose, options)
