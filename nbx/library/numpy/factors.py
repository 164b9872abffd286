"""Factorises one matrix, and solves with triangular ones.

Each is a loop whose steps all have one shape, with masks for the part that is still to do. So a
small matrix fits in a vector lane of a mapped loop, where the compiler unrolls the steps and the
masks fold away. A large one takes a block at each step, so that most of the work is in matrix
products. Those also work on the masked part, but any size compiles to the same few kernels. The CPU
has kernels of its own in the place of those loops, which leave that part out.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nbx.ir.graph import Graph, Value, interned
from nbx.library.lax import custom_derivatives
from nbx.library.lax.control import fori_loop
from nbx.library.numpy.rearranging import counting
from nbx.library.typing import Array, ArrayLike, Numeric
from nbx.ops.decompositions import NEGLIGIBLE, Blocked, Routine
from nbx.tracing import convert, tracer
from nbx.tracing.flow.outcome import Held
from nbx.tracing.flow.subgraphs import Call
from nbx.tracing.trace import Differentiation
from nbx.tracing.tracer import Kind, Tracer

_Pivoted = tuple[Array, Array, Numeric]

# Up to this many rows, choosing among them all is quicker than a gather in each vector lane.
_FEW_ROWS = 16
# Up to this many, one row at a time is quicker than blocks.
_SMALL = 64


def identity(n: int) -> Array:
    return counting(n)[:, None] == counting(n)


def rows(a: Array, index: Array) -> Array:
    """`a[index]`, for an index that is known to be in range."""
    if len(a) > _FEW_ROWS:
        return a[np.minimum(np.maximum(index, 0), len(a) - 1)]
    index = index[(..., *[None] * (a.ndim - 1))]
    chosen: Array = np.broadcast_to(a[0], np.broadcast_shapes(index.shape, a.shape[1:]))
    for number in range(1, len(a)):
        chosen = np.where(index == number, a[number], chosen)
    return chosen


def _blocks(n: int) -> tuple[int, int]:
    """How many, and their size. Larger ones make fewer passes, and leave less to the products."""
    size = max(8, 8 * round(math.sqrt(n) / 5))
    return -(-n // size), size


def _padded(a: Array, *shape: int) -> Array:
    """With more of an identity matrix, which has no effect on the rest."""
    i, j = counting(shape[0])[:, None], counting(shape[1])
    wider = np.pad(a, [(0, new - old) for new, old in zip(shape, a.shape, strict=True)])
    return np.where((i == j) & (i >= len(a)), 1, wider)


def _blocked(routine: Routine, portable: Callable[..., object], *arrays: Array) -> list[Array]:
    """The results of `portable`, which is traced for the targets that have no better way."""
    given = [Held(convert.value(x), Kind.ARRAY) for x in arrays]
    call = Call(lambda xs: portable(*xs), given, Differentiation())
    inputs = tuple(Value(*x.type) for x in call.values)
    graph = Graph(inputs, call.part([*call.results]).inline([*inputs, *call.captured]))
    return list(map(tracer.result, Blocked(routine, interned(graph)).apply(*call.values)))


def lu(a: Array) -> tuple[Array, Array, Array]:
    """With partial pivoting: L and U in one array, the order of the rows, and that order's sign.

    If `a` is singular, U has a zero on its diagonal.
    """
    packed, order, sign = _eliminate(a, 0) if len(a) <= _SMALL else _blocked("lu", _lu_by_blocks, a)
    return packed, order, sign


def _lu_by_blocks(a: Array) -> tuple[Array, Array, Array]:
    count, size = _blocks(n := len(a))
    j = counting(count * size)
    i = j[:, None]

    def step(number: Tracer, state: _Pivoted) -> _Pivoted:
        a, order, sign = state
        own = slice(start := number * size, stop := start + size)
        panel, moves, flip = _eliminate(a[:, own], start)
        top = _forward(panel[own], rows(a, moves[own]), unit=True)
        a = rows(a, moves)
        a = np.where((i >= stop) & (j >= stop), a - panel @ top, a)
        a[own] = np.where(j >= stop, top, a[own])
        a[:, own] = panel
        return a, rows(order, moves), sign * flip

    a, order, sign = fori_loop(0, count, step, (_padded(a, len(j), len(j)), j, 1.0))
    return a[:n, :n], order[:n], sign


def _eliminate(a: Array, start: Array | int) -> tuple[Array, Array, Array]:
    """Factorises some columns, whose diagonal starts in the given row."""
    i, j = map(counting, a.shape)

    def step(number: Tracer, state: _Pivoted) -> _Pivoted:
        a, order, sign = state
        column, k = a[:, number], start + number
        size = abs(column.real) + abs(column.imag) if a.dtype.kind == "c" else abs(column)
        best = np.where(i >= k, size, -1).argmax(0)
        top, pivot = rows(a, best), rows(column, best)

        def swapped(x: Array, chosen: ArrayLike, at: ArrayLike) -> Array:
            return np.where(at == k, chosen, np.where((at > k) & (at == best), x[k], x))  # type: ignore[arg-type]

        # Dividing, unlike multiplying by a reciprocal, makes equal rows cancel exactly.
        ratios = (swapped(column, pivot, i) / np.where(pivot == 0, 1, pivot))[:, None]
        a = swapped(a, top, i[:, None])
        new = np.where(j == number, ratios, a - ratios * top)
        a = np.where((i[:, None] > k) & (j >= number), new, a)
        return a, swapped(order, rows(order, best), i), np.where(best == k, sign, -sign)

    return fori_loop(0, a.shape[1], step, (a, i, 1.0))


def forward(lower: Array, b: Array, unit: bool) -> Array:
    """Solves with the lower triangle of a matrix. If `unit`, its diagonal counts as ones."""
    if len(lower) <= _SMALL or not b.size:
        return _forward(lower, b, unit)
    lower, b = (x.astype(np.result_type(lower.dtype, b.dtype)) for x in (lower, b))
    return _blocked("unit_lower" if unit else "lower", partial(_forward, unit=unit), lower, b)[0]


def _forward(lower: Array, b: Array, unit: bool) -> Array:
    n, i = len(lower), counting(len(lower))[:, None]
    # With few columns, products would save nothing.
    if n > _SMALL and b.shape[1] > _FEW_ROWS:
        return _forward_by_blocks(lower, b, unit)

    def step(k: Tracer, b: Array) -> Array:
        x = b[k] if unit else b[k] / lower[k, k]
        return np.where(i > k, b - lower[:, k, None] * x, np.where(i == k, x, b))

    return fori_loop(0, n, step, b)


def _forward_by_blocks(lower: Array, b: Array, unit: bool) -> Array:
    count, size = _blocks(n := len(lower))
    j = counting(count * size)
    lower, b = _padded(lower, len(j), len(j)), _padded(b, len(j), b.shape[1])

    def step(number: Tracer, x: Array) -> Array:
        own = slice(start := number * size, start + size)
        rest = b[own] - np.where(j < start, lower[own], 0) @ x
        x[own] = _forward(lower[own][:, own], rest, unit)
        return x

    return fori_loop(0, count, step, np.zeros_like(b))[:n]


def backward(upper: Array, b: Array) -> Array:
    """Solves with the upper triangle of a matrix."""
    return forward(upper[::-1, ::-1], b[::-1], unit=False)[::-1]


def cholesky(a: Array) -> Array:
    """The upper factor, from the upper triangle. A zero on its diagonal means there is none."""
    return _cholesky_rows(a, 0) if len(a) <= _SMALL else _lower_cholesky(a.T).T


def hermitian(a: Array) -> Array:
    """The matrix that the lower triangle of `a` stands for."""
    i, j = counting(len(a))[:, None], counting(len(a))
    return np.where(i > j, a, np.where(i == j, a.real, a.conj().T))


def _lower_cholesky_jvp(given: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    lower = _lower_cholesky(*given)
    half = forward(lower, hermitian(*tangents), unit=False)
    inner = forward(lower, half.conj().T, unit=False)
    return lower, lower @ np.where(identity(len(lower)), inner.real / 2, np.tril(inner))


@custom_derivatives.with_rule(_lower_cholesky_jvp)
def _lower_cholesky(a: Array) -> Array:
    a = custom_derivatives.stop_gradient(a)
    return _blocked("cholesky", lambda x: _cholesky_by_blocks(x.T).T, a)[0]


def _cholesky_by_blocks(a: Array) -> Array:
    count, size = _blocks(n := len(a))
    a = _padded(a, count * size, count * size)

    def step(number: Tracer, upper: Array) -> Array:
        own = slice(start := number * size, start + size)
        upper[own] = _cholesky_rows(a[own] - upper[:, own].conj().T @ upper, start)
        return upper

    return fori_loop(0, count, step, np.zeros_like(a))[:n, :n]


def _cholesky_rows(a: Array, start: Array | int) -> Array:
    """Factorises some rows, whose diagonal starts in the given column."""
    i, j = counting(len(a))[:, None], counting(a.shape[1])

    def step(k: Tracer, a: Array) -> Array:
        root = np.sqrt(np.maximum(a[k, start + k].real, 0))
        row = np.where(j == start + k, root, a[k] / root)
        column = row[start : start + len(a), None].conj()
        return np.where(i > k, a - column * row, np.where(i == k, row, a))

    return np.where(start + i <= j, fori_loop(0, len(a), step, a), 0)


def qr(a: Array, columns: int) -> list[Array]:
    """R and the reflectors as LAPACK packs them, their factors, and any `columns` of Q.

    The largest element of each column must be of order 1, or zero.
    """
    return _blocked("qr", partial(_qr_by_blocks, columns=columns), a)


def _qr_by_blocks(a: Array, columns: int) -> list[Array]:
    """The reflectors of a block multiply to `I - V T Vᴴ`."""
    (m, n), (count, size) = a.shape, _blocks(k := min(a.shape))
    a = np.pad(a, [(0, max(0, count * size - length)) for length in a.shape])
    i, j = counting(len(a))[:, None], counting(a.shape[1])

    def reflectors(panel: Array, start: Array | int) -> Array:
        diagonal = start + counting(size)
        return np.where(i > diagonal, panel, i == diagonal)

    def factorise(number: Tracer, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (a, ts), own = state, slice(start := number * size, start + size)
        panel, ts[number] = _reflect(a[:, own], start)
        v = reflectors(panel, start)
        a = np.where(j >= start + size, a - v @ (ts[number].conj().T @ (v.conj().T @ a)), a)
        a[:, own] = panel
        return a, ts

    def multiply(done: Tracer, q: Array) -> Array:
        start = (number := count - 1 - done) * size
        v = reflectors(a[:, start : start + size], start)
        return q - v @ (ts[number] @ (v.conj().T @ q))

    a, ts = fori_loop(0, count, factorise, (a, np.zeros_like(a, shape=(count, size, size))))
    found = [a[:m, :n], np.diagonal(ts, 0, 1, 2).ravel()[:k]]
    if columns:
        found.append(fori_loop(0, count, multiply, (i == counting(columns)).astype(a.dtype))[:m])
    return found


def _reflect(a: Array, start: Array | int) -> tuple[Array, Array]:
    """Factorises some columns, whose diagonal starts in the given row. Also gives their T."""
    i, j = counting(len(a))[:, None], counting(size := a.shape[1])

    def step(number: Tracer, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (a, t), k = state, start + number
        head, tail = a[k, number], np.where(i > k, a[:, number, None], 0)
        rest = (tail * tail.conj()).real.sum() + head.imag**2
        is_needless = (rest == 0) | ((total := rest + head.real**2) < NEGLIGIBLE)
        beta = np.where(is_needless, head.real, -np.copysign(np.sqrt(total), head.real))
        tau, scale = (np.where(is_needless, 0, x) for x in (1 - head / beta, 1 / (head - beta)))
        v = np.where(i == k, 1, tail * scale)
        inner = (v.conj() * a).sum(0)
        a = np.where(j > number, a - v * (tau.conj() * inner), a)
        a = np.where((j == number) & (i >= k), np.where(i == k, beta, v), a)
        t[:, number] = tau * ((j == number) - t @ np.where(j < number, inner.conj(), 0))
        return a, t

    return fori_loop(0, size, step, (a, np.zeros_like(a, shape=(size, size))))
