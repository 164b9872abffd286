"""Reductions that skip NaN."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from nbx.errors import ArgumentError
from nbx.library.numpy import reductions
from nbx.library.typing import Array, ArrayLike, Axes, DTypeLike
from nbx.tracing import convert
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import FUNCTIONS, implements
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer


def _filled(a: ArrayLike, filler: float) -> Array:
    a = asarray(a)
    return np.where(np.isnan(a), filler, a) if a.dtype.kind in "fc" else a


def _with_nan_as(filler: float, original: Callable[..., Any]) -> Callable[..., Array]:
    def function(a: ArrayLike, **options: Any) -> Tracer:
        return FUNCTIONS[original](_filled(a, filler), **options)

    vars(function)["__signature__"] = inspect.signature(FUNCTIONS[original])
    return function


implements(np.nansum)(_with_nan_as(0, np.sum))
implements(np.nanprod)(_with_nan_as(1, np.prod))
implements(np.nancumsum)(_with_nan_as(0, np.cumsum))
implements(np.nancumprod)(_with_nan_as(1, np.cumprod))
implements(np.nanmax)(reductions.reduction(np.fmax))
implements(np.nanmin)(reductions.reduction(np.fmin))
implements(np.nanvar)(reductions.spread(is_rooted=False, skips_nan=True))
implements(np.nanstd)(reductions.spread(is_rooted=True, skips_nan=True))


@implements(np.nanmean)
def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    where: ArrayLike = True,
) -> Tracer:
    counted = ~np.isnan(a) & where if (a := asarray(a)).dtype.kind in "fc" else where
    return reductions.mean(a, axis, dtype, keepdims, counted)


def _position(original: Callable[..., Any], worst: float) -> Callable[..., Array]:
    def position(a: ArrayLike, axis: int | None = None, keepdims: bool = False) -> Tracer:
        found = original(_filled(a, worst), axis, keepdims=keepdims)
        if asarray(a).dtype.kind in "fc":
            is_void = convert.value(np.all(np.isnan(asarray(a)), axis))
            current().check(is_void, ArgumentError, "a slice is all NaN, so it has no best element")
        return found

    return position


implements(np.nanargmax)(_position(np.argmax, -np.inf))
implements(np.nanargmin)(_position(np.argmin, np.inf))
