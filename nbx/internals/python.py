"""What nbx knows of CPython beyond its manual."""

import os
import sys
import threading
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
