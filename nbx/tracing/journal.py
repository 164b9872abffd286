"""What one call has done to the world so far, so that it does none of that twice.

A function may be run several times for one call: a guard fails, a trace starts again, or plain
Python takes over. Each run makes the same calls in the same order, and is given their results.
"""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, NamedTuple


class Key(NamedTuple):
    """Tells one kind of call from another. `subject` is the id of the object that it acts on."""

    package: str
    name: str
    subject: int = id(None)

    @staticmethod
    def of(callee: object, subject: object = None) -> Key:
        name = getattr(callee, "__name__", "__call__")
        return Key(module_of(callee).partition(".")[0], name, id(subject))


Read = tuple[Key, Hashable]
"""A call with no effects, and the fingerprint of its arguments."""


def owner_of(callee: object) -> object:
    """The object whose state a call uses, if it is a method or is itself such an object."""
    if not hasattr(callee, "__name__"):
        return callee
    owner = getattr(callee, "__self__", None)
    return None if isinstance(owner, ModuleType | type) else owner


def module_of(callee: object) -> str:
    """That of its code, whatever it has been made to look like."""
    function = getattr(callee, "__func__", callee)
    if type(function) is FunctionType:
        return str(function.__globals__.get("__name__"))
    if isinstance(owner := getattr(callee, "__self__", None), type):
        return owner.__module__
    if (owner := owner_of(callee)) is not None:
        name = getattr(callee, "__name__", "__call__")
        return next((x for x in type(owner).__mro__ if name in vars(x)), type(owner)).__module__
    maker = getattr(callee, "__objclass__", callee)
    return str(getattr(maker, "__module__", None) or type(callee).__module__)


class Raised(NamedTuple):
    """Takes the place of a result."""

    error: Exception


def attempt(function: Callable[..., object], /, *args: object) -> object:
    try:
        return function(*args)
    except Exception as error:
        return Raised(error)


def unwrap(result: object) -> object:
    if type(result) is Raised:
        raise result.error
    return result


class Change(NamedTuple):
    """What a call did to a place that the function also uses."""

    put: Callable[[Any], None]
    old: object
    new: object


Observer = Callable[[], Sequence[Change]]
"""Made before a call, and asked after it."""


class _Entry(NamedTuple):
    result: object
    changes: Sequence[Change]
    is_prologue: bool


class _Filters:
    """A `catch_warnings` must be in force in each run, so its calls alone are made again."""

    _SETTERS = Key.of(warnings.simplefilter), Key.of(warnings.filterwarnings)

    def __init__(self) -> None:
        # By id, each manager and its attributes before it was entered.
        self._made: dict[int, tuple[warnings.catch_warnings, dict[str, object]]] = {}
        self.entered: list[warnings.catch_warnings] = []

    def follow(self, key: Key, result: object, redo: Callable[[], object] | None) -> None:
        if type(result) is warnings.catch_warnings:
            self._made.setdefault(id(result), (result, dict(vars(result))))
        if key.subject in self._made:
            manager, attributes = self._made[key.subject]
            if key.name == "__enter__":
                vars(manager).update(attributes if redo else {})
                self.entered.append(manager)
            else:
                self.entered.pop()
        elif not (self.entered and key in self._SETTERS):
            return
        if redo:
            redo()

    def leave(self, depth: int) -> None:
        while len(self.entered) > depth:
            self.entered.pop().__exit__(None, None, None)


_active: ContextVar[Journal | None] = ContextVar("nbx_journal", default=None)


class Journal:
    """One that `is_dry` is for a trace that will not be run, and leaves out what it can."""

    def __init__(self, is_dry: bool = False) -> None:
        self.is_dry = is_dry
        self._entries: dict[Key, list[_Entry]] = defaultdict(list)
        self._reads: dict[tuple[int, Read], object] = {}
        self._last_epoch = 0
        self._filters = _Filters()
        self.has_raised = False
        # The guesses that this call has found wrong.
        self.misguesses: set[Hashable] = set()
        # How far this run has got. `epoch` counts the effects of the prologue.
        self._seen: dict[Key, int] = {}
        self.epoch = 0
        self.changes: list[Change] = []

    @property
    def packages(self) -> set[str]:
        return {key.package for key in self._entries}

    @property
    def is_empty(self) -> bool:
        return not (self._entries or self._reads)

    @property
    def is_ahead(self) -> bool:
        """Whether an earlier run got further than this one has."""
        return any(map(self.has, self._entries))

    def has(self, key: Key) -> bool:
        return self._seen.get(key, 0) < len(self._entries.get(key, ()))

    def has_name(self, name: str) -> bool:
        return any(key.name == name for key in (*self._entries, *(x[1][0] for x in self._reads)))

    def has_subject(self, x: object) -> bool:
        return any(key.subject == id(x) and self.has(key) for key in self._entries)

    def perform(
        self,
        key: Key,
        call: Callable[[], object],
        observe: Callable[[], Observer] | None = None,
        is_prologue: bool = True,
    ) -> object:
        """The result of a call with effects, or `Raised`."""
        entries, number = self._entries[key], self._seen.get(key, 0)
        if is_repeat := number < len(entries):
            for put, _, new in entries[number].changes:
                put(new)
        else:
            observer = observe and observe()
            entries.append(_Entry(attempt(call), observer() if observer else (), is_prologue))
        result, changes, is_prologue = entries[number]
        self._filters.follow(key, result, call if is_repeat else None)
        self._seen[key] = number + 1
        self.epoch += is_prologue
        self._last_epoch = max(self._last_epoch, self.epoch)
        self.changes += changes
        self.has_raised |= type(result) is Raised and not is_prologue
        return result

    def read(self, key: Read, call: Callable[[], object]) -> object:
        """The result of a call with no effects, which a later effect may have made out of date."""
        if (self.epoch, key) not in self._reads:
            self._reads[self.epoch, key] = attempt(call)
        return self._reads[self.epoch, key]

    def has_outdated(self, key: Read) -> bool:
        return self.epoch < self._last_epoch and (self.epoch, key) in self._reads

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that comes back to this point, for another run."""
        seen, epoch, count = dict(self._seen), self.epoch, len(self.changes)
        depth = len(self._filters.entered)

        def rewind() -> None:
            for put, old, _ in reversed(self.changes[count:]):
                put(old)
            self._seen, self.epoch = dict(seen), epoch
            del self.changes[count:]
            self._filters.leave(depth)

        return rewind

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


def once(key: Key, call: Callable[[], object]) -> Any:
    """For an effect of a running program, which Python may yet have to run again."""
    if (journal := _active.get()) is None:
        return call()
    token = _active.set(None)
    try:
        return unwrap(journal.perform(key, call, is_prologue=False))
    finally:
        _active.reset(token)


def append(items: Any, item: object) -> None:
    """For a running program. A rewind takes it back, as Python may append by any route."""
    dropped = [items[0]] if items and len(items) == getattr(items, "maxlen", None) else []
    items.append(item)
    if items and (journal := _active.get()):
        journal.changes.append(Change(partial(_take_back, items, len(items) - 1), dropped, None))


def _take_back(items: Any, index: int, dropped: Sequence[object]) -> None:
    if index < len(items):
        del items[index]
        for x in dropped:
            items.appendleft(x)
