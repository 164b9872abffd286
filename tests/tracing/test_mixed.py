"""A scalar that is Python's for some data and NumPy's for other follows the rules of each."""

import itertools
import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbx
from tests.support import each

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")

ROWS = np.array([[1.0, 2, 3], [-1.0, 0.5, 2], [2.0, -3, 0], [-2.0, -1, -4]])
UNARY = [operator.neg, operator.invert, operator.pos, abs]
BINARY = [
    *map(vars(operator).get, "add sub mul truediv floordiv mod pow and_ xor rshift lt eq".split()),
    *(max, min),
]
NUMBERS = [True, False, 0, 4, -1, -3, 300, 0.5, -2.0]
DTYPES = ["?", "u1", "i4", "i8", "f4", "f8"]


def outcome(function, *args):
    try:
        return function(*args)
    except (ArithmeticError, TypeError, ValueError) as error:
        kinds = (OverflowError, ZeroDivisionError, TypeError, ValueError)
        return next(kind for kind in kinds if isinstance(error, kind))


def assert_agree(compiled, function, *args):
    got, want = outcome(compiled, *args), outcome(function, *args)
    assert type(got) is type(want), (got, want, args)
    if isinstance(want, type):
        assert got is want
    else:
        np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)


@pytest.mark.may_fall_back
@pytest.mark.filterwarnings("ignore::nbx.errors.RetraceWarning")
@settings(max_examples=60)
@given(
    st.sampled_from(BINARY),
    st.sampled_from([None, None, *UNARY]),
    st.tuples(*[st.sampled_from(NUMBERS)] * 2),
    st.tuples(*[st.sampled_from(DTYPES)] * 2),
    st.sampled_from(["both", "left", "right", "same"]),
)
def test_operators(binary, unary, numbers, dtypes, mixed):
    def function(flags, x, y):
        a = numbers[0] if mixed == "right" or flags[0] else x[0]
        b = numbers[1] if mixed == "left" or flags[1] else y[0]
        found = binary(a, a if mixed == "same" else b)
        return unary(found) if unary else found

    compiled = nbx.jit(function)
    x, y = (np.array([n], dtype) for n, dtype in zip((3, 2), dtypes, strict=True))
    for flags in itertools.product([False, True], repeat=2):
        assert_agree(compiled, function, np.array(flags), x, y)


@each(
    lambda k: max(k[0], 4) ** -1,
    lambda k: 10 ** min(k[0], -3),
    lambda k: max(False, k[1] > 0),
    lambda k: max(0, k[1] > 0),
    lambda k: max(True, k[1]),
    lambda k: max(k.astype("i4")[0], 0.5),
    lambda k: (max(k[0], 0) > 0) & (max(k[1], 1) > 1),
    lambda k: (max(k[0], 0) >= 0) * 2.5,
)
def test_what_compiles(function):
    compiled = nbx.jit(function)
    for k in ROWS.astype(int):
        assert_agree(compiled, function, k)


def by_flag(x):
    done = False
    for v in x:
        if v < 0:
            done = v < -1
    return x[~done]


@pytest.mark.may_fall_back
@each(
    by_flag,
    lambda x: ~(True if x[0] < 0 else x[0] > 1),
    lambda x: (max(x[0], 0) >= 0) + (max(x[0], 0) >= 0),
    lambda x: x[True if x[0] < 0 else x.argmax()],
    lambda x: max(x.astype("u1")[0], 2) - 300,
)
def test_what_python_runs_for_some_data(function):
    compiled = nbx.jit(function)
    for x in ROWS:
        assert_agree(compiled, function, x)


