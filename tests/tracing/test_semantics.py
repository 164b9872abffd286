"""Types, identity, shared memory and asked-for errors are as they are for the real values."""

import functools
import itertools
import json
import math
import sys

import numpy as np
import pytest
import scipy.optimize

import nbx
from tests import plain
from tests.processes import python
from tests.programs.random_loops import eager, exactly
from tests.support import assert_same, collected, each, without_fallback

CASES, LEFT_TO_PYTHON = [], []
case, left_to_python = collected(CASES), collected(LEFT_TO_PYTHON)
TABLE = np.arange(3.0)


@functools.singledispatch
def kind(x):
    return "other"


kind.register(np.ndarray, lambda x: "array")
kind.register(float, lambda x: "float")


class Describer:
    @functools.singledispatchmethod
    def size(self, x):
        return 0

    @size.register
    def _(self, x: np.ndarray):
        return x.size


def matched(x):
    match x:
        case np.ndarray(ndim=1, shape=(n,)):
            return n
        case float(value):
            return value
        case int():
            return "int"


@case
def patterns_and_dispatch(x, y, _):
    values = x, x[0], int(x[1]), x[0].astype("f4")
    return [(matched(v), kind(v), Describer().size(v), v.__class__.__name__) for v in values]


@case
def identity_of_bools(x, y, _):
    return np.allclose(x, x) is True, np.array_equal(x, y) is False, (x[0] > 0) is True


@case
def an_int_on_some_paths(x, y, _):
    total, best = 0, math.inf
    for i in range(len(x)):
        if x[i] > 0:
            total += float(x[i])
            best = min(best, x.argsort()[i])
    return total, 2 * total + 1, total / 2, f"{total}", best, max(x[0], 0), max(float(x[0]), 1)


@case
def a_flag_or_a_count(x, y, _):
    return (True if x[0] > 0 else 2), 0


@case
def one_argument_or_another(x, y, _):
    return x if x[0] > 0 else y


@case
def an_argument_or_a_new_array(x, y, _):
    z = x
    for i in range(len(x)):
        if x[i] > 1:
            z = z * 2
    while y[0] < 0:
        y = y + 1
    return z, y, TABLE if x[1] > 0 else TABLE + 1


@case
def a_write_to_what_cond_gives(x, y, lax):
    z = lax.cond(x[0] > 0, lambda: x, lambda: y[::-1])
    z[0] = 7
    return z, lax.switch(int(x[1] > 0), [lambda: y * 2, lambda: y])


@case
def buffers_that_a_body_swaps(x, y, lax):
    def step(i, pair):
        old, new = pair
        new[:] = old * 0.5 + i
        return new, old

    return lax.fori_loop(0, 7, step, (x, y))


@left_to_python
def state_that_is_written_and_replaced(x, y, lax):
    def step(state):
        state[0] += 1
        return state + 1

    kept = lax.fori_loop(0, 3, lambda i, pair: (pair[0], pair[1] + 1), (y, 0))[0]
    return lax.while_loop(lambda state: state[1] < 9, step, x), kept


@case
def containers_that_a_body_changes(x, y, lax):
    def step(state, v):
        state["total"] = state["total"] + v
        return state, state["total"]

    start, other = {"total": x[0]}, {"total": y[0]}
    end, totals = lax.scan(step, start, np.tile(y, 4), reverse=True)
    lax.cond(x[0] > 0, lambda state: step(state, 1)[1], lambda state: x[1], other)
    return start["total"], end is start, totals, other["total"]


@case
def a_body_that_would_raise(x, y, lax):
    return lax.while_loop(lambda state: state[0] > 9, lambda state: {}["missing"], x * 1)


@case
def loops_that_give_back_their_arguments(x, y, lax):
    swapped = lax.fori_loop(0, 3, lambda i, pair: pair[::-1], (y, x * 2))
    return lax.while_loop(lambda state: state[0] < 0, lambda state: state + 1, x), swapped[1]


@left_to_python
def an_iterator_of_the_functions_own(x, y, lax):
    numbers = iter(range(99))
    rows = np.apply_along_axis(lambda row: row * next(numbers), 1, np.stack([x, y]))
    return lax.vmap(lambda v: v * next(numbers))(x), rows


@left_to_python
def values_that_python_must_have(x, y, _):
    return len({int(x[0]), 1}), json.dumps(float(x[0])), 2**60 + 1 if x[0] > 0 else 0.5


@left_to_python
def another_shape(x, y, _):
    x.shape = (3, 1)
    return x * 2


@left_to_python
def identity_of_arrays(x, y, _):
    return x is TABLE


@left_to_python
def a_dtype_that_follows_the_data(x, y, _):
    return np.arange(3) * (1 if x[0] > 0 else 0.5)


@left_to_python
def an_array_of_ints_for_some_data(x, y, lax):
    return np.array([0 if x[0] < 0 else x[0], 1])


@left_to_python
def a_list_of_ints_for_some_data(x, y, lax):
    return np.array([0 if v < 0 else v for v in np.tile(x, 100)])


