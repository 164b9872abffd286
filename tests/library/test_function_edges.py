"""What the table of cases cannot show: refusals, run-time errors, and ranges of sizes."""

import math
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbx
from nbx.errors import UnsupportedError
from nbx.tracing import dispatch
from tests.cases.statistics import METHODS
from tests.support import assert_same, check, check_mapped, random, rngs, without_fallback


@pytest.mark.parametrize("function", dispatch.REWRITES, ids=dispatch.name_of)
def test_a_shape_that_depends_on_the_data_is_refused_with_a_rewrite(function):
    count = 2 if function.__name__.endswith(("1d", "mul")) else 1
    with pytest.raises(UnsupportedError, match="depends on the data") as caught:
        without_fallback(lambda x: function(*[x] * count))(np.arange(3.0))
    assert dispatch.REWRITES[function] in str(caught.value)
    assert caught.value.location.file == __file__


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda k: np.insert(k, k, 1), "must not depend on the data"),
        (lambda k: np.arange(k[0] / 2), "np.linspace"),
        (lambda k: np.histogram(k, "auto"), "give a number"),
        (lambda k: np.add.reduceat(k, k), "decrease"),
        (lambda k: np.quantile(k, 0.5, method="inverted_cdf", weights=k), "weights="),
        (lambda k: np.pad(k, 1, lambda *_: None), "use one of"),
    ],
)
def test_valid_numpy_that_is_left_to_python(function, advice):
    k = np.array([2, 0, 1])
    np.testing.assert_equal(nbx.jit(function)(k), function(k))
    assert advice in str(nbx.jit(function).explain(k))


@pytest.mark.may_fall_back
def test_a_ufunc_of_objects_is_left_to_numpy():
    def function(k):
        return np.frompyfunc(lambda x: 3 * x, 1, 1)(k).astype(int)

    k = np.array([2, 0, 1])
    np.testing.assert_array_equal(nbx.jit(function)(k), function(k))


def test_a_ufunc_is_not_known_by_its_name_alone():
    import numba

    @numba.vectorize(["f8(f8)"])
    def square(x):
        return -x

    with pytest.raises(UnsupportedError, match="cannot compile"):
        without_fallback(lambda x: square.ufunc(x))(np.ones(2))


@pytest.mark.parametrize(
    "function",
    [
        lambda m, k: np.take(m, k + 5),
        lambda m, k: np.take_along_axis(m, k[None] + 1, 1),
        lambda m, k: np.put(m, k - 7, 0),
        lambda m, k: np.put_along_axis(m, k[None], 0, 0),
        lambda m, k: np.delete(m, k[0], 0),
        lambda m, k: np.insert(m, -k[0] - 1, 0, 0),
        lambda m, k: np.insert(m, k[0] + 1, 0, 0),
        lambda m, k: np.add.reduceat(m, np.sort(k)),
        lambda m, k: np.choose(k, m),
        lambda m, k: np.bincount(k - 1, minlength=3),
        lambda m, k: np.unravel_index(k, (1, 2)),
        lambda m, k: np.ravel_multi_index((k, k), m.shape),
        lambda m, k: np.partition(m, 3),
        lambda m, k: np.quantile(m, k),
        lambda m, k: np.nanargmax(m * np.nan, 0),
        lambda m, k: np.average(k, weights=k - 1),
        lambda m, k: np.cov(m, aweights=-k),
        lambda m, k: np.digitize(m, k),
        lambda m, k: np.histogram(m, k),
        lambda m, k: np.histogram(m * np.inf),
        lambda m, k: np.asarray_chkfinite(m * np.inf),
        lambda m, k: np.geomspace(k, 1),
        lambda m, k: np.copyto(k, 0.5),
        lambda m, k: np.split(k, 2),
        lambda m, k: np.pad(k, -1),
        lambda m, k: np.pad(k, 1, "edge", constant_values=1),
        lambda m, k: np.pad(k[:0], 1, "wrap"),
        lambda m, k: np.gradient(m, edge_order=2),
        lambda m, k: np.cross(m.ravel(), k),
        lambda m, k: np.sort(m, kind="bubble"),
        lambda m, k: np.interp(m, k, k[:2]),
        lambda m, k: np.convolve(m, k),
        lambda m, k: np.diagonal(m).fill(0),
        lambda m, k: np.lib.stride_tricks.sliding_window_view(k, 4),
    ],
)
def test_errors_are_numpys_and_name_the_line(function):
    args = np.ones((2, 3)), np.array([2, 0, 1])
    with pytest.raises((IndexError, TypeError, ValueError, ZeroDivisionError)) as wanted:
        function(*args)
    with pytest.raises(wanted.type) as caught:
        nbx.jit(function)(*args)
    assert caught.value.location.line == function.__code__.co_firstlineno


