"""Flattens the cheap branches in a loop, so that its steps all do the same."""

from collections.abc import Sequence

from nbx.compiler.loops.histories import first_version
from nbx.compiler.loops.linear import integer
from nbx.ir.graph import Graph, Op, Value, make
from nbx.ops.base import Fusible
from nbx.ops.control import Loop
from nbx.ops.elementwise import apply
from nbx.ops.indexed import Update

# The most work that a branch may save, for it still to be done whether it is wanted or not.
_SPECULATED = 100


def if_converted(op: Op, operands: list[Value]) -> Sequence[Value]:
    """Always takes the branch, and writes back what was there if it should not have."""
    if not isinstance(op, Loop) or _cost(op) > _SPECULATED:
        return make(op, operands)
    flat = Graph(op.body.inputs, op.body.inline(op.body.inputs, if_converted))
    pairs = zip(flat.inputs[1:], flat.outputs, strict=False)
    in_place = [first_version(new) is old for old, new in pairs]
    chosen = (x for x, flag in zip(flat.outputs, in_place, strict=True) if not flag)
    has_loops = any(isinstance(node.op, Loop) for node in flat.nodes)
    if has_loops or any(x.size > _SPECULATED for x in chosen):
        return make(op, operands)
    test = operands[0]

    def guarded(op: Op, given: list[Value]) -> Sequence[Value]:
        if isinstance(op, Update):
            given[1] = apply("where", test, given[1], op.read(given[0], given[2:]))
        return make(op, given)

    slots = zip(flat.inline([integer(0), *operands], guarded), operands, in_place, strict=False)
    return [new if flag else apply("where", test, new, old) for new, old, flag in slots]


def _cost(op: Loop) -> float:
    """Of a branch. Anything else is too costly."""
    if op.steps != 1 or op.mapped or op.scanned or op.stacks:
        return float("inf")
    total = 0.0
    for node in op.body.nodes:
        if isinstance(node.op, Loop):
            total += _cost(node.op)
        elif isinstance(node.op, Update) and not node.op.combine:
            total += 2 * node.operands[1].size
        elif isinstance(node.op, Fusible):
            total += node.op.cost * node.results[0].size
        else:
            return float("inf")
    return total
