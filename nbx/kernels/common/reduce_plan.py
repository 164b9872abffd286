"""What every reduction schedule shares: its loops, and its stages."""

import math
from collections.abc import Callable, Sequence

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.index import Index, Point
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div
from nbx.kernels.common.access import SINGLE, Access, Run, best_last
from nbx.kernels.common.folding import Folding, State
from nbx.kernels.common.sources import store_each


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
class Reduction:
    """The loops of one reduction. Vectors or warps lie along the last `kept` or `folded` run."""

    problem: Folding
    access: Access
    kept: Sequence[Run]
    folded: Sequence[Run]

    @staticmethod
    def of(problem: Folding, width: int) -> "Reduction":
        access = Access(
            problem.shape, lambda b, at: problem.sink(b, at[: problem.kept], problem.load(b, at))
        )
        kept = best_last(access.runs(range(problem.kept)), width)
        axes = range(problem.kept, len(problem.shape))
        # In Fortran order, the axes join into one run only when they are taken backwards.
        folded = best_last(min(access.runs(axes), access.runs(axes[::-1]), key=len), width)
        return Reduction(problem, access, kept, folded)

    def by_rows(self, width: int) -> bool:
        """Whether `width` lanes do better to share one output than to have one each."""
        # Folding along the vector costs a fold across its lanes at the end.
        across_lanes = 4 * math.log2(2 * width) / self.length
        kept, folded = self.kept[-1], self.folded[-1]
        return folded.cost(width) + across_lanes < kept.cost(width) or kept is SINGLE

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


def in_stages(
    schedule: Callable[[Folding], list[Kernel]],
    plan: Reduction,
    name: str,
    parts: int,
    emit: Callable[[Builder, Store], None],
) -> list[Kernel]:
    """One kernel, or one that makes partial results followed by those that reduce them."""
    problem, b = plan.problem, Builder()
    work = math.prod(problem.shape) * problem.work
    if parts == 1:
        emit(b, lambda b, part, at, state: problem.sink(b, at, state))
        return [b.finish(name, work)]
    partials = problem.partials(parts)
    emit(b, lambda b, part, at, state: store_each(partials)(b, (part, *at), state))
    return [b.finish(name, work), *schedule(problem.over(partials))]
