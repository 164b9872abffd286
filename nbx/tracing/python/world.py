"""Calls that the trace cannot prove pure, which are made again on each call of the function.

One that comes before all that it could observe goes in the prologue, and one that only shows its
arguments is a step of the program. Any other is left to plain Python.
"""

import functools
import importlib.util
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from nbx.errors import LIBRARIES, user_location
from nbx.internals.lazy import dataclass
from nbx.internals.typing import Args, Keywords
from nbx.tracing import adoption, convert, foreign, freezing, prologue
from nbx.tracing.journal import Key, module_of, owner_of
from nbx.tracing.number import Number
from nbx.tracing.python import changes, clocks, histories, purity, sinks
from nbx.tracing.python.blueprints import Builder, Ref
from nbx.tracing.python.provenance import package_of
from nbx.tracing.python.purity import Access
from nbx.tracing.tape import Silent
from nbx.tracing.trace import SideTable, current, is_ok, is_tracing
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback, Retrace

# A loop of up to this many steps is unrolled for the sake of a call in it.
_SHORT_LOOP = 256
_WEAK = ("weakref", "_weakrefset")

HIGHER_ORDER = (map, filter, functools.reduce, itertools.starmap)


Function = Callable[..., Any]
"""Takes a function and its arguments, and makes that call through the hooks."""


@dataclass
class Caught(SideTable):
    """The errors that have reached the function's handlers."""

    errors: list[Exception] = field(default_factory=list)

    def add(self, error: Exception) -> None:
        self.errors.append(error)
        if isinstance(error, TypeError):
            current().recording.outside.watch_defaults()
        if isinstance(error, ModuleNotFoundError) and (name := error.name):
            first = _is_missing(name)
            current().recording.outside.watch(("missing", name), lambda: _is_missing(name) == first)

    def require_unseen(self, name: str) -> None:
        """For a call that may ask which error is being handled. In the prologue none is."""
        if any(error is sys.exception() for error in self.errors):
            raise Fallback(f"it calls `{name}` while it handles an error")


def _is_missing(module: str) -> bool:
    try:
        return sys.modules.get(module) is None and importlib.util.find_spec(module) is None
    except ImportError:
        return True


def call(callee: Function, args: Args, keywords: Keywords) -> Any:
    """NotImplemented if the call is pure, or is one on traced arrays that nbx may know."""
    operands, outside = (*args, *keywords.values()), current().recording.outside
    if callee in outside:
        outside.note(owner_of(callee))
    opaque = purity.opaque_operands(callee, operands)
    if (access := purity.classify(callee, opaque, keywords)) is Access.PURE:
        return NotImplemented
    key = key_of(callee, opaque)
    if any(type(x).__module__ in _WEAK for x in (callee, *opaque)):
        raise Fallback("it follows a weak reference, whose object a trace would keep alive")
    if access is Access.SINK:
        return _sink(key, callee, args, keywords)
    if _is_numerical(callee, opaque, operands):
        return NotImplemented
    try:
        return _query(key, access, callee, args, keywords)
    except Fallback:
        _trust(callee)
        raise


def key_of(callee: Function, opaque: Sequence[object]) -> Key:
    owner = owner_of(callee)
    if owner is None and opaque and purity.is_pure(callee):
        owner = opaque[0]
    return Key.of(callee, owner)


def _is_numerical(callee: Function, opaque: Sequence[object], operands: tuple[object, ...]) -> bool:
    """Whether it is NumPy's or SciPy's work on traced arrays, which is compiled or refused."""
    if adoption.is_known(convert.without_scalars(operands)):
        return False
    module = module_of(callee)
    if package_of(module) == "scipy":
        return getattr(callee, "__name__", "") not in ("rvs", "random")
    is_operator = callee is not operator.getitem and module == operator.add.__module__
    is_arithmetic = is_operator or isinstance(callee, np.ufunc) or package_of(module) == "numpy"
    others = (type(x) for x in opaque if not hasattr(type(x), "__array__"))
    is_array_like = all(package_of(cls.__module__) == "scipy" for cls in others)
    return (
        is_arithmetic
        and is_array_like
        and purity.is_pure(callee)
        and callee is not operator.setitem
    )


