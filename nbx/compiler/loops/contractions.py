"""Finds the matrix products in an array expression that was a loop."""

import math
from collections.abc import Sequence

from nbx.ir.graph import Op, Value, make
from nbx.ops import products, views
from nbx.ops.elementwise import Map
from nbx.ops.products import Contract
from nbx.ops.reductions import Reduce
from nbx.ops.views import View

_SHORTEST_SIDE = 8


def with_products(op: Op, operands: list[Value]) -> Sequence[Value]:
    """A sum of products, of which each factor is the same along some axis, is a matrix product."""
    if not isinstance(op, Reduce) or op.function != "add" or op.seeded:
        return make(op, operands)
    if not (factors := _factors(operands[0])):
        return make(op, operands)
    (x, y), shape = factors, operands[0].shape
    kept, summed = range(len(shape) - op.rank), range(len(shape) - op.rank, len(shape))
    rows = [axis for axis in kept if _repeats(y, axis)]
    columns = [axis for axis in kept if _repeats(x, axis) and axis not in rows]
    batch = [axis for axis in kept if axis not in (*rows, *columns)]
    if min(math.prod(shape[n] for n in axes) for axes in (rows, columns, summed)) < _SHORTEST_SIDE:
        return make(op, operands)
    lhs, rhs = _grouped(x, batch, rows, summed), _grouped(y, batch, summed, columns)
    order = [*batch, *rows, *columns]
    found = views.reshape(products.multiply(Contract(), lhs, rhs), tuple(shape[n] for n in order))
    return [views.transpose(found, [order.index(axis) for axis in kept])]


def _factors(x: Value) -> list[Value] | None:
    """Of a product that may have been transposed."""
    product, view = (x.node.operands[0], x.op) if x.node and isinstance(x.op, View) else (x, None)
    if not product.node or product.op != Map("multiply", x.dtype) or x.dtype.kind == "b":
        return None
    return [_seen(factor, view) if view else factor for factor in product.node.operands]


def _seen(x: Value, view: View) -> Value:
    """Takes a view down through scalings and the like, to show which axes repeat."""
    if x.node and isinstance(x.op, Map) and all(isinstance(y.op, View) for y in x.node.operands):
        return x.op(*(_seen(y, view) for y in x.node.operands))
    return views.view(x, view.shape, view.coordinates)


def _repeats(x: Value, axis: int) -> bool:
    if x.node and isinstance(x.op, Map):
        return all(isinstance(y.op, View) and y.op.repeats(axis) for y in x.node.operands)
    return isinstance(x.op, View) and x.op.repeats(axis)


def _grouped(x: Value, *groups: Sequence[int]) -> Value:
    """With an axis for each group of axes. It is the same all along the others."""
    order = [axis for axes in groups for axis in axes]
    steps = [views.along(order.index(n) if n in order else None, len(order)) for n in range(x.ndim)]
    part = _seen(x, views.affine(tuple(x.shape[n] for n in order), steps))
    return views.reshape(part, tuple(math.prod(x.shape[n] for n in axes) for axes in groups))
