"""O'Neill's PCG64.

The state is a linear congruence modulo 2¹²⁸. An output is its halves, mixed and rotated.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nbx.library.numpy.random.scalars import U64, Scalar, is_traced, multiply_high, select
from nbx.library.numpy.random.streams import Stream
from nbx.library.typing import Array

MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_MODULUS = 2**128
# So many doubles or more are computed apart, in rows of at most so many.
_FEWEST_APART, _ROW = 8, 1024


class Wide(NamedTuple):
    """An integer modulo 2¹²⁸, or an array of them."""

    high: Scalar
    low: Scalar

    @staticmethod
    def of(numbers: int | Sequence[int]) -> Wide:
        whole = np.array(numbers, object)
        return Wide(np.array(whole >> 64, U64)[()], np.array(whole % 2**64, U64)[()])

    def plus(self, other: Wide) -> Wide:
        low = self.low + other.low
        return Wide(self.high + other.high + (low < other.low).astype(U64), low)

    def times(self, other: Wide) -> Wide:
        across = self.low * other.high + self.high * other.low
        return Wide(multiply_high(self.low, other.low) + across, self.low * other.low)

    @property
    def column(self) -> Wide:
        return Wide(self.high[:, None], self.low[:, None])

    @property
    def output(self) -> Scalar:
        mixed, turn = self.high ^ self.low, self.high >> 58
        return mixed >> turn | mixed << (64 - turn & 63)


def unit(word: Scalar) -> Scalar:
    """A double from 0 up to 1. The conversion of a signed integer is the quicker."""
    return (word >> 11).astype(np.int64) * 2.0**-53


def _sum_of_powers(count: int) -> int:
    """After `count` steps the state has moved by this many times as much as in the first."""
    return (pow(MULTIPLIER, count, _MODULUS * (MULTIPLIER - 1)) - 1) // (MULTIPLIER - 1)


@functools.lru_cache(16)
def _jumps(stride: int, count: int) -> tuple[Wide, Wide]:
    """For each multiple of `stride` steps, its `_sum_of_powers`, and the multiplier's power."""
    factor, first = pow(MULTIPLIER, stride, _MODULUS), _sum_of_powers(stride)
    steps = itertools.repeat(factor, count - 1)
    powers = list(itertools.accumulate(steps, lambda x, y: x * y % _MODULUS, initial=1))
    sums = itertools.accumulate(powers[:-1], lambda x, y: (x + y * first) % _MODULUS, initial=0)
    return Wide.of(list(sums)), Wide.of(powers)


class Pcg(Stream):
    """The words are the state, the increment, and whether there is a spare half, and that half."""

    def __init__(self, vector: Array) -> None:
        super().__init__(vector, {n: vector[n] for n in (0, 1, 4, 5)})
        # An increment is odd. Even on a path that is not taken, that makes every sampler end.
        self._increment = Wide(vector[2], vector[3] | 1)

    @property
    def _state(self) -> Wide:
        return Wide(*self._changing[:2])

    @property
    def _next(self) -> Wide:
        return self._state.times(Wide.of(MULTIPLIER)).plus(self._increment)

    def word(self, is_wanted: Scalar | bool = True) -> Scalar:
        """64 bits. Unless they are wanted, the stream stays where it is."""
        state, following = self._state, self._next
        is_certain = not is_traced(is_wanted) and is_wanted
        self._changing[:2] = (
            following if is_certain else map(select, [is_wanted] * 2, following, state)
        )
        return following.output

    def half(self, is_wanted: Scalar | bool = True) -> Scalar:
        """32 bits, as a uint64."""
        has_spare, spare = self._changing[2] != 0, self._changing[3]
        word = self.word(is_new := ~has_spare & is_wanted)
        self._changing[2:] = (has_spare ^ is_wanted).astype(U64), select(is_new, word >> 32, spare)
        return select(has_spare, spare, word & 0xFFFFFFFF)

    def double(self, is_wanted: Scalar | bool = True) -> Scalar:
        return unit(self.word(is_wanted))

    def single(self) -> Scalar:
        return (self.half() >> 8).astype(np.int32).astype(np.float32) * 2.0**-24

    def doubles(self, count: int) -> Scalar:
        """Each state is found from the first, so they can be computed in any order."""
        if count < _FEWEST_APART:
            return super().doubles(count)
        state, width = self._state, min(count, _ROW)
        move = state.times(Wide.of(MULTIPLIER - 1)).plus(self._increment)
        sums, powers = _jumps(width, math.ceil(count / width))
        starts, moves = state.plus(sums.times(move)).column, powers.times(move).column
        along = Wide(*(part[1:] for part in _jumps(1, width + 1)[0]))
        self._changing[:2] = state.plus(Wide.of(_sum_of_powers(count)).times(move))
        return unit(starts.plus(along.times(moves)).output).reshape(-1)[:count]
