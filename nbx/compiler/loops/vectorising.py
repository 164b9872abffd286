"""Turns a loop of independent steps into the array expression that does them all at once."""

from collections.abc import Sequence
from dataclasses import fields
from functools import partial

from nbx.compiler.loops import simplify
from nbx.compiler.loops.contractions import with_products
from nbx.compiler.loops.dependence import Independent
from nbx.compiler.loops.linear import INT, integer
from nbx.compiler.loops.nests import Nest, Since, rewritten
from nbx.compiler.loops.reductions import FirstFailure
from nbx.compiler.placement import place
from nbx.compiler.rows import discovery
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Past, Value, copying, dependents, make, nodes_behind
from nbx.ops import views
from nbx.ops.control import Loop
from nbx.ops.elementwise import iota
from nbx.ops.indexed import Gather, Update
from nbx.passes import batching, branching
from nbx.passes.loop_batching import spreading
from nbx.targets.base import Cpu, Machine

# Temporaries may hold this many elements, or a few times those of the largest array in use.
_SMALL, _TEMPORARIES = 1 << 16, 4
# An inner loop's state is copied for each step, and it takes many steps to fill the lanes.
_MOST_STATE, _FEWEST_LANES = 64, 16
# Lanes take turns to write at their own indices, each to its own copy of an array.
_MOST_SCATTERED = 16


@dataclass(frozen=True)
class _SharedUpdate(Update):
    """Of the one array that all the steps write their own parts of."""

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        return _as(Update, self).apply(views.take(operands[0], 0, 0), *operands[1:])


def _as(kind: type[Update], op: Update) -> Update:
    return kind(*(getattr(op, field.name) for field in fields(op)))


def vectorised(loop: Independent, steps: int, machine: Machine) -> list[Value] | None:
    """None if that would be slower, or would take far more memory than the loop."""
    may_fail = any(isinstance(x, FirstFailure) for x in loop.reductions)
    if may_fail and steps > FirstFailure.MOST_STEPS:
        return None
    simpler = partial(simplify.remake, loop.nest.facts)
    nest = loop.apart(simpler)
    if not _suits_lanes(nest, steps) or not (outputs := _with_shared_updates(nest)):
        return None
    past, arrays = Past(), len(nest.state) - 1
    inputs = {nest.step: iota((steps,), 0, INT), **dict(zip(nest.state, nest.initial, strict=True))}
    new = batching.batch(nodes_behind(outputs, nest.past), inputs, steps)
    found = [new[x] for x in outputs[:arrays]]
    found += [batching.as_batch(x, new, steps) for x in outputs[arrays:]]
    results = rewritten(loop.results(found, integer(steps)), past, {}, simpler)
    results = rewritten(results, past, {}, with_products)
    return results if _fits(results, nest.past, machine) else None


def _suits_lanes(nest: Nest, steps: int) -> bool:
    """Inner loops that differ in both their lengths and their picks are quicker one at a time."""
    varying = dependents([nest.step, *nest.state], nest.outputs)
    loops = [(x.op, x.operands) for x in nest.nodes if isinstance(x.op, Loop)]
    return all(
        steps >= _FEWEST_LANES and _is_uniform(op, [x in varying for x in operands])
        for op, operands in loops
    )


def _is_uniform(op: Loop, varying: Sequence[bool]) -> bool:
    reached = spreading(op, varying)
    moved = [*op.body.outputs, *(x for x in op.body.inputs if x in reached)]
    for node in op.body.nodes:
        flags = [x in reached for x in node.operands]
        is_far = isinstance(node.op, Gather) and node.operands[0].size > _MOST_STATE
        if is_far and any(flags) and not op.has_fixed_trips:
            return False
        is_scattered = isinstance(node.op, Update) and any(flags[2:])
        if is_scattered and node.operands[0].size > _MOST_SCATTERED:
            return False
        if isinstance(node.op, Loop) and not _is_uniform(node.op, flags):
            return False
    return all(x.size <= _MOST_STATE for x in moved)


def _with_shared_updates(nest: Nest) -> list[Value] | None:
    copies: dict[Value, Value] = {}
    shared = set(nest.state[1:])
    for node in copying(nest.nodes):
        op = node.op
        if isinstance(op, Loop) and not shared.isdisjoint(node.operands[: op.carried]):
            return None
        if isinstance(op, Update) and node.operands[0] in shared:
            if op.batch_rank or len(node.operands) == 2:
                return None
            op = _as(_SharedUpdate, op)
            shared.update(node.results)
        results = make(op, [copies.get(x, x) for x in node.operands])
        copies.update(zip(node.results, results, strict=True))
    return [copies.get(x, x) for x in nest.outputs[1:]]


def _fits(results: Sequence[Value], past: Past, machine: Machine) -> bool:
    graph, captured = branching.enclose([], results[1:], Since(past))
    room = max(_SMALL, *(_TEMPORARIES * x.size for x in (*captured, *results)))
    # A CPU does better to share the steps out, and keep the temporaries of each in cache.
    if isinstance(machine, Cpu) and not any(isinstance(node.op, Loop) for node in graph.nodes):
        room = _SMALL
    if all(_TEMPORARIES * x.size <= room for node in graph.nodes for x in node.results):
        return True
    placement = place(discovery.prepare(graph, machine), {})
    own = {placement.homes.get(x, x) for x in (*graph.inputs, *placement.results)}
    return sum(x.size for x in set(placement.homes.values()) - own) <= room
