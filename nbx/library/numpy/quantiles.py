"""Medians and quantiles, selected from rows. NaN sorts last, so it is easy to leave out."""

from collections.abc import Callable

import numpy as np

from nbx.errors import ArgumentError, IndexingError
from nbx.ir import dtypes
from nbx.library import cautions
from nbx.library.numpy import models, nans, picking, reductions, shapes
from nbx.library.numpy.live import table
from nbx.library.numpy.live.table import arrayed, base_of, makes
from nbx.library.typing import Array, ArrayLike, Axes
from nbx.ops import sorting
from nbx.tracing import convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.slices.live import Live
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer


class _Rows:
    """The axes to reduce, made into one last axis. Those with a live length are sorted."""

    def __init__(self, a: ArrayLike, axis: Axes, keepdims: bool, skips_nan: bool) -> None:
        live = a if isinstance(a, Live) else None
        a = asarray(a) if live is None else live.base
        axes = convert.axes(axis, a.ndim)
        kept = [n for n in range(a.ndim) if n not in axes]
        self.shape = [1 if n in axes else a.shape[n] for n in (range(a.ndim) if keepdims else kept)]
        self.is_empty: Array | bool = False
        self.is_sorted = live is not None
        self._counts_nan = skips_nan and dtypes.kind(a.dtype) in "fc"
        if live is not None:
            self._sort_live(live, axes)
            return
        rows = (*(a.shape[n] for n in kept), shapes.size(a, axes))
        self.values = shapes.reshape(shapes.transpose(a, [*kept, *axes]), rows)
        self.count: Array | np.intp = np.intp(rows[-1])
        if self._counts_nan:
            self.count = np.sum(~np.isnan(self.values), -1, keepdims=True)

    def _sort_live(self, a: Live, axes: tuple[int, ...]) -> None:
        if 1 < len(axes) < a.ndim or not a.windows.keys() <= set(axes):
            raise a.refusal()
        rows = arrayed(table.moveaxis(a, axes[0], -1) if len(axes) == 1 else np.ravel(a))
        self.values = base_of(np.sort(rows))  # type: ignore[arg-type]
        self.count = asarray(rows.sizes[-1]).astype(np.intp)
        self.is_empty = self.count == 0
        if self._counts_nan:
            self.count = np.sum(~np.isnan(rows), -1, keepdims=True)

    def warn_of_gaps(self) -> None:
        """NumPy takes the mean of an empty array, and warns of each row that is all NaN."""
        if not self.values.size:
            return
        cautions.warn_if(self.is_empty, reductions.NO_MEAN)
        if self._counts_nan:
            cautions.warn_if(
                (self.count == 0) & np.logical_not(self.is_empty), nans.ALL_NAN, each=True
            )

    def at(self, *wanted: ArrayLike) -> list[Tracer]:
        """The elements of these ranks. One out of range counts as the nearest one in range."""
        ranks = [self._in_range(x) for x in wanted]
        if self.values.dtype.kind in "fc":
            ranks.append(self._in_range(self.count - 1))
        rows = self.values
        if not self.is_sorted:
            each = [shapes.broadcast_to(x, (*rows.shape[:-1], x.shape[-1])) for x in ranks]
            places = convert.value(shapes.concatenate(each, -1), np.dtype(np.int64))
            rows = tracer.array(sorting.Sort(stable=False)(rows.value, places))
        found = [picking.take_along_axis(rows, x) for x in ranks]
        self.last = found[-1]
        return found[: len(wanted)]

    def _in_range(self, ranks: ArrayLike) -> Tracer:
        ranks = asarray(np.maximum(np.minimum(ranks, self.count - 1), 0)).astype(np.intp)  # type: ignore[arg-type]
        ranks = np.reshape(ranks, (1,) * (self.values.ndim - ranks.ndim) + ranks.shape)
        return asarray(np.clip(ranks, 0, self.values.shape[-1] - 1))

    def finish(self, found: Array, leading: tuple[int, ...]) -> Tracer:
        """The last axis of `found` becomes the `leading` axes. A row with NaN in it gives NaN."""
        if found.dtype.kind in "fc" and self.values.size:
            last = self.last
            found = np.where(np.isnan(last), last, found).astype(found.dtype)
            found = found if self.is_empty is False else np.where(self.is_empty, np.nan, found)
        return shapes.reshape(shapes.moveaxis(found, -1, 0), (*leading, *self.shape))[()]


