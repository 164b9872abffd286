"""Restates a graph for one worker, which has no lanes to give to the elements of a mapped loop."""

from collections.abc import Sequence
from dataclasses import replace

from nbx.ir.graph import Graph, Op, Value, make
from nbx.ops.control import Loop
from nbx.ops.elementwise import Map, apply, full
from nbx.passes import loop_forms

_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")


def unmapped(graph: Graph) -> Graph:
    """A mapped loop takes its whole batch a step at a time."""

    def remake(op: Op, operands: list[Value]) -> Sequence[Value]:
        if not isinstance(op, Loop):
            return _cheaper(op, operands) or make(op, operands)
        if op.mapped:
            return loop_forms.in_step(op, operands, remake)
        return replace(op, body=unmapped(op.body)).apply(*operands)

    return Graph(graph.inputs, graph.inline(graph.inputs, remake))


def _cheaper(op: Op, operands: Sequence[Value]) -> Sequence[Value]:
    """Loops often end by comparing `abs(z)` with a radius, which seldom takes a square root."""
    if not isinstance(op, Map) or op.function not in _ORDERINGS:
        return ()
    for order in (1, -1):
        size, radius = operands[::order]
        if size.node and size.op == Map("absolute", size.dtype):
            (z,) = size.node.operands
            if z.dtype.kind == "c":
                pair = apply("beyond", z, radius), full(z.shape, 0, size.dtype)
                return op.apply(*pair[::order])
    return ()
