"""A library's warnings come as they do in plain Python, on each call."""

import threading
import warnings

import numpy as np
import pytest

import nbx

ROWS = np.array([[1.0, 2, 4], [-1.0, 0.5, 2], [3.0, 1, 1]])


def heard(function, *args, action="always"):
    with warnings.catch_warnings(record=True, action=action) as found:
        result = function(*args)
    return np.asarray(result).tolist(), [
        (str(x.message), x.category, x.filename, x.lineno) for x in found
    ]


def on_constants(x):
    return x + np.asmatrix(np.ones(3)).sum()


def in_a_branch(x):
    if x[0] > 0:
        x = x + np.fft.fftn([1.0, 2], s=[1]).real
    return x


def in_a_loop(x):
    for _ in range(70):
        x = x + 1 + 0 * np.fft.fftn(x, s=[1]).real
    return x


def stored(x):
    y = np.zeros(3)
    y[:] = x + 1j
    y[[0, 1]] = x[:2] * 1j
    return np.add(y, 1j, out=y, casting="unsafe")


def filtered(x):
    with warnings.catch_warnings(action="ignore"):
        return on_constants(x)


@pytest.mark.parametrize(
    "function",
    [
        on_constants,
        in_a_branch,
        in_a_loop,
        filtered,
        stored,
        lambda x: (x + 1j).astype(float) + (x + 1j).astype(bool),
        lambda x: np.asarray(x + 1j, float) + np.float64(x[0] + 1j),
        pytest.param(
            lambda x: np.cross(x, x[:2]),
            marks=pytest.mark.skipif(
                np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="NumPy now refuses it"
            ),
        ),
        lambda x: np.fft.fftn(x, s=[2]),
        lambda x: np.linalg.qr(x[:1, None], "full")[1],
        lambda x: np.add(x, 1, where=x < 9),
        lambda x: np.add(x, 1, where=x < 9, out=None),
        lambda x: x + np.add(np.ones(3), 1, where=np.ones(3, bool), out=None),
    ],
)
def test_each_call_warns_as_the_function_does(function):
    compiled = nbx.jit(function)
    for x in ROWS:
        assert heard(compiled, x) == heard(function, x)


def test_the_filters_are_those_of_each_call():
    compiled, before = nbx.jit(on_constants), list(warnings.filters)
    for action in ("ignore", "always", "default", "ignore"):
        assert heard(compiled, ROWS[0], action=action) == heard(
            on_constants, ROWS[0], action=action
        )
    with warnings.catch_warnings(action="error"), pytest.raises(PendingDeprecationWarning):
        compiled(ROWS[0])
    assert warnings.filters == before


def test_scalar_arithmetic_warns_once():
    def function(z):
        return z.astype(float)

    compiled = nbx.jit(function)
    for z in np.array([1j, 2 + 1j]):
        assert len(heard(compiled, z)[1]) == 1


@pytest.mark.may_fall_back
def test_a_call_that_python_finishes_warns_once():
    def function(x):
        y = on_constants(x)
        return y * eval("2") if x[0] < 0 else y

    def recording(x):
        with warnings.catch_warnings(record=True, action="always") as found:
            on_constants(x)
        return len(found)

    for each in (function, recording):
        compiled = nbx.jit(each)
        for x in ROWS:
            assert heard(compiled, x) == heard(each, x)


def test_another_thread_keeps_its_warnings():
    def elsewhere(callee):
        if callee is np.hanning:
            thread = threading.Thread(target=warnings.warn, args=["elsewhere"])
            thread.start()
            thread.join()

    compiled = nbx.jit(lambda x: x * np.hanning(3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nbx.tracing.dispatch, "ADAPTERS", [elsewhere])
        assert heard(compiled, ROWS[0])[1]
    assert not heard(compiled, ROWS[0])[1]
