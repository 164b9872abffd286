"""What a thread does with a pair of shared tiles: plain multiply-adds, or its part of an `Mma`."""

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.index import Index, as_index, lanes, unravel
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Complex, Element
from nbx.kernels.common.sources import Variables
from nbx.kernels.gpu import vectors
from nbx.kernels.gpu.tile_loads import Stage
from nbx.kernels.gpu.tiling import Feed, Side, Tiling
from nbx.kernels.gpu.units import Unit
from nbx.targets.gpu.instructions import (
    BANK_ROW,
    LOAD_MATRICES,
    LOAD_TRANSPOSED,
    ROUND_TF32,
    WIDEST,
    Mma,
)

# A matrix core takes its factors in pieces, each line of which is spread over 4 lanes.
_QUAD = 4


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
    unit = t.problem.unit
    if unit.mma:
        return list(unit.mma.runs)
    most = vectors.widest(unit.staged)
    pairs = zip(t.sides, t.problem.feeds, strict=True)
    return [1 if feed.along_terms else min(side.each, most) for side, feed in pairs]


def shares(t: Tiling, thread: Index) -> list[Share]:
    at = unravel(thread, (t.rows.warps, t.columns.warps, t.rows.lanes, t.columns.lanes))
    return list(map(Share, t.sides, run_lengths(t), at[:2], at[2:]))


def swizzle(unit: Unit, feed: Feed) -> int:
    """The bytes of each row of a tile that are read at once, by lanes that are served together."""
    if not unit.mma:
        return WIDEST if feed.along_terms else BANK_ROW
    if unit.mma.takes_halves:
        return WIDEST
    if _is_mfma(unit.mma):
        return WIDEST if feed.along_terms else min(BANK_ROW, unit.mma.m * unit.staged.itemsize)
    return _QUAD * unit.staged.itemsize if feed.along_terms else BANK_ROW // _QUAD


