"""Gives each step its own copy of a small work array, which it fills before it reads it whole."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nbx.ir.graph import Graph, Node, Op, Value, make
from nbx.ops.control import Loop
from nbx.ops.elementwise import full
from nbx.ops.indexed import Update
from nbx.passes.effects import all_ops

_LARGEST = 32


def privatised(graph: Graph) -> Graph:
    """Writes that cover an array start from a blank one, so nothing comes from the step before."""
    if not any(map(_is_small_write, all_ops(graph))):
        return graph
    return Graph(graph.inputs, graph.inline(graph.inputs, _remake))


def _is_small_write(op: Op) -> bool:
    return isinstance(op, Update) and math.prod(op.base) <= _LARGEST


def _remake(op: Op, operands: list[Value]) -> Sequence[Value]:
    if isinstance(op, Loop):
        return replace(op, body=privatised(op.body)).apply(*operands)
    results = make(op, operands)
    if not _is_small_write(op):
        return results
    array = results[0]
    writes = list(_plain_writes(array))
    is_given = writes and not writes[-1][0].operands[0].node
    if not is_given or len({n for _, places in writes for n in places}) < array.size:
        return results
    array = full(array.shape, 0, array.dtype)
    for node, _ in reversed(writes):
        (array,) = make(node.op, [array, node.operands[1]])
    return [array]


def _plain_writes(x: Value) -> Iterator[tuple[Node, list[int]]]:
    """Those at fixed places that led to an array, the last first, each with its places."""
    while (node := x.node) and isinstance(op := node.op, Update):
        if op.combine or len(node.operands) > 2:
            return
        flat, positions = op.region.flat(op.base), np.ndindex(op.region.shape)
        yield node, [flat.start + sum(map(operator.mul, flat.steps, at)) for at in positions]
        x = node.operands[0]
