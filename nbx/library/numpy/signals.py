"""Interpolation, convolution and polynomials."""

import functools
from collections.abc import Sequence

import numpy as np

from nbx.errors import ArgumentError, DTypeError, ShapeError
from nbx.ir import dtypes
from nbx.ir.graph import Past
from nbx.library.lax import conv, custom_derivatives
from nbx.library.numpy import creation, ordering, padding, picking, shapes
from nbx.library.numpy.rearranging import counting
from nbx.library.typing import Array, ArrayLike, Arrays, MaybeArray, Numeric
from nbx.ops.elementwise import Rarely, counter_dtype
from nbx.passes import branching
from nbx.tracing import adoption, convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.python import attributes
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

Ends = tuple[int, int]


@implements(np.interp)
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: MaybeArray = None,
    right: MaybeArray = None,
    period: float | None = None,
) -> Array:
    if any(asarray(each).dtype.kind == "c" for each in (x, xp)):
        raise DTypeError("np.interp takes real coordinates")
    x, xp = (asarray(asarray(each).astype(float)) for each in (x, xp))
    fp = asarray(asarray(fp).astype(complex if asarray(fp).dtype.kind == "c" else float))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(f"xp {xp.shape} and fp {fp.shape} must be vectors of one length, not 0")
    if period is not None:
        if (period := abs(period)) == 0:
            raise ArgumentError("the period cannot be zero")
        order = np.argsort(xp % period)
        xp, fp = picking.take(xp % period, order), picking.take(fp, order)
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        return interp(x % period, xp, np.concatenate([fp[-1:], fp, fp[:1]]))
    found = fp[0] if len(xp) == 1 else _on_segments(x, xp, fp)
    found = np.where(x < xp[0], fp[0] if left is None else left, found)  # type: ignore[arg-type]
    found = np.where(x >= xp[-1], fp[-1], found)
    return (found if right is None else np.where(x > xp[-1], right, found))[()]  # type: ignore[arg-type]


def _on_segments(x: Tracer, xp: Tracer, fp: Tracer) -> Array:
    segment = ordering.searchsorted(xp[1:-1], x, "right")
    x0, x1, y0, y1 = (picking.take(t, segment) for t in (xp[:-1], xp[1:], fp[:-1], fp[1:]))
    slope = picking.take(np.diff(fp) / np.diff(xp), segment)
    line = slope * (x - x0) + y0
    # An infinite end spoils the line as seen from that end, but not from the other.
    other = slope * (x - x1) + y1
    other = np.where(np.isnan(other) & (y0 == y1) & ~np.isnan(x), y0, other)
    choices = map(convert.value, (np.isnan(line), other, line))
    found = tracer.array(Rarely("where", fp.dtype)(*choices))
    return np.where((x == x0) & (found != y0), y0, found)


def _vectors(*given: ArrayLike) -> list[Tracer]:
    found = [creation.array(x, copy=None, ndmin=1) for x in given]
    if any(x.ndim != 1 or not x.size for x in found):
        raise ShapeError(f"these must be vectors, and not empty: {[x.shape for x in found]}")
    return found


