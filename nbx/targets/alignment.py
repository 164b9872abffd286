"""Which of a GPU thread's accesses can be made as one, since the hardware needs them aligned."""

import math
from collections.abc import Iterator, Sequence

from nbx.ir import loops
from nbx.ir.expr import Expr
from nbx.ir.index import Index
from nbx.ir.loops import Buffer, Statement
from nbx.targets.instructions import WIDEST


def aligned_run(buffer: Buffer, first: Index, count: int) -> int:
    """How many of `count` adjacent elements from `first` can be moved at a time."""
    if buffer.private:
        return 1
    return math.gcd(WIDEST // buffer.dtype.itemsize, count, first.const, *first.terms.values())


def access_run(buffer: Buffer, address: Index) -> int:
    """How many lanes of an access are moved at a time."""
    lane = address.lane
    if lane is None or address.stride(lane) != 1:
        return 1
    return aligned_run(buffer, address.without(lane), lane.extent)


def adjacent(body: Sequence[Statement]) -> Iterator[list[Statement]]:
    """The statements, in groups that each load or store adjacent scalars, or have one member."""
    group: list[Statement] = []
    for statement in body:
        if group and not _continues(group, statement):
            yield group
            group = []
        group.append(statement)
    if group:
        yield group


def _continues(group: Sequence[Statement], new: Statement) -> bool:
    first = group[0]
    if not isinstance(first, loops.Load | loops.Store) or not isinstance(new, type(first)):
        return False
    return (
        new.buffer is first.buffer
        and not first.address.lane
        and new.address == first.address + len(group)
        and len(group) < aligned_run(first.buffer, first.address, WIDEST)
        and same(getattr(first, "mask", None), getattr(new, "mask", None))
    )


def same(x: Expr | None, y: Expr | None) -> bool:
    """Whether two small expressions are built alike from the same registers."""
    if x is y or x is None or y is None:
        return x is y
    alike = (x.op, x.dtype, x.lanes, x.detail) == (y.op, y.dtype, y.lanes, y.detail)
    return alike and x.op != "register" and all(map(same, x.args, y.args))
