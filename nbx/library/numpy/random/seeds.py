"""The stand-in for a `SeedSequence`."""

import operator
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from nbx.ir.graph import Type
from nbx.library.numpy.live import host
from nbx.library.numpy.random import seeding, states
from nbx.library.numpy.random.scalars import Scalar
from nbx.library.typing import Array, ArrayLike, DTypeLike
from nbx.tracing import adoption, convert, handles, host_calls, tracer
from nbx.tracing.frame import heap
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback

SeedSequence = np.random.SeedSequence

_ENTROPY = Type((seeding.POOL,), np.dtype(np.uint32))


def fresh_entropy() -> Tracer:
    """From the operating system, each time that the program gets here."""

    def fetch() -> list[np.ndarray]:
        return [SeedSequence().generate_state(seeding.POOL)]

    return tracer.array(host_calls.call("SeedSequence", fetch, [], [_ENTROPY], True)[0])


def _as_it_is_now(x: object) -> object:
    if adoption.is_sequence(x):
        return tuple(map(_as_it_is_now, x))
    return x.copy() if type(x := adoption.adopt(x)) is Tracer and x.ndim else x


def _remade(entropy: Sequence[int] | int, spawn_key: Sequence[int], count: int = 0) -> SeedSequence:
    return SeedSequence(entropy, spawn_key=spawn_key, n_children_spawned=count)


def _first_state(bits: type, entropy: Sequence[int] | int, spawn_key: Sequence[int]) -> np.ndarray:
    return states.read(bits(_remade(entropy, spawn_key)))


class Seeds(heap.Walked, handles.Made):
    def __init__(
        self,
        entropy: object = None,
        *,
        spawn_key: Sequence[ArrayLike] = (),
        pool_size: int = seeding.POOL,
        n_children_spawned: int = 0,
    ) -> None:
        if pool_size != seeding.POOL:
            raise Fallback("it gives a SeedSequence a pool_size")
        self._entropy = fresh_entropy() if entropy is None else _as_it_is_now(entropy)
        self.spawn_key, self.n_children_spawned = tuple(spawn_key), n_children_spawned

    def __nbx_type__(self) -> SeedSequence:
        return SeedSequence(0)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(SeedSequence, name):
            raise AttributeError(f"'SeedSequence' object has no attribute {name!r}")
        raise Fallback(f"it uses `{name}` of a SeedSequence")

    def recipe(self) -> tuple[object, ...]:
        return _remade, self._entropy, self.spawn_key, self.n_children_spawned

    def spawn(self, n_children: int) -> list["Seeds"]:
        first, count = self.n_children_spawned, operator.index(n_children)
        self.n_children_spawned = first + count
        return [Seeds(self._entropy, spawn_key=(*self.spawn_key, first + n)) for n in range(count)]

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> Array:
        if (dtype := np.dtype(dtype)) not in (np.uint32, np.uint64):
            raise Fallback(f"it asks a SeedSequence for {dtype}")
        count = operator.index(n_words) * dtype.itemsize // 4
        with np.errstate(all="ignore"):
            words = seeding.generate(self._entropy, self.spawn_key, count)
            words = seeding.paired(words) if dtype == np.uint64 else words
        return convert.asarray(words).astype(dtype)

    def first_state(self, bits: type) -> Array | list[Scalar]:
        given = self._entropy, self.spawn_key
        if adoption.is_known(given):
            return _first_state(bits, *adoption.real(given))
        if bits is not np.random.PCG64:
            return host.call_like(bits.__name__, states.read(bits(0)), _first_state, bits, *given)
        with np.errstate(all="ignore"):
            return seeding.first_words(*given)
