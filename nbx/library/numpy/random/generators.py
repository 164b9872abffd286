"""Stand-ins for generators. Each has its state in an array, which a draw reads and then writes.

So a loop carries it, a branch joins it, and the elements of a map take turns with it.
"""

import functools
import inspect
import types
from collections.abc import Callable
from types import MethodType
from typing import Any

import numpy as np

from nbx.errors import ShapeError
from nbx.internals.typing import Args, Function, Keywords
from nbx.library.numpy.live.table import sizes_of
from nbx.library.numpy.random import draws, host, states
from nbx.library.numpy.random.scalars import is_traced
from nbx.library.numpy.random.seeds import Seeds, fresh_entropy
from nbx.library.numpy.random.states import Design
from nbx.library.typing import Array, ArrayLike, Numeric
from nbx.tracing import adoption, convert, dispatch, handles, prologue, tracer
from nbx.tracing.frame import heap
from nbx.tracing.number import Number
from nbx.tracing.python import world
from nbx.tracing.slices.live import Live
from nbx.tracing.tape import Slot, Stale
from nbx.tracing.trace import current, is_tracing
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views.storage import Memory

Generator, RandomState = np.random.Generator, np.random.RandomState

_GLOBAL = np.random.random.__self__  # type: ignore[attr-defined]
_GLOBAL_METHODS = {
    id(np.random.seed): "seed",
    id(np.random.ranf): "random_sample",
    id(np.random.sample): "random_sample",
}
_DRAWS: dict[type, frozenset[str]] = {
    cls: frozenset(name for name in vars(cls) if not name.startswith("_"))
    - {"bit_generator", "bytes", "get_state", "set_state", "spawn"}
    for cls in (Generator, RandomState)
}
_TAKING_SIZES = {"rand": "random_sample", "randn": "standard_normal"}
_DEFAULT = Design(Generator, np.random.PCG64)
# From this many on, these are quicker in the program, which computes them in parallel.
_PARALLEL, _FEWEST_PARALLEL = ("random", "uniform"), 4096


class Source(heap.Walked, handles.Made):
    """A `Generator`, a `RandomState` or a bit generator. Its `seeds` are None if not known."""

    def __init__(self, design: Design, state: Tracer, seeds: Seeds | None = None) -> None:
        self.design, self._state, self.seeds = design, state, seeds

    @staticmethod
    def new(design: Design, words: ArrayLike, seeds: Seeds | None = None) -> "Source":
        state = convert.asarray(words).copy()
        Memory.current().states.add(state.storage)
        return Source(design, state, seeds)

    def __nbx_type__(self) -> states.Source:
        return self.design.scratch()

    def seen_as(self, cls: type) -> "Source":
        return Source(self.design._replace(cls=cls), self._state, self.seeds)

    def __getattr__(self, name: str) -> object:
        cls, bits = self.design if not name.startswith("_") else (object, object)
        if name in _DRAWS.get(cls, ()):
            return functools.partial(Source.call, self, name)
        if name == "bit_generator" and cls is Generator:
            return self.seen_as(bits)
        if name == "spawn" and cls is not RandomState and self.seeds is not None:
            return functools.partial(Source._spawn, self)
        if name.startswith("_") or not hasattr(cls, name):
            raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
        raise Fallback(f"it uses `{name}` of a {cls.__name__}")

    def _spawn(self, n_children: int) -> list["Source"]:
        assert self.seeds is not None
        return [seeded(self.design, seeds) for seeds in self.seeds.spawn(n_children)]

    def recipe(self) -> tuple[object, ...]:
        if self.seeds is None and self.design.cls is not RandomState:
            raise Fallback("a generator that it makes outlives the call")
        return _remade, *self.design, self.seeds, self._state

    def call(self, name: str, /, *args: object, **keywords: object) -> object:
        if name == "seed" and all(x is None for x in (*args, *keywords.values())):
            args, keywords = (fresh_entropy(),), {}
        given = (*args, *keywords.values(), self._state)
        writes = name == "shuffle" or "out" in keywords
        if adoption.is_known(given) and adoption.can_write_real(given if writes else self._state):
            return self._at_once(name, args, keywords, writes)
        if name in _TAKING_SIZES:
            name, args = _TAKING_SIZES[name], (args,) if args else ()
        _, named = dispatch.bind(getattr(self.design.scratch(), name), args, keywords)
        if (out := named.pop("out", None)) is not None:
            return self._into(convert.asarray(out), name, named)
        return _ON_ARRAYS[name](self, **named) if name in _ON_ARRAYS else self.draw(name, **named)

    def _at_once(self, name: str, args: Args, keywords: Keywords, writes: bool) -> object:
        if name == "shuffle" and type(next(iter((*args, *keywords.values())))) is list:
            raise Fallback("it shuffles a list")
        words = self._state.known(False)
        assert words is not None
        source = self.design.scratch(words)
        try:
            return adoption.call_on_real(getattr(source, name), args, keywords, not writes)
        finally:
            words[...] = states.read(source)

    def draw(self, name: str, /, **named: object) -> object:
        vector = tracer.array(self._state.value)
        if function := draws.compiled(self.design, name):
            with np.errstate(all="ignore"):
                found: object = function(stream := draws.STREAMS[self.design](vector), **named)
            if found is not NotImplemented:
                stream.store(self._state)
                return found
        found, self._state[...] = host.draw(self.design, vector, name, named)
        return found

    def _into(self, out: Tracer, name: str, named: dict[str, object]) -> Tracer:
        """NumPy fills it in the order of its memory."""
        found = self.call(name, **{"size": out.shape} | named) if name != "permuted" else None
        if found is None or (found.shape, found.dtype) != (out.shape, out.dtype):  # type: ignore[attr-defined]
            raise Fallback(f"it gives `{name}` an `out` that nbx cannot fill")
        _in_c_order(out, name)[...] = found
        return out


