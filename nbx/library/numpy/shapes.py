"""Reshaping, reordering and joining."""

import math
from collections.abc import Sequence
from functools import partial
from typing import SupportsIndex

import numpy as np

from nbx.errors import ArgumentError, DTypeError, ShapeError
from nbx.internals.typing import Casting
from nbx.ir import dtypes
from nbx.library.numpy.live.table import L, arrayed, makes, on_axis
from nbx.library.typing import Array, ArrayLike, Axes, DTypeLike, ShapeLike
from nbx.ops import joins, views
from nbx.tracing import adoption, convert, freezing, tracer
from nbx.tracing.convert import asarray, is_weak
from nbx.tracing.dispatch import implements
from nbx.tracing.slices.live import Live
from nbx.tracing.tracer import Kind, Tracer


@makes(np.shape)
def shape(a: ArrayLike) -> tuple[int, ...]:
    return arrayed(a).shape


@makes(np.ndim)
def ndim(a: ArrayLike) -> int:
    return arrayed(a).ndim


@makes(np.size)
def size(a: ArrayLike, axis: Axes = None) -> int:
    return math.prod(shape(a)[n] for n in convert.axes(axis, ndim(a)))


def axis_order(a: Tracer, order: str | None) -> list[int]:
    """The axes from slowest to fastest that an `order=` argument asks for."""
    forward = list(range(a.ndim))
    if order not in ("C", "F", "A", "K", None):
        raise ArgumentError(f'order must be "C", "F", "A" or "K", not {order!r}')
    if order in ("A", "K") and not a.layout.is_contiguous:
        if a.layout.transpose(forward[::-1]).is_contiguous:
            return forward[::-1]
        return a.layout.memory_order if order == "K" else forward
    return forward[::-1] if order == "F" else forward


@implements(np.reshape)
def reshape(a: ArrayLike, shape: ShapeLike, order: str = "C", copy: bool | None = None) -> Tracer:
    a, sizes = asarray(a), convert.integers(shape, "a size")
    known = math.prod(size for size in sizes if size >= 0)
    new = tuple(a.size // known if size < 0 and known else size for size in sizes)
    if sum(size < 0 for size in sizes) > 1 or min(new, default=0) < 0 or math.prod(new) != a.size:
        raise ShapeError(f"cannot reshape an array of shape {a.shape}, size {a.size}, into {sizes}")
    if order == "K":
        raise ArgumentError('reshape takes order "C", "F" or "A", not "K"')
    if order == "F" or axis_order(a, order) != axis_order(a, "C"):
        return transpose(reshape(transpose(a), new[::-1], copy=copy))
    layout = None if copy else a.layout.reshape(new)
    if layout is None and copy is False:
        raise ArgumentError("this reshape needs a copy; leave out copy=False")
    if layout is None:
        return tracer.array(views.reshape(a.value, new), is_swapped=a.storage.is_swapped)
    return a.viewed(layout)


@implements(np.ravel)
def ravel(a: ArrayLike, order: str = "C") -> Tracer:
    a = transpose(a, axis_order(asarray(a), order))
    return reshape(a, -1, copy=None if a.layout.is_contiguous else True)


def along(a: L | ArrayLike, axis: int | None) -> tuple[L | Tracer, int]:
    """An array and one of its axes. None means the array laid out flat."""
    x = a if isinstance(a, Live) else asarray(a)
    if axis is None or not x.ndim:
        x = ravel(x) if type(x) is Tracer else arrayed(np.ravel(x))
    return x, convert.axis(0 if axis is None else axis, x.ndim)


def cut(
    a: ArrayLike, axis: int, start: SupportsIndex | None = None, stop: SupportsIndex | None = None
) -> Tracer:
    """A slice along one axis."""
    return arrayed(a)[on_axis(axis, slice(start, stop))]


def sizes(x: ArrayLike, role: str) -> np.ndarray:
    """Real integers, on which the shape of a result depends."""
    if adoption.is_known(convert.without_scalars(x)):
        found = np.asarray(adoption.real(x))
    else:
        freezing.attempt(*convert.values_in(x), scalars=True)
        found = asarray(x).data(role, "the shape of the result must not depend on the data")
    if found.size and found.dtype.kind not in "biu":
        raise DTypeError(f"{role} must be integers, not {found.dtype}")
    return found.astype(np.intp)


@implements(np.transpose)
def transpose(a: ArrayLike, axes: Axes = None) -> Tracer:
    a = convert.strong(a)
    order = range(a.ndim)[::-1] if axes is None else convert.axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ShapeError(f"axes {axes} must name every axis of an array of shape {a.shape}")
    return a if a.is_scalar else a.viewed(a.layout.transpose(order))


@implements(np.swapaxes)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Tracer:
    order = list(range(ndim(a)))
    first, second = (convert.axis(axis, len(order)) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(a, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: ArrayLike) -> Tracer:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: ArrayLike, source: ShapeLike, destination: ShapeLike) -> Tracer:
    sources, destinations = (convert.axes(axes, ndim(a)) for axes in (source, destination))
    if len(sources) != len(destinations):
        raise ArgumentError(f"source {source} and destination {destination} differ in length")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(ndim(a)) if axis not in sources)
    return transpose(a, [moved[axis] if axis in moved else next(others) for axis in range(ndim(a))])


