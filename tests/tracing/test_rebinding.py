"""What seldom changes between calls is seen when it does: modules, classes and records."""

import abc
import collections
import math
import sys
import types
import typing
import warnings
from unittest import mock

import numpy as np
import pytest

import nbx
from tests.support import assert_same

X = np.array([1.0, -2.0, 3.0])


def agree(compiled, function):
    """The second call takes the shortcut."""
    for _ in range(2):
        assert_same(compiled(X), function(X))


def imports_tau(x):
    from math import tau

    return x * tau


@pytest.mark.parametrize(
    ("name", "new", "function"),
    [
        ("numpy.pi", 3.0, lambda x: x * np.pi),
        ("numpy.sinh", np.cosh, lambda x: np.sinh(x)),
        ("numpy.linalg.norm", lambda x: x[0], lambda x: np.linalg.norm(x)),
        ("numpy.fft", types.SimpleNamespace(fftshift=abs), lambda x: np.fft.fftshift(x)),
        ("numpy.absent", np.sum, lambda x: getattr(np, "absent", np.max)(x)),
        ("math.erf", lambda _: 2.0, lambda x: x * math.erf(0.5)),
        ("math.tau", 3.0, imports_tau),
        ("builtins.ascii", lambda _: "", lambda x: x * len(ascii(1))),
    ],
)
def test_a_patched_module(name, new, function):
    compiled = nbx.jit(function)
    agree(compiled, function)
    with mock.patch(name, new, create=True):
        agree(compiled, function)
    agree(compiled, function)


@pytest.mark.parametrize("name", ["numpy.random.rand", "numpy.cbrt"])
def test_a_mock_is_called_each_time(name):
    compiled = nbx.jit(lambda x: x * np.random.rand() * np.cbrt(8.0))
    compiled(X)
    with mock.patch(name, return_value=0.0) as fake:
        assert not any(compiled(X).any() for _ in range(3))
    assert fake.call_count == 3


@pytest.mark.parametrize(
    "read",
    [
        lambda item, kinds: isinstance(item, kinds.abstract),
        lambda item, kinds: isinstance(item, int | kinds.protocol),
        lambda item, kinds: isinstance(item, kinds.other),
        lambda item, kinds: type(item) is kinds.other,
        lambda item, kinds: item.__class__ is kinds.other,
        lambda item, kinds: "gain" in dir(item),
        lambda item, kinds: vars(kinds.other)["level"],
    ],
)
def test_what_an_object_is(read):
    class Abstract(abc.ABC):  # noqa: B024
        pass

    @typing.runtime_checkable
    class HasGain(typing.Protocol):
        gain: float

    class First:
        pass

    class Other:
        level = 1

    def function(x):
        return x * read(item, kinds)

    item, kinds = First(), types.SimpleNamespace(abstract=Abstract, protocol=HasGain, other=Other)
    compiled = nbx.jit(function)
    agree(compiled, function)
    Abstract.register(First)
    item.gain, Other.level = 1.0, 2
    agree(compiled, function)
    item.__class__ = Other
    agree(compiled, function)


@pytest.mark.parametrize("item", [types.SimpleNamespace(), types.ModuleType("item"), lambda: None])
def test_a_protocol_sees_a_new_attribute_of_any_object(item):
    @typing.runtime_checkable
    class HasGain(typing.Protocol):
        gain: float

    compiled = nbx.jit(lambda x: x * isinstance(item, HasGain))
    agree(compiled, lambda x: x * 0)
    with mock.patch.object(item, "gain", 1.0, create=True):
        agree(compiled, lambda x: x)


@pytest.mark.may_fall_back
@pytest.mark.parametrize("make", [types.SimpleNamespace, lambda: types.ModuleType("other")])
def test_what_an_import_finds(make, monkeypatch):
    def function(x):
        import chosen_settings

        return x * chosen_settings.gain

    compiled = nbx.jit(function)
    for gain in (1.0, 2.0):
        monkeypatch.setitem(sys.modules, "chosen_settings", settings := make())
        for settings.gain in (gain, gain + 5):
            agree(compiled, function)


def test_an_attribute_of_a_metaclass():
    class Meta(type):
        gain = 1.0

    class Model(metaclass=Meta):
        pass

    compiled = nbx.jit(function := lambda x: x * Model.gain)
    for Meta.gain in (1.0, 2.0, 3.0):
        agree(compiled, function)


def test_a_descriptor_that_only_checks_stores():
    class Doubled:
        def __set__(self, owner, value):
            vars(owner)["gain"] = 2 * value

    class Model:
        gain = Doubled()

    def function(x):
        local = Model()
        local.gain = x[0]
        return x * model.gain + local.gain

    model, compiled = Model(), nbx.jit(function)
    for model.gain in (1.0, 2.0, 3.0):
        agree(compiled, function)


def test_a_new_attribute_that_is_stored_through_the_dict():
    def function(x):
        vars(model)["gain"] = 2 * x[0]
        return vars(model)["gain"]

    model = types.SimpleNamespace()
    assert_same(nbx.jit(function)(X), 2 * X[0])
    assert_same(model.gain, 2 * X[0])


def test_a_descriptor_that_is_stored_to_before_any_read():
    class Doubled:
        def __set__(self, owner, value):
            owner.kept = 2 * value

    class Model:
        gain = Doubled()

    @nbx.jit
    def function(x):
        model.gain = x[0]

    model = Model()
    for x in (X, X + 1, X + 2):
        function(x)
        assert_same(model.kept, 2 * x[0])


def test_a_record_views_its_table():
    table = np.ones(2, [("mass", float)])
    record = table[0]
    compiled = nbx.jit(lambda x: x * record["mass"])
    for mass in (1.0, 2.0):
        table["mass"] = mass
        assert_same(compiled(X), X * mass)


def test_a_new_default_factory():
    gains = collections.defaultdict(float)
    compiled = nbx.jit(lambda x: x * (gains["a"] + gains.pop("a")))
    assert_same(compiled(X), X * 0)
    gains.default_factory = lambda: 1.0
    assert_same(compiled(X), X * 2)


@pytest.mark.may_fall_back
def test_a_warning_that_the_function_makes_an_error():
    def function(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return np.log(x)
            except RuntimeWarning:
                return x

    agree(nbx.jit(function), function)
