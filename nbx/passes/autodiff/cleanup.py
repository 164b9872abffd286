"""Clears away what differentiation leaves in a finished graph."""

from collections.abc import Sequence
from dataclasses import replace

from nbx.ir.graph import Graph, Node, Op, Value, copying, make, nodes_behind
from nbx.ops.control import Loop
from nbx.passes.autodiff.custom_rules import Custom
from nbx.passes.autodiff.records import Recorded
from nbx.passes.autodiff.rows import Rows


def tidied(graph: Graph) -> Graph:
    """With no marks, and no loop whose work is part of another's."""
    bodies = {x: tidied(x) for x in {n.op.body for n in graph.nodes if isinstance(n.op, Loop)}}
    is_marked = any(isinstance(node.op, Custom | Recorded | Rows) for node in graph.nodes)
    if not is_marked and all(old is new for old, new in bodies.items()):
        return graph
    tidier = _Tidier(graph, bodies)
    tidier.copy(graph.nodes)
    return Graph(graph.inputs, tuple(tidier.copies[x] for x in graph.outputs))


class _Tidier:
    def __init__(self, graph: Graph, bodies: dict[Graph, Graph]) -> None:
        self.bodies, self.copies = bodies, {x: x for x in graph.inputs}
        self.made: dict[tuple[Op, tuple[Value, ...]], Sequence[Value]] = {}
        marks = ((node, node.op) for node in graph.nodes if isinstance(node.op, Recorded))
        pairs = (pair for node, op in marks for pair in op.pairs(node.operands))
        self.successors = {old: new for old, new in pairs if old.node is not new.node}

    def copy(self, nodes: Sequence[Node]) -> None:
        """A loop that records comes where the one that it replaces was."""
        for node in copying(nodes):
            later = {x: self.successors.pop(x) for x in node.results if x in self.successors}
            self.copy(nodes_behind(later.values(), self.copies))
            self.copies |= {old: self.copies[new] for old, new in later.items()}
            if any(x not in self.copies for x in node.results):
                pairs = zip(node.results, self._remade(node), strict=False)
                self.copies |= {x: y for x, y in pairs if x not in self.copies}

    def _remade(self, node: Node) -> Sequence[Value]:
        op, operands = node.op, tuple(self.copies[x] for x in node.operands)
        if isinstance(op, Custom | Recorded | Rows):
            return operands
        if isinstance(op, Loop):
            op = replace(op, body=self.bodies[op.body])
        if (op, operands) not in self.made:
            self.made[op, operands] = make(op, operands)
        return self.made[op, operands]