def _remade(cls: type, bits: type, seeds: object, state: np.ndarray) -> states.Source:
    source = Design(cls, bits).new(0 if seeds is None else seeds)
    states.write(source, state)
    return source


def seeded(design: Design, seeds: Seeds) -> Source:
    return Source.new(design, seeds.first_state(design.bits), seeds)  # type: ignore[arg-type]


# What picks from an array, or reorders it, draws only indices.


def _array(x: ArrayLike, name: str) -> Live | Tracer:
    if (
        not is_traced(x)
        and adoption.is_known(x)
        and np.asarray(adoption.real(x)).dtype.kind not in "biufc"
    ):
        raise Fallback(f"it gives `{name}` something other than numbers")
    return x if type(x) is Live else convert.asarray(x)


def _in_c_order(x: Tracer, name: str) -> Tracer:
    if not x.flags.c_contiguous:
        raise Fallback(f"it gives `{name}` an array that is not in C order")
    return x


def _choice(source: Source, a: ArrayLike, axis: int = 0, **named: object) -> Numeric:
    if not (array := _array(a, "choice")).ndim:
        return source.draw("choice", a=a, **named)  # type: ignore[return-value]
    if array.ndim > 1 and source.design.cls is RandomState:
        raise ShapeError("a must be a vector")
    length = sizes_of(array)[axis := convert.axis(axis, array.ndim)]
    return np.take(array, source.draw("choice", a=length, **named), axis)  # type: ignore[call-overload]


def _permutation(source: Source, x: ArrayLike, axis: int = 0) -> Array:
    if not (array := _array(x, "permutation")).ndim:
        if array.dtype.kind not in "iu":
            raise Fallback("it gives `permutation` a number that is no integer")
        return source.draw("permutation", x=dispatch.function(np.arange, [x], {})).astype(np.int64)  # type: ignore[attr-defined]
    length = sizes_of(array)[axis := convert.axis(axis, array.ndim)]
    return np.take(array, _permutation(source, length), axis)


def _shuffle(source: Source, x: Array, axis: int = 0) -> None:
    if not is_traced(x := adoption.adopt(x)) or not x.ndim:
        raise Fallback("it shuffles something other than an array")
    if type(x) is Live or x.size:
        x[...] = _permutation(source, x, axis)


