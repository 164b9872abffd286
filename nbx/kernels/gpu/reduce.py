"""Reduction along any axes. A team of threads shares each part of each output.

Adjacent threads always read adjacent memory: they are of one team where the folded axes are
adjacent, and of different teams where the kept ones are.
"""

import math
from dataclasses import replace
from functools import partial

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.expr import in_pairs
from nbx.ir.index import Index, Point, lanes, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, floor_power_of_two, round_up
from nbx.kernels.common.access import Body
from nbx.kernels.common.folding import Folder, Folding, State
from nbx.kernels.common.reduce_plan import Reduction, Split, Store, in_stages
from nbx.kernels.common.sources import Scratch
from nbx.kernels.gpu import vectors
from nbx.kernels.gpu.sweep import BLOCK, is_large
from nbx.targets.base import Gpu
from nbx.targets.gpu.instructions import SECTOR, WIDEST

# Loads that a thread has under way at once, to hide the latency of memory.
_IN_FLIGHT = 4
_MOST_UNROLLED_WORK = 400


@dataclass(frozen=True)
class _Teams:
    """A block is `outer` rows of `team` members of `inner` adjacent teams.

    A team has a vector of `across` outputs, and an item is a vector of `along` folded elements.
    `split` cuts an output's items into parts, and a member loads `in_flight` items at a time.
    """

    plan: Reduction
    along: int
    across: int
    inner: int
    team: int
    outer: int
    split: Split
    in_flight: int

    @property
    def units(self) -> int:
        """The vectors of outputs."""
        return self.plan.outputs // self.across

    @property
    def rows(self) -> tuple[int, int]:
        """The parts, and the rows of teams that each takes."""
        return self.split.parts, ceil_div(self.units, self.inner)

    @property
    def turns(self) -> int:
        """The blocks that it takes to cover the rows."""
        return ceil_div(math.prod(self.rows), self.outer)


def schedule(gpu: Gpu, problem: Folding) -> list[Kernel]:
    plan = Reduction.of(problem, gpu.warp)
    t = _arrange(gpu, plan, gpu.resident_threads, BLOCK, is_large(gpu, math.prod(problem.shape)))

    def emit(b: Builder, store: Store) -> None:
        for block, thread in b.grid(t.turns, t.outer * t.team * t.inner):
            _emit(gpu, t, b, store, block, thread)

    name = "reduce_rows" if _is_by_rows(plan) else "reduce_columns"
    return in_stages(partial(schedule, gpu), plan, name, t.split.parts, emit)


