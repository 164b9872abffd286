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

from nbx.internals.numpy import CORE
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
from nbx.tracing.unwinding import Fallback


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


def _modules(prefix: str, names: str, but: str = "") -> dict[str, frozenset[str]]:
    return dict.fromkeys((prefix + name for name in names.split()), _words(but))


# Modules whose source has been read, each with those of its functions that are not pure. A name
# that ends in a dot stands for a whole package.
_PURE_MODULES = {
    **_modules(
        "",
        """bisect cmath collections. collections_abc copy dataclasses enum fractions functools heapq
        itertools math ml_dtypes. nbx. numbers operator opt_einsum.contract opt_einsum.parser
        pytest.assertion. pytest._io.saferepr pytest.python_api pytest.raises re. reprlib sre
        string. textwrap types unicodedata""",
    ),
    **_modules("", "abc", but="register"),
    **_modules(
        "",
        "builtins",
        but="__import__ add_note breakpoint bytearray exit help input memoryview open print quit",
    ),
    **_modules("", "contextlib", but="chdir redirect_stderr redirect_stdout"),
    **_modules("", "json json.decoder json.encoder", but="dump load"),
    **_modules("", "optree.", but="register_pytree_node unregister_pytree_node"),
    **_modules("", "statistics", but="kde_random samples"),
    **_modules("", "struct", but="pack_into"),
    **_modules("", "typing", but="reveal_type"),
    **_modules(
        "",
        f"numpy {CORE}. numpy.ma numpy.ma.core numpy.ma.extras numpy.rec",
        but="""array2string array_repr array_str dump fromfile get_printoptions getbufsize geterr
        geterrcall memmap printoptions set_printoptions setflags tofile""",
    ),
    **_modules("numpy.", "char dtypes exceptions fft. linalg. matrixlib. strings"),
    **_modules("numpy.", "polynomial.", but="set_default_printstyle"),
    **_modules(
        "numpy.lib.",
        """_array_utils_impl _arraypad_impl _arraysetops_impl _function_base_impl _histograms_impl
        _index_tricks_impl _nanfunctions_impl _polynomial_impl _scimath_impl _shape_base_impl
        _stride_tricks_impl _twodim_base_impl _type_check_impl _ufunclike_impl
        array_utils mixins recfunctions""",
    ),
    **_modules("scipy.", "fftpack. interpolate. ndimage. signal. spatial."),
    **_modules("scipy.", "_lib._sparse"),
    **_modules("scipy.", "constants.", but="find"),
    **_modules("scipy.", "fft.", but="get_workers register_backend set_global_backend"),
    **_modules("scipy.", "linalg.", but="funm signm"),
    **_modules("scipy.", "special.", but="errstate geterr seterr"),
    **_modules(
        "scipy.integrate.",
        "_cubature _ivp. _lebedev _quadpack_py _quadrature _tanhsinh",
        but="romb",
    ),
    **_modules("scipy.optimize.", "_minpack_py _nnls _root_scalar _zeros_py", but="curve_fit"),
    **_modules(
        "scipy.sparse.",
        """_base _bsr _compressed _construct _coo _csc _csr _data _dia _dok _extract _index _lil
        _matrix csgraph. linalg._dsolve. linalg._interface linalg._isolve.iterative linalg._norm
        linalg._matfuncs linalg._special_sparse_arrays _sputils""",
        but="expm use_solver",
    ),
    **_modules(
        "scipy.stats.",
        "_continuous_distns _discrete_distns _distn_infrastructure _entropy _stats_py",
        but="rvs",
    ),
}
_SEEDS = frozenset({"rng", "seed", "random_state"})
# A trace changes what these read, so no later call could stand for one that it has made.
_OF_THE_TRACE = {
    "contextlib": _words("push"),
    "inspect": _words("currentframe stack trace"),
    "logging": _words("currentframe findCaller"),
    "scipy": _words("get_workers"),
    "sys": _words("_current_frames _getframe _getframemodulename"),
    "traceback": _words(
        """extract_stack extract_tb format_exc format_exception format_stack format_tb print_exc
        print_exception print_stack print_tb walk_stack walk_tb"""
    ),
}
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
_DECORATED = (types.FunctionType, types.MethodType, type(np.sum))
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
    if _is_implemented(callee):
        return True
    if isinstance(callee, _CACHE):
        return callee not in current().recording.outside
    if isinstance(owner_of(callee), np.ndarray) and callee.__name__ == "resize":
        return False  # Unlike the function of that name.
    module = _defining_module(callee)
    exceptions = _exceptions_in(module)
    if exceptions is None or getattr(callee, "__name__", "") in exceptions:
        return False
    function: Function = getattr(callee, "__func__", callee)
    is_plain = type(function) is types.FunctionType or issubclass(type(function), type)
    return not (package_of(module) == "scipy" and is_plain and _draws(function))


def _defining_module(callee: Function) -> str:
    """A decorator's module says nothing of one of NumPy's or SciPy's functions."""
    inner = inspect.unwrap(callee) if isinstance(callee, _DECORATED) else callee
    module = module_of(inner)
    return module if package_of(module) in ("numpy", "scipy") else module_of(callee)


@functools.lru_cache(1024)
def _exceptions_in(module: str) -> frozenset[str] | None:
    """None unless the module is listed."""
    parts = module.lstrip("_").split(".")
    packages = (".".join(parts[:n]) + "." for n in range(len(parts), 0, -1))
    listed = (name for name in (".".join(parts), *packages) if name in _PURE_MODULES)
    return _PURE_MODULES.get(next(listed, ""))


def require_replayable(callee: Function, keywords: Keywords) -> None:
    name = getattr(callee, "__name__", "")
    if any(name in names for names in _OF_THE_TRACE.values()) or "stack_info" in keywords:
        package = package_of(module_of(callee))
        if name in _OF_THE_TRACE.get(package, ()) or package == "logging":
            raise Fallback(f"it calls `{name}`, which would see the trace")


@functools.lru_cache(1024)
def _draws(function: Function) -> bool:
    """In the listed modules, each function that uses random numbers takes a seed."""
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
    if _is_sink(callee, owner, package, name) and "exc_info" not in keywords:
        return Access.SINK
    # A miss runs what the cache wraps, and what that gives is kept.
    is_pure_cache = isinstance(callee, _CACHE) and is_pure(callee.__wrapped__)
    if is_pure_cache or name in _LOOKUPS.get(package, ()):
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
    if isinstance(adopt(owner), _WATCHED) if is_item else heap.can_change(owner):
        return
    raise Decline(f"it changes a {type(owner).__name__} in a way that cannot be compiled")


def check_manager(x: object) -> None:
    if not _is_on_trial() or isinstance(x, np.errstate):
        return
    if not current().recording.outside.is_users_class(type(x)):
        raise Decline(f"it enters a {type(x).__name__}, which may have an effect")
