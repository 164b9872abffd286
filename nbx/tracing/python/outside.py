"""The objects that a function reaches outside its arguments, and the places in them."""

import abc
import builtins
import collections
import sys
import types
import typing
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import field
from functools import partial
from operator import delitem, setitem
from typing import Any

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.internals.numpy import MASK, header_guard
from nbx.tracing.journal import Change, Observer, module_of, owner_of
from nbx.tracing.python import patching, provenance, reflection, rewrite
from nbx.tracing.python.places import MISSING, Guard, Items, Place, Saved, is_unchanged
from nbx.tracing.python.provenance import CONTAINERS
from nbx.tracing.python.reflection import attribute_names, class_member, instance_dict
from nbx.tracing.tape import PLAIN, has_extras
from nbx.tracing.unwinding import Fallback, Retrace
from nbx.tracing.views import host_arrays

_MOST_HINTS = 1 << 14
_DEFAULTS = ("__defaults__", "__kwdefaults__")
# Their decorators only call what they wrap.
_WRAPPERS = ("contextlib", "numpy")


@dataclass(eq=False)
class DTypeGuess:
    """None stands for the usual dtype, until a check has doubted it."""

    dtype: np.dtype | None = None


class Growing(typing.Protocol):
    items: list[object]

    def __nbx_real__(self) -> object: ...

    def refuse(self) -> typing.NoReturn: ...

    def check_copies(self, kept: Container[Any], result: object) -> None: ...


@dataclass
class Hints:
    """What the traces of one function have learnt, which saves later ones from finding it out."""

    # The places that change between calls, and by their ids, the lists that are appended to.
    variables: set[Hashable] = field(default_factory=set)
    # Those of them that a trace has found it must take as constants after all.
    constants: set[Hashable] = field(default_factory=set)
    # Packages that count as the user's own, though they are installed.
    packages: set[str] = field(default_factory=set)
    # Those from outside that a trace has run.
    functions: set[types.FunctionType] = field(default_factory=set)
    # For each array whose dtype the data decides, what is guessed.
    dtypes: dict[Hashable, DTypeGuess] = field(default_factory=dict)

    def prune(self) -> None:
        for hints in (self.variables, self.constants, self.functions, self.dtypes):
            if len(hints) > _MOST_HINTS:
                hints.clear()


def _is_value(x: object) -> bool:
    """A subclass of `float` may have attributes and methods of its own."""
    return issubclass(type(x), PLAIN) and not has_extras(x)


def _putter(
    store: Callable[..., None], delete: Callable[..., None], *where: object
) -> Callable[[object], None]:
    """What sets a place, or empties it."""
    set_ = partial(store, *where)

    def put(x: object) -> None:
        if x is not MISSING:
            set_(x)
            return
        try:  # noqa: SIM105
            delete(*where)
        except (KeyError, AttributeError):
            pass

    return put


def _holds(place: Place, item: int | None, x: object) -> bool:
    now = place.get()
    return now is x if item is None else item < len(now) and now[item] is x


def _objects_in(x: np.ndarray) -> Iterable[object]:
    if x.dtype.names:
        return (item for name in x.dtype.names for item in _objects_in(x[name]))
    return x.flat if x.dtype == object else ()


