"""Correlation, and the filters that are made of it."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from nbx.library.lax import custom_derivatives
from nbx.library.scipy.ndimage import arguments
from nbx.library.scipy.ndimage.arguments import by_parts, narrowed, per_axis, standing_for
from nbx.library.scipy.ndimage.windows import Windows, beside, fold_runs
from nbx.library.typing import Array, ArrayLike, Axes
from nbx.tracing import convert
from nbx.tracing.tracer import Tracer

_EPSILON = np.finfo(float).eps
# A sum of floats with more terms than this is a loop, which is quicker to compile.
_MOST_UNROLLED = 128

Sum = Callable[[Windows, Tracer, bool], Array]
"""Of the windows times some weights. The flag says whether the order of its terms matters."""


def _total(terms: Sequence[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def _tap(windows: Windows, number: int) -> Array:
    return windows.tap(number).astype(float)


def _plain_sum(windows: Windows, weights: Array) -> Array:
    if weights.size <= _MOST_UNROLLED:
        return _total([_tap(windows, n) * w for n, w in enumerate(weights.ravel())])
    view, axes = windows.stacked()
    return (view * weights.reshape(windows.shape)).sum(axes)


def _line_sum(windows: Windows, weights: Tracer, is_exact: bool) -> Array:
    """SciPy takes a filter that is nearly symmetric, or antisymmetric, to be so, and pairs taps."""
    half, last = len(weights) // 2, len(weights) - 1

    def in_order(weights: Array) -> Array:
        if len(weights) > _MOST_UNROLLED and not is_exact:
            return _plain_sum(windows, weights)
        return _total([_tap(windows, n) * weights[n] for n in (last, *range(last))])

    def paired(combine: Callable[[Array, Array], Array]) -> Array:
        # Small integers are combined exactly, and then need half as many conversions.
        dtype = np.int32 if windows.image.itemsize < 4 else np.float64
        taps = [windows.tap(n).astype(dtype) for n in range(last + 1)]
        pairs = (combine(taps[n], taps[last - n]).astype(float) for n in range(half))
        return _total([_tap(windows, half) * weights[half], *map(operator.mul, pairs, weights)])

    if last % 2 or not last:
        return in_order(weights)
    left, right = weights[:half], weights[:half:-1]
    is_even, is_odd = (~np.any(abs(x) > _EPSILON) for x in (right - left, right + left))
    sign = np.where(is_even, 1.0, -1.0)
    if weights.known() is not None and (is_exact or last < _MOST_UNROLLED):
        is_paired = is_even or is_odd
        return paired(operator.add if is_even else operator.sub) if is_paired else in_order(weights)
    if is_exact:
        return np.where(is_even | is_odd, paired(lambda x, y: x + sign * y), in_order(weights))
    right = np.where(is_even | is_odd, sign * left, right)
    return in_order(np.concatenate([weights[: half + 1], right[::-1]]))


def _window_sum(windows: Windows, weights: Tracer, is_exact: bool) -> Array:
    """SciPy leaves out the taps whose weights are tiny, and with them any NaN there."""
    flat = weights.ravel()
    is_kept = convert.asarray(abs(flat) > _EPSILON)
    known = is_kept.known()
    numbers = range(flat.size) if known is None else np.flatnonzero(known).tolist()
    if not numbers or (len(numbers) > _MOST_UNROLLED and not is_exact):
        view, axes = windows.stacked()
        return np.where(is_kept.reshape(weights.shape), view * weights, 0).sum(axes)
    terms = [_tap(windows, n) * flat[n] for n in numbers]
    if known is None:
        terms = [np.where(is_kept[n], term, 0) for n, term in enumerate(terms)]
    return _total(terms) + 0.0  # Its sum starts from zero, so is never -0.0.


def _weighted(total: Sum, windows: Windows, weights: Array, dtype: np.dtype) -> Array:
    """The derivative is that of a plain sum, even at weights that are zero or symmetric."""

    def exact(image: Tracer, weights: Tracer) -> Array:
        return total(Windows(image, windows.shape), weights, dtype.kind != "f")

    def jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
        (x, w), (dx, dw) = primals, tangents
        tangent = _plain_sum(Windows(x, windows.shape), dw)
        if x.dtype.kind == "f":
            tangent = tangent + _plain_sum(Windows(dx, windows.shape), w)
        return ruled(x, w), tangent

    ruled = custom_derivatives.with_rule(jvp)(exact)
    weights = convert.asarray(convert.asarray(weights).astype(float))
    function = exact if weights.known() is not None or dtype.kind != "f" else ruled
    return narrowed(function(windows.image, weights), dtype)


def _correlated(
    total: Sum, x: Array, weights: Array, origins: Sequence[int], mode: str, cval: Any, dtype: Any
) -> Array:
    """`weights` has an axis for each of the image's, and is not conjugated."""

    def real(weights: Array, x: Array, cval: Any, dtype: np.dtype) -> Array:
        windows = Windows.of(beside(x, mode, cval), weights.shape, origins, mode, cval)
        return _weighted(total, windows, weights.ravel() if total is _line_sum else weights, dtype)

    if weights.dtype.kind != "c":
        return by_parts(functools.partial(real, weights), x, cval, dtype)
    part = np.finfo(dtype).dtype
    first, second = (real(w, x.real, np.real(cval), part) for w in (weights.real, weights.imag))
    if x.dtype.kind == "c":
        first = first - real(weights.imag, x.imag, np.imag(cval), x.real.dtype)
        second = second + real(weights.real, x.imag, np.imag(cval), x.real.dtype)
    return arguments.joined(first.astype(part), second.astype(part))


