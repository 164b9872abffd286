"""Loop nests that visit every position of a shape once."""

import itertools
import math
from collections.abc import Iterator, Sequence

from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import Index, Point, as_index, lanes, unravel
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, floor_power_of_two
from nbx.kernels.common.access import Access, Body, Run, best_last
from nbx.kernels.common.sources import Array, Source
from nbx.kernels.gpu import sweep as gpu_sweep
from nbx.targets.base import CACHE_LINE, Cpu, Gpu, Machine

TASK_WORK = 1 << 14
"""Enough work to hide the cost of starting a CPU task."""

# A formula of this cost is a chain of instructions that each wait for the last. Several vectors at
# once fill the gaps, but take longer to compile, which only so many elements repay.
_CHAINS, _WORTH_CODE, _COPIES = range(16, 400), 1 << 17, 4
# A lighter formula gains from taking a cache line, or a vector of its narrowest type, at a time.
_WORTH_LINES = 1 << 17
_FEWEST_SHARED = 8
_LONG_ROW = 4 * TASK_WORK
_SHORTEST_PERIOD = 32


def pointwise(
    name: str, machine: Machine, shape: Shape, body: Body, cost: int, is_exact: bool = False
) -> Kernel:
    """A kernel that runs `body` at every position, with vectors or warps along the best axis.

    Its indices have exact bounds if asked, which drop masks but tie the code to this shape.
    """
    if isinstance(machine, Gpu):
        return gpu_sweep.pointwise(name, machine, shape, body, cost)
    assert isinstance(machine, Cpu)
    access = Access(shape, body)
    for axis, period in access.periods():
        if period >= _SHORTEST_PERIOD:
            is_exact |= period * (cost + access.traffic) > _LONG_ROW
            return pointwise(name, machine, *_split(shape, body, axis, period), cost, is_exact)
    width = vector_width(machine, access)
    runs = best_last(access.runs(range(len(shape))), width)
    b = Builder()
    work = cost + access.traffic
    copies = _copies(machine, access, cost) if runs[-1].size >= 16 * width else 1
    sizes = [run.size for run in runs]
    if copies > 1 and (column := _column(access, runs)) is not None:
        points = _jammed(b, sizes, column, width, work, is_exact)
    else:
        points = _cpu_sweep(b, sizes, width, copies, work, is_exact)
    for indices in points:
        body(b, access.point(runs, indices))
    return b.finish(name, math.prod(shape) * work)


