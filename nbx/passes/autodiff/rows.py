"""Marks work on the independent rows of a batch, so that an unused row gives no slope.

No mask could follow a cotangent through the loops of a factorisation. So one mark is put on what
goes into such work, and another on what comes out. No mark reaches the compiler.
"""

from collections.abc import Sequence
from dataclasses import replace

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Node, Type, Value
from nbx.ops import reductions, views
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.elementwise import apply, full, scalar_constant
from nbx.passes.autodiff.usage import WHOLE, Use, without_stray_nans


@dataclass(frozen=True)
class Rows(Primitive):
    """Passes on its first operand. On the first `rank` axes, each of its rows comes from just that
    row of the others, which are marked too and have no other use."""

    rank: int

    def __str__(self) -> str:
        return f"rows[{self.rank}]"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [operands[0].type]

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        if not mapped[0]:
            return (views.take(operands[0], 0, 0),)
        return replace(self, rank=self.rank + 1).apply(*operands)

    def varies(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        return active[:1]

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return tangents[:1]


class UsedRows:
    """For one reverse pass: which rows of each marked value have a part in the result."""

    def __init__(self) -> None:
        self._used: dict[Value, Value] = {}

    def passed(self, op: Rows, node: Node, cotangent: Value, use: Use) -> Value:
        """The cotangent of a mark's first operand."""
        for x in node.operands[1:]:
            used = _rows_in(cotangent, use, op.rank)
            self._used[x] = apply("logical_or", self._used[x], used) if x in self._used else used
        rows = self._used.pop(node.results[0], None)
        if not rows or scalar_constant(rows):
            return cotangent
        spread = views.place(rows, cotangent.shape, range(rows.ndim))
        return without_stray_nans(cotangent, spread)


def _rows_in(cotangent: Value, use: Use, rank: int) -> Value:
    if use == WHOLE:
        return full(cotangent.shape[:rank], True, bool)
    if (mask := use.elements(cotangent)).ndim == rank:
        return mask
    either = reductions.binary_reducer("logical_or", mask.dtype)
    return reductions.reduce(either, [mask], range(rank, mask.ndim))[0]
