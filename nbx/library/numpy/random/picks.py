"""Integers in a range, and the choices and orders that are made of them."""

import functools
import math

import numpy as np

from nbx.errors import ShapeError
from nbx.library.numpy.live.table import AnyArray, AnyArrayLike, base_of, sizes_of
from nbx.library.numpy.random.draws import Draws, method, operand
from nbx.library.numpy.random.pcg import Pcg
from nbx.library.numpy.random.scalars import (
    U64,
    Scalar,
    is_traced,
    item,
    multiply_high,
    require,
    scalar,
    select,
    with_item,
)
from nbx.library.numpy.random.streams import Body, Sampler, Stream
from nbx.library.numpy.random.twister import Twister
from nbx.library.typing import Array, ArrayLike, DTypeLike, MaybeArray, MaybeShape
from nbx.ops import reductions
from nbx.tracing import convert, ranges, tracer
from nbx.tracing.slices.live import Live
from nbx.tracing.tracer import Tracer

_LAST_HALF, _LAST_WORD = 2**32 - 1, 2**64 - 1
_VACANT = np.int64(-1)


def _most(x: Scalar) -> int:
    if isinstance(x, Tracer | Live):
        return ranges.bounds(base_of(x).value)[1]
    return int(np.max(x, initial=0))


def _scaled(stream: Pcg, last: Scalar, most: int = _LAST_WORD) -> Scalar:
    """A uint64, by Lemire's method: the high part of a product, unless its low part is too small.

    `last` is known to be at `most` so large.
    """
    count = last + 1

    def narrow(is_wanted: Scalar | bool = True) -> tuple[Scalar, Scalar]:
        product = stream.half(is_wanted) * count
        return product >> 32, product & _LAST_HALF

    def wide(is_wanted: Scalar | bool = True) -> tuple[Scalar, Scalar]:
        word = stream.word(is_wanted)
        return select(count == 0, word, multiply_high(word, count)), word * count

    def unbiased(draw: Body, top: int, is_wanted: Scalar | bool) -> Scalar:
        def again(found: Scalar, low: Scalar) -> tuple[Scalar, ...]:
            is_biased = low < (top - last) % count
            new, new_low = draw(is_biased)
            return is_biased, select(is_biased, new, found), new_low

        found, low = draw(is_wanted)
        return stream.repeat(is_wanted & (low < count), again, found, low)[0]

    if most <= _LAST_HALF:
        return unbiased(narrow, _LAST_HALF, last != 0)
    return stream.cases(
        scalar(0, U64),
        (last <= _LAST_HALF, lambda: unbiased(narrow, _LAST_HALF, last != 0)),
        (last > _LAST_HALF, lambda: unbiased(wide, _LAST_WORD, True)),
    )


def _bounded(stream: Stream, last: Scalar, most: int) -> Scalar:
    return _scaled(stream, last, most) if isinstance(stream, Pcg) else _masked(stream, last, most)


def _bound(x: ArrayLike, dtype: np.dtype) -> Scalar | None:
    """None unless it is of integers that one of 64 bits can hold."""
    found = operand(x)
    wide = U64 if dtype == U64 and found.dtype.kind == "u" else np.int64
    return found.astype(wide) if np.can_cast(found.dtype, wide) else None


@method("randint", {"low": 3, "high": [4, 10, 2**31 + 9, 2**32 + 3, 2**62 + 2**61]}, of=[Twister])
def randint(
    stream: Twister,
    low: ArrayLike,
    high: MaybeArray = None,
    size: MaybeShape = None,
    dtype: DTypeLike = int,
) -> Scalar:
    is_long = dtype is int and np.dtype("long") == np.int64
    return (
        integers(stream, low, high, size, dtype) if is_long or dtype is not int else NotImplemented
    )


