"""A result has NumPy's order in memory and NumPy's class, whichever path has made it."""

import copy
import sys

import numpy as np
import pytest

import nbx
from tests.support import each

A = np.arange(9.0).reshape(3, 3)


def derived_from_a_branch(a, n):
    b = a.T * 1 if n[0] > 1 else a * 1
    return b * 2 + 1


def settles_in_a_for(a, n):
    b = a.T * 1
    for _ in range(500):
        b = b @ a / 13
    return b


def settles_in_a_while(a, n):
    b, k = a.T * 1, 0
    while k < n[0]:
        b, k = b @ a, k + 1
    return b + 1


def alternates(a, n):
    b = a * 1
    for _ in range(n[0]):
        b = b.T * 2
    return b


def changes_under_a_test(a, n):
    b = a * 1
    for k in range(500):
        if k == n[0] - 1:
            b = b.T * 2
    return -b


def chosen_from_a_list(a, n):
    return [a.T * 1, a * 1][n[0] % 2] * 2


def by_cond(a, n):
    return nbx.cond(n[0] > 1, lambda: a.T * 1, lambda: a * 1)


def like_a_branch(a, n):
    return np.zeros_like(a.T * 1 if n[0] > 1 else a * 1) + 1


def written_after_a_branch(a, n):
    b = a.T * 1 if n[0] > 1 else a * 1
    for _ in range(500):
        b *= 0.99
    return b + 1


def by_fori_loop(a, n):
    return nbx.fori_loop(0, 500, lambda _, b: b @ a / 13, a.T * 1)


def alternates_by_fori_loop(a, n):
    return nbx.fori_loop(0, n[0], lambda _, b: b.T * 2, a * 1)


def assert_same_orders(function):
    compiled = nbx.jit(function)
    for n in np.arange(4)[:, None]:
        got, want = compiled(A, n), function(A, n)
        np.testing.assert_allclose(got, want)
        assert got.strides == want.strides


@each(
    derived_from_a_branch,
    like_a_branch,
    written_after_a_branch,
    settles_in_a_for,
    by_fori_loop,
)
def test_orders_that_compile(function):
    assert_same_orders(function)


@pytest.mark.may_fall_back
def test_an_order_that_settles_in_a_while():
    """From 3.14 its first test is no branch of its own that could be split, so Python runs it."""
    assert_same_orders(settles_in_a_while)
    (compiled := nbx.jit(settles_in_a_while))(A, np.array([2]))
    assert not compiled._history.fallbacks or sys.version_info >= (3, 14)


@pytest.mark.may_fall_back
@each(alternates, changes_under_a_test, chosen_from_a_list, by_cond, alternates_by_fori_loop)
def test_orders_that_are_left_to_python(function):
    assert_same_orders(function)


def test_an_order_that_no_result_shows_still_compiles():
    def function(a, n):
        b = alternates(a, n)
        return b.sum(0), b @ a

    n = np.array([3])
    np.testing.assert_equal(nbx.jit(function)(A, n), function(A, n))


@pytest.fixture
def mapped(tmp_path):
    made = np.memmap(tmp_path / "data", float, "w+", shape=A.shape)
    made[:] = A
    return made


def filled(a):
    out = np.zeros_like(a)
    out[1:] += a[:-1]
    return out, out[1:]


def relaxed(a):
    u = a.copy()
    for _ in range(500):
        u = u / 2 + a
    return u


def assert_same_classes(function, mapped):
    compiled, closed = nbx.jit(function), nbx.jit(lambda: function(mapped))
    for found in (compiled(mapped), compiled(mapped), compiled(mapped), closed()):
        wanted = function(mapped)
        pairs = zip(found, wanted, strict=True) if type(wanted) is tuple else [(found, wanted)]
        for got, want in pairs:
            assert (type(got), getattr(got, "filename", 0)) == (
                type(want),
                getattr(want, "filename", 0),
            )
            np.testing.assert_allclose(got, want)


@each(
    filled,
    relaxed,
    lambda a: a.copy(),
    lambda a: (a.astype("f4"), a[1:].flatten(), np.sort(a.T), a.argmax(0), np.roll(a, 1)),
    lambda a: (np.copy(a), np.array(a), a.copy() * 2, a.sum(0), a[[0]], a.cumsum(0), a.clip(0, 1)),
    lambda a: (
        np.asarray(a).copy(),
        a.copy().T,
        np.asarray(a.copy()),
        a.copy()[1:].copy(),
    ),
    lambda a: copy.copy(a),
    lambda a: a.copy() if a[0, 1] > 0 else a * 2,
    lambda a: a.copy() if a[0, 1] < 0 else a * 2,
)
def test_copies_of_a_memory_map(function, mapped):
    assert_same_classes(function, mapped)


@pytest.mark.may_fall_back
@each(
    lambda a: a[: int(a[0, 2])].copy(),
    lambda a: a.imag,
    lambda a: a[: int(a[0, 2])].imag,
    lambda a: a.dot(a),
    lambda a: np.array(a, subok=True),
    lambda a: np.diag(a.copy()),
)
def test_what_may_be_a_memory_map(function, mapped):
    assert_same_classes(function, mapped)


@pytest.mark.may_fall_back
@each(
    lambda a: np.delete(a, 0, 0),
    lambda a: np.insert(a, 1, 0, 0),
    lambda a: np.select([a > 2], [a]),
    lambda a: np.choose((a > 2) * 1, [a, -a]),
    lambda a: np.take_along_axis(a, (a > 2) * 1, 0),
)
def test_an_order_that_comes_of_how_numpy_computes_is_not_guessed(function):
    def program(a):
        return function(a.T).ravel("K")

    np.testing.assert_array_equal(nbx.jit(program)(A), program(A))


@pytest.mark.may_fall_back
@pytest.mark.parametrize("order", "CF")
@each(
    lambda a: np.delete(a, 0, 0),
    lambda a: np.delete(a, [0, 0], 1),
    lambda a: np.insert(a, 1, 0, 0) * 2,
    lambda a: np.insert(a, [0, 1], 0, 1),
    lambda a: np.select([a > 2], [a]),
    lambda a: np.choose((a > 2) * 1, [a, -a]),
    lambda a: np.take_along_axis(a, (a > 2) * 1, 0),
    lambda a: np.isin(a, [1, 2]),
    lambda a: np.block([[a, a]]),
    lambda a: np.histogram2d(a[0], a[1], 2)[0],
    lambda a: np.quantile(a, [0, 1], axis=1),
    lambda a: np.einsum("ij,ij->ji", a, a),
    lambda a: np.einsum("ij,kj->ki", a, a),
    lambda a: np.einsum("ij,kj->ik", a, a, optimize=True),
)
def test_a_write_through_what_is_a_view_in_only_one_order(function, order):
    def program(a):
        b = function(a)
        b.ravel()[0] = 99
        return b

    a = np.arange(12.0).reshape(3, 4).copy(order)
    np.testing.assert_array_equal(nbx.jit(program)(a), program(a))


@pytest.mark.may_fall_back
def test_a_result_is_the_nan_that_its_own_branch_chose():
    first, second = float("nan"), float("nan")

    def program(x, a=first, b=second):
        return a if x[0] > 0 else 1.0, b if x[1] > 0 else 2.0

    compiled, x = nbx.jit(program), np.ones(2)
    assert compiled(x, 3.0, 4.0) == (3.0, 4.0)
    for u, v in (compiled(x, first, second), compiled(x)):
        assert u is first
        assert v is second
