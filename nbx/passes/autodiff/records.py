"""Marks what a loop has kept for its reverse. No mark reaches the compiler."""

from collections.abc import Iterator, Sequence

from nbx.errors import Location
from nbx.internals.lazy import dataclass
from nbx.internals.typing import T
from nbx.ir.graph import Graph, Node, Type, Value
from nbx.ops import views
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.control import Loop


@dataclass(frozen=True)
class Recorded(Primitive):
    """Passes on its first operands, which a second run of a loop has `saved`.

    Then come results of the first run, each followed by its equal from the second. If the mark is
    still there at the end, the second takes the place of the first, and so the loop runs once.
    """

    saved: int
    summary: str

    def __str__(self) -> str:
        return f"recorded[{self.summary}]"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [x.type for x in operands[: self.saved]]

    def pairs(self, items: Sequence[T]) -> Iterator[tuple[T, T]]:
        return zip(items[self.saved :: 2], items[self.saved + 1 :: 2], strict=True)

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        """What the batch shares stays shared."""
        single = [x if m else views.take(x, 0, 0) for x, m in zip(operands, mapped, strict=True)]
        found = single[: self.saved]
        for old, new in self.pairs(range(len(operands))):
            if mapped[old] or not mapped[new]:
                found += single[old], (operands if mapped[old] else single)[new]
        return self.apply(*found)

    def varies(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        return active[: self.saved]

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return tangents[: self.saved]

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        return [*cotangents, *[None] * (len(node.operands) - self.saved)]


def summaries(graph: Graph) -> dict[tuple[Location, str], None]:
    """What reverse mode keeps for each loop and branch, in order."""
    found: dict[tuple[Location, str], None] = {}
    for node in graph.nodes:
        if isinstance(node.op, Loop):
            found |= summaries(node.op.body)
        elif isinstance(node.op, Recorded) and node.origin:
            found[node.origin, node.op.summary] = None
    return found
