"""Fourier, cosine and sine transforms, beside NumPy's and SciPy's in a wider precision."""

import numpy as np
import pytest
import scipy.fft
from hypothesis import given, settings
from hypothesis import strategies as st

import nbx
from nbx.errors import UnsupportedError
from tests.differences import check_derivatives
from tests.kernels.test_cpu_schedules import cpu_with
from tests.ptx.target import interpreted
from tests.support import (
    assert_same,
    check,
    check_mapped,
    each,
    kernel_names,
    random,
    rngs,
    slow_for,
    widened,
    without_fallback,
)

pytestmark = pytest.mark.slow_on("rocm-sim")

NAMES = "fft ifft rfft irfft hfft ihfft".split()


def assert_transform(function, x, target="cpu"):
    """The error of an FFT is relative to the size of the whole result."""
    got, want, exact = nbx.jit(function, target=target)(x), function(x), function(widened(x))
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert np.linalg.norm(got - exact) <= 6 * np.finfo(got.dtype).eps * np.linalg.norm(exact)


def data(rng, name, shape, precision="f8"):
    is_real = name.startswith(("rfft", "ihfft"))
    return random(rng, shape, precision if is_real else np.result_type(precision, 1j))


SCHEDULES = [
    # Within a row: straight out, by way of a copy, and with a last vector that is part empty.
    ("fft", (3, 256), -1, None, "f8"),
    ("rfft", (2, 1024), -1, None, "f4"),
    ("irfft", (101,), -1, 200, "f8"),
    # A row to a lane, turned on the way in and out, or lying side by side already.
    ("ifft", (11, 35), -1, None, "f4"),
    ("rfft", (2, 30, 21), 1, None, "f8"),
    ("irfft", (8, 37), 0, 15, "f4"),
    # A prime radix that is a loop, and Bluestein's method.
    ("rfft", (5, 39), -1, None, "f8"),
    ("fft", (5, 67), -1, None, "f4"),
    ("rfft", (3, 134), -1, None, "f8"),
    # Four steps.
    ("ifft", (3 * 35 * 35,), -1, None, "f8"),
]


@pytest.mark.parametrize(("name", "shape", "axis", "n", "precision"), SCHEDULES)
def test_each_schedule(name, shape, axis, n, precision, target, rng):
    function = getattr(np.fft, name)
    assert_transform(lambda x: function(x, n, axis), data(rng, name, shape, precision), target)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "axis"),
    [
        ("fft", (1 << 18,), 0),
        ("rfft", (2, 99_999), 1),
        ("irfft", (50_001,), 0),
        ("fft", (5, 40_000), 1),
        ("rfft", (20_000, 3), 0),
        ("ifft", (65_537,), 0),
    ],
)
def test_long_rows(name, shape, axis, rng):
    assert_transform(lambda x: getattr(np.fft, name)(x, axis=axis), data(rng, name, shape))


