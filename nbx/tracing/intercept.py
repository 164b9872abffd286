"""The hooks in rewritten code: they adopt arrays, watch what is read, and redirect calls."""

import builtins
import functools
import random
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from nbx.errors import UnsupportedError
from nbx.tracing import adoption, dispatch, rewrite
from nbx.tracing.adoption import adopt
from nbx.tracing.number import Number
from nbx.tracing.outside import is_unchanged
from nbx.tracing.trace import MOST_NODES, current, is_tracing, too_long
from nbx.tracing.tracer import Tracer

# These look at the frame that calls them.
_UNTOUCHED = (super, locals, globals, vars, dir, eval, exec, breakpoint, len, range)
_RANDOM = (np.random.Generator, np.random.RandomState, random.Random)
# Their results must be the same on every trace.
_UNINITIALISED: dict[Any, Any] = {np.empty: np.zeros, np.empty_like: np.zeros_like}
# A loop that has made this many nodes is judged by its rate so far.
_SAMPLE = 10_000


def prepare(callee: Any) -> Any:
    """What to call in place of `callee` during a trace."""
    if not callable(callee) or not is_tracing() or any(callee is f for f in _UNTOUCHED):
        return callee
    outside = current().recording.outside
    if isinstance(callee, types.FunctionType) and outside.is_users(callee):
        outside.watch_globals(callee)
        return _copy(callee)
    if isinstance(callee, types.MethodType) and not isinstance(callee.__self__, _RANDOM):
        if _is_users(callee.__func__):
            return types.MethodType(prepare(callee.__func__), callee.__self__)
    elif isinstance(callee, partial):
        keywords = {key: adopt(x) for key, x in callee.keywords.items()}
        return partial(prepare(callee.func), *map(adopt, callee.args), **keywords)
    elif _is_users(call := type(callee).__call__):
        return types.MethodType(prepare(call), callee)
    elif isinstance(callee, type) and _is_users_class(callee):
        return partial(_construct, callee)
    if str(getattr(callee, "__module__", "")).startswith("nbx.") or hasattr(
        type(callee), "__nbx__"
    ):
        return callee
    return partial(_call_library, callee)


def _is_users(x: Any) -> bool:
    return isinstance(x, types.FunctionType) and current().recording.outside.is_users(x)


def _is_users_class(cls: Any) -> bool:
    return cls.__new__ is object.__new__ and _is_users(cls.__init__)


def _copy(function: types.FunctionType) -> types.FunctionType:
    code = rewrite.rewritten(function.__code__, _HOOKS)
    if code is function.__code__:
        return function
    defaults = function.__defaults__ and tuple(map(adopt, function.__defaults__))
    copy = types.FunctionType(code, function.__globals__, None, defaults, function.__closure__)
    copy.__kwdefaults__ = {key: adopt(x) for key, x in (function.__kwdefaults__ or {}).items()}
    return copy


def _construct(cls: Any, /, *args: Any, **keywords: Any) -> Any:
    instance = cls.__new__(cls)
    prepare(cls.__init__)(instance, *args, **keywords)
    return instance


def _call_library(callee: Any, /, *args: Any, **keywords: Any) -> Any:
    owner = getattr(callee, "__self__", None)
    if isinstance(owner, _RANDOM) or getattr(callee, "__name__", "") == "rvs":
        raise UnsupportedError(
            "a random draw in a trace would give the same numbers on every call; "
            "draw them outside the jitted function, and pass them in"
        )
    if isinstance(owner, list | dict | set | str):
        return adopt(callee(*args, **keywords))
    args, keywords = tuple(map(_argument, args)), {k: _argument(x) for k, x in keywords.items()}
    if isinstance(callee, np.ufunc) or isinstance(owner, np.ufunc):
        return adoption.mapped(adopt, callee(*map(_as_operand, args), **keywords))
    if _is_hashable(callee):
        callee = _UNINITIALISED.get(callee, callee)
        if callee in dispatch.BUILTINS:
            return dispatch.BUILTINS[callee](*args, **keywords)
        if callee in dispatch.FUNCTIONS:
            return dispatch.function(callee, args, keywords)
    if callee is np.ndarray and len(args) < 3 and "buffer" not in keywords:
        callee = np.zeros
    if _is_generic(callee):
        return adopt(callee(*args, **keywords))
    if isinstance(callee, type) and issubclass(callee, np.number | np.bool_) and len(args) == 1:
        return dispatch.BUILTINS[np.generic](callee, *args)
    if str(getattr(callee, "__module__", "")).startswith("numpy") and not isinstance(callee, type):
        return dispatch.function(callee, args, keywords)
    return adoption.call_on_real(callee, args, keywords)