def _slide(long: Array, short: Array, mode: str) -> Tracer:
    taps = len(short)
    widths = {"valid": (0, 0), "same": (taps // 2, (taps - 1) // 2), "full": (taps - 1, taps - 1)}
    if mode not in widths:
        raise ArgumentError(f'mode must be "valid", "same" or "full", not {mode!r}')
    ends = widths[mode]
    if (
        not any(ends)
        or dtypes.kind(short.dtype) not in "fc"
        or asarray(np.isfinite(short).all()).known()
    ):
        return _padded_product(long, short, ends)
    return _overlapped_product(long, short, ends)


def _padded_product(long: Array, short: Array, ends: Ends) -> Tracer:
    return conv.conv_general_dilated(long[None, None], short[None, None], [1], [ends])[0, 0]


def _overlapped_jvp(primals: tuple[Array, Array, Ends], tangents: Sequence[Array]) -> Arrays:
    """The transpose of the masked sum would store every term."""
    (long, short, ends), (d_long, d_short, _) = primals, tangents
    tangent = _padded_product(d_long, short, ends) + _padded_product(long, d_short, ends)
    return _overlapped_product(long, short, ends), tangent


@custom_derivatives.with_rule(_overlapped_jvp)
def _overlapped_product(long: Array, short: Array, ends: Ends) -> Tracer:
    """The padding's zeros make NaN of a tap that is not finite, even in results that it misses.

    So for such a filter, and no other, a slower sum leaves the padding out.
    """
    found, is_finite = _padded_product(long, short, ends).value, asarray(np.isfinite(short).all())
    past, counter = Past(), counter_dtype(len(long) + 2 * len(short))
    places = counting(found.size, counter)[:, None] + counting(len(short), counter) - ends[0]
    signal = np.lib.stride_tricks.sliding_window_view(padding.pad(long, ends), len(short))
    terms = signal * short.astype(np.promote_types(found.dtype, np.float32))
    exact = terms.sum(1, where=(places >= 0) & (places < len(long))).astype(found.dtype)
    return tracer.array(branching.join(is_finite.value, [found], [exact.value], past)[0])


@implements(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Tracer:
    long, short = sorted(_vectors(a, v), key=len, reverse=True)
    return _slide(long, short[::-1], mode)


@implements(np.correlate)
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Tracer:
    a, v = _vectors(a, v)
    v = v.conj()
    return _slide(a, v, mode) if len(a) >= len(v) else _slide(v, a, mode)[::-1].copy()


@implements(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> Tracer:
    if isinstance(p, np.poly1d):
        attributes.get(p, "coeffs")
        p = p.coeffs
    y = creation.zeros_like(x)
    for coefficient in creation.as_array(p):
        y = y * asarray(x) + coefficient
    return y


@implements(np.polynomial.polynomial.polyval)
def rising_polyval(x: ArrayLike, c: ArrayLike, tensor: bool = True) -> Tracer:
    """The coefficients start with the constant term."""
    x, c = _series(x, c, tensor)
    return functools.reduce(lambda y, term: term + y * x, c[-2::-1], c[-1] + x * 0)


@implements(np.polynomial.chebyshev.chebval)
def chebval(x: ArrayLike, c: ArrayLike, tensor: bool = True) -> Tracer:
    """By Clenshaw's recurrence, which folds the highest term into the two below it."""
    x, c = _series(x, c, tensor)
    low, high = (c[-2], c[-1]) if len(c) > 1 else (c[0], 0)
    for n in reversed(range(len(c) - 2)):
        low, high = c[n] - high, low + high * (2 * x)
    return low + high * x


def _series(x: ArrayLike, c: ArrayLike, tensor: bool) -> tuple[Numeric, Tracer]:
    """The points, and the coefficients in a shape of which each row broadcasts against them."""
    x, c = x if convert.is_weak(x) else asarray(x), asarray(np.atleast_1d(asarray(c)))
    c = c.astype(float) if c.dtype.kind in "biu" else c
    return x, shapes.reshape(c, c.shape + (1,) * shapes.ndim(x)) if tensor else c  # type: ignore[return-value]


def _termwise(ufunc: np.ufunc, a1: ArrayLike, a2: ArrayLike) -> Tracer:
    pair = _vectors(a1, a2)
    return ufunc(*(padding.pad(p, (max(map(len, pair)) - len(p), 0)) for p in pair))


implements(np.polyadd)(functools.partial(_termwise, np.add))
implements(np.polysub)(functools.partial(_termwise, np.subtract))


@implements(np.polymul)
def polymul(a1: ArrayLike, a2: ArrayLike) -> Tracer:
    return convolve(_of_full_degree(a1), _of_full_degree(a2))


def _of_full_degree(given: ArrayLike) -> Tracer:
    (p,) = _vectors(given)
    if adoption.is_known(given):
        known = np.atleast_1d(adoption.real(given))
        return asarray(np.trim_zeros(known, "f") if known.any() else known[:1])
    if len(p) > 1:
        current().exit(convert.value(p[0] == 0), "the data decides the degree of a polynomial")
    return p


@implements(np.roots)
def roots(p: ArrayLike) -> Array:
    """The eigenvalues of the companion matrix."""
    p = _of_full_degree(p)
    current().exit(convert.value(p[-1] == 0), "the data decides whether zero is a root")
    if len(p) == 1:
        return asarray(np.zeros(0))
    p = p if p.dtype.kind in "fc" else p.astype(float)
    below = np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)
    return np.linalg.eigvals(np.vstack([-p[1:] / p[0], below]))


@implements(np.polyder)
def polyder(p: ArrayLike, m: int = 1) -> Tracer:
    p = asarray(p)
    for _ in range(*convert.shape(m)):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: ArrayLike, m: int = 1, k: MaybeArray = None) -> Array:
    (count,), constants = convert.shape(m), shapes.ravel(0.0 if k is None else k)
    if len(constants) != 1 and len(constants) < count:
        raise ShapeError(f"k must be one constant, or one for each of {count} integrations")
    p = asarray(p)
    for n in range(count):
        p = np.append(p / np.arange(len(p), 0, -1), constants[n % len(constants)])
    return p