def _split(shape: Shape, body: Body, axis: int, period: int) -> tuple[Shape, Body]:
    """The same work with one axis as two, so that no vector wraps round."""

    def joined(b: Builder, at: Point) -> object:
        return body(b, (*at[:axis], at[axis] * period + at[axis + 1], *at[axis + 2 :]))

    return (*shape[:axis], shape[axis] // period, period, *shape[axis + 1 :]), joined


def stored(machine: Machine, source: Source) -> tuple[Source, list[Kernel]]:
    """A copy in C order, and the kernels that make it."""
    copy = Array.new(source.shape, source.dtype)

    def body(b: Builder, at: Point) -> None:
        copy.store(b, at, source.load(b, at))

    return copy, [pointwise("map", machine, source.shape, body, source.cost)]


def _copies(cpu: Cpu, access: Access, cost: int) -> int:
    """How many vectors to take in each step."""
    count = math.prod(access.shape) * cpu.repeats
    if cost < _CHAINS.start and count >= _WORTH_LINES:
        narrowing = min(_COPIES, access.itemsize // access.least_itemsize)
        return max(narrowing, CACHE_LINE // cpu.vector_bytes)
    return _COPIES if cost in _CHAINS and count >= _WORTH_CODE else 1


def _column(access: Access, runs: Sequence[Run]) -> int | None:
    """An outer run along which neighbours share most loads. A wider stencil lacks the registers."""
    enough = max(_FEWEST_SHARED, 0.75 * access.traffic)
    found = (n for n, run in enumerate(runs[:-1]) if access.shared(run.axes[-1]) >= enough)
    return next(found, None)


def _jammed(
    b: Builder, shape: Sequence[int], axis: int, width: int, work: int, is_exact: bool
) -> Iterator[Point]:
    """Unroll and jam: a step takes a vector from each of a few rows, which share their loads."""
    groups = [*shape[:axis], ceil_div(shape[axis], _COPIES), *shape[axis + 1 :]]
    for at in _cpu_sweep(b, groups, width, 1, work * _COPIES, is_exact):
        for row in (at[axis] * _COPIES + n for n in range(_COPIES)):
            for _ in b.where((shape[axis] - 1 - row,)):
                yield (*at[:axis], row, *at[axis + 1 :])


def vector_width(machine: Machine, access: Access) -> int:
    return machine.warp if isinstance(machine, Gpu) else machine.vector_bytes // access.itemsize


def vectors_of(count: int, register: int) -> list[Index]:
    """`range(count)` as a few vectors.

    LLVM moves a vector lane by lane unless it fits one register or is a power of two long.
    """
    found, start = [], 0
    while left := count - start:
        length = left if left <= register else floor_power_of_two(left)
        found.append(start + lanes(length))
        start += length
    return found


def sweep(
    b: Builder, machine: Machine, shape: Sequence[int], width: int, work: int, copies: int = 1
) -> Iterator[Point]:
    """Every position, in parallel. Each takes about so much `work`, in simple instructions.

    On the CPU the last index is a vector of up to `copies` registers, each of `width` lanes.
    """
    if isinstance(machine, Cpu):
        work = 1 if machine.repeats > 1 else work  # One thread has all the tasks of a row.
        return _cpu_sweep(b, shape, width, copies, work) if shape else (() for _ in b.tasks(1))
    return gpu_sweep.sweep(b, machine, shape)


def _cpu_sweep(
    b: Builder, shape: Sequence[int], register: int, copies: int, work: int, is_exact: bool = False
) -> Iterator[Point]:
    """A task is several short rows, or a segment of a long one."""
    (*outer, length), width = shape, register * copies
    rows, (vectors, tail) = math.prod(outer), divmod(length, width)
    rows_each = max(1, TASK_WORK // (length * work))
    # A row that is kept whole has exact bounds, which drop masks. A lone row's length is left open.
    is_whole = rows > 1 and length * work <= _LONG_ROW
    vectors_each = max(1, vectors if is_whole else TASK_WORK // (width * work))
    counts = ceil_div(rows, rows_each), max(1, ceil_div(vectors, vectors_each))
    # The first axis is the one that a new batch changes.
    all_rows, all_vectors = (b.size(rows), vectors) if rows > 1 else (rows, b.size(vectors))
    chunk = b.exact_chunk if is_exact else b.chunk
    for task in b.tasks(math.prod(counts)):
        group, segment = unravel(task, counts)
        for row in chunk(group, rows_each, all_rows):
            at = unravel(row, outer)
            for vector in chunk(segment, vectors_each, all_vectors):
                yield (*at, vector * width + lanes(width))
            if tail:
                start = all_vectors * width
                for _ in b.where((segment - b.size(counts[1] - 1),)):
                    yield from ((*at, start + x) for x in vectors_of(tail, register))


def strips(b: Builder, size: int, width: int) -> Iterator[tuple[Index, int]]:
    """The start and length of each strip of `width` in `range(size)`; the last may be short."""
    for strip in b.loop(size // width):
        yield strip * width, width
    if size % width:
        yield Index(size - size % width), size % width


def unrolled(shape: Shape) -> Iterator[Point]:
    """Every position, as constants."""
    return itertools.product(*(map(Index, range(size)) for size in shape))


def nest(b: Builder, extents: Sequence[Index | int]) -> Iterator[Point]:
    if not extents:
        yield ()
        return
    for index in b.loop(extents[0]):
        for rest in nest(b, extents[1:]):
            yield (index, *rest)


def serial_sweep(b: Builder, cpu: Cpu, extents: Sequence[Index | int], body: Body) -> None:
    """Run `body` over a block on one CPU thread. The extents may depend on the task."""
    sizes = [as_index(extent) for extent in extents]
    if any(size.high <= 0 for size in sizes):
        return
    access = Access(tuple(size.high for size in sizes), body)
    width = vector_width(cpu, access)
    varying = [axis for axis, size in enumerate(sizes) if size.terms]
    *outer, inner = runs = best_last(access.runs(range(len(sizes)), alone=varying), width)

    def extent(run: Run) -> Index:
        first = sizes[run.axes[0]] if run.axes else Index(1)
        return first * (run.size // first.high)

    # An axis of size 1 or 0 is in no run, and still has to be tested.
    for _ in b.where(tuple(size - 1 for size in sizes if size.high == 1)):
        for at in nest(b, [extent(run) for run in outer]):
            for index in _vectors(b, extent(inner), width):
                body(b, access.point(runs, (*at, index)))


def _vectors(b: Builder, size: Index, width: int) -> Iterator[Index]:
    if not size.terms:
        yield from (start + lanes(count) for start, count in strips(b, size.const, width))
        return
    whole, rest = divmod(size, width)
    yield from (vector * width + lanes(width) for vector in b.loop(whole))
    yield from (whole * width + offset for offset in b.loop(rest))
