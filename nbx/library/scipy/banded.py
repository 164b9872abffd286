"""Gaussian elimination within a band, with partial pivoting."""

import numpy as np
from scipy import linalg

from nbx.errors import LinAlgError
from nbx.library.lax import callbacks, control
from nbx.library.typing import Array
from nbx.tracing import convert

# A step is written out for each element of its window. A wider band is left to LAPACK.
_LARGEST_WINDOW = 80

Row = list[Array]
"""The entries from the column that is being eliminated on, and then the right-hand sides."""


def solve(below: int, above: int, ab: Array, b: Array) -> Array:
    width, size = below + above + 1, len(b)
    if (below + 1) * width > _LARGEST_WINDOW:
        return callbacks.pure_callback(
            linalg.solve_banded, b, (below, above), ab, b, check_finite=False
        )
    # Entry `k` of row `i` lies in column `i - below + k`. Past the end there are rows of zeros.
    padded = np.pad(ab, [(0, 0), (below, width)])
    is_real = np.arange(size + below) < size
    rows = [np.where(is_real, padded[width - 1 - k, k : k + size + below], 0) for k in range(width)]
    rows.append(np.pad(b, [(0, below), (0, 0)]))
    zero = ab.dtype.type(0)
    waiting = [
        [*(x[i] for x in rows[below - i : width]), *[zero] * (below - i), rows[-1][i]]
        for i in range(below)
    ]
    _, upper = control.scan(_eliminate, waiting, [x[below:] for x in rows])
    convert.check(upper[0] == 0, LinAlgError, "singular matrix")
    later = [np.zeros_like(b[0]) for _ in range(width - 1)]
    return control.scan(_substitute, later, upper, reverse=True)[1]


def _size(x: Array) -> Array:
    return abs(x.real) + abs(x.imag) if x.dtype.kind == "c" else abs(x)


def _eliminate(waiting: list[Row], new: Row) -> tuple[list[Row], Row]:
    top, *others = *waiting, new
    for number, row in enumerate(others):
        is_larger = _size(row[0]) > _size(top[0])
        pairs = list(zip(top, row, strict=True))
        top = [np.where(is_larger, y, x)[()] for x, y in pairs]
        others[number] = [np.where(is_larger, x, y)[()] for x, y in pairs]

    def reduced(row: Row) -> Row:
        *entries, sides = (x - row[0] / top[0] * y for x, y in zip(row[1:], top[1:], strict=True))
        return [*entries, row[0].dtype.type(0), sides]

    return list(map(reduced, others)), top


def _substitute(later: list[Array], row: Row) -> tuple[list[Array], Array]:
    pivot, *entries, x = row
    for entry, known in reversed(list(zip(entries, later, strict=True))):
        x = x - entry * known
    return [x / pivot, *later][: len(later)], x / pivot
