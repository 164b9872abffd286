"""Rare inputs, for which nbx gives NumPy's value or raises NumPy's kind of error."""

import inspect

import numpy as np
import pytest

import nbx
from nbx.errors import NbxError
from tests.support import assert_same, check, without_fallback

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DATA = {
    "x": np.array([1.26, 2.0, 3.0]),
    "single": np.array([1, 2, 3], np.float32),
    "k": np.array([-2, 3, 2]),
    "small": np.array([-2, 3, 2], np.int8),
    "huge": np.array([2**63 + 1, 2**64 - 1], np.uint64),
    "far": np.array([2**62 + 1, 2**62 + 5, -(2**63)]),
    "none": np.zeros(0, bool),
    "one": 1.0,
    "scalar": np.float64(1),
    "unsigned": np.uint64(2**63 + 1),
    "long": 2**70 + 1,
}


def cases(*functions):
    return pytest.mark.parametrize("function", functions)


def arguments(function):
    return [DATA[name] for name in inspect.signature(function).parameters]


def stored(a, key, value):
    a = a.copy()
    a[key] = value
    return a


@cases(
    lambda single, one: (np.concatenate([single, one, 2], axis=None), np.append(single, one)),
    lambda small: np.concatenate([small, 1], axis=None, casting="no"),
    lambda x, unsigned, long, huge: [np.roll(x, n) for n in (unsigned, long, huge[0])],
    lambda x, far: (np.roll(x, far[:2], (0, 0)), np.roll(x, far[2])),
    lambda scalar, x: (scalar == [1.0], scalar > [0, 2], (1, x[0]) - scalar, scalar + range(2)),
    lambda one, x: (one == [1.0], float(x[1]) == [2.0], x[1] == [2.0]),
    lambda x, none: (stored(x, none, 1), x[none]),
    lambda x, none: stored(np.outer(x, x), none[:, None] & (x > 0), 1),
    lambda x, single: [np.round(a, n) for a in (x, single) for n in (25, 309, 400, -400)],
    lambda x: x[x > 1.5].astype("f4", casting="same_kind").conjugate().sum(),
    lambda x: x[x > 1.5].astype(dtype="i2", order="C").clip(max=2).sum(),
    lambda k: (np.power.reduce(k), np.power.accumulate(k), np.power.reduce(k, axis=())),
    lambda k: (np.power.reduceat(np.tile(k, 2), [0, 3]), np.power.reduceat(k, [1]), k[:0] ** -1),
)  # fmt: skip
def test_values(function):
    check(function, *arguments(function), target="cpu")


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x, none: stored(np.outer(x, x), none[:, None] & (x[1:] > 0), 1), IndexError),
        (lambda x: np.round(x, 2**31), OverflowError),
        (lambda x: np.round(x > 0, 1), TypeError),
        (lambda x: x[x > 1].astype("i4", casting="safe").sum(), TypeError),
        (lambda x: x[0] * [1.0], TypeError),
        (lambda k: np.power.reduce(k[::-1]), ValueError),
        (lambda k: np.power.reduce(k, initial=2), ValueError),
        (lambda k: np.power.reduceat(np.tile(k, 2), [1]), ValueError),
        (lambda x, huge: x[huge[1]], (IndexError, OverflowError)),
    ],
)
def test_errors(function, error):
    with pytest.raises(error):
        function(*arguments(function))
    with pytest.raises(error) as caught:
        nbx.jit(function)(*arguments(function))
    assert isinstance(caught.value, NbxError)


def test_a_traced_int_does_not_scale_the_list_that_it_would_repeat():
    with pytest.raises(TypeError, match="must not depend on the data"):
        without_fallback(lambda k: [1.0] * int(k[1]))(DATA["k"])


@pytest.mark.parametrize(
    ("ufunc", "want"),
    [(np.arctan2, [[0, 0, 0], [0, 0, 0]]), (np.hypot, [[1, -1, 0], [0, 0, -1]])],
)
def test_slopes_at_infinity_are_their_limits(ufunc, want):
    x, y = np.array([[np.inf, -np.inf, 2], [2, 2, -np.inf]])
    assert_same(np.array(nbx.vmap(nbx.grad(ufunc, (0, 1)))(x, y)), np.array(want, float))
