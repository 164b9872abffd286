"""Clears away what differentiation leaves in a finished graph."""

from collections.abc import Sequence
from dataclasses import replace

from nbx.ir.graph import Graph, Node, Value, copying, make
from nbx.ops.control import Loop
from nbx.passes.autodiff.custom_rules import Custom


def tidied(graph: Graph) -> Graph:
    """With no marks of custom rules, and no loop whose work is part of another's."""
    loops = {node: node.op for node in graph.nodes if isinstance(node.op, Loop)}
    longest: dict[tuple[Value, ...], Loop] = {}
    for node, op in sorted(loops.items(), key=lambda item: len(item[1].body.outputs)):
        longest[(*op.body.inputs, *node.operands)] = op
    new: dict[Node, Loop] = {}
    bodies: dict[Graph, Graph] = {}
    for node, op in loops.items():
        other = longest[(*op.body.inputs, *node.operands)]
        chosen = other if _begins(other, op) else op
        if chosen.body not in bodies:
            bodies[chosen.body] = tidied(chosen.body)
        new[node] = replace(chosen, body=bodies[chosen.body])
    if new == loops and not any(isinstance(node.op, Custom) for node in graph.nodes):
        return graph
    copies = {x: x for x in graph.inputs}
    made: dict[object, Sequence[Value]] = {}
    for node in copying(graph.nodes):
        key = remade, operands = new.get(node, node.op), tuple(copies[x] for x in node.operands)
        if key not in made:
            made[key] = operands if isinstance(remade, Custom) else make(remade, operands)
        copies |= zip(node.results, made[key], strict=False)
    return Graph(graph.inputs, tuple(copies[x] for x in graph.outputs))


def _begins(longer: Loop, loop: Loop) -> bool:
    """Whether `longer` is `loop` with more stacks."""
    outputs = loop.body.outputs
    return (
        longer.body.outputs[: len(outputs)] == outputs and replace(longer, body=loop.body) == loop
    )
