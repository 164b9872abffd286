"""Branches and loops, beside the same code run by Python."""

import itertools
import sys
from unittest import mock

import numpy as np
import pytest

import nbx
from nbx.tracing.flow import paths
from tests import plain
from tests.processes import python
from tests.support import assert_same, collected, each, random, without_fallback

PROGRAMS = []
program = collected(PROGRAMS)


@program
def negate_if_negative(flow, x):
    if x.sum() < 0:
        return -x
    return x


@program
def chained_tests(flow, x):
    if x[0] > 0 and not x[1] > 0:
        y = np.sin(x)
    elif x[2] > 0.5 or x[3] < -0.5:
        x[1:] += 1
        y = x * 2
    else:
        y = np.zeros(5)
    return np.exp(y).sum(), (1 if y[0] > 0 else x[0])


@program
def branches(flow, x):
    y = flow.cond(x[0] > 0, lambda v: np.outer(v, v) @ np.tanh(v), np.cos, x)
    return flow.switch(x.argmax() - 1, [np.sin, np.square, lambda v: v[::-1]], y)


@program
def branch_that_writes(flow, x):
    big = np.zeros((40, 5))

    def fill():
        big[3] = x
        x[0] = 9

    flow.cond(x[1] > 0, fill, lambda: None)
    return big


@program
def halving(flow, x):
    def step(state):
        return {"x": state["x"] / 2, "n": state["n"] + 1}

    return flow.while_loop(lambda s: abs(s["x"]).max() > 0.01, step, {"x": x, "n": 0})


@program
def recurrence_in_place(flow, x):
    def step(i, a):
        a[i] += 0.5 * a[i - 1]
        return a

    return flow.fori_loop(1, 5, step, x)


@program
def traced_bound(flow, x):
    out = np.zeros(5)

    def step(i, total):
        out[i] = total
        return total + x[i : i + 1].sum() * i

    return flow.fori_loop(0, x.argmax(), step, 0), out


@program
def running_filter(flow, x):
    def step(state, row):
        mean, gain = state
        gain = gain / (1 + gain)
        if row > mean:
            mean = mean + gain * (row - mean)
        return (mean, gain), {"mean": mean, "pair": np.array([row, gain])}

    return flow.scan(step, (x[0] * 0, 1.0), x, reverse=True)


@program
def nested_loops(flow, x):
    def outer(total, v):
        steps = flow.while_loop(lambda n: n * n < abs(v) * 20, lambda n: n + 1, 0)
        return flow.fori_loop(0, 3, lambda i, t: t + steps * x[i], total), steps

    return flow.scan(outer, 0.0, x)


@program
def no_steps(flow, x):
    return flow.fori_loop(3, 1, lambda i, v: v + 1, x), flow.while_loop(lambda v: False, abs, x)


@program
def no_steps_of_a_body_that_would_raise(flow, x):
    return flow.fori_loop(0, 0, lambda i, t: x[7], x[0])


@program
def dicts_in_another_order(flow, x):
    return flow.cond(x[0] > 0, lambda: {"a": x, "b": x[0]}, lambda: {"b": x[1], "a": -x})


@program
def state_that_is_written_by_another_name(flow, x):
    def step(i, pair):
        pair[0][i] += pair[1][i - 1]
        return pair

    return flow.fori_loop(1, 5, step, (x, x))


@program
def closure_updated_in_place(flow, x):
    total, parts = np.zeros(5), {"x": np.ones(5)}

    def step(i, _):
        nonlocal total
        total += x[i]
        parts["x"] *= total

    flow.fori_loop(0, 3, step, None)
    return parts


@program
def untaken_branch_would_never_end(flow, x):
    def grow(v):
        return flow.while_loop(lambda u: u < 100, lambda u: u * 2, v)

    first = flow.cond(x[0] > 0, grow, lambda v: v, x[0])
    return first + (grow(x[1]) if x[1] > 0 else 0)


@program
def untaken_branch_would_raise(flow, x):
    i = x.argmax() * 2
    if x[0] > 99:
        raise ValueError
    return flow.cond(i < 5, lambda: x[i], lambda: x[0])


