"""Matrix products on the CPU: loops round one register tile."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from nbx.ir.builder import Builder
from nbx.ir.index import ZERO, Index, Point, Var, ravel, unravel
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, even_split, round_up
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Element, part_dtypes
from nbx.kernels.common.access import Access
from nbx.kernels.common.matmul_problem import Matmul
from nbx.kernels.common.sources import Scratch, Sink, reindexed
from nbx.kernels.common.sums import RUN, Span, longest_run
from nbx.kernels.common.sweep import TASK_WORK, strips, sweep, vectors_of
from nbx.kernels.cpu import register_tiles
from nbx.kernels.cpu.register_tiles import Resident, Sums, product_tile, shifted
from nbx.targets.base import Cpu

# Deep blocks seldom revisit their totals, and tall ones seldom pack the right operand.
_DEPTH, _MOST_ROWS = 2 * RUN, 1024
# Most tile heights divide this.
_TALL = 360
# In a large product, a tile takes several terms in each step.
_GROUP, _LARGE_WORK = 4, 1 << 24
_FEWEST_MIRRORED = 64


def fits_l1(cpu: Cpu, p: Matmul) -> bool:
    return math.prod(p.rhs.shape[1:]) * p.dtype.itemsize <= cpu.l1_bytes // 2


def small(cpu: Cpu, p: Matmul) -> Kernel:
    """For a right operand that fits in L1. Tiles have exact sizes and go straight to the sink.

    An operand is packed only if it is costly or awkward to load, and is loaded more than once.
    """
    _, m, k, n = p.sizes
    height, width = register_tiles.matrix_tile(cpu, p.dtype, _TALL if _is_tall(p) else m, n)
    access = Access(p.rhs.shape, p.rhs.load)
    clash = k > 8 and register_tiles.rows_clash(p.rhs)
    awkward = p.rhs.cost or p.dtype.kind == "c" or access.scatter(2) or clash
    left = Scratch((1, height, k), p.dtype) if p.lhs.cost else None
    right = Scratch((1, k, n), p.dtype) if awkward and m > height else None
    terms = Span(k, role=register_tiles.role_for(k * height // 2))
    b = Builder()
    resident = Resident(b)

    def strip(batch: Index, top: Index, rows: int) -> None:
        def from_left(i: Index, term: Index) -> Element:
            return left.load(b, (ZERO, i, term)) if left else p.lhs.load(b, (batch, top + i, term))

        def from_right(term: Index, column: Index) -> Element:
            return (right or p.rhs).load(b, (ZERO if right else batch, term, column))

        if right:
            for _ in resident.unless_holding(batch):
                register_tiles.pack(b, cpu, p.rhs, (batch, 0, 0), (1, k, n), right)
        if left:
            register_tiles.pack(b, cpu, p.lhs, (batch, top, 0), (1, rows, k), left)
        lines = [Index(i) for i in range(rows)]
        for first, count in strips(b, n, width):
            columns = [first + x for x in vectors_of(count, cpu.lanes(p.dtype))]
            sums = product_tile(b, p.dtype, lines, columns, terms, from_left, from_right)
            for (i, j), total in sums.items():
                p.sink(b, (batch, top + i, j), [total])

    for batch, top, rows in _small_strips(b, cpu, p, height):
        strip(batch, top, rows)
    return b.finish("matmul_small", math.prod(p.sizes))


def _is_tall(p: Matmul) -> bool:
    """The rows of one tall matrix are most likely a batch, so the code leaves their number open."""
    return p.sizes[0] == 1 and p.sizes[1] >= _TALL


def _small_strips(
    b: Builder, cpu: Cpu, p: Matmul, height: int
) -> Iterator[tuple[Index, Index, int]]:
    """Each strip's matrix, first row and number of rows. Only a large matrix is shared out."""
    batches, m, k, n = p.sizes
    if m * k * n <= 16 * TASK_WORK and not _is_tall(p):
        for (batch,) in sweep(b, cpu, (batches,), 1, m * k * n // 4 + 1):
            yield from ((batch, top, rows) for top, rows in strips(b, m, height))
        return
    whole, rest = divmod(m, height)
    shape = batches, whole + (rest > 0 or _is_tall(p))
    for batch, number in sweep(b, cpu, shape, 1, height * k * n // 4 + 1):
        top = number * height
        for _ in b.where((b.size(whole) - 1 - number,)):
            yield batch, top, height
        for _ in b.where((number - b.size(whole),)):
            if _is_tall(p):
                left = (b.size(m) - top).loosely(0, height)
                yield from ((batch, top + row, 1) for row in b.loop(left))
            else:
                yield batch, Index(m - rest), rest


def _gains_from_symmetry(p: Matmul) -> bool:
    """Whether it is `x @ x.T`, with sums long enough to repay a transposed copy of half of it."""
    batches, m, k, n = p.sizes
    if m != n or min(k, n) < _FEWEST_MIRRORED:
        return False
    b, (batch, i, term) = Builder(), (Index.of(Var(size)) for size in (batches, m, k))
    return p.lhs.load(b, (batch, i, term)) is p.rhs.load(b, (batch, term, i))


def _block_sizes(cpu: Cpu, p: Matmul, height: int, width: int) -> tuple[int, int, int]:
    """Of the blocks whose right operand stays in L2, those with which the threads end soonest."""
    batches, m, k, n = p.sizes
    depth = round_up(even_split(k, _DEPTH // len(part_dtypes(p.dtype))), 16)
    widest = max(width, cpu.l2_bytes // 2 // (depth * p.dtype.itemsize) // width * width)

    def cycles(block: tuple[int, int]) -> float:
        rows, columns = block
        rounds = ceil_div(batches * ceil_div(m, rows) * ceil_div(n, columns), cpu.threads)
        # The last task always runs partly alone. Packing an element costs dozens of products.
        return (rounds + 0.25) * (rows * columns + 8 * rows + 32 * columns)

    def sizes(size: int, most: int, multiple: int) -> set[int]:
        fewest = ceil_div(size, most)
        return {round_up(ceil_div(size, fewest + n), multiple) for n in range(4 * cpu.threads)}

    options = itertools.product(sizes(m, _MOST_ROWS, height), sizes(n, widest, width))
    rows, columns = min(sorted(options), key=cycles)
    return rows, depth, columns


class Blocked:
    """A task packs a block of the right operand, and runs strips of the left one past it.

    Whole tiles are summed into padded totals. Each step of a tile also asks for a little of what
    comes next, so that memory and arithmetic overlap. Of a symmetric product, only the upper
    triangle is summed.
    """

    def __init__(self, cpu: Cpu, p: Matmul) -> None:
        self.cpu, self.p, self.b = cpu, p, Builder()
        batches, m, k, n = p.sizes
        self.height, self.width = height, width = register_tiles.matrix_tile(cpu, p.dtype, m, n)
        self.is_symmetric = _gains_from_symmetry(p)
        # The blocks of a triangle are uneven, so it takes more of them to keep the threads busy.
        sharing = replace(cpu, threads=3 * cpu.threads - 2) if self.is_symmetric else cpu
        self.rows, self.depth, self.columns = _block_sizes(sharing, p, height, width)
        self.steps, self.panels = ceil_div(k, self.depth), self.columns // width
        self.counts = (batches, ceil_div(n, self.columns), ceil_div(m, self.rows))
        left, right = (Access(x.shape, x.load) for x in (p.lhs, p.rhs))
        # A transposed operand is packed several strips at a time, so that whole vectors are moved.
        is_across = left.scatter(1) < left.scatter(2)
        self.abreast = math.lcm(height, cpu.lanes(p.dtype)) // height if is_across else 1
        self.left = Scratch((1, self.abreast * height, self.depth), p.dtype, 1 if is_across else -1)
        # A spare row keeps the panels, which are packed side by side, in different sets of L1.
        self.right = Scratch((self.panels, 1, self.depth + 1, width), p.dtype)
        # With one step, a strip is finished before the next begins.
        strips = self.rows // height if self.steps > 1 else 1
        self.totals = Scratch((strips, height, self.columns), p.dtype)
        self.is_far = left.far_arrays > 0 and not is_across, right.far_arrays > 0
        # No hardware follows the short pieces in which a transposed operand is read.
        self.is_scattered = is_across and m * k * p.dtype.itemsize > cpu.l2_bytes
        self.group = _GROUP if math.prod(p.sizes) >= _LARGE_WORK else 1
        run = longest_run(p.dtype, self.depth)
        self.run = round_up(even_split(self.depth, run), self.group)
        self.resident = Resident(self.b)

    def kernel(self) -> Kernel:
        _, m, _, n = self.p.sizes
        for scratch, is_padded in ((self.left, m % self.height), (self.right, n % self.width)):
            if is_padded:
                register_tiles.clear(self.b, self.cpu, scratch)
        for task in self.b.tasks(math.prod(self.counts)):
            batch, block_column, block_row = unravel(task, self.counts)
            above = (block_column + 1) * self.columns - 1 - block_row * self.rows
            for _ in self.b.where((above,) if self.is_symmetric else ()):
                for step in self.b.loop(self.steps):
                    self.block(batch, block_column, block_row, step)
        return self.b.finish("matmul_blocked", math.prod(self.p.sizes))

    def block(self, batch: Index, block_column: Index, block_row: Index, step: Index) -> None:
        b, cpu, p, (_, m, k, n) = self.b, self.cpu, self.p, self.p.sizes
        top, start, first = block_row * self.rows, step * self.depth, block_column * self.columns
        deep, wide = (k - start).clamp(0, self.depth), (n - first).clamp(0, self.columns)
        identity = ravel((batch, block_column, step), (*self.counts[:2], self.steps))
        for _ in self.resident.unless_holding(identity):
            register_tiles.pack_panels(
                b, cpu, p.rhs, (batch, start, first), (1, deep, wide), self.right
            )
        bottom = first + wide if self.is_symmetric else m
        for strip in b.loop(
            ((bottom - top).clamp(0, self.rows) + (self.height - 1)) // self.height
        ):
            row = top + strip * self.height
            for _ in b.where((-(strip % self.abreast),)):
                extents = 1, self.rows_from(row, self.left.shape[1]), deep
                register_tiles.pack(b, cpu, p.lhs, (batch, row, start), extents, self.left)
            held = strip if self.steps > 1 else ZERO
            skipped = (row - first).clamp(0, self.columns) if self.is_symmetric else ZERO
            for panel in b.loop((wide + (self.width - 1)) // self.width, skipped // self.width):
                ahead = partial(self.look_ahead, (batch, row, start), strip, panel)
                for run in b.loop((deep + (self.run - 1)) // self.run):
                    terms = Span((deep - run * self.run).clamp(0, self.run), run * self.run)
                    self.add(held, panel, self.tile(strip, panel, terms, ahead), step + run)
            for _ in b.where((step - (self.steps - 1),)):
                self.unpack(held, (batch, row, first), skipped, wide, p.sink)
                if self.is_symmetric:
                    beyond = (row + self.height - first).clamp(0, self.columns)
                    self.unpack(held, (batch, row, first), beyond, wide, self.mirror)

    def unpack(self, strip: Index, corner: Point, start: Index, stop: Index, sink: Sink) -> None:
        """Some columns of a strip's totals."""
        totals = reindexed(self.totals, self.totals.shape, partial(shifted, (strip, 0, start)))
        extents = 1, self.rows_from(corner[1], self.height), (stop - start).clamp(0, self.columns)
        origin = shifted((0, 0, start), corner)
        register_tiles.unpack(self.b, self.cpu, totals, origin, extents, sink)

    def mirror(self, b: Builder, at: Point, values: Sequence[Element]) -> None:
        self.p.sink(b, (at[0], at[2], at[1]), values)

    def rows_from(self, row: Index, most: int) -> Index | int:
        m = self.p.sizes[1]
        return (m - row).clamp(1, most) if m % most or self.rows % most else most

    def tile(self, strip: Index, panel: Index, terms: Span, ahead: Callable[[Index], None]) -> Sums:
        b, dtype, top = self.b, self.p.dtype, strip % self.abreast * self.height
        return product_tile(
            b,
            dtype,
            [Index(i) for i in range(self.height)],
            vectors_of(self.width, self.cpu.lanes(dtype)),
            terms,
            lambda i, term: self.left.load(b, (ZERO, top + i, term)),
            lambda term, j: self.right.load(b, (panel, ZERO, term, j)),
            ahead,
            self.group,
        )

    def add(self, strip: Index, panel: Index, sums: Sums, earlier: Index) -> None:
        """Adds a tile to its totals, or starts them if the number of `earlier` runs is 0."""
        b, totals = self.b, self.totals
        places = {(strip, i, panel * self.width + j): total for (i, j), total in sums.items()}
        for _ in b.where((-earlier,)):
            for at, total in places.items():
                totals.store(b, at, total)
        for _ in b.where((earlier - 1,)):
            for at, total in places.items():
                totals.store(b, at, elements.add(totals.load(b, at), total))

    def look_ahead(self, corner: Point, strip: Index, panel: Index, term: Index) -> None:
        """The tiles of a strip share out the next strip, and those of a matrix the next matrix.

        The packed panel is left to the hardware, which keeps up with one stream from L2.
        """
        p, (batch, row, start) = self.p, corner
        prefetch = partial(register_tiles.prefetch, self.b, self.cpu)
        if self.steps > 1:
            size = self.height * self.width
            place = panel * size + term * ceil_div(size, self.depth)
            prefetch(self.totals, (strip + 1, ZERO, place))
        share = ceil_div(self.height, self.panels)
        for i in range(share if self.is_far[0] and share <= 4 else 0):
            line = row + self.height + (panel * share + i).clamp(0, self.height - 1)
            prefetch(p.lhs, (batch, line, start + term))
        if self.is_scattered:
            line = row + 2 * self.left.shape[1] - 1
            prefetch(p.lhs, (batch, line, start + term + panel % self.group))
        if self.is_far[1] and self.steps == self.counts[1] == 1 < self.counts[0]:
            number = strip * self.panels + panel
            pace = ceil_div(self.width * self.height, self.rows)
            prefetch(p.rhs, (batch + 1, ZERO, (number * self.depth + term) * pace))
