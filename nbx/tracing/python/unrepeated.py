"""Warnings of changes to Python's values that a trace makes once, and its program never.

A count of steps looks just like a count of traces, so such a change is not repeated or refused.
"""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

from nbx.errors import Location, SideEffectWarning, user_location
from nbx.tracing.python.places import PLAIN, Items, Place
from nbx.tracing.tape import exact

STALE = "only while it is traced, so this call and later ones leave it as it is"
UNEVEN = "under a test of traced data, so the change does not follow the data"

# Where Python notes the warnings that it has shown.
_shown: dict[Any, Any] = {}


def _plain_part(x: Any) -> Hashable:
    if type(x) is Items:
        return tuple(map(_plain_part, x))
    return exact(x) if isinstance(x, PLAIN) else None


def is_cache(place: Place) -> bool:
    """Whether it is a dict or a set that has gained entries."""
    is_whole = place.key is None and isinstance(place.owner, dict | set)
    return is_whole and len(place.get()) > len(place.first)


def effect(place: Place) -> Hashable:
    """What a changed place has come to, arrays aside. None if that needs no repeating."""
    if is_cache(place):
        return None
    return part if (part := _plain_part(place.get())) != _plain_part(place.first) else None


def warn(names: Mapping[Location | None, str], how: str) -> None:
    """`names` has what is changed at each line."""
    for line, name in names.items():
        message = (
            f"a compiled function changes `{name}` {how}; change it outside the function, "
            "or keep it in an array, such as np.zeros((), int) for a count"
        )
        file, number = line or user_location() or (name, 0)
        warnings.warn_explicit(message, SideEffectWarning, file, number, registry=_shown)


class Unrepeated:
    """Warns when a trace is run for the second time, which is when the first change is missed."""

    def __init__(self, names: Mapping[Location | None, str]) -> None:
        self.pending, self._has_run = names, False

    def note_run(self) -> None:
        if self._has_run and self.pending:
            names, self.pending = self.pending, {}
            warn(names, STALE)
        self._has_run = True