@each(*PROGRAMS)
def test_under_jit(function, target, rng):
    compiled = nbx.jit(lambda x: function(nbx, x), target=target)
    for x in random(rng, (6, 5)):
        y = x.copy()
        got, want = compiled(x), function(plain, y)
        assert_same(plain.as_floats((got, x)), plain.as_floats((want, y)), scale=32)


@each(*PROGRAMS)
def test_under_vmap(function, target, rng):
    x = random(rng, (37, 5))
    y = x.copy()
    got = nbx.jit(nbx.vmap(lambda x: function(nbx, x)), target=target)(x)
    want = plain.vmap(lambda x: function(plain, x))(y)
    assert_same(plain.as_floats((got, x)), plain.as_floats((want, y)), scale=32)


def test_control_flow_outside_jit():
    x = np.arange(4.0)
    assert nbx.cond(True, np.sum, np.max, x) == 6
    assert nbx.switch(7, [np.sum, np.max], x) == 3
    assert nbx.fori_loop(0, 3, lambda i, t: t + x[i], 0) == 3
    assert nbx.while_loop(lambda n: n < 10, lambda n: n * 3, 1) == 27
    assert nbx.cond(False, np.sum, np.max, operand=x) == 3
    assert nbx.while_loop(lambda s: s[0] < 3, lambda s: [s[0] + 1, s[1] / 2], [0, 1.0]) == [
        3,
        1 / 8,
    ]
    assert_same(nbx.scan(lambda c, v: (c + v, c), 0.0, x), (6.0, np.array([0.0, 0, 1, 3])))


def test_a_path_that_raises_does_so_only_when_taken(target):
    def function(x):
        assert x[0] > 0, "not positive"
        return np.log(x)

    compiled = nbx.jit(nbx.vmap(function), target=target)
    assert not compiled(np.ones((3, 2))).any()
    with pytest.raises(AssertionError, match="not positive"):
        compiled(np.array([[1.0, 1], [-1, 1], [1, 1]]))


@pytest.mark.parametrize("mapped", [False, True])
def test_branches_keep_their_own_constant_arrays(target, mapped):
    def function(x):
        def spread(weights):
            return lambda: np.cumsum(np.outer(np.exp(x), np.array(weights) * np.arange(50)))[-1]

        return [nbx.cond(x[0] > 0, spread(weights), lambda: x[0]) for weights in (2.0, 3.0)]

    x = np.ones((20, 30) if mapped else 30)
    got = nbx.jit(nbx.vmap(function) if mapped else function, target=target)(x)
    assert_same(np.transpose(got) / [2, 3], np.full(np.shape(got)[::-1], 30 * np.e * 1225))


def check_in_a_later_step(flow, x):
    def step(i, total):
        return total + 1 // (2 - i) + x[i * 5]

    return flow.fori_loop(0, 3, step, 0.0)


def check_on_a_later_path(flow, x):
    y = x[0] if x[0] < 0 else x[x.argmax() + 5]
    assert y < -1
    return y


def every_branch_raises(flow, x):
    def fail(error):
        raise error

    if x[1] > 0:
        flow.cond(x[0] < 0, lambda: fail(KeyError), lambda: fail(IndexError))
    return x


@each(check_in_a_later_step, check_on_a_later_path, every_branch_raises)
def test_the_first_error_is_the_one_raised(function, target):
    with pytest.raises(IndexError):
        function(plain, np.ones(3))
    with pytest.raises(IndexError):
        nbx.jit(lambda x: function(nbx, x), target=target)(np.ones(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x + (x[0] if x[0] > 0 else n) - x,
        lambda x, n: nbx.cond(x[0] > 0, lambda: x[0], lambda: -1),
        lambda x, n: nbx.fori_loop(0, 2, lambda i, t: t if t > 0 else n, x[0]),
        lambda x, n: nbx.fori_loop(0, 2, lambda i, t: x[0], int(x[0]) + n),
    ],
)
def test_a_python_int_must_fit_the_dtype_beside_it(function):
    compiled = nbx.jit(function)
    assert compiled(np.array([7], np.uint8), -1) == 7
    with pytest.raises(OverflowError, match="uint8"):
        compiled(np.array([0], np.uint8), -1)


