"""Factorisations of matrices in double precision, with any number of batch axes.

The derivatives of most are written in the library, in terms of their results.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Graph, Node, Shape, Type, Value
from nbx.ops.base import Primitive

_REAL = np.dtype(np.float64)
# A vector lane, or a GPU thread, holds a matrix of so many elements beside the rest of its row.
_IN_ROW = 64

NEGLIGIBLE = 1e-280
"""A square this small, beside elements of about 1, is near to underflow and counts as zero."""


@dataclass(frozen=True)
class Decompose(Primitive):
    """Of small matrices, each in a vector lane or a thread. An orthogonal factor has `columns`.

    | Kind   | Operand                    | Results                        | Unless no `columns` |
    |--------|----------------------------|--------------------------------|---------------------|
    | "eigh" | Lower triangle             | Rising values                  | Vectors             |
    | "svd"  | No wider than it is tall   | Falling values                 | U and V             |
    | "qr"   | Any                        | R and reflectors, as in LAPACK | Q                   |
    """

    kind: Literal["eigh", "svd", "qr"]
    shape: Shape
    columns: int

    runs_in_row = reads_once = is_sequential = True
    takes_epilogue = False

    def __str__(self) -> str:
        return self.kind

    @property
    def cost(self) -> int:
        return min(self.shape) * (4 if self.kind == "qr" else 40)

    def infer(self, *operands: Value) -> Sequence[Type]:
        ((*batch, m, n), dtype) = operands[0].type
        values, vectors = Type((n,), _REAL), [Type((m, self.columns), dtype)]
        found = {
            "eigh": ([values], vectors),
            "svd": ([values], [*vectors, Type((n, n), dtype)]),
            "qr": ([Type((m, n), dtype), Type((min(m, n),), dtype)], vectors),
        }
        always, optional = found[self.kind]
        each = [*always, *optional] if self.columns else always
        return [Type((*batch, *x.shape), x.dtype) for x in each]

    def row(self, node: Node) -> Primitive | None:
        m, n = self.shape
        return self if node.operands[0].ndim > 2 and m * max(n, self.columns) <= _IN_ROW else None


Routine = Literal["lu", "cholesky", "qr", "lower", "unit_lower"]


@dataclass(frozen=True)
class Blocked(Primitive):
    """A routine for large matrices. `portable` says what it makes of one, with other primitives.

    The last two routines solve with the lower triangle of the first operand.
    """

    routine: Routine
    portable: Graph

    takes_epilogue = False

    def __str__(self) -> str:
        return f"blocked {self.routine}"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type((*operands[0].shape[:-2], *x.shape), x.dtype) for x in self.portable.outputs]

    def positions(self, node: Node) -> int:
        return math.prod(node.operands[-1].shape) * node.operands[0].shape[-1]
