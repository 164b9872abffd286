"""Sorting and searching."""

from collections.abc import Sequence

import numpy as np

from nbx.errors import ArgumentError, DTypeError, ShapeError
from nbx.ir import dtypes
from nbx.ir.graph import Past, Value
from nbx.library.numpy import models, picking, shapes
from nbx.library.typing import Array, ArrayLike, MaybeArray
from nbx.ops import indexed, searching, segments, sorting
from nbx.ops.elementwise import apply, cast
from nbx.passes import branching
from nbx.tracing import convert, ranges, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer

# Up to this many, comparing with each costs less than a search.
_FEW = 16
# From this many on, the gain from a table repays its longer compilation.
_MANY = 4096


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
    return _origins(_keys(a, descending), axis)


def _origins(keys: Value, axis: int, *ranks: Value) -> Tracer:
    order = sorting.along(sorting.Argsort(), keys, axis, *ranks)
    return tracer.array(cast(ranges.promise(order, 0, max(keys.shape[axis] - 1, 0)), np.intp))


@implements(np.sort_complex)
def sort_complex(a: ArrayLike) -> Tracer:
    return sort(a).astype(np.sort_complex(np.asarray(models.tiny(a))).dtype)


def _pivots(a: Tracer, kth: ArrayLike, axis: int, kind: str) -> Value:
    models.ask(np.partition, [0], 0, kind=kind)
    size, pivots = a.shape[axis], shapes.ravel(picking.positions(kth))
    if size:
        picking.require_within(asarray(pivots + size), 2 * size, f"kth is beyond a size of {size}")
    return convert.value(np.where(pivots < 0, pivots + size, pivots), np.dtype(np.int64))


@implements(np.partition, moves=True)
def partition(
    a: ArrayLike, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect"
) -> Tracer:
    a, axis = shapes.along(a, axis)
    found = sorting.along(sorting.Partition(), a.value, axis, _pivots(a, kth, axis, kind))
    return tracer.array(found, shapes.axis_order(a, "K"))


@implements(np.argpartition)
def argpartition(
    a: ArrayLike, kth: ArrayLike, axis: int | None = -1, kind: str = "introselect"
) -> Tracer:
    a, axis = shapes.along(a, axis)
    return _origins(a.value, axis, _pivots(a, kth, axis, kind))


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
    a: ArrayLike, v: ArrayLike, side: str = "left", sorter: MaybeArray = None
) -> Tracer:
    a, v = asarray(a), convert.strong(v)
    if side not in ("left", "right"):
        raise ArgumentError(f'side must be "left" or "right", not {side!r}')
    if a.ndim != 1 or (sorter is not None and shapes.shape(sorter) != a.shape):
        raise ShapeError(f"the array to search, and any sorter, must be one vector, not {a.shape}")
    common = convert.result_type(a, v)
    table = convert.value(a if sorter is None else picking.take(a, sorter), common)
    found = searching.count_before(table, convert.value(v, common), ties=side == "right")
    return tracer.result(cast(ranges.promise(found, 0, a.size), np.intp))


@implements(np.digitize)
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    x, bins, side = asarray(x), asarray(bins), "left" if right else "right"
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise DTypeError("np.digitize cannot take complex numbers")
    upwards = searchsorted(bins, x, side)
    rises, falls = (bins[1:] > bins[:-1]).any(), (bins[1:] < bins[:-1]).any()
    convert.check(rises & falls, ArgumentError, "bins must be monotonic")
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
    elif np.result_type(*dtypes).kind in "iu" and x.size >= _MANY:
        found = _among_integers(x, tests)
    else:
        found = _by_search(x, tests)
    return asarray(found != bool(invert))[...]


def _by_search(x: Tracer, tests: Tracer) -> Tracer:
    tests = asarray(np.sort(tests))
    return asarray(picking.take(tests, searchsorted(tests, x), mode="clip") == x)


def _among_integers(x: Tracer, tests: Tracer) -> Tracer:
    """Looks in a table of flags, if the tests span few enough numbers."""
    size, low = min(4 * (x.size + tests.size), 256**tests.dtype.itemsize), tests.min()

    def place(y: Array) -> Array:
        """Any number outside the table wraps round to beyond its end, where a spare flag is."""
        return np.minimum(np.subtract(y, low, dtype=np.uint64, casting="unsafe"), size)

    fits, past = place(tests.max()) < size, Past()
    marks = segments.marked(convert.value(place(tests), np.dtype(np.intp)), size + 1)
    found = indexed.gather(marks, [convert.value(place(x), np.dtype(np.intp))])
    if size < 256**tests.dtype.itemsize:
        (found,) = branching.join(convert.value(fits), [found], [_by_search(x, tests).value], past)
    return tracer.array(found)
