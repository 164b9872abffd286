"""An outside array that stays the same object, and gets another shape, dtype or memory."""

import types

import numpy as np
import pytest

import nbx
from tests.support import Counted, assert_same


def _move(a):
    """To other memory, with the same shape."""
    a.__setstate__((2 * a).__reduce__()[2])


CHANGES = {
    "shrink": lambda a: a.resize(10, refcheck=False),
    "grow": lambda a: a.resize((1000, 600), refcheck=False),
    "move": _move,
    "shape": lambda a: setattr(a, "shape", (2, -1)),
    "dtype": lambda a: setattr(a, "dtype", np.int32),
    "byte order": lambda a: setattr(a, "dtype", a.dtype.newbyteorder()),
    "strides": lambda a: setattr(a, "strides", a.strides[::-1]),
}


class Subclass(np.ndarray):
    pass


READERS = {
    "borrowed": lambda a: lambda k: a.sum(0) + k,
    "frozen": lambda a: lambda k: np.unique(a[1]) + k,
    "header alone": lambda a: lambda k: np.array([*a.shape, *a.strides]) + k,
    "attribute": lambda a: lambda k, box=types.SimpleNamespace(a=a): box.a[1] + k,  # noqa: B008
}


@pytest.mark.filterwarnings("ignore:Setting the:DeprecationWarning")
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("reader", READERS)
def test_a_new_header_is_seen(reader, change):
    a = (np.arange(300 * 300) % 7).reshape(300, 300).copy()
    plain = READERS[reader](a)
    function = nbx.jit(plain)
    for _ in range(2):
        assert_same(function(1), plain(1))
    CHANGES[change](a)
    assert_same(function(1), plain(1))


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda n: np.ones(n, ">f8"), lambda a: a.sum()),
        (lambda n: np.ones(n, "f8,i1"), lambda a: a["f0"].sum()),
        (lambda n: np.ones(n, "m8[s]"), lambda a: a[1:].astype(float).sum()),
        (lambda n: np.ones(n).view(Subclass).copy(), lambda a: float(a.sum())),
    ],
)
def test_freed_memory_is_not_compared(make, read):
    a = make(10**6)
    function = nbx.jit(lambda k: read(a) + k)
    assert function(1.0) == read(a) + 1
    a.resize(10, refcheck=False)
    assert function(1.0) == read(a) + 1
    assert "an outside array has changed its shape" in str(function.explain(1.0))


def test_a_view_is_watched_apart_from_its_owner():
    view = np.arange(8.0)[2:]
    function = Counted(lambda: view.sum(0))
    assert function.call() == function.call() == 27
    assert function.traces == 1
    view.shape = (3, 2)
    assert_same(function.call(), view.sum(0))


def test_an_array_that_has_become_read_only_is_not_written():
    a = np.zeros(3)
    function = nbx.jit(lambda k: a.fill(k))
    function(1.0)
    a.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        function(2.0)
    assert a.tolist() == [1, 1, 1]
