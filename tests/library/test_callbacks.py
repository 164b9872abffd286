"""`pure_callback` and `io_callback`, beside the same functions run by Python."""

import threading

import numpy as np
import pytest

import nbx
from nbx.errors import DTypeError, ShapeError, UnsupportedError
from tests import plain
from tests.support import DTYPES, assert_same, check, check_mapped, collected, each, random

LOG = []
SCALAR = nbx.ShapeDtypeStruct((), np.float64)
PROGRAMS = []
program = collected(PROGRAMS)


def note(*values):
    nbx.io_callback(lambda *given: LOG.append(repr(given)), None, *values)


def count():
    return nbx.io_callback(lambda: LOG.append("count") or float(len(LOG)), SCALAR)


def logged(function, *args):
    LOG.clear()
    try:
        return function(*args), list(LOG)
    except (ValueError, IndexError) as error:
        return isinstance(error, ValueError), list(LOG)


def assert_same_effects(compiled, reference, *args):
    for _ in range(2):
        (got, log), (want, wanted) = logged(compiled, *args), logged(reference, *args)
        assert log == wanted
        assert_same(got, want)


@program
def equal_calls(x):
    note("a")
    note("a")
    return x + count() + count()


@program
def in_a_loop(x):
    for i in range(50):
        note(i, x[i % 4])
        x = x + count()
    return x


@program
def in_branches(x):
    for i in range(40):
        if x[i % 4] > 1:
            note("high", i)
        elif i % 7 == 0:
            x = x + count()
    return x


@program
def in_a_while(x):
    while count() < 20 + x[1]:
        x = x * 0.5
    return x


@program
def in_control_functions(x):
    def step(total, row):
        nbx.cond(row > 0, lambda: note(row), lambda: note("no"))
        return total + count(), total

    total, _ = nbx.scan(step, 0.0, x)
    return nbx.while_loop(lambda y: count() < y, lambda y: y - 3, total)


@program
def before_paths_split(x):
    first = count()
    nbx.scan(lambda c, row: (c, note(row)), 0.0, x)
    n = 2 if x[0] + first > 0 else 3
    note(n)
    return np.ones(n).sum() * x


@program
def up_to_a_failed_check(x):
    note("before")
    y = x[x[3].astype(int) + 1]
    note("after")
    return y


def refuse(value):
    if value > 2:
        raise ValueError("too large")
    return value


@program
def up_to_an_exception(x):
    for i in range(40):
        note(nbx.pure_callback(refuse, SCALAR, x[3] * i / 30))
    return x


@each(*PROGRAMS)
@pytest.mark.slow_on("cuda-sim", "rocm-sim")
def test_effects_are_pythons(function, target):
    compiled = nbx.jit(function, target=target)
    for x in (np.arange(4.0), -np.arange(4.0) - 1):
        assert_same_effects(compiled, function, x)


@each(*PROGRAMS)
@pytest.mark.slow_on("cuda-sim", "rocm-sim")
def test_effects_under_vmap_are_a_loops(function, target):
    x = np.array([[0, 1, 2, 0], [-3, -2, 0, 1], [0, 1, 2, 3], [1, 1, 1, 1.0]])
    assert_same_effects(nbx.jit(nbx.vmap(function), target=target), plain.vmap(function), x)


def test_nested_and_empty_maps():
    twice = nbx.jit(nbx.vmap(nbx.vmap(equal_calls)))
    assert_same_effects(twice, plain.vmap(plain.vmap(equal_calls)), np.ones((2, 3, 1)))
    assert logged(twice, np.ones((2, 0, 1)))[1] == []


def test_every_dtype_goes_there_and_back(rng, target):
    xs = [random(rng, (2, 3), dtype) for dtype in DTYPES] + [np.zeros((0, 2))]
    check(lambda xs: nbx.pure_callback(lambda a: [x[::-1] for x in a], xs, xs), xs, target=target)


def test_arguments_keep_their_kinds():
    def f(x, n):
        nbx.io_callback(
            lambda *a, **k: LOG.append(repr((a, k))), None, x.T, x[0, 1], n, k={"a": "b"}
        )

    assert_same_effects(nbx.jit(f), f, np.eye(2, dtype=np.float32), 3)


@pytest.mark.parametrize(("method", "calls"), [(None, 4), ("broadcast_all", 1)])
def test_a_mapped_call_gets_only_the_elements_that_reach_it(method, calls, target):
    def root(x, shift):
        LOG.append(x)
        assert np.all(x >= 0)
        return np.sqrt(x) + shift

    def f(x):
        return nbx.pure_callback(root, x, x, np.ones(()), vmap_method=method) if x >= 0 else x

    x = np.array([[1.0, -1, 4], [9, 16, -2]])
    check_mapped(f, x.ravel(), target=target)
    got, log = logged(nbx.jit(nbx.vmap(nbx.vmap(f)), target=target), x)
    assert_same(got, np.array([[2.0, -1, 3], [4, 5, -2]]))
    assert len(log) == calls


