"""Finds work whose rows are independent, so that one kernel can take each row from start to end.

A row's temporaries then stay in registers or in cache. This undoes `vmap`'s batching, and serves as
well for code that was written on whole arrays, such as a softmax.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from nbx.compiler.rows import granularity
from nbx.compiler.rows.each import Each, Granularity, OneKernel, ParallelLoop
from nbx.compiler.rows.unmapping import unmapped
from nbx.internals.lazy import dataclass
from nbx.ir.graph import (
    Graph,
    Node,
    Op,
    Shape,
    Value,
    copying,
    dependents,
    make,
    nodes_behind,
    remade,
)
from nbx.kernels.common.lowering import expand, is_expanded
from nbx.ops import views
from nbx.ops.base import Fusible, Primitive
from nbx.ops.control import Loop
from nbx.ops.elementwise import full, scalar_constant
from nbx.ops.indexed import Update
from nbx.ops.joins import Concat
from nbx.ops.views import Rearrangement, View
from nbx.passes import loop_forms
from nbx.targets.base import Machine

_FEWEST_ROWS = 16
# Rows up to this size are not cut further.
_ROW_BYTES = 16 << 10
# An unrolled Python loop does better to reuse a few small kernels than to compile one huge one.
_MOST_NODES = 2000
_MOST_PASSES = 3


def prepare(graph: Graph, machine: Machine) -> Graph:
    """The same graph, with no primitive left to expand. The host drives any plain `Loop` left."""
    for rows in _likely_rows(graph):
        graph = _Finder(graph, rows).fused(machine)
    if not any(isinstance(node.op, Loop) or is_expanded(node.op) for node in graph.nodes):
        return graph

    def remake(op: Op, operands: list[Value]) -> Sequence[Value]:
        if isinstance(op, Loop):
            return _loop(op, operands, machine)
        if is_expanded(op):
            return _expanded(op, operands, machine)
        return make(op, operands)

    return Graph(graph.inputs, graph.inline(graph.inputs, remake))


def _expanded(op: Op, operands: list[Value], machine: Machine) -> Sequence[Value]:
    """What it expands to may have loops, which need preparing in their turn."""
    graph = Graph.of(lambda *xs: expand(op, machine, xs), (x.type for x in operands))
    if any(isinstance(node.op, Loop) for node in graph.nodes):
        return prepare(graph, machine).inline(operands)
    return expand(op, machine, operands)


def _loop(op: Loop, operands: list[Value], machine: Machine) -> Sequence[Value]:
    """A loop as one kernel if it fits in one, and otherwise as many."""
    if isinstance(op, ParallelLoop):
        return op.apply(*operands)
    if _has_parallel_loops(op):
        return loop_forms.as_while(op, operands, lambda body: prepare(body, machine))
    node = Node(op, tuple(operands))
    rows = (op.batch_size(operands),) if op.mapped else ()
    if 0 in rows:
        return [full(x.shape, 0, x.dtype) for x in node.results]
    region = _Region(rows, {node: _row(node, rows) or op}, node.results)
    if each := region.as_each(machine):
        return each[0].apply(*each[1])
    if op.mapped:
        return loop_forms.in_step(op, operands, lambda loop, given: _loop(loop, given, machine))
    whole = OneKernel(unmapped(op.body), op.carried, op.scanned, op.steps)
    if op.steps != 1 and granularity.has_small_steps(machine, whole):
        return whole.apply(*operands)
    return loop_forms.as_while(op, operands, lambda body: prepare(body, machine))


def _has_parallel_loops(op: Op) -> bool:
    inner = (node.op for node in op.body.nodes) if isinstance(op, Loop) else ()
    return isinstance(op, ParallelLoop) or any(map(_has_parallel_loops, inner))


def _likely_rows(graph: Graph) -> list[Shape]:
    """The leading axes that most anchors have."""
    votes: Counter[Shape] = Counter()
    for node in graph.nodes if len(graph.nodes) <= _MOST_NODES else ():
        if isinstance(node.op, Loop):
            votes[node.results[0].shape] += len(graph.nodes) if node.op.mapped else 0
        elif isinstance(node.op, Concat) or not isinstance(node.op, Fusible):
            shape = node.results[0].shape
            largest = max(x.size * x.dtype.itemsize for x in (*node.operands, *node.results))
            leads = [shape[:n] for n in range(1, len(shape) + 1) if _row(node, shape[:n])]
            leads = [rows for rows in leads if math.prod(rows) >= _FEWEST_ROWS]
            small = [rows for rows in leads if largest <= _ROW_BYTES * math.prod(rows)]
            votes.update(small[:1] or leads[-1:])
    return [rows for rows, count in votes.most_common(_MOST_PASSES) if count and 0 not in rows]


def _mapped(node: Node) -> Sequence[bool]:
    return node.op.mapped if isinstance(node.op, Loop) else [True] * len(node.operands)


def _row(node: Node, rows: Shape) -> Op | None:
    """What `node` does to each row, if it treats them all alike and apart."""
    for size in rows:
        assert isinstance(node.op, Primitive)
        if not node.operands or not all(x.size and x.shape[:1] == (size,) for x in node.results):
            return None
        op = node.op.row(node)
        if op is None:
            return None
        pairs = zip(node.operands, _mapped(node), strict=True)
        node = Node(op, tuple(Value(x.shape[m:], x.dtype) for x, m in pairs))
    # Left alone, an update of a large array costs only the part that it writes.
    return (
        None if isinstance(node.op, Update) and node.results[0].size > granularity.TINY else node.op
    )


@dataclass
class _Region:
    """Nodes in order, with what each does to a row, and the results that are needed outside."""

    rows: Shape
    ops: Mapping[Node, Op]
    outputs: Sequence[Value]

    def as_each(self, machine: Machine) -> tuple[Each, list[Value]] | None:
        """The op and its operands, unless the region is better left as it is."""
        inside: dict[tuple[Value, bool], Value] = {}
        inputs: list[tuple[Value, bool, Value]] = []

        def within(x: Value, mapped: bool) -> Value:
            if (x, mapped) not in inside:
                inside[x, mapped] = self._bring_in(x, mapped, inputs)
            return inside[x, mapped]

        for node in copying(self.ops):
            mapped = _mapped(node) or [False] * len(node.operands)
            results = make(self.ops[node], map(within, node.operands, mapped))
            inside.update(((x, True), y) for x, y in zip(node.results, results, strict=True))
        outputs = tuple(inside[x, True] for x in self.outputs)
        body = unmapped(Graph(tuple(row for *_, row in inputs), outputs))
        operands, flags = [x for x, *_ in inputs], tuple(m for _, m, _ in inputs)
        is_strided = any(m and _is_across(x, len(self.rows)) for x, m, _ in inputs)
        chosen = granularity.choose(machine, body, flags, self.rows, is_strided)
        if chosen is Granularity.CORE and (
            leaner := granularity.for_a_thread(machine, body, flags, self.rows)
        ):
            body, chosen = leaner, Granularity.LANE
        return chosen and (Each(body, str(body), self.rows, flags, chosen), operands)

    def _bring_in(self, x: Value, mapped: bool, inputs: list[tuple[Value, bool, Value]]) -> Value:
        rank = len(self.rows) * mapped
        if (number := scalar_constant(x)) is not None:
            return full(x.shape[rank:], number, x.dtype)
        if isinstance(x.op, View) and all(map(x.op.repeats, range(rank))):
            for _ in range(rank):
                x, mapped = views.take(x, 0, 0), False
        inputs.append((x, mapped, Value(x.shape[len(self.rows) * mapped :], x.dtype)))
        return inputs[-1][2]


def _is_across(x: Value, rank: int) -> bool:
    """Whether each row's elements lie further apart than the rows do."""
    if not x.node or not isinstance(x.op, View) or not rank:
        return False
    steps = [abs(step) for step in x.op.flat(x.node.operands[0].shape).steps]
    return 0 < steps[rank - 1] < min(filter(None, steps[rank:]), default=0)


