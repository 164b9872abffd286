"""What a function reads from outside its arguments. A trace is stale once any of that changes."""

import collections
import io
import sys
import types
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import is_dataclass, replace
from functools import partial
from operator import delitem, setitem
from typing import Any

import numpy as np

from nbx.errors import Location, UnsupportedError
from nbx.internals.numpy import MASK, header_guard
from nbx.tracing.python import rewrite, unrepeated
from nbx.tracing.python.lines import Lines
from nbx.tracing.python.places import MISSING, PLAIN, Guard, Items, Place, is_unchanged
from nbx.tracing.views import host_arrays

_CONTAINERS = (list, dict, set, collections.deque)


def _cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _put(store: Callable[..., None], delete: Callable[..., None], *where: Any) -> Any:
    """What sets a place, or empties it."""
    return lambda x: delete(*where) if x is MISSING else store(*where, x)


def attribute_names(x: Any) -> list[str]:
    members = (item for cls in type(x).__mro__ for item in vars(cls).items())
    slots = (name for name, member in members if type(member) is types.MemberDescriptorType)
    return [*getattr(x, "__dict__", ()), *(name for name in slots if not name.endswith("__"))]


def _refuse_rewinding(_: Any) -> None:
    raise UnsupportedError(
        "nbx has to run the function more than once, but it uses up an iterator from outside; "
        "give it a tuple of the items"
    )


def _is_float(x: Any) -> bool:
    return isinstance(x, float | np.floating)


