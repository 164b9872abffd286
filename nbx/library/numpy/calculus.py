"""Differences, derivatives and integrals of sampled functions."""

import numpy as np

from nbx.errors import ArgumentError, ShapeError
from nbx.library.numpy import shapes
from nbx.library.numpy.elementwise import inexact
from nbx.library.numpy.live.table import arrayed, makes
from nbx.library.numpy.shapes import cut
from nbx.library.typing import Array, ArrayLike, Arrays, Axes, MaybeArray, Numeric
from nbx.ops import views
from nbx.tracing import convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.slices import chunks
from nbx.tracing.slices.live import Live
from nbx.tracing.tracer import Tracer


@makes(np.diff)
def diff(
    a: ArrayLike, n: int = 1, axis: int = -1, prepend: MaybeArray = None, append: MaybeArray = None
) -> Array:
    a = arrayed(a)
    if (n := convert.integer(n, "n")) < 0:
        raise ArgumentError(f"the order of a difference cannot be negative, as {n} is")
    if not n:
        return a
    axis = convert.axis(axis, a.ndim)
    if prepend is not None or append is not None:
        slab = views.with_axis(a.sizes if type(a) is Live else a.shape, axis, 1)
        pieces = (arrayed(x) for x in (prepend, a, append) if x is not None)
        a = np.concatenate([x if x.ndim else np.broadcast_to(x, slab) for x in pieces], axis)
    a = a.stored() if type(a) is Live and chunks.is_bulk(a.windows) else a
    subtract: np.ufunc = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = subtract(cut(a, axis, 1), cut(a, axis, None, -1))
    return a


@implements(np.ediff1d)
def ediff1d(ary: ArrayLike, to_end: MaybeArray = None, to_begin: MaybeArray = None) -> Tracer:
    flat = shapes.ravel(ary)
    pieces = [convert.strong(x) for x in (to_begin, flat[1:] - flat[:-1], to_end) if x is not None]
    return shapes.concatenate(pieces, None, flat.dtype)


@implements(np.gradient)
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1) -> Arrays:
    f = asarray(f)
    f = f.astype(float) if f.dtype.kind in "iu" else f
    axes, spacings = convert.axes(axis, f.ndim), varargs or (1.0,)
    if len(spacings) == 1 and not shapes.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ArgumentError(f"np.gradient takes one spacing, or one for each of {len(axes)} axes")
    if (order := convert.integer(edge_order, "edge_order")) not in (1, 2):
        raise ArgumentError(f"edge_order must be 1 or 2, not {order}")
    if any(f.shape[n] <= order for n in axes):
        raise ShapeError(f"a gradient needs over {order} points on each axis, not shape {f.shape}")
    slopes = [_slope(f, n, spacing, order) for n, spacing in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slope(f: Tracer, axis: int, spacing: ArrayLike, order: int) -> Tracer:
    y = shapes.moveaxis(f, axis, 0)
    pieces = (_uneven if shapes.ndim(spacing) else _even)(y, spacing, order)  # type: ignore[arg-type]
    moved = [shapes.moveaxis(piece, 0, axis) for piece in pieces]
    joined = shapes.concatenate(moved, axis, f.dtype if f.dtype.kind in "fc" else float, "unsafe")
    return tracer.array(joined.value, shapes.axis_order(f, "K"))


def _even(y: Tracer, h: Array | float, order: int) -> list[Tracer]:
    """The slopes at the first point, the inner ones and the last."""
    inner = (y[2:] - y[:-2]) / (2.0 * h)
    if order == 1:
        return [(y[1:2] - y[:1]) / h, inner, (y[-1:] - y[-2:-1]) / h]
    first = -1.5 / h * y[:1] + 2.0 / h * y[1:2] + -0.5 / h * y[2:3]
    return [first, inner, 0.5 / h * y[-3:-2] + -2.0 / h * y[-2:-1] + 1.5 / h * y[-1:]]


def _uneven(y: Tracer, x: ArrayLike, order: int) -> list[Tracer]:
    """As `_even`, from the parabola through each three points."""
    if (x := asarray(x)).shape != y.shape[:1]:
        raise ShapeError(f"an axis of size {len(y)} cannot have coordinates of shape {x.shape}")
    h = diff(inexact(x)).reshape(-1, *[1] * (y.ndim - 1))
    p, q = h[:-1], h[1:]
    # If the steps are all equal the middle point has no part, even if it is NaN.
    middle = np.where(np.all(h == h[0]) & ~np.isfinite(y[1:-1]), 0, (q - p) / (p * q) * y[1:-1])
    inner = -q / (p * (p + q)) * y[:-2] + middle + p / (q * (p + q)) * y[2:]
    if order == 1:
        return [(y[1:2] - y[:1]) / h[0], inner, (y[-1:] - y[-2:-1]) / h[-1]]
    p, q = h[0], h[1]
    first = -(2 * p + q) / (p * (p + q)) * y[:1] + (p + q) / (p * q) * y[1:2]
    first = first - p / (q * (p + q)) * y[2:3]
    p, q = h[-2], h[-1]
    last = q / (p * (p + q)) * y[-3:-2] - (p + q) / (p * q) * y[-2:-1]
    return [first, inner, last + (2 * q + p) / (q * (p + q)) * y[-1:]]


@makes(np.trapezoid)
def trapezoid(y: ArrayLike, x: MaybeArray = None, dx: Numeric = 1.0, axis: int = -1) -> Tracer:
    y = arrayed(y)
    along = convert.axis(axis, y.ndim)
    if x is not None and shapes.ndim(x) == 1:
        dx = diff(x)[(..., *[None] * (y.ndim - 1 - along))]
    elif x is not None:
        dx = diff(x, axis=axis)
    return np.sum(dx * (cut(y, along, 1) + cut(y, along, None, -1)) / 2.0, axis)


@implements(np.unwrap)
def unwrap(
    p: ArrayLike, discont: float | None = None, axis: int = -1, period: float = 2 * np.pi
) -> Tracer:
    p = asarray(p)
    axis, dtype = convert.axis(axis, p.ndim), convert.result_type(p, period)
    steps, half = diff(p, axis=axis), period // 2 if dtype.kind in "iu" else period / 2
    low = -half
    wrapped = np.mod(steps - low, period) + low
    if dtype.kind not in "iu" or period % 2 == 0:
        wrapped = np.where((wrapped == low) & (steps > 0), -wrapped, wrapped)
    jumps = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    rest = cut(p, axis, 1) + jumps.cumsum(axis)
    return shapes.concatenate([cut(p, axis, 0, 1), rest], axis, dtype, "unsafe")
