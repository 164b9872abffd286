"""Recursive filters, in the transposed direct form II."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import signal

from nbx.errors import ArgumentError, DTypeError, LinAlgError, ShapeError, UnsupportedError
from nbx.library.lax import conv
from nbx.library.numpy.elementwise import inexact
from nbx.library.numpy.shapes import moveaxis
from nbx.library.scipy import recurrences
from nbx.library.typing import Array, ArrayLike, MaybeArray, Numeric
from nbx.ops import views
from nbx.tracing import adoption, convert, freezing
from nbx.tracing.dispatch import implements
from nbx.tracing.tracer import Tracer


def _section(
    b: Sequence[Numeric], a: Sequence[Numeric], delays: list[Array], x: Array
) -> tuple[list[Array], Array]:
    """One sample through a filter whose `a[0]` is 1."""
    y = delays[0] + b[0] * x
    new = [later + x * b[n] - y * a[n] for n, later in enumerate(delays[1:], 1)]
    return [*new, x * b[-1] - y * a[-1]], y


def _biquad(
    c: Sequence[Numeric], first: Array, second: Array, x: Array
) -> tuple[list[Array], Array]:
    """The same, with its terms in the order of `sosfilt`."""
    y = c[0] * x + first
    return [c[1] * x - c[4] * y + second, c[2] * x - c[5] * y], y


def _common(*given: ArrayLike, zi: MaybeArray) -> tuple[list[Tracer], Tracer | None]:
    arrays = list(map(convert.asarray, given if zi is None else (*given, zi)))
    dtype = np.result_type(*(x.dtype for x in arrays))
    if dtype.char not in "fdFD":
        raise DTypeError(f"a filter cannot work in {dtype}; convert the data to float")
    arrays = [convert.asarray(x.astype(dtype)) for x in arrays]
    return arrays[: len(given)], None if zi is None else arrays[-1]


def _coefficients(b: Array, a: Array) -> tuple[Array, Array]:
    """Of one length, and with `a[0]` 1."""
    b, a = np.atleast_1d(b), np.atleast_1d(a)
    if b.ndim > 1 or a.ndim > 1 or not (b.size and a.size):
        raise ShapeError(f"b {b.shape} and a {a.shape} must be vectors, and not empty")
    if len(a) > 1:
        convert.check(a[0] == 0, ArgumentError, "a[0] must not be zero")
    size = max(len(b), len(a))
    return np.pad(b / a[0], (0, size - len(b))), np.pad(a / a[0], (0, size - len(a)))


def _finite_response(b: Array, x: Array, delays: Array | None) -> tuple[Array, Array]:
    length, tail = x.shape[-1], len(b) - 1
    lines = x.reshape(-1, 1, length)
    full = conv.conv_general_dilated(lines, b[None, None, ::-1], [1], [(tail, tail)])
    full = full.reshape(*x.shape[:-1], length + tail)
    if delays is not None:
        full[..., :tail] += delays
    return full[..., length:], full[..., :length]


@implements(signal.lfilter)
def lfilter(
    b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: MaybeArray = None
) -> Array | tuple[Array, Array]:
    (b, a, x), zi = _common(b, a, x, zi=zi)
    is_finite, (b, a) = np.size(a) == 1, _coefficients(b, a)
    x = moveaxis(x, axis, -1)
    if zi is not None:
        if zi.ndim != x.ndim or zi.shape[axis] != len(b) - 1:
            raise ShapeError(f"zi {zi.shape} must be like x, with {len(b) - 1} along the axis")
        zi = np.broadcast_to(moveaxis(zi, axis, -1), (*x.shape[:-1], len(b) - 1))
    if is_finite:
        last, y = _finite_response(b, x, zi)
    else:
        first = [x.dtype.type(0) if zi is None else zi[..., n] for n in range(len(b) - 1)]
        step = functools.partial(_section, list(b), list(a))
        delays, y = recurrences.along_last_axis(step, first, x)
        last = np.stack(delays, -1)
    y = moveaxis(y, -1, axis).copy()
    return y if zi is None else (y, moveaxis(last, -1, axis).copy())


def _sections(sos: Array) -> Array:
    if (sos := np.atleast_2d(sos)).shape[1:] != (6,):
        raise ShapeError(f"sos must have shape (n_sections, 6), not {sos.shape}")
    convert.check(sos[:, 3] != 1, ArgumentError, "sos[:, 3] should be all ones")
    return sos


@implements(signal.sosfilt)
def sosfilt(
    sos: ArrayLike, x: ArrayLike, axis: int = -1, zi: MaybeArray = None
) -> Array | tuple[Array, Array]:
    (sos, x), zi = _common(sos, x, zi=zi)
    rows, axis = list(map(list, _sections(sos))), convert.axis(axis, x.ndim)
    first = [x.dtype.type(0)] * (2 * len(rows))
    if zi is not None:
        if zi.shape != (shape := (len(rows), *views.with_axis(x.shape, axis, 2))):
            raise ShapeError(f"zi must have shape {shape}, not {zi.shape}")
        first = [delay for pair in moveaxis(zi, axis + 1, 1) for delay in pair]

    def step(delays: list[Array], sample: Array) -> tuple[list[Array], Array]:
        following = []
        for row, *pair in zip(rows, delays[::2], delays[1::2], strict=True):
            new, sample = _biquad(row, pair[0], pair[1], sample)
            following += new
        return following, sample

    last, y = recurrences.along_last_axis(step, first, moveaxis(x, axis, -1))
    y = moveaxis(y, -1, axis)
    if zi is None:
        return y
    return y, moveaxis(np.stack(last).reshape(len(rows), 2, *last[0].shape), 1, axis + 1)


# Steady states


@implements(signal.lfilter_zi)
def lfilter_zi(b: ArrayLike, a: ArrayLike) -> Array:
    """With a constant input each delay is the sum of those terms that come after it."""
    b, a = convert.asarray(b), convert.asarray(a)
    # SciPy negates `a` and multiplies in the given dtypes, so small integers would wrap.
    if a.dtype.kind in "bu" or np.result_type(b.dtype, a.dtype).char not in "ilqfdFD":
        raise DTypeError(f"b is {b.dtype} and a is {a.dtype}; convert them to float")
    b, a = _coefficients(b, a)
    dtype = np.result_type(b.dtype, a.dtype)
    b, a = (x.astype(np.promote_types(dtype, float)) for x in (b, a))
    convert.check(a.sum() == 0, LinAlgError, "Singular matrix")
    return np.cumsum((b - a * (b.sum() / a.sum()))[:0:-1])[::-1].astype(dtype)


@implements(signal.sosfilt_zi)
def sosfilt_zi(sos: ArrayLike) -> Array:
    states, gain = [], 1.0
    for row in inexact(sos):
        states.append(gain * lfilter_zi(row[:3], row[3:]))
        gain = gain * (row[:3].sum() / row[3:].sum())
    return np.stack(states)


# Forward and back


def _padded(x: Array, padtype: str | None, edge: int) -> Array:
    if padtype not in ("odd", "even", "constant", None):
        raise ArgumentError(f'padtype must be "odd", "even", "constant" or None, not {padtype!r}')
    if x.shape[-1] <= edge:
        raise ShapeError(f"the length of x must be greater than padlen, which is {edge}")
    if not edge:
        return x
    ends, images = (x[..., :1], x[..., -1:]), (x[..., edge:0:-1], x[..., -2 : -edge - 2 : -1])
    before, after = (
        {"odd": 2 * end - image, "even": image}.get(str(padtype), np.broadcast_to(end, image.shape))
        for end, image in zip(ends, images, strict=True)
    )
    return np.concatenate([before, x, after], -1)


def _both_ways(
    run: Callable[[Array, Array], Array], x: ArrayLike, axis: int, padtype: str | None, edge: int
) -> Array:
    """`run` takes the data and its first samples."""
    edge = 0 if padtype is None else convert.integer(edge, "padlen")
    y = _padded(moveaxis(convert.asarray(x), axis, -1), padtype, edge)
    for _ in range(2):
        y = run(y, y[..., :1])[..., ::-1]
    return moveaxis(y[..., edge : y.shape[-1] - edge], -1, axis)


@implements(signal.filtfilt)
def filtfilt(
    b: ArrayLike,
    a: ArrayLike,
    x: ArrayLike,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
) -> Array:
    b, a = convert.asarray(b), convert.asarray(a)
    steady = adoption.unless_known(signal.lfilter_zi, lfilter_zi)(b, a)
    edge = 3 * max(b.size, a.size) if padlen is None else padlen
    return _both_ways(lambda y, y0: lfilter(b, a, y, zi=steady * y0)[0], x, axis, padtype, edge)


@implements(signal.sosfiltfilt)
def sosfiltfilt(
    sos: ArrayLike,
    x: ArrayLike,
    axis: int = -1,
    padtype: str | None = "odd",
    padlen: int | None = None,
) -> Array:
    sections: Tracer = convert.asarray(_sections(convert.asarray(sos)))
    if padlen is None and padtype is not None:
        padlen = _default_padding(sections)
    steady = adoption.unless_known(signal.sosfilt_zi, sosfilt_zi)(sections)
    steady = steady.reshape(len(sections), *[1] * (np.ndim(x) - 1), 2)  # type: ignore[arg-type]

    def run(y: Array, first: Array) -> Array:
        return sosfilt(sections, y, zi=steady * first)[0]

    return _both_ways(run, x, axis, padtype, padlen or 0)


def _default_padding(sos: Tracer) -> int:
    """It depends on how many sections are of first order. If that is traced, none may be."""
    if (known := sos.known()) is not None:
        return 3 * (2 * len(sos) + 1 - int((known[:, 2::3] == 0).sum(0).min()))
    freezing.attempt(sos.value)
    message = "for a filter of odd order that is passed in or computed, give sosfiltfilt padlen="
    convert.check((sos[:, 2::3] == 0).any(0).all(), UnsupportedError, message)
    return 3 * (2 * len(sos) + 1)
