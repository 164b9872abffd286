"""Gives tracers for the real arrays that a function meets, and real arrays back where it can.

An array from outside the function is borrowed: the program reads and writes its memory on each
call. Any other was made during the trace, and is a constant.
"""

import functools
import operator
import types
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard
from weakref import WeakValueDictionary

import numpy as np

from nbx.errors import UnsupportedError
from nbx.internals.typing import Args, Function, Keywords, Unary
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.targets.base import Target
from nbx.targets.gpu.resident import Resident
from nbx.tracing.array_methods import ArrayMethods
from nbx.tracing.foreign import Foreign
from nbx.tracing.number import Number
from nbx.tracing.trace import SideTable, current, is_tracing
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views import host_arrays
from nbx.tracing.views.memory_maps import MemoryMaps
from nbx.tracing.views.storage import Constant, Converted, Memory, Storage


class DeviceBacked(ArrayMethods):
    """An array on a device. The host cannot read it, so it is always borrowed and never frozen."""

    __slots__ = ()

    @property
    def device(self) -> Target:
        raise NotImplementedError

    @property
    def _kind(self) -> Kind:
        raise NotImplementedError

    def _placed(self) -> tuple[object, Resident, Layout]:
        """The owner of its memory, all of that memory as a flat array, and its place there."""
        raise NotImplementedError


class Unsized:
    """An array whose size depends on a traced `mask`, so that few functions can take it."""

    mask: Value

    def call(self, function: Function, args: Args, keywords: Keywords) -> object:
        """The result of one of NumPy's functions."""
        raise NotImplementedError

    def length(self) -> Tracer | int:
        """What `len` would give, if Python let that be traced."""
        raise NotImplementedError

    def refusal(self) -> UnsupportedError:
        raise NotImplementedError


class StandIn:
    """For an object of another library's that holds arrays, such as a sparse matrix."""

    def real(self) -> object:
        """The object itself. The trace then holds only while its contents stay as they are."""
        raise NotImplementedError

    def original(self) -> object:
        """The object that it was made for, or None if it has been computed."""
        raise NotImplementedError


STAND_INS: dict[type, Callable[[Any], StandIn]] = {}


class Method(functools.partial[Any]):
    """A method of a traced value."""


def is_stand_in(x: Any) -> bool:
    """Whether nbx has made it to take the place of some other object."""
    if type(x) is types.MethodType:
        return is_stand_in(x.__self__)
    is_running = type(x) is types.GeneratorType and x.gi_frame
    module = x.gi_frame.f_globals.get("__name__") if is_running else type(x).__module__
    return str(module).startswith(("nbx.tracing.", "nbx.library."))


class _Tracers(SideTable, WeakValueDictionary[int, Tracer]):
    """The tracer for each real array, by its id."""


def _is_array(x: object) -> bool:
    return type(x) in host_arrays.ARRAYS or issubclass(type(x), DeviceBacked)


def adopt(x: Any) -> Any:
    """The tracer for an array of numbers. Anything else comes back as it is."""
    if type(x) in (np.void, np.record) and is_tracing():
        current().recording.outside.watch_opaque(host_arrays.owner(x))
    if not _is_array(x) or not is_tracing():
        return STAND_INS[type(x)](x) if type(x) in STAND_INS and is_tracing() else x
    tracers = _Tracers.current()
    found = tracers.get(id(x))
    if found is None or not _is_live(found.storage):
        if isinstance(x, np.ndarray):
            current().recording.outside.watch_header(x)
        if not dtypes.is_supported(x.dtype):
            if isinstance(x, np.ndarray):
                current().recording.outside.watch_opaque(x)
            return x
        tracers[id(x)] = found = _device_tracer(x) if isinstance(x, DeviceBacked) else _tracer(x)
        found.source = x
        if type(x) is np.memmap:
            found.is_map = True
            MemoryMaps.current().add(found.storage.input, x.mode is not None)
    return found


def _is_live(storage: Storage) -> bool:
    return storage.trace.is_open or storage.is_known


