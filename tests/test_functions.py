"""Every entry of the registry against NumPy, with the cases in tests/cases."""

import functools
import warnings

import numpy as np
import optree
import pytest

import nbx
from nbx.errors import NbxError
from nbx.tracing import convert, dispatch
from nbx.tracing.functions import special  # noqa: F401
from tests.cases import CASES, arguments
from tests.support import DTYPES, check, check_mapped

# The data are of order 1, and most functions sum a few terms that may cancel.
TOLERANCE = {"ulps": 16, "scale": 1}


def name(key):
    return dispatch.name_of(key) if hasattr(key, "__name__") else str(key)


every_case = pytest.mark.parametrize(
    ("key", "case"),
    [
        pytest.param(key, case, id=f"{name(key)}-{n}")
        for key, each in CASES.items()
        for n, case in enumerate(each)
    ],
)


def batch(case, rng):
    return [np.stack(each) for each in zip(*(arguments(case, rng) for _ in range(3)), strict=True)]


@pytest.fixture(autouse=True)
def _quiet():
    with warnings.catch_warnings(action="ignore"):
        yield


@every_case
def test_plain(rng, monkeypatch, key, case):
    table = dispatch.BUILTINS if key in dispatch.BUILTINS else dispatch.FUNCTIONS
    entry, calls = table[key], []
    spy = functools.wraps(entry, updated=())(lambda *a, **k: calls.append(a) or entry(*a, **k))
    monkeypatch.setitem(table, key, spy)
    check(case, *arguments(case, rng), target="cpu", **TOLERANCE)
    assert calls, "the case does not reach its entry"


@every_case
def test_mapped(rng, key, case):
    check_mapped(case, *batch(case, rng), target="cpu", **TOLERANCE)


@pytest.mark.slow
@every_case
def test_on_gpus(gpu, rng, key, case):
    check(case, *arguments(case, rng), target=gpu, **TOLERANCE)
    check_mapped(case, *batch(case, rng), target=gpu, **TOLERANCE)


def described(case, args, array, shares):
    """Each result's shape and dtype, and the arguments of which it is a view."""
    leaves = [array(x) for x in optree.tree_leaves(case(*args))]
    return [(x.shape, x.dtype, [x.size > 0 and shares(x, a) for a in args]) for x in leaves]


def assert_described_alike(case, args):
    def traced(*args):
        got.extend(described(case, args, convert.asarray, lambda x, y: x.storage is y.storage))

    got = []
    nbx.jit(traced).lower(*args)
    assert got == described(case, args, np.asarray, np.shares_memory)


@every_case
def test_results_are_views_where_numpys_are(rng, key, case):
    assert_described_alike(case, arguments(case, rng))


def retyped(case, rng, dtype):
    """The case's float64 arguments in another dtype, or None if NumPy refuses those."""
    given = arguments(case, rng)
    scale = 3 if dtype.kind in "iu" else 1
    args = [np.asarray(x * scale).astype(dtype) if x.dtype == float else x for x in given]
    try:
        case(*(x.copy() for x in args))
    except (TypeError, ValueError, IndexError, ArithmeticError):
        return None
    return args if any(x.dtype == float for x in given) else None


@pytest.mark.slow
@every_case
def test_dtypes_of_results(rng, key, case):
    for dtype in DTYPES:
        if args := retyped(case, rng, dtype):
            try:
                assert_described_alike(case, args)
            except (AssertionError, NbxError) as error:
                pytest.fail(f"with {dtype}: {error}")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["i2", "f4", "c16"])
@every_case
def test_values_in_other_dtypes(rng, key, case, dtype):
    if args := retyped(case, rng, np.dtype(dtype)):
        check(case, *args, target="cpu", **TOLERANCE)
