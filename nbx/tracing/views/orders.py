"""Arrays whose order in memory may not be NumPy's, as after `a.T if test else a`.

Their elements are right all the same. Only a question about the order, or a write through what is
a view in one order and a copy in another, could tell. Those are left to Python.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from nbx.tracing.trace import SideTable, is_tracing
from nbx.tracing.unwinding import Fallback

QUESTIONS = frozenset({"flags", "strides"})
"""The attributes that tell the order."""

VIEW_OR_COPY = frozenset("ascontiguousarray asfortranarray flatten ravel require reshape".split())
"""The functions and methods whose results depend on it."""

CONVERSIONS = frozenset("array asanyarray asarray astype".split())
"""So do these, if they are given an `order`."""

# NumPy's order for these comes of how it computes them, which nbx does not copy.
_ARBITRARY = frozenset(
    "block einsum isin isreal nanpercentile nanquantile percentile quantile".split()
)
_REASON = "it relies on the order in memory of an array, which nbx cannot be sure of"


@dataclass
class _Doubts(SideTable):
    is_any: bool = False
    # Whether the data decides some array's order.
    is_joined: bool = False
    # The storages that are, or else are not, shared because of such an order.
    unwritable: WeakSet[Any] = field(default_factory=WeakSet)


def doubt(is_joined: bool = False) -> None:
    if is_tracing():
        doubts = _Doubts.current()
        doubts.is_any, doubts.is_joined = True, doubts.is_joined or is_joined


def require_certain() -> None:
    if _Doubts.current().is_any:
        raise Fallback(_REASON)


def require_writable(storage: Any) -> None:
    if is_tracing() and storage.base in _Doubts.current().unwritable:
        raise Fallback(_REASON)


def _arrays(items: Sequence[Any], rank: int = 1) -> list[Any]:
    """The tracers with at least so many axes that are longer than one."""
    tracers = (x for x in items if hasattr(type(x), "layout"))
    return [x for x in tracers if sum(size > 1 for size in x.shape) >= rank]


def call(
    name: str, run: Callable[[], Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Round the user's own call of one of a library's functions."""
    result, given = run(), [*args, *keywords.values()]
    named = {x for x in given if type(x) is str} & set("ACFK")
    if name in VIEW_OR_COPY or (name in CONVERSIONS and named - {"K"}):
        if named & {"A", "K"} and _arrays(given, 2):
            require_certain()
        arrays = _arrays([*given, result])
        if name != "flatten" and _Doubts.current().is_joined:
            _Doubts.current().unwritable.update(x.storage.base for x in arrays)
    elif name in _ARBITRARY and _arrays([result], 2):
        doubt()
    return result
