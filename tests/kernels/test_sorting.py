"""Sorts, by each route: a network or a quicksort on the CPU, and merges on a GPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbx
from nbx.kernels.cpu import quicksort
from tests.kernels.test_cpu_schedules import cpu_with
from tests.support import (
    DTYPES,
    assert_same,
    check,
    check_mapped,
    dtypes,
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


@pytest.mark.parametrize("dtype", ["i8", "f4", "c8"])
def test_the_pivots_for_data_that_defeats_sampling(rng, monkeypatch, dtype):
    monkeypatch.setattr(quicksort, "_SAMPLED_LEVELS", 0)
    check_sorts(with_ties(rng, 3000, dtype), "cpu")


@pytest.mark.parametrize("side", ["left", "right"])
def test_searching_for_keys_that_are_near_their_neighbours(rng, target, side):
    table = np.sort(with_ties(rng, 100, "f8"))
    keys = np.repeat(np.sort(np.concatenate([table, with_ties(rng, 200, "f8")])), 7)
    for row in (table, table[20:60]):
        check(lambda row, keys: np.searchsorted(row, keys, side), row, keys, target=target)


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


def patterns(rng, length, dtype):
    """Data on which a quicksort is apt to stall, or to finish early."""
    x = with_ties(rng, length, dtype)
    rising, top = np.sort(x, stable=True), np.sort(x, stable=True)[-1]
    yield from (x, rising, rising[::-1].copy(), np.roll(rising, 1), np.resize(x[:3], length))
    yield np.concatenate([rising[::2], rising[1::2][::-1]])
    yield from (np.where(rng.random(length) < 0.97, common, x) for common in (rising[0], top))
    yield np.full(length, top)


@pytest.mark.parametrize(
    ("length", "dtype"),
    [(33, "f8"), (70_001, "i8"), (30_011, "f4"), (4099, "u1"), (20_000, "c8"), (999, "f2")],
)
def test_quicksort_on_every_pattern(rng, length, dtype):
    f = nbx.jit(lambda x: (np.sort(x), np.argsort(x)), target=cpu_with(threads=3))
    for x in patterns(rng, length, dtype):
        assert_same(f(x), (np.sort(x, stable=True), np.argsort(x, stable=True)), ulps=0)


@pytest.mark.parametrize(("vector_bytes", "dtype"), [(64, "f8"), (64, "i4"), (16, "f8")])
def test_quicksort_with_other_vectors(rng, vector_bytes, dtype):
    target = cpu_with(vector_bytes=vector_bytes, registers=32)
    check_sorts(with_ties(rng, (2, 5003), dtype), target)


def assert_partitioned(found, x, pivots):
    expected = np.sort(x, stable=True)
    cuts = np.sort(np.concatenate([pivots % x.shape[-1], pivots % x.shape[-1] + 1]))
    for pair in zip(np.split(found, cuts, -1), np.split(expected, cuts, -1), strict=True):
        np.testing.assert_array_equal(np.sort(pair[0], stable=True), pair[1])


@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_selection_is_right_and_the_same_on_any_number_of_threads(rng, dtype):
    def f(x, pivots):
        return np.partition(x, pivots), np.argpartition(x, pivots)

    alone, shared = (nbx.jit(f, target=cpu_with(threads=count)) for count in (1, 4))
    for x in patterns(rng, 100_003, dtype):
        pivots = np.array([-1, rng.integers(x.size), -rng.integers(1, x.size)])
        values, origins = found = alone(x, pivots)
        assert_partitioned(values, x, pivots)
        assert_partitioned(x[origins], x, pivots)
        np.testing.assert_array_equal(np.sort(origins), np.arange(x.size))
        assert_same(shared(x, pivots), found, ulps=0)


def test_each_row_has_ranks_of_its_own(rng):
    x = random(rng, (5, 3001))
    x[1:][rng.random((4, 3001)) < rng.random((4, 1))] = np.nan

    def f(x, q):
        return np.median(x, 1), np.nanmedian(x, 1), np.nanquantile(x, q, 1, method="lower")

    check(f, x, rng.random(3), target="cpu")


def test_a_derivative_follows_each_element_of_a_partition(rng):
    x, weights = random(rng, (2, 2000))

    def f(x):
        parted = np.partition(x, 700)
        return parted @ weights + np.quantile(x, 0.25, method="lower"), parted

    slope, parted = nbx.jit(nbx.grad(f, has_aux=True), target="cpu")(x)
    expected = np.empty_like(x)
    expected[np.argsort(x)] = weights[np.argsort(parted)]
    assert_same(slope, expected + (x == np.quantile(x, 0.25, method="lower")))


def test_a_long_sort_in_place_does_its_epilogue_once(rng):
    def f(x):
        x += np.sort(x)

    check(f, random(rng, (2, 1_100_000), "i8"), target=cpu_with(threads=2))


@pytest.mark.parametrize("dtype", ["f8", "f2", "u1", "c8", "?"])
def test_binary_search_of_every_length(rng, dtype):
    def f(x, rows):
        return [np.searchsorted(row, x, side) for row in rows for side in ("left", "right")]

    x = with_ties(rng, 203, dtype)
    check(f, x, [np.sort(x[:n], stable=True) for n in (0, 1, 2, 7, 64, 101)], target="cpu")


def test_each_element_of_a_batch_searches_its_own_row(target, rng):
    x = with_ties(rng, (19, 12), "f4")
    check_mapped(lambda row, x: np.searchsorted(row, x[0]), np.sort(x[:, 3:]), x, target=target)
    check_mapped(np.searchsorted, np.sort(x[:, 3:]), x, target=target)
