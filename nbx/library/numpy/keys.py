"""Reads an index: what it selects by strides alone, and what by arrays of positions."""

import builtins
import operator
from collections.abc import Sequence
from dataclasses import field, replace
from types import EllipsisType
from typing import TypeGuard

import numpy as np

from nbx.errors import IndexingError, UnsupportedError
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Shape, Value
from nbx.ir.layout import Layout
from nbx.ops.elementwise import apply, cast, full
from nbx.tracing import adoption, convert, foreign, freezing, narrowing, ranges
from nbx.tracing.number import Number
from nbx.tracing.slices.live import Live
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback


@dataclass
class Key:
    """An index, applied to a layout as far as strides go. Axes are those of the new `layout`."""

    layout: Layout
    # Positions along some axes, all within range.
    picks: dict[int, Value] = field(default_factory=dict)
    # How each was laid out, which decides the layout of what is picked.
    layouts: dict[int, Layout] = field(default_factory=dict)
    # The same positions, where they are known.
    known: dict[int, np.ndarray] = field(default_factory=dict)
    # Where the axes of the picks go in the result. None if no array is among them.
    at: int | None = None
    has_ellipsis: bool = False

    @property
    def shape(self) -> Shape:
        """Of the picks."""
        shapes = [pick.shape for pick in self.picks.values()]
        try:
            return np.broadcast_shapes(*shapes)
        except ValueError:
            raise IndexingError(f"index arrays of shapes {shapes} do not broadcast") from None

    @property
    def is_distinct(self) -> bool:
        """Whether no position is picked twice."""
        if all(pick.size == 1 for pick in self.picks.values()):
            return True
        if not self.known:
            return False
        sizes = [self.layout.shape[axis] for axis in self.known]
        flat = np.ravel_multi_index(tuple(self.known.values()), sizes)
        return bool(np.unique(flat).size == np.prod(self.shape))


