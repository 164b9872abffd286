"""LU, Cholesky and QR of large matrices on the CPU, and solves with a triangle.

A matrix is held as panels of columns (`panels.py`). One kernel takes a step, and is called once for
each panel: every later panel is a task, which takes away its product with the last one finished.
The first task then goes on to factorise its panel, while the others are still at work.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import INT, Expr
from nbx.ir.index import ZERO, Index, Point, lanes, unravel, within
from nbx.ir.loops import Buffer, Cell, Kernel
from nbx.ir.rounding import ceil_div, round_up
from nbx.ir.scalar import elements, table
from nbx.ir.scalar.elements import Complex, Element, part_dtypes, select
from nbx.kernels.common import scalars
from nbx.kernels.common.access import Body
from nbx.kernels.common.scalars import Reflector, conjugate, less_product, like, product, real
from nbx.kernels.common.sources import Array, Scratch, Source, Variables, load_or_zero
from nbx.kernels.common.sums import Span, Tile
from nbx.kernels.common.sweep import serial_sweep
from nbx.kernels.cpu.panels import Load, Panel, Tiling, depth
from nbx.targets.base import Cpu

# The rows of two panels that stay in L1 while their product is summed.
_CHUNK = 32

Emit = Callable[[Builder, int, Point, Element], None]
"""Takes the number of a result, a position in it that starts with the matrix, and an element."""


class _Panels:
    """The shape is (matrices, panels, rows). Unless it `is_shared`, each thread has its own."""

    def __init__(
        self, shape: tuple[int, int, int], tiling: Tiling, dtype: np.dtype, is_shared: bool = False
    ) -> None:
        self.tiling, self.rows = tiling, round_up(shape[2], tiling.height)
        self.memory = Scratch((*shape[:2], self.rows, tiling.size), dtype)
        if is_shared:
            self.memory.planes = [Buffer(x.dtype, x.size) for x in self.memory.planes]

    def panel(self, b: Builder, matrix: Index = ZERO, number: Index = ZERO) -> Panel:
        return Panel(
            b,
            self.tiling,
            lambda i, j: self.memory.load(b, (matrix, number, i, j)),
            lambda i, j, x: self.memory.store(b, (matrix, number, i, j), x),
        )


def _fill(panel: Panel, rows: int, source: Source, corner: Point) -> None:
    """From the rows and columns that start at `corner`, with zeros past the edges."""
    b, (_, m, n), (matrix, top, first) = panel.b, source.shape, corner
    count, zero = panel.tiling.lanes, elements.constant(0, source.dtype)
    whole = (n - first).clamp(0, panel.tiling.size) // count
    for i in b.loop(m, top):
        for j in (number * count + lanes(count) for number in b.loop(whole)):
            panel.store(i, j, source.load(b, (matrix, i, first + j)))
        if n % panel.tiling.size:
            for j in panel.each_vector(whole):
                at = matrix, i, first + j
                panel.store(i, j, load_or_zero(b, source, at, within(first + j, n)))
    for i in b.loop(rows, m):
        for j in panel.each_vector():
            panel.store(i, j, zero)


def _drain(
    b: Builder, cpu: Cpu, shape: tuple[int, int], size: int, first: Index, body: Body
) -> None:
    """Visits the positions of a panel that lie inside a matrix."""
    serial_sweep(b, cpu, [shape[0], (shape[1] - first).clamp(0, size)], body)


def solve(cpu: Cpu, lower: Source, rhs: Source, emit: Emit, is_unit: bool) -> Kernel:
    """Each panel of the right-hand side is a task."""
    (matrices, n, columns), dtype, b = rhs.shape, rhs.dtype, Builder()
    tiling, step = Tiling.of(cpu, dtype, columns, is_square=False), depth(dtype)
    work, counts = _Panels((1, 1, n), tiling, dtype), (matrices, ceil_div(columns, tiling.size))

    def entry(i: Index, j: Index) -> Element:
        """The rows of padding repeat the last."""
        return lower.load(b, (matrix, i.clamp(0, n - 1) if n % tiling.height else i, j))

    def finish(row: Index, x: Element) -> Element:
        if is_unit:
            return x
        return table.evaluate("divide", [x, entry(row, row.clamp(0, n - 1))], dtype, dtype)

    def left(start: Index, i: Index, term: Index) -> Element:
        return entry(i, start + term)

    def leave(b: Builder, at: Point) -> None:
        emit(b, 0, (matrix, at[0], first + at[1]), work.panel(b).load(*at))

    for task in b.tasks(counts[0] * counts[1]):
        matrix, number = unravel(task, counts)
        _fill(panel := work.panel(b), work.rows, rhs, (matrix, ZERO, first := number * tiling.size))
        for start in (k * step for k in b.loop(ceil_div(n, step))):
            panel.eliminate(start, step, n, partial(left, start), finish=finish)
        _drain(b, cpu, (n, columns), tiling.size, first, leave)
    return b.finish("triangular_solve", matrices * n * n * columns // 2)


class _Factorisation:
    name: str
    is_triangular = False
    """Whether the blocks above the diagonal go unread."""

    def __init__(self, cpu: Cpu, a: Source, emit: Emit) -> None:
        self.cpu, self.a, self.emit, self.dtype = cpu, a, emit, a.dtype
        self.matrices, self.m, self.n = a.shape
        self.tiling = Tiling.of(cpu, a.dtype, self.n)
        self.size, self.rank = self.tiling.size, min(self.m, self.n)
        self.count, self.steps = (ceil_div(x, self.size) for x in (self.n, self.rank))
        self.work = self.panels(self.count, self.m)
        self.counter = Buffer(INT, 1)
        self.zero = elements.constant(0, a.dtype)

    def panels(self, count: int, rows: int) -> _Panels:
        return _Panels((self.matrices, count, rows), self.tiling, self.dtype, is_shared=True)

    def square(self) -> _Panels:
        return _Panels((1, 1, self.size), self.tiling, self.dtype)

    def tasks(self, b: Builder, count: int) -> Iterator[Point]:
        return (unravel(task, (self.matrices, count)) for task in b.tasks(self.matrices * count))

    def columns(self, b: Builder, first: Index, count: int) -> Iterator[Index]:
        """Those of some columns that have a diagonal element."""
        return b.loop((self.rank - first).clamp(0, count))

    # What each factorisation supplies

    def update(self, b: Builder, matrix: Index, number: Index, done: Index) -> None:
        """A later panel, now that the one numbered `done` is finished."""
        raise NotImplementedError

    def revisit(self, b: Builder, matrix: Index, number: Index, done: Index) -> None:
        """An earlier panel."""

    def factorise(self, b: Builder, matrix: Index, number: Index) -> None:
        raise NotImplementedError

    def element(self, b: Builder, row: Index, column: Index, x: Element) -> Element:
        return x

    def conclude(self, b: Builder, matrix: Index) -> None:
        """Emits the results that follow the matrix."""

    # The kernels

    def kernels(self) -> list[Kernel]:
        step, advance = self._step(), self._counting(lambda count: count + 1)
        steps = [kernel for _ in range(self.steps) for kernel in (advance, step)]
        return [self._counting(None), self._first(), step, *steps, self._last()]

    def _counting(self, change: Callable[[Expr], Expr] | None) -> Kernel:
        b = Builder()
        for _ in b.tasks(1):
            count = change(b.load(self.counter, ZERO)) if change else expr.const(0, INT)
            b.store(self.counter, ZERO, count)
        return b.finish("count", 1)

    def _first(self) -> Kernel:
        b = Builder()
        for matrix, number in self.tasks(b, self.count):
            first = number * self.size
            corner = matrix, first if self.is_triangular else ZERO, first
            _fill(self.work.panel(b, matrix, number), self.work.rows, self.a, corner)
        return b.finish("panels", self.matrices * self.m * self.n)

    def _step(self) -> Kernel:
        b = Builder()
        for matrix, turn in self.tasks(b, self.count):
            step = b.index(b.load(self.counter, ZERO), self.steps + 1)
            number, done = (step + turn) % self.count, (step - 1).clamp(0, self.steps - 1)
            for _ in b.where((step - 1, number - step)):
                self.update(b, matrix, number, done)
            for _ in b.where((step - 2 - number,)):
                self.revisit(b, matrix, number, done)
            for _ in b.where((-turn, self.steps - 1 - step)):
                self.factorise(b, matrix, step.clamp(0, self.steps - 1))
        return b.finish(self.name, self.matrices * self.m * self.n * self.size // 3)

    def _last(self) -> Kernel:
        b = Builder()

        def leave(b: Builder, at: Point) -> None:
            i, j, x = at[0], first + at[1], self.work.panel(b, matrix, number).load(*at)
            self.emit(b, 0, (matrix, i, j), self.element(b, i, j, x))

        for matrix, number in self.tasks(b, self.count):
            _drain(b, self.cpu, (self.m, self.n), self.size, first := number * self.size, leave)
            for _ in b.where((-number,)):
                self.conclude(b, matrix)
        return b.finish("panels", self.matrices * self.m * self.n)


def _quotient(divisor: Element) -> Callable[[Element], Element]:
    """Dividing, unlike multiplying by a reciprocal, makes equal rows cancel exactly."""
    dtype = np.dtype(complex if isinstance(divisor, Complex) else float)
    return lambda x: table.evaluate("divide", [x, divisor], dtype, dtype)


class Lu(_Factorisation):
    """With partial pivoting. It also gives the order of the rows, and the sign of that."""

    name = "lu"

    def __init__(self, cpu: Cpu, a: Source, emit: Emit) -> None:
        super().__init__(cpu, a, emit)
        self.pivots, self.order = (Array.new(a.shape[:2], INT) for _ in range(2))

    def pivot(self, b: Builder, matrix: Index, k: Index) -> Index:
        return b.index(real(self.pivots.load(b, (matrix, k))), self.m)

    def revisit(self, b: Builder, matrix: Index, number: Index, done: Index) -> None:
        for k in (done * self.size + n for n in self.columns(b, done * self.size, self.size)):
            self.work.panel(b, matrix, number).swap(k, self.pivot(b, matrix, k))

    def update(self, b: Builder, matrix: Index, number: Index, done: Index) -> None:
        self.revisit(b, matrix, number, done)
        left = self.work.panel(b, matrix, done).load
        self.work.panel(b, matrix, number).eliminate(done * self.size, self.size, self.m, left)

    def factorise(self, b: Builder, matrix: Index, number: Index) -> None:
        """A tile's width at a time, so that most of this work is in products too."""
        panel, width = self.work.panel(b, matrix, number), self.tiling.width
        for tile in b.loop(self.size // width):
            first, start = tile * width, number * self.size + tile * width
            vectors = self.tiling.vectors(first, width)
            for n in self.columns(b, start, width):
                k, column = start + n, first + n
                self.pivots.store(b, (matrix, k), best := self.largest(panel, k, column))
                panel.swap(k, b.index(best, self.m))
                pivot, one = panel.load(k, column), elements.constant(1, self.dtype)
                ratio = _quotient(select(scalars.magnitude(pivot).eq(0), one, pivot))
                top = [panel.load(k, j) for j in vectors]
                panel.sweep_column((k + 1, self.m), column, vectors, top, ratio)
            panel.eliminate(start, width, self.m, _shifted(panel.load, first), tile + 1)

    def largest(self, panel: Panel, start: Index, column: Index) -> Expr:
        b = panel.b
        b.set(best := Cell(INT, 1), b.position(start, INT))
        b.set(most := Cell(part_dtypes(self.dtype)[0], 1), real(self.zero))
        for row in b.loop(self.m, start):
            size = scalars.magnitude(panel.load(row, column))
            with b.when(size > b.get(most)):
                b.set(best, b.position(row, INT))
                b.set(most, size)
        return b.get(best)

    def conclude(self, b: Builder, matrix: Index) -> None:
        b.set(sign := Cell(np.dtype(float), 1), expr.const(1, float))
        for k in b.loop(self.m):
            self.order.store(b, (matrix, k), b.position(k, INT))
        for k in b.loop(self.m):
            places = (matrix, k), (matrix, other := self.pivot(b, matrix, k))
            x, y = (self.order.load(b, at) for at in places)
            self.order.store(b, places[1], x)
            self.emit(b, 1, places[0], y)
            b.set(sign, expr.where(b.holds((k - other,)), b.get(sign), -b.get(sign)))
        self.emit(b, 2, (matrix,), b.get(sign))


def _shifted(load: Load, first: Index) -> Load:
    return lambda i, j: load(i, first + j)


class Cholesky(_Factorisation):
    """The lower factor, from the lower triangle. A zero on its diagonal means there is none."""

    name, is_triangular = "cholesky", True

    def __init__(self, cpu: Cpu, a: Source, emit: Emit) -> None:
        super().__init__(cpu, a, emit)
        self.mirror = self.square()

    def mirrored(self, b: Builder, left: Load, top: Index, terms: int) -> Load:
        """The conjugate transpose of the square of `left` that starts in row `top`."""
        right = self.mirror.panel(b)
        for j in b.loop(self.size):
            row = (top + j).clamp(0, self.m - 1)
            for term in b.loop(terms):
                right.store(term, j, conjugate(left(row, term)))
        return right.load

    def update(self, b: Builder, matrix: Index, number: Index, done: Index) -> None:
        left, top = self.work.panel(b, matrix, done).load, number * self.size
        right = self.mirrored(b, left, top, self.size)
        self.work.panel(b, matrix, number).subtract((top, self.m), self.size, left, right)

    def factorise(self, b: Builder, matrix: Index, number: Index) -> None:
        panel, width = self.work.panel(b, matrix, number), self.tiling.width
        top, row = number * self.size, self.mirror.panel(b)
        for tile in b.loop(self.size // width):
            first, start = tile * width, top + tile * width
            vectors = self.tiling.vectors(first, width)
            for n in self.columns(b, start, width):
                k, column = start + n, first + n
                square = real(panel.load(k, column))
                root = expr.native("sqrt", expr.where(square < 0, 0, square))
                panel.store(k, column, like(root, self.zero))
                ratio = partial(product, 1 / root)
                for j in b.loop(width):
                    below = panel.load((start + j).clamp(0, self.m - 1), column)
                    row.store(ZERO, first + j, conjugate(ratio(below)))
                loaded = [row.load(ZERO, j) for j in vectors]
                panel.sweep_column((k + 1, self.m), column, vectors, loaded, ratio)
            right = self.mirrored(b, left := _shifted(panel.load, first), top, width)
            panel.subtract((start + width, self.m), width, left, right, tile + 1)

    def element(self, b: Builder, row: Index, column: Index, x: Element) -> Element:
        return select(b.holds((row - column,)), x, self.zero)


class Qr(_Factorisation):
    """R and the reflectors, then their factors, then so many `columns` of Q.

    No column's length may be near to overflow, or to underflow unless it is negligible.
    """

    name = "qr"

    def __init__(self, cpu: Cpu, a: Source, emit: Emit, columns: int) -> None:
        super().__init__(cpu, a, emit)
        self.q_columns, self.taus = columns, Array.new((self.matrices, self.rank), a.dtype)
        # For each panel: its reflectors with their ones and zeros, and their inner products.
        self.reflectors, self.grams = (self.panels(self.steps, x) for x in (self.m, self.size))
        self.amounts = self.square()

    def factorise(self, b: Builder, matrix: Index, number: Index) -> None:
        panel, gram, v = (
            x.panel(b, matrix, number) for x in (self.work, self.grams, self.reflectors)
        )
        top, vectors = number * self.size, self.tiling.vectors(0, self.size)
        for column in self.columns(b, top, self.size):
            k = top + column
            dots = self.dots(panel, k + 1, column)
            for j, dot in zip(vectors, dots, strict=True):
                gram.store(column, j, dot)
            beta, tau, scale = Reflector.of(panel.load(k, column), real(gram.load(column, column)))
            self.taus.store(b, (matrix, k), tau)
            amounts = []
            for j, dot in zip(vectors, dots, strict=True):
                head = panel.load(k, j)
                gram.store(column, j, inner := elements.multiply_add(conjugate(scale), dot, head))
                amounts.append(product(conjugate(tau), inner))
                less = elements.add(head, scalars.negative(amounts[-1]))
                panel.store(k, j, select(b.holds((j - column,)), less, head))
            panel.store(k, column, beta)
            panel.sweep_column((k + 1, self.m), column, vectors, amounts, partial(product, scale))
        for i in b.loop(self.work.rows, top):
            for j in panel.each_vector():
                edge = select(b.holds((i - top - j,)), elements.constant(1, self.dtype), self.zero)
                v.store(i, j, select(b.holds((i - top - j - 1,)), panel.load(i, j), edge))

    def dots(self, panel: Panel, start: Index, column: Index) -> list[Element]:
        """The inner products of one column with all the panel's, from a row on."""
        vectors = self.tiling.vectors(0, self.size)

        def add(tile: Tile, at: Point) -> None:
            x = conjugate(panel.load(at[0], column))
            tile.add_products((x, panel.load(at[0], j)) for j in vectors)

        sums = Tile(panel.b, self.dtype, len(vectors), self.tiling.lanes)
        sums.accumulate([Span((self.m - start).clamp(0, self.m), start)], add)
        return sums.get()

    def reflect(self, panel: Panel, matrix: Index, number: Index, is_inverse: bool) -> None:
        """Multiplies a panel by the reflectors of another, or by the inverse of their product."""
        b, top, amounts = panel.b, number * self.size, self.amounts.panel(panel.b)
        gram, v = (x.panel(b, matrix, number).load for x in (self.grams, self.reflectors))
        count, vectors = (self.rank - top).clamp(1, self.size), self.tiling.vectors(0, self.size)
        for i in b.loop(self.size):
            for j in amounts.each_vector():
                amounts.store(i, j, self.zero)
        for first in (top + n * _CHUNK for n in b.loop((self.m - top + _CHUNK - 1) // _CHUNK)):
            amounts.subtract(
                (0, self.size),
                (self.m - first).clamp(0, _CHUNK),
                lambda c, i, first=first: scalars.negative(conjugate(v(first + i, c))),  # type: ignore[misc]
                lambda i, j, first=first: panel.load(first + i, j),  # type: ignore[misc]
                is_subtotal=True,
            )
        # Each reflector sees what those before it have taken away.
        for done in b.loop(count):
            c = done if is_inverse else count - 1 - done
            sums = Variables(b, [amounts.load(c, j) for j in vectors], self.tiling.lanes)
            for t in (n if is_inverse else count - 1 - n for n in b.loop(done)):
                inner = gram(c, t) if is_inverse else conjugate(gram(t, c))
                pairs = zip(sums.get(), vectors, strict=True)
                sums.set([less_product(x, inner, amounts.load(t, j)) for x, j in pairs])
            tau = self.taus.load(b, (matrix, top + c))
            for x, j in zip(sums.get(), vectors, strict=True):
                amounts.store(c, j, product(conjugate(tau) if is_inverse else tau, x))
        panel.subtract((top, self.m), count, v, amounts.load)

    def update(self, b: Builder, matrix: Index, number: Index, done: Index) -> None:
        self.reflect(self.work.panel(b, matrix, number), matrix, done, is_inverse=True)

    def conclude(self, b: Builder, matrix: Index) -> None:
        for k in b.loop(self.rank):
            self.emit(b, 1, (matrix, k), self.taus.load(b, (matrix, k)))

    def kernels(self) -> list[Kernel]:
        return [*super().kernels(), self._orthogonal()] if self.q_columns else super().kernels()

    def _orthogonal(self) -> Kernel:
        """A panel of the identity goes through the reflectors that reach it. The last has most."""
        b, count = Builder(), ceil_div(self.q_columns, self.size)
        q, one = _Panels((1, 1, self.m), self.tiling, self.dtype), elements.constant(1, self.dtype)

        def leave(b: Builder, at: Point) -> None:
            self.emit(b, 2, (matrix, at[0], first + at[1]), q.panel(b).load(*at))

        for matrix, turn in self.tasks(b, count):
            number, panel = count - 1 - turn, q.panel(b)
            first, last = number * self.size, number.clamp(0, self.steps - 1)
            for i, j in ((i, j) for i in b.loop(q.rows) for j in panel.each_vector()):
                panel.store(i, j, select(b.holds((i - first - j, first + j - i)), one, self.zero))
            for done in b.loop(last + 1):
                self.reflect(panel, matrix, last - done, is_inverse=False)
            _drain(b, self.cpu, (self.m, self.q_columns), self.size, first, leave)
        return b.finish("qr_vectors", self.matrices * self.m * self.q_columns * self.rank)
