"""Values that a function gets from the world, which are read again before each call."""

import operator
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from nbx.errors import UnsupportedError, user_location
from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.tracing import adoption
from nbx.tracing.journal import Key
from nbx.tracing.number import WEAK, Number
from nbx.tracing.python import patching
from nbx.tracing.python.places import Items
from nbx.tracing.tape import PLAIN, Slot, Stale, has_extras
from nbx.tracing.trace import SideTable, current, suspended
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views import host_arrays
from nbx.tracing.views.storage import Memory, Storage

_LONGEST_TUPLE = 64


_Get = Callable[[Any], np.ndarray]
_Put = Callable[[Any, np.ndarray], None]


class State(NamedTuple):
    """It is read after `epoch` effects of the prologue. `args` are those of `put_back`."""

    array: Tracer
    epoch: int
    args: tuple[object, ...]


@dataclass
class Fetched(SideTable):
    # By the id of each array that was read, its slot and its tracer.
    arrays: dict[int, tuple[Slot, Tracer]] = field(default_factory=dict)
    # The slot of each tracer's array, by the tracer's id.
    slots: dict[int, Slot] = field(default_factory=dict)
    # By the slot of each one's owner.
    states: dict[Slot, State] = field(default_factory=dict)


def can_vary(x: object) -> bool:
    """Whether one stand-in can serve for `x` and for other values like it."""
    if adoption.is_tuple(x):
        return 0 < len(x) <= _LONGEST_TUPLE and all(map(can_vary, x))
    return _is_number(x) or _is_array(x)


def _is_number(x: object) -> bool:
    return type(x) in WEAK or (dtypes.is_number(type(x)) and type(x) is not np.timedelta64)


def _is_array(x: object) -> bool:
    is_plain = type(x) is np.ndarray and x.size > 0 and host_arrays.is_plain(x)
    return is_plain or issubclass(type(x), adoption.DeviceBacked)


def stand_in(slot: Slot, cause: Hashable) -> Any:
    """For what a read gave. Where there can be none, the trace holds only for the same object."""
    root = current().root
    recording, tape = root.recording, root.recording.tape
    x, may_vary = tape.values[slot.number], cause not in recording.frozen and recording.outside.lift
    if _is_number(x) and may_vary:
        return Number(root, slot)
    if isinstance(x, (*PLAIN, range, np.dtype)):
        if has_extras(x):
            recording.outside.note(x)
        return tape.fix(slot)
    if adoption.is_tuple(x) and len(x) <= _LONGEST_TUPLE and not has_extras(x):
        tape.fix(tape.record(len, slot))
        items = (stand_in(tape.record(operator.getitem, slot, n), cause) for n in range(len(x)))
        return tuple.__new__(type(x), items)
    if _is_array(x) and may_vary:
        return _array(slot, cause)
    recording.outside.note(tape.pin(slot))
    if isinstance(x, np.ndarray) and cause in recording.frozen:
        recording.frozen.add(id(host_arrays.owner(x)))
    return adoption.adopt(x)


def _array(slot: Slot, cause: Hashable) -> Tracer:
    root, fetched = current().root, Fetched.current()
    tape = root.recording.tape
    x = tape.values[slot.number]
    if id(x) in fetched.arrays:
        earlier, found = fetched.arrays[id(x)]
        tape.fix(tape.record(operator.is_, slot, earlier))
        return found
    if type(x) is np.ndarray:
        memory = tape.record(_host_memory, slot, _host_form(x))
        span = tape.values[memory.number]
        layout = host_arrays.layout_in(span, x)
        kind = Kind.ARRAY if x.flags.writeable else Kind.READ_ONLY
    else:
        memory = tape.record(_device_memory, slot, _device_form(x))
        (_, span, layout), kind = x._placed(), x._kind
    assert layout
    storage = Storage(value := Value(span.shape, span.dtype), root)
    storage.input = value
    root.recording.fetched[value] = memory, cause
    Memory.current().inputs.append(storage)
    fetched.arrays[id(x)] = slot, (found := Tracer(storage, layout, kind))
    fetched.slots[id(found)] = slot
    return found


