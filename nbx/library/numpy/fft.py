"""`numpy.fft`. A transform over several axes is one transform after another."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from nbx.errors import ArgumentError, DTypeError, ShapeError
from nbx.ir import dtypes
from nbx.library.numpy import rearranging, shapes
from nbx.library.typing import Array, ArrayLike, Axes
from nbx.ops import joins
from nbx.ops.elementwise import apply, cast, full
from nbx.ops.fourier import Fft, Kind
from nbx.tracing import convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer

Norm = Literal["backward", "ortho", "forward"] | None
Lengths = Sequence[int] | None


def length(given: int) -> int:
    if (n := convert.integer(given, "the length of a transform")) < 1:
        raise ShapeError(f"a transform needs at least one point, and this has {n}")
    return n


def resized(a: Tracer, n: int, axis: int) -> Tracer:
    """Cut short, or padded with zeros."""
    a = a[(slice(None),) * axis + (slice(n),)]
    return tracer.array(joins.pad_axis_with_zeros(a.value, axis, (0, n - a.shape[axis], 0)))


def factor(norm: Norm, n: int, is_inverse: bool, dtype: np.dtype) -> np.floating:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ArgumentError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    if norm == "ortho":
        return 1 / np.sqrt(dtype.type(n))
    return 1 / dtype.type(n if (norm == "forward") != is_inverse else 1)


def transform(a: Tracer, kind: Kind, n: int, axis: int) -> Tracer:
    """With no normalisation, in single precision or double."""
    op, real = Fft(kind, axis, n), np.promote_types(_real_type(a), np.float32)
    is_real = kind in ("forward", "from_real") and a.dtype.kind != "c"
    if kind == "from_real" and not is_real:
        raise DTypeError("this transform is of real data; use fft, or pass x.real")
    x = resized(a, n // 2 + 1 if kind == "to_real" else n, axis).value
    x = cast(x, real if is_real else np.result_type(real, 1j))
    shape, dtype = op.infer(x)[0]
    return tracer.array(full(shape, 0, dtype) if not x.size else op(x) if n > 1 else cast(x, dtype))


def _real_type(a: Tracer) -> np.dtype:
    return np.finfo(a.dtype).dtype if dtypes.kind(a.dtype) in "fc" else np.dtype(float)


def _scaled(a: Tracer, by: np.floating) -> Tracer:
    """Part by part, which is half the work of a complex product."""
    if by == 1:
        return a
    return joined(a.real * by, a.imag * by) if a.dtype.kind == "c" else asarray(a * by)


def joined(real: Array, imag: Array) -> Tracer:
    dtype = np.result_type(real.dtype, np.complex64)
    return tracer.array(apply("complex", convert.value(real), convert.value(imag), dtype=dtype))


def along(
    kind: Kind,
    is_inverse: bool,
    a: ArrayLike,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = None,
) -> Tracer:
    """An inverse has a positive exponent. The real kinds have their own, and may be conjugated."""
    a = asarray(a)
    axis, dtype = convert.axis(axis, a.ndim), _real_type(a)
    n = length(
        n if n is not None else 2 * a.shape[axis] - 2 if kind == "to_real" else a.shape[axis]
    )
    x = np.conj(a) if kind == "to_real" and not is_inverse and a.dtype.kind == "c" else a
    found = _scaled(transform(asarray(x), kind, n, axis), factor(norm, n, is_inverse, dtype))
    value = apply("conjugate", found.value) if kind == "from_real" and is_inverse else found.value
    return tracer.array(
        cast(value, dtype) if kind == "to_real" else value, shapes.axis_order(a, "K")
    )


def over(
    kind: Kind, is_inverse: bool, a: Tracer, lengths: Sequence[int], axes: Sequence[int], norm: Norm
) -> Tracer:
    """Only the last of the axes is of a real kind."""
    plain: Kind = "backward" if is_inverse else "forward"
    steps = [(plain, n, axis) for n, axis in zip(lengths, axes, strict=True)]
    if steps:
        steps[-1] = kind, lengths[-1], axes[-1]
    elif kind != plain:
        raise ShapeError("a real transform needs at least one axis")
    for each, n, axis in steps if kind == "to_real" else reversed(steps):
        a = along(each, is_inverse, a, n, axis, norm)
    return a


KINDS: dict[str, tuple[Kind, bool]] = {
    "fft": ("forward", False),
    "ifft": ("backward", True),
    "rfft": ("from_real", False),
    "irfft": ("to_real", True),
    "hfft": ("to_real", False),
    "ihfft": ("from_real", True),
}
"""By name: the kind, and whether it is an inverse."""


def default_lengths(kind: Kind, a: Tracer, axes: Sequence[int]) -> list[int]:
    lengths = [a.shape[axis] for axis in axes]
    return [*lengths[:-1], 2 * lengths[-1] - 2] if kind == "to_real" and axes else lengths


def _many_axes(
    kind: Kind,
    is_inverse: bool,
    a: ArrayLike,
    s: Lengths = None,
    axes: Axes = None,
    norm: Norm = None,
) -> Tracer:
    a, given = convert.strong(a), None if s is None else list(s)
    if given is not None:  # NumPy deprecates `s` with no `axes`, and None in `s`.
        model = [None] if any(n is None for n in given) else [1]
        np.fft.fftn(np.ones(1), model, None if axes is None else [0])  # type: ignore[arg-type]
    if axes is None:
        axes = range(-(a.ndim if given is None else len(given)), 0)
    axes = [convert.axis(axis, a.ndim) for axis in convert.integers(axes, "an axis")]
    lengths = default_lengths(kind, a, axes)
    if given is not None:
        if len(given) != len(axes):
            raise ShapeError(f"s has {len(given)} lengths, for {len(axes)} axes")
        triples = zip(given, lengths, axes, strict=True)
        lengths = [usual if n is None else a.shape[x] if n == -1 else n for n, usual, x in triples]
    return over(kind, is_inverse, a, lengths, axes, norm)


for _name, _kind in KINDS.items():
    implements(getattr(np.fft, _name))(partial(along, *_kind))
    if "hfft" not in _name:
        implements(getattr(np.fft, f"{_name}2"))(partial(_many_axes, *_kind, axes=(-2, -1)))
        implements(getattr(np.fft, f"{_name}n"))(partial(_many_axes, *_kind))


def _shifted(sign: int, x: ArrayLike, axes: Axes = None) -> Tracer:
    x = asarray(x)
    chosen = range(x.ndim) if axes is None else convert.integers(axes, "an axis")
    shifts = [sign * (x.shape[convert.axis(axis, x.ndim)] // 2) for axis in chosen]
    return rearranging.roll(x, shifts, chosen)


fftshift = implements(np.fft.fftshift, moves=True)(partial(_shifted, 1))
ifftshift = implements(np.fft.ifftshift, moves=True)(partial(_shifted, -1))


@implements(np.fft.fftfreq)
def fftfreq(n: int, d: ArrayLike = 1.0) -> Array:
    k = rearranging.counting(n := length(n))
    return np.where(k < (n + 1) // 2, k, k - n) * _spacing(n, d)


@implements(np.fft.rfftfreq)
def rfftfreq(n: int, d: ArrayLike = 1.0) -> Array:
    return rearranging.counting((n := length(n)) // 2 + 1) * _spacing(n, d)


def _spacing(n: int, d: ArrayLike) -> Array:
    return 1.0 / (n * d)  # type: ignore[operator, return-value]