def test_gradient_keeps_the_sign_of_zero_at_uneven_ends():
    def f(y):
        return np.gradient(y, [0.0, 1.0, 3.0], axis=0, edge_order=2)

    zeros = np.where(np.indices((2, 2, 2)).reshape(3, 8), 0.0, -0.0)
    assert nbx.jit(f)(zeros).tobytes() == f(zeros).tobytes()


def test_new_scalars_need_no_new_trace(rng):
    def f(x, top, shift):
        return np.roll(x, shift) + np.linspace(0, top, 5) + np.quantile(x, top) + np.tril(x, shift)

    compiled, x = nbx.jit(f), random(rng, 5)
    got = [compiled(x, top, shift) for top, shift in ((0.5, 1), (0.25, -7))]
    assert compiled._history.traces == 1
    assert_same(got, [f(x, 0.5, 1), f(x, 0.25, -7)], scale=1)


def test_sizes_may_come_from_outside_arrays_and_scalar_arguments(rng):
    counts = np.array([2, 0, 1])

    def f(x, n):
        by_counts = np.repeat(x, counts), np.bincount(counts, x), np.compress(counts, x)
        return by_counts, np.pad(x, (n, 1)), np.repeat(x, n), np.delete(x, [n]), np.split(x, [n])

    check(f, random(rng, 3), 2, target="cpu")


@pytest.mark.parametrize("dtype", ["?", "u1"])
def test_a_wider_out_widens_sums_but_not_ufuncs(rng, dtype):
    def f(x, out):
        np.matmul(x, x, out=out[0])
        np.vecdot(x, x, out=out[1, 0])
        np.any(x, 0, out=out[1, 1])
        np.sum(x, 0, out=out[1, 2])
        np.einsum("ij,jk", x, x, out=out[2])

    check(f, random(rng, (4, 4), dtype), np.zeros((3, 4, 4)), target="cpu")


@pytest.mark.may_fall_back
def test_ptp_and_round_work_in_the_dtype_of_out():
    x = np.array([[-100], [100]], np.int8)
    assert nbx.jit(lambda x: np.ptp(x, 0, out=np.zeros(1, int)))(x) == 200
    assert nbx.jit(lambda x: np.round(x, 1, out=np.zeros(1)))(np.float32([0.33])) == 0.3


@pytest.mark.may_fall_back
def test_a_reduction_may_cast_to_any_out():
    assert nbx.jit(lambda x: np.mean(x, 0, out=np.zeros(1, int)))(np.array([[1], [4]])) == 2


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.take(x, [0], out=np.zeros(1)),
        lambda x: np.einsum("i,i->i", x, x, out=np.zeros(2, np.float16)),
        lambda x: round(x, 1),
        lambda x: math.trunc(x[0, ...]),
    ],
)
def test_what_numpy_refuses_for_its_type_is_refused(f):
    with pytest.raises(TypeError):
        nbx.jit(f)(np.ones(2, np.float32))


@pytest.mark.parametrize("number", [2.5, 1 + 2j, 3, True])
def test_the_parts_of_a_python_number_are_python_numbers(number):
    def f(x, c):
        flag = bool(x[0] > 0)
        parts = np.real(c), np.imag(c), flag.real, flag.imag, flag.conjugate()
        return *parts, np.isreal(c), np.real(c) * x, max(1, x[0] + 0j)

    x = np.ones(2, np.float32)
    assert repr(nbx.jit(f)(x, number)) == repr(f(x, number))


