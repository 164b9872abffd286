"""`scipy.integrate`: the rules on samples."""

import numpy as np
from scipy import integrate

from nbx.errors import ArgumentError, MissingDTypeError, ShapeError
from nbx.library.numpy.elementwise import inexact
from nbx.library.numpy.shapes import moveaxis
from nbx.library.typing import Array, ArrayLike, MaybeArray, Numeric
from nbx.tracing import convert
from nbx.tracing.dispatch import implements


def _samples(y: ArrayLike, x: MaybeArray, dx: Numeric, axis: int) -> tuple[Array, Numeric]:
    """The values and the steps between them, along the last axis."""
    y = convert.asarray(y)
    moved = moveaxis(y, axis, -1)
    if x is None:
        return moved, dx if np.ndim(dx) < y.ndim else moveaxis(dx, axis, -1)
    x = convert.asarray(x)
    if x.ndim not in (1, y.ndim) or x.shape[axis if x.ndim > 1 else 0] != moved.shape[-1]:
        raise ShapeError(
            f"x {x.shape} must be a vector or like y {y.shape}, and as long on the axis"
        )
    return moved, np.diff(moveaxis(x, axis, -1) if x.ndim > 1 else x)


def _trapezia(y: Array, steps: Numeric) -> Array:
    return steps * (y[..., 1:] + y[..., :-1]) / 2.0


def _ratio(top: Numeric, bottom: Numeric) -> Array:
    """Zero where two points coincide."""
    return np.where(bottom != 0, top / np.where(bottom != 0, bottom, 1), 0)


@implements(integrate.trapezoid)
def trapezoid(y: ArrayLike, x: MaybeArray = None, dx: Numeric = 1.0, axis: int = -1) -> Array:
    if x is not None and convert.asarray(x).dtype == bool:
        raise MissingDTypeError("SciPy cannot subtract points that are bools; use astype")
    y, steps = _samples(y, x, dx, axis)
    return _trapezia(y, steps).sum(-1, inexact(y).dtype)


@implements(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: ArrayLike, x: MaybeArray = None, dx: float = 1.0, axis: int = -1, initial: MaybeArray = None
) -> Array:
    y, steps = _samples(y, x, dx, axis)
    if not y.shape[-1] or (initial is not None and initial != 0):
        raise ArgumentError("there must be at least one point, and `initial` must be None or 0")
    sums = np.cumsum(_trapezia(y, steps), -1)
    if initial is not None:
        sums = np.pad(sums, [*((0, 0) for _ in y.shape[1:]), (1, 0)])
    return moveaxis(sums, -1, axis).copy()


@implements(integrate.simpson)
def simpson(y: ArrayLike, x: MaybeArray = None, dx: Numeric = 1.0, axis: int = -1) -> Array:
    """An odd interval at the end gets Cartwright's correction."""
    y, steps = _samples(y, x, dx, axis)
    if (count := y.shape[-1]) == 2:
        return _trapezia(y, steps)[..., 0][()]
    whole = count - 2 + count % 2
    left, middle, right = (y[..., n : whole - 1 + n : 2] for n in range(3))
    h = np.broadcast_to(convert.asarray(steps).astype(float), (*np.shape(steps)[:-1], count - 1))
    if x is None:
        total = (left + 4.0 * middle + right).sum(-1)
        total = (total * (dx / 3.0)).astype(total.dtype) if y.ndim > 1 else total * (dx / 3.0)
    else:
        a, b = h[..., : whole - 1 : 2], h[..., 1:whole:2]
        terms = (
            left * (2 - _ratio(b, a))
            + middle * _ratio((a + b) ** 2, a * b)
            + right * (2 - _ratio(a, b))
        )
        total = ((a + b) / 6 * terms).sum(-1)
    if count % 2:
        return total
    a, b = h[..., -2], h[..., -1]
    last = _ratio(2 * b * b + 3 * a * b, 6 * (a + b)) * y[..., -1]
    last = last + _ratio(b * b + 3 * a * b, 6 * a) * y[..., -2]
    total += last - _ratio(b**3, 6 * a * (a + b)) * y[..., -3]
    return total


def _first_intervals(y: Array, h: Array) -> Array:
    """Of the parabola through each three points in a row."""
    a, b = h[..., :-1], h[..., 1:]
    share = a / (a + b)
    bend = share * (a / b)
    return (
        a / 6 * ((3 - share) * y[..., :-2] + (3 + bend + share) * y[..., 1:-1] - bend * y[..., 2:])
    )


@implements(integrate.cumulative_simpson)
def cumulative_simpson(
    y: ArrayLike, x: MaybeArray = None, dx: float = 1.0, axis: int = -1, initial: MaybeArray = None
) -> Array:
    y, steps = _samples(inexact(y), None if x is None else inexact(x), dx, axis)
    if (count := y.shape[-1]) < 3:
        parts = _trapezia(y, steps)
    else:
        h = np.broadcast_to(inexact(steps), (*np.shape(steps)[:-1], count - 1))
        if x is not None:
            convert.check(h <= 0, ArgumentError, "x must be strictly increasing")
        ends = [(0, 0)] * (y.ndim - 1)
        firsts = np.pad(_first_intervals(y, h), [*ends, (0, 1)])
        seconds = np.pad(_first_intervals(y[..., ::-1], h[..., ::-1])[..., ::-1], [*ends, (1, 0)])
        places = np.arange(count - 1)
        parts = np.where((places % 2 == 0) & (places < count - 2), firsts, seconds)
    sums = np.cumsum(parts, -1)
    if initial is not None:
        start = moveaxis(inexact(initial), axis, -1) if np.ndim(initial) else initial  # type: ignore[arg-type]
        start = np.broadcast_to(
            convert.asarray(start).astype(convert.result_type(start, 0.0)), (*y.shape[:-1], 1)
        )
        sums = np.concatenate([start, (sums + start).astype(sums.dtype)], -1)
    return moveaxis(sums, -1, axis)


@implements(integrate.romb)
def romb(y: ArrayLike, dx: Numeric = 1.0, axis: int = -1) -> Array:
    y, _ = _samples(y, None, 1.0, axis)
    if (stride := y.shape[-1] - 1).bit_count() != 1 or stride < 1:
        raise ShapeError("the number of samples must be one more than a power of 2")
    step = stride * convert.asarray(dx).astype(float)
    estimates = [(y[..., 0][()] + y[..., -1][()]) / 2.0 * step]
    while stride > 1:
        finer = [0.5 * (estimates[0] + step * y[..., stride // 2 :: stride].sum(-1))]
        for level, coarse in enumerate(estimates, 1):
            finer.append(finer[-1] + (finer[-1] - coarse) / (4**level - 1))
        estimates, stride, step = finer, stride // 2, step / 2
    return estimates[-1]
