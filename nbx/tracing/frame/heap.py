"""The Python objects that some code can reach, and what they hold, so that changes can be undone.

Contents are compared rather than changes recorded, so it does not matter what code makes them.
"""

import array
import types
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.tracing import adoption
from nbx.tracing.frame.basic_blocks import UNBOUND
from nbx.tracing.frame.sequences import Cursor, Stream
from nbx.tracing.number import Number
from nbx.tracing.python import changes
from nbx.tracing.python.places import Items, Place, is_unchanged
from nbx.tracing.python.reflection import attribute_names, cell_contents, instance_dict
from nbx.tracing.tape import PLAIN, exact
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

Contents = tuple[Any, ...]

_INERT = (*PLAIN, Number, type, types.ModuleType, range, np.dtype, np.ufunc)
# These change in ways that cannot be seen or undone.
_OPAQUE = (Iterator, bytearray, memoryview, array.array, np.ndarray)


class Walked:
    """An object of nbx's own that holds the user's values, and so is looked into like theirs."""


@dataclass(frozen=True, eq=False)
class Keys:
    """The part of an object's contents that cannot depend on the data."""

    keys: tuple[object, ...]

    def __eq__(self, other: object) -> bool:
        return type(other) is Keys and _exact(self.keys) == _exact(other.keys)

    def __repr__(self) -> str:
        return f"the keys {self.keys}"


def _exact(keys: tuple[object, ...]) -> list[object]:
    return [exact(key) if isinstance(key, (*PLAIN, tuple)) else id(key) for key in keys]


