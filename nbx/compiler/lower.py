"""Turns each fused group into kernels, by handing its sources and its sink to a schedule."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nbx.compiler.evaluate import Evaluator, call
from nbx.compiler.fusion import Group
from nbx.ir.builder import Builder
from nbx.ir.graph import Node, Value
from nbx.ir.index import Point
from nbx.ir.loops import Kernel
from nbx.ir.scalar.elements import Element
from nbx.kernels import conv, matmul, reduce, scan
from nbx.kernels.folds import Folding, State
from nbx.kernels.memory import Array
from nbx.kernels.sweep import pointwise
from nbx.ops.products import Contract, Conv
from nbx.ops.reductions import Fold, Reduce, Scan
from nbx.ops.views import Rearrangement
from nbx.targets.base import Machine


def lower(machine: Machine, group: Group, arrays: dict[Value, Array]) -> list[Kernel]:
    """`arrays` has every value that the group reads or writes."""
    return _Lowering(machine, group, arrays, {x: arrays[x] for x in group.reads}).kernels()


@dataclass(frozen=True)
class _Lowering:
    machine: Machine
    group: Group
    arrays: dict[Value, Array]
    reads: dict[Value, Array]

    def kernels(self) -> list[Kernel]:
        node, evaluator = self.group.anchor, Evaluator(self.reads)
        if node is None:
            assert self.group.value
            shape, cost = self.group.value.shape, self.group.cost
            return [
                pointwise(
                    "map", self.machine, shape, lambda b, at: self.write(b, evaluator, at), cost
                )
            ]
        match node.op:
            case Contract():
                lhs, rhs = map(evaluator.source, node.operands)
                return matmul.schedule(self.machine, node.op, lhs, rhs, self.sink)
            case Conv():
                x, w = map(evaluator.source, node.operands)
                return conv.schedule(self.machine, node.op, x, w, self.sink)
            case Reduce():
                return reduce.schedule(self.machine, self.folding(node, node.op, evaluator))
        assert isinstance(node.op, Scan)
        return scan.schedule(self.machine, self.folding(node, node.op, evaluator))

    def write(self, b: Builder, evaluator: Evaluator, at: Point) -> None:
        value, destination, region = self.group.value, self.group.destination, self.group.region
        assert value and destination
        element = evaluator.read(b, value, at)
        self.arrays[destination].store(
            b, region.source(at, destination.shape) if region else at, element
        )

    def sink(self, b: Builder, at: Point, elements: Sequence[Element]) -> None:
        group = self.group
        assert group.anchor
        results = dict(zip(group.anchor.results, elements, strict=True))
        for value in group.kept:
            self.arrays[value].store(b, at, results[value])
        if group.value:
            for move in reversed(group.path):
                assert isinstance(move.op, Rearrangement)
                at = move.op.destination(at, move.shape)
            self.write(b, Evaluator(self.reads, results), at)

    def folding(self, node: Node, op: Fold, evaluator: Evaluator) -> Folding:
        seeds = op.width if isinstance(op, Reduce) and op.seeded else 0
        arrays, rest = node.operands[: op.width], node.operands[op.width :]
        initial, captured = rest[:seeds], rest[seeds:]

        def combine(b: Builder, at: Point, x: State, y: State) -> State:
            return call(b, op.body, [*x, *y, *(evaluator.read(b, value, at) for value in captured)])

        def seeded_sink(b: Builder, at: Point, state: State) -> None:
            self.sink(b, at, combine(b, at, [evaluator.read(b, x, at) for x in initial], state))

        rank = op.rank if isinstance(op, Reduce) else 1
        problem = Folding([evaluator.source(x) for x in arrays], rank, combine, self.sink)
        return replace(problem, sink=seeded_sink) if initial else problem
