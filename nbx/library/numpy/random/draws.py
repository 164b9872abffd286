"""The methods of a `Generator` that are compiled, and how a call's size and parameters meet."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from nbx.internals.typing import F, Keywords
from nbx.ir.graph import Shape
from nbx.library.numpy import creation
from nbx.library.numpy.live.joins import depends_on_data
from nbx.library.numpy.live.table import AnyArray, AnyArrayLike
from nbx.library.numpy.random import states
from nbx.library.numpy.random.pcg import Pcg
from nbx.library.numpy.random.scalars import Scalar
from nbx.library.numpy.random.states import Design
from nbx.library.numpy.random.streams import Sampler, Stream
from nbx.library.numpy.random.twister import Twister
from nbx.library.typing import Array, DTypeLike, MaybeShape
from nbx.tracing import adoption, convert, tracer
from nbx.tracing.slices.live import Live, elementwise
from nbx.tracing.tracer import Kind


class Method(NamedTuple):
    """`function` takes a stream and NumPy's arguments, and may give NotImplemented."""

    function: Callable[..., Scalar]
    examples: tuple[Keywords, ...]


METHODS: dict[tuple[type, str], Method] = {}
"""By the class of the stream, and NumPy's name."""

STREAMS: dict[Design, type[Pcg | Twister]] = {
    Design(np.random.Generator, np.random.PCG64): Pcg,
    Design(np.random.RandomState, np.random.MT19937): Twister,
}


def method(name: str, *examples: Keywords, of: Iterable[type] = (Pcg,)) -> Callable[[F], F]:
    def register(function: F) -> F:
        METHODS.update({(stream, name): Method(function, examples) for stream in of})  # type: ignore[arg-type]
        return function

    return register


@functools.cache
def compiled(design: Design, name: str) -> Callable[..., Scalar] | None:
    """NumPy may change a method's stream in any release. Then its own code is used instead."""
    if design not in STREAMS or not (found := METHODS.get((STREAMS[design], name))):
        return None
    stream = STREAMS[design](state := states.read(source := design.new(0)))
    with np.errstate(all="ignore"):
        for named in found.examples:
            if not np.array_equal(found.function(stream, **named), getattr(source, name)(**named)):
                return None
    stream.store(state)
    return found.function if np.array_equal(state, states.read(source)) else None


def operand(x: AnyArrayLike, dtype: type | None = None) -> Scalar:
    """A real array or scalar if it is known, and otherwise a traced one."""
    if adoption.is_known(x):
        return np.array(adoption.real(x), dtype)[()]
    if type(x) is not Live:
        x = tracer.result(
            convert.value(x, np.dtype(dtype) if convert.is_weak(x) and dtype else None)
        )
    if dtype is not None:
        convert.require_cast(x.dtype, np.dtype(dtype), "safe")
    return x if dtype is None else x.astype(dtype)


class Draws:
    """Draws an array of the shape that a size, or else some parameters, give."""

    def __init__(self, stream: Stream, size: MaybeShape, parameters: Iterable[Scalar] = ()) -> None:
        self.stream, parameters = stream, list(parameters)
        self.is_scalar = size is None and not any(map(np.ndim, parameters))
        self._live: Live | None = None
        if Live in map(type, parameters) or depends_on_data(size):
            self.shape = self._meet(size, parameters)
        elif size is None:
            self.shape = convert.common_shape((), *map(np.shape, parameters))
        else:
            self.shape = convert.shape(size)
            for x in parameters:
                convert.require_broadcast(np.shape(x), self.shape)

    def _meet(self, size: MaybeShape, parameters: list[Scalar]) -> Shape:
        given = parameters if size is None else [creation.full(size, 0), *parameters]
        live = elementwise(lambda *xs: np.broadcast_arrays(*xs)[0], *given)  # type: ignore[arg-type]
        assert type(live) is Live
        if live.windows.keys() != {0}:
            raise live.refusal()
        self._live = live
        return live.base.shape

    def __call__(self, sampler: Sampler, *given: Scalar, dtype: DTypeLike = np.float64) -> Scalar:
        size, live = math.prod(self.shape), self._live
        flat = [self._flat(x) if np.ndim(x) else x for x in given]
        if live is None:
            return self.stream.fill(sampler, size, dtype, *flat).reshape(self.shape)
        length = tracer.result(live.windows[0].length) * math.prod(self.shape[1:])
        found = convert.asarray(self.stream.fill(sampler, size, dtype, *flat, length=length))
        return Live(found.reshape(self.shape), live.packed_windows, is_own=True)

    def _flat(self, x: Scalar) -> Array:
        if self._live is not None:
            spread = elementwise(lambda *xs: np.broadcast_arrays(*xs)[1], self._live, x)  # type: ignore[arg-type]
            x = tracer.array(spread.padded())
        return np.broadcast_to(x, self.shape).ravel()

    def doubles(self) -> AnyArray:
        if self._live is not None:
            return self(type(self.stream).double)
        return self.stream.doubles(math.prod(self.shape)).reshape(self.shape)

    def result(self, found: Scalar, is_python: bool = True) -> AnyArray:
        """As NumPy gives it: with no size, and no array among the parameters, a number."""
        if type(found) is Live or not self.stream.is_traced:
            return found
        if not self.is_scalar:
            return tracer.array(convert.value(found))
        value = convert.value(found)
        wide = np.dtype(type(value.dtype.type().item())) if is_python else value.dtype
        return tracer.of_kind(
            convert.value(tracer.result(value), wide), Kind.WEAK if is_python else Kind.SCALAR
        )
