"""Moves the elements that a mask picks to the front of a vector."""

from collections.abc import Sequence

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Type, Value
from nbx.ops import indexed, joins, reductions, views
from nbx.ops.base import Primitive
from nbx.ops.elementwise import apply, cast, counter_dtype, full, iota

WORD = 32
"""A long mask is kept as words of this many bits."""

_BITS = np.dtype(np.uint32)


@dataclass(frozen=True)
class Compress(Primitive):
    """The first `size` picked elements along the last axis. Any after those are arbitrary.

    After the array come the mask's `words`, and how many are picked before each.
    """

    size: int

    reads_once = True

    def __str__(self) -> str:
        return f"compress[{self.size}]"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type((*operands[0].shape[:-1], self.size), operands[0].dtype)]


@dataclass(frozen=True)
class Uninitialised(Primitive):
    """Memory that costs nothing until it is written. Two with one `tag` are the same."""

    type: Type
    tag: int

    def __str__(self) -> str:
        return "uninitialised"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [self.type]


@dataclass(frozen=True)
class Pack(Primitive):
    """Bools as the bits of unsigned words, the first lowest. The last axis has whole words."""

    dtype: np.dtype

    reads_once = True

    def __str__(self) -> str:
        return "pack"

    def infer(self, *operands: Value) -> Sequence[Type]:
        *rows, length = operands[0].shape
        return [Type((*rows, length // (8 * self.dtype.itemsize)), self.dtype)]


def folded_bits(rows: Value, dtype: np.dtype) -> Value:
    """A word for each row of bools."""
    bits = apply("left_shift", cast(rows, dtype), iota(rows.shape[-1:], 0, dtype))
    return reductions.reduce(
        reductions.binary_reducer("bitwise_or", dtype), [bits], [rows.ndim - 1]
    )[0]


def words_of(mask: Value) -> Value:
    """The bits of a vector of bools, the first in the lowest place."""
    whole = mask.size - mask.size % WORD
    pieces = [Pack(_BITS)(views.take_range(mask, 0, range(whole)))]
    if whole < mask.size:
        rest = views.take_range(mask, 0, range(whole, mask.size))
        pieces.append(folded_bits(views.reshape(rest, (1, rest.size)), _BITS))
    return joins.concatenate(pieces, 0)


def counts_of(words: Value, dtype: np.dtype) -> Value:
    return cast(apply("bitwise_count", words, dtype=np.uint8), dtype)


def totals_before(counts: Value) -> Value:
    """The sum of all that come before each, along the last axis."""
    (totals,) = reductions.scan(reductions.binary_reducer("add", counts.dtype), [counts], -1)
    return apply("subtract", totals, counts)


def unpacked(words: Value, starts: Value, size: int) -> tuple[Value, Value]:
    """The mask, and how many are picked before each of its elements."""
    shape, one = (*words.shape, WORD), full((), 1, _BITS)
    words, starts = (views.place(x, shape, range(x.ndim)) for x in (words, starts))
    bit = apply("left_shift", one, iota(shape, len(shape) - 1, _BITS))
    below = counts_of(apply("bitwise_and", words, apply("subtract", bit, one)), starts.dtype)

    def flat(x: Value) -> Value:
        rows = views.reshape(x, (*shape[:-2], shape[-2] * WORD))
        return views.take_range(rows, rows.ndim - 1, range(size))

    return flat(cast(apply("bitwise_and", words, bit), bool)), flat(apply("add", starts, below))


def partitioned(x: Value, mask: Value, ranks: Value) -> Value:
    """Along the last axis, the picked elements and then the rest, all moved at once."""
    last, counter = x.ndim - 1, counter_dtype(x.shape[-1])
    from_end = views.flip(iota(x.shape, last, counter), last)
    places = apply("where", mask, ranks, apply("add", ranks, from_end))
    return indexed.scatter(full(x.shape, 0, x.dtype), [places], x, last, distinct=True)