def _median(skips_nan: bool) -> Callable[..., Array]:
    def median(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Tracer:
        rows = _Rows(a, axis, keepdims, skips_nan)
        if not rows.values.size:
            return rows.finish(np.mean(rows.values, -1, keepdims=True), ())
        rows.warn_of_gaps()
        low, high = rows.at((rows.count - 1) // 2, rows.count // 2)
        odd, even = np.mean(low[None], 0), np.mean(shapes.stack([low, high]), 0)
        return rows.finish(asarray(np.where(rows.count % 2, odd, even)), ())

    return median


makes(np.median)(_median(skips_nan=False))
makes(np.nanmedian)(_median(skips_nan=True))


def _plotting(alpha: float, beta: float) -> Callable[[Array, Array], Array]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _between(rank: ArrayLike) -> Tracer:
    """Halfway between the ranks on each side."""
    return (np.floor(rank) + np.ceil(rank)) / 2  # type: ignore[arg-type]


# Where quantile `q` of `n` sorted numbers lies. Hyndman and Fan's nine methods come first.
_RANKS: dict[str, Callable[[Array, Array], Array]] = {
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q - 1) + np.floor(n * q)) / 2,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
    "interpolated_inverted_cdf": _plotting(0, 1),
    "hazen": _plotting(0.5, 0.5),
    "weibull": _plotting(0, 0),
    "linear": lambda n, q: (n - 1) * q,
    "median_unbiased": _plotting(1 / 3, 1 / 3),
    "normal_unbiased": _plotting(3 / 8, 3 / 8),
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "midpoint": lambda n, q: _between((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
}
_EXACT = ("inverted_cdf", "closest_observation", "lower", "higher", "nearest")


def _quantile(original: Callable[..., object], whole: int, skips_nan: bool) -> None:
    @makes(original)
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Tracer:
        dtype = models.ask(original, models.tiny(a), models.tiny(q), method=method).dtype
        rows, fractions = _Rows(a, axis, keepdims, skips_nan), shapes.ravel(q) / whole
        is_valid = (fractions >= 0) & (fractions <= 1)
        convert.check(~is_valid, ArgumentError, f"q must be from 0 to {whole}")
        if skips_nan and not rows.values.size:
            return np.nanmean(rows.values, -1).reshape(rows.shape)[()]
        if rows.is_empty is not False and skips_nan and shapes.ndim(q):
            current().exit(
                convert.value(rows.is_empty), "an empty array has one NaN for all of `q`"
            )
        if rows.is_empty is not False and not skips_nan:
            message = "an empty array has no quantiles"
            convert.check(rows.is_empty, IndexingError, message)
        if skips_nan:
            rows.warn_of_gaps()
        ranks = _RANKS[method](rows.count.astype(fractions.dtype), fractions)
        # NumPy takes an integer `q` of the linear method as an index.
        is_index = method == "linear" and whole == 1 and convert.result_type(q).kind in "biu"
        if method not in _EXACT and dtype.kind == "f" and not is_index:
            low, high = rows.at(np.floor(ranks), np.floor(ranks) + 1)
            found = _mixed(low, high, (ranks % 1).astype(dtype))
        else:
            (found,) = rows.at(np.floor(ranks))
        return rows.finish(found.astype(dtype), shapes.shape(q))


def _mixed(low: Array, high: Array, share: Array) -> Tracer:
    """Measured from the nearer end, so that it is exact at both."""
    gap = high - low
    return np.where(share < 0.5, low + gap * share, high - gap * (1 - share))


_quantile(np.quantile, 1, skips_nan=False)
_quantile(np.percentile, 100, skips_nan=False)
_quantile(np.nanquantile, 1, skips_nan=True)
_quantile(np.nanpercentile, 100, skips_nan=True)
