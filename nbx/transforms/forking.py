"""A forked child must not wait for a lock that another thread of its parent held."""

import os
import sys

from nbx.internals import llvmlite, python
from nbx.targets.cache import compiling


def _enter_llvm() -> None:
    """Queries and finalizers call LLVM too, outside any compile. The order is that of a compile."""
    compiling.acquire()
    llvmlite.lock.__enter__()


def _leave_llvm() -> None:
    llvmlite.lock.__exit__()
    compiling.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_enter_llvm, after_in_parent=_leave_llvm, after_in_child=_leave_llvm)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=python.renew_property_locks)
