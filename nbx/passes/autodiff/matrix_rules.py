"""Derivatives of the routines for large matrices."""

from collections.abc import Sequence

from nbx.ir.graph import Graph, Node, Value
from nbx.ops import views
from nbx.ops.base import Derivatives
from nbx.ops.decompositions import Blocked
from nbx.ops.elementwise import apply, counter_dtype, iota
from nbx.ops.products import Contract
from nbx.ops.tangents import filled, plus, zeros_like
from nbx.passes import batching
from nbx.passes.autodiff import modes


def written_out(op: Blocked, operands: Sequence[Value]) -> Graph:
    """Its portable graph, for the whole batch."""
    if operands[0].ndim == 2:
        return op.portable
    each = written_out(op, [Value(x.shape[1:], x.dtype) for x in operands])
    return Graph.of(lambda *xs: batching.call(each, xs, xs[0].shape[0]), (x.type for x in operands))


def _triangle(op: Blocked, x: Value) -> Value:
    """The part that a solve reads."""
    i, j = (iota(x.shape, axis, counter_dtype(x.shape[-1])) for axis in (x.ndim - 2, x.ndim - 1))
    is_read = apply("greater" if op.routine == "unit_lower" else "greater_equal", i, j, dtype=bool)
    return apply("where", is_read, x, zeros_like(x))


@Blocked.defines("jvp")
def _(op: Blocked, node: Node, tangents: Derivatives) -> Derivatives:
    if len(node.operands) == 1:
        return modes.push(written_out(op, node.operands), node.operands, tangents)
    (lower, _), (d_lower, d_b) = node.operands, tangents
    moved = d_lower and apply("negative", Contract()(_triangle(op, d_lower), *node.results))
    return [(total := plus(d_b, moved)) and op(lower, total)]


@Blocked.defines("vjp")
def _(op: Blocked, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
    if len(node.operands) == 1:
        return modes.pull(written_out(op, node.operands), node.operands, cotangents, active)
    (lower, _), (c,) = node.operands, filled(cotangents, node.results)
    rows = c.ndim - 2
    # The transpose is an upper triangle, which is a lower one when it is read backwards.
    turned = views.flip(views.flip(views.moveaxis(lower, -1, -2), rows), rows + 1)
    to_b = views.flip(op(turned, views.flip(c, rows)), rows)
    outer = Contract()(to_b, views.moveaxis(node.results[0], -1, -2))
    return [apply("negative", _triangle(op, outer)) if active[0] else None, to_b]
