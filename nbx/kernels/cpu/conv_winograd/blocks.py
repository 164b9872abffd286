"""The main kernel. A task takes one block of the result through these steps:

1. Pack its inputs, padding and all, and find the norms of each position's channels.
2. Test each position (`accuracy.py`).
3. Unless most fail: transform the inputs, make a matrix product at each point, and transform back.
4. Sum the other positions directly.
5. Hand the block to the sink.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Shape
from nbx.ir.index import ZERO, Index, Point, lanes, ravel, unravel, within, within_shape
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, round_up
from nbx.ir.scalar.elements import Element, constant, real
from nbx.kernels.common import sums
from nbx.kernels.common.conv_geometry import CHANNEL, IMAGE, Candidate, Convolution
from nbx.kernels.common.sources import Part, Place, Scratch, Variables, row_of
from nbx.kernels.common.sums import Span
from nbx.kernels.common.sweep import nest, serial_sweep, strips, unrolled
from nbx.kernels.cpu import register_tiles
from nbx.kernels.cpu.conv_winograd import accuracy
from nbx.kernels.cpu.conv_winograd.algorithms import Digits, transformed
from nbx.kernels.cpu.conv_winograd.filters import Filters, Planar, reals
from nbx.kernels.cpu.conv_winograd.plans import Plan, best
from nbx.kernels.cpu.register_tiles import Factors, holds_left, role_for, shifted, step_cycles
from nbx.targets.base import CACHE_LINE, Cpu

# So many terms are written out in a loop of products, and at most so many in a sum of norms.
_UNROLLED, _UNROLLED_TAPS = 4, 12


def candidate(cpu: Cpu, p: Convolution) -> Candidate | None:
    plan = best(cpu, p)
    return Candidate(plan.cycles, partial(_kernels, plan)) if plan else None


def _kernels(plan: Plan) -> list[Kernel]:
    filters = Filters(plan)
    writer = _Writer(plan, filters)
    for task in writer.b.tasks(math.prod(plan.counts)):
        writer.task(task)
    return [filters.kernel(), writer.b.finish("winograd", plan.p.work)]


def _at_each_point(plan: Plan, shape: Shape) -> Place:
    """Points lie an odd number of lines apart, or they would all fall in one set of the cache."""
    line, rank = CACHE_LINE // plan.dtype.itemsize, len(plan.points)
    pitch = (ceil_div(math.prod(shape), line) | 1) * line
    whole = Scratch((*plan.points, pitch), plan.dtype)
    return Part(whole, (*plan.points, *shape), lambda at: (*at[:rank], ravel(at[rank:], shape)))


def _lane_sums(vectors: Sequence[Expr]) -> Expr:
    """Of as many vectors as lanes: each lane has the sum of one."""
    count = len(vectors)
    while half := len(vectors) // 2:
        kept = [n + count if n & half else n for n in range(count)]
        moved = [n ^ half for n in kept]
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [expr.permute(kept, *pair) + expr.permute(moved, *pair) for pair in pairs]
    return vectors[0]


def _larger(x: Expr, y: Expr) -> Expr:
    return expr.where(x > y, x, y)


class _Writer:
    def __init__(self, plan: Plan, filters: Filters) -> None:
        self.plan, self.p, self.filters, self.b = plan, plan.p, filters, Builder()
        self.vector, self.norm_dtype = lanes(plan.lanes), filters.limits.dtype
        *lines, row = plan.slab
        row = round_up(row, plan.lanes)
        self.slab = Scratch((plan.parts, *lines, row, plan.channels), plan.dtype)
        self.lane_norms = Scratch((2, row, plan.lanes), self.norm_dtype)
        # A vector of positions may run past the end of its row.
        overrun = plan.lanes * plan.cuts[-1].axis.window.stride
        self.norms = Scratch((2, *lines, row + overrun), self.norm_dtype)
        *lines, row = plan.positions
        self.failed = Scratch((*lines, round_up(row, plan.lanes)), self.norm_dtype)
        self.listed = Scratch((math.prod(plan.positions),), np.dtype(np.int64))
        self.inputs = _at_each_point(plan, plan.inputs)
        self.products = _at_each_point(plan, (*plan.runs, plan.width))
        self.totals = Scratch((plan.parts, *plan.positions, plan.panels * plan.width), plan.dtype)
        for scratch in (self.slab, self.norms):
            register_tiles.clear(self.b, plan.cpu, scratch)

    def task(self, task: Index) -> None:
        b, p, plan, (group, *number) = self.b, self.p, self.plan, unravel(task, self.plan.counts)
        origin, extents = register_tiles.piece(tuple(number), plan.positions, p.shape[1:-1])
        if plan.block[0] > 1:
            images = (b.size(p.shape[IMAGE]) - origin[0]).loosely(1, plan.block[0])
            extents = (images, *extents[1:])
        self.pack(group, origin, extents[0])
        failures = self.test(group, extents)
        is_fast = failures <= self.most_failures()
        with b.when(is_fast):
            for step in nest(b, plan.steps):
                first = tuple(map(Index.__mul__, step, plan.batch))
                self.transform_inputs(first)
                for panel in b.loop(plan.panels):
                    for point in nest(b, plan.points):
                        self.fetch_ahead(task + 1, (*step, panel, *point))
                        self.multiply(
                            point, row_of(self.filters.transformed, (group, panel, *point))
                        )
                    self.transform_products(first, panel)
        with b.when(failures > 0):
            self.sum_directly(group, self.list_positions(extents, is_fast))

        def hand_over(b: Builder, at: Point) -> None:
            total = Planar(self.totals, p.dtype).load(b, at)
            p.sink(b, (group, *shifted((*origin, 0), at)), [total])

        serial_sweep(b, plan.cpu, (*extents, p.shape[CHANNEL]), hand_over)

    # The inputs, and the test

    def pack(self, group: Index, origin: Point, images: Index) -> None:
        b, p, length = self.b, self.p, self.plan.slab[-1]
        *corner, left = p.under(origin[1:], [ZERO for _ in p.axes])
        begin, end = ((edge - left).clamp(0, length) for edge in (0, p.axes[-1].size))
        slab = Planar(self.slab, p.dtype)

        def fill(line: Point, first: Index, last: Index, padding: bool) -> None:
            def body(b: Builder, at: Point) -> None:
                at = (*line, first + at[0], at[1])
                source = (group, *shifted((origin[0], *corner, left, 0), at))
                slab.store(b, at, constant(0, p.dtype) if padding else p.x.load(b, source))

            channels = self.plan.channels if padding else p.x.shape[CHANNEL]
            serial_sweep(b, self.plan.cpu, [(last - first).clamp(0, length), channels], body)

        for line in nest(b, [images, *self.plan.slab[1:-1]]):
            inside = within_shape(shifted(corner, line[1:]), p.x.shape[2:-2])
            fill(line, ZERO, begin, padding=True)
            for _ in b.where(inside):
                fill(line, begin, end, padding=False)
            rest = expr.where(b.holds(inside), *(b.position(x, np.int64) for x in (end, begin)))
            fill(line, b.index(rest, length + 1, in_bounds=True), Index(length), padding=True)
            self.find_norms(line)

    def fetch_ahead(self, task: Index, turn: Point) -> None:
        """Into L2, a share of another task's inputs for each matrix product of this one."""
        b, p, plan = self.b, self.p, self.plan
        if p.accesses()[0].scatter(CHANNEL):
            return
        group, *number = unravel(task, plan.counts)
        image, *first = map(Index.__mul__, number, plan.positions)
        corner = (image, *p.under(first, [ZERO for _ in p.axes]))
        turns, places = (*plan.steps, plan.panels, *plan.points), math.prod(plan.slab)
        cpu, line = replace(plan.cpu, prefetch_level=2), CACHE_LINE // p.dtype.itemsize
        for place in b.chunk(ravel(turn, turns), ceil_div(places, math.prod(turns)), places):
            at = shifted(corner, unravel(place, plan.slab))
            for n in b.loop(ceil_div(p.x.shape[CHANNEL], line)):
                register_tiles.prefetch(b, cpu, p.x, (group, *at, n * line))

    def find_norms(self, line: Point) -> None:
        b, plan, zero = self.b, self.plan, expr.const(0, self.norm_dtype)
        row, vectors = self.lane_norms.shape[1], plan.channels // plan.lanes
        for position in b.loop(row):
            norms = Variables(b, [zero, zero], plan.lanes)
            for vector in b.loop(vectors, role=role_for(vectors * plan.parts)):
                for part in map(Index, range(plan.parts)):
                    at = (part, *line, position, vector * plan.lanes + self.vector)
                    norms.set(accuracy.with_element(reals(norms), real(self.slab.load(b, at))))
            for number, norm in enumerate(norms.get()):
                self.lane_norms.store(b, (Index(number), position, self.vector), norm)

        def summed(number: int, first: Index) -> Expr:
            places = ((Index(number), first + n, self.vector) for n in range(plan.lanes))
            return _lane_sums([real(self.lane_norms.load(b, at)) for at in places])

        for first, _ in strips(b, row, plan.lanes):
            magnitudes, squares = summed(0, first), summed(1, first)
            for number, x in enumerate(
                (magnitudes, accuracy.without_underflow(magnitudes, squares))
            ):
                self.norms.store(b, (Index(number), *line, first + self.vector), x)

    def test(self, group: Index, extents: Point) -> Expr:
        """Marks the positions that fail, and counts them."""
        b, plan, limit = self.b, self.plan, self.limit(group)
        zero = expr.const(0, self.norm_dtype)
        count = Variables(b, [zero], plan.lanes)
        for *line, vector in nest(b, [*extents[:-1], (extents[-1] + plan.lanes - 1) // plan.lanes]):
            at = (*line, vector * plan.lanes + self.vector)
            # The zeros that fill a last piece of taps do not keep their inputs out of the error.
            squares = self.window_sum(1, at, [cut.taps for cut in plan.cuts])
            if plan.dtype.kind == "f":
                magnitudes = self.window_sum(0, at, self.p.w.shape[1:-2])
                passes = accuracy.is_accurate(magnitudes, squares, limit)
            else:
                passes = accuracy.is_exact(squares, limit, 8 * plan.dtype.itemsize - plan.doublings)
            failed = expr.where(passes | ~b.holds(within(at[-1], extents[-1])), zero, 1)
            self.failed.store(b, at, failed)
            count.set([reals(count)[0] + failed])
        return register_tiles.across_lanes(Expr.__add__, reals(count)[0])

    def limit(self, group: Index) -> Expr:
        """That of the group's most demanding filter."""
        b, plan = self.b, self.plan
        most = Variables(b, [expr.const(0, self.norm_dtype)], plan.lanes)
        for panel in b.loop(plan.panels):
            for vector in plan.vectors:
                limits = real(self.filters.limits.load(b, (group, panel, vector)))
                most.set([_larger(reals(most)[0], limits)])
        return register_tiles.across_lanes(_larger, reals(most)[0])

    def window_sum(self, number: int, at: Point, taps: Sequence[int]) -> Expr:
        b, total = self.b, Variables(self.b, [expr.const(0, self.norm_dtype)], self.plan.lanes)
        looped = next(n for n in itertools.count() if math.prod(taps[n:]) <= _UNROLLED_TAPS)
        for outer in nest(b, taps[:looped]):
            places = (self.under(at, (*outer, *inner)) for inner in unrolled(tuple(taps[looped:])))
            first, *rest = (real(self.norms.load(b, (Index(number), *x))) for x in places)
            total.set([reals(total)[0] + sum(rest, first)])
        return reals(total)[0]

    def under(self, at: Point, taps: Sequence[Index]) -> Point:
        """The place in the slab that a tap meets, at an image and a position."""
        places = zip(self.plan.cuts, at[1:], taps, strict=True)
        return (at[0], *(cut.offset(position, tap) for cut, position, tap in places))

    # The fast algorithm

    def transform_inputs(self, first: Point) -> None:
        b, plan = self.b, self.plan
        (*cuts, row), size = plan.cuts, plan.algorithms[-1].outputs

        def element(corner: Point, channels: Index, digits: Digits) -> Expr:
            at = shifted((0, *digits[1:]), corner)
            return real(self.slab.load(b, (Index(digits[0]), *at, channels)))

        for number in nest(b, plan.batch[:-1]):
            line, (image, *tiles) = ravel(number, plan.batch[:-1]), shifted(first[:-1], number)
            for *pieces, place, vector in nest(
                b, [*plan.pieces[:-1], plan.inputs[-2], plan.channels // plan.lanes]
            ):
                outer = (
                    cut.offset(tile * cut.algorithm.outputs, piece * cut.algorithm.taps)
                    for cut, tile, piece in zip(cuts, tiles, pieces, strict=True)
                )
                corner = (image, *outer, row.offset(first[-1], 0) * size + place * size)
                at = (*pieces, line, place, vector * plan.lanes + self.vector)
                matrices = [x.of_inputs for x in plan.algorithms]
                for point, x in transformed(matrices, partial(element, corner, at[-1])):
                    self.inputs.store(b, (*map(Index, point), *at), x)

    def multiply(self, point: Point, panel: Place) -> None:
        b, plan, row = self.b, self.plan, self.plan.cuts[-1]

        def factor(run: Index, tile: Index, term: Point) -> Element:
            *outer, piece, channel = term
            return self.inputs.load(b, (*point, *outer, run, row.offset(tile, piece), channel))

        for run in b.loop(plan.runs[0]):
            for first, count in strips(b, plan.runs[1], plan.height):
                rows = [partial(factor, run, first + n) for n in range(count)]
                for (n, vector), x in self.product(rows, panel).items():
                    self.products.store(b, (*point, run, first + n, vector), x)

    def product(
        self, rows: Sequence[Callable[[Point], Element]], panel: Place
    ) -> dict[tuple[int, Index], Element]:
        """One register tile: each row's products with a panel of (taps..., C, outputs)."""
        b, plan = self.b, self.plan
        vectors = plan.vectors
        cells = list(itertools.product(range(len(rows)), vectors))
        if holds_left(Factors(len(rows)), Factors(len(vectors))):
            cells.sort(key=lambda cell: cell[1].const)

        def step(totals: sums.Tile, at: Point) -> None:
            for channel in b.loop(copies, role="expanded") if copies > 1 else [ZERO]:
                term = (*at[:-1], at[-1] * copies + channel)
                totals.add_products((rows[n](term), panel.load(b, (*term, x))) for n, x in cells)

        *outer, taps, channels, _ = panel.shape
        if channels == plan.channels and self.p.axes[-1].window.dilation == 1:
            # Counting on past the last channel then reaches the next tap.
            taps, channels = 1, taps * channels
        totals = sums.Tile(b, panel.dtype, len(cells), plan.lanes)
        copies = 1 if isinstance(panel, Planar) else math.gcd(channels, _UNROLLED)
        spans = [Span(n) for n in (*outer, taps, channels // copies)]
        totals.accumulate(spans, step, copies * panel.dtype.itemsize // plan.dtype.itemsize)
        return dict(zip(cells, totals.get(), strict=True))

    def transform_products(self, first: Point, panel: Index) -> None:
        b, plan = self.b, self.plan

        def element(at: Point, point: Digits) -> Expr:
            return real(self.products.load(b, (*map(Index, point), *at)))

        for *number, vector in nest(b, [*plan.batch, plan.width // plan.lanes]):
            channels = vector * plan.lanes + self.vector
            at = (ZERO, ravel(number, plan.batch), channels)
            image, *tile = shifted(first, tuple(number))
            corner = [n * cut.algorithm.outputs for n, cut in zip(tile, plan.cuts, strict=True)]
            matrices = [x.to_outputs for x in plan.algorithms]
            for (part, *offset), x in transformed(matrices, partial(element, at)):
                place = (Index(part), image, *shifted(offset, tuple(corner)))
                x = x >> plan.doublings if plan.dtype.kind == "i" else x
                self.totals.store(b, (*place, panel * plan.width + channels), x)

    # Direct sums

    def direct_cycles(self, height: int) -> float:
        """For each position."""
        plan, right = self.plan, Factors(1, self.plan.width // self.plan.lanes)
        step = step_cycles(plan.cpu, self.p.dtype, Factors(height), right)
        return plan.panels * math.prod(self.p.w.shape[1:-1]) * step / height

    @property
    def direct_height(self) -> int:
        """Each position takes a general register for its address."""
        return min(range(1, 9), key=self.direct_cycles)

    def most_failures(self) -> float:
        """With more, it is quicker to sum the whole block directly."""
        spared = self.plan.fast_cycles / self.direct_cycles(self.direct_height)
        return max(0, math.prod(self.plan.positions) - spared)

    def list_positions(self, extents: Point, is_fast: Expr) -> Index:
        """Those that have no result yet. Gives their number."""
        b, (room,) = self.b, self.listed.shape
        count = Variables(b, [expr.const(0, np.int64)], 1)
        for at in nest(b, extents):
            place = b.index(before := reals(count)[0], room, in_bounds=True)
            self.listed.store(b, (place,), b.position(ravel(at, self.plan.positions), np.int64))
            count.set([before + (~is_fast | (real(self.failed.load(b, at)) > 0)).to(np.int64)])
        return b.index(reals(count)[0], room + 1, in_bounds=True)

    def sum_directly(self, group: Index, count: Index) -> None:
        b, plan, height, (room,) = self.b, self.plan, self.direct_height, self.listed.shape
        slab, totals = Planar(self.slab, self.p.dtype), Planar(self.totals, self.p.dtype)

        def position(number: Index) -> Point:
            """The last tile repeats a position to fill itself."""
            last = count - 1 - (count - 1 - number).clamp(0, room)
            found = real(self.listed.load(b, (last,)))
            return unravel(b.index(found, room, in_bounds=True), plan.positions)

        def factor(at: Point, term: Point) -> Element:
            return slab.load(b, (*self.under(at, term[:-1]), term[-1]))

        for panel, tile in nest(b, [plan.panels, (count + height - 1) // height]):
            places = [position(tile * height + n) for n in range(height)]
            taps = Planar(row_of(self.filters.plain, (group, panel)), self.p.dtype)
            for (n, vector), x in self.product(
                [partial(factor, at) for at in places], taps
            ).items():
                totals.store(b, (*places[n], panel * plan.width + vector), x)
