"""Corners of `scipy.special` and the smaller modules. test_designs.py has the random calls."""

import numpy as np
import pytest
from scipy import integrate, ndimage, special, stats
from scipy.spatial import distance

import nbx
from nbx.errors import UnsupportedError
from tests.accuracy import EXACT, corrected
from tests.support import assert_same, check, check_mapped, random, without_fallback

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.slow_on("cuda-sim", "rocm-sim")]

EDGES = [0.0, -0.0, 1, -1, 2, 0.5, 5e-324, 1e-300, 1e300, -1e300, np.inf, -np.inf, np.nan]
UNARY = "cbrt entr erfcinv erfinv exp10 exp2 expm1 exprel log1p ndtri"


@pytest.mark.parametrize("name", [*UNARY.split(), *EXACT])
def test_special_functions_over_their_range(name, rng, target):
    wide = 10 ** rng.uniform(-320, 2.8, 300)
    x = np.concatenate(
        [EDGES, rng.uniform(-3, 3, 300), rng.normal(0, 12, 100), wide, -wide, 1 - wide]
    )
    function = getattr(special, name)
    got, want = nbx.jit(lambda x: function(x), target=target)(x), function(x)
    assert_same(got, corrected(name, x, got, want))


def test_special_functions_of_two_arguments(rng, target):
    x = np.concatenate([EDGES, rng.uniform(0, 3, 20)])
    check(lambda x, y: (special.rel_entr(x, y), special.huber(x, y)), x[:, None], x, target=target)
    check(lambda x, y: special.kl_div(x, y), x[:, None], x, target=target, scale=4)


def test_any_other_ufunc_runs_on_the_host(rng, target):
    def f(x, n):
        return special.gamma(x), special.jv(n, x), special.sici(x[0]), special.ndtr(1j * x)

    check(f, random(rng, (2, 3), "f4"), np.arange(3), target=target)
    check_mapped(f, random(rng, (4, 2, 3)), np.arange(4), target=target)


def test_counts_scores_and_centres(rng, target):
    def f(x, n):
        return (
            special.comb(n, 2),
            stats.zscore(x, ddof=1),
            stats.zscore(n, None),
            ndimage.center_of_mass(x),
        )

    x = rng.random((3, 4, 2)) * [0, 1] + 0.1
    check(f, x, np.arange(-1, 6), target=target, scale=8)


def test_odd_bessel_functions_have_scipys_zero():
    found = nbx.jit(lambda x: (special.i1(x), special.i1e(x)))(np.array([-0.0, 0.0, -1.0]))
    assert np.signbit(found).tolist() == [[False, False, True]] * 2


@pytest.mark.slow
def test_special_derivatives(rng):
    names = "erfcinv erfcx erfinv i0 i1e log_ndtr ndtri gamma digamma j0 j1 k0 k1".split()
    x = rng.uniform(0.1, 0.9, 2)
    tangents = nbx.jit(
        lambda x: nbx.jvp(lambda x: [getattr(special, n)(x) for n in names], [x], [x])[1]
    )
    for name, got in zip(names, tangents(x), strict=True):
        up, down = (getattr(special, name)(x * (1 + h)) for h in (1e-6, -1e-6))
        np.testing.assert_allclose(got, (up - down) / 2e-6, 1e-6, err_msg=name)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.slow
def test_the_normal_distribution(dtype, rng, target):
    frozen = stats.norm(1, scale=2)

    def f(x, scale):
        names = "pdf logpdf cdf sf logcdf logsf ppf isf".split()
        found = [getattr(stats.norm, name)(x, 0.5, scale=scale) for name in names]
        return found, frozen.cdf(x), stats.norm(x[0], 2).pdf(x[1]), stats.norm.ppf(x[2])

    x = np.array([0.3, 0.9, 0.01, 0, 1, -2, np.inf, np.nan], dtype)
    # Twice the bound, since SciPy's own `ndtr` is off by as much as 4 ulp at these points.
    check(f, x, np.array([[2.0], [0], [-1]]), target=target, ulps=8)


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda x: distance.cdist(x, x, "jaccard"), "metric='jaccard'"),
        (lambda x: distance.cdist(x, x, w=x[0]), "w="),
        (lambda x: integrate.romb(x, show=True), "show="),
        (lambda x: special.gamma(x, where=x > 0), "where="),
    ],
)
def test_refusals(call, text):
    with pytest.raises(UnsupportedError, match=text):
        without_fallback(call)(np.ones((2, 2)))


@pytest.mark.may_fall_back
def test_points_that_are_bools():
    with pytest.raises(TypeError, match="boolean subtract"):
        nbx.jit(lambda x: integrate.trapezoid(x, x))(np.array([False, True]))
