"""Marsaglia and Tsang's ziggurats, for normal and exponential numbers.

The density is covered by 256 layers of equal area. A draw picks a layer and a point along it, and
is done at once if that lies under the layer above. Each layer's width and that limit are measured
from the installed NumPy, whose tables have their own roundings.
"""

import decimal
import functools
import math
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.library.numpy.random import scalars
from nbx.library.numpy.random.pcg import Pcg
from nbx.library.numpy.random.scalars import Scalar, item, select

_LAYERS = 256
# Where the tails start, if 256 layers are to end at the peak.
_NORMAL_TAIL = Decimal("3.6541528853610087963519472518")
_EXPONENTIAL_TAIL = Decimal("7.6971174701310497140446280481")
_EXACT = decimal.Context(34)


class _Tables(NamedTuple):
    """Layer 0 has the tail, and layer 1 is the top. A point is an integer, times `units`."""

    units: np.ndarray
    limits: np.ndarray
    heights: np.ndarray


@dataclass(frozen=True)
class _Ziggurat:
    """A word has the layer's number from one bit on, and a point of so many bits from another."""

    method: str
    dtype: np.dtype
    layer_at: int
    point_at: int
    point_bits: int
    heights: Callable[[], list[float]]

    def _probe(self) -> Callable[[int, int], tuple[float, bool]]:
        """Gives NumPy's draw for a layer and a point, and whether it took only those bits.

        SFC64's next output is the sum of three words of its state, of which one counts outputs.
        """
        bits = np.random.SFC64(0)
        draw, state = getattr(np.random.Generator(bits), self.method), bits.state
        words = state["state"]["state"]

        def probe(layer: int, point: int) -> tuple[float, bool]:
            words[:] = np.array([layer << self.layer_at | point << self.point_at, 0, 0, 0], "u8")
            bits.state = state
            found, after = draw(dtype=self.dtype), bits.state
            taken = after["state"]["state"][3], after["has_uint32"]
            return found, taken == (1, self.dtype.itemsize == 4)

        return probe

    @functools.cached_property
    def units(self) -> np.ndarray:
        probe = self._probe()
        return np.array([probe(layer, 1)[0] for layer in range(_LAYERS)], self.dtype)

    @functools.cached_property
    def tables(self) -> _Tables:
        probe, limits = self._probe(), np.zeros(_LAYERS, np.int64)
        for layer in {*range(_LAYERS)} - {1}:
            limit = int(
                float(self.units[layer - 1]) / float(self.units[layer]) * 2**self.point_bits
            )
            while not probe(layer, limit - 1)[1]:
                limit -= 1
            while probe(layer, limit)[1]:
                limit += 1
            limits[layer] = limit
        return _Tables(self.units, limits, np.array([1.0, *self.heights()], self.dtype))

    def fields(self, word: Scalar) -> tuple[Scalar, Scalar]:
        layer, point = word >> self.layer_at & 255, word >> self.point_at & 2**self.point_bits - 1
        return layer.astype(np.int64), point.astype(np.int64)

    def point(self, word: Scalar) -> tuple[Scalar, Scalar]:
        """Its distance from the axis, and whether it may lie outside the density."""
        layer, point = self.fields(word)
        distance = point.astype(self.dtype) * item(self.tables.units, layer)
        return distance, point >= item(self.tables.limits, layer)

    def height(self, layer: Scalar, share: Scalar) -> Scalar:
        top, bottom = (item(self.tables.heights, n) for n in (np.maximum(layer - 1, 0), layer))
        return (top - bottom) * share + bottom


def _normal_heights() -> list[float]:
    return [math.exp(-0.5 * x * x) for x in _NORMAL.units[1:] * 2.0**_NORMAL.point_bits]


def _exponential_heights() -> list[float]:
    with decimal.localcontext(_EXACT):
        heights = [(-_EXPONENTIAL_TAIL).exp()]
        area = (_EXPONENTIAL_TAIL + 1) * heights[0]
        while len(heights) < _LAYERS - 1:
            heights.append(heights[-1] - area / heights[-1].ln())
    return list(map(float, reversed(heights)))


_NORMAL = _Ziggurat("standard_normal", np.dtype(float), 0, 9, 52, _normal_heights)
_NARROW_NORMAL = _Ziggurat("standard_normal", np.dtype(np.float32), 0, 9, 23, _normal_heights)
_EXPONENTIAL = _Ziggurat("standard_exponential", np.dtype(float), 3, 11, 53, _exponential_heights)


def normal(stream: Pcg, dtype: type = np.float64) -> Scalar:
    is_narrow = dtype is np.float32
    ziggurat = _NARROW_NORMAL if is_narrow else _NORMAL
    bits, uniform = (stream.half, stream.single) if is_narrow else (stream.word, stream.double)
    start, inverse = dtype(float(_NORMAL_TAIL)), dtype(float(_EXACT.divide(1, _NORMAL_TAIL)))

    def signed(x: Scalar, word: Scalar, bit: int) -> Scalar:
        return select(word & 2**bit != 0, -x, x)

    def point(word: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        distance, is_doubtful = ziggurat.point(word)
        return is_doubtful, word, signed(distance, word, 8)

    def settle(word: Scalar, x: Scalar) -> tuple[Scalar, ...]:
        """A point in the tail is drawn again there, and any other is tested against the density."""
        layer, share = ziggurat.fields(word)[0], uniform()
        wide = x.astype(np.float64)
        is_out = (layer > 0) & (ziggurat.height(layer, share) >= scalars.exp(-0.5 * wide * wide))
        is_doubtful, fresh, y = point(bits(is_out))

        def tail() -> tuple[Scalar, Scalar]:
            beyond, depth = -inverse * scalars.log1p(-share), -scalars.log1p(-uniform())
            return depth + depth <= beyond * beyond, signed(start + beyond, word, 17)

        again, x = stream.when(layer == 0, tail, is_out & is_doubtful, select(is_out, y, x))
        return again, select(is_out, fresh, word), x

    is_doubtful, *state = point(bits())
    return stream.repeat(is_doubtful, settle, *state)[1]


def exponential(stream: Pcg) -> Scalar:
    def settle(word: Scalar, x: Scalar) -> tuple[Scalar, ...]:
        layer, share = _EXPONENTIAL.fields(word)[0], stream.double()
        is_out = (layer > 0) & (_EXPONENTIAL.height(layer, share) >= scalars.exp(-x))
        y, is_doubtful = _EXPONENTIAL.point(fresh := stream.word(is_out))
        far = float(_EXPONENTIAL_TAIL) - scalars.log1p(-share)
        return is_out & is_doubtful, fresh, select(layer == 0, far, select(is_out, y, x))

    x, is_doubtful = _EXPONENTIAL.point(word := stream.word())
    return stream.repeat(is_doubtful, settle, word, x)[1]
