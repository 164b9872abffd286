"""Chooses a product's tiles, by a model of the cycles that each choice would take on one core."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nbx.ir.rounding import ceil_div
from nbx.kernels.sums import RUN
from nbx.targets.base import Gpu
from nbx.targets.instructions import WIDEST, Mma

# A core of a current data-centre GPU. The rates are peaks from the vendor's tables.
_SCHEDULERS, _THREADS, _BLOCKS, _REGISTERS = 4, 2048, 32, 1 << 16
_SHARED_RATE, _CACHE_RATE, _MEMORY_RATE = 128, 32, 14  # Bytes in a cycle.
_LATENCY, _LAUNCH = 600, 5000  # Cycles.
# For a warp's multiply-add: the instructions, and the cycles for which they hold their unit.
_MULTIPLY_ADD = {
    "f4": (1, 1),
    "f8": (1, 2),
    "c8": (4, 4),
    "c16": (4, 8),
    "i4": (1, 2),
    "i8": (4, 8),
}
# The multiply-adds in a cycle of one scheduler's tensor core, for each row of the instruction.
_TENSOR_RATE = {"f16": 16, "tf32": 8, "f64": 2}

# A thread can have 255 registers. The estimate must leave the assembler some room.
_MOST_REGISTERS = 232
_MOST_THREADS = 256
_LONGEST_PART = 64 * RUN


class Feed(NamedTuple):
    """How an operand is read: in vectors of `width`, along its terms or along its lines.

    A plain one lies in memory as its tiles hold it, so its bits need only be moved. An asynchronous
    one is moved by `COPY`, and not through registers. `overlaps` says that lines share elements.
    """

    along_terms: bool
    width: int
    is_plain: bool
    is_asynchronous: bool
    overlaps: bool


class Problem(NamedTuple):
    """`staged` is the dtype of the shared tiles. With no `mma`, each thread multiplies alone.

    If factors or results are rounded to 11 bits, that errs more than even a long float32 sum does.
    """

    batches: int
    m: int
    n: int
    k: int
    staged: np.dtype
    mma: Mma | None
    feeds: tuple[Feed, Feed]
    is_rounded: bool

    @property
    def sums(self) -> np.dtype:
        return np.dtype(np.float32) if self.staged == np.float16 else self.staged


class Side(NamedTuple):
    """A block's rows or its columns: so many warps, of so many lanes, with so many lines each."""

    warps: int
    lanes: int
    each: int

    @property
    def lines(self) -> int:
        return self.warps * self.lanes * self.each


