"""The part of an axis that a slice with traced bounds picks."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from nbx.errors import ArgumentError, DTypeError, IndexingError
from nbx.ir.graph import Value
from nbx.ops.elementwise import apply, full, scalar_constant
from nbx.tracing import convert, ranges
from nbx.tracing.number import Number
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

INT = np.dtype(np.int64)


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


def _from_start(index: Value, length: Value) -> Value:
    least, most = ranges.bounds(index)
    if least >= 0 or most < 0:
        return index if least >= 0 else plus(length, index)
    is_negative = apply("less", index, number(0), dtype=bool)
    return apply("where", is_negative, plus(length, index), index)


def _integer(x: Any) -> Value:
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
    """`length` is at most `capacity`. If it is zero, `start` may be out of range."""

    start: Value
    step: int
    length: Value
    capacity: int

    @staticmethod
    def of(length: Value | int, capacity: int) -> Window:
        return Window(number(0), 1, number(length) if isinstance(length, int) else length, capacity)

    def sliced(self, item: slice) -> Window:
        """By Python's rules, as `slice.indices` has them."""
        step = 1 if item.step is None else operator.index(item.step)
        if not step:
            raise ArgumentError("slice step cannot be zero")
        low = 0 if step > 0 else -1
        ends = [number(low), plus(self.length, number(low))]

        def clipped(bound: Any, default: Value) -> Value:
            if bound is None:
                return default
            return _at_most(_at_least(_from_start(_integer(bound), self.length), low), ends[1])

        first, stop = map(clipped, (item.start, item.stop), ends[:: 1 if step > 0 else -1])
        reach = plus(stop, first, -1) if step > 0 else plus(first, stop, -1)
        length = _at_least(reach, 0)
        if abs(step) > 1:
            length = apply("floor_divide", plus(length, number(abs(step) - 1)), number(abs(step)))
        room = self.capacity if (fixed := fixed_length(item)) is None or fixed <= 0 else fixed
        capacity = min(ranges.bounds(length)[1], -(-min(room, self.capacity) // abs(step)))
        return Window(plus(self.start, first, self.step), self.step * step, length, capacity)

    def position(self, item: Any) -> Value:
        """Of one element, with a check that it is there."""
        index = _from_start(_integer(item), self.length)
        outside = apply("less_equal", self.length, index, dtype=bool)
        if negative := ranges.beyond(index, 0, 2**63):
            outside = apply("logical_or", outside, negative)
        if ranges.bounds(index)[0] < 0 or ranges.bounds(index)[1] >= ranges.bounds(self.length)[0]:
            current().check(outside, IndexingError, "an index is out of bounds for a slice")
        return plus(self.start, index, self.step)