@pytest.mark.parametrize("equation", ["i,i", "i,j->", "i,i,i->", "i->"])
def test_an_optimised_einsum_is_a_scalar_only_where_numpys_is(equation):
    def f(x):
        total = np.einsum(equation, *[x] * (equation.count(",") + 1), optimize=True)
        return total, np.linalg.multi_dot([x, np.outer(x, x), x])

    assert repr(nbx.jit(f)(np.arange(3.0))) == repr(f(np.arange(3.0)))


def test_numpy_makes_a_list_argument_into_an_array(rng):
    def f(numbers, x):
        flipped = np.flip(numbers)
        flipped[0] = 7
        return np.ravel(numbers)[2] * x, np.split(numbers, [1])[1][0] * x, flipped, numbers[2] * x

    check(f, [1, 200, 3], random(rng, 4, "u1"), target="cpu")


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.5.0", reason="new in NumPy 2.5")
@pytest.mark.parametrize("dtype", ["?", "i1", "f4", "c8"])
def test_descending(rng, dtype):
    x = rng.choice(random(rng, 9, dtype), 30)
    x[::7] = np.nan if x.dtype.kind in "fc" else np.array(128).astype(dtype)
    options = {"descending": True, "stable": True}
    check(lambda x: (np.sort(x, **options), x.argsort(**options)), x, target="cpu", ulps=0)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_quantiles_of_every_count(rng, method):
    x = np.where(np.tri(12, k=-1, dtype=bool), random(rng, (12, 12)), np.nan)
    q = np.concatenate([np.arange(41) / 40, rng.random(9)])
    with warnings.catch_warnings(action="ignore"):
        check(lambda x, q: np.nanquantile(x, q, 1, method=method), x, q, target="cpu", scale=8)


