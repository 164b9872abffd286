"""`scipy.fft`. Cosine and sine transforms are Fourier transforms, reordered and twiddled.

nbx's own threads stand in for `workers`.
"""

import math
from collections.abc import Callable

import numpy as np
import scipy.fft

from nbx.errors import ArgumentError, ShapeError
from nbx.kernels.common.butterflies import roots
from nbx.library.numpy import fft, shapes
from nbx.library.numpy.fft import Lengths, Norm
from nbx.library.numpy.rearranging import counting, picked
from nbx.library.typing import Array, ArrayLike, Axes
from nbx.ops.fourier import Kind
from nbx.tracing import convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer

implements(scipy.fft.fftshift, moves=True)(fft.fftshift)
implements(scipy.fft.ifftshift, moves=True)(fft.ifftshift)
implements(scipy.fft.fftfreq)(fft.fftfreq)
implements(scipy.fft.rfftfreq)(fft.rfftfreq)


def _operand(x: ArrayLike, workers: int | None) -> Tracer:
    """A result is in C order, and half precision becomes single."""
    if workers is not None and convert.integer(workers, "workers") == 0:
        raise ArgumentError("workers must not be zero")
    x = asarray(x)
    dtype = np.promote_types(x.dtype, np.float32) if x.dtype.kind in "fc" else np.dtype(float)
    return tracer.array(convert.value(x, dtype))


def _lengths_and_axes(kind: Kind, x: Tracer, s: Lengths, axes: Axes) -> tuple[list[int], list[int]]:
    given = None if s is None else convert.integers(s, "a length")
    if axes is None and given is not None:
        axes = range(-len(given), 0)
    chosen = list(convert.axes(axes, x.ndim))
    if given is None:
        return fft.default_lengths(kind, x, chosen), chosen
    if len(given) != len(chosen):
        raise ShapeError(f"s has {len(given)} lengths, for {len(chosen)} axes")
    return [x.shape[axis] if n == -1 else n for n, axis in zip(given, chosen, strict=True)], chosen


def _one_axis(kind: Kind, is_inverse: bool) -> Callable[..., Tracer]:
    def function(
        x: ArrayLike,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        workers: int | None = None,
    ) -> Tracer:
        return fft.along(kind, is_inverse, _operand(x, workers), n, axis, norm)

    return function


def _many_axes(kind: Kind, is_inverse: bool, default: Axes) -> Callable[..., Tracer]:
    def function(
        x: ArrayLike,
        s: Lengths = None,
        axes: Axes = default,
        norm: Norm = None,
        workers: int | None = None,
    ) -> Tracer:
        lengths, axes = _lengths_and_axes(kind, operand := _operand(x, workers), s, axes)
        return fft.over(kind, is_inverse, operand if axes else asarray(x), lengths, axes, norm)

    return function


for _name, _kind in fft.KINDS.items():
    implements(getattr(scipy.fft, _name))(_one_axis(*_kind))
    implements(getattr(scipy.fft, f"{_name}2"))(_many_axes(*_kind, (-2, -1)))
    implements(getattr(scipy.fft, f"{_name}n"))(_many_axes(*_kind, None))


# Cosine and sine transforms of the last axis, with no normalisation


def _fourier(x: Array, kind: Kind, n: int) -> Tracer:
    return fft.transform(asarray(x), kind, n, x.ndim - 1)


def _turned(x: Array, powers: np.ndarray, n: int) -> Array:
    """Times some powers of the `n`th root of unity."""
    return x * roots(powers, n).astype(np.result_type(x.dtype, 1j))


def _unfolded(x: Array) -> Tracer:
    """Takes elements from the front and from the back in turn."""
    k, n = counting(x.shape[-1], np.int32), x.shape[-1]
    front, back = (np.repeat(y, 2, -1)[..., :n] for y in (x, x[..., ::-1]))
    return asarray(np.where(k & 1, back, front))


def _cosine_1(x: Array) -> Array:
    if (n := x.shape[-1]) < 2:
        raise ShapeError("a cosine transform of type 1 needs at least two points")
    return _fourier(np.concatenate([x, x[..., -2:0:-1]], -1), "from_real", 2 * n - 2).real


def _cosine_2(x: Array) -> Array:
    """Makhoul's: the even points, and then the odd ones backwards."""
    k = counting(n := x.shape[-1], np.int32)
    folded = picked(asarray(x), np.minimum(2 * k, 2 * (n - k) - 1), x.ndim - 1)
    return 2 * _turned(_fourier(folded, "forward", n), np.arange(n), 4 * n).real


