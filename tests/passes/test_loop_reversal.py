"""Reverse mode through loops: its answers, what it keeps, and how often it runs a step."""

import functools
import math
import re

import numpy as np
import pytest

import nbx
from tests.differences import check_derivatives, gradient_of
from tests.programs import random_derivatives
from tests.programs.random_derivatives import Program, memory
from tests.support import assert_same, largest


def report(function, *args):
    return repr(function.explain(*args))


def megabytes(function, *args):
    number, unit = re.search(r"([\d,.]+) (MB|bytes?) of temp", report(function, *args)).groups()
    return float(number.replace(",", "")) / (1 if unit == "MB" else 1e6)


def pendulum(state, forces):
    path = []
    for force in forces:
        state = state + 0.1 * np.sin(state[::-1]) * force
        path.append(state[0])
    return np.sum(np.array(path) ** 2) + state.sum()


def settling(x, rate, limit):
    n = 0
    while n < limit:
        x = x + 0.05 * np.sin(rate * x[::-1] + n)
        n += 1
    return (x * x).sum()


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
@pytest.mark.parametrize(("steps", "nbytes", "levels"), [(53, 512, 1), (150, 64, 2)])
def test_checkpoints_change_no_bit(target, rng, steps, nbytes, levels):
    args = rng.random(4), rng.random(steps)
    want = nbx.jit(nbx.value_and_grad(pendulum, (0, 1)), target=target)(*args)
    with memory(nbytes):
        gradient = nbx.jit(nbx.value_and_grad(pendulum, (0, 1)), target=target)
        assert report(gradient, *args).count("checkpoints") >= levels
        value, (by_state, by_force) = gradient(*args)
    np.testing.assert_equal((value, by_state), (want[0], want[1][0]))
    # This one is a sum, which a GPU may give to one thread or to a block.
    assert_same(by_force, want[1][1], ulps=0 if target == "cpu" else 4)


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
def test_a_while_loop_of_any_length(target, rng):
    x, rate = rng.random(3), np.float64(0.7)
    with memory(64):
        reverse = nbx.jit(nbx.grad(settling, (0, 1)), target=target)
        forward = nbx.jit(nbx.jacfwd(settling, (0, 1)), target=target)
        assert "moving checkpoints" in report(reverse, x, rate, np.array(1))
        found = [reverse(x, rate, np.array(limit)) for limit in range(40)]
    roomy = nbx.jit(nbx.grad(settling, (0, 1)), target=target)
    for limit, got in enumerate(found):
        np.testing.assert_equal(got[0], roomy(x, rate, np.array(limit))[0])
        want = forward(x, rate, np.array(limit))
        assert_same(np.hstack(got), np.hstack(want), scale=largest(np.hstack(want)))


def test_revolve_takes_the_fewest_steps():
    @functools.cache
    def fewest(length, slots):
        if length == 1 or not slots:
            return 0 if length == 1 else math.inf
        return min(m + fewest(length - m, slots - 1) + fewest(m, slots) for m in range(1, length))

    calls = []

    def noted(x):
        calls.append(1)
        return x

    def loss(x, limit):
        def step(state):
            n, y = state
            return n + 1, y * nbx.pure_callback(noted, x, nbx.stop_gradient(y))

        return nbx.while_loop(lambda state: state[0] < limit, step, (0, x))[1]

    with memory(1), pytest.MonkeyPatch.context() as patch:
        patch.setattr(random_derivatives.budget, "_FEWEST_SLOTS", 3)
        gradient = nbx.value_and_grad(loss)
        for length in range(1, 40):
            calls.clear()
            assert gradient(np.float64(1), np.array(length)) == (1, 1)
            assert len(calls) == 2 * length + fewest(length, 3)


