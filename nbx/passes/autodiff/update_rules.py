"""The derivatives of a write to part of an array."""

import math
from collections.abc import Sequence
from dataclasses import replace

from nbx.ir.graph import Graph, Node, Shape, Value
from nbx.ops import control, joins, views
from nbx.ops.base import Derivatives
from nbx.ops.elementwise import apply, cast, counter_dtype, full, iota
from nbx.ops.indexed import Update
from nbx.ops.tangents import filled, zeros_like
from nbx.passes.autodiff import modes

_LINEAR = (None, "add", "subtract")


@Update.defines("jvp")
def _jvp(op: Update, node: Node, tangents: Derivatives) -> Derivatives:
    if op.combine not in _LINEAR:
        return modes.push(_expansion(op, node), node.operands, tangents)
    return op.apply(*filled(tangents[:2], node.operands[:2]), *node.operands[2:])


@Update.defines("vjp")
def _vjp(op: Update, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
    if op.combine not in _LINEAR:
        return modes.pull(_expansion(op, node), node.operands, cotangents, active)
    (c,), (_, new, *indices) = filled(cotangents, node.results), node.operands
    part, rest = cast(op.read(c, indices), new.dtype), (None for _ in indices)
    if op.combine:
        return [c, part if op.combine == "add" else apply("negative", part), *rest]
    if indices and not op.distinct and _picks(op, new, len(indices)) > 1:
        part = apply("where", _lasts(op, c.shape, indices), part, zeros_like(part))
    return [_cleared(op, c, new, indices), part, *rest]


def _cleared(op: Update, c: Value, new: Value, indices: Sequence[Value]) -> Value:
    """Most of an array, such as the inside of a grid, is cleared by padding, which fuses."""
    starts = [coordinate.start for coordinate in op.region.coordinates]
    box = [views.along(axis, len(starts), start) for axis, start in enumerate(starts)]
    is_box = new.ndim == c.ndim and op.base == c.shape and op.region == views.affine(new.shape, box)
    if indices or not is_box or 2 * new.size <= c.size:
        return op(c, zeros_like(new), *indices)
    sides = zip(starts, new.shape, c.shape, strict=True)
    widths = tuple((start, size - start - length, 0) for start, length, size in sides)
    return joins.Pad(widths)(full(new.shape, 0, c.dtype), c)


def _picks(op: Update, new: Value, indices: int) -> int:
    """How many there are for each element of the batch."""
    rest = len(op.region.shape) - op.batch_rank - indices
    return math.prod(new.shape[op.batch_rank : new.ndim - rest])


def _lasts(op: Update, shape: Shape, indices: Sequence[Value]) -> Value:
    """Which picks are not overwritten by a later one."""
    size = indices[0].size
    dtype = counter_dtype(size)
    numbers = views.reshape(iota((size,), 0, dtype), indices[0].shape)
    written = op(full(shape, 0, dtype), numbers, *indices)
    return apply("equal", op.read(written, indices), numbers, dtype=bool)


def _expansion(op: Update, node: Node) -> Graph:
    """Read, combine and write. Picks that may coincide take a step each."""
    name, _, alone = (op.combine or "").partition(" ")

    def at_once(old: Value, new: Value, *indices: Value) -> list[Value]:
        part = cast(op.read(old, indices), new.dtype)
        combined = cast(apply(name, part) if alone else apply(name, part, new), old.dtype)
        return [replace(op, combine=None, distinct=True)(old, combined, *indices)]

    def in_turn(old: Value, *rest: Value) -> Sequence[Value]:
        shape, first = rest[0].shape, op.batch_rank
        last = len(shape) - (len(op.region.shape) - first - len(rest[1:]))
        flat = (*shape[:first], math.prod(shape[first:last]), *shape[last:])
        rows = [views.moveaxis(views.reshape(x, flat), first, 0) for x in rest]
        return control.counted(flat[first], at_once, [old], rows)

    may_coincide = len(node.operands) > 2 and not op.distinct
    return Graph.of(in_turn if may_coincide else at_once, (x.type for x in node.operands))
