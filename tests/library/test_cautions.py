"""Warnings that depend on the data are those of plain Python, and the work stays compiled."""

import warnings

import numpy as np
import pytest
from scipy import linalg, signal, stats

import nbx
from tests import plain

DATA = [np.array(x) for x in ([1.0, 2, 3], [-1.0, 0.5, 2], [-2.0, -1, -4], [4.0, 2, 3])]
CLEAN, _, NEGATIVE, _ = DATA


def heard(function, *args):
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", ".* encountered in ")
        return function(*args), found


def assert_alike(compiled, reference):
    for x in DATA:
        (got, ours), (want, theirs) = heard(compiled, x), heard(reference, x)
        np.testing.assert_allclose(got, want, atol=1e-12)
        texts = ([(w.category, str(w.message)) for w in each] for each in (ours, theirs))
        assert next(texts) == next(texts)
        assert all(w.filename == __file__ or "scipy" in w.filename for w in ours)


def gaps(x):
    """A row is all NaN for each negative element."""
    return np.sqrt(np.outer(x, x * x))


def positive_mean(x):
    return x[x > 0].mean()


def in_a_loop(x):
    total = 0.0
    for i in range(300):
        total += np.nanmean(np.sqrt(x + i / 100))
    return total


def muted_in_part(x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mean = positive_mean(x)
    return *sorted([x[0], x[1]]), mean, x[x > 0].std()


@pytest.mark.parametrize(
    "function",
    [
        positive_mean,
        in_a_loop,
        muted_in_part,
        lambda x: x[x > 0].std(ddof=2),
        lambda x: x.var(where=x > 0, ddof=1),
        lambda x: np.median(x[x > 0]),
        lambda x: np.cov(x[x > 0]),
        lambda x: np.nanmean(gaps(x), 1),
        lambda x: np.nanmax(gaps(x), 1),
        lambda x: np.nanmin([np.sqrt(x[0]), np.sqrt(x[1])]),
        lambda x: np.nanmin(np.sqrt(x)[x < 2]) if x[0] < 2 else 0.0,
        lambda x: (x[x > 0] + 1j).sum(dtype=float),
        lambda x: np.nanstd(gaps(x), 1),
        lambda x: np.nanmedian(gaps(x), 1),
        lambda x: np.nanquantile(gaps(x), [0.2, 0.5], 1),
        lambda x: np.nanquantile(x[:0], 0.5),
        lambda x: (a := np.outer(x, x * x)[x > 0]).mean(1, where=a > 0),
        lambda x: np.sum(x + 1j, dtype=float),
        lambda x: np.histogram(x > 0, 2)[0],
        lambda x: linalg.solve(np.diag(np.where(x < 0, 1e-18, 1)), x),
        lambda x: linalg.inv(np.diag(np.where(x < 0, 1e-18, 1))),
        lambda x: linalg.lu_factor(np.diag(np.maximum(x, 0)))[0],
        lambda x: stats.zscore(np.maximum(x, 0) + 1),
        lambda x: signal.convolve(np.sqrt(x), x, method="fft"),
        lambda x: signal.medfilt(x, 5),
    ],
)
def test_warnings_are_those_of_python(function):
    assert_alike(nbx.jit(function), function)


def test_each_element_of_a_map_warns(target):
    def above(v, x):
        return x[x > v + 1].mean()

    compiled = nbx.jit(lambda x: nbx.vmap(lambda v: above(v, x))(x), target=target)
    assert_alike(compiled, lambda x: plain.vmap(lambda v: above(v, x))(x))


def test_a_derivative_warns():
    slope = nbx.grad(lambda x: np.nansum(np.nanmean(np.where(x > 0, x, np.nan)[:, None], 1)))
    found, given = heard(slope, DATA[1])
    assert found.tolist() == [0, 1, 1]
    assert [str(w.message) for w in given] == ["Mean of empty slice"]


def test_a_line_that_has_not_warned_stays_one_kernel():
    explanation = str(nbx.vmap(lambda row: np.nanmean(row)).explain(np.ones((100, 4))))
    assert "1 kernel" in explanation and "host" not in explanation


def test_a_change_of_filters_is_seen():
    compiled = nbx.jit(lambda x: x[x > 0].mean())
    with warnings.catch_warnings(action="ignore"):
        assert np.isnan(compiled(NEGATIVE))
    assert compiled._history.traces == 1
    assert len(heard(compiled, NEGATIVE)[1]) == 1


@pytest.mark.may_fall_back
def test_a_filter_makes_an_error_that_can_be_caught(capsys):
    def guarded(x):
        print(x[0])
        try:
            return positive_mean(x)
        except RuntimeWarning:
            return -1.0

    with warnings.catch_warnings(action="error"):
        assert [nbx.jit(guarded)(x) for x in (CLEAN, NEGATIVE)] == [2, -1]
        with pytest.raises(RuntimeWarning, match="Mean of empty slice"):
            nbx.jit(positive_mean)(NEGATIVE)
    assert capsys.readouterr().out == "1.0\n-2.0\n"


@pytest.mark.may_fall_back
def test_python_does_not_repeat_a_warning():
    def function(x):
        mean = positive_mean(x)
        return len({x[0]: mean}) + mean if x[0] < -1.5 else mean

    assert_alike(nbx.jit(function), function)


def complex_store(x):
    y = x * 1
    y[x > 2] = (x * 1j + 1)[x > 2]
    return y


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.nanmedian(np.tile(gaps(x), (2, 1))[: int(abs(x[0]))], axis=1).sum(),
        lambda x: np.nanmean(np.tile(gaps(x), (20, 1))[: 9 * int(abs(x[0]))], axis=1).sum(),
        complex_store,
    ],
)
def test_a_live_length_adds_no_warning(function):
    assert_alike(nbx.jit(function), function)