def _trust(callee: Function) -> None:
    """Starts again and follows the callee as the user's own code, if it is an unknown package's."""
    recording = current().recording
    package = package_of(module_of(callee))
    known = (*LIBRARIES, *sys.stdlib_module_names, *recording.outside.packages)
    if package not in known and package not in recording.journal.packages:
        recording.outside.hints.packages.add(package)
        raise Retrace


class _Arguments(Builder):
    """For the prologue, which has the values of scalars but not of arrays."""

    def __init__(self, name: str, may_write: bool) -> None:
        super().__init__()
        self._name, self._may_write = name, may_write

    def array(self, x: Tracer) -> object:
        if not x.is_scalar and self._may_write:
            raise Fallback(f"it gives an array to `{self._name}`, which nbx cannot compile")
        if x.known() is None:
            freezing.attempt(x.value, scalars=True)
            raise Fallback(f"it gives traced data to `{self._name}`, which nbx cannot compile")
        data = adoption.real(x)
        if x.is_scalar:
            return data.item() if convert.is_weak(x) else data[()]
        return self.step(np.copy, data.copy("K"))

    def leaf(self, x: object) -> Ref:
        if type(x) is not Number:
            foreign.require_plain(x)
            raise Fallback(f"it gives traced data to `{self._name}`, which nbx cannot compile")
        return super().leaf(x)

    def local(self, x: object) -> object:
        if self._may_write and not isinstance(
            x, tuple | slice | frozenset | BaseException | types.BuiltinFunctionType
        ):
            raise Fallback(f"it gives a {type(x).__name__} to `{self._name}`, which may change it")
        return super().local(x)


def _replayable(
    name: str, callee: Function, args: Args, keywords: Keywords, may_write: bool
) -> tuple[Function, tuple[object, ...]]:
    """A function and its arguments, which are constants and `Number`s."""
    builder = _Arguments(name, may_write)
    if (owner := owner_of(callee)) is not None and builder.add(owner) is not owner:
        raise Fallback(f"it calls `{name}` of a {type(owner).__name__} that it has made")
    if not keywords and all(type(x) is Number or builder.add(x) is x for x in args):
        return callee, tuple(args)
    builder = _Arguments(name, may_write)
    values = map(builder.add, (*args, *keywords.values()))
    result = builder.step(_apply, callee, tuple(keywords), *values)
    return builder.blueprint(result).call, tuple(builder.leaves)


def _apply(callee: Function, names: Sequence[str], *values: object) -> object:
    count = len(values) - len(names)
    return callee(*values[:count], **dict(zip(names, values[count:], strict=True)))


def _query(key: Key, access: Access, callee: Function, args: Args, keywords: Keywords) -> object:
    if access is Access.UNKNOWN:
        Caught.current().require_unseen(key.name)
    function, given = _replayable(key.name, callee, args, keywords, access is Access.UNKNOWN)
    if access in (Access.LOOKUP, Access.READ):
        is_direct = function is callee
        return prologue.read(
            function,
            *given,
            key=key if is_direct else None,
            sees_arrays=access is Access.READ,
            name=key.name,
        )
    if access is Access.CLOCK and (not _is_first() or clocks.unfinished()):
        return clocks.read(key, callee)
    recording = current().recording
    _require_once(key.name)
    if not recording.tape.has_performed(recording.journal) and access is not Access.CLOCK:
        _require_first(key.name, access)
    return _perform(key, function, given, access is Access.UNKNOWN)


def try_first(callee: Function, args: Args, keywords: Keywords) -> object:
    """For a call that changes only its owner: NotImplemented unless the prologue can make it."""
    if not (
        _is_first() and adoption.is_known(convert.without_scalars((*args, *keywords.values())))
    ):
        return NotImplemented
    key = key_of(callee, ())
    try:
        function, given = _replayable(key.name, callee, args, keywords, may_write=False)
        prologue.require_unchanged(key.name, sees_arrays=False)
    except Fallback:
        return NotImplemented
    return _perform(key, function, given, may_change=False)


