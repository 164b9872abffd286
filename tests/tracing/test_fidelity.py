"""What a result has beside its numbers: its order, its flags, its memory and the signs of zeros."""

import itertools
import math
import warnings

import numpy as np
import pytest

import nbx
from tests import plain
from tests.support import assert_same

ROWS = np.array([[1.0, 2, 4], [-1.0, 0.5, 2]])


def table(x):
    return np.outer(x, x + 1)


def order(x):
    return np.argsort(x.strides).tolist()


def writeable(x):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return x.flags.writeable


def test_flags():
    def function(x):
        views = x.imag, np.diagonal(table(x)), np.broadcast_to(x * 2, (2, 3))
        grids = *np.meshgrid(x, x + 1, copy=False), *np.broadcast_arrays(x, x[:, None])
        return *views, *grids, np.broadcast_to(x[0], 3) if x[0] > 0 else x * 2

    compiled = nbx.jit(function)
    for x in ROWS:
        for got, want in zip(compiled(x), function(x), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
            assert writeable(got) == writeable(want)


def test_a_lone_read_only_result(target):
    compiled = nbx.jit(lambda x: np.diagonal(table(x)), target=target)
    assert not any(compiled(x).flags.writeable for x in ROWS)


def test_a_loop_from_a_read_only_start_gives_a_writable_array():
    def function(x):
        while x.sum() < 100:
            x = x * 2
        return x

    assert nbx.jit(function)(np.broadcast_to(1.0, 3)).flags.writeable


def by_branch(x):
    either = table(x).T if x[0] > 0 else table(x)
    return either, either.ravel()


def by_loop(x):
    either = table(x)
    for _ in range(int(x[0])):
        either = either.T * 2
    return either, either.ravel()


@pytest.mark.parametrize(
    "function", [by_branch, pytest.param(by_loop, marks=pytest.mark.may_fall_back)]
)
def test_results_share_memory_as_the_order_decides(function):
    compiled = nbx.jit(function)
    for x in ROWS:
        got, want = compiled(x), function(x)
        np.testing.assert_equal(got, want)
        assert (np.shares_memory(*got), order(got[0])) == (np.shares_memory(*want), order(want[0]))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_vmap_is_laid_out_as_a_stack(axis):
    def function(x):
        return table(x).T

    got, want = nbx.vmap(function, out_axes=axis)(ROWS), np.stack([*map(function, ROWS)], axis)
    np.testing.assert_array_equal(got, want)
    assert got.strides == want.strides


@pytest.mark.parametrize("equation", ["ij,jk->ki", "ij,jk->ik", "ij,ij->ij", "ii,jk->kij"])
def test_einsum_is_laid_out_like_its_operands(equation):
    for x in (table(ROWS[0]), table(ROWS[0]).T):
        got, want = nbx.jit(np.einsum)(equation, x, x), np.einsum(equation, x, x)
        np.testing.assert_array_equal(got, want)
        assert got.strides == want.strides


def test_argwhere_is_in_fortran_order():
    x = table(ROWS[1])
    got, want = nbx.jit(lambda x: np.argwhere(x > 0))(x), np.argwhere(x > 0)
    np.testing.assert_array_equal(got, want, strict=True)
    assert order(got) == order(want)


@pytest.mark.parametrize("number", [2.5, 0.0])
def test_trim_zeros_of_no_axes(number):
    got, want = (f(np.array(number)) for f in (nbx.jit(np.trim_zeros), np.trim_zeros))
    assert repr(got) == repr(want)


AXES = np.array([complex(*parts) for parts in itertools.product([0.0, -0.0, 4, -4], repeat=2)])


def assert_same_signs(got, want):
    got, want = (np.asarray(x).view(float) for x in (got, want))
    assert_same(got, want, scale=1)
    zeros = (want == 0) & (got == 0)
    np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(want[zeros]))


@pytest.mark.parametrize("exponent", [-1, 0.5, 1, 2, 3, 4])
def test_zeros_of_numpys_complex_powers(exponent):
    def function(z):
        return z**exponent, np.power(z, exponent), plain.vmap(lambda w: w**exponent)(z[1:3])

    with np.errstate(all="ignore"):
        for got, want in zip(nbx.jit(function)(AXES), function(AXES), strict=True):
            assert_same_signs(got, want)


@pytest.mark.parametrize(
    "exponent", [-2, -1, 0, 1, 2, 5, pytest.param(0.5, marks=pytest.mark.may_fall_back)]
)
def test_zeros_of_pythons_complex_powers(exponent):
    def function(z):
        return z.item() ** exponent

    z = AXES[AXES != 0] if exponent < 0 else AXES
    assert_same_signs(nbx.vmap(function)(z), plain.vmap(function)(z))


