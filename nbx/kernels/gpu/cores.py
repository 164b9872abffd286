"""What a thread does with a pair of shared tiles: plain multiply-adds, or its part of an `Mma`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.index import Index, as_index, lanes, unravel
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Complex, Element
from nbx.kernels.gpu import vectors
from nbx.kernels.gpu.staging import Stage
from nbx.kernels.gpu.tiling import Feed, Problem, Side, Tiling
from nbx.kernels.memory import Variables
from nbx.targets.instructions import (
    BANK_ROW,
    LOAD_MATRICES,
    LOAD_TRANSPOSED,
    ROUND_TF32,
    WIDEST,
    Mma,
)

# A tensor core's fragments are made of pieces of 8 lines, each line spread over 4 lanes.
_LINES, _QUAD = 8, 4


@dataclass(frozen=True)
class Share:
    """One thread's rows, or its columns. They come in runs of `run` adjacent lines."""

    side: Side
    run: int
    warp: Index
    lane: Index

    @property
    def first_of_warp(self) -> Index:
        return self.warp * (self.side.lanes * self.side.each)

    def line(self, number: Index | int) -> Index:
        turn, offset = divmod(as_index(number), self.run)
        return self.first_of_warp + (turn * self.side.lanes + self.lane) * self.run + offset


def run_lengths(t: Tiling) -> list[int]:
    """A thread reads tiles in vectors, so it has adjacent lines where those are adjacent there."""
    if t.problem.mma:
        return [1, 2]
    most = vectors.widest(t.problem.staged)
    pairs = zip(t.sides, t.problem.feeds, strict=True)
    return [1 if feed.along_terms else min(side.each, most) for side, feed in pairs]


def shares(t: Tiling, thread: Index) -> list[Share]:
    at = unravel(thread, (t.rows.warps, t.columns.warps, t.rows.lanes, t.columns.lanes))
    return list(map(Share, t.sides, run_lengths(t), at[:2], at[2:]))


def grain_bytes(p: Problem, feed: Feed) -> int:
    """How much of each row of a tile is read at once, by lanes that are served together."""
    if not p.mma:
        return WIDEST if feed.along_terms else BANK_ROW
    if p.mma.factors == "f16":
        return WIDEST
    return _QUAD * p.staged.itemsize if feed.along_terms else BANK_ROW // _QUAD


@dataclass(frozen=True)
class Reader:
    """One thread's view of one tile."""

    stage: Stage
    share: Share
    slot: Index

    def load(self, b: Builder, line: Index, term: Index) -> Element:
        return self.stage.load(b, self.slot, line, term)


