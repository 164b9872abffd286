"""Reduction by teams of threads."""

from functools import partial

from nbx.ir.builder import Builder
from nbx.ir.index import Index, Point, ceil_div, unravel, within
from nbx.ir.loops import Kernel
from nbx.kernels.folds import Folder, Folding, State
from nbx.kernels.gpu.sweep import BLOCK
from nbx.kernels.memory import Scratch, map_parts
from nbx.kernels.reduce_plan import Plan, Split, Store, floor_power_of_two, fold_tree, in_stages
from nbx.targets.base import Gpu


def schedule(gpu: Gpu, problem: Folding) -> list[Kernel]:
    """A team of adjacent threads shares each part of each output. By columns, it is 1 thread."""
    plan = Plan.of(problem, gpu.warp)
    by_rows = plan.by_rows(gpu.warp)
    team = min(BLOCK, floor_power_of_two(max(1, plan.length // 4))) if by_rows else 1
    parts = min(gpu.resident_threads // (plan.outputs * team), plan.length // (16 * team))
    split = Split.of(plan.length, parts)
    rows = plan.outputs * split.parts
    teams = min(BLOCK, ceil_div(rows * team, gpu.warp) * gpu.warp) // team

    def emit(b: Builder, store: Store) -> None:
        for block, thread in b.grid(ceil_div(rows, teams), teams * team):
            row, member = block * teams + thread // team, thread % team
            # Spare teams repeat the last row, since every thread must join the shuffles.
            at = unravel(row.clamp(0, rows - 1), [split.parts, *(run.size for run in plan.kept)])
            part, kept = at[0], at[1:]
            folder = plan.problem.folder(b, plan.output(kept), 1)

            def item(
                step: Point, kept: Point = kept, first: Index = part * split.length + member
            ) -> State:
                folded = unravel(first + step[0] * team, [run.size for run in plan.folded])
                return plan.load(b, kept, folded)

            state = folder.fold([(split.count(part) - member + (team - 1)) // team], item)
            state = _fold_team(gpu, folder, state, thread, team)
            for _ in b.where((-member, *within(row, rows))):
                store(b, part, plan.output(kept), state)

    return in_stages(
        partial(schedule, gpu),
        plan,
        "reduce_rows" if by_rows else "reduce_columns",
        split.parts,
        emit,
    )


def _fold_team(gpu: Gpu, folder: Folder, state: State, thread: Index, team: int) -> State:
    """Shuffles within each warp, then shared memory between the warps of a team."""
    b = folder.b
    for bit in range(min(team, gpu.warp).bit_length() - 1):
        state = folder.combine(state, map_parts(partial(b.shuffle, xor=1 << bit), state))
    if team <= gpu.warp:
        return state
    shared = [Scratch((BLOCK // gpu.warp,), dtype) for dtype in folder.dtypes]
    for _ in b.where((-(thread % gpu.warp),)):
        for array, element in zip(shared, state, strict=True):
            array.store(b, (thread // gpu.warp,), element)
    b.barrier()
    warps = team // gpu.warp
    slots = [(thread // team * warps + warp,) for warp in range(warps)]
    return fold_tree(folder, [[array.load(b, slot) for array in shared] for slot in slots])
