"""The prologue: what Python does before each run of a program.

It has the arithmetic on scalars, the reads of the world outside, the calls with effects that come
before all traced work, and among them the guards that say whether the trace still holds. So a new
value needs no new trace, and scalars follow exactly Python's and NumPy's rules.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ir.printer import constant_text
from nbx.tracing.journal import Journal, Key, Observer, Raised, attempt, unwrap
from nbx.tracing.scripts import Script

PLAIN = (int, float, complex, str, bytes, np.generic, type(None))

Observe = Callable[[], Observer]


class Slot(NamedTuple):
    number: int


class Stale(Exception):
    """A guard has failed."""


class Missed(NamedTuple):
    """A replay that failed, and the values that it had got by then."""

    values: Sequence[object]


@dataclass(frozen=True)
class Silent:
    """A call that gives nothing, so a dry run can leave it out."""

    function: Callable[..., object]

    def __call__(self, *args: object) -> None:
        self.function(*args)


class _Step(NamedTuple):
    """`key` is for one that the journal keeps. One that `may_change` places is watched."""

    function: Callable[..., object]
    args: tuple[object, ...]
    result: type = type(None)
    key: Key | None = None
    is_effect: bool = False
    may_change: bool = False


@dataclass(frozen=True, eq=False)
class Same:
    """A key for one object. What a function reads from it is watched, as a global is."""

    x: object

    def __hash__(self) -> int:
        return id(self.x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.x is self.x


def has_extras(x: object) -> bool:
    """Whether it is a value that may hold more than `==` compares, as a subclass of `str` does.

    Many a named tuple has room for attributes, so only one that has some counts.
    """
    cls = type(x)
    if issubclass(cls, (*PLAIN, frozenset)):
        return bool(cls.__dictoffset__ or getattr(cls, "__slots__", None))
    if issubclass(cls, tuple | OrderedDict):
        return bool(cls.__dictoffset__ and vars(x))
    return issubclass(cls, np.dtype) and bool(x.metadata)  # type: ignore[attr-defined]


def exact(x: object) -> tuple[type, Hashable]:
    """A key that tells apart what `==` does not: 1, 1.0 and True, or 0.0 and -0.0."""
    if has_extras(x):
        return type(x), Same(x)
    if isinstance(x, tuple | frozenset):
        return type(x), tuple(map(exact, x))
    if isinstance(x, float | complex) or (
        isinstance(x, np.generic) and dtypes.kind(x.dtype) in "fc"
    ):
        return type(x), constant_text(x.item() if isinstance(x, np.generic) else x)
    return type(x), (x.start, x.stop, x.step) if isinstance(x, range) else x


def fingerprint(x: object) -> Hashable:
    """As `exact`, but any other object goes by its id, so that none of its code is run."""
    if isinstance(x, tuple):
        return type(x), *map(fingerprint, x)
    if type(x) is slice:
        return slice, fingerprint((x.start, x.stop, x.step))
    is_value = isinstance(x, (*PLAIN, range, np.dtype)) and not isinstance(x, np.void)
    return exact(x) if is_value else id(x)


def _require_value(x: object, key: Hashable) -> None:
    if exact(x) != key:
        raise Stale


def _require_same(x: object, y: object) -> None:
    if x is not y:
        raise Stale


def _error_of(raised: Raised) -> tuple[type, str]:
    return type(raised.error), str(raised.error)


class Tape:
    def __init__(self, arguments: Sequence[Any] = ()) -> None:
        self.values = list(arguments)
        self._given = len(self.values)
        self._steps: list[_Step] = []
        self._known: dict[Hashable, Slot] = {}
        self._fixed: set[Slot] = set()
        # The arguments and reads that each slot comes from.
        self._origins = [frozenset({Slot(n)}) for n in range(self._given)]
        # For each read, what stands for it from one trace to the next.
        self._causes: dict[Slot, Hashable] = {}
        # The graph's scalar inputs, by the slot that gives each its value.
        self.feeds: dict[Slot, Value] = {}
        self.has_effects = self.may_change = False

    # Recording

    def record(self, function: Callable[..., object], *args: object) -> Slot:
        """For a pure function."""
        key = function, fingerprint(args)
        if key not in self._known:
            result = self._attempt(function, args)
            origins = (self._origins[arg.number] for arg in args if type(arg) is Slot)
            step = _Step(function, args, type(result))
            self._known[key] = self._append(step, result, frozenset().union(*origins))
        return self._known[key]

    def _attempt(self, function: Callable[..., object], args: Sequence[object]) -> object:
        try:
            return function(*_fill(args, self.values))
        except Exception:
            # The trace may survive the error, and then holds only for values that raise it.
            for slot in (arg for arg in args if type(arg) is Slot):
                self.fix(slot)
            raise

    def _append(self, step: _Step, value: object, origins: frozenset[Slot]) -> Slot:
        self._steps.append(step)
        self.values.append(value)
        self._origins.append(origins)
        return Slot(len(self.values) - 1)

    def read(
        self,
        journal: Journal,
        cause: Hashable,
        function: Callable[..., object],
        args: tuple[object, ...],
        key: Key | None = None,
    ) -> Slot:
        """For a function with no effects, whose result may change from call to call."""
        known = journal.epoch, key or function, fingerprint(args)
        if known not in self._known:
            step = _Step(function, args, key=key)
            self._known[known] = self._source(step, _take(step, self.values, journal), cause)
        return self._unless_raised(self._known[known])

    def has_performed(self, journal: Journal) -> bool:
        """Whether an earlier path through the function has recorded the next effect."""
        return journal.epoch in self._known

    def perform(
        self,
        journal: Journal,
        cause: Hashable,
        function: Callable[..., object],
        args: tuple[object, ...],
        key: Key,
        observe: Observe | None = None,
    ) -> Slot:
        """For a function with effects. Give `observe` unless it is known to keep to itself."""
        epoch = journal.epoch
        step = _Step(function, args, key=key, is_effect=True, may_change=bool(observe))
        result = _take(step, self.values, journal, observe)
        if epoch not in self._known:
            self._known[epoch] = self._source(step, result, cause)
            self.has_effects, self.may_change = True, self.may_change or step.may_change
        return self._unless_raised(self._known[epoch])

    def _source(self, step: _Step, result: object, cause: Hashable) -> Slot:
        slot = Slot(len(self.values))
        self._causes[slot] = cause
        return self._append(step._replace(result=type(result)), result, frozenset({slot}))

    def _unless_raised(self, slot: Slot) -> Slot:
        if type(self.values[slot.number]) is Raised:
            self.fix(self.record(_error_of, slot))
        unwrap(self.values[slot.number])
        return slot

    def fix(self, slot: Slot) -> Any:
        """The value in a slot. The trace then holds only for calls that give it again."""
        return self._guard(slot, _require_value, exact(self.values[slot.number]))

    def pin(self, slot: Slot) -> Any:
        """The same, for calls that give that very object."""
        return self._guard(slot, _require_same, self.values[slot.number])

    def _guard(self, slot: Slot, require: Callable[..., None], expected: object) -> object:
        if slot not in self._fixed:
            self._fixed.add(slot)
            self._append(_Step(require, (slot, expected)), None, frozenset())
        return self.values[slot.number]

    def is_fixed(self, slot: Slot) -> bool:
        return slot in self._fixed or self._origins[slot.number] <= self._fixed

    def fixed_as(self, x: object) -> list[Slot]:
        """The slots that have given the function this very object, for want of a stand-in."""
        return [slot for slot in self._fixed if self.values[slot.number] is x]

    def causes(self, slot: Slot) -> frozenset[object]:
        """What must be frozen for its value to be fixed from the start."""
        return frozenset(self._causes.get(x, x) for x in self._origins[slot.number])

    def feed(self, slot: Slot, dtype: np.dtype) -> Value:
        return self.feeds.setdefault(self.record(np.array, slot, dtype), Value((), dtype))

    @property
    def fixed_feeds(self) -> int:
        """How many of the graph's inputs have become constants since they were made."""
        return sum(map(self.is_fixed, self.feeds))

    @property
    def needed(self) -> set[Slot]:
        """The arguments and reads whose values the trace depends on."""
        return {origin for slot in self._fixed for origin in self._origins[slot.number]}

    @property
    def has_reads(self) -> bool:
        return bool(self._causes)

    @property
    def pins(self) -> bool:
        return any(step.function is _require_same for step in self._steps)

    def is_like(self, other: "Tape") -> bool:
        """Whether it has the same steps. No closure is like another."""
        own, others = ([(x.function, fingerprint(x.args)) for x in t._steps] for t in (self, other))
        return own == others and list(self.feeds) == list(other.feeds)

    # Replaying

    def replay(
        self, arguments: Sequence[object], journal: Journal, observe: Observe | None = None
    ) -> list[object] | None:
        """Every slot's value for a new call, or None if that call needs a trace of its own.

        That trace raises any error again, from the user's own line.
        """
        if journal.is_empty and not self.has_effects:
            if not isinstance(found := self.quickly(*arguments), Missed):
                return found
            self.transcribe(found.values, journal)  # A read may warn, and must do so once.
            return None
        values, changes = list(arguments), len(journal.changes)
        for step in self._steps:
            values.append(_take(step, values, journal, observe))
            if type(values[-1]) is not step.result or len(journal.changes) > changes:
                return None
        return values

    @cached_property
    def quickly(self) -> Callable[..., list[object] | Missed]:
        """The same, for a call's first replay, if no step `may_change` a place."""
        script, names = Script(), [f"v{n}" for n in range(len(self.values))]
        lines = [f" {line}" for line in self._lines(script, names)]
        return script.function(
            ", ".join(names[: self._given]),
            [
                "try:",
                *lines,
                f" return [{', '.join(names)}]",
                "except Exception as error:",
                f" return {script.name(_missed)}(locals())",
            ],
        )

    def _lines(self, script: Script, names: Sequence[str]) -> Iterator[str]:
        for name, (function, args, result, *_) in zip(
            names[self._given :], self._steps, strict=True
        ):
            given = [names[x.number] if type(x) is Slot else script.name(x) for x in args]
            callee = partial(attempt, function) if result is Raised else function
            yield f"{name} = {script.name(callee)}({', '.join(given)})"
            yield f"if type({name}) is not {script.name(result)}: raise {script.name(Stale)}"

    def transcribe(self, values: Sequence[object], journal: Journal) -> None:
        """Tells a new journal what the quick replay did, as far as that got."""
        for step, result in zip(self._steps, values[self._given :], strict=False):
            if step.key:
                _take(step._replace(function=lambda *_, x=result: unwrap(x)), values, journal)


def _missed(variables: dict[str, Any]) -> Missed:
    error = variables.pop("error")
    values = [variables[f"v{n}"] for n in range(len(variables))]
    return Missed(values if type(error) is Stale else [*values, Raised(error)])


def _take(
    step: _Step, values: Sequence[object], journal: Journal, observe: Observe | None = None
) -> object:
    args = _fill(step.args, values)
    if step.key is None:
        return attempt(step.function, *args)
    call: Callable[[], object] = partial(step.function, *args)
    if journal.is_dry and type(step.function) is Silent:
        call = partial(type(None))
    if step.is_effect:
        return journal.perform(step.key, call, observe if step.may_change else None)
    return journal.read((step.key, fingerprint(tuple(args))), call)


def _fill(args: Sequence[object], values: Sequence[object]) -> list[object]:
    return [values[arg.number] if type(arg) is Slot else arg for arg in args]
