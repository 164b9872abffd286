"""How to make some Python objects again, with real values in the place of their stand-ins."""

from __future__ import annotations

import collections
import dataclasses
import enum
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.internals.typing import Args, Function, Keywords, T
from nbx.ir.layout import Layout
from nbx.tracing import adoption, convert, handles, narrowing, tracer, trees, varying
from nbx.tracing.foreign import Foreign, is_foreign
from nbx.tracing.frame.sequences import Range
from nbx.tracing.mixed import MixedRows
from nbx.tracing.number import Number
from nbx.tracing.prologue import Fetched
from nbx.tracing.python import holders
from nbx.tracing.python.places import MISSING, Items
from nbx.tracing.python.provenance import CONTAINERS
from nbx.tracing.python.reflection import attribute_names
from nbx.tracing.scripts import Script
from nbx.tracing.tape import PLAIN, fingerprint, has_extras
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views import host_arrays, memory_maps

_CONSTANTS = (*PLAIN, range, type, np.dtype, np.ufunc, enum.Enum, types.ModuleType)


class Ref(NamedTuple):
    """The text of a leaf, of the call's arguments, or of a step's result."""

    text: str


ARGUMENTS = Ref("arguments")


class Blueprint:
    """Each step is a function and its arguments. Those, and `result`, are `Ref`s or constants."""

    def __init__(self, steps: Sequence[tuple[object, ...]], result: object) -> None:
        self._steps, self._result = steps, result

    @cached_property
    def _key(self) -> Hashable:
        return fingerprint((*self._steps, self._result))

    def __eq__(self, other: object) -> bool:
        return type(other) is Blueprint and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def literals(self) -> Hashable:
        """The numbers and the text that it has as constants."""
        return fingerprint(tuple(x for step in self._steps for x in step if isinstance(x, PLAIN)))

    @property
    def is_leaf(self) -> bool:
        return not self._steps and type(self._result) is Ref

    @cached_property
    def build(self) -> Callable[..., Any]:
        """Takes the leaves, and the call's arguments if it needs them."""
        script = Script()

        def text(x: object) -> str:
            return x.text if type(x) is Ref else script.name(x)

        lines = [
            f"v{n} = {text(function)}({', '.join(map(text, args))})"
            for n, (function, *args) in enumerate(self._steps)
        ]
        return script.function("leaves, arguments=None", [*lines, f"return {text(self._result)}"])

    def call(self, *leaves: object) -> object:
        return self.build(leaves)


@dataclass(frozen=True)
class Either:
    """The first leaf says which. `first` has the next `count`, and `second` the rest."""

    first: Blueprint | Either
    second: Blueprint | Either
    count: int
    is_leaf = False

    def taken(
        self, leaves: Sequence[T], truth: Callable[[T], object]
    ) -> tuple[Blueprint, Sequence[T]]:
        """The side that the leaves choose, and its own leaves."""
        side: Blueprint | Either = self
        while isinstance(side, Either):
            end = 1 + side.count
            if truth(leaves[0]):
                side, leaves = side.first, leaves[1:end]
            else:
                side, leaves = side.second, leaves[end:]
        return side, leaves


@dataclass(eq=False, repr=False)
class Deferred:
    """What can be made only once its leaves have values."""

    blueprint: Blueprint
    leaves: Sequence[object]


def _tuple(cls: type[tuple[object, ...]], *items: object) -> tuple[object, ...]:
    return items if cls is tuple else tuple.__new__(cls, items)


def _fill(container: object, *items: object) -> None:
    Items(items).restore(container)


def _extend(container: list[object], rows: np.ndarray, are_weak: bool) -> None:
    container.extend(rows.tolist() if are_weak else rows)


def _set_attributes(x: object, names: Sequence[str], *values: object) -> None:
    for name, value in zip(names, values, strict=True):
        object.__setattr__(x, name, value)


def _call(function: Callable[..., Function], args: Args, keywords: Keywords) -> object:
    return function(*args, **keywords)