@pytest.mark.parametrize("part", [lambda x: x[x.real.argmax()], lambda x: x[0].real])
def test_a_map_cannot_write_through_any_view_of_what_it_reads(part):
    def function(x):
        nbx.vmap(lambda row: np.add(row, x.real.sum(), out=row))(part(x))

    with pytest.raises(TypeError, match="also reads"):
        nbx.jit(function)(np.ones((2, 3, 4), complex))


def count_steps(x):
    count = 0

    def step(i, total):
        nonlocal count
        count += 1
        return total + count

    return nbx.fori_loop(0, 3, step, 0)


def note_a_branch(x):
    notes = []
    nbx.cond(x[0] < 0, lambda: notes.append(1), lambda: None)
    return len(notes)


@pytest.mark.may_fall_back
def test_a_body_that_changes_a_variable_is_run_by_python():
    assert count_steps(None) == nbx.jit(count_steps)(None) == 6
    assert [nbx.jit(note_a_branch)(np.array([x])) for x in (1, -1)] == [0, 1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 2**63 if x[0] > 0 else 1,
        lambda x: x * 2 if x[0] > 0 else x[1:],
        lambda x: {"a": x[0]} if x[0] > 0 else (None, "no"),
    ],
)
def test_each_path_has_a_result_of_its_own_kind(function):
    f = nbx.jit(function)
    for x in (np.ones(3), -np.ones(3)):
        assert repr(f(x)) == repr(function(x))


def test_too_many_paths_are_found_in_few_runs():
    spy = mock.patch.object(paths._Explorer, "run", autospec=True, side_effect=paths._Explorer.run)
    message = r"256 paths.*needs their truth.*\n.*np.where"
    with spy as runs, pytest.raises(TypeError, match=message):
        nbx.jit(lambda x: len(list(filter(None, x))))(np.ones(64))
    assert 0 < runs.call_count <= 6


def test_the_limit_on_paths_is_exact(monkeypatch):
    def count(x):
        return len(list(filter(None, x)))

    monkeypatch.setattr(paths, "MOST_PATHS", 8)
    f = nbx.jit(count)
    for x in itertools.product([0, 1], repeat=3):
        assert f(np.array(x)) == count(x)
    monkeypatch.setattr(paths, "MOST_PATHS", 7)
    with pytest.raises(TypeError, match="over 7 paths"):
        nbx.jit(count)(np.ones(3))


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda x: nbx.scan(lambda c, v: (c, np.add(x, v, out=x)), 0, x), TypeError, "a copy"),
        (lambda x: nbx.cond(x[0], lambda: (x, x), lambda: (x, x > 0)), TypeError, r"result\[1\]"),
        (lambda x: nbx.cond(x[0], lambda: (x, x), lambda: x), ValueError, "nested alike"),
        (lambda x: nbx.cond(x, abs, abs, x), ValueError, "scalar"),
        (lambda x: nbx.switch(x[0], [abs, abs], x), TypeError, "integer"),
        (lambda x: nbx.fori_loop(0, 2, lambda i, v: v[1:], x), ValueError, r"starts as f64\[3\]"),
        (lambda x: nbx.fori_loop(0, 2, lambda i, s: [s[0] * 1j], [x]), TypeError, r"state\[0\]"),
        (lambda x: nbx.fori_loop(0, 4, lambda i, t: t + x[i], 0), IndexError, "size 3"),
        (lambda x: nbx.scan(lambda c, v: c, 0, x), ValueError, "pair"),
        (lambda x: nbx.scan(lambda c, v: (c, v), 0, (x, x[1:])), ValueError, r"\[3, 2\]"),
    ],
)
def test_errors(function, error, words):
    with pytest.raises(error, match=words):
        without_fallback(function)(np.ones(3))


