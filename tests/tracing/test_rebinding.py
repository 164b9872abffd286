"""What seldom changes between calls is seen when it does: modules, classes and records."""

import abc
import collections
import math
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