@implements(np.expand_dims)
def expand_dims(a: ArrayLike, axis: Axes) -> Tracer:
    rank = ndim(a) + len(convert.integers(axis, "an axis"))
    new, sizes = convert.axes(axis, rank), iter(shape(a))
    return reshape(a, [1 if n in new else next(sizes) for n in range(rank)])


@implements(np.squeeze)
def squeeze(a: ArrayLike, axis: Axes = None) -> Tracer:
    sizes = shape(a)
    dropped = [n for n in convert.axes(axis, len(sizes)) if axis is not None or sizes[n] == 1]
    if any(sizes[n] != 1 for n in dropped):
        raise ShapeError(f"cannot squeeze axis {axis} of shape {sizes}, as its size is not 1")
    kept = [size for n, size in enumerate(sizes) if n not in dropped]
    return reshape(a, kept) if dropped else convert.strong(a)


@makes(np.flip)
def flip(m: ArrayLike, axis: Axes = None) -> Tracer:
    axes = convert.axes(axis, ndim(m))
    return arrayed(m)[tuple(slice(None, None, -1 if n in axes else None) for n in range(ndim(m)))]


@implements(np.broadcast_to)
def broadcast_to(array: ArrayLike, shape: ShapeLike) -> Tracer:
    array, shape = asarray(array), convert.shape(shape)
    convert.require_broadcast(array.shape, shape)
    return array.viewed(array.layout.broadcast(shape), read_only=True)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: ArrayLike) -> tuple[Tracer, ...]:
    common = convert.common_shape(*map(shape, args))
    arrays = (x[...] if x.is_scalar else x for x in map(asarray, args))
    return tuple(x if x.shape == common else _stretched(x, common) for x in arrays)


def _stretched(x: Tracer, shape: ShapeLike) -> Tracer:
    """NumPy deprecates writing to it, but leaves its flag as it was."""
    view = broadcast_to(x, shape)
    return view if x.kind is Kind.READ_ONLY else Tracer(view.storage, view.layout, Kind.GUARDED)


def _at_least(rank: int, a: ArrayLike) -> Tracer:
    if (x := arrayed(a)).ndim >= rank:
        return x
    return _at_least(rank, x[..., None] if x.ndim == 2 else x[None])


def _each_at_least(rank: int, *arys: ArrayLike) -> Tracer | tuple[Tracer, ...]:
    raised = tuple(_at_least(rank, a) for a in arys)
    return raised[0] if len(raised) == 1 else raised


for _rank in (1, 2, 3):
    makes(getattr(np, f"atleast_{_rank}d"))(partial(_each_at_least, _rank))


