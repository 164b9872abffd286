"""Arrays whose order in memory may not be NumPy's, as after `a.T if test else a`.

Their elements are right all the same. Only a question about the order could tell, returning one, or
writing to what is a view in one order and a copy in another. Those are left to Python.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from nbx.internals.typing import Args, Keywords
from nbx.ir.graph import Shape, Value, nodes_behind
from nbx.ops.control import Loop
from nbx.ops.indexed import Update
from nbx.ops.products import Contract
from nbx.tracing.trace import SideTable, Site, is_tracing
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
    # Each array whose order may be in doubt, and the storage of a view or a copy of it.
    derived: list[tuple[Any, Any]] = field(default_factory=list)


Blurs = frozenset[Site | None]
"""Joins. One that cannot be split, such as a loop's, is None."""


def has_order(shape: Shape) -> bool:
    return sum(size > 1 for size in shape) > 1


def inherited(x: Value, known: dict[Value, Blurs]) -> Blurs:
    """NumPy lays a new array out like its operands, so it is blurred if one of those is."""
    for node in nodes_behind([x], known):
        operands = node.operands[:1] if isinstance(node.op, Update) else node.operands
        is_fresh = isinstance(node.op, Contract | Loop)
        found = Blurs().union(*(known.get(y, ()) for y in operands if not is_fresh))
        for y in node.results:
            known.setdefault(y, found if has_order(y.shape) else Blurs())
    return known.get(x, Blurs())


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


def require_certain_sharing(results: Sequence[Any]) -> None:
    """For the results of a call, of which one may be a view in one order and a copy in another."""
    for source, made in _Doubts.current().derived:
        base = source.storage.base
        kin = {base, made, *base.roots, *(base.aliases or ())}
        related = [x for x in results if x.storage.base in kin]
        is_returned = any(
            x.storage.base is made and (made is not base or x.layout != source.layout)
            for x in related
        )
        if is_returned and (len(related) > 1 or any(x.input for x in kin)):
            raise Fallback(_REASON)


def _arrays(items: Sequence[Any], rank: int = 1) -> list[Any]:
    """The tracers with at least so many axes that are longer than one."""
    tracers = (x for x in items if hasattr(type(x), "layout"))
    return [x for x in tracers if sum(size > 1 for size in x.shape) >= rank]


def call(name: str, run: Callable[[], Any], args: Args, keywords: Keywords) -> Any:
    """Round the user's own call of one of a library's functions."""
    result, given = run(), [*args, *keywords.values()]
    named = {x for x in given if type(x) is str} & set("ACFK")
    if name in VIEW_OR_COPY or (name in CONVERSIONS and named - {"K"}):
        if named & {"A", "K"} and _arrays(given, 2):
            require_certain()
        arrays = _arrays([*given, result])
        if name != "flatten" and _Doubts.current().is_joined:
            _Doubts.current().unwritable.update(x.storage.base for x in arrays)
            sources = (x for x in _arrays(given) if not x.storage.base.input)
            pairs = ((x, y.storage.base) for x in sources for y in _arrays([result]))
            _Doubts.current().derived.extend(pairs)
    elif name.endswith("_like") and (models := _arrays(given[:1], 2)) and _arrays([result], 2):
        if blurs := models[0].storage.base.blurs:
            result.storage.restore(result.value)  # It is no longer NumPy's to work on.
            result.storage.blur(blurs)
    elif name in _ARBITRARY and _arrays([result], 2):
        doubt()
    return result
