"""Products of a few rows or columns and a large matrix, on the CPU."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nbx
from tests.kernels.test_cpu_schedules import cpu_with
from tests.support import assert_same, assert_sum, check, kernel_names, random, rngs, widened


def assert_product(x, y):
    wide = x.astype(np.clongdouble) if x.dtype == "c16" else widened(x)
    assert_sum(nbx.jit(np.matmul)(x, y), wide @ widened(y), x.dtype, x.shape[-1])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("m", "k", "n", "dtype"),
    [(1, 301, 131, "c16"), (3, 1031, 77, "c8"), (7, 531, 1103, "f4"), (19, 257, 256, "f8"),
     (5, 20_011, 6, "f8"), (2, 2051, 45, "i1")],
)  # fmt: skip
def test_parts_blocks_and_edges(rng, m, k, n, dtype, order):
    x, y = random(rng, (m, k), dtype), np.asarray(random(rng, (k, n), dtype), order=order)
    assert "matmul_skinny" in kernel_names(np.matmul, x, y, target="cpu")
    assert_product(x, y)


@given(
    m=st.integers(1, 33),
    k=st.sampled_from([17, 128, 255, 1024, 2049]),
    n=st.sampled_from([2, 9, 64, 256, 1027]),
    batch=st.sampled_from([(), (2,)]),
    dtype=st.sampled_from(["f4", "f8", "c8", "i4"]),
    flips=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    rng=rngs,
)
def test_any_side_and_layout(m, k, n, batch, dtype, flips, rng):
    x, y = random(rng, (*batch, m, k), dtype), random(rng, (*batch, k, n), dtype)
    x, y = (z.mT.copy().mT if flip else z for z, flip in zip((x, y), flips, strict=False))
    assert_product(*((y.mT, x.mT) if flips[2] else (x, y)))


@pytest.mark.parametrize("order", "CF")
def test_fused_work_and_an_update_in_place(rng, order):
    def layer(out, x, w):
        out += np.tanh(np.exp(x) @ (w + 1) / len(w))

    w = np.asarray(random(rng, (1029, 53)), order=order)
    check(layer, random(rng, (5, 53)), random(rng, (5, 1029)), w, target="cpu", scale=8)


@pytest.mark.parametrize("order", "CF")
def test_a_special_value_reaches_only_its_own_results(rng, order):
    x, y = random(rng, (3, 203)), np.asarray(random(rng, (203, 101)), order=order)
    x[1, 0], y[0, 7], y[-1, -1] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        assert_same(nbx.jit(np.matmul)(x, y), np.einsum("ik,kj", x, y), scale=200)


@pytest.mark.parametrize("order", "CF")
def test_the_number_of_threads_changes_no_bit(rng, order):
    x, y = random(rng, (3, 600), "f4"), np.asarray(random(rng, (600, 1501), "f4"), order=order)
    found = [nbx.jit(np.matmul, target=cpu_with(threads=n))(x, y) for n in (1, 16)]
    np.testing.assert_array_equal(*found)
