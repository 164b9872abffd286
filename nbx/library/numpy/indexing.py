"""Reading and writing by index."""

import operator

import numpy as np

from nbx.errors import DTypeError
from nbx.ir.graph import Shape, Value
from nbx.ir.layout import Layout
from nbx.library.numpy import keys
from nbx.library.numpy.keys import Key
from nbx.library.numpy.live import indexing as live
from nbx.library.numpy.live.table import AnyArrayLike
from nbx.library.typing import ArrayLike, Numeric
from nbx.ops import indexed, views
from nbx.ops.elementwise import apply, full
from nbx.tracing import adoption, convert, stacking, tracer, varying
from nbx.tracing.dispatch import implements
from nbx.tracing.slices.live import conformed
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views import memory_maps
from nbx.tracing.views.storage import Address, Lens


class _Picks:
    """Part of an array that is picked by positions. `source` has the picked axes first."""

    def __init__(self, x: Tracer, key: Key) -> None:
        rest = [axis for axis in range(len(key.layout.shape)) if axis not in key.picks]
        self.key, self.source = key, x.viewed(key.layout.transpose([*key.picks, *rest]))
        self.whole, shape, at = x, key.shape, key.at or 0
        self.indices = [views.broadcast(pick, shape) for pick in key.picks.values()]
        others = list(range(len(shape), len(shape) + len(rest)))
        self.order = [*others[:at], *range(len(shape)), *others[at:]]
        gathered = (*shape, *(key.layout.shape[axis] for axis in rest))
        self.shape = tuple(gathered[axis] for axis in self.order)

    def get(self) -> Value:
        return views.transpose(indexed.gather(self.source.value, self.indices), self.order)

    def view(self) -> Tracer:
        """Scalars and slices pick a view, as in NumPy."""
        source = self.source
        model = Layout(self.shape, source.layout.strides[len(self.indices) :])
        lens = Lens(source.storage, model, source.dtype, self.get, self.put, self.address)
        return Tracer(lens, lens.layout, source.kind)

    def address(self) -> Address | None:
        if (source := self.source.storage.address(self.source.layout)) is None:
            return None
        shift, strides = source.shift, source.layout.strides
        for index, stride in zip(self.indices, strides, strict=False):
            shift = apply("add", shift, apply("multiply", index, full((), stride, np.int64)))
        return Address(
            Layout(self.shape, strides[len(self.indices) :], source.layout.offset), shift
        )

    def memory_order(self) -> list[int] | None:
        """Of what is picked. Ask NumPy, with tiny arrays laid out alike."""
        if len(self.shape) < 2 or 0 in self.source.shape:
            return None
        indices = (self.key.layouts.get(axis, Layout((), ())) for axis in self.key.picks)
        model = self.source.layout.model(bool)[tuple(x.model(np.intp) for x in indices)]
        strides = model.transpose(self.order).strides
        order = sorted(range(len(strides)), key=lambda axis: -strides[axis])
        return None if order == sorted(order) else order

    def put(self, value: Value, combine: str | None = None) -> None:
        if combine is None and value is self.get():
            self.whole.require_writable()
            return
        value = views.transpose(value, np.argsort(self.order).tolist())
        options = {"combine": combine, "distinct": self.key.is_distinct}
        self.whole.scatter(self.source.layout, self.indices, value, **options)


@implements(operator.getitem)
def getitem(x: Tracer, index: object) -> AnyArrayLike:
    if live.is_live_key(x, index := varying.as_index(index)):
        return live.getitem(x, index)
    key = keys.parse(x.layout, index)
    if not key.picks:
        view = (tracer.array(x.value) if x.is_scalar else x).viewed(key.layout)
        view.is_map = memory_maps.indexed(x)
        return view if view.shape or key.has_ellipsis else _scalar(view, x.kind)
    picks = _Picks(x, key)
    if key.at is None and (picks.shape or key.has_ellipsis):
        return picks.view()
    if x.storage.is_known and len(key.known) == len(key.picks):
        return adoption.call_on_real(operator.getitem, (x, index), {})
    found = tracer.array(picks.get(), picks.memory_order(), x.storage.is_swapped)
    return found if found.shape or key.has_ellipsis else _scalar(found, x.kind)


def _scalar(x: Tracer, within: Kind) -> Numeric:
    if (known := x.known()) is not None:
        return known.item() if within is Kind.LIST else known[()]
    return tracer.of_kind(x.value, Kind.WEAK if within is Kind.LIST else Kind.SCALAR)


@implements(operator.setitem)
def setitem(x: Tracer, index: object, value: ArrayLike) -> None:
    if live.is_live_key(x, index := varying.as_index(index)):
        live.setitem(x, index, value)
        return
    if x.kind is not Kind.ARRAY:
        x.require_writable()
    if adoption.is_known((x, value, index)) and x.storage.is_own:
        adoption.call_on_real(operator.setitem, (x, index, value), {})
        return
    key = keys.parse(x.layout, index)
    if key.picks:
        picks = _Picks(x, key)
        picks.put(fitted(value, picks.shape, x.dtype, is_basic=key.at is None))
    else:
        x.viewed(key.layout).write(fitted(value, key.layout.shape, x.dtype, is_basic=True))


def fitted(x: object, shape: Shape, dtype: np.dtype, is_basic: bool = False) -> Value:
    """`x` as an assignment takes it. It may have extra leading axes of size 1.

    NumPy checks that its own scalars fit only if the index `is_basic`, with no array in it.
    """
    x = varying.widest(x)
    x = conformed(stacking.promoted(x, [np.float64]) if dtype.kind in "fc" else x, shape)
    if convert.promotes_as(x) is complex and dtype.kind not in "bc":
        raise DTypeError(f"a complex number cannot be stored as {dtype}; take its real part")
    value = (convert.stored if is_basic else convert.value)(x, dtype)
    extra = value.ndim - len(shape)
    if shape and extra > 0 and set(value.shape[:extra]) == {1}:
        value = views.reshape(value, value.shape[extra:])
    convert.require_broadcast(value.shape, shape)
    return views.broadcast(value, shape)


def combine(x: Tracer, index: object, value: Value, function: str) -> None:
    """For `ufunc.at`: an element that is picked again is combined again."""
    key = keys.parse(x.layout, index)
    if key.picks:
        picks = _Picks(x, key)
        picks.put(fitted(tracer.array(value), picks.shape, value.dtype), function)
    else:
        value = fitted(tracer.array(value), key.layout.shape, value.dtype)
        x.scatter(key.layout, (), value, combine=function)
