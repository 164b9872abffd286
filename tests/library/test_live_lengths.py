"""Arrays whose shape depends on the data, beside NumPy's own."""

import inspect

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbx
from nbx.errors import ShapeError
from tests.support import assert_same, check, check_mapped, collected, dtypes, each, random, rngs

USES = []
use = collected(USES)


def data(rng, share, size=11):
    """Rows, values, small integers and a mask."""
    return (
        random(rng, (size, 3)),
        random(rng, size),
        rng.integers(0, 5, size),
        rng.random(size) < share,
    )


@use
def picks(A, y, k, m):
    return (
        y[m],
        A[m],
        A.T[:, m],
        A[A > 0],
        A[m, 1],
        A[m, 1:],
        A[None, m],
        y[m][k[m] > 1],
        A[m][A[m] > 0],
    )


@use
def positions(A, y, k, m):
    return np.nonzero(A > 0), np.where(m), np.argwhere(A > 1), np.flatnonzero(k[m]), y[np.where(m)]


@use
def elementwise(A, y, k, m):
    z = y[m]
    rows = (
        A[m] / z[:, None],
        np.where(z > 0, z, k[m]),
        np.clip(z, 0, None),
        z + y[np.flatnonzero(m)],
    )
    return (
        rows,
        divmod(k[m], 2),
        k[m] ** k[m],
        (z * 1j).imag,
        np.isclose(z, 0, atol=1),
        z[:, None] - z,
    )


@use
def indexed(A, y, k, m):
    z, i = y[m], np.flatnonzero(m)
    gathered = A[i, k[m] % 3], A[np.ix_(i, [0, 2])], A[m, k[m] % 3], y[k[m]], A[m][:, [2, 0]]
    return gathered, z[1:], z[::-2], z[:2], z[np.argsort(z)], A[m][:, 0], np.take(A, i, 0)


@use
def writes(A, y, k, m):
    y[np.where(k > 2)] = 7
    A[m, 1] = y[m] * 2
    A[A < -1] += 1
    z = y[m]
    tail = z[1:]
    tail *= 3
    z[z > 0] -= 1
    y[m] = z
    y[k[m]] = A[m, 0]
    np.add.at(k, k[m], 1)
    np.maximum.at(A, (k[m] % 3, 2), z)
    out = np.zeros(len(y))
    out[: len(z)] = z
    return z, out


@use
def reductions(A, y, k, m):
    rows, z = A[m], y[m]
    along = (
        rows.sum(1),
        np.linalg.norm(rows, axis=1),
        rows.argmax(1),
        np.sort(rows),
        np.median(rows, 1),
    )
    across = (
        rows.sum(0),
        z.max(initial=-9),
        k[m].prod(dtype=float),
        np.nansum(np.sqrt(z)),
        (z > 0).any(),
    )
    return along, across, z.cumsum(), np.diff(z), np.trapezoid(z, k[m]), np.linalg.norm(z, 1)


@use
def statistics(A, y, k, m):
    m = m | (np.arange(len(m)) < 3)
    rows, z = A[m], y[m]
    spread = z.std(ddof=1), rows.var(0), np.nanstd(np.where(z > 9, np.nan, z)), np.ptp(k[m])
    ranked = np.median(z), np.percentile(rows, [10, 50], axis=0), np.nanmedian(rows), rows.argmin(0)
    return (
        spread,
        ranked,
        np.average(z, weights=k[m] + 1),
        np.cov(rows.T),
        np.corrcoef(z, rows[:, 0]),
    )


@use
def products(A, y, k, m):
    rows, z = A[m], y[m]
    return (
        rows.T @ rows,
        rows @ A[0],
        z @ rows,
        np.einsum("ij,i,ik->jk", rows, z, rows),
        np.vdot(z, z),
    )


@use
def joined(A, y, k, m):
    z, rows = y[m], A[m]
    ends = np.concatenate([z, [1.0], y[~m]]), np.vstack([rows, A[:2]]), np.append(z, k[m])
    sides = np.column_stack([z, rows]), np.array([z, -z]), np.hstack([rows, rows])
    return (
        ends,
        sides,
        A[m].ravel(),
        rows.T.ravel(),
        A[m].reshape(-1, 1),
        np.roll(z, 2),
        np.flip(rows),
    )


