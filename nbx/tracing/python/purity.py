"""What a call into a library may depend on, and what it may change.

The lists here only make calls faster. A function that none of them names is taken to do anything.
"""

import collections
import enum
import functools
import inspect
import io
import itertools
import logging
import os
import queue
import random
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nbx.internals.typing import Args, Function, Keywords
from nbx.tracing import dispatch
from nbx.tracing.adoption import Unsized, adopt
from nbx.tracing.frame import heap
from nbx.tracing.freezing import Decline
from nbx.tracing.journal import module_of, owner_of
from nbx.tracing.number import Number
from nbx.tracing.python.provenance import CONTAINERS, package_of
from nbx.tracing.trace import current, is_tracing
from nbx.tracing.tracer import Tracer


class Access(enum.Enum):
    PURE = "Its result follows from its arguments, and it changes nothing else."
    LOOKUP = "It changes nothing, and reads what no array holds."
    READ = "It changes nothing."
    CLOCK = "It tells the time."
    SOURCE = "It changes only state of its own, and reads no array."
    SINK = "It only shows or keeps its arguments."
    UNKNOWN = "It may read or change anything."


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_PURE_PACKAGES = _words(
    """abc bisect builtins cmath collections collections_abc contextlib copy dataclasses
    enum fractions functools heapq itertools json math ml_dtypes nbx numbers numpy operator
    opt_einsum optree pytest re reprlib sre statistics string struct textwrap types typing
    unicodedata"""
)
_IMPURE_MODULES = ("numpy.random", "scipy.io", "scipy.datasets", "scipy.stats._qmc")
_SEEDS = frozenset({"rng", "seed", "random_state"})
_IMPURE = _words(
    """print input open breakpoint help exit quit __import__ bytearray memoryview load dump loadtxt
    genfromtxt fromfile fromregex memmap open_memmap save savez savez_compressed savetxt tofile
    geterr geterrcall getbufsize printoptions get_printoptions set_printoptions array2string
    array_str array_repr random rand rvs chdir redirect_stdout redirect_stderr"""
)
_OF_VALUES = _words("fractions json re statistics string struct textwrap")
_CLOCKS = _words("time monotonic perf_counter process_time thread_time")
_LEVELS = _words("debug info warning error critical log")
_WRITES = _words("write writelines flush writerow writerows")
_LOOKUPS = {
    "os": _words("getenv getcwd getpid cpu_count"),
    "posix": _words("getcwd getpid cpu_count"),
    "logging": _words("getLogger isEnabledFor"),
    "numpy": _words("geterr geterrcall getbufsize get_printoptions"),
}
_MAPPINGS = (collections.UserDict, collections.UserList, collections.ChainMap, type(os.environ))
_VIEWS = (types.MappingProxyType, collections.abc.MappingView)
_QUERIES = _words(
    """get keys values items index count copy diagonal toarray todense to_numpy tolist item sum mean
    std var min max dot astype pdf logpdf pmf logpmf cdf logcdf sf ppf isf as_matrix m_as to"""
)
_NUMERICAL = _words("scipy pandas xarray pint h5py dask")
_SOURCES: tuple[type, ...] = (
    *(queue.Queue, queue.SimpleQueue, random.Random),
    *(itertools.count, type(iter(range(0))), type(iter([])), type(iter(()))),
)
# These take or give objects without looking into them.
_HOLDERS = (isinstance, issubclass, type, id, callable, functools.partial, types.SimpleNamespace)
_STRUCTURAL = (len, zip, enumerate, reversed, iter, next, list, tuple, dict, map, bool)
_CACHE = type(functools.cache(abs))
_WATCHED = (*CONTAINERS, Tracer, Unsized, heap.Walked)
_IMMUTABLE = (int, float, complex, str, bytes, tuple, frozenset, range, slice, np.generic, np.dtype)


def _is_implemented(callee: Function) -> bool:
    is_function = type(callee) is types.FunctionType or type(callee).__module__ == "uarray"
    return bool(dispatch.adapted(callee)) or (is_function and callee in dispatch.FUNCTIONS)


def is_pure(callee: Function) -> bool:
    """Whether it is, given that no argument is opaque."""
    if isinstance(callee, np.ufunc):
        return not callee.__name__.endswith("(vectorized)")
    if isinstance(callee, type) and issubclass(callee, BaseException | tuple | enum.Enum):
        return True
    module = module_of(callee)
    if _is_implemented(callee):
        return True
    if isinstance(callee, _CACHE):
        return callee not in current().recording.outside
    if getattr(callee, "__name__", "") in _IMPURE or module.startswith(_IMPURE_MODULES):
        return False
    if package_of(module) == "scipy":
        function = getattr(callee, "__func__", callee)
        return not (isinstance(function, type | types.FunctionType) and _draws(function))
    return package_of(module).lstrip("_") in _PURE_PACKAGES


@functools.lru_cache(1024)
def _draws(function: Function) -> bool:
    """Those of SciPy's functions that use random numbers all take a seed."""
    try:
        return not _SEEDS.isdisjoint(inspect.signature(function).parameters)
    except ValueError:
        return False


def holds(callee: Function) -> bool:
    """Whether it only keeps or finds its arguments, so that they may be anything."""
    if isinstance(owner_of(callee), CONTAINERS):
        return callee.__name__ not in ("extend", "extendleft", "update", "index", "count", "remove")
    is_record = isinstance(callee, type) and (
        issubclass(callee, BaseException) or hasattr(callee, "_make")
    )
    return is_record or any(callee is f for f in _HOLDERS)


