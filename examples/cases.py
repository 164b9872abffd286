"""Five programs off the beaten path, and a loop. Each has inputs, and a reference without nbx."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import nbx


@dataclass(frozen=True)
class Case:
    """`inputs` takes a random generator, and whether to make them full size."""

    name: str
    function: Callable
    inputs: Callable
    reference: Callable
    tolerance: float

    def error(self, result, args):
        """The largest error, as a share of the largest value in the reference."""
        pairs = zip(_as_tuple(result), _as_tuple(self.reference(*args)), strict=True)
        errors = []
        for got, want in pairs:
            if (got.shape, got.dtype) != (want.shape, want.dtype):
                return np.inf
            errors.append(np.abs(got - want).max() / np.abs(want).max())
        return np.max(errors)


def _as_tuple(result):
    return tuple(result) if isinstance(result, list | tuple) else (result,)


def normal(rng, shape, dtype):
    real = np.finfo(dtype).dtype
    x = rng.standard_normal(shape, real)
    return x + 1j * rng.standard_normal(shape, real) if np.dtype(dtype).kind == "c" else x


def correlate_same(x, w):
    """Channels last, by NumPy's FFT in double precision."""
    axes, space = tuple(range(x.ndim - 2)), tuple(range(1, x.ndim - 1))
    sizes, taps = x.shape[1:-1], np.array(w.shape[:-2])
    padded = sizes + taps - 1
    images = np.fft.fftn(x.astype(complex), padded, space)
    filters = np.fft.fftn(np.flip(w, axes).astype(complex), padded, axes)
    full = np.fft.ifftn(np.einsum("n...i,...io->n...o", images, filters), axes=space)
    y = full[:, *map(slice, taps // 2, taps // 2 + sizes)]
    return (y if np.iscomplexobj(x) else y.real).astype(x.dtype)


def conv4d(x, w):
    numbers = ("NXYZWC", "XYZWIO", "NXYZWC")
    return nbx.conv_general_dilated(x, w, (1, 1, 1, 1), "SAME", dimension_numbers=numbers)


def conv4d_inputs(rng, full):
    side = (11 if full else 5,) * 4
    return normal(rng, (8, *side, 1), np.float32), normal(rng, (*side, 1, 3), np.float32)


def conv2d(x, w):
    numbers = ("NHWC", "HWIO", "NHWC")
    return nbx.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=numbers)


def conv2d_case(dtype, side):
    def inputs(rng, full):
        shapes = [(64 if full else 2, side, side, 16), (3, 3, 16, 32), (32,)]
        return [normal(rng, shape, dtype) for shape in shapes]

    return Case(
        f"3×3 convolution, {np.dtype(dtype)}",
        lambda x, w, bias: conv2d(x, w) + bias,
        inputs,
        lambda x, w, bias: correlate_same(x, w) + bias,
        1e-13,
    )


def vector_products(matrix, u, v):
    return np.dot(u, v), u @ v, np.dot(matrix, v), matrix @ v, np.dot(u, matrix), u @ matrix


def vector_inputs(rng, full):
    n = 4096 if full else 64
    return [normal(rng, shape, np.float64) for shape in [(n, n), (n,), (n,)]]


def dot_kernel(u, v, out):
    out[0] = np.dot(u[...], v[...])


def block_dot(u, v):
    vector, scalar = nbx.BlockSpec((64,), lambda: (0,)), nbx.BlockSpec((1,), lambda: (0,))
    out_shape = nbx.ShapeDtypeStruct((1,), u.dtype)
    call = nbx.kernel_call(dot_kernel, out_shape, in_specs=[vector, vector], out_specs=scalar)
    return call(u, v)


def larger(a, b):
    """Of two (value, index) pairs the larger, or the first if they are equal."""
    (x, i), (y, j) = a, b
    keep = (x > y) | ((x == y) & (i < j))
    return np.where(keep, x, y), np.where(keep, i, j)


def column_maxima(x):
    index = nbx.broadcasted_iota(np.int32, x.shape, 0)
    return nbx.reduce([x, index], [0, 0], larger, [0])


@nbx.jit
def neighbour_mean(adj, mat):
    return adj @ mat / np.sum(adj, axis=1)[:, np.newaxis]


def gauss_seidel(grid, tolerance=1e-3):
    """Relaxes a plate, one point at a time, until it settles."""
    u = grid.copy()
    while True:
        change = 0.0
        for i in range(1, len(u) - 1):
            for j in range(1, len(u[i]) - 1):
                new = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4
                change = max(change, abs(new - u[i, j]))
                u[i, j] = new
        if change < tolerance:
            return u


def graph_inputs(rng, full):
    batch = 102400 if full else 64
    # Each node is its own neighbour, so that no row is empty.
    adj = (rng.random((batch, 10, 10), np.float32) < 0.3) | np.eye(10, dtype=bool)
    return adj, normal(rng, (batch, 10, 100), np.float64)


CASES = [
    Case("4-D convolution", conv4d, conv4d_inputs, correlate_same, 2e-6),
    conv2d_case(np.float64, 32),
    conv2d_case(np.complex128, 16),
    Case("vector products", vector_products, vector_inputs, vector_products, 1e-12),
    Case(
        "vector dot as a block kernel",
        block_dot,
        lambda rng, full: [rng.random(64, np.float32) for _ in range(2)],
        lambda u, v: np.float32([u.astype(float) @ v]),
        1e-6,
    ),
    Case(
        "reduce with a custom reducer",
        column_maxima,
        lambda rng, full: [rng.random((4096, 4096) if full else (67, 45), np.float32)],
        lambda x: (x.max(0), x.argmax(0).astype(np.int32)),
        0,
    ),
    Case(
        "vmap over 102,400 graphs",
        nbx.vmap(neighbour_mean),
        graph_inputs,
        lambda adj, mat: np.matmul(adj.astype(float), mat) / adj.sum(2, keepdims=True),
        1e-14,
    ),
]

LOOP = Case(
    "Gauss-Seidel in Python's loops",
    gauss_seidel,
    lambda rng, full: [rng.random((200, 200) if full else (12, 12))],
    gauss_seidel,
    1e-14,
)
