"""Every entry of the registry against NumPy, with the cases in tests/cases."""

import copy
import functools
import re

import numpy as np
import optree
import pytest

import nbx
from nbx.tracing import convert, dispatch
from tests.cases import CASES, arguments
from tests.support import DTYPES, check, check_mapped, slow_for
from tools import list_functions

pytestmark = pytest.mark.filterwarnings("ignore")

# The data are of order 1, and most functions sum a few terms that may cancel.
TOLERANCE = {"scale": 1}

# In tests/library/scipy.
TESTED_APART = tuple(
    f"scipy.{x}" for x in "integrate linalg ndimage signal sparse spatial stats".split()
)


def name(key):
    return dispatch.name_of(key) if hasattr(key, "__name__") else str(key)


def cases(later_marks=()):
    found = [
        pytest.param(key, case, id=f"{name(key)}-{n}", marks=later_marks if n else ())
        for key, each in CASES.items()
        for n, case in enumerate(each)
    ]
    return pytest.mark.parametrize(("key", "case"), found)


every_case = cases()


def batch(case, rng):
    return [np.stack(each) for each in zip(*(arguments(case, rng) for _ in range(3)), strict=True)]


def test_every_entry_has_a_case():
    missing = {*dispatch.FUNCTIONS, *dispatch.BUILTINS} - CASES.keys()
    missing = {key for key in missing if not name(key).startswith(TESTED_APART)}
    assert not sorted(map(name, missing)), "add a line for each to a module in tests/cases"


def test_the_manual_lists_the_registry():
    assert list_functions.PAGE.read_text("utf-8") == list_functions.page(), (
        "run python -m tools.list_functions"
    )


@every_case
def test_plain(rng, monkeypatch, key, case):
    table = dispatch.BUILTINS if key in dispatch.BUILTINS else dispatch.FUNCTIONS
    entry, calls = table[key], []
    spy = functools.wraps(entry, updated=())(lambda *a, **k: calls.append(a) or entry(*a, **k))
    monkeypatch.setitem(table, key, spy)
    check(case, *arguments(case, rng), target="cpu", **TOLERANCE)
    assert calls, "the case does not reach its entry"


@cases(later_marks=pytest.mark.slow)
def test_mapped(rng, key, case):
    check_mapped(case, *batch(case, rng), target="cpu", **TOLERANCE)


@pytest.mark.slow
@every_case
def test_on_gpus(gpu, rng, key, case):
    check(case, *arguments(case, rng), target=gpu, **TOLERANCE)
    check_mapped(case, *batch(case, rng), target=gpu, **TOLERANCE)


def described(leaves, args, shares):
    """Each result's shape and dtype, and the arguments of which it is a view."""
    return [(x.shape, x.dtype, [x.size > 0 and shares(x, a) for a in args]) for x in leaves]


class Traced(BaseException):
    """Ends a trace early, as nothing need be compiled, and carries its tracers out."""


def assert_described_alike(case, args):
    def traced(*args):
        raise Traced([convert.asarray(x) for x in optree.tree_leaves(case(*args))], args)

    with pytest.raises(Traced) as caught:
        nbx.jit(traced)(*args)
    got = described(*caught.value.args, lambda x, y: x.storage is y.storage)
    leaves = map(np.asarray, optree.tree_leaves(case(*args)))
    assert got == described(leaves, args, np.shares_memory), args


@every_case
def test_results_are_views_where_numpys_are(rng, key, case):
    assert_described_alike(case, arguments(case, rng))


# By the character of a dtype, what NumPy takes and nbx refuses with an error.
REFUSED = {
    **dict.fromkeys("FD", "histogram|interp|math.isclose|ndtr|xlog"),
    "L": "__call__",
}


def retyped(key, case, rng, dtype):
    """The case's float64 arguments in another dtype, or None if that is refused."""
    given = arguments(case, rng)
    if all(x.dtype != float for x in given) or re.search(REFUSED.get(dtype.char, "^$"), name(key)):
        return None
    scaled = {"i": lambda x: 3 * x, "u": lambda x: abs(3 * x)}.get(dtype.kind, np.copy)
    args = [np.asarray(scaled(x)).astype(dtype) if x.dtype == float else x for x in given]
    return args if works(case, *(x.copy() for x in args)) else None