def _cosine_3(x: Array) -> Array:
    k = counting(count := (n := x.shape[-1]) // 2 + 1, np.int32)
    mirror = np.where(k > 0, -picked(asarray(x), np.minimum(n - k, n - 1), x.ndim - 1), 0)
    half = _turned(fft.joined(x[..., :count], mirror), -np.arange(count), 4 * n)
    return _unfolded(_fourier(half, "to_real", n))


def _cosine_4(x: Array) -> Array:
    k = np.arange(n := x.shape[-1])
    if n % 2:
        padded = _fourier(_turned(x, k, 4 * n), "forward", 2 * n)
        return 2 * _turned(padded[..., :n], 2 * k + 1, 8 * n).real
    k, pairs = k[: n // 2], fft.joined(x[..., ::2], x[..., ::-2])
    z = 2 * _turned(_fourier(_turned(pairs, 4 * k + 1, 8 * n), "forward", n // 2), k, 2 * n)
    return np.stack([z.real, -z.imag[..., ::-1]], -1).reshape(x.shape)


_COSINES = {1: _cosine_1, 2: _cosine_2, 3: _cosine_3, 4: _cosine_4}


def _cosine(x: Array, type: int, is_orthogonal: bool) -> Array:
    """The points that have no mirror image are weighted, to make the matrix orthogonal."""

    def weighted(y: Array, weight: float, types: tuple[int, int]) -> Array:
        k, last = counting(y.shape[-1], np.int32), y.shape[-1] - 1 if type == 1 else 0
        is_weighted = is_orthogonal and type in types
        return np.where((k == 0) | (k == last), y * weight, y) if is_weighted else y

    return weighted(_COSINES[type](weighted(x, math.sqrt(2), (1, 3))), math.sqrt(0.5), (1, 2))


def _alternating(x: Array) -> Array:
    return np.where(counting(x.shape[-1], np.int32) & 1, -x, x)


def _sine(x: Array, type: int, is_orthogonal: bool) -> Array:
    if type == 1:
        n, shifted = x.shape[-1], np.pad(x, [*((0, 0) for _ in x.shape[1:]), (1, 0)])
        return -2 * _fourier(shifted, "from_real", 2 * n + 2).imag[..., 1 : n + 1]
    if type == 2:
        return _cosine(_alternating(x), type, is_orthogonal)[..., ::-1]
    return _alternating(_cosine(x[..., ::-1], type, is_orthogonal))


_Wave = Callable[[Array, int, bool], Array]


def _register(name: str, wave: _Wave, is_inverse: bool) -> None:
    @implements(getattr(scipy.fft, f"{name}n"))
    def many_axes(
        x: ArrayLike,
        type: int = 2,
        s: Lengths = None,
        axes: Axes = None,
        norm: Norm = None,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Tracer:
        lengths, chosen = _lengths_and_axes("forward", operand := _operand(x, workers), s, axes)
        if not chosen:
            return asarray(x)
        if (x := operand).dtype.kind == "c":  # SciPy drops `orthogonalize` for complex data.
            return fft.joined(
                *(many_axes(y, type, lengths, chosen, norm) for y in (x.real, x.imag))
            )
        if (type := convert.integer(type, "type")) not in _COSINES:
            raise ArgumentError(f"the type of a transform is 1, 2, 3 or 4, not {type}")
        type = 5 - type if is_inverse and type in (2, 3) else type
        is_orthogonal = norm == "ortho" if orthogonalize is None else bool(orthogonalize)
        for given, axis in zip(lengths, chosen, strict=True):
            x = fft.resized(x, n := fft.length(given), axis)
            period = 2 * (n if type > 1 else n + 1 if wave is _sine else n - 1)
            y = wave(shapes.moveaxis(x, axis, -1), type, is_orthogonal)
            y = y * fft.factor(norm, period, is_inverse, x.dtype)
            x = tracer.array(convert.value(shapes.moveaxis(y, -1, axis)))
        return x

    @implements(getattr(scipy.fft, name))
    def one_axis(
        x: ArrayLike,
        type: int = 2,
        n: int | None = None,
        axis: int = -1,
        norm: Norm = None,
        workers: int | None = None,
        orthogonalize: bool | None = None,
    ) -> Tracer:
        s = None if n is None else [fft.length(n)]
        return many_axes(x, type, s, [axis], norm, workers, orthogonalize)


for _name, _wave in (("dct", _cosine), ("dst", _sine)):
    _register(_name, _wave, False)
    _register(f"i{_name}", _wave, True)
