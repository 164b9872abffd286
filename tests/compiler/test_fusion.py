"""How many kernels a program takes, and how much memory."""

import numpy as np
import pytest

import nbx
from tests.programs.samples import softmax
from tests.support import assert_same, check, kernel_names, peak_bytes, random


def long_chain(x):
    for _ in range(100):
        x = 3.7 * x * (1 - x)
    return x


@pytest.mark.parametrize(
    ("function", "most"),
    [
        (lambda x: np.sin(x.T)[::-1].reshape(4, -1) * 2 + 1, 1),
        (lambda x: (x[:-2] + x[1:-1] + x[2:]) / 3, 1),
        (lambda x: np.concatenate([x[1:], x[:1]]) - x, 1),
        (lambda x: np.sqrt(np.exp(x).cumsum(0)).T, 1),
        (lambda x: (y := x @ x.T, y + 1), 1),
        (lambda x: np.exp(x[0]) * x, 2),
        (lambda x: np.tanh(x @ x.T) @ x, 2),
        (softmax, 4),
        (long_chain, 1),
    ],
)
def test_kernel_counts(target, rng, function, most):
    x = rng.random((12, 20))
    check(function, x, target=target)
    assert len(kernel_names(function, x, target=target)) <= most


def test_costly_work_that_is_read_many_times_is_done_once(rng):
    lowered = nbx.jit(lambda x: np.sqrt(x[0]) * x).lower(random(rng, (64, 64)))
    first, second = lowered.as_text("loops").split("\n\n")
    assert "sqrt" in first
    assert "sqrt" not in second


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x + 1,
        lambda x: np.concatenate([x[1:], x[:1]]),
        lambda x: x.reshape(4, 6).T.reshape(24),
        lambda x: np.concatenate([x[:1], x[:-2] + x[2:], x[-1:]]),
    ],
)
def test_long_loops_neither_blow_up_nor_recurse(rng, step):
    def loop(x):
        for _ in range(300):
            x = step(x)
        return x

    check(loop, random(rng, 24, "i8"), target="cpu")


def test_convolution_makes_no_copy_of_its_input(rng):
    conv = nbx.jit(lambda x, w: nbx.conv_general_dilated(x, w, (1, 1), "SAME"), target="cpu")
    result, peak = peak_bytes(conv, random(rng, (4, 4, 500, 500)), random(rng, (1, 4, 5, 5)))
    assert peak < 1.2 * result.nbytes


def test_temporaries_are_freed_after_their_last_use(rng):
    def loop(x):
        for _ in range(20):
            x = x - x.mean()
        return x

    result, peak = peak_bytes(nbx.jit(loop, target="cpu"), random(rng, 10**6))
    assert peak < 3.1 * result.nbytes


def test_a_sum_over_a_broadcast_beyond_32_bits():
    x = np.arange(100_000, dtype="i8")
    total, peak = peak_bytes(nbx.jit(lambda x: (x[:, None] + x).sum(), target="cpu"), x)
    assert total == 2 * len(x) * x.sum()
    assert peak < 10**7


@pytest.mark.slow
def test_argmax_beyond_32_bits(target):
    x = np.zeros(2**31 + 8, np.uint8)
    x[-1] = 1
    assert_same(nbx.jit(np.argmax, target=target)(x), np.intp(2**31 + 7))
