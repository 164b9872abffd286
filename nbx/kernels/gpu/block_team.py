"""Schedules for one row of a larger kernel, when several threads share the row."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import Index, Mask, Point, lanes, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, floor_power_of_two
from nbx.kernels.common.access import Access, Body, best_last
from nbx.kernels.common.folding import Folding, State
from nbx.kernels.common.matmul_problem import Matmul, as_reduction
from nbx.kernels.common.sources import Part, Place, Scratch, Sink, Source
from nbx.kernels.gpu import reduce, scan, sweep
from nbx.targets.base import Gpu

# Enough for a thread to have several wide loads under way.
_ELEMENTS_EACH = 16
# Smaller blocks would meet the limit on a core's blocks before that on its threads.
_SMALLEST_BLOCK = 128
# Past this, a core would hold too few blocks to hide their waits.
_MOST_BYTES = 72 << 10


def room(gpu: Gpu) -> int:
    """The bytes for a block's temporaries. The rest is for its folds, and for other blocks."""
    return min(gpu.shared_bytes * 3 // 4, _MOST_BYTES)


@dataclass(frozen=True)
class GpuTeam:
    """`size` adjacent threads of a block, with temporaries in one of its `slots`.

    All of a block's threads must meet at each barrier. So a team that is not `live` shadows the
    last one that is: it reads the same row and the same slot, and writes nothing.
    """

    gpu: Gpu
    size: int
    thread: Index
    slot: Index
    slots: int
    live: Mask

    @staticmethod
    def for_each_row(
        b: Builder, gpu: Gpu, rows: int, elements: int, nbytes: int, may_diverge: bool
    ) -> Iterator[tuple["GpuTeam", Index]]:
        """A row has arrays of up to so many `elements`, and `nbytes` of temporaries.

        Rows that may take different paths through the code cannot share a block.
        """
        wanted = max(elements // _ELEMENTS_EACH, min(elements // 4, gpu.resident_threads // rows))
        size = floor_power_of_two(min(max(wanted, 2), sweep.BLOCK))
        most = 1 if may_diverge else min(rows, room(gpu) // max(1, nbytes))
        slots = floor_power_of_two(max(1, min(most, _SMALLEST_BLOCK // size)))
        size = max(size, gpu.warp // slots)
        for block, thread in b.grid(ceil_div(rows, slots), slots * size):
            number = block * slots + thread // size
            row = number.clamp(0, rows - 1)
            yield GpuTeam(gpu, size, thread, row % slots, slots, within(number, rows)), row

    def allocate(self, shape: Shape, dtype: np.dtype) -> Place:
        return Part(Scratch((self.slots, *shape), dtype), shape, lambda at: (self.slot, *at))

    def _shares(self, b: Builder, count: int) -> Iterator[Index]:
        """This thread's share of `range(count)`."""
        for step in b.loop(ceil_div(count, self.size)):
            number = step * self.size + self.thread % self.size
            for _ in b.where((*self.live, *within(number, count))):
                yield number

    def pointwise(self, shape: Shape, body: Body, cost: int) -> Kernel:
        access, count = Access(shape, body), math.prod(shape)
        runs = best_last(access.runs(range(len(shape))), self.size)

        def visit(b: Builder, flat: Index) -> None:
            body(b, access.point(runs, unravel(flat, [run.size for run in runs])))

        b, most = Builder(), floor_power_of_two(ceil_div(count, self.size))
        width = math.gcd(sweep.flat_width(count, visit, cost), count, most)
        for number in self._shares(b, count // width):
            visit(b, number * width + lanes(width))
        return b.finish("map", count * (cost + 2))

    def matmul(self, lhs: Source, rhs: Source, sink: Sink) -> Kernel:
        b, p = Builder(), Matmul.of(lhs, rhs, sink)
        batches, m, k, n = p.sizes
        if 1 in (m, n) or batches * m * n * 4 <= min(self.size, k):
            return self.reduce(as_reduction(lhs, rhs, sink))
        from nbx.kernels.gpu import matmul  # It is slow to load.

        strips = matmul.Strips.of(p, self.size)
        for number in self._shares(b, math.prod(strips.counts)):
            strips.emit(b, unravel(number, strips.counts))
        return b.finish("matmul", math.prod(p.sizes))

    def _where_live(self, sink: Sink) -> Sink:
        def guarded(b: Builder, at: Point, state: State) -> None:
            for _ in b.where(self.live):
                sink(b, at, state)

        return guarded

    def reduce(self, problem: Folding) -> Kernel:
        problem = replace(problem, sink=self._where_live(problem.sink))
        return reduce.by_threads(self.gpu, problem, self.thread, self.size)

    def scan(self, problem: Folding, associative: bool) -> Kernel:
        problem = replace(problem, sink=self._where_live(problem.sink))
        return scan.by_threads(self.gpu, problem, associative, self.thread % self.size, self.size)
