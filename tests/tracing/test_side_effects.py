"""A change to a Python value is either made on every call, or warned of with its line."""

import types

import numpy as np
import pytest

import nbx
from nbx.errors import SideEffectWarning

pytestmark = pytest.mark.filterwarnings("error::nbx.errors.SideEffectWarning")

X = np.ones(2)
CALLS = 0


def changers():
    state, totals, log, count = types.SimpleNamespace(n=0), {"n": 0}, [], 0

    def attribute():
        state.n += 1

    def item():
        totals["n"] += 1

    def append():
        log.append("step")

    def closure():
        nonlocal count
        count += 1

    def variable():
        global CALLS
        CALLS += 1

    return {
        ".n": attribute,
        "totals['n']": item,
        "log": append,
        "count": closure,
        "CALLS": variable,
    }


@pytest.mark.parametrize("name", changers())
def test_the_first_call_that_misses_a_change_warns(name):
    change = changers()[name]
    f = nbx.jit(lambda x: change() or x + 1)
    f(X)
    with pytest.warns(SideEffectWarning, match="only while it is traced") as caught:
        f(X)
    (warning,) = caught
    assert f"`{name}`" in str(warning.message)
    assert warning.lineno == max(line or 0 for *_, line in change.__code__.co_lines())
    assert f(X).tolist() == [2, 2]


@pytest.mark.parametrize("name", changers())
@pytest.mark.parametrize("side", [True, False])
def test_a_change_that_depends_on_the_data_warns_at_once(name, side):
    change = changers()[name]
    with pytest.warns(SideEffectWarning, match="does not follow the data"):
        nbx.jit(lambda x: change() if bool(x[0] > 0) is side else None).lower(X)


def test_a_change_on_every_path_that_returns_does_not_depend_on_the_data():
    change = changers()[".n"]

    def function(x):
        assert x[0] > 0
        change()
        return x if x[1] > 0 else -x

    assert nbx.jit(function)(X).tolist() == [1, 1]


def test_what_goes_on_or_is_cached_gives_no_warning():
    state = types.SimpleNamespace(steps=np.zeros((), int), time=0, u=[np.zeros(2)])
    totals, cache = {"time": 0.0}, {}

    @nbx.jit
    def count(x):
        state.steps += 1
        if x[0] > 0:
            state.u[0] += cache.setdefault("gain", 2)

    @nbx.jit
    def tick(x):
        state.time += 0.5

    @nbx.jit
    def add(x):
        totals["time"] += 0.5

    for _ in range(3):
        for function in (count, tick, add):
            function(X)
    assert (state.steps, state.time, totals["time"], *state.u[0]) == (3, 1.5, 1.5, 6, 6)