@standing_for(ndimage.correlate1d)
def correlate1d(
    input: Array,
    weights: ArrayLike,
    axis: int,
    output: np.dtype,
    mode: str,
    cval: Any,
    origin: int = 0,
) -> Array:
    shape, origins = [1] * input.ndim, [0] * input.ndim
    shape[axis], origins[axis] = -1, origin
    weights = np.conj(convert.asarray(weights).reshape(shape))
    return _correlated(_line_sum, input, weights, origins, mode, cval, output)


@standing_for(ndimage.convolve1d)
def convolve1d(
    input: Array, weights: ArrayLike, axis: int, output: np.dtype, mode: str, cval: Any, origin: int
) -> Array:
    weights = np.conj(convert.asarray(weights)[::-1])
    (origin,) = arguments.mirrored(weights.shape, [origin])
    return correlate1d(input, weights, axis, output, mode, cval, origin)


@standing_for(ndimage.correlate)
def correlate(
    input: Tracer, weights: Any, output: np.dtype, mode: str, cval: Any, origin: Any, axes: Axes
) -> Array:
    weights, origins = arguments.spread(input, axes, np.conj(convert.asarray(weights)), origin)
    return _correlated(_window_sum, input, weights, origins, mode, cval, output)


@standing_for(ndimage.convolve)
def convolve(
    input: Tracer, weights: Any, output: np.dtype, mode: str, cval: Any, origin: Any, axes: Axes
) -> Array:
    weights, origins = arguments.spread(input, axes, np.flip(convert.asarray(weights)), origin)
    origins = arguments.mirrored(weights.shape, origins)
    return _correlated(_window_sum, input, weights, origins, mode, cval, output)


# Gaussians


@standing_for(ndimage.gaussian_filter1d)
def gaussian_filter1d(
    input: Array,
    sigma: float,
    axis: int,
    order: int,
    output: np.dtype,
    mode: str,
    cval: Any,
    truncate: float,
    radius: int | None,
) -> Array:
    """The weights are SciPy's to the last bit, since they are its response to an impulse."""
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    impulse = np.eye(1, 2 * radius + 1, radius)[0]
    response = ndimage.gaussian_filter1d(impulse, sigma, 0, order, mode="constant", radius=radius)
    return correlate1d(input, response[::-1], axis, output, mode, cval)


