"""Turns a fused group into kernels, by handing its sources and its sink to a schedule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from nbx.compiler.evaluate import Evaluator, call
from nbx.compiler.fusion import Group
from nbx.compiler.sort_passes import Merge, Network
from nbx.ir.builder import Builder
from nbx.ir.graph import Node, Op, Value
from nbx.ir.index import Point
from nbx.ir.loops import Kernel
from nbx.ir.scalar import table
from nbx.ir.scalar.elements import Element, cast
from nbx.kernels import conv, matmul, merge, network, reduce, scan, scatter
from nbx.kernels.access import Body
from nbx.kernels.folds import Folding, State
from nbx.kernels.gpu.team import GpuTeam
from nbx.kernels.memory import Place
from nbx.kernels.sweep import pointwise
from nbx.kernels.team import Team
from nbx.ops.indexed import picked
from nbx.ops.products import Contract, Conv
from nbx.ops.reductions import Fold, Reduce, Scan
from nbx.ops.views import Rearrangement, Reshape
from nbx.targets.base import Cpu, Machine


@dataclass(frozen=True)
class Lowering:
    """`places` has every value that the group reads or writes."""

    group: Group
    places: Mapping[Value, Place]
    substitutes: Mapping[Node, Op] = field(default_factory=dict)

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator({x: self.places[x] for x in self.group.reads}, None, self.substitutes)

    def kernels(self, machine: Machine | Team | GpuTeam) -> list[Kernel]:
        node = self.group.anchor
        if node is None:
            return [self._pointwise(machine)]
        if isinstance(machine, Team | GpuTeam):
            return [self._for_team(machine, node)]
        sources = map(self.evaluator.source, node.operands)
        match node.op:
            case Contract():
                return matmul.schedule(machine, node.op, next(sources), next(sources), self._sink)
            case Conv():
                return conv.schedule(machine, node.op, next(sources), next(sources), self._sink)
            case Network() if isinstance(machine, Cpu):
                return network.schedule(machine, list(sources), self._sink)
            case Merge(shortest):
                return merge.schedule(machine, shortest, next(sources), list(sources), self._sink)
            case Scan():
                return scan.schedule(machine, self._folding(node), node.op.associative)
        return reduce.schedule(machine, self._folding(node))

    def _for_team(self, team: Team | GpuTeam, node: Node) -> Kernel:
        if isinstance(node.op, Contract):
            lhs, rhs = map(self.evaluator.source, node.operands)
            return team.matmul(lhs, rhs, self._sink)
        if isinstance(node.op, Scan):
            return team.scan(self._folding(node), node.op.associative)
        return team.reduce(self._folding(node))

    def _pointwise(self, machine: Machine | Team | GpuTeam) -> Kernel:
        group = self.group
        assert group.value
        shape, cost, name = group.value.shape, group.cost, "scatter" if group.indices else "map"
        body: Body = lambda b, at: self._write(b, self.evaluator, at)  # noqa: E731
        if group.update and group.indices and not group.update.distinct:
            first = group.update.batch_rank
            rest = len(group.update.region.shape) - first - len(group.indices)
            shape, body = scatter.in_order(shape, range(first, len(shape) - rest), body)
            cost = (cost + 8) * group.value.size // math.prod(shape)
        if isinstance(machine, Team | GpuTeam):
            return machine.pointwise(shape, body, cost)
        return pointwise(name, machine, shape, body, cost)

    def _write(self, b: Builder, evaluator: Evaluator, at: Point) -> None:
        group, op = self.group, self.group.update
        assert group.value and group.destination
        element, place = evaluator.read(b, group.value, at), self.places[group.destination]
        if op:
            if group.indices:
                indices = [evaluator.read(b, index, at) for index in group.indices]
                at = picked(b, op.region.shape, op.batch_rank, indices, at)
            at = Reshape(op.base).source(op.region.source(at, op.base), place.shape)
            if op.combine:
                name, _, alone = op.combine.partition(" ")
                dtype = group.value.dtype
                operands = [cast(place.load(b, at), dtype), *[element] * (not alone)]
                element = cast(table.evaluate(name, operands, dtype, dtype), place.dtype)
        place.store(b, at, element)

    def _sink(self, b: Builder, at: Point, elements: Sequence[Element]) -> None:
        group = self.group
        assert group.anchor
        results = dict(zip(group.anchor.results, elements, strict=True))
        for value in group.kept:
            self.places[value].store(b, at, results[value])
        if group.value:
            for move in reversed(group.path):
                assert isinstance(move.op, Rearrangement)
                at = move.op.destination(at, move.shape)
            self._write(b, Evaluator(self.evaluator.stored, results, self.substitutes), at)

    def _folding(self, node: Node) -> Folding:
        op, read = node.op, self.evaluator.read
        assert isinstance(op, Fold)
        seeds = op.width if isinstance(op, Reduce) and op.seeded else 0
        arrays, rest = node.operands[: op.width], node.operands[op.width :]
        initial, captured = rest[:seeds], rest[seeds:]

        def combine(b: Builder, at: Point, x: State, y: State) -> State:
            return call(b, op.body, [*x, *y, *(read(b, value, at) for value in captured)])

        def seeded_sink(b: Builder, at: Point, state: State) -> None:
            self._sink(b, at, combine(b, at, [read(b, x, at) for x in initial], state))

        rank = op.rank if isinstance(op, Reduce) else 1
        problem = Folding([self.evaluator.source(x) for x in arrays], rank, combine, self._sink)
        return replace(problem, sink=seeded_sink) if initial else problem