def _is_hashable(x: Any) -> bool:
    return isinstance(x, type | types.FunctionType | types.BuiltinFunctionType | type(np.sum))


def _is_generic(callee: Any) -> bool:
    """Whether it takes any objects as they are, as containers and records do."""
    module = str(getattr(callee, "__module__", None) or type(callee).__module__)
    if isinstance(callee, type):
        return not module.startswith(("numpy", "scipy"))
    return module.lstrip("_") in (
        builtins.__name__,
        "functools",
        "itertools",
        "operator",
        "copy",
        "dataclasses",
        "collections",
    ) and not hasattr(callee, "cache_info")


def _as_operand(x: Any) -> Any:
    """NumPy does not look for tracers inside a list."""
    return (
        x if type(x) is not list or adoption.is_known(x) else dispatch.function(np.array, [x], {})
    )


def _argument(x: Any) -> Any:
    if _is_users(x):
        return functools.update_wrapper(copy, x) if (copy := prepare(x)) is not x else x
    is_outside = type(x) in (list, tuple) and x in current().recording.outside
    return (
        adoption.mapped(adopt, x)
        if is_outside and any(isinstance(y, np.ndarray | list | tuple) for y in x)
        else x
    )


class _Hooks:
    value = staticmethod(adopt)
    callee = staticmethod(prepare)

    def attribute(self, name: str, used: bool, owner: Any) -> Any:
        owner = adopt(owner)
        if type(owner) in (Tracer, Number) or not is_tracing():
            return getattr(owner, name)
        descriptor = getattr(type(owner), name, None)
        if isinstance(descriptor, property) and _is_users(descriptor.fget):
            return prepare(descriptor.fget)(owner)
        found, outside = getattr(owner, name), current().recording.outside
        if isinstance(found, types.MethodType):
            if _is_users(found.__func__):
                outside.watch_attribute(
                    type(owner), name
                ) if descriptor is found.__func__ else outside.note(found.__func__)
        elif isinstance(owner, types.ModuleType):
            if (
                not rewrite.is_installed(getattr(owner, "__file__", None) or "<frozen ")
                or owner.__name__.partition(".")[0] in outside.packages
                or owner.__name__ == "__main__"
            ):
                outside.watch_attribute(owner, name, used)
        elif owner in outside:
            if is_unchanged(getattr(owner, name), found):
                outside.watch_attribute(owner, name, used)
            elif isinstance(found, np.ndarray):
                outside.note(found)
        return adopt(found)

    def item(self, pair: tuple[Any, Any]) -> Any:
        container, key = pair
        if isinstance(container, list | dict) and type(key) in (int, str) and is_tracing():
            found, outside = container[key], current().recording.outside
            if container in outside:
                outside.watch_item(container, key)
            return adopt(found)
        return adopt(container[key])

    def iterable(self, x: Any) -> Any:
        if type(x) is Tracer or not is_tracing() or not np.iterable(x):
            return x
        return _paced(x) if type(x) is range else map(adopt, adopt(x))


def _paced(steps: range) -> Iterator[int]:
    """Refuses a loop as soon as it is plain that it would make the trace too long."""
    recording = current().recording
    before, total = recording.size, (steps.stop - steps.start) // steps.step
    for done, step in enumerate(steps):
        made = recording.size - before
        if made > _SAMPLE and done > 16 and made * total > 2 * MOST_NODES * done:
            raise too_long()
        yield step


_HOOKS = _Hooks()


def call(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Calls a user's function during a trace."""
    return prepare(function)(*args, **keywords)