def _tracer(x: np.ndarray) -> Tracer:
    owner, outside = host_arrays.owner(x), current().recording.outside
    kind = Kind.ARRAY if x.flags.writeable else Kind.READ_ONLY
    if host_arrays.is_layout(x) and (x.dtype.isnative or owner not in outside):
        storage, span = _storage(owner)
        if layout := host_arrays.layout_in(span, x):
            return Tracer(storage, layout, kind)
    if owner in outside:
        outside.watch_copied(x)
    span = host_arrays.span(copy := np.array(x))
    storage = Converted(span, x, owner in outside)
    Memory.current().storages[id(copy)], storage.owner = storage, copy
    layout = host_arrays.layout_in(span, copy)
    assert layout
    return Tracer(storage, layout, kind)


def _device_tracer(x: DeviceBacked) -> Tracer:
    owner, span, layout = x._placed()
    storages, key = Memory.current().storages, (id(owner), span.dtype)
    if (storage := storages.get(key)) is None:
        storage = storages[key] = _borrow(owner, span)
    return Tracer(storage, layout, x._kind)


def _storage(owner: np.ndarray) -> tuple[Storage, np.ndarray]:
    recording, span = current().recording, host_arrays.span(np.asarray(owner))
    found = Memory.current().storages.get(id(owner))
    if found is None or not _is_live(found):
        found = _borrow(owner, span) if owner in recording.outside else Constant(span)
        Memory.current().storages[id(owner)], found.owner = found, owner
    return found, span


def _borrow(owner: object, span: np.ndarray | Resident) -> Storage:
    root, value = current().root, Value(span.shape, span.dtype)
    recording = root.recording
    recording.borrowed[value] = owner, span
    if id(owner) in recording.frozen and isinstance(span, np.ndarray):
        storage: Storage = Constant(copy := recording.outside.watch_contents(span), root)
        Memory.current().storages[id(copy)] = storage
    else:
        storage = Storage(value, root)
    storage.input = value
    Memory.current().inputs.append(storage)
    return storage


def is_sequence(x: object) -> TypeGuard[Sequence[object]]:
    """Whether arrays are looked for among the items of `x`."""
    return type(x) in (list, deque) or is_tuple(x)


def is_tuple(x: object) -> TypeGuard[tuple[object, ...]]:
    return type(x) is tuple or (isinstance(x, tuple) and hasattr(x, "_make"))


def mapped(function: Unary, x: object) -> Any:
    """Applies a function to what is in `x`, through sequences and slices.

    A sequence with nothing to replace is not copied, since a library may be about to change it.
    """
    if is_sequence(x):
        items = [mapped(function, item) for item in x]
        kind: type = type(x)
        return x if all(map(operator.is_, items, x)) else getattr(x, "_make", kind)(items)
    if type(x) is slice:
        return slice(function(x.start), function(x.stop), function(x.step))
    return function(x)


def is_known(x: object) -> bool:
    """Whether there is real data for all that is in `x`."""
    if type(x) is Tracer:
        return x.storage.is_known
    if type(x) is Number:
        return x.is_fixed
    if is_sequence(x):
        return all(map(is_known, x))
    if type(x) is slice:
        return is_known((x.start, x.stop, x.step))
    if _is_array(x):
        return (found := adopt(x)) is x or is_known(found)
    return not isinstance(x, Unsized | Foreign)


def real(x: object, protected: bool = True) -> Any:
    """`x`, with real data wherever there is any. Scalar arguments become fixed."""

    def of_leaf(leaf: object) -> object:
        if type(leaf) is Number:
            return leaf.fixed()
        if isinstance(leaf := adopt(leaf), StandIn):
            return leaf.real()
        is_real = type(leaf) is Tracer and leaf.storage.is_known
        return leaf.known(protected) if is_real else leaf

    return mapped(of_leaf, x)


def can_write_real(x: object) -> bool:
    """Whether NumPy itself may write to these known arrays."""
    if type(x) is tuple:
        return all(map(can_write_real, x))
    return type(x := adopt(x)) is not Tracer or x.storage.is_own


def unless_known(
    function: Function, traced: Function, protected: bool = True
) -> Callable[..., Any]:
    """`traced`, unless the library's own function has all the data that it needs.

    If it is not `protected`, it may write to its arguments.
    """

    def call(*args: object, **keywords: object) -> object:
        given = (*args, *keywords.values())
        if is_known(given) and (protected or can_write_real(given)):
            return call_on_real(function, args, keywords, protected)
        return traced(*args, **keywords)

    return call


def call_on_real(function: Function, args: Args, keywords: Keywords, protected: bool = True) -> Any:
    named = {key: real(x, protected) for key, x in keywords.items()}
    return mapped(adopt, function(*real(tuple(args), protected), **named))
