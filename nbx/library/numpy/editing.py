"""Splitting arrays, assembling them, and adding or removing slices."""

import itertools

import numpy as np

from nbx.errors import ArgumentError, DTypeError, ShapeError
from nbx.library.numpy import creation, keys, models, picking, shapes
from nbx.library.numpy.live import joins as live
from nbx.library.numpy.live.table import AnyArray, arrayed, makes
from nbx.library.numpy.rearranging import counting, picked
from nbx.library.numpy.shapes import cut
from nbx.library.typing import Array, ArrayLike
from nbx.ops import views
from nbx.tracing import adoption, convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer


@implements(np.array_split)
def array_split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[Tracer]:
    axis = convert.axis(axis, shapes.ndim(ary))
    if shapes.ndim(indices_or_sections):
        if live.depends_on_data(indices_or_sections):
            places: Array = arrayed(indices_or_sections)
            if places.dtype == np.uint64:  # As a signed number, a long one would be negative.
                places = np.minimum(places, 2**62)
            cuts: list[int | Tracer] = list(picking.positions(places))
        else:
            cuts = shapes.sizes(indices_or_sections, "places to split at").tolist()
    elif (count := int(indices_or_sections)) < 1:  # type: ignore[arg-type]
        raise ArgumentError(f"cannot split into {count} sections")
    else:
        each, extra = divmod(shapes.size(ary, axis), count)
        cuts = [n * each + min(n, extra) for n in range(1, count)]
    return [cut(ary, axis, *ends) for ends in itertools.pairwise([0, *cuts, None])]


@implements(np.split)
def split(ary: ArrayLike, indices_or_sections: ArrayLike, axis: int = 0) -> list[Tracer]:
    pieces = array_split(ary, indices_or_sections, axis)
    if not shapes.ndim(indices_or_sections) and (size := shapes.size(ary, axis)) % len(pieces):
        raise ShapeError(f"cannot split {size} into {len(pieces)} equal parts; use np.array_split")
    return pieces


@implements(np.vsplit)
def vsplit(ary: ArrayLike, indices_or_sections: ArrayLike) -> list[Tracer]:
    if shapes.ndim(ary) < 2:
        raise ShapeError("np.vsplit needs at least two axes; use np.split")
    return split(ary, indices_or_sections, 0)


@implements(np.hsplit)
def hsplit(ary: ArrayLike, indices_or_sections: ArrayLike) -> list[Tracer]:
    return split(ary, indices_or_sections, int(shapes.ndim(ary) > 1))


@implements(np.dsplit)
def dsplit(ary: ArrayLike, indices_or_sections: ArrayLike) -> list[Tracer]:
    return split(ary, indices_or_sections, 2)


@implements(np.unstack)
def unstack(x: ArrayLike, axis: int = 0) -> tuple[Tracer, ...]:
    return tuple(shapes.moveaxis(x, axis, 0))


@implements(np.block)
def block(arrays: ArrayLike) -> Tracer:
    leaves = _leaves(arrays, 0)
    if len(depths := {depth for depth, _ in leaves}) > 1:
        raise ShapeError("the blocks of np.block must all be nested equally deep")
    (depth,) = depths
    rank = max(depth, *(shapes.ndim(leaf) for _, leaf in leaves))

    def joined(x: ArrayLike, axis: int) -> Tracer:
        if type(x) is not list:
            return creation.array(x, ndmin=rank)
        return shapes.concatenate([joined(item, axis + 1) for item in x], axis)

    return joined(arrays, -depth)


def _leaves(x: ArrayLike, depth: int) -> list[tuple[int, ArrayLike]]:
    if type(x) is tuple:
        raise DTypeError("np.block takes nested lists, not tuples")
    if type(x) is list and not x:
        raise ShapeError("np.block cannot take an empty list")
    return [y for item in x for y in _leaves(item, depth + 1)] if type(x) is list else [(depth, x)]


@makes(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> AnyArray:
    return np.concatenate([arrayed(arr)[...], arrayed(values)[...]], axis)


def _fixed(obj: ArrayLike | slice, role: str) -> np.ndarray | slice | None:
    """A slice or a real array. A single traced position gives None."""
    if type(obj) is slice:
        return adoption.real(obj)
    if not adoption.is_known(obj) and not shapes.ndim(obj):
        return None
    found = shapes.sizes(obj, role)
    return found.astype(bool) if asarray(obj).dtype == bool else found


@implements(np.delete, moves=True)
def delete(arr: ArrayLike, obj: ArrayLike | slice, axis: int | None = None) -> AnyArray:
    if (type(obj) is slice or shapes.ndim(obj)) and live.depends_on_data(obj):
        return live.delete(arr, obj, axis)
    arr, axis = shapes.along(arr, axis)
    size = arr.shape[axis]
    if (fixed := _fixed(obj, "places to delete")) is not None:
        return picked(arr, models.ask(np.delete, np.arange(size), fixed), axis)
    gone = tracer.result(keys.checked(picking.positions(asarray(obj)).value, axis, size))
    kept = counting(max(size - 1, 0))
    return picked(arr, kept + (kept >= gone), axis)


@implements(np.insert, moves=True)
def insert(
    arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None
) -> Tracer:
    arr, axis = shapes.along(arr, axis)
    size, fixed = arr.shape[axis], _fixed(obj, "places to insert at")
    new = creation.array(values, arr.dtype, ndmin=arr.ndim)
    if type(obj) is not slice and not shapes.ndim(obj):
        new = shapes.moveaxis(new, 0, axis)
    count = 1 if fixed is None else len(models.ask(np.insert, np.arange(size), fixed, 0)) - size
    count = new.shape[axis] if count == 1 else count
    new = shapes.broadcast_to(new, views.with_axis(arr.shape, axis, count))
    if fixed is not None:
        order = np.insert(np.arange(size), fixed, size + np.arange(count))
    else:
        at, n = picking.positions(asarray(obj)), counting(size + count)
        # The end is a place too, though negative places do not count it.
        at = tracer.result(keys.checked(convert.value(at - (at < 0)), axis, size + 1))
        order = np.where(n < at, n, np.where(n < at + count, n - at + size, n - count))
    return picked(shapes.concatenate([arr, new], axis), order, axis)