def parse(layout: Layout, key: object) -> Key:
    items = [operand(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare, has_ellipsis = spare_axes(items, len(layout.shape)), any(x is ... for x in items)
    reader = _Reader(layout)
    starts = []
    for item in items if has_ellipsis else [*items, ...]:
        starts.append(len(reader.shape))
        for each in [slice(None)] * spare if item is ... else [item]:
            reader.read(each)
    found = replace(reader.key, layout=reader.layout, has_ellipsis=has_ellipsis)
    if any(type(item) is Tracer and not (item.is_scalar and item.dtype != bool) for item in items):
        # Beside an array an integer counts as one too. If they stand apart, their axes go first.
        picking = advanced(items)
        together = picking[-1] - picking[0] < len(picking)
        windows = sum(axis in reader.windows for axis in range(starts[picking[0]]))
        found.at = starts[picking[0]] - windows if together else 0
    return found


Item = int | slice | EllipsisType | Number | Tracer | Live | None
"""One part of an index, once `operand` has converted it."""


def operand(item: object) -> Item:
    """One item of an index, with any array as a tracer."""
    item = (
        adoption.adopt(item) if isinstance(item, adoption.DeviceBacked) else foreign.data_of(item)
    )
    if item is None or item is ... or type(item) is int or type(item) is slice:
        return item
    if type(item) is Number and isinstance(item.example, int | np.integer):
        return item.fixed() if item.is_fixed or type(item.example) is bool else item
    if not isinstance(item, np.ndarray | Tracer | bool | np.bool_) and hasattr(item, "__index__"):
        return operator.index(item)
    if isinstance(item, list | tuple | range) and adoption.is_known(item) and not np.size(item):
        item = np.array(item, np.intp)
    if (mixed := convert.mixed(item)) and mixed.number.dtype == bool != mixed.type.dtype:
        current().exit(mixed.is_python, "the data decides whether an index is a bool")
    is_numeric = not isinstance(item, str | dict | set)
    if not is_numeric or (array := convert.asarray(item)).dtype.kind not in "biu":
        error = IndexingError(
            f"{item!r} is not an index; use integers, slices, ..., None, or integer or bool arrays"
        )
        if narrowing.when_int(item):
            raise Fallback("the data decides whether an index is an int or a float", error=error)
        raise error
    return convert.asarray(np.array(item)) if isinstance(item, bool | np.bool_) else array


def is_mask(item: object) -> TypeGuard[Tracer | Live]:
    return (type(item) is Tracer or type(item) is Live) and item.dtype == bool


def width(item: object) -> int:
    """How many axes an item takes."""
    return item.ndim if is_mask(item) else int(item is not None and item is not ...)


def spare_axes(items: Sequence[object], rank: int) -> int:
    """How many an ellipsis stands for."""
    if sum(x is ... for x in items) > 1:
        raise IndexingError("an index can have only one ellipsis (...)")
    if (used := sum(map(width, items))) > rank:
        raise IndexingError(f"too many indices for an array of {rank} axes: {used} were given")
    return rank - used


def advanced(items: Sequence[object]) -> list[int]:
    """The places of the integers and the arrays."""
    return [n for n, x in enumerate(items) if not (x is None or x is ... or type(x) is slice)]


class _Reader:
    def __init__(self, layout: Layout) -> None:
        self.old = list(enumerate(zip(layout.shape, layout.strides, strict=True)))[::-1]
        self.shape: list[int] = []
        self.strides: list[int] = []
        self.offset = layout.offset
        self.key = Key(layout)
        self.windows: list[int] = []

    @property
    def layout(self) -> Layout:
        return Layout(tuple(self.shape), tuple(self.strides), self.offset)

    def keep(self, size: int, stride: int) -> None:
        self.shape.append(size)
        self.strides.append(stride)

    def read(self, item: Item) -> None:
        if item is None:
            self.keep(1, 0)
        elif is_mask(item):
            self.mask(item)
        else:
            axis, (size, stride) = self.old.pop()
            if type(item) is slice:
                self.slice(item, size, stride)
            elif type(item) is int:
                self.offset += stride * _position(item, axis, size)
            else:
                assert type(item) is Tracer or type(item) is Number
                self.pick(item, axis, size)
                self.keep(size, stride)

    def pick(self, item: Tracer | Number, axis: int, size: int) -> None:
        at = len(self.shape)
        if type(item) is Tracer:
            self.key.layouts[at] = item.layout
        if type(item) is Number:
            item = item.derive(_position, item, axis, size)
            self.key.picks[at] = convert.value(item, np.dtype(np.int64))
        elif (known := item.known()) is not None:
            known = known.astype(np.int64)
            for extreme in (known.min(), known.max()) if known.size else ():
                _position(extreme, axis, size)
            self.key.known[at] = known = np.where(known < 0, known + size, known)
            self.key.picks[at] = convert.value(known)
        else:
            # NumPy wraps an array of uint64 round to negative positions, but not a scalar.
            if item.is_scalar and item.dtype == np.uint64:
                _require_within(item.value, axis, size)
            self.key.picks[at] = checked(convert.value(item, np.dtype(np.int64)), axis, size)

    def mask(self, mask: Tracer | Live) -> None:
        if not mask.ndim:
            self.old.append((0, (1, 0)))
            mask = mask[None]
        axes = self.old[: -mask.ndim - 1 : -1]
        shape = tuple(size for _, (size, _) in axes)
        if any(own not in (0, size) for own, size in zip(mask.shape, shape, strict=True)):
            raise IndexingError(f"a mask of shape {mask.shape} cannot index axes of shape {shape}")
        known = mask.known() if mask.size else np.zeros(mask.shape, bool)
        assert known is not None  # Any other gives a live length.
        for positions in known.nonzero():
            self.read(convert.asarray(positions))

    def slice(self, item: slice, size: int, stride: int) -> None:
        if not adoption.is_known(convert.without_scalars(item)):
            self.window(item, size, stride)
            return
        if item.start is item.stop is item.step is None:  # The size may be symbolic.
            self.keep(size, stride)
            return
        picks = range(size)[item]
        self.keep(len(picks), stride * picks.step)
        self.offset += stride * picks.start

    def window(self, item: builtins.slice, size: int, stride: int) -> None:
        """A slice with traced bounds is a pick among all the windows of its length."""
        step = 1 if item.step is None else operator.index(item.step)
        ends = [
            convert.value(x, np.dtype(np.int64)) for x in (item.start, item.stop) if x is not None
        ]
        length = ranges.difference(ends[1], ends[0]) if len(ends) == 2 and step > 0 else None
        if length is None or not 0 < length <= size:
            freezing.attempt(*ends, scalars=True)
            raise UnsupportedError(
                "the length of this slice depends on the data, and the index has an array too; "
                "index in two steps, as in x[rows][:, :n]"
            )
        start, last = ends[0], size - length
        is_unsigned = convert.result_type(item.start).kind == "u"
        if is_unsigned and (negative := ranges.beyond(start, 0, 2**63)):
            current().check(negative, IndexingError, ranges.WRAPPED, is_limit=True)
        if outside := ranges.beyond(start, 0, last):
            freezing.unfold(start)  # Python would cut the slice short.
            # From the end, a slice that stops at 0 is empty.
            wrapped = apply("add", start, full((), size, np.int64))
            wrong = ranges.beyond(wrapped, 0, last - 1)
            message = f"a slice of {length} from a traced start runs past an axis of size {size}"
            failed = apply("logical_and", outside, wrong or outside)
            current().check(failed, IndexingError, message, is_limit=True)
            start = apply("where", outside, wrapped, start)
        self.windows.append(len(self.shape))
        self.key.picks[len(self.shape)] = start
        self.keep(last + 1, stride)
        self.keep(len(range(0, length, step)), stride * step)


def _position(index: int, axis: int, size: int) -> int:
    if not -size <= index < size:
        raise IndexingError(f"index {index} is out of bounds for axis {axis} with size {size}")
    return int(index) % size


def _require_within(index: Value, axis: int, size: int) -> None:
    if outside := ranges.beyond(index, -size, size - 1):
        message = f"an index is out of bounds for axis {axis} with size {size}"
        current().check(outside, IndexingError, message)


def checked(index: Value, axis: int, size: int) -> Value:
    """Counted from the start, with a check that it is in range."""
    index = cast(index, np.int64)
    _require_within(index, axis, size)
    if negative := ranges.beyond(index, 0, 2**63):
        return apply("where", negative, apply("add", index, full((), size, np.int64)), index)
    return index