@method(
    "integers",
    {"low": 3, "high": [4, 10, 2**31 + 9, 2**32 + 3, 2**62 + 2**61], "size": (4, 5)},
    {"low": -5, "high": 5, "size": 3, "dtype": np.int32, "endpoint": True},
)
def integers(
    stream: Stream,
    low: ArrayLike,
    high: MaybeArray = None,
    size: MaybeShape = None,
    dtype: DTypeLike = np.int64,
    endpoint: bool = False,
) -> Scalar:
    is_python, dtype = dtype is int, np.dtype(dtype)
    if dtype.kind not in "iu" or dtype.itemsize < 4 or not dtype.isnative:
        return NotImplemented
    first, end = (_bound(x, dtype) for x in ((0, low) if high is None else (low, high)))
    if first is None or end is None:
        return NotImplemented
    draws, limits = Draws(stream, size, (first, end)), np.iinfo(dtype.name)
    if not math.prod(draws.shape):
        return draws.result(np.zeros(draws.shape, dtype))
    last = end if endpoint else end - 1
    require(first > end if endpoint else first >= end, "low must be below high")
    require((first < limits.min) | (last > limits.max), f"low and high must be within {dtype}")
    span = last.astype(U64) - first.astype(U64)
    sampler = functools.partial(_bounded, most=min(_most(span), limits.max - limits.min))
    found = draws(sampler, span, dtype=U64) + first.astype(U64)
    return draws.result(found.astype(dtype), is_python)


def _index(stream: Stream, last: Scalar, most: int) -> Scalar:
    return _bounded(stream, last.astype(U64), most).astype(np.int64)


def _masked(stream: Stream, last: Scalar, most: int) -> Scalar:
    """A uint64. It takes as many bits as `last` has, until they do not pass it."""
    mask = last
    for shift in (1, 2, 4, 8, 16, 32):
        mask = mask | mask >> shift

    def narrow() -> tuple[Scalar, Scalar]:
        return (found := stream.half() & mask) <= last, found

    def wide() -> tuple[Scalar, Scalar]:
        return (found := (stream.half() << 32 | stream.half()) & mask) <= last, found

    cases = [((last != 0) & (last <= _LAST_HALF), lambda: stream.until(narrow, U64))]
    if most > _LAST_HALF:  # Only a twister is asked for so many bits.
        cases.append((last > _LAST_HALF, lambda: stream.until(wide, U64)))
    return stream.cases(scalar(0, U64), *cases)


def _masked_index(stream: Stream, last: Scalar, most: int) -> Scalar:
    return _masked(stream, last.astype(U64), most).astype(np.int64)


def _shuffled(
    stream: Stream, vector: Scalar, length: Scalar | int, steps: Scalar | int, index: Sampler
) -> Scalar:
    """Fisher and Yates's: from the end, each element changes places with one up to it."""

    def step(n: Scalar, items: Array) -> list[Array]:
        here = length - 1 - n
        there = index(stream, here, len(vector))
        x, y = item(items, here), item(items, there)  # Before any write, which is then in place.
        return [with_item(with_item(items, there, x), here, y)]

    return stream.count(steps, step, vector)[0]


@method("permutation", {"x": np.arange(11)}, of=[Pcg, Twister])
def permutation(stream: Stream, x: Scalar) -> Scalar:
    """Of a vector."""
    if type(x) is not Live:
        size = len(x := operand(x))
        return (
            _shuffled(stream, x, size, size - 1, _masked_index) if size < 2**32 else NotImplemented
        )
    length = tracer.result(x.windows[0].length)
    found = _shuffled(stream, tracer.array(x.padded()), length, length - 1, _masked_index)
    return Live(convert.asarray(found), x.packed_windows, is_own=True)


