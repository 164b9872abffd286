"""The C maths functions that nbx writes for GPUs, run on the CPU against NumPy and mpmath."""

import mpmath
import numpy as np
import pytest

import nbx
from nbx.ir.builder import Builder
from nbx.ir.loops import Buffer
from nbx.ir.plan import Call, Plan
from nbx.targets.gpu.libm import FUNCTIONS
from tests.accuracy import assert_within, by_mpmath, grid, landmarks, real_pairs, real_samples

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
reals = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def evaluate(name, *arrays):
    b = Builder()
    *inputs, out = (Buffer(arrays[0].dtype, arrays[0].size) for _ in range(len(arrays) + 1))
    for _ in b.tasks(1):
        for at in b.loop(out.size):
            b.store(out, at, FUNCTIONS[name](b, *(b.load(x, at) for x in inputs)))
    kernel = b.finish(name, 1)
    plan = Plan([Call(kernel, tuple(kernel.parameters))], inputs, [out])
    return nbx.get_target("cpu").prepare(plan)(list(map(np.ascontiguousarray, arrays)))[0]


@reals
def test_fmod_is_exact(dtype):
    x, y = map(np.concatenate, zip(real_pairs(dtype), grid(landmarks(dtype)), strict=True))
    assert_within(0, evaluate("fmod", x, y), np.fmod(x, y), x, y)


@reals
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_trigonometric_functions_of_huge_arguments(name, dtype):
    x = real_samples(dtype)
    # The float64 that is nearest to a multiple of π/2, and a number of every exponent.
    x = np.concatenate([x, [6381956970095103 * 2.0**797], 1.7 * 2.0 ** np.arange(1024)]).astype(
        dtype
    )
    x = x[~(abs(x) < 1)]
    wanted = getattr(np, name)(x.astype(np.longdouble))
    assert_within(3 if name == "tan" else 1.5, evaluate(name, x), wanted, x)


def test_lgamma(rng):
    x = np.array([0, -0.0, -1, -2, -24, -1e30, np.finfo(float).max, np.inf, -np.inf, 1, 2, np.nan])
    assert_within(0, evaluate("lgamma", x), np.array([*[np.inf] * 9, 0, 0, np.nan]), x)

    near = 2 ** rng.uniform(-48, 0, 600) * rng.choice([-1, 1], 600)
    spans = [rng.uniform(0, 4, 900), rng.uniform(-40, 40, 900), rng.integers(-40, 4, 600) + near]
    x = np.concatenate([real_samples(np.float64)[::32], *spans])
    x = x[(abs(x) < 1e305) & ((x > 0) | (x != np.rint(x)))]
    got, wanted = evaluate("lgamma", x), by_mpmath(lambda v: mpmath.loggamma(v).real, x)
    # Near the negative roots, it is the absolute error that is small.
    by_a_root = (x < -2) & (abs(wanted) < 1 / 8)
    assert_within(4, got[~by_a_root], wanted[~by_a_root], x[~by_a_root])
    assert abs(got - wanted)[by_a_root].max() < 2.0**-53
