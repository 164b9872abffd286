"""Shares the steps of an independent loop among a CPU's threads, or over a GPU's grid."""

from dataclasses import replace
from functools import partial

from nbx.compiler.loops import simplify
from nbx.compiler.loops.dependence import Independent
from nbx.compiler.loops.nests import Nest
from nbx.compiler.rows import granularity
from nbx.compiler.rows.each import ParallelLoop
from nbx.compiler.rows.unmapping import unmapped
from nbx.ir.graph import Graph, Value
from nbx.ops import indexed, views
from nbx.ops.control import STEP, Loop
from nbx.ops.elementwise import full
from nbx.targets.base import Machine

# What the terms of its reductions may take, in elements.
_MOST_TERMS = 1 << 24


def shared(loop: Independent, steps: int, machine: Machine) -> list[Value] | None:
    """None if a step would not fit in one kernel, or would not work on the arrays in place."""
    blanks = [blank for x in loop.reductions for blank in x.blanks]
    if steps * sum(x.size for x in blanks) > _MOST_TERMS:
        return None
    if any(isinstance(x.op, Loop) and x.op.mapped for x in loop.nest.nodes):
        return None  # Each step has a vector's lanes to fill, and is better as a kernel of its own.
    count, own = loop.nest.count, len(loop.nest.stacked)
    nest = _with_term_arrays(loop.apart(partial(simplify.remake, loop.nest.facts)), blanks, steps)
    op, operands, carried = replace(
        nest, initial=[full((), True, bool), *nest.initial[1:]]
    ).closed()
    body = unmapped(Graph((*op.body.inputs, Value(*STEP)), op.body.outputs))
    parallel = ParallelLoop(body, op.carried, steps=steps)
    if not granularity.of_steps(machine, parallel) or not _is_in_place(parallel, range(op.carried)):
        return None
    found = nest.results(parallel.apply(*operands, count), carried)[1:]
    arrays, end = len(loop.arrays), len(found) - own
    return loop.results([*found[:arrays], *found[end:], *found[arrays:end]], count)


def _with_term_arrays(nest: Nest, blanks: list[Value], steps: int) -> Nest:
    """Not as stacks, since the steps that are not taken must leave their blanks."""
    initial = [views.broadcast(x, (steps, *x.shape)) for x in blanks]
    state, size = [Value(*x.type) for x in initial], len(nest.state)
    end = len(nest.outputs) - len(blanks)
    pairs = zip(state, nest.outputs[end:], strict=True)
    filled = [indexed.scatter(array, [nest.step], term, distinct=True) for array, term in pairs]
    outputs = [*nest.outputs[:size], *filled, *nest.outputs[size:end]]
    return replace(
        nest, state=[*nest.state, *state], initial=[*nest.initial, *initial], outputs=outputs
    )


def _is_in_place(op: Loop, numbers: range | list[int]) -> bool:
    """Whether no step copies the whole of this state, which other steps are writing to."""
    placement, _ = granularity.place_row(op.body, op.carried)
    homes = {op.body.inputs[1 + n] for n in numbers if op.body.inputs[1 + n].shape}
    for group in placement.groups:
        written = [x for x in group.writes if placement.homes[x] in homes]
        if group.anchor and isinstance(inner := group.anchor.op, Loop):
            state = group.anchor.results[: inner.carried]
            own = [n for n, x in enumerate(state) if placement.homes[x] in homes]
            if written or not _is_in_place(inner, own):
                return False
        elif written:
            if not group.update or any(x.op != group.update for x in written):
                return False
        elif group.value in group.reads and placement.homes[group.value] in homes:
            return False
    return True