class Outside:
    """`lift(get, hint)` gives the stand-in for a variable, or else what `get` gives."""

    def __init__(self, hints: Hints | None = None) -> None:
        self.hints = hints or Hints()
        self.lift: Callable[[Callable[[], object], Hashable], object] | None = None
        self.packages = set(self.hints.packages)
        self.places: dict[tuple[int, Hashable], Place] = {}
        self.patches = patching.Patches()
        # By the id of each list that is only appended to, what stands for it.
        self.growing: dict[int, Growing] = {}
        # The ids of the classes that the function has made.
        self.local_classes: dict[int, object] = {}
        # The arrays that no write of the program's may overlap.
        self.copied: list[np.ndarray] = []
        # The ids of the objects whose attributes it sets, on any path.
        self.stored_to: set[int] = set()
        self._objects: dict[int, object] = {}
        self._watched: set[Hashable] = set()
        self._definitions: dict[types.FunctionType, tuple[type, str]] = {}
        self._transparent: dict[type, bool] = {}
        # By id, the name of the first place in which each container was found.
        self._names: dict[int, str] = {}
        self._headers: dict[Hashable, Callable[[], bool]] = {}
        self._contents: list[tuple[np.ndarray, np.ndarray]] = []

    def __contains__(self, x: object) -> bool:
        return id(x) in self._objects

    @property
    def ids(self) -> Container[int]:
        return self._objects

    # Whose it is

    def trust(self, function: object) -> None:
        """A function that is given to nbx is the user's own, even if it is installed."""
        package = provenance.package_of(getattr(function, "__module__", None))
        if package not in ("numpy", "scipy", "None", *sys.stdlib_module_names):
            self.packages.add(package)

    def is_users(self, function: object) -> bool:
        return provenance.is_users_function(function, self.packages)

    def is_users_class(self, cls: type) -> bool:
        return provenance.is_users_class(cls, self.packages)

    def is_transparent(self, cls: type) -> bool:
        if cls not in self._transparent:
            self._transparent[cls] = provenance.is_transparent(cls, self.packages)
        return self._transparent[cls]

    def is_opaque(self, x: object) -> bool:
        """Whether it is a library's object, whose state may change in ways that cannot be seen."""
        return id(x) in self._objects and not self.is_transparent(type(x))

    # Objects

    def note(self, *found: Any) -> None:
        """These are from outside, and so is all that they hold."""
        stack = list(found)
        while stack:
            x = stack.pop()
            if issubclass(type(x), np.ndarray):
                self._note_array(x)
            elif issubclass(type(x), np.void):  # A record is a view of its array.
                if isinstance(x.base, np.ndarray):
                    self._note_array(x.base)
            elif not (_is_value(x) or id(x) in self._objects or x is MISSING):
                self._objects[id(x)] = x
                stack += self._held(x)

    def _held(self, x: Any) -> Iterable[object]:
        cls = type(x)
        if issubclass(cls, tuple | frozenset):
            return cls, *(tuple if issubclass(cls, tuple) else frozenset).__iter__(x)
        if cls is slice:
            return self._bounds(x)
        if issubclass(cls, collections.defaultdict):
            if self.is_users(x.default_factory):
                self.patches.add(x.default_factory)
            self.watch_constant(x, "default_factory", x.default_factory)
        if issubclass(cls, CONTAINERS):
            return cls, *self._items(x)
        if cls in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            return x.__self__, getattr(x, "__func__", None)
        if cls in (classmethod, staticmethod):
            return (x.__func__,)
        if issubclass(cls, partial):
            return x.func, x.args, x.keywords
        if self.is_users(x):
            self._watch_function(x)
            return ()
        if issubclass(cls, type):
            return self._patch_class(x)
        if (manager := reflection.decorating_manager(x)) is not None:
            return *self._decorating(manager), x.__wrapped__
        wrapped = (instance_dict(x) or {}).get("__wrapped__") if callable(x) else None
        if hasattr(cls, "__nbx__"):
            self.trust(wrapped)
        elif (
            cls is types.FunctionType
            and self.is_users(wrapped)
            and module_of(x).startswith(_WRAPPERS)
        ):
            self.patches.add(vars(x)["__wrapped__"])
        return cls, wrapped

    def _decorating(self, manager: Any) -> Iterable[object]:
        """One from `contextmanager` calls its generator function anew for each use."""
        if self.is_users_class(type(manager)) or not hasattr(manager, "func"):
            return (manager,)
        if self.is_users(manager.func):
            self.patches.add(manager.func)
        return manager.func, manager.args, manager.kwds

    def _bounds(self, x: slice) -> Iterable[object]:
        """Python itself makes ints of them, through no hook."""
        bounds = x.start, x.stop, x.step
        for bound in bounds:
            if isinstance(bound, np.ndarray):
                self._note_array(bound)
                self.watch_copied(bound)
        return bounds

    def _patch_class(self, cls: type) -> Iterable[type]:
        if id(cls) in self.local_classes or not self.is_users_class(cls):
            return ()
        members, count, order, title = cls.__dict__, len(cls.__dict__), cls.__mro__, cls.__name__
        self.watch(  # A new member may be a special method, such as `__bool__`.
            ("members", id(cls)),
            lambda: len(members) == count and cls.__mro__ is order and cls.__name__ == title,
        )
        for name, member in members.items():
            is_bound = type(member) in (types.BuiltinMethodType, types.MethodWrapperType)
            if is_bound and name.endswith("__") and not _is_value(owner_of(member)):
                raise Fallback(f"`{title}.{name}` is a method of another object")
        for name, function in patching.implicit_methods(cls):
            if self.is_users(function):
                self.patches.add(function)
                self._definitions[function] = cls, name
        return type(cls), *cls.__bases__

    def _note_array(self, x: np.ndarray) -> None:
        self._objects |= {id(each): each for each in (x, host_arrays.owner(x))}
        if type(x) in host_arrays.ARRAYS or not self._is_new("subclass", id(x)):
            return
        # No tracer stands for a subclass, so its own methods and operators use its data unseen.
        self.watch_header(x)
        self.watch_opaque(np.asarray(x))
        if hasattr(x, MASK):
            self.expose_whole(x)
            self.note(instance_dict(x))

    def _is_new(self, *key: Hashable) -> bool:
        is_new = key not in self._watched
        self._watched.add(key)
        return is_new

    # Functions

    def enter(self, function: types.FunctionType) -> None:
        """For one of the user's that is about to run."""
        if definition := self._definitions.pop(function, None):
            self.read(self.attribute(*definition))
            self.note(function)
        if function in self:
            self.hints.functions.add(function)
        self._watch_globals(patching.original(function))

    def _watch_function(self, function: types.FunctionType) -> None:
        """Its code, its defaults, its closure and its globals."""
        unpatched = patching.original(function)
        code = unpatched.__code__
        self.watch_constant(function, "__code__", code)
        for name in _DEFAULTS:
            if (defaults := getattr(function, name)) is not None:
                self.watch_constant(function, name, defaults)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            get = partial(reflection.cell_contents, cell)
            put = _putter(setattr, delattr, cell, "cell_contents")
            self.read(self._place(cell, "", name, id(cell), get, put))
        self._watch_globals(unpatched)

    def watch_defaults(self) -> None:
        """That a function has no defaults matters only where a call of it fails, and is caught."""
        for function in self.hints.functions:
            for name in _DEFAULTS:
                if getattr(function, name) is None:
                    self.watch_constant(function, name, None)

    def watch_constant(self, owner: object, name: str, first: object) -> None:
        """For an attribute that the function has no way to change."""
        get, put = partial(getattr, owner, name, MISSING), partial(setattr, owner, name)
        place = self._place(owner, (name,), f".{name}", None, get, put)
        place.first = place.initial = first
        place.is_read = True
        self.note(first)

    def _watch_globals(self, function: types.FunctionType) -> None:
        space, code = function.__globals__, function.__code__
        if self._is_new("globals", code, id(space)):
            for name in rewrite.globals_used(code):
                if self.read(self.variable(space, name)) is MISSING:
                    self.read_export(builtins, name, is_unseen=True)

    # Places

    def _place(
        self,
        owner: object,
        key: Hashable,
        name: str,
        hint: Hashable,
        get: Callable[[], object],
        put: Callable[[Any], None],
    ) -> Place:
        if (id(owner), key) not in self.places:
            self.places[id(owner), key] = Place(owner, name, hint, get, put, get())
        return self.places[id(owner), key]

    def variable(self, space: dict[str, object], name: str) -> Place:
        """A global."""
        get, put = partial(space.get, name, MISSING), _putter(setitem, delitem, space, name)
        place = self._place(space, name, name, (id(space), name), get, put)
        place.entry = space, name
        return place

    def attribute(self, owner: object, name: str) -> Place:
        """What the object itself holds, whatever its class has."""
        if place := self.places.get((id(owner), name)):
            return place
        get: Callable[[], object]
        if isinstance(owner, types.ModuleType):
            return self.variable(vars(owner), name)
        if isinstance(owner, type):
            get = partial(owner.__dict__.get, name, MISSING)
            put = _putter(type.__setattr__, type.__delattr__, owner, name)
            return self._place(owner, name, f"{owner.__name__}.{name}", (id(owner), name), get, put)
        if type(slot := class_member(type(owner), name)) is types.MemberDescriptorType:
            get = partial(reflection.slot_contents, slot, owner)
            put = _putter(slot.__set__, slot.__delete__, owner)
        else:
            space = instance_dict(owner)
            assert space is not None
            get, put = partial(space.get, name, MISSING), _putter(setitem, delitem, space, name)
            self._watch_identity(owner, space)
        place = self._place(owner, name, f".{name}", (id(type(owner)), name), get, put)
        if whole := self.places.get((id(instance_dict(owner)), None)):
            keys = whole.first[: len(whole.first) // 2]
            if name in (instance_dict(owner) or ()) and name not in keys:  # Set in `__dict__`.
                place.first = place.initial = MISSING
                place.is_stored = True
        return place

    def _watch_identity(self, owner: object, space: dict[str, object]) -> None:
        """Its class and its dict can both be replaced."""
        cls, lookup = type(owner), object.__getattribute__
        if id(owner) not in self._headers:
            self._headers[id(owner)] = lambda: (
                type(owner) is cls and lookup(owner, "__dict__") is space
            )

    def _is_variable(self, hint: Hashable) -> bool:
        return bool(self.lift) and hint in self.hints.variables and hint not in self.hints.constants

    def read(self, place: Place, is_unseen: bool = False) -> object:
        """A read that `is_unseen` passes through no hook, and so cannot be given a stand-in."""
        if is_unseen:
            self.hints.constants.add(place.hint)
            if place.initial is not place.first:
                if issubclass(type(place.first), CONTAINERS):
                    self.hints.constants.add(id(place.first))
                raise Retrace
        if not (place.is_read or place.is_stored):
            place.is_read = True
            if isinstance(place.first, CONTAINERS):
                self._names.setdefault(id(place.first), place.name)
            place.initial = self._lifted(place.get, place.first, place.hint, is_unseen)
            if place.initial is place.first:
                self.note(place.first)
        return place.value

    def read_export(self, module: types.ModuleType, name: str, is_unseen: bool = False) -> object:
        """Any module's attribute may be patched. NumPy's own functions hold no state to watch."""
        place = self.attribute(module, name)
        if not (place.is_stored or place.is_read) and provenance.is_fixture(place.first):
            place.is_read = True
        return self.read(place, is_unseen)

    def _lifted(
        self, get: Callable[[], object], x: object, hint: Hashable, is_unseen: bool = False
    ) -> object:
        if issubclass(type(x), CONTAINERS):
            hint = id(x)
        return (
            self.lift(get, hint) if self.lift and self._is_variable(hint) and not is_unseen else x
        )

    def stand_in(self, x: object) -> object:
        """For an argument that is taken as an object from outside."""
        if (found := self._lifted(lambda: x, x, None)) is x:
            self.note(x)
        return found

    def _items(self, container: object) -> Iterable[object]:
        """Any code may read a container, so the stand-ins for its variables are put into it."""
        get = partial(Items.of, container)
        name = self._names.get(id(container), type(container).__name__)
        place = self._place(
            container, None, name, id(container), get, lambda x: x.restore(container)
        )
        place.is_read, items = True, list(place.first)
        if self.hints.variables and not isinstance(container, set):
            first = len(items) // 2 if isinstance(container, dict) else 0
            cls: Any = dict if first else list if isinstance(container, list) else type(container)
            for n in range(first, len(items)):
                item = partial(cls.__getitem__, container, items[n - first] if first else n)
                items[n] = self._lifted(item, items[n], (id(container), n))
        place.variables = [n for n, x in enumerate(items) if x is not place.first[n]]
        if place.variables:
            place.put(initial := Items(items))
            place.initial = initial
        return [x for x, old in zip(items, place.first, strict=True) if x is old]

    def expose(self, x: object) -> list[object]:
        """The values of all that an object has, for code that reads them without a hook."""
        if x not in self or isinstance(x, type | types.ModuleType):
            return [getattr(x, name, MISSING) for name in attribute_names(x)]
        if (space := instance_dict(x)) is not None and self._is_new("names", id(x)):
            names = [name for name in space if self.attribute(x, name).first is not MISSING]
            self._headers["names", id(x)] = lambda: list(space) == names
        return [self.read(self.attribute(x, name), is_unseen=True) for name in attribute_names(x)]

    def expose_class(self, cls: type) -> None:
        """The same for a class of the user's."""
        if cls in self and id(cls) not in self.local_classes and self.is_users_class(cls):
            for name in list(vars(cls)):
                self.read(self.attribute(cls, name), is_unseen=True)

    def watch_class_of(self, x: object, classes: object = ()) -> None:
        """An object can be given another class, and can come to belong to an abstract one."""
        if isinstance(classes, tuple | types.UnionType):
            for each in getattr(classes, "__args__", classes):  # type: ignore[union-attr]
                self.watch_class_of(x, each)
        if isinstance(classes, abc.ABCMeta) and self.is_users_class(classes):
            self.watch_registrations()
        if x in self and type(classes) is type(typing.Protocol):
            self._watch_members(x)
        if x not in self or not self.is_users_class(cls := type(x)):
            return
        self.watch(("class", id(x)), lambda: type(x) is cls)
        if type(classes) is abc.ABCMeta:
            first = issubclass(cls, classes)
            self.watch(
                ("abstract", id(cls), id(classes)), lambda: issubclass(cls, classes) is first
            )

    def _watch_members(self, x: object) -> None:
        """A protocol asks which attributes there are."""
        if isinstance(x, types.ModuleType):
            names = list(space := vars(x))
            self.watch(("names", id(x)), lambda: list(space) == names)
        elif not isinstance(x, type):
            self.expose(x)

    def watch_module(self, x: types.ModuleType) -> None:
        """It may have been imported by another name than its own."""
        names = [name for name, module in sys.modules.copy().items() if module is x]
        self.watch(("module", id(x)), lambda: all(sys.modules.get(name) is x for name in names))

    def watch_registrations(self) -> None:
        """Each call of an abstract class's `register` changes the token."""
        token = abc.get_cache_token()
        self.watch("registrations", lambda: abc.get_cache_token() == token)

    def expose_whole(self, x: object) -> None:
        """The same, with the contents of those that are arrays."""
        if x in self and self._is_new("whole", id(x)):
            for value in self.expose(x):
                if isinstance(value, np.ndarray):
                    self.watch_opaque(np.asarray(value))

    def hand_over(self, x: object) -> None:
        """For an object that is given to NumPy or to an operator, which may look into it."""
        cls = type(x)
        is_numpys = cls.__module__.startswith("numpy") and not issubclass(cls, np.ndarray)
        if x in self and (is_numpys or cls is types.SimpleNamespace) and not hasattr(x, "__name__"):
            self.expose_whole(x)

    # Arrays

    def watch(self, key: Hashable, holds: Callable[[], bool]) -> None:
        self._headers.setdefault(key, holds)

    def pin(self, x: object) -> None:
        """For a number whose identity matters. A place that has it may not be given its equal."""
        for place in self.places.values():
            if place.is_read and place.initial is x:
                self.watch((place, None), partial(_holds, place, None, x))
            elif place.is_read and place.is_container:
                for n in (n for n, y in enumerate(place.first) if y is x):
                    if n not in place.variables:
                        self.watch((place, n), partial(_holds, place, n, x))

    def watch_header(self, x: np.ndarray) -> None:
        """An array can be given another shape, dtype or memory, and remain the same object."""
        for each in (x, host_arrays.owner(x)):
            if each in self and ("header", id(each)) not in self._headers:
                self._headers["header", id(each)] = header_guard(each)

    def watch_contents(self, array: np.ndarray) -> np.ndarray:
        """A copy of an array that the trace depends on the values of."""
        self.watch_header(array)
        self._contents.append((array, array.copy()))
        return self._contents[-1][1]

    def watch_copied(self, array: np.ndarray) -> None:
        """The same, for one that the trace would go on reading as it was after a write."""
        self.watch_contents(array)
        self.copied.append(array)

    def watch_opaque(self, x: np.ndarray) -> None:
        """For an array that a library uses itself, such as one of text. A write to it is undone."""
        if host_arrays.owner(x) not in self or (id(x), "flat") in self.places:
            return
        self.watch_header(x)
        is_text, is_plain, first = x.dtype.kind in "OT", host_arrays.is_plain(x), x.copy()
        unchanged = Items([x.tobytes()] if is_plain else ())

        def get() -> Items:
            is_comparable = is_plain and (x.shape, x.dtype) == (first.shape, first.dtype)
            if is_comparable and host_arrays.same_bits(x, first):
                return unchanged  # A guard then copies nothing.
            return Items(x.flat if is_text else [x.tobytes()])

        def put(items: Sequence[Any]) -> None:
            if is_text:
                for n, item in enumerate(items):
                    x[np.unravel_index(n, x.shape)] = item
            else:  # The bytes of a record do not keep its objects alive.
                x[...] = first if x.dtype.hasobject else np.ndarray(x.shape, x.dtype, items[0])

        self._place(x, "flat", f"an array of {x.dtype}", None, get, put).is_read = True
        self.copied.append(x)
        self.note(*_objects_in(x))

    # Changes

    def save(self) -> dict[Place, Saved]:
        """For the places that the function has touched."""
        return {place: saved for place in self.places.values() if (saved := place.save())}

    def restore(self, saved: dict[Place, Saved]) -> None:
        for place in reversed(self.places.values()):
            place.restore(saved.get(place))

    def reset(self) -> None:
        """However a trace ends, it leaves all as it was."""
        for place in reversed(self.places.values()):
            place.reset()

    def observe(self, arrays: Sequence[np.ndarray]) -> Observer:
        """For a call that the trace cannot see into, which may change anything."""
        places = [
            (x, x.get()) for x in self.places.values() if x.hint is not None or x.is_container
        ]
        held = (old for place, old in places if place.hint in self.hints.variables)
        arrays = [*arrays, *(x for x in held if type(x) is np.ndarray)]
        copies = [(x, x.copy()) for x in arrays if x.flags.writeable]

        def changes() -> list[Change]:
            found = [Change(x.put, old, x.get()) for x, old in places]
            found = [x for x in found if not is_unchanged(x.new, x.old)]
            written = ((x, old) for x, old in copies if x.tobytes() != old.tobytes())
            return found + [Change(partial(np.copyto, x), old, x.copy()) for x, old in written]

        return changes

    def guard(self) -> Guard:
        """For a finished trace. The places then let go of their stand-ins, and so of the graph."""
        constant = [x for x in self.places.values() if x.is_read and x.initial is x.first]
        for place in self.places.values():
            place.initial = place.first
        self.growing.clear()
        return Guard([*self._headers.values()], constant, self._contents)
