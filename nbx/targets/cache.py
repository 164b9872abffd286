"""Compiled kernels, shared among all programs whose loop IR reads the same."""

import functools
import os
import threading
from collections.abc import Callable, Hashable
from typing import Concatenate, ParamSpec, TypeVar

from nbx.ir.loops import Kernel
from nbx.ir.printer import listing

P = ParamSpec("P")
T = TypeVar("T")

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
) -> Callable[Concatenate[Kernel, P], T]:
    """Cache `build(kernel, symbol, *args)` on the kernel's text, and supply its symbol."""
    built: dict[Hashable, T] = {}

    @functools.wraps(build)
    def cached(kernel: Kernel, /, *args: P.args, **kwargs: P.kwargs) -> T:
        symbol = listing(kernel).symbol
        key = (symbol, *args, *kwargs.items())
        with compiling:
            if key not in built:
                built[key] = build(kernel, symbol, *args, **kwargs)
            return built[key]

    return cached
