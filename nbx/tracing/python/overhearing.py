"""A warning that a library gives during a trace is held back, for the program to give on each call.

`warnings.catch_warnings` would take those of other threads too.
"""

import itertools
import sys
import types
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from nbx.errors import is_users
from nbx.internals import python
from nbx.tracing import tape
from nbx.tracing.journal import Journal, Key
from nbx.tracing.python import sinks
from nbx.tracing.python.blueprints import Deferred
from nbx.tracing.python.text import Snapshot
from nbx.tracing.trace import current, is_tracing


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
    filters: Any = warnings.filters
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


def _key(warning: warnings.WarningMessage) -> Key:
    return Key("warnings", str(warning.message))


def _defer(warning: warnings.WarningMessage) -> bool:
    text, category = str(warning.message), warning.category
    if not (_is_wanted(text) and (frame := _blamed(warning))):
        return False
    facts: Any = text, category, frame.f_globals.get("__name__", ""), frame.f_lineno
    if _is_ignored(*facts):
        current().recording.outside.watch(("ignored", *facts), partial(_is_ignored, *facts))
    else:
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


def _is_ignored(text: str, category: type[Warning], module: str, line: int) -> bool:
    for each in tuple(warnings.filters):
        action, message, base, where, number = each
        if each is _FILTER or not issubclass(category, base) or number not in (0, line):
            continue
        if _matches(message, text) and _matches(where, module):
            return action == "ignore"
    return False


def _matches(pattern: Any, text: str) -> bool:
    """Python's own filters have plain text in the place of a pattern."""
    return pattern == text if type(pattern) is str else pattern is None or bool(pattern.match(text))
