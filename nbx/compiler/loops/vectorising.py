"""Turns a loop of independent steps into the array expression that does them all at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial

from nbx.compiler.loops import simplify
from nbx.compiler.loops.dependence import Independent
from nbx.compiler.loops.linear import INT, integer
from nbx.compiler.loops.nests import Nest, Since, rewritten
from nbx.compiler.loops.reductions import FirstFailure
from nbx.compiler.placement import place
from nbx.compiler.rows import discovery
from nbx.ir.graph import Op, Past, Value, copying, dependents, make, nodes_behind
from nbx.ops import products, views
from nbx.ops.control import Loop
from nbx.ops.elementwise import Map, iota
from nbx.ops.indexed import Gather, Update
from nbx.ops.products import Contract
from nbx.ops.reductions import Reduce
from nbx.ops.views import View
from nbx.passes import batching, branching
from nbx.passes.loop_batching import spreading
from nbx.targets.base import Cpu, Machine

# Temporaries may hold this many elements, or a few times those of the largest array in use.
_SMALL, _TEMPORARIES = 1 << 16, 4
# An inner loop's state is copied for each step, and it takes many steps to fill the lanes.
_MOST_STATE, _FEWEST_LANES = 64, 16
_SHORTEST_SIDE = 8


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
    results = rewritten(results, past, {}, _with_products)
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


def _with_products(op: Op, operands: list[Value]) -> Sequence[Value]:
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
