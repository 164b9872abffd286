"""`SeedSequence`: O'Neill's hash from a seed, through a pool of four words, to a first state."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbx.errors import DTypeError
from nbx.library.numpy.random.pcg import MULTIPLIER, Wide
from nbx.library.numpy.random.scalars import U64, Scalar, is_traced, require, scalar, select
from nbx.library.typing import ArrayLike
from nbx.tracing import adoption, convert
from nbx.tracing.number import Number

POOL = 4
_U32 = np.uint32
_INTO_POOL, _OUT_OF_POOL = (0x43B0D7E5, 0x931E8875), (0x8B51F9DD, 0x58F38DED)
_MIX = 0xCA01F9DD, 0x4973F715
_TRUE = scalar(True, bool)

Word = tuple[Scalar, Scalar]
"""32 bits, and whether they are there at all: a number has only as many as it needs."""


def _words(x: Any) -> list[Word]:
    if type(x) is Number and abs(x.example) >= 2**63:
        x = x.fixed()
    if adoption.is_known(x):
        x = adoption.real(x)
    if isinstance(x, list | tuple | range) or np.ndim(x):
        return [word for each in x for word in _words(each)]
    if not adoption.is_known(x):
        x = convert.asarray(x)
    if not (x.dtype.kind in "biu" if is_traced(x) else isinstance(x, int | np.integer)):
        raise DTypeError(f"a seed must be an integer, or a sequence of them, not {x!r}")
    require(x < 0, "a seed cannot be negative")
    if not is_traced(x):
        shifts = range(0, max(int(x).bit_length(), 1), 32)
        return [(scalar(int(x) >> shift & 0xFFFFFFFF, _U32), _TRUE) for shift in shifts]
    high = (x.astype(U64) >> 32).astype(_U32)
    return [(x.astype(_U32), _TRUE), (high, high != 0)][: 1 if x.itemsize <= 4 else 2]


def _together(words: Sequence[Word]) -> list[Word]:
    """Those that are there, and then zeros."""
    found, count = [scalar(0, _U32)] * len(words), scalar(0, np.int64)
    for n, (word, is_there) in enumerate(words):
        for place in range(n + 1):
            is_next = is_there & (count == place)
            if is_traced(is_next) or is_next:
                found[place] = select(is_next, word, found[place])
        count = count + is_there
    return [(word, place < count) for place, word in enumerate(found)]


def _hasher(key: int, factor: int) -> Callable[[Scalar], Scalar]:
    """Each call uses the next key."""
    keys = itertools.accumulate(itertools.repeat(factor), lambda x, y: x * y % 2**32, initial=key)
    pairs = itertools.pairwise(map(_U32, keys))

    def hashed(word: Scalar) -> Scalar:
        before, after = next(pairs)
        return _folded((word ^ before) * after)

    return hashed


def _folded(word: Scalar) -> Scalar:
    return word ^ word >> 16


def _mixed(x: Scalar, y: Scalar) -> Scalar:
    return _folded(_U32(_MIX[0]) * x - _U32(_MIX[1]) * y)


def generate(entropy: object, spawn_key: Sequence[ArrayLike], count: int) -> list[Scalar]:
    """What `generate_state` gives, as uint32s."""
    padding = [(scalar(0, _U32), _TRUE)] * POOL
    own = _together(_words(entropy))
    hashed = _hasher(*_INTO_POOL)
    pool = [hashed(word) for word, _ in [*own, *padding][:POOL]]
    for source, into in itertools.permutations(range(POOL), 2):
        pool[into] = _mixed(pool[into], hashed(pool[source]))
    for word, is_there in _together([*own[POOL:], *_words(spawn_key)]):
        pool = [select(is_there, _mixed(x, hashed(word)), x) for x in pool]
    return list(map(_hasher(*_OUT_OF_POOL), itertools.islice(itertools.cycle(pool), count)))


def paired(halves: Sequence[Scalar]) -> list[Scalar]:
    pairs = zip(halves[::2], halves[1::2], strict=True)
    return [low.astype(U64) | high.astype(U64) << 32 for low, high in pairs]


def first_words(entropy: object, spawn_key: Sequence[ArrayLike]) -> list[Scalar]:
    """Of a new PCG64."""
    seed_high, seed_low, high, low = paired(generate(entropy, spawn_key, 8))
    increment = Wide(high << 1 | low >> 63, low << 1 | 1)
    state = increment.plus(Wide(seed_high, seed_low)).times(Wide.of(MULTIPLIER)).plus(increment)
    return [*state, *increment, scalar(0, U64), scalar(0, U64)]
