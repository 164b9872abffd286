"""What a `for` loop can take its items from by number, and so without being unrolled."""

from __future__ import annotations

import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NoReturn, SupportsIndex

import numpy as np

from nbx.errors import ArgumentError, DTypeError, UnsupportedError
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Value
from nbx.ops.elementwise import apply, full, scalar_constant
from nbx.tracing import adoption, convert, freezing, ranges, tracer
from nbx.tracing.freezing import Speculation
from nbx.tracing.slices.live import Live
from nbx.tracing.trace import Pace, current, is_tracing
from nbx.tracing.tracer import Kind, Tracer

INT = np.dtype(np.int64)
# Sums and differences of numbers up to this size cannot wrap.
_LARGEST = 2**61

Count = int | Value


@dataclass(frozen=True)
class Indexed:
    """`item` takes a number below `length`. Either may be traced."""

    length: Count
    item: Callable[[Count], object]

    def __iter__(self) -> Cursor:
        return Cursor(self)

    def refusal(self) -> UnsupportedError:
        freezing.attempt(constant(self.length), scalars=True)
        return UnsupportedError(
            "a bound of this range has no data while it is traced, so only a loop can take it"
        )

    def __reversed__(self) -> Cursor:
        return Cursor(Indexed(self.length, lambda k: self.item(_from_end(self.length, k))))

    @property
    def known_length(self) -> int:
        if isinstance(self.length, int):
            return self.length
        raise self.refusal()


@dataclass(frozen=True, eq=False, repr=False)
class Range:
    """Stands for a `range` with a traced bound. Only a loop can take it."""

    sequence: Indexed

    def __iter__(self) -> Cursor:
        return iter(self.sequence)

    def __reversed__(self) -> Cursor:
        return reversed(self.sequence)

    def refuse(self, *_: object) -> NoReturn:
        raise self.sequence.refusal()

    __array__ = __bool__ = __eq__ = __hash__ = __nbx_type__ = __repr__ = refuse


class Cursor(Iterator[object]):
    """An iterator. Its `position` is None once that depends on the data."""

    def __init__(self, sequence: Indexed) -> None:
        self.sequence = sequence
        self.position: int | None = 0
        self._pace = Pace()

    def __next__(self) -> object:
        position, length = self.known_position, self.sequence.known_length
        if position >= length:
            raise StopIteration
        self._pace.check(position, length - position)
        self.position = position + 1
        return self.sequence.item(position)

    def take(self) -> tuple[bool | Value, object]:
        """Whether there is another item, and that item."""
        position, length = self.known_position, self.sequence.length
        least, most = bounds(length)
        if position >= most:
            return False, None
        self.position = position + 1
        is_there = position < least or apply(
            "less", constant(position), constant(length), dtype=bool
        )
        return is_there, self.sequence.item(position)

    def give_up(self) -> None:
        self.position, Speculation.current().is_folded = None, True

    @property
    def known_position(self) -> int:
        if self.position is None:
            raise UnsupportedError(
                "an iterator is used again after a loop has taken some of its items; make a new one"
            )
        return self.position


class Stream(Iterator[object]):
    """Any other iterator. It cannot be rewound, so only the region that made it may advance it.

    Nothing but its loop can see one that `is_private`.
    """

    def __init__(self, items: Iterator[object], is_private: bool) -> None:
        self._items, self.is_private, self._region = items, is_private, current().region

    def __next__(self) -> object:
        if is_tracing() and (region := current().region) and region is not self._region:
            raise freezing.Decline("it takes an item from an iterator that was made before it")
        return adoption.adopt(next(self._items))


def take(iterator: Iterator[object]) -> tuple[bool | Value, object]:
    if type(iterator) is Cursor:
        return iterator.take()
    for item in iterator:
        return True, item
    return False, None


def constant(number: Count) -> Value:
    return full((), number, INT) if isinstance(number, int) else number


def bounds(number: Count) -> tuple[int, int]:
    return (number, number) if isinstance(number, int) else ranges.bounds(number)


def _python(number: Count) -> Tracer | int:
    return number if isinstance(number, int) else tracer.of_kind(number, Kind.WEAK)


def _from_end(length: Count, k: Count) -> Count:
    if isinstance(length, int) and isinstance(k, int):
        return length - 1 - k
    found = apply("subtract", apply("subtract", constant(length), constant(1)), constant(k))
    return found if isinstance(k, int) else ranges.promise(found, 0, max(bounds(length)[1] - 1, 0))


def _integer(x: SupportsIndex) -> Count:
    if type(x) is not Tracer or x.known() is not None:
        return operator.index(x)
    if x.shape or (x.dtype.kind not in "iu" and x.kind is not Kind.WEAK) or x.dtype.kind in "fc":
        raise DTypeError(f"a bound of a range must be an integer, not {x!r}")
    ranges.require_fit(value := convert.value(x, INT if convert.mixed(x) else None), INT)
    return convert.value(tracer.result(value), INT)


