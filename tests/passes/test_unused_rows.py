"""A window, a column or a matrix that is not finite gives no slope unless it is used."""

import numpy as np
import pytest
import scipy.linalg
import scipy.signal

import nbx
from tests.support import each

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([1.13, 2.13, 3.13])
GAPPED = np.array([1, 2, 3, np.nan, 1, 2, 5, 1])
CHANNELS = np.array([[GAPPED, np.arange(8)]])
COLUMNS = np.array([[1, 1], [2, np.nan], [3, 1]])


def of_finite(y):
    return np.where(np.isfinite(y), y, 0).sum()


def differences(function, x):
    return [(function(x + step) - function(x - step)) / 2e-6 for step in np.eye(len(x)) * 1e-6]


@each(
    lambda x: of_finite(np.convolve(GAPPED, x)),
    lambda x: np.correlate(np.r_[x, np.nan, 1], x[:2], "valid")[0],
    lambda x: np.convolve(np.r_[x, np.inf, 1], x[:2])[1],
    lambda x: np.convolve(np.r_[x, 1], [1, 2, np.inf])[1],
    lambda x: abs(np.convolve(GAPPED * 1j, x)[:3]).sum(),
    lambda x: scipy.signal.convolve2d(GAPPED[None], x[None, :2], "valid")[0, 0],
    lambda x: np.linalg.solve(np.diag(x) + 1, COLUMNS)[:, 0].sum(),
    lambda x: np.linalg.solve(np.diag(x) + 1, COLUMNS.T[..., None])[0].sum(),
    lambda x: np.linalg.solve(np.array([np.diag(x), np.diag(x) * np.nan]), x * x)[0].sum(),
    lambda x: of_finite(
        nbx.conv_general_dilated(CHANNELS, np.outer(x, x[:2])[..., None] * [1, 2], (1,), "VALID")
    ),
    lambda x: np.linalg.lstsq(np.c_[x, [1, 1, 1]], COLUMNS)[0][0, 0],
    lambda x: np.linalg.inv(np.array([np.diag(x), np.diag(x) * np.nan]))[0].sum(),
    lambda x: scipy.linalg.expm(np.array([np.diag(x), np.diag(x * x) * 1e4]))[0].sum(),
)
def test_unused(function):
    np.testing.assert_allclose(nbx.grad(function)(X), differences(function, X), 1e-5, 1e-7)


@each(
    lambda x: np.convolve(GAPPED, x)[:6].sum(),
    lambda x: np.linalg.solve(np.diag(x) + 1, COLUMNS)[:, 1].sum(),
    lambda x: np.linalg.inv(np.array([np.diag(x), np.diag(x) * np.nan]))[1].sum(),
)
def test_used(function):
    assert np.isnan(nbx.grad(function)(X)).all()


def test_in_a_map_and_to_the_second_order(target):
    def function(x):
        inverses = np.linalg.inv(np.array([np.diag(x), np.diag(x) + 1]))
        return (np.convolve(GAPPED, x)[:3] ** 2).sum() + inverses[0].sum()

    rows, gradient = np.array([X, X * 2]), nbx.grad(function)
    got = nbx.jit(nbx.vmap(gradient), target=target)(rows)
    np.testing.assert_allclose(got, [differences(function, x) for x in rows], 1e-5)
    if target == "cpu":
        np.testing.assert_allclose(nbx.hessian(function)(X), differences(gradient, X), 1e-5, 1e-6)


def test_a_convolution_that_is_wholly_used_has_no_branch():
    gradient = nbx.jit(nbx.grad(lambda x, y: (np.convolve(y, x) ** 2).mean()))
    assert "loop" not in gradient.lower(X, GAPPED).as_text("graph")
