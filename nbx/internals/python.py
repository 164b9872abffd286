"""What nbx knows of CPython beyond its manual."""

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

FIRST_FIELD, FIRST_ITEM = object.__basicsize__, tuple.__basicsize__
"""In bytes: where an object's own fields start, and a tuple's items. Its length is its first."""

raw_environment = vars(os.environ)["_data"]
"""By `os.environ.encodekey`. `os.environ.get` raises and catches two errors to find nothing."""


def renew_property_locks() -> None:
    """Before Python 3.12, a `cached_property` has one lock for all instances of its class."""
    modules = [module for name, module in sys.modules.items() if name.startswith("nbx.")]
    classes = {x for module in modules for x in vars(module).values() if isinstance(x, type)}
    for member in (x for cls in classes for x in vars(cls).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()


Diversion = Callable[[warnings.WarningMessage], bool]
"""Whether it has taken a warning, which is then not shown."""

_diversion: ContextVar[tuple[Diversion, object] | None] = ContextVar("nbx_diversion", default=None)
_warnings = vars(warnings)
_show_warning = _warnings["_showwarnmsg"]


def _divert_or_show(warning: warnings.WarningMessage) -> None:
    divert, receiver = _diversion.get() or (None, None)
    if not (divert and receiver is _warnings["_showwarnmsg_impl"] and divert(warning)):
        _show_warning(warning)


@contextmanager
def diverted_warnings(divert: Diversion) -> Iterator[None]:
    """Those of this thread that pass the filters, unless code within the block records them.

    The hook stays for good. Unlike `showwarning`, it is not one that `catch_warnings` replaces.
    """
    _warnings["_showwarnmsg"] = _divert_or_show
    token = _diversion.set((divert, _warnings["_showwarnmsg_impl"]))
    try:
        yield
    finally:
        _diversion.reset(token)
