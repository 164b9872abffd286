"""The memory that tracers view. A write points it to a new value, which every view sees."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nbx.errors import Location, user_location
from nbx.ir.graph import Value
from nbx.ops.elementwise import Const, full
from nbx.tracing.trace import Trace, current
from nbx.tracing.views import memory
from nbx.tracing.views.layout import Layout
from nbx.tracing.views.spacing import Spacing

# A constant array up to this size is copied whole, however little of it is read.
_SMALL = 1 << 17


class Address(NamedTuple):
    """Where a view lies in its base, counted in its own elements. `shift` adds to the offset."""

    layout: Layout
    shift: Value


class Storage:
    """`value` holds the contents, in memory order."""

    data: np.ndarray | None = None
    """The real contents, for as long as they depend on nothing that is traced."""

    input: Value | None = None
    """For a caller's array, the input that stands for its memory."""

    owner: np.ndarray | None = None
    """The real array that this stands for, kept so that no other takes its id."""

    written_at: Location | None = None
    reads = 0

    def __init__(self, value: Value, trace: Trace | None = None, is_swapped: bool = False) -> None:
        self._value, self.type, self.trace = value, value.type, trace or current()
        # Whether NumPy's array has the other byte order. The graph's values never have.
        self.is_swapped = is_swapped

    @property
    def value(self) -> Value:
        self.trace.require_open()
        return self._value

    @property
    def base(self) -> Storage:
        """The storage that has the memory."""
        return self

    def read(self, layout: Layout) -> Value:
        return layout.read(self.value)

    def address(self, layout: Layout) -> Address | None:
        return Address(layout, full((), 0, np.int64))

    @property
    def is_known(self) -> bool:
        return self.data is not None

    def real(self, layout: Layout) -> np.ndarray | None:
        return None if self.data is None else memory.view(self.data, layout)

    @property
    def is_own(self) -> bool:
        """Whether NumPy may write to the data. A branch must not change what was before it."""
        return not self.input and (self.trace is current() or not self.trace.is_open)

    def set(self, value: Value) -> None:
        trace = current()
        if trace is not self.trace and self not in trace.journal:
            trace.journal[self] = partial(vars(self).update, _value=self._value, data=self.data)
            self.written_at = self.written_at or user_location()
        self._value, self.data = value, None


class Constant(Storage):
    """Holds real data, on which NumPy itself does the work, until something traced is written."""

    def __init__(self, data: np.ndarray, trace: Trace | None = None) -> None:
        super().__init__(
            Value(data.shape, memory.native(data.dtype)), trace, not data.dtype.isnative
        )
        self.data = data
        self._copy: tuple[np.ndarray, Value] | None = None

    @property
    def value(self) -> Value:
        return super().value if self.data is None else self.read(Layout.contiguous(self.type.shape))

    def read(self, layout: Layout) -> Value:
        """The graph gets a copy, since the function may go on to change the data."""
        if self.data is None:
            return super().read(layout)
        part = layout if layout.size <= self.data.size else Layout.contiguous(self.type.shape)
        now = memory.view(self.data, part)
        if self._copy and memory.same_bits(now, memory.view(self._copy[0], part)):
            return layout.read(self._copy[1])
        if 8 * now.size < self.data.size and (self._copy or self.data.size > _SMALL):
            return constant(now.copy())
        copy = self.data.copy()
        self._copy = copy, constant(copy)
        return layout.read(self._copy[1])

    def set(self, value: Value) -> None:
        if not self.trace.is_open:
            self.trace = current()
        self.trace.recording.pinned.add(self)
        super().set(value)


def constant(array: np.ndarray) -> Value:
    """The graph keeps the array, which is aligned and in C order."""
    array = array.astype(memory.native(array.dtype), copy=False)
    first = array.flat[0] if array.size else array.dtype.type()
    if memory.same_bits(array, np.asarray(first)):
        return full(array.shape, first, array.dtype)
    key = array.shape, array.dtype, hashlib.sha256(array.data).digest()
    return current().recording.constants.setdefault(key, Const(array)())


class Lens(Storage):
    """A view that no layout describes: the real parts of an array, or its row at a traced index.

    `model` is the layout that NumPy would give the view, and `layout` imitates it. `get`, `put`
    and `real` deal in the view's elements, and `locate` gives its address.
    """

    def __init__(
        self,
        viewed: Storage,
        model: Layout,
        dtype: np.dtype,
        get: Callable[[], Value],
        put: Callable[[Value], None],
        locate: Callable[[], Address | None],
        real: Callable[[], np.ndarray | None] = lambda: None,
    ) -> None:
        self._spacing = Spacing(model)
        super().__init__(Value(self._spacing.shape, dtype), is_swapped=viewed.is_swapped)
        self._viewed, self._get, self._put, self._real = viewed, get, put, real
        self.layout, self._locate = self._spacing.layout, locate

    @property
    def base(self) -> Storage:
        return self._viewed.base

    @property
    def value(self) -> Value:
        self.trace.require_open()
        return self._spacing.spread(self._get())

    @property
    def is_own(self) -> bool:
        return False

    def address(self, layout: Layout) -> Address | None:
        """None if elements repeat, since `layout` then imitates a copy."""
        if (whole := self._locate()) is None or whole.layout.overlaps_itself:
            return None
        return Address(layout.moved(self.layout, whole.layout), whole.shift)

    def real(self, layout: Layout) -> np.ndarray | None:
        """A copy. So a lens never counts as known, or views of it would be cut off."""
        if (found := self._real()) is None:
            return None
        data = np.zeros(self.type.shape, found.dtype)
        memory.view(data, self.layout)[...] = found
        return memory.view(data, layout)

    def set(self, value: Value) -> None:
        self._put(self._spacing.held(value))
