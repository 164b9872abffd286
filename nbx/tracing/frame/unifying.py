"""Finds the pattern of a value, and one that covers the patterns of several."""

import types
from collections.abc import Callable
from enum import Enum

import numpy as np

from nbx.ir.graph import Type
from nbx.tracing import adoption, freezing
from nbx.tracing.frame import heap
from nbx.tracing.frame.basic_blocks import UNBOUND
from nbx.tracing.frame.patterns import (
    DEAD,
    Array,
    Dead,
    Mismatch,
    Node,
    OneOf,
    Optional,
    Pattern,
    Same,
    Scalar,
    Unjoined,
    Unsure,
    Varied,
    children_of,
    leaf_for,
)
from nbx.tracing.frame.sequences import Cursor, Stream
from nbx.tracing.freezing import Speculation
from nbx.tracing.number import Number, is_scalar
from nbx.tracing.tape import PLAIN
from nbx.tracing.trace import Site, current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views.choice import Choice

# Nothing traced can hide in these, or else they only pass from a loop to what follows it.
_CLOSED = (*PLAIN, range, type, np.dtype, np.ufunc, Enum, types.ModuleType, BaseException)


class Reader:
    """Finds patterns, once the traces of the paths are closed.

    What `is_old` was there before them. Of that, only what `is_private` can be rebuilt.
    """

    def __init__(
        self,
        site: Site,
        is_old: Callable[[object], bool],
        is_private: Callable[[object], bool] = lambda _: False,
    ) -> None:
        self.site, self.is_old, self.is_private = site, is_old, is_private
        self.seen: set[int] = set()

    def pattern(self, x: object) -> Pattern:
        """Of one value. Those of one path must come together, with `seen` cleared before them."""
        if x is DEAD:
            return Dead()
        if type(x := adoption.adopt(x)) is Tracer:
            return Same(x) if x.storage.trace.is_open else _renamed(x) or leaf_for(x)
        if type(x) is Unsure:
            return Optional(self.pattern(x.value))
        if type(x) is slice:
            return self._opened(x)
        if x is UNBOUND or isinstance(x, (*_CLOSED, Number, heap.Keys, Unjoined)) or self.is_old(x):
            return Same(x)
        if type(x) in (Cursor, Stream):
            return self.unjoined("is an iterator whose place depends on the data")
        if id(x) in self.seen and not isinstance(x, tuple):
            raise Mismatch(f"is a {type(x).__name__} that has another name too")
        self.seen.add(id(x))
        return self._opened(x)

    def unjoined(self, reason: str) -> Pattern:
        return Same(Unjoined(self.site, reason))

    def _opened(self, x: object) -> Pattern:
        cls = type(x)
        is_record = heap.can_change(x) and cls.__new__ is object.__new__
        if cls in (list, dict, slice, types.SimpleNamespace) or adoption.is_tuple(x) or is_record:
            return Node(cls, tuple(map(self.pattern, children_of(x))))
        if callable(x) and not getattr(x, "__closure__", None) and hasattr(x, "__qualname__"):
            owner = getattr(x, "__self__", None)
            if isinstance(owner, types.ModuleType | np.errstate | None):
                return Same(x)
        if cls is np.errstate:
            return Same(x)
        raise Mismatch(f"is a {cls.__name__} that depends on the data")

    def unified(self, p: Pattern, q: Pattern) -> Pattern:
        if type(q) is Dead or p == q:
            return p
        if type(p) is Dead:
            return q
        for pattern in (p, q):
            if type(pattern) is Same and type(pattern.x) in (Unjoined, Cursor, Stream):
                return pattern if type(pattern.x) is Unjoined else self.unjoined("is an iterator")
        if any(type(x) is Optional or x == Same(UNBOUND) for x in (p, q)):
            return Optional(self.unified(_if_bound(p), _if_bound(q)))
        if found := self._alike(self._general(p), self._general(q)):
            return found
        raise Mismatch(f"is {p} on one path and {q} on another")

    def _general(self, p: Pattern) -> Pattern:
        """A pattern that other values can have too."""
        if type(p) is not Same:
            return p
        if type(p.x) is Tracer or is_scalar(p.x):
            return _renamed(p.x) or leaf_for(p.x)
        is_free = adoption.is_tuple(p.x) or self.is_private(p.x)
        return self._opened(p.x) if is_free else p

    def _alike(self, p: Pattern, q: Pattern) -> Pattern | None:
        if Varied in (type(p), type(q)) and (varied := Varied.covering(p, q)):
            return varied
        p, q = (x.usual if type(x) is Varied else x for x in (p, q))
        if type(p) is Scalar and type(q) is Scalar:
            found = p.unified(q)
            if found and (found.widens(p) or found.widens(q)):
                Speculation.current().widened.add(self.site)
            return found
        if type(p) is OneOf and type(q) is OneOf:
            array = self._alike(p.array, q.array)
            more = [x for x in q.options if x not in p.options]
            return OneOf(array, (*p.options, *more)) if type(array) is Array else None
        p, q = (x.array if type(x) is OneOf else x for x in (p, q))
        if type(p) is Array and type(q) is Array and p.type == q.type:
            kinds = {p.kind, q.kind}
            if len(kinds) == 1 or kinds <= {Kind.ARRAY, Kind.READ_ONLY, Kind.GUARDED}:
                kind = p.kind if len(kinds) == 1 else Kind.GUARDED
                origins = p.origins if q.origins is None else q.origins
                if p.origins is not None and q.origins is not None:
                    origins = (*p.origins, *(x for x in q.origins if x not in p.origins))
                return Array(p.type, p.form.shared_with(q.form), kind, origins)
        if type(p) is Node and type(q) is Node and p.outline == q.outline:
            return Node(p.cls, tuple(map(self.unified, p.children, q.children)))
        return None


def _if_bound(p: Pattern) -> Pattern:
    return p.value if type(p) is Optional else Dead() if p == Same(UNBOUND) else p


def _renamed(x: object) -> OneOf | None:
    """Copies are quicker to read and write, so this is only for when they have failed."""
    if type(x) is not Tracer or x.is_scalar or freezing.COPIES not in current().recording.frozen:
        return None
    options = choice.options if (choice := Choice.of(x)) else [x]
    if not all(y.storage.trace.is_open for y in options):
        return None
    origins = () if freezing.ORIGINS in current().recording.frozen else None
    return OneOf(Array(Type(x.shape, x.dtype), x.form, x.kind, origins), tuple(map(Same, options)))