def runge_kutta(y, mu, end):
    """Bogacki and Shampine's adaptive pair, on van der Pol's oscillator."""

    def slope(y):
        return np.array([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

    t, h = 0.0, 0.1
    while t < end:
        h = min(h, end - t)
        a = slope(y)
        b = slope(y + h / 2 * a)
        c = slope(y + 3 * h / 4 * b)
        new = y + h * (2 * a + 3 * b + 4 * c) / 9
        error = np.abs(h * (-5 * a + 6 * b + 8 * c - 9 * slope(new)) / 72).max() / 1e-5
        if error < 1:
            t, y = t + h, new
        h = h * min(2.0, max(0.3, 0.9 * (error + 1e-9) ** (-1 / 3)))
    return y


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
def test_a_mapped_adaptive_solver(target, rng):
    y, mu, ends = rng.uniform(-2, 2, (9, 2)), np.float64(1.5), np.linspace(0, 6, 9)

    def loss(y, mu):
        return np.sum(nbx.vmap(runge_kutta, (0, None, 0))(y, mu, ends) ** 2)

    def each(y, mu, end):
        return nbx.grad(lambda y: np.sum(runge_kutta(y, mu, end) ** 2))(y)

    want = nbx.jit(nbx.jacfwd(loss, (0, 1)), target=target)(y, mu)
    got = nbx.jit(nbx.grad(loss, (0, 1)), target=target)(y, mu)
    # The two modes round anew in each of some tens of steps.
    for x, expected in zip(got, want, strict=True):
        assert_same(x, expected, scale=30 * largest(expected))
    got = nbx.jit(nbx.vmap(each, (0, None, 0)), target=target)(y, mu, ends)
    assert_same(got, want[0], scale=30 * largest(want[0]))


@pytest.mark.slow
def test_second_derivatives_of_a_while_loop(rng):
    function = gradient_of(lambda x: settling(x, 0.7, np.floor(20 + x[0] ** 2)))
    check_derivatives(function, rng.uniform(0.1, 0.9, 2))


def diffusion(steps, is_linear, u):
    u = u.copy()
    for _ in range(steps):
        inner = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] = inner / 4 if is_linear else inner * u[1:-1, 1:-1]
    return u.sum()


@pytest.mark.parametrize(
    ("steps", "is_linear", "most"), [(5000, True, 15), (40, False, 105), (5000, False, 400)]
)
def test_what_a_stencil_keeps(steps, is_linear, most):
    gradient = nbx.grad(functools.partial(diffusion, steps, is_linear))
    assert megabytes(gradient, np.ones((512, 512))) < most


def soft_table(cost):
    best = np.zeros((len(cost) + 1,) * 2)
    for i in range(len(cost)):
        for j in range(i + 1):
            if cost[i, j] > 0:
                best[i + 1, j + 1] = np.logaddexp(best[i, j + 1], best[i + 1, j]) * cost[i, j]
                best[j, i] = np.sin(best[i + 1, j + 1])
    return best.sum()


def test_a_write_keeps_only_its_part(rng):
    gradient, cost = nbx.grad(soft_table), rng.uniform(-0.2, 0.5, (500, 500))
    assert "checkpoints" not in report(gradient, cost)
    assert megabytes(gradient, cost) < 10 * cost.nbytes / 1e6
    check_derivatives(soft_table, cost[:12, :12])


def _walk(t, j):
    total = 0.0
    while j % 5:
        total, j = total * t[j] + t[j - 1], j - 1
    return total


def _root(t, j):
    """Where the branch is not taken, its factors are NaN."""
    return np.sum(np.sqrt(np.arange(8.0) + j % 7 - 3) @ t[:80].reshape(8, 10)) if j % 7 > 3 else 0.0


LOOKUPS = {
    "plain": lambda t, j: t[j] * t[j // 2],
    "branch": lambda t, j: t[j] ** 2 if j % 2 else t[j],
    "window": lambda t, j: np.prod(t[j // 2 : j // 2 + 3]),
    "column": lambda t, j: np.prod(t.reshape(4, -1)[:, j // 4]),
    "while": _walk,
    "product": _root,
}


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
@pytest.mark.parametrize("name", LOOKUPS)
def test_a_shared_table_has_one_cotangent(target, rng, name):
    def loss(t, i):
        return np.sin(nbx.vmap(LOOKUPS[name], (None, 0))(t, i)).sum()

    def in_turn(t, i):
        return sum(np.sin(LOOKUPS[name](t, j)) for j in i)

    t, i = rng.random(100), rng.integers(100, size=30)
    check_derivatives(loss, t, i, target=target, reference=in_turn)
    if target == "cpu":
        assert megabytes(nbx.grad(loss), np.ones(20_000), np.ones(10_000, int)) < 20


def _block(x, w):
    for _ in range(2):
        x = np.tanh(np.tanh(x @ w) @ w.T)
    return x


def _network(block, x, w):
    for _ in range(12):
        x = block(x, w)
    return x.sum()


def test_checkpoint_saves_memory(rng):
    x, w = rng.standard_normal((2000, 32)), rng.standard_normal((32, 32)) / 6
    plain, lean = (
        nbx.grad(functools.partial(_network, block), (0, 1))
        for block in (_block, nbx.checkpoint(_block))
    )
    assert megabytes(lean, x, w) < 0.6 * megabytes(plain, x, w)
    for got, want in zip(lean(x, w), plain(x, w), strict=True):
        assert_same(got, want, scale=largest(want))


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
def test_checkpoint_keeps_writes_and_views(target, rng):
    def function(x, w):
        @nbx.checkpoint
        def inner(y, scale=1):
            y[1:] = np.sin(y[:-1] * scale)
            z = np.exp(y * w.sum())
            return z, z[:2], "text"

        z, view, _ = inner(x, scale=2)
        view *= 3
        return z

    x, w = rng.random((5, 4)), rng.random(70) / 70
    check_derivatives(function, x[0], w, target=target)
    in_turn = lambda x, w: np.stack([function(row, w) for row in x])  # noqa: E731
    check_derivatives(nbx.vmap(function, (0, None)), x, w, target=target, reference=in_turn)


def test_an_effect_happens_once(capsys):
    def loss(x):
        for n in range(200):
            x = np.sin(x)
            if x > 0.6:
                print(n)
        return x

    want = loss(np.float64(1)), capsys.readouterr().out
    with memory(8):
        value, _ = nbx.value_and_grad(loss)(np.array(1.0))
    assert (
        pytest.approx(value, rel=4 * np.finfo(float).eps, abs=0),
        capsys.readouterr().out,
    ) == want


@pytest.mark.slow_on("cuda-sim", "rocm-sim")
@pytest.mark.parametrize("seed", range(4))
def test_random_programs(target, seed):
    random_derivatives.check(Program(seed), target)
