"""The tile engine, on which both matmul and convolution run.

A block streams tiles of both operands through a ring in shared memory, a step or two ahead of its
arithmetic. Each thread keeps a tile of sums in registers, and hands them to the sink at the end.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.index import Index, Point, lanes, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Element
from nbx.kernels.common.matmul_problem import summing
from nbx.kernels.common.sources import Array, Sink, Variables, parts_last, store_each
from nbx.kernels.gpu import cores, reduce, tiling, units, vectors
from nbx.kernels.gpu.tile_loads import Operand, Stage
from nbx.kernels.gpu.tiling import Problem, Tiling
from nbx.ops.products import Precision
from nbx.targets.base import Gpu
from nbx.targets.gpu.instructions import COMMIT, WAIT

# Blocks that run together cover a patch this many tiles high, and so share operands in the cache.
_PATCH = 8


def tiled_product(
    name: str, gpu: Gpu, precision: Precision, lhs: Operand, rhs: Operand, sink: Sink
) -> list[Kernel]:
    """The sum over terms, for each batch, line of `lhs` and line of `rhs`."""
    dtype, shape = lhs.source.dtype, (*lhs.shape[:2], rhs.shape[1])
    zero = elements.constant(0, dtype)
    spread = partial(vectors.spread, shape, lambda b, at: sink(b, at, [zero]))
    if spread(1) < spread(2):
        # A warp stores along rows, so make the transpose if that is how the result lies.
        lhs, rhs, sink = rhs, lhs, partial(_transposed, sink)
    (batches, m, k), n, unit = lhs.shape, rhs.shape[1], units.choose(gpu, dtype, precision)
    feeds = lhs.feed(gpu, unit.staged), rhs.feed(gpu, unit.staged)
    t = tiling.choose(gpu, Problem(batches, m, n, k, unit, feeds))
    if t.parts == 1:
        return [_kernel(name, t, lhs, rhs, lambda b, at, values: sink(b, at[1:], values))]
    partials = Array.new((t.parts, batches, m, n), dtype)
    product = _kernel(name, t, lhs, rhs, store_each([partials]))
    return [product, *reduce.schedule(gpu, summing(parts_last(partials), sink))]


def _transposed(sink: Sink, b: Builder, at: Point, values: Sequence[Element]) -> None:
    sink(b, (at[0], at[2], at[1]), values)


def _kernel(name: str, t: Tiling, lhs: Operand, rhs: Operand, sink: Sink) -> Kernel:
    """The sink takes positions (part, batch, row, column)."""
    b, p, unit = Builder(), t.problem, t.problem.unit
    stages = [
        Stage(operand, feed, unit.staged, (t.slots, side.lines, t.depth), cores.swizzle(unit, feed))
        for operand, feed, side in zip((lhs, rhs), p.feeds, t.sides, strict=True)
    ]
    for number, thread in b.grid(math.prod(t.grid), t.threads):
        block = _Block(b, t, stages, number, thread)
        block.store(block.sum(), lhs.source.dtype, sink)
    return b.finish(name, p.batches * p.m * p.n * p.k)


class _Block:
    def __init__(
        self, b: Builder, t: Tiling, stages: Sequence[Stage], number: Index, thread: Index
    ) -> None:
        self.b, self.t, self.stages, self.thread = b, t, stages, thread
        parts, batches, down, across = t.grid
        high = math.gcd(down, _PATCH)
        at = unravel(number, (parts, batches, down // high, across, high))
        self.part, self.batch, patch, column, row = at
        self.origins = (patch * high + row) * t.rows.lines, column * t.columns.lines
        self.shares = cores.shares(t, thread)
        self.is_asynchronous = any(feed.is_asynchronous for feed in t.problem.feeds)

    def sum(self) -> list[Element]:
        b, t = self.b, self.t
        for early in range(t.stages - 1):
            for _ in self._fetching(Index(early)):
                pass
        totals = self._zeros()
        if t.has_subtotals:
            for run in b.loop(ceil_div(t.steps, t.steps_in_subtotal)):
                subtotals = self._zeros()
                for step in b.chunk(run, t.steps_in_subtotal, t.steps):
                    self._step(step, subtotals)
                totals.set(list(map(elements.add, totals.get(), subtotals.get())))
        else:
            for step in b.loop(t.steps):
                self._step(step, totals)
        self._wait(0)
        return [cores.finished(t.problem.unit, total) for total in totals.get()]

    def _zeros(self) -> Variables:
        t, unit = self.t, self.t.problem.unit
        zeros = [elements.constant(0, unit.sums)] * (t.rows.each * t.columns.each)
        return Variables(self.b, zeros, unit.limbs)

    def _step(self, step: Index, sums: Variables) -> None:
        """The one barrier both shows this step's tiles, and frees the last step's for refilling."""
        t = self.t
        self._wait(t.stages - 2)
        self.b.barrier()
        readers = list(map(cores.Reader, self.stages, self.shares, [step % t.stages] * 2))
        for _ in self._fetching(step + (t.stages - 1)):
            cores.multiply(self.b, t, readers, sums)

    def _fetching(self, step: Index) -> Iterator[None]:
        """Fetch the tiles of a step, if there is such a step, while the body runs."""
        b, t = self.b, self.t
        term, slot = (self.part * t.steps + step) * t.depth, step % t.stages
        ends = [
            stage.fetch(
                b, self.thread, t.threads, (self.batch, line, term), within(step, t.steps), slot
            )
            for stage, line in zip(self.stages, self.origins, strict=True)
            if step.low < t.steps
        ]
        if self.is_asynchronous:
            b.instruction(COMMIT, [])
        yield
        for finish in ends:
            finish()

    def _wait(self, pending: int) -> None:
        if self.is_asynchronous:
            self.b.instruction(WAIT, [], [expr.const(pending, np.int32)])

    def store(self, totals: Sequence[Element], dtype: np.dtype, sink: Sink) -> None:
        """The sums go to a private array, so that one copy of the sink's code can index them."""
        b, p, (rows, columns) = self.b, self.t.problem, self.shares
        tile = Array.new((rows.side.each, columns.side.each), dtype)
        tile = replace(tile, buffer=replace(tile.buffer, private=True))
        for at, total in zip(np.ndindex(tile.shape), totals, strict=True):
            tile.store(b, tuple(map(Index, at)), elements.cast(total, dtype))
        width = math.gcd(columns.run, p.n)
        for i in b.loop(rows.side.each, role="unrolled"):
            row = self.origins[0] + rows.line(i)
            for j in b.loop(columns.side.each // width, role="unrolled"):
                column = self.origins[1] + columns.line(j * width)
                for _ in b.where((*within(row, p.m), *within(column, p.n))):
                    value = tile.load(b, (i, j * width + lanes(width)))
                    sink(b, (self.part, self.batch, row, column + lanes(width)), [value])
