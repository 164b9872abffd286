"""The part of an axis that a traced mask, or a slice with traced bounds, picks."""

from __future__ import annotations

import operator
from typing import NamedTuple, SupportsIndex

import numpy as np

from nbx.errors import ArgumentError, DTypeError, IndexingError
from nbx.ir.graph import Value
from nbx.ops import indexed
from nbx.ops.elementwise import apply, cast, full, scalar_constant
from nbx.tracing import convert, ranges
from nbx.tracing.number import Number
from nbx.tracing.slices.masks import Mask
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

INT = np.dtype(np.int64)
OUTSIDE = "an index is out of bounds for an array whose length depends on the data"


def number(n: int) -> Value:
    return full((), n, INT)


def plus(x: Value, y: Value, factor: int = 1) -> Value:
    """`x + factor * y`, with nothing left for constants."""
    if (known := scalar_constant(y)) is not None and not y.shape:
        if (first := scalar_constant(x)) is not None:
            return number(int(first) + factor * int(known))
        return apply("add", x, number(factor * int(known))) if known else x
    term = y if factor == 1 else apply("multiply", y, number(factor))
    return term if scalar_constant(x) == 0 else apply("add", x, term)


def _at_least(x: Value, low: int) -> Value:
    least, most = ranges.bounds(x)
    return x if least >= low else number(low) if most <= low else apply("maximum", x, number(low))


def _at_most(x: Value, high: Value) -> Value:
    return x if ranges.bounds(x)[1] <= ranges.bounds(high)[0] else apply("minimum", x, high)


def from_start(index: Value, length: Value) -> Value:
    least, most = ranges.bounds(index)
    if least >= 0 or most < 0:
        return index if least >= 0 else plus(length, index)
    is_negative = apply("less", index, number(0), dtype=bool)
    return apply("where", is_negative, plus(length, index), index)


def _integer(x: SupportsIndex) -> Value:
    if type(x) is Number and isinstance(x.example, int | np.integer):
        return convert.value(x, INT)
    if type(x) is not Tracer:
        return number(max(-(2**62), min(operator.index(x), 2**62)))
    if x.shape or x.dtype.kind not in "biu":
        raise DTypeError(f"an index or a bound of a slice must be an integer, not {x!r}")
    return convert.value(np.minimum(x, 2**62) if x.dtype == np.uint64 else x, INT)


def fixed_length(item: slice) -> int | None:
    """How far a forward slice's stop is from its start, if the data does not decide that."""
    is_forward = item.step is None or operator.index(item.step) > 0
    if item.start is None or item.stop is None or not is_forward:
        return None
    ends = item.stop, item.start
    stop, start = (convert.value(x, INT) if type(x) is Tracer else _integer(x) for x in ends)
    return ranges.difference(stop, start)


class Window(NamedTuple):
    """`length` is at most `capacity`. If it is zero, `start` may be out of range.

    With a `mask`, it is a slice of the positions which that picks. One that `is_bulk` is apt to be
    a fair share of its capacity.
    """

    start: Value
    step: int
    length: Value
    capacity: int
    mask: Mask | None = None
    is_bulk: bool = False

    @staticmethod
    def of(length: Value | int, capacity: int, is_bulk: bool = False) -> Window:
        length = number(length) if isinstance(length, int) else length
        return Window(number(0), 1, length, capacity, None, is_bulk)

    @staticmethod
    def picked_by(mask: Mask) -> Window:
        return Window(number(0), 1, mask.total, mask.value.size, mask, True)

    @property
    def is_all_picked(self) -> bool:
        if not self.mask or self.step != 1 or scalar_constant(self.start) != 0:
            return False
        return self.length is self.mask.total and self.capacity == self.mask.value.size

    @property
    def packed(self) -> Window:
        """The window of a copy that starts with these elements."""
        return Window.of(self.length, self.capacity, self.is_bulk)

    @property
    def fresh(self) -> Window:
        """The window of an elementwise result, which leaves picked elements where they lie."""
        return self if self.is_all_picked else self.packed

    def sliced(self, item: slice) -> Window:
        """By Python's rules, as `slice.indices` has them."""
        step = 1 if item.step is None else operator.index(item.step)
        if not step:
            raise ArgumentError("slice step cannot be zero")
        low = 0 if step > 0 else -1
        ends = [number(low), plus(self.length, number(low))]

        def clipped(bound: SupportsIndex | None, default: Value) -> Value:
            if bound is None:
                return default
            if (
                type(bound) is int
                and 0 <= bound < self.capacity
                and step > 0
                and default is ends[0]
            ):
                return number(bound)  # Past the end, it still leaves a length of zero.
            return _at_most(_at_least(from_start(_integer(bound), self.length), low), ends[1])

        first, stop = map(clipped, (item.start, item.stop), ends[:: 1 if step > 0 else -1])
        reach = plus(stop, first, -1) if step > 0 else plus(first, stop, -1)
        length = _at_least(reach, 0)
        if abs(step) > 1:
            length = apply("floor_divide", plus(length, number(abs(step) - 1)), number(abs(step)))
        room = self.capacity if (fixed := fixed_length(item)) is None or fixed <= 0 else fixed
        capacity = min(ranges.bounds(length)[1], -(-min(room, self.capacity) // abs(step)))
        start = plus(self.start, first, self.step)
        return self._replace(start=start, step=self.step * step, length=length, capacity=capacity)

    def places(self, index: Value) -> Value:
        """Where along the axis the elements with these numbers lie."""
        index = plus(self.start, index, self.step)
        if not self.mask:
            return index
        known = scalar_constant(index)
        table = self.mask.positions(None if known is None else int(known) + 1)
        return cast(indexed.gather(table, [index]), INT)

    def position(self, item: SupportsIndex) -> Value:
        """Of one element, with a check that it is there."""
        index = from_start(_integer(item), self.length)
        outside = apply("less_equal", self.length, index, dtype=bool)
        if negative := ranges.beyond(index, 0, 2**63):
            outside = apply("logical_or", outside, negative)
        if ranges.bounds(index)[0] < 0 or ranges.bounds(index)[1] >= ranges.bounds(self.length)[0]:
            current().check(outside, IndexingError, OUTSIDE)
        return self.places(index)
