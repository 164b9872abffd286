"""Schedules for one row of a larger kernel, worked by a vector lane or by one GPU thread.

Each gives a kernel with no tasks of its own, to be spliced into the larger one.
"""

import math
from collections.abc import Iterator
from functools import reduce

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Index, Point
from nbx.ir.loops import Kernel, Role
from nbx.ir.scalar import elements
from nbx.kernels.common.access import Body
from nbx.kernels.common.folding import Folding
from nbx.kernels.common.matmul_problem import as_reduction
from nbx.kernels.common.sources import Sink, Source, Variables
from nbx.kernels.common.sweep import nest, unrolled

# The most instructions that one loop nest is unrolled into. With constant positions, LLVM can keep
# a row's temporaries in registers.
_UNROLLED = 640
_UNROLLED_TERMS = 16


@dataclass(frozen=True)
class Team:
    """Each value has `lanes` lanes, one for each row."""

    lanes: int = 1

    def positions(self, b: Builder, shape: Shape, cost: int) -> Iterator[Point]:
        rolled = next(
            n for n in range(len(shape) + 1) if math.prod(shape[n:]) <= max(1, _UNROLLED // cost)
        )
        for outer in nest(b, shape[:rolled]):
            yield from ((*outer, *inner) for inner in unrolled(shape[rolled:]))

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
            total = elements.constant(0, lhs.dtype)
            for n in map(Index, range(k)):
                pair = lhs.load(b, (*at[:-1], n)), rhs.load(b, (*at[:-2], n, at[-1]))
                total = elements.multiply_add(*pair, total)
            sink(b, at, [total])

        return self.pointwise((*rows, rhs.shape[-1]), body, k * (1 + lhs.cost + rhs.cost))

    def reduce(self, problem: Folding) -> Kernel:
        kept, folded = problem.shape[: problem.kept], problem.shape[problem.kept :]
        length = math.prod(folded)

        def body(b: Builder, at: Point) -> None:
            folder = problem.folder(b, at, self.lanes)
            if length > _UNROLLED_TERMS:
                state = folder.fold(folded, lambda rest: problem.load(b, at + rest))
            else:
                terms = (problem.load(b, at + rest) for rest in unrolled(folded))
                state = reduce(folder.combine, terms)
            problem.sink(b, at, state)

        return self.pointwise(kept, body, length * problem.work)

    def scan(self, problem: Folding, associative: bool) -> Kernel:
        *kept, length = problem.shape

        def body(b: Builder, row: Point) -> None:
            state = Variables(b, problem.load(b, (*row, ZERO)), self.lanes)
            problem.sink(b, (*row, ZERO), state.get())
            role: Role = "unrolled" if length <= _UNROLLED_TERMS else "serial"
            for index in b.loop(length, 1, role):
                state.set(problem.combine(b, row, state.get(), problem.load(b, (*row, index))))
                problem.sink(b, (*row, index), state.get())

        return self.pointwise(tuple(kept), body, length * problem.work)
