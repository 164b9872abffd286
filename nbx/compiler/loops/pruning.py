"""Drops the state of a loop that nothing needs, or that is always the same as some other."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from nbx.ir.graph import Graph, Node, Value, copying, make
from nbx.ops.control import Loop
from nbx.ops.elementwise import Const, full, scalar_constant


def pruned(graph: Graph) -> Graph:
    return _Pruner().graph(graph)


class _Pruner:
    def __init__(self) -> None:
        self.slots = cache(self._slots)

    def live(self, graph: Graph, outputs: Sequence[Value]) -> set[Value]:
        live = set(outputs)
        for node in reversed(graph.nodes):
            if live.isdisjoint(node.results):
                continue
            if isinstance(node.op, Loop) and not node.op.mapped:
                live.update(node.operands[n] for n in self.needed(node, node.op, live))
            else:
                live.update(node.operands)
        return live

    def needed(self, node: Node, op: Loop, live: set[Value]) -> list[int]:
        """Its operands that matter. State that no step reads does only if none may be taken."""
        kept, inner = self.slots(op, _wanted(node, live))
        is_entered = op.steps != 0 and scalar_constant(node.operands[0])
        passed = [0] if is_entered else [n for n in kept if n < op.carried]
        return [n for n, x in enumerate(op.body.inputs[1:]) if x in inner or n in passed]

    def _slots(self, op: Loop, wanted: frozenset[int]) -> tuple[list[int], set[Value]]:
        """The results that have to be kept, and the values of the body that they need."""
        kept, state = wanted | {0}, op.body.inputs[1 : 1 + op.carried]
        live = self.live(op.body, [op.body.outputs[n] for n in kept])
        if more := {n for n, x in enumerate(state) if x in live} - kept:
            return self.slots(op, kept | more)
        return sorted(kept), live

    def graph(self, graph: Graph) -> Graph:
        live, copies = self.live(graph, graph.outputs), {x: x for x in graph.inputs}
        for node in copying(graph.nodes):
            if live.isdisjoint(node.results):
                continue
            if isinstance(node.op, Loop) and not node.op.mapped:
                copies |= self.loop(node, node.op, live, copies)
            else:
                results = make(node.op, [copies[x] for x in node.operands])
                copies.update(zip(node.results, results, strict=True))
        return Graph(graph.inputs, tuple(copies[x] for x in graph.outputs))

    def loop(
        self, node: Node, op: Loop, live: set[Value], copies: dict[Value, Value]
    ) -> dict[Value, Value]:
        kept, (step, *inputs) = self.slots(op, _wanted(node, live))[0], op.body.inputs
        operands = {n: copies[node.operands[n]] for n in self.needed(node, op, live)}
        unread = (n for n in kept if n < op.carried and n not in operands)
        operands |= {n: full(inputs[n].shape, 0, inputs[n].dtype) for n in unread}
        body = self.graph(Graph(op.body.inputs, tuple(op.body.outputs[n] for n in kept)))
        firsts: dict[object, int] = {}
        twins = {
            n: firsts.setdefault((new, _name(operands[n])), n) if 0 < n < op.carried else n
            for n, new in zip(kept, body.outputs, strict=True)
        }
        outputs: Sequence[Value] = body.outputs
        if any(n != twin for n, twin in twins.items()):
            outputs = body.inline([step, *(inputs[twins.get(n, n)] for n in range(len(inputs)))])
        given = [n for n in sorted(operands) if n >= op.carried or twins[n] == n]
        own = [n for n in kept if twins[n] == n]
        body = Graph(
            (step, *(inputs[n] for n in given)), tuple(outputs[kept.index(n)] for n in own)
        )
        carried = sum(n < op.carried for n in given)
        scanned = sum(n < op.carried + op.scanned for n in given) - carried
        smaller = replace(op, body=body, carried=carried, scanned=scanned)
        results = smaller.apply(*(operands[n] for n in given))
        return {node.results[n]: results[own.index(twins[n])] for n in kept}


def _wanted(node: Node, live: set[Value]) -> frozenset[int]:
    return frozenset(n for n, x in enumerate(node.results) if x in live)


def _name(x: Value) -> object:
    return x.op if isinstance(x.op, Const) else x
