"""The neighbours of each pixel, as views of an image that has been given a halo."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nbx.ir.graph import Shape, Value
from nbx.library.numpy.shapes import cut
from nbx.library.typing import Array, Numeric
from nbx.ops import indexed, views
from nbx.ops.elementwise import Const
from nbx.ops.indexed import Update
from nbx.targets.base import CACHE_LINE
from nbx.tracing import adoption, convert, tracer
from nbx.tracing.tracer import Tracer

CONSTANT = ("constant", "grid-constant")

# Beyond this, a run is folded in two rounds.
_LONGEST_RUN = 12
_CRITICAL_STRIDE = 1024


def folded(places: np.ndarray, size: int, mode: str) -> np.ndarray:
    """The element that stands at each place, inside an axis or beyond it."""
    if mode == "nearest" or size == 1:
        return np.clip(places, 0, size - 1)
    if mode in ("wrap", "grid-wrap"):
        return places % size
    period = 2 * size - 2 * (mode == "mirror")
    places = places % period
    return np.where(places < size, places, period - places - (mode != "mirror"))


def beside(x: Array, mode: str, cval: Numeric) -> Array:
    """`x` in a dtype that holds what lies beyond its edges too."""
    if mode not in CONSTANT:
        return x
    known = np.asarray(adoption.real(cval)) if adoption.is_known(cval) else None
    with np.errstate(all="ignore"):
        fits = known is not None and np.array_equal(known.astype(x.dtype), known, equal_nan=True)
    return x if fits else x.astype(float)


def extended(x: Array, widths: Sequence[tuple[int, int]], mode: str, cval: Numeric) -> Tracer:
    """The halo is written round the image, so whatever makes the image writes it in place."""
    inner = convert.value(x)
    shape = tuple(before + n + after for n, (before, after) in zip(x.shape, widths, strict=True))
    if shape == x.shape:
        return tracer.array(inner)
    filler = convert.asarray(cval if mode in CONSTANT else 0).astype(x.dtype)
    # Rows that lie a multiple of a page apart would all want the same few lines of a cache.
    is_aliased = not any(widths[-1]) and not shape[-1] * x.itemsize % _CRITICAL_STRIDE
    slack = CACHE_LINE // x.itemsize if is_aliased else 0
    whole = views.broadcast(convert.value(filler), (*shape[:-1], shape[-1] + slack))
    whole = _written(whole, inner, [before for before, _ in widths])
    for axis, (before, _) in enumerate(widths if mode not in CONSTANT and x.size else ()):
        size = x.shape[axis]
        for edge in filter(None, (range(before), range(before + size, shape[axis]))):
            sources = before + folded(np.array(edge) - before, size, mode)
            starts = [edge.start * (n == axis) for n in range(x.ndim)]
            whole = _written(whole, _taken(whole, axis, sources), starts)
    return tracer.array(whole)[..., : shape[-1]]


def _written(whole: Value, part: Value, starts: Sequence[int]) -> Value:
    box = views.affine(part.shape, [views.along(n, part.ndim, at) for n, at in enumerate(starts)])
    return indexed.update(whole, Update(whole.shape, box), part)


def _taken(x: Value, axis: int, places: np.ndarray) -> Value:
    step, *others = set(np.diff(places).tolist()) or {1}
    if others:
        return views.moveaxis(
            indexed.gather(views.moveaxis(x, axis, 0), [Const(places)()]), 0, axis
        )
    coordinates = list(views.identity(x.shape).coordinates)
    coordinates[axis] = views.along(axis, x.ndim, int(places[0]), step)
    return views.view(x, views.with_axis(x.shape, axis, len(places)), coordinates)


@dataclass(frozen=True)
class Windows:
    """A window of some `shape` round each pixel."""

    image: Tracer
    shape: Shape

    @staticmethod
    def of(x: Array, shape: Shape, origins: Sequence[int], mode: str, cval: Numeric) -> "Windows":
        pairs = zip(shape, origins, strict=True)
        widths = [(size // 2 + origin, (size - 1) // 2 - origin) for size, origin in pairs]
        return Windows(extended(x, widths, mode, cval), shape)

    @staticmethod
    def along(x: Array, axis: int, size: int, origin: int, mode: str, cval: Numeric) -> "Windows":
        origins = views.with_axis((0,) * x.ndim, axis, origin)
        return Windows.of(x, views.with_axis((1,) * x.ndim, axis, size), origins, mode, cval)

    def tap(self, number: int) -> Tracer:
        """One element of every window, counted in C order."""
        sizes = zip(np.unravel_index(number, self.shape), self.shape, self.image.shape, strict=True)
        return self.image[tuple(slice(int(at), int(at) + n - size + 1) for at, size, n in sizes)]

    def taps(self, footprint: np.ndarray) -> list[Array]:
        return [self.tap(number) for number in np.flatnonzero(footprint).tolist()]

    def stacked(self) -> tuple[Array, tuple[int, ...]]:
        """All of them, and the axes that are a window's own."""
        view = np.lib.stride_tricks.sliding_window_view(self.image, self.shape)
        return view, tuple(range(len(self.shape), view.ndim))


def fold_runs(combine: Callable[[Array, Array], Array], x: Array, axis: int, size: int) -> Array:
    """Each run of `size` along an axis, combined. Long ones share shorter ones."""
    count = x.shape[axis] - size + 1
    block = math.isqrt(size) if size > _LONGEST_RUN else 1
    blocks, whole = fold_runs(combine, x, axis, block) if block > 1 else x, size - size % block
    terms: list[Array] = [cut(blocks, axis, at, at + count) for at in range(0, whole, block)]
    terms += [cut(x, axis, at, at + count) for at in range(whole, size)]
    return functools.reduce(combine, terms)
