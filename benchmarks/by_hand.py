"""Workloads as loops for Numba, on every core. Like a user's, they read their sizes at run time."""

import numba
import numpy as np
from numba import prange

parallel = numba.njit(parallel=True, error_model="numpy")
# The systems that share one pair of work arrays.
_CHUNK = 256


@parallel
def products(x, y):
    (count, m, k), n = x.shape, y.shape[2]
    out = np.empty((count, m, n), x.dtype)
    for number in prange(count):
        for i in range(m):
            for j in range(n):
                total = x[number, i, 0] * y[number, 0, j]
                for term in range(1, k):
                    total += x[number, i, term] * y[number, term, j]
                out[number, i, j] = total
    return out


@parallel
def nearest(points, centres):
    out = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        best, least = 0, np.inf
        for j in range(len(centres)):
            total = 0.0
            for axis in range(points.shape[1]):
                total += (points[i, axis] - centres[j, axis]) ** 2
            if total < least:
                best, least = j, total
        out[i] = best
    return out


@parallel
def escape_time(points, most):
    out = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        z, count = points[i], 0
        while z.real * z.real + z.imag * z.imag <= 4 and count < most:
            z, count = z * z + points[i], count + 1
        out[i] = count
    return out


@numba.njit(error_model="numpy", inline="always")
def _solve_in_place(rows):
    """Gaussian elimination with partial pivoting, of a matrix beside its right-hand sides."""
    n, width = rows.shape
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            if abs(rows[i, k]) > abs(rows[best, k]):
                best = i
        for j in range(k, width):
            rows[k, j], rows[best, j] = rows[best, j], rows[k, j]
        for i in range(k + 1, n):
            ratio = rows[i, k] / rows[k, k]
            for j in range(k + 1, width):
                rows[i, j] -= ratio * rows[k, j]
    for j in range(n, width):
        for k in range(n - 1, -1, -1):
            total = rows[k, j]
            for i in range(k + 1, n):
                total -= rows[k, i] * rows[i, j]
            rows[k, j] = total / rows[k, k]


@parallel
def solve(a, b):
    count, n, columns = b.shape
    out = np.empty_like(b)
    for chunk in prange((count + _CHUNK - 1) // _CHUNK):
        rows = np.empty((n, n + columns))
        for number in range(chunk * _CHUNK, min(count, (chunk + 1) * _CHUNK)):
            for i in range(n):
                for j in range(n):
                    rows[i, j] = a[number, i, j]
                for j in range(columns):
                    rows[i, n + j] = b[number, i, j]
            _solve_in_place(rows)
            for i in range(n):
                for j in range(columns):
                    out[number, i, j] = rows[i, n + j]
    return out
