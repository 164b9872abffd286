"""Factorises one matrix, and solves with triangular ones.

Each is a loop whose steps all have one shape, with masks for the part that is still to do. So a
small matrix fits in a vector lane of a mapped loop, where the compiler unrolls the steps and the
masks fold away. A large one takes a block at each step, so that most of the work is in matrix
products. Those also work on the masked part, but any size compiles to the same few kernels.
"""

import math
from typing import Any

import numpy as np

from nbx.library.lax.control import fori_loop
from nbx.library.numpy.rearranging import counting
from nbx.library.typing import ArrayLike
from nbx.tracing.tracer import Tracer

Matrix = Any

# Up to this many rows, choosing among them all is quicker than a gather in each vector lane.
_FEW_ROWS = 16
# Up to this many, one row at a time is quicker than blocks.
_SMALL = 64


def identity(n: int) -> Matrix:
    return counting(n)[:, None] == counting(n)


def rows(a: Matrix, index: Any) -> Matrix:
    """`a[index]`, for an index that is known to be in range."""
    if len(a) > _FEW_ROWS:
        return a[np.minimum(np.maximum(index, 0), len(a) - 1)]
    index = index[(..., *[None] * (a.ndim - 1))]
    chosen: Any = np.broadcast_to(a[0], np.broadcast_shapes(index.shape, a.shape[1:]))
    for number in range(1, len(a)):
        chosen = np.where(index == number, a[number], chosen)
    return chosen


def _blocks(n: int) -> tuple[int, int]:
    """How many, and their size. Larger ones make fewer passes, and leave less to the products."""
    size = 8 * round(math.sqrt(n) / 5)
    return -(-n // size), size


def _padded(a: Matrix, *shape: int) -> Matrix:
    """With more of an identity matrix, which has no effect on the rest."""
    i, j = counting(shape[0])[:, None], counting(shape[1])
    wider = np.pad(a, [(0, new - old) for new, old in zip(shape, a.shape, strict=True)])
    return np.where((i == j) & (i >= len(a)), 1, wider)


def lu(a: Matrix) -> tuple[Matrix, Any, Any]:
    """With partial pivoting: L and U in one array, the order of the rows, and that order's sign.

    If `a` is singular, U has a zero on its diagonal.
    """
    if (n := len(a)) <= _SMALL:
        return _eliminate(a, 0)
    count, size = _blocks(n)
    j = counting(count * size)
    i = j[:, None]

    def step(number: Tracer, state: Any) -> Any:
        a, order, sign = state
        own = slice(start := number * size, stop := start + size)
        panel, moves, flip = _eliminate(a[:, own], start)
        top = forward(panel[own], rows(a, moves[own]), unit=True)
        a = rows(a, moves)
        a = np.where((i >= stop) & (j >= stop), a - panel @ top, a)
        a[own] = np.where(j >= stop, top, a[own])
        a[:, own] = panel
        return a, rows(order, moves), sign * flip

    a, order, sign = fori_loop(0, count, step, (_padded(a, len(j), len(j)), j, 1.0))
    return a[:n, :n], order[:n], sign


def _eliminate(a: Matrix, start: Any) -> tuple[Matrix, Any, Any]:
    """Factorises some columns, whose diagonal starts in the given row."""
    i, j = map(counting, a.shape)

    def step(number: Tracer, state: Any) -> Any:
        a, order, sign = state
        column, k = a[:, number], start + number
        size = abs(column.real) + abs(column.imag) if a.dtype.kind == "c" else abs(column)
        best = np.where(i >= k, size, -1).argmax()
        top, pivot = rows(a, best), rows(column, best)

        def swapped(x: Matrix, chosen: ArrayLike, at: ArrayLike) -> Matrix:
            return np.where(at == k, chosen, np.where((at > k) & (at == best), x[k], x))

        # Dividing, unlike multiplying by a reciprocal, makes equal rows cancel exactly.
        ratios = (swapped(column, pivot, i) / np.where(pivot == 0, 1, pivot))[:, None]
        a = swapped(a, top, i[:, None])
        new = np.where(j == number, ratios, a - ratios * top)
        a = np.where((i[:, None] > k) & (j >= number), new, a)
        return a, swapped(order, rows(order, best), i), np.where(best == k, sign, -sign)

    return fori_loop(0, a.shape[1], step, (a, i, 1.0))


def forward(lower: Matrix, b: Matrix, unit: bool) -> Matrix:
    """Solves with the lower triangle of a matrix. If `unit`, its diagonal counts as ones."""
    n, i = len(lower), counting(len(lower))[:, None]
    # With few columns, products would save nothing.
    if n > _SMALL and b.shape[1] > _FEW_ROWS:
        return _forward_by_blocks(lower, b, unit)

    def step(k: Tracer, b: Matrix) -> Matrix:
        x = b[k] if unit else b[k] / lower[k, k]
        return np.where(i > k, b - lower[:, k, None] * x, np.where(i == k, x, b))

    return fori_loop(0, n, step, b)


def _forward_by_blocks(lower: Matrix, b: Matrix, unit: bool) -> Matrix:
    count, size = _blocks(n := len(lower))
    j = counting(count * size)
    lower, b = _padded(lower, len(j), len(j)), _padded(b, len(j), b.shape[1])

    def step(number: Tracer, x: Matrix) -> Matrix:
        own = slice(start := number * size, start + size)
        rest = b[own] - np.where(j < start, lower[own], 0) @ x
        x[own] = forward(lower[own][:, own], rest, unit)
        return x

    return fori_loop(0, count, step, np.zeros_like(b))[:n]


def backward(upper: Matrix, b: Matrix) -> Matrix:
    """Solves with the upper triangle of a matrix."""
    return forward(upper[::-1, ::-1], b[::-1], unit=False)[::-1]


def cholesky(a: Matrix) -> Matrix:
    """The upper factor, from the upper triangle. A zero on its diagonal means there is none."""
    if (n := len(a)) <= _SMALL:
        return _cholesky_rows(a, 0)
    count, size = _blocks(n)
    a = _padded(a, count * size, count * size)

    def step(number: Tracer, upper: Matrix) -> Matrix:
        own = slice(start := number * size, start + size)
        upper[own] = _cholesky_rows(a[own] - upper[:, own].conj().T @ upper, start)
        return upper

    return fori_loop(0, count, step, np.zeros_like(a))[:n, :n]


def _cholesky_rows(a: Matrix, start: Any) -> Matrix:
    """Factorises some rows, whose diagonal starts in the given column."""
    i, j = counting(len(a))[:, None], counting(a.shape[1])

    def step(k: Tracer, a: Matrix) -> Matrix:
        root = np.sqrt(np.maximum(a[k, start + k].real, 0))
        row = np.where(j == start + k, root, a[k] / root)
        column = row[start : start + len(a), None].conj()
        return np.where(i > k, a - column * row, np.where(i == k, row, a))

    return np.where(start + i <= j, fori_loop(0, len(a), step, a), 0)
