"""What NumPy and SciPy keep out of a trace's sight: arrays in their objects, and settings."""

import heapq

import numpy as np
import pytest
from scipy import special
from scipy.interpolate import RegularGridInterpolator

import nbx
from tests.support import assert_same, check, each

X = np.array([2.0, -3.0, 5.0])


def an_interpolator(x):
    values = np.zeros(3)
    table = RegularGridInterpolator((np.arange(3.0),), values)
    values[:] = x
    return table([0.5])


def an_array_taken_from_its_holder(x):
    p = np.poly1d([1.0, 2.0])
    p.coeffs[0] = x[0]
    return p(2.0), p.deriv()(1.0)


def a_view_of_a_holder_that_is_gone(x):
    a = np.zeros(3)
    tail = np.ma.array(a)[1:]
    a[:] = x
    return tail[0]


def a_holder_in_a_list(x):
    a = np.zeros(3)
    held = [np.ma.array(a)]
    a[:] = x
    return np.sum(held)


def a_loop_over_a_holder(x):
    a, total = np.zeros(3), 0.0
    for item in np.ma.array(a):
        a[:] = x
        total += item
    return total


def a_write_after_the_use_in_a_long_loop(x):
    a, total = np.zeros(3), 0.0
    masked = np.ma.array(a)
    for _ in range(300):
        total += masked.sum()
        a += x
    return total


@pytest.mark.may_fall_back
@each(
    an_interpolator,
    an_array_taken_from_its_holder,
    a_view_of_a_holder_that_is_gone,
    a_holder_in_a_list,
    a_loop_over_a_holder,
    a_write_after_the_use_in_a_long_loop,
)
def test_a_holder_sees_a_write(function):
    check(function, X, target="cpu")


@pytest.mark.may_fall_back
@pytest.mark.parametrize("is_outside", [False, True])
def test_a_holder_sees_a_write_to_an_outside_array(is_outside):
    a = np.zeros(3)
    outside = np.ma.array(a)

    @nbx.jit
    def bump():
        masked = outside if is_outside else np.ma.array(a)
        a[0] += 1
        return masked.sum()

    assert [bump() for _ in range(3)] == [1, 2, 3]


def a_write_after_the_last_use(x):
    values = np.arange(3.0)
    middle = RegularGridInterpolator((np.arange(3.0),), values)([0.5])
    values += x
    return values * middle


def ndenumerate_that_writes_ahead(x):
    a, total = np.zeros((2, 3)).T, 0.0
    for (i, j), item in np.ndenumerate(a):
        a[(i + 1) % 3, j] = x[i]
        total += item
    return total, a


def nditer_that_writes(x):
    a = np.zeros(3)
    steps = np.nditer(a, flags=["multi_index"])
    for _ in steps:
        a[steps.multi_index] = x[steps.multi_index]
    return a


@each(a_write_after_the_last_use, ndenumerate_that_writes_ahead, nditer_that_writes)
def test_other_uses_stay_compiled(function):
    check(function, X, target="cpu")


@pytest.mark.parametrize("plain", [lambda: f"{np.ones(2) / 3}", lambda: repr(np.float64(0.5))])
def test_text_follows_the_print_options(plain):
    function = nbx.jit(plain)
    for options in ({}, {"precision": 3}, {"legacy": "1.25"}, {}):
        with np.printoptions(**options):
            assert function() == plain()


@pytest.mark.may_fall_back
def test_the_buffer_size_is_read_and_set():
    read, write = nbx.jit(lambda: np.getbufsize()), nbx.jit(lambda: np.setbufsize(4096))
    with np.errstate():
        for size in (1024, 2048):
            np.setbufsize(size)
            assert read() == write() == size
            assert np.getbufsize() == 4096


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "plain", [lambda x: special.gammaln(x), lambda x: x + special.gammaln(0.0)]
)
def test_special_functions_raise_when_asked(plain):
    def within(x):
        with special.errstate(singular="raise"):
            return plain(x)

    function = nbx.jit(plain)
    assert_same(function(X), plain(X))
    assert not function._history.fallbacks
    with special.errstate(singular="raise"), pytest.raises(special.SpecialFunctionError):
        function(X)
    with pytest.raises(special.SpecialFunctionError):
        nbx.jit(within)(X)


@pytest.mark.may_fall_back
def test_special_settings_are_changed_on_each_call():
    function = nbx.jit(lambda: special.seterr(slow="warn"))
    for _ in range(2):
        with special.errstate(all="ignore"):
            function()
            assert special.geterr()["slow"] == "warn"


@pytest.mark.may_fall_back
def test_a_heap_that_lasts_between_calls():
    heap = []

    @nbx.jit
    def least(x):
        for item in x:
            heapq.heappush(heap, float(item))
        return heapq.heappop(heap)

    assert [least(X + n) for n in range(6)] == [-3, -2, -1, 0, 1, 2]
    assert least._history.traces <= 1
