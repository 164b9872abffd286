"""Turns a fused group into kernels, by handing its sources and its sink to a schedule."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import field
from functools import cached_property

from nbx.compiler import margins
from nbx.compiler.fusion import Group
from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.graph import Node, Op, Value
from nbx.ir.index import Point
from nbx.ir.loops import Kernel
from nbx.ir.scalar import table
from nbx.ir.scalar.elements import Element, cast
from nbx.kernels.common import scatter
from nbx.kernels.common.access import Body
from nbx.kernels.common.evaluate import Evaluator
from nbx.kernels.common.lane_team import Team
from nbx.kernels.common.lowering import Worker, lower
from nbx.kernels.common.sources import ABSENT, Place
from nbx.kernels.common.sweep import pointwise
from nbx.kernels.gpu.block_team import GpuTeam
from nbx.ops.indexed import picked
from nbx.ops.views import Rearrangement, Reshape
from nbx.targets.base import Cpu


@dataclass(frozen=True)
class Lowering:
    """`places` has every value that the group reads or writes."""

    group: Group
    places: Mapping[Value, Place]
    substitutes: Mapping[Node, Op] = field(default_factory=dict)

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator({x: self.places[x] for x in self.group.reads}, None, self.substitutes)

    def kernels(self, machine: Worker) -> list[Kernel]:
        node = self.group.anchor
        if node is None:
            return self._pointwise(machine)
        return lower(node.op, machine, list(map(self.evaluator.source, node.operands)), self._sink)

    def _pointwise(self, machine: Worker) -> list[Kernel]:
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
            return [machine.pointwise(shape, body, cost)]
        boxes = margins.boxes(group, body) if isinstance(machine, Cpu) else []
        parts = [pointwise(name, machine, *box, cost, is_exact=True) for box in boxes]
        return parts or [pointwise(name, machine, shape, body, cost)]

    def _write(self, b: Builder, evaluator: Evaluator, at: Point) -> None:
        group, op = self.group, self.group.update
        assert group.value and group.destination
        element, place = evaluator.read(b, group.value, at), self.places[group.destination]
        if op:
            if group.indices:
                indices = [evaluator.read(b, index, at) for index in group.indices]
                at = picked(b, op, op.region.shape, indices, at)
            at = Reshape(op.base).source(op.region.source(at, op.base), place.shape)
            if op.combine:
                name, _, alone = op.combine.partition(" ")
                dtype = group.value.dtype
                old = cast(place.load(b, at), dtype)
                operands = [old] if alone else [old, element]
                element = cast(table.evaluate(name, operands, dtype, dtype), place.dtype)
        place.store(b, at, element)

    def _sink(self, b: Builder, at: Point, elements: Sequence[Element]) -> None:
        group = self.group
        assert group.anchor
        results = dict(zip(group.anchor.results, elements, strict=True))
        for value in group.kept:
            if results[value] is not ABSENT:
                self.places[value].store(b, at, results[value])
        if group.value:
            for move in reversed(group.path):
                assert isinstance(move.op, Rearrangement)
                at = move.op.destination(at, move.shape)
            self._write(b, Evaluator(self.evaluator.stored, results, self.substitutes), at)