def test_a_list_of_ints_has_a_slope():
    slope = nbx.grad(lambda x: np.array([0 if v < 0 else v for v in x]).sum())
    for x in (-np.ones(3), np.array([1.0, -1, 2])):
        np.testing.assert_array_equal(slope(x), x > 0)


def compare(function):
    def outcome(run, x):
        args = np.array(x), -np.array(x) / 2
        with eager():
            found = run(*args)
        results = found if type(found) is tuple else (found,)
        arrays = [z for z in (*args, TABLE, *results) if isinstance(z, np.ndarray)]
        pairs = [(p is q, np.shares_memory(p, q)) for p, q in itertools.combinations(arrays, 2)]
        return exactly([found, args]), pairs

    compiled = nbx.jit(lambda x, y: function(x, y, nbx))
    for x in ([1.0, 2, 3], [-1.0, -2, -3], [0.5, -1, 0.25], [-2.0, 3, 1]):
        assert outcome(compiled, x) == outcome(lambda x, y: function(x, y, plain), x)


@each(*CASES)
def test_beside_python(function):
    compare(function)


@pytest.mark.may_fall_back
@each(*LEFT_TO_PYTHON)
def test_what_only_python_can_do(function):
    compare(function)


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "function",
    [
        lambda x: 1 / x,
        lambda x: np.log(x) + 1,
        lambda x: np.sqrt(x).sum(),
        lambda x: np.exp(x * 400),
        lambda x: np.power(x, -1.0),
        lambda x: 7 // x.astype(int),
        lambda x: (x * 1e300).astype("f4"),
        lambda x: np.full(3, 1e308) @ x,
        lambda x: x[x > 0] / 0.0,
        lambda x: x.astype("i1")[0] * np.int8(100),
    ],
)
@pytest.mark.parametrize("kind", ["divide", "invalid", "over", "all"])
def test_errors_that_are_asked_for(function, kind):
    def outcome(run, x):
        try:
            with np.errstate(all="ignore"), np.errstate(**{kind: "raise"}):
                return repr(np.round(run(np.array(x)), 6).astype("f4") * 0)
        except FloatingPointError as error:
            return str(error).split(" encountered")[0]

    def quietly(run):
        return lambda x: np.nan_to_num(run(x)).clip(-9, 9)

    compiled = nbx.jit(function)
    for x in ([0.25, 0.5, 0.125], [1.0, 0, 1], [-1.0, 1, 1], [2.0, 2, 2], [-3.0, 1, 1]):
        assert outcome(quietly(compiled), x) == outcome(quietly(function), x)


def test_an_error_that_is_asked_for_names_its_line_and_can_be_caught(target):
    def function(x):
        with np.errstate(invalid="raise"):
            y = x + 1
            y = np.sqrt(y)
            return y * 2

    def careful(x):
        try:
            return function(x)
        except FloatingPointError:
            return x

    with pytest.raises(FloatingPointError, match=r"(?s)invalid value .* sqrt.*y = np.sqrt"):
        nbx.jit(function, target=target)(np.array([3.0, -2]))
    assert nbx.jit(nbx.vmap(careful), target=target)(np.array([3.0, -2])).tolist() == [4, -2]


def test_an_error_within_a_library_names_the_users_line():
    def function(x):
        return scipy.optimize.approx_fprime(x, np.sum)

    with pytest.raises(TypeError, match=r"test_semantics.py:\d+: return scipy"):
        without_fallback(function)(np.ones(2))


@pytest.mark.parametrize("columns", [(), (2,)])
def test_a_row_that_is_left_out_gives_no_slope(columns):
    x, w = np.array([[1.0, 2], [np.nan, np.inf], [3, 4]]), np.ones((2, *columns))
    is_kept = np.array([True, False, True])
    for pick in (lambda y: y[is_kept], lambda y: y[::2], lambda y: y[~np.isnan(x[:, 0])]):
        got = nbx.grad(lambda w, x, pick=pick: (pick(x @ w) ** 2).sum())(w, x)
        assert_same(got, 2 * x[::2].T @ (x[::2] @ w))


def test_a_polynomial_of_a_device_array_has_numpys_shape(gpu):
    x, c = np.arange(2.0), np.arange(6.0).reshape(3, 2)
    for evaluate in (np.polynomial.polynomial.polyval, np.polynomial.chebyshev.chebval):
        assert_same(nbx.device_put(evaluate(nbx.device_put(x, gpu), c), "cpu"), evaluate(x, c))


INTERRUPTED = """
import signal, time, numpy as np, nbx
f, y = nbx.jit(lambda y: np.exp(-(y[:, None] - y) ** 2).sum()), np.linspace(0, 1, 400_000)
f._staged(y).program._run
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.3)
try:
    f(y)
except KeyboardInterrupt:
    print(f(np.zeros(3)))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs an interval timer")
def test_ctrl_c_stops_a_long_kernel():
    """Left to itself, it would take minutes."""
    assert python("-c", INTERRUPTED, timeout=30) == "9.0"
