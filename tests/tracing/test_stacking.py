"""Scalars whose type the data decides keep it in stacks, lists and results."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbx
from tests import plain
from tests.programs.random_loops import exactly
from tests.support import each

ROWS = [[1.0, 2, 3], [-1.0, -2, -3], [0.5, -1, 0.25], [-2.0, 3, 1], [1.0, 2, 3]]


def compare(function, inputs, target="cpu"):
    """`function` also takes nbx, or the same functions in plain Python."""
    compiled = nbx.jit(lambda x: function(x, nbx), target=target)
    for x in inputs:
        assert exactly(compiled(x.copy())) == exactly(function(x.copy(), plain)), x
    return compiled


def rows(dtype=float, times=1):
    return [np.tile(row, times).astype(dtype) for row in ROWS]


def relu(v):
    return max(v, 0)


def tenth(v):
    if v > 0:
        return v
    return 0.1


def count_or_half(v):
    return int(v) if v > 0 else 0.5


def root(v):
    return float(v) if v > 0 else 0 if v < -1.5 else complex(0, v)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (relu, "f8"),
        (relu, "f4"),
        (relu, "i1"),
        (tenth, "f4"),
        (tenth, "i4"),
        (count_or_half, "f8"),
        (root, "f8"),
        (lambda v: v > 1 or 5, "f8"),
        (lambda v: sorted([v, 0])[1], "f4"),
    ],
)
def test_a_stack_has_the_dtype_of_its_elements(function, dtype):
    compiled = compare(lambda x, lax: lax.vmap(function)(x), rows(dtype) * 2)
    assert compiled._history.traces <= 4


def test_the_function_goes_on_with_that_dtype(target):
    def function(x, lax):
        y = lax.vmap(relu)(x)
        y[0] = 2.5
        return y, np.zeros_like(lax.vmap(relu)(-x))

    compare(function, rows()[:3], target)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@each(
    lambda x, lax: lax.vmap(lax.vmap(relu))(x),
    lambda x, lax: lax.vmap(lambda row: lax.vmap(relu)(row).sum())(x),
    lambda x, lax: lax.vmap(lambda row: lax.vmap(relu)(row) * np.arange(3.0))(x),
)
def test_rows_of_different_dtypes_stay_compiled(function, dtype):
    x = np.array(ROWS, dtype)
    compare(function, [x, -abs(x), abs(x)])


def test_steps_of_different_dtypes_stay_compiled():
    def function(x, lax):
        out, total = np.zeros((300, 3)), np.zeros(3)
        for i in range(300):
            out[i] = lax.vmap(relu)(x - i)
            total += np.bincount(np.arange(3)[x > i], x[x > i], 3)
        return out, total

    compare(function, rows()[:2])


@pytest.mark.may_fall_back
@each(
    lambda x, lax: lax.vmap(lambda row: np.full_like(lax.vmap(relu)(row), 1.5))(x),
    lambda x, lax: lax.vmap(lambda v: max(v, 2**60 + 1))(x[0]),
    lambda x, lax: x[0][lax.vmap(relu)(-abs(x[0]))],
    lambda x, lax: np.ones(2) * root(x[0, 0]),
    lambda x, lax: np.sqrt(root(x[0, 0])),
)
def test_where_no_guess_would_do(function):
    compare(function, [np.array(ROWS)])


@pytest.mark.may_fall_back
def test_a_guess_that_cannot_be_traced_is_forgotten():
    def halved(x):
        y = nbx.vmap(relu)(x)
        y *= 0.5
        return y

    compiled = nbx.jit(halved)
    with pytest.raises(TypeError):
        compiled(-np.ones(2))
    assert compiled(np.ones(2)).tolist() == [0.5, 0.5]
    assert not compiled._history.fallbacks


def test_effects_happen_once_whatever_is_guessed(capsys):
    def function(x):
        print(x[0])
        print(nbx.vmap(relu)(x))

    nbx.jit(function)(-np.ones(2))
    assert capsys.readouterr().out == "-1.0\n[0 0]\n"


def test_where_dtypes_are_fixed_a_python_number_takes_its_neighbours():
    da = pytest.importorskip("dask.array")
    mapped = nbx.vmap(relu)
    for x in rows("f4")[1:3]:
        assert mapped(da.from_array(x, 3)).compute().dtype == np.float32
        assert mapped(x).dtype == plain.vmap(relu)(x).dtype
        assert nbx.fori_loop(0, 3, lambda i, y: mapped(y), x).dtype == np.float32
        np.testing.assert_array_equal(nbx.grad(lambda y: mapped(y).sum())(x), x > 0)


@each(
    lambda x, _: np.vectorize(relu)(x * 1.5),
    lambda x, _: np.vectorize(relu, cache=True)(x * 1.5),
    lambda x, _: np.vectorize(relu, [float])(x),
    lambda x, _: np.vectorize(lambda v: (tenth(v), v))(x.astype("f4")),
    lambda x, _: np.vectorize(relu, signature="()->()")(x * 1.5),
    lambda x, _: np.apply_along_axis(lambda row: relu(row[0]), 0, np.outer(x, x).reshape(1, 3, 3)),
    lambda x, _: np.bincount(np.arange(3)[x > 0], x[x > 0], 3),
    lambda x, _: np.bincount(np.arange(3)[x > 0], x[x > 0]),
    lambda x, _: np.ones((2, 3), "f4").T * max(x[0], 0.1),
    lambda x, lax: lax.vmap(lambda v: max(v, 0.1) * np.float32(3))(x),
)
def test_numpys_own_rules_for_a_dtype(function):
    compare(function, rows())


def test_a_truncation_that_cannot_be_compiled_is_an_error():
    slope = nbx.grad(lambda x: np.vectorize(relu)(x).sum())
    assert slope(np.array([1.0, -1])).tolist() == [1, 0]
    with pytest.raises(TypeError, match="truncate"):
        slope(np.array([-1.0, 1]))


@each(
    lambda x: nbx.cond(x[0] > 0, lambda: x[0], lambda: 0.0),
    lambda x: nbx.cond(float(x[0]) > 0, lambda: (1, 0.5), lambda: (x[0], 2)),
    lambda x: nbx.switch(int(x[0] > 0), [lambda: 0, lambda: x[0], lambda: 1.5]),
    lambda x: nbx.fori_loop(0, int(x[0]), lambda i, total: total + x[1], 0),
    lambda x: nbx.while_loop(lambda total: total < x[0], lambda total: total + 1 + x[0], 0),
    lambda x: nbx.scan(lambda carry, v: (carry, relu(v)), 0, x),
)
def test_jaxs_functions_promote_alike_inside_and_outside_jit(function):
    compare(lambda x, _: function(x), rows("f4")[:2])


def test_a_known_predicate_can_end_a_recursion(capsys):
    def factorial(n):
        return nbx.cond(n == 0, lambda: 1, lambda: print(n) or n * factorial(n - 1))

    assert nbx.jit(lambda x: x * factorial(3))(np.ones(1)) == 6
    assert capsys.readouterr().out == "3\n2\n1\n"


def test_a_scalar_that_is_complex_on_some_paths():
    def function(x, _):
        total = 0
        for v in np.tile(x, 100):
            if v < 0:
                total += complex(0, v)
            elif v < 1:
                total += float(v)
        z = root(x[0])
        return total, total * 2, total / 2, z, z**2, abs(z), f"{z}"

    compare(function, [*rows(), np.array([0.5, 1, 2])])


@each(
    lambda x, _: (1j * x[0], 1j * x[0] * np.ones(2, "c8"), x[0] * 1j, complex(x[0], 1) / x[1]),
    lambda x, _: ((z := root(x[0])).real, z.imag, z.conjugate()),
    lambda x, _: [tenth(v) for v in np.tile(x, 100)][int(x[0])],
    lambda x, lax: lax.vmap(relu)(x.astype("f4")).nbytes,
    lambda x, lax: np.result_type(lax.vmap(relu)(x)).name,
)
def test_other_ways_to_see_a_type(function):
    compare(function, rows()[:4])


def test_the_scalars_that_a_loop_appends():
    def function(x, _):
        items = []
        for v in x:
            items.append(tenth(v))
        return items, items[1] * np.float32(3), np.array(items), [relu(v) for v in abs(x) - 1]

    compiled = compare(function, rows(times=100))
    assert len(compiled.lower(rows(times=100)[0]).as_text("graph").splitlines()) < 150


def roundings(v):
    return [round(float(v), n) for n in (-30, -3, -1, 0, 1, 2, 3, 9, 17, 22, 30)]


ROUNDED = nbx.vmap(roundings)
NEAR_TIES = st.builds(lambda n, e: float(f"{n}5e{e}"), st.integers(-999, 999), st.integers(-23, 3))


@settings(max_examples=30)
@given(st.lists(NEAR_TIES | st.floats(-1e300, 1e300), min_size=32, max_size=32))
def test_a_python_float_rounds_as_pythons_does(numbers):
    x = np.array([*numbers, 2.675, np.inf, np.nan, -0.0])
    assert repr([y.tolist() for y in ROUNDED(x)]) == repr(
        np.array([roundings(v) for v in x]).T.tolist()
    )


def test_what_is_sometimes_a_python_float_rounds_as_that():
    compare(lambda x, _: (round(max(x[0], 2.675), 2), round(count_or_half(x[0]), 1)), rows()[:2])


@each(
    lambda x: x[0] / x[1],
    lambda x: np.divide(x[0], x[1]),
    lambda x: 1 // x.astype(int)[1],
    lambda x: x.astype("f4")[0] / x.astype(int)[1],
    lambda x: x[0] / x[1:],
)
def test_an_error_that_is_asked_for_has_numpys_words(function):
    messages = []
    for run in (function, nbx.jit(function)):
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError) as caught:
            run(np.array([1.0, 0]))
        messages.append(str(caught.value).splitlines()[0])
    assert messages[0] == messages[1]


def test_a_clock_is_read_between_the_work_before_it_and_after():
    def function(x):
        start = time.perf_counter()
        y = np.sin(x)
        middle = time.perf_counter()
        z = np.sort(x)
        return y + z, middle - start, time.perf_counter() - middle

    x = np.random.default_rng(0).random(1 << 20)
    _, first, second = nbx.jit(function)(x)
    assert min(first, second) > 1e-4  # No core does either at ten elements a nanosecond.


@pytest.mark.may_fall_back
def test_views_of_what_a_mask_picks_share_memory():
    def function(a):
        y = a[a[:, 0] > 0]
        return y, y.T, y[:, 1]

    y, *views = nbx.jit(function)(np.array(ROWS))
    assert all(np.shares_memory(y, view) for view in views)