class Builder:
    """Keeps which objects are the same. `given` has, by id, how to reach the arguments."""

    def __init__(self, given: Mapping[int, trees.Accessor] = {}) -> None:
        self.leaves: list[object] = []
        self._steps: list[tuple[object, ...]] = []
        self._outside, self._given = current().recording.outside, given
        # By id, each object that has been seen, and what stands for it.
        self._seen: dict[int, tuple[object, object]] = {}

    def blueprint(self, result: object) -> Blueprint:
        return Blueprint(self._steps, result)

    def step(self, function: object, *args: object) -> Ref:
        self._steps.append((function, *args))
        return Ref(f"v{len(self._steps) - 1}")

    def leaf(self, x: object) -> Ref:
        self.leaves.append(x)
        return Ref(f"leaves[{len(self.leaves) - 1}]")

    def call(self, function: object, args: Args, keywords: Keywords) -> Ref:
        if keywords:
            return self.step(_call, function, self.add(tuple(args)), self.add(dict(keywords)))
        return self.step(function, *map(self.add, args))

    def add(self, x: Any) -> object:
        if type(x) in (np.void, np.record) and host_arrays.owner(x) not in self._outside:
            raise Fallback("a record of an array that it makes outlives the call")
        self.require_lasting(x)
        self.require_lasting(type(x))
        is_open = issubclass(type(x), PLAIN) and has_extras(x) and not isinstance(x, enum.Enum)
        if (issubclass(type(x), _CONSTANTS) and not is_open) or x is MISSING:
            return x
        if id(x) not in self._seen:
            self._seen[id(x)] = x, self._new(x)
        return self._seen[id(x)][1]

    def require_lasting(self, cls: object) -> None:
        """Each call would make a class of its own, and this one may hold stand-ins."""
        if id(cls) in self._outside.local_classes:
            raise Fallback("a class that it makes outlives the call")

    def _new(self, x: Any) -> object:
        cls = type(x)
        if issubclass(cls, adoption.StandIn) and x.original() is not None:
            return self.add(x.original())
        if cls in trees.REGISTERED and x not in self._outside:
            leaves, structure = trees.flatten(x)
            return self.step(structure.unflatten, self.step(_tuple, tuple, *map(self.add, leaves)))
        if cls not in adoption.STAND_INS and (array := adoption.adopt(x)) is not x:
            return self.add(array)
        if cls is Tracer:
            return self._narrowed(x)
        if cls in (Number, Foreign) or issubclass(cls, adoption.Unsized):
            return self.leaf(x)
        if issubclass(cls, handles.Handle):
            return self.leaf(x.held)
        if issubclass(cls, Deferred):
            return self.step(x.blueprint.call, *map(self.add, x.leaves))
        if id(x) in self._given:
            return self.step(self._given[id(x)], ARGUMENTS)
        if hasattr(cls, "__nbx_real__"):
            return self.outside(x.__nbx_real__())
        return self.outside(x) if x in self._outside else self.local(x)

    def _narrowed(self, x: Tracer) -> object:
        if varying.variants_of(x):
            parts = ((tracer.of_kind(when, Kind.WEAK), y) for when, y in varying.cases(x))
            return self.step(varying.chosen, *(self.array(y) for pair in parts for y in pair))
        made = self.array(x)
        marks = narrowing.real_flag(x), narrowing.flag(x)
        for when, narrow in zip(marks, (narrowing.real_part, narrowing.narrowed), strict=True):
            if when:
                made = self.step(narrow, self.array(tracer.of_kind(when, Kind.WEAK)), made)
        return made

    def array(self, x: Tracer) -> object:
        """One from outside is that very array."""
        if (slot := Fetched.current().slots.get(id(x))) is not None:
            return self.leaf(Number(current().root, slot))
        if type(x.source) is np.memmap:
            memory_maps.check_result(x.storage.input, is_whole=True)
        return x.source if self._is_outside(x) else self.leaf(x)

    def _is_outside(self, x: Tracer) -> bool:
        return x.source is not None and x.source in self._outside

    def outside(self, x: object) -> object:
        return x

    def local(self, x: Any) -> object:
        cls = type(x)
        holders.require_current(x)
        if cls is Range:
            x.refuse()
        if adoption.is_tuple(x):
            made = self.step(_tuple, cls, *map(self.add, x))
            return self._with_attributes(x, made) if has_extras(x) else made
        if issubclass(cls, BaseException) and (x.__traceback__ or x.__cause__ or x.__context__):
            raise Fallback("it passes on an error that has a traceback or a cause")
        if cls in (list, dict, set, collections.OrderedDict) and not has_extras(x):
            return self._filled(x, self.step(cls))
        if issubclass(cls, handles.Made):
            function, *args = x.recipe()
            return self.call(function, args, {})
        if _is_closed(x):
            return x
        if is_foreign(x) or issubclass(cls, np.ma.MaskedArray | np.matrix):
            return self.leaf(x)
        if cls is np.ndarray and not x.dtype.hasobject:
            return self.step(np.copy, x.copy("K"))
        if cls is types.SimpleNamespace or (
            cls.__new__ is object.__new__ and self._outside.is_users_class(cls)
        ):
            return self._with_attributes(x, self.step(cls.__new__, cls))
        return self._reduced(x)

    def _filled(self, container: object, made: Ref) -> Ref:
        self._seen[id(container)] = container, made
        if type(container) is list:
            self.extend(made, container)
        else:
            self.step(_fill, made, *map(self.add, Items.of(container)))
        return made

    def extend(self, container: object, items: Sequence[object]) -> None:
        """What a loop has appended is the rows of one array."""
        pending: list[object] = []
        for x, count in convert.evenly_spaced(items):
            if count == 1 or type(x) is not Tracer:
                pending.append(self.add(x))
                continue
            self._append(container, pending)
            rows = self.leaf(Tracer(x.storage, x.layout))
            if type(x.storage) is MixedRows:
                is_python = self.leaf(Tracer(x.storage.is_python, x.layout))
                self.step(_extend_mixed, container, rows, is_python, x.storage.python)
            else:
                self.step(_extend, container, rows, x.kind is Kind.LIST)
        self._append(container, pending)

    def _append(self, container: object, pending: list[object]) -> None:
        if pending:
            self.step(_append, container, *pending)
        pending.clear()

    def _with_attributes(self, x: object, made: Ref) -> Ref:
        self._seen[id(x)] = x, made
        found = {name: _attribute(x, name) for name in attribute_names(x)}
        names = tuple(name for name in found if found[name] is not MISSING)
        self.step(_set_attributes, made, names, *(self.add(found[name]) for name in names))
        return made

    def _reduced(self, x: Any) -> Ref:
        """As `copy` would do it."""
        name = type(x).__name__
        if isinstance(x, Iterator | types.FunctionType) or type(x).__module__.startswith("nbx."):
            raise Fallback(f"a {name} that it makes outlives the call")
        if type(x) is types.MethodType:
            return self.step(types.MethodType, self.add(x.__func__), self.add(x.__self__))
        try:
            function, args, *rest = x.__reduce_ex__(4)
        except TypeError:
            raise Fallback(f"a {name} that it makes outlives the call") from None
        made, state = self.step(function, *map(self.add, args)), rest[0] if rest else None
        if isinstance(x, CONTAINERS):
            self._filled(x, made)
        if state is not None and hasattr(type(x), "__setstate__"):
            self.step(type(x).__setstate__, made, self.add(state))
            return made
        return made if state is None else self._with_attributes(x, made)


