"""Sampling an image between its pixels."""

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from nbx.errors import UnsupportedError
from nbx.ir.graph import Shape
from nbx.library.numpy.rearranging import counting
from nbx.library.scipy.ndimage import splines
from nbx.library.scipy.ndimage.arguments import by_parts, narrowed, per_axis, standing_for
from nbx.library.scipy.ndimage.windows import extended
from nbx.library.typing import Array, ArrayLike, Axes, MaybeShape, Numeric
from nbx.ops import indexed, views
from nbx.ops.elementwise import counter_dtype
from nbx.tracing import convert, tracer
from nbx.tracing.tracer import Tracer

# For a mode that the spline filter has no exact start for, SciPy first pads by this much.
_MARGIN = 12


def _inside(at: Array, size: int, mode: str) -> Array:
    """Where a coordinate lands. With "constant", one that is outside lands on -1."""
    if mode == "grid-constant":
        return at
    if mode == "constant":
        return np.where((at < 0) | (at > size - 1), -1.0, at)
    if mode == "nearest" or size == 1:
        return np.where(at < 0, 0.0, np.where(at > size - 1, size - 1.0, at))
    period = {"wrap": size - 1, "grid-wrap": size, "mirror": 2 * size - 2}.get(mode, 2 * size)
    near = at - period * np.trunc(at / period)
    if mode in ("wrap", "grid-wrap"):
        below = at + period * (np.trunc((-at if mode == "wrap" else -1 - at) / period) + 1)
        above = near
    elif mode == "mirror":
        below = np.where(near <= 1 - size, near + period, -near)
        above = np.where(near >= size, period - near, near)
    else:
        far = np.where(at < -period, near, at)
        below = np.where(far < -size, far + period, np.where(far > -1e-15, 1e-15, -far) - 1)
        above = np.where(near >= size, period - near - 1, near)
    return np.where(at < 0, below, np.where(at > size - 1, above, at))


def _knot(at: Array, size: int, mode: str) -> Array:
    """The sample for a knot, which is less than three places outside."""
    if mode in ("nearest", "grid-constant") or size == 1:
        return at  # A gather clamps it.
    is_mirror = mode in ("mirror", "constant", "wrap")
    for _ in range(1 if size > 3 else 3):
        if mode == "grid-wrap":
            at = np.where(at < 0, at + size, np.where(at >= size, at - size, at))
        else:
            at = np.where(at < 0, is_mirror - 1 - at, at)
            at = np.where(at >= size, 2 * size - 1 - is_mirror - at, at)
    return at


class _Sampler(NamedTuple):
    output: np.dtype
    order: int
    mode: str
    cval: Numeric
    prefilter: bool

    def __call__(self, x: Array, points: Sequence[Array | None], shape: Shape) -> Array:
        """`points` has the coordinates along each axis, or None for one that is only passed on."""
        splines.require_order(self.order)

        def real(x: Array, cval: Numeric, dtype: np.dtype) -> Array:
            found = self._sampled(x, points, shape, convert.asarray(cval).astype(float))
            return _rounded(np.broadcast_to(found, shape), dtype)

        return by_parts(real, x, self.cval, self.output)

    def _sampled(
        self, x: Array, points: Sequence[Array | None], shape: Shape, cval: Array
    ) -> Array:
        given = {axis: at for axis, at in enumerate(points) if at is not None}
        if self.prefilter and self.order > 1:
            if self.mode in ("nearest", "grid-constant"):
                widths = [(0, 0) if at is None else (_MARGIN, _MARGIN) for at in points]
                x = extended(x, widths, self.mode, cval)
                given = {axis: at + _MARGIN for axis, at in given.items()}
            for axis in given:
                x = splines.coefficients(x, axis, self.order, self.mode)
        if self.mode != "nearest":
            given = {axis: _inside(at, x.shape[axis], self.mode) for axis, at in given.items()}
        knots = [
            self._knots(given[axis], size) if axis in given else [_Knot(_places(shape, axis))]
            for axis, size in enumerate(x.shape)
        ]
        terms = (_term(x, corner, shape, cval) for corner in itertools.product(*knots))
        total = functools.reduce(operator.add, terms) + 0.0
        if self.mode in ("grid-constant", "nearest"):
            return total
        return np.where(
            functools.reduce(operator.and_, (at > -1 for at in given.values())), total, cval
        )

    def _knots(self, at: Array, size: int) -> list["_Knot"]:
        order = self.order
        middle = np.floor(at if order % 2 else at + 0.5)
        weights: Sequence[Array | None] = splines.weights(at - middle, order) if order else [None]
        if self.mode in ("nearest", "grid-constant"):  # Any other has brought it near the image.
            middle = np.clip(middle, -8, size + 8)
        first = middle.astype(counter_dtype(2 * size + 16)) - order // 2
        places = [first + n for n in range(order + 1)]
        is_open = self.mode == "grid-constant"
        return [
            _Knot(_knot(n, size, self.mode), weight, (n >= 0) & (n < size) if is_open else None)
            for n, weight in zip(places, weights, strict=True)
        ]


