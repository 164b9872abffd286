"""A callback outlives the trace that made it, so the variables that it closes over become data."""

import dis
import types
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from nbx.internals.typing import Function
from nbx.tracing import trees
from nbx.tracing.trace import current
from nbx.tracing.unwinding import Fallback

Opened = tuple[Callable[[Any], Any], Any]
"""What makes an object again from the real values of some data, and that data."""


def opened(x: object, may_change: bool, seen: tuple[object, ...] = ()) -> Opened:
    """If a callback `may_change` an object of the function's own, only Python can call it."""
    outside = current().recording.outside
    if x in outside or any(x is y for y in seen):
        return (_protected, x) if isinstance(x, np.ndarray) else (lambda _: x, None)
    if type(x) is types.FunctionType and outside.is_users(x):
        return _function(x, may_change, (*seen, x))
    if type(x) is partial:
        make, data = opened(x.func, may_change, seen)
        return lambda d: partial(make(d[0]), *d[1], **d[2]), (data, x.args, x.keywords)
    owner = x.__self__ if isinstance(x, types.MethodType | types.BuiltinMethodType) else x
    is_mutable = type(owner) in (list, dict, set, deque) or outside.is_users_class(type(owner))
    if may_change and is_mutable and owner not in outside:
        raise Fallback(f"a callback may change a {type(owner).__name__} that it has made")
    return _protected, x


def _function(f: types.FunctionType, may_change: bool, seen: tuple[object, ...]) -> Opened:
    shared = {id(place.owner) for place in current().recording.outside.places.values()}
    cells, own = list(f.__closure__ or ()), {}
    for number, (name, cell) in enumerate(zip(f.__code__.co_freevars, cells, strict=True)):
        if id(cell) not in shared:
            if _assigns(f.__code__, name):
                raise Fallback(f"a callback assigns to its variable `{name}`")
            with suppress(ValueError):  # It is not set.
                own[number] = opened(cell.cell_contents, may_change, seen)

    def make(data: Any) -> Function:
        contents, defaults, named = data
        new = {n: types.CellType(own[n][0](x)) for n, x in contents.items()}
        closure = tuple(new.get(n, cell) for n, cell in enumerate(cells))
        copy = types.FunctionType(f.__code__, f.__globals__, f.__name__, defaults, closure)
        copy.__kwdefaults__ = named
        return copy

    return make, ({n: data for n, (_, data) in own.items()}, f.__defaults__, f.__kwdefaults__)


def _assigns(code: types.CodeType, name: str) -> bool:
    steps = dis.get_instructions(code)
    inner = (x for x in code.co_consts if type(x) is types.CodeType and name in x.co_freevars)
    is_stored = any(x.opname in ("STORE_DEREF", "DELETE_DEREF") and x.argval == name for x in steps)
    return is_stored or any(_assigns(x, name) for x in inner)


def _protected(tree: object) -> object:
    """Its arrays are copies, so a write to one would be lost."""

    def read_only(x: object) -> object:
        return np.broadcast_to(x, x.shape) if type(x) is np.ndarray else x

    return trees.mapped(read_only, tree)