def works(function, *args):
    try:
        function(*args)
    except (TypeError, ValueError, IndexError, ArithmeticError):
        return False
    return True


@pytest.mark.slow
@every_case
def test_dtypes_of_results(rng, key, case):
    for args in filter(None, (retyped(key, case, rng, dtype) for dtype in DTYPES)):
        assert_described_alike(case, args)


@pytest.mark.slow
@every_case
def test_values_in_other_dtypes(rng, key, case):
    for args in filter(None, (retyped(key, case, rng, np.dtype(char)) for char in "hfD")):
        check(case, *args, target="cpu", **TOLERANCE)


@pytest.mark.slow
@every_case
def test_operands_that_are_constants_or_python_numbers(rng, key, case):
    """Known data takes other paths through a composition, and so do scalar arguments."""
    args = [x if x.ndim else x.item() for x in arguments(case, rng)]
    if any(type(x) is not np.ndarray for x in args) and works(case, *copy.deepcopy(args)):
        check(case, *args, target="cpu", **TOLERANCE)
    args = arguments(case, rng)
    for n in range(len(args) * (len(args) > 1)):
        data = args[n].tolist(), args[n].dtype

        def with_constant(*given, n=n, data=data, shape=args[n].shape):
            given = [*given[:n], np.array(*data).reshape(shape), *given[n + 1 :]]
            return case(*given), given[n]

        check(with_constant, *args, target="cpu", **TOLERANCE)


def uses(ufunc):
    """A function of two arrays for each way to call a ufunc."""
    yield lambda x, y: ufunc(*(x, y)[: ufunc.nin])
    yield lambda x, y: ufunc.at(x := x.copy(), [2, 0, 2], *[y][: ufunc.nin - 1]) or x
    yield lambda x, y: ufunc.outer(x, y[0])
    if ufunc is np.ldexp:  # Its operands differ in kind, so nbx does not fold with it.
        return
    yield lambda x, y: ufunc.reduce(x)
    yield lambda x, y: ufunc.accumulate(x, 1)
    yield lambda x, y: ufunc.reduceat(x, [0, 2])


def with_methods(rng, ufunc, count=None):
    """The uses of a ufunc, each in the first dtype that NumPy allows, and a batch of operands."""
    low, high = (1.1, 1.9) if ufunc is np.arccosh else (0.1, 0.9)
    floats, ints = rng.uniform(low, high, (2, 2, 3, 3)), rng.integers(0, 4, (2, 2, 3, 3), "i4")
    candidates = [floats, (floats[0], ints[1]), ints, ints > 1]
    chosen = []
    for use in uses(ufunc):
        allowed = [n for n, (x, y) in enumerate(candidates) if works(use, x[0], y[0])]
        chosen += [(use, n) for n in allowed[:1]]

    def all_uses(*candidates):
        return [use(*candidates[n]) for use, n in chosen[:count]]

    assert chosen
    return all_uses, *map(tuple, candidates)


every_ufunc = pytest.mark.parametrize(
    "ufunc", slow_for(list_functions.UFUNCS, [np.gcd, np.lcm]), ids=name
)


@every_ufunc
def test_ufunc_and_its_methods(rng, ufunc):
    function, *batches = with_methods(rng, ufunc)
    check(function, *((x[0], y[0]) for x, y in batches), target="cpu", **TOLERANCE)
    check_mapped(*with_methods(rng, ufunc, count=1), target="cpu")


@pytest.mark.slow
@every_ufunc
def test_mapped_methods_of_ufuncs(target, rng, ufunc):
    check_mapped(*with_methods(rng, ufunc), target=target, **TOLERANCE)


def test_unwrap_refuses_an_integer_period_for_unsigned_data():
    with pytest.raises(OverflowError):
        nbx.jit(lambda x: np.unwrap(x, period=8))(np.arange(4, dtype=np.uint8))