@pytest.mark.parametrize("constant", [1, -1, 3, -3, 2**62, -(2**63), 2**63 - 1])
def test_overflow_beside_a_constant(constant):
    edges = {end + n for end in (2**63 - 1, -(2**63)) for n in (constant, -constant, 0)}
    edges |= {end // constant for end in (2**63 - 1, -(2**63))} | {constant - 2**63}
    near = sorted(n + step for n in edges for step in (-1, 0, 1) if -(2**63) <= n + step < 2**63)
    for f in (
        lambda n: n + constant,
        lambda n: n - constant,
        lambda n: constant - n,
        lambda n: constant * n,
    ):
        compiled = nbx.jit(lambda k, f=f: f(int(k[0])))
        for n in near:
            want = f(n) if -(2**63) <= f(n) < 2**63 else OverflowError
            assert outcome(compiled, np.array([n])) == want


def test_the_least_of_narrow_ints_from_infinity():
    def function(k):
        best = np.inf
        for n in k:
            best = min(best, n)
        return best

    compiled, k = nbx.jit(function), np.arange(1000, 0, -1, "i4")
    assert_agree(compiled, function, k)
    assert len(compiled.lower(k).as_text("graph")) < 5000


@each(lambda j: 1.01 ** (2.0 * j - 200), lambda j: (j * 0.1) ** 1.5)
def test_a_fractional_power_leaves_its_loop_rolled(function):
    def total(x):
        for j in range(200):
            x = x * 0.5 + function(j)
        return x

    compiled = nbx.jit(total)
    np.testing.assert_allclose(compiled(ROWS), total(ROWS))
    assert "loop" in compiled.lower(ROWS).as_text("graph")


@each(
    lambda x, n: np.where(x > 0, x.astype("i1"), 300),
    lambda x, n: np.where(x > 0, n, abs(x).astype("u1")),
    lambda x, n: np.where(x > 0, int(x[0]) - 9, abs(x).astype("u1")),
    lambda x, n: np.where(x > 0, min(abs(x).astype("u1")[0], n), abs(x).astype("u1")),
)
def test_where_takes_python_ints_as_the_installed_numpy_does(function):
    assert_agree(nbx.jit(function), function, ROWS[1], -1)


def test_a_method_of_a_scalar_argument_takes_keywords():
    def function(a):
        return a.astype(dtype="f4").astype("f2", copy=False)

    assert_agree(nbx.jit(function), function, np.float64(1.1))


@pytest.mark.may_fall_back
@each(operator.add, operator.eq, np.maximum, lambda v, flag: np.where(flag, v, flag))
def test_an_int_beside_a_bool_need_not_fit_the_other_side(function):
    def program(x):
        return function(-1 if x[0] > 0 else abs(x).astype(np.uint8)[0], x[1] > 0)

    compiled = nbx.jit(program)
    assert [repr(compiled(x)) for x in ROWS] == [repr(program(x)) for x in ROWS]


@pytest.mark.may_fall_back
@pytest.mark.parametrize("other", [np.int8(100), np.int32(3), np.uint64(3)], ids=repr)
@each(operator.mul, operator.truediv, np.maximum, np.hypot, lambda v, k: np.clip(k, 0, v))
def test_an_int_that_may_be_a_float_takes_the_dtype_beside_it(function, other):
    def program(x):
        return function(2 if x[0] > 0 else 2.5, other), function(max(x[1], 0), other)

    compiled = nbx.jit(program)
    for x in ROWS:
        for got, expected in zip(compiled(x), program(x), strict=True):
            assert type(got) is type(expected)
            assert got == pytest.approx(expected, rel=1e-15)


@pytest.mark.may_fall_back
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@each(
    lambda x, half: (x**0.5, np.float_power(x, 0.5), x ** np.full(3, 0.5, x.dtype)),
    lambda x, half: (np.power(x, 0.5), np.power(x, half[0]), np.power(x[1], 0.5)),
    lambda x, half: [(v**0.5, v ** half[0], math.pow(v, 0.5)) for v in x],
    lambda x, half: (x**half, x ** np.broadcast_to(half, 3), x ** np.array([0.5], x.dtype)),
    lambda x, half: x[0].item() ** 0.5,
    lambda x, half: x ** half.item(),
)
def test_a_power_of_a_half_is_a_root_just_where_it_is_for_numpy(function, dtype):
    args = np.array([-0.0, -np.inf, 4], dtype), np.array([0.5], dtype)
    assert repr(nbx.jit(function)(*args)) == repr(function(*args))
