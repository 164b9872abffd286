"""Runs steps in parallel on trial, where each may raise and has a loop that might never end.

Python stops at the first step that raises, so it would not wait for a later one. On trial those
inner loops are cut short. If any was, the steps are taken again, in order.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from nbx.compiler.loops.linear import INT
from nbx.compiler.loops.nests import Nest, Remake, counted
from nbx.ir.graph import Graph, Op, Value, make
from nbx.ops.control import Loop
from nbx.ops.elementwise import apply, cast, full

# It bounds the time that a step after a failure can waste.
_MOST_STEPS = 4096


def speculated(nest: Nest, remake: Remake) -> list[Value]:
    op, operands, carried = nest.closed()
    *trial, is_cut = _on_trial(op, operands, remake)

    def again(_: Value, state: Sequence[Value]) -> Sequence[Value]:
        # It reads the state, or the loop would be taken for work that can be done beforehand.
        entry = apply("logical_and", operands[0], state[0])
        return [state[0], *op.apply(entry, *operands[1:])[1:]]

    _, *found = counted(cast(is_cut, INT), 1, again, [is_cut, *trial[1:]], make)
    return nest.results([operands[0], *found], carried)


def _on_trial(op: Loop, operands: Sequence[Value], remake: Remake = make) -> list[Value]:
    """The loop's results, and then whether it, or any loop in it, was cut short."""
    count, never = op.carried, full((), False, bool)

    def body(step: Value, *args: Value) -> list[Value]:
        cuts = [args[count]]

        def bounded(inner: Op, given: list[Value]) -> Sequence[Value]:
            if not (isinstance(inner, Loop) and inner.may_not_end):
                return make(inner, given)
            *results, is_cut = _on_trial(inner, given)
            cuts.append(is_cut)
            return results

        outputs = op.body.inline([step, *args[:count], *args[count + 1 :]], bounded)
        if op.steps is None:
            is_last = apply("equal", step, full((), _MOST_STEPS - 1, INT), dtype=bool)
            cuts.append(apply("logical_and", outputs[0], is_last))
        is_cut = functools.reduce(functools.partial(apply, "logical_or"), cuts)
        return [*outputs[:count], is_cut, *outputs[count:]]

    types = [x.type for x in op.body.inputs]
    graph = Graph.of(body, [*types[: 1 + count], never.type, *types[1 + count :]])
    bounded = replace(op, body=graph, carried=count + 1, steps=op.steps or _MOST_STEPS)
    found = list(remake(bounded, [*operands[:count], never, *operands[count:]]))
    return [*found[:count], *found[count + 1 :], found[count]]


def can_be_bounded(op: Op, is_in_endless: bool = False) -> bool:
    """Not if such loops nest, for the bounds would multiply."""
    if not (isinstance(op, Loop) and op.may_not_end):
        return True
    is_endless = op.steps is None
    if op.mapped or (is_endless and is_in_endless):
        return False
    return all(can_be_bounded(node.op, is_in_endless or is_endless) for node in op.body.nodes)
