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
