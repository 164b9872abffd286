"""A sum of products starts from +0, as NumPy's does."""

import numpy as np
import pytest

import nbx


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
@pytest.mark.parametrize(
    "shapes",
    [
        [(3,), (3,)],
        [(3, 3), (3,)],
        [(3, 1), (1, 3)],
        [(3, 3), (3, 3)],
        [(64, 2, 2), (64, 2, 2)],
        [(70, 600), (600,)],
        [(600,), (600, 70)],
        [(40, 40), (40, 40)],
    ],
    ids=str,
)
def test_products(shapes, target):
    a, b = np.zeros(shapes[0]), -np.ones(shapes[1])
    assert not np.signbit(a @ b).any()
    assert not np.signbit(nbx.jit(np.matmul, target=target)(a, b)).any()


def test_in_a_map(target):
    def function(a, x):
        return a @ x, a @ a.T * 1 @ -np.eye(3), np.dot(a[0], x), np.einsum("i,i", a[0], x)

    found = nbx.jit(nbx.vmap(function), target=target)(np.zeros((64, 3, 3)), -np.ones((64, 3)))
    assert not any(np.signbit(x).any() for x in found)


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.complex64, np.int8, bool])
@pytest.mark.parametrize("size", [1, 3])
def test_products_with_nothing_to_sum(size, dtype):
    def function(a, b):
        scaled = [f(x, b[0, 0]) for f in (np.dot, np.inner) for x in (a[0], a, a[None])]
        outer = np.einsum("i,j", a[0], b[0]), np.einsum("ij,ij,j->ji", a, b, b[0])
        sums = np.dot(a, b), np.inner(a[0], b[0]), np.vdot(a, b), np.tensordot(a, b, 1)
        return *scaled, *outer, *sums, np.tensordot(a, b, 0)

    a, b = np.full((size, size), -0.0).astype(dtype), np.ones((size, size), dtype)
    for got, want in zip(nbx.jit(function)(a, b), function(a, b), strict=True):
        assert (got.shape, got.tobytes()) == (want.shape, want.tobytes())
