"""Runs a call as plain Python, which is slow, but right where no program would be."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from nbx.internals.typing import Args, Function, Keywords
from nbx.tracing import trees
from nbx.tracing.journal import Journal
from nbx.tracing.python import replaying
from nbx.tracing.python.outside import Hints
from nbx.tracing.unwinding import Fallback
from nbx.transforms.arguments import ShapeDtypeStruct
from nbx.transforms.wrapper import Wrapper


def _innermost(function: Function) -> Function:
    """Without any `jit` round it."""
    return (
        _innermost(function._fun)
        if isinstance(function, Wrapper) and hasattr(function, "_resumed")
        else function
    )


def has_plain_form(function: Function) -> bool:
    return not isinstance(function := _innermost(function), Wrapper) or hasattr(
        function, "_plainly"
    )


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


def call(function: Function, /, *args: object, **keywords: object) -> Any:
    """A derivative or a block kernel has no plain form, and is compiled on its own."""
    if has_plain_form(function):
        function = _innermost(function)
        function = function._plainly if isinstance(function, Wrapper) else function  # type: ignore[attr-defined]
    return replaying.call(function, *args, **keywords)


def run(
    function: Function,
    args: Args,
    keywords: Keywords,
    fallback: Fallback,
    journal: Journal,
    hints: Hints,
) -> object:
    """A call that raises leaves its arrays as they were, as a compiled one does."""
    leaves = trees.flatten((args, keywords))[0]
    if ShapeDtypeStruct in map(type, leaves):
        raise fallback.refusal()
    saved = [(x, x.copy()) for x in leaves if type(x) is np.ndarray and x.flags.writeable]
    try:
        return replaying.run(lambda: _run(function, args, keywords, fallback), journal, hints)
    except Exception:
        for array, old in saved:
            if array.shape == old.shape:
                array[...] = old
        raise


def _run(function: Function, args: Args, keywords: Keywords, fallback: Fallback) -> object:
    if has_plain_form(function):
        return call(function, *args, **keywords)
    inner = _innermost(function)
    if fallback.error and isinstance(inner, Wrapper) and (primal := inner._primal()):
        call(primal, *args, **keywords)  # For the error that Python would raise.
    raise fallback.refusal()
