"""np.linalg, beside NumPy's own."""

import numpy as np
import pytest
from numpy import linalg

import nbx
from nbx.errors import LinAlgError
from tests.differences import check_derivatives
from tests.kernels.test_cpu_schedules import cpu_with
from tests.support import assert_same, check, check_mapped, each, random

pytestmark = pytest.mark.slow_on("rocm-sim")


def matrices(rng, shape, dtype=np.float64):
    """Well conditioned, but only if the rows are pivoted."""
    n = shape[-1]
    a = random(rng, shape, np.result_type(dtype, float)) / np.sqrt(max(n, 1))
    a += 3 * np.eye(n)
    a[..., ::2, :] *= -1
    order = rng.random(shape[:-1]).argsort()[..., None]
    return np.take_along_axis(a * (1 - np.eye(n)[::-1] * (n % 2 == 0)), order, -2).astype(dtype)


def everything(a, b):
    gram = a @ a.mT.conj() + np.eye(a.shape[-1], dtype=np.float32)
    return linalg.solve(a, b), linalg.slogdet(a), linalg.det(a / 3), linalg.cholesky(gram)


@pytest.mark.parametrize(
    ("batch", "n", "columns", "dtype"),
    [
        ((), 1, 2, "f8"),
        ((19,), 3, 1, "c16"),
        ((3, 7), 4, 4, "f8"),
        ((17,), 7, 2, "f8"),
        ((2,), 21, 3, "c16"),
    ],
)
def test_stacks(batch, n, columns, dtype, target, rng):
    a, b = matrices(rng, (*batch, n, n), dtype), random(rng, (*batch, n, columns), dtype)
    check(everything, a, b, target=target, scale=n)


def test_blocks(target, rng):
    a, b = matrices(rng, (67, 67)), random(rng, (67, 19))
    check(everything, a, b, target=target, scale=4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize(
    "shape", [(2, 2), (40, 5, 5), (40, 16, 16), (9, 48, 48), (3, 99, 99), (411, 411)]
)
def test_more_sizes(shape, dtype, rng):
    a, b = matrices(rng, shape, dtype), random(rng, shape)
    # Each result sums a row of terms, and a determinant is the exponential of such a sum.
    check(everything, a, b, target="cpu", scale=shape[-1])


def test_under_vmap_with_a_shared_matrix(target, rng):
    shared = matrices(rng, (3, 3))

    def function(a, v):
        return linalg.inv(a) @ linalg.solve(shared, v), linalg.det(a)

    check_mapped(function, matrices(rng, (21, 3, 3)), random(rng, (21, 3)), target=target, scale=16)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 1, 2, 2), (3, 2, 1)),
        ((1, 2, 2), (2,)),
        ((0, 2, 2), (2,)),
        ((0, 0), (0, 2)),
        ((2, 2), (2, 0)),
    ],
)
def test_shapes(a, b, rng):
    check(everything, matrices(rng, a), random(rng, b), target="cpu", scale=4)


@pytest.mark.parametrize("codes", ["f4 f4", "c8 f4", "f4 c16", "i1 f4", "? ?"])
def test_dtypes(codes):
    first, second = codes.split()
    a, b = np.array([[0, 1], [3, 7]], first), np.array([1, 2], second)
    check(everything, a, b, target="cpu", scale=8)


def test_single_precision_is_worked_in_double():
    hilbert = (1 / (np.arange(5)[:, None] + np.arange(5) + 1)).astype(np.float32)
    check(linalg.inv, hilbert, target="cpu")


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_reads_one_triangle(upper, rng):
    a = random(rng, (3, 3), complex) + 9 * np.eye(3)
    a[(2, 0) if upper else (0, 2)] = np.nan
    check(lambda a: linalg.cholesky(a, upper=upper), a, target="cpu", scale=4)


@pytest.mark.parametrize("n", [-2, 0, 1, 6])
def test_matrix_power(n):
    a = np.array([[[1, 2], [3, 4]], [[9, 1], [1, 0]]], np.int8)
    check(lambda a: linalg.matrix_power(a, n), a, target="cpu", scale=8)


def test_determinants_at_the_extremes():
    diagonals = [[1e200, 1e200, 1e-200], [1, 0, -1], [np.inf, -1, 1], [1e-310, 1e300, 1]]
    a = np.array([*map(np.diag, diagonals), [[49, 1, 2], [0, 0, 0], [3, 4, 5]]])
    check(lambda a: (linalg.det(a), linalg.slogdet(a)), a, target="cpu")


@each(linalg.inv, linalg.cholesky)
def test_one_bad_matrix_raises(function, target):
    a = np.tile(np.eye(3), (37, 1, 1))
    compiled = nbx.jit(lambda a: function(a), target=target)
    assert_same(compiled(a), a)
    a[29] = [[49, 49, 0], [49, 49, 0], [0, 0, 1]]
    with pytest.raises(
        linalg.LinAlgError, match=r"(?s)(Singular|positive definite).*function\(a\)"
    ):
        compiled(a)


def test_an_untaken_branch_may_be_singular(target):
    def safely(a):
        return linalg.inv(a) if linalg.det(a) != 0 else a

    check_mapped(safely, np.array([np.eye(2) * 2, np.ones((2, 2))] * 9), target=target)


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda a: linalg.inv(a[1:]), LinAlgError, r"square.*\(2, 3\)"),
        (lambda a: linalg.det(a[0]), LinAlgError, "square"),
        (lambda a: linalg.cholesky(-a), LinAlgError, "positive definite"),
        (lambda a: linalg.solve(a, a[1:]), ValueError, r"b\[..., None\]"),
        (lambda a: linalg.solve(a, a[0, 0]), ValueError, "must have shape"),
        (lambda a: linalg.inv(a.astype("f2")), TypeError, "float16"),
        (lambda a: linalg.matrix_power(a, 0.5), TypeError, "integer"),
    ],
)
def test_errors(function, error, words):
    with pytest.raises(error, match=words):
        nbx.jit(function)(np.eye(3))


@pytest.mark.slow
def test_derivatives_of_large_ones(rng):
    def function(a, b):
        return linalg.solve(a, b), linalg.cholesky(a / 4 + 3 * np.eye(70))

    check_derivatives(function, matrices(rng, (70, 70), complex), random(rng, (70, 2), complex))


def test_equal_rows_of_a_large_matrix_cancel(rng):
    a = random(rng, (150, 150))
    a[140] = a[3]
    with pytest.raises(linalg.LinAlgError, match="Singular"):
        nbx.jit(lambda a: linalg.solve(a, a[0]))(a)


@pytest.mark.slow
@pytest.mark.parametrize("vector_bytes", [16, 64])
def test_other_vector_widths(vector_bytes, rng):
    a, b = matrices(rng, (2, 101, 101)), random(rng, (101, 5))
    target = cpu_with(vector_bytes=vector_bytes, registers=32)
    # The matrices are well conditioned, so this is the error of sums of 101 terms.
    check(everything, a, b, target=target, scale=np.sqrt(101))
