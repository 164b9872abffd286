"""Reading and writing by positions, and choosing by conditions."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from nbx.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from nbx.internals.typing import Casting
from nbx.library.numpy import creation, elementwise, keys, rearranging, shapes
from nbx.library.numpy.live import joins as live
from nbx.library.numpy.live.table import AnyArray, arrayed, base_of, makes, on_axis, sizes_of
from nbx.library.typing import Array, ArrayLike, ShapeLike
from nbx.ops import indexed, views
from nbx.tracing import adoption, convert, ranges, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback


def positions(indices: ArrayLike, size: Tracer | int = 0, mode: str = "raise") -> Tracer:
    """Indices as an array. The modes "wrap" and "clip" bring them within `size`."""
    if base_of(x := arrayed(indices)).size and x.dtype.kind not in "biu":
        raise DTypeError(f"indices must be integers, not {x.dtype}; use astype")
    if mode not in ("raise", "wrap", "clip"):
        raise ArgumentError(f'mode must be "raise", "wrap" or "clip", not {mode!r}')
    x = x.astype(np.intp)
    return arrayed(x % size if mode == "wrap" else x.clip(0, size - 1) if mode == "clip" else x)


def require_within(x: Tracer, size: int, message: str) -> None:
    if outside := ranges.beyond(x.value, 0, size - 1):
        current().check(outside, ArgumentError, message)


@makes(np.take)
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, mode: str = "raise") -> Tracer:
    x, axis = shapes.along(a, axis)
    return x[on_axis(axis, positions(indices, sizes_of(x)[axis], mode))].copy()


@implements(np.put, np.ndarray.put, writes=True)
def put(a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    a = asarray(a)
    a.flat[shapes.ravel(positions(ind, a.size, mode))] = v


def _lanes(arr: Tracer, indices: ArrayLike, axis: int) -> Tracer:
    """Indices along the last axis, for each position on the others."""
    if (indices := asarray(indices)).dtype.kind not in "iu":
        raise IndexingError(f"indices must be integers, not {indices.dtype}; use astype")
    if indices.ndim != arr.ndim:
        raise ShapeError(f"indices {indices.shape} need as many axes as the array, {arr.shape}")
    return shapes.moveaxis(
        tracer.array(keys.checked(indices.value, axis, arr.shape[axis])), axis, -1
    )


@implements(np.take_along_axis, moves=True)
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Tracer:
    arr, axis = shapes.along(arr, axis)
    x, picks = shapes.moveaxis(arr, axis, -1), _lanes(arr, indices, axis)
    rows = convert.common_shape(x.shape[:-1], picks.shape[:-1])
    table, index = (views.broadcast(y.value, (*rows, y.shape[-1])) for y in (x, picks))
    return tracer.array(views.moveaxis(indexed.gather(table, [index], len(rows)), -1, axis))


@implements(np.put_along_axis, writes=True)
def put_along_axis(arr: ArrayLike, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    if axis is None:
        return put(arr, indices, shapes.broadcast_to(values, shapes.shape(indices)))
    arr, axis = shapes.along(arr, axis)
    x, picks = shapes.moveaxis(arr, axis, -1), _lanes(arr, indices, axis)
    picks = shapes.broadcast_to(picks, (*x.shape[:-1], picks.shape[-1]))
    new = creation.full(shapes.moveaxis(picks, -1, axis).shape, values, arr.dtype)
    new = shapes.moveaxis(new, axis, -1)
    x.write(indexed.scatter(x.value, [picks.value], new.value, x.ndim - 1))


@implements(np.copyto, writes=True)
def copyto(
    dst: ArrayLike, src: ArrayLike, casting: Casting = "same_kind", where: ArrayLike = True
) -> None:
    dst = asarray(dst)
    given = convert.result_type(dst, src) if convert.is_weak(src) else asarray(src).dtype
    convert.require_cast(given, dst.dtype, casting)
    convert.require_cast(asarray(where).dtype, np.dtype(bool), "safe")
    new = creation.zeros_like(dst)
    new[...] = src if convert.is_weak(src) else asarray(src)[...]  # A cast, which has no check.
    dst[...] = new if where is True else elementwise.where(where, new, dst)


def _flat_mask(a: Tracer, mask: ArrayLike) -> Tracer:
    if shapes.size(mask) != a.size:
        raise ShapeError(f"a mask of shape {shapes.shape(mask)} does not fit shape {a.shape}")
    return shapes.ravel(mask).astype(bool)


def _values_for(a: Tracer, values: ArrayLike) -> Tracer:
    """NumPy casts an array only safely, and converts anything else as a store does."""
    if adoption.is_sequence(values) or (given := asarray(values)).is_scalar:
        return creation.array(values, a.dtype)
    convert.require_cast(given.dtype, a.dtype, "safe")
    return given


@implements(np.putmask, writes=True)
def putmask(a: ArrayLike, mask: ArrayLike, values: ArrayLike) -> None:
    a = asarray(a)
    mask = _flat_mask(a, mask).reshape(a.shape)
    if shapes.size(values):
        copyto(a, rearranging.resize(_values_for(a, values), a.shape), "unsafe", mask)


@implements(np.place, writes=True)
def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike) -> None:
    arr = asarray(arr)
    if arr.storage.roots & asarray(vals).storage.roots and not current().differentiation.order:
        raise Fallback("`np.place` takes its values from the array that it writes to")
    mask, vals = _flat_mask(arr, mask), shapes.ravel(_values_for(arr, vals))
    if not vals.size:
        raise ShapeError("np.place cannot insert from an empty array")
    putmask(arr, mask, take(vals, mask.cumsum() - 1, mode="wrap"))


@implements(np.compress)
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None) -> AnyArray:
    if shapes.ndim(condition) != 1:
        raise ShapeError(f"the condition must be flat, not of shape {shapes.shape(condition)}")
    if not adoption.is_known(convert.without_scalars(condition)):
        return live.compress(condition, a, axis)
    return take(a, np.flatnonzero(asarray(condition)), axis)


@implements(np.ndarray.compress)
def compress_method(a: ArrayLike, condition: ArrayLike, axis: int | None = None) -> AnyArray:
    return compress(condition, a, axis)


@makes(np.extract)
def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    return np.compress(np.ravel(arrayed(condition)), arrayed(arr))


def _first_true(
    conditions: Sequence[ArrayLike],
    choices: Sequence[ArrayLike],
    default: ArrayLike,
    dtype: np.dtype,
) -> Tracer:
    found = creation.array(default, dtype)
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        found = elementwise.where(condition, creation.array(choice, dtype), found)  # type: ignore[assignment]
    return found


@implements(np.select)
def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Tracer:
    if not 0 < len(condlist) == len(choicelist):
        raise ArgumentError("np.select needs one choice for each condition, and at least one")
    if any(asarray(condition).dtype != bool for condition in condlist):
        raise DTypeError("the conditions of np.select must be bool arrays")
    return _first_true(condlist, choicelist, default, convert.result_type(*choicelist, default))


@implements(np.choose)
def choose(a: ArrayLike, choices: Sequence[ArrayLike], mode: str = "raise") -> Tracer:
    index = positions(a, len(choices), mode)
    require_within(index, len(choices), "np.choose got an index for which there is no choice")
    if not isinstance(choices, list | tuple) and shapes.ndim(choices) == 1:
        return take(choices, index, mode="clip")
    tests = [index == n for n in range(len(choices))]
    return _first_true(tests, choices, False, convert.result_type(*choices))[()]


@implements(np.unravel_index)
def unravel_index(indices: ArrayLike, shape: ShapeLike, order: str = "C") -> tuple[Array, ...]:
    flat, sizes = positions(indices), convert.shape(shape)
    if _is_fortran(order):
        return unravel_index(flat, sizes[::-1])[::-1]
    require_within(flat, math.prod(sizes), f"an index is out of bounds for shape {sizes}")
    return tuple(flat // math.prod(sizes[n + 1 :]) % size for n, size in enumerate(sizes))


@implements(np.ravel_multi_index)
def ravel_multi_index(
    multi_index: Sequence[ArrayLike], dims: ShapeLike, mode: str = "raise", order: str = "C"
) -> AnyArray | np.intp:
    sizes = convert.shape(dims)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(multi_index) == len(sizes) == len(modes):
        raise ShapeError(f"shape {sizes} needs one index and one mode for each axis")
    axes = list(zip(map(positions, multi_index, sizes, modes), sizes, strict=True))
    for index, size in axes:
        require_within(index, size, f"an index is out of bounds for shape {sizes}")
    axes = axes[::-1] if _is_fortran(order) else axes
    return functools.reduce(lambda flat, axis: flat * axis[1] + axis[0], axes, np.intp(0))


def _is_fortran(order: str) -> bool:
    if order not in ("C", "F"):
        raise ArgumentError(f'order must be "C" or "F", not {order!r}')
    return order == "F"
