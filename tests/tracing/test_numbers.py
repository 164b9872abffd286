"""Python's ints never wrap, and stores are checked as NumPy checks them."""

import itertools
import math
import operator

import numpy as np
import pytest

import nbx
from tests import plain
from tests.support import assert_same, check, check_mapped

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EDGES = [0, 1, -1, 2, -3, 62, 63, 64, 2**31, 3037000500, 2**53 + 1, 2**62, 2**63 - 1, -(2**63)]


def outcome(function, *args):
    """The result, or the built-in class of the error."""
    try:
        return function(*args)
    except (ArithmeticError, ValueError) as error:
        kinds = (OverflowError, ZeroDivisionError, ValueError)
        return next(kind for kind in kinds if isinstance(error, kind))


def in_64_bits(function, *args):
    found = outcome(function, *args)
    return OverflowError if type(found) is int and not -(2**63) <= found < 2**63 else found


@pytest.mark.parametrize(
    "function",
    [
        *map(vars(operator).get, "add sub mul floordiv mod lshift rshift pow and_".split()),
        lambda a, b: -a,
        lambda a, b: abs(a),
        lambda a, b: a**2,
        lambda a, b: a**3,
        lambda a, b: round(a, -1),
        lambda a, b: math.floor(a),
        lambda a, b: (a < float(b), float(a) == b, a >= 2.0**63, a < 2**70, float(a) < 2**53 + 1),
    ],
)
def test_ints_are_exact_or_overflow(function):
    compiled = nbx.jit(lambda k: function(int(k[0]), int(k[1])))
    for a, b in itertools.product(EDGES, EDGES):
        is_vast = function in (operator.lshift, operator.pow) and b > 64
        if not is_vast and not (function is operator.pow and b < 0):
            assert outcome(compiled, np.array([a, b])) == in_64_bits(function, a, b), (a, b)


def test_an_overflow_names_its_line(target):
    @nbx.jit(target=target)
    def function(k, m):
        return int(k[0]) * 6364136223846793005 % m

    assert function(np.array([1]), 1000) == 5
    with pytest.raises(OverflowError, match=r"(?s)64 bits.*6364136223846793005"):
        function(np.array([2]), 1000)


@pytest.mark.parametrize("big", [2**63, 2**70])
def test_a_long_int_beside_a_traced_one(big):
    k = np.array([3])
    check(lambda k, n: (int(k[0]) / n, float(k[0]) * n, int(k[0]) < n), k, big, target="cpu")
    check(lambda k: float(k[0]) * big < 3 * big + 1, k, target="cpu")
    check(lambda k: min(k[0], 2**64 - 1) + 1, k.astype(np.uint64), target="cpu")
    for function in (lambda k, n: int(k[0]) + n, lambda k, n: int(k[0]) + big):
        with pytest.raises(OverflowError, match="64 bits"):
            nbx.jit(function)(k, big)


@pytest.mark.parametrize("step", [lambda n: n * 3, lambda n: n + n, lambda n: n + 2**58])
def test_an_int_in_a_loop_overflows(step):
    def function(k, loop=nbx.fori_loop):
        return loop(0, k[0], lambda i, n: step(n), 1)

    assert nbx.jit(function)(np.array([30])) == function([30], plain.fori_loop)
    with pytest.raises(OverflowError):
        nbx.jit(function)(np.array([70]))


@pytest.mark.parametrize(
    "function",
    [
        lambda k: nbx.while_loop(lambda s: s[0] < 9, lambda s: (s[0] * 2, s[1] + 1), (k[0], 0))[1],
        lambda k: nbx.fori_loop(0, 99, lambda i, n: n + i * i if k[0] > i else n - 1, 0),
        lambda k: nbx.fori_loop(k[0], k[1], lambda i, total: total + k[0] * (i + 1), k[0]),
        lambda k: (len(k[k > 0]) - 1, int(k.argmax()) * 2, (int(k[0]) & 7) << 3, int(k[0]) % 5 + 1),
        lambda k: 100 // min(max(k[0], 1), 9) + 1,
    ],
)  # fmt: skip
def test_what_cannot_overflow_is_not_checked(function):
    assert not nbx.jit(function)._staged(np.arange(1, 3))._checks