def test_an_exception_leaves_the_arguments_as_they_were(target):
    def f(x):
        x += 1
        x[0] = nbx.pure_callback(refuse, SCALAR, x[1])

    compiled, x = nbx.jit(f, target=target), np.arange(3.0)
    compiled(x)
    with pytest.raises(ValueError, match="too large"):
        compiled(x)
    assert x.tolist() == [2, 2, 3]


def test_a_callback_runs_on_the_callers_thread_and_may_call_the_function(target):
    def again(x, depth):
        assert threading.current_thread() is threading.main_thread()
        return compiled(x, depth - 1) if depth else x

    def f(x, depth):
        y = np.cumsum(x)
        return nbx.pure_callback(again, x, y + 1, depth) * 2 + y

    compiled, x = nbx.jit(f, target=target), np.arange(5.0)
    want = np.cumsum(np.cumsum(x) + 1)
    assert_same(compiled(x, 1), ((want + 1) * 2 + want) * 2 + np.cumsum(x))


@pytest.mark.parametrize(
    ("returned", "error"),
    [(np.ones(2), ShapeError), (np.ones(3, "f4"), DTypeError), (None, ShapeError)],
)
def test_a_wrong_result_is_named(returned, error):
    with pytest.raises(error, match=r"(?s)result_shape_dtypes says float64.*test_callbacks"):
        nbx.jit(lambda x: nbx.pure_callback(lambda: returned, x))(np.ones(3))


def test_a_handler_is_not_silently_passed_by():
    def f(x):
        try:
            return nbx.pure_callback(refuse, SCALAR, x[0])
        except ValueError:
            return x[1]

    assert nbx.jit(f)(np.array([1.0, 5])) == 1
    with pytest.raises(UnsupportedError, match="catch it inside the callback"):
        nbx.jit(f)(np.array([3.0, 5]))


def test_derivatives():
    def f(x):
        for i in range(40):
            note(i)
            x = x * (1 + count() / 1000)
        return x.sum()

    value, log = logged(f, np.ones(1))
    slope, again = logged(nbx.grad(f), np.ones(1))
    assert again == log
    assert_same(slope[0], value)
    with pytest.raises(UnsupportedError, match="cannot differentiate sin"):
        nbx.grad(lambda x: nbx.pure_callback(np.sin, x, x))(1.0)
    with pytest.raises(UnsupportedError, match="cannot differentiate sin"):
        nbx.jvp(lambda x: nbx.pure_callback(np.sin, x, x), [1.0], [1.0])
    sine = nbx.custom_jvp(lambda x: nbx.pure_callback(np.sin, x, x))
    sine.defjvp(lambda xs, ts: (sine(*xs), np.cos(xs[0]) * ts[0]))
    assert_same(nbx.hessian(lambda x: sine(x) ** 2)(1.0), 2 * np.cos(2))

    def branch(x):
        return nbx.cond(x > 0, lambda: x * count(), lambda: x)

    before = count()
    assert nbx.grad(branch)(1.0) == before + 1 == count() - 1
    with pytest.raises(UnsupportedError, match="a second time"):
        nbx.grad(lambda x: nbx.while_loop(lambda y: y < 9, lambda y: y * count(), x))(1.0)


@pytest.mark.parametrize("steps", [3, 200])
def test_a_closure_sees_the_variables_of_its_own_step(steps):
    def f(x):
        for i in range(steps):
            x = x + i

            def describe():
                return f"{i} {x[0]}"  # noqa: B023

            nbx.io_callback(lambda: LOG.append(describe()), None)
        return x

    compiled = nbx.jit(f)
    assert_same_effects(compiled, f, np.ones(2))
    assert "plain Python" not in repr(compiled.explain(np.ones(2)))


@pytest.mark.may_fall_back
def test_a_callback_that_changes_the_functions_own_objects():
    def appends(x):
        found = []
        nbx.io_callback(found.append, None, x[0])
        return len(found) * x

    def counts(x):
        calls = 0

        def add():
            nonlocal calls
            calls += 1

        nbx.io_callback(add, None)
        return calls * x

    for f in (appends, counts):
        assert_same_effects(nbx.jit(f), f, np.ones(2))
    with pytest.raises(ValueError, match="read-only"):
        nbx.jit(lambda x: nbx.io_callback(lambda: x.fill(0), None))(np.ones(2))


def test_explain_lists_it():
    report = repr(nbx.jit(lambda x: nbx.pure_callback(np.sin, x, x)).explain(np.ones(3)))
    assert "On the host: sin, at " in report
