"""What is known of how an array lies in memory, and a value laid out to have the same views."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakSet

from nbx.ir.graph import Shape, Value, nodes_behind
from nbx.ir.layout import Layout
from nbx.ops import joins, strided, views
from nbx.ops.control import Loop
from nbx.ops.indexed import Update
from nbx.ops.products import Contract
from nbx.tracing.trace import SideTable, Site, is_tracing
from nbx.tracing.unwinding import Fallback

UNCERTAIN_ORDER = "it relies on the order in memory of an array, which nbx cannot be sure of"


@dataclass
class Doubts(SideTable):
    """About arrays' orders in memory."""

    is_any: bool = False
    # Whether the data decides some array's order.
    is_joined: bool = False
    # The storages that are, or else are not, shared because of such an order.
    unwritable: WeakSet[object] = field(default_factory=WeakSet)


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
        doubts = Doubts.current()
        doubts.is_any, doubts.is_joined = True, doubts.is_joined or is_joined


def require_writable(base: object) -> None:
    if is_tracing() and base in Doubts.current().unwritable:
        raise Fallback(UNCERTAIN_ORDER)


class Form(NamedTuple):
    """What decides, beside shape and dtype, whether NumPy gives a view of an array or a copy.

    Without a `layout` the array is in C order. `is_map` says whether it is an `np.memmap`, or is
    None for doubt. `blurs` has the joins that have lost its order or its class.
    """

    layout: Layout | None = None
    is_swapped: bool = False
    is_map: bool | None = False
    blurs: Blurs = frozenset()

    @property
    def order(self) -> list[int] | None:
        """The axes from the largest stride down, if that is not C order."""
        order = self.layout.memory_order if self.layout and all(self.layout.strides) else []
        return None if order == sorted(order) else order

    @property
    def _strides(self) -> tuple[int, ...] | None:
        """None if they are those of C order."""
        if not self.layout or self.layout.is_contiguous:
            return None
        return self.layout.strides

    def without_gaps(self) -> Form:
        if not (self.layout and (order := self.order)):
            return self._replace(layout=None)
        stored = Layout.contiguous(self.layout.transpose(order).shape)
        return self._replace(layout=stored.transpose([*map(order.index, sorted(order))]))

    def shared_with(self, other: Form) -> Form:
        """For an array that has one form or the other, as the data decides."""
        if self == other:
            return self
        if self._strides != other._strides:
            doubt(is_joined=True)
        first, second = self.without_gaps(), other.without_gaps()
        is_alike = (first.layout, first.is_swapped) == (second.layout, second.is_swapped)
        found = self if self[:2] == other[:2] else first if is_alike else Form()
        blurs, is_map = (
            self.blurs | other.blurs,
            self.is_map if self.is_map == other.is_map else None,
        )
        is_ordered = any(x.layout and has_order(x.layout.shape) for x in (first, second))
        if (is_ordered and not is_alike) or {self.is_map, other.is_map} == {True, False}:
            blurs |= {None}
        return found._replace(is_map=is_map, blurs=blurs)


class Spacing:
    """`layout` is onto storage of `shape`, which has a small gap wherever `model` has any."""

    def __init__(self, model: Layout) -> None:
        self.shape, self.layout = model.shape, Layout.contiguous(model.shape)
        self._is_dense = model.is_contiguous or model.overlaps_itself
        if self._is_dense:
            return
        order = [axis for axis in model.memory_order if model.shape[axis] > 1]
        self._order = order + [axis for axis, size in enumerate(model.shape) if size == 1]
        # A last axis of one element makes room for a gap between elements.
        self._sizes = sizes = (*(model.shape[axis] for axis in order), 1)
        self._signs = [-1 if model.strides[axis] < 0 else 1 for axis in order]
        steps = (*(abs(model.strides[axis]) for axis in order), 1)
        self._gaps = [0, *(steps[n - 1] != steps[n] * sizes[n] for n in range(1, len(sizes)))]
        self.shape = tuple(size + gap for size, gap in zip(sizes, self._gaps, strict=True))
        dense = Layout.contiguous(self.shape).strides
        signed = {axis: dense[n] * self._signs[n] for n, axis in enumerate(order)}
        offset = sum(-step * (model.shape[axis] - 1) for axis, step in signed.items() if step < 0)
        strides = tuple(signed.get(axis, 0) for axis in range(len(model.shape)))
        self.layout = Layout(model.shape, strides, offset)

    def spread(self, x: Value) -> Value:
        """Storage that holds `x`. Views never meet the gaps, so they read `x` itself."""
        if self._is_dense:
            return x
        x = views.reshape(views.transpose(x, self._order), self._sizes)
        for axis, sign in enumerate(self._signs):
            x = views.take_range(x, axis, range(x.shape[axis])[::sign])
        return joins.pad_with_zeros(x, [(0, int(gap), 0) for gap in self._gaps])

    def held(self, storage: Value) -> Value:
        """Undoes `spread`."""
        if storage.node and storage.op == Update(*strided.locate(self.layout, self.shape)):
            _, new, *indices = storage.node.operands
            if not indices:
                return new
        return strided.read(self.layout, storage)
