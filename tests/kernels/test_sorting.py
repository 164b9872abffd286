"""Sorts, by each route: a network alone, a network and merges, and merges alone on a GPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbx
from tests.support import (
    DTYPES,
    assert_same,
    check,
    check_mapped,
    dtypes,
    kernel_names,
    random,
    rngs,
)


def with_ties(rng, shape, dtype):
    """The ends of the range are among them, and so are the values that pad a row."""
    dtype = np.dtype(dtype)
    pool = random(rng, 40, dtype)
    if dtype.kind in "iu":
        pool[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    elif dtype.kind in "fc":
        real = pool.view(np.finfo(dtype).dtype)
        tiny = np.finfo(dtype).smallest_subnormal
        real[:12] = [np.nan, 1, 0.0, -np.nan, -0.0, 0.0, np.nan, np.nan, np.inf, -np.inf, tiny, 0]
    return np.where(rng.random(shape) < 0.5, rng.choice(pool, shape), random(rng, shape, dtype))


def check_sorts(x, target):
    """With AVX-512, NumPy 2.4's default sort can misplace float16 infinities."""
    found = nbx.jit(lambda x: (np.sort(x), np.argsort(x)), target=target)(x)
    assert_same(found, (np.sort(x, stable=True), np.argsort(x, stable=True)), ulps=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(rng, dtype):
    check_sorts(with_ties(rng, (19, 37), dtype), "cpu")


@pytest.mark.parametrize(("shape", "dtype"), [((3, 1500), "f4"), ((1, 257), "u8"), ((21, 2), "c8")])
def test_ties_keep_their_order_and_nan_comes_last(target, rng, shape, dtype):
    check_sorts(with_ties(rng, shape, dtype), target)


def test_searching_what_was_sorted(target, rng):
    x = with_ties(rng, 50, "f4")
    check(lambda x: np.searchsorted(np.sort(x), x, "right"), x, target=target)


@pytest.mark.slow
@given(rngs, dtypes, st.integers(0, 70) | st.integers(0, 9000), st.integers(1, 40))
def test_any_size_and_dtype(target, rng, dtype, length, rows):
    rows = rows if length < 999 or target == "cpu" else 1
    check_sorts(with_ties(rng, (rows, length), dtype), target)


@pytest.mark.parametrize("length", [0, 1, 8, 9, 64, 65, 513, 1000])
def test_networks_of_every_depth(rng, length):
    check(np.sort, with_ties(rng, (33, length), "i4"), target="cpu")


def test_runs_that_do_not_overlap(rng):
    """One run of each pair is then used up before the other is touched."""
    f, length = nbx.jit(np.sort, target="cpu"), 70_001
    by_run = np.arange(length) % 16 * length + np.arange(length)
    for x in (by_run, -by_run, np.full(length, np.iinfo(int).max), random(rng, length, int)):
        np.testing.assert_array_equal(f(x), np.sort(x))
    assert {"sort_network", "merge"} <= set(kernel_names(np.sort, by_run, target="cpu"))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_no_bit_of_a_float_is_lost(rng, dtype):
    bits = random(rng, 5000, dtype.replace("f", "u"))
    bits[:4] = np.array([np.nan, -np.nan, 0.0, -0.0], dtype).view(bits.dtype)
    found = nbx.jit(np.sort, target="cpu")(bits.view(dtype))
    np.testing.assert_array_equal(found, np.sort(bits.view(dtype)))
    np.testing.assert_array_equal(np.sort(found.view(bits.dtype)), np.sort(bits))


@pytest.mark.parametrize("options", [{"stable": True}, {"kind": "stable"}, {"kind": "mergesort"}])
def test_a_stable_sort_keeps_the_order_of_signed_zeros(target, rng, options):
    x = rng.choice([-1, -0.0, 0.0, 1], 50)
    check(lambda x: np.signbit(np.sort(x, **options)), x, target=target)


def test_sorts_fuse_and_nest(target, rng):
    def f(x):
        x += np.sort(np.abs(x), axis=0)
        return nbx.fori_loop(0, 2, lambda i, y: np.sort(-y) + np.argsort(y, stable=True), x)

    check_mapped(f, random(rng, (3, 11, 5)), target=target)
