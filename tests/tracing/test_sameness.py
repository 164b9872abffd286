"""`is` on numbers, and the containers that take a NaN to be equal to itself."""

import operator
from types import SimpleNamespace

import numpy as np
import pytest

import nbx
from tests.support import each

pytestmark = pytest.mark.filterwarnings("ignore::nbx.errors.RetraceWarning")

DEFAULT, OTHER_NAN = 1e-3, float("nan")
NUMBERS = [1.0, np.nan, OTHER_NAN, DEFAULT, float("1e-3"), np.inf, 1.0, 0, 1]
ROWS = np.array([[1.0, 2, 3], [-1.0, 0.5, 2], [np.nan, -3, 0], [1.0, 2, 3]])


@each(
    lambda a, b: (a is np.nan, a is not np.inf, a is DEFAULT, a is True, a is None),
    lambda a, b: a is b,
    lambda a, b: operator.is_(a, np.nan),
    lambda a, b: (f"{a}".islower(), a is DEFAULT),
)
def test_arguments(function):
    compiled = nbx.jit(function)
    for a in NUMBERS:
        for b in (a, OTHER_NAN):
            assert compiled(a, b) == function(a, b), (a, b)


@pytest.mark.may_fall_back
@each(
    lambda a: a in (None, np.nan),
    lambda a: [1.0, np.nan].count(a),
    lambda a: [a] == [np.nan],
    lambda a: (0, a) != (0, np.nan),
    lambda a: {"a": a} == {"a": np.nan},
    lambda a: {np.nan: "missing"}.get(a, "ok"),
    lambda a: a in {np.nan: 1},
)
def test_containers(function):
    compiled = nbx.jit(function)
    assert [*map(compiled, NUMBERS)] == [*map(function, NUMBERS)]


@each(lambda o: o.v is np.nan, lambda o: o.items[0] is np.nan, lambda o: o.v is DEFAULT)
def test_a_place_that_is_given_an_equal_number(function):
    state = SimpleNamespace(items=[0])
    for order in (NUMBERS[1:], NUMBERS[2::-1], NUMBERS[3:]):
        compiled = nbx.jit(lambda: function(state))
        for state.v in order:
            state.items[0] = state.v
            assert compiled() == function(state)


def test_a_sentinel_is_replaced_once():
    state = SimpleNamespace(first=np.nan)

    @nbx.jit
    def function(x):
        if state.first is np.nan:
            state.first = x.sum()
        return state.first

    assert [*map(function, ROWS)] == [6] * 4


def least_negative(x):
    best = np.inf
    for v in x:
        if v < 0 and v < best:
            best = v
    return 0.0 if best is np.inf else best


def by_branch(x):
    found = float(x[0]) if x[1] < 1 else np.nan
    return found is np.nan, found in [np.nan], found in [found]


@pytest.mark.may_fall_back
@each(least_negative, by_branch, lambda x: x[0] in (x[0], np.nan))
def test_numbers_from_the_data(function):
    compiled = nbx.jit(function)
    assert [*map(compiled, ROWS)] == [*map(function, ROWS)]


@pytest.mark.may_fall_back
def test_the_items_of_a_list():
    compiled = nbx.jit(lambda items: [v for v in items if v is not np.nan])
    assert compiled([1.0, 3.0, 2.0]) == [1, 3, 2]
    assert compiled([1.0, np.nan, 2.0]) == [1, 2]


def test_numbers_that_differ_need_no_python():
    compiled = nbx.jit(lambda x: (least_negative(x), x[1] in [x[2], x[0]]))
    assert compiled(ROWS[1]) == (-1, False)


def last_negative(x, missing):
    found = missing
    for n in range(300):
        if x[n % 3] < 0:
            found = x[n % 3]
    return found


@each(
    last_negative,
    lambda x, missing: last_negative(x, np.nan),
    lambda x, missing: (np.nan if x[0] > 0 else 1.0, x)[0],
    lambda x, missing: missing if x[0] > 0 else x[1],
    lambda x, missing: [1.0, np.nan][int(x[1] > 1)],
)
def test_a_nan_that_passes_through_a_join_is_the_same_object(function):
    compiled = nbx.jit(function)
    for missing in (np.nan, OTHER_NAN, 2.0):
        for x in ROWS:
            got, want = compiled(x, missing), function(x, missing)
            assert got is want or got == want


@pytest.mark.may_fall_back
@each(
    lambda a, b: max(a, b),
    lambda a, b: min([b, a]),
    lambda a, b: (a, b)[max([0, 1], key=lambda n: (a, b)[n])],
    lambda a, b: sorted([b, a])[0],
    lambda a, b: ((items := [b, a]).sort(), items[0])[1],
)
def test_tuples_with_a_nan_are_ordered_by_the_next_item(function):
    def ordered(x):
        return function((np.nan if x[0] > 0 else 1.0, 1), (np.nan, 2))[1]

    assert [*map(nbx.jit(ordered), ROWS)] == [*map(ordered, ROWS)]


@pytest.mark.may_fall_back
def test_state_that_is_kept_by_the_id_of_an_array_is_found_again():
    weights, momenta = [np.zeros(2), np.zeros(2)], {}

    @nbx.jit
    def step(slope):
        for weight in weights:
            momentum = momenta.setdefault(id(weight), np.zeros(2))
            momentum += slope
            weight -= momentum

    for _ in range(3):
        step(np.ones(2))
    assert list(momenta) == [*map(id, weights)]
    assert np.array_equal(weights, np.full((2, 2), -6.0))


@pytest.mark.may_fall_back
@each(lambda x, items: x in items, lambda x, items: items.count(x))
def test_a_list_finds_an_array_by_identity(function):
    items = [np.ones(3)]
    assert nbx.jit(lambda x: function(x, items))(items[0]) == 1
