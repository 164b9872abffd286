"""The outcome of checks at run time, which is an ordinary value of the graph.

Once one check has failed, all else is junk. So a pass may take a status for `OK` wherever it only
decides what else is run.
"""

from collections.abc import Sequence

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import BOOL, Expr
from nbx.ir.graph import Node, Type, Value
from nbx.ir.index import Mask, Point
from nbx.ops.base import Fusible, Primitive, Read

OK = np.int32(2**31 - 1)
"""A status is the number of the first check that failed, or this, which is greater."""


@dataclass(frozen=True)
class _OfStatuses(Fusible):
    def __str__(self) -> str:
        return type(self).__name__.lower()

    def keeps_position(self, operand: int) -> bool:
        return True

    def row(self, node: Node) -> Primitive:
        return self

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Expr:
        statuses = (read(x, at, mask) for x in node.operands)
        return self.of(*(x for x in statuses if isinstance(x, Expr)))

    def of(self, *statuses: Expr) -> Expr:
        raise NotImplementedError


class Earlier(_OfStatuses):
    """Of two failures the first counts, since what follows it works on junk."""

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [operands[0].type]

    def of(self, *statuses: Expr) -> Expr:
        first, second = statuses
        if _is_one_check(first):
            first = expr.unlikely(_may_have_failed(first), first, first.args[2])
        either = expr.where(first.eq(int(OK)), second, first)
        return expr.unlikely(_may_have_failed(second), either, first)


def _is_one_check(status: Expr) -> bool:
    return status.op == "select" and status.args[2].op == "const" and status.args[2].detail == OK


def _may_have_failed(status: Expr) -> Expr:
    """Where a check has two conditions, the first will do to branch on."""
    if not _is_one_check(status):
        return status.ne(int(OK))
    failed = status.args[0]
    return failed.args[0] if failed.op == "and" else failed


class Passed(_OfStatuses):
    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type(operands[0].shape, BOOL)]

    def of(self, *statuses: Expr) -> Expr:
        return statuses[0].eq(int(OK))
