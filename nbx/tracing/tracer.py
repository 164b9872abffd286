"""The stand-in for an array while a function is traced."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, final

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nbx.errors import ArgumentError, DTypeError, ShapeError, TracerError
from nbx.ir.graph import Shape, Type, Value
from nbx.ir.layout import Layout
from nbx.ops import elementwise, indexed, strided, views
from nbx.ops.indexed import Update
from nbx.tracing import freezing
from nbx.tracing.array_methods import ArrayMethods
from nbx.tracing.number import key_hash
from nbx.tracing.trace import current, is_tracing
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views import forms
from nbx.tracing.views.forms import Form, Spacing
from nbx.tracing.views.storage import Memory, Storage


class Kind(Enum):
    """What a tracer stands for."""

    ARRAY = "an array"
    READ_ONLY = "a read-only array"
    GUARDED = "an array that may be read-only, or stands for several"
    LOADED = "an input block, or what was read from a block"
    LIST = "a list of Python numbers"
    SCALAR = "a NumPy scalar"
    WEAK = "a Python number"


@final
class Tracer(ArrayMethods, NDArrayOperatorsMixin):
    """A view onto a storage."""

    __slots__ = ("__weakref__", "_fill_in", "is_map", "kind", "layout", "source", "storage")

    _fill_in: Callable[[Tracer], None]
    """Only a blank one has this, and it has nothing else until that is called."""

    def __init__(
        self, storage: Storage, layout: Layout, kind: Kind = Kind.ARRAY, is_map: bool | None = False
    ) -> None:
        self.storage, self.layout, self.kind = storage, layout, kind
        self.is_map = is_map  # Whether it stands for an `np.memmap`, or None for doubt.
        self.source: np.ndarray | None = None  # The real array that this was made for.

    @property
    def value(self) -> Value:
        """The present contents."""
        self.storage.reads += 1
        return self.storage.read(self.layout)

    @property
    def is_scalar(self) -> bool:
        return self.kind in (Kind.SCALAR, Kind.WEAK)

    def viewed(self, layout: Layout, read_only: bool = False) -> Tracer:
        if not self.storage.is_known:
            self.storage.trace.require_open()
        if self.kind is Kind.SCALAR and not (layout.shape or read_only):
            return self
        if self.is_scalar:
            return array(self.value).viewed(layout, read_only)
        return Tracer(self.storage, layout, Kind.READ_ONLY if read_only else self.kind, self.is_map)

    # Writing

    def write(self, value: Value) -> None:
        """`value` has this array's shape and dtype."""
        self.require_writable()
        if self.size and value is not self.value:
            self.storage.set(strided.write(self.layout, self.storage.value, value))

    def scatter(
        self, part: Layout, indices: Sequence[Value], value: Value, **options: str | bool | None
    ) -> None:
        """Writes where `gather` would pick from a `part`. The options are those of `Update`."""
        self.require_writable()
        op = Update(*strided.locate(part, self.storage.type.shape), **options)  # type: ignore[arg-type]
        self.storage.set(indexed.update(self.storage.value, op, value, indices))

    def require_writable(self) -> None:
        if self.kind is not Kind.ARRAY:
            raise ArgumentError(
                f"cannot write to {self.kind.value}; write to a copy, made with np.array(x)"
            )
        if self.layout.overlaps_itself:
            raise ArgumentError("cannot write to an array whose elements share memory; copy it")
        forms.require_writable(self.storage.base)

    # Shape and dtype

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def dtype(self) -> np.dtype:
        return self.storage.type.dtype

    @property
    def numpy_dtype(self) -> np.dtype:
        """With its byte order. It is what the user sees, and decides which conversions copy."""
        self.storage.check_dtype()
        return self.dtype.newbyteorder() if self.storage.is_swapped else self.dtype

    @property
    def itemsize(self) -> int:
        return self.numpy_dtype.itemsize

    @property
    def form(self) -> Form:
        return Form(self.layout, self.storage.is_swapped, self.is_map, self.storage.base.blurs)

    def _text_data(self) -> np.ndarray | None:
        known = self.storage.real(self.layout)
        if known is None and is_tracing() and self.storage.trace.is_open:
            current().recording.placeholders += 1
        return known

    def __repr__(self) -> str:
        known = self._text_data()
        return f"Tracer({Type(self.shape, self.dtype)})" if known is None else repr(known)

    def __format__(self, spec: str) -> str:
        known = self._text_data()
        if known is None:
            return f"<{self!r}: no value while tracing; return it, and print it after the call>"
        return format(known, spec)

    def __str__(self) -> str:
        return format(self)

    if TYPE_CHECKING:  # `nbx.tracing.protocols` sets these, and the operators.

        def __setitem__(self, key: object, value: object) -> None: ...
        def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **named: Any) -> Any: ...
        def __getattr__(self, name: str) -> Any: ...

    # What needs the data

    def known(self, protected: bool = True) -> np.ndarray | None:
        """The real array, if it depends on nothing that is traced.

        If `protected`, it can be written only where the trace would not miss that.
        """
        found = self.storage.real(self.layout)
        if found is not None:
            self.storage.reads += 1
            if self.kind is not Kind.ARRAY or (protected and not self.storage.is_own):
                found.flags.writeable = False
        return found

    def data(self, wanted: str, fix: str) -> np.ndarray:
        """The real array, which Python needs for `wanted`."""
        if (found := self.known()) is not None:
            return found
        freezing.attempt(self.value, scalars=True)
        if any(x.is_written for x in Memory.current().states):
            raise Fallback(f"it draws random numbers, and then Python needs {wanted} from the data")
        raise TracerError(
            f"{self!r} has no data while it is traced, so it cannot become {wanted}; {fix}"
        )

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ShapeError(
                f"the truth of an array of shape {self.shape} is ambiguous; to choose for each "
                "element use np.where(test, a, b) or nbx.vmap, and for one answer any() or all()"
            )
        if self.known() is not None or not (decide := current().decide):
            return bool(self.data("a Python bool", "use np.where"))
        freezing.attempt(self.value, sites=False)
        return decide(elementwise.cast(views.reshape(self.value, ()), bool))

    def __hash__(self) -> int:
        if not self.is_scalar:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        if (known := self.known()) is None:
            freezing.attempt(self.value, scalars=True)
            raise Fallback("it uses a traced value as a key")
        return key_hash(known[()])

    def __index__(self) -> int:
        if self.shape or self.dtype.kind not in "biu":
            raise DTypeError(f"only an integer scalar can be an index or a size, not {self!r}")
        fix = "sizes, counts and indices into lists must not depend on the data"
        return operator.index(self.data("a Python int", fix))

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        fix = "call what needs it outside the jitted function, and pass in the result"
        # A masked array's operators and functions use none of NumPy's protocols but this.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("numpy.ma."):
            fix = "nbx cannot compute with a masked array, so use x.filled(value) and x.mask"
        return np.array(self.data("a NumPy array", fix), dtype, copy=copy)

    def _number(self) -> np.ndarray:
        return self.data("a Python number", "keep it as an array, and use NumPy's functions on it")


def array(value: Value, order: Sequence[int] | None = None, is_swapped: bool = False) -> Tracer:
    """A new array. `order` lists its axes from the largest stride down, if that is not C order."""
    if order is None:
        return Tracer(Storage(value, is_swapped=is_swapped), Layout.contiguous(value.shape))
    stored = array(views.transpose(value, order), None, is_swapped)
    return stored.viewed(stored.layout.transpose(np.argsort(order).tolist()))


def result(value: Value, order: Sequence[int] | None = None) -> Tracer:
    """As `array`, but a scalar if it has no axes, as most of NumPy's results are."""
    return array(value, order) if value.shape else of_kind(value, Kind.SCALAR)


def of_kind(value: Value, kind: Kind) -> Tracer:
    return Tracer(Storage(value), Layout.contiguous(value.shape), kind)


def in_form(value: Value, form: Form, kind: Kind = Kind.ARRAY) -> Tracer:
    """A stand-in for another array, of which NumPy would make the same views and copies."""
    spacing = Spacing(form.layout or Layout.contiguous(value.shape))
    storage = Storage(spacing.spread(value), is_swapped=form.is_swapped)
    if form.blurs:
        storage.blur(form.blurs)
    return Tracer(storage, spacing.layout, kind, form.is_map)
