import numpy as np

from tests.cases import cases

METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen
weibull linear median_unbiased normal_unbiased lower higher midpoint nearest""".split()

for _function in (np.sum, np.prod, np.max, np.amax, np.min, np.amin, np.any, np.all, np.mean):
    cases(_function, (lambda f: lambda t: f(t, (0, 2), keepdims=True))(_function))
for _function in (np.var, np.std, np.ptp, np.argmax, np.argmin, np.cumsum, np.cumprod, np.median):
    cases(_function, (lambda f: lambda m: f(m, 0))(_function))
for _name in "sum prod max min mean var std argmax argmin cumsum cumprod median".split():
    _function = getattr(np, f"nan{_name}")
    cases(_function, (lambda f: lambda gaps: f(gaps, 1))(_function))

cases(np.sum, lambda m, b: m.sum(dtype="f4", initial=2, where=b), lambda m, c: m.sum(0, out=c[0]))
cases(np.var, lambda c, v: np.var(c, 0, mean=v[None], correction=1))
cases(np.std, lambda m, b: m.std(ddof=1, where=b))
cases(np.nanmax, lambda gaps, b: np.nanmax(gaps, 0, keepdims=True, initial=-1, where=b))
cases(np.nanvar, lambda gaps: np.nanvar(gaps, 1, ddof=4))
cases(np.nanmean, lambda gaps, b: np.nanmean(gaps, 0, where=b))
cases(np.count_nonzero, lambda i: np.count_nonzero(i, 1))
cases(np.cumulative_sum, lambda m: np.cumulative_sum(m, axis=1, include_initial=True))
cases(np.cumulative_prod, lambda k: np.cumulative_prod(k, dtype=float, include_initial=True))
cases(
    np.median,
    lambda t, gaps: (np.median(t, (2, 0), keepdims=True), np.median(gaps, 0)),
    lambda k, empty: (np.median(k), np.median(empty, 0)),
)
cases(np.nanmedian, lambda gaps: np.nanmedian(gaps[:1], 0))
cases(
    np.quantile,
    lambda t, x: np.quantile(t, x, (0, 2)),
    lambda s: np.stack([np.quantile(s[0], np.arange(9) / 8, method=name) for name in METHODS]),
    lambda gaps: np.quantile(gaps, [[0.1], [0.7]], 0, keepdims=True),
    lambda i: (np.quantile(i, 1), np.quantile(i, 0.3, method="lower")),
)
cases(np.percentile, lambda m: np.percentile(m, [25, 90], 1))
cases(np.nanquantile, lambda gaps: np.nanquantile(gaps, [0.3, 1], 1, method="hazen"))
cases(np.nanpercentile, lambda gaps: np.nanpercentile(gaps, 30))
cases(
    np.average,
    lambda m, positive: np.average(m, 1, positive[0], returned=True),
    lambda t, positive: np.average(t, (2, 0), positive[:, :2], keepdims=True),
    lambda i: np.average(i, 0, returned=True),
)
cases(
    np.cov,
    lambda m: np.cov(m),
    lambda v, c: (np.cov(v, bias=True), np.cov(c, c[:, 0], rowvar=False, ddof=2)),
    lambda m, k, positive: np.cov(m, fweights=k + 1, aweights=positive[0]),
)
cases(np.corrcoef, lambda v, w: np.corrcoef(v, w), lambda c: np.corrcoef(c, rowvar=False))
cases(
    np.bincount,
    lambda k: np.bincount(k, minlength=6),
    lambda k, v: (np.bincount(k, v, 4), np.bincount([1, 7, 1, 0, 2], v)),
)
cases(
    np.histogram,
    lambda long: np.histogram(long, 4),
    lambda gaps, n: np.histogram(gaps, 3, (-1, 1), weights=n),
    lambda i: np.histogram(i, [-3, 0, 1, 3], density=True),
    lambda x: np.histogram(x, 2),
)
cases(np.histogram_bin_edges, lambda m, x: np.histogram_bin_edges(m, 3, (-x, 2)))
cases(
    np.histogram2d,
    lambda v, w: np.histogram2d(v, w, (2, 3)),
    lambda v, w, rising: np.histogram2d(v, w, rising, weights=w),
)
cases(np.histogramdd, lambda m: np.histogramdd(m.T[:, :3], 2, [(-9, 9), None, None], True))

cases(
    np.interp,
    lambda gaps, rising, v: np.interp(gaps, rising, v),
    lambda m, rising, c: np.interp(m, rising, c[0], left=7, right=-7),
    lambda m, v, w: np.interp(m, v, w, period=2),
    lambda i, x: (np.interp(i, [-2, 0, 1, 3], [1, np.inf, np.inf, 0]), np.interp(x, [0.5], [2], 1)),
)
for _function in (np.convolve, np.correlate):
    cases(
        _function,
        (lambda f: lambda long, v: f(long, v))(_function),
        (lambda f: lambda c, long: (f(long, c[:, 0], "same"), f(c[:, 0], long, "same")))(_function),
        (lambda f: lambda k, i: f(i[0, :2], k, "full"))(_function),
    )
cases(np.polyval, lambda u, m: np.polyval(u, m), lambda x: np.poly1d([1, 0, -2])(x))
cases(
    np.polynomial.polynomial.polyval,
    lambda m, u: np.polynomial.polynomial.polyval(m, u),
    lambda x, i, v: (
        np.polynomial.polynomial.polyval(v, i),
        np.polynomial.polynomial.polyval(x, [2]),
    ),
)
cases(
    np.polynomial.chebyshev.chebval,
    lambda m, u: np.polynomial.chebyshev.chebval(m, u),
    lambda x, i, v: (
        np.polynomial.chebyshev.chebval(v, i),
        np.polynomial.chebyshev.chebval(x, [2]),
        np.polynomial.chebyshev.chebval(0.3, v[:2]),
    ),
)
cases(np.polyadd, lambda u, v: np.polyadd(u, v))
cases(np.polysub, lambda v, k: np.polysub(v, k[:2]))
cases(np.polyder, lambda v: np.polyder(v, 2))
cases(np.polyint, lambda v, u: (np.polyint(v), np.polyint(v, 2, u)))
cases(np.polymul, lambda rising, u: np.polymul(rising + 9, u + 9))
cases(np.roots, lambda x: np.sort_complex(np.roots([1, 1, x + 9])))
