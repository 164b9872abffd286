"""Parallel reduction of any number of operands, with any associative and commutative reducer.

`reduce_window` is this same kernel on a sliding view. Work is divided by shape alone, so the result
does not depend on the number of threads.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.index import ZERO, Index, Point, ceil_div, lanes, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.scalar.elements import part_dtypes
from nbx.kernels.access import SINGLE, Access, Run, best_last
from nbx.kernels.folds import Folder, Folding, State
from nbx.kernels.memory import Scratch, Variables, map_parts, store_each
from nbx.kernels.sweep import BLOCK, TASK_WORK, sweep, vector_width
from nbx.targets.base import Cpu, Gpu, Machine

# Enough tasks to balance the load on a large CPU.
_TASKS = 128
# Hardware prefetchers follow about this many rows at once.
_STREAMS = 16
_MOST_PARTIALS = 1 << 20


@dataclass(frozen=True)
class Split:
    """Cuts `range(size)` into parts of `length`. The last part takes what is left over too."""

    size: int
    length: int

    @staticmethod
    def of(size: int, parts: int) -> "Split":
        return Split(size, ceil_div(size, max(1, min(parts, size))))

    @property
    def parts(self) -> int:
        return self.size // self.length

    def count(self, part: Index) -> Index:
        if self.parts == 1:
            return Index(self.size)
        return part // (self.parts - 1) * (self.size % self.length) + self.length


@dataclass(frozen=True)
class Plan:
    """The loops of one reduction. Vectors or warps lie along the last `kept` or `folded` run."""

    problem: Folding
    access: Access
    kept: Sequence[Run]
    folded: Sequence[Run]

    @property
    def outputs(self) -> int:
        return math.prod(run.size for run in self.kept)

    @property
    def length(self) -> int:
        return math.prod(run.size for run in self.folded)

    def load(self, b: Builder, kept: Point, folded: Point) -> State:
        return self.problem.load(b, self.access.point([*self.kept, *self.folded], kept + folded))

    def output(self, kept: Point) -> Point:
        return self.access.point(self.kept, kept)[: self.problem.kept]


Store = Callable[[Builder, Index, Point, State], None]
"""Takes the result for one part of one output."""


def schedule(machine: Machine, problem: Folding) -> list[Kernel]:
    access = Access(
        problem.shape, lambda b, at: problem.sink(b, at[: problem.kept], problem.load(b, at))
    )
    width = _width(machine, problem)
    kept = best_last(access.runs(range(problem.kept)), width)
    folded = best_last(access.runs(range(problem.kept, len(problem.shape))), width)
    plan = Plan(problem, access, kept, folded)
    # Folding along the vector costs a fold across its lanes at the end.
    across_lanes = 4 * math.log2(2 * width) / plan.length
    by_rows = folded[-1].cost(width) + across_lanes < kept[-1].cost(width) or kept[-1] is SINGLE
    if isinstance(machine, Gpu):
        return _on_gpu(machine, plan, by_rows)
    return (_cpu_rows if by_rows else _cpu_columns)(machine, plan, width)


def _width(machine: Machine, problem: Folding) -> int:
    if isinstance(machine, Gpu):
        return machine.warp
    narrowest = vector_width(machine, Access(problem.shape, problem.load))
    return min(narrowest, *(machine.lanes(part_dtypes(x.dtype)[0]) for x in problem.sources))


def _in_stages(
    machine: Machine, plan: Plan, name: str, parts: int, emit: Callable[[Builder, Store], None]
) -> list[Kernel]:
    """One kernel, or one that makes partial results followed by those that reduce them."""
    problem, b = plan.problem, Builder()
    work = math.prod(problem.shape) * problem.work
    if parts == 1:
        emit(b, lambda b, part, at, state: problem.sink(b, at, state))
        return [b.finish(name, work)]
    partials = problem.partials(parts)
    emit(b, lambda b, part, at, state: store_each(partials)(b, (part, *at), state))
    return [b.finish(name, work), *schedule(machine, problem.over(partials))]


def _parts_for_threads(plan: Plan, width: int) -> int:
    """How many ways to cut each output, when there are too few outputs to go round."""
    wanted = ceil_div(_TASKS, ceil_div(plan.outputs, width))
    return min(wanted, plan.length * width * plan.problem.work // (8 * TASK_WORK))


def _copies(cpu: Cpu, problem: Folding) -> int:
    """How many states to keep going at once: enough to hide latency, in half of the registers."""
    registers = sum(len(part_dtypes(source.dtype)) for source in problem.sources)
    return _floor_power_of_two(min(4, max(1, cpu.registers // 2 // registers)))


def _floor_power_of_two(n: int) -> int:
    return 1 << n.bit_length() - 1


def _fold_part(
    folder: Folder, sizes: Sequence[int], split: Split, part: Index, item: Callable[[Point], State]
) -> State:
    """Fold over `sizes`, taking only one part of the longest axis if `split` cuts it."""
    axis = sizes.index(split.size) if split.parts > 1 else None
    counts = [split.count(part) if n == axis else size for n, size in enumerate(sizes)]
    starts = [part * split.length if n == axis else ZERO for n in range(len(sizes))]
    return folder.fold(counts, lambda at: item(tuple(map(Index.__add__, starts, at))))


def _cpu_columns(cpu: Cpu, plan: Plan, width: int) -> list[Kernel]:
    """Each lane has an output of its own."""
    width *= _copies(cpu, plan.problem)
    sizes = [run.size for run in plan.folded]
    parts = _parts_for_threads(plan, width)
    if plan.kept[-1].size >= 8 * width and plan.length >= 16 * _STREAMS:
        # Across a few long rows at a time, and not down a narrow strip of them all.
        parts = max(parts, min(plan.length // _STREAMS, _MOST_PARTIALS // plan.outputs))
    split = Split.of(max(sizes), parts)

    def emit(b: Builder, store: Store) -> None:
        shape = [split.parts, *(run.size for run in plan.kept)]
        for at in sweep(b, cpu, shape, width, plan.length // split.parts * plan.problem.work):
            part, kept = at[0], at[1:]
            folder = plan.problem.folder(b, plan.output(kept), kept[-1].lanes)
            state = _fold_part(folder, sizes, split, part, partial(plan.load, b, kept))
            store(b, part, plan.output(kept), state)

    return _in_stages(cpu, plan, "reduce_columns", split.parts, emit)


def _cpu_rows(cpu: Cpu, plan: Plan, width: int) -> list[Kernel]:
    """The lanes of several vectors share one output."""
    *outer, length = (run.size for run in plan.folded)
    width = min(width, _floor_power_of_two(length))
    copies = min(_copies(cpu, plan.problem), _floor_power_of_two(length // width))
    groups, leftover = divmod(length, copies * width)
    split = Split.of(max([*outer, groups]), _parts_for_threads(plan, 1))

    def fold_row(b: Builder, part: Index, kept: Point) -> State:
        folder = plan.problem.folder(b, plan.output(kept), width)

        def group(at: Point) -> State:
            starts = [(at[-1] * copies + copy) * width for copy in range(copies)]
            return [x for n in starts for x in plan.load(b, kept, (*at[:-1], n + lanes(width)))]

        wide = _fold_part(folder.side_by_side(copies), [*outer, groups], split, part, group)
        state = Variables(b, _fold_tree(folder, folder.split(wide)), width)
        # The ends of the rows go with the part that they are in, or else with the last.
        ends = split if split.size in outer else Split(1, 1)
        for _ in b.where(() if ends.parts > 1 else (part - (split.parts - 1),)):
            for start in range(length - leftover, length, width):
                count = min(width, length - start)
                end = _fold_part(
                    replace(folder, lanes=count),
                    outer,
                    ends,
                    part,
                    partial(
                        lambda index, at: plan.load(b, kept, (*at, index)), start + lanes(count)
                    ),
                )
                state.set(_absorb(folder, state.get(), end, count))
        return _fold_lanes(folder, state.get())

    def emit(b: Builder, store: Store) -> None:
        shape = [*(run.size for run in plan.kept), split.parts]
        for at in sweep(b, cpu, shape, 1, plan.length // split.parts * plan.problem.work):
            store(b, at[-1], plan.output(at[:-1]), fold_row(b, at[-1], at[:-1]))

    return _in_stages(cpu, plan, "reduce_rows", split.parts, emit)


def _fold_tree(folder: Folder, states: Sequence[State]) -> State:
    while len(states) > 1:
        states = [folder.combine(x, y) for x, y in zip(states[::2], states[1::2], strict=True)]
    return states[0]


def _absorb(folder: Folder, state: State, short: State, count: int) -> State:
    """Combine a state of `count` lanes into the first lanes of a whole one."""
    if count == folder.lanes:
        return folder.combine(state, short)
    padded = map_parts(partial(expr.permute, [n % count for n in range(folder.lanes)]), short)
    return folder.choose((count - 1 - lanes(folder.lanes),), folder.combine(state, padded), state)


def _fold_lanes(folder: Folder, state: State) -> State:
    half = folder.lanes // 2
    while half:
        low, high = (map_parts(partial(expr.permute, range(n, n + half)), state) for n in (0, half))
        state, half = folder.combine(low, high), half // 2
    return state


def _on_gpu(gpu: Gpu, plan: Plan, by_rows: bool) -> list[Kernel]:
    """A team of adjacent threads shares each part of each output. By columns, it is 1 thread."""
    team = min(BLOCK, _floor_power_of_two(max(1, plan.length // 4))) if by_rows else 1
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

    return _in_stages(gpu, plan, "reduce_rows" if by_rows else "reduce_columns", split.parts, emit)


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
    return _fold_tree(folder, [[array.load(b, slot) for array in shared] for slot in slots])
