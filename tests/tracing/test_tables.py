"""An item that the data chooses from a list has the type that it has in the list."""

import numpy as np
import pytest

import nbx
from tests import plain
from tests.programs.random_loops import exactly

INDICES = np.arange(-3, 3)
COMPILED = {
    "ints and floats": lambda v: [10, 20.5, 30],
    "complex": lambda v: (1, 1j, -0.5),
    "Python's and NumPy's floats": lambda v: [0.1, np.float64(0.2), v],
    "Python's and NumPy's ints": lambda v: [1, np.int64(2), int(v)],
    "uncertain": lambda v: [max(v, 0), min(v, 0), 1.5],
    "one uncertain": lambda v: [max(v, 0)] * 3,
    "arrays of no dimensions": lambda v: [np.array(1.0), np.array(v), np.array(2.0)],
}
PARTLY = {
    "bools": lambda v: [True, 2, 3.5],
    "both bools": lambda v: [True, v > 0, False],
    "both complex": lambda v: [1j, v * 1j, 2j],
    "long": lambda v: [2**53 + 1, 0.5, 3],
}


def compare(items):
    def function(k, v):
        item = items(v)[k]
        return item, item * np.ones(2, np.float32)

    compiled = nbx.jit(function)
    for k in INDICES:
        for v in np.array([-2.0, 3.0]):
            got, want = compiled(k, v), function(k, v)
            assert type(got[0]) is type(want[0])
            assert exactly(got) == exactly(want)
    with pytest.raises(IndexError):
        compiled(np.int64(3), np.float64(1))


@pytest.mark.parametrize("name", COMPILED)
def test_an_item_keeps_its_type(name):
    compare(COMPILED[name])


@pytest.mark.may_fall_back
@pytest.mark.parametrize("name", PARTLY)
def test_types_that_one_scalar_cannot_stand_for(name):
    compare(PARTLY[name])


@pytest.mark.parametrize("indices", [[0, 2], [0, 1], [1, 1]])
def test_mapped(target, indices):
    def function(k):
        return [10, 20.5, 30][k] * 2

    got = nbx.jit(nbx.vmap(function), target=target)(k := np.array(indices))
    np.testing.assert_array_equal(got, plain.vmap(function)(k), strict=True)


@pytest.mark.parametrize("kinds", [1, 2])
def test_in_a_loop(rng, kinds):
    def function(k):
        total = 0
        for i in range(len(k)):
            total = total + [1, 0.5][k[i]]
        return total

    k = rng.integers(kinds, size=300)
    assert repr(nbx.jit(function)(k)) == repr(function(k))


def sees_a_write(x, k, count):
    arrays = [x * n for n in range(count)]
    chosen = arrays[k]
    arrays[1] += 1
    return chosen + 0


def writes(x, k, count):
    arrays = [x * n for n in range(count)]
    arrays[k][0] = 7
    return np.stack(arrays)


@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize("function", [sees_a_write, writes])
def test_an_array_is_the_item_itself(target, rng, function, count):
    compiled, x = nbx.jit(function, target=target), rng.normal(size=3)
    for k in np.arange(-1, 2):
        np.testing.assert_array_equal(compiled(x, k, count), function(x, k, count), strict=True)


def test_a_result_is_the_callers_array():
    compiled, x = nbx.jit(lambda x, k: [x, x * 2][k]), np.ones(3)
    assert [compiled(x, k) is x for k in np.arange(2)] == [True, False]


def compare_views(function):
    compiled, x = nbx.jit(function), np.arange(6.0)
    for k in np.arange(2):
        got, want = compiled(x, k), function(x, k)
        np.testing.assert_array_equal(got, want, strict=True)
        assert np.shares_memory(got, x) == np.shares_memory(want, x)


def test_a_result_views_the_callers_array():
    compare_views(lambda x, k: [x[2:], x[:4] * 2][k].reshape(2, 2)[::-1, 1])


@pytest.mark.may_fall_back
def test_a_view_of_items_that_are_laid_out_differently():
    compare_views(lambda x, k: [x[::-2], x[:3] * 2][k][1:])
