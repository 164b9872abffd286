"""Trends, smoothing and envelopes."""

import numpy as np
from scipy import signal

from nbx.errors import ArgumentError, ShapeError
from nbx.library.numpy.shapes import moveaxis
from nbx.library.scipy import settings
from nbx.library.scipy.ndimage import linear
from nbx.library.typing import Array, ArrayLike
from nbx.tracing import convert
from nbx.tracing.dispatch import implements


def _inexact(x: ArrayLike, kept: str) -> Array:
    x = convert.asarray(x)
    return x if x.dtype.char in kept else x.astype(float)


def _require_finite(x: Array) -> None:
    """As SciPy's least squares do."""
    message = "array must not contain infs or NaNs"
    convert.check(~np.isfinite(x), ArgumentError, message)


@implements(signal.detrend)
def detrend(data: ArrayLike, axis: int = -1, type: str = "linear") -> Array:
    if type not in ("linear", "l", "constant", "c"):
        raise ArgumentError(f'the type of trend must be "linear" or "constant", not {type!r}')
    x = convert.asarray(data)
    if type[0] == "c":
        return x - x.mean(axis, keepdims=True)
    _require_finite(y := moveaxis(_inexact(x, "fdFD"), axis, -1))
    times = np.arange(y.shape[-1]) - (y.shape[-1] - 1) / 2
    centred = y - y.mean(-1, keepdims=True)
    slope = (centred * (times / (times @ times or 1))).sum(-1, keepdims=True)
    return moveaxis((centred - slope * times).astype(y.dtype), -1, axis)


@implements(signal.savgol_filter)
def savgol_filter(
    x: ArrayLike,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: float = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: float = 0.0,
) -> Array:
    """The fits at the ends are linear too, and SciPy gives their matrix for an identity."""
    x, design = _inexact(x, "fd"), settings.known((window_length, polyorder, deriv, delta), "delta")
    ends = signal.savgol_filter(np.eye(size := design[0]), *design, mode=mode)
    weights, edge = signal.savgol_coeffs(*design), "constant" if mode == "interp" else mode
    found = linear.convolve1d(x, weights, axis, x.dtype, edge, cval, 0)
    if mode != "interp" or not (half := size // 2):
        return found
    if size > x.shape[axis]:
        raise ShapeError('with mode="interp", window_length must not pass the length of x')
    given, y = moveaxis(x, axis, -1), moveaxis(found, axis, -1)
    y[..., :half] = given[..., :size] @ ends[:, :half]
    y[..., -half:] = given[..., -size:] @ ends[:, -half:]
    return moveaxis(y, -1, axis)


@implements(signal.hilbert)
def hilbert(x: ArrayLike, N: int | None = None, axis: int = -1) -> Array:
    x = moveaxis(x, axis, -1)
    size = x.shape[-1] if N is None else convert.integer(N, "N")
    if x.dtype.kind == "c" or size <= 0:
        raise ArgumentError("x must be real, and N positive")
    half = np.fft.rfft(x.astype(np.float32 if x.dtype.char in "ef" else float), size)
    numbers = np.arange(half.shape[-1])
    gains = np.where((numbers == 0) | (2 * numbers == size), 1, 2).astype(half.real.dtype)
    return moveaxis(np.fft.ifft(half * gains, size), -1, axis)
