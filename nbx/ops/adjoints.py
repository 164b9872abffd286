"""The transpose of a view: each element gets the sum of all the places that show it."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from nbx.ir import dtypes
from nbx.ir.graph import Node, Shape, Value
from nbx.ops import indexed, joins, reductions, views
from nbx.ops.base import Derivatives
from nbx.ops.elementwise import apply, cast, full, iota
from nbx.ops.indexed import Update
from nbx.ops.tangents import filled, plus, zeros_like
from nbx.ops.views import Coordinate, Reshape, View

# A part this many times smaller than its array is added in place, and not padded out.
_SPARSE = 16


def total(x: Value, axes: Sequence[int]) -> Value:
    running = dtypes.widened(x.dtype)
    reducer = reductions.binary_reducer("add", running)
    return cast(reductions.reduce(reducer, [cast(x, running)], axes)[0], x.dtype) if axes else x


@View.defines("vjp")
def _vjp(op: View, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
    return [c and unview(c, op, node.operands[0].shape) for c in cotangents]


@Reshape.defines("vjp")
def _(op: Reshape, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
    (c,), (x,) = filled(cotangents, node.results), node.operands
    parts = indexed.additions(c)
    return [indexed.added(zeros_like(x), parts) if parts else views.reshape(c, x.shape)]


def unview(x: Value, view: View, shape: Shape) -> Value:
    """`x` has the view's shape, and the result has `shape`, which is that of its operand.

    Additions to a few elements stay so. A batch that picks from a shared table then adds to that.
    """
    parts = indexed.additions(x)
    if parts and all(isinstance(n.op, Update) and n.op.base == x.shape for n in parts):
        terms = (_beneath(part, view, shape) for part in parts)
        return functools.reduce(lambda x, y: plus(x, y) or x, terms)
    kept = [axis for axis in range(x.ndim) if not view.repeats(axis)]
    x = total(x, [axis for axis in range(x.ndim) if axis not in kept])
    coordinates = [Coordinate(c.start, tuple(c.steps[n] for n in kept)) for c in view.coordinates]
    region = View(x.shape, tuple(coordinates))
    walked = [[axis for axis, step in enumerate(c.steps) if step] for c in coordinates]
    if _SPARSE * x.size <= math.prod(shape) and all(len(axes) < 2 for axes in walked):
        return Update(shape, region, combine="add")(full(shape, 0, x.dtype), x)
    if sum(map(len, walked)) > x.ndim:  # A diagonal is a plain slice of the flat array.
        flat = View(x.shape, (region.flat(shape),))
        return views.reshape(unview(x, flat, (math.prod(shape),)), shape)
    orders = [
        sorted(axes, key=lambda axis: -abs(c.steps[axis]))
        for axes, c in zip(walked, coordinates, strict=True)
    ]
    x = views.transpose(x, [axis for axes in orders for axis in axes])
    widths = []
    for axis, (c, axes, size) in enumerate(zip(coordinates, orders, shape, strict=True)):
        x, start, step = _as_one_axis(x, axis, c.start, [c.steps[n] for n in axes])
        widths.append((start, size - 1 - start - (x.shape[axis] - 1) * step, step - 1))
    return joins.pad_with_zeros(x, widths)


def _beneath(part: Node, view: View, shape: Shape) -> Value:
    """An addition to a view, as one to an array of zeros under it."""
    op, (_, new, *indices) = part.op, part.operands
    assert isinstance(op, Update)
    region = views.affine(
        op.region.shape, view.beneath(op.region.shape, op.region.coordinates, shape)
    )
    if not indices:
        return unview(new, region, shape)
    batch, zeros = op.batch_rank, full(shape, 0, new.dtype)
    if all(map(region.repeats, range(batch))):  # The batch's axes become picks.
        coordinates = (Coordinate(c.start, c.steps[batch:]) for c in region.coordinates)
        shared, own = View(region.shape[batch:], tuple(coordinates)), len(indices)
        is_one = not batch and new.size == math.prod(shared.shape[own:])
        if _is_one_to_one(shared, shape, first=own if is_one else 0):
            return Update(shape, shared, 0, "add", is_one)(zeros, new, *indices)
    elif _is_one_to_one(region, shape):
        return Update(shape, region, batch, "add", op.distinct)(zeros, new, *indices)
    flat = (math.prod(shape),)
    places = _addresses(region, shape, batch, indices)
    return Update(flat, views.identity(flat), 0, "add")(zeros, new, places)


def _is_one_to_one(view: View, operand: Shape, first: int = 0) -> bool:
    """Whether the axes from `first` surely show no element twice."""
    reach, steps = 0, map(abs, view.flat(operand).steps[first:])
    for step, size in sorted(zip(steps, view.shape[first:], strict=True)):
        if size > 1 and step <= reach:
            return False
        reach += step * (size - 1)
    return True


def _addresses(view: View, operand: Shape, batch: int, indices: Sequence[Value]) -> Value:
    """Where each pick from a view lies, in its operand laid out flat."""
    shape, flat, dtype = indices[0].shape, view.flat(operand), np.dtype(np.int64)
    rest = len(view.shape) - batch - len(indices)
    at = [iota(shape, axis, dtype) for axis in range(batch)]
    for index, size in zip(indices, view.shape[batch:], strict=False):
        above = apply("maximum", cast(index, dtype), full((), 0, dtype))
        at.append(apply("minimum", above, full((), size - 1, dtype)))
    at += (iota(shape, axis, dtype) for axis in range(len(shape) - rest, len(shape)))
    found = full(shape, flat.start, dtype)
    for index, step in zip(at, flat.steps, strict=True):
        found = apply("add", found, apply("multiply", index, full((), step, dtype)))
    return found


def _as_one_axis(x: Value, first: int, start: int, steps: list[int]) -> tuple[Value, int, int]:
    """Merges the axes from `first` that walk one coordinate. Also gives its start and its step."""
    if not steps:
        return views.reshape(x, (*x.shape[:first], 1, *x.shape[first:])), start, 1
    for axis, step in enumerate(steps, first):
        if step < 0:
            start += step * (x.shape[axis] - 1)
            x = views.flip(x, axis)
    *outer, step = map(abs, steps)
    for axis, coarse in reversed(list(enumerate(outer, first))):
        common = math.gcd(coarse, step)
        x, step = _merged(x, axis, coarse // common, step // common), common
    return x, start, step


def _merged(x: Value, axis: int, coarse: int, fine: int) -> Value:
    """Element (i, j) of two adjacent axes is added to element `coarse * i + fine * j` of one."""
    rows, columns = x.shape[axis : axis + 2]
    reach = (columns - 1) * fine + 1
    length = (rows - 1) * coarse + reach
    if reach <= coarse:
        x = joins.pad_axis_with_zeros(x, axis + 1, (0, coarse - reach, fine - 1))
        x = views.reshape(x, (*x.shape[:axis], rows * coarse, *x.shape[axis + 2 :]))
        return views.take_range(x, axis, range(length))
    if rows < columns:  # The sum is to be along the shorter axis.
        return _overlapped(views.moveaxis(x, axis, axis + 1), axis, fine, coarse, length)
    return _overlapped(x, axis, coarse, fine, length)


def _overlapped(x: Value, axis: int, stride: int, dilation: int, length: int) -> Value:
    margin = (x.shape[axis + 1] - 1) * dilation
    x = joins.pad_axis_with_zeros(x, axis, (margin, margin, stride - 1))
    coordinates = [views.along(n, x.ndim) for n in range(x.ndim)]
    skew = {axis: 1, axis + 1: -dilation}
    coordinates[axis] = Coordinate(margin, tuple(skew.get(n, 0) for n in range(x.ndim)))
    return total(views.view(x, views.with_axis(x.shape, axis, length), coordinates), [axis + 1])
