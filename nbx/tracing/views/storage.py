"""The memory that tracers view. A write points it to a new value, which every view sees."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import field
from functools import partial
from typing import NamedTuple, NoReturn
from weakref import WeakSet, WeakValueDictionary

import numpy as np

from nbx.errors import Location, user_location
from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.ops import strided
from nbx.ops.elementwise import Const, full
from nbx.tracing import freezing
from nbx.tracing.array_methods import ArrayMethods
from nbx.tracing.trace import SideTable, Site, Trace, current
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views import forms, host_arrays
from nbx.tracing.views.forms import Blurs, Spacing

# A constant array up to this size is copied whole, however little of it is read.
_SMALL = 1 << 17

_SHARED = (
    "an array is written that, for some data, is the same as another that is still in use; "
    "give one of the two a copy, as in x = y.copy()"
)


class Address(NamedTuple):
    """Where a view lies in its base, counted in its own elements. `shift` adds to the offset."""

    layout: Layout
    shift: Value


class Origin(NamedTuple):
    """`number` is that of one of the `options`, or else `NEW`, or `UNKNOWN` for some other view."""

    number: Value
    options: Sequence[ArrayMethods]
    layout: Layout


NEW, UNKNOWN = -1, -2


@dataclass
class Memory(SideTable):
    # By id, the storage for each real array that owns its memory.
    storages: WeakValueDictionary[Hashable, Storage] = field(default_factory=WeakValueDictionary)
    # Storages that hold more than their real arrays do, and so must not be forgotten.
    pinned: set[Storage] = field(default_factory=set)
    # Storages that may have missed a write to one of their aliases.
    stale: dict[Storage, Site] = field(default_factory=dict)
    # Those of the caller's arrays.
    inputs: list[Storage] = field(default_factory=list)
    # Those of generators, which the elements of a map take turns to write to.
    states: WeakSet[Storage] = field(default_factory=WeakSet)
    # Constant arrays, by their contents.
    constants: dict[Hashable, Value] = field(default_factory=dict)
    # For each value, the joins that have lost its order. It is empty until one has.
    blurs: dict[Value, Blurs] = field(default_factory=dict)
    reachable: WeakSet[Storage] = field(default_factory=WeakSet)

    def computed(self) -> list[Value]:
        """What the program has made that the function can still reach, in order."""
        values = {x._value for x in self.reachable if x.trace.is_open}
        serials = {x: (x.node.serial, x.node.results.index(x)) for x in values if x.node}
        return sorted(serials, key=serials.__getitem__)


def written_in(trace: Trace) -> dict[Storage, Value]:
    """The older storages that an open trace has changed, and what they now hold."""
    return {x: x.value for x in trace.journal if isinstance(x, Storage) and x.trace.is_open}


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
    is_written = False

    aliases: dict[Storage, Site] | None = None
    """Those that are the same memory for some data, and the join that made a copy of it."""

    origin: Origin | None = None
    """For a copy that a join has made, which of the caller's arrays it is for some data."""

    is_int: Value | None = None
    """For a float or complex scalar, when it stands for an int."""

    is_real: Value | None = None
    """For a complex scalar, when it stands for a float or an int."""

    joined_at: Site | None = None
    """For a copy of what is a view on every path, the join that made it."""

    blurred_at: Site | None = None
    """For a copy of arrays that differ in order or in being writable, the branch that made it."""

    blurs: Blurs = frozenset()
    """The joins that have lost its order or its class, or that of an array it was made from."""

    def __init__(self, value: Value, trace: Trace | None = None, is_swapped: bool = False) -> None:
        self._value, self.type, self.trace = value, value.type, trace or current()
        # Whether NumPy's array has the other byte order. The graph's values never have.
        self.is_swapped = is_swapped
        (memory := self.trace.recording.table(Memory)).reachable.add(self)
        if memory.blurs:
            self.blurs = forms.inherited(value, memory.blurs)

    def blur(self, blurs: Blurs) -> None:
        self.blurs = blurs
        if forms.has_order(self.type.shape):
            Memory.current().blurs[self._value] = blurs

    @property
    def value(self) -> Value:
        self.trace.require_open()
        self._require_fresh()
        return self._value

    @property
    def latest(self) -> Value:
        """Its last value, even once its trace is closed. Only a write changes that."""
        return self._value

    @property
    def base(self) -> Storage:
        """The storage that has the memory."""
        return self

    @property
    def roots(self) -> set[Storage]:
        """Those that may have the memory, where the data decides among several."""
        return {self} if self.base is self else self.base.roots

    @property
    def reach(self) -> frozenset[Storage]:
        """Its `roots`, and those that a join has linked to them."""
        return frozenset(y for x in self.roots for y in (x, *(x.aliases or ())))

    def check_dtype(self) -> None:
        """For one whose dtype is only a guess."""

    def read(self, layout: Layout) -> Value:
        return strided.read(layout, self.value)

    def address(self, layout: Layout) -> Address | None:
        return Address(layout, full((), 0, np.int64))

    @property
    def is_known(self) -> bool:
        return self.data is not None

    def real(self, layout: Layout) -> np.ndarray | None:
        self._require_fresh()
        return None if self.data is None else host_arrays.view(self.data, layout)

    @property
    def is_own(self) -> bool:
        """Whether NumPy may write to the data. A branch must not change what was before it."""
        is_alone = not (self.input or self._live_aliases())
        return is_alone and (self.trace is current() or not self.trace.is_open)

    def link(self, other: Storage, site: Site) -> None:
        for x, y in ((self, other), (other, self)):
            x.aliases = x.aliases or {}
            x.aliases[y] = site
        Memory.current().pinned.add(other)

    def _live_aliases(self) -> dict[Storage, Site]:
        return {x: site for x, site in (self.aliases or {}).items() if x.trace.is_open}

    def _require_fresh(self) -> None:
        if self.aliases and (site := Memory.current().stale.get(self)):
            _give_up(site)

    def set(self, value: Value) -> None:
        """An alias from outside the function is sure to be read, so it cannot be left stale."""
        for alias, site in self._live_aliases().items():
            if alias.trace.scope is not current().scope:
                _give_up(site)
            Memory.current().stale[alias] = site
        self.is_written = True
        self.restore(value)

    def restore(self, value: Value) -> None:
        trace = current()
        if trace is not self.trace and self not in trace.journal:
            trace.journal[self] = partial(vars(self).update, _value=self._value, data=self.data)
            self.written_at = self.written_at or user_location()
        self._value, self.data = value, None
        if self.blurs:
            self.blur(self.blurs)