@dataclass(frozen=True)
class _Knot:
    index: Array
    weight: Array | None = None
    is_inside: Array | None = None


def _term(x: Array, knots: Sequence[_Knot], shape: Shape, cval: Array) -> Array:
    indices = [views.broadcast(convert.value(knot.index), shape) for knot in knots]
    term = tracer.array(indexed.gather(convert.value(x), indices)).astype(float)
    for knot in knots:
        term = term if knot.is_inside is None else np.where(knot.is_inside, term, cval)
    return functools.reduce(operator.mul, (k.weight for k in knots if k.weight is not None), term)


def _rounded(x: Array, dtype: np.dtype) -> Array:
    """Integers are rounded half away from zero, and clipped."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        x = np.clip(np.where(x > 0, x + 0.5, x - 0.5), float(limits.min), float(limits.max))
    return narrowed(x, dtype)


def _places(shape: Shape, axis: int) -> Tracer:
    return counting(shape[axis], counter_dtype(shape[axis])).reshape(
        -1, *[1] * len(shape[axis + 1 :])
    )


def _float(x: ArrayLike) -> Array:
    return convert.asarray(x).astype(float)


@standing_for(ndimage.map_coordinates)
def map_coordinates(input: Tracer, coordinates: ArrayLike, sample: _Sampler) -> Array:
    points = _float(coordinates)
    return sample(input, list(points), points.shape[1:])


@standing_for(ndimage.shift)
def shift(input: Tracer, shift: ArrayLike, sample: _Sampler) -> Array:
    points = [_places(input.shape, axis) - _float(by) for axis, by in per_axis(input, None, shift)]
    return sample(input, points, input.shape)


@standing_for(ndimage.zoom)
def zoom(input: Tracer, zoom: ArrayLike, grid_mode: bool, sample: _Sampler) -> Array:
    factors = [factor for _, factor in per_axis(input, None, zoom)]
    if sample.prefilter and all(factor == 1 for factor in factors):
        return input
    if grid_mode and input.dtype.kind == "c":
        raise UnsupportedError("SciPy ignores grid_mode= for a complex image; zoom each part")
    shape = tuple(round(n * factor) for n, factor in zip(input.shape, factors, strict=True))
    points = []
    for axis, (old, new) in enumerate(zip(input.shape, shape, strict=True)):
        at = _float(_places(shape, axis))
        if grid_mode:
            points.append((at + 0.5) * (old / max(new, 1)) - 0.5)
        else:
            points.append(at * ((old - 1) / (new - 1) if new > 1 else 1.0))
    return sample(input, points, shape)


def _mapped(row: Array, offset: Array, places: Sequence[Array]) -> Array:
    return functools.reduce(operator.add, map(operator.mul, places, row), offset)


@standing_for(ndimage.affine_transform)
def affine_transform(
    input: Tracer, matrix: Array, offset: ArrayLike, output_shape: MaybeShape, sample: _Sampler
) -> Array:
    shape, rank = convert.shape(input.shape if output_shape is None else output_shape), input.ndim
    matrix, places = _float(matrix), [_places(shape, axis) for axis in range(len(shape))]
    if matrix.shape[1:] == (rank + 1,):
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
    offsets = [_float(x) for _, x in per_axis(input, None, offset)]
    if matrix.ndim == 1:
        points = [(at + x / m) * m for at, x, m in zip(places, offsets, matrix, strict=True)]
    else:
        points = [_mapped(row, x, places) for row, x in zip(matrix, offsets, strict=True)]
    return sample(input, points, shape)


@standing_for(ndimage.rotate)
def rotate(input: Tracer, angle: float, axes: Axes, reshape: bool, sample: _Sampler) -> Array:
    plane, sizes = sorted(convert.axes(axes, input.ndim)), np.array(input.shape)
    cos, sin = special.cosdg(angle), special.sindg(angle)
    matrix, old = np.array([[cos, sin], [-sin, cos]]), sizes[plane]
    if reshape:
        corners = matrix @ (old[:, None] * [[0, 0, 1, 1], [0, 1, 0, 1]])
        sizes[plane] = np.ptp(corners, axis=1) + 0.5
    shape, offsets = tuple(sizes.tolist()), (old - 1) / 2 - matrix @ ((sizes[plane] - 1) / 2)
    places = [_places(shape, axis) for axis in plane]
    turned = {n: _mapped(row, x, places) for n, row, x in zip(plane, matrix, offsets, strict=True)}
    points = [turned.get(axis) for axis in range(input.ndim)]
    return sample(input, points, shape)


@standing_for(ndimage.spline_filter1d)
def spline_filter1d(input: Array, order: int, axis: int, output: np.dtype, mode: str) -> Array:
    splines.require_order(order)

    def real(x: Array, _: Numeric, dtype: np.dtype) -> Array:
        return narrowed(splines.coefficients(x, axis, order, mode), dtype)

    return by_parts(real, input, 0, output) if order > 1 else input


@standing_for(ndimage.spline_filter)
def spline_filter(input: Array, order: int, output: np.dtype, mode: str) -> Array:
    for axis in range(input.ndim):
        input = spline_filter1d(input, order, axis, output, mode)
    return input
