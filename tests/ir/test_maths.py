"""The approximated functions, against NumPy and against the same functions in more precision."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.special

import nbx
from tests.accuracy import (
    SIZE,
    assert_within,
    by_mpmath,
    grid,
    landmarks,
    real_pairs,
    real_samples,
    signed,
)
from tests.support import each

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
reals = pytest.mark.parametrize("dtype", [np.float32, np.float64])
complexes = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])

WIDER = {"f": np.float64, "d": np.longdouble, "F": np.complex128, "D": np.clongdouble}
EXPONENTIAL = [np.exp, np.exp2, np.expm1, np.log, np.log2, np.log10, np.log1p]
FORWARD = [np.sin, np.cos, np.tan, np.sinh, np.cosh, np.tanh]
INVERSE = [np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh]


def compiled(function, target, *args):
    jitted = nbx.jit(lambda *xs: function(*xs), target=target)
    result = jitted(*(np.resize(x, SIZE) for x in args))
    assert result.dtype == function(*(x[:1] for x in args)).dtype
    return result[: len(args[0])]


def precisely(function, *args):
    return function(*(x.astype(WIDER[x.dtype.char]) for x in args))


def join(real, imag):
    return np.stack([real, imag], axis=-1).view(np.result_type(real, np.complex64))[:, 0]


def complex_samples(dtype):
    z = join(*real_pairs(np.finfo(dtype).dtype.type))
    z[::64] = np.exp(1j * np.linspace(-4, 4, SIZE // 64))
    return z[np.isfinite(z)]


def complex_edges(dtype, rank=1):
    """Axes, branch points, both sides of each cut, infinities and NaNs."""
    axes = grid(signed([0, 0.5, 1, 2, 3, np.inf, np.nan], np.finfo(dtype).dtype), 2 * rank)
    return [join(real, imag) for real, imag in zip(axes[::2], axes[1::2], strict=True)]


def assert_accurate(function, target, *args):
    got = compiled(function, target, *args)
    assert_within(4, got, function(*args), *args)
    assert_within(3, got, precisely(function, *args), *args)


# Real functions


@reals
@each(*EXPONENTIAL, *FORWARD, *INVERSE, np.cbrt)
def test_real_function(function, dtype, target):
    assert_accurate(function, target, real_samples(dtype))


@reals
@each(np.arctan2, np.hypot, np.power)
def test_real_function_of_two(function, dtype, target):
    assert_accurate(function, target, *real_pairs(dtype))
    assert_accurate(function, target, *grid(landmarks(dtype)))


@reals
def test_power_where_the_logarithm_is_magnified_most(dtype, target):
    rng = np.random.default_rng(4)
    x = rng.uniform(0.6, 1.5, SIZE).astype(dtype)
    y = (rng.uniform(-1.2, 1.2, SIZE) * np.log(np.finfo(dtype).max) / np.log(x)).astype(dtype)
    assert_accurate(np.power, target, x, y)
    assert_accurate(np.power, target, -x, np.rint(y))


@reals
@each(np.logaddexp, np.logaddexp2)
def test_log_add(function, dtype, target):
    """The sum can cancel, in NumPy as here, so errors are measured against its larger term."""
    for x, y in (real_pairs(dtype), grid(landmarks(dtype))):
        wanted, larger = function(x, y), np.maximum(x, y)
        scale = np.fmax(abs(wanted), abs(larger))
        assert_within(4, compiled(function, target, x, y), wanted, x, y, scale=scale)


@reals
def test_exact_results_are_exact(dtype, target):
    def check(function, *columns):
        *args, wanted = (np.array(x, dtype) for x in np.broadcast_arrays(*columns))
        np.testing.assert_array_equal(compiled(function, target, *args), wanted)

    info, n = np.finfo(dtype), np.arange(1, 250)
    for function in (np.exp, np.cos, np.cosh, scipy.special.erfc):
        check(function, [0], 1)
    for function in (np.log, np.arccos, np.arccosh):
        check(function, [1], 0)
    check(np.arcsin, [1], np.pi / 2)
    check(np.arctan2, [1, 1, 1, 0], [1, 0, -1, -1], np.pi / 4 * np.arange(1, 5))
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    check(np.exp2, exponents, np.ldexp(1.0, exponents))
    check(np.log2, np.ldexp(1.0, exponents), exponents)
    check(np.power, 2, exponents, np.ldexp(1.0, exponents))
    decades = np.arange(11 if dtype == np.float32 else 23)
    check(np.log10, [float(10 ** int(k)) for k in decades], decades)
    check(np.power, 10, decades, [float(10 ** int(k)) for k in decades])
    check(np.cbrt, -(n**3), -n)
    check(np.hypot, n**2 - 1, 2 * n, n**2 + 1)
    check(np.power, n**2, 0.5, n)
    check(np.power, real_samples(dtype), 1, real_samples(dtype))
    powers = [(b, k, b**k) for b, k in itertools.product(range(-99, 100), range(34))]
    check(np.power, *zip(*(row for row in powers if abs(row[2]) < 2**info.nmant), strict=True))


@reals
@each(np.sin, np.cos, np.tanh, scipy.special.erf, scipy.special.expit)
def test_bounded_functions_stay_in_bounds(function, dtype, target):
    assert not np.any(abs(compiled(function, target, real_samples(dtype))) > 1)


@reals
@each(scipy.special.erf, scipy.special.expit)
def test_special_function(function, dtype, target):
    x = real_samples(dtype)
    assert_within(4, compiled(function, target, x), function(x), x)


@reals
def test_erfc(dtype, target):
    """SciPy's float64 erfc loses hundreds of ulp in the tail, so mpmath is the judge there."""
    x = real_samples(dtype)
    x = x[~((x > 0.5) & (x < 28))]
    assert_within(4, compiled(scipy.special.erfc, target, x), scipy.special.erfc(x), x)
    x = (np.linspace(0.7, 5.3, 600) ** 2).astype(dtype)
    assert_within(3, compiled(scipy.special.erfc, target, x), by_mpmath(mpmath.erfc, x), x)


