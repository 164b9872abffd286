"""Sparse matrices, captured and passed."""

import numpy as np
import pytest
from scipy import sparse

import nbx
from nbx.errors import UnsupportedError
from tests.differences import check_derivatives
from tests.support import assert_same, check_mapped, random, without_fallback

pytestmark = pytest.mark.slow_on("cuda-sim", "rocm-sim")


def matrix(rng, kind=sparse.csr_array, dtype="f8", shape=(7, 11), count=25):
    """With empty rows, and as COO with duplicates."""
    places = tuple(rng.integers(1, n - 1, count) for n in shape)
    return kind(sparse.coo_array((random(rng, count, dtype), places), shape=shape))


def agree(function, *args, target="cpu"):
    assert_same(nbx.jit(function, target=target)(*args), function(*args), scale=20)


@pytest.mark.parametrize(
    ("kind", "dtype", "other"),
    [
        (sparse.csr_matrix, "f8", "f8"),
        (sparse.csc_array, "c8", "f4"),
        (sparse.coo_array, "f4", "i2"),
        (sparse.dia_matrix, "f8", "c16"),
    ],
)
def test_products(kind, dtype, other, rng, target):
    a = matrix(rng, kind, dtype)
    v, m = random(rng, 11, other), random(rng, (7, 9), other)
    agree(lambda a, v, m: (a @ v, m.T @ a), a, v, m, target=target)
    agree(lambda v, m: (a.dot(v), a @ m[:1].repeat(11, 0), a.T @ m[:, 0]), v, m, target=target)


@pytest.mark.parametrize(
    ("size", "dtype"), [(6000, "f4"), pytest.param(200_000, "c16", marks=pytest.mark.slow)]
)
def test_rows_that_nearly_all_have_one_length(size, dtype, rng):
    bands = random(rng, (3, size), dtype)
    bands[0, ::7] = 0
    a = sparse.dia_array((bands, [-50, 0, 1]), shape=(size, size)).tocsr()
    agree(lambda a, v: a @ v, a, random(rng, size, dtype))


def test_corrupt_indices_touch_no_stray_memory(rng, target):
    a = matrix(rng)
    want = a @ np.ones(11)
    a.indices[:2] = -5, 2**31 - 1
    assert_same(nbx.jit(lambda a, v: a @ v, target=target)(a, np.ones(11)), want, scale=20)


def test_a_matrix_with_no_entries(rng, target):
    agree(lambda a, v: (a @ v, v[:7] @ a), matrix(rng, count=0), np.ones(11), target=target)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array, sparse.coo_array])
def test_other_methods(kind, rng):
    def f(a, k):
        assert sparse.issparse(a) and a.shape == (7, 11)
        return a.nnz, a.toarray(), a.diagonal(1), a.sum(), a.sum(0), (-(k * a)).T @ np.ones(7)

    agree(f, matrix(rng, kind), 1.5)


def test_a_new_matrix_of_the_same_size_needs_no_new_trace(rng):
    compiled = nbx.jit(lambda a, v: a @ v)
    for _ in range(3):
        a = matrix(rng, sparse.coo_array)
        assert_same(compiled(a, np.ones(11)), a @ np.ones(11), scale=5)
    assert "Traced again" not in repr(compiled.explain(a, np.ones(11)))


def test_a_captured_matrix_may_change(rng):
    a, v = matrix(rng, shape=(7, 7)), rng.random(7)

    def f(v):
        return a @ v, (sparse.eye_array(7) - 0.5 * a) @ v, (a @ a.T) @ v

    compiled = nbx.jit(f)
    for change in (lambda: None, lambda: a.data.fill(2), lambda: a.setdiag(3)):
        change()
        assert_same(compiled(v), f(v), scale=100)


def test_matrices_made_inside_and_returned(rng):
    def f(data, rows, v):
        laplacian = sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(5, 5)).tocsr()
        a = sparse.coo_array((data, (rows, rows[::-1])), shape=(5, 5))
        return laplacian @ (a @ v), a

    args = rng.random(6), rng.integers(0, 5, 6), rng.random(5)
    (got, returned), (want, made) = nbx.jit(f)(*args), f(*args)
    assert_same((got, returned.toarray()), (want, made.toarray()), scale=5)
    with pytest.raises(ValueError, match="out of range"):
        nbx.jit(f)(args[0], args[1] + 3, args[2])


def test_conjugate_gradients_is_one_loop(rng, target):
    a = matrix(rng, shape=(9, 9))
    a = (a @ a.T + sparse.eye_array(9)).tocsr()

    def solve(a, b):
        x, r, p = np.zeros_like(b), b.copy(), b.copy()
        while (size := r @ r) > 1e-26:
            step = size / (p @ (q := a @ p))
            x += step * p
            r -= step * q
            p = r + (r @ r) / size * p
        return x

    b = rng.random(9)
    # The loop stops once the residual is under 1e-13.
    assert np.linalg.norm(a @ nbx.jit(solve, target=target)(a, b) - b) < 2e-13


@pytest.mark.slow
def test_mapped_and_differentiated(rng):
    a = matrix(rng)

    def f(data, bounds, v):
        return sparse.csr_array((data, a.indices, bounds), shape=a.shape) @ v

    bounds = np.stack([a.indptr, a.nnz - a.indptr[::-1]])
    check_mapped(f, rng.random((2, a.nnz)), bounds, rng.random((2, 11)), target="cpu", scale=5)
    check_mapped(lambda v: a @ v, rng.random((3, 11)), target="cpu", scale=5)
    check_derivatives(lambda data, v: f(data, a.indptr, v), a.data, rng.random((11, 2)))


def test_what_is_refused(rng):
    with pytest.raises(UnsupportedError, match="multiply"):
        without_fallback(lambda a: a.multiply(a))(matrix(rng))
    a = matrix(rng)

    def stale(x):
        a.data *= x[0]
        return a.power(2) @ x

    with pytest.raises(UnsupportedError, match="power"):
        without_fallback(stale)(np.full(11, 2.0))


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "function",
    [
        np.sum,
        lambda a: a.sum(dtype="f4"),
        lambda a: np.sin(a).toarray(),
        lambda a: round(a, 1).toarray(),
        lambda a: a.toarray(order="F"),
    ],
)
def test_numpys_functions_and_other_options(function, rng):
    a = matrix(rng)
    agree(function, a)
    agree(lambda x: function(a) * x, np.ones(()))


@pytest.mark.may_fall_back
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("function", [bool, np.count_nonzero, lambda a: np.array_equal(a, a)])
def test_a_matrix_has_no_truth(function, rng):
    with pytest.raises(ValueError, match="ambiguous"):
        nbx.jit(lambda a: function(a))(matrix(rng))
