"""`any`, `all`, `argmax` and `argmin` of long rows on the CPU.

A row is taken a block at a time, and left as soon as nothing could beat the best so far. No vector
holds positions: the best block is simply read again, to find where its best element first occurs.
"""

import math
import operator
from dataclasses import replace
from functools import partial

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import dtypes, expr
from nbx.ir.builder import Builder
from nbx.ir.expr import INT, Expr, where
from nbx.ir.index import Index, Mask, Point, lanes
from nbx.ir.loops import Cell, Kernel
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar.elements import Element, cast, part_dtypes, select
from nbx.ir.scalar.floats import isnan
from nbx.kernels.common.access import Access
from nbx.kernels.common.folding import Folding, State
from nbx.kernels.common.reduce_plan import Reduction, Split, Store, in_stages
from nbx.kernels.common.sources import Computed
from nbx.kernels.common.sweep import TASK_WORK, sweep, vector_width
from nbx.kernels.cpu import reduce as folds
from nbx.targets.base import Cpu

# Vectors in one step, and the most steps in a block.
_GROUP, _MOST_STEPS = 4, 16


def schedule(cpu: Cpu, problem: Folding, seeks_most: bool) -> list[Kernel]:
    """The sources are the values and perhaps their positions, which rise."""
    width = vector_width(cpu, Access(problem.shape, problem.sources[0].load))
    plan = Reduction.of(problem, width)
    # With no position to find, the only gain is an early end, which must pay for its branch.
    fewest = _GROUP * (2 if problem.sources[1:] else _MOST_STEPS)
    if len(plan.folded) > 1 or plan.length < fewest * width or not plan.by_rows(width):
        in_order = partial(_later_if_better, seeks_most) if problem.sources[1:] else None
        return folds.schedule(cpu, replace(problem, in_order=in_order))
    steps = min(_MOST_STEPS, math.isqrt(plan.length // (_GROUP * width)))
    # The result is exact, so the parts may follow the threads.
    wanted = ceil_div(4 * cpu.threads, plan.outputs) if cpu.threads > 1 else 1
    parts = min(wanted, plan.length * problem.work // (8 * TASK_WORK))
    split = Split.of(ceil_div(plan.length, steps * _GROUP * width), parts)

    def emit(b: Builder, store: Store) -> None:
        shape = [*(run.size for run in plan.kept), split.parts]
        for *kept, part in sweep(b, cpu, shape, 1, plan.length // split.parts * problem.work):
            row = _Row(b, plan, tuple(kept), seeks_most, width, steps)
            store(b, part, plan.output(row.kept), row.best(part * split.length, split.count(part)))

    return in_stages(partial(folds.schedule, cpu), plan, "search", split.parts, emit)


def for_lanes(problem: Folding, seeks_most: bool) -> Folding:
    """For a row in each lane. Positions are as wide as the values, so that one mask serves both."""
    if len(problem.sources) == 1 or problem.rank > 1:
        return problem
    values, positions = problem.sources
    wide = np.dtype(f"i{max(x.dtype.itemsize for x in problem.sources)}")

    def position(b: Builder, at: Point, mask: Mask) -> Element:
        return cast(positions.load(b, at, mask), wide)

    def sink(b: Builder, at: Point, state: State) -> None:
        problem.sink(b, at, [state[0], cast(state[1], positions.dtype)])

    sources = [values, Computed(positions.shape, wide, positions.cost, position)]
    return Folding(sources, 1, partial(_later_if_better, seeks_most), sink)


def _later_if_better(seeks_most: bool, b: Builder, at: Point, x: State, y: State) -> State:
    old, new = x[0], y[0]
    assert isinstance(old, Expr) and isinstance(new, Expr)
    stays = new <= old if seeks_most else new >= old
    if old.dtype.kind == "f":
        stays |= isnan(old)
    return [select(stays, *pair) for pair in zip(x, y, strict=True)]


@dataclass(frozen=True)
class _Row:
    b: Builder
    plan: Reduction
    kept: Point
    seeks_most: bool
    width: int
    steps: int

    @property
    def size(self) -> int:
        return self.steps * _GROUP * self.width

    def ends(self) -> list[Expr]:
        """The worst value and the best, NaN aside."""
        (dtype,) = part_dtypes(self.plan.problem.sources[0].dtype)
        return [expr.const(x, dtype) for x in dtypes.limits(dtype)[:: 1 if self.seeks_most else -1]]

    def beats(self, x: Expr, y: Expr) -> Expr:
        return x > y if self.seeks_most else x < y

    def better(self, x: Expr, y: Expr) -> Expr:
        return where(self.beats(x, y), x, y)

    def index(self, position: Expr, span: int) -> Index:
        """The start of so many elements."""
        return self.b.index(position, self.plan.length - span + 1, in_bounds=True)

    def vector(self, start: Index) -> Expr:
        values = self.plan.load(self.b, self.kept, (start + lanes(self.width),))[0]
        assert isinstance(values, Expr)
        return expr.splat(values, self.width)

    def best(self, first: Index, count: Index) -> State:
        """Of some blocks. The last in the row overlaps the one before it."""
        b, (worst, utmost), last = self.b, self.ends(), self.plan.length - self.size
        best, found, following = Cell(worst.dtype, 1), Cell(INT, 1), Cell(INT, 1)
        begin, end = (b.position(n * self.size, INT) for n in (first, first + count))
        b.set(best, worst)
        b.set(found, where(begin < last, begin, last))
        b.set(following, begin)

        def step() -> Expr:
            start = where((wanted := b.get(following)) < last, wanted, last)
            new, old = self.best_in(self.index(start, self.size)), b.get(best)
            is_final = isnan(new) if new.dtype.kind == "f" else new.eq(utmost)
            wins = is_final | self.beats(new, old)
            b.set(best, where(wins, new, old))
            b.set(found, where(wins, start, b.get(found)))
            b.set(following, wanted + self.size)
            return ~is_final & (wanted + self.size < end)

        b.repeat(step, is_brief=True)
        if not self.plan.problem.sources[1:]:
            return [b.get(best)]
        return self.plan.load(b, self.kept, (self.first_of(b.get(best), b.get(found)),))

    def best_in(self, block: Index) -> Expr:
        """Values that beat all others, which are NaN and a bool's best, need only be noticed."""
        b, (worst, utmost) = self.b, self.ends()
        kind, best, seen = worst.dtype.kind, Cell(worst.dtype, self.width), Cell(expr.BOOL, 1)
        b.set(best, worst)
        b.set(seen, expr.const(False, bool))
        for step in b.loop(self.steps):
            group = [self.vector(block + (step * _GROUP + n) * self.width) for n in range(_GROUP)]
            if kind in "bf":
                flags = [isnan(x) if kind == "f" else x.eq(utmost) for x in group]
                b.set(seen, b.get(seen) | expr.any_lane(expr.in_pairs(operator.or_, flags)))
            if kind != "b":
                b.set(best, self.better(expr.in_pairs(self.better, group), b.get(best)))
        if kind == "b":
            return where(b.get(seen), utmost, worst)
        found = b.get(best)
        while half := found.lanes // 2:
            found = self.better(*(expr.permute(range(n, n + half), found) for n in (0, half)))
        return where(b.get(seen), np.nan, found) if kind == "f" else found

    def first_of(self, best: Expr, block: Expr) -> Index:
        b, following, found = self.b, Cell(INT, 1), Cell(INT, 1)

        def step() -> Expr:
            x = self.vector(self.index(start := b.get(following), self.width))
            bits = expr.lane_bits(x.eq(best) | isnan(x))
            b.set(found, start + expr.native("ctpop", ~bits & bits - 1))
            b.set(following, start + self.width)
            return bits.eq(0) & (start + self.width < block + self.size)

        b.set(following, block)
        b.repeat(step, is_brief=True)
        return b.index(b.get(found), self.plan.length)