def _give_up(site: Site) -> NoReturn:
    freezing.freeze([freezing.COPIES])
    freezing.give_up(site, _SHARED)


class Constant(Storage):
    """Holds real data, on which NumPy itself does the work, until something traced is written."""

    def __init__(self, data: np.ndarray, trace: Trace | None = None) -> None:
        super().__init__(
            Value(data.shape, dtypes.native(data.dtype)), trace, not data.dtype.isnative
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
        self._require_fresh()
        part = layout if layout.size <= self.data.size else Layout.contiguous(self.type.shape)
        now = host_arrays.view(self.data, part)
        if self._copy and host_arrays.same_bits(now, host_arrays.view(self._copy[0], part)):
            return strided.read(layout, self._copy[1])
        if 8 * now.size < self.data.size and (self._copy or self.data.size > _SMALL):
            return constant(now.copy())
        copy = self.data.copy()
        self._copy = copy, constant(copy)
        return strided.read(layout, self._copy[1])

    def set(self, value: Value) -> None:
        if not self.trace.is_open:
            self.trace = current()
        Memory.current().pinned.add(self)
        super().set(value)


class Converted(Constant):
    """A copy of an array that is no layout over its owner, such as a field of some records.

    Neither sees a write to the other, so one is left to Python. A guard watches an outside source.
    """

    def __init__(self, data: np.ndarray, source: np.ndarray, is_outside: bool) -> None:
        super().__init__(data)
        self.source, self._bytes = source, None if is_outside else source.tobytes()

    @property
    def is_own(self) -> bool:
        return False

    def _require_fresh(self) -> None:
        super()._require_fresh()
        if self._bytes is not None:
            owner = Memory.current().storages.get(id(host_arrays.owner(self.source)))
            if (owner and not owner.is_known) or self.source.tobytes() != self._bytes:
                raise Fallback("it writes to an array that it also views as another dtype")

    def set(self, value: Value) -> NoReturn:
        raise Fallback(
            "it writes to a field, a view as another dtype, or a byte-swapped or unaligned array"
        )


def constant(array: np.ndarray) -> Value:
    """The graph keeps the array, which is aligned and in C order."""
    array = array.astype(dtypes.native(array.dtype), copy=False)
    first = array.flat[0] if array.size else array.dtype.type(0)
    if host_arrays.same_bits(array, np.asarray(first)):
        return full(array.shape, first, array.dtype)
    key = array.shape, array.dtype, hashlib.sha256(array.view(f"V{array.itemsize}").data).digest()
    return Memory.current().constants.setdefault(key, Const(array)())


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
        host_arrays.view(data, self.layout)[...] = found
        return host_arrays.view(data, layout)

    def set(self, value: Value) -> None:
        self._put(self._spacing.held(value))
