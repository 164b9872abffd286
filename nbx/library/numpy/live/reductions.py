"""Reductions and running totals along a live axis."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from nbx.errors import ArgumentError, DivisionError, ShapeError
from nbx.internals.numpy import NO_VALUE
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.library.numpy.live.blockwise import kept
from nbx.library.numpy.live.table import AnyArray, AnyArrayLike, arrayed, implements
from nbx.library.numpy.shapes import along
from nbx.library.numpy.ufunc_methods import REORDERABLE
from nbx.library.typing import ArrayLike, Axes, DTypeLike
from nbx.ops import views
from nbx.ops.elementwise import apply, cast, full
from nbx.tracing import convert, ranges, tracer
from nbx.tracing.slices import chunks, live
from nbx.tracing.slices.chunks import Chunks
from nbx.tracing.slices.live import Live, Read, chunked
from nbx.tracing.slices.windows import Window
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer


def running_dtype(dtype: np.dtype, summed: Mapping[int, Window]) -> np.dtype:
    """Narrow floats are summed wide where many chunks are added up in turn."""
    is_swept = dtypes.kind(dtype) in "fc" and summed and not chunks.is_bulk(summed)
    return np.result_type(dtype, np.float64) if is_swept else dtype


def folded(name: str, windows: Mapping[int, Window], part: Read, start: Value) -> Value:
    """The parts of every chunk, combined by a scalar function."""
    first = views.broadcast(start, part(chunks.whole(windows)).shape)
    return chunks.sweep(windows, lambda parts, state: apply(name, state, part(parts)), first)


def _identity(ufunc: np.ufunc, dtype: np.dtype) -> np.ndarray:
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)
    far = dtypes.limits(dtype)[1 if ufunc in (np.minimum, np.fmin) else 0]
    far = math.nan if ufunc in (np.fmax, np.fmin) and dtype.kind not in "biu" else far
    return np.array(complex(far, far) if dtype.kind == "c" else far, dtype)


def count(x: Live, axis: Axes) -> Tracer | int:
    """How many elements lie along some axes."""
    sizes = [x.sizes[n] for n in convert.axes(axis, x.ndim)]
    multiply: Callable[..., Tracer] = np.multiply  # Unlike `*`, it makes no check for overflow.
    return functools.reduce(multiply, sizes) if sizes else 1


@implements("reduce")
def reduce(
    ufunc: np.ufunc,
    array: Live,
    axis: Axes = 0,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    initial: ArrayLike = NO_VALUE,
    where: AnyArrayLike = True,
) -> AnyArray:
    if ufunc.__name__ not in REORDERABLE:
        return NotImplemented
    final = ufunc.reduce(np.ones(1, dtype or array.dtype), dtype=dtype).dtype
    x: Live = array if final == array.dtype else array.astype(final)
    if ufunc.identity is None and initial is NO_VALUE:
        if where is not True:
            raise ShapeError(f"{ufunc.__name__} has no identity, so with where= pass initial= too")
        if is_empty := ranges.beyond(convert.value(count(x, axis)), 1, 2**63):
            message = f"an empty slice or selection has no {ufunc.__name__}; pass initial="
            current().check(is_empty, ShapeError, message)
    x = x if where is True else np.where(where, x, _identity(ufunc, final)[()])  # type: ignore[arg-type, assignment]
    axes = convert.axes(axis, x.ndim)
    found = _reduced(ufunc, x, axes)
    if initial is not NO_VALUE:
        found = ufunc(found, tracer.result(convert.stored(initial, final)))
    return found[tuple(0 if n in axes and not keepdims else slice(None) for n in range(x.ndim))]


def _reduced(ufunc: np.ufunc, x: Live, axes: tuple[int, ...]) -> AnyArray:
    gone = {n: window for n, window in x.fresh_windows.items() if n in axes}
    left = {n: window for n, window in x.fresh_windows.items() if n not in axes}
    wide, read = running_dtype(x.dtype, gone) if ufunc is np.add else x.dtype, x.reader()
    start = full((), _identity(ufunc, wide), wide)

    def total(outer: Chunks) -> Value:
        def part(inner: Chunks) -> Value:
            block = chunks.masked(cast(read({**outer, **inner}), wide), inner, start)
            return ufunc.reduce(tracer.array(block), axes, wide, keepdims=True).value

        return cast(folded(ufunc.__name__, gone, part, start), x.dtype)

    return kept(chunked(total, left)) if left else tracer.array(total({}))


@implements(np.average)
def _average(
    a: Live, axis: int | None = None, weights: AnyArrayLike | None = None, keepdims: bool = False
) -> AnyArray:
    if weights is None:
        return a.mean(axis, keepdims=keepdims)
    if (w := arrayed(weights)).ndim != a.ndim:
        if w.ndim != 1 or not isinstance(axis, int):
            return NotImplemented
        w = w[(..., *[None] * (a.ndim - 1 - convert.axis(axis, a.ndim)))]
    dtype = np.result_type(a.dtype, w.dtype, *[float] if a.dtype.kind in "biu" else [])
    weight = (np.zeros_like(a, dtype) + w).sum(axis, keepdims=keepdims)
    convert.check(np.any(weight == 0), DivisionError, "the weights sum to zero")
    return np.multiply(a, w, dtype=dtype).sum(axis, keepdims=keepdims) / weight


@implements(np.linalg.norm)
def _norm(
    x: Live, ord: float | str | None = None, axis: int | None = None, keepdims: bool = False
) -> AnyArray:
    is_of_vectors = isinstance(axis, int) or x.ndim == 1
    if ord is not None and not (is_of_vectors and ord in (1, 2, np.inf)):
        return NotImplemented
    sizes = abs(x if x.dtype.kind in "fc" else x.astype(float))
    if ord in (1, np.inf):
        return reduce(np.add if ord == 1 else np.maximum, sizes, axis, None, keepdims, 0)
    return np.sqrt((sizes**2).sum(axis, keepdims=keepdims))


def _place_of(
    extreme: Callable[..., AnyArray],
    worst: float | None,
    a: Live,
    axis: int | None = None,
    keepdims: bool = False,
) -> AnyArray:
    """With a `worst` value, NaN counts as that."""
    x, n = along(a, axis)
    if n not in x.windows or (keepdims and x.ndim != a.ndim):
        return NotImplemented
    if worst is not None and x.dtype.kind in "fc":
        is_void = np.any(np.isnan(x).all(n))
        convert.check(is_void, ArgumentError, "a slice is all NaN")
        x = arrayed(np.where(np.isnan(x), worst, x))
    window = x.windows[n]
    places = live.counting(window)[(..., *[None] * (x.ndim - 1 - n))]
    is_best = (x == extreme(x, n, keepdims=True)) | (x != x)
    found = np.min(np.where(is_best, places, window.capacity), n, keepdims=keepdims)
    return np.clip(found, 0, max(window.capacity - 1, 0))  # For the sake of its bounds.


implements(np.argmax)(functools.partial(_place_of, np.max, None))
implements(np.argmin)(functools.partial(_place_of, np.min, None))
implements(np.nanargmax)(functools.partial(_place_of, np.max, -np.inf))
implements(np.nanargmin)(functools.partial(_place_of, np.min, np.inf))


@implements("accumulate")
def accumulate(ufunc: np.ufunc, array: Live, axis: int = 0, dtype: DTypeLike = None) -> AnyArray:
    if ufunc is np.power:
        return NotImplemented  # It would check the exponents that are not live.
    own, read = array.packed_windows, array.reader()

    def prefixes(parts: Chunks) -> Value:
        block = tracer.array(chunks.zeroed(read(parts), parts))
        return ufunc.accumulate(block, axis, dtype).value  # type: ignore[attr-defined]

    found = chunks.built(own, prefixes, is_one_chunk=True)
    return Live(tracer.array(found, array.base.form.order), own, is_own=True)
