"""Matsumoto and Nishimura's Mersenne Twister, and the samplers of `RandomState`."""

from types import EllipsisType

import numpy as np

from nbx.library.numpy.random.scalars import U64, Scalar, ScalarLike, item, log, scalar, with_item
from nbx.library.numpy.random.streams import Body, Scalars, Stream
from nbx.library.typing import Array
from nbx.tracing import tracer
from nbx.tracing.trace import current

_SIZE, _AHEAD, _MATRIX = 624, 397, 0x9908B0DF
_TOP = 1 << 31


class Twister(Stream):
    """After the key come the place in it, whether there is a spare normal number, and that."""

    def __init__(self, vector: Array) -> None:
        rest: dict[int | EllipsisType, Scalar] = {n: vector[n] for n in range(_SIZE, _SIZE + 3)}
        super().__init__(vector, {...: vector.copy(), **rest})

    def repeat(self, running: ScalarLike, body: Body, *state: Scalar) -> Scalars:
        """On a path that is not taken the key may be all zeros, and a sampler would never end."""
        if self.is_traced:
            running = running & tracer.result(current().allowed)
        return super().repeat(running, body, *state)

    def _twist(self) -> tuple[()]:
        def step(n: Scalar) -> tuple[()]:
            key = self._changing[0]
            own, after, far = (item(key, (n + gap) % _SIZE) for gap in (0, 1, _AHEAD))
            joined = own & _TOP | after & _TOP - 1
            self._changing[0] = with_item(key, n, far ^ joined >> 1 ^ (joined & 1) * _MATRIX)
            return ()

        self.count(_SIZE, step)
        self._changing[1] = scalar(0, U64)
        return ()

    def half(self) -> Scalar:
        self.when(self._changing[1] >= _SIZE, self._twist)
        key, place = self._changing[:2]
        self._changing[1], word = place + 1, item(key, place.astype(np.int64))
        word = word ^ word >> 11
        word = word ^ word << 7 & 0x9D2C5680
        word = word ^ word << 15 & 0xEFC60000
        return word ^ word >> 18

    def double(self) -> Scalar:
        return (self.half() >> 5 << 26 | self.half() >> 6).astype(np.int64) * 2.0**-53

    def exponential(self) -> Scalar:
        return -log(1.0 - self.double())

    def normal(self) -> Scalar:
        """Marsaglia's polar method makes two from a point in a disc."""

        def point(*_: Scalar) -> tuple[Scalar, ...]:
            x, y = 2.0 * self.double() - 1.0, 2.0 * self.double() - 1.0
            square = x * x + y * y
            return (square >= 1) | (square == 0), x, y, square

        def pair() -> tuple[Scalar, Scalar]:
            x, y, square = self.repeat(np.True_, point, *np.zeros(3))
            scale = np.sqrt(-2.0 * log(square) / square)
            return scale * y, scale * x

        is_new, spare = self._changing[2] == 0, self._changing[3].view(np.float64)
        found, spare = self.when(is_new, pair, spare, scalar(0, np.float64))
        self._changing[2:] = is_new.astype(U64), spare.view(U64)
        return found
