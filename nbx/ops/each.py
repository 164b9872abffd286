"""A whole graph run for each row of its operands, as one kernel. Only the compiler makes these."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from nbx.ir.graph import Graph, Shape, Type, Value
from nbx.ops.base import Primitive


class Grain(Enum):
    """What works on one row."""

    LANE = "a vector lane, or a GPU thread"
    CORE = "a CPU thread, or a GPU block"


@dataclass(frozen=True)
class Each(Primitive):
    """The results, and the operands that are `mapped`, have `rows` as extra leading axes."""

    body: Graph = field(compare=False)
    text: str
    rows: Shape
    mapped: tuple[bool, ...]
    grain: Grain

    def __str__(self) -> str:
        return f"each{list(self.rows)}\n{self.text}"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type((*self.rows, *x.shape), x.dtype) for x in self.body.outputs]
