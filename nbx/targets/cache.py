"""Compiled kernels, shared among all programs whose loop IR reads the same."""

import functools
import os
import threading
from collections.abc import Callable, Hashable
from typing import Concatenate

from nbx.internals.typing import P, T
from nbx.ir.loops import Buffer, Kernel
from nbx.ir.printer import listing
from nbx.targets import progress

# Programs hold the kernels that they use, so this bounds only those that none does.
_MOST_KEPT = 256

compiling = threading.RLock()

# A child forked in the middle of a compile would inherit LLVM half way through it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )


def by_content(
    build: Callable[Concatenate[Kernel, str, P], T],
    size_class: Callable[[Buffer], int] | None = None,
) -> Callable[Concatenate[Kernel, P], T]:
    """Cache `build(kernel, symbol, *args)` on the kernel's text, and supply its symbol."""
    built: dict[Hashable, T] = {}

    @functools.wraps(build)
    def cached(kernel: Kernel, /, *args: P.args, **kwargs: P.kwargs) -> T:
        symbol = listing(kernel, size_class).symbol
        key = (symbol, *args, *kwargs.items())
        progress.next_kernel()
        with compiling:
            found = built.pop(key) if key in built else build(kernel, symbol, *args, **kwargs)
            built[key] = found
            if len(built) > _MOST_KEPT:
                del built[next(iter(built))]
            return found

    return cached
