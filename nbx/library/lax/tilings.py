"""Which block of an array each program of a grid gets, worked out while tracing.

A table is an integer array with an axis for each of the grid's, of size 1 where nothing varies.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import SupportsIndex

import numpy as np

from nbx.errors import DTypeError, IndexingError, ShapeError
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Shape, Value
from nbx.ir.rounding import ceil_div
from nbx.library.typing import Numeric
from nbx.ops import indexed, joins, views
from nbx.ops.elementwise import apply, full
from nbx.ops.views import Coordinate
from nbx.tracing import convert, ranges, tracer
from nbx.tracing.flow import paths
from nbx.tracing.flow.outcome import Held
from nbx.tracing.python import intercept
from nbx.tracing.trace import is_ok
from nbx.tracing.tracer import Kind

INDEX = np.dtype(np.int64)


@dataclass(frozen=True)
class BlockSpec:
    """Cuts an array into blocks, and says which of them each program gets.

    `index_map` takes a program's position in the grid, and gives a block's number along each axis.
    A size of None is 1, with the axis dropped. By default the whole array is one block.
    """

    block_shape: Sequence[int | None] | None = None
    index_map: Callable[..., object] | None = None


class Tiling:
    """A `BlockSpec` applied to a shape and a grid. The kernel sees a `block` as `seen`."""

    def __init__(self, name: str, spec: BlockSpec, shape: Shape, grid: Shape) -> None:
        self.name, self.shape, self.grid = name, shape, grid
        self.is_cut = spec.block_shape is not None
        sizes = self._sizes(spec.block_shape) if self.is_cut else shape
        self.block = tuple(1 if size is None else size for size in sizes)
        self.seen = tuple(size for size in sizes if size is not None)
        self.counts = tuple(ceil_div(n, b) if b else 1 for n, b in self._axes)
        self.tables = self._tabulate(spec.index_map or (lambda *_: (0,) * len(shape)))
        self._require_in_range()

    @property
    def _axes(self) -> list[tuple[int, int]]:
        return list(zip(self.shape, self.block, strict=True))

    def _sizes(self, given: object) -> Sequence[int | None]:
        given = given if isinstance(given, tuple | list) else [given]
        sizes = [None if n is None else convert.integer(n, "a block's size") for n in given]
        fits = len(sizes) == len(self.shape) and all(
            b is None or b > 0 or b == n == 0 for n, b in zip(self.shape, sizes, strict=True)
        )
        if not fits:
            raise ShapeError(
                f"{self.name} has shape {self.shape}, which cannot be cut into blocks of "
                f"{tuple(sizes)}; give a positive size or None for each axis"
            )
        return sizes

    def _tabulate(self, index_map: Callable[..., object]) -> list[np.ndarray]:
        """For each axis of the array, the table of block numbers."""

        def numbers(*position: Numeric) -> Sequence[SupportsIndex]:
            found = prepared(*position)
            found = found if isinstance(found, tuple | list) else (found,)
            if len(found) != len(self.shape):
                raise ShapeError(
                    f"the index map of {self.name} gives {len(found)} block numbers for shape "
                    f"{self.shape}; give one for each axis"
                )
            return found

        prepared = intercept.prepare(index_map)
        if (tables := _linear_tables(numbers, self.grid)) is not None:
            return tables
        try:
            rows = [list(map(operator.index, numbers(*at))) for at in np.ndindex(self.grid)]
        except TypeError as error:
            raise DTypeError(
                f"the index map of {self.name} must turn a position in the grid {self.grid} into "
                f"integers that depend on nothing else, but: {error}"
            ) from error
        return [_narrowed(column.reshape(self.grid)) for column in np.array(rows, INDEX).T]

    def _require_in_range(self) -> None:
        for axis, (table, count) in enumerate(zip(self.tables, self.counts, strict=True)):
            if (outside := (table < 0) | (table >= count)).any():
                at = tuple(map(int, np.unravel_index(outside.argmax(), table.shape)))
                raise IndexingError(
                    f"the index map of {self.name} gives program {at} block {table[at]} along "
                    f"axis {axis}, which is out of range: shape {self.shape} has only "
                    f"{self.counts} blocks of {self.block}"
                )

    @property
    def numbers(self) -> np.ndarray:
        """The table of block numbers, counted in C order."""
        numbers = np.zeros((1,) * len(self.grid), INDEX)
        for table, count in zip(self.tables, self.counts, strict=True):
            numbers = np.asarray(numbers * count + table)
        return numbers

    def separates(self, axis: int) -> bool:
        """Whether programs that differ along an axis of the grid never get the same block."""
        numbers = self.numbers
        if numbers.shape[axis] == 1:
            return self.grid[axis] == 1
        positions = _table(views.along(axis, numbers.ndim), numbers.shape)
        owners = np.empty(math.prod(self.counts), INDEX)
        owners[numbers] = positions
        return bool((owners[numbers] == positions).all())

    def padded(self, x: Value) -> Value:
        """With zeros up to a whole number of blocks."""
        widths = [(0, c * b - n, 0) for c, (n, b) in zip(self.counts, self._axes, strict=True)]
        return joins.pad_with_zeros(x, widths)

    def strided(self, x: Value) -> Value | None:
        """The table of the blocks themselves, if they are evenly spaced."""
        rank, coordinates = len(self.block), []
        for axis, (table, size) in enumerate(zip(self.tables, self.block, strict=True)):
            if (line := _line(table)) is None:
                return None
            steps = (*(step * size for step in line.steps), *views.along(axis, rank).steps)
            coordinates.append(Coordinate(line.start * size, steps))
        return views.view(self.padded(x), (*self.numbers.shape, *self.block), coordinates)

    def cut(self, x: Value) -> Value:
        """Every block, by its number."""
        pairs = [n for pair in zip(self.counts, self.block, strict=True) for n in pair]
        order = [*range(0, len(pairs), 2), *range(1, len(pairs), 2)]
        blocks = views.transpose(views.reshape(self.padded(x), tuple(pairs)), order)
        return views.reshape(blocks, (math.prod(self.counts), *self.seen))

    def joined(self, blocks: Value, owners: np.ndarray) -> Value:
        """The array whose block number `n` is `blocks[owners[n]]`, or zero if that is -1."""
        rank, owners = len(self.block), owners.reshape(self.counts)
        blocks = views.reshape(blocks, (blocks.shape[0], *self.block))
        placed = _transposed(blocks, owners) or _picked(blocks, owners)
        order = [axis + half for axis in range(rank) for half in (0, rank)]
        sizes = tuple(map(operator.mul, self.counts, self.block))
        whole = views.reshape(views.transpose(placed, order), sizes)
        return views.view(whole, self.shape, views.identity(self.shape).coordinates)


def _linear_tables(
    numbers: Callable[..., Sequence[SupportsIndex]], grid: Shape
) -> list[np.ndarray] | None:
    """Most index maps are linear, and then one trace saves calling them for every program."""
    position = [ranges.promise(Value((), INDEX), 0, size - 1) for size in grid]
    try:
        found = paths.explore(lambda: numbers(*(tracer.of_kind(x, Kind.WEAK) for x in position)))
        values = [Held.of(leaf).value for leaf in found.leaves]
    except Exception:  # Plain integers will either do better, or show the fault more plainly.
        return None
    if not is_ok(found.statuses) or any(x.type != ((), INDEX) for x in values):
        return None
    lines = [ranges.linear(x, position) for x in values]
    tables = [_table(Coordinate(*line), grid) for line in lines if line]
    return tables if len(tables) == len(lines) else None


def _table(line: Coordinate, shape: Shape) -> np.ndarray:
    pairs = zip(line.steps, np.indices(shape, INDEX, sparse=True), strict=True)
    start = np.full((1,) * len(shape), line.start, INDEX)
    return np.asarray(sum((step * index for step, index in pairs if step), start))


def _line(table: np.ndarray) -> Coordinate | None:
    """The start and steps of a table that is linear."""
    start = int(table.flat[0])
    seconds = (table.take(min(1, n - 1), axis).flat[0] for axis, n in enumerate(table.shape))
    line = Coordinate(start, tuple(int(second) - start for second in seconds))
    return line if (table == _table(line, table.shape)).all() else None


def _narrowed(table: np.ndarray) -> np.ndarray:
    for axis in range(table.ndim):
        if (table == (first := table.take([0], axis))).all():
            table = first
    return table


def _transposed(blocks: Value, owners: np.ndarray) -> Value | None:
    """`blocks[owners]`, if that merely cuts the first axis into several, in any order."""
    line = _line(owners)
    if line is None or owners.size != blocks.shape[0] or owners.min() < 0:
        return None
    order = sorted(range(owners.ndim), key=lambda axis: -abs(line.steps[axis]))
    x = views.reshape(blocks, (*(owners.shape[axis] for axis in order), *blocks.shape[1:]))
    x = views.transpose(x, [*np.argsort(order).tolist(), *range(owners.ndim, x.ndim)])
    for axis in (axis for axis, step in enumerate(line.steps) if step < 0):
        x = views.flip(x, axis)
    return x


def _picked(blocks: Value, owners: np.ndarray) -> Value:
    numbers = convert.value(owners)
    picked = indexed.gather(blocks, [numbers])
    if owners.min() >= 0:
        return picked
    is_unwritten = apply("less", numbers, full((), 0, INDEX), dtype=bool)
    is_unwritten = views.place(is_unwritten, picked.shape, range(owners.ndim))
    return apply("where", is_unwritten, full((), 0, picked.dtype), picked)
