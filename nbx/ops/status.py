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

_DTYPE_LIMITS = {np.iinfo(dtype).max for dtype in (np.int8, np.int16, np.int32)}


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


def _is_ok(status: Expr) -> bool:
    return status.op == "const" and status.detail == OK


def _is_one_check(status: Expr) -> bool:
    return status.op == "select" and _is_ok(status.args[2])


def _may_have_failed(status: Expr) -> Expr:
    """A cheap test to branch on, which may also hold where all has passed."""
    if status.op == "unlikely":
        test, _, usual = status.args
        return test if _is_ok(usual) else test | _may_have_failed(usual)
    if not _is_one_check(status):
        return status.ne(int(OK))
    failed = status.args[0]
    return failed.args[0] if failed.op == "and" else _as_index_test(failed)


def _as_index_test(failed: Expr) -> Expr:
    """For `x < -n or n - 1 < x`, the test that clamping makes too: an index is seldom negative."""
    if failed.lanes > 1 or failed.op != "or" or any(x.op != "lt" for x in failed.args):
        return failed
    (x, low), (high, y) = (test.args for test in failed.args)
    is_range = x is y and x.dtype == np.int64 and low.op == high.op == "const"
    if not is_range or low.detail != -high.detail - 1 or high.detail in _DTYPE_LIMITS:
        return failed
    return x.view(np.uint64) >= int(high.detail) + 1


class Passed(_OfStatuses):
    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type(operands[0].shape, BOOL)]

    def of(self, *statuses: Expr) -> Expr:
        return statuses[0].eq(int(OK))
