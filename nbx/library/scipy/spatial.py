"""`scipy.spatial.distance`."""

from typing import Any

import numpy as np
from scipy.spatial import distance

from nbx.errors import ArgumentError, ShapeError, UnsupportedError
from nbx.library.numpy.rearranging import picked
from nbx.library.numpy.shapes import moveaxis
from nbx.library.typing import Array, ArrayLike
from nbx.ops.elementwise import counter_dtype
from nbx.tracing import convert
from nbx.tracing.dispatch import implements

_METRICS = "euclidean sqeuclidean cityblock chebyshev minkowski cosine correlation".split()
# So few coordinates are summed by straight-line code, with vectors along the points.
_FEW = 8


def _total(terms: Array) -> Array:
    if not 0 < terms.shape[-1] <= _FEW:
        return terms.sum(-1)
    first, *others = moveaxis(terms, -1, 0)
    return sum(others, first)


def _between(u: Array, v: Array, metric: str, options: dict[str, Any]) -> Array:
    """The points lie along the last axis."""
    if metric not in _METRICS:
        raise UnsupportedError(f"nbx does not support metric={metric!r}; use {', '.join(_METRICS)}")
    power = float(options.pop("p", 2)) if metric == "minkowski" else None
    for key in options:
        raise UnsupportedError(f"nbx does not support {key}= in distances; leave it out")
    if metric in ("cosine", "correlation"):
        u, v = (x - x.mean(-1, keepdims=True) if metric == "correlation" else x for x in (u, v))
        return 1 - np.clip(_total(u * v) / (np.sqrt(_total(u * u)) * np.sqrt(_total(v * v))), -1, 1)
    gaps = abs(u - v)
    if metric == "chebyshev" or power == np.inf:
        return np.fmax.reduce(gaps, -1, initial=0)
    if metric == "cityblock" or power == 1:
        return _total(gaps)
    if power is None or power == 2:
        squares = _total((u - v) * (u - v))
        return squares if metric == "sqeuclidean" else np.sqrt(squares)
    if power <= 0:
        raise ArgumentError("p must be greater than 0")
    return _total(gaps**power) ** (1 / power)


def _points(x: ArrayLike) -> Array:
    if (x := convert.asarray(x)).ndim != 2:
        raise ShapeError(f"points must be the rows of a matrix, not of shape {x.shape}")
    convert.require_cast(x.dtype, np.dtype(float), "same_kind")
    return x.astype(float)


@implements(distance.cdist)
def cdist(
    XA: ArrayLike, XB: ArrayLike, metric: str = "euclidean", out: object = None, **kwargs: object
) -> Array:
    u, v = _points(XA), _points(XB)
    if u.shape[1] != v.shape[1]:
        raise ShapeError(f"XA {u.shape} and XB {v.shape} must have the same number of columns")
    return _between(u[:, None], v, metric, kwargs if out is None else {"out": out})


@implements(distance.pdist)
def pdist(X: ArrayLike, metric: str = "euclidean", out: object = None, **kwargs: object) -> Array:
    points = _points(X)
    return cdist(points, points, metric, out, **kwargs)[np.triu_indices(len(points), 1)]


@implements(distance.squareform)
def squareform(X: ArrayLike, checks: bool = True) -> Array:
    x = convert.asarray(X)
    if x.ndim == 1:
        places = distance.squareform(np.arange(1, len(x) + 1))
        return np.pad(x, (1, 0))[places]
    if x.ndim != 2 or x.shape[0] != x.shape[1]:
        raise ShapeError(f"distances must be a vector or a square matrix, not of shape {x.shape}")
    if checks:
        failed = (x != x.T) | (np.diagonal(x) != 0)
        convert.check(failed, ArgumentError, "distances must be symmetric, with a zero diagonal")
    places = np.flatnonzero(~np.tri(len(x), dtype=bool)).astype(counter_dtype(x.size))
    return picked(convert.asarray(x.ravel()), places, 0)
