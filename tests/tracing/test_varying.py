"""A function of a narrow scalar that is Python's for some data has NumPy's dtype at every step."""

import math

import numpy as np
import pytest

import nbx
from tests import plain
from tests.programs.random_loops import exactly

STEPS = 300


def root(v):
    return np.sqrt(max(v, 0.1))


def rows(dtype):
    """Python's number wins in some steps, in none and in all."""
    x = np.random.default_rng(0).uniform(-100, 100, STEPS)
    return [y.astype(dtype) for y in (x, abs(x) + 1, -abs(x) - 1)]


def compare(compiled, function, dtype=np.float32):
    for x in rows(dtype):
        assert exactly([compiled(x)]) == exactly([function(x)])


ELEMENTS = {
    "root": root,
    "arithmetic": lambda v: (root(v) * 3 + v) / root(-v),
    "int": lambda v: np.abs(max(v, 0)) + 1,
    "branch": lambda v: root(v) if v < 50 else -v,
    "conversions": lambda v: float(root(v)) + math.floor(max(v, 0.5)) + round(max(v, 0.0)),
    "clip": lambda v: np.clip(max(v, 0.1), 0.0, 9.0),
    "where": lambda v: np.where(v > 50, v, root(v)),
    "array": lambda v: np.float32([1, 3]) * root(v),
}


@pytest.mark.parametrize("name", ELEMENTS)
def test_mapped(name):
    compare(nbx.vmap(ELEMENTS[name]), plain.vmap(ELEMENTS[name]))


@pytest.mark.slow_on("cuda-sim")
def test_mapped_on_every_target(target):
    compare(nbx.jit(nbx.vmap(root), target=target), plain.vmap(root))


def stored(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = root(x[i]) * 3
    return out


def total(x):
    found = 0.0
    for v in x:
        found = found / 2 + root(v)
    return found


def unwrapped(x):
    out = np.zeros(len(x), np.int32)
    for i in range(len(x)):
        out[np.abs(max(x[i], 0))] = np.square(max(x[i], 20)) + 1
    return out


@pytest.mark.parametrize("function, dtype", [(stored, "f4"), (total, "f4"), (unwrapped, "i1")])
def test_loops_stay_compiled(function, dtype):
    compare(compiled := nbx.jit(function), function, dtype)
    assert compiled._history.traces == 1


def sizes(x):
    count = 0
    for v in x:
        count += root(v).itemsize + isinstance(root(-v), float)
    return count


def listed(x):
    return np.array([root(v) for v in x])


def sometimes(x):
    found = 0.0
    for v in x:
        if v < 50:
            found = found / 2 + root(v)
    return found


@pytest.mark.may_fall_back
@pytest.mark.parametrize("function", [sizes, listed, sometimes])
def test_other_uses(function):
    compare(nbx.jit(function), function)