@pytest.mark.parametrize(
    "function",
    [
        lambda u: min(u[0], 100) * 3,
        lambda u: -max(u[0], 100),
        lambda u: min(u[0], 300),
        lambda u: (min(max(u[0], 60), 100) + 200) // 2,
        lambda u: min(u[0], 100) * min(u[1], 120),
        lambda u: min(min(u[0], 100) * 3, 280) - 1,
        lambda u: int(min(u[0], 100) * 3) + 1,
        lambda u: np.float32(1) * (min(u[0], 100) * 3),
        lambda u: bool(min(u[0], 100) * 3 > 255),
        lambda u: float(min(u[0], 100) * 3 / 7),
        lambda u: np.arange(400)[min(u[0], 100) * 3],
    ],
)
def test_the_lesser_of_numpys_int_and_pythons_keeps_its_arithmetic(function):
    compiled = nbx.jit(function)
    for pair in itertools.product([50, 90, 150], repeat=2):
        u = np.array(pair, np.uint8)
        assert compiled(u) == function(u), pair


def test_such_an_int_widens_the_stack_that_it_is_in():
    u = np.array([50, 90, 150], np.uint8)
    check_mapped(lambda v: np.uint8(min(v, 100) * 2), u, target="cpu")
    check_mapped(lambda v: min(v, 100) * 3, u, target="cpu")


def store(key, wrap=lambda v: v):
    return lambda a, v: a.__setitem__(key, wrap(v))


STORES = [
    store(0),
    store(slice(None)),
    store([0]),
    store(0, np.array),
    store(slice(None), lambda v: [v, 1]),
    lambda a, v: a.__setitem__(a.argmin(), v),
    lambda a, v: a.__setitem__(a == 0, v),
    lambda a, v: a.fill(v),
    lambda a, v: a.put(0, v),
    lambda a, v: a.__setitem__(..., np.array([v, 1], a.dtype)),
    lambda a, v: a.__setitem__(..., a.max(initial=v)),
]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i8"])
@pytest.mark.parametrize("kind", [np.float64, np.int64, float, int])
def test_a_store_is_checked_where_numpy_checks_it(kind, dtype):
    values = [127, 128, -128, -129, 256, -1]
    values += [127.9, -128.9, -0.5, np.nan, np.inf, 2.0**63] * issubclass(kind, float)
    for number, write in enumerate(STORES):

        def function(a, v, write=write):
            write(a, kind(v[0]))
            return a.tolist()

        compiled = nbx.jit(function)
        for v in values:
            want, got = (
                outcome(f, np.zeros(2, dtype), np.array([v])) for f in (function, compiled)
            )
            # NumPy leaves open what an unchecked cast makes of a float that is out of range.
            is_open = kind is np.float64 and type(want) is list and int(want[0]) != np.trunc(v)
            assert got == want or (is_open and type(got) is list), (number, v)


def test_other_numbers_that_do_not_fit():
    a = np.zeros(2, np.int8)
    for function, value in [
        (store(0), np.int64(300)),
        (store(...), [1, 300]),
        (lambda a, v: store(...)(a, [v, 300]), 1),
        (lambda a, v: store(...)(a, (1, 300)), 1),
        (lambda a, v: np.pad(a, 1, constant_values=v), 300),
    ]:
        assert outcome(function, a.copy(), value) is OverflowError
        assert outcome(nbx.jit(function), a, value) is OverflowError
    assert_same(a, np.zeros(2, np.int8))
    check(lambda a, k: np.copyto(a, k[0]), a, np.array([300]), target="cpu")
