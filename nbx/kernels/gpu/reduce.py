"""Reduction along any axes. A team of threads shares each part of each output.

Adjacent threads always read adjacent memory: they are of one team where the folded axes are
adjacent, and of different teams where the kept ones are.
"""

import math
from dataclasses import dataclass
from functools import partial

from nbx.ir.builder import Builder
from nbx.ir.index import Index, Point, ceil_div, lanes, unravel, within
from nbx.ir.loops import Kernel
from nbx.kernels.folds import Folder, Folding, State
from nbx.kernels.gpu import vectors
from nbx.kernels.gpu.sweep import BLOCK, is_large
from nbx.kernels.memory import Scratch
from nbx.kernels.reduce_plan import Plan, Split, Store, floor_power_of_two, fold_tree, in_stages
from nbx.targets.base import Gpu

# Loads that a thread has under way at once, to hide the latency of memory.
_IN_FLIGHT = 4
_MOST_UNROLLED_WORK = 400
_SECTOR_BYTES = 32


@dataclass(frozen=True)
class _Teams:
    """A block is `outer` rows of `team` members of `inner` adjacent teams.

    A team has a vector of `across` outputs, and an item is a vector of `along` folded elements.
    """

    plan: Plan
    along: int
    across: int
    inner: int
    team: int
    outer: int
    split: Split
    in_flight: int

    @property
    def units(self) -> int:
        return self.plan.outputs // self.across

    @property
    def rows(self) -> tuple[int, int]:
        return self.split.parts, ceil_div(self.units, self.inner)


def schedule(gpu: Gpu, problem: Folding) -> list[Kernel]:
    plan = Plan.of(problem, gpu.warp)
    by_rows = _is_by_rows(gpu, plan)
    teams = _arrange(gpu, plan, by_rows)
    name = "reduce_rows" if by_rows else "reduce_columns"
    return in_stages(
        partial(schedule, gpu), plan, name, teams.split.parts, partial(_emit, gpu, teams)
    )


def _runs(plan: Plan) -> tuple[tuple[int, ...], vectors.Body]:
    """The shape of the kept and then the folded runs, and a load at a position in it."""
    shape, kept = tuple(run.size for run in (*plan.kept, *plan.folded)), len(plan.kept)
    return shape, lambda b, at: plan.load(b, at[:kept], at[kept:])


def _is_by_rows(gpu: Gpu, plan: Plan) -> bool:
    spread = partial(vectors.spread, *_runs(plan))
    return spread(len(plan.kept) + len(plan.folded) - 1) < spread(len(plan.kept) - 1)


def _arrange(gpu: Gpu, plan: Plan, by_rows: bool) -> _Teams:
    problem, (shape, load) = plan.problem, _runs(plan)
    itemsize = max(source.dtype.itemsize for source in problem.sources)
    width = in_flight = 1
    if is_large(gpu, math.prod(shape)):
        copies = floor_power_of_two(max(1, _MOST_UNROLLED_WORK // problem.work))
        most = min(copies, vectors.WIDEST // itemsize, 16 if by_rows else 4)
        width = vectors.vector_width(shape, load, -1 if by_rows else len(plan.kept) - 1, most)
        in_flight = min(_IN_FLIGHT, copies // width)
    along, across = (width, 1) if by_rows else (1, width)
    items, units = plan.length // along, plan.outputs // across
    inner = 1 if by_rows else min(gpu.warp, _covering(plan.kept[-1].size // across))
    # A warp's loads should be adjacent. Past that, a team grows only to fill the machine.
    adjacent = max(_SECTOR_BYTES // (itemsize * width), items // _IN_FLIGHT) if by_rows else items
    filling = min(ceil_div(gpu.resident_threads, units), items // _IN_FLIGHT)
    team = max(1, min(gpu.warp // inner, adjacent), filling)
    team = floor_power_of_two(min(team, items, BLOCK // inner))
    parts = min(gpu.resident_threads // (units * team), items // (4 * _IN_FLIGHT * team))
    split = Split.of(items, parts)
    rows, size = split.parts * ceil_div(units, inner), team * inner
    outer = min(BLOCK, ceil_div(rows * size, gpu.warp) * gpu.warp) // size
    in_flight = min(in_flight, ceil_div(split.length, team))
    return _Teams(plan, along, across, inner, team, outer, split, in_flight)


def _covering(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _emit(gpu: Gpu, t: _Teams, b: Builder, store: Store) -> None:
    plan, rows = t.plan, math.prod(t.rows)
    for block, thread in b.grid(ceil_div(rows, t.outer), t.outer * t.team * t.inner):
        row, member, column = unravel(thread, (t.outer, t.team, t.inner))
        row += block * t.outer
        # Spare threads repeat the last output, since every thread must join the shuffles.
        part, first = unravel(row.clamp(0, rows - 1), t.rows)
        unit = first * t.inner + column
        output = unit.clamp(0, t.units - 1) * t.across + lanes(t.across)
        kept = unravel(output, [run.size for run in plan.kept])
        folder = plan.problem.folder(b, plan.output(kept), t.across)
        state = _fold_share(t, folder, kept, part, member)
        state = fold_team(gpu, folder, state, thread, t.team, t.inner)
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
        return fold_tree(folder, [[vectors.lane(x, n) for x in state] for n in range(t.along)])

    def several(at: Point) -> State:
        numbers = [at[0] * stride + n * t.team + member for n in range(t.in_flight)]
        state, *others = map(item, numbers)
        for number, other in zip(numbers[1:], others, strict=True):
            both, mask = folder.combine(state, other), within(number, count)
            state = folder.choose(mask, both, state) if mask else both
        return state

    return folder.fold([(count - member + (stride - 1)) // stride], several)


def fold_team(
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
    return fold_tree(folder, [[array.load(b, slot) for array in shared] for slot in slots])
