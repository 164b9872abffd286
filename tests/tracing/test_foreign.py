"""Objects with arithmetic of their own give their own answer, or an error that names them."""

import inspect

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import nbx
from nbx.errors import UnsupportedError
from nbx.tracing import foreign
from tests.support import assert_same

X = np.array([1.0, 2, 4])


class Decibels(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return 10 * np.log10(getattr(ufunc, method)(*(10 ** (np.asarray(x) / 10) for x in inputs)))


class Clock(np.ndarray):
    def __add__(self, other):
        return (np.asarray(self) + other) % 12


class Length:
    def __init__(self, magnitude, metres):
        self.magnitude, self.metres = magnitude, metres

    def __array__(self, dtype=None, copy=None):
        return self.magnitude

    def __add__(self, other):
        return Length(self.magnitude + other.magnitude * other.metres / self.metres, self.metres)


class Labelled(np.ndarray):
    def __array_finalize__(self, other):
        self.label = getattr(other, "label", None)


class Dataset:
    shape = X.shape

    def __array__(self, dtype=None, copy=None):
        return X

    def __getitem__(self, key):
        return X[key]


class Tensor(Dataset):
    __dlpack__, __dlpack_device__, __add__ = X.__dlpack__, X.__dlpack_device__, X.__add__


FOREIGN = [
    pd.Series(X),
    pd.DataFrame({"a": X}),
    xr.DataArray(X),
    X.view(Decibels),
    X.view(Clock),
    Length(X, 1000),
]
each_foreign = pytest.mark.parametrize("x", FOREIGN, ids=lambda x: type(x).__name__)


@each_foreign
def test_its_arithmetic_is_refused(x):
    uses = [
        lambda k, a: a.std(),
        lambda k, a: a - a.T,
        lambda k, a: a + a,
        lambda k, a: k * a,
        lambda k, a: np.exp(a),
        lambda k, a: np.sum(a),
        lambda k, a: np.block([k, a]),
        lambda k, a: a[0],
        lambda k, a: 1 in a,
        lambda k, a: float(a),
        lambda k, a: a,
        lambda k, a: nbx.grad(np.sum)(a),
        lambda k, a: nbx.fori_loop(0, 2, lambda i, b: b + 1, a),
    ]
    for use in uses:
        with pytest.raises(UnsupportedError, match=f"argument 1 is a {type(x).__name__}.*asarray"):
            nbx.jit(use)(X, x)


def test_the_error_names_the_argument_and_the_line():
    function = nbx.jit(lambda *, data: data["price"].std())
    assert_same(function(data={"price": X}), X.std())
    with pytest.raises(UnsupportedError, match=r"argument data\['price'\] is a Series") as caught:
        function(data={"price": pd.Series(X)})
    assert ".std()" in caught.value.location.source


def test_one_that_will_not_be_an_array_gives_its_own_answer():
    function, data = nbx.jit(lambda k, data: k * data.u.values), xr.Dataset({"u": ("t", X.copy())})
    for _ in range(3):
        assert_same(function(X, data), X * data.u.values)
        data["u"] = data.u + 1


@each_foreign
def test_a_captured_one_is_refused_beside_a_traced_array(x):
    with pytest.raises(UnsupportedError, match=f"an operand is a {type(x).__name__}"):
        nbx.jit(lambda k: k + x)(X)


@each_foreign
def test_it_can_be_converted(x):
    def function(a):
        return (
            np.asarray(a).std() + np.array(a, "f4"),
            isinstance(a, np.ndarray),
            type(a) is type(x),
        )

    assert_same(nbx.jit(function)(x), function(x))


@pytest.mark.parametrize("wrap", [pd.Series, xr.DataArray])
@pytest.mark.parametrize("function", sorted(foreign._CONVERTING, key=lambda f: f.__name__))
def test_functions_that_convert_it(function, wrap):
    def call(a):
        if function is np.einsum:
            return function("i,i", a, a)
        if function.__name__.endswith(("stack", "concatenate")):
            return function([a, a])
        if function in (np.tensordot, np.where, np.bincount):
            return function(a, a, {np.tensordot: 1, np.where: 0, np.bincount: 5}[function])
        parameters = inspect.signature(function).parameters.values()
        return function(*(a for p in parameters if p.default is p.empty))

    x = wrap(np.array([1, 2, 4]))
    assert not foreign.is_foreign(call(x))
    assert_same(nbx.jit(call)(x), call(x))


def test_indexing_and_kernels_convert_it():
    def function(a, k):
        out = np.zeros(len(a), a.dtype)
        out[:] = a
        return out[k]

    a, k = pd.Series(X), pd.Series([2, 0])
    assert_same(nbx.jit(function)(a, k), function(a, k))
    assert_same(nbx.associative_scan(np.add, a), X.cumsum())


def test_only_plain_numbers_are_mapped_over():
    assert_same(nbx.vmap(lambda v: v + 1)(pd.Series(X)), X + 1)
    assert nbx.scan(lambda total, v: (total + v, None), 0.0, pd.Series(X))[0] == 7
    for x in (xr.DataArray(X), pd.DataFrame({"a": X}), np.outer(X, X).view(Clock)):
        with pytest.raises(UnsupportedError, match="argument 0"):
            nbx.vmap(lambda v: v + 1)(x)
        with pytest.raises(UnsupportedError, match="argument xs"):
            nbx.scan(lambda total, v: (total, v), 0.0, x)


@pytest.mark.parametrize("x", [Dataset(), Tensor(), da.from_array(X, 2)])
def test_what_has_no_arithmetic_of_its_own_is_an_array(x):
    assert_same(nbx.jit(lambda a: (a + a).std())(x), (X + X).std())


class Stored:
    def __init__(self):
        self.values = X.copy()

    def __array__(self, dtype=None, copy=None):
        return self.values.copy()

    def __setitem__(self, key, value):
        self.values[key] = value


@pytest.mark.may_fall_back
@pytest.mark.parametrize("make", [Stored, lambda: da.from_array(X, 2)])
def test_a_write_reaches_an_argument_whose_data_is_loaded(make):
    @nbx.jit
    def store(a, value):
        a[0] = value

    store(X.copy(), 7.0)
    for value in (7.0, 8.0):
        store(x := make(), value)
        assert_same(np.asarray(x), np.array([value, 2, 4]))


@pytest.mark.may_fall_back
def test_a_polynomial_argument_can_be_called():
    compiled, p = nbx.jit(lambda p, x: p(x)), np.poly1d(X.copy())
    for p[0] in (1.0, 5.0):
        assert_same(compiled(p, X), p(X))


class Signal(np.ndarray):
    def __array_finalize__(self, other):
        self.dt, self._gain = getattr(other, "dt", 1.0), getattr(other, "_gain", 1.0)

    def __str__(self):
        return "a signal"

    def rms(self):
        return np.sqrt(np.mean(self**2))


def signal(dt):
    made = X.view(Signal)
    made.dt = made._gain = dt
    return made


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "use",
    [
        lambda a: a,
        lambda a: a * 2,
        lambda a: a[1:].dt,
        lambda a: (X * a).dt,
        lambda a: getattr(a, "dt", 1.0),
        lambda a: getattr(a, "_gain", 1.0),
        lambda a: a.rms() if hasattr(a, "rms") else None,
        lambda a: (hasattr(a, "dt"), isinstance(a, Signal)),
        lambda a: f"{a}",
    ],
)
def test_a_subclass_keeps_its_class_and_attributes(use):
    held = [None]
    given, captured = nbx.jit(use), nbx.jit(lambda: use(held[0]))
    for held[0] in map(signal, (0.5, 0.25)):
        want = use(held[0])
        for got in (given(held[0]), captured()):
            assert (type(got), getattr(got, "dt", 0)) == (type(want), getattr(want, "dt", 0))
            np.testing.assert_equal(got, want)


