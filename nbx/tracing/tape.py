"""Arithmetic on scalar arguments, which is replayed in Python before each call.

So a new value needs no new trace, and scalars follow exactly Python's and NumPy's rules.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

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
    if isinstance(x, float | complex | np.inexact):
        return type(x), constant_text(x.item() if isinstance(x, np.generic) else x)
    return type(x), x


class Tape:
    def __init__(self) -> None:
        self.values: list[Any] = []
        self._steps: list[_Step] = []
        self._fixed: dict[Slot, Hashable] = {}
        # The graph's scalar inputs, and where each gets its value.
        self.feeds: dict[Value, Slot] = {}

    def argument(self, value: Any) -> Slot:
        assert not self._steps
        return self._append(value)

    def record(self, function: Callable[..., Any], *args: Any) -> Slot:
        result = function(*_fill(args, self.values))
        self._steps.append(_Step(function, args, type(result)))
        return self._append(result)

    def _append(self, value: Any) -> Slot:
        self.values.append(value)
        return Slot(len(self.values) - 1)

    def fix(self, slot: Slot) -> Any:
        """The value in a slot. The trace then holds only for calls that give it again."""
        self._fixed[slot] = exact(self.values[slot.number])
        return self.values[slot.number]

    def feed(self, slot: Slot, dtype: np.dtype) -> Value:
        value = Value((), dtype)
        self.feeds[value] = self.record(np.array, slot, dtype)
        return value

    def replay(self, arguments: Sequence[Any]) -> list[Any] | None:
        """Every slot's value for a new call, or None if that call needs a trace of its own."""
        values = list(arguments)
        for function, args, result in self._steps:
            try:
                values.append(function(*_fill(args, values)))
            except (ArithmeticError, ValueError):
                return None  # A new trace raises it again, from the user's own line.
            if type(values[-1]) is not result:
                return None
        if any(exact(values[slot.number]) != key for slot, key in self._fixed.items()):
            return None
        return values


def _fill(args: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    return [values[arg.number] if type(arg) is Slot else arg for arg in args]
