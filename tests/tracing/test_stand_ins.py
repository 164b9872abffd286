"""A function cannot tell a stand-in from the real value, nor catch an error that is nbx's alone."""

import contextlib
import math
import operator
import sys
from collections.abc import Generator, Sized

import numpy as np
import pytest
from scipy import sparse

import nbx
from tests.programs.random_loops import exactly

ROWS = [1.0, 2, 4], [-1.0, 0.5, 2], [2.0, -3, 0], [-2.0, -1, -4]


def outcome(function, row):
    """An error counts by the class of Python's that it has."""
    try:
        with np.errstate(all="ignore"):
            return exactly([function(x := np.array(row)), x])
    except Exception as error:
        return next(
            cls
            for cls in type(error).__mro__
            if cls.__module__ == "builtins" or cls is np.linalg.LinAlgError
        )


def compare(function):
    compiled = nbx.jit(function)
    for row in ROWS:
        assert outcome(compiled, row) == outcome(function, row)


def catching(kind, function):
    def careful(x):
        try:
            return function(x)
        except kind:
            return "caught"

    return careful


def floored(x):
    return max(x[0], 0)


def single(x):
    return x.astype("f4")


COMPILED = {
    "private attributes": lambda x: [getattr(x, name, 0) for name in ("value", "kind", "form")],
    "mask of a selection": lambda x: getattr(x[x > 0], "mask", None),
    "rank of a float": lambda x: (getattr(float(x[0]), "ndim", -1), getattr(x[0], "ndim", -1)),
    "dir": lambda x: ("value" in dir(x), "sum" in dir(x)),
    "method of a float": catching(AttributeError, lambda x: float(x[0]).sum()),
    "item of a float": catching(TypeError, lambda x: float(x[0])[None]),
    "getitem of a float": catching(TypeError, lambda x: operator.getitem(float(x[0]), None)),
    "member of a scalar": catching(TypeError, lambda x: 1.0 in x[0]),
    "length of a scalar": catching(TypeError, lambda x: len(x[0])),
    "float of an array": catching(TypeError, float),
    "pole of pow": catching(ValueError, lambda x: math.pow(x[2], -1)),
    "log to base one": catching(ZeroDivisionError, lambda x: round(math.log(4, abs(x[0])))),
    "type of a clamp": lambda x: (isinstance(floored(x), int), type(floored(x)).__name__),
    "clamp among floats": lambda x: (x * floored(x), np.where(x > 0, x, floored(x))),
    "clamp that stays whole": lambda x: (np.floor(floored(x)), np.sum(floored(x)), floored(x).imag),
    "clamp of singles": lambda x: single(x) * floored(single(x)),
    "root of a clamp": lambda x: np.sqrt(floored(x * abs(x))),
    "sum of nothing": lambda x: (sum(x[x > 0]), sum(single(x)[x > 0]), sum(x[x > 0], 0.5)),
    "fromiter": lambda x: (np.fromiter((v * v for v in x), "f4", 2), np.fromiter(x, int)),
    "integer quantile": lambda x: np.quantile(1 / x, [0, 1]),
    "roll by NaN": lambda x: np.roll(x, x[2] / x[2]),
    "no limits": lambda x: np.clip(x[0, ...], None, None),
}

LEFT_TO_PYTHON = {
    "order of complex numbers": catching(TypeError, lambda x: complex(x[0], 1) < 1),
    "object dtype": catching(TypeError, lambda x: x.astype(object).sum()),
    "long product": catching(ArithmeticError, lambda x: int(x[0]) * 2**62 * 4),
    "long conversion": catching(OverflowError, lambda x: int(x[0] * 1e19)),
    "short slice": catching(IndexError, lambda x: x[int(x[0]) + 1 : int(x[0]) + 3].sum()),
    "clamp as an index": catching(IndexError, lambda x: x[floored(x)]),
    "bool as an index": lambda x: [1, 2, 3][x[0] > 0],
    "negative power": lambda x: int(x[0]) ** int(x[1]),
    "complex power": lambda x: round(abs(float(x[0]) ** 0.5), 9),
    "length of one": lambda x: x[x > 0] + x[x > 1],
    "attribute of a clamp": lambda x: floored(x).dtype,
    "method of an int": lambda x: int(x[0]).bit_length(),
    "buffer": lambda x: bytes(x.data),
    "append": lambda x: np.append([1, 2], floored(x)),
    "sort": lambda x: np.sort([floored(x), 0]),
    "squeeze": lambda x: np.squeeze(floored(x)),
    "result_type": lambda x: np.result_type(floored(x), np.float32).name,
    "singles by a double": lambda x: single(x) * max(x[0], 0.0),
    "selection by a double": lambda x: single(x)[x > -3] * max(x[0], 0.0),
    "bytes that wrap": lambda x: np.uint8([250]) + min(x.argmax() + 7, 8),
    "array of a single": lambda x: np.full(2, max(single(x)[0], 0.0)),
    "order of a product": lambda x: np.einsum("i,j,jk->ki", x, x + 1, np.tri(3)).ravel("K"),
}


