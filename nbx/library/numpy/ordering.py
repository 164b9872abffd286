"""Sorting and searching."""

from collections.abc import Sequence

import numpy as np

from nbx.errors import ArgumentError, DTypeError, ShapeError
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.library.numpy import models, picking, shapes
from nbx.library.typing import Array, ArrayLike
from nbx.ops import indexed, sorting
from nbx.ops.elementwise import apply, cast, counter_dtype, full
from nbx.tracing import convert, ranges, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

# Up to this many, comparing with each costs less than a search.
_FEW = 16


def _keys(a: Tracer, descending: bool | None) -> Value:
    """What sorts upwards into the order wanted. NaN stays last."""
    flip = "negative" if dtypes.kind(a.dtype) in "fc" else "invert"
    return apply(flip, a.value) if descending else a.value


@implements(np.sort, moves=True)
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Tracer:
    models.ask(np.sort, models.tiny(a), None if axis is None else -1, kind, stable=stable)
    a, axis = shapes.along(a, axis)
    is_stable = bool(stable) or str(kind).lower().startswith(("s", "m"))
    found = sorting.along(sorting.Sort(is_stable), _keys(a, descending), axis)
    return tracer.array(_keys(tracer.array(found), descending), shapes.axis_order(a, "K"))


@implements(np.argsort)
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    kind: str | None = None,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Tracer:
    models.ask(np.sort, [0], kind=kind, stable=stable)
    a, axis = shapes.along(a, axis)
    order = sorting.along(sorting.Argsort(), _keys(a, descending), axis)
    return tracer.array(cast(ranges.promise(order, 0, max(a.shape[axis] - 1, 0)), np.intp))


@implements(np.sort_complex)
def sort_complex(a: ArrayLike) -> Tracer:
    return sort(a).astype(np.sort_complex(models.tiny(a)).dtype)


def _require_pivots(a: ArrayLike, kth: ArrayLike, axis: int | None, kind: str) -> None:
    models.ask(np.partition, [0], 0, kind=kind)
    size, pivots = shapes.size(a, axis), picking.positions(kth)
    if size:
        picking.require_within(asarray(pivots + size), 2 * size, f"kth is beyond a size of {size}")


@implements(np.partition, moves=True)
def partition(
    a: ArrayLike, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect"
) -> Tracer:
    """A sorted array is partitioned at every place."""
    _require_pivots(a, kth, axis, kind)
    return sort(a, axis)


@implements(np.argpartition)
def argpartition(
    a: ArrayLike, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect"
) -> Tracer:
    _require_pivots(a, kth, axis, kind)
    return argsort(a, axis)


@implements(np.ndarray.sort, writes=True)
def sort_in_place(
    a: Tracer,
    axis: int = -1,
    kind: str | None = None,
    stable: bool | None = None,
    descending: bool | None = None,
) -> None:
    a[...] = sort(a, convert.axis(axis, a.ndim), kind, stable, descending)


@implements(np.ndarray.partition, writes=True)
def partition_in_place(
    a: Tracer, kth: ArrayLike, axis: int = -1, kind: str = "introselect"
) -> None:
    a[...] = partition(a, kth, convert.axis(axis, a.ndim), kind)


@implements(np.lexsort)
def lexsort(keys: Sequence[ArrayLike], axis: int = -1) -> Tracer | np.intp:
    keys = [asarray(key) for key in keys]
    if len({key.shape for key in keys}) != 1:
        raise ShapeError("np.lexsort needs at least one key, and all of one shape")
    if not keys[0].ndim:
        return np.intp(0)
    order = argsort(keys[0], axis)
    for key in keys[1:]:
        step = argsort(picking.take_along_axis(key, order, axis), axis)
        order = picking.take_along_axis(order, step, axis)
    return order


@implements(np.searchsorted)
def searchsorted(
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: ArrayLike | None = None
) -> Tracer:
    a, v = asarray(a), asarray(v)
    if side not in ("left", "right"):
        raise ArgumentError(f'side must be "left" or "right", not {side!r}')
    if a.ndim != 1 or (sorter is not None and shapes.shape(sorter) != a.shape):
        raise ShapeError(f"the array to search, and any sorter, must be one vector, not {a.shape}")
    common = convert.result_type(a, v)
    table = convert.value(a if sorter is None else picking.take(a, sorter), common)
    found = _count_before(table, convert.value(v, common), side)
    return tracer.result(cast(ranges.promise(found, 0, a.size), np.intp))


def _count_before(table: Value, wanted: Value, side: str) -> Value:
    """A binary search, unrolled and with no branches, so that it fuses and vectorises."""
    counter, left = counter_dtype(table.size), table.size
    found = full(wanted.shape, 0, counter)
    while left:
        half = (left + 1) // 2
        probe = indexed.gather(table, [apply("add", found, full((), half - 1, counter))])
        further = apply("add", found, full((), max(left - half, 1), counter))
        if side == "left":
            found = apply("where", apply("sorts_before", probe, wanted, dtype=bool), further, found)
        else:
            found = apply("where", apply("sorts_before", wanted, probe, dtype=bool), found, further)
        left = half if left > 1 else 0
    return found


@implements(np.digitize)
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    x, bins, side = asarray(x), asarray(bins), "left" if right else "right"
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise DTypeError("np.digitize cannot take complex numbers")
    upwards = searchsorted(bins, x, side)
    rises, falls = (bins[1:] > bins[:-1]).any(), (bins[1:] < bins[:-1]).any()
    current().check(convert.value(rises & falls), ArgumentError, "bins must be monotonic")
    if not convert.is_traced(falls) and not falls:
        return upwards
    return np.where(falls, len(bins) - searchsorted(bins[::-1], x, side), upwards)[()]


@implements(np.isin)
def isin(
    element: ArrayLike,
    test_elements: ArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    kind: str | None = None,
) -> Tracer:
    """`assume_unique` and `kind` choose only NumPy's algorithm."""
    x, tests = asarray(element), shapes.ravel(test_elements)
    models.ask(np.isin, models.tiny(x), models.tiny(tests), kind=kind)
    # A search would compare uint64 with signed integers as floats.
    dtypes = x.dtype, tests.dtype
    is_inexact = np.uint64 in dtypes and any(dtype.kind == "i" for dtype in dtypes)
    if tests.size <= _FEW or is_inexact:
        found = np.any(x[..., None] == tests, -1)
    else:
        tests = asarray(np.sort(tests))
        found = picking.take(tests, searchsorted(tests, x), mode="clip") == x
    return asarray(found != bool(invert))[...]