@dataclass(frozen=True)
class Tiling:
    """A block takes `depth` terms at a step, and `steps` steps of one of `parts` of the sum.

    It fetches tiles `stages - 1` steps ahead of its arithmetic.
    """

    problem: Problem
    rows: Side
    columns: Side
    depth: int
    parts: int
    stages: int

    def __str__(self) -> str:
        return (
            f"{self.rows.lines}×{self.columns.lines}×{self.depth}, {self.threads} threads of "
            f"{self.rows.each}×{self.columns.each}, {self.stages} stages, {self.parts} parts"
        )

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.rows, self.columns

    @property
    def threads(self) -> int:
        return self.rows.warps * self.rows.lanes * self.columns.warps * self.columns.lanes

    @property
    def steps(self) -> int:
        return ceil_div(self.problem.k, self.depth * self.parts)

    @property
    def slots(self) -> int:
        return min(self.stages, self.steps)

    @property
    def grid(self) -> tuple[int, int, int, int]:
        p = self.problem
        return (
            self.parts,
            p.batches,
            ceil_div(p.m, self.rows.lines),
            ceil_div(p.n, self.columns.lines),
        )

    @property
    def has_subtotals(self) -> bool:
        p = self.problem
        is_needless = p.staged.kind in "iu" or p.is_rounded
        return not is_needless and self.steps > 3 * self.steps_in_subtotal // 2

    @property
    def steps_in_subtotal(self) -> int:
        """A complex product adds twice to each part, and float16 tensor cores truncate."""
        staged = self.problem.staged
        return RUN // self.depth // (2 if staged.kind == "c" or staged == np.float16 else 1)

    @property
    def tile_bytes(self) -> int:
        return (self.rows.lines + self.columns.lines) * self.depth * self.problem.staged.itemsize

    def transfers(self) -> Iterator[tuple[Feed, int]]:
        """How many vectors of each operand a thread moves at a step."""
        for side, feed in zip(self.sides, self.problem.feeds, strict=True):
            yield feed, ceil_div(side.lines * self.depth, feed.width * self.threads)

    @property
    def ends_in_branch(self) -> bool:
        """Whether only some threads have something to store in a tile at the end of a step."""
        return any(
            not feed.is_asynchronous and side.lines * self.depth % (feed.width * self.threads)
            for side, feed in zip(self.sides, self.problem.feeds, strict=True)
        )

    @property
    def registers(self) -> int:
        p = self.problem
        words = p.sums.itemsize // 4
        total = 24 + self.rows.each * self.columns.each * words * (1 + self.has_subtotals)
        for side, feed in zip(self.sides, p.feeds, strict=True):
            if p.mma:
                total += side.lanes * side.each * p.mma.k * p.staged.itemsize // 128
            else:
                total += side.each * (WIDEST // 4 if feed.along_terms else words)
        for feed, count in self.transfers():
            # A transfer has addresses, and a patch's also has the position that its mask needs.
            indices = 4 if feed.overlaps else 2
            total += count * (indices if feed.is_asynchronous else 2 * indices + feed.width * words)
        return total


@functools.lru_cache(maxsize=64)
def ranked(gpu: Gpu, problem: Problem) -> list[Tiling]:
    """The tilings that fit, with the fastest first."""
    fitting = (t for t in _candidates(gpu, problem) if t.registers <= _MOST_REGISTERS)
    return sorted(fitting, key=functools.partial(cycles, gpu))


def choose(gpu: Gpu, problem: Problem) -> Tiling:
    return ranked(gpu, problem)[0]


def _candidates(gpu: Gpu, p: Problem) -> Iterator[Tiling]:
    for rows, columns in _blocks(gpu, p):
        for depth in _depths(p):
            tile_bytes = (rows.lines + columns.lines) * depth * p.staged.itemsize
            most = 3 if any(feed.is_asynchronous for feed in p.feeds) else 2
            if (stages := min(most, gpu.shared_bytes // tile_bytes)) >= 2:
                yield from (Tiling(p, rows, columns, depth, n, stages) for n in _parts(gpu, p))


def _blocks(gpu: Gpu, p: Problem) -> Iterator[tuple[Side, Side]]:
    for across in (4,) if p.mma else (8, 4):
        # A tensor core's warp has at least 16 rows and 16 columns.
        heights, widths = ((2, 4, 8), (4, 8, 16)) if p.mma else ((2, 4, 8), (2, 4, 8))
        sides = _sides(p.m, gpu.warp // across, heights), _sides(p.n, across, widths)
        for rows, columns in itertools.product(*sides):
            if rows.warps * columns.warps * gpu.warp <= _MOST_THREADS:
                yield rows, columns


def _sides(size: int, lanes: int, counts: tuple[int, ...]) -> list[Side]:
    sides = [Side(warps, lanes, each) for warps in (1, 2, 4, 8) for each in counts]
    return [side for side in sides if side is sides[0] or side.lines < 2 * size]


def _depths(p: Problem) -> list[int]:
    """A row of terms is one, two or four sectors."""
    depths = [size // p.staged.itemsize for size in (32, 64, 128)]
    depths = [depth for depth in depths if not p.mma or depth >= p.mma.k]
    return [depth for depth in depths if depth == depths[0] or depth < 2 * p.k]


def _parts(gpu: Gpu, p: Problem) -> list[int]:
    """A sum is cut up when it is too long to be accurate, or its results too few to share out."""
    fewest = 1 if p.staged.kind in "iu" else ceil_div(p.k, _LONGEST_PART)
    most = min(p.k // (2 * RUN), 32 * gpu.resident_threads // (p.batches * p.m * p.n))
    return [fewest, *(2**n for n in range(most.bit_length()) if 2**n > fewest)]


def cycles(gpu: Gpu, t: Tiling) -> float:
    """Blocks that share a core hide one another's waits, but add up its use of each unit."""
    p, cores = t.problem, max(1, gpu.resident_threads // _THREADS)
    parts, batches, down, across = t.grid
    blocks = ceil_div(parts * batches * down * across, cores)
    together = min(
        _BLOCKS,
        _THREADS // t.threads,
        _REGISTERS // (t.threads * t.registers),
        gpu.shared_bytes // (t.slots * t.tile_bytes),
    )
    warps = t.threads // gpu.warp
    warp, shared_bytes = _warp_step(t)
    units = (
        warp * warps / _SCHEDULERS,
        (shared_bytes * warps + t.tile_bytes) / _SHARED_RATE,
        t.tile_bytes / _CACHE_RATE,
    )
    # The units never overlap perfectly.
    step = 0.8 * max(units) + 0.2 * sum(units)
    storing = t.rows.lines * t.columns.lines * p.sums.itemsize / _MEMORY_RATE
    busy = blocks * (t.steps * step + storing)
    alone = 2 * _LATENCY + t.steps * max(warp + _LATENCY / 8, _LATENCY / (t.stages - 1))
    waiting = ceil_div(blocks, together) * alone
    summing = _LAUNCH + blocks * storing if parts > 1 else 0
    return 0.8 * max(busy, waiting) + 0.2 * (busy + waiting) + summing


def _warp_step(t: Tiling) -> tuple[float, float]:
    """A warp's cycles on its scheduler for one step, and the bytes that it reads from tiles."""
    p, (rows, columns) = t.problem, t.sides
    products = rows.each * columns.each * t.depth
    if p.mma:
        products *= 32 * (4 if p.staged.kind == "c" else 1)
        issued = products / (p.mma.m * p.mma.n * p.mma.k)
        held = products / (p.mma.m * _TENSOR_RATE[p.mma.factors])
        read: float = (
            (rows.lanes * rows.each + columns.lanes * columns.each) * t.depth * p.staged.itemsize
        )
        loads = read / 256
    else:
        costs = _MULTIPLY_ADD[p.staged.str[1:].replace("u", "i")]
        issued, held = (products * cost for cost in costs)
        loads = (rows.each + columns.each) * t.depth * p.staged.itemsize / WIDEST
        read = loads * 256  # A wide load takes two passes, however many lanes share its words.
    moving = sum(count * (8 if feed.overlaps else 4) for feed, count in t.transfers())
    return max(held, issued + loads + moving + 20), read
