"""The exact ufuncs, casts and dtype promotion. test_maths.py has the approximated functions."""

import itertools
import warnings

import numpy as np
import pytest

import nbx
from tests.support import DTYPES, assert_same, check, random

pytestmark = pytest.mark.slow_on("rocm-sim")

EXACT = """
    add subtract multiply square divide reciprocal floor_divide remainder fmod divmod sqrt negative
    positive absolute fabs sign conjugate maximum minimum fmax fmin equal not_equal less less_equal
    greater greater_equal logical_and logical_or logical_xor logical_not bitwise_and bitwise_or
    bitwise_xor invert left_shift right_shift bitwise_count isnan isinf isfinite signbit copysign
    heaviside nextafter spacing frexp modf floor ceil trunc rint deg2rad rad2deg
""".split()

# With a zero of each sign, NumPy's choice depends on the processor.
ANY_ZERO = ("maximum", "minimum", "fmax", "fmin")
# These are exact only for real numbers.
REAL_ONLY = ("sqrt", "absolute", "sign")


def awkward(rng, dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = [low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 32, 63, 64, high - 1, high]
        return np.concatenate(
            [np.array([n for n in edges if n >= low], dtype), random(rng, 6, dtype)]
        )
    if dtype.kind == "c":
        parts = [0.0, 1.0, -2.5, np.inf, np.nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.smallest_normal,
        0.1,
        0.5,
        1,
        1.5,
        2,
        2.5,
        7,
        info.max,
        np.inf,
    ]
    sizes = np.array(sizes, dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype), random(rng, 6, dtype) * 9])


def takes(ufunc, dtype):
    if dtype.kind == "c" and ufunc.__name__ in REAL_ONLY:
        return False
    try:
        ufunc.resolve_dtypes((dtype,) * ufunc.nin + (None,) * ufunc.nout)
    except TypeError:
        return False
    # An integer's reciprocal goes through an infinite float, whose conversion is undefined.
    return not (ufunc is np.reciprocal and dtype.kind in "biu")


def assert_identical(got, want, name):
    assert got.dtype == want.dtype, name
    if want.dtype.kind == "c":
        finite = np.isfinite(want)
        assert_same(got[finite], want[finite])
        np.testing.assert_array_equal(np.isfinite(got), finite, name)
        return
    if name in ("deg2rad", "rad2deg"):
        np.testing.assert_array_max_ulp(np.nan_to_num(got), np.nan_to_num(want), 1)
    else:
        np.testing.assert_array_equal(got, want, name)
    if want.dtype.kind == "f" and name not in ANY_ZERO:
        numbers = ~np.isnan(want)
        np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(want[numbers]), name)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_exact_ufuncs_on_awkward_values(target, rng, dtype):
    values = awkward(rng, dtype)
    x, y = np.resize(np.repeat(values, len(values)), 1024), np.resize(values, 1024)
    ufuncs = [u for u in (getattr(np, name) for name in EXACT) if takes(u, dtype)]

    def everything(x, y):
        return [u(*(x, y)[: u.nin]) for u in ufuncs]

    with np.errstate(all="ignore"):
        wants = everything(x, y)
    for ufunc, got, want in zip(
        ufuncs, nbx.jit(everything, target=target)(x, y), wants, strict=True
    ):
        for pair in zip(got, want, strict=True) if ufunc.nout > 1 else [(got, want)]:
            assert_identical(*pair, ufunc.__name__)


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8"])
def test_gcd_lcm_and_integer_powers(target, rng, dtype):
    values = awkward(rng, np.dtype(dtype))
    x, y = np.resize(np.repeat(values, len(values)), 1024), np.resize(values, 1024)
    check(lambda x, y: (np.gcd(x, y), np.lcm(x, y), x ** (y & 63), x**5, x**0), x, y, target=target)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_ldexp(target, rng, dtype):
    n = np.array(
        [-(2**31), -2200, -1074, -1030, -149, -130, -20, -1, 0, 5, 127, 1023, 2100, 2**31 - 1], "i4"
    )
    check(np.ldexp, awkward(rng, np.dtype(dtype))[:, None], n, target=target, ulps=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_casts(target, rng, dtype):
    x = awkward(rng, dtype)
    in_range = np.abs(random(rng, 32, dtype) * 30).astype(dtype) if dtype.kind in "fc" else x

    def casts(x, in_range):
        return [(in_range if to.kind in "iu" else x).astype(to) for to in DTYPES]

    with warnings.catch_warnings(action="ignore"):
        check(casts, x, in_range, target=target, ulps=0)


def test_every_float16_survives_and_ties_round_to_even(target):
    halves = np.arange(2**16, dtype="u2").view("f2")
    check(lambda x: (x.astype("f4"), x * 1), halves, target=target, ulps=0)
    steps = np.sort(halves[np.isfinite(halves)]).astype("f8")
    ties = np.append((steps[1:] + steps[:-1]) / 2, 65520)
    near = np.stack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    check(lambda x: (x.astype("f2"), x.astype("f4").astype("f2")), near, target=target, ulps=0)


def test_promotion_of_every_pair():
    def promoted(x, y):
        return [z.dtype.name for z in (x * y, y / x, np.where(x > 0, x, y))]

    for first, second in itertools.product(DTYPES, [*DTYPES, True, 3, 0.5, 1j]):
        x, y = np.ones(2, first), np.ones(2, second) if isinstance(second, np.dtype) else second
        assert nbx.jit(promoted)(x, y) == promoted(x, y)


def test_result_dtypes(target):
    def f(small, x, single):
        return (
            small.cumsum(),
            3 + np.int16(1) + x,
            x.astype("i4") + single,
            single * 0.1,
            np.fix(single),
            (x > 0) ** 2,
        )

    check(
        f,
        np.full(3, 100, "i1"),
        np.arange(3, dtype="i2"),
        np.full(3, 1.5, "f4"),
        target=target,
        ulps=0,
    )


def test_integers_compare_exactly_across_signs_and_ranges(target):
    signed, unsigned = np.array([-1, 2**63 - 1, 5]), np.array([2**64 - 1, 2**63, 5], "u8")

    def compare(s, u, n):
        return s < u, u <= s, s == u, u > -1, s.astype("i1") < n, s < 2**70

    check(compare, signed, unsigned, 1000, target=target)


def test_products_are_not_fused_into_sums(target, rng):
    x, y = random(rng, 100), random(rng, 100)
    assert not nbx.jit(lambda x, y, z: x * y - z, target=target)(x, y, x * y).any()


@pytest.mark.parametrize("power", [1, 2, 3, 4, -1, 0.5])
def test_simple_powers(target, rng, power):
    check(lambda x: x**power, awkward(rng, np.dtype("f4")), target=target)
