"""Where the user's code last changed each variable, attribute and container, for messages."""

import types
from typing import Any

from nbx.errors import Location, user_location

# A method that these also have changes nothing.
_READERS = frozenset({*dir(tuple), *dir(frozenset), *dir(types.MappingProxyType)})


class Lines:
    """Keys are those of places: an attribute's name, `(key,)` for an item, None for a container."""

    def __init__(self) -> None:
        self._lines: dict[tuple[int, Any], Location | None] = {}

    def saw_store(self, owner: Any, name: str) -> None:
        """A variable's owner is None."""
        self._lines[id(owner), name] = user_location()

    def saw_item_store(self, container: Any, key: Any) -> None:
        self._lines[id(container), None] = line = user_location()
        if type(key) in (int, str):
            self._lines[id(container), (key,)] = line

    def saw_method(self, container: Any, name: str) -> None:
        if name not in _READERS:
            self._lines[id(container), None] = user_location()

    def find(self, owner: Any, key: Any) -> Location | None:
        return self._lines.get((id(owner), key)) or self._lines.get((id(owner), None))