@reals
@each(scipy.special.erfinv, scipy.special.erfcinv)
def test_inverse_error_function(function, dtype, target):
    small = np.geomspace(np.finfo(dtype).smallest_subnormal, 1, 3000, dtype=float)
    gaps = np.geomspace(np.finfo(dtype).epsneg, 1, 3000)
    x = np.concatenate([landmarks(dtype), small, 1 - gaps, 2 - gaps, np.linspace(-1, 2, 3001)])
    x = x.astype(dtype)
    wanted = function(x)
    if function is scipy.special.erfcinv and dtype is np.float64:
        # Where SciPy changes its formula it is itself off by 6 ulp, so mpmath is the judge there.
        seam = abs(abs(x - 1) - 0.72) < 0.1
        wanted[seam] = by_mpmath(lambda q: mpmath.erfinv(1 - q), x[seam])
    assert_within(4, compiled(function, target, x), wanted, x)


@reals
def test_gammaln(dtype, target):
    """SciPy's float64 gammaln is inexact near its roots, so mpmath judges the finite results."""
    function = scipy.special.gammaln
    x = np.array(
        [0, -0.0, 1, 2, -1, -2, -1e30, np.finfo(dtype).max, np.inf, -np.inf, np.nan], dtype
    )
    assert_within(0, compiled(function, target, x), function(x), x)
    x = real_samples(dtype)[::64]
    x = x[np.isfinite(function(x))]
    wanted = by_mpmath(lambda value: mpmath.loggamma(value).real, x)
    assert_within(4, compiled(function, target, x), wanted, x)


# Complex functions


@complexes
@each(np.absolute, np.sign, np.sqrt, *EXPONENTIAL, *FORWARD, *INVERSE)
def test_complex_cuts_and_special_values(function, dtype, target):
    (z,) = complex_edges(dtype)
    assert_within(4, compiled(function, target, z), function(z), z)


@complexes
@each(np.absolute, np.sqrt, np.exp, np.sin, np.cos, np.sinh, np.cosh, *INVERSE)
def test_complex_function_part_by_part(function, dtype, target):
    z = complex_samples(dtype)
    assert_within(4, compiled(function, target, z), precisely(function, z), z)


@complexes
@each(np.log, np.log2, np.log10, np.tan, np.tanh)
def test_complex_function_by_modulus(function, dtype, target):
    z = complex_samples(dtype)
    wanted = precisely(function, z)
    assert_within(4, compiled(function, target, z), wanted, z, scale=abs(wanted))


@complexes
@each(np.sign, np.exp2, np.expm1, np.log1p)
def test_complex_function_that_follows_numpys_formula(function, dtype, target):
    """NumPy's expm1 and log1p cancel, so errors are measured against the terms that do."""
    z = complex_samples(dtype)
    wanted = function(z)
    terms = {np.expm1: abs(np.expm1(z.real)) + 2 * np.sin(z.imag / 2) ** 2, np.log1p: 1}
    scale = np.fmax(abs(wanted), terms.get(function, 0))
    assert_within(4, compiled(function, target, z), wanted, z, scale=scale)


def assert_power_agrees(z, w, target):
    """NumPy's is `exp(w * log(z))`, whose error grows with that exponent."""
    got, wanted = compiled(np.power, target, z, w), np.power(z, w)
    growth = np.nan_to_num(1 + abs(w * np.log(z)), nan=1, posinf=1)
    assert_within(4, got, wanted, z, w, scale=abs(wanted) * growth)


@complexes
def test_complex_power(dtype, target):
    rng = np.random.default_rng(5)
    z, w = (rng.normal(size=(2, SIZE)) + 1j * rng.normal(size=(2, SIZE))).astype(dtype)
    assert_power_agrees(z * 2 ** rng.uniform(-20, 20, SIZE).astype(z.real.dtype), w, target)
    z, w = complex_edges(dtype, rank=2)
    for half in (slice(0, None, 2), slice(1, None, 2)):
        assert_power_agrees(z[half], w[half], target)


@complexes
def test_small_whole_powers_of_complex_numbers_are_products(dtype, target):
    z = complex_samples(dtype)
    n = np.resize(np.arange(-99, 100), len(z)).astype(dtype)
    assert_within(4, compiled(np.power, target, z, n), np.power(z, n), z, n)
