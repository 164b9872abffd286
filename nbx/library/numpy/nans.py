"""Reductions that skip NaN."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbx.errors import ArgumentError
from nbx.library import cautions
from nbx.library.numpy import reductions
from nbx.library.numpy.live.table import arrayed
from nbx.library.numpy.reductions import either
from nbx.library.typing import Array, ArrayLike, Axes, DTypeLike
from nbx.tracing import adoption, convert
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import FUNCTIONS, implements
from nbx.tracing.tracer import Tracer

ALL_NAN = "All-NaN slice encountered"


def _filled(a: ArrayLike, filler: float) -> Array:
    x = arrayed(a)
    return np.where(np.isnan(x), filler, x) if x.dtype.kind in "fc" else x


def _extreme(ufunc: np.ufunc) -> Callable[..., Array]:
    def function(a: ArrayLike, *args: Any, **options: Any) -> Tracer:
        found = reduce(a, *args, **options)
        if found.dtype.kind in "fc":
            is_array = not (adoption.is_sequence(a) or np.isscalar(a))
            cautions.warn_if(np.isnan(found), ALL_NAN if is_array else "All-NaN axis encountered")
        return found

    reduce = partial(reductions.reduction, ufunc)
    vars(function)["__signature__"] = inspect.signature(reduce)
    return function


def _with_nan_as(filler: float, original: Callable[..., object]) -> Callable[..., Array]:
    def function(a: ArrayLike, *args: object, **options: object) -> Tracer:
        return FUNCTIONS[original](_filled(a, filler), *args, **options)

    vars(function)["__signature__"] = inspect.signature(FUNCTIONS[original])
    return function


either(np.nansum)(_with_nan_as(0, np.sum))
either(np.nanprod)(_with_nan_as(1, np.prod))
either(np.nancumsum)(_with_nan_as(0, np.cumsum))
either(np.nancumprod)(_with_nan_as(1, np.cumprod))
either(np.nanmax)(_extreme(np.fmax))
either(np.nanmin)(_extreme(np.fmin))
either(np.nanvar)(reductions.spread(is_rooted=False, skips_nan=True))
either(np.nanstd)(reductions.spread(is_rooted=True, skips_nan=True))


@either(np.nanmean)
def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    where: ArrayLike = True,
) -> Tracer:
    counted = ~np.isnan(x) & where if (x := arrayed(a)).dtype.kind in "fc" else where
    return reductions.mean(x, axis, dtype, keepdims, counted)


def _position(
    original: Callable[..., Tracer],
    worst: float,
    a: ArrayLike,
    axis: int | None = None,
    keepdims: bool = False,
) -> Tracer:
    found = original(_filled(a, worst), axis, keepdims=keepdims)
    if asarray(a).dtype.kind in "fc":
        is_void = np.all(np.isnan(asarray(a)), axis)
        convert.check(is_void, ArgumentError, "a slice is all NaN, so it has no best element")
    return found


implements(np.nanargmax)(partial(_position, np.argmax, -np.inf))
implements(np.nanargmin)(partial(_position, np.argmin, np.inf))