def test_a_power_of_a_python_complex_number_overflows():
    with pytest.raises(OverflowError):
        nbx.jit(lambda z: z.item() ** 2)(np.array(1e200 + 0j))


@pytest.mark.may_fall_back
def test_place_with_its_own_values():
    got, want = np.array([1, 2, 0]), np.array([1, 2, 0])
    for place, x in ((nbx.jit(np.place), got), (np.place, want)):
        place(x, np.array([False, True, True]), x)
    np.testing.assert_array_equal(got, want)


def test_split_past_the_signed_range():
    args = np.arange(4), np.array([1, 2**63, 2**64 - 1], np.uint64)
    np.testing.assert_equal(nbx.jit(np.split)(*args), np.split(*args))


@pytest.mark.parametrize("function", [lambda x: float(x[0]) + [1], lambda x: [1] + int(x[0])])  # noqa: RUF005
def test_an_error_of_pythons_names_the_real_type(function):
    with pytest.raises(TypeError) as want:
        function(ROWS[0])
    with pytest.raises(TypeError) as got:
        nbx.jit(function)(ROWS[0])
    assert str(got.value) == str(want.value)


@pytest.mark.may_fall_back
def test_recursion_as_deep_as_the_data_says():
    def halvings(v, count=0):
        return count if v < 0.1 else halvings(v / 2, count + 1)

    compiled = nbx.jit(lambda x: halvings(x[2]))
    assert [compiled(x) for x in ROWS] == [6, 5]


@pytest.mark.slow
@pytest.mark.may_fall_back
def test_a_path_for_each_step_of_a_loop_is_left_to_python():
    def function(x):
        old = now = x.copy()
        for i in range(50):
            now += 1
            if i == int(x[0]) + 20:
                old = now.copy()
        return now, old

    compiled = nbx.jit(function)
    np.testing.assert_equal(compiled(ROWS[0]), function(ROWS[0]))
    assert compiled._history.fallbacks


def test_pow_with_a_modulus():
    def function(k):
        spelled = pow(k, 2, mod=5), k.__pow__(2, 5), k.__pow__(2, None), pow(k, 2)
        return pow(k, 5, 7), pow(3, k, 7), pow(k, -1, 7), pow(2, 3, k), spelled

    compiled = nbx.jit(function)
    assert all(compiled(k) == function(k) for k in range(1, 7))


@pytest.mark.may_fall_back
def test_pow_of_the_data_with_a_modulus():
    compiled = nbx.jit(lambda x: pow(int(x[0]), 70, 11) + pow(x[1], 2))
    assert all(compiled(x) == pow(int(x[0]), 70, 11) + x[1] ** 2 for x in ROWS)
    with pytest.raises(TypeError, match="unsupported operand"):
        nbx.jit(lambda x: pow(x, 2, 3))(ROWS)


@pytest.mark.may_fall_back
@pytest.mark.parametrize("risky", [lambda x: math.sqrt(x[0]), lambda x: x[int(x[0]) - 3]])
def test_a_handler_that_passes_an_error_on_has_its_effects(risky):
    log = []

    def function(x):
        try:
            return risky(x)
        finally:
            log.append(1)

    compiled = nbx.jit(function)
    assert compiled(ROWS[0]) == risky(ROWS[0])
    assert not compiled._history.fallbacks
    with pytest.raises((ValueError, IndexError)):
        compiled(ROWS[1])
    assert log == [1, 1]


class Position:
    def __init__(self):
        self.at = 0

    def __index__(self):
        return self.at


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize("is_array", [False, True])
def test_the_bounds_of_a_slice_are_current(is_array, is_argument):
    array, position = np.array(0), Position()
    outer = slice(array if is_array else position, None)

    def function(x, given):
        part = given or outer
        return x[part], [1, 2, 3][part], part.indices(3)

    compiled, given = nbx.jit(function), outer if is_argument else None
    for start in 0, 1, 2, 0:
        array[...] = position.at = start
        np.testing.assert_equal(compiled(ROWS[0], given), function(ROWS[0], given))


@pytest.mark.may_fall_back
def test_a_write_to_the_bound_of_a_slice_is_seen():
    start = np.array(0)
    part = slice(start, None)

    def function(x):
        start[...] += 1
        return x[part]

    assert nbx.jit(function)(ROWS[0]).tolist() == ROWS[0][1:].tolist()
    assert start == 1
