"""Shows the user's code only those attributes of a stand-in that the real value has."""

import functools
import sys
from typing import Any

import numpy as np

from nbx.errors import is_users
from nbx.internals.typing import Args, Function, Keywords
from nbx.tracing import convert
from nbx.tracing.adoption import Method, adopt, is_stand_in
from nbx.tracing.number import Number
from nbx.tracing.slices.live import Live
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views import memory_maps, orders

TYPES = (Tracer, Number, Live)
_HOOKS = ("nbx.tracing.python.", "nbx.library.python.builtins")

# A stand-in lacks these, or has something else by the name.
_OF_MEMORY = frozenset({"base", "data", "dump", "filename", "flush", "tofile"})
_OF_FILES = frozenset({"mode", "offset"})


def _is_asked_by_user() -> bool:
    """Some of nbx's own functions pass through the hooks as well."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_HOOKS):
        frame = frame.f_back
    return is_users(frame)


def _python_type(dtype: np.dtype) -> type:
    return type(dtype.type().item())


def _real_type(x: Any) -> type:
    """In JAX's functions a Python number may be used as an array, as it may be there."""
    if type(x) is Number:
        return type(x.example)
    if type(x) is Live or not x.is_scalar:
        return np.ndarray
    is_python = x.kind is Kind.WEAK and not current().has_fixed_types
    return _python_type(x.dtype) if is_python else x.dtype.type


def _name(x: object) -> str:
    cls = _real_type(x)
    return f"{cls.__module__}.{cls.__name__}".removeprefix("builtins.")


def _has(x: object, name: str) -> bool:
    """If that is so only for some data, the rest is left to Python."""
    mixed = None if current().has_fixed_types else convert.mixed(x)
    has = hasattr(_real_type(x), name)
    if mixed and hasattr(_python_type(mixed.number.dtype), name) != has:
        current().exit(mixed.is_python, f"the data decides whether a scalar has `.{name}`")
    return has


def require_unseen(x: object) -> None:
    """For a look into `x` that would show the user's code what a stand-in is made of."""
    if is_stand_in(x) and _is_asked_by_user():
        raise Fallback("it looks into an object that is traced")


def require_same(x: object, name: str) -> None:
    """For a special or private attribute. Only arrays and numbers have the real ones' methods."""
    if name == "__class__" and type(x).__module__.startswith("nbx."):
        return
    if type(x) not in TYPES or name in ("__dict__", "__doc__"):
        require_unseen(x)


def attribute(x: object, name: str) -> object:
    if not _is_asked_by_user():
        return getattr(x, name)
    found = _attribute(x, name)
    return Method(found) if callable(found) else found


def _attribute(x: object, name: str) -> object:
    is_mapped = name in _OF_FILES and memory_maps.model() is not None
    if (name in _OF_MEMORY or is_mapped) and type(x) is not Number:
        raise Fallback(f"it uses `.{name}` of an array")
    if not _has(x, name) and name != "at":  # That has an error with advice.
        raise AttributeError(f"{_name(x)!r} object has no attribute {name!r}")
    if type(x) is Live and x.base.is_map is not False and callable(found := getattr(x, name)):
        return functools.partial(_method, name, found, x)
    if type(x) is not Tracer:
        return getattr(x, name)
    if name in orders.QUESTIONS:
        orders.require_certain()
    try:
        found = getattr(x, name)
    except AttributeError:
        if name == "at":
            raise
        raise Fallback(f"it uses `.{name}` of a traced value") from None
    is_ordered = name in orders.VIEW_OR_COPY or name in orders.CONVERSIONS
    is_of_map = x.is_map is not False and callable(found)
    return functools.partial(_method, name, found, x) if is_ordered or is_of_map else found


def _method(name: str, bound: Function, x: object, /, *args: object, **keywords: object) -> object:
    found = orders.call(name, functools.partial(bound, *args, **keywords), (x, *args), keywords)
    return classed(f"ndarray.{name}", found, (x, *args), keywords)


def classed(name: str, result: Any, args: Args, keywords: Keywords) -> object:
    """As `memory_maps.classed`, for arrays with live lengths too."""
    bases = [x.base if type(x) is Live else x for x in args]
    if type(result) is not Live:
        return memory_maps.classed(name, adopt(result), bases, keywords)
    if memory_maps.classed(name, result.base, bases, keywords).is_map is not False:
        result.base.is_map = None
    return result


def require_items(x: Tracer) -> None:
    if x.is_scalar and _is_asked_by_user() and not _has(x, "shape"):
        raise TypeError(f"{_name(x)!r} object is not subscriptable")
