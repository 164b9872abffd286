"""Runs one operation on device arrays, as a small jitted function."""

import functools
import operator
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import field
from typing import Any

from nbx.errors import UnsupportedError
from nbx.internals.lazy import dataclass
from nbx.internals.typing import Function
from nbx.targets.base import Target
from nbx.tracing import adoption
from nbx.tracing.trace import is_tracing

# These give the same function for the same name, so that it is traced only once.
attribute = functools.cache(operator.attrgetter)


@functools.cache
def method(name: str) -> Function:
    return lambda x, /, *args, **keywords: getattr(x, name)(*args, **keywords)


@dataclass
class Compiler:
    """Device arrays are results of `jit`, which comes after them. It fills this in."""

    jitted: Callable[[Function, str | Target | None], Function] = field(init=False)


COMPILER = Compiler()
_applied: ContextVar[object] = ContextVar("nbx_applied", default=None)


def apply(function: Function, /, *args: object, **keywords: object) -> Any:
    """Runs it on the arguments' device, or makes it part of the trace if there is one."""
    if is_tracing():
        named = {key: adoption.mapped(adoption.adopt, x) for key, x in keywords.items()}
        return function(*adoption.mapped(adoption.adopt, args), **named)
    if _applied.get() is function:  # The call has been left to Python, which has come back here.
        raise UnsupportedError("for this data, the operation cannot be compiled")
    token = _applied.set(function)
    try:
        return COMPILER.jitted(function, None)(*args, **keywords)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"{error.args[0].partition(';')[0]}; to let NumPy do this on the host, "
            "first copy each device array there with np.asarray"
        ) from None
    finally:
        _applied.reset(token)
