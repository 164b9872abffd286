"""The methods and attributes of an array that are not just a NumPy function of the same name."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import NoReturn

import numpy as np

from nbx.errors import ShapeError, UnsupportedError
from nbx.internals.typing import T
from nbx.ir.graph import Value
from nbx.library.numpy import creation, elementwise, rearranging, shapes
from nbx.library.numpy.live.table import AnyArray
from nbx.library.typing import Array, ArrayLike, Axes, DTypeLike, MaybeArray, Numeric, ShapeLike
from nbx.ops.elementwise import apply, cast
from nbx.tracing import convert, tracer
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views.storage import Lens

implements(np.ndarray.T)(shapes.transpose)
implements(np.ndarray.mT)(shapes.matrix_transpose)


def _packed(args: tuple[T, ...]) -> T | tuple[int, ...]:
    """A shape or an order of axes may be given as one argument, or as several."""
    return args[0] if len(args) == 1 else args  # type: ignore[return-value]


@implements(np.ndarray.reshape)
def reshape(a: Tracer, *shape: ShapeLike, order: str = "C", copy: bool | None = None) -> Tracer:
    return shapes.reshape(a, _packed(shape), order, copy)


@implements(np.ndarray.transpose)
def transpose(a: Tracer, *axes: Axes) -> Tracer:
    return shapes.transpose(a, _packed(axes) if axes else None)


@implements(np.ndarray.copy)
def copy(a: Tracer, order: str = "C") -> Tracer:
    return a if a.is_scalar else creation.copy(a, order)


@implements(np.ndarray.flatten)
def flatten(a: Tracer, order: str = "C") -> Tracer:
    return creation.copy(shapes.ravel(a, order))


@implements(np.ndarray.conj, np.ndarray.conjugate)
def conjugate(a: AnyArray) -> AnyArray:
    """Unlike the ufunc, it gives a real array itself, and so keeps bools as they are."""
    return np.conjugate(a) if a.dtype.kind in "cV" else a


@implements(np.ndarray.clip)
def clip(a: Tracer, min: MaybeArray = None, max: MaybeArray = None) -> Array:
    return elementwise.clip(a, min, max)


@implements(np.ndarray.fill, writes=True)
def fill(a: Tracer, value: ArrayLike) -> None:
    if shapes.ndim(value):
        raise ShapeError(f"fill takes a scalar, not an array of shape {shapes.shape(value)}")
    a[...] = value


@implements(np.ndarray.item)
def item(a: Tracer, *index: ShapeLike) -> Tracer:
    if not index and a.size != 1:
        raise ShapeError(f"an array of shape {a.shape} is not one item; give an index")
    key = _packed(index) if index else 0
    chosen = a[key] if isinstance(key, tuple) else shapes.ravel(a)[key]
    wide = np.array(a.dtype.type(0).item()).dtype
    if a.dtype == np.uint64:
        raise UnsupportedError("a traced Python int has only 63 bits; keep the uint64 as it is")
    return tracer.of_kind(convert.value(chosen, wide), Kind.WEAK)


@implements(np.ndarray.tolist)
def tolist(a: Tracer) -> list[object] | Numeric:
    return [row.tolist() for row in a] if a.ndim else item(a)


@implements(np.ndarray.view, always=True)
def view(a: Tracer, dtype: DTypeLike = None) -> Tracer:
    if dtype is None or dtype is np.ndarray or np.dtype(dtype) == a.numpy_dtype:
        return a.viewed(a.layout)
    if (known := a.known()) is not None:
        return convert.asarray(known.view(dtype))
    old, new = a.numpy_dtype, np.dtype(dtype)
    if not (old.itemsize == new.itemsize and _has_bits(old) and _has_bits(new)):
        raise UnsupportedError(f"nbx cannot view a traced array of {old} as {new}; use astype")
    if a.is_scalar:
        return tracer.result(_reinterpreted(a.value, new))

    def put(x: Value) -> None:
        a.write(_reinterpreted(x, old))

    def get() -> Value:
        return _reinterpreted(a.value, new)

    lens = Lens(a.storage, a.layout, new, get, put, lambda: a.storage.address(a.layout))
    return Tracer(lens, lens.layout, a.kind)


def _has_bits(dtype: np.dtype) -> bool:
    return dtype.isnative and (dtype.kind in "iu" or dtype in (np.float32, np.float64))


def _reinterpreted(x: Value, dtype: np.dtype) -> Value:
    bits = np.dtype(f"u{dtype.itemsize}")
    x = apply("to_bits", x, dtype=bits) if x.dtype.kind == "f" else cast(x, bits)
    return apply("from_bits", x, dtype=dtype) if dtype.kind == "f" else cast(x, dtype)


@implements(np.ndarray.strides)
def strides(a: Tracer) -> tuple[int, ...]:
    return tuple(stride * a.itemsize for stride in a.layout.strides)


@implements(np.ndarray.flags)
def flags(a: Tracer) -> "_Flags":
    c, f = (x.layout.is_contiguous for x in (a, shapes.transpose(a)))
    orders = {"c_contiguous": c, "contiguous": c, "f_contiguous": f, "fnc": f and not c}
    return _Flags(**orders, writeable=a.kind is Kind.ARRAY)


class _Flags(SimpleNamespace):
    """Any other use of an array's flags is left to Python."""

    def __getitem__(self, name: str) -> bool:
        return getattr(self, name.lower()) if name.lower() in vars(self) else self._refuse()

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: object) -> NoReturn:
        raise Fallback("it uses an array's flags, other than to read its order or `writeable`")

    __setitem__ = __iter__ = __reduce_ex__ = __repr__ = _refuse


@implements(np.ndarray.flat)
class Flat:
    """What `a.flat` gives."""

    __nbx_type__ = staticmethod(lambda: np.empty(0).flat)

    def __init__(self, a: Tracer) -> None:
        self._array, self._is_started = a, False

    def __len__(self) -> int:
        return self._array.size

    def __iter__(self) -> Iterator[Tracer]:
        if self._is_started:
            self._refuse()
        self._is_started = True
        return (self[n] for n in range(len(self)))

    def _refuse(self, *_: object) -> NoReturn:
        raise Fallback("it uses `flat` other than to index it or to loop over it once")

    __next__ = __eq__ = __hash__ = __reduce_ex__ = copy = _refuse
    base = coords = index = property(_refuse)

    def __getitem__(self, key: object) -> Tracer:
        return flatten(self._array)[key].copy()

    def __setitem__(self, key: object, value: ArrayLike) -> None:
        a = self._array
        flat = shapes.reshape(a, -1)
        if shapes.ndim(value):
            value = rearranging.resize(value, flat[key].shape) if shapes.size(value) else flat[key]
        is_cast = not convert.is_weak(value) and (type(key) is slice or key is ...)
        flat[key] = convert.asarray(value)[...] if is_cast else value
        if flat.storage is not a.storage:
            a[...] = shapes.reshape(flat, a.shape)