def opaque_operands(callee: Function, operands: Args) -> list[object]:
    outside = current().recording.outside
    if holds(callee):
        return []
    owner = None if _is_implemented(callee) else owner_of(callee)
    is_shallow = isinstance(owner, CONTAINERS) or module_of(callee) == "itertools"
    if is_shallow or any(callee is f for f in _STRUCTURAL):
        return [x for x in (owner, *operands) if outside.is_opaque(x)]
    return [x for x in (owner, *within(operands)) if outside.is_opaque(x)]


def within(operands: Sequence[Any]) -> Iterator[object]:
    """The operands, and all that is in those that are containers."""
    waiting, seen = list(reversed(operands)), set()
    while waiting:
        yield (x := waiting.pop())
        if type(x) in (list, tuple, dict, collections.deque) and id(x) not in seen:
            seen.add(id(x))
            waiting += x.values() if type(x) is dict else x


def classify(callee: Function, opaque: Sequence[object], keywords: Keywords) -> Access:
    """`opaque` has those of its operands that are."""
    if is_pure(callee) and not opaque:
        return Access.PURE
    owner, name = owner_of(callee), getattr(callee, "__name__", "__call__")
    package = package_of(module_of(callee))
    if package == "time":
        return Access.CLOCK if name.removesuffix("_ns") in _CLOCKS else Access.SOURCE
    if _is_sink(callee, owner, package, name) and not {"exc_info", "stack_info"} & keywords.keys():
        return Access.SINK
    if name in _LOOKUPS.get(package, ()) or isinstance(callee, _CACHE):
        return Access.LOOKUP
    if opaque and all(isinstance(x, _SOURCES) for x in opaque):
        return Access.UNKNOWN if name == "shuffle" or "out" in keywords else Access.SOURCE
    if not opaque or "inplace" in keywords or any(isinstance(x, Iterator) for x in opaque):
        return Access.UNKNOWN
    is_mapping = all(isinstance(x, (*_MAPPINGS, *_VIEWS)) for x in opaque)
    if owner is opaque[0]:
        is_known = is_mapping or package_of(type(owner).__module__) in _NUMERICAL
        is_query = is_known and (name in _QUERIES or (name == "__call__" and is_pure(callee)))
    else:
        is_query = is_pure(callee) and not _changes_operand(package, name)
    if not is_query or any(current().recording.outside.is_users_class(type(x)) for x in opaque):
        return Access.UNKNOWN
    return Access.LOOKUP if is_mapping else Access.READ


def _changes_operand(package: str, name: str) -> bool:
    is_in_place = (
        package == "_operator" and name.startswith("i") and name not in ("index", "invert")
    )
    return (
        is_in_place
        or name.startswith(("set", "del", "heap", "insort"))
        or name in ("iter", "copyto", "put")
    )


def _is_sink(callee: Function, owner: object, package: str, name: str) -> bool:
    if callee is print or callee is warnings.warn:
        return True
    if package == "logging":
        return name in _LEVELS
    if package == "numpy":
        return name.startswith("save")
    if package == "tqdm":
        return name in ("update", "set_description", "set_postfix", "write")
    if isinstance(owner, queue.Queue | queue.SimpleQueue):
        return name in ("put", "put_nowait")
    return name in _WRITES and (isinstance(owner, io.IOBase) or package == "_csv")


def takes_text(callee: Function) -> bool:
    """Whether it has no need of the characters of the text that it is given."""
    name = getattr(callee, "__name__", "")
    return holds(callee) or _is_sink(callee, owner_of(callee), package_of(module_of(callee)), name)


def needs_real_values(callee: Function) -> bool:
    """Whether it is pure, but might refuse a stand-in."""
    return package_of(module_of(callee)).lstrip("_") in _OF_VALUES


def level_of(callee: Function) -> int | None:
    """For a method of a logger, the level that it logs at."""
    is_logger = isinstance(owner_of(callee), logging.Logger | logging.LoggerAdapter)
    return getattr(logging, callee.__name__.upper(), None) if is_logger else None


# Pure code may yet change an object that the function has made, in a way that a trial cannot undo.


def _is_on_trial() -> bool:
    return is_tracing() and current().region is not None


def _can_be_undone(callee: Function) -> bool:
    owner = adopt(getattr(callee, "__self__", None))
    if isinstance(owner, np.errstate):
        region = current().region
        return region is None or owner not in region.heap
    if hasattr(callee, "cache_info") or _is_implemented(callee):
        return _is_implemented(callee)
    plain = (*_WATCHED, *_IMMUTABLE, Number, np.ufunc, types.ModuleType, type, types.NoneType)
    return isinstance(owner, plain) or current().recording.outside.is_users_class(type(owner))


def check_call(callee: Function) -> None:
    if _is_on_trial() and not (current().is_noreturn or _can_be_undone(callee)):
        name = getattr(callee, "__name__", type(callee).__name__)
        raise Decline(f"it calls `{name}`, which may have an effect; call that outside the loop")


def check_store(owner: object, is_item: bool) -> None:
    """For an item or an attribute. The region sees those of the objects that it has a record of."""
    if not _is_on_trial() or current().recording.outside.is_users_class(type(owner)):
        return
    if isinstance(adopt(owner), _WATCHED) if is_item else not isinstance(owner, Tracer):
        return
    raise Decline(f"it changes a {type(owner).__name__} in a way that cannot be compiled")


def check_manager(x: object) -> None:
    if not _is_on_trial() or isinstance(x, np.errstate):
        return
    if not current().recording.outside.is_users_class(type(x)):
        raise Decline(f"it enters a {type(x).__name__}, which may have an effect")
