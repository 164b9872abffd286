"""Indexing."""

import operator
from typing import Any

import numpy as np

from nbx.errors import IndexingError, UnsupportedError
from nbx.tracing import tracer
from nbx.tracing.dispatch import implements
from nbx.tracing.layout import Layout
from nbx.tracing.number import Number
from nbx.tracing.tracer import Tracer


@implements(operator.getitem)
def getitem(x: Tracer, key: Any) -> Tracer:
    items = [
        item.fixed() if type(item) is Number else item
        for item in (key if isinstance(key, tuple) else (key,))
    ]
    view = x.viewed(_basic(x.layout, _expand_ellipsis(items, x.shape)))
    keeps_array = view.shape or any(item is ... for item in items)
    return view if keeps_array else tracer.result(view.value)


def _expand_ellipsis(items: list[Any], shape: tuple[int, ...]) -> list[Any]:
    dots = [n for n, item in enumerate(items) if item is ...]
    used = sum(item is not None for item in items) - len(dots)
    if len(dots) > 1:
        raise IndexingError("an index can have only one ellipsis (...)")
    if used > len(shape):
        raise IndexingError(f"too many indices for an array of shape {shape}: {used} were given")
    at = dots[0] if dots else len(items)
    return [*items[:at], *[slice(None)] * (len(shape) - used), *items[at + 1 :]]


def _basic(layout: Layout, items: list[Any]) -> Layout:
    shape, strides, offset = [], [], layout.offset
    axes = enumerate(zip(layout.shape, layout.strides, strict=True))
    for item in items:
        if item is None:
            shape.append(1)
            strides.append(0)
            continue
        axis, (size, stride) = next(axes)
        if isinstance(item, slice):
            picks = range(size)[item]
            shape.append(len(picks))
            strides.append(stride * picks.step)
            offset += stride * picks.start
        else:
            offset += stride * _position(item, axis, size)
    return Layout(tuple(shape), tuple(strides), offset)


def _position(item: Any, axis: int, size: int) -> int:
    if isinstance(item, Tracer | np.ndarray | list | tuple | bool | np.bool_):
        raise UnsupportedError(
            "nbx cannot index with arrays or masks; use integers and slices, or np.where"
        )
    if not hasattr(item, "__index__"):
        raise IndexingError(f"{item!r} is not an index; use integers, slices, ... or None")
    if not -size <= (index := operator.index(item)) < size:
        raise IndexingError(f"index {index} is out of bounds for axis {axis} with size {size}")
    return index % size
