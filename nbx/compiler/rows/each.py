"""A whole graph run for each row of its operands, as one kernel. Only the compiler makes these."""

from collections.abc import Sequence
from dataclasses import field
from enum import Enum
from itertools import zip_longest

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Graph, Node, Shape, Type, Value
from nbx.ops.base import Primitive
from nbx.ops.control import Loop
from nbx.ops.views import Rearrangement

OutputMap = tuple[Rearrangement, ...]
"""The moves that a result makes on its way to memory."""


class Granularity(Enum):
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
    granularity: Granularity
    output_maps: tuple[OutputMap, ...] = ()

    takes_epilogue = False

    def rereads(self, node: Node, operand: int) -> tuple[int, bool]:
        return 2 * node.operands[operand].size, False

    def __str__(self) -> str:
        return f"each{list(self.rows)}\n{self.text}"

    def infer(self, *operands: Value) -> Sequence[Type]:
        pairs = zip_longest(self.body.outputs, self.output_maps)
        return [Type(by[-1].shape if by else (*self.rows, *x.shape), x.dtype) for x, by in pairs]


class OneKernel(Loop):
    """A loop that one CPU thread or GPU block runs, on state that stays where it lies in memory."""


class ParallelLoop(OneKernel):
    """One whose steps touch their own parts of the state, and are shared out.

    Its last operand says how many of its `steps` are taken.
    """
