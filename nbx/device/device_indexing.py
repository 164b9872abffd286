"""The indexing that a device array does outside any trace: plain views, and masks."""

import operator
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from nbx.errors import IndexingError
from nbx.ir.graph import Shape
from nbx.tracing.adoption import DeviceBacked
from nbx.tracing.tracer import Kind


class Basic(NamedTuple):
    """`key` has an ellipsis, so NumPy gives a view even for one element, and reads nothing."""

    key: tuple[int | slice | EllipsisType | None, ...]
    is_element: bool


def _items(key: object) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _is_integer(item: object) -> bool:
    if isinstance(item, DeviceBacked):
        return item._kind is Kind.SCALAR and item.dtype.kind in "iu"
    return isinstance(item, int | np.integer) and type(item) is not bool


def basic(key: object, shape: Shape) -> Basic | None:
    """The key, if it has nothing but integers, slices, an ellipsis and None."""
    items = _items(key)
    if not all(x is None or x is ... or type(x) is slice or _is_integer(x) for x in items):
        return None
    items = tuple(operator.index(x) if _is_integer(x) else x for x in items)
    try:
        is_element = np.isscalar(np.broadcast_to(False, shape)[items])
    except IndexError as error:
        raise IndexingError(str(error)) from None
    return Basic(items if ... in items else (*items, ...), is_element)


def without_masks(key: object, shape: Shape) -> tuple[object, ...]:
    """With the positions that each mask picks in its place, so that the result has a known size."""
    items = [np.asarray(x) if _is_list_of_bools(x) else x for x in _items(key)]
    is_mask = [getattr(x, "dtype", None) == np.bool_ and x.ndim > 0 for x in items]
    widths = [
        x.ndim if mask else int(not (x is None or x is ... or isinstance(x, bool | np.bool_)))
        for x, mask in zip(items, is_mask, strict=True)
    ]
    found: list[object] = []
    axis = 0
    for item, mask, width in zip(items, is_mask, widths, strict=True):
        if mask and item.shape != shape[axis : axis + width]:
            raise IndexingError(
                f"a mask of shape {item.shape} does not fit shape {shape} from axis {axis} on"
            )
        found += item.nonzero() if mask else [item]
        axis += len(shape) - sum(widths) if item is ... else width
    return tuple(found)


def _is_list_of_bools(x: object) -> bool:
    return (
        type(x) is list and bool(x) and (type(x[0]) in (bool, np.bool_) or _is_list_of_bools(x[0]))
    )
