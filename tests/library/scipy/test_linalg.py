"""`scipy.linalg` on random matrices, and the wrappers of BLAS and LAPACK."""

import numpy as np
import pytest
from scipy import linalg
from scipy.linalg import blas, lapack

import nbx
from nbx.errors import UnsupportedError
from tests.differences import check_derivatives
from tests.support import check, check_mapped, collected, each, random

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow_on("cuda-sim", "rocm-sim")]

SOLVERS = []
solver = collected(SOLVERS)


def definite(a):
    return (
        a @ np.swapaxes(a, -1, -2).conj() + np.triu(a, 1) / 9 + np.eye(a.shape[-1], dtype=a.dtype)
    )


@solver
def general(a, b):
    return linalg.solve(a, b), linalg.inv(a), linalg.solve(definite(a), b, True, assume_a="pos")


@solver
def triangular(a, b):
    a = definite(a)
    return linalg.solve_triangular(a, b), linalg.solve_triangular(a / 20, b, "C", True, True)


@solver
def banded(a, b):
    return linalg.solve_banded((1, 1), a[..., :3, :], b), linalg.solve_banded(
        (2, 1), a[..., :4, :], b
    )


@solver
def by_cholesky(a, b):
    factor = linalg.cho_factor(definite(a))
    return factor[0], linalg.cho_solve((factor[0], False), b), linalg.cholesky(definite(a), True)


@solver
def by_lu(a, b):
    factor = linalg.lu_factor(a)
    return factor, linalg.lu_solve(factor, b), linalg.lu_solve(factor, b, 2)


@solver
def as_in_numpy(a, b):
    """The vectors of a decomposition have no fixed sign."""
    (values, vectors), (u, s, vh) = linalg.eigh(a), linalg.svd(a)
    norms = linalg.norm(a, axis=-1), linalg.norm(b.ravel() * 1e30) / 1e30 * b
    return (
        norms,
        linalg.det(a).astype(a.dtype),
        values,
        abs(vectors),
        linalg.eigvalsh(a, lower=False),
        s,
        u @ vh,
    )


@solver
def exponential(a, b):
    return linalg.expm(a / 9), linalg.expm(3 * (a - np.swapaxes(a, -1, -2).conj()))


@each(*SOLVERS)
@pytest.mark.parametrize(
    ("a", "b", "dtype"),
    [
        ((5, 5), (5,), "f8"),
        pytest.param((2, 4, 4), (2, 4, 3), "c16", marks=pytest.mark.slow),
        pytest.param((2, 1, 4, 4), (4, 2), "f4", marks=pytest.mark.slow),
    ],
)
def test_against_scipy(function, a, b, dtype, rng, target):
    check(function, random(rng, a, dtype), random(rng, b, dtype), target=target, ulps=400, scale=4)


@pytest.mark.parametrize("structure", ["sym", "her", "diagonal", "tridiagonal", "lower triangular"])
@pytest.mark.slow
def test_assumed_structures(structure, rng):
    a, b = random(rng, (4, 4), "c16") + 3 * np.eye(4), random(rng, 4, "i2")
    check(lambda a, b: linalg.solve(a, b, assume_a=structure), a, b, target="cpu", scale=1e6)


@pytest.mark.slow
def test_bands_that_are_empty_or_wide(rng):
    def f(ab, b):
        return [linalg.solve_banded(x, ab[: sum(x) + 1], b) for x in [(0, 0), (0, 2), (9, 9)]]

    check(f, rng.uniform(1, 2, (19, 12)), rng.random((12, 2)), target="cpu", ulps=400, scale=10)


@pytest.mark.slow
def test_derivatives(rng):
    def f(a, b):
        return linalg.expm(3 * a) @ linalg.solve_banded((1, 1), a + 2 * np.eye(3)[:, 1:2], b)

    check_derivatives(f, rng.random((3, 3)), rng.random(3))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: linalg.solve_triangular(a / 0, a), ValueError, "infs or NaNs"),
        (lambda a: linalg.solve_triangular(0 * a, a), linalg.LinAlgError, "singular"),
        (lambda a: linalg.solve_banded((0, 1), 0 * a, a[0]), linalg.LinAlgError, "singular"),
        (lambda a: linalg.solve(a, a, assume_a="banded"), UnsupportedError, "assume_a="),
    ],
)
def test_errors(call, error, text):
    with pytest.raises(error, match=text):
        nbx.jit(call)(np.ones((2, 2)))


def test_wrappers_run_on_the_host(rng, target):
    def f(a, x, y, alpha):
        for _ in range(40):
            blas.daxpy(x, y, a=alpha)  # In place.
            blas.daxpy(x, a[:, 0])  # On a copy, since this has gaps.
        _, pivots, solution, info = lapack.dgesv(a, y)
        product = blas.dgemm(1.0, a, a, trans_b=True)
        return pivots, solution, info + 1, blas.ddot(x, y), product.ravel("K")

    args = rng.random((4, 4)), rng.random(4), rng.random(4)
    check(f, *args, 0.5, target=target)
    assert "On the host: dgesv" in repr(nbx.jit(f).explain(*args, 0.5))
    check_mapped(lambda a: lapack.dsyev(a)[0], rng.random((3, 2, 2)), target=target)
