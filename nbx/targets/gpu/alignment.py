"""Which of a GPU thread's accesses can be made as one, since the hardware needs them aligned."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from nbx.ir import loops
from nbx.ir.expr import Expr
from nbx.ir.index import Index
from nbx.ir.loops import Buffer, Statement
from nbx.targets.gpu.instructions import WIDEST

_Access = loops.Load | loops.Store


def aligned_run(buffer: Buffer, first: Index, count: int) -> int:
    """How many of `count` adjacent elements from `first` can be moved at a time."""
    if buffer.private:
        return 1
    return math.gcd(WIDEST // buffer.dtype.itemsize, count, first.const, *first.terms.values())


def access_run(buffer: Buffer, address: Index) -> int:
    """How many lanes of an access are moved at a time."""
    first = address.first if address.lane else None
    return 1 if first is None else aligned_run(buffer, first, address.lanes)


def adjacent(body: Sequence[Statement]) -> Iterator[list[Statement]]:
    """The statements, in groups that each load or store adjacent scalars, or have one member."""
    group: list[Statement] = []
    for statement in itertools.chain.from_iterable(map(_gathered, _windows(body))):
        if group and not _continues(group, statement):
            yield group
            group = []
        group.append(statement)
    if group:
        yield group


def _windows(body: Sequence[Statement]) -> Iterator[list[Statement]]:
    """Stretches within which the accesses to global memory can take any order."""
    window: list[Statement] = []
    latest: dict[Buffer, _Access] = {}
    for s in body:
        if not isinstance(s, _Access | loops.Get | loops.Set):
            yield window
            yield [s]
            window, latest = [], {}
            continue
        if isinstance(s, _Access) and _is_global(s):
            # A window's accesses are all of one kind, so any speaks for those to other buffers.
            if latest and not _commutes(s, latest.get(s.buffer) or next(iter(latest.values()))):
                yield window
                window, latest = [], {}
            latest[s.buffer] = s
        window.append(s)
    yield window


def _commutes(x: _Access, y: _Access) -> bool:
    """Stores to the very same place count too, since they are never put out of order."""
    if isinstance(x, loops.Store) and isinstance(y, loops.Store) and x.buffer is y.buffer:
        return not x.address.lane and x.address.terms == y.address.terms
    return type(x) is type(y)


def _is_global(access: _Access) -> bool:
    return not access.buffer.local and not access.buffer.private


def _gathered(window: Sequence[Statement]) -> list[Statement]:
    """Scalars that one access could move go together: loads at the first, stores at the last."""
    pieces: dict[object, list[_Access]] = {}
    keys = [_piece(s) for s in window]
    for key, s in zip(keys, window, strict=True):
        if key and isinstance(s, _Access):
            pieces.setdefault(key, []).append(s)
    ordered: list[Statement] = []
    for key, s in zip(keys, window, strict=True):
        if not key:
            ordered.append(s)
        elif s is pieces[key][0 if isinstance(s, loops.Load) else -1]:
            ordered += _in_passes(pieces[key])
    return ordered


def _in_passes(accesses: Sequence[_Access]) -> list[_Access]:
    """By address, and then by address again for any that are repeated."""
    counts = defaultdict[int, Iterator[int]](itertools.count)
    return sorted(accesses, key=lambda x: (next(counts[x.address.const]), x.address.const))


def _piece(s: Statement) -> tuple[Buffer, Index] | None:
    """The start of the widest aligned access that would hold a plain global scalar."""
    if not isinstance(s, _Access) or not _is_global(s) or s.address.lane:
        return None
    if isinstance(s, loops.Load) and s.mask is not None:
        return None
    run = aligned_run(s.buffer, s.address - s.address.const, WIDEST)
    return s.buffer, s.address - s.address.const % run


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