ENDLESS = """
import os, signal, threading
import numpy as np
import nbx

signal.signal(signal.SIGINT, signal.default_int_handler)

def count_down(x):
    return nbx.while_loop(lambda v: v.flat[0] != 0, lambda v: v - 2, x)

for function, shape in [(count_down, 1), (count_down, 10**6), (nbx.vmap(count_down), (10**5, 1))]:
    compiled, even = nbx.jit(function, target="cpu"), np.full(shape, 4)
    compiled(even)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        compiled(even + 1)
    except KeyboardInterrupt:
        print(compiled(even).any())
"""


def test_ctrl_c_stops_an_endless_loop():
    assert python("-c", ENDLESS, timeout=120).split() == ["False"] * 3


@pytest.mark.parametrize("is_plain", [False, True])
def test_scan_stacks_an_array_as_each_step_leaves_it(is_plain):
    def in_place(total, x):
        total += x
        return total, total

    def swapping(pair, x):
        old, new = pair
        new[:] = old + x
        return (new, old), {"y": new}

    @nbx.jit
    def f(xs, a, b):
        return nbx.scan(in_place, np.zeros(1), xs)[1], nbx.scan(swapping, (a, b), xs)[1]["y"]

    with nbx.disable_jit(is_plain):
        found = f(np.arange(1.0, 5), np.zeros(1), np.zeros(1))
    assert [x.tolist() for x in found] == [[[1], [3], [6], [10]]] * 2


def _twice(y):
    return y, y


def _bumped(x, i):
    x[i] += 1
    return x


@pytest.mark.parametrize(
    "make",
    [
        lambda m, x: m.cond(x[0] > 0, lambda: _twice(x * 2), lambda: (x * 3, x * 4)),
        lambda m, x: (m.cond(x[0] > 0, lambda: x if x[1] < 0 else x * 2, lambda: x * 3), x),
        lambda m, x: (m.cond(x[0] > 0, lambda: x.reshape(2, 2)[x.argmax() % 2], lambda: -x[2:]), x),
        lambda m, x: m.fori_loop(0, 5, lambda i, c: _twice(c[0] + c[1]), (x, x * 2)),
        lambda m, x: m.fori_loop(0, 5, lambda i, c: (c[1], c[1], c[0] + 1), (x, -x, x * 2))[:2],
        lambda m, x: (m.fori_loop(0, 5, lambda i, c: c if x[0] > 0 else c + 1, x), x),
        lambda m, x: (m.fori_loop(0, 5, lambda i, c: x.reshape(2, 2)[i % 2], np.zeros(2)), x),
        lambda m, x: (m.fori_loop(0, 3, lambda i, c: _bumped(x, i) + c, x), x),
        pytest.param(
            lambda m, x: m.while_loop(lambda c: c[0][0] < 0, lambda c: (-c[0], -c[1]), _twice(-x)),
            # From 3.14, Python's own `while` has no test of its own for the first step.
            marks=[pytest.mark.may_fall_back] if sys.version_info >= (3, 14) else [],
        ),
        lambda m, x: (m.scan(lambda c, v: (v, c), np.zeros(2), x.reshape(2, 2))[0], x),
    ],
)
@pytest.mark.parametrize("first", [1.0, -1.0])
def test_results_and_state_share_memory_as_in_python(make, first):
    def f(module, x):
        written, read = make(module, x)
        written += 1
        return written * 1, read * 1

    x, y = (np.array([first, -2, 3, 0.5]) for _ in range(2))
    assert_same((nbx.jit(lambda x: f(nbx, x))(x), x), (f(plain, y), y))


def test_a_scan_ends_with_the_row_that_it_carries():
    rows = np.arange(8.0).reshape(4, 2)
    f = without_fallback(lambda x: nbx.scan(lambda c, v: (v, v - c), x[0], x, reverse=True)[0])
    assert np.shares_memory(f(rows), rows[0])


@pytest.mark.may_fall_back
def test_paths_that_are_too_deep_to_join_are_run_by_python():
    with mock.patch.object(paths.outcome, "join", side_effect=RecursionError):
        assert nbx.jit(lambda x: sorted(x)[0])(np.array([2.0, 1.0])) == 1
