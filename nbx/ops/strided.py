"""Reads and writes of flat storage through a layout, as views and updates."""

import functools
import math

from nbx.ir.graph import Shape, Value
from nbx.ir.index import Index, Var, unravel
from nbx.ir.layout import Layout
from nbx.ops import indexed, views
from nbx.ops.indexed import Update
from nbx.ops.views import Coordinate, View


def read(layout: Layout, storage: Value) -> Value:
    """The elements that a layout picks out."""
    if layout.size == storage.size and layout.is_contiguous:
        return views.reshape(storage, layout.shape)
    shape, view = locate(layout, storage.shape)
    return views.view(views.reshape(storage, shape), view.shape, view.coordinates)


def write(layout: Layout, storage: Value, new: Value) -> Value:
    """The storage, with `new` in the place of the elements that a layout picks out."""
    order = layout.memory_order
    if layout.size == storage.size and layout.transpose(order).is_contiguous:
        return views.reshape(views.transpose(new, order), storage.shape)
    return indexed.update(storage, Update(*locate(layout, storage.shape)), new)


@functools.lru_cache(4096)
def locate(layout: Layout, storage: Shape) -> tuple[Shape, View]:
    """A shape for the storage, its own if possible, on which `layout` is an affine view."""
    rank, size = len(layout.shape), math.prod(storage)
    if layout.size == 0:
        return storage, View(layout.shape, (Coordinate(0, (0,) * rank),) * len(storage))
    axes = [Var(extent) for extent in layout.shape]
    flat = sum(
        (Index.of(a) * s for a, s in zip(axes, layout.strides, strict=True)), Index(layout.offset)
    )
    for shape in (storage, _shape_from_strides(layout, size), (size,)):
        point = unravel(flat, shape)
        if all(isinstance(atom, Var) for index in point for atom in index.terms):
            break
    steps = (Coordinate(i.const, tuple(i.terms.get(axis, 0) for axis in axes)) for i in point)
    return shape, View(layout.shape, tuple(steps))


def _shape_from_strides(layout: Layout, size: int) -> Shape:
    """Undoes a reshape: cuts the storage at each stride that divides what is left of it."""
    shape = []
    for axis in layout.memory_order:
        stride = abs(layout.strides[axis])
        if layout.shape[axis] > 1 and 1 < stride < size and size % stride == 0:
            shape.append(size // stride)
            size = stride
    return (*shape, size)
