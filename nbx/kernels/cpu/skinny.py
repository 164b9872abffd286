"""Products of a few rows and a large matrix on the CPU.

Each element of the matrix has too few uses to repay packing, so it is read once, in place and in
the order of its memory. A task takes one part of the sum, for one block of columns.
"""

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.index import ZERO, Index, Mask, Point, lanes, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, even_split, round_up
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Complex, Element, part_dtypes
from nbx.kernels.common.access import Access
from nbx.kernels.common.matmul_problem import Matmul, summing
from nbx.kernels.common.sources import (
    Array,
    Scratch,
    Sink,
    Source,
    load_or_zero,
    map_parts,
    parts_last,
    reindexed,
)
from nbx.kernels.common.sums import RUN, Span, Tile
from nbx.kernels.common.sweep import stored, strips
from nbx.kernels.cpu import reduce, register_tiles
from nbx.kernels.cpu.register_tiles import Extents, Factors, shifted
from nbx.targets.base import CACHE_LINE, Cpu

_FEW_ROWS, _FEW_TERMS = 32, 16
# Inner products overlap poorly with reads from memory, which only very few rows make up for.
_FEWEST_ROWS = 12
# Fused work on the matrix is repeated for each strip of the rows.
_LIGHT_WORK = 4
_SHORTEST_RUN_BYTES = 2048


