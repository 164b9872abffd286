"""What the code in a region may do. Anything that is not known to be harmless declines it."""

import collections
import enum
import types
from typing import Any

import numpy as np

from nbx.tracing import dispatch
from nbx.tracing.adoption import Unsized, adopt
from nbx.tracing.freezing import Decline
from nbx.tracing.number import Number
from nbx.tracing.trace import current, is_tracing
from nbx.tracing.tracer import Tracer

# These work on their arguments alone, and the region sees what they change.
_MODULES = frozenset(
    """bisect builtins cmath collections copy dataclasses functools heapq itertools math ml_dtypes
    numpy operator types""".split()
)
_PURE_SCIPY = ("scipy.fft", "scipy.special", "scipy.linalg")
_EFFECTS = frozenset(
    """print input open exec eval breakpoint id __import__ load loadtxt genfromtxt fromfile memmap
    save savez savez_compressed savetxt tofile dump seterr seterrcall set_printoptions""".split()
)
_WATCHED = (list, dict, set, collections.deque, Tracer, Unsized)
_IMMUTABLE = (int, float, complex, str, bytes, tuple, frozenset, range, slice, np.generic, np.dtype)


def _is_on_trial() -> bool:
    return is_tracing() and current().region is not None


def _is_pure(callee: Any) -> bool:
    owner = adopt(getattr(callee, "__self__", None))
    if getattr(callee, "__name__", "") in _EFFECTS or hasattr(callee, "cache_info"):
        return False
    if dispatch.adapted(callee) or (
        type(callee) is types.FunctionType and callee in dispatch.FUNCTIONS
    ):
        return True
    if isinstance(owner, np.errstate):
        region = current().region
        return region is None or owner not in region.heap
    if not isinstance(owner, types.ModuleType | type | None):
        return isinstance(owner, (*_WATCHED, *_IMMUTABLE, Number, np.ufunc))
    if isinstance(callee, type) and issubclass(callee, BaseException | tuple | enum.Enum):
        return True
    maker = owner if isinstance(owner, type) else getattr(callee, "__objclass__", callee)
    module = str(getattr(maker, "__module__", None))
    is_listed = module.lstrip("_").partition(".")[0] in _MODULES or module.startswith(_PURE_SCIPY)
    return isinstance(callee, np.ufunc) or (is_listed and not module.startswith("numpy.random"))


def check_call(callee: Any) -> None:
    if _is_on_trial() and not (current().is_noreturn or _is_pure(callee)):
        name = getattr(callee, "__name__", type(callee).__name__)
        raise Decline(f"it calls `{name}`, which may have an effect; call that outside the loop")


def check_store(owner: Any, is_item: bool) -> None:
    """For an item or an attribute. The region sees those of the objects that it has a record of."""
    if not _is_on_trial():
        return
    if isinstance(adopt(owner), _WATCHED) if is_item else not isinstance(owner, type | Tracer):
        return
    raise Decline(f"it changes a {type(owner).__name__} in a way that cannot be compiled")


def check_draw(x: Any) -> None:
    if (
        _is_on_trial()
        and isinstance(x, collections.abc.Iterator)
        and x in current().recording.outside
    ):
        raise Decline("it takes items from an iterator that is outside the function")


def manager(x: Any) -> Any:
    if _is_on_trial() and not isinstance(x, np.errstate):
        raise Decline(f"it enters a {type(x).__name__}, which may have an effect")
    return x