def multiply(b: Builder, t: Tiling, readers: Sequence[Reader], sums: Variables) -> None:
    """Add the product of two tiles to a thread's sums, which are in C order."""
    mma, width = t.problem.mma, t.columns.each
    chunk = mma.k if mma else vectors.widest(t.problem.staged)
    # LLVM would sink unrolled products past a branch, and so hold all their factors at once.
    for number in b.loop(t.depth // chunk, role="serial" if t.ends_in_branch else "unrolled"):
        flat = sums.get()
        tile = [flat[start : start + width] for start in range(0, len(flat), width)]
        if mma:
            lane = readers[0].share.lane * _QUAD + readers[1].share.lane
            left = _fragments(b, mma, readers[0], lane, number * chunk, is_left=True)
            right = _fragments(b, mma, readers[1], lane, number * chunk, is_left=False)
            _add_matrix_products(b, mma, left, right, tile)
        else:
            left, right = (_factors(b, x, number * chunk, chunk) for x in readers)
            _add_products(left, right, tile)
        sums.set([total for row in tile for total in row])


Table = list[list[Element]]


def _factors(b: Builder, reader: Reader, first: Index, count: int) -> Table:
    """For each of the thread's lines, `count` terms."""
    share, table = reader.share, []
    for number in range(0, share.side.each, share.run):
        if reader.stage.feed.along_terms:
            vector = reader.load(b, share.line(number), first + lanes(count))
            table.append([vectors.lane(vector, term) for term in range(count)])
        else:
            lines = share.line(number) + lanes(share.run)
            terms = [reader.load(b, lines, first + term) for term in range(count)]
            table += [[vectors.lane(x, n) for x in terms] for n in range(share.run)]
    return table


def _add_products(left: Table, right: Table, tile: Table) -> None:
    for row, xs in zip(tile, left, strict=True):
        for column, ys in enumerate(right):
            for x, y in zip(xs, ys, strict=True):
                row[column] = elements.multiply_add(x, y, row[column])


def _fragments(
    b: Builder, mma: Mma, reader: Reader, lane: Index, first: Index, is_left: bool
) -> Table:
    """For each piece of the warp's lines, this lane's registers along the terms."""
    top, side = reader.share.first_of_warp, reader.share.side
    pieces = range(0, side.lanes * side.each, _LINES)
    if mma.factors == "f16":
        pairs = (_halves(b, reader, lane, top + start, first, is_left) for start in pieces[::2])
        return [piece for pair in pairs for piece in pair]

    def register(start: int, term: int) -> Element:
        x = reader.load(b, top + start + lane // _QUAD, first + term + lane % _QUAD)
        if mma.factors == "f64":
            return x
        return b.instruction(ROUND_TF32, [np.uint32], elements.parts(x))[0]

    return [[register(start, term) for term in range(0, mma.k, _QUAD)] for start in pieces]


def _halves(
    b: Builder, reader: Reader, lane: Index, top: Index, first: Index, is_left: bool
) -> Table:
    """Two pieces of 16 terms, as four matrices of 8×8.

    They come in the order in which a product takes them, since it needs adjacent registers.
    """
    major, minor, row = unravel(lane, (2, 2, _LINES))
    later, lower = (major, minor) if is_left else (minor, major)
    line, term = top + lower * _LINES, first + later * _LINES
    if reader.stage.feed.along_terms:
        name, place = LOAD_MATRICES, reader.stage.place(reader.slot, line + row, term)
    else:
        name, place = LOAD_TRANSPOSED, reader.stage.place(reader.slot, line, term + row)
    r = b.instruction(name, [np.uint32] * 4, places=[place])
    return [[r[0], r[2]], [r[1], r[3]]] if is_left else [[r[0], r[1]], [r[2], r[3]]]


def _add_matrix_products(b: Builder, mma: Mma, left: Table, right: Table, tile: Table) -> None:
    tall = mma.m // _LINES
    for top in range(0, len(left), tall):
        xs = [x for term in zip(*left[top : top + tall], strict=True) for x in term]
        for piece, ys in enumerate(right):
            cells = [(top + i, 2 * piece + j) for i in range(tall) for j in range(2)]
            totals = _matrix_product(b, mma, xs, ys, [tile[i][j] for i, j in cells])
            for (i, j), total in zip(cells, totals, strict=True):
                tile[i][j] = total


def _matrix_product(b: Builder, mma: Mma, *fragments: Sequence[Element]) -> Sequence[Element]:
    """A complex product is four real ones."""

    def real(x: Sequence[Expr], y: Sequence[Expr], sums: Sequence[Expr]) -> Sequence[Expr]:
        return b.instruction(mma.name, [mma.sums] * len(sums), [*x, *y, *sums])

    x, y, sums = (list(zip(*map(elements.parts, each), strict=True)) for each in fragments)
    if len(sums) == 1:
        return real(x[0], y[0], sums[0])
    reals, imaginaries = real(x[0], y[0], sums[0]), real(x[0], y[1], sums[1])
    reals, imaginaries = real([-z for z in x[1]], y[1], reals), real(x[1], y[0], imaginaries)
    return list(map(Complex, reals, imaginaries))
