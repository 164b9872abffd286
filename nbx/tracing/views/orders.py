"""Arrays whose order in memory may not be NumPy's, as after `a.T if test else a`.

Their elements are right all the same. Only a question about the order could tell, returning one, or
writing to what is a view in one order and a copy in another. Those are left to Python.
"""

from collections.abc import Callable, Sequence

import numpy as np

from nbx.internals.typing import Args, Keywords, T
from nbx.tracing.trace import SideTable
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views.forms import UNCERTAIN_ORDER, Doubts, doubt
from nbx.tracing.views.storage import Storage

QUESTIONS = frozenset({"flags", "strides"})
"""The attributes that tell the order."""

VIEW_OR_COPY = frozenset("ascontiguousarray asfortranarray flatten ravel require reshape".split())
"""The functions and methods whose results depend on it."""

CONVERSIONS = frozenset("array asanyarray asarray astype".split())
"""So do these, if they are given an `order`."""

# NumPy's order for these comes of how it computes them, which nbx does not copy. The first give
# C order for operands in C order, and the rest need not.
_FOLLOWING = frozenset("block choose delete insert isin isreal select take_along_axis".split())
_ARBITRARY = _FOLLOWING | frozenset(
    "eigvals einsum histogram2d histogramdd nanpercentile nanquantile percentile quantile".split()
)


class _Derived(SideTable, list[tuple[Tracer, Storage]]):
    """Each array whose order may be in doubt, and the storage of a view or a copy of it."""


def require_certain() -> None:
    if Doubts.current().is_any:
        raise Fallback(UNCERTAIN_ORDER)


def require_certain_sharing(results: Sequence[Tracer]) -> None:
    """For the results of a call, of which one may be a view in one order and a copy in another."""
    for source, made in _Derived.current():
        base = source.storage.base
        kin = {base, made, *base.roots, *(base.aliases or ())}
        related = [x for x in results if x.storage.base in kin]
        is_returned = any(
            x.storage.base is made and (made is not base or x.layout != source.layout)
            for x in related
        )
        if is_returned and (len(related) > 1 or any(x.input for x in kin)):
            raise Fallback(UNCERTAIN_ORDER)


def _arrays(items: Args, rank: int = 1) -> list[Tracer]:
    """The tracers with at least so many axes that are longer than one."""
    tracers = (x for x in items if type(x) is Tracer)
    return [x for x in tracers if sum(size > 1 for size in x.shape) >= rank]


def _in_c_order(x: object) -> bool:
    if isinstance(x, list | tuple):
        return all(map(_in_c_order, x))
    if type(x) is Tracer:
        return not x.form.order
    return type(x) is not np.ndarray or x.ndim < 2 or x.flags.c_contiguous


def _is_alike(name: str, given: Args, keywords: Keywords) -> bool:
    """Whether one of the `_ARBITRARY` is sure to have the same order here as in NumPy."""
    if name == "einsum":
        return not keywords.get("optimize")
    picks = name == "delete" and not all(type(x) is int for x in given[1:])
    return name in _FOLLOWING and not picks and _in_c_order(given)


def call(name: str, run: Callable[[], T], args: Args, keywords: Keywords) -> T:
    """Round the user's own call of one of a library's functions."""
    result, given = run(), [*args, *keywords.values()]
    named = {x for x in given if type(x) is str} & set("ACFK")
    if name in VIEW_OR_COPY or (name in CONVERSIONS and named - {"K"}):
        if named & {"A", "K"} and _arrays(given, 2):
            require_certain()
        arrays = _arrays([*given, result])
        if name != "flatten" and Doubts.current().is_joined:
            Doubts.current().unwritable.update(x.storage.base for x in arrays)
            sources = (x for x in _arrays(given) if not x.storage.base.input)
            pairs = ((x, y.storage.base) for x in sources for y in _arrays([result]))
            _Derived.current().extend(pairs)
    elif name.endswith("_like") and (models := _arrays(given[:1], 2)):
        if (blurs := models[0].storage.base.blurs) and (made := _arrays([result], 2)):
            made[0].storage.restore(made[0].value)  # It is no longer NumPy's to work on.
            made[0].storage.blur(blurs)
    elif name in _ARBITRARY and _arrays(result if isinstance(result, tuple) else [result], 2):
        doubt(is_joined=not _is_alike(name, given, keywords))
    return result
