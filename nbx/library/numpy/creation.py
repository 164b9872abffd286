"""New arrays, and conversions."""

import itertools
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from nbx.errors import ArgumentError, ShapeError, UnsupportedError
from nbx.internals.typing import Casting
from nbx.ir import dtypes
from nbx.library.numpy.live import joins as live
from nbx.library.numpy.shapes import axis_order, reshape
from nbx.library.typing import Array, ArrayLike, DTypeLike, MaybeShape, ShapeLike
from nbx.ops import views
from nbx.tracing import adoption, convert, dispatch, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Kind, Tracer

_NEEDS_COPY = "this conversion needs a copy; leave out copy=False"


def _is_in_order(a: Tracer, axes: list[int]) -> bool:
    return a.layout.transpose(axes).is_contiguous


def _dtype_or_own(dtype: DTypeLike, a: Tracer) -> np.dtype:
    return a.numpy_dtype if dtype is None else np.dtype(dtype)


def fromiter(iter: Iterable[ArrayLike], dtype: DTypeLike, count: int = -1) -> Array:
    """An iterator hides whether its items are known."""
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if len(items) < count:
        raise ShapeError(f"the iterator has only {len(items)} items, and count is {count}")
    if adoption.is_known(items) or np.dtype(dtype).shape:
        return adoption.call_on_real(np.fromiter, (items, dtype, count), {})
    return array(items, dtype)


def ndenumerate(arr: ArrayLike) -> Iterable[tuple[tuple[int, ...], Tracer | np.generic]]:
    """Each element is read as its turn comes, so a loop sees its own writes."""
    if type(arr) is not Tracer:
        return adoption.call_on_real(np.ndenumerate, (arr,), {})
    return ((index, arr[index]) for index in np.ndindex(arr.shape))


dispatch.BUILTINS[np.fromiter] = fromiter
dispatch.BUILTINS[np.ndenumerate] = ndenumerate


@implements(np.array)
def array(
    object: ArrayLike,
    dtype: DTypeLike = None,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Tracer:
    native = dtype if dtype is None else dtypes.supported(dtype)
    is_python = convert.is_weak(object) or adoption.is_sequence(object)
    if is_python and copy is False:
        raise ArgumentError(_NEEDS_COPY)
    a = tracer.array(convert.value(object, native)) if is_python else asarray(object)
    axes, dtype = axis_order(a, order or "K"), _dtype_or_own(dtype, a)
    is_array = a.kind in (Kind.ARRAY, Kind.READ_ONLY, Kind.GUARDED) and dtype == a.numpy_dtype
    if copy or not is_array or (order in ("C", "F") and not _is_in_order(a, axes)):
        if copy is False:
            raise ArgumentError(_NEEDS_COPY)
        a = tracer.array(convert.value(a, native), axes, not dtype.isnative)
    return a if a.ndim >= ndmin else reshape(a, (1,) * (ndmin - a.ndim) + a.shape)


@implements(np.asarray, np.asanyarray)
def as_array(
    a: ArrayLike, dtype: DTypeLike = None, order: str | None = None, copy: bool | None = None
) -> Tracer:
    return array(a, dtype, copy, order)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: ArrayLike, dtype: DTypeLike = None, order: str | None = None) -> Tracer:
    a = as_array(a, dtype, order)
    convert.check(~np.isfinite(a), ArgumentError, "an array has NaN or infinity")
    return a


@implements(np.ascontiguousarray)
def ascontiguousarray(a: ArrayLike, dtype: DTypeLike = None) -> Tracer:
    return array(a, dtype, None, "C", ndmin=1)


@implements(np.require)
def require(
    a: ArrayLike, dtype: DTypeLike = None, requirements: Iterable[str] | None = None
) -> Tracer:
    """A traced array is always aligned, and of no subclass."""
    wanted = {word[0].upper() for word in requirements or ()}
    if unknown := wanted - set("CFAWE"):
        raise UnsupportedError(f"nbx does not support the requirement {min(unknown)!r}; use copy")
    if wanted >= {"C", "F"}:
        raise ArgumentError('an array cannot be required to have both "C" and "F" order')
    found = array(a, dtype, copy=None, order=min(wanted & {"C", "F"}, default="K"))
    return found.copy("A") if "W" in wanted and not found.flags.writeable else found


@implements(np.asfortranarray)
def asfortranarray(a: ArrayLike, dtype: DTypeLike = None) -> Tracer:
    return array(a, dtype, None, "F", ndmin=1)


@implements(np.full)
def full(
    shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike = None, order: str = "C"
) -> Tracer:
    return full_like(fill_value, fill_value, dtype, order, shape)


def _new(original: Callable[..., np.ndarray], number: int) -> None:
    @implements(original)
    def new(shape: ShapeLike, dtype: DTypeLike = None, order: str = "C") -> Tracer:
        if live.depends_on_data(shape):
            return full(shape, number, np.dtype(dtype), order)
        return adoption.call_on_real(original, (shape, dtype, order), {})


_new(np.zeros, 0)
_new(np.ones, 1)
dispatch.REWRITES.update(dict.fromkeys((np.eye, np.identity), "use a fixed shape"))


@implements(np.copy)
def copy(a: ArrayLike, order: str = "K") -> Tracer:
    a = asarray(a)
    return tracer.array(a.value, axis_order(a, order), a.storage.is_swapped)


@implements(np.ndarray.astype)
def astype_method(
    a: Tracer,
    dtype: DTypeLike,
    order: str = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Tracer:
    dtype = np.dtype(dtype)
    convert.require_cast(a.numpy_dtype, dtype, casting)
    axes = axis_order(a, order)
    if not copy and dtype == a.numpy_dtype and (order in "KA" or _is_in_order(a, axes)):
        return a
    value = convert.cast(a.value, dtypes.supported(dtype))
    return tracer.result(value) if a.is_scalar else tracer.array(value, axes, not dtype.isnative)


@implements(np.astype)
def astype(x: ArrayLike, dtype: DTypeLike, copy: bool = True) -> Tracer:
    return astype_method(asarray(x), dtype, copy=copy)


@implements(np.full_like)
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: str = "K",
    shape: MaybeShape = None,
) -> Tracer:
    a = asarray(a)
    dtype = _dtype_or_own(dtype, a)
    fill = convert.value(fill_value, dtypes.supported(dtype))
    if live.depends_on_data(shape):
        return live.filled(shape, fill)  # type: ignore[return-value]
    shape = a.shape if shape is None else convert.shape(shape)
    convert.require_broadcast(fill.shape, shape)
    filled = views.broadcast(fill, shape)
    axes = axis_order(a if len(shape) == a.ndim else tracer.array(filled), order)
    return tracer.array(filled, axes, not dtype.isnative)


def _filled_with(
    number: int, a: ArrayLike, dtype: DTypeLike = None, order: str = "K", shape: MaybeShape = None
) -> Tracer:
    return full_like(a, number, dtype, order, shape)


zeros_like = implements(np.zeros_like)(partial(_filled_with, 0))
ones_like = implements(np.ones_like)(partial(_filled_with, 1))


@implements(np.empty_like, always=True)
def empty_like(
    prototype: ArrayLike, dtype: DTypeLike = None, order: str = "K", shape: MaybeShape = None
) -> Tracer:
    """Zeros, as every trace must give the same result."""
    return dispatch.function(np.zeros_like, [prototype, dtype, order], {"shape": shape})