def _permuted(source: Source, x: ArrayLike, axis: int | None = None) -> Array:
    array = _in_c_order(convert.asarray(_array(x, "permuted")), "permuted")
    places = np.arange(array.size).reshape(array.shape)
    return np.take(array, source.draw("permuted", x=places, axis=axis))  # type: ignore[call-overload]


_ON_ARRAYS: dict[str, Function] = {
    "choice": _choice,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "permuted": _permuted,
}


# Generators from outside the function


def _owner(source: object) -> object:
    """What has the state, which several `Generator`s may share."""
    return source.bit_generator if type(source) is Generator else source


@functools.cache
def _reader(design: Design) -> Callable[[states.Source], np.ndarray]:
    kept = design if design.cls is RandomState else design._replace(cls=design.bits)

    def read(owner: states.Source) -> np.ndarray:
        if Design.of(owner) != kept:
            raise Stale
        return states.read(owner)

    return read


def _owner_slot(source: object) -> Slot:
    return current().recording.tape.record(
        _owner, source.slot if type(source) is Number else source
    )


def _fetched(source: object, design: Design) -> Source:
    return Source(design, prologue.state(_owner_slot(source), _reader(design), states.write))


class _Argument(handles.Handle):
    def __getattr__(self, name: str) -> object:
        if name in _DRAWS[cls := type(self.held.example)]:
            return getattr(self.source(), name)
        if name.startswith("_") or not hasattr(cls, name):
            raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
        self.pin()

    def source(self) -> Source:
        return _fetched(self.held, Design.of(self.held.example) or self.pin())


handles.TYPES.update(dict.fromkeys(_DRAWS, _Argument))


def source_of(x: object) -> Source | None:
    """For a generator or a bit generator, real or not."""
    if isinstance(x, Source | _Argument):
        return x if isinstance(x, Source) else x.source()
    if not isinstance(x, states.Source):
        return None
    if x not in current().recording.outside or not (design := Design.of(x)):
        raise Fallback(f"it draws from a {type(x).__name__} whose state nbx cannot follow")
    return _fetched(x, design)


def _from_outside(
    callee: Function, owner: object, name: str, /, *args: object, **keywords: object
) -> object:
    """Draws that come before all else are left to NumPy, and are made before the program runs."""
    method, recording = getattr(owner, name), current().recording
    state = prologue.known_state(_owner_slot(owner))
    is_unread = owner in recording.outside and (not state or recording.journal.epoch < state.epoch)
    is_early = is_unread and not _is_for_the_program(method, args, keywords)
    if is_early and (found := world.try_first(callee, args, keywords)) is not NotImplemented:
        return found
    if recording.journal.has_subject(owner):
        raise Fallback("an earlier trace of this call has already made its draw")
    source = source_of(owner)
    assert source
    return source.call(name, *args, **keywords)


def _is_for_the_program(method: MethodType, args: Args, keywords: Keywords) -> bool:
    if (name := method.__name__) == "shuffle" or "out" in keywords:
        return True
    if name not in _PARALLEL or Design.of(method.__self__) != _DEFAULT:
        return False
    size = inspect.signature(method).bind(*args, **keywords).arguments.get("size")
    is_constant = size is not None and adoption.is_known(size)
    return is_constant and np.prod(adoption.real(size)) >= _FEWEST_PARALLEL


@dispatch.ADAPTERS.append
def _adapter(given: Any) -> Function | None:
    callee = getattr(_GLOBAL, name) if (name := _GLOBAL_METHODS.get(id(given))) else given
    if not (type(callee) is types.MethodType or type(callee) is types.BuiltinMethodType):
        return None
    if not is_tracing() or callee.__name__ not in _DRAWS.get(type(owner := callee.__self__), ()):
        return None
    if owner is _GLOBAL:
        current().recording.outside.note(owner)
    adapter = functools.partial(_from_outside, given, owner, callee.__name__)
    return adapter if Design.of(owner) else None
