"""`scipy.signal` on random arguments."""

import numpy as np
import pytest
from scipy import signal

import nbx
from nbx.errors import UnsupportedError
from tests.differences import check_derivatives
from tests.support import check, check_mapped, random

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow_on("cuda-sim", "rocm-sim")]

MODES = ["full", "same", "valid"]
SHAPES = [((17,), (4,)), ((3, 2), (5, 6)), ((5, 4, 6), (2, 3, 1)), ((3, 4, 3, 4), (2, 2, 2, 3))]
DTYPES = ["f8", "f4", "c16", "i2", "u1", "c8", "i1", "i8"]


def operands(rng, number):
    dtype = np.dtype(DTYPES[number % len(DTYPES)])
    x, w = (random(rng, shape, dtype) for shape in SHAPES[number % 4])
    # SciPy may sum integers as floats, and past 32 bits its cast back is undefined.
    return x, w >> 8 if dtype == np.int16 else w


@pytest.mark.parametrize(
    "number", [0, 1, 2, 3, *(pytest.param(n, marks=pytest.mark.slow) for n in (4, 5, 6, 7))]
)
def test_convolve_and_correlate(number, rng, target):
    def both(x, w):
        mode, other = MODES[number % 3], MODES[(number + 1) % 3]
        return signal.convolve(x, w, mode), signal.correlate(x, w, other, "direct")

    check(both, *operands(rng, number), target=target, scale=30)


@pytest.mark.parametrize(
    ("mode", "boundary"), [*zip(MODES, ["symm", "wrap", "fill"], strict=True), ("same", "fill")]
)
def test_in_a_plane(mode, boundary, rng, target):
    def both(x, w):
        options = {"mode": mode, "boundary": boundary, "fillvalue": 2}
        return signal.convolve2d(x, w, **options), signal.correlate2d(w, x, **options)

    dtype = {"symm": "i4", "wrap": "c16", "fill": "f4"}[boundary]
    check(both, random(rng, (6, 5), dtype), random(rng, (2, 3), dtype), target=target, scale=10)


@pytest.mark.parametrize(
    ("x", "w", "mode", "axes", "dtype"),
    [
        ((500,), (420,), "same", None, "f8"),
        ((9, 8), (3, 4), "valid", None, "i1"),
        ((3, 1, 8), (3, 2, 5), "full", 2, "c8"),
        ((4, 3, 2, 5), (1, 3, 4, 2), "same", (0, 2, 3), "f4"),
    ],
)
@pytest.mark.slow
def test_by_transforms(x, w, mode, axes, dtype, rng, target):
    x, w = random(rng, x, dtype), random(rng, w, dtype)
    scale = 8 * np.linalg.norm(x.ravel()) * np.linalg.norm(w.ravel())
    for function in (signal.fftconvolve, signal.oaconvolve):
        check(lambda x, w, f=function: f(x, w, mode, axes), x, w, target=target, scale=scale)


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


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((40,), -1, "f8"),
        ((30, 19), 0, "f4"),
        pytest.param((2, 25, 3), 1, "c16", marks=pytest.mark.slow),
        pytest.param((2, 1, 3, 22), 3, "i2", marks=pytest.mark.slow),
    ],
)
def test_recursive_filters(shape, axis, dtype, rng, target):
    precision = "f4" if dtype == "f4" else "f8"
    b, a = (3 * x.astype(precision) for x in signal.butter(3, 0.4))
    sos = signal.butter(3, 0.3, output="sos").astype(precision)
    x = random(rng, shape, dtype)
    zi = random(rng, np.take(x, range(3), axis).shape, precision)
    pairs = random(rng, (2, *np.take(x, range(2), axis).shape), precision)

    def filters(x, b, zi):
        return (
            signal.lfilter(b, a, x, axis, zi),
            signal.lfilter(b, 2, x, axis, zi),
            signal.sosfilt(sos, x, axis, pairs),
            signal.filtfilt(b, a, x, axis, "even" if x.ndim % 2 else "constant"),
            signal.sosfiltfilt(sos, x, axis),
        )

    check(filters, x, b, zi, target=target, scale=16 * abs(x.astype(complex)).max())


@pytest.mark.slow
def test_filters_designed_inside_mapped_and_differentiated(rng):
    def f(x):
        return signal.sosfilt(signal.butter(4, 0.2, output="sos"), signal.medfilt(x))

    check_mapped(f, rng.random((3, 20)), target="cpu", scale=1)
    check_derivatives(
        lambda b, x: signal.lfilter(b, [1, -0.5], x), rng.random(2), rng.random((2, 6))
    )


@pytest.mark.parametrize(("shape", "axis", "dtype"), [((20,), 0, "f4"), ((2, 13, 3), 1, "i2")])
@pytest.mark.slow
def test_trends_and_envelopes(shape, axis, dtype, rng, target):
    def f(x):
        smooth = (
            signal.savgol_filter(x, 7, 2, 1, 0.5, axis),
            signal.savgol_filter(x, 4, 2, axis=axis, mode="wrap"),
        )
        return (
            smooth,
            signal.detrend(x, axis),
            signal.detrend(x, axis, "c"),
            signal.hilbert(x, axis=axis),
        )

    x = random(rng, shape, dtype)
    check(f, x, target=target, scale=16 * abs(x.astype(float)).max())


def test_steady_states():
    sos = signal.cheby1(4, 1, 0.3, output="sos")
    check(
        lambda s: (signal.sosfilt_zi(s), signal.lfilter_zi(s[1, :2], 2 * s[1, 3:])),
        sos,
        target="cpu",
        scale=4,
    )


def test_refusals():
    x, odd = np.ones(50), signal.butter(3, 0.3, output="sos")
    odd[0, [2, 5]] = 0
    with pytest.raises(UnsupportedError, match="method="):
        nbx.jit(lambda x: signal.filtfilt([1, 1], [2, 1], x, method="gust"))(x)
    with pytest.raises(UnsupportedError, match="padlen="):
        nbx.jit(lambda s, x: signal.sosfiltfilt(s, x))(odd, x)
    with pytest.raises(ValueError, match="all ones"):
        nbx.jit(lambda s, x: signal.sosfilt(s, x))(2 * odd, x)
