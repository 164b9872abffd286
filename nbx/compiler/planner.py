"""From a graph to a plan: which kernels run, in what order, and on which buffers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from nbx.compiler import double_buffering
from nbx.compiler.families import Family, Member, families
from nbx.compiler.fusion import Group
from nbx.compiler.lower import Lowering
from nbx.compiler.placement import Placement, place
from nbx.compiler.rows import discovery, output_maps, row_kernel
from nbx.compiler.rows.each import Each, OneKernel
from nbx.ir.graph import Graph, Node, Value, nodes_behind, remade
from nbx.ir.loops import Buffer, Kernel
from nbx.ir.plan import Call, HostStep, Jump, Plan, Step
from nbx.kernels import native_calls
from nbx.kernels.common.sources import Array
from nbx.ops.control import Loop
from nbx.ops.host_calls import HostCall
from nbx.ops.native_calls import NativeCall
from nbx.passes import effects
from nbx.passes.loop_forms import KnownWhile
from nbx.targets.base import Cpu, Machine


def plan(graph: Graph, machine: Machine, writes: Mapping[int, int], guard: int | None) -> Plan:
    """`writes` maps outputs to the inputs that they overwrite. The plan's outputs are the others.

    If the output numbered `guard` is false, no input is overwritten and the rest are not computed.
    """
    effects.check_derivatives(graph)
    if any(isinstance(node.op, Loop) for node in graph.nodes):
        from nbx.compiler.loops.optimiser import optimised  # It is slow to load.

        graph, _ = optimised(graph, machine)
    undone: list[int] = []
    if guard is not None:
        from nbx.compiler.loops.undo import undoable

        graph, undone = undoable(graph, writes, guard)
    graph = output_maps.redirected(discovery.prepare(graph, machine))
    flag = None
    if guard is not None and writes:
        graph = _checked_first(graph, graph.outputs[guard], [graph.outputs[n] for n in undone])
        flag = graph.outputs[guard]
    placement = place(graph, writes, flag, unguarded=[graph.inputs[writes[n]] for n in undone])
    planner = _Planner(machine, placement, {})
    steps = planner.steps()
    before, after = (
        [step for each in part for step in each]
        for part in (steps[: placement.guarded], steps[placement.guarded :])
    )
    if guard is not None and flag and after:
        before.append(Jump(1 + len(after), unless=planner.buffer(placement.results[guard])))
    outputs = [x for n, x in enumerate(placement.results) if n not in writes]
    return Plan(
        before + after, *([planner.buffer(x) for x in xs] for xs in (graph.inputs, outputs))
    )


def _checked_first(graph: Graph, guard: Value, undone: Sequence[Value]) -> Graph:
    """A write that comes after the checks can go straight to the caller's array."""
    early = set(nodes_behind([guard, *undone], set(graph.inputs)))
    nodes = sorted(graph.nodes, key=lambda node: node not in early)
    return Graph(graph.inputs, remade(nodes, {x: x for x in graph.inputs}, graph.outputs))


class _Planner:
    def __init__(
        self, machine: Machine, placement: Placement, buffers: dict[Value, Buffer]
    ) -> None:
        self.machine, self.placement, self.buffers = machine, placement, buffers
        self.kernels: dict[Family, list[Kernel]] = {}

    def buffer(self, value: Value) -> Buffer:
        home = self.placement.homes.get(value, value)
        if home not in self.buffers:
            self.buffers[home] = Array.new(*home.type).buffer
        return self.buffers[home]

    def steps(self) -> list[Sequence[Step]]:
        """For each group."""
        groups = self.placement.groups
        exits = {g: [step] for g in groups if (step := self.host_step(g))}
        members = {
            g: Member(g, self.placement.homes) for g in groups if not (_loop_of(g) or g in exits)
        }
        found = families(list(members.values()))
        return [
            self.loop(g, *loop)
            if (loop := _loop_of(g))
            else exits.get(g) or self.calls(members[g], found[members[g]])
            for g in groups
        ]

    def host_step(self, group: Group) -> Step | None:
        if not (node := group.anchor) or not isinstance(node.op, HostCall):
            return None
        if isinstance(node.op, NativeCall):
            own = {n: node.results[result] for n, result in node.op.overwrites.items()}
            values = [own.get(n, x) for n, x in enumerate(node.operands)], node.results
            arrays = ([Array(*x.type, self.buffer(x)) for x in side] for side in values)
            kernel = native_calls.whole_arrays(node.op, *arrays)
            return Call(kernel, tuple(kernel.parameters), (), group)
        sides = (
            tuple((self.buffer(x), x.type) for x in xs) for xs in (node.operands, node.results)
        )
        return HostStep(node.op.run, next(sides), next(sides), group)

    def calls(self, member: Member, family: Family) -> list[Call]:
        if family not in self.kernels:
            arguments = tuple(family.variables)
            lowered = self.lower(family)  # A kernel may be in it many times.
            given = {kernel: replace(kernel, arguments=arguments) for kernel in lowered}
            self.kernels[family] = [given[kernel] for kernel in lowered]
        pairs = zip(family.homes, member.homes, strict=True)
        own = {self.buffer(model): self.buffer(home) for model, home in pairs}
        numbers = family.arguments[member]
        return [
            Call(kernel, tuple(own.get(x, x) for x in kernel.parameters), numbers, member.group)
            for kernel in self.kernels[family]
        ]

    def lower(self, family: Family) -> list[Kernel]:
        group, node = family.group, family.group.anchor
        places = {x: Array(*x.type, self.buffer(x)) for x in (*group.reads, *group.writes)}
        lowering = Lowering(group, places, family.substitutes)
        if not node or not isinstance(node.op, Each):
            return lowering.kernels(self.machine)
        operands = list(map(lowering.evaluator.source, node.operands))
        results = [places.get(x) or Array.new(*x.type) for x in node.results]
        return [
            row_kernel.lower(self.machine, node.op, operands, output_maps.places(node.op, results))
        ]

    def loop(self, group: Group, node: Node, op: Loop) -> list[Step]:
        """The body's inputs are the loop's own buffers, and it overwrites the state."""
        if isinstance(op, OneKernel):
            sides = node.operands[op.carried :], node.results
            arrays = ([Array(*x.type, self.buffer(x)) for x in side] for side in sides)
            kernel = row_kernel.lower_loop(self.machine, node, op, *arrays)
            return [Call(kernel, tuple(kernel.parameters), (), group)]
        outer = (*node.results, *node.operands[op.carried :])
        buffers = dict(zip(op.body.inputs[1:], map(self.buffer, outer), strict=True))
        placement = place(op.body, {n: n + 1 for n in range(op.carried)})
        inner, running = _Planner(self.machine, placement, buffers), self.buffer(node.results[0])
        steps = dict(zip(placement.groups, inner.steps(), strict=True))
        # On a GPU, the host would have to wait for the test between the two steps.
        may_alternate = op.steps is None and isinstance(self.machine, Cpu)
        pairs = double_buffering.exchanges(placement, inner.buffer) if may_alternate else {}
        copies = [step for group in pairs for step in steps.pop(group)]
        body = list(chain(*steps.values()))
        if pairs:
            return double_buffering.alternating(running, body, copies, [*pairs.values()])
        if op.steps is None:
            body.append(Jump(-len(body) - 1))
        trips = op.trips if isinstance(op, KnownWhile) else None
        return [Jump(len(body) + 1, running, trips), *body]


def _loop_of(group: Group) -> tuple[Node, Loop] | None:
    node = group.anchor
    return (node, node.op) if node and isinstance(node.op, Loop) else None
