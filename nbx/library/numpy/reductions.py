"""Sums, extremes, statistics and running totals."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nbx.errors import ArgumentError, ShapeError
from nbx.internals.numpy import NO_VALUE
from nbx.ir import dtypes
from nbx.library import cautions
from nbx.library.numpy import shapes, ufunc_methods
from nbx.library.numpy.live import reductions as live
from nbx.library.numpy.live.table import AnyArray, arrayed, makes
from nbx.library.typing import Array, ArrayLike, Axes, DTypeLike, MaybeArray
from nbx.ops import elementwise, reductions, views
from nbx.tracing import convert, ranges, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.slices.live import Live
from nbx.tracing.tracer import Tracer

NO_MEAN, NO_FREEDOM = "Mean of empty slice", "Degrees of freedom <= 0 for slice"

either = partial(makes, anywhere=False)
"""Registers a function for a first operand that is ordinary, and for one with a live length."""


def reduction(
    ufunc: np.ufunc,
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    initial: ArrayLike = NO_VALUE,
    where: ArrayLike = True,
) -> Tracer:
    if isinstance(a, Live):
        return live.reduce(ufunc, a, axis, dtype, keepdims, initial, where)
    return ufunc_methods.reduce(ufunc, a, axis, dtype, keepdims, initial, where)


total = either(np.sum)(partial(reduction, np.add))
either(np.prod)(partial(reduction, np.multiply))
either(np.max, np.amax)(partial(reduction, np.maximum))
either(np.min, np.amin)(partial(reduction, np.minimum))
either(np.any)(partial(reduction, np.logical_or, dtype=bool))
either(np.all)(partial(reduction, np.logical_and, dtype=bool))


@either(np.count_nonzero)
def count_nonzero(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Tracer:
    return total(arrayed(a).astype(bool), axis, np.intp, keepdims)


def _count(a: AnyArray, axis: Axes, keepdims: bool, where: ArrayLike) -> Tracer | np.intp:
    is_live = type(a) is Live
    if where is True:
        size = live.count(a, axis) if is_live else shapes.size(a, axis)
        return np.intp(size) if type(size) is int else size.astype(np.intp)
    mask = (
        np.ones_like(a, bool) & where if is_live else shapes.broadcast_to(where, asarray(a).shape)
    )
    return total(mask, axis, np.intp, keepdims)


def _is_short(a: AnyArray, axis: Axes, keepdims: bool, where: ArrayLike, least: float) -> object:
    """Whether each slice has no more than so many elements."""
    if where is True:
        return (live.count(a, axis) if type(a) is Live else shapes.size(a, axis)) <= least
    return _count(a, axis, keepdims, where) <= least


def _divide(x: Tracer, count: Array | np.intp) -> Tracer:
    """Divides by a count, and keeps the dtype of `x`."""
    return (x / (count.astype(x.dtype) if x.dtype.char in "fF" else count)).astype(x.dtype)


@either(np.mean)
def mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    where: ArrayLike = True,
) -> Tracer:
    cautions.warn_if(_is_short(x := arrayed(a), axis, keepdims, where, 0), NO_MEAN)
    return _mean(x, axis, dtype, keepdims, where)


def _mean(x: Tracer, axis: Axes, dtype: DTypeLike, keepdims: bool, where: ArrayLike) -> Tracer:
    final = dtype if dtype is not None else np.float64 if x.dtype.kind in "biu" else x.dtype
    running = np.float32 if dtype is None and dtypes.is_half(x.dtype) else final
    summed = total(x, axis, running, keepdims, where=where)
    return _divide(summed, _count(x, axis, keepdims, where)).astype(final)


def squared_modulus(x: Array) -> Array:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x**2


def spread(is_rooted: bool, skips_nan: bool) -> Callable[..., Array]:
    """The variance, or its root."""

    def function(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike = None,
        ddof: float | None = None,
        keepdims: bool = False,
        where: ArrayLike = True,
        mean: MaybeArray = None,
        correction: float | None = None,
    ) -> Array:
        if ddof is not None and correction is not None:
            raise ArgumentError("ddof and correction are the same thing; give one")
        a, lost = arrayed(a), next(x for x in (ddof, correction, 0) if x is not None)
        dtype = float if dtype is None and a.dtype.kind in "biu" else dtype
        has_nan = skips_nan and a.dtype.kind in "fc"
        where = ~np.isnan(a) & where if has_nan else where
        text = NO_FREEDOM + ("." if has_nan else "")
        cautions.warn_if(_is_short(a, axis, keepdims, where, lost), text)
        gap = a - (_mean(a, axis, dtype, True, where) if mean is None else mean)
        squares = squared_modulus(gap.astype(a.dtype) if has_nan else gap)
        freedom = np.maximum(_count(a, axis, keepdims, where) - lost, 0)
        found: Array = _divide(total(squares, axis, dtype, keepdims, where=where), freedom)
        found = np.where(freedom > 0, found, np.nan)[()] if has_nan else found
        return np.sqrt(found).astype(found.dtype) if is_rooted else found

    return function


either(np.var)(spread(is_rooted=False, skips_nan=False))
either(np.std)(spread(is_rooted=True, skips_nan=False))


@either(np.ptp)
def ptp(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Tracer:
    x = arrayed(a)
    return x.max(axis, keepdims=keepdims) - x.min(axis, keepdims=keepdims)


def _position_of_best(
    better: str, a: ArrayLike, axis: int | None = None, keepdims: bool = False
) -> Tracer:
    a = asarray(a)
    x = (shapes.ravel(a) if axis is None or not a.ndim else a).value
    along = convert.axis(0 if axis is None else axis, x.ndim)
    if not x.shape[along]:
        raise ShapeError(f"an empty axis, as in shape {a.shape}, has no best element")
    long_axes = [n for n in a.layout.memory_order if a.shape[n] > 1]
    if axis is None and long_axes != sorted(long_axes):
        best = reductions.flat_position_of_best(better, a.value, long_axes[-1])
    else:
        best = reductions.position_of_best(better, x, along)
    ranges.promise(best, 0, x.shape[along] - 1)
    axes = range(a.ndim) if axis is None else [along]
    return ufunc_methods.reduced(elementwise.cast(best, np.intp), a.copy(), axes, keepdims)


implements(np.argmax)(partial(_position_of_best, "greater"))
implements(np.argmin)(partial(_position_of_best, "less"))


def _running(
    ufunc: np.ufunc, a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None
) -> Tracer:
    scan = live.accumulate if type(a) is Live else ufunc_methods.accumulate
    return scan(ufunc, *shapes.along(a, axis), dtype)


either(np.cumsum)(partial(_running, np.add))
either(np.cumprod)(partial(_running, np.multiply))


def _cumulative(
    ufunc: np.ufunc,
    x: ArrayLike,
    axis: int | None = None,
    dtype: DTypeLike = None,
    include_initial: bool = False,
) -> Tracer:
    if axis is None and shapes.ndim(x) > 1:
        raise ArgumentError("an array of several axes needs axis=")
    x, axis = shapes.along(x, axis)
    found = ufunc_methods.accumulate(ufunc, x, axis, dtype)
    first = elementwise.full(views.with_axis(x.shape, axis, 1), ufunc.identity, found.dtype)
    return shapes.concatenate([tracer.array(first), found], axis) if include_initial else found


implements(np.cumulative_sum)(partial(_cumulative, np.add))
implements(np.cumulative_prod)(partial(_cumulative, np.multiply))
