import functools

import numpy as np
from scipy import fft, integrate, sparse, special, stats
from scipy.spatial import distance

from tests.library.scipy.designs import BOTH, RANKS, call, calls, design
from tests.support import largest

METRICS = "euclidean sqeuclidean cityblock chebyshev minkowski cosine correlation".split()
NORMS = (None, "backward", "ortho", "forward")


def small(case):
    """Whole vectors, since each odd length at the end of a row would compile a formula again."""
    return case.array((*case.shape((3, 3, 3, 3))[1:], 8), 3)


@design(rank=RANKS)
def special_functions(case):
    names = """cbrt entr erf erfc erfcinv erfcx erfinv exp10 exp2 expit expm1 exprel i0 i0e
        i1 i1e log1p log_expit log_ndtr logit ndtr ndtri"""
    return calls(special, names, small(case))


@design(rank=RANKS)
def special_functions_with_roots(case):
    x, case.scale = small(case), 1
    names = "comb huber kl_div rel_entr xlog1py xlogy"
    return calls(special, names, x, case.array(x.shape[-1], 3)) + calls(special, "gammaln", x)


@design(rank=RANKS, has_axis=BOTH)
def along_axes(case):
    case.rounds_early()
    x, axis, case.scale = small(case), case.axis() if case.has_axis else None, 1
    return [
        *calls(special, "softmax log_softmax logsumexp", x, axis=axis),
        *calls(stats, "zscore", x, axis=axis, ddof=case.pick(0, 1)),
    ]


@design(rank=RANKS)
def normal_distribution(case):
    case.rounds_early()
    x = small(case)
    loc, scale = case.array(x.shape[-1], 2), case.array(x.shape, 4)
    names, case.scale = "pdf logpdf cdf sf logcdf logsf ppf isf", 1
    return calls(stats.norm, names, x, loc, scale, is_refused=case.is_complex)


@design(metric=METRICS, columns=(3, 11))
def distances(case):
    u, v = (case.array((n, case.columns), 12) for n in (2, 4))
    options, case.scale = {"metric": case.metric} | ({"p": 3} if "ski" in case.metric else {}), 1
    options["is_refused"] = case.is_complex  # For some metrics, SciPy drops the imaginary parts.
    condensed = case.array(6)
    return [
        *calls(distance, "cdist", u, v, **options),
        *calls(distance, "pdist", v, **options),
        *calls(distance, "squareform", condensed),
        *calls(distance, "squareform", distance.squareform(condensed)),
    ]


@design(rank=RANKS, spacing=("dx", "vector", "array"), count=(2, 5, 6))
def rules_on_samples(case):
    case.rounds_early()
    y, axis = case.lines(case.count)
    x = np.cumsum(case.rng.uniform(0.5, 1, y.shape), axis)
    if case.spacing == "vector":
        x = np.cumsum(case.rng.uniform(0.5, 1, case.count))
    options = {"axis": axis} | ({"dx": 0.3} if case.spacing == "dx" else {"x": x})
    case.scale, initial = largest(y), case.pick(None, 0)
    return [
        *calls(integrate, "trapezoid simpson", y, **options),
        *calls(integrate, "cumulative_trapezoid cumulative_simpson", y, initial=initial, **options),
        *calls(integrate, "romb", np.take(y, range(min(case.count, 5)), axis), dx=0.3, axis=axis),
    ]


def _product(cls, is_left, data, first, second, x):
    given = (data, (first, second)) if cls.__name__.startswith("coo") else (data, first, second)
    a = cls(given, shape=(6, 6))
    return x.T @ a if is_left else a @ x


@design(rank=(1, 2), is_left=BOTH, index=("i4", "i8"))
def sparse_products(case):
    """There are empty rows, and duplicates."""
    data, x = case.array(20, 64), case.array((6, 3)[: case.rank], 64)
    rows, columns = np.sort(case.rng.integers(1, 5, 20)), case.rng.integers(0, 6, 20)
    compressed = columns, np.searchsorted(rows, np.arange(7))
    found, case.scale = [], 20
    for layout, indices in [("csr", compressed), ("csc", compressed), ("coo", (rows, columns))]:
        arrays = data, *(each.astype(case.index) for each in indices), x
        for name in (f"{layout}_array", f"{layout}_matrix"):
            function = functools.partial(_product, getattr(sparse, name), case.is_left)
            found.append(call(f"scipy.sparse.{name}", function, *arrays))
    return found


def signals(case):
    """An array, and two of its axes if it has them."""
    x, case.scale = case.array(case.shape((7, 5, 4, 4), 2)), 0
    return x, case.rng.permutation(case.rank)[:2].tolist()


@design(rank=(1, 2, 3, 4, 1, 1), norm=NORMS)
def fourier(case):
    (x, axes), kinds = signals(case), "fft ifft rfft irfft hfft ihfft".split()
    several = " ".join(kind + suffix for kind in kinds for suffix in "2n")
    return [
        *calls(fft, " ".join(kinds), x, axis=axes[-1], norm=case.norm),
        *calls(fft, several, x, axes=axes, norm=case.norm),
        *calls(fft, "fftshift ifftshift", x, axes=axes),
    ]


@design(rank=(1, 2, 3, 4, 1, 1), norm=NORMS, type=(1, 2, 3, 4))
def cosines_and_sines(case):
    (x, axes), options = signals(case), {"norm": case.norm, "type": case.type}
    return [
        *calls(fft, "dct idct dst idst", x, axis=axes[0], **options),
        *calls(fft, "dctn idctn dstn idstn", x, axes=axes, **options),
    ]
