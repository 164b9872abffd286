"""Schedules for one row of a larger kernel, worked by a vector lane or by some GPU threads.

Each gives a kernel with no tasks of its own, to be spliced into the larger one.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Index, Point, ceil_div, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.scalar import elements, table
from nbx.kernels.access import Body
from nbx.kernels.folds import Folding, State
from nbx.kernels.gpu.reduce import fold_team
from nbx.kernels.memory import Sink, Source, Variables
from nbx.kernels.products import as_reduction
from nbx.kernels.reduce_plan import floor_power_of_two
from nbx.kernels.sweep import nest
from nbx.targets.base import Gpu

# The most instructions that one loop nest is unrolled into. With constant positions, LLVM can keep
# a row's temporaries in registers.
_UNROLLED = 640
_UNROLLED_TERMS = 16


@dataclass(frozen=True)
class Team:
    """`size` threads, of which this is `member`. Each value has `lanes` lanes, one for each row."""

    lanes: int = 1
    size: int = 1
    member: Index = ZERO
    gpu: Gpu | None = None

    def positions(self, b: Builder, shape: Shape, cost: int) -> Iterator[Point]:
        count = math.prod(shape)
        if self.size > 1:
            for step in b.loop(ceil_div(count, self.size)):
                for _ in b.where(within(flat := step * self.size + self.member, count)):
                    yield unravel(flat, shape)
            return
        rolled = next(
            n for n in range(len(shape) + 1) if math.prod(shape[n:]) <= max(1, _UNROLLED // cost)
        )
        for outer in nest(b, shape[:rolled]):
            yield from ((*outer, *inner) for inner in _constant_points(shape[rolled:]))

    def pointwise(self, shape: Shape, body: Body, cost: int) -> Kernel:
        b = Builder()
        for at in self.positions(b, shape, cost + 2):
            body(b, at)
        return b.finish("map", math.prod(shape) * (cost + 2))

    def matmul(self, lhs: Source, rhs: Source, sink: Sink) -> Kernel:
        *rows, k = lhs.shape
        if k > _UNROLLED_TERMS or lhs.dtype.char == "e":
            return self.reduce(as_reduction(lhs, rhs, sink))

        def body(b: Builder, at: Point) -> None:
            first, *others = (
                (lhs.load(b, (*at[:-1], n)), rhs.load(b, (*at[:-2], n, at[-1])))
                for n in map(Index, range(k))
            )
            total = table.evaluate("multiply", first, lhs.dtype, lhs.dtype)
            for pair in others:
                total = elements.multiply_add(*pair, total)
            sink(b, at, [total])

        return self.pointwise((*rows, rhs.shape[-1]), body, k * (1 + lhs.cost + rhs.cost))

    def reduce(self, problem: Folding) -> Kernel:
        kept, folded = problem.shape[: problem.kept], problem.shape[problem.kept :]
        length = math.prod(folded)
        sharing = floor_power_of_two(max(1, min(length // 2, self.size // math.prod(kept))))
        if sharing > 1:
            return self._reduce_together(problem, sharing)

        def body(b: Builder, at: Point) -> None:
            folder = problem.folder(b, at, self.lanes)
            if length > _UNROLLED_TERMS:
                state = folder.fold(folded, lambda rest: problem.load(b, at + rest))
            else:
                terms = (problem.load(b, at + rest) for rest in _constant_points(folded))
                state = reduce(folder.combine, terms)
            problem.sink(b, at, state)

        return self.pointwise(kept, body, length * problem.work)

    def _reduce_together(self, problem: Folding, sharing: int) -> Kernel:
        """Adjacent threads share each output. Spare ones repeat the last, to join the shuffles."""
        assert self.gpu
        kept, folded = problem.shape[: problem.kept], problem.shape[problem.kept :]
        b, outputs = Builder(), math.prod(kept)
        number, member = divmod(self.member, sharing)
        at = unravel(number.clamp(0, outputs - 1), kept)
        folder = problem.folder(b, at, 1)

        def item(step: Point) -> State:
            return problem.load(b, at + unravel(step[0] * sharing + member, folded))

        state = folder.fold([(math.prod(folded) + sharing - 1 - member) // sharing], item)
        state = fold_team(self.gpu, folder, state, self.member, sharing)
        for _ in b.where((-member, *within(number, outputs))):
            problem.sink(b, at, state)
        return b.finish("reduce", math.prod(problem.shape) * problem.work)

    def scan(self, problem: Folding) -> Kernel:
        *kept, length = problem.shape

        def body(b: Builder, row: Point) -> None:
            state = Variables(b, problem.load(b, (*row, ZERO)), self.lanes)
            problem.sink(b, (*row, ZERO), state.get())
            role = "unrolled" if length <= _UNROLLED_TERMS else "serial"
            for index in b.loop(length, 1, role):  # type: ignore[arg-type]
                state.set(problem.combine(b, row, state.get(), problem.load(b, (*row, index))))
                problem.sink(b, (*row, index), state.get())

        return self.pointwise(tuple(kept), body, length * problem.work)


def _constant_points(shape: Shape) -> Iterator[Point]:
    return itertools.product(*([Index(n) for n in range(size)] for size in shape))
