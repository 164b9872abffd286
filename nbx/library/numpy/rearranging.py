"""Turning, shifting and repeating."""

import math
import operator
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.lib import stride_tricks

from nbx.errors import ArgumentError, ShapeError, UnsupportedError
from nbx.ir.layout import Layout
from nbx.ir.rounding import ceil_div
from nbx.library.numpy import creation, shapes
from nbx.library.numpy.live import joins as live
from nbx.library.numpy.live.table import AnyArray, arrayed, makes
from nbx.library.typing import Array, ArrayLike, Axes, DTypeLike, MaybeShape, ShapeLike
from nbx.ops import elementwise, indexed, joins, views
from nbx.tracing import adoption, convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.number import Number, is_scalar
from nbx.tracing.tracer import Tracer


@makes(np.flipud)
def flipud(m: ArrayLike) -> Tracer:
    return shapes.flip(m, 0)


@makes(np.fliplr)
def fliplr(m: ArrayLike) -> Tracer:
    return shapes.flip(m, 1)


@implements(np.rot90)
def rot90(m: ArrayLike, k: int = 1, axes: Axes = (0, 1)) -> Tracer:
    m = asarray(m)[...]
    if len(pair := convert.axes(axes, m.ndim)) != 2:
        raise ArgumentError(f"axes is {axes}; give the two axes of the plane to turn")
    for _ in range(convert.integer(k, "k") % 4):
        m = shapes.swapaxes(shapes.flip(m, pair[1]), *pair)
    return m


@implements(np.rollaxis)
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Tracer:
    rank = shapes.ndim(a)
    axis, start = convert.axis(axis, rank), rank if start == rank else convert.axis(start, rank)
    return shapes.moveaxis(a, axis, start - (axis < start))


@implements(np.roll, moves=True)
def roll(a: ArrayLike, shift: ArrayLike, axis: Axes = None) -> Tracer:
    a = asarray(a)
    if axis is None:
        return shapes.reshape(roll(shapes.ravel(a), shift, 0), a.shape)
    rank = 0 if is_scalar(shift) else shapes.ndim(shift)
    if rank > 1:
        raise ShapeError("shift must be a number or a flat sequence")
    shifts, axes = list(shift) if rank else [shift], convert.integers(axis, "an axis")  # type: ignore[arg-type]
    totals: dict[int, Tracer | Number | int] = defaultdict(int)
    for n in range(convert.common_shape((len(shifts),), (len(axes),))[0]):
        along = convert.axis(axes[n % len(axes)], a.ndim)
        totals[along] += _modulo(shifts[n % len(shifts)], a.shape[along] or 1)  # type: ignore[arg-type, operator]
    rolled = a
    for along, step in totals.items() if a.size else ():
        rolled = _rolled(rolled, step, along)  # type: ignore[arg-type]
    return tracer.array(rolled.value, shapes.axis_order(a, "K"))


def _modulo(shift: Tracer | Number, size: int) -> Tracer | Number | int:
    """`int(shift) % size`. It is taken first, since a shift, or a sum of them, may pass 63 bits."""
    if adoption.is_known(shift):
        return int(shift) % size
    if type(shift) is Number:
        return shift.derive(operator.mod, shift.derive(int, shift), size)
    if shift.dtype.kind == "f":
        shift = tracer.result(convert.stored(shift[()], np.dtype(np.int64)))
    wide = creation.astype(shift, np.uint64 if shift.dtype.kind == "u" else np.int64)
    return (wide % size).astype(np.int64)


def _rolled(a: Tracer, shift: Array, axis: int) -> Tracer:
    size = a.shape[axis]
    cut = -shift % size
    if isinstance(cut, int):
        halves = [views.take_range(a.value, axis, r) for r in (range(cut, size), range(cut))]
        return tracer.array(joins.concatenate(halves, axis))
    source = counting(size) + cut
    return picked(a, np.where(source < size, source, source - size), axis)


def counting(size: int, dtype: DTypeLike = np.int64) -> Tracer:
    """`np.arange(size)`, computed where it is used, and so never stored."""
    return tracer.array(elementwise.iota((size,), 0, np.dtype(dtype)))


def picked(a: Tracer, positions: ArrayLike, axis: int) -> Tracer:
    """The elements at a vector of positions along an axis, which are known to be in range."""
    if isinstance(positions, np.ndarray) and positions.size:
        breaks = np.flatnonzero(np.diff(positions) != 1) + 1
        if len(breaks) < 3:  # A few slices cost less than a table of positions.
            runs = (range(int(run[0]), int(run[-1]) + 1) for run in np.split(positions, breaks))
            pieces = [views.take_range(a.value, axis, run) for run in runs]
            return tracer.array(joins.concatenate(pieces, axis))
    found = indexed.gather(views.moveaxis(a.value, axis, 0), [convert.value(positions)])
    return tracer.array(views.moveaxis(found, 0, axis))


