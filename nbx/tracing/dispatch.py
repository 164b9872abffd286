"""The registry of NumPy's functions, and the protocols through which NumPy calls them."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from nbx.errors import UnsupportedError

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""By NumPy function, or by the name of a ufunc's method."""


def implements(*keys: Any) -> Callable[[F], F]:
    """Register a function. Its parameters have NumPy's names, and are those that it honours."""

    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(keys, implementation))
        return implementation

    return register


_signature = functools.cache(inspect.signature)


def function(original: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    name = f"{original.__module__}.{original.__name__}"
    if original not in FUNCTIONS:
        raise unsupported(name)
    parameters = _signature(original).parameters
    positional: list[Any] = []
    named: dict[str, Any] = {}
    for key, value in _signature(original).bind(*args, **keywords).arguments.items():
        if parameters[key].kind is inspect.Parameter.VAR_POSITIONAL:
            positional = [*named.values(), *value]
            named.clear()
        elif parameters[key].kind is inspect.Parameter.VAR_KEYWORD:
            named.update(value)
        elif not _is_default(value, parameters[key].default):
            named[key] = value
    return _call(name, FUNCTIONS[original], positional, named)


def ufunc(original: Any, method: str, inputs: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    name = f"numpy.{original.__name__}" + ("" if method == "__call__" else f".{method}")
    if method == "__call__" and original in FUNCTIONS:
        return _call(name, FUNCTIONS[original], inputs, keywords)
    if method not in FUNCTIONS:
        raise unsupported(name)
    return _call(name, FUNCTIONS[method], (original, *inputs), keywords)


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (
        type(value) is type(default) and type(value) in (str, int) and value == default
    )


def _call(name: str, implementation: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Refuse any keyword that the implementation does not honour, so that none is ignored."""
    for key in keywords.keys() - _signature(implementation).parameters.keys():
        if key == "out":
            raise UnsupportedError(
                f"nbx cannot write into an array ({name}); write x = x + y, not x += y"
            )
        raise UnsupportedError(f"nbx does not support {key}= in {name}; leave it out")
    return implementation(*args, **keywords)


def unsupported(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"nbx cannot compile {name}; call it outside the jitted function and pass in its result, "
        "or write it with supported functions"
    )