@implements(np.concatenate)
def concatenate(
    arrays: Sequence[ArrayLike],
    axis: int | None = 0,
    dtype: DTypeLike = None,
    casting: Casting = "same_kind",
) -> Tracer:
    given = [x if is_weak(x) else asarray(x) for x in arrays]
    dtype = convert.result_type(*given) if dtype is None else dtypes.supported(dtype)
    for x in given:
        own = convert.result_type(x, dtype.type(0)) if is_weak(x) else asarray(x).dtype
        convert.require_cast(own, dtype, casting)
    pieces = [tracer.array(convert.value(x, dtype)) if is_weak(x) else asarray(x) for x in given]
    pieces = [ravel(x) for x in pieces] if axis is None else pieces
    if any(not piece.ndim for piece in pieces):
        raise ShapeError("0-d arrays cannot be concatenated; use np.stack")
    axis = convert.axis(0 if axis is None else axis, pieces[0].ndim)
    if len({(x.ndim, views.with_axis(x.shape, axis, 0)) for x in pieces}) > 1:
        shapes = ", ".join(str(piece.shape) for piece in pieces)
        raise ShapeError(
            f"cannot concatenate shapes {shapes}; they may differ only along axis {axis}"
        )
    joined = joins.concatenate([convert.value(piece, dtype) for piece in pieces], axis)
    return tracer.array(joined, _joined_order(pieces, axis))


def _joined_order(pieces: Sequence[Tracer], axis: int) -> list[int] | None:
    """NumPy's rule is not that of its ufuncs. Ask it, with tiny arrays whose strides sort alike."""
    if all(x.layout.is_contiguous for x in pieces):
        return None
    forms = dict.fromkeys((x.shape, x.layout.strides) for x in pieces)
    models = []
    for sizes, steps in forms:
        ranks = sorted({0, *map(abs, steps)})
        own = [min(size, 2) for size in sizes], [ranks.index(abs(step)) for step in steps]
        models.append(np.ndarray(own[0], bool, bytes(1 + sum(own[1])), strides=own[1]))
    strides = np.concatenate(models * min(len(pieces), 2), axis).strides
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


@implements(np.stack)
def stack(
    arrays: Sequence[ArrayLike],
    axis: int = 0,
    dtype: DTypeLike = None,
    casting: Casting = "same_kind",
) -> Tracer:
    runs = [(asarray(x), count > 1) for x, count in convert.evenly_spaced(arrays)]
    shapes = [x.shape[is_run:] for x, is_run in runs]
    if len(set(shapes)) > 1:
        listed = ", ".join(map(str, shapes))
        raise ShapeError(f"cannot stack shapes {listed}; they must all be the same")
    pieces = [moveaxis(x, 0, axis) if is_run else expand_dims(x, axis) for x, is_run in runs]
    joined = concatenate(pieces, axis, dtype, casting)
    if not any(is_run for _, is_run in runs):
        return joined
    rows = [expand_dims(x[0, ...] if is_run else x, axis) for x, is_run in runs]
    return tracer.array(joined.value, _joined_order(rows * 2, convert.axis(axis, joined.ndim)))


@makes(np.vstack)
def vstack(
    tup: Sequence[ArrayLike], dtype: DTypeLike = None, casting: Casting = "same_kind"
) -> Array:
    return np.concatenate([_at_least(2, x) for x in tup], 0, dtype=dtype, casting=casting)


@makes(np.hstack)
def hstack(
    tup: Sequence[ArrayLike], dtype: DTypeLike = None, casting: Casting = "same_kind"
) -> Array:
    pieces = [_at_least(1, x) for x in tup]
    return np.concatenate(pieces, min(1, pieces[0].ndim - 1), dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Sequence[ArrayLike]) -> Tracer:
    return concatenate([_at_least(3, x) for x in tup], 2)


@makes(np.column_stack)
def column_stack(tup: Sequence[ArrayLike]) -> Array:
    return np.concatenate([_at_least(2, x).T if ndim(x) < 2 else arrayed(x) for x in tup], 1)
