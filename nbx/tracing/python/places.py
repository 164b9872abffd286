"""Places that a trace has read, and the guard that tells when one has changed."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbx.tracing.tape import exact
from nbx.tracing.views import host_arrays

MISSING = object()
PLAIN = (int, float, complex, str, bytes, np.generic, type(None))


@dataclass(eq=False)
class Place:
    """A global, a closure's cell, an attribute or an item, and what it held when first read."""

    owner: Any
    key: Any
    name: str
    get: Callable[[], Any]
    put: Callable[[Any], None]
    first: Any
    # Whether the value went anywhere but back into the place, as a counter's does not.
    is_used: bool = False


def _is_same(x: Any, y: Any) -> bool:
    return x is y or (isinstance(x, PLAIN) and type(x) is type(y) and exact(x) == exact(y))


class Items(tuple[Any, ...]):
    """The contents of a list, dict or set at one time."""

    @staticmethod
    def of(container: Any) -> "Items":
        return Items(
            (*container, *container.values()) if isinstance(container, dict) else container
        )

    def restore(self, container: Any) -> None:
        half = len(self) // 2
        container.clear()
        if isinstance(container, dict):
            for key, value in zip(self[:half], self[half:], strict=True):
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(self)


def is_unchanged(now: Any, before: Any) -> bool:
    if type(now) is Items:
        return len(now) == len(before) and (
            all(map(operator.is_, now, before)) or all(map(_is_same, now, before))
        )
    return _is_same(now, before)


class Guard:
    """Tells whether a finished trace still holds.

    If the function itself changed places that it goes on to use, it never does: each call traces.
    """

    def __init__(
        self,
        headers: list[Callable[[], bool]],
        kept: list[Place],
        contents: list[tuple[np.ndarray, np.ndarray]],
        mutated: list[Place],
    ) -> None:
        self._headers, self._kept, self._contents, self._mutated = headers, kept, contents, mutated
        self._pairs = [(place.get, place.first) for place in kept]

    def __call__(self) -> bool:
        # These come first: after a `resize`, the views that the trace holds are of freed memory.
        for holds in self._headers:
            if not holds():
                return False
        for get, before in self._pairs:
            if (now := get()) is not before and not is_unchanged(now, before):
                return False
        if self._contents and not all(host_arrays.same_bits(*pair) for pair in self._contents):
            return False
        return not self._mutated

    def undo(self) -> None:
        """For a trace that is not run: takes back what the next one will do again."""
        for place in reversed(self._mutated):
            place.put(place.first)

    def complaint(self) -> str:
        """Why it does not."""
        if self._mutated:
            return f"the function changes `{self._mutated[0].name}`, and also reads it"
        if not all(holds() for holds in self._headers):
            return "an outside array has changed its shape, strides, dtype, flags or memory"
        changed = (p.name for p in self._kept if not is_unchanged(p.get(), p.first))
        name = next(changed, None)
        return f"`{name}` has changed" if name else "an outside array that steers it has changed"
