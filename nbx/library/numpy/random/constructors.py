"""`default_rng`, and the classes of `numpy.random`."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from nbx.library.numpy.live import host
from nbx.library.numpy.random import states
from nbx.library.numpy.random.generators import Generator, RandomState, Source, seeded, source_of
from nbx.library.numpy.random.seeds import Seeds, fresh_entropy
from nbx.library.numpy.random.states import Design
from nbx.tracing import adoption, dispatch
from nbx.tracing.unwinding import Fallback

_LEGACY = Design(RandomState, np.random.MT19937)


def _bit_generator(bits: type, seed: object = None, **others: object) -> Source:
    if others or source_of(seed):
        raise Fallback(f"it gives {bits.__name__} something other than a seed")
    if isinstance(seed, np.random.bit_generator.ISeedSequence):
        if type(seed) is not np.random.SeedSequence:
            raise Fallback(f"it seeds a generator with a {type(seed).__name__}")
        return Source.new(Design(bits, bits), states.read(bits(seed)))
    return seeded(Design(bits, bits), seed if isinstance(seed, Seeds) else Seeds(seed))


def _generator(bit_generator: object) -> Source:
    if not (source := source_of(bit_generator)) or source.design.cls is not source.design.bits:
        raise Fallback("it gives Generator something other than a bit generator")
    return source.seen_as(Generator)


def _default_rng(seed: object = None) -> object:
    if not (source := source_of(seed)):
        return _generator(_bit_generator(np.random.PCG64, seed))
    return seed if source.design.cls is Generator else _generator(source)


def _legacy_state(seed: int | Sequence[int]) -> np.ndarray:
    source = _LEGACY.scratch()
    assert isinstance(source, RandomState)
    source.seed(seed)
    return states.read(source)


def _random_state(seed: object = None) -> Source:
    if source_of(seed) or isinstance(seed, Seeds):
        raise Fallback("it gives RandomState something other than a seed")
    seed = fresh_entropy() if seed is None else seed
    if adoption.is_known(seed):
        return Source.new(_LEGACY, _legacy_state(adoption.real(seed)))
    return Source.new(_LEGACY, host.call_like("RandomState", _legacy_state(0), _legacy_state, seed))


_ORIGINALS: dict[object, Callable[..., object]] = {
    np.random.default_rng: _default_rng,
    np.random.SeedSequence: Seeds,
    Generator: _generator,
    RandomState: _random_state,
    **{bits: functools.partial(_bit_generator, bits) for bits in states.BIT_GENERATORS},
}
_BY_ID = {id(original): substitute for original, substitute in _ORIGINALS.items()}
dispatch.ADAPTERS.append(lambda callee: _BY_ID.get(id(callee)))