def test_a_subclass_that_is_converted_compiles():
    assert_same(nbx.jit(lambda a: np.asarray(a) * len(a))(X.view(Labelled)), X * 3)


@pytest.fixture
def mapped(tmp_path):
    made = np.memmap(tmp_path / "data", float, "w+", shape=3)
    made[:] = X
    return made


def test_a_memory_map_compiles(mapped):
    @nbx.jit
    def function(a):
        a += isinstance(a, np.ndarray)
        return a, a[1:] * 2

    for step in (1, 2):
        same, doubled = function(mapped)
        assert same is mapped and type(doubled) is np.ndarray
        assert_same(doubled, (X[1:] + step) * 2)


@pytest.mark.may_fall_back
@pytest.mark.parametrize(
    "use",
    [
        lambda a: a[1:],
        lambda a: np.asarray(a),
        lambda a: (isinstance(a, np.memmap), isinstance(a * 2, np.memmap), hasattr(a, "filename")),
        lambda a: (a.mode, a.offset),
    ],
)
def test_what_could_tell_a_memory_map(use, mapped):
    compiled = nbx.jit(use)
    for got in (compiled(mapped), nbx.jit(lambda: use(mapped))()):
        assert type(got) is type(use(mapped))
        np.testing.assert_equal(got, use(mapped))


def test_the_gradient_of_a_subclass_names_the_conversion():
    with pytest.raises(UnsupportedError, match=r"argument 0 is a Labelled.*np\.asarray"):
        nbx.grad(lambda a: (a * a).sum())(X.view(Labelled))
