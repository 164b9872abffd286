"""Binary erosion and dilation."""

import functools
import operator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from nbx.internals.typing import Function
from nbx.library.lax import control
from nbx.library.scipy.ndimage import arguments
from nbx.library.scipy.ndimage.arguments import standing_for
from nbx.library.scipy.ndimage.windows import Windows
from nbx.library.typing import Array, Axes, MaybeArray, ShapeLike
from nbx.tracing import convert

_MOST_UNROLLED = 3


class _Options(NamedTuple):
    structure: MaybeArray
    iterations: int
    mask: MaybeArray
    border_value: int
    origin: ShapeLike
    axes: Axes


def _morph(x: Array, grows: bool, options: _Options) -> Array:
    given, iterations, mask, border_value, origin, axes = options
    if given is None:
        given = ndimage.generate_binary_structure(len(convert.axes(axes, x.ndim)), 1)
    structure, origins = arguments.spread(x, axes, np.asarray(given, bool), origin)
    if grows:
        structure, origins = np.flip(structure), arguments.mirrored(structure.shape, origins)
    if mask is not None:
        convert.require_broadcast((mask := convert.asarray(mask)).shape, x.shape)

    def step(old: Array) -> Array:
        windows = Windows.of(old, structure.shape, origins, "constant", bool(border_value))
        taps = windows.taps(structure) or [np.full_like(old, not grows)]
        new = functools.reduce(operator.or_ if grows else operator.and_, taps)
        return new if mask is None else np.where(mask, new, old)

    def step_and_compare(state: tuple[Array, Array | bool]) -> tuple[Array, Array]:
        return (new := step(state[0])), (new != state[0]).any()

    x = x != 0
    if iterations < 1:
        return control.while_loop(lambda state: state[1], step_and_compare, (x, np.True_))[0]
    if iterations > _MOST_UNROLLED:
        return control.fori_loop(0, iterations, lambda _, old: step(old), x)
    return functools.reduce(lambda old, _: step(old), range(iterations), x)


def _register(original: Function, *grows: bool) -> None:
    @standing_for(original)
    def call(input: Array, output: np.dtype, brute_force: bool, options: _Options) -> Array:
        """`brute_force` picks an algorithm, and changes no result."""
        return functools.reduce(lambda x, each: _morph(x, each, options), grows, input)


_register(ndimage.binary_erosion, False)
_register(ndimage.binary_dilation, True)
_register(ndimage.binary_opening, False, True)
_register(ndimage.binary_closing, True, False)
