import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbx
from tests import references
from tests.support import assert_same, check, dtypes, kernel_names, random, rngs, widened

sizes = st.sampled_from([5, 1, 2, 3, 8, 17, 33, 70, 301, 0])
shapes = st.lists(sizes, max_size=4).filter(lambda shape: math.prod(shape) < 30_000)


def plus_one(a, b):
    return (a[0] + b[0] + 1,)


def best_and_total(a, b):
    (x, i, s), (y, j, t) = a, b
    keep = (x > y) | ((x == y) & (i < j))
    return np.where(keep, x, y), np.where(keep, i, j), s ^ t


def some_axes(data, rank):
    return data.draw(st.permutations(range(rank)))[: data.draw(st.integers(0, rank))]


@settings(max_examples=2 * settings().max_examples)
@given(data=st.data(), shape=shapes, dtype=dtypes, rng=rngs)
def test_three_operands(target, data, shape, dtype, rng):
    axes = some_axes(data, len(shape))
    arrays = [random(rng, shape, each) for each in (dtype, "i8", "u1")]
    got = nbx.jit(lambda xs: nbx.reduce(xs, (0, 7, 3), best_and_total, axes), target=target)(
        tuple(arrays)
    )
    assert_same(got, references.reduce(arrays, (0, 7, 3), best_and_total, axes), ulps=0)


@settings(max_examples=2 * settings().max_examples)
@given(data=st.data(), shape=shapes, dtype=st.sampled_from(["i1", "u2", "i4", "i8"]), rng=rngs)
def test_every_element_and_the_initial_value_count_once(target, data, shape, dtype, rng):
    axes, order = some_axes(data, len(shape)), data.draw(st.permutations(range(len(shape))))
    x = random(rng, shape, dtype)
    got = nbx.jit(lambda x: nbx.reduce((x.transpose(order),), (5,), plus_one, axes), target=target)(
        x
    )
    assert_same(got, references.reduce([x.transpose(order)], [5], plus_one, axes))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((1_000_003,), (0,)), ((3, 300_007), (1,)), ((300_007, 3), (0,)), ((1031, 517), (0,)),
     ((40_001, 3, 37), (0, 2)), ((37, 3, 40_001), (0, 2)), ((32, 2, 32 * 33 + 5), (0, 2)),
     ((2000, 2, 2000), (0, 2))],
)  # fmt: skip
def test_long_reductions_are_split(target, rng, shape, axes):
    x = random(rng, shape, "i4")
    got = nbx.jit(lambda x: nbx.reduce(x, 5, lambda a, b: a + b + 1, axes), target=target)(x)
    assert_same(got, x.sum(axes, "i4") + np.int32(5 + math.prod(shape[n] for n in axes)))


@settings(max_examples=2 * settings().max_examples)
@given(
    data=st.data(),
    shape=shapes.filter(all),
    dtype=dtypes,
    keepdims=st.booleans(),
    rng=rngs,
    name=st.sampled_from(["sum", "max", "min", "any", "all", "mean", "argmax", "argmin"]),
)
def test_numpy_reductions(target, data, shape, dtype, keepdims, name, rng):
    axis = tuple(some_axes(data, len(shape)))
    if name.startswith("arg"):
        axis = axis[0] if axis else None
    x = random(rng, shape, dtype)
    got = nbx.jit(lambda x: getattr(x, name)(axis, keepdims=keepdims), target=target)(x)
    want = getattr(x, name)(axis, keepdims=keepdims)
    if name in ("sum", "mean") and want.dtype.kind in "fc":
        exact = getattr(widened(x), name)(axis, keepdims=keepdims).astype(want.dtype)
        assert_same(got, exact, scale=getattr(abs(widened(x) * 1.0), name)(axis).max())
    else:
        assert_same(got, want, ulps=0)


def test_options_of_numpy_reductions(target, rng):
    def statistics(x, mask):
        return (
            x.prod(0), x.var(1, ddof=1), x.std(), np.sum(x, dtype="f4"),
            x.sum(where=mask, initial=2),
            x.max(1, where=mask, initial=-9), x.mean(0, where=mask[:, :1]), x[:0].sum(0),
            x[:0].max(initial=1), np.count_nonzero(mask, 1), np.logaddexp.reduce(x), mask.sum(),
            np.bitwise_and.reduce(mask.astype("u1") + 2, None), (x + 1j).var(0), mask.mean(),
            np.cumsum(mask), x.cumprod(1), np.maximum.accumulate(x), np.subtract.outer(x[0], x),
        )  # fmt: skip

    check(statistics, random(rng, (6, 9)), random(rng, (6, 9), bool), target=target, scale=8)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c16"])
def test_nan_wins_and_the_first_of_equals(target, dtype):
    x = np.ones((3, 100), dtype)
    x[1, [40, 77]], x[2, [13, 90]] = np.nan, 2
    check(lambda x: (x.argmax(1), x.argmin(1), x.max(1), x.min(1)), x, target=target, ulps=0)


@pytest.mark.parametrize("axis", [0, 1])
def test_long_float32_sums_stay_accurate(target, axis):
    x = np.moveaxis(np.full((10**6, 9), 1 / 255, "f4"), 0, axis).copy()
    got = nbx.jit(lambda x: x.sum(axis), target=target)(x)
    assert_same(got, np.full(9, 3921.5688, "f4"))


def test_the_reducer_is_printed():
    def f(x):
        index = nbx.broadcasted_iota(np.int32, x.shape, 0)
        return nbx.reduce([x, index], [0, 0], lambda a, b: (a[0] + b[0] + 1, a[1] + b[1]), [0])

    x = np.arange(12.0).reshape(4, 3)
    assert_same(nbx.jit(f)(x), [x.sum(0) + 4, np.full(3, 6, "i4")])
    text = nbx.jit(f).lower(x).as_text()
    assert all(word in text for word in ("reduce", "iota", "add", "const 1.0", "f64[4,3]"))


