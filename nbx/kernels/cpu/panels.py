"""A matrix cut into panels of columns, and the steps that factorisations take on one panel."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.index import Index, as_index, lanes
from nbx.ir.rounding import floor_power_of_two, round_up
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Element
from nbx.kernels.common.scalars import less_product
from nbx.kernels.common.sources import Variables
from nbx.kernels.cpu.register_tiles import Factors, step_cycles
from nbx.targets.base import Cpu

# The bytes in a row of a panel. A square block of it stays in L1, and its rows share no set there.
_ROW_BYTES = 384

Load = Callable[[Index, Index], Element]
"""An element, or a vector of those along a row."""


@dataclass(frozen=True)
class Tiling:
    """A panel has `size` columns. A register tile of it has `height` rows and `width` columns."""

    size: int
    height: int
    width: int
    lanes: int

    @staticmethod
    def of(cpu: Cpu, dtype: np.dtype, columns: int, is_square: bool = True) -> "Tiling":
        """If it `is_square`, tiles also fit the blocks on the diagonal."""
        count, most = min(cpu.lanes(dtype), floor_power_of_two(2 * columns - 1)), depth(dtype)
        size = min(most, round_up(columns, count))

        def cycles(tile: tuple[int, int]) -> float:
            height, vectors = tile
            if size % (vectors * count) or (vectors * count if is_square else most) % height:
                return np.inf
            return step_cycles(cpu, dtype, Factors(height), Factors(1, vectors)) / height / vectors

        height, vectors = min(itertools.product(range(1, 9), range(1, 5)), key=cycles)
        return Tiling(size, height, vectors * count, count)

    def vectors(self, first: Index | int, columns: int) -> list[Index]:
        return [first + n + lanes(self.lanes) for n in range(0, columns, self.lanes)]


def depth(dtype: np.dtype) -> int:
    """The columns in a whole panel."""
    return _ROW_BYTES // dtype.itemsize


class Panel:
    """Some rows of `tiling.size` elements, which are adjacent in memory."""

    def __init__(
        self, b: Builder, tiling: Tiling, load: Load, store: Callable[[Index, Index, Element], None]
    ) -> None:
        self.b, self.tiling, self.load, self.store = b, tiling, load, store

    def each_vector(self, first: Index | int = 0) -> Iterator[Index]:
        tiling = self.tiling
        for number in self.b.loop(tiling.size // tiling.lanes, first):
            yield number * tiling.lanes + lanes(tiling.lanes)

    def swap(self, first: Index, second: Index) -> None:
        for column in self.each_vector():
            x, y = self.load(first, column), self.load(second, column)
            self.store(first, column, y)
            self.store(second, column, x)

    def _tiles(
        self, rows: tuple[Index | int, Index | int], first_tile: Index | int
    ) -> Iterator[tuple[list[Index], list[Index]]]:
        """The rows and the vectors of each. The rows start at a multiple of its height."""
        tiling, (start, stop) = self.tiling, map(as_index, rows)
        strips = (stop - start + (tiling.height - 1)) // tiling.height
        for strip in self.b.loop(strips.clamp(0, max(0, strips.high))):
            lines = [start + strip * tiling.height + n for n in range(tiling.height)]
            for tile in self.b.loop(tiling.size // tiling.width, first_tile):
                yield lines, tiling.vectors(tile * tiling.width, tiling.width)

    def _less_products(
        self,
        initial: Sequence[Element],
        tile: tuple[list[Index], list[Index]],
        terms: Index | int,
        left: Load,
        right: Load,
    ) -> list[Element]:
        rows, columns = tile
        sums = Variables(self.b, initial, self.tiling.lanes)
        for term in self.b.loop(terms):
            pairs = itertools.product(
                [left(i, term) for i in rows], [right(term, j) for j in columns]
            )
            sums.set([less_product(x, *pair) for x, pair in zip(sums.get(), pairs, strict=True)])
        return sums.get()

    def subtract(
        self,
        rows: tuple[Index | int, Index | int],
        terms: Index | int,
        left: Load,
        right: Load,
        first_tile: Index | int = 0,
        is_subtotal: bool = False,
    ) -> None:
        """Takes a product from some rows, term by term unless it `is_subtotal` of a long sum."""
        for tile in self._tiles(rows, first_tile):
            cells = list(itertools.product(*tile))
            old = [self.load(*at) for at in cells]
            zero = elements.partwise(lambda x: expr.const(0, x.dtype), old[0])
            start = [zero for _ in cells] if is_subtotal else old
            for at, x in zip(
                cells, self._less_products(start, tile, terms, left, right), strict=True
            ):
                self.store(*at, elements.add(self.load(*at), x) if is_subtotal else x)

    def eliminate(
        self,
        start: Index,
        count: int,
        stop: int,
        left: Load,
        first_tile: Index | int = 0,
        finish: Callable[[Index, Element], Element] = lambda row, x: x,
    ) -> None:
        """Forward substitution in `count` rows, and then their removal from the rest, up to `stop`.

        Every row takes its terms one by one and in order, so that equal rows cancel exactly.
        """

        def right(term: Index, column: Index) -> Element:
            return self.load(start + term, column)

        end = (start + count).clamp(0, stop)
        for rows, columns in self._tiles((start, end), first_tile):
            cells, done = list(itertools.product(rows, columns)), rows[0] - start
            old = [self.load(*at) for at in cells]
            new = dict(
                zip(
                    cells, self._less_products(old, (rows, columns), done, left, right), strict=True
                )
            )
            for (n, row), column in itertools.product(enumerate(rows), columns):
                for earlier in rows[:n]:
                    factor = left(row, earlier.clamp(0, stop - 1) - start)
                    new[row, column] = less_product(new[row, column], factor, new[earlier, column])
                new[row, column] = finish(row, new[row, column])
                self.store(row, column, new[row, column])
        self.subtract((start + count, stop), count, left, right, first_tile)

    def sweep_column(
        self,
        rows: tuple[Index, int],
        column: Index,
        vectors: Sequence[Index],
        top: Sequence[Element],
        ratio: Callable[[Element], Element],
    ) -> None:
        """A row's element in `column` becomes a `ratio`. The later ones lose that times `top`."""
        b = self.b
        masked = [
            elements.partwise(lambda x, j=j: expr.where(b.holds((j - column - 1,)), x, 0), x)
            for j, x in zip(vectors, top, strict=True)
        ]
        held = Variables(b, masked, self.tiling.lanes).get()
        for row in b.loop(rows[1], rows[0]):
            factor = ratio(self.load(row, column))
            for j, x in zip(vectors, held, strict=True):
                self.store(row, j, less_product(self.load(row, j), factor, x))
            self.store(row, column, factor)
