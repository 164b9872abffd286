"""Convolution and correlation, directly or by Fourier transforms."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import fft, signal

from nbx.errors import ArgumentError, MissingDTypeError, ShapeError, UnsupportedError
from nbx.ir.graph import Shape
from nbx.library import cautions
from nbx.library.lax import conv
from nbx.library.scipy import settings
from nbx.library.scipy.ndimage import ranks
from nbx.library.scipy.ndimage.windows import extended
from nbx.library.typing import Array, ArrayLike, Axes, MaybeShape
from nbx.tracing import convert, tracer
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer

# Up to this many taps, direct sums are quicker than transforms.
_MOST_DIRECT = 400
_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "reflect", "symmetric": "reflect"}
_TOO_WIDE = "kernel_size exceeds volume extent: the volume will be zero-padded."
_NOT_FINITE = (
    "Use of fft convolution on input with NAN or inf results in NAN or inf output. "
    "Consider using method='direct' instead."
)


def _operands(in1: ArrayLike, in2: ArrayLike, mode: str) -> tuple[Tracer, Tracer]:
    x, w = convert.asarray(in1), convert.asarray(in2)
    if mode not in ("full", "same", "valid"):
        raise ArgumentError(f'mode must be "full", "same" or "valid", not {mode!r}')
    if x.ndim != w.ndim or not (x.size and w.size):
        raise ShapeError(f"{x.shape} and {w.shape} must have the same rank, and not be empty")
    return x, w


def _kept(x: Shape, w: Shape, mode: str) -> list[range]:
    """Along each axis, the part of the full result that a mode gives."""
    pairs = list(zip(x, w, strict=True))
    if mode == "valid" and any(n < k for n, k in pairs) and any(k < n for n, k in pairs):
        raise ShapeError(f'for "valid", one of {x} and {w} must be the larger along every axis')
    if mode == "valid":
        return [range(min(pair) - 1, max(pair)) for pair in pairs]
    return [
        range((k - 1) // 2, (k - 1) // 2 + n) if mode == "same" else range(n + k - 1)
        for n, k in pairs
    ]


def _widths(x: Array, w: Array, kept: Sequence[range]) -> list[tuple[int, int]]:
    sizes = zip(x.shape, w.shape, kept, strict=True)
    return [(k - 1 - part.start, part.stop - n) for n, k, part in sizes]


def _summed(x: Array, w: Array, widths: Sequence[tuple[int, int]]) -> Array:
    flipped = np.flip(w)[None, None]
    return conv.conv_general_dilated(x[None, None], flipped, [1] * x.ndim, widths)[0, 0]


def _directly(x: Array, w: Array, kept: Sequence[range]) -> Array:
    x, w = (x, w) if x.size >= w.size else (w, x)
    if x.ndim == 1:
        return np.convolve(x, w)[kept[0].start : kept[0].stop]
    return _summed(x, w, _widths(x, w, kept))


def _by_transforms(x: Array, w: Array, kept: Sequence[range], axes: Sequence[int]) -> Array:
    is_real = "c" not in (x.dtype.kind, w.dtype.kind)
    lengths = [fft.next_fast_len(x.shape[n] + w.shape[n] - 1, is_real) for n in axes]
    there, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    first, second = (there(y.astype(_transformed(y.dtype)), lengths, axes) for y in (x, w))
    parts = dict(zip(axes, (slice(part.start, part.stop) for part in kept), strict=True))
    return back(first * second, lengths, axes)[
        tuple(parts.get(n, slice(None)) for n in range(x.ndim))
    ]


def _transformed(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.float32) if dtype.kind in "fc" else np.dtype(float)


def _with_nans_spread(found: Array, x: Array, w: Array) -> Array:
    """There one element that is not finite reaches all the results."""
    return np.where(np.isfinite(x).all() & np.isfinite(w).all(), found, np.nan)


def _require_summable(dtype: np.dtype) -> None:
    if dtype.char in "?e":
        raise MissingDTypeError(f"SciPy has no direct convolution of {dtype}; use astype")


def _new(x: Array, dtype: np.dtype) -> Tracer:
    return tracer.array(convert.value(x, dtype))


@implements(signal.convolve)
def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    """`method` decides only how far a NaN spreads. The quicker way is taken."""
    x, w = _operands(in1, in2, mode)
    if not x.ndim:
        return x * w
    if method not in ("auto", "direct", "fft"):
        raise ArgumentError(f'method must be "auto", "direct" or "fft", not {method!r}')
    dtype, kept = np.result_type(x.dtype, w.dtype), _kept(x.shape, w.shape, mode)
    if method == "auto" and dtype.kind in "fc":
        method = signal.choose_conv_method(*(np.broadcast_to(0.0, y.shape) for y in (x, w)), mode)
    if x.ndim > 1 and (method == "direct" or (method == "auto" and dtype.kind == "b")):
        _require_summable(dtype)
    x, w = x.astype(dtype), w.astype(dtype)
    if method != "fft" or dtype.kind not in "fc":
        return _new(_directly(x, w, kept), dtype)
    if min(x.size, w.size) <= _MOST_DIRECT:
        found = _with_nans_spread(_directly(x, w, kept), x, w)
    else:
        found = _by_transforms(x, w, kept, range(x.ndim))
    cautions.warn_if(~np.isfinite(found[(0,) * x.ndim]), _NOT_FINITE)
    return _new(found, dtype)


@implements(signal.correlate)
def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    x, w = _operands(in1, in2, mode)
    if method == "direct" and x.ndim > 1 and x.dtype != w.dtype:
        raise UnsupportedError('with method="direct", give correlate arrays of one dtype')
    return convolve(x, np.flip(w.conj() if w.dtype.kind == "c" else w), mode, method)


@implements(signal.fftconvolve, signal.oaconvolve)
def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Axes = None) -> Array:
    x, w = _operands(in1, in2, mode)
    chosen = [n for n in convert.axes(axes, x.ndim) if 1 not in (x.shape[n], w.shape[n])]
    kept = _kept(tuple(x.shape[n] for n in chosen), tuple(w.shape[n] for n in chosen), mode)
    others = [[1 if n in chosen else size for n, size in enumerate(y.shape)] for y in (x, w)]
    convert.common_shape(*map(tuple, others))
    if not chosen:
        found = x * w
    elif w.size <= _MOST_DIRECT and math.prod(others[1]) == 1 and len(chosen) == x.ndim:
        dtype = np.result_type(_transformed(x.dtype), _transformed(w.dtype))
        found = _with_nans_spread(_directly(x.astype(dtype), w.astype(dtype), kept), x, w)
    else:
        found = _by_transforms(x, w, kept, chosen)
    if mode == "same":
        starts = [(size - n) // 2 for size, n in zip(found.shape, x.shape, strict=True)]
        found = found[tuple(slice(at, at + n) for at, n in zip(starts, x.shape, strict=True))]
    return _new(found, found.dtype) if x.ndim else found


def _in_a_plane(x: Array, w: Array, kept: Sequence[range], boundary: str, fill: float) -> Array:
    if x.ndim != 2:
        raise ShapeError(f"the arrays must have two dimensions, not shapes {x.shape} and {w.shape}")
    if boundary not in _BOUNDARIES:
        raise ArgumentError(f'boundary must be "fill", "wrap" or "symm", not {boundary!r}')
    dtype = np.result_type(x.dtype, w.dtype)
    _require_summable(dtype)
    x = extended(x.astype(dtype), _widths(x, w, kept), _BOUNDARIES[boundary], fill)
    return _new(_summed(x, w.astype(dtype), [(0, 0), (0, 0)]), dtype)


@implements(signal.convolve2d)
def convolve2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: float = 0
) -> Array:
    x, w = _operands(in1, in2, mode)
    x, w = (w, x) if mode == "valid" and w.size > x.size else (x, w)
    return _in_a_plane(x, w, _kept(x.shape, w.shape, mode), boundary, fillvalue)


@implements(signal.correlate2d)
def correlate2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: float = 0
) -> Array:
    x, w = _operands(in1, in2, mode)
    if mode == "valid" and w.size > x.size:
        return correlate2d(w, x, mode, boundary, fillvalue)[::-1, ::-1]
    kept = _kept(x.shape, w.shape, mode)
    if mode == "same":  # An even kernel has its middle on the other side.
        kept = [range(k // 2, k // 2 + n) for n, k in zip(x.shape, w.shape, strict=True)]
    return _in_a_plane(
        x, np.flip(w.conj() if w.dtype.kind == "c" else w), kept, boundary, fillvalue
    )


@implements(signal.medfilt)
def medfilt(volume: ArrayLike, kernel_size: MaybeShape = None) -> Array:
    x = convert.asarray(np.atleast_1d(convert.asarray(volume)))
    size = settings.known(3 if kernel_size is None else kernel_size, "kernel_size")
    if np.any(np.asarray(size) % 2 != 1):
        raise ArgumentError("each element of kernel_size should be odd")
    cautions.warn_if(np.greater(size, x.shape), _TOO_WIDE, UserWarning)
    options = ranks.Options(size, None, x.dtype, "constant", 0, 0, None)
    return _new(ranks.ranked(x, lambda n: n // 2, options), x.dtype)
