"""A list from outside that a function appends to. The trace must not depend on what it holds."""

import operator
from collections.abc import Callable, Container, Hashable, Iterable, MutableSequence
from functools import partial
from typing import Any, NoReturn

from nbx.ir.graph import Value
from nbx.tracing import adoption, freezing, journal, prologue
from nbx.tracing.frame import heap
from nbx.tracing.journal import Key
from nbx.tracing.number import is_scalar
from nbx.tracing.python import changes, sinks
from nbx.tracing.python.provenance import CONTAINERS
from nbx.tracing.python.text import Text
from nbx.tracing.tape import PLAIN
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback, Retrace
from nbx.tracing.views.storage import Storage


def is_immutable(x: object) -> bool:
    """Whether a copy of it is as good as itself."""
    if isinstance(x, tuple):
        return all(map(is_immutable, x))
    return isinstance(x, (*PLAIN, Text)) or is_scalar(x) or (type(x) is Tracer and x.is_scalar)


class _Copied:
    """The objects that were copied under a derivative, and what they held. No heap looks in."""

    def __init__(self) -> None:
        self.by_id: dict[int, tuple[object, heap.Contents]] = {}


class History(heap.Walked):
    """Stands for the list, and keeps the new `items` for the epilogue.

    Where the program decides how often it appends, each append is a step of the program instead.
    Any other use has the trace start again, with the list itself.
    """

    def __init__(self, real: MutableSequence[object]) -> None:
        self.items: list[object] = []
        self._real = real
        # The memory of each array that was copied under a derivative, and what that held.
        self._copied: list[tuple[Storage, Value]] = []
        self._objects = _Copied()

    def __nbx_real__(self) -> object:
        return self._real

    def __nbx_type__(self) -> object:
        return type(self._real)()

    @property
    def _in_turn(self) -> Hashable:
        """Once this is frozen, the program appends."""
        return "appends", id(self._real)

    @property
    def _keeps_arrays(self) -> Hashable:
        """Once this is frozen, all is left to the epilogue, which keeps what arrays share."""
        return "arrays", id(self._real)

    def append(self, item: object) -> None:
        trace, real = current(), self._real
        frozen, is_differentiated = trace.recording.frozen, bool(trace.differentiation.order)
        is_transformed = trace.is_mapped or is_differentiated
        may_copy = is_immutable(item) or is_differentiated
        if self._keeps_arrays in frozen or not may_copy:
            if is_transformed:
                raise Fallback("it appends to a list of arrays for each element")
            if self._in_turn in frozen:
                freezing.freeze([self._keeps_arrays])
        elif self._in_turn in frozen:
            if is_differentiated and not is_immutable(item):
                self._note_copy(item)
            call = sinks.snapshot(partial(journal.append, real), [item], {})
            sinks.emit(Key.of(real.append, real), call, can_be_undone=True)
            return
        elif is_transformed or not trace.runs_once:
            freezing.freeze([self._in_turn])
        self.items.append(item)

    def _note_copy(self, item: object) -> None:
        outside = current().recording.outside
        if type(x := adoption.adopt(item)) is Tracer:
            roots = () if x.is_scalar else x.storage.roots
            if any(root.input or root.is_known for root in roots):
                self.refuse()
            self._copied += [(root, root.latest) for root in roots]
        elif isinstance(x, tuple):
            for part in x:
                self._note_copy(part)
        elif type(x) is History or (x in outside and isinstance(x, CONTAINERS)):
            self.refuse()
        elif not (x in outside or isinstance(x, type)) and heap.can_change(x):
            if id(x) in self._objects.by_id:
                self.refuse()
            self._objects.by_id[id(x)] = x, (contents := heap.read(x))
            self._note_copy(contents)

    def check_copies(self, kept: Container[Storage], result: object) -> None:
        """A copy does not stand for what was changed afterwards, or is `kept` or returned too."""
        if any(root in kept or root.latest is not value for root, value in self._copied):
            self.refuse()
        lasting = heap.Heap([result]).objects if self._objects.by_id else {}
        for x, contents in self._objects.by_id.values():
            if id(x) in lasting or not heap.is_alike(heap.read(x), contents):
                self.refuse()

    def extend(self, items: Iterable[object]) -> None:
        for item in items:
            self.append(item)

    def __iadd__(self, items: Iterable[object]) -> "History":  # type: ignore[misc]
        self.extend(items)
        return self

    def _read(self, function: Callable[..., object], *args: int) -> Any:
        real = self._real
        if self._in_turn in current().recording.frozen or type(real) is not list:
            self.refuse()
        recording, cause = current().recording, ("history", id(real))
        slot = recording.tape.read(recording.journal, cause, function, (real, *args))
        return prologue.stand_in(slot, cause)

    def length(self) -> int:
        return self._read(len) + len(self.items)

    def __bool__(self) -> bool:
        return bool(self.items) or bool(self.length() > 0)

    def __getitem__(self, key: object) -> object:
        if type(key) is not int:
            self.refuse()
        if -len(self.items) <= key < 0:
            return self.items[key]
        if key >= 0 and not self._read(len) > key:
            return self.items[key - operator.index(self._read(len))]
        return self._read(operator.getitem, key + len(self.items) if key < 0 else key)

    def refuse(self, *_: object) -> NoReturn:
        current().recording.outside.hints.constants.add(id(self._real))
        raise Retrace

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse()

    __len__ = __iter__ = __reversed__ = __contains__ = __setitem__ = __delitem__ = refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __repr__ = __reduce_ex__ = __array__ = refuse
    __add__ = __radd__ = __mul__ = __rmul__ = __imul__ = refuse


def lift(get: Callable[[], object], hint: Hashable) -> object:
    """The stand-in for what a variable holds, or that itself if there can be none."""
    if not isinstance(x := get(), CONTAINERS):
        return prologue.variable(get, hint)
    if type(x) not in changes.APPENDABLE or not isinstance(x, MutableSequence):
        return x
    recording = current().recording
    recording.tape.pin(recording.tape.read(recording.journal, hint, get, ()))
    return recording.outside.growing.setdefault(id(x), History(x))
