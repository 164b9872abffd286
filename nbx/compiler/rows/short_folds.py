"""Writes out a reduction of a few terms, so that it fuses into its reader as a map would."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.graph import Graph, Node, Op, Type, Value, make
from nbx.ir.index import Index, Mask, Point
from nbx.ir.scalar.elements import Element
from nbx.kernels.common.evaluate import call
from nbx.ops.base import Fusible, Read
from nbx.ops.reductions import Reduce

_MOST_TERMS = 16


@dataclass(frozen=True)
class _WrittenOut(Fusible):
    """Takes the operands of a `fold` of one array."""

    fold: Reduce
    terms: int

    def __str__(self) -> str:
        return f"unrolled {self.fold}"

    @property
    def cost(self) -> int:
        return 4 * self.terms

    def infer(self, *operands: Value) -> Sequence[Type]:
        return self.fold.infer(*operands)

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        array, *others = node.operands
        points = itertools.product(*(map(Index, range(n)) for n in array.shape[len(at) :]))
        terms = [read(array, (*at, *point), mask) for point in points]
        rest = [read(x, at, mask) for x in others]
        seed, captured = rest[: self.fold.seeded], rest[self.fold.seeded :]
        return reduce(lambda x, y: call(b, self.fold.body, [x, y, *captured])[0], seed + terms)


def written_out(graph: Graph) -> Graph:
    def remake(op: Op, operands: list[Value]) -> Sequence[Value]:
        if isinstance(op, Reduce) and op.width == 1:
            terms = math.prod(operands[0].shape[operands[0].ndim - op.rank :])
            op = _WrittenOut(op, terms) if terms <= _MOST_TERMS else op
        return make(op, operands)

    return Graph(graph.inputs, graph.inline(graph.inputs, remake))