@implements(np.tile, moves=True)
def tile(A: ArrayLike, reps: ShapeLike) -> Tracer:
    counts = convert.shape(reps)
    copy = creation.array(A, ndmin=len(counts))
    if all(count == 1 for count in counts):  # Only then does NumPy keep the order in memory.
        return copy
    x = copy.value
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, x.shape, strict=True))
    spread = views.place(x, tuple(n for pair in pairs for n in pair), range(1, 2 * x.ndim, 2))
    return tracer.array(views.reshape(spread, tuple(map(math.prod, pairs))))


@implements(np.repeat, moves=True)
def repeat(a: ArrayLike, repeats: ArrayLike, axis: int | None = None) -> AnyArray:
    if live.depends_on_data(repeats):
        return live.repeat(a, repeats, axis)
    a, axis = shapes.along(a, axis)
    counts = shapes.sizes(repeats, "counts for np.repeat")
    if counts.ndim > 1 or counts.size not in (1, a.shape[axis]) or (counts < 0).any():
        raise ShapeError(f"repeats must be one count, or {a.shape[axis]}, and none negative")
    if counts.size != 1:
        return picked(a, np.repeat(np.arange(a.shape[axis]), counts), axis)
    count = counts.item()
    spread = (*a.shape[: axis + 1], count, *a.shape[axis + 1 :])
    x = views.place(a.value, spread, [n + (n > axis) for n in range(a.ndim)])
    return tracer.array(views.reshape(x, views.with_axis(a.shape, axis, a.shape[axis] * count)))


@implements(np.resize)
def resize(a: ArrayLike, new_shape: ShapeLike) -> Tracer:
    a, shape = shapes.ravel(a), convert.shape(new_shape)
    if not a.size:
        return creation.zeros_like(a, shape=shape)
    size = math.prod(shape)
    return shapes.reshape(tile(a, ceil_div(size, a.size))[:size], shape)


@implements(np.meshgrid)
def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> Sequence[Tracer]:
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f'indexing must be "xy" or "ij", not {indexing!r}')
    axes = list(range(len(xi)))
    axes[:2] = axes[:2][:: -1 if indexing == "xy" else 1]
    grids: Sequence[Tracer] = [
        shapes.reshape(x, [-1 if n == axis else 1 for n in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    grids = grids if sparse or not xi else shapes.broadcast_arrays(*grids)
    if copy:
        return tuple(creation.copy(grid, "C") for grid in grids)
    # Whether NumPy gives a list or a tuple here depends on `sparse` and on its version.
    return tuple(grids) if type(np.meshgrid(0, copy=False, sparse=sparse)) is tuple else list(grids)


@makes(np.ix_)
def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    if any(shapes.ndim(x) != 1 for x in args):
        raise ShapeError("np.ix_ takes flat sequences")
    vectors = (np.flatnonzero(x) if x.dtype == bool else x for x in map(arrayed, args))
    axes = range(len(args))
    return tuple(np.expand_dims(x, (*axes[:n], *axes[n + 1 :])) for n, x in enumerate(vectors))


@implements(stride_tricks.sliding_window_view)
def sliding_window_view(
    x: ArrayLike, window_shape: ShapeLike, axis: Axes = None, writeable: bool = False
) -> Tracer:
    x, window = asarray(x), convert.shape(window_shape)
    axes = range(x.ndim) if axis is None else convert.integers(axis, "an axis")
    if len(axes) != len(window):
        raise ShapeError(f"window {window} needs one size for each of the {len(axes)} axes")
    sizes, strides = list(x.shape), list(x.layout.strides)
    for n, size in zip((convert.axis(n, x.ndim) for n in axes), window, strict=True):
        if size > sizes[n]:
            raise ShapeError(f"window {window} is larger than an array of shape {x.shape}")
        sizes[n] -= size - 1
        strides.append(strides[n])
    return x.viewed(Layout((*sizes, *window), tuple(strides), x.layout.offset), not writeable)


@implements(stride_tricks.as_strided)
def as_strided(
    x: ArrayLike, shape: MaybeShape = None, strides: MaybeShape = None, writeable: bool = True
) -> Tracer:
    """What lies in the gaps of an array, or beyond it, is not NumPy's memory here."""
    x = asarray(x)
    sizes = x.shape if shape is None else convert.shape(shape)
    if strides is None:
        steps = Layout.contiguous(sizes).strides if x.layout.is_contiguous else x.layout.strides
        strides = [step * x.itemsize for step in steps]
    if len(strides := convert.integers(strides, "strides")) != len(sizes):
        raise ShapeError(f"strides {strides} do not fit shape {sizes}")
    reaches = [stride * (size - 1) for stride, size in zip(strides, sizes, strict=True)]
    is_inside = 0 in sizes or (min(reaches, default=0) >= 0 and sum(reaches) < x.nbytes)
    is_dense = x.layout.transpose(x.layout.memory_order).is_contiguous
    if not (is_inside and is_dense) or any(stride % x.itemsize for stride in strides):
        raise UnsupportedError(
            "as_strided must stay on the elements of a contiguous array; "
            "use np.ascontiguousarray first, or sliding_window_view"
        )
    steps = tuple(stride // x.itemsize for stride in strides)
    return x.viewed(Layout(sizes, steps, x.layout.offset), not writeable)
