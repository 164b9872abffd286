"""Schedules and formulas that do less work on large or special data, beside NumPy."""

import numpy as np
import pytest

import nbx
from tests.kernels.test_cpu_schedules import cpu_with
from tests.kernels.test_sorting import with_ties
from tests.support import assert_same, assert_sum, check, check_mapped, kernel_names, random


@pytest.mark.parametrize("dtype", ["f8", "f2", "i4", "u1", "?"])
def test_searches_find_the_first_wherever_it_is(rng, dtype):
    def plain(x):
        return x.argmax(), x.argmin(), x.any(), x.all(), x[:9000].reshape(9, -1).argmax(1)

    compiled, x = nbx.jit(plain, target=cpu_with(threads=3)), with_ties(rng, 200_003, dtype)
    assert "search" in kernel_names(plain, x, target="cpu")
    assert_same(compiled(x), plain(x))
    for common in (0, 1, x.min(), np.nanmin(x), np.nanmax(x)):
        for place in (0, 999, x.size // 2, x.size - 70, x.size - 1):
            for rare in (0, 1, x.max(), np.nanmax(x)):
                y = np.full_like(x, common)
                y[place :: 2 + rng.integers(x.size)] = rare
                assert_same(compiled(y), plain(y))


def divisions(x, by):
    return x // by, x % by, np.fmod(x, by)


@pytest.mark.parametrize("dtype", "i1 u1 i2 u2 i4 u4 i8 u8".split())
def test_division_by_an_integer_argument(rng, dtype):
    limits, compiled = np.iinfo(dtype), nbx.jit(divisions, target="cpu")
    edges = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max, 0, 1, 2, 3], dtype)
    shifts = rng.integers(0, limits.bits, 256).astype(dtype)
    numbers = np.concatenate([edges, -edges, random(rng, 256, dtype) >> shifts])
    numbers = np.arange(256).astype(dtype) if limits.bits == 8 else numbers
    with np.errstate(all="ignore"):
        for by in numbers:
            multiples = numbers // by * by
            x = np.concatenate([numbers, multiples, multiples - 1])
            assert_same(compiled(x, by), divisions(x, by))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_float_remainder_is_exact(target, rng, dtype):
    size, bits = 50_000 if target == "cpu" else 500, np.finfo(dtype).nmant
    y = random(rng, size, dtype.replace("f", "u")).view(dtype)
    with np.errstate(all="ignore"):
        near = (y * np.floor(2 ** rng.uniform(-1, bits + 3, size))).astype(dtype)
        x = np.concatenate([near, np.nextafter(near, 0), y[::-1], with_ties(rng, size, dtype)])
    y = np.concatenate([y, y, y, with_ties(rng, size, dtype)])
    check(lambda x, y: (np.fmod(x, y), x % y), x, y, target=target, ulps=0)


def test_gcd_and_power_take_as_many_steps_as_each_lane_needs(rng):
    x, y = random(rng, (2, 3000), "i8") >> np.sort(rng.integers(0, 64, (2, 3000)))
    check(lambda x, y: (np.gcd(x, y), x ** abs(y >> 1)), x, y, target="cpu")


def segmented(x, starts):
    along, across = (np.add.reduceat(y, starts, n) for n, y in enumerate((x.T.copy(), x)))
    return along, across, np.maximum.reduceat(x[0], starts)


def test_segments_of_every_length(target, rng):
    starts = np.cumsum([3, 0, 1, 2, 3, 4, 5, 8, 0, 0, 9, 31, 300])
    check(segmented, random(rng, (5, 401), "i4"), starts, target=target)


def test_segments_are_mapped_and_differentiated(rng):
    x, starts = random(rng, (3, 700), "i8"), np.sort(rng.integers(0, 700, (3, 9)))
    check_mapped(np.add.reduceat, x, starts, target="cpu")
    check_mapped(lambda row: np.minimum.reduceat(row, starts[0]), x, target="cpu")
    weights, cuts = random(rng, 3), np.array([10, 300, 301])
    slope = nbx.jit(nbx.grad(lambda x: np.add.reduceat(x, cuts) @ weights), target="cpu")
    assert_same(slope(random(rng, 700)), np.repeat([0, *weights], [10, 290, 1, 399]))


def test_a_long_segment_is_summed_accurately():
    x = np.full(3_000_000, 0.1, "f4")
    # NumPy's sum is all but exact here. A pairwise one may err by half an ulp at each level.
    check(np.add.reduceat, x, np.array([0, 5]), target="cpu", ulps=np.log2(len(x)) / 2)


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f4", 0), ("f4", 3000), ("i2", 0)])
def test_samples_on_the_edges_of_even_bins(rng, dtype, offset):
    def f(x, low, high):
        return np.histogram(x, 97, (low, high))

    compiled = nbx.jit(f, target="cpu")
    for low, high in (offset + np.sort(30 * random(rng, (20, 2)))).astype(dtype) + np.int8([0, 1]):
        edges = f(np.array([], dtype), low, high)[1]
        x = np.concatenate([edges, *(np.nextafter(edges, end) for end in (-np.inf, np.inf))])
        x = np.concatenate([x.astype(dtype), with_ties(rng, 50, dtype)])
        counts, edges = compiled(x, low, high)
        assert_same(counts, np.histogram(x[x == x], edges)[0])


def test_bins_narrower_than_a_float_are_refused():
    with pytest.raises(ValueError, match="too narrow"):
        nbx.jit(lambda x: np.histogram(x, 50), target="cpu")(np.array([1, 1 + 1e-15]))


@pytest.mark.parametrize("dtypes", ["i8 i8", "u8 u8", "i4 i1", "u1 i8"])
def test_integers_are_looked_up_whatever_their_spread(rng, dtypes):
    own, theirs = dtypes.split()
    limits, compiled = np.iinfo(theirs), nbx.jit(np.isin, target="cpu")
    near = rng.integers(0, 100, 40).astype(theirs)
    for tests in (near, limits.max - near, limits.min + near, random(rng, 40, theirs)):
        x = (rng.choice(tests, 5000) + rng.integers(0, 3, 5000).astype(theirs)).astype(own)
        x[:500] = with_ties(rng, 500, own)
        assert_same(compiled(x, tests), np.isin(x, tests))


@pytest.mark.parametrize(
    ("shape", "dtype", "threads"), [((701, 203), "f8", 1), ((2, 90, 1100), "f4", 3)]
)
def test_a_symmetric_product_writes_each_element_once(rng, shape, dtype, threads):
    def f(x, total):
        total += x.mT @ x
        return x[..., 1:].mT @ x[..., :-1]

    x, start = random(rng, shape, dtype), random(rng, (*shape[:-2], shape[-1], shape[-1]), dtype)
    total, expected = start.copy(), start.astype(float)
    shifted = nbx.jit(f, target=cpu_with(threads=threads))(x, total)
    for pair in ((shifted, f(x.astype(float), expected)), (total, expected)):
        assert_sum(*pair, dtype, shape[-2] ** 2)
