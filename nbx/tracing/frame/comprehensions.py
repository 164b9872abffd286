"""Generator expressions. One that goes straight to `sum` or the like is run as a plain loop."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NoReturn

from nbx.internals.typing import Function
from nbx.tracing.frame import heap, truth


class Comprehension(Iterator[object]):
    """`run` gives each item to a consumer, and tells whether that stopped it."""

    def __init__(self, start: Callable[[], Iterator[object]], run: Function) -> None:
        self._start, self._run = start, run

    def __nbx_type__(self) -> Iterator[object]:
        return (x for x in "")

    def __reduce_ex__(self, _: object) -> NoReturn:
        raise TypeError("cannot pickle 'generator' object")

    @cached_property
    def _generator(self) -> Iterator[object]:
        return self._start()

    def __next__(self) -> object:
        return next(self._generator)

    def __getattr__(self, name: str) -> object:
        return getattr(self._generator if name in ("send", "throw", "close") else object(), name)

    @property
    def is_new(self) -> bool:
        return "_generator" not in vars(self)

    def feed(self, consumer: Consumer) -> object:
        self._generator = iter(())
        return self._run(consumer)


class Consumer(heap.Walked):
    """Called as `consumer @ item`. `step` gives its next state, and whether to stop."""

    def __init__(self, step: Callable[..., tuple[object, object]], state: object = None) -> None:
        self.step, self.state = step, state

    def __matmul__(self, item: object) -> object:
        self.state, stop = self.step(self.state, item)
        return stop


def _folded(items: Comprehension, function: Callable[[Any, object], object], start: object) -> Any:
    items.feed(consumer := Consumer(lambda state, x: (function(state, x), False), start))
    return consumer.state


def _add(state: tuple[object, object], x: object, operation: Function) -> tuple[object, object]:
    """From Python 3.12, `sum` makes up for the rounding of its own floats."""
    total, error = state
    new = operation(operator.add, (total, x))
    if sys.version_info >= (3, 12) and type(total) is type(x) is type(error) is float:
        error += (total - new) + x if abs(total) >= abs(x) else (x - new) + total
    return new, error


def _append(items: list[object], x: object) -> list[object]:
    items.append(x)
    return items


def consume(
    callee: object,
    items: Comprehension,
    rest: tuple[object, ...],
    call: Function,
    operation: Function,
) -> object:
    """`callee(items, *rest)`, or NotImplemented. `call` and `operation` are the hooks for those."""
    if callee is sum:
        total, error = _folded(items, lambda s, x: _add(s, x, operation), (*(rest or [0]), 0.0))
        is_lost = type(error) is float and error and abs(error) < float("inf")
        return total + error if is_lost else total
    if rest:
        return NotImplemented
    if callee is any:
        return items.feed(Consumer(lambda _, x: (None, x)))
    if callee is all:
        return truth.negation(items.feed(Consumer(lambda _, x: (None, truth.negation(x)))))
    if callee is list or callee is tuple:
        return callee(_folded(items, _append, []))
    if callee is min or callee is max:
        found = _folded(items, lambda best, x: (call(callee, *best, x),) if best else (x,), ())
        return found[0] if found else callee(found)
    return NotImplemented