def _distinct(stream: Stream, population: Scalar, count: int) -> Scalar:
    """Floyd's: each draw has one more number to pick from, and takes that if it repeats another."""
    slots = 1 << (2 * count).bit_length()

    def slot_of(table: Array, number: Scalar) -> Scalar:
        """In a hash table, where the number is or else would go."""

        def probe(slot: Scalar) -> tuple[Scalar, Scalar]:
            slot = slot + 1 & slots - 1
            return (item(table, slot) != _VACANT) & (item(table, slot) != number), slot

        return stream.repeat(np.True_, probe, number - 1)[0]

    def step(n: Scalar, table: Array, found: Array) -> tuple[Array, Array]:
        newest = population - count + n
        number = _index(stream, newest, _most(population))
        number = select(item(table, slot_of(table, number)) == _VACANT, number, newest)
        return with_item(table, slot_of(table, number), number), with_item(found, n, number)

    return stream.count(count, step, np.full(slots, _VACANT), np.zeros(count, np.int64))[1]


def _without_replacement(stream: Stream, population: Scalar, count: int, shuffle: bool) -> Scalar:
    """Much of a large population is taken from a shuffle of it instead."""
    size = _most(population)
    fewest = 10_000 // (share := 50 if shuffle else 20)
    if is_traced(population) and size > 10_000 and count > fewest:
        return NotImplemented
    population = np.maximum(population, count)
    if not is_traced(population) and size > 10_000 and count > size // share:
        return _shuffled(stream, np.arange(size), size, min(count, size - 1), _index)[
            size - count :
        ]
    found = _distinct(stream, population, count)
    return _shuffled(stream, found, count, count - 1, _index) if shuffle else found


def _cumulative(p: AnyArrayLike, population: Scalar) -> Scalar:
    """Summed one by one, as NumPy sums it."""
    given = operand(p)
    if given.ndim != 1:
        raise ShapeError("p must be a vector")
    precision = np.finfo(given.dtype if given.dtype.kind == "f" else float).eps
    p = given.astype(np.float64)
    require(sizes_of(p)[0] != population, "a and p must have the same size", ShapeError)
    require(~(p >= 0), "probabilities cannot be negative or NaN")
    require(abs(p.sum() - 1) > math.sqrt(precision), "probabilities must sum to 1")
    if not is_traced(p):
        return p.cumsum() / p.cumsum()[-1]
    terms = p.padded() if type(p) is Live else convert.value(p)
    (sums,) = reductions.scan(reductions.binary_reducer("add", p.dtype), [terms], 0, False)
    found: AnyArray = (
        Live(tracer.array(sums), p.packed_windows) if type(p) is Live else tracer.array(sums)
    )
    return found / found[-1]


@method(
    "choice",
    {"a": 9, "size": 4},
    {"a": 3, "size": 9, "p": [0.2, 0.5, 0.3]},
    {"a": 9, "size": 7, "replace": False},
    of=[Pcg, Twister],
)
def choice(
    stream: Stream,
    a: ArrayLike,
    size: MaybeShape = None,
    replace: bool = True,
    p: MaybeArray = None,
    shuffle: bool = True,
) -> AnyArray:
    """Of `range(a)`."""
    population, draws = operand(a, np.int64), Draws(stream, size)
    if not math.prod(draws.shape) or (p is not None and not replace):
        return NotImplemented
    require(population <= 0, "a cannot be empty, unless no samples are taken")
    if p is not None:
        return draws.result(np.searchsorted(_cumulative(p, population), draws.doubles(), "right"))
    if replace:
        index = functools.partial(_index, most=_most(population))
        return draws.result(draws(index, np.maximum(population - 1, 0), dtype=np.int64))
    shape = () if size is None else convert.shape(size)
    count = math.prod(shape)
    require(population < count, "cannot take a larger sample than the population, unless replace")
    if isinstance(stream, Pcg):
        found = _without_replacement(stream, population, count, bool(shuffle))
    elif is_traced(population):
        return NotImplemented
    else:
        found = permutation(stream, np.arange(int(population)))[:count]
    return found if found is NotImplemented else draws.result(found.reshape(shape))
