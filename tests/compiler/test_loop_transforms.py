"""What the compiler does to a loop for speed leaves its answers and its errors as they were."""

import numpy as np
import pytest

import nbx
from benchmarks import loop_programs
from benchmarks import parallel_loop_programs as programs
from tests.compiler.test_parallel_loops import agrees, arguments, plan_of, verdicts
from tests.support import assert_same


def collatz(starts):
    counts = np.zeros(len(starts), np.int64)
    for i in range(len(starts)):
        n = int(starts[i])
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            counts[i] += 1
    return counts


def hops(table, starts):
    """From a place that leads to itself, it never ends."""
    counts, total = np.zeros(len(starts), np.int64), 0.0
    for i in range(len(starts)):
        at, count = starts[i], 0
        while at != 0:
            at, count = table[at], count + 1
        counts[i] = count
        total += count
    return counts + total


def test_steps_that_may_raise_run_in_parallel_round_an_open_loop(target):
    starts = np.arange(1, 2000)
    assert verdicts(collatz, starts)[2].startswith("in parallel")
    agrees(collatz, (starts,), target)
    for function in (programs.bisection_lookup, loop_programs.kepler):
        agrees(function, arguments(function, 20_000), target)


@pytest.mark.parametrize("longest", [4095, 4096, 4097, 9000])
def test_an_open_loop_that_is_cut_short_is_run_again(longest, target):
    table, starts = np.arange(10_000) - 1, np.arange(1000) % 7
    starts[500] = longest
    assert verdicts(hops, table, starts)[3].startswith("in parallel")
    agrees(hops, (table, starts), target)


def test_a_step_that_raises_spares_the_later_ones_that_would_never_end(target):
    table, starts = np.arange(50) - 1, np.arange(1000) % 7
    table[20], starts[400], starts[990:] = 20, 77, 20
    with pytest.raises(IndexError):
        nbx.jit(hops, target=target)(table, starts)


def relax(u, tolerance):
    while np.abs(u).max() > tolerance:
        u = 0.25 * (np.roll(u, 1) + np.roll(u, -1))
    return u


def leapfrog(old, u, steps):
    for _ in range(steps[0]):
        old, u = u, 0.5 * (np.roll(u, 1) + np.roll(u, -1)) - 0.3 * old[::-1]
    return old + 2 * u


def in_place(u, steps):
    for _ in range(steps[0]):
        for _ in range(steps[1]):
            u[:] = 0.5 * u[::-1] + nbx.pure_callback(np.sin, u, u)


@pytest.mark.parametrize("steps", range(5))
def test_buffers_that_change_places_end_where_they_belong(steps):
    old, u = np.random.default_rng(steps).random((2, 5000))
    agrees(relax, (u, np.array(0.5**steps)))
    agrees(leapfrog, (old, u, np.array([steps])))
    nbx.jit(in_place)(got := u.copy(), np.array([3, steps]))
    for _ in range(3 * steps):
        u = 0.5 * u[::-1] + np.sin(u)
    assert_same(got, u)


def test_a_time_loop_neither_copies_nor_clears_its_field():
    args = arguments(programs.periodic_advection, 200_000)
    plan = plan_of(programs.periodic_advection, args)
    left = iter(range(100, -1, -1))
    calls = (plan.steps[at] for at in plan.follow(lambda _: next(left) > 0))
    large = [x for x in calls if hasattr(x, "kernel") and x.kernel.work >= len(args[0])]
    assert len(large) == 1 + 100
    agrees(programs.periodic_advection, args)


def running_remainders(data):
    a, b = 5, 0
    for byte in data:
        a = (a + int(byte)) % 251
        b = (b + a) % 251
    return a * 1000 + b


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int64])
def test_running_remainders_are_pythons(dtype, target):
    data = np.random.default_rng(0).integers(-400, 400, 3000).astype(dtype)
    agrees(running_remainders, (data,), target)


def binned(samples, low, high):
    counts = np.zeros(40, np.int64)
    for sample in samples:
        if low <= (place := int(sample)) < high:
            counts[place] += 1
    return counts


@pytest.mark.parametrize("size", [500, 20_000])
def test_a_test_of_an_index_removes_only_the_checks_that_it_implies(size, target):
    samples = np.random.default_rng(0).uniform(-60, 60, size)
    for low, high in ((0, 40), (-40, 40), (3, 7), (7, 3)):
        agrees(lambda x, low=low, high=high: binned(x, low, high), (samples,), target)
    for low, high in ((0, 41), (-41, 0)):
        with pytest.raises(IndexError):
            nbx.jit(lambda x, low=low, high=high: binned(x, low, high), target=target)(samples)


@pytest.mark.parametrize("value", [np.nan, np.inf, 2.0**63, -(2.0**63), -1e19])
def test_int_of_a_float_in_a_loop_raises_as_python_does(value, target):
    samples, function = np.full(500, 3.5), nbx.jit(lambda x: binned(x, 0, 40), target=target)
    samples[300] = value
    if value == -(2.0**63):
        assert function(samples)[3] == 499
    else:
        with pytest.raises(ValueError if np.isnan(value) else OverflowError):
            function(samples)


def test_columns_of_a_tall_matrix_are_swept_in_wide_chunks():
    a = np.random.default_rng(0).standard_normal((400, 270))
    got = nbx.jit(loop_programs.gram_schmidt)(a)
    assert_same(got, loop_programs.gram_schmidt(a), scale=1)  # Each column has a norm of 1.


def test_a_while_may_write_to_its_argument_in_its_first_step_alone():
    def function(s):
        while s[1] < 9:
            s[0] += 1
            s = s + 1
        return s.sum()

    for start in (0.0, 8.5, 20.0):
        agrees(function, (np.array([0, start]),))