def schedule(cpu: Cpu, p: Matmul) -> list[Kernel]:
    """No kernels, unless the product is of this kind or its transpose is."""
    for side in sorted((p, p.transposed), key=lambda x: x.sizes[1]):
        _, m, k, n = side.sizes
        is_large = k * n * p.dtype.itemsize > cpu.l1_bytes
        if m > _FEW_ROWS or not is_large or side.rhs.cost > _LIGHT_WORK:
            continue
        access, width = Access(side.rhs.shape, side.rhs.load), cpu.lanes(p.dtype)
        if not access.scatter(2) and n >= max(2, width // 2) and k > _FEW_TERMS:
            return _ByRows(cpu, side).kernels()
        # A reduction is as quick for one real row.
        is_shared = m > 1 or (n > 1 and p.dtype.kind == "c")
        is_few = m <= _FEWEST_ROWS or not access.far_arrays
        if not access.scatter(1) and is_shared and is_few and k >= 16 * width:
            is_awkward = side.lhs.cost or Access(side.lhs.shape, side.lhs.load).scatter(2)
            rows, first = stored(cpu, side.lhs) if is_awkward else (side.lhs, [])
            return [*first, *_ByColumns(cpu, replace(side, lhs=rows)).kernels()]
    return []


class _Skinny:
    """A part has `length` terms. A block is within `limits`, and a multiple of `width` columns."""

    def __init__(self, cpu: Cpu, p: Matmul, length: int, width: int, limits: range) -> None:
        self.cpu, self.p, self.b, self.length, self.width = cpu, p, Builder(), length, width
        batches, m, k, n = p.sizes
        parts = ceil_div(k, length)
        wanted = ceil_div(n * batches * parts, 4 * cpu.threads - 3)
        self.columns = round_up(even_split(n, max(limits.start, min(limits.stop, wanted))), width)
        self.counts = batches, ceil_div(n, self.columns), parts
        self.totals = Scratch((1, m, self.columns), p.dtype)

    def block(self, corner: Point, wide: Index) -> None:
        """Fills the totals from the part and the block of the matrix that start at `corner`."""
        raise NotImplementedError

    def kernels(self) -> list[Kernel]:
        cpu, p, (batches, m, _, n) = self.cpu, self.p, self.p.sizes
        if self.counts[2] == 1:
            return [self._kernel(None)]
        partials = Array.new((self.counts[2], batches, m, n), p.dtype)
        total = reduce.schedule(cpu, summing(parts_last(partials), p.sink))
        return [self._kernel(partials), *total]

    def _kernel(self, partials: Array | None) -> Kernel:
        b, (batches, m, k, n) = self.b, self.p.sizes
        for task in b.tasks(math.prod(self.counts)):
            batch, block, part = unravel(task, self.counts)
            first = block * self.columns
            wide = (n - first).clamp(0, self.columns)
            self.block((batch, part * self.length, first), wide)
            sink = _to_part(partials, part) if partials else self.p.sink
            register_tiles.unpack(b, self.cpu, self.totals, (batch, 0, first), (1, m, wide), sink)
        return b.finish("matmul_skinny", batches * k * n * (m + 2))


def _to_part(partials: Array, part: Index) -> Sink:
    return lambda b, at, values: partials.store(b, (part, *at), values[0])


class _ByRows(_Skinny):
    """The matrix's rows are contiguous. Multiples of a few of them at a time join the totals."""

    def __init__(self, cpu: Cpu, p: Matmul) -> None:
        _, m, k, n = p.sizes
        self.height, width = register_tiles.matrix_tile(cpu, p.dtype, m, n)
        # Short rows make one stream. Of long ones, a core can follow only so many.
        abreast = 8 if m == 1 else 16
        self.depth = max(abreast, min(RUN // 2, cpu.l1_bytes // 4 // (n * p.dtype.itemsize)))
        length = round_up(even_split(k, 32 * self.depth), self.depth)
        widest = min(cpu.l1_bytes // 2, cpu.l2_bytes // 8 // m)
        limits = (x // p.dtype.itemsize for x in (_SHORTEST_RUN_BYTES, widest))
        super().__init__(cpu, p, length, width, range(*limits))
        # What several tiles read is packed if it would not stay in L1 by itself.
        is_reread = m > self.height
        is_packed = p.lhs.cost or (is_reread and register_tiles.rows_clash(p.lhs))
        self.left = Scratch((1, m, self.depth), p.dtype) if is_packed else None
        is_packed = m > 2 * self.height and register_tiles.rows_clash(p.rhs)
        self.right = Scratch((1, self.depth, width), p.dtype) if is_packed else None

    def staged(self, source: Source, to: Scratch | None, at: Point, extents: Extents) -> Source:
        """The block of `source` that starts `at` a position."""
        if not to:
            return reindexed(source, source.shape, partial(shifted, at))
        register_tiles.pack(self.b, self.cpu, source, at, extents, to)
        return to

    def block(self, corner: Point, wide: Index) -> None:
        b, (_, m, k, n), (batch, start, first) = self.b, self.p.sizes, corner
        register_tiles.clear(b, self.cpu, self.totals)
        deep = (k - start).clamp(0, self.length)
        for number in b.loop((deep + (self.depth - 1)) // self.depth):
            term = start + number * self.depth
            count = (deep - number * self.depth).clamp(0, self.depth)
            left = self.staged(self.p.lhs, self.left, (batch, ZERO, term), (1, m, count))
            strip = partial(self.strip, left, (batch, term, first), count)
            for column in b.loop(wide // self.width):
                strip(column * self.width, self.width)
            if rest := n % self.width:
                for _ in b.where((first + self.columns - n,)):
                    strip(Index((n - rest) % self.columns), rest)

    def strip(self, left: Source, corner: Point, terms: Index, start: Index, count: int) -> None:
        b, p = self.b, self.p
        origin = shifted((0, 0, start), corner)
        right = self.staged(p.rhs, self.right, origin, (1, terms, count))
        if self.right:
            self.look_ahead(origin, terms)
        for top, height in strips(b, p.sizes[1], self.height):
            sums = register_tiles.product_tile(
                b,
                p.dtype,
                [top + i for i in range(height)],
                _registers(count, self.cpu.lanes(p.dtype)),
                Span(terms),
                lambda i, term: left.load(b, (ZERO, i, term)),
                lambda term, j: _dealt(right.load(b, (ZERO, term, j))),
                # One real row has registers to spare for unrolling.
                group=8 if p.sizes[1] == 1 and p.dtype.kind != "c" else 1,
            )
            for (i, j), subtotal in sums.items():
                at = ZERO, i, start + j
                total = elements.add(self.totals.load(b, at), _dealt(subtotal, is_undone=True))
                self.totals.store(b, at, total)

    def look_ahead(self, origin: Point, terms: Index) -> None:
        """Rows that clash would only evict each other from L1, so they go to L2."""
        b, p, cpu = self.b, self.p, replace(self.cpu, prefetch_level=2)
        for term in b.loop(terms):
            for offset in range(2 * self.width, 3 * self.width, CACHE_LINE // p.dtype.itemsize):
                register_tiles.prefetch(b, cpu, p.rhs, shifted(origin, (ZERO, term, Index(offset))))


def _registers(count: int, width: int) -> list[Index]:
    return [start + lanes(min(width, count - start)) for start in range(0, count, width)]


class _ByColumns(_Skinny):
    """The matrix's columns are contiguous. Vectors lie along the sum, as for inner products."""

    def __init__(self, cpu: Cpu, p: Matmul) -> None:
        _, m, k, n = p.sizes
        self.lanes = count = cpu.lanes(p.dtype)

        def cycles(tile: tuple[int, int]) -> float:
            step = register_tiles.step_cycles(cpu, p.dtype, *map(Factors, tile))
            return ceil_div(m, tile[0]) * ceil_div(n, tile[1]) * step

        self.height, width = min(itertools.product(range(1, 5), range(1, 5)), key=cycles)
        length = round_up(even_split(k, RUN * count // len(part_dtypes(p.dtype))), count)
        super().__init__(cpu, p, length, width, range(4 * width, 256))

    def block(self, corner: Point, wide: Index) -> None:
        b, (_, m, _, n), first = self.b, self.p.sizes, corner[2]
        for strip in b.loop((wide + (self.width - 1)) // self.width):
            places = [strip * self.width + j for j in range(self.width)]
            # Spare columns repeat the last.
            columns = [(first + j).clamp(0, n - 1) for j in places]
            for top, height in strips(b, m, self.height):
                lines = [top + i for i in range(height)]
                sums = self.tile(corner, lines, columns)
                for (i, j), total in zip(itertools.product(lines, places), sums, strict=True):
                    self.totals.store(b, (ZERO, i, j), total)

    def tile(self, corner: Point, lines: list[Index], columns: list[Index]) -> list[Element]:
        b, p, k, (batch, start, _) = self.b, self.p, self.p.sizes[2], corner
        tile = Tile(b, p.dtype, len(lines) * len(columns), self.lanes)

        def add(term: Index, mask: Mask = ()) -> None:
            left = [load_or_zero(b, p.lhs, (batch, i, term), mask) for i in lines]
            right = [load_or_zero(b, p.rhs, (batch, term, j), mask) for j in columns]
            tile.add_products(itertools.product(map(_dealt, left), map(_dealt, right)))

        for number in b.loop((k - start).clamp(0, self.length) // self.lanes):
            add(start + number * self.lanes + lanes(self.lanes))
        if k % self.lanes:
            for _ in b.where((start + self.length - k,)):
                add(last := k - k % self.lanes + lanes(self.lanes), within(last, k))
        return map_parts(partial(register_tiles.across_lanes, Expr.__add__), tile.get())


def _dealt(x: Element, is_undone: bool = False) -> Element:
    """Complex lanes in the order that is cheapest to load, since nothing crosses 128 bits."""
    if not isinstance(x, Complex) or (count := x.real.lanes) % (
        each := 16 // x.real.dtype.itemsize
    ):
        return x
    order = np.arange(count).reshape(2, -1, each // 2).swapaxes(0, 1).ravel()
    picks = (order.argsort() if is_undone else order).tolist()
    return elements.partwise(partial(expr.permute, picks), x)
