"""Scans on a GPU, with a row or a chunk of one for each thread or team.

Where a row's elements are adjacent in memory, a team of lanes of one warp scans each chunk, a
stretch at a time. Otherwise each thread has a chunk of its own, and a warp lies across the rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.index import Index, Point, lanes, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, floor_power_of_two
from nbx.ir.scalar.elements import constant
from nbx.kernels.common.access import Access, Run, best_last
from nbx.kernels.common.folding import Folder, Folding, State
from nbx.kernels.common.sources import Array, Variables, store_each
from nbx.kernels.gpu import vectors
from nbx.kernels.gpu.sweep import is_large, whole_warps
from nbx.targets.base import Gpu

# Fewer steps than this in a chunk would not pay for the second pass.
_FEWEST_STEPS = 16
_MOST_UNROLLED_WORK = 200


@dataclass(frozen=True)
class _Chunks:
    """At each of `steps`, each of a `team` of threads takes `width` adjacent elements."""

    gpu: Gpu
    problem: Folding
    access: Access
    runs: Sequence[Run]
    team: int
    width: int
    steps: int

    @property
    def rows(self) -> int:
        return math.prod(self.problem.shape[:-1])

    @property
    def count(self) -> int:
        return ceil_div(self.problem.shape[-1], self.steps * self.team * self.width)


def schedule(gpu: Gpu, problem: Folding, associative: bool = True) -> list[Kernel]:
    """A function that is not associative takes the elements of a row strictly one by one."""
    chunks = _arrange(gpu, problem, associative, gpu.warp, is_large(gpu, math.prod(problem.shape)))
    # Chunks cost a second pass, so they pay only when rows are too few to fill the machine.
    if associative and (wanted := gpu.resident_threads // (chunks.rows * chunks.team)) >= 4:
        steps = max(_FEWEST_STEPS, ceil_div(chunks.steps, wanted))
        chunks = replace(chunks, steps=min(chunks.steps, steps))
    if chunks.count == 1:
        return [_kernel("scan", chunks)]
    totals, carries = problem.partials(chunks.count - 1), problem.partials(chunks.count - 1)
    return [
        _kernel("scan_totals", chunks, totals=totals),
        *schedule(gpu, problem.carrying(totals, carries)),
        _kernel("scan", chunks, carries=carries),
    ]


def by_threads(gpu: Gpu, problem: Folding, associative: bool, thread: Index, count: int) -> Kernel:
    """The whole scan, by `count` adjacent threads, of which this is number `thread`."""
    b, size = Builder(), math.prod(problem.shape)
    c = _arrange(gpu, problem, associative, min(count, gpu.warp), size >= 4 * count)
    for turn in b.loop(ceil_div(c.rows * c.team, count)):
        _emit(b, c, turn * count + thread)
    return b.finish("scan", size * problem.work)


def _arrange(gpu: Gpu, problem: Folding, associative: bool, warp: int, in_vectors: bool) -> _Chunks:
    """One chunk for each row, and teams of at most `warp`."""
    *kept, length = shape = problem.shape
    access = Access(shape, lambda b, at: problem.sink(b, at, problem.load(b, at)))
    runs = best_last(access.runs(range(problem.kept)), gpu.warp)
    spread = partial(vectors.spread, shape, problem.load)
    by_rows = runs[-1].size < 8 or spread(len(kept)) < spread(runs[-1].axes[-1])
    width = team = 1
    if in_vectors and 4 * problem.work <= _MOST_UNROLLED_WORK:
        width = math.gcd(length, 4)
        if by_rows:
            most = min(4, *(vectors.widest(source.dtype) for source in problem.sources))
            width = vectors.vector_width(shape, problem.load, -1, most)
    if by_rows and associative:
        team = min(warp, floor_power_of_two(2 * length // width - 1))
    return _Chunks(gpu, problem, access, runs, team, width, ceil_div(length, team * width))


def _kernel(
    name: str, c: _Chunks, totals: Sequence[Array] = (), carries: Sequence[Array] = ()
) -> Kernel:
    b, count = Builder(), (c.count - bool(totals)) * c.rows * c.team
    for thread in whole_warps(b, c.gpu, count):
        _emit(b, c, thread, totals, carries)
    return b.finish(name, math.prod(c.problem.shape) * c.problem.work)


def _emit(
    b: Builder,
    c: _Chunks,
    thread: Index,
    totals: Sequence[Array] = (),
    carries: Sequence[Array] = (),
) -> None:
    """Stores the `totals` of all chunks but the last, or else sends each result to the sink."""
    problem, shape = c.problem, [c.count - bool(totals), *(run.size for run in c.runs)]
    count, (number, member) = math.prod(shape), divmod(thread, c.team)
    # Spare teams repeat the last chunk, since every thread must join the shuffles.
    chunk, *at = unravel(number.clamp(0, count - 1), shape)
    row, is_real = c.access.point(c.runs, at)[:-1], within(number, count)
    folder = problem.folder(b, row, 1)
    carry = Variables(b, [constant(0, dtype) for dtype in folder.dtypes], 1)
    for _ in b.where((chunk - 1,)) if carries else ():
        carry.set([array.load(b, (chunk - 1, *row)) for array in carries])
    for step in b.loop(c.steps):
        stretch = chunk * c.steps + step
        first = (stretch * c.team + member) * c.width
        results = _step(c, folder, carry, (*row, first), member, stretch if carries else step)
        for _ in b.where((*is_real, *within(first, problem.shape[-1]))) if not totals else ():
            problem.sink(b, (*row, first + lanes(c.width)), results)
    for _ in b.where((*is_real, -member)) if totals else ():
        store_each(totals)(b, (chunk, *row), carry.get())


def _step(
    c: _Chunks, folder: Folder, carry: Variables, at: Point, member: Index, earlier: Index
) -> State:
    """This thread's results, as vectors. There is a carry if any stretches came `earlier`.

    Past the end of the row it takes the last elements again, which can spoil only what is unused.
    """
    last = c.problem.shape[-1] // c.width - 1
    safe = (at[-1] // c.width).clamp(0, last) * c.width + lanes(c.width)
    loaded = c.problem.load(folder.b, (*at[:-1], safe))
    items: list[State] = [[vectors.lane(x, n) for x in loaded] for n in range(c.width)]
    before = carry.get()
    if c.team == 1:
        first = _after(folder, earlier, before, items[0])
        results = list(accumulate(items[1:], folder.combine, initial=first))
        carry.set(results[-1])
    else:
        total, prefix = _scan_team(c, folder, reduce(folder.combine, items), member)
        carry.set(_after(folder, earlier, before, total))
        prefix = folder.choose((member - 1,), _after(folder, earlier, before, prefix), before)
        first = _after(folder, earlier + member, prefix, items[0])
        results = list(accumulate(items[1:], folder.combine, initial=first))
    return [vectors.join(each) for each in zip(*results, strict=True)]


def _after(folder: Folder, count: Index, earlier: State, later: State) -> State:
    """No fold has an identity, so `earlier` is left out if it stands for a `count` of nothing."""
    if count.high < 1:
        return later
    return folder.choose((count - 1,), folder.combine(earlier, later), later)


def _scan_team(c: _Chunks, folder: Folder, own: State, member: Index) -> tuple[State, State]:
    """The total of the team, and that of the members before this one, if there are any.

    At each stage two neighbouring groups swap their totals, and the later takes the earlier's in.
    """
    total = prefix = own
    for bit in (1 << n for n in range(c.team.bit_length() - 1)):
        other = [vectors.shuffle(folder.b, x, bit) for x in total]
        is_later = (member // bit % 2 - 1,)
        joined = folder.choose((member % bit - 1,), folder.combine(other, prefix), other)
        prefix = folder.choose(is_later, joined, prefix)
        pair = folder.choose(is_later, other, total), folder.choose(is_later, total, other)
        total = folder.combine(*pair)
    return total, prefix
