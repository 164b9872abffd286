"""What nbx lacks, plain Python answers."""

import copy
import enum
import itertools
import math
import struct
import sys
import types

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


def list_of_a_class(x):
    class Made:
        items = (x[0], [x[1]])

    return Made.items


def method_of_a_class(x):
    held = [x * 2]

    class Made:
        def get(self):
            return held

    return Made().get()


def list_of_a_module(x):
    module = types.ModuleType("made")
    vars(module)["items"] = [x[0]]
    return module.items


@each(list_of_a_class, method_of_a_class, list_of_a_module)
def test_what_a_namespace_of_the_call_holds_is_the_calls_own(function):
    compiled = nbx.jit(function)
    for x in (X, X + 1):
        assert_identical(compiled(x), function(x))


@each(
    lambda flat: (next(flat), next(flat)),
    lambda flat: (sum(flat), sum(flat)),
    lambda flat: list(zip(flat, flat, strict=False)),
    lambda flat: [(flat.index, flat.coords) for _ in flat],
    lambda flat: (flat.copy(), flat.base),
    lambda flat: isinstance(flat, np.flatiter),
)
def test_flat_is_an_iterator(function):
    assert_identical(nbx.jit(lambda x: function(x.flat))(X), function(X.flat))


def test_text_is_made_before_the_print_options_are_put_back():
    @nbx.jit
    def shown(x):
        with np.printoptions(precision=2):
            return str(x / 7)

    assert [shown(X), shown(X + 1)] == ["[0.43 0.14 0.29]", "[0.57 0.29 0.43]"]


def imported():
    from computed_settings import scale

    return scale


@each(imported, lambda: sys.modules["computed_settings"].scale)
def test_a_module_computes_its_attribute_for_each_read(function, monkeypatch):
    module, scales = types.ModuleType("computed_settings"), itertools.count()
    module.__getattr__ = lambda name: next(scales) if name == "scale" else getattr(object, name)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    compiled = nbx.jit(lambda x: x * function())
    assert [compiled(X)[1] for _ in range(4)] == [0, 1, 2, 3]


@each(vars, lambda run: vars(copy.copy(run)), lambda run: vars(copy.deepcopy(run)))
def test_an_object_is_read_whole_after_an_append_to_its_list(function):
    run = types.SimpleNamespace(history=[])

    @nbx.jit
    def step(x):
        run.history.append(x[0])
        return sum(function(run)["history"])

    assert [step(X) for _ in range(3)] == [3, 6, 9]


def test_an_enum_chooses_for_a_missing_value_on_each_call():
    settings = {}

    class Order(enum.Enum):
        FIRST, SECOND = 1, 2

        @classmethod
        def _missing_(cls, value):
            return cls(settings["default"])

    compiled = nbx.jit(lambda x: x * Order(None).value)
    for settings["default"] in (1, 2, 1):
        assert compiled(X)[1] == settings["default"]
