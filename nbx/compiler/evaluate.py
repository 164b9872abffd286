"""Emits the code for one element of a value, through all the work that is fused into it."""

from collections.abc import Mapping, Sequence
from functools import partial

from nbx.ir.builder import Builder
from nbx.ir.graph import Graph, Value, nodes_behind
from nbx.ir.index import Mask, Point
from nbx.ir.scalar.elements import Element
from nbx.kernels.memory import Array, Computed, Source
from nbx.ops.base import Fusible
from nbx.ops.elementwise import Map


class Evaluator:
    """`stored` values are loaded. `given` ones are already in registers, at whatever position."""

    def __init__(
        self, stored: Mapping[Value, Array], given: Mapping[Value, Element] | None = None
    ) -> None:
        self.stored, self.given = stored, given or {}

    def __contains__(self, value: object) -> bool:
        return value in self.stored or value in self.given

    def source(self, value: Value) -> Source:
        nodes = nodes_behind([value], self)
        cost = sum(node.op.cost for node in nodes if isinstance(node.op, Fusible))
        return Computed(
            value.shape, value.dtype, cost, lambda b, at, mask: self.read(b, value, at, mask)
        )

    def read(self, b: Builder, value: Value, at: Point, mask: Mask = ()) -> Element:
        return b.once((self, value, at, mask), lambda: self._maps(b, value, at, mask))

    def _maps(self, b: Builder, root: Value, at: Point, mask: Mask) -> Element:
        """Maps share a position, so a chain of them needs no recursion, however long it is."""
        known: dict[Value, Element] = {}
        stack = [root]
        while stack:
            value = stack[-1]
            if value in known:
                stack.pop()
            elif value in self or not isinstance(value.op, Map):
                leaf = partial(self._leaf, b, value, at, mask)
                known[value] = leaf() if value is root else self.read(b, value, at, mask)
            elif value.node and (pending := [x for x in value.node.operands if x not in known]):
                stack.extend(reversed(pending))
            elif value.node:
                known[value] = value.op.element(value.node, b, lambda x, *_: known[x], at, mask)
        return known[root]

    def _leaf(self, b: Builder, value: Value, at: Point, mask: Mask) -> Element:
        if value in self.given:
            return self.given[value]
        if value in self.stored:
            return self.stored[value].load(b, at, mask)
        assert value.node and isinstance(value.op, Fusible)
        return value.op.element(value.node, b, partial(self.read, b), at, mask)


def call(b: Builder, body: Graph, arguments: Sequence[Element]) -> list[Element]:
    """Inline a graph of scalars."""
    evaluator = Evaluator({}, dict(zip(body.inputs, arguments, strict=True)))
    return [evaluator.read(b, output, ()) for output in body.outputs]
