"""Sorting along a live axis, and searching one."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from nbx.errors import ShapeError
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.library.numpy.live.table import AnyArray, AnyArrayLike, arrayed, implements, on_axis
from nbx.library.numpy.shapes import along
from nbx.library.typing import ShapeLike
from nbx.ops.elementwise import full
from nbx.tracing import convert, ranges, tracer
from nbx.tracing.slices import chunks
from nbx.tracing.slices.chunks import Chunks
from nbx.tracing.slices.live import ATTRIBUTES, Live, Operands
from nbx.tracing.tracer import Tracer


def _last(dtype: np.dtype, descending: bool) -> Value:
    """Nothing sorts after it."""
    if dtypes.kind(dtype) in "fc":
        return full((), complex(np.nan, np.nan) if dtype.kind == "c" else np.nan, dtype)
    return full((), dtypes.limits(dtype)[0 if descending else 1], dtype)


def _ordered(
    function: Callable[..., AnyArray], a: Live | Tracer, axis: int | None = -1, **options: object
) -> Live:
    """Only a sort of values can leave picked elements where they lie until then."""
    x, axis = along(a, axis)
    read, last = x.reader(is_raw=True), _last(x.dtype, bool(options.get("descending")))

    def of_chunk(parts: Chunks) -> Value:
        block = tracer.array(chunks.masked(read(parts), parts, last))
        return convert.value(function(block, axis, **options))

    own = x.fresh_windows if function is np.sort and len(x.windows) == 1 else x.packed_windows
    found = chunks.built(own, of_chunk, is_one_chunk=True)
    if function is np.argsort:
        ranges.promise(found, 0, max(found.shape[axis] - 1, 0))
    order = x.base.form.order if function is np.sort else None
    return Live(tracer.array(found, order), x.packed_windows, is_own=True)


implements(np.sort)(functools.partial(_ordered, np.sort))
implements(np.argsort)(functools.partial(_ordered, np.argsort))
ATTRIBUTES["sort"] = lambda x: lambda *args, **options: x.assign(np.sort(x, *args, **options))


def _partitioned(
    function: Callable[..., AnyArray], a: Live, kth: ShapeLike, axis: int | None = -1
) -> Live:
    """A sorted array is partitioned at every place."""
    x, axis = along(a, axis)
    size, pivots = x.sizes[axis], arrayed(kth)
    outside = ((pivots < -size) | (pivots >= size)) & (size > 0)
    convert.check(outside, ShapeError, "kth is beyond the length of the array")
    return _ordered(function, x, axis)


implements(np.partition)(functools.partial(_partitioned, np.sort))
implements(np.argpartition)(functools.partial(_partitioned, np.argsort))


@implements(np.lexsort, anywhere=True)
def _lexsort(keys: AnyArray | Sequence[AnyArrayLike]) -> AnyArray:
    first, *others = map(arrayed, keys)
    if any(x.ndim != 1 for x in (first, *others)):
        return NotImplemented
    Operands([first, *others], strict=[0])  # For its check.
    order = np.argsort(first)
    for key in others:
        order = order[np.argsort(key[order])]
    return order


def _stretched(*vectors: AnyArray) -> tuple[Tracer, list[Tracer]]:
    """Their one length, and each with its last element repeated to fill its capacity."""
    operands = Operands(vectors, strict=[0])
    length = tracer.result(operands.windows[0].length)
    return length, operands.blocks(chunks.whole(operands.windows, repeats=True))  # type: ignore[return-value]


@implements(np.searchsorted)
def _searchsorted(a: Live, v: AnyArrayLike, side: str = "left") -> AnyArray:
    if a.ndim != 1:
        return NotImplemented
    length, (table,) = _stretched(a)
    return np.minimum(np.searchsorted(table, v, side), length)  # type: ignore[call-overload]


@implements(np.digitize, anywhere=True)
def _digitize(x: AnyArray, bins: AnyArrayLike, right: bool = False) -> AnyArray:
    if type(bins) is not Live or bins.ndim != 1:
        return NotImplemented
    length, (table,) = _stretched(bins)
    return np.minimum(np.digitize(x, table, right), length)


@implements(np.isin, anywhere=True)
def _isin(
    element: AnyArrayLike,
    test_elements: AnyArrayLike,
    assume_unique: bool = False,
    invert: bool = False,
    kind: Literal["sort", "table"] | None = None,
) -> AnyArray:
    if type(test_elements) is not Live:
        return NotImplemented
    length, (table,) = _stretched(np.ravel(test_elements))
    return (np.isin(arrayed(element), table, kind=kind) & (length > 0)) != bool(invert)


@implements(np.interp, anywhere=True)
def _interp(
    x: AnyArrayLike,
    xp: AnyArrayLike,
    fp: AnyArrayLike,
    left: float | None = None,
    right: float | None = None,
) -> AnyArray:
    xp, fp = arrayed(xp), arrayed(fp)
    if Live not in (type(xp), type(fp)) or xp.ndim != 1 or fp.ndim != 1:
        return NotImplemented
    length, (knots, values) = _stretched(xp, fp)
    convert.check(length == 0, ShapeError, "np.interp has no sample points")
    return np.interp(arrayed(x), knots, values, left, right)


@implements(np.take_along_axis, anywhere=True)
def _take_along_axis(arr: AnyArrayLike, indices: AnyArrayLike, axis: int | None = -1) -> AnyArray:
    (arr, axis), indices = along(arr, axis), arrayed(indices)
    return arr[on_axis(axis, indices)] if arr.ndim == indices.ndim == 1 else NotImplemented
