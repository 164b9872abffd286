import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbx
from tests.support import (
    DTYPES,
    assert_same,
    assert_sum,
    check,
    dtypes,
    kernel_names,
    random,
    rngs,
    widened,
)

sizes = st.sampled_from([3, 1, 2, 5, 7, 13, 17, 33, 0])


@settings(max_examples=3 * settings().max_examples)
@given(data=st.data(), lhs_dtype=dtypes, rhs_dtype=st.none() | dtypes, rng=rngs)
def test_dot_general(target, data, lhs_dtype, rhs_dtype, rng):
    draw = data.draw
    batch, summed, rows, columns = (
        list(names[: draw(st.integers(0, 2))]) for names in ("ab", "kl", "mn", "pq")
    )
    extent = {name: draw(sizes) for name in batch + summed + rows + columns}
    while math.prod(extent.values()) > 200_000:
        extent[max(extent, key=extent.get)] = 2
    left, right = (
        draw(st.permutations(batch + summed + rows)),
        draw(st.permutations(batch + summed + columns)),
    )
    broadcast = batch[:1] if draw(st.booleans()) else []
    x = random(rng, [extent[n] for n in left], lhs_dtype)
    y = random(rng, [1 if n in broadcast else extent[n] for n in right], rhs_dtype or lhs_dtype)
    numbers = [
        [[names.index(n) for n in group] for names in (left, right)] for group in (summed, batch)
    ]
    got = nbx.jit(lambda x, y: nbx.dot_general(x, y, numbers), target=target)(x, y)
    dtype = np.result_type(x, y)
    result = batch + [n for n in left if n in rows] + [n for n in right if n in columns]
    equation = f"{''.join(left)},{''.join(right)}->{''.join(result)}"
    x, y = widened(x.astype(dtype)), widened(y.astype(dtype))
    scale = np.einsum(equation, abs(x), abs(y)).max(initial=0) if dtype.kind in "fc" else None
    with np.errstate(over="ignore"):
        assert_same(got, np.einsum(equation, x, y).astype(dtype), scale=scale)


@pytest.mark.parametrize("dtype", ["f4", "c16", "i4"])
@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [((301, 523), (523, 277)), ((3, 70, 130), (3, 130, 67)), ((1001, 3, 3), (1001, 3, 3)),
     ((2003, 16), (16, 19)), ((5, 3000), (3000, 9)), ((3, 20001), (20001, 2)),
     ((2, 1, 9, 5), (3, 5, 21)), ((257, 1025), (1025,)), ((1025,), (1025, 257))],
)  # fmt: skip
def test_each_schedule_off_the_tile_boundaries(target, rng, lhs, rhs, dtype):
    x, y = random(rng, lhs, dtype), random(rng, rhs, dtype)
    # In double precision, BLAS itself errs by more than the tolerance.
    wide = x.astype(np.clongdouble) if dtype == "c16" else widened(x)
    assert_sum(nbx.jit(np.matmul, target=target)(x, y), wide @ widened(y), dtype, lhs[-1])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(target, rng, dtype):
    x, y = random(rng, (2, 19, 70), dtype), random(rng, (70, 300), dtype)
    x = x & (rng.random(x.shape) < 0.02) if dtype.kind == "b" else x
    got = nbx.jit(lambda x, y: (x @ y, x[..., :3] @ y[:3, :5]), target=target)(x, y)
    assert_sum(got[0], widened(x) @ widened(y), dtype, 70)
    assert_sum(got[1], widened(x[..., :3]) @ widened(y[:3, :5]), dtype, 3)


@pytest.mark.parametrize("product", [np.dot, np.matmul, lambda x, y: x @ y, lambda x, y: x.dot(y)])
@pytest.mark.parametrize(
    ("lhs", "rhs"),
    [((64,), (64,)), ((7, 64), (64,)), ((64,), (64, 7)), ((64,), (3, 64, 7)), ((3, 7, 64), (64,))],
)
def test_vectors_on_either_side(target, rng, product, lhs, rhs):
    check(product, random(rng, lhs), random(rng, rhs), target=target, scale=32)


def test_int8_sums_in_the_preferred_type(target, rng):
    x, y = random(rng, (33, 100), "i1"), random(rng, (100, 21), "i1")
    dot = nbx.jit(
        lambda x, y: nbx.dot_general(x, y, ((1, 0), ((), ())), "highest", np.int32), target=target
    )
    assert_same(dot(x, y), x.astype("i4") @ y.astype("i4"))


@pytest.mark.parametrize(("m", "n"), [(1, 1), (5, 5), (16, 16)])
def test_long_float32_sums_stay_accurate(target, m, n):
    x, y = np.full((m, 100_000), 1 / 255, "f4"), np.ones((100_000, n), "f4")
    assert_same(nbx.jit(np.matmul, target=target)(x, y), (widened(x) @ y).astype("f4"))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [("bi,bi->b", [(9, 64)] * 2), ("ii", [(5, 5)]), ("iij->ji", [(4, 4, 3)]), ("ba", [(2, 3)]),
     ("i,j", [(3,), (4,)]), ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]), ("i,i,i", [(7,)] * 3),
     ("ij,ij->j", [(1, 4), (3, 4)]), ("ij,jk,kl,l->i", [(3, 9), (9, 4), (4, 8), (8,)]),
     (",ij->i", [(), (2, 3)]), ("ij,jk,k->i", [(3, 0), (0, 2), (2,)]), ("ab,cd,ef->", [(2, 3)] * 3),
     ("aB,Bc", [(2, 3), (3, 4)])],
)  # fmt: skip
@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_einsum(target, rng, equation, shapes, dtype):
    arrays = [random(rng, shape, dtype) for shape in shapes]
    check(lambda *arrays: np.einsum(equation, *arrays), *arrays, target=target, scale=100)


def test_other_products(target, rng):
    def products(a, b, v):
        return (
            np.tensordot(a, b, 1), np.tensordot(a, b, ([2, 0], [0, 1])), np.tensordot(v, v, 0),
            np.dot(a, np.swapaxes(a, 1, 2)), np.dot(a, 2.0), np.inner(a, v), np.outer(v, b),
            np.vdot(a, a), np.vecdot(a, v), np.matvec(a, v), np.vecmat(v, b),
            np.einsum(b, [0, 1], v, [0], [1]),
        )  # fmt: skip

    check(
        products,
        *(random(rng, s, "c16") for s in [(2, 3, 4), (4, 2), (4,)]),
        target=target,
        scale=20,
    )


@pytest.mark.parametrize(("m", "k", "n"), [(5, 6, 7), (70, 300, 90), (70, 30, 1)])
def test_producers_and_consumers_fuse(target, rng, m, k, n):
    def layer(x, w, bias):
        return np.tanh((np.exp(x).T @ (w + 1) / k + bias).T[::-1])

    args = random(rng, (k, m)), random(rng, (k, n)), random(rng, n)
    check(layer, *args, target=target, scale=8)
    assert len(kernel_names(layer, *args, target=target)) == 1


@pytest.mark.parametrize("batch", [65_535, 65_536])
def test_batches_at_the_grid_limit(target, rng, batch):
    x, y = rng.random((batch, 15, 4), "f4"), rng.random((batch, 4, 1), "f4")
    check(np.matmul, x, y, target=target)
