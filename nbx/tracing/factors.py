"""Factorises one matrix, and solves with triangular ones.

Each is a loop whose steps all have one shape, with masks for the part that is still to do. So a
small matrix fits in a vector lane of a mapped loop, where the compiler unrolls the steps and the
masks fold away. A large one is halved until most of the work is in matrix products.
"""

from typing import Any

import numpy as np

from nbx.ops.elementwise import iota
from nbx.tracing import tracer
from nbx.tracing.control import fori_loop

Matrix = Any

# Up to this many rows, choosing among them all is quicker than a gather in each vector lane.
_FEW_ROWS = 16
# Each block costs a few kernels, so there are at most so many, and none is split below this size.
_MOST_BLOCKS, _SMALL_BLOCK = 8, 48


def _count(n: int) -> Any:
    return tracer.array(iota((n,), 0, np.dtype(np.int64)))


def identity(n: int) -> Matrix:
    return _count(n)[:, None] == _count(n)


def rows(a: Matrix, index: Any) -> Matrix:
    """`a[index]`, for an index that is known to be in range."""
    if len(a) > _FEW_ROWS:
        return a[np.minimum(np.maximum(index, 0), len(a) - 1)]
    index = index[(..., *[None] * (a.ndim - 1))]
    chosen: Any = np.broadcast_to(a[0], np.broadcast_shapes(index.shape, a.shape[1:]))
    for number in range(1, len(a)):
        chosen = np.where(index == number, a[number], chosen)
    return chosen


def _block_size(n: int) -> int:
    return max(_SMALL_BLOCK, -(-n // _MOST_BLOCKS))


def _join(*blocks: list[Matrix]) -> Matrix:
    return np.concatenate([np.concatenate(row, 1) for row in blocks])


def lu(a: Matrix, block: int = 0) -> tuple[Matrix, Any, Any]:
    """With partial pivoting: L and U in one array, the order of the rows, and that order's sign.

    `a` may be taller than it is wide. If it is singular, U has a zero on its diagonal.
    """
    block, half = block or _block_size(len(a)), a.shape[1] // 2
    if a.shape[1] <= block:
        return _eliminate(a)
    left, order, sign = lu(a[:, :half], block)
    right = rows(a[:, half:], order)
    top = forward(left[:half], right[:half], True, max(block, half // 2 + 1))
    corner, later, flip = lu(right[half:] - left[half:] @ top, block)
    whole = _join([left[:half], top], [rows(left[half:], later), corner])
    return whole, np.concatenate([order[:half], rows(order[half:], later)]), sign * flip


def _eliminate(a: Matrix) -> tuple[Matrix, Any, Any]:
    i, j = map(_count, a.shape)

    def step(k: Any, state: Any) -> Any:
        a, order, sign = state
        column = a[:, k]
        size = abs(column.real) + abs(column.imag) if a.dtype.kind == "c" else abs(column)
        best = np.where(i >= k, size, -1).argmax()
        top, pivot = rows(a, best), rows(column, best)

        def swapped(x: Matrix, chosen: Any, at: Any) -> Matrix:
            return np.where(at == k, chosen, np.where((at > k) & (at == best), x[k], x))

        # Dividing, unlike multiplying by a reciprocal, makes equal rows cancel exactly.
        ratios = (swapped(column, pivot, i) / np.where(pivot == 0, 1, pivot))[:, None]
        a = swapped(a, top, i[:, None])
        a = np.where((i[:, None] > k) & (j >= k), np.where(j == k, ratios, a - ratios * top), a)
        return a, swapped(order, rows(order, best), i), np.where(best == k, sign, -sign)

    return fori_loop(0, min(a.shape), step, (a, i, 1.0))


def forward(lower: Matrix, b: Matrix, unit: bool, block: int = 0) -> Matrix:
    """Solves with the lower triangle of a matrix. If `unit`, its diagonal counts as ones."""
    n, i = len(lower), _count(len(lower))[:, None]
    block, half = block or _block_size(n), n // 2
    # With few columns, products would save nothing.
    if n > block and b.shape[1] > _FEW_ROWS:
        top = forward(lower[:half, :half], b[:half], unit, block)
        rest = b[half:] - lower[half:, :half] @ top
        return np.concatenate([top, forward(lower[half:, half:], rest, unit, block)])

    def step(k: Any, b: Matrix) -> Matrix:
        x = b[k] if unit else b[k] / lower[k, k]
        return np.where(i > k, b - lower[:, k, None] * x, np.where(i == k, x, b))

    return fori_loop(0, n, step, b)


def backward(upper: Matrix, b: Matrix) -> Matrix:
    """Solves with the upper triangle of a matrix."""
    return forward(upper[::-1, ::-1], b[::-1], unit=False)[::-1]


def cholesky(a: Matrix, block: int = 0) -> Matrix:
    """The upper factor, from the upper triangle. A zero on its diagonal means there is none."""
    n, j = len(a), _count(len(a))
    block, half, i = block or _block_size(n), n // 2, j[:, None]
    if n > block:
        first = cholesky(a[:half, :half], block)
        top = forward(first.conj().T, a[:half, half:], False, max(block, half // 2 + 1))
        corner = cholesky(a[half:, half:] - top.conj().T @ top, block)
        return _join([first, top], [np.zeros_like(top.T), corner])

    def step(k: Any, a: Matrix) -> Matrix:
        root = np.sqrt(np.maximum(a[k, k].real, 0))
        row = np.where(j == k, root, a[k] / root)
        return np.where(i > k, a - row.conj()[:, None] * row, np.where(i == k, row, a))

    return np.where(i <= j, fori_loop(0, n, step, a), 0)