def _is_mfma(mma: Mma) -> bool:
    """On AMD adjacent lanes hold adjacent lines of a factor. On NVIDIA they hold adjacent terms."""
    return mma.lanes[1] != _QUAD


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
    unit, width = t.problem.unit, t.columns.each
    chunk = unit.terms if unit.mma else vectors.widest(unit.staged)
    # LLVM would sink unrolled products past a branch, and so hold all their factors at once.
    for number in b.loop(t.depth // chunk, role="serial" if t.ends_in_branch else "unrolled"):
        flat = sums.get()
        tile = [flat[start : start + width] for start in range(0, len(flat), width)]
        if mma := unit.mma:
            lane = readers[0].share.lane * mma.lanes[1] + readers[1].share.lane
            left = _fragments(b, mma, readers[0], lane, number * chunk, is_left=True)
            right = _fragments(b, mma, readers[1], lane, number * chunk, is_left=False)
            _add_matrix_products(b, mma, left, right, tile)
        else:
            left, right = (_factors(b, x, number * chunk, chunk) for x in readers)
            _add_products(left, right, tile)
        sums.set([total for row in tile for total in row])


def finished(unit: Unit, total: Element) -> Element:
    """A sum whose limbs, if it has several, are put together."""
    if unit.limbs == 1:
        return total
    assert isinstance(total, Expr)
    return reduce(operator.add, (expr.permute([n], total) << 8 * n for n in range(unit.limbs)))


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
    top, side, lines = reader.share.first_of_warp, reader.share.side, mma.warp // _QUAD
    pieces = range(0, side.lanes * side.each, lines)
    if mma.takes_halves:
        pairs = (_halves(b, reader, lane, top + start, first, is_left) for start in pieces[::2])
        return [piece for pair in pairs for piece in pair]
    line, place = divmod(lane, lines)[::-1] if _is_mfma(mma) else divmod(lane, _QUAD)

    def register(start: int, term: int) -> Element:
        x = reader.load(b, top + start + line, first + term + place)
        if mma.factors == "tf32":
            return b.instruction(ROUND_TF32, [np.uint32], elements.parts(x))[0]
        return elements.partwise(lambda part: part.to(mma.sums), x)

    terms = range(0, mma.k // mma.packed, _QUAD)
    return [[register(start, term) for term in terms] for start in pieces]


def _halves(
    b: Builder, reader: Reader, lane: Index, top: Index, first: Index, is_left: bool
) -> Table:
    """Two pieces of 16 terms, as four matrices of 8×8.

    They come in the order in which a product takes them, since it needs adjacent registers.
    """
    major, minor, row = unravel(lane, (2, 2, 8))
    later, lower = (major, minor) if is_left else (minor, major)
    line, term = top + lower * 8, first + later * 8
    if reader.stage.feed.along_terms:
        name, place = LOAD_MATRICES, reader.stage.place(reader.slot, line + row, term)
    else:
        name, place = LOAD_TRANSPOSED, reader.stage.place(reader.slot, line, term + row)
    r = b.instruction(name, [np.uint32] * 4, places=[place])
    return [[r[0], r[2]], [r[1], r[3]]] if is_left else [[r[0], r[1]], [r[2], r[3]]]


def _add_matrix_products(b: Builder, mma: Mma, left: Table, right: Table, tile: Table) -> None:
    pieces, tall, wide = mma.m * _QUAD // mma.warp, mma.m // mma.lanes[0], mma.n // mma.lanes[1]
    product = _integer_product if mma.factors == "u8" else _float_product
    for row, column in np.ndindex(len(left) // pieces, len(right)):
        xs = [x for term in zip(*left[row * pieces :][:pieces], strict=True) for x in term]
        cells = [(row * tall + i, column * wide + j) for i, j in np.ndindex(tall, wide)]
        totals = product(partial(_mma, b, mma), xs, right[column], [tile[i][j] for i, j in cells])
        for (i, j), total in zip(cells, totals, strict=True):
            tile[i][j] = total


Registers = Sequence[Expr]
Product = Callable[[Registers, Registers, Registers], Registers]


def _mma(b: Builder, mma: Mma, x: Registers, y: Registers, sums: Registers) -> Registers:
    return b.instruction(mma.name, [mma.sums] * len(sums), [*x, *y, *sums])


def _planes(fragments: Sequence[Sequence[Element]]) -> list[list[Registers]]:
    """For each fragment, its real parts and any imaginary ones."""
    return [list(zip(*map(elements.parts, each), strict=True)) for each in fragments]


def _float_product(real: Product, *fragments: Sequence[Element]) -> Sequence[Element]:
    """A complex product is four real ones."""
    x, y, sums = _planes(fragments)
    if len(sums) == 1:
        return real(x[0], y[0], sums[0])
    reals, imaginaries = real(x[0], y[0], sums[0]), real(x[0], y[1], sums[1])
    reals, imaginaries = real([-z for z in x[1]], y[1], reals), real(x[1], y[0], imaginaries)
    return list(map(Complex, reals, imaginaries))


def _integer_product(of_bytes: Product, *fragments: Sequence[Element]) -> Sequence[Element]:
    """Long multiplication, where the core takes the four bytes of each word as four terms.

    Limb n of `x * y` is the sum of `x[i] * y[n - i]`, so the bytes of `y` go in backwards.
    """
    (x,), (y,), (sums,) = _planes(fragments)
    backwards, limbs = [_swap_bytes(word.view(np.uint32)) for word in y], []
    for n in range(sums[0].lanes):
        shifted = [word >> 24 - 8 * n for word in backwards]
        limbs.append(of_bytes(x, shifted, [expr.permute([n], total) for total in sums]))
    return list(map(vectors.join, zip(*limbs, strict=True)))


def _swap_bytes(x: Expr) -> Expr:
    return x << 24 | (x & 0xFF00) << 8 | x >> 8 & 0xFF00 | x >> 24