def _host_form(x: np.ndarray) -> Hashable:
    flags = x.flags
    return x.shape, x.strides, x.dtype, flags.writeable, flags.aligned


def _host_memory(x: np.ndarray, form: Hashable) -> np.ndarray:
    if _host_form(x) != form:
        raise Stale
    return x if x.flags.c_contiguous else host_arrays.span(x)


def _device_form(x: adoption.DeviceBacked) -> tuple[Layout, Hashable]:
    _, span, layout = x._placed()
    return layout, (span.shape, span.dtype, span.target, x._kind)


def _device_memory(x: adoption.DeviceBacked, form: Hashable) -> object:
    if _device_form(x) != form:
        raise Stale
    return x._placed()[1]


@contextmanager
def untraced() -> Iterator[None]:
    """For a call of the prologue: it finds all as plain Python would, and no trace."""
    places = [x for x in current().recording.outside.places.values() if x.variables]
    held: list[Items] = [place.get() for place in places]
    for place in places:
        place.put(place.first)
    try:
        with suspended(), patching.routed(None):
            yield
    finally:
        for place, items in zip(places, held, strict=True):
            place.put(items)


def variable(get: Callable[[], object], hint: Hashable) -> Any:
    """What a place holds. No call of the prologue may change it, so it can be read at any point."""
    recording = current().recording
    if not can_vary(x := get()) or hint in recording.frozen:
        return x
    return stand_in(recording.tape.read(recording.journal, hint, get, ()), hint)


def read(
    function: Callable[..., object],
    *args: object,
    key: Key | None = None,
    sees_arrays: bool = True,
    name: str = "",
) -> Any:
    """`function(*args)`, which has no effects. A `Number` among the arguments is given its value.

    Unless it `sees_arrays`, its result cannot depend on what an array holds.
    """
    recording = current().recording
    require_unchanged(name or function.__name__, sees_arrays)
    slots = tuple(x.slot if type(x) is Number else x for x in args)
    cause = ("read", user_location())
    with untraced():
        slot = recording.tape.read(recording.journal, cause, function, slots, key)
    return stand_in(slot, cause)


def require_unchanged(name: str, sees_arrays: bool) -> None:
    """The prologue runs before the function's own changes are made."""
    if sees_arrays and any(x.is_written for x in Memory.current().inputs):
        raise Fallback(f"it calls `{name}` after it has written to an array that `{name}` may read")
    for place in current().recording.outside.places.values():
        if place.is_container and place.save():
            raise Fallback(f"it calls `{name}` after it has changed `{place.name}`")


def state(owner: Slot, get: _Get, put: _Put) -> Tracer:
    """The state of a library's object, as an array that compiled code may write to.

    Before each call `get` makes it from the object, and afterwards `put` takes it back.
    """
    if found := known_state(owner):
        return found.array
    root = current().root
    journal, tape = root.recording.journal, root.recording.tape
    first = tape.read(journal, None, get, (owner,))
    array = _array(tape.record(np.copy, first), None)
    Memory.current().states.add(array.storage)
    args = get, put, Number(root, owner), Number(root, first), array
    Fetched.current().states[owner] = State(array, journal.epoch, args)
    return array


def known_state(owner: Slot) -> State | None:
    tape = current().recording.tape
    for other, found in Fetched.current().states.items():
        if other == owner or tape.fix(tape.record(operator.is_, owner, other)):
            return found
    return None


def written_states() -> list[State]:
    return [x for x in Fetched.current().states.values() if x.array.storage.is_written]


def put_back(get: _Get, put: _Put, owner: object, first: np.ndarray, last: np.ndarray) -> None:
    if get(owner).tobytes() != first.tobytes():
        raise UnsupportedError(
            f"a callback or another thread used a {type(owner).__name__} while a compiled "
            "function was using it; give each its own"
        )
    put(owner, last)