@settings(max_examples=max(1, settings().max_examples // 3))
@given(rngs, st.sampled_from(NAMES), st.sampled_from([np.fft, scipy.fft]))
def test_random_calls(rng, name, module):
    shape = [int(n) for n in rng.integers(1, 12, rng.integers(1, 4))]
    axis = int(rng.integers(-len(shape), len(shape)))
    shape[axis] = int(rng.integers(2, rng.choice([20, 300])))
    n = rng.choice([None, int(rng.integers(1, 2 * shape[axis]))])
    norm = rng.choice([None, "backward", "ortho", "forward"])
    x = data(rng, name, shape, str(rng.choice(["f4", "f8"])))
    x = [x, x.real, np.asfortranarray(x), x[..., ::-1]][rng.integers(4)]
    assert_transform(lambda x: getattr(module, name)(x, n, axis, norm), x)


@pytest.mark.parametrize("module", [np.fft, scipy.fft], ids=["numpy", "scipy"])
@pytest.mark.parametrize("name", slow_for(NAMES[:4], NAMES[:2]))
def test_several_axes(module, name, rng):
    function, x = getattr(module, f"{name}n"), data(rng, name, (4, 3, 5))
    assert_transform(lambda x: function(x, (6, -1), (2, 0), "ortho"), x)


@pytest.mark.parametrize("n", slow_for([7, 12, 2], [7, 2]))
@pytest.mark.parametrize("type", [1, 2, 3, 4])
@each(scipy.fft.dct, scipy.fft.dst)
def test_cosines_and_sines(function, type, n, rng):
    inverse = getattr(scipy.fft, f"i{function.__name__}")

    def every_norm(x):
        return np.stack(
            [
                function(x, type),
                function(x, type, norm="ortho"),
                function(x, type, norm="forward", orthogonalize=True),
                inverse(x, type),
            ]
        )

    assert_transform(every_norm, random(rng, (3, n)))


def test_cosines_of_complex_data_over_several_axes(target, rng):
    x = random(rng, (5, 2, 3), "c8")
    assert_transform(lambda x: scipy.fft.idctn(x, 2, (4, 1), (0, 2), "ortho"), x, target)


def test_a_spectrogram_is_one_kernel(target, rng):
    def power(row):
        return abs(np.fft.rfft(row * np.hanning(256))) ** 2

    x = random(rng, (5, 256))
    check_mapped(power, x, target=target, scale=1000)
    assert kernel_names(nbx.vmap(power), x, target=target) == ["fft"]


def test_in_a_loop_and_in_place(target, rng):
    def diffuse(u, steps):
        for _ in range(steps):
            u += scipy.fft.irfft(np.fft.rfft(u) * np.exp(-np.arange(7))) / 64
        u[:, :5] = np.fft.fft(u[:, 4:9], axis=0).real

    # A transform's error goes with its largest values, which 300 steps take to about 100.
    check(diffuse, random(rng, (5, 12)), 300, target=target, scale=100)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2"])
def test_other_dtypes(dtype):
    def function(x):
        return np.fft.fft(x, norm="ortho"), np.fft.irfft(x), scipy.fft.irfft(x), scipy.fft.dct(x)

    check(function, np.array([1, 0, 3]).astype(dtype), target="cpu", scale=8)


def test_empty_batches_and_single_points():
    def function(x, y):
        return np.fft.irfft(x), np.fft.rfft(x.T, 3), np.fft.hfft(y, 1), np.fft.ifft(y, axis=0)

    check(function, np.ones((0, 4)), np.array([[2.0, 3.0]]), target="cpu")


@pytest.mark.parametrize("n", [6, 7, 64])
def test_a_row_that_is_not_finite_spoils_no_other(n, rng):
    x = random(rng, (9, n))
    x[2, 1], x[5, 0] = np.nan, np.inf
    got = nbx.jit(lambda x: np.fft.rfft(x))(x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(np.isfinite(got), np.isfinite(np.fft.rfft(x)))


@pytest.mark.parametrize("n", [6, 7, 67])
def test_frequencies_that_have_no_mirror_image_are_real(n, rng):
    x, ends = random(rng, (9, n)), [0, n // 2] if n % 2 == 0 else [0]
    check(lambda x: np.angle(np.fft.rfft(x)[:, ends]), x, target="cpu")
    z = np.fft.rfft(x)
    z.imag[:, ends] = np.nan
    check(lambda z: np.fft.irfft(z, n), z, target="cpu", scale=abs(x).max())


@pytest.mark.parametrize("n", [6, 5])
def test_derivatives(n, rng):
    def function(x, z):
        return np.fft.rfft(x, axis=0), np.fft.irfft(z, n), np.fft.fft(x, axis=0), np.fft.ifft(z)

    check_derivatives(function, random(rng, (n, 2)), random(rng, (2, 4), complex))


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: np.fft.fft(x, 0), ValueError, "at least one point"),
        (lambda x: np.fft.irfft(x[:, :1]), ValueError, "at least one point"),
        (lambda x: np.fft.fft(x, 2.0), TypeError, "integer"),
        (lambda x: np.fft.fft(x, axis=2), IndexError, "out of bounds"),
        (lambda x: np.fft.fft(x, norm="unit"), ValueError, "ortho"),
        (lambda x: np.fft.rfft(x * 1j), TypeError, "real data"),
        (lambda x: np.fft.fftn(x, (2,), (0, 1)), ValueError, "lengths"),
        (lambda x: scipy.fft.fftn(x, axes=(0, 0)), ValueError, "twice"),
        (lambda x: scipy.fft.fft(x, plan=1), UnsupportedError, "plan="),
        (lambda x: scipy.fft.dct(x, 5), ValueError, "type"),
        (lambda x: scipy.fft.dct(x, 1, 1), ValueError, "two points"),
    ],
)
def test_errors(function, error, words):
    with pytest.raises(error, match=words):
        without_fallback(function)(np.eye(3))


@pytest.mark.parametrize(("shape", "axis"), [((5, 120), 1), ((26, 9), 0)])
def test_in_ptx(shape, axis, rng):
    """The interpreter also finds races, and reads of memory that nothing has written."""
    assert_transform(lambda x: np.fft.rfft(x, axis=axis), random(rng, shape), interpreted())


@pytest.mark.parametrize("vector_bytes", [64, pytest.param(16, marks=pytest.mark.slow)])
def test_other_vector_widths(vector_bytes, rng):
    target = cpu_with(vector_bytes=vector_bytes, registers=32)
    assert_transform(lambda x: np.fft.rfft2(x), random(rng, (19, 512), "f4"), target)


def test_later_calls_and_device_arrays_get_the_tables(target, rng):
    f = nbx.jit(lambda x: np.fft.fft(x), target=target)
    for x in random(rng, (3, 2, 24)):
        given = x if target == "cpu" else nbx.device_put(x, target)
        assert_same(np.asarray(f(given)), np.fft.fft(x), scale=8)
