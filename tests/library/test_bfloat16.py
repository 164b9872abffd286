"""bfloat16, beside what NumPy makes of it through ml_dtypes."""

import re

import numpy as np
import pytest
from ml_dtypes import bfloat16

import nbx
from nbx.device import exchange
from nbx.targets.gpu import dlpack
from tests.library.test_functions import (
    CASES,
    TOLERANCE,
    assert_described_alike,
    name,
    retyped,
)
from tests.processes import python
from tests.ptx.target import interpreted
from tests.support import assert_same, check, check_mapped, each, random, slow_for
from tools import list_functions

pytestmark = [pytest.mark.slow_on("rocm-sim"), pytest.mark.filterwarnings("ignore")]

BFLOAT16 = np.dtype(bfloat16)
EVERY = np.arange(2**16, dtype=np.uint16).view(bfloat16)


def assert_identical(got, want):
    assert got.dtype == want.dtype
    is_nan = np.isnan(want)
    np.testing.assert_array_equal(np.isnan(got), is_nan)
    assert got[~is_nan].tobytes() == want[~is_nan].tobytes()


def test_arithmetic_rounds_after_each_step(target, rng):
    def function(x, y):
        return (x * y + x) / y - np.sqrt(abs(x)) + 0.3

    x, y = EVERY[::7], rng.permutation(EVERY)[::7]
    assert_identical(nbx.jit(function, target=target)(x, y), function(x, y))


@pytest.mark.parametrize("dtype", slow_for(["f4", "f8", "f2", "i4", "u8"], ["f2", "i4", "u8"]))
def test_conversions_round_once(dtype, target):
    """Just below, at and just above the tie between each pair of neighbours."""
    ties = (EVERY[::5].astype("f4").view("u4") + 0x8000).view("f4")
    if np.dtype(dtype).kind == "f":
        x = ties.astype(dtype)
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
    else:
        x = ties[(ties > 1) & (ties < 2**31 - 2)].astype(dtype)
        x = np.concatenate([x - 1, x, x + 1])
    assert_identical(nbx.jit(lambda x: x.astype(bfloat16), target=target)(x), x.astype(bfloat16))


def has_loop(ufunc):
    try:
        return BFLOAT16 in ufunc.resolve_dtypes((BFLOAT16,) * ufunc.nin + (None,) * ufunc.nout)
    except TypeError:
        return False


@pytest.mark.slow
@each(*filter(has_loop, list_functions.UFUNCS))
def test_ufuncs(function, rng):
    special = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan], bfloat16)
    x, y = np.meshgrid(
        *[np.concatenate([special, rng.choice(EVERY, 40), random(rng, 40, bfloat16)])] * 2
    )
    check(lambda *args: function(*args), *(x, y)[: function.nin], target="cpu", ulps=1)


@pytest.mark.slow
@pytest.mark.parametrize("key", CASES, ids=name)
def test_every_function(key, rng):
    for case in CASES[key]:
        if args := retyped(key, case, rng, BFLOAT16):
            assert_described_alike(case, args)
            if re.search(
                r"\.(nan(mean|sum|quantile)|median|clip|histogram|fft2|convolve)$", name(key)
            ):
                check(case, *args, target="cpu", **TOLERANCE)


def test_sums_are_made_in_single_precision(target):
    """NumPy's own stop growing at 256."""
    got = nbx.jit(lambda x: (x.sum(), x.mean()), target=target)(np.ones(1024, bfloat16))
    assert_same(got, (bfloat16(1024), bfloat16(1)), ulps=0)


def test_scalars_constants_loops_and_sorts(target, rng):
    table = random(rng, 5, bfloat16)

    def function(x, step):
        total = bfloat16(0)
        for _ in range(300):
            total = total * step + bfloat16(x[0].astype(float) / 3)
        return total, np.sort(x * np.array([1, 2, 3, 4, 5], bfloat16)) + table, x.argmax()

    x = random(rng, (9, 5), bfloat16)
    check_mapped(function, x, np.full(9, 0.5, bfloat16), target=target, ulps=0)
    check(function, x[0], bfloat16(0.25), target=target, ulps=0)


def test_masks(rng):
    def function(x, w):
        picked = x[x > 0]
        products = w[x > 0].T @ picked, np.dot(picked, picked)
        return np.sort(picked), picked.max(), picked.mean(), np.unique(x), products

    check(function, random(rng, 9, bfloat16), random(rng, (9, 2), bfloat16), target="cpu", scale=1)


def test_derivatives(rng):
    x, w = random(rng, (4, 6), bfloat16), random(rng, 6, bfloat16)
    got = nbx.grad(lambda w: np.tanh(np.dot(x, w)).sum())(w)
    wide = x.astype(float)
    want = wide.T @ (1 - np.tanh(wide @ w.astype(float)) ** 2)
    assert_same(got, want.astype(bfloat16), scale=2)


def products(x, y):
    return x @ y, np.dot(x, y)


def assert_products(got, x, y):
    exact = x.astype(float) @ y.astype(float)
    assert_same(got[0], exact.astype("f4"), scale=len(y) ** 0.5)
    assert_same(got[1], exact.astype(bfloat16), ulps=1, scale=1e-3)


def test_products(target, rng):
    x, y = random(rng, (40, 72), bfloat16), random(rng, (72, 24), bfloat16)
    assert_products(nbx.jit(products, target=target)(x, y), x, y)


@pytest.mark.parametrize("arch", ["sm_80", pytest.param("sm_90", marks=pytest.mark.slow)])
def test_products_in_ptx_use_tensor_cores(arch, rng):
    """The elements are far beyond float16, and the second operand's rows are out of alignment."""
    x, y = random(rng, (40, 72), bfloat16), random(rng, (72, 25), bfloat16)
    f, scale = nbx.jit(products, target=interpreted(arch)), bfloat16(2.0**40)
    for function in (np.matmul, np.dot):
        lowered = nbx.jit(function, target=nbx.get_target("cuda", arch=arch)).lower(x, y)
        assert ".f32.bf16.bf16.f32" in lowered.as_text("asm")
    assert_products(f(x * scale, y / scale), x, y)


def test_convolutions(target, rng):
    x, w = random(rng, (2, 16, 7, 6), bfloat16), random(rng, (24, 16, 3, 3), bfloat16)

    def convolve(x, w):
        return nbx.conv_general_dilated(x, w, (1, 1), "SAME")

    want = nbx.jit(convolve, target="cpu")(x.astype(float), w.astype(float)).astype(bfloat16)
    assert_same(nbx.jit(convolve, target=target)(x, w), want, ulps=1, scale=1e-3)


def test_device_arrays(gpu, rng):
    x = random(rng, (3, 4), bfloat16)
    there = nbx.device_put(x, gpu)
    assert_same(np.asarray(there.T[1:] * 2), x.T[1:] * 2, ulps=0)
    capsule = exchange.to_dlpack(there._data, None, dlpack.VERSION, False)
    assert dlpack.interface(capsule)["typestr"] == BFLOAT16


def test_nbx_does_not_need_the_package():
    call = "nbx.jit(np.matmul, target='cuda-sim')(*np.ones((2, 40, 40), 'f2'))[0, 0]"
    assert (
        python(
            "-c",
            f"import sys; sys.modules['ml_dtypes'] = None; import nbx, numpy as np; print({call})",
        )
        == "40.0"
    )
