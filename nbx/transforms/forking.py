"""A forked child must not wait for a lock that another thread of its parent held."""

import os
import sys
import threading
from functools import cached_property

from llvmlite.binding import ffi

from nbx.targets.cache import compiling


def _enter_llvm() -> None:
    """Queries and finalizers call LLVM too, outside any compile. The order is that of a compile."""
    compiling.acquire()
    ffi.lib._lock.__enter__()


def _leave_llvm() -> None:
    ffi.lib._lock.__exit__()
    compiling.release()


def _renew_property_locks() -> None:
    """Before Python 3.12, a `cached_property` has one lock for all instances of its class."""
    modules = [module for name, module in sys.modules.items() if name.startswith("nbx.")]
    classes = {x for module in modules for x in vars(module).values() if isinstance(x, type)}
    for member in (x for cls in classes for x in vars(cls).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_enter_llvm, after_in_parent=_leave_llvm, after_in_child=_leave_llvm)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_property_locks)
