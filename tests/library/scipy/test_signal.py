"""Corners of `scipy.signal`. test_designs.py has the random calls."""

import numpy as np
import pytest
from scipy import signal

import nbx
from nbx.errors import UnsupportedError
from tests.differences import check_derivatives
from tests.support import check, check_mapped, random, without_fallback

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow_on("cuda-sim", "rocm-sim")]


@pytest.mark.parametrize(
    ("x", "w", "mode", "axes", "dtype"),
    [
        ((500,), (420,), "same", None, "f8"),
        ((3, 1, 8), (3, 2, 5), "full", 2, "c8"),
    ],
)
@pytest.mark.slow
def test_by_transforms(x, w, mode, axes, dtype, rng, target):
    x, w = random(rng, x, dtype), random(rng, w, dtype)
    scale = 8 * np.linalg.norm(x.ravel()) * np.linalg.norm(w.ravel())
    for function in (signal.fftconvolve, signal.oaconvolve):
        check(lambda x, w, f=function: f(x, w, mode, axes), x, w, target=target, scale=scale)


def test_bools_have_no_convolution_in_a_plane():
    with pytest.raises(ValueError, match="not available"):
        nbx.jit(lambda x: signal.convolve2d(x, x))(np.eye(3, dtype=bool))
    with pytest.raises(ValueError, match="Unsupported type"):
        nbx.jit(lambda x: signal.convolve(x, x))(np.eye(3, dtype=bool))


def test_a_nan_spreads_as_it_does_in_scipy(rng):
    x, w = rng.random((40, 40)), rng.random((9, 9))
    x[5, 5] = np.nan
    check(
        lambda x, w: [signal.convolve(x, w, "same", m) for m in ("auto", "direct", "fft")],
        x,
        w,
        target="cpu",
        scale=100,
    )


@pytest.mark.slow
def test_filters_designed_inside_mapped_and_differentiated(rng):
    def f(x):
        return signal.sosfilt(signal.butter(4, 0.2, output="sos"), signal.medfilt(x))

    check_mapped(f, rng.random((3, 20)), target="cpu", scale=1)
    check_derivatives(
        lambda b, x: signal.lfilter(b, [1, -0.5], x), rng.random(2), rng.random((2, 6))
    )


def test_steady_states():
    sos = signal.cheby1(4, 1, 0.3, output="sos")
    check(
        lambda s: (signal.sosfilt_zi(s), signal.lfilter_zi(s[1, :2], 2 * s[1, 3:])),
        sos,
        target="cpu",
        scale=4,
    )


@pytest.mark.may_fall_back
def test_refusals():
    x, odd = np.ones(50), signal.butter(3, 0.3, output="sos")
    odd[0, [2, 5]] = 0
    with pytest.raises(UnsupportedError, match="method="):
        without_fallback(lambda x: signal.filtfilt([1, 1], [2, 1], x, method="gust"))(x)
    both_ways = nbx.jit(lambda s, x: signal.sosfiltfilt(s, x))
    assert (both_ways(odd, x) == signal.sosfiltfilt(odd, x)).all()
    assert "padlen=" in str(both_ways.explain(odd, x))
    with pytest.raises(ValueError, match="all ones"):
        without_fallback(lambda s, x: signal.sosfilt(s, x))(2 * odd, x)
