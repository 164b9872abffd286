"""Corners of `scipy.linalg`, and the wrappers of BLAS and LAPACK."""

import numpy as np
import pytest
from scipy import linalg
from scipy.linalg import blas, lapack

import nbx
from nbx.errors import UnsupportedError
from tests.differences import check_derivatives
from tests.support import check, check_mapped, random, without_fallback

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow_on("cuda-sim", "rocm-sim")]


def test_factors_serve_their_solvers(rng, target):
    def f(a, b):
        factor = linalg.cho_factor(a @ a.T + np.eye(5))
        return linalg.lu_solve(linalg.lu_factor(a), b), linalg.cho_solve(factor, b)

    check(f, random(rng, (5, 5)), random(rng, 5), target=target, scale=4)


def test_large_norms(rng):
    def f(a, b):
        return linalg.expm(3 * (a - a.T)), linalg.norm(b * 1e30) / 1e30 * b

    # Each of the two squarings in `expm` doubles the error so far.
    check(f, random(rng, (5, 5)), random(rng, 5, "f4"), target="cpu", ulps=4 * 2**2, scale=4)


@pytest.mark.parametrize("order", [1, np.inf])
def test_the_norm_of_a_contiguous_matrix_is_a_python_float(order):
    def f(a):
        return [linalg.norm(each, order) for each in (a, a.T, a[::-1], a[:1])]

    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert repr(nbx.jit(f)(a)) == repr(f(a))


def test_a_band_of_one_element_keeps_the_dtype_of_b():
    args = np.full((1, 1), 3.0), np.ones(1, "f4")
    check(lambda ab, b: linalg.solve_banded((0, 0), ab, b), *args, target="cpu")


@pytest.mark.slow
def test_bands_that_are_empty_or_wide(rng):
    def f(ab, b):
        return [linalg.solve_banded(x, ab[: sum(x) + 1], b) for x in [(0, 0), (0, 2), (9, 9)]]

    check(f, rng.uniform(1, 2, (19, 12)), rng.random((12, 2)), target="cpu", scale=10)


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
        without_fallback(call)(np.ones((2, 2)))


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
