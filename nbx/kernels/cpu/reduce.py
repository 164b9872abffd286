"""Reduction on the CPU, by rows or by columns."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import in_pairs
from nbx.ir.index import ZERO, Index, Mask, Point, lanes, unravel
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, even_split, floor_power_of_two
from nbx.ir.scalar.elements import Element, part_dtypes
from nbx.kernels.common.access import Access
from nbx.kernels.common.folding import Folder, Folding, State
from nbx.kernels.common.reduce_plan import Reduction, Split, Store, in_stages
from nbx.kernels.common.sources import Computed, Scratch, Source, Variables, map_parts, store_each
from nbx.kernels.common.sums import Span
from nbx.kernels.common.sweep import TASK_WORK, sweep, vector_width, vectors_of
from nbx.targets.base import Cpu

# Enough tasks to balance the load on a large CPU.
_TASKS = 128
# Hardware prefetchers follow about this many rows at once.
_STREAMS = 16
_MOST_PARTIALS = 1 << 20
# The rows in a band, the bands in a part, and the narrowest block of columns.
_BAND, _BANDS, _FEWEST_VECTORS = 8, 16, 16
# The most rows that are read abreast. That helps only folds with little work for each element.
_FAR_ROWS, _LIGHT_WORK = 8, 12


def schedule(cpu: Cpu, problem: Folding) -> list[Kernel]:
    width = _width(cpu, problem)
    plan = Reduction.of(problem, width)
    if not plan.by_rows(width):
        return _by_columns(cpu, plan, width)
    if (count := _count_abreast(cpu, plan)) > 1:
        plan = Reduction.of(_rows_abreast(problem, count), width)
    return _by_rows(cpu, plan, width)


def _width(cpu: Cpu, problem: Folding) -> int:
    narrowest = vector_width(cpu, Access(problem.shape, problem.load))
    return min(narrowest, *(cpu.lanes(part_dtypes(x.dtype)[0]) for x in problem.sources))


def _parts_for_threads(plan: Reduction, width: int) -> int:
    """How many ways to cut each output, when there are too few outputs to go round."""
    wanted = ceil_div(_TASKS, ceil_div(plan.outputs, width))
    return min(wanted, plan.length * width * plan.problem.work // (8 * TASK_WORK))


def _copies(cpu: Cpu, problem: Folding, most: int = 4) -> int:
    """How many states to keep going at once: enough to hide latency, in half of the registers."""
    registers = sum(len(part_dtypes(source.dtype)) for source in problem.sources)
    return floor_power_of_two(min(most, max(1, cpu.registers // 2 // registers)))


def _count_abreast(cpu: Cpu, plan: Reduction) -> int:
    """How many distant rows to fold at once, to give the core all the streams that it wants."""
    arrays = plan.access.far_arrays
    if plan.problem.work >= _LIGHT_WORK:
        return 1
    if not arrays or plan.outputs < _TASKS * _FAR_ROWS:
        return _copies(cpu, plan.problem) if _shares_loads(plan) else 1
    return _copies(cpu, plan.problem, min(_FAR_ROWS, max(1, cpu.streams // arrays)))


def _shares_loads(plan: Reduction) -> bool:
    """Whether many long rows all meet the same vector, as in a product with one."""
    if min(plan.outputs, plan.length) < _TASKS:
        return False
    across, along = (plan.access.strides(runs[-1].axes[-1]) for runs in (plan.kept, plan.folded))
    return (0, 1) in zip(across, along, strict=True)


def _rows_abreast(problem: Folding, count: int) -> Folding:
    """The same fold, with a state that holds those of `count` outputs that lie far apart."""
    kept, size = problem.shape[: problem.kept], len(problem.sources)
    outputs = math.prod(kept)
    apart = ceil_div(outputs, count)

    def place(b: Builder, at: Point, copy: int) -> Point:
        """Spare copies, which only the last can be, repeat the last output."""
        output = at[0] + copy * b.size(apart)
        output = b.at_most(output, outputs - 1) if copy == count - 1 else output
        return (*unravel(output, kept), *at[1:])

    def own(state: State, copy: int) -> State:
        return state[copy * size : (copy + 1) * size]

    def combine(b: Builder, at: Point, x: State, y: State) -> State:
        each = (problem.combine(b, place(b, at, n), own(x, n), own(y, n)) for n in range(count))
        return [element for state in each for element in state]

    def sink(b: Builder, at: Point, state: State) -> None:
        for copy in range(count):
            left = b.size(outputs - 1) - at[0] - copy * b.size(apart)
            for _ in b.where((left,)):
                problem.sink(b, place(b, at, copy), own(state, copy))

    def source(whole: Source, copy: int) -> Source:
        def element(b: Builder, at: Point, mask: Mask) -> Element:
            return whole.load(b, place(b, at, copy), mask)

        return Computed((apart, *whole.shape[problem.kept :]), whole.dtype, whole.cost, element)

    sources = [source(whole, copy) for copy in range(count) for whole in problem.sources]
    return Folding(sources, problem.rank, combine, sink)


def _fold_part(
    folder: Folder, sizes: Sequence[int], split: Split, part: Index, item: Callable[[Point], State]
) -> State:
    """Fold over `sizes`, taking only one part of the longest axis if `split` cuts it."""
    axis = sizes.index(split.size) if split.parts > 1 else None
    counts = [split.count(part) if n == axis else size for n, size in enumerate(sizes)]
    starts = [part * split.length if n == axis else ZERO for n in range(len(sizes))]
    return folder.fold(counts, lambda at: item(tuple(map(Index.__add__, starts, at))))


def _by_columns(cpu: Cpu, plan: Reduction, register: int) -> list[Kernel]:
    """Each lane has an output of its own."""
    copies = _copies(cpu, plan.problem)
    width = register * copies
    sizes, problem = [run.size for run in plan.folded], plan.problem
    if problem.in_order and problem.rank == 1:
        problem = replace(problem, combine=problem.in_order)
    parts = _parts_for_threads(plan, width)
    if plan.kept[-1].size >= 8 * width and plan.length >= 16 * _STREAMS:
        if len(sizes) == 1:
            bands = _Bands(cpu, replace(plan, problem=problem), register, width)
            rest = partial(schedule, cpu)
            return in_stages(rest, plan, "reduce_columns", bands.split.parts, bands.emit)
        # Rows that do not make one run get the same order of reading from many short parts.
        parts = max(parts, min(plan.length // _STREAMS, _MOST_PARTIALS // plan.outputs))
    split = Split.of(max(sizes), parts)

    def emit(b: Builder, store: Store) -> None:
        shape = [split.parts, *(run.size for run in plan.kept)]
        work = plan.length // split.parts * plan.problem.work
        for at in sweep(b, cpu, shape, register, work, copies):
            part, kept = at[0], at[1:]
            folder = problem.folder(b, plan.output(kept), kept[-1].lanes)
            state = _fold_part(folder, sizes, split, part, partial(plan.load, b, kept))
            store(b, part, plan.output(kept), state)

    return in_stages(partial(schedule, cpu), plan, "reduce_columns", split.parts, emit)


class _Bands:
    """Reads across a few long rows at a time, and not down a narrow strip of them all.

    A task folds many such bands, for a block of columns whose totals stay in L1.
    """

    def __init__(self, cpu: Cpu, plan: Reduction, register: int, width: int) -> None:
        self.plan, self.register, self.width = plan, register, width
        *outer, length = (run.size for run in plan.kept)
        self.whole, self.rest = divmod(length, width)
        self.split = Split.of(plan.length, ceil_div(plan.length, _BAND * _BANDS))
        room = cpu.l1_bytes // 2 // sum(x.dtype.itemsize for x in plan.problem.sources) // width
        share = ceil_div(self.whole * self.split.parts * math.prod(outer), 4 * cpu.threads - 3)
        self.each = even_split(self.whole, max(_FEWEST_VECTORS, min(room, share)))
        self.counts = [self.split.parts, *outer, ceil_div(self.whole, self.each)]
        self.totals = [Scratch(((self.each + 1) * width,), x.dtype) for x in plan.problem.sources]

    def emit(self, b: Builder, store: Store) -> None:
        for task in b.tasks(math.prod(self.counts)):
            part, *outer, block = unravel(task, self.counts)
            first, count = block * self.each * self.width, self.split.count(part)
            for band in b.loop((count + (_BAND - 1)) // _BAND):
                top = band * _BAND
                rows = Span((count - top).clamp(1, _BAND), part * self.split.length + top)
                for j in self.vectors(b, block):
                    self.add(b, (*outer, first + j), j, rows, band)
            for j in self.vectors(b, block):
                state = [x.load(b, (j,)) for x in self.totals]
                store(b, part, self.plan.output((*outer, first + j)), state)

    def vectors(self, b: Builder, block: Index) -> Iterator[Index]:
        """From the start of a block. The last block also has the ragged end."""
        for number in b.loop((self.whole - block * self.each).clamp(1, self.each)):
            yield number * self.width + lanes(self.width)
        for _ in b.where((block - (self.counts[-1] - 1),)):
            start = ((self.whole - 1) % self.each + 1) * self.width
            yield from (start + x for x in vectors_of(self.rest, self.register))

    def add(self, b: Builder, kept: Point, column: Index, rows: Span, band: Index) -> None:
        plan, keep = self.plan, partial(store_each(self.totals), b, (column,))
        folder = plan.problem.folder(b, plan.output(kept), column.lanes)
        state = folder.fold([rows.count], lambda at: plan.load(b, kept, (at[0] + rows.start,)))
        for _ in b.where((-band,)):
            keep(state)
        for _ in b.where((band - 1,)):
            keep(folder.combine([x.load(b, (column,)) for x in self.totals], state))


def _by_rows(cpu: Cpu, plan: Reduction, width: int) -> list[Kernel]:
    """The lanes of several vectors share one output."""
    *outer, length = (run.size for run in plan.folded)
    width = min(width, floor_power_of_two(length))
    copies = min(_copies(cpu, plan.problem), floor_power_of_two(length // width))
    groups, leftover = divmod(length, copies * width)
    split = Split.of(max([*outer, groups]), _parts_for_threads(plan, 1))

    def fold_row(b: Builder, part: Index, kept: Point) -> State:
        folder = plan.problem.folder(b, plan.output(kept), width)

        def group(at: Point) -> State:
            starts = [(at[-1] * copies + copy) * width for copy in range(copies)]
            return [x for n in starts for x in plan.load(b, kept, (*at[:-1], n + lanes(width)))]

        def load_end(index: Index, at: Point) -> State:
            return plan.load(b, kept, (*at, index))

        wide = _fold_part(folder.side_by_side(copies), [*outer, groups], split, part, group)
        state = Variables(b, in_pairs(folder.combine, folder.split(wide)), width)
        # The ends of the rows go with the part that they are in, or else with the last.
        ends = split if split.size in outer else Split(1, 1)
        for _ in b.where(() if ends.parts > 1 else (part - (split.parts - 1),)):
            for start in range(length - leftover, length, width):
                count = min(width, length - start)
                item = partial(load_end, start + lanes(count))
                end = _fold_part(replace(folder, lanes=count), outer, ends, part, item)
                state.set(_absorb(folder, state.get(), end, count))
        return fold_lanes(folder, state.get())

    def emit(b: Builder, store: Store) -> None:
        shape = [*(run.size for run in plan.kept), split.parts]
        for at in sweep(b, cpu, shape, 1, plan.length // split.parts * plan.problem.work):
            store(b, at[-1], plan.output(at[:-1]), fold_row(b, at[-1], at[:-1]))

    return in_stages(partial(schedule, cpu), plan, "reduce_rows", split.parts, emit)


def _absorb(folder: Folder, state: State, short: State, count: int) -> State:
    """Combine a state of `count` lanes into the first lanes of a whole one."""
    if count == folder.lanes:
        return folder.combine(state, short)
    padded = map_parts(partial(expr.permute, [n % count for n in range(folder.lanes)]), short)
    return folder.choose((count - 1 - lanes(folder.lanes),), folder.combine(state, padded), state)


def fold_lanes(folder: Folder, state: State) -> State:
    half = folder.lanes // 2
    while half:
        low, high = (map_parts(partial(expr.permute, range(n, n + half)), state) for n in (0, half))
        state, half = folder.combine(low, high), half // 2
    return state
