"""Brings the hooks into functions that Python calls by itself, such as `__add__` and `__enter__`.

While a trace lasts, the code of each is a trampoline. On any other thread that calls the function
as it was.
"""

import functools
import inspect
import os
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Route = Callable[[types.FunctionType, tuple[object, ...], dict[str, object]], object]
"""Calls a function, with its positional and keyword arguments."""

_route: ContextVar[Route | None] = ContextVar("nbx_route", default=None)
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )

_NEVER_TRACED = ("__del__", "__annotate__")


class _Entry:
    """Called as `entry @ (args, keywords)`. `users` counts the traces that need it."""

    def __init__(self, function: types.FunctionType) -> None:
        self.function, self.users = function, 0
        self.original = copied(function, function.__code__)

    def __matmul__(self, given: tuple[tuple[object, ...], dict[str, object]]) -> object:
        route = _route.get()
        return route(self.function, *given) if route else self.original(*given[0], **given[1])


_entries: dict[types.FunctionType, _Entry] = {}


def copied(function: types.FunctionType, code: types.CodeType) -> types.FunctionType:
    space, name, closure = function.__globals__, function.__name__, function.__closure__
    copy = types.FunctionType(code, space, name, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def original(function: types.FunctionType) -> types.FunctionType:
    return entry.original if (entry := _entries.get(function)) else function


@functools.cache
def _model(captured: int, is_generator: bool) -> types.CodeType:
    free = "".join(f"f{n:04}," for n in range(captured))
    call = "(yield from 'entry' @ (args, named))" if is_generator else "'entry' @ (args, named)"
    outer = eval(f"lambda {free}: lambda *args, **named: {call} if args is not None else ({free})")
    return outer(*range(captured)).__code__


def _trampoline(code: types.CodeType, entry: _Entry) -> types.CodeType:
    model = _model(len(code.co_freevars), bool(code.co_flags & inspect.CO_GENERATOR))
    kept = ("co_filename", "co_firstlineno", "co_name", "co_qualname", "co_freevars")
    constants = tuple(entry if x == "entry" else x for x in model.co_consts)
    return model.replace(co_consts=constants, **{name: getattr(code, name) for name in kept})


def implicit_methods(cls: type) -> Iterator[tuple[str, types.FunctionType]]:
    """A class's special methods, the functions of its properties, and all that those wrap."""
    for name, member in list(vars(cls).items()):
        found: tuple[object, ...] = ()
        if isinstance(member, property):
            found = member.fget, member.fset, member.fdel
        elif isinstance(member, functools.cached_property):
            found = (member.func,)
        elif name == "_missing_" or (name[:2] == name[-2:] == "__" and name not in _NEVER_TRACED):
            found = (member.__func__ if isinstance(member, classmethod | staticmethod) else member,)
        for function in found:
            while type(function) is types.FunctionType:
                yield name, function
                function = vars(function).get("__wrapped__")


class Patches:
    """The functions that one trace has patched."""

    def __init__(self) -> None:
        self.functions: set[types.FunctionType] = set()

    def add(self, function: types.FunctionType) -> None:
        is_async = function.__code__.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
        # A named tuple's constructor reads nothing, and Numba needs its signature.
        is_generated = str(function.__globals__.get("__name__")).startswith("namedtuple_")
        if function in self.functions or is_async or is_generated:
            return
        with _lock:
            if function not in _entries:
                _entries[function] = entry = _Entry(function)
                function.__code__ = _trampoline(function.__code__, entry)
            _entries[function].users += 1
            self.functions.add(function)

    @contextmanager
    def in_force(self, route: Route | None) -> Iterator[None]:
        try:
            with routed(route):
                yield
        finally:
            with _lock:
                for function in self.functions:
                    _entries[function].users -= 1
                    if not _entries[function].users:
                        function.__code__ = _entries[function].original.__code__
                        del _entries[function]


@contextmanager
def routed(route: Route | None) -> Iterator[None]:
    token = _route.set(route)
    try:
        yield
    finally:
        _route.reset(token)