class Outside:
    """The objects that were there before the trace, and the places in them that it read."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._watched: set[tuple[types.CodeType, int]] = set()
        self._whole: set[int] = set()
        self._subclassed: set[int] = set()
        self._draws: collections.Counter[int] = collections.Counter()
        self.places: dict[tuple[int, Any], Place] = {}
        self.lines = Lines()
        self._uneven: set[Place] = set()
        # By id, the name of the first place in which each container was found.
        self._names: dict[int, str] = {}
        self._headers: dict[int, Callable[[], bool]] = {}
        self._contents: list[tuple[np.ndarray, np.ndarray]] = []
        # Packages that count as the user's own, though they are installed.
        self.packages: set[str] = set()

    def __contains__(self, x: object) -> bool:
        return id(x) in self._objects

    def note(self, *found: Any) -> None:
        """These are from outside, and so is all that they hold."""
        stack = list(found)
        while stack:
            x = stack.pop()
            if isinstance(x, np.ndarray):
                self._note_array(x)
            elif not isinstance(x, PLAIN) and x not in self:
                self._objects[id(x)] = x
                stack += self._held(x)

    def _held(self, x: Any) -> Iterable[Any]:
        if isinstance(x, tuple | frozenset):
            return x
        if isinstance(x, _CONTAINERS):
            put = lambda items: items.restore(x)  # noqa: E731
            name = self._names.get(id(x), type(x).__name__)
            return self._place(x, None, name, partial(Items.of, x), put, False)
        if isinstance(x, types.MethodType):
            return x.__self__, x.__func__
        if isinstance(x, types.BuiltinMethodType):
            return [x.__self__] * isinstance(x.__self__, (np.ndarray, *_CONTAINERS))
        if isinstance(x, partial):
            return x.func, *x.args, *x.keywords.values()
        if isinstance(x, types.FunctionType) and self.is_users(x):
            return [*self._globals(x), *self._closure(x)]
        if isinstance(x, type):
            # Python calls special methods without passing through any hook.
            special = (f for c in x.__mro__ for name, f in vars(c).items() if name.endswith("__"))
            return [f for f in special if isinstance(f, types.FunctionType) and self.is_users(f)]
        wrapped = getattr(x, "__dict__", {}).get("__wrapped__") if callable(x) else None
        if hasattr(type(x), "__nbx__"):
            self.trust(wrapped)
        return [type(x), wrapped]

    def _note_array(self, x: np.ndarray) -> None:
        self._objects |= {id(each): each for each in (x, host_arrays.owner(x))}
        if type(x) in host_arrays.ARRAYS or id(x) in self._subclassed:
            return
        # No tracer stands for a subclass, so its own methods and operators read its data unseen.
        self._subclassed.add(id(x))
        self.watch_header(x)
        parts = [np.asarray(x)]
        if hasattr(x, MASK):
            self.watch_attribute(x, MASK)
            parts.append(np.asarray(getattr(x, MASK)))
        for part in filter(host_arrays.is_plain, parts):
            self.watch_contents(part)

    def trust(self, function: Any) -> None:
        """A function that is given to nbx is the user's own, even if it is installed."""
        package = str(getattr(function, "__module__", "")).partition(".")[0]
        if package not in ("numpy", "scipy", "None", *sys.stdlib_module_names):
            self.packages.add(package)

    def is_users(self, function: types.FunctionType) -> bool:
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        is_own = package in self.packages or not rewrite.is_installed(function.__code__.co_filename)
        return is_own and package != "nbx"

    def watch_globals(self, function: types.FunctionType) -> None:
        self.note(*self._globals(function))

    def _globals(self, function: types.FunctionType) -> list[Any]:
        space, code = function.__globals__, function.__code__
        if (code, id(space)) in self._watched:
            return []
        self._watched.add((code, id(space)))
        found = []
        for name, used in rewrite.names_read(code, "GLOBAL").items():
            get, put = partial(space.get, name, MISSING), _put(setitem, delitem, space, name)
            found.append(self._place(space, name, name, get, put, used))
        return found

    def _closure(self, function: types.FunctionType) -> list[Any]:
        code = function.__code__
        self.watch_attribute(function, "__code__")
        found = [function.__defaults__, function.__kwdefaults__]
        used = rewrite.names_read(code, "DEREF")
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            get, put = partial(_cell_contents, cell), _put(setattr, delattr, cell, "cell_contents")
            found.append(self._place(cell, "", name, get, put, used.get(name, True)))
        return found

    def watch_attribute(self, owner: Any, name: str, used: bool = True) -> None:
        get, put = partial(getattr, owner, name, MISSING), _put(setattr, delattr, owner, name)
        self.note(self._place(owner, name, f".{name}", get, put, used))

    def saw_attribute(self, owner: Any, name: str, found: Any, used: bool) -> None:
        if isinstance(owner, _CONTAINERS) and callable(found):
            self.lines.saw_method(owner, name)
        # A method that is bound afresh is the class's. One that is stored is like any other value.
        if isinstance(found, types.MethodType) and getattr(owner, name) is not found:
            if isinstance(method := found.__func__, types.FunctionType) and self.is_users(method):
                self.note(method)
                if getattr(type(owner), name, None) is method:
                    self.watch_attribute(type(owner), name)
        elif isinstance(owner, types.ModuleType):
            is_own = owner.__name__.partition(".")[0] in (*self.packages, "__main__")
            if is_own or not rewrite.is_installed(getattr(owner, "__file__", None) or "<frozen "):
                self.watch_attribute(owner, name, used)
        elif owner in self:
            # What is made afresh for each access cannot be watched, but may view lasting memory.
            if is_unchanged(getattr(owner, name), found):
                self.watch_attribute(owner, name, used)
            elif hasattr(found, "__array__"):
                self.note(found)
        elif self._is_users_class(type(owner)) and getattr(type(owner), name, MISSING) is found:
            self.watch_attribute(type(owner), name, used)

    def saw_absence(self, owner: Any, name: str) -> None:
        if owner in self:
            self.watch_attribute(owner, name)

    def saw_store(self, owner: Any, name: str, value: Any) -> None:
        """Called before the store. A plain value has to be stored again once it is overwritten."""
        self.lines.saw_store(owner, name)
        if owner in self and (id(owner), name) not in self.places:
            self.watch_attribute(owner, name, used=isinstance(value, PLAIN))

    def saw_use(self, x: Any) -> None:
        """An iterator changes as it is read. What comes from a file is fixed instead."""
        if x in self and isinstance(x, Iterator) and not isinstance(x, io.IOBase):
            get = partial(self._draws.__getitem__, id(x))
            self._place(x, "__next__", type(x).__name__, get, _refuse_rewinding, True)
            self._draws[id(x)] += 1

    def _is_users_class(self, cls: type) -> bool:
        return cls in self or is_dataclass(cls)

    def saw_item(self, container: Any, key: Any, found: Any, used: bool) -> None:
        """A list or dict is watched whole too, but not once the function itself has changed it."""
        if container not in self or isinstance(container, tuple) or type(key) not in (int, str):
            return

        def get() -> Any:
            try:
                return container[key]
            except LookupError:
                return MISSING

        if is_unchanged(get(), found):
            put = _put(setitem, delitem, container, key)
            name = f"{self._names.get(id(container), '')}[{key!r}]"
            self._place(container, (key,), name, get, put, used)
            self.note(*[found] * (not isinstance(container, _CONTAINERS)))
        elif hasattr(found, "__array__"):
            self.note(found)

    def _place(self, owner: Any, key: Any, name: str, get: Any, put: Any, used: bool) -> Any:
        if (id(owner), key) not in self.places:
            self.places[id(owner), key] = Place(owner, key, name, get, put, first := get())
            if isinstance(first, _CONTAINERS):
                self._names.setdefault(id(first), name)
        place = self.places[id(owner), key]
        place.is_used |= used
        return place.first

    def watch_attributes(self, x: Any) -> list[Any]:
        """The values of all that an object has, for code that reads them without a hook."""
        found = {name: getattr(x, name, MISSING) for name in attribute_names(x)}
        for name in found if x in self else ():
            self.watch_attribute(x, name)
        return list(found.values())

    def watch_whole(self, x: Any) -> None:
        """An object's attributes, and the contents of those that are arrays."""
        if x in self and id(x) not in self._whole:
            self._whole.add(id(x))
            for value in self.watch_attributes(x):
                if isinstance(value, np.ndarray) and host_arrays.is_plain(value):
                    self.watch_contents(value)

    def watch_header(self, x: np.ndarray) -> None:
        """An array can be given another shape, dtype or memory, and remain the same object."""
        for each in (x, host_arrays.owner(x)):
            if each in self and id(each) not in self._headers:
                self._headers[id(each)] = header_guard(each)

    def watch_contents(self, array: np.ndarray) -> np.ndarray:
        """A copy of an array that the trace depends on the values of."""
        self.watch_header(array)
        self._contents.append((array, array.copy()))
        return self._contents[-1][1]

    def watch_opaque(self, x: np.ndarray) -> None:
        """No tracer stands for an array of times, text, objects or records, so NumPy reads it."""
        if host_arrays.owner(x) not in self or (id(x), "flat") in self.places:
            return
        self.watch_header(x)
        first = x.copy()

        def get() -> Any:
            return Items(x.flat) if x.dtype.kind in "OT" else x.tobytes()

        def put(_: Any) -> None:
            x[...] = first

        self._place(x, "flat", f"an array of {x.dtype}", get, put, True)
        self.note(*x.flat if x.dtype == object else ())

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that undoes what happens to any place from now on."""
        before = {key: place.get() for key, place in self.places.items()}

        def rewind() -> None:
            for key, place in reversed(self.places.items()):
                old = before.get(key, place.first)
                if not is_unchanged(place.get(), old):
                    place.put(old)

        return rewind

    def changed(self) -> list[Place]:
        return [p for p in self.places.values() if not is_unchanged(p.get(), p.first)]

    def line_of(self, place: Place) -> Location | None:
        """Where the function last changed it."""
        return self.lines.find(place.owner, place.key) or self.lines.find(None, place.name)

    def effects(self) -> dict[Place, Hashable]:
        found = {place: unrepeated.effect(place) for place in self.changed()}
        return {place: effect for place, effect in found.items() if effect is not None}

    def compare(self, paths: Sequence[dict[Place, Hashable]]) -> None:
        """Takes the `effects` at the end of each path through a function's tests."""
        for other in paths[1:]:
            self._uneven.update(place for place, _ in paths[0].items() ^ other.items())

    def _by_line(self, places: Container[Place]) -> dict[Location | None, str]:
        """An item comes after its container, and so gives the name."""
        return {self.line_of(p): p.name for p in self.places.values() if p in places}

    def side_effects(self) -> unrepeated.Unrepeated:
        """For a finished trace. What is wrong even for its first call is warned of at once."""
        unrepeated.warn(self._by_line(self._uneven), unrepeated.UNEVEN)
        return unrepeated.Unrepeated(self._by_line(self.effects().keys() - self._uneven))

    def guard(self) -> Guard:
        changed = self.changed()
        kept = [place for place in self.places.values() if place not in changed]
        kept += [replace(p, first=p.get()) for p in changed if unrepeated.is_cache(p)]
        # A float that is added to is a clock or a total, which has to go on.
        mutated = [p for p in changed if p.is_used or any(map(_is_float, (p.first, p.get())))]
        return Guard([*self._headers.values()], kept, self._contents, mutated)