def _of_items(container: object, items: Items) -> Contents:
    if isinstance(container, dict):
        return Keys(tuple(items[: len(items) // 2])), *items[len(items) // 2 :]
    return (Keys(tuple(items)),) if isinstance(container, set) else tuple(items)


def read(x: object) -> Contents:
    if type(x) is Place:
        return (x.value,)
    if type(x) is types.CellType:
        return (cell_contents(x, UNBOUND),)
    if isinstance(x, list | deque | set | dict):
        return _of_items(x, Items.of(x))
    if type(x) is Cursor:
        return (Keys((x.position,)),)
    found = _attributes(x)
    return Keys(tuple(found)), *found.values()


def _attributes(x: object) -> dict[str, object]:
    found = {}
    for name in attribute_names(x):
        with suppress(AttributeError):
            found[name] = object.__getattribute__(x, name)
    return found


def write(x: object, contents: Contents) -> None:
    if type(x) is Place:
        x.set(contents[0])
    elif type(x) is types.CellType:
        x.cell_contents = contents[0]
        if contents[0] is UNBOUND:
            del x.cell_contents
    elif isinstance(x, list | deque):
        Items(contents).restore(x)
    elif isinstance(x, set | dict):
        Items((*contents[0].keys, *contents[1:])).restore(x)
    elif type(x) is Cursor:
        (x.position,) = contents[0].keys
    else:
        for name in _attributes(x).keys() - contents[0].keys:
            object.__delattr__(x, name)
        for name, value in zip(contents[0].keys, contents[1:], strict=True):
            object.__setattr__(x, name, value)


def is_same(now: Contents, before: Contents) -> bool:
    if now and before and type(now[0]) is Keys:
        return now[0] == before[0] and is_same(now[1:], before[1:])
    return is_unchanged(Items(now), before)


def is_alike(now: Contents, before: Contents) -> bool:
    """The same, where an array and its tracer count as one."""
    return is_same(tuple(map(adoption.adopt, now)), tuple(map(adoption.adopt, before)))


class Heap:
    """All that the trace has made and `roots` lead to. What is from outside has `places`."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.outside = current().recording.outside
        self.places = self.outside.save()
        self.objects: dict[int, Any] = {}
        # By id, for the objects that can change.
        self.contents: dict[int, Contents] = {}
        # The ids of those that lie in a tuple or the like, where they cannot be replaced.
        self.embedded: set[int] = set()
        self.references: Counter[int] = Counter()
        self.opaque: object = None
        self._adopted: list[Tracer] = []
        stored = [saved[0] for saved in self.places.values() if saved]
        self.embedded.update(map(id, stored))
        waiting = [*roots, *stored, *self.outside.growing.values()]
        while waiting:
            if type(x := waiting.pop()) is Tracer:
                self._keep(x)
            elif not (isinstance(x, _INERT) or x in self.outside or id(x) in self.outside.growing):
                self.references[id(x)] += 1
                if id(x) not in self.objects:
                    self.objects[id(x)] = x
                    waiting += self._parts(x)

    def __contains__(self, x: object) -> bool:
        return id(x) in self.objects or x in self.outside or id(x) in self.outside.growing

    def _keep(self, x: Tracer) -> None:
        """Known data belongs to some open trace, or NumPy would write to it from any branch."""
        self._adopted.append(x)
        if (base := x.storage.base).is_known and not base.trace.is_open:
            base.trace = current()

    def _parts(self, x: object) -> Iterable[object]:
        if (adopted := adoption.adopt(x)) is not x:
            return [adopted]
        if type(x) not in (Cursor, Stream) and isinstance(x, _OPAQUE):
            self.opaque = x
            return ()
        fixed = _fixed_parts(x)
        self.embedded.update(map(id, fixed))
        if not can_change(x):
            return fixed
        self.contents[id(x)] = contents = read(x)
        keys = contents[0].keys if contents and type(contents[0]) is Keys else ()
        return *fixed, *keys, *(part for part in contents if type(part) is not Keys)

    def _add(self, x: object, contents: Contents) -> None:
        self.objects.setdefault(id(x), x)
        self.contents.setdefault(id(x), contents)

    def add_places(self) -> list[Place]:
        """Those that have changed are from now on objects like any other."""
        found = changes.since(self.places)
        for place in found:
            (old,) = self.places.get(place) or (place.initial,)
            if place.is_container:
                self._add(place.owner, _of_items(place.owner, old))
            else:
                self._add(place, (old,))
        return found

    def changes(self) -> dict[int, Contents]:
        for history in self.outside.growing.values():
            if id(history) not in self.objects:  # The function has only now come to it.
                self._add(history, read(history))
                self._add(history.items, ())
        found = ((key, read(self.objects[key]), old) for key, old in self.contents.items())
        return {key: now for key, now, old in found if not is_same(now, old)}

    def restore(self) -> None:
        for key in self.changes():
            write(self.objects[key], self.contents[key])
        self.outside.restore(self.places)


def _fixed_parts(x: object) -> tuple[object, ...]:
    if isinstance(x, tuple | frozenset):
        return tuple(x)
    if isinstance(x, types.FunctionType):
        is_users = current().recording.outside.is_users(x)
        return (*(x.__closure__ or ()), x.__defaults__, x.__kwdefaults__) if is_users else ()
    if isinstance(x, types.MethodType):
        return x.__self__, x.__func__
    if isinstance(x, types.BuiltinMethodType):
        return (x.__self__,)
    if isinstance(x, partial):
        return x.func, x.args, x.keywords
    if isinstance(x, adoption.Unsized):
        return tuple(vars(x).values())
    if isinstance(x, adoption.StandIn):
        return *vars(x).values(), *_own_attributes(x.original())
    if type(x).__module__.startswith("numpy"):
        return _own_attributes(x)
    if hasattr(type(x), "__nbx__"):
        return (getattr(x, "__wrapped__", None),)
    return (vars(x),) if isinstance(x, list | dict) and hasattr(x, "__dict__") else ()


def _own_attributes(x: object) -> tuple[object, ...]:
    """Of a library's object, whose arrays may be written to."""
    return () if x in current().recording.outside else tuple((instance_dict(x) or {}).values())


def can_change(x: object) -> bool:
    if isinstance(x, types.CellType | list | deque | set | dict | Cursor):
        return True
    is_library = type(x).__module__.startswith(("nbx.", "numpy")) and not isinstance(x, Walked)
    is_record = hasattr(x, "__dict__") or hasattr(type(x), "__slots__")
    return is_record and not is_library and not isinstance(x, tuple | types.MethodType)