@settings(max_examples=8)
@given(
    rngs,
    st.sampled_from(["edge", "wrap", "reflect", "symmetric", "median", "linear_ramp"]),
    st.lists(
        st.tuples(st.integers(1, 4), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=2
    ),
)
def test_padding_of_any_width(rng, mode, axes):
    x = random(rng, [size for size, *_ in axes])
    check(lambda x: np.pad(x, [widths for _, *widths in axes], mode), x, target="cpu", scale=1)


@pytest.mark.parametrize(("taps", "dtype"), [(2, "f2"), (5, "f8"), (40, "f4"), (41, "f8")])
def test_an_infinite_tap_reaches_only_what_it_overlaps(target, rng, taps, dtype):
    def f(x, w):
        return np.convolve(x, w), np.correlate(w, x, "same")

    x, w = (rng.integers(-2, 3, size).astype(dtype) for size in (41, taps))
    check(f, x, w, target=target, ulps=0)
    x[1], w[0], w[-1] = np.inf, np.inf, -np.inf
    check(f, x, w, target=target, ulps=0)
    check(lambda x: f(x, w.copy()), np.abs(x) + 1, target="cpu", ulps=0)


def test_a_complex_infinite_tap_spoils_only_what_it_overlaps():
    x, w = np.arange(1, 6) * 1j, np.array([1, np.inf, 2])
    got, want = nbx.jit(np.convolve)(x, w), np.convolve(x, w)
    assert_same(np.where(np.isfinite(got), got, -1), np.where(np.isfinite(want), want, -1))


def test_a_nan_tap_reaches_only_what_it_overlaps(rng):
    def f(x, w):
        return np.convolve(x, w), np.correlate(w, x, "same")

    x, w = random(rng, (16, 6)), random(rng, (16, 4))
    w[np.arange(16)[:, None] >> np.arange(4) & 1 == 1] = np.nan  # Every pattern of gaps.
    check_mapped(f, x, w, target="cpu", scale=4)


def test_a_python_number_is_not_weak_where_numpy_makes_an_array_of_it():
    def f(k, x, p):
        n = int(k[0])
        products = np.add.outer(k, n), np.dot(k, n), np.einsum("i,->i", k, n)
        return products, np.clip(float(x[0]), x, x + 1), np.polyval(p, k)

    check(f, np.array([200, 90], np.uint8), np.ones(2, np.float32), [3, 2, 1], target="cpu")


def test_the_variance_of_integers_about_an_integer_is_a_float():
    check(lambda k: (np.var(k, mean=0), np.std(k, mean=k[0])), np.arange(4), target="cpu")


def test_outer_keeps_what_where_leaves_out(rng):
    def f(x, out):
        return np.add.outer(x, x, out=out, where=x > 0)

    check(f, np.array([1.0, -2.0]), random(rng, (2, 2)), target="cpu")


def test_a_polynomial_from_outside_may_change(rng):
    p, x = np.poly1d([1.0, 2.0]), random(rng, 3)
    compiled = nbx.jit(lambda x: p(x) * np.polynomial.Polynomial([1, 2])(3))
    for constant in (2.0, 5.0):
        p[0] = constant
        assert_same(compiled(x), p(x) * 7)


@pytest.mark.parametrize(
    ("function", "dtype", "wraps"),
    [
        (lambda x, i: x[i.astype(np.int8) : i + 3], np.int64, 258),
        (lambda x, i: x[i : i + 3], np.int8, 126),
        (lambda x, i: x[i - 3 : i - 1], np.uint8, 1),
        (lambda x, i: x[i - 3 : i - 1], np.uint64, 0),
        (lambda x, i: np.arange(i, i + 3), np.int8, 126),
    ],
)
@pytest.mark.may_fall_back
def test_a_bound_that_wraps(function, dtype, wraps):
    f, x = nbx.jit(function), np.arange(300)
    assert_same(f(x, np.array(5, dtype)), function(x, np.array(5, dtype)))
    with np.errstate(over="ignore"):
        assert_same(f(x, np.array(wraps, dtype)), function(x, np.array(wraps, dtype)))


@pytest.mark.parametrize(
    "use",
    [
        np.searchsorted,
        lambda x, w: np.digitize(w, x, right=True),
        lambda x, w: np.array_equal(x[0], w),
        lambda x, w: np.array_equiv(w, x[:1]),
        lambda x, w: np.squeeze(w) * x,
        lambda x, w: np.transpose(w) * x,
        lambda x, w: np.broadcast_arrays(w, x[0]),
        lambda x, w: np.fft.fftn(w) * x,
    ],
)
def test_a_python_number_from_the_data_is_converted_to_an_array(use, target):
    check(lambda x: use(x, float(x[0]) + 1e-12), np.float32([1.5, 2]), target=target)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: np.ediff1d(x, to_end=1), TypeError),
        (lambda x: np.putmask(x, x > 1, x / 2), TypeError),
        (lambda x: np.place(x, x > 1, x / 2), TypeError),
        (lambda x: np.putmask(x, x > 1, int(x[0]) + 256), OverflowError),
        (lambda x: np.r_[x, int(x[0]) + 256], OverflowError),
        (lambda x: np.dot(x, 2.0, out=np.zeros(2, np.float32)), ValueError),
        (lambda x: np.dot(np.outer(x, x), x, out=np.zeros(4, np.uint8)[::2]), ValueError),
    ],
)
def test_a_store_that_numpy_refuses(function, error):
    for call in (function, nbx.jit(function)):
        with pytest.raises(error):
            call(np.uint8([1, 2]))


def test_stores_that_numpy_allows(target):
    def store(x, out):
        np.putmask(x, x > 1, [2.5, 3.5])
        np.place(x, x < 2, 7.5)
        return np.dot(np.outer(x, x), x, out=out)

    check(store, np.array([1, 2]), np.zeros(2, int), target=target)


def test_the_median_of_negative_zeros():
    x = np.full(3, -0.0)
    assert np.signbit(nbx.jit(np.median)(x)) == np.signbit(np.median(x))


def test_nan_to_num_keeps_the_shape_of_its_array(target):
    x = np.array([np.nan, np.inf, -np.inf])
    check(lambda x, y: np.nan_to_num(x, nan=y, posinf=np.inf), x, np.ones((1, 3)), target=target)
    with pytest.raises(ValueError, match="broadcast"):
        nbx.jit(lambda x, y: np.nan_to_num(x, nan=y))(x, np.ones((2, 3)))


def test_a_python_number_from_the_data_is_a_whole_set():
    check(lambda x: np.setxor1d(x, float(x[0]) + 0.1, True), np.float32([1, 2]), target="cpu")
