"""Decides which values are stored, and so cuts a graph into groups that each run as one kernel.

A value is a function from a position to an element, and is computed wherever it is read. It is
stored only if it is an output, the result of an anchor (a reduction, scan or product), or costly
and read more than once. An anchor whose only reader visits each of its elements once is then
delayed, and that reader becomes its epilogue.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from nbx.ir.graph import Graph, Node, Shape, Value
from nbx.ops import views
from nbx.ops.base import Fusible
from nbx.ops.elementwise import Map
from nbx.ops.products import Contract, Product
from nbx.ops.views import Concat, Rearrangement, View

# The most work, in simple instructions, that is repeated to save a store and a load.
_REPEATED = 4
# The same for work that is repeated rarely: once for each packed block, or outside a loop.
_RARELY_REPEATED = 32
# Limits on one kernel, which keep its compile time and its index expressions in bounds.
_MOST_COST, _MOST_MOVES = 1000, 12


class Move(NamedTuple):
    """A step from a reader toward what it reads, at which the position changes."""

    op: Fusible
    operand: int
    shape: Shape

    @property
    def is_invertible(self) -> bool:
        return isinstance(self.op, Rearrangement) and self.op.is_invertible(self.shape)


Path = tuple[Move, ...]


@dataclass(eq=False)
class Group:
    """Computes `value` into `region` of `destination`, or runs `anchor`, or both.

    With both, `path` leads from `value` to the anchor's results, of which `kept` are stored too.
    """

    value: Value | None = None
    destination: Value | None = None
    region: View | None = None
    anchor: Node | None = None
    path: Path = ()
    kept: list[Value] = field(default_factory=list)
    reads: list[Value] = field(default_factory=list)
    cost: int = 0


class Use(NamedTuple):
    """One way in which a group reads a value, and how many elements that computes."""

    group: Group
    path: Path
    elements: int
    budget: int = _REPEATED


def fuse(graph: Graph) -> tuple[list[Group], list[Value]]:
    """The groups in running order, and where each output ends up. No two outputs share memory."""
    return _Fuser(graph).run()


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.outputs = set(graph.outputs)
        self.uses: defaultdict[Value, dict[Use, None]] = defaultdict(dict)
        self.groups: list[Group] = []  # Last first.
        self.costs = _costs(graph)

    def run(self) -> tuple[list[Group], list[Value]]:
        results, taken = [], set(self.graph.inputs)
        for output in self.graph.outputs:
            results.append(Value(output.shape, output.dtype) if output in taken else output)
            if output in taken and output.size:
                self.read(output, self.new_group(output, results[-1]))
            taken.add(output)
        for node in reversed(self.graph.nodes):
            if node.results[0].size and any(self.is_needed(value) for value in node.results):
                (self.fusible if isinstance(node.op, Fusible) else self.anchor)(node)
        for value in self.graph.inputs:
            self.leave_in_memory(value)
        return self.groups[::-1], results

    def is_needed(self, value: Value) -> bool:
        return value in self.outputs or value in self.uses

    def new_group(self, value: Value, destination: Value, region: View | None = None) -> Use:
        self.groups.append(Group(value, destination, region))
        return Use(self.groups[-1], (), value.size)

    def read(self, value: Value, use: Use) -> None:
        self.uses[value][use] = None

    def leave_in_memory(self, value: Value) -> None:
        for group in dict.fromkeys(use.group for use in self.uses.pop(value, ())):
            group.reads.append(value)

    def fusible(self, node: Node) -> None:
        (value,) = node.results
        if not self.is_worth_storing(node):
            for use in self.uses.pop(value):
                self.inline(node, use)
            return
        self.leave_in_memory(value)
        if isinstance(node.op, Concat):
            for piece, start in zip(node.operands, node.op.starts, strict=True):
                region = views.offset_along(piece.shape, node.op.axis, start)
                self.read(piece, self.new_group(piece, value, region))
        else:
            self.inline(node, self.new_group(value, value))

    def is_worth_storing(self, node: Node) -> bool:
        (value,) = node.results
        if value in self.outputs:
            return True
        # A broadcast is larger than what it reads, so that is the better thing to store.
        if not node.operands or (isinstance(node.op, View) and value.size > node.operands[0].size):
            return False
        uses, own = self.uses[value], _own_cost(node)
        if any(u.group.cost + own > _MOST_COST or len(u.path) >= _MOST_MOVES for u in uses):
            return True
        if isinstance(node.op, Rearrangement) or sum(use.elements for use in uses) <= value.size:
            return isinstance(node.op, Concat) and own > _RARELY_REPEATED
        budget = _RARELY_REPEATED if value.size == 1 else min(use.budget for use in uses)
        return self.costs[value] > budget

    def inline(self, node: Node, use: Use) -> None:
        assert isinstance(node.op, Fusible)
        use.group.cost += _own_cost(node)
        for number, operand in enumerate(node.operands):
            move = () if isinstance(node.op, Map) else (Move(node.op, number, operand.shape),)
            self.read(operand, use._replace(path=use.path + move))

    def anchor(self, node: Node) -> None:
        uses = {use for value in node.results for use in self.uses.get(value, ())}
        if len(uses) == 1 and _is_epilogue(use := uses.pop()):
            group = use.group
            group.path = use.path
            group.kept = [value for value in node.results if value in self.outputs]
        else:
            group = Group(kept=[value for value in node.results if self.is_needed(value)])
            self.groups.append(group)
            for value in node.results:
                self.leave_in_memory(value)
        group.anchor = node
        for number, operand in enumerate(node.operands):
            self.read(operand, _operand_use(group, node, number))


def _is_epilogue(use: Use) -> bool:
    group = use.group
    return group.anchor is None and all(m.is_invertible for m in use.path)


def _operand_use(group: Group, node: Node, number: int) -> Use:
    size = node.operands[number].size
    if not isinstance(node.op, Product):
        return Use(group, (), size)
    if not isinstance(node.op, Contract):
        return Use(group, (), 2 * size, _RARELY_REPEATED)
    m, n = node.results[0].shape[-2:]
    own, other = (m, n) if number == 0 else (n, m)
    return Use(group, (), size * other, _RARELY_REPEATED if own > 1 else _REPEATED)


def _own_cost(node: Node) -> int:
    return node.op.cost if isinstance(node.op, Fusible) else 0


def _costs(graph: Graph) -> dict[Value, int]:
    """The work for one element of each value, if nothing that can fuse were stored."""
    costs: dict[Value, int] = {}
    outputs = set(graph.outputs)
    for node in graph.nodes:
        if isinstance(node.op, Fusible):
            below = sum(costs.get(x, 0) for x in set(node.operands) if x not in outputs)
            costs[node.results[0]] = min(node.op.cost + below, _MOST_COST)
    return costs
