"""Lays a value out like the view that it stands for, so that the same reshapes of it are views."""

from __future__ import annotations

from typing import NamedTuple

from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.ops import joins, strided, views
from nbx.ops.indexed import Update
from nbx.tracing.views import orders
from nbx.tracing.views.orders import Blurs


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
            orders.doubt(is_joined=True)
        first, second = self.without_gaps(), other.without_gaps()
        is_alike = (first.layout, first.is_swapped) == (second.layout, second.is_swapped)
        found = self if self[:2] == other[:2] else first if is_alike else Form()
        blurs, is_map = (
            self.blurs | other.blurs,
            self.is_map if self.is_map == other.is_map else None,
        )
        has_order = any(x.layout and orders.has_order(x.layout.shape) for x in (first, second))
        if (has_order and not is_alike) or {self.is_map, other.is_map} == {True, False}:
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