def _progression(first: Count, stop: Count, step: Count) -> Indexed:
    def item(k: Count) -> Tracer | int:
        if all(isinstance(n, int) for n in (first, step, k)):
            return first + step * k  # type: ignore[operator]
        found = constant(k) if step == 1 else apply("multiply", constant(k), constant(step))
        found = found if first == 0 else apply("add", found, constant(first))
        if isinstance(k, int):
            return _python(found)
        # It cannot have wrapped, since it lies between the ends.
        (low, high), (least, most), steps = bounds(first), bounds(stop), bounds(step)
        low = low if steps[0] >= 0 else min(low, least + 1)
        high = most - 1 if steps[0] >= 0 else high if steps[1] <= 0 else max(high, most - 1)
        if all(isinstance(n, int) for n in (first, stop, step)):
            low, high = sorted((first, range(first, stop, step)[-1]))  # type: ignore[arg-type, type-var, assignment]
        return _python(found if found is k else ranges.promise(found, low, max(low, high)))

    if all(isinstance(n, int) for n in (first, stop, step)):
        return Indexed(max(-((first - stop) // step), 0), item)  # type: ignore[operator]
    return Indexed(_length(*map(constant, (first, stop, step))), item)


def _length(first: Value, stop: Value, step: Value) -> Value:
    count = stop if scalar_constant(first) == 0 else apply("subtract", stop, first)
    if scalar_constant(step) != 1:
        count = apply("negative", apply("floor_divide", apply("subtract", first, stop), step))
    return apply("maximum", count, constant(0))


def _range(*args: SupportsIndex) -> range | Range:
    if adoption.is_known(convert.without_scalars(args)) or not 0 < len(args) <= 3:
        return range(*args)
    first, stop, step = map(_integer, [(0, *args, 1), (*args, 1), args][len(args) - 1])
    if bounds(step)[0] <= 0 <= bounds(step)[1]:
        is_zero = apply("equal", constant(step), constant(0), dtype=bool)
        current().check(is_zero, ArgumentError, "range() arg 3 must not be zero")
    Speculation.current().is_folded = True
    return Range(_progression(first, stop, step))


def indexed(x: object) -> Indexed | None:
    """None if Python must hand out the items. A cursor is left as it is."""
    x = adoption.adopt(x)
    if type(x) is range and max(map(abs, (x.start, x.stop, x.step))) < _LARGEST:
        return _progression(x.start, x.stop, x.step)
    if type(x) is Tracer and x.shape:
        return Indexed(len(x), lambda k: x[_python(k)])
    if type(x) is Live:
        window = x.windows.get(0)
        return Indexed(window.length if window else len(x), lambda k: x.row(constant(k)))
    if type(x) is Range or (type(x) is Cursor and x.position == 0):
        return x.sequence
    return x if type(x) is Indexed else None


def _combined(combine: Callable[..., Indexed | None], /, *args: object, **named: object) -> Cursor:
    """A cursor over some sequences at once. Any cursors among them are used up."""
    sequences, cursors = list(map(indexed, args)), [x for x in args if type(x) is Cursor]
    is_simple = args and all(sequences) and len(set(cursors)) == len(cursors)
    if not (is_simple and (found := combine(*sequences, **named))):
        return NotImplemented
    for cursor in cursors:
        cursor.give_up()
    return Cursor(found)


def _zipped(*sequences: Indexed, strict: bool = False) -> Indexed | None:
    lengths = [x.length for x in sequences]
    if strict and len(set(lengths)) > 1:
        return None
    length, *others = lengths
    for other in others:
        if isinstance(length, int) and isinstance(other, int):
            length = min(length, other)
        else:
            length = apply("minimum", constant(length), constant(other))
    return Indexed(length, lambda k: tuple(x.item(k) for x in sequences))


def _enumerated(sequence: Indexed, start: int = 0) -> Indexed:
    start = start if type(start) is Tracer else operator.index(start)
    first = start if type(start) is int else _python(_integer(start))
    return Indexed(sequence.length, lambda k: (_shifted(_python(k), first), sequence.item(k)))


def _shifted(number: Tracer | int, by: Tracer | int) -> Tracer | int:
    return number if type(by) is int and not by else number + by


def _product(*sequences: Indexed, repeat: int = 1) -> Indexed | None:
    sequences *= operator.index(repeat)
    sizes = [x.length for x in sequences if isinstance(x.length, int)]
    if len(sizes) < len(sequences):
        return None

    def item(k: Count) -> tuple[object, ...]:
        return tuple(x.item(n) for x, n in zip(sequences, _unravelled(k, sizes), strict=True))

    return Indexed(math.prod(sizes), item)


def _unravelled(k: Count, sizes: Sequence[int]) -> Iterator[Count]:
    for axis, size in enumerate(sizes):
        stride = math.prod(sizes[axis + 1 :])
        if isinstance(k, int):
            yield k // stride % size
        else:
            yield apply("remainder", apply("floor_divide", k, constant(stride)), constant(size))


def _ndindex(*shape: object) -> Cursor | None:
    sizes = convert.shape(shape[0] if len(shape) == 1 else shape)
    found = _product(*(_progression(0, size, 1) for size in sizes))
    return Cursor(found) if found else None


def _enumerate(iterable: object, start: int = 0) -> Cursor:
    return _combined(_enumerated, iterable, start=start)


def _reversed(x: object, /) -> Iterator[object]:
    found = None if type(x) is Cursor else indexed(x)
    return reversed(found) if found else NotImplemented


def _itertools_product(*args: object, **keywords: object) -> Cursor:
    """It reads all its items at the start, so only ranges can be read later."""
    if any(type(x) is not range for x in args):
        return NotImplemented
    return _combined(_product, *args, **keywords)


_SUBSTITUTES: dict[object, Callable[..., object]] = {
    range: _range,
    enumerate: _enumerate,
    zip: partial(_combined, _zipped),
    reversed: _reversed,
    itertools.product: _itertools_product,
    np.ndindex: _ndindex,
}


def substitute(callee: object) -> Callable[..., object] | None:
    """For a class that makes iterables. It gives NotImplemented to leave a call to that class."""
    is_prange = callee is getattr(sys.modules.get("numba"), "prange", None)
    return _SUBSTITUTES.get(range if is_prange else callee) if type(callee) is type else None