@pytest.mark.parametrize("name", COMPILED)
def test_compiled(name):
    compare(COMPILED[name])


@pytest.mark.may_fall_back
@pytest.mark.parametrize("name", LEFT_TO_PYTHON)
def test_left_to_python(name):
    compare(LEFT_TO_PYTHON[name])


@pytest.mark.may_fall_back
def test_a_manager_cannot_suppress_a_limit():
    def function(x):
        with contextlib.suppress(OverflowError):
            return int(x[0]) * 2**62 * 4

    compare(function)


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "look", [lambda e: type(e).__name__, lambda e: e.args, lambda e: sys.exc_info()[0].__name__]
)
def test_a_caught_error_is_numpys(look):
    def function(x):
        try:
            return x[int(x[0]) * 2]
        except IndexError as error:
            return look(error)

    compare(function)


@pytest.mark.may_fall_back
def test_a_library_that_refuses_a_stand_in():
    def function(x):
        for item in np.nditer(x, op_flags=["readwrite"]):
            item[...] = 2 * item

    compare(function)


def either_order(x):
    table = np.outer(x, x + 1)
    return table.T if x[0] > 0 else table * 1


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "flat", [np.ravel, lambda a: a.reshape(-1), lambda a: np.asarray(a, order="C")[0]]
)
def test_a_write_through_what_is_a_view_for_some_data(flat):
    def function(x):
        flat(table := either_order(x))[1] = 50
        return table

    compare(function)


@pytest.mark.may_fall_back
def test_an_order_that_nbx_cannot_be_sure_of():
    compare(lambda x: either_order(x).flatten("A"))
    compare(lambda x: either_order(x).flags.c_contiguous)


def test_an_order_that_nothing_relies_on():
    compare(lambda x: either_order(x).ravel() * 2)


def test_a_least_squares_fit_to_infinity_raises():
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        nbx.jit(np.linalg.lstsq)(np.diag([1, np.inf]), np.ones(2))


class Model:
    def step(self):
        pass


def grown(x):
    found = []
    for v in x:
        found.append(v)
    return found


MADE = {
    "array": lambda x: x * 2,
    "number": lambda x: float(x[0]),
    "selection": lambda x: x[x > 0],
    "list": grown,
    "text": lambda x: f"{x[0]}",
    "generator": lambda x: np.random.default_rng(int(abs(x[0]))),
    "flat": lambda x: x.flat,
    "flags": lambda x: x.flags,
    "range": lambda x: range(int(x[2])),
    "zip": lambda x: zip(x, x, strict=True),
    "iterator": iter,
    "comprehension": lambda x: (v for v in x),
    "method": lambda x: x.sum,
    "own method": lambda x: Model().step,
    "alias": lambda x: list[int],
    "sparse": lambda x: sparse.csr_array(np.eye(2)) * x[0],
}
LOOKS = (
    lambda v: (type(v).__name__, v.__class__.__name__),
    lambda v: (isinstance(v, Generator), isinstance(v, Sized)),
    lambda v: (hasattr(v, "__name__"), hasattr(v, "__dict__"), getattr(v, "__name__", "")),
    lambda v: len(v.__doc__ or ""),
    lambda v: (len(dir(v)), operator.length_hint(v)),
    lambda v: setattr(v, "extra", 1),
    lambda v: hash(v) * 0,
    lambda v: 1 if v else 0,
    lambda v: iter(v) is v,
    lambda v: np.asarray(v).ndim,
)


@pytest.mark.may_fall_back
@pytest.mark.parametrize("name", MADE)
def test_a_look_into_a_stand_in(name):
    for look in LOOKS:
        function = lambda x: look(MADE[name](x))  # noqa: B023, E731
        assert outcome(nbx.jit(function), ROWS[0]) == outcome(function, ROWS[0])


@pytest.mark.may_fall_back
def test_flat_compares_as_an_array():
    compare(lambda x: x.flat == 2)


@pytest.mark.may_fall_back
def test_text_of_a_list_has_what_the_call_has_appended(capsys):
    def run(transform):
        model = Model()
        model.history = []

        @transform
        def step(x):
            model.history.append(x[0])
            print(model.history)
            return f"{model.history}"

        return [step(np.array(row)) for row in ROWS[:3]], capsys.readouterr().out

    assert run(nbx.jit) == run(lambda f: f)


def test_an_attribute_of_a_method_is_current(monkeypatch):
    model = Model()
    scaled = nbx.jit(lambda x: x * getattr(model.step, "weight", 1))
    assert scaled(2.0) == 2
    monkeypatch.setattr(Model.step, "weight", 3, raising=False)
    assert scaled(2.0) == 6