class _Finder:
    """A value's level counts the times that rows have met on the way to it.

    Row-wise nodes of one level cannot depend on each other through any other node.
    """

    def __init__(self, graph: Graph, rows: Shape) -> None:
        self.graph, self.rows = graph, rows
        self.ops = {node: op for node in graph.nodes if (op := _row(node, rows))}
        self.levels: dict[Node, int] = {}
        for node in graph.nodes:
            mapped = _mapped(node) if node in self.ops else [False] * len(node.operands)
            below = (
                self.levels[x.node] + (x.node in self.ops and not is_mapped)
                for x, is_mapped in zip(node.operands, mapped, strict=True)
                if x.node and x.node in self.levels
            )
            self.levels[node] = max(below, default=0)
        self._sink()

    def _sink(self) -> None:
        """Work that follows no anchor is put off until its first reader's level, to fuse there."""
        anchored = dependents(
            (x for node in self.ops if not isinstance(node.op, Fusible) for x in node.results),
            self.graph.outputs,
        )
        latest = {x.node: 0 for x in (*self.graph.outputs, *anchored)}
        for node in reversed(self.graph.nodes):
            if node in self.ops and isinstance(node.op, Fusible):
                self.levels[node] = max(self.levels[node], latest[node])
            mapped = _mapped(node) if node in self.ops else [False] * len(node.operands)
            for x, is_mapped in zip(node.operands, mapped, strict=True):
                level = self.levels[node] if is_mapped else 0
                latest[x.node] = min(latest.get(x.node, level), level)

    def fused(self, machine: Machine) -> Graph:
        chosen = {}
        for level in {self.levels[node] for node in self.ops}:
            region = self._region(level)
            if region.outputs and (each := region.as_each(machine)):
                chosen[level] = region.outputs, *each
        if not chosen:
            return self.graph
        copies = {x: x for x in self.graph.inputs}
        # Each region comes after the other nodes of its level. What it leaves unused is dropped.
        for node in copying(
            sorted(self.graph.nodes, key=lambda n: (self.levels[n], n in self.ops))
        ):
            if node in self.ops and self.levels[node] in chosen:
                outputs, op, operands = chosen.pop(self.levels[node])
                # Any operands that are new views are made again.
                given = remade(nodes_behind(operands, copies), copies, operands)
                copies |= zip(outputs, op.apply(*given), strict=True)
            remade([node], copies, ())
        return Graph(self.graph.inputs, tuple(copies[x] for x in self.graph.outputs))

    def _region(self, level: int) -> _Region:
        """Views, and work that follows no anchor, are left for readers outside to fuse."""
        nodes = dict.fromkeys(node for node in self.ops if self.levels[node] == level)
        anchored: set[Node | None] = set()
        for node in nodes:
            if not isinstance(node.op, Fusible) or anchored & {x.node for x in node.operands}:
                anchored.add(node)
        final = set(self.graph.outputs)
        needed = final | {
            x for node in self.graph.nodes if node not in nodes for x in node.operands
        }
        outputs: list[Value] = []
        for node in reversed(nodes):
            for value in (x for x in node.results if x in needed):
                if value in final or (node in anchored and not isinstance(node.op, Rearrangement)):
                    outputs.append(value)
                else:
                    needed.update(node.operands)
        outside = {x for node in nodes for x in node.operands if x.node not in nodes}
        live = nodes_behind(outputs, outside)
        return _Region(self.rows, {node: self.ops[node] for node in live}, outputs)
