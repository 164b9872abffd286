"""Runs one operation on device arrays, as a small jitted function."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from nbx.errors import UnsupportedError
from nbx.targets.base import Target
from nbx.tracing import adoption
from nbx.tracing.trace import is_tracing

# These give the same function for the same name, so that it is traced only once.
attribute = functools.cache(operator.attrgetter)


@functools.cache
def method(name: str) -> Callable[..., Any]:
    return lambda x, /, *args, **keywords: getattr(x, name)(*args, **keywords)


@functools.lru_cache(1024)
def jitted(function: Callable[..., Any], target: str | Target | None = None) -> Any:
    from nbx.transforms.jit import Jitted  # It needs device arrays, for its results.

    made = Jitted(function, target)
    made._history.warns = False  # It serves every shape in the user's program.
    return made


def apply(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Runs it on the arguments' device, or makes it part of the trace if there is one."""
    if is_tracing():
        named = {key: adoption.mapped(adoption.adopt, x) for key, x in keywords.items()}
        return function(*adoption.mapped(adoption.adopt, args), **named)
    try:
        return jitted(function)(*args, **keywords)
    except UnsupportedError as error:
        raise UnsupportedError(
            f"{error.args[0].partition(';')[0]}; to let NumPy do this on the host, "
            "first copy each device array there with np.asarray"
        ) from None