@standing_for(ndimage.gaussian_filter)
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any,
    output: np.dtype,
    mode: Any,
    cval: Any,
    truncate: float = 4.0,
    radius: Any = None,
    axes: Axes = None,
) -> Array:
    for axis, width, count, edge, reach in per_axis(input, axes, sigma, order, mode, radius):
        if width > 1e-15:
            input = gaussian_filter1d(
                input, width, axis, count, output, edge, cval, truncate, reach
            )
    return input.astype(output)


def _gaussian_derivatives(
    x: Tracer,
    order: int,
    sigma: Any,
    output: np.dtype,
    mode: Any,
    cval: Any,
    axes: Axes,
    **rest: Any,
) -> list[Array]:
    return [
        gaussian_filter(
            x, sigma, order * np.eye(x.ndim, dtype=int)[axis], output, edge, cval, **rest
        )
        for axis, edge in per_axis(x, axes, mode)
    ]


@standing_for(ndimage.gaussian_laplace)
def gaussian_laplace(
    input: Tracer,
    sigma: Any,
    output: np.dtype,
    mode: Any,
    cval: Any,
    axes: Axes,
    **kwargs: Any,
) -> Array:
    sigmas = dict(per_axis(input, axes, sigma))
    if len(sigmas) < input.ndim:
        sigma = [sigmas.get(axis, 0) for axis in range(input.ndim)]
    terms = _gaussian_derivatives(input, 2, sigma, output, mode, cval, axes, **kwargs)
    return _total(terms or [input])


@standing_for(ndimage.gaussian_gradient_magnitude)
def gaussian_gradient_magnitude(
    input: Tracer, sigma: Any, output: np.dtype, mode: Any, cval: Any, axes: Axes, **kwargs: Any
) -> Array:
    terms = _gaussian_derivatives(input, 1, sigma, output, mode, cval, axes, **kwargs)
    return np.sqrt(_total([x * x for x in terms])) if terms else input


# Differences


def _edge_filter(original: Callable[..., Any], smoothing: list[int]) -> None:
    @standing_for(original)
    def edges(input: Tracer, axis: int, output: np.dtype, mode: Any, cval: Any) -> Array:
        modes = dict(per_axis(input, None, mode))
        x = correlate1d(input, [-1, 0, 1], axis, output, modes.pop(axis % input.ndim), cval)
        for other, edge in modes.items():
            x = correlate1d(x, smoothing, other, output, edge, cval)
        return x


_edge_filter(ndimage.sobel, [1, 2, 1])
_edge_filter(ndimage.prewitt, [1, 1, 1])


@standing_for(ndimage.laplace)
def laplace(input: Tracer, output: np.dtype, mode: Any, cval: Any, axes: Axes) -> Array:
    terms = [
        correlate1d(input, [1, -2, 1], axis, output, edge, cval).astype(output)
        for axis, edge in per_axis(input, axes, mode)
    ]
    return _total(terms or [input])


# Means


@standing_for(ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Array, size: int, axis: int, output: np.dtype, mode: str, cval: Any, origin: int
) -> Array:
    axis %= input.ndim

    def mean(x: Array, cval: Any, dtype: np.dtype) -> Array:
        image = Windows.along(beside(x, mode, cval), axis, size, origin, mode, cval).image
        return narrowed(fold_runs(operator.add, image.astype(float), axis, size) / size, dtype)

    return by_parts(mean, input, cval, output)


@standing_for(ndimage.uniform_filter)
def uniform_filter(
    input: Any, size: Any, output: np.dtype, mode: Any, cval: Any, origin: Any, axes: Axes
) -> Array:
    for axis, length, shift, edge in per_axis(input, axes, size, origin, mode):
        if length > 1:
            input = uniform_filter1d(input, int(length), axis, output, edge, cval, shift)
    return input
