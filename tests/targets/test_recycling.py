"""The memory of a large result is used again, but only when nothing can reach it."""

import weakref

import numpy as np
import pytest

import nbx
from nbx.targets.cpu import recycling

shifted = nbx.jit(lambda x, by: x + by, target="cpu")


@pytest.fixture
def x(rng):
    return np.resize(rng.random(1009), recycling.LARGE // 8)


@pytest.fixture
def spares(monkeypatch):
    """They last for the whole test, however slow the machine."""
    spares = recycling._Spares()
    for name in ("_spares", "_latest"):
        monkeypatch.setattr(recycling, name, lambda: spares)
    return spares


def test_a_dropped_result_lends_its_memory(x, spares):
    shifted(x, 1.0)
    (block,) = spares.blocks.values()
    result = shifted(x, 2.0)
    assert np.shares_memory(block, result)
    np.testing.assert_array_equal(result, x + 2)


@pytest.mark.parametrize("hold", [lambda y: y, lambda y: y[5:].view("u8")[::2], memoryview])
def test_whatever_holds_a_result_keeps_it(x, spares, hold):
    held = hold(shifted(x, 1.0))
    for by in (2.0, 3.0):
        shifted(x, by)
    np.testing.assert_array_equal(held, hold(x + 1))


def test_the_result_is_an_ordinary_array(x):
    y = shifted(x, 1.0)
    y.flags.writeable = False
    y.flags.writeable = True
    y -= 1
    assert type(y) is np.ndarray
    np.testing.assert_array_equal(y, x + 1 - 1)


def test_spare_memory_is_freed_when_calls_stop(x):
    shifted(x, 1.0)
    spares = weakref.ref(recycling._spares())
    spares().keeper.join()
    assert spares() is None


def test_spare_memory_is_bounded_and_makes_way(monkeypatch, spares):
    monkeypatch.setattr(recycling, "_MOST_SPARE_BYTES", 2 * recycling.LARGE)
    results = [recycling.empty(recycling.LARGE) for _ in range(3)]
    results.clear()
    assert len(spares.blocks) == 2
    results.append(recycling.empty(recycling.LARGE + 1))
    assert not spares.blocks