def _extend_mixed(
    container: list[object], rows: np.ndarray, is_python: np.ndarray, dtype: np.dtype
) -> None:
    if type(rows) is Tracer:
        storage = MixedRows(rows.value, is_python.value, dtype)
        container.extend(Tracer(storage, Layout((), (), n), Kind.SCALAR) for n in range(len(rows)))
        return
    items, flags = list(rows), np.asarray(is_python)
    numbers = np.asarray(rows)[flags]
    numbers = (numbers if dtype.kind == "c" else numbers.real).astype(dtype)
    for n, number in zip(np.flatnonzero(flags), numbers.tolist(), strict=True):
        items[n] = number
    container.extend(items)


def _append(container: list[object], *items: object) -> None:
    container.extend(items)


def _attribute(x: object, name: str) -> object:
    try:
        return object.__getattribute__(x, name)
    except AttributeError:
        return MISSING


def _is_closed(x: Any) -> bool:
    """Whether it cannot change, and holds nothing that is traced."""
    cls = type(x)
    if cls is types.FunctionType:
        return not (x.__closure__ or x.__defaults__ or x.__kwdefaults__)
    if cls is types.BuiltinFunctionType:
        return isinstance(x.__self__, types.ModuleType | None)
    if cls.__module__.startswith("nbx."):
        return dataclasses.is_dataclass(x) and cls.__dataclass_params__.frozen
    return cls in (types.EllipsisType, types.NotImplementedType, type(np.sum))
