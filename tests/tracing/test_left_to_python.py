"""What nbx lacks, plain Python answers."""

import math
import struct

import numpy as np
import pytest
from scipy import interpolate, linalg, special

import nbx
from nbx.errors import NbxError
from tests.support import each

pytestmark = [pytest.mark.may_fall_back, pytest.mark.filterwarnings("ignore:the matrix subclass")]

X = np.array([3.0, 1, 2])
SPLINE = interpolate.CubicSpline([0, 1, 2, 4], [1, 0, 2, 5])


def tally(x):
    counts = [0, 0, 0, 0]
    for v in x:
        counts[int(v)] += 1
    return counts


def assert_identical(got, want):
    assert (type(got), repr(got)) == (type(want), repr(want))


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x: math.fsum(x), X),
        (lambda x: math.comb(5, int(x[0])) + math.factorial(int(x[2])), X),
        (lambda x: np.polynomial.Polynomial([1, 2])(x), X),
        (lambda x: SPLINE(x), X),
        (lambda x: linalg.toeplitz(x), X),
        (lambda x: special.logsumexp(x, b=x), X),
        (lambda x: x.view(np.float32), X),
        (lambda x: x[x > 1].tolist(), X),
        (tally, X),
        (lambda x: x[1] - x[0], np.array(["2020-01-01", "2020-03-01"], "M8[D]")),
        (lambda x: x * 2, np.ma.masked_less(X, 2)),
        (lambda x: x * x, np.ones((2, 2)).view(np.matrix)),
    ],
)
def test_the_answer_is_pythons_and_the_cause_is_told(function, argument):
    compiled = nbx.jit(function)
    for _ in range(4):
        assert_identical(compiled(argument), function(argument))
    assert "runs as plain Python, because" in str(compiled.explain(argument))
    with pytest.raises(NbxError):
        compiled.lower(argument)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x, x[: np.argmax(x)].ravel()),
        lambda x: (y := x[x[:, 0] > 0], y.ravel()),
        lambda x: (x, np.broadcast_to(x, (2, 3, 2)).view("i8")),
        lambda x: (x, np.lib.stride_tricks.sliding_window_view(x, 2, 0)[None][np.argmax(x) - 2]),
    ],
)
def test_a_view_with_no_known_place_still_shares_its_memory(function):
    def written(f):
        whole, view = f(np.array([[1.0, 2], [9, 4], [5, 6]]))
        whole += 1
        return view

    assert_identical(written(nbx.jit(function)), written(function))


def test_matrices_are_not_stacked():
    with pytest.raises(NbxError, match="third axis"):
        nbx.vmap(lambda row: row * row.T)(np.ones((5, 3)).view(np.matrix))


def test_a_map_is_a_loop():
    assert nbx.vmap(lambda v: math.factorial(int(v)))(X).tolist() == [6, 1, 2]


def test_effects_happen_once(capsys):
    seen, x = [], X.copy()

    def function(x):
        print("start")
        seen.append(x[0])
        x *= 2
        return math.fsum(x)

    assert nbx.jit(function)(x) == 12
    assert (seen, x.tolist(), capsys.readouterr().out) == ([3], [6, 2, 4], "start\n")


def test_a_derivative_has_no_plain_form():
    slope = nbx.grad(lambda x: linalg.toeplitz(x).sum())
    for _ in range(4):
        with pytest.raises(TypeError, match=r"cannot compile toeplitz(?s:.*)test_left_to_python"):
            slope(X)


def test_only_a_slice_that_passes_the_end_needs_python():
    compiled = nbx.jit(lambda x, i: x[i : i + 2] * 2)
    assert compiled(X, np.array(1)).tolist() == [2, 4] and not compiled._history.fallbacks
    assert compiled(X, np.array(2)).tolist() == [4]


def has_two_items(items):
    match items:
        case [_, _]:
            return True
    return False


@each(
    lambda steps: steps,
    lambda steps: f"{steps}",
    lambda steps: 1 if steps else 0,
    lambda steps: steps == range(2),
    lambda steps: {range(2): 1}.get(steps),
    lambda steps: (isinstance(steps, range), type(steps) is range),
    has_two_items,
)
def test_a_range_with_a_traced_bound_is_a_range(function):
    compiled = nbx.jit(lambda x: function(range(x.argmax())))
    for x in (X, np.sort(X), X):
        assert_identical(compiled(x), function(range(x.argmax())))


def test_struct_packs_traced_numbers():
    assert nbx.jit(lambda x: struct.pack("3d", *x))(X) == X.tobytes()


def class_with(x):
    class Made:
        value = x

    return Made


@each(class_with, lambda x: class_with(x)(), lambda x: type("Made", (), {"value": x}))
def test_each_call_makes_a_class_of_its_own(function):
    compiled = nbx.jit(lambda x: function(x * 2))
    for x, made in [(x, compiled(x)) for x in (X, X + 1)]:
        assert_identical(made.value, x * 2)
