"""Correlation, and the filters that are made of it."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from nbx.ir.graph import Past, Shape
from nbx.library.lax import custom_derivatives
from nbx.library.numpy.fft import joined
from nbx.library.scipy.ndimage import arguments
from nbx.library.scipy.ndimage.arguments import by_parts, narrowed, per_axis, standing_for
from nbx.library.scipy.ndimage.windows import CONSTANT, Windows, beside, fold_runs
from nbx.library.typing import Array, ArrayLike, Axes, MaybeShape, Numeric, ShapeLike
from nbx.ops import views
from nbx.passes import branching
from nbx.tracing import convert, tracer
from nbx.tracing.tracer import Tracer

_EPSILON = np.finfo(float).eps
# A sum of floats with more terms than this is a loop, which is quicker to compile.
_MOST_UNROLLED = 128

Sum = Callable[[Windows, Tracer, bool], Array]
"""Of the windows times some weights. The flag says whether the order of its terms matters."""


def _total(terms: Sequence[Array]) -> Array:
    return functools.reduce(operator.add, terms)


def _precision(x: Array, result: np.dtype) -> np.dtype:
    """Float32 is summed as such. Any other result may be truncated, or may need all the digits."""
    return x.dtype if x.dtype == result == np.float32 else np.dtype(float)


def _is_moderate(weights: Tracer) -> bool:
    """Whether float32 holds them, but for rounding."""
    if (known := weights.known()) is None:
        return np.can_cast(weights.dtype, np.float32) or weights.dtype.kind in "iu"
    sizes = abs(known[known != 0].astype(float))
    return bool(np.all((sizes > 1e-30) & (sizes < 1e30)))


def _plain_sum(windows: Windows, weights: Array) -> Array:
    if weights.size <= _MOST_UNROLLED:
        return _total(
            [windows.tap(n).astype(weights.dtype) * w for n, w in enumerate(weights.ravel())]
        )
    view, axes = windows.stacked()
    return (view * weights.reshape(windows.shape)).sum(axes)


def _paired(
    taps: Sequence[Array], weights: Array, combine: Callable[[Array, Array], Array]
) -> Array:
    """Small integers are combined exactly, and then need half as many conversions."""
    half, dtype = len(taps) // 2, np.int32 if taps[0].itemsize < 4 else weights.dtype
    pairs = (combine(taps[n].astype(dtype), taps[-1 - n].astype(dtype)) for n in range(half))
    terms = [taps[half], *pairs]
    return _total(
        [
            x.astype(weights.dtype) * weights[n]
            for x, n in zip(terms, [half, *range(half)], strict=True)
        ]
    )


def _line_sum(windows: Windows, weights: Tracer, is_exact: bool) -> Array:
    """SciPy takes a filter that is nearly symmetric, or antisymmetric, to be so, and pairs taps."""
    half, last = len(weights) // 2, len(weights) - 1

    def in_order(weights: Array) -> Array:
        if len(weights) > _MOST_UNROLLED and not is_exact:
            return _plain_sum(windows, weights)
        return _total(
            [windows.tap(n).astype(weights.dtype) * weights[n] for n in (last, *range(last))]
        )

    def paired(combine: Callable[[Array, Array], Array]) -> Array:
        return _paired([windows.tap(n) for n in range(last + 1)], weights, combine)

    if last % 2 or not last:
        return in_order(weights)
    left, right = weights[:half], weights[:half:-1]
    is_even, is_odd = (~np.any(abs(x) > _EPSILON) for x in (right - left, right + left))
    sign = np.where(is_even, 1, -1).astype(weights.dtype)
    if weights.known() is not None and (is_exact or last < _MOST_UNROLLED):
        is_paired = is_even or is_odd
        return paired(operator.add if is_even else operator.sub) if is_paired else in_order(weights)
    if is_exact:
        return np.where(is_even | is_odd, paired(lambda x, y: x + sign * y), in_order(weights))
    right = np.where(is_even | is_odd, sign * left, right)
    return in_order(np.concatenate([weights[: half + 1], right[::-1]]))


def _window_sum(windows: Windows, weights: Tracer, is_exact: bool) -> Array:
    """SciPy leaves out the taps whose weights are tiny, and with them any NaN there."""
    is_kept = convert.asarray(abs(weights) > _EPSILON)
    known, kept = is_kept.known(), np.where(is_kept, weights, 0)
    numbers = range(weights.size) if known is None else np.flatnonzero(known).tolist()

    def masked() -> Array:
        view, axes = windows.stacked()
        return np.where(is_kept, view * weights, 0).sum(axes)

    if not numbers or (len(numbers) > _MOST_UNROLLED and not is_exact):
        return masked()

    def total(term: Callable[[int, Array], Array]) -> Array:
        terms = [term(n, windows.tap(n).astype(kept.dtype) * kept.ravel()[n]) for n in numbers]
        return _total(terms) + 0.0  # Its sum starts from zero, so is never -0.0.

    found = total(lambda _, x: x)
    if known is not None or windows.image.dtype.kind != "f":
        return found
    # A mask on each term would double the work, and nearly always to no purpose.
    is_right = convert.value(is_kept.all() | np.isfinite(windows.image).all())
    plain, past = convert.value(found), Past()
    careful = total(lambda n, x: np.where(is_kept.ravel()[n], x, 0)) if is_exact else masked()
    return tracer.array(branching.join(is_right, [plain], [convert.value(careful)], past)[0])


def _weighted(total: Sum, windows: Windows, weights: Array, dtype: np.dtype) -> Array:
    """The derivative is that of a plain sum, even at weights that are zero or symmetric."""

    def exact(image: Tracer, weights: Tracer) -> Array:
        return total(Windows(image, windows.shape), weights, dtype.kind != "f")

    def jvp(primals: Sequence[Tracer], tangents: Sequence[Tracer]) -> tuple[Array, Array]:
        (x, w), (dx, dw) = primals, tangents
        tangent = _plain_sum(Windows(x, windows.shape), dw)
        if x.dtype.kind == "f":
            tangent = tangent + _plain_sum(Windows(dx, windows.shape), w)
        return ruled(x, w), tangent

    ruled = custom_derivatives.with_rule(jvp)(exact)
    is_narrow = _is_moderate(weights := convert.asarray(weights))
    weights = convert.asarray(
        weights.astype(_precision(windows.image, dtype) if is_narrow else float)
    )
    function = exact if weights.known() is not None or dtype.kind != "f" else ruled
    return narrowed(function(windows.image, weights), dtype)


def _correlated(
    total: Sum, x: Array, weights: Array, at: list[int], mode: str, cval: Numeric, dtype: np.dtype
) -> Array:
    """`weights` has an axis for each of the image's, and is not conjugated."""

    def real(weights: Array, x: Array, cval: Numeric, dtype: np.dtype) -> Array:
        windows = Windows.of(beside(x, mode, cval), weights.shape, at, mode, cval)
        return _weighted(total, windows, weights.ravel() if total is _line_sum else weights, dtype)

    if weights.dtype.kind != "c":
        return by_parts(functools.partial(real, weights), x, cval, dtype)
    part = np.finfo(dtype).dtype
    first, second = (real(w, x.real, np.real(cval), part) for w in (weights.real, weights.imag))
    if x.dtype.kind == "c":
        imag = x.imag.astype(np.promote_types(x.imag.dtype, part))
        first = first - real(weights.imag, imag, np.imag(cval), x.real.dtype)
        second = second + real(weights.real, imag, np.imag(cval), x.real.dtype)
    return joined(first.astype(part), second.astype(part))


