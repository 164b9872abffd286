"""Emits the code for one element of a value, through all the work that is fused into it."""

from collections.abc import Mapping, Sequence
from functools import partial

from nbx.ir.builder import Builder
from nbx.ir.expr import postorder
from nbx.ir.graph import Graph, Node, Op, Value, nodes_behind
from nbx.ir.index import Mask, Point
from nbx.ir.scalar.elements import Element
from nbx.kernels.common.sources import Computed, Source
from nbx.ops.base import Fusible


class Evaluator:
    """`stored` values are loaded. `given` ones are already in registers, at whatever position.

    `substitutes` take the place of some nodes' own ops.
    """

    def __init__(
        self,
        stored: Mapping[Value, Source],
        given: Mapping[Value, Element] | None = None,
        substitutes: Mapping[Node, Op] | None = None,
    ) -> None:
        self.stored, self.given, self.substitutes = stored, given or {}, substitutes or {}

    def __contains__(self, value: object) -> bool:
        return value in self.stored or value in self.given

    def source(self, value: Value) -> Source:
        nodes = nodes_behind([value], self)
        cost = sum(node.op.cost for node in nodes if isinstance(node.op, Fusible))
        return Computed(
            value.shape, value.dtype, cost, lambda b, at, mask: self.read(b, value, at, mask)
        )

    def read(self, b: Builder, root: Value, at: Point, mask: Mask = ()) -> Element:
        """Only a change of position recurses, so a chain of maps may be of any length."""
        known: dict[Value, Element] = b.once((self, at, mask), dict)
        for value in postorder(root, known, self._alongside):
            known[value] = self._element(b, value, at, mask)
        return known[root]

    def _alongside(self, value: Value) -> list[Value]:
        if value in self:
            return []
        assert value.node and isinstance(value.op, Fusible)
        return [x for n, x in enumerate(value.node.operands) if value.op.keeps_position(n)]

    def _element(self, b: Builder, value: Value, at: Point, mask: Mask) -> Element:
        if value in self.given:
            return self.given[value]
        if value in self.stored:
            return self.stored[value].load(b, at, mask)
        assert value.node
        op = self.substitutes.get(value.node, value.op)
        assert isinstance(op, Fusible)
        return op.element(value.node, b, partial(self.read, b), at, mask)


def call(b: Builder, body: Graph, arguments: Sequence[Element]) -> list[Element]:
    """Inline a graph of scalars."""
    evaluator = Evaluator({}, dict(zip(body.inputs, arguments, strict=True)))
    return [evaluator.read(b, output, ()) for output in body.outputs]
