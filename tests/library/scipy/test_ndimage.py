"""Corners of `scipy.ndimage`. test_designs.py has the random calls."""

import numpy as np
import pytest
from scipy import ndimage

from nbx.errors import TracerError, UnsupportedError
from tests.differences import check_derivatives
from tests.support import check, random, without_fallback

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "shape", [(403, 333), pytest.param((42, 41, 130), marks=pytest.mark.slow)], ids=str
)
def test_columns_of_a_large_image(shape, rng):
    """Several rows are filtered at once, and their number does not divide the image's."""
    x = random(rng, shape, "f4")
    check(lambda x: ndimage.gaussian_filter1d(x, 1.5, 0), x, target="cpu", scale=1)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_wide_windows(dtype, rng):
    disk, weights = np.hypot(*np.ogrid[-5:6, -5:6]) < 5, rng.random((12, 12)) / 70

    def filters(x):
        medians = ndimage.median_filter(x, 9), ndimage.rank_filter(x, 7, footprint=disk)
        return *medians, ndimage.correlate(x, weights), ndimage.gaussian_filter1d(x, 17)

    check(filters, random(rng, (150, 101), dtype), target="cpu", scale=1)


def test_a_weight_of_zero_hides_a_nan(rng):
    x, w = rng.random((6, 7)), np.array([[0, 1, 0], [1, 2, 1e-20], [0, 1, 0.0]])
    x[3, 3] = np.nan
    check(lambda x, w: (ndimage.convolve(x, w), ndimage.correlate(x, w.T)), x, w, target="cpu")


def test_output_may_be_the_input(rng, target):
    def smooth(x):
        ndimage.uniform_filter(x[1:], 3, output=x[1:], mode=("wrap", "nearest"))

    check(smooth, random(rng, (5, 6), "u1"), target=target)


@pytest.mark.slow
def test_derivatives(rng):
    def f(x, w, at):
        y = ndimage.convolve(ndimage.gaussian_filter1d(x, 0.5), w, mode="mirror")
        y = ndimage.correlate1d(y, w[1]) + ndimage.median_filter(x, (1, 3))
        return ndimage.map_coordinates(y, at, order=1, mode="nearest")

    check_derivatives(f, rng.random((4, 5)), np.array([[0, 0, 0], [1, 2, 1.0]]), rng.random((2, 3)))


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: ndimage.shift(x, 1, order=5), UnsupportedError, "order=5"),
        (
            lambda x: ndimage.grey_erosion(x, structure=np.ones((2, 2))),
            UnsupportedError,
            "structure=",
        ),
        (lambda x: ndimage.median_filter(x[0], footprint=[1, 0, 1, 1]), UnsupportedError, "holes"),
        (lambda x: ndimage.median_filter(x, footprint=x > 0), TracerError, "footprint="),
        (lambda x: ndimage.sobel(x, mode="edge"), RuntimeError, "boundary mode"),
        (lambda x: ndimage.uniform_filter(x, 3, origin=2), ValueError, "origin"),
    ],
)
def test_refusals(call, error, text):
    with pytest.raises(error, match=text):
        without_fallback(call)(np.ones((4, 4)))