@standing_for(ndimage.correlate1d)
def correlate1d(
    input: Array,
    weights: ArrayLike,
    axis: int,
    output: np.dtype,
    mode: str,
    cval: Numeric,
    origin: int = 0,
) -> Array:
    shape, origins = [1] * input.ndim, [0] * input.ndim
    shape[axis], origins[axis] = -1, origin
    weights = np.conj(convert.asarray(weights).reshape(shape))
    return _correlated(_line_sum, input, weights, origins, mode, cval, output)


@standing_for(ndimage.convolve1d)
def convolve1d(
    input: Array, weights: Array, axis: int, output: np.dtype, mode: str, cval: Numeric, origin: int
) -> Array:
    weights = np.conj(convert.asarray(weights)[::-1])
    (origin,) = arguments.mirrored(weights.shape, [origin])
    return correlate1d(input, weights, axis, output, mode, cval, origin)


class _Options(NamedTuple):
    output: np.dtype
    mode: str
    cval: Numeric
    origin: ShapeLike
    axes: Axes


@standing_for(ndimage.correlate)
def correlate(input: Tracer, weights: ArrayLike, options: _Options) -> Array:
    output, mode, cval, origin, axes = options
    weights, origins = arguments.spread(input, axes, np.conj(convert.asarray(weights)), origin)
    return _correlated(_window_sum, input, weights, origins, mode, cval, output)


@standing_for(ndimage.convolve)
def convolve(input: Tracer, weights: ArrayLike, options: _Options) -> Array:
    output, mode, cval, origin, axes = options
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
    cval: Numeric,
    truncate: float,
    radius: int | None,
) -> Array:
    """The weights are SciPy's to the last bit, since they are its response to an impulse."""
    radius = int(truncate * float(sigma) + 0.5) if radius is None else radius
    impulse = np.eye(1, 2 * radius + 1, radius)[0]
    response = ndimage.gaussian_filter1d(impulse, sigma, 0, order, mode="constant", radius=radius)
    return correlate1d(input, response[::-1], axis, output, mode, cval)


class _Gaussian(NamedTuple):
    sigma: float | Sequence[float]
    output: np.dtype
    mode: str | Sequence[str]
    cval: Numeric
    axes: Axes


@standing_for(ndimage.gaussian_filter)
def gaussian_filter(
    input: Array,
    order: ShapeLike,
    blur: _Gaussian,
    *,
    truncate: float = 4.0,
    radius: MaybeShape = None,
) -> Array:
    sigma, output, mode, cval, axes = blur
    for axis, width, count, edge, reach in per_axis(input, axes, sigma, order, mode, radius):
        if width > 1e-15:
            input = gaussian_filter1d(
                input, width, axis, count, output, edge, cval, truncate, reach
            )
    return input.astype(output)


