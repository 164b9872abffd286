"""A repeated call takes a shorter way, and must notice all that the first call would."""

import numpy as np
import pytest

import nbx
from tests.support import assert_same, random, unaligned

SCALE = 2.0
TABLE = np.arange(6.0)


def test_each_change_of_the_arguments_is_noticed(rng):
    def function(x, y, z):
        return x * 2 + z if x is y else x - z

    jitted, x = nbx.jit(function, target="cpu"), random(rng, (3, 3))
    firsts = [x + 1, x.T, x[::-1], x.astype("f4"), x.astype(">f8"), x[:1], unaligned(x)]
    calls = [(first, x, z) for first in firsts for z in (1, 2.5, np.float32(3), True)]
    for args in [*calls, (x, x, 1)] * 3:
        assert_same(jitted(*args), function(*args))


def test_outside_values_and_fixed_scalars_are_noticed(rng, monkeypatch):
    def function(x, n):
        return {"head": x[:n].T * SCALE, "rest": [TABLE + 1, n + 1, x.sum(), np.ones(2) * [1, 2]]}

    monkeypatch.setitem(globals(), "TABLE", TABLE.copy())
    jitted, x = nbx.jit(function, target="cpu"), random(rng, (4, 2))
    for n in (1, 1, 1, 2, 2, 1):
        for _ in range(2):
            assert_same(jitted(x, n), function(x, n))
            TABLE[0] += 1
        monkeypatch.setitem(globals(), "SCALE", SCALE + n - 1)


def test_results_are_fresh_and_failures_are_still_raised():
    double, take = nbx.jit(lambda x: 2 * x), nbx.jit(lambda x, i: x[i])
    x = np.arange(4.0)
    results = [double(x + n) for n in range(3)]
    assert_same(results, [2 * (x + n) for n in range(3)])
    assert all(result.flags.writeable for result in results)
    assert [take(x, np.array([n])).item() for n in range(3)] == [0, 1, 2]
    with pytest.raises(IndexError):
        take(x, np.array([4]))


def test_a_change_of_target_is_noticed(monkeypatch):
    double, x = nbx.jit(lambda x: 2 * x), np.arange(4.0)
    monkeypatch.delenv("NBX_TARGET", raising=False)
    assert_same(double(x), double(x))
    monkeypatch.setenv("NBX_TARGET", "abacus")
    with pytest.raises(nbx.errors.TargetError, match="abacus"):
        double(x)
