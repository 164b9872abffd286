"""Numbers that try a maths function hard, and its error in last places."""

import mpmath
import numpy as np

SIZE = 1 << 15  # Every call has this size, so a function is compiled once for all its tests.

# Where SciPy's own answer is off by more than the bound, the true one is the judge.
EXACT = {
    "erfc": mpmath.erfc,
    "erfcx": lambda x: mpmath.exp(mpmath.mpf(x) ** 2) * mpmath.erfc(x),
    "i0": lambda x: mpmath.besseli(0, x),
    "i0e": lambda x: mpmath.besseli(0, x) * mpmath.exp(-abs(x)),
    "i1": lambda x: mpmath.besseli(1, x),
    "i1e": lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)),
    "log_ndtr": lambda x: mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x)),
    "ndtr": mpmath.ncdf,
}


def by_mpmath(function, x):
    with mpmath.workdps(30):
        return np.array([np.longdouble(str(function(float(value)))) for value in x])


def corrected(name, x, got, want):
    """SciPy's result for a special function, with the true value wherever that is the judge."""
    if name in EXACT and want.dtype.kind == "f":
        differs = abs(got - want) > 4 * np.spacing(abs(want))
        want[differs] = by_mpmath(EXACT[name], x[differs])
    return want


def signed(values, dtype):
    values = np.array(values, dtype)
    return np.concatenate([values, -values])


def landmarks(dtype):
    """Special values, and both sides of each place where some function changes its method."""
    info = np.finfo(dtype)
    ends = np.array([info.smallest_subnormal, info.smallest_normal, info.max], dtype)
    powers = [0.5, 1, 2, 4, info.eps, 1 / info.eps, 2 / info.eps, 2 ** (info.nmant - 6)]
    others = [0, 3, 6, 20, 40, np.inf, np.nan, np.sqrt(0.5), np.pi / 4, np.pi / 2, np.pi]
    overflows = [*np.log(ends), *np.log2(ends), np.log(info.max) + np.log(2)]
    x = np.array([*ends, *powers, *others, *overflows], dtype)
    return signed([*x, *np.nextafter(x, dtype(0)), *np.nextafter(x, dtype(np.inf))], dtype)


def real_samples(dtype, seed=0):
    rng, info, count = np.random.default_rng(seed), np.finfo(dtype), SIZE // 8
    signs = rng.choice([-1, 1], count)
    groups = [
        np.frombuffer(rng.bytes(count * info.dtype.itemsize), dtype),
        *(rng.uniform(-reach, reach, count) for reach in (1, 2, 8, 1.5 * info.maxexp)),
        signs * 2 ** rng.uniform(-60, 60, count),
        signs * (1 + rng.normal(size=count) * 2 ** rng.uniform(-info.nmant, 0, count)),
        np.rint(2 ** rng.uniform(0, info.nmant, count)) * (np.pi / 2),
    ]
    x = np.concatenate([group.astype(dtype) for group in groups])
    x[: len(landmarks(dtype))] = landmarks(dtype)
    return x * 1  # Quiets signalling NaNs, which C libraries treat in their own ways.


def grid(values, rank=2):
    return [axis.ravel() for axis in np.meshgrid(*[values] * rank)]


def real_pairs(dtype):
    """Half of like size, and half unrelated."""
    x, y = real_samples(dtype, seed=1), real_samples(dtype, seed=2)
    y[::2] = np.random.default_rng(3).permutation(y[::2])
    return x, y


def assert_within(ulps, got, wanted, *inputs, scale=None):
    """In last places of `scale`. Without one, of `wanted`, and signs of zeros must agree too."""
    if got.dtype.kind == "c":
        assert_within(ulps, got.real, wanted.real, *inputs, scale=scale)
        assert_within(ulps, got.imag, wanted.imag, *inputs, scale=scale)
        return
    rounded = wanted.astype(got.dtype)
    size = abs(rounded if scale is None else scale.astype(got.dtype))
    unit = np.spacing(np.fmin(size, np.finfo(got.dtype).max / 1.5))
    close = abs(got - wanted) / unit <= ulps
    good = close | (got == rounded) | np.isnan(got) & np.isnan(rounded)
    if scale is None:
        good &= (rounded != 0) | (np.signbit(got) == np.signbit(rounded))
    wrong = [([x[i] for x in inputs], got[i], rounded[i]) for i in np.flatnonzero(~good)]
    assert not wrong, f"{len(wrong)} wrong (inputs, got, wanted): {wrong[:5]}"
