"""Decompositions of a small matrix, by one vector lane or one thread.

Jacobi's rotations suit lanes, since every matrix takes the same steps. Their product is orthogonal
whatever the eigenvalues are. A rotation that a lane does not need changes nothing there, so no
result depends on the neighbouring matrices.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr, where
from nbx.ir.graph import Shape
from nbx.ir.index import Index, Point, as_index, lanes
from nbx.ir.loops import Cell
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Element, multiply_add, partwise, select
from nbx.kernels.common.scalars import (
    Reflector,
    conjugate,
    less_product,
    like,
    magnitude,
    negative,
    plus_squared,
    product,
    real,
    squared,
)
from nbx.kernels.common.sources import Scratch, Source, Variables
from nbx.ops.decompositions import NEGLIGIBLE, Decompose

_REAL = np.dtype(np.float64)
_EPS = float(np.finfo(_REAL).eps)
# Convergence is quadratic, and takes under ten sweeps unless the matrix is steeply graded.
_MOST_SWEEPS = 60
# A matrix of so many numbers is worked on by straight-line code, in registers.
_TINY = 16
# So is a column of this many.
_SHORT = 8

Result = Callable[[Point], Element]


class _Array:
    """One for each lane."""

    def __init__(self, b: Builder, width: int, shape: Shape, dtype: np.dtype) -> None:
        self.b, self.shape, self.dtype, self._lanes = b, shape, dtype, lanes(width)
        is_private = width == 1 or math.prod(shape) <= _TINY
        self._memory = Scratch((*shape, width), dtype, private=is_private)

    def __getitem__(self, at: Index | Point) -> Element:
        return self._memory.load(self.b, self._point(at))

    def __setitem__(self, at: Index | Point, x: Element) -> None:
        self._memory.store(self.b, self._point(at), x)

    def _point(self, at: Index | Point) -> Point:
        return (*(at if isinstance(at, tuple) else (at,)), self._lanes)


class _Rotation(NamedTuple):
    """Of two columns, by `[[cosine, sine], [-conj(sine), cosine]]`."""

    cosine: Expr
    sine: Element

    @property
    def is_needed(self) -> Expr:
        return magnitude(self.sine) > 0

    def apply(self, x: Element, y: Element) -> tuple[Element, Element]:
        first = less_product(product(self.cosine, x), conjugate(self.sine), y)
        return first, multiply_add(self.sine, x, product(self.cosine, y))


_Gram = Callable[[Index, Index], tuple[Expr, Expr, Element]]
"""For two columns: the diagonal of a Hermitian 2×2 matrix, and its upper corner."""


class Decomposition:
    """Emits `op` for the matrix in `source`, whose elements have `width` lanes."""

    def __init__(self, b: Builder, width: int, op: Decompose, source: Source) -> None:
        self.b, self.width, self.op, self.source, self.dtype = b, width, op, source, source.dtype
        self.m, self.n = op.shape
        self.parts = len(elements.part_dtypes(self.dtype))
        self.is_tiny = self.m * max(self.n, op.columns) * self.parts <= _TINY
        self.zero, self.one = (elements.constant(x, self.dtype) for x in (0, 1))
        self.a = self.array(self.m, self.n)

    def results(self) -> Sequence[Result]:
        return {"eigh": self.eigh, "svd": self.svd, "qr": self.qr}[self.op.kind]()

    # Loops and memory

    def array(self, *shape: int, dtype: np.dtype | None = None) -> _Array:
        return _Array(self.b, self.width, shape, dtype or self.dtype)

    def loop(self, stop: Index | int, start: Index | int = 0) -> Iterator[Index]:
        if self.is_tiny:
            return map(Index, range(as_index(start).const, as_index(stop).const))
        return self.b.loop(stop, start)

    def inner(self, count: int) -> Iterator[Index]:
        return map(Index, range(count)) if count * self.parts <= _SHORT else self.loop(count)

    def points(self, shape: Shape) -> Iterator[Point]:
        if len(shape) == 1:
            return ((i,) for i in self.inner(shape[0]))
        return ((i, j) for i in self.loop(shape[0]) for j in self.inner(shape[1]))

    def fold(
        self, first: Element, items: Iterator[Index], step: Callable[[Element, Index], Element]
    ) -> Element:
        total = Variables(self.b, [first], self.width)
        for item in items:
            total.set([step(total.get()[0], item)])
        return total.get()[0]

    def identity(self, rows: int, columns: int) -> _Array:
        found = self.array(rows, columns)
        for at in self.points(found.shape):
            found[at] = self.zero
        for i in self.loop(min(rows, columns)):
            found[i, i] = self.one
        return found

    def squared_length(self, j: Index, start: Index | int = 0) -> Expr:
        """Of a column, from a row on."""
        rows = self.loop(self.m, start)
        return real(self.fold(real(self.zero), rows, lambda x, i: plus_squared(x, self.a[i, j])))

    # Scaling, by powers of two, so that no square overflows or underflows

    def peak(self, j: Index) -> Expr:
        """Of a column. It is NaN unless all of that is finite."""

        def larger(most: Element, i: Index) -> Expr:
            for size in map(abs, elements.parts(self.a[i, j])):
                most = where(real(most) < size, size, real(most)) + (size - size)
            return real(most)

        return real(self.fold(real(self.zero), self.loop(self.m), larger))

    def scale_all(self) -> tuple[Expr, Expr]:
        """Gives what undoes it, and a zero that is NaN if the matrix is not finite."""

        def larger(most: Element, j: Index) -> Expr:
            size = self.peak(j)
            return where(real(most) < size, size, real(most)) + (size - size)

        peak = real(self.fold(real(self.zero), self.loop(self.n), larger))
        unit = _binade(peak)
        for at in self.points(self.a.shape):
            self.a[at] = product(1 / unit, self.a[at])
        return unit, peak - peak

    def scale_columns(self) -> _Array:
        units = self.array(self.n, dtype=_REAL)
        for j in self.loop(self.n):
            units[j] = unit = _binade(self.peak(j))
            for i in self.inner(self.m):
                self.a[i, j] = product(1 / unit, self.a[i, j])
        return units

    # Jacobi's method

    def pairs(self, number: Index) -> Iterator[tuple[Index, Index, Index]]:
        """A round of a tournament, in which no column plays twice: each table, and its players."""
        b, n = self.b, self.n
        circle, idle = n - 1 + n % 2, n % 2
        for table in self.loop(n // 2):
            p, q = (number + table + idle) % circle, (number + circle - table - idle) % circle
            if not idle and table.terms:
                q = b.index(where(b.holds((-table,)), n - 1, b.position(q, np.int64)), n)
            yield table, p, Index(n - 1) if not idle and table == Index() else q

    def sweeps(
        self, gram: _Gram, tolerance: float, turn: Callable[[Index, Index, _Rotation, Expr], None]
    ) -> None:
        """`turn` also gets the amount that moves from the first diagonal element to the second.

        A round finds all its angles first, so that their divisions and roots overlap.
        """
        b, tables = self.b, max(1, self.n // 2)
        cosines, shifts = (self.array(tables, dtype=_REAL) for _ in range(2))
        sines, has_turned = self.array(tables), Cell(expr.BOOL, 1)
        b.set(has_turned, expr.const(True, bool))
        for _ in b.loop(_MOST_SWEEPS if self.n > 1 else 0):
            with b.when(b.get(has_turned)):
                b.set(has_turned, expr.const(False, bool))
                for number in self.loop(self.n - 1 + self.n % 2):
                    for table, p, q in self.pairs(number):
                        (cosines[table], sines[table]), shifts[table] = _angle(
                            *gram(p, q), tolerance
                        )
                    for table, p, q in self.pairs(number):
                        rotation = _Rotation(real(cosines[table]), sines[table])
                        with b.when(expr.any_lane(rotation.is_needed)):
                            b.set(has_turned, expr.const(True, bool))
                            turn(p, q, rotation, real(shifts[table]))

    def rotate(self, matrices: Sequence[_Array], p: Index, q: Index, rotation: _Rotation) -> None:
        for x in matrices:
            for i in self.inner(x.shape[0]):
                x[i, p], x[i, q] = rotation.apply(x[i, p], x[i, q])

    def sorted(self, keys: _Array, matrices: Sequence[_Array], is_falling: bool) -> list[_Array]:
        """The keys in order, and the matrices with their columns in that order. It is stable."""
        ranks = self.array(self.n, dtype=_REAL)
        for j in self.loop(self.n):

            def count(total: Element, i: Index, j: Index = j) -> Expr:
                x, y = real(keys[i]), real(keys[j])
                is_before = (y < x if is_falling else x < y) | x.eq(y) & self.b.holds((j - i - 1,))
                return real(total) + where(is_before, real(self.one), 0)

            ranks[j] = self.fold(real(self.zero), self.inner(self.n), count)
        return [self.by_rank(x, ranks) for x in (keys, *matrices)]

    def by_rank(self, x: _Array, ranks: _Array) -> _Array:
        found = self.array(*x.shape, dtype=x.dtype)
        for k in self.loop(self.n):
            rank = self.b.position(k, np.int32).to(_REAL)
            for row in ((i,) for i in self.loop(x.shape[0])) if x.shape[1:] else [()]:

                def pick(chosen: Element, j: Index, row: Point = row, rank: Expr = rank) -> Element:
                    return select(real(ranks[j]).eq(rank), x[*row, j], chosen)

                found[*row, k] = self.fold(x[*row, Index()], self.inner(self.n), pick)
        return found

    def eigh(self) -> Sequence[Result]:
        a, n = self.a, self.n
        for i in self.loop(n):
            for j in self.loop(i):
                a[i, j] = x = self.source.load(self.b, (i, j))
                a[j, i] = conjugate(x)
            a[i, i] = like(real(self.source.load(self.b, (i, i))), self.zero)
        unit, poison = self.scale_all() if n > 1 else (real(self.one), real(self.zero))
        vectors = [self.identity(n, n)] if self.op.columns else []

        def turn(p: Index, q: Index, rotation: _Rotation, shift: Expr) -> None:
            first, second = real(a[p, p]) - shift, real(a[q, q]) + shift
            corner = select(rotation.is_needed, self.zero, a[p, q])
            for i in self.inner(n):
                a[i, p], a[i, q] = x, y = rotation.apply(a[i, p], a[i, q])
                a[p, i], a[q, i] = conjugate(x), conjugate(y)
            a[p, p], a[q, q] = like(first, self.zero), like(second, self.zero)
            a[p, q], a[q, p] = corner, conjugate(corner)
            self.rotate(vectors, p, q, rotation)

        self.sweeps(lambda p, q: (real(a[p, p]), real(a[q, q]), a[p, q]), _EPS / 2, turn)
        values = self.array(n, dtype=_REAL)
        for i in self.loop(n):
            values[i] = real(a[i, i]) * unit
        found = self.sorted(values, vectors, is_falling=False)
        return [partial(_poisoned, x, poison) for x in found]

    def svd(self) -> Sequence[Result]:
        """Hestenes's: rotate the columns until they are orthogonal. Their lengths are the values.

        U comes from reflections, and not from dividing by the lengths, some of which may be zero.
        """
        a, m, n = self.a, self.m, self.n
        self.load()
        unit, poison = self.scale_all()
        right = [self.identity(n, n)] if self.op.columns else []

        def gram(p: Index, q: Index) -> tuple[Expr, Expr, Element]:
            sums = Variables(self.b, [real(self.zero), real(self.zero), self.zero], self.width)
            for i in self.inner(m):
                (first, second, corner), x, y = sums.get(), a[i, p], a[i, q]
                corner = multiply_add(conjugate(x), y, corner)
                sums.set([plus_squared(first, x), plus_squared(second, y), corner])
            first, second, corner = sums.get()
            return real(first), real(second), corner

        self.sweeps(gram, _EPS * math.sqrt(m), lambda p, q, r, _: self.rotate([a, *right], p, q, r))
        values = self.scale_columns()
        for j in self.loop(n):
            values[j] = expr.native("sqrt", self.squared_length(j)) * real(values[j]) * unit
        if not right:
            return [partial(_poisoned, self.sorted(values, [], is_falling=True)[0], poison)]
        values, self.a, *right = self.sorted(values, [a, *right], is_falling=True)
        left = self.orthogonal(self.triangularise())
        for j in self.loop(n):
            is_flipped = real(self.a[j, j]) < 0
            for i in self.inner(m):
                left[i, j] = product(where(is_flipped, -real(self.one), 1), left[i, j])
        return [partial(_poisoned, x, poison) for x in (values, left, *right)]

    # Householder's method

    def load(self) -> None:
        for at in self.points(self.a.shape):
            self.a[at] = self.source.load(self.b, at)

    def reflect(self, x: _Array, k: Index, tau: Element, first: Index) -> None:
        """The columns from `first` on, in the reflector that is in column `k`."""
        for j in self.loop(x.shape[1], first):

            def add(total: Element, i: Index, j: Index = j) -> Element:
                return multiply_add(conjugate(self.a[i, k]), x[i, j], total)

            amount = product(tau, self.fold(x[k, j], self.loop(self.m, k + 1), add))
            x[k, j] = elements.add(x[k, j], negative(amount))
            for i in self.loop(self.m, k + 1):
                x[i, j] = less_product(x[i, j], amount, self.a[i, k])

    def triangularise(self) -> _Array:
        """Leaves R and the reflectors in place of the matrix, and gives their factors."""
        a, taus = self.a, self.array(min(self.m, self.n))
        for k in self.loop(taus.shape[0]):
            a[k, k], taus[k], scale = Reflector.of(a[k, k], self.squared_length(k, k + 1))
            for i in self.loop(self.m, k + 1):
                a[i, k] = product(scale, a[i, k])
            self.reflect(a, k, conjugate(taus[k]), k + 1)
        return taus

    def orthogonal(self, taus: _Array) -> _Array:
        q, (count,) = self.identity(self.m, self.op.columns), taus.shape
        for k in (count - 1 - number for number in self.loop(count)):
            self.reflect(q, k, taus[k], k)
        return q

    def qr(self) -> Sequence[Result]:
        self.load()
        units, taus = self.scale_columns(), self.triangularise()
        q = [self.orthogonal(taus)] if self.op.columns else []

        def packed(at: Point) -> Element:
            i, j = at
            return product(where(self.b.holds((j - i,)), real(units[j]), 1), self.a[at])

        return [packed, *(x.__getitem__ for x in (taus, *q))]


def _binade(peak: Expr) -> Expr:
    """The power of two at or below it, kept to those that have a reciprocal."""
    power = (peak.view(np.uint64) & 0x7FF << 52).view(_REAL)
    return where(power < 2.0**-1022, 2.0**-1022, where(power > 2.0**1022, 2.0**1022, power))


def _poisoned(x: _Array, poison: Expr, at: Point) -> Element:
    return partwise(poison.__add__, x[at])


def _angle(first: Expr, second: Expr, corner: Element, tolerance: float) -> tuple[_Rotation, Expr]:
    """The smaller rotation that makes a 2×2 matrix diagonal, and its shift of that diagonal."""
    square, half_gap = squared(corner), (second - first) * 0.5
    is_needed = (square > abs(first * second) * tolerance**2) & (square > NEGLIGIBLE)
    radius = expr.native("sqrt", expr.muladd(half_gap, half_gap, square))
    run = expr.native("copysign", abs(half_gap) + radius, half_gap)
    scale = 1 / expr.native("sqrt", expr.muladd(run, run, square))
    signed = where(is_needed, expr.native("copysign", scale, run), 0)
    # This is `square / run`, with no second division.
    shift = where(is_needed, (square * scale) * (2 * radius * signed), 0)
    return _Rotation(where(is_needed, abs(run) * scale, 1), product(signed, corner)), shift
