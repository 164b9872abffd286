"""Arithmetic on scalar arguments, which is replayed in Python before each call.

So a new value needs no new trace, and scalars follow exactly Python's and NumPy's rules.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ir.printer import constant_text


class Slot(NamedTuple):
    number: int


class _Step(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    result: type


def exact(x: Any) -> tuple[type, Any]:
    """A key that tells apart what `==` does not: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(x, tuple | frozenset):
        return type(x), (tuple if isinstance(x, tuple) else frozenset)(map(exact, x))
    if isinstance(x, float | complex) or (
        isinstance(x, np.generic) and dtypes.kind(x.dtype) in "fc"
    ):
        return type(x), constant_text(x.item() if isinstance(x, np.generic) else x)
    return type(x), (x.start, x.stop, x.step) if isinstance(x, range) else x


class Tape:
    def __init__(self) -> None:
        self.values: list[Any] = []
        self._steps: list[_Step] = []
        self._known: dict[Hashable, Slot] = {}
        self._fixed: dict[Slot, Hashable] = {}
        # The arguments that each slot comes from.
        self.origins: list[frozenset[Slot]] = []
        # The graph's scalar inputs, by the slot that gives each its value.
        self.feeds: dict[Slot, Value] = {}

    def argument(self, value: Any) -> Slot:
        assert not self._steps
        return self._append(value, frozenset({Slot(len(self.values))}))

    def record(self, function: Callable[..., Any], *args: Any) -> Slot:
        key = function, exact(args)
        if key not in self._known:
            result = self._attempt(function, args)
            self._steps.append(_Step(function, args, type(result)))
            origins = (self.origins[arg.number] for arg in args if type(arg) is Slot)
            self._known[key] = self._append(result, frozenset().union(*origins))
        return self._known[key]

    def _attempt(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        try:
            return function(*_fill(args, self.values))
        except Exception:
            # The trace may survive the error, and then holds only for values that raise it.
            for slot in (arg for arg in args if type(arg) is Slot):
                self.fix(slot)
            raise

    def _append(self, value: Any, origins: frozenset[Slot]) -> Slot:
        self.values.append(value)
        self.origins.append(origins)
        return Slot(len(self.values) - 1)

    def fix(self, slot: Slot) -> Any:
        """The value in a slot. The trace then holds only for calls that give it again."""
        self._fixed[slot] = exact(self.values[slot.number])
        return self.values[slot.number]

    def is_fixed(self, slot: Slot) -> bool:
        return slot in self._fixed or self.origins[slot.number] <= self._fixed.keys()

    def feed(self, slot: Slot, dtype: np.dtype) -> Value:
        return self.feeds.setdefault(self.record(np.array, slot, dtype), Value((), dtype))

    @property
    def fixed_feeds(self) -> int:
        """How many of the graph's inputs have become constants since they were made."""
        return sum(map(self.is_fixed, self.feeds))

    @property
    def needed(self) -> set[Slot]:
        """The arguments whose values the trace depends on."""
        return {origin for slot in self._fixed for origin in self.origins[slot.number]}

    def replay(self, arguments: Sequence[Any]) -> list[Any] | None:
        """Every slot's value for a new call, or None if that call needs a trace of its own."""
        values = list(arguments)
        for function, args, result in self._steps:
            try:
                values.append(function(*_fill(args, values)))
            except (ArithmeticError, ValueError, IndexError):
                return None  # A new trace raises it again, from the user's own line.
            if type(values[-1]) is not result:
                return None
        for slot, key in self._fixed.items():
            if exact(values[slot.number]) != key:
                return None
        return values


def _fill(args: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    return [values[arg.number] if type(arg) is Slot else arg for arg in args]