def by_threads(gpu: Gpu, problem: Folding, thread: Index, count: int) -> Kernel:
    """The whole reduction, by the `count` adjacent threads of a block that `thread` is among."""
    b, plan, size = Builder(), Reduction.of(problem, count), math.prod(problem.shape)
    t = _arrange(gpu, plan, count, count, size >= 4 * count)
    t = replace(t, outer=count // (t.team * t.inner), split=Split.of(t.split.size, 1))
    for turn in b.loop(t.turns):
        _emit(gpu, t, b, lambda b, part, at, state: problem.sink(b, at, state), turn, thread)
        if t.turns > 1 and t.team * t.inner > gpu.warp:
            b.barrier()
    return b.finish("reduce", size * problem.work)


def _runs(plan: Reduction) -> tuple[tuple[int, ...], Body]:
    """The shape of the kept and then the folded runs, and a load at a position in it."""
    shape, kept = tuple(run.size for run in (*plan.kept, *plan.folded)), len(plan.kept)
    return shape, lambda b, at: plan.load(b, at[:kept], at[kept:])


def _is_by_rows(plan: Reduction) -> bool:
    spread = partial(vectors.spread, *_runs(plan))
    return spread(len(plan.kept) + len(plan.folded) - 1) < spread(len(plan.kept) - 1)


def _arrange(gpu: Gpu, plan: Reduction, threads: int, block: int, in_vectors: bool) -> _Teams:
    """To keep so many `threads` busy, in blocks of at most `block`."""
    problem, (shape, load), by_rows = plan.problem, _runs(plan), _is_by_rows(plan)
    itemsize = max(source.dtype.itemsize for source in problem.sources)
    width = in_flight = 1
    if in_vectors:
        copies = floor_power_of_two(max(1, _MOST_UNROLLED_WORK // problem.work))
        most = min(copies, WIDEST // itemsize, 16 if by_rows else 4)
        width = vectors.vector_width(shape, load, -1 if by_rows else len(plan.kept) - 1, most)
        in_flight = min(_IN_FLIGHT, copies // width)
    along, across = (width, 1) if by_rows else (1, width)
    items, units = plan.length // along, plan.outputs // across
    inner = 1 if by_rows else min(gpu.warp, block, _covering(plan.kept[-1].size // across))
    # A warp's loads should be adjacent. Past that, a team grows only to fill the machine.
    adjacent = max(SECTOR // (itemsize * width), items // _IN_FLIGHT) if by_rows else items
    filling = min(ceil_div(threads, units), items // _IN_FLIGHT)
    team = max(1, min(gpu.warp // inner, adjacent), filling)
    team = floor_power_of_two(min(team, items, block // inner))
    parts = min(threads // (units * team), items // (4 * _IN_FLIGHT * team))
    split = Split.of(items, parts)
    rows, size = split.parts * ceil_div(units, inner), team * inner
    outer = min(block, round_up(rows * size, gpu.warp)) // size
    in_flight = min(in_flight, ceil_div(split.length, team))
    return _Teams(plan, along, across, inner, team, outer, split, in_flight)


def _covering(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _emit(gpu: Gpu, t: _Teams, b: Builder, store: Store, turn: Index, thread: Index) -> None:
    plan, rows, shape = t.plan, math.prod(t.rows), (t.outer, t.team, t.inner)
    row, member, column = unravel(thread % math.prod(shape), shape)
    row += turn * t.outer
    # Spare threads repeat the last output, since every thread must join the shuffles.
    part, first = unravel(row.clamp(0, rows - 1), t.rows)
    unit = first * t.inner + column
    output = unit.clamp(0, t.units - 1) * t.across + lanes(t.across)
    kept = unravel(output, [run.size for run in plan.kept])
    folder = plan.problem.folder(b, plan.output(kept), t.across)
    state = _fold_share(t, folder, kept, part, member)
    state = _fold_team(gpu, folder, state, thread, t.team, t.inner)
    for _ in b.where((-member, *within(row, rows), *within(unit, t.units))):
        store(b, part, plan.output(kept), state)


def _fold_share(t: _Teams, folder: Folder, kept: Point, part: Index, member: Index) -> State:
    """A member takes every `team`th item of its part, a few at a time."""
    sizes, stride = [run.size for run in t.plan.folded], t.team * t.in_flight
    count = t.split.count(part)

    def item(number: Index) -> State:
        flat = (part * t.split.length + number).clamp(0, t.split.size - 1) * t.along
        state = t.plan.load(folder.b, kept, unravel(flat + lanes(t.along), sizes))
        if t.along == 1:
            return state
        return in_pairs(
            folder.combine, [[vectors.lane(x, n) for x in state] for n in range(t.along)]
        )

    def several(at: Point) -> State:
        numbers = [at[0] * stride + n * t.team + member for n in range(t.in_flight)]
        state, *others = map(item, numbers)
        for number, other in zip(numbers[1:], others, strict=True):
            both, mask = folder.combine(state, other), within(number, count)
            state = folder.choose(mask, both, state) if mask else both
        return state

    return folder.fold([(count - member + (stride - 1)) // stride], several)


def _fold_team(
    gpu: Gpu, folder: Folder, state: State, thread: Index, team: int, inner: int = 1
) -> State:
    """The fold of a team's states. Its members are `inner` threads apart.

    It shuffles within each warp, and then goes through shared memory between the warps of a team.
    """
    b, size = folder.b, team * inner
    for bit in range(inner.bit_length() - 1, min(size, gpu.warp).bit_length() - 1):
        state = folder.combine(state, [vectors.shuffle(b, x, 1 << bit) for x in state])
    if size <= gpu.warp:
        return state
    outer, warps = thread.high // size + 1, size // gpu.warp
    row, warp, member, column = unravel(thread, (outer, warps, gpu.warp // inner, inner))
    shared = [Scratch((outer, warps, inner * folder.lanes), dtype) for dtype in folder.dtypes]
    columns = column * folder.lanes + lanes(folder.lanes)
    for _ in b.where((-member,)):
        for array, element in zip(shared, state, strict=True):
            array.store(b, (row, warp, columns), element)
    b.barrier()
    slots = [(row, Index(n), columns) for n in range(warps)]
    return in_pairs(folder.combine, [[array.load(b, slot) for array in shared] for slot in slots])