def _derivatives(x: Tracer, order: int, blur: _Gaussian, **rest: object) -> list[Array]:
    orders = order * np.eye(x.ndim, dtype=int)
    return [
        gaussian_filter(x, orders[axis], blur._replace(mode=edge, axes=None), **rest)
        for axis, edge in per_axis(x, blur.axes, blur.mode)
    ]


@standing_for(ndimage.gaussian_laplace)
def gaussian_laplace(input: Tracer, blur: _Gaussian, **kwargs: object) -> Array:
    sigmas = dict(per_axis(input, blur.axes, blur.sigma))
    if len(sigmas) < input.ndim:
        blur = blur._replace(sigma=[sigmas.get(axis, 0) for axis in range(input.ndim)])
    return _total(_derivatives(input, 2, blur, **kwargs) or [input])


@standing_for(ndimage.gaussian_gradient_magnitude)
def gaussian_gradient_magnitude(input: Tracer, blur: _Gaussian, **kwargs: object) -> Array:
    terms = _derivatives(input, 1, blur, **kwargs)
    return np.sqrt(_total([x * x for x in terms])) if terms else input


# Differences


Pass = tuple[int, list[int]]
"""An axis, and three weights that are symmetric or antisymmetric."""


def _differences(
    x: Array, chains: Sequence[list[Pass]], modes: Mapping[int, str], cval: Numeric, dtype: np.dtype
) -> Array:
    """The sum of some chains of passes: if it can be, as one formula of a pixel's neighbours."""
    mode, longest = next(iter(modes.values())), max(map(len, chains))
    # Beyond a constant edge, each pass would need the constant again.
    if len(set(modes.values())) > 1 or longest > (1 if mode in CONSTANT else 3):

        def one_pass(y: Array, step: Pass) -> Array:
            return correlate1d(y, step[1], step[0], dtype, modes[step[0]], cval)

        return _total([functools.reduce(one_pass, chain, x).astype(dtype) for chain in chains])

    def real(x: Array, cval: Numeric, dtype: np.dtype) -> Array:
        shape = tuple(3 if axis in modes else 1 for axis in range(x.ndim))
        windows = Windows.of(beside(x, mode, cval), shape, [0] * x.ndim, mode, cval)

        def at(place: Shape, chain: Sequence[Pass]) -> Array:
            if not chain:
                return windows.tap(int(np.ravel_multi_index(place, shape)))
            *earlier, (axis, weights) = chain
            taps = [at(views.with_axis(place, axis, n), earlier) for n in range(3)]
            combine = operator.add if weights[0] == weights[2] else operator.sub
            return narrowed(
                _paired(taps, np.array(weights, _precision(taps[0], dtype)), combine), dtype
            )

        middle = tuple(size // 2 for size in shape)
        return _total([at(middle, chain).astype(dtype) for chain in chains])

    return by_parts(real, x, cval, dtype)


def _edge_filter(original: Callable[..., object], smoothing: list[int]) -> None:
    @standing_for(original)
    def edges(
        input: Tracer, axis: int, output: np.dtype, mode: str | Sequence[str], cval: Numeric
    ) -> Array:
        others = [(n, smoothing) for n in range(input.ndim) if n != axis % input.ndim]
        chain = [(axis % input.ndim, [-1, 0, 1]), *others]
        return _differences(input, [chain], dict(per_axis(input, None, mode)), cval, output)


_edge_filter(ndimage.sobel, [1, 2, 1])
_edge_filter(ndimage.prewitt, [1, 1, 1])


@standing_for(ndimage.laplace)
def laplace(
    input: Tracer, output: np.dtype, mode: str | Sequence[str], cval: Numeric, axes: Axes
) -> Array:
    modes = dict(per_axis(input, axes, mode))
    chains = [[(axis, [1, -2, 1])] for axis in modes]
    return _differences(input, chains, modes, cval, output) if modes else input


# Means


@standing_for(ndimage.uniform_filter1d)
def uniform_filter1d(
    input: Array, size: int, axis: int, output: np.dtype, mode: str, cval: Numeric, origin: int
) -> Array:
    axis %= input.ndim

    def mean(x: Array, cval: Numeric, dtype: np.dtype) -> Array:
        image = Windows.along(beside(x, mode, cval), axis, size, origin, mode, cval).image
        return narrowed(
            fold_runs(operator.add, image.astype(_precision(image, dtype)), axis, size) / size,
            dtype,
        )

    return by_parts(mean, input, cval, output)


@standing_for(ndimage.uniform_filter)
def uniform_filter(input: Array, size: ShapeLike, options: _Options) -> Array:
    output, mode, cval, origin, axes = options
    for axis, length, shift, edge in per_axis(input, axes, size, origin, mode):
        if length > 1:
            input = uniform_filter1d(input, int(length), axis, output, edge, cval, shift)
    return input
