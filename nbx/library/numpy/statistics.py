"""Weighted means and covariances."""

import numpy as np

from nbx.errors import ArgumentError, DivisionError, ShapeError
from nbx.library import cautions
from nbx.library.numpy import creation, elementwise, reductions, shapes
from nbx.library.typing import Array, ArrayLike, Axes, DTypeLike, MaybeArray
from nbx.ops import views
from nbx.tracing import convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer


@implements(np.average)
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: MaybeArray = None,
    returned: bool = False,
    keepdims: bool = False,
) -> Array | tuple[Array, Array]:
    a = asarray(a)
    if weights is None:
        found = reductions.mean(a, axis, keepdims=keepdims)
        weight: Array | np.generic = found.dtype.type(shapes.size(a, axis))
    else:
        axes, w = convert.axes(axis, a.ndim), asarray(weights)
        if w.shape != a.shape:
            if w.shape != tuple(a.shape[n] for n in axes):
                raise ShapeError(f"weights {w.shape} do not fit axis {axis} of shape {a.shape}")
            sizes = tuple(size if n in axes else 1 for n, size in enumerate(a.shape))
            w = tracer.array(views.place(w.value, sizes, axes))
        dtype = np.result_type(a.dtype, w.dtype, float if a.dtype.kind in "biu" else a.dtype)
        weight = w.sum(axes, dtype, keepdims=keepdims)
        convert.check(weight == 0, DivisionError, "the weights sum to zero")
        found = np.multiply(a, w, dtype=dtype).sum(axes, keepdims=keepdims) / weight
    return (found, creation.full(found.shape, weight)[()]) if returned else found


@implements(np.cov)
def cov(
    m: ArrayLike,
    y: MaybeArray = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
    fweights: MaybeArray = None,
    aweights: MaybeArray = None,
    dtype: DTypeLike = None,
) -> Tracer:
    given = [asarray(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise ShapeError("np.cov takes vectors or matrices")
    dtype = np.result_type(*(x.dtype for x in given), float) if dtype is None else dtype
    # NumPy turns a single row if it is the first argument, but not if it is the second.
    turned = [not rowvar and given[0].ndim != 1, not rowvar and len(np.atleast_2d(given[-1])) != 1]
    rows = [
        np.atleast_2d(x).T if t else np.atleast_2d(x) for x, t in zip(given, turned, strict=False)
    ]
    x = shapes.concatenate(rows, 0, dtype, "unsafe")
    ddof = int(not bias) if ddof is None else ddof
    often, trust = (_weights(w, x.shape[1], w is fweights) for w in (fweights, aweights))
    w = often if trust is None else trust if often is None else often * trust
    centre, total = average(x, 1, w, returned=True, keepdims=True)
    x = (x - centre).astype(dtype)
    if w is None:
        freedom = x.shape[1] - ddof
    else:
        freedom = total[0, 0].real - ddof * (1 if trust is None else (w * trust).sum() / w.sum())
    cautions.warn_if(freedom <= 0, reductions.NO_FREEDOM)
    products = x @ np.conj(x if w is None else x * w).T
    return shapes.squeeze((products * (1 / np.maximum(freedom, 0.0))).astype(products.dtype))


def _weights(given: MaybeArray, count: int, are_whole: bool) -> Tracer | None:
    if given is None:
        return None
    w = creation.array(given, float)
    if w.shape != (count,):
        raise ShapeError(f"{count} observations cannot have weights of shape {w.shape}")
    message = "weights cannot be negative, and fweights must be whole"
    convert.check((w < 0) | (are_whole & (w != np.rint(w))), ArgumentError, message)
    return w


@implements(np.corrcoef)
def corrcoef(
    x: ArrayLike, y: MaybeArray = None, rowvar: bool = True, dtype: DTypeLike = None
) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    deviations = np.sqrt(np.diagonal(c).real)
    return elementwise.partwise(lambda r: np.clip(r, -1, 1), c / deviations[:, None] / deviations)