def test_a_reducer_may_branch_in_python(target, rng):
    def larger(a, b):
        assert type(a) is type(b) is tuple
        if a[0] == b[0]:
            return a[0], min(a[1], b[1])
        return a if a[0] > b[0] else b

    def f(x):
        return nbx.reduce([x, nbx.broadcasted_iota("i8", x.shape, 1)], [-1, 0], larger, [1])

    x = rng.integers(0, 9, (7, 50))
    assert_same(nbx.jit(f, target=target)(x), [x.max(1), x.argmax(1)])


def test_a_reducer_may_use_outer_values(target, rng):
    def f(row, extra, start):
        return nbx.reduce(
            {"x": row}, {"x": start}, lambda a, b: {"x": a["x"] + b["x"] + 2 * extra}, [0]
        )

    x, extra, start = random(rng, (5, 40), "i4"), random(rng, 5, "i4"), random(rng, 5, "i4")
    got = nbx.jit(nbx.vmap(f), target=target)(x, extra, start)
    assert_same(got, {"x": x.sum(1, "i4") + 80 * extra + start})


def test_producers_and_consumers_fuse(target, rng):
    def distances(p, c):
        return np.sqrt(((p[:, None] - c[None]) ** 2).sum(-1)).T

    args = random(rng, (50, 8)), random(rng, (19, 8))
    check(distances, *args, target=target)
    assert len(kernel_names(distances, *args, target=target)) == 1


@given(
    data=st.data(),
    shape=st.lists(st.integers(0, 20), min_size=1, max_size=3),
    dtype=dtypes,
    rng=rngs,
)
def test_reduce_window(target, data, shape, dtype, rng):
    rank = len(shape)
    window, strides, holes, dilation = (
        data.draw(st.tuples(*[st.integers(1, 3)] * rank)) for _ in range(4)
    )
    padding = widths = [tuple(rng.integers(-1, 4, 2).tolist()) for _ in shape]
    if data.draw(st.booleans()):
        dilated = [(n - 1) * step + 1 if n else 0 for n, step in zip(shape, holes, strict=True)]
        padding, widths = "SAME", references.same_padding(dilated, window, strides, dilation)
    arrays = tuple(random(rng, shape, each) for each in (dtype, "i4", "u2"))

    def f(arrays):
        return nbx.reduce_window(
            arrays, (0, 7, 3), best_and_total, window, strides, padding, holes, dilation
        )

    want = references.reduce_window(
        arrays, (0, 7, 3), best_and_total, window, strides, widths, holes, dilation
    )
    assert_same(nbx.jit(f, target=target)(arrays), want, ulps=0)


def test_window_argmax_under_vmap(target, rng):
    def larger(a, b):
        return tuple(np.where(a[0] >= b[0], *pair) for pair in zip(a, b, strict=True))

    def pool(x):
        return nbx.reduce_window((x, np.arange(len(x))), (-np.inf, 0), larger, (2,), (2,))

    x = random(rng, (5, 22))
    pairs = x.reshape(5, 11, 2)
    want = pairs.max(2), pairs.argmax(2) + 2 * np.arange(11)
    assert_same(nbx.jit(nbx.vmap(pool), target=target)(x), want)


def compose(f, g):
    """Affine maps, which do not commute."""
    return g[0] * f[0], g[0] * f[1] + g[1]


@given(data=st.data(), shape=shapes.filter(len), reverse=st.booleans(), rng=rngs)
def test_scan_keeps_the_order(target, data, shape, reverse, rng):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    a, b = random(rng, shape, "u4") | 1, random(rng, shape, "u4")
    got = nbx.jit(lambda *x: nbx.associative_scan(compose, x, reverse, axis), target=target)(a, b)
    want = a.copy(), b.copy()
    slopes, offsets = (np.moveaxis(x, axis, 0)[:: -1 if reverse else 1, None] for x in want)
    for n in range(1, len(slopes)):
        slopes[n], offsets[n] = compose((slopes[n - 1], offsets[n - 1]), (slopes[n], offsets[n]))
    assert_same(got, want)


def test_a_long_scan_carries_between_chunks(target, rng):
    x = np.where(rng.random((2, 300_001)) < 1e-4, rng.integers(1, 99, (2, 300_001)), 0)

    def latest(x):
        return nbx.associative_scan(lambda a, b: np.where(b != 0, b, a), x, axis=1)

    where = np.maximum.accumulate(np.where(x != 0, np.arange(x.shape[1]), 0), 1)
    assert_same(nbx.jit(latest, target=target)(x), np.take_along_axis(x, where, 1))
    assert len(kernel_names(latest, x, target=target)) > 1


@pytest.mark.parametrize("length", [1, 2, 7, 12])
def test_a_scan_of_matrices(target, rng, length):
    x = random(rng, (length, 2, 2), "i8")
    got = nbx.jit(lambda x: nbx.associative_scan(np.matmul, x), target=target)(x)
    assert_same(got, np.stack(list(itertools.accumulate(x, np.matmul))))


def test_a_scan_may_use_outer_values(target, rng):
    x, extra = random(rng, (40, 5), "i8"), random(rng, 5, "i8")
    scan = nbx.jit(
        lambda x, extra: nbx.associative_scan(lambda a, b: a + b + extra, x), target=target
    )
    assert_same(scan(x, extra), x.cumsum(0) + np.arange(40)[:, None] * extra)
