"""`disable_jit`, for a debugger."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_by_default = os.environ.get("NBX_DISABLE_JIT", "").lower() not in ("", "0", "false", "no", "off")
_disabled = ContextVar("nbx_disabled", default=_by_default)

is_disabled = _disabled.get


@contextmanager
def disable_jit(disable: bool = True) -> Iterator[None]:
    """Within it, `jit`, `vmap` and control flow run as plain Python on real arrays.

    Derivatives and kernels have no such form, and are still compiled.
    """
    token = _disabled.set(bool(disable))
    try:
        yield
    finally:
        _disabled.reset(token)
