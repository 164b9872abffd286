"""Chooses a product's tiles, by a model of the cycles that each choice would take on one core."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar.elements import part_dtypes
from nbx.kernels.common.sums import RUN
from nbx.kernels.gpu.units import Unit
from nbx.targets.base import Gpu
from nbx.targets.gpu.instructions import WIDEST

_BLOCKS, _SCHEDULERS, _SHARED_RATE = 32, 4, 128
_LATENCY, _LAUNCH = 600, 5000  # Cycles.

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
    batches: int
    m: int
    n: int
    k: int
    unit: Unit
    feeds: tuple[Feed, Feed]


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
            f"{self.rows.each}×{self.columns.each}, {self.columns.lanes} lanes across, "
            f"{self.stages} stages, {self.parts} parts"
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
        down, across = ceil_div(p.m, self.rows.lines), ceil_div(p.n, self.columns.lines)
        return self.parts, p.batches, down, across

    @property
    def has_subtotals(self) -> bool:
        return self.problem.unit.needs_subtotals and self.steps > 3 * self.steps_in_subtotal // 2

    @property
    def steps_in_subtotal(self) -> int:
        """A complex product adds twice to each part, and float16 tensor cores truncate."""
        staged = self.problem.unit.staged
        return RUN // self.depth // (2 if staged.kind == "c" or dtypes.is_half(staged) else 1)

    @property
    def tile_bytes(self) -> int:
        lines = self.rows.lines + self.columns.lines
        return lines * self.depth * self.problem.unit.staged.itemsize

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
        p, unit = self.problem, self.problem.unit
        words = unit.sums.itemsize // 4
        sums = self.rows.each * self.columns.each * unit.limbs * (1 + self.has_subtotals)
        total = 24 + sums * words
        for side, feed in zip(self.sides, p.feeds, strict=True):
            if unit.mma:
                held = side.lanes * side.each * unit.mma.k * words
                total += held // (unit.mma.warp * unit.mma.packed)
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
    rings = (2, 3, 4) if any(feed.is_asynchronous for feed in p.feeds) else (2,)
    for sides, *rest in itertools.product(_blocks(gpu, p), _depths(p), _parts(gpu, p), rings):
        t = Tiling(p, *sides, *rest)
        if t.slots * t.tile_bytes <= gpu.shared_bytes and t.stages <= max(2, t.steps):
            yield t


def _blocks(gpu: Gpu, p: Problem) -> Iterator[tuple[Side, Side]]:
    mma = p.unit.mma
    for lanes in [mma.lanes] if mma else [(gpu.warp // n, n) for n in (8, 4, 2)]:
        # A matrix core's warp has at least 16 rows and 16 columns.
        counts = [(16 // n, 32 // n, 64 // n) if mma else (2, 4, 8) for n in lanes]
        for rows, columns in itertools.product(*map(_sides, (p.m, p.n), lanes, counts)):
            if rows.warps * columns.warps * gpu.warp <= _MOST_THREADS:
                yield rows, columns


def _sides(size: int, lanes: int, counts: tuple[int, ...]) -> list[Side]:
    sides = [Side(warps, lanes, each) for warps in (1, 2, 4, 8) for each in counts]
    return [side for side in sides if side is sides[0] or side.lines < 2 * size]


def _depths(p: Problem) -> list[int]:
    """A row of terms is one, two or four sectors."""
    depths = [size // p.unit.staged.itemsize for size in (32, 64, 128)]
    depths = [depth for depth in depths if not p.unit.mma or depth >= p.unit.terms]
    return [depth for depth in depths if depth == depths[0] or depth < 2 * p.k]


def _parts(gpu: Gpu, p: Problem) -> list[int]:
    """A sum is cut up when it is too long to be accurate, or its results too few to share out."""
    fewest = 1 if p.unit.staged.kind in "iu" else ceil_div(p.k, _LONGEST_PART)
    most = min(p.k // (2 * RUN), 32 * gpu.resident_threads // (p.batches * p.m * p.n))
    return [fewest, *(2**n for n in range(most.bit_length()) if 2**n > fewest)]


def cycles(gpu: Gpu, t: Tiling) -> float:
    """Blocks that share a core hide one another's waits, but add up its use of each unit."""
    p, core = t.problem, gpu.core
    blocks = ceil_div(math.prod(t.grid), max(1, gpu.resident_threads // 2048))
    together = min(
        _BLOCKS,
        core.threads // t.threads,
        core.registers // (t.threads * t.registers),
        gpu.shared_bytes // (t.slots * t.tile_bytes),
    )
    warps = t.threads // gpu.warp
    warp, shared_bytes = _warp_step(gpu, t)
    units = (
        warp * warps / _SCHEDULERS,
        (shared_bytes * warps + t.tile_bytes) / _SHARED_RATE,
        t.tile_bytes / core.cache,
    )
    # The units never overlap perfectly.
    step = 0.8 * max(units) + 0.2 * sum(units)
    storing = t.rows.lines * t.columns.lines * p.unit.staged.itemsize / core.memory
    busy = blocks * (t.steps * step + storing)
    alone = 2 * _LATENCY + t.steps * max(warp + _LATENCY / 8, _LATENCY / (t.stages - 1))
    waiting = ceil_div(blocks, together) * alone
    summing = _LAUNCH + blocks * storing if t.parts > 1 else 0
    return 0.8 * max(busy, waiting) + 0.2 * (busy + waiting) + summing


def _warp_step(gpu: Gpu, t: Tiling) -> tuple[float, float]:
    """A warp's cycles on its scheduler for one step, and the bytes that it reads from tiles."""
    unit, core, (rows, columns) = t.problem.unit, gpu.core, t.sides
    products = rows.each * columns.each * t.depth * unit.passes * gpu.warp
    if mma := unit.mma:
        products *= mma.k // unit.terms
        issued = products / (mma.m * mma.n * mma.k)
        rate = getattr(core, "mma_f16" if mma.takes_halves else f"mma_{mma.factors}")
        read: float = (rows.lanes * rows.each + columns.lanes * columns.each) * t.depth
        read *= unit.staged.itemsize
        loads = read / 256
    else:
        part = part_dtypes(unit.staged)[0]
        products *= 4 if part.kind != "f" and part.itemsize == 8 else 1
        issued = products / gpu.warp
        rate = core.i32 if part.kind != "f" else core.f32 if part.itemsize == 4 else core.f64
        loads = (rows.each + columns.each) * t.depth * unit.staged.itemsize / WIDEST
        read = loads * 256  # A wide load takes two passes, however many lanes share its words.
    moving = sum(count * (8 if feed.overlaps else 4) for feed, count in t.transfers())
    issuing = (issued + loads + moving + 20) * gpu.warp / core.issue
    return _SCHEDULERS * max(products / rate, issuing), read
