"""Diagonals, triangles, and the products that sum nothing."""

import math
from functools import partial

import numpy as np

from nbx.errors import ArgumentError, ShapeError
from nbx.internals.typing import Function
from nbx.ir.layout import Layout
from nbx.library.numpy import creation, elementwise, models, rearranging, reductions, shapes
from nbx.library.numpy.rearranging import counting
from nbx.library.typing import ArrayLike, DTypeLike
from nbx.tracing import convert
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer


@implements(np.diagonal)
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tracer:
    a, k = shapes.moveaxis(a, (axis1, axis2), (-2, -1)), convert.integer(offset, "offset")
    corner = a[..., max(-k, 0) :, max(k, 0) :]
    return a.viewed(_diagonal(corner.layout, 2), read_only=True)


def _diagonal(layout: Layout, rank: int) -> Layout:
    """Walks the last `rank` axes together."""
    shape, strides = layout.shape, layout.strides
    return Layout(
        (*shape[:-rank], min(shape[-rank:])),
        (*strides[:-rank], sum(strides[-rank:])),
        layout.offset,
    )


@implements(np.linalg.diagonal)
def last_diagonal(x: ArrayLike, offset: int = 0) -> Tracer:
    return diagonal(x, offset, -2, -1)


@implements(np.trace)
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike = None
) -> Tracer:
    return reductions.total(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.linalg.trace)
def last_trace(x: ArrayLike, offset: int = 0, dtype: DTypeLike = None) -> Tracer:
    return trace(x, offset, -2, -1, dtype)


@implements(np.diag, moves=True)
def diag(v: ArrayLike, k: int = 0) -> Tracer:
    if shapes.ndim(v) not in (1, 2):
        raise ShapeError(f"np.diag takes a vector or a matrix, not shape {shapes.shape(v)}")
    return diagonal(v, k) if shapes.ndim(v) == 2 else diagflat(v, k)


@implements(np.diagflat, moves=True)
def diagflat(v: ArrayLike, k: int = 0) -> Tracer:
    v, k = shapes.ravel(v), convert.integer(k, "k")
    size, zero = v.size + abs(k), v.dtype.type(0)
    by_column = shapes.concatenate([creation.full(max(k, 0), zero), v, np.full(max(-k, 0), zero)])
    return elementwise.where(_offsets(size, size) == k, by_column, zero)  # type: ignore[return-value]


def _offsets(rows: int, columns: int) -> Tracer:
    """The diagonal on which each element of a matrix lies."""
    return counting(columns, np.int32) - counting(rows, np.int32)[:, None]


def _triangle(side: np.ufunc, m: ArrayLike, k: int = 0) -> Tracer:
    if not (m := asarray(m)).ndim:
        raise ShapeError("a scalar has no triangle")
    return elementwise.where(side(_offsets(*(m.shape * 2)[-2:]), k), m, m.dtype.type(0))  # type: ignore[return-value]


implements(np.tril)(partial(_triangle, np.less_equal))
implements(np.triu)(partial(_triangle, np.greater_equal))


@implements(np.fill_diagonal, writes=True)
def fill_diagonal(a: ArrayLike, val: ArrayLike, wrap: bool = False) -> None:
    a = asarray(a)
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ShapeError(f"fill_diagonal takes a matrix or a cube, not shape {a.shape}")
    if wrap and a.ndim == 2:
        a.flat[:: a.shape[1] + 1] = val
    elif shapes.size(val):
        line = a.viewed(_diagonal(a.layout, a.ndim))
        line[...] = rearranging.resize(val, line.shape) if shapes.ndim(val) else val


def _by_shape(function: Function) -> None:
    implements(function)(lambda arr, **k: models.ask(function, np.broadcast_to(0, arr.shape), **k))


for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    _by_shape(_function)


@implements(np.vander)
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Tracer:
    if (x := asarray(x)).ndim != 1:
        raise ShapeError(f"np.vander takes a vector, not shape {x.shape}")
    (count,) = convert.shape(len(x) if N is None else N)
    one = np.promote_types(x.dtype, int).type(1)
    powers = np.cumprod(elementwise.where(counting(count) > 0, x[:, None], one), 1)
    return creation.copy(powers if increasing else powers[:, ::-1], "C")


@implements(np.kron)
def kron(a: ArrayLike, b: ArrayLike) -> Tracer:
    rank = max(shapes.ndim(a), shapes.ndim(b))
    x, y = (creation.array(each, ndmin=rank) for each in (a, b))
    odd, even = (range(first, 2 * rank, 2) for first in (1, 0))
    product = shapes.expand_dims(x, odd) * shapes.expand_dims(y, even)
    return shapes.reshape(product, list(map(math.prod, zip(x.shape, y.shape, strict=True))))[()]


@implements(np.cross)
def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Tracer:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = shapes.moveaxis(a, axisa, -1), shapes.moveaxis(b, axisb, -1)
    # Whether vectors of two components are allowed depends on NumPy's version.
    models.ask(np.cross, np.ones(a.shape[-1]), np.ones(b.shape[-1]))
    x, y = (shapes.moveaxis(each, -1, 0) for each in (a, b))

    def component(i: int, j: int) -> Tracer:
        if max(i, j) < min(len(x), len(y)):
            return x[i] * y[j] - x[j] * y[i]
        return x[i] * y[j] if i < len(x) and j < len(y) else -(x[j] * y[i])

    if len(x) == len(y) == 2:
        return creation.array(component(0, 1))
    vectors = shapes.stack([component(1, 2), component(2, 0), component(0, 1)], -1)
    return shapes.moveaxis(vectors, -1, axisc)


@implements(np.linalg.cross)
def cross_of_three(x1: ArrayLike, x2: ArrayLike, axis: int = -1) -> Tracer:
    if any(shapes.size(x, axis) != 3 for x in (x1, x2)):
        raise ArgumentError("np.linalg.cross takes vectors of three components")
    return cross(x1, x2, axis=axis)
