"""B-splines: their weights, and the recursive filter that makes them pass through the samples."""

import math
from collections.abc import Callable

import numpy as np

from nbx.errors import UnsupportedError
from nbx.library.scipy import recurrences
from nbx.library.typing import Array

_POLES = {2: -0.17157287525380990240, 3: -0.26794919243112270647}
# A pole to this power is far below the rounding of any sum.
_HORIZON = 64


def require_order(order: int) -> None:
    if order > 3:
        raise UnsupportedError(f"nbx does not support order={order} for splines; use 0 to 3")


def weights(t: Array, order: int) -> list[Array]:
    """Of the knots round a point that lies `t` past the middle one."""
    if order == 1:
        found = [1.0 - t]
    elif order == 2:
        found = [0.5 * (0.5 - t) * (0.5 - t), 0.75 - t * t]
    else:
        s = 1.0 - t
        found = [s * s * s / 6.0, *((u * u * (u - 2.0) * 3.0 + 4.0) / 6.0 for u in (t, s))]
    last = 1.0 - found[0]
    for weight in found[1:]:
        last = last - weight
    return [*found, last]


def coefficients(x: Array, axis: int, order: int, mode: str) -> Array:
    """A pass forward and a pass back, each started as if the samples went on as `mode` says."""
    x = np.moveaxis(x.astype(float), axis, -1)
    if order < 2 or x.shape[-1] < 2:
        return np.moveaxis(x, -1, axis)
    z = _POLES[order]
    first, last = _STARTS.get(mode, (_mirror_first, _mirror_last))
    x = x * ((1.0 - z) * (1.0 - 1.0 / z))
    x = _swept(lambda before, own: own + z * before, first(x, z), x)
    x = _swept(lambda after, own: z * (after - own), last(x, z), x[..., ::-1])
    return np.moveaxis(x[..., ::-1], -1, axis)


def _swept(rule: Callable[[Array, Array], Array], first: Array, x: Array) -> Array:
    def step(state: list[Array], own: Array) -> tuple[list[Array], Array]:
        before, is_first = state
        new = np.where(is_first, before, rule(before, own))
        return [new, np.zeros((), bool)[()]], new

    return recurrences.along_last_axis(step, [first, np.ones(first.shape, bool)], x)[1]


def _decaying(x: Array, z: float) -> Array:
    """The sum of each sample times `z` to the power of its place."""
    x = x[..., :_HORIZON]
    return (x * z ** np.arange(x.shape[-1])).sum(-1)


def _mirror_first(x: Array, z: float) -> Array:
    far = math.pow(z, x.shape[-1] - 1)
    return (_decaying(x[..., :-1], z) + far * _decaying(x[..., :0:-1], z)) / (1 - far * far)


def _mirror_last(x: Array, z: float) -> Array:
    return (z * x[..., -2] + x[..., -1]) * z / (z * z - 1)


def _reflect_first(x: Array, z: float) -> Array:
    """In SciPy the last term takes the sum so far in the place of the first sample."""
    far = math.pow(z, x.shape[-1])
    total = _decaying(x[..., :-1], z) + far * _decaying(x[..., :0:-1], z)
    total = total + far / z * (x[..., -1] + far * total)
    return total * (z / (1 - far * far)) + x[..., 0]


def _reflect_last(x: Array, z: float) -> Array:
    return x[..., -1] * (z / (z - 1))


def _wrap_first(x: Array, z: float) -> Array:
    return (x[..., 0] + z * _decaying(x[..., :0:-1], z)) / (1 - math.pow(z, x.shape[-1]))


def _wrap_last(x: Array, z: float) -> Array:
    return (x[..., -1] + z * _decaying(x[..., :-1], z)) * (z / (math.pow(z, x.shape[-1]) - 1))


_STARTS = {
    "grid-wrap": (_wrap_first, _wrap_last),
    **dict.fromkeys(["nearest", "reflect", "grid-mirror"], (_reflect_first, _reflect_last)),
}
