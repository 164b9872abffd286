"""Whose code is whose. The trace follows the user's, and cannot see into a library's."""

import collections
import contextlib
import enum
import fractions
import functools
import operator
import re
import sys
import types
from collections.abc import Container

import numpy as np

from nbx.errors import is_installed
from nbx.tracing.journal import module_of, owner_of

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

CORE = ("numpy", "math", "cmath", "operator", "builtins", "nbx")
CONTAINERS = (list, dict, set, collections.deque)
COLLECTIONS = (*CONTAINERS, tuple, frozenset)
"""With those that cannot be changed."""

# The trace watches all the state that one of these has, or else it has none.
_TRANSPARENT = {
    *(object, type, int, float, complex, bool, str, bytes, tuple, frozenset, range, slice, super),
    *CONTAINERS,
    *(collections.OrderedDict, collections.defaultdict, collections.Counter),
    *(types.NoneType, types.EllipsisType, types.NotImplementedType, types.SimpleNamespace),
    *(types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.MethodWrapperType),
    *(types.GenericAlias, types.UnionType, types.CellType, types.CodeType),
    *(property, classmethod, staticmethod, functools.partial, functools.cached_property),
    *(operator.attrgetter, operator.itemgetter, operator.methodcaller),
    *(contextlib.AbstractContextManager, contextlib.ContextDecorator, contextlib.suppress),
    *(fractions.Fraction, re.Pattern),
}
_STATELESS_MODULES = frozenset(
    "nbx abc collections.abc dataclasses enum numbers optree typing".split()
)


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_fixture(x: object) -> bool:
    """Whether it is a stateless part of NumPy or the like, as `np.sin` and `np.r_` are."""
    if isinstance(x, types.ModuleType):
        module = x.__name__
    elif isinstance(x, np.ndarray | np.generic | np.vectorize):
        return False
    elif isinstance(x, type):
        module = x.__module__
    elif type(x) in (types.FunctionType, types.BuiltinFunctionType):
        module = module_of(x) if owner_of(x) is None else ""
    else:
        cls: type = type(x)
        module = cls.__module__
        if package_of(module) != "numpy" or not _is_stateless(cls):
            return False
    return package_of(module).lstrip("_") in CORE and not module.startswith("numpy.random")


def is_users_function(function: object, trusted: Container[str]) -> bool:
    """`trusted` has the packages that count as the user's, though they are installed."""
    if type(function) is not types.FunctionType:
        return False
    package = package_of(function.__globals__.get("__name__"))
    return package != "nbx" and (
        package in trusted or not is_installed(function.__code__.co_filename)
    )


def is_users_module(module: object, trusted: Container[str]) -> bool:
    package = package_of(name := getattr(module, "__name__", None))
    file = getattr(module, "__file__", None) or "<frozen "
    is_own = name == "__main__" or package in trusted or not is_installed(file)
    return is_own and package != "nbx" and not file.endswith((".so", ".pyd"))


def is_users_class(cls: type, trusted: Container[str]) -> bool:
    """One that is made by `type` or `make_dataclass` may name a module that does not have it."""
    if cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE:
        return False
    if (module := sys.modules.get(cls.__module__)) is None or is_users_module(module, trusted):
        return True
    is_made = cls.__module__ in ("builtins", "types", "abc", "dataclasses")
    return is_made and getattr(module, cls.__name__, None) is not cls


def is_transparent(cls: type, trusted: Container[str]) -> bool:
    """Whether the trace can tell all that an instance does. Otherwise it is opaque."""
    return all(_is_stateless(base) or is_users_class(base, trusted) for base in cls.__mro__)


@functools.lru_cache(1024)
def _is_stateless(cls: type) -> bool:
    module = cls.__module__
    if package_of(module) == "numpy":
        is_stream = issubclass(cls, np.flatiter | np.nditer) or "npyio" in module
        return not (is_stream or module.startswith("numpy.random"))
    is_listed = module in _STATELESS_MODULES or package_of(module) in _STATELESS_MODULES
    return is_listed or cls in _TRANSPARENT or issubclass(cls, BaseException | enum.Enum | tuple)
