"""A warning that a library gives during a trace is held back, for the program to give on each call.

`warnings.catch_warnings` would take those of other threads too.
"""

import itertools
import operator
import re
import sys
import types
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple

from nbx.errors import is_users
from nbx.internals import python
from nbx.internals.typing import Function
from nbx.tracing import tape
from nbx.tracing.journal import Journal, Key, once
from nbx.tracing.python import sinks
from nbx.tracing.python.blueprints import Deferred
from nbx.tracing.python.text import Snapshot
from nbx.tracing.trace import current, is_tracing


class Caution(NamedTuple):
    """A warning, and the line that it names. `from_line` makes a call as that line would."""

    text: str
    category: type[Warning]
    module: str
    line: int
    from_line: Function

    @staticmethod
    def at(frame: types.FrameType, text: str, category: type[Warning]) -> "Caution":
        module, call = frame.f_globals.get("__name__", ""), sinks.from_line(operator.call, frame)
        return Caution(text, category, module, frame.f_lineno, call)

    @staticmethod
    def here(text: str, category: type[Warning]) -> "Caution":
        return Caution.at(next(filter(is_users, _frames()), sys._getframe(1)), text, category)

    @property
    def action(self) -> str:
        """What the filters now do with it."""
        for each in tuple(warnings.filters):
            action, message, base, where, line = each
            if each is _FILTER or not issubclass(self.category, base) or line not in (0, self.line):
                continue
            if _matches(message, self.text) and _matches(where, self.module):
                return action
        return "default"

    def is_left_out(self) -> bool:
        """Whether the filters ignore it. If so, the trace holds only while they do."""
        if is_ignored := self.action == "ignore":
            facts: tuple[object, ...] = self[:4]
            current().recording.outside.watch(facts, lambda: self.action == "ignore")
        return is_ignored


def _frames() -> Iterator[types.FrameType]:
    frame: types.FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _is_wanted(text: str) -> bool:
    """Compiled code gives no floating-point warnings, and the tape's steps give their own again."""
    if not is_tracing() or " encountered in " in text:
        return False
    inner = itertools.takewhile(lambda frame: not is_users(frame), _frames())
    return all(frame.f_globals is not vars(tape) for frame in inner)


# It lets through what the caller's filters would stop, since a later call may have others.
_FILTER = ("always", types.SimpleNamespace(match=_is_wanted, pattern="(?!)"), Warning, None, 0)


@contextmanager
def tracing() -> Iterator[None]:
    filters: list[object] = warnings.filters  # type: ignore[assignment]
    filters.insert(0, _FILTER)
    try:
        with python.diverted_warnings(_defer):
            yield
    finally:
        with suppress(ValueError):
            filters.remove(_FILTER)


@contextmanager
def replaying(journal: Journal) -> Iterator[None]:
    """For plain Python, which must not repeat those that the program has given."""

    def skip(warning: warnings.WarningMessage) -> bool:
        if was_given := journal.has(key := _key(warning)):
            journal.perform(key, list)
        return was_given

    with python.diverted_warnings(skip):
        yield


def journalled() -> AbstractContextManager[None]:
    """For a running program, which may be run again for the same call."""

    def is_repeat(warning: warnings.WarningMessage) -> bool:
        new: list[object] = []
        once(_key(warning), lambda: new.append(warning))
        return not new

    return python.diverted_warnings(is_repeat)


def _key(warning: warnings.WarningMessage) -> Key:
    return Key("warnings", str(warning.message))


def _defer(warning: warnings.WarningMessage) -> bool:
    text, category = str(warning.message), warning.category
    if not (_is_wanted(text) and (frame := _blamed(warning))):
        return False
    if not Caution.at(frame, text, category).is_left_out():
        taken = Snapshot()
        call = taken.call(sinks.from_line(warnings.warn, frame), (text, category), {})
        sinks.emit(_key(warning), Deferred(taken.blueprint(call), taken.leaves))
    return True


def _blamed(warning: warnings.WarningMessage) -> types.FrameType | None:
    """The frame that it names. One of nbx's stands where the user's would."""
    place = warning.filename, warning.lineno
    for frame in _frames():
        is_own = frame.f_globals.get("__name__", "").startswith("nbx.")
        if is_users(frame) or (not is_own and (frame.f_code.co_filename, frame.f_lineno) == place):
            return frame
    return None


def _matches(pattern: re.Pattern[str] | str | None, text: str) -> bool:
    """Python's own filters have plain text in the place of a pattern."""
    return bool(pattern.match(text)) if isinstance(pattern, re.Pattern) else pattern in (None, text)
