"""Finds how a kernel streams through arrays that are too large for the caches.

Such an array is read faster if each line is asked for ahead of time, and written about twice as
fast if whole lines go straight to memory, without being read first.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nbx.internals.lazy import dataclass
from nbx.ir import loops
from nbx.ir.expr import Expr
from nbx.ir.index import Clamp, Index
from nbx.ir.loops import Buffer, For, Kernel, Statement
from nbx.ir.rounding import ceil_div
from nbx.targets.base import CACHE_LINE

# From this size, a result is unlikely to stay in a cache until it is read.
_STREAMED_BYTES = 8 << 20
# Enough to cover the latency of memory at a core's full bandwidth.
_AHEAD_BYTES = 4096
_LARGEST_PIECE_BYTES, _SHORTEST_RUN_BYTES = 16 << 10, 2048
_MOST_STREAMED, _LIGHT_WORK = 4, 12


def is_streamable(buffer: Buffer) -> bool:
    return buffer.nbytes >= _STREAMED_BYTES and not buffer.local


def size_class(buffer: Buffer) -> int:
    """All that a kernel's code needs to know of an array's size."""
    return buffer.is_far + is_streamable(buffer)


def _trips(loop: For) -> int:
    """At most. A clamp may have looser bounds than what it clamps."""
    length = loop.stop - loop.start
    inner = (x.of.high for x in length.terms if isinstance(x, Clamp) and length == Index.of(x))
    return max(1, min(length.high, next(inner, length.high)))


def worth_reading_ahead(kernel: Kernel) -> set[Expr]:
    """The results of loads from far arrays, but for those that the schedule asks for by itself."""
    statements = kernel.statements
    if not (far := {buffer for buffer in kernel.parameters if buffer.is_far}):
        return set()
    light = kernel.work < _LIGHT_WORK * sum(buffer.size for buffer in far)
    if light and not _writes_far(kernel.body):
        return set()  # With little else to do, a core already has all the reads under way it can.
    far -= {x for s in statements if isinstance(s, loops.Instruction) for x, _ in s.places}
    loads = {s.result for s in statements if isinstance(s, loops.Load) and s.buffer in far}
    return loads.difference(*(_in_other_passes(s.body) for s in statements if isinstance(s, For)))


def _writes_far(body: tuple[Statement, ...]) -> bool:
    return any(isinstance(s, loops.Store) and s.buffer.is_far for s in loops.walk(body))


def _in_other_passes(body: tuple[Statement, ...]) -> Iterator[Expr]:
    """Of several passes over a row, one asks for the next row, and these loads are in the rest.

    The first pass waits for memory as it is, and one that writes there keeps the buffers busy.
    """
    passes: defaultdict[tuple[Buffer, int], list[tuple[For, list[Expr]]]] = defaultdict(list)
    for loop in (s for s in body if isinstance(s, For)):
        loads = [s for s in loops.walk(loop.body) if isinstance(s, loops.Load)]
        for buffer in {s.buffer for s in loads if s.buffer.is_far}:
            own = [s for s in loads if s.buffer is buffer]
            passes[buffer, min(s.address.low for s in own)].append((loop, [s.result for s in own]))
    for found in passes.values():
        best = min(reversed(found), key=lambda each: _writes_far(each[0].body))
        yield from (x for each in found if each is not best for x in each[1])


def ahead(load: loops.Load, nest: Sequence[For]) -> Index | None:
    """What this load will read a little later, if that can be told and is worth asking for."""
    start, itemsize = load.address.first, load.buffer.dtype.itemsize
    if start is None or start.needs_data:
        return None
    wanted, covered, is_innermost = _AHEAD_BYTES // itemsize, load.address.lanes, True
    for loop in reversed(nest):
        stride = start.stride(loop.var)
        if stride is None:
            is_wide = not is_innermost or covered * itemsize >= CACHE_LINE // 2
            return start + wanted if is_wide else None
        if loop.role != "unrolled":
            if is_innermost and abs(stride) * itemsize < CACHE_LINE // 2:
                return None  # It would be asked for many times over.
            is_innermost = False
        if stride:
            # Other loads fill a short gap.
            covered = abs(stride) if abs(stride) * itemsize <= 8 * CACHE_LINE else covered
            if covered * _trips(loop) >= 4 * wanted or loop.role == "tasks":
                return start + ceil_div(wanted, covered) * stride
            covered *= _trips(loop)
    return None


@dataclass(frozen=True)
class Piece:
    """Some statements, which write every one of `size` adjacent elements and no others."""

    code: Statement | tuple[Statement, ...]
    buffer: Buffer
    start: Index
    size: int


def pieces(kernel: Kernel) -> list[Piece]:
    """Every write to each large buffer that is written in long runs and never read."""
    unfit = set()
    for statement in kernel.statements:
        if isinstance(statement, loops.Store) and statement.address.first is not None:
            continue
        if isinstance(statement, loops.Load | loops.Store):
            unfit.add(statement.buffer)
        elif isinstance(statement, loops.Instruction):
            unfit.update(buffer for buffer, _ in statement.places)
    buffers = [x for x in kernel.parameters if is_streamable(x) and x not in unfit]
    found = (_pieces(kernel.body, (), buffer) for buffer in buffers[:_MOST_STREAMED])
    return [piece for some, has_run in found if has_run for piece in some]


def _pieces(
    body: tuple[Statement, ...], nest: tuple[For, ...], buffer: Buffer
) -> tuple[list[Piece], bool]:
    """The smallest pieces that make a long run, and whether there is one."""
    found, has_run = [], False
    for statement in body:
        if isinstance(statement, loops.Store) and statement.buffer is buffer:
            start = statement.address.first
            assert start is not None
            found.append(Piece(statement, buffer, start, statement.address.lanes))
            has_run |= _makes_run(found[-1], nest)
        elif isinstance(statement, loops.Block):
            inner = (*nest, statement) if isinstance(statement, For) else nest
            some, is_long = _pieces(statement.body, inner, buffer)
            found, has_run = found + some, has_run or is_long
    if found and not has_run and (written := _written(body, buffer)):
        base, offsets = written
        whole = Piece(body, buffer, base + min(offsets), len(offsets))
        if max(offsets) - min(offsets) < whole.size and _makes_run(whole, nest):
            return [whole], True
    return found, has_run


def _makes_run(piece: Piece, nest: Sequence[For]) -> bool:
    length = piece.size
    for loop in (loop for loop in reversed(nest) if _trips(loop) > 1):
        # A step that is a little longer leaves room for the end of a row.
        stride = piece.start.stride(loop.var)
        if stride is None or not length <= stride < length + piece.size:
            break
        length = stride * _trips(loop)
    return length * piece.buffer.dtype.itemsize >= _SHORTEST_RUN_BYTES


def _written(body: tuple[Statement, ...], buffer: Buffer) -> tuple[Index, set[int]] | None:
    """A base and the offsets from it that are written, if they are few and always the same."""
    bases: set[Index] = set()
    offsets: set[int] = set()
    for statement in body:
        if not any(
            isinstance(s, loops.Store) and s.buffer is buffer for s in loops.walk((statement,))
        ):
            continue
        if isinstance(statement, loops.Store):
            start = statement.address.first
            if start is None or start.needs_data:
                return None
            bases.add(start - start.const)
            offsets.update(range(start.const, start.const + statement.address.lanes))
            continue
        # Other threads may take some of the tasks.
        if not isinstance(statement, For) or statement.role == "tasks":
            return None
        if statement.start.terms or statement.stop.terms:
            return None
        inner = _written(statement.body, buffer)
        stride = inner[0].stride(statement.var) if inner else None
        if (
            inner is None
            or stride is None
            or not _is_small(len(inner[1]) * _trips(statement), buffer)
        ):
            return None
        bases.add(inner[0].without(statement.var))
        steps = range(statement.start.const, statement.stop.const)
        offsets.update(offset + step * stride for step in steps for offset in inner[1])
    return (bases.pop(), offsets) if len(bases) == 1 and _is_small(len(offsets), buffer) else None


def _is_small(size: int, buffer: Buffer) -> bool:
    return size * buffer.dtype.itemsize <= _LARGEST_PIECE_BYTES
