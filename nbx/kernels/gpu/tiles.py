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
from nbx.kernels.gpu import cores, reduce, tiling, vectors
from nbx.kernels.gpu.staging import Operand, Stage
from nbx.kernels.gpu.tiling import Problem, Tiling
from nbx.kernels.memory import Array, Sink, Variables, reindexed
from nbx.kernels.products import summing
from nbx.ops.products import Precision
from nbx.targets.base import Gpu
from nbx.targets.instructions import COMMIT, MMAS, WAIT, Mma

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
    mma = matrix_instruction(gpu, dtype, precision)
    staged = _staged_dtype(dtype, mma)
    (batches, m, k), n = lhs.shape, rhs.shape[1]
    feeds = lhs.feed(gpu, staged), rhs.feed(gpu, staged)
    is_rounded = precision == "float16" or (precision == "tensorfloat32" and mma is not None)
    t = tiling.choose(gpu, Problem(batches, m, n, k, staged, mma, feeds, is_rounded))
    if t.parts == 1:
        return [_kernel(name, t, lhs, rhs, lambda b, at, values: sink(b, at[1:], values))]
    partials = Array.new((t.parts, batches, m, n), dtype)
    terms = reindexed(partials, (batches, m, n, t.parts), lambda at: (at[-1], *at[:-1]))
    product = _kernel(name, t, lhs, rhs, lambda b, at, values: partials.store(b, at, *values))
    return [product, *reduce.schedule(gpu, summing(terms, sink))]


def _transposed(sink: Sink, b: Builder, at: Point, values: Sequence[Element]) -> None:
    sink(b, (at[0], at[2], at[1]), values)


def matrix_instruction(gpu: Gpu, dtype: np.dtype, precision: Precision) -> Mma | None:
    factors = None
    if dtype in (np.float64, np.complex128):
        factors = "f64"
    elif dtype == np.float32:
        factors = {"float16": "f16", "widened": "f16", "tensorfloat32": "tf32"}.get(precision)
    present = (mma for name, mma in MMAS.items() if name in gpu.instructions)
    return next((mma for mma in present if mma.factors == factors), None)


def _staged_dtype(dtype: np.dtype, mma: Mma | None) -> np.dtype:
    """Narrow integers wrap to the same result in 32 bits, which is what the hardware multiplies."""
    if mma and mma.factors == "f16":
        return np.dtype(np.float16)
    return np.dtype(np.int32) if dtype.itemsize < 4 else dtype


def _kernel(name: str, t: Tiling, lhs: Operand, rhs: Operand, sink: Sink) -> Kernel:
    """The sink takes positions (part, batch, row, column)."""
    b, p = Builder(), t.problem
    stages = [
        Stage(operand, feed, p.staged, (t.slots, side.lines, t.depth), cores.grain_bytes(p, feed))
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
        return totals.get()

    def _zeros(self) -> Variables:
        zero = elements.constant(0, self.t.problem.sums)
        return Variables(self.b, [zero] * (self.t.rows.each * self.t.columns.each), 1)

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
            tile.store(b, tuple(map(Index, at)), total)
        width = math.gcd(columns.run, p.n)
        for i in b.loop(rows.side.each, role="unrolled"):
            row = self.origins[0] + rows.line(i)
            for j in b.loop(columns.side.each // width, role="unrolled"):
                column = self.origins[1] + columns.line(j * width)
                for _ in b.where((*within(row, p.m), *within(column, p.n))):
                    value = tile.load(b, (i, j * width + lanes(width)))
                    sink(b, (self.part, self.batch, row, column + lanes(width)), [value])