@use
def distinct(A, y, k, m):
    pairs = np.stack([k % 2, k // 3], 1)
    return np.unique(k), np.unique(k[m], True, True, True), np.unique(pairs, True, True, True, 0)


@use
def sets(A, y, k, m):
    a, b = k[m], k[:4] + 1
    either = np.union1d(a, b), np.setdiff1d(a, b), np.setxor1d(a, b), np.isin(k, a)
    return either, np.intersect1d(a, b, return_indices=True), np.intersect1d(k, b)


@use
def counted(A, y, k, m):
    repeated = np.repeat(y, k), np.repeat(A[m], k[m], 0), np.repeat(y[m], 2), np.repeat(y, k[0])
    made = np.zeros((m.sum(), 2)), np.arange(len(y[m])), np.full(k[0], y[0]), np.arange(k[0], 9, 2)
    return repeated, made, np.bincount(k), np.bincount(k[m]), np.bincount(k, y)


@use
def edited(A, y, k, m):
    kept = np.compress(m, A, 0), np.extract(A > 0, A), np.compress(m[:5], y), np.trim_zeros(k * m)
    return (
        kept,
        np.delete(y, k[:3]),
        np.delete(A, np.flatnonzero(m), 0),
        np.split(y, np.sort(k[:2])),
    )


@use
def searched(A, y, k, m):
    t, some = np.arange(len(y)), m | (np.arange(len(m)) == 1)
    found = np.searchsorted(np.sort(y[m]), y), np.searchsorted(np.sort(y), y[m])
    return found, np.interp(t, t[some], y[some]), np.histogram(y[m], 4), np.lexsort([y[m], k[m]])


@use
def looped(A, y, k, m):
    total = 0.0
    for i in np.flatnonzero(m):
        total = total / 2 + y[i]
    for value in np.unique(k):
        total += A[k == value].mean()
    return total, np.where(y == y.max())[0][0]


@use
def on_the_host(A, y, k, m):
    some = m | (np.arange(len(m)) < 3)
    return np.convolve(y[some], [1.0, 2.0]), np.gradient(y[some]), np.array_equal(y[m], y[~m])


def compare(function, rng, target, size, shares):
    compiled = nbx.jit(function, target=target)
    for share in shares:
        args = data(rng, share, size)
        expected = [x.copy() for x in args]
        with np.errstate(all="ignore"):
            want = function(*expected)
        assert_same((compiled(*args), args), (want, tuple(expected)), scale=30 * size)


@each(*USES)
def test_each_use_gives_what_numpy_does(function, rng):
    compare(function, rng, "cpu", 11, (0, 0.5, 0.5, 1))


@pytest.mark.slow
@each(picks, writes, distinct, counted)
def test_and_on_a_gpu(function, gpu, rng):
    compare(function, rng, gpu, 11, (0, 0.5))


def long_ones(A, y, k, m):
    y[m] = np.exp(y[m])
    return y[m], A[m].T @ A[m], np.sort(y[m]), np.flatnonzero(m), A[m] * 2


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
def test_a_long_mask_of_any_density(target, rng):
    size, shares = (70_001, (0, 0.01, 0.1, 0.99, 1)) if target == "cpu" else (2051, (0.5,))
    compare(long_ones, rng, target, size, shares)


@pytest.mark.slow
@each(writes, indexed, distinct, counted)
def test_each_use_of_a_long_mask(function, rng):
    compare(function, rng, "cpu", 70_003, (0, 0.01, 0.9))


def picked_and_distinct(x, m):
    return x[m], np.unique_counts(x[m])


@pytest.mark.slow
@given(rngs, dtypes, st.sampled_from([(1,), (7,), (3, 4), (2100,)]), st.floats(0, 1))
def test_any_dtype(rng, dtype, shape, share):
    x = rng.choice(random(rng, 5, dtype), shape)
    check(picked_and_distinct, x, rng.random(shape) < share, target="cpu")


def test_nan_is_one_value_unless_asked():
    x = np.array([np.nan, 1, np.inf, np.nan, 1, -np.inf])
    check(lambda x: (np.unique(x, True, True, True), np.unique_counts(x)), x, target="cpu")


def test_lengths_may_differ_inside_a_map(target, rng):
    def summary(y, k, m):
        return np.median(y[m]), len(np.unique(k)), y[np.flatnonzero(m)[-1]], np.repeat(y, k).sum()

    _, y, k, m = map(np.stack, zip(*(data(rng, share) for share in (0.5, 0.8, 1)), strict=True))
    check_mapped(summary, y, k, m, target=target, scale=30)


def test_the_results_of_a_map_must_agree_in_length(rng):
    x = np.array([[1.0, -2, 3], [-4, 5, 6]])
    check_mapped(lambda row: row[row > 0], x, target="cpu")
    assert nbx.vmap(lambda row: row[row > 0], out_axes=1)(x).tolist() == [[1, 5], [3, 6]]
    with pytest.raises(ShapeError, match="different lengths, which cannot be stacked"):
        nbx.vmap(lambda row: row[row > 0])(x + 3)


def slopes(function, x, step=1e-6):
    shifts = np.eye(x.size).reshape(-1, *x.shape) * step
    return np.reshape([(function(x + h) - function(x - h)) / (2 * step) for h in shifts], x.shape)


@pytest.mark.parametrize("derivative", [nbx.grad, nbx.jacfwd])
def test_derivatives(derivative, rng):
    _, y, k, _ = data(rng, 0.6)

    def loss(y):
        z = y[(y > 0) | (k == 7)]
        ordered = np.median(z) + np.sort(z)[0] + np.diff(np.log(z)).sum() + np.unique(y)[1]
        out = y.copy()
        out[np.flatnonzero(y < 0)] = y[y < 0] ** 2
        return ordered + np.repeat(y, (y > 0) * 2).sum() + (out @ y) + np.cumsum(z)[-1]

    assert_same(derivative(loss)(y), slopes(loss, y), scale=1e8)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x[x > 9][0], IndexError),
        (lambda x: x[x > 9].max(), ValueError),
        (lambda x: np.quantile(x[x > 9], 0.5), IndexError),
        (lambda x: x[x > 0] + x[x < 2], ValueError),
        (lambda x: x[x > 0][x > 0], IndexError),
        (lambda x: x[x[x > 0].astype(int) + 1], IndexError),
        (lambda x: x[x > 0].reshape(-1, 2), ValueError),
        (lambda x: np.repeat(x, x.astype(int) - 1), ValueError),
        (lambda x: np.bincount(x.astype(int) - 1), ValueError),
        (lambda x: np.zeros(int(x[0]) - 1), ValueError),
    ],
)
def test_errors_are_numpys(function, error):
    for each_way in (function, nbx.jit(function)):
        with pytest.raises(error):
            each_way(np.arange(4.0))


