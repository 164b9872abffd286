"""`np.pad`, which extends each axis in turn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, ShapeError, UnsupportedError
from nbx.library.numpy import creation, linspaces, rearranging, shapes
from nbx.library.numpy.shapes import cut
from nbx.library.typing import Array, ArrayLike, MaybeArray, ShapeLike
from nbx.ops import joins, views
from nbx.tracing import convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer

Edge = Callable[[Tracer, int, int, Any], Array]
"""From an array, an axis, a width and the mode's option, what comes after the array's end."""


@implements(np.pad, moves=True)
def pad(
    array: ArrayLike,
    pad_width: ArrayLike | dict[int, ShapeLike],
    mode: str = "constant",
    **options: Any,
) -> Tracer:
    a = padded = asarray(array)
    if mode not in _MODES:
        raise UnsupportedError(f"nbx cannot pad by {mode!r}; use one of {', '.join(_MODES)}")
    edge, keyword, default = _MODES[mode]
    if extra := options.keys() - {keyword}:
        raise ArgumentError(f"padding by {mode!r} takes no {extra.pop()}=")
    option = options.get(keyword, default)
    widths = _widths(pad_width, a.ndim)
    if edge is _constant and not shapes.ndim(option):
        filler = convert.stored(asarray(option)[()], a.dtype)
        padded = tracer.array(joins.pad(a.value, filler, [(*pair, 0) for pair in widths]))
    else:
        for axis, (before, after) in enumerate(widths):
            if not padded.shape[axis] and before + after and edge is not _constant:
                raise ShapeError(f"cannot extend the empty axis {axis} by {mode!r}")
            first, last = _pair(option, axis, a.ndim)
            head = [edge(shapes.flip(padded, axis), axis, before, first)] if before else []
            tail = [edge(padded, axis, after, last)] if after else []
            pieces = [*(shapes.flip(x, axis) for x in head), padded, *tail]
            padded = shapes.concatenate(pieces, axis, a.dtype, "unsafe")
    return tracer.array(padded.value, shapes.axis_order(a, "A"))


def _widths(given: ArrayLike | dict[int, ShapeLike], rank: int) -> list[tuple[int, int]]:
    if isinstance(given, dict):
        by_axis = {convert.axis(axis, rank): width for axis, width in given.items()}
        given = [_widths(by_axis.get(axis, 0), 1)[0] for axis in range(rank)]
    widths = shapes.sizes(given, "widths for np.pad")
    convert.require_broadcast(widths.shape, (rank, 2))
    if (widths < 0).any():
        raise ArgumentError("np.pad cannot take a negative width; slice the array instead")
    return [(before, after) for before, after in np.broadcast_to(widths, (rank, 2)).tolist()]


def _pair(option: MaybeArray, axis: int, rank: int) -> Tracer | tuple[str | None, str | None]:
    if option is None or isinstance(option, str):
        return option, option
    return shapes.broadcast_to(np.array(option) if type(option) is int else option, (rank, 2))[axis]


def _constant(a: Tracer, axis: int, width: int, value: ArrayLike) -> Tracer:
    return shapes.broadcast_to(value, views.with_axis(a.shape, axis, width))


def _edge(a: Tracer, axis: int, width: int, _: None) -> Tracer:
    return _constant(a, axis, width, cut(a, axis, -1))


def _wrap(a: Tracer, axis: int, width: int, _: None) -> Tracer:
    return rearranging.picked(a, np.arange(width) % a.shape[axis], axis)


def _mirror(skipped: int, a: Tracer, axis: int, width: int, parity: str) -> Tracer:
    """`skipped` says whether the mirror stands on the last element, or after it."""
    if parity not in ("even", "odd"):
        raise ArgumentError(f'reflect_type must be "even" or "odd", not {parity!r}')
    size = a.shape[axis]
    if size == 1:
        return _edge(a, axis, width, None)
    while (missing := size + width - a.shape[axis]) > 0:
        image = cut(shapes.flip(a, axis), axis, skipped, skipped + missing)
        image = 2 * cut(a, axis, -1) - image if parity == "odd" else image
        if image.shape[axis] == width:
            return image
        a = shapes.concatenate([a, image], axis, a.dtype, "unsafe")
    return cut(a, axis, size)


def _ramp(a: Tracer, axis: int, width: int, end: ArrayLike) -> Tracer:
    last = shapes.squeeze(cut(a, axis, -1), axis)
    ramp = linspaces.linspace(end, last, width, endpoint=False, dtype=a.dtype, axis=axis)
    return shapes.flip(ramp, axis)


def _statistic(
    function: Callable[..., Array], a: Tracer, axis: int, width: int, length: int | None
) -> Tracer:
    size = a.shape[axis]
    count = size if length is None else convert.shape(length)[0]
    found = function(cut(a, axis, max(size - count, 0)), axis=axis, keepdims=True)
    is_rounded = a.dtype.kind in "iu" and found.dtype.kind == "f"
    return _constant(a, axis, width, creation.array(np.rint(found) if is_rounded else found))


# Each mode's edge, and the name and default of its option.
_MODES: dict[str, tuple[Edge, str, object]] = {
    "constant": (_constant, "constant_values", 0),
    "empty": (_constant, "", 0),
    "edge": (_edge, "", None),
    "wrap": (_wrap, "", None),
    "reflect": (partial(_mirror, 1), "reflect_type", "even"),
    "symmetric": (partial(_mirror, 0), "reflect_type", "even"),
    "linear_ramp": (_ramp, "end_values", 0),
    "maximum": (partial(_statistic, np.max), "stat_length", None),
    "minimum": (partial(_statistic, np.min), "stat_length", None),
    "mean": (partial(_statistic, np.mean), "stat_length", None),
    "median": (partial(_statistic, np.median), "stat_length", None),
}