def _perform(key: Key, function: Function, args: Args, may_change: bool) -> object:
    recording = current().recording
    journal, cause = recording.journal, ("effect", key.name, user_location())
    slots = tuple(x.slot if type(x) is Number else x for x in args)
    count, observe = len(journal.changes), recording.observe if may_change else None
    with prologue.untraced():
        try:
            slot = recording.tape.perform(journal, cause, function, slots, key, observe)
        finally:
            if len(journal.changes) > count:
                raise Fallback(f"`{key.name}` changes something that the function also uses")
    return prologue.stand_in(slot, cause)


def _is_first() -> bool:
    """Whether Python gets here just once, and no check or effect of the program comes before."""
    trace = current()
    return trace.runs_once and all(is_ok(each.statuses) for each in trace.enclosing())


def _require_once(name: str) -> None:
    trace = current()
    if trace.runs_once:
        return
    reason = f"it calls `{name}` in a loop, for each element, or only for some data"
    region = trace.region
    if (
        region
        and not trace.is_mapped
        and region.can_be_undone
        and region.total_steps <= _SHORT_LOOP
    ):
        freezing.unfold(trace.guard)
        if region.steps != 1:
            raise freezing.Decline(reason)
    raise Fallback(reason)


def _require_first(name: str, access: Access) -> None:
    outside = current().recording.outside
    if not _is_first():
        raise Fallback(f"it calls `{name}` after an effect, or after a check of the data")
    prologue.require_unchanged(name, sees_arrays=access is Access.UNKNOWN)
    if access is Access.UNKNOWN:
        for place in changes.since({}):
            raise Fallback(f"it calls `{name}` after it has changed `{place.name}`")
        if any(history.items for history in outside.growing.values()):
            raise Fallback(f"it calls `{name}` after it has appended to a list")
        if current().recording.has_text:  # The call may change how that is to be made.
            raise Fallback(f"it calls `{name}` after it has made text of the data")


def _sink(key: Key, callee: Function, args: Args, keywords: Keywords) -> None:
    recording, owner = current().recording, owner_of(callee)
    if (level := purity.level_of(callee)) and not call(owner.isEnabledFor, [level], {}):  # type: ignore[attr-defined]
        return
    file = keywords.get("file")
    if not all(x is None or recording.outside.is_opaque(x) for x in (owner, file)):
        raise Fallback(f"`{key.name}` writes to an object of the function's own")
    if key.name in ("write", "writerow", "update") and not sinks.is_discarded():
        raise Fallback(f"it uses the result of `{key.name}`")
    if key.name.startswith("put") and not histories.is_immutable(tuple(args)):
        raise Fallback("it puts an array or another object that can change into a queue")
    (receivers := sinks.Receivers.current()).add(callee, keywords)
    deferred = sinks.snapshot(callee, args, keywords)
    if _is_first() and not receivers.found and all(type(x) is Number for x in deferred.leaves):
        _perform(key, Silent(deferred.blueprint.call), deferred.leaves, may_change=False)
    else:
        sinks.emit(key, deferred)


def iterate(x: object, hooked: Function) -> Iterator[object]:
    """The items of an opaque object. `hooked` makes a call through the hooks."""
    if not isinstance(x, Iterator) and purity.classify(tuple, [x], {}) is Access.LOOKUP:
        return iter(hooked(tuple, x))
    return Drawn(x if isinstance(x, Iterator) else hooked(iter, x), hooked)


class Drawn(Iterator[object]):
    def __init__(self, source: Iterator[object], hooked: Function) -> None:
        self._source, self._hooked = source, hooked

    def __next__(self) -> object:
        return self._hooked(next, self._source)


class Managed:
    """Takes an opaque object's place in a `with` statement."""

    def __init__(self, manager: Any, hooked: Function) -> None:
        self._manager, self._hooked = manager, hooked

    def __enter__(self) -> object:
        return self._hooked(self._manager.__enter__)

    def __exit__(self, *error: object) -> object:
        if error[0] is not None and is_tracing():
            raise Fallback("an error leaves a `with` block of a library's")
        return self._hooked(self._manager.__exit__, *error)
