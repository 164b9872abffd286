"""Places outside a function that hold Python values, and the guard that tells when one changes."""

import collections
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.tracing.scripts import Script
from nbx.tracing.tape import PLAIN, exact
from nbx.tracing.views import host_arrays

MISSING = object()


def is_same(x: object, y: object) -> bool:
    return x is y or (isinstance(x, PLAIN) and type(x) is type(y) and exact(x) == exact(y))


def _base_of(container: object) -> Any:
    """Its methods run none of a subclass's code."""
    bases = collections.OrderedDict, dict, list, set, collections.deque
    return next(base for base in bases if isinstance(container, base))


class Items(tuple[object, ...]):
    """The contents of a list, dict or set at one time. A dict's values follow all its keys."""

    @staticmethod
    def of(container: Any) -> "Items":
        cls = type(container) if type(container) in (list, dict) else _base_of(container)
        if issubclass(cls, dict):
            return Items((*cls.keys(container), *cls.values(container)))
        return Items(cls.__iter__(container))

    def restore(self, container: Any) -> None:
        cls, half = _base_of(container), len(self) // 2
        if cls is list:
            list.__setitem__(container, slice(None), self)
        elif issubclass(cls, dict):
            if not is_unchanged(Items(cls.keys(container)), self[:half]):
                cls.clear(container)
            for key, value in zip(self[:half], self[half:], strict=True):
                cls.__setitem__(container, key, value)
        else:
            cls.clear(container)
            (cls.update if cls is set else cls.extend)(container, self)


def is_unchanged(now: object, before: Any) -> bool:
    if type(now) is Items:
        return len(now) == len(before) and (
            all(map(operator.is_, now, before)) or all(map(is_same, now, before))
        )
    return is_same(now, before)


Saved = tuple[Any] | None
"""What a place holds at some point of a trace. None if the function has not touched it."""


@dataclass(eq=False)
class Place:
    """A global, a closure's cell or an attribute, or all the items of a container.

    It held `first` when the call began, and the function sees `initial` for that. The two differ
    for a variable: a place whose value the prologue reads, so that it may change between calls.
    `hint` stands for the place from one trace to the next.
    """

    owner: object
    name: str
    hint: Hashable
    get: Callable[[], Any]
    put: Callable[[Any], None]
    first: Any
    initial: Any = field(init=False)
    is_read: bool = False
    is_stored: bool = False
    # For a container, the numbers of the items that are variables.
    variables: Sequence[int] = ()
    # The dict that has it, and its key there, for a quicker check than a call of `get`.
    entry: tuple[dict[str, object], str] | None = None

    def __post_init__(self) -> None:
        self.initial = self.first

    @property
    def is_container(self) -> bool:
        return type(self.first) is Items

    @property
    def is_variable(self) -> bool:
        return self.initial is not self.first

    @property
    def value(self) -> Any:
        is_given = self.is_variable and not (self.is_stored or self.is_container)
        return self.initial if is_given else self.get()

    def set(self, x: object) -> None:
        self.is_stored = True
        self.put(x)

    def save(self) -> Saved:
        if not self.is_container:
            return (self.get(),) if self.is_stored else None
        return None if is_unchanged(now := self.get(), self.initial) else (now,)

    def restore(self, saved: Saved) -> None:
        if self.is_container:
            if not is_unchanged(self.get(), items := saved[0] if saved else self.initial):
                self.put(items)
        elif saved or self.is_stored:
            self.put(saved[0] if saved else self.first)
            self.is_stored = bool(saved)

    def reset(self) -> None:
        """As it was before the trace."""
        if self.is_container:
            self.initial = self.first
        self.restore(None)

    def check(self) -> tuple[Callable[[], object], object]:
        """A function, and what it gives for as long as the trace holds."""
        if not self.variables:
            return self.get, self.first
        get, variables = self.get, set(self.variables)

        def rest(items: Items) -> Items:
            return Items(None if n in variables else x for n, x in enumerate(items))

        return lambda: rest(get()), rest(self.first)


class Guard:
    """Tells whether what a finished trace took as constant is still the same."""

    def __init__(
        self,
        headers: Sequence[Callable[[], bool]],
        places: Sequence[Place],
        contents: Sequence[tuple[np.ndarray, np.ndarray]],
    ) -> None:
        self._headers, self._places, self._contents = headers, places, contents
        self._pairs = [place.check() for place in places]

    def __call__(self) -> bool:
        # These come first: after a `resize`, the views that the trace holds are of freed memory.
        for holds in self._headers:
            if not holds():
                return False
        for get, before in self._pairs:
            if (now := get()) is not before and not is_unchanged(now, before):
                return False
        return not self._contents or all(host_arrays.same_bits(*pair) for pair in self._contents)

    def failures(self, script: Script) -> Iterator[str]:
        """The same, as tests in a script. While it holds, none is true or raises `KeyError`."""
        yield from (f"not {script.name(holds)}()" for holds in self._headers)
        for place, (get, before) in zip(self._places, self._pairs, strict=True):
            now, old = f"{script.name(get)}()", script.name(before)
            test = f"(now := {now}) is not {old} and not {script.name(is_unchanged)}(now, {old})"
            if place.entry and type(place.entry[0]) is dict:
                space, key = map(script.name, place.entry)
                differs = (
                    f"{key} in {space}" if before is MISSING else f"{space}[{key}] is not {old}"
                )
                test = f"{differs} and {test}"
            yield test
        for pair in self._contents:
            yield f"not {script.name(host_arrays.same_bits)}(*{script.name(pair)})"

    def changed(self) -> list[Place]:
        pairs = zip(self._places, self._pairs, strict=True)
        return [place for place, (get, before) in pairs if not is_unchanged(get(), before)]

    def complaint(self) -> str:
        """Why it does not."""
        if not all(holds() for holds in self._headers):
            return "an outside array has changed its shape, strides, dtype, flags or memory"
        if changed := self.changed():
            return f"`{changed[0].name}` has changed"
        return "an outside array that steers it has changed"
