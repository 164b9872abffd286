"""The stand-in for an array while a function is traced."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nbx.errors import ShapeError, TracerError, UnsupportedError
from nbx.ir.graph import Shape, Type, Value
from nbx.ops import elementwise, views
from nbx.tracing import dispatch
from nbx.tracing.layout import Layout
from nbx.tracing.trace import Trace, current


@dataclass(eq=False)
class Storage:
    """The memory that some tracers view. `value` holds its contents, in memory order."""

    value: Value
    trace: Trace = field(default_factory=current)


class Tracer(NDArrayOperatorsMixin):
    """A view onto a storage. `is_scalar` marks what NumPy gives as a scalar, not a 0-d array."""

    __slots__ = ("_read", "is_scalar", "layout", "storage", "trace")

    def __init__(self, storage: Storage, layout: Layout, is_scalar: bool = False) -> None:
        self.storage, self.layout, self.is_scalar = storage, layout, is_scalar
        self.trace = storage.trace
        self._read: tuple[Value, Value] | None = None

    @property
    def value(self) -> Value:
        """The present contents."""
        self.trace.require_open()
        if self._read is None or self._read[0] is not self.storage.value:
            self._read = self.storage.value, self.layout.read(self.storage.value)
        return self._read[1]

    def viewed(self, layout: Layout) -> Tracer:
        self.trace.require_open()
        return Tracer(Storage(self.value) if self.is_scalar else self.storage, layout)

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype:
        return self.storage.value.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __repr__(self) -> str:
        return f"Tracer({Type(self.shape, self.dtype)})"

    def __len__(self) -> int:
        if not self.shape:
            raise TracerError("a 0-d array has no len(), and cannot be iterated")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tracer]:
        return (self[n] for n in range(len(self)))

    def __getitem__(self, key: Any) -> Tracer:
        return dispatch.FUNCTIONS[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise UnsupportedError("nbx cannot write into an array; build the result with np.where")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return dispatch.ufunc(ufunc, method, inputs, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return dispatch.function(function, args, keywords)

    def __pow__(self, exponent: Any) -> Any:
        # NumPy's operator, unlike np.power, squares a bool array into int8.
        return (
            np.square(self) if type(exponent) is int and exponent == 2 else np.power(self, exponent)
        )

    # What needs the data

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ShapeError(
                f"the truth of an array of shape {self.shape} is ambiguous; use any() or all()"
            )
        value, decide = self.value, current().decide
        if decide is None:
            self._no_data("a Python bool, as if, while, and, or and not need", "use np.where")
        return decide(elementwise.cast(views.reshape(value, ()), bool))

    def __index__(self) -> int:
        self._no_data("a Python int", "a size or a count must be a Python int or come from .shape")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self._no_data("a NumPy array", "use the traced array itself, or np.stack to join several")

    def item(self, *index: Any) -> Any:
        self._no_data("a Python number", "keep it as an array, and use NumPy's functions on it")

    __int__ = __float__ = __complex__ = tolist = item

    def _no_data(self, wanted: str, fix: str) -> NoReturn:
        self.trace.require_open()
        raise TracerError(
            f"{self!r} has no data while it is traced, so it cannot become {wanted}; {fix}"
        )

    # Methods, as NumPy's functions

    def __getattr__(self, name: str) -> Any:
        if name in _PROPERTIES:
            return _PROPERTIES[name](self)
        if name in _METHODS:
            return lambda *args, **keywords: getattr(np, name)(self, *args, **keywords)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise dispatch.unsupported(f"ndarray.{name}")
        raise AttributeError(f"a traced array has no attribute {name!r}")

    def reshape(self, *shape: Any, **keywords: Any) -> Tracer:
        return _numpy.reshape(self, shape[0] if len(shape) == 1 else shape, **keywords)

    def transpose(self, *axes: Any) -> Tracer:
        return _numpy.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def copy(self, order: str = "C") -> Tracer:
        return self if self.is_scalar else _numpy.copy(self, order)

    def __copy__(self, memo: Any = None) -> Tracer:
        return self.copy("K")

    __deepcopy__ = __copy__

    def flatten(self, order: str = "C") -> Tracer:
        return _numpy.ravel(self, order).copy()

    def astype(self, *args: Any, **keywords: Any) -> Tracer:
        return dispatch.FUNCTIONS[np.ndarray.astype](self, *args, **keywords)


_numpy: Any = np  # NumPy's annotations know nothing of tracers.

_PROPERTIES: dict[str, Any] = {
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "real": np.real,
    "imag": np.imag,
}
_METHODS = frozenset(
    """all any argmax argmin argsort choose clip conj conjugate cumprod cumsum diagonal dot max mean
    min nonzero prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var
    """.split()
)


def array(value: Value, order: Sequence[int] | None = None) -> Tracer:
    """A new array. `order` lists its axes from the largest stride down, if that is not C order."""
    if order is None:
        return Tracer(Storage(value), Layout.contiguous(value.shape))
    stored = array(views.transpose(value, order))
    return stored.viewed(stored.layout.transpose(np.argsort(order).tolist()))


def result(value: Value, order: Sequence[int] | None = None) -> Tracer:
    """As `array`, but a scalar if it has no axes, as most of NumPy's results are."""
    return array(value, order) if value.shape else Tracer(Storage(value), Layout((), ()), True)