def test_only_what_is_picked_is_checked():
    k = np.array([2, -1, 99])
    check(lambda k: (2 ** k[k == 2], k[k[abs(k) < 3]]), k, target="cpu")


def test_a_length_that_nothing_bounds_finds_room():
    def function(k, calls):
        calls += 1
        return np.repeat(k, k), np.bincount(k, minlength=3)

    compiled, calls = nbx.jit(function), np.zeros(())
    for top in (2, 5, 3000, 1):
        k = np.array([0, top])
        assert_same(compiled(k, calls), function(k, np.zeros(())))
    assert calls == 4


def test_a_call_with_effects_is_not_run_again():
    seen = []

    @nbx.jit
    def function(k):
        nbx.io_callback(seen.append, None, k[0])
        return np.zeros(k[0])

    for length in (5000, 5001):
        assert len(function(np.array([length]))) == length
    assert seen == [5000, 5001]


def test_views_stay_views():
    def views(x):
        z = x[x > 0]
        return x[: x.argmax()], z, z[1:]

    x = np.array([1.0, -1, 2, 3, 0])
    head, z, tail = nbx.jit(views)(x)
    head[0], tail[0] = 8, 9
    assert (x.tolist(), z.tolist()) == ([8, -1, 2, 3, 0], [1, 9, 3])


def test_a_short_result_keeps_no_more_memory():
    assert nbx.jit(lambda x: x[x > 998])(np.arange(1000)).base is None


def test_only_the_last_resort_leaves_the_target(rng):
    for function in (statistics, on_the_host):
        text = str(nbx.jit(function).explain(*data(rng, 0.5)))
        assert ("On the host: numpy.convolve" in text) == ("On the host" in text)
        assert ("On the host" in text) == ("convolve" in inspect.getsource(function))
