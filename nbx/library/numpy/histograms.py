"""Counting into bins, where the number of bins is known."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from nbx.ir import dtypes
from nbx.library.numpy import linspaces, models, ordering, picking, shapes
from nbx.library.typing import Array, ArrayLike, DTypeLike
from nbx.ops import indexed
from nbx.ops.elementwise import full
from nbx.tracing import convert, freezing, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer


def _tally(places: Array, weights: ArrayLike | None, size: int, dtype: np.dtype | type) -> Tracer:
    if weights is not None and shapes.shape(weights) != places.shape:
        raise ShapeError(f"{places.size} samples cannot have weights {shapes.shape(weights)}")
    amounts = convert.value(1 if weights is None else weights, np.dtype(dtype))
    zeros = full((size,), 0, dtype)
    return tracer.array(indexed.scatter(zeros, [convert.value(places)], amounts, combine="add"))


@implements(np.bincount)
def bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0) -> Tracer:
    x, (size,) = picking.positions(x), convert.shape(minlength)
    if x.ndim != 1:
        raise ShapeError(f"np.bincount takes a vector, not shape {x.shape}")
    if (known := x.known()) is not None:
        size = max(size, known.max(initial=-1).item() + 1)
    elif x.size and not size:
        freezing.attempt(x.value, scalars=True)
        raise UnsupportedError(
            "the shape of numpy.bincount depends on the data; pass the number of bins as minlength="
        )
    message = f"np.bincount got a number that is negative, or not below minlength={size}"
    picking.require_within(x, size, message)
    if weights is not None:
        convert.require_cast(asarray(weights).dtype, np.dtype(float), "safe")
    return _tally(x, weights, size, np.intp if weights is None or not x.size else float)


def _edges(x: Tracer, bins: ArrayLike, limits: Any, dtype: DTypeLike = None) -> Tracer:
    if x.dtype.kind == "c":
        raise DTypeError("complex numbers cannot go into bins; take their real parts")
    if isinstance(bins, str):
        raise UnsupportedError(f"with bins={bins!r} the shape depends on the data; give a number")
    if shapes.ndim(bins):
        if (edges := asarray(bins)).ndim != 1:
            raise ShapeError(f"the edges of bins must be a vector, not shape {edges.shape}")
        current().check(convert.value(edges[:-1] > edges[1:]), ArgumentError, "bins must increase")
        return edges
    if (count := convert.integer(bins, "bins")) < 1:
        raise ArgumentError(f"a histogram cannot have {count} bins")
    low, high = limits if limits is not None else (x.min(), x.max()) if x.size else (0, 1)
    is_valid = np.isfinite(low) & np.isfinite(high) & (low <= high)
    message = "the range of a histogram must be finite and increasing"
    current().check(convert.value(~is_valid), ArgumentError, message)
    low, high = np.where(low == high, low - 0.5, low), np.where(low == high, high + 0.5, high)
    return asarray(linspaces.linspace(low, high, count + 1, dtype=dtype))


def _counted(
    columns: Sequence[Tracer],
    edges: Sequence[Tracer],
    weights: ArrayLike | None,
    dtype: np.dtype | type,
) -> Tracer:
    """Each axis has a spare bin at both ends, for what is out of range."""
    places: Any = 0
    for x, e in zip(columns, edges, strict=True):
        places = places * (len(e) + 1) + ordering.searchsorted(e, x, "right") - (x == e[-1])
    sizes = [len(e) + 1 for e in edges]
    counts = _tally(places, weights, int(np.prod(sizes)), dtype)
    return counts.reshape(sizes)[(slice(1, -1),) * len(sizes)].copy()


def _density(counts: Array, edges: Sequence[Tracer]) -> Tracer:
    total = counts.sum()
    for widths in np.meshgrid(*map(np.diff, edges), sparse=True, indexing="ij"):
        counts = counts / widths.astype(float)
    return counts / total


def _samples(a: ArrayLike) -> Tracer:
    a = shapes.ravel(a)
    return a.astype(np.uint8) if a.dtype == bool else a


@implements(np.histogram_bin_edges)
def histogram_bin_edges(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[float] | None = None,
    weights: ArrayLike | None = None,
) -> Tracer:
    """Weights move no edge."""
    a = _samples(a)
    ends = () if range is None else [models.tiny(end) for end in range]
    dtype = np.result_type(a.dtype, *ends)
    return _edges(
        a, bins, range, dtype if dtypes.kind(dtype) == "f" else np.result_type(dtype, float)
    )


@implements(np.histogram)
def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[float] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    edges, dtype = histogram_bin_edges(a, bins, range), np.dtype(np.intp)
    if weights is not None:
        if shapes.shape(weights) != shapes.shape(a):
            raise ShapeError(f"weights must have the shape of the samples, {shapes.shape(a)}")
        weights = shapes.ravel(weights)
        dtype = weights.dtype
    # A running sum in float32 would stall.
    running = np.result_type(dtype, float) if dtype.kind in "fc" else dtype
    counts = _counted([_samples(a)], [edges], weights, running).astype(dtype)
    return _density(counts, [edges]) if density else counts, edges


@implements(np.histogramdd)
def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, list[Tracer]]:
    is_table = not isinstance(sample, list | tuple) and shapes.ndim(sample) == 2
    columns = list(asarray(sample).T if is_table else np.atleast_2d(asarray(sample)))
    bins = bins if isinstance(bins, list | tuple) or shapes.ndim(bins) else [bins] * len(columns)
    range = [None] * len(columns) if range is None else range
    if not len(columns) == len(bins) == len(range):
        raise ShapeError(f"give bins and a range for each of the {len(columns)} coordinates")
    edges = list(map(_edges, columns, bins, range))
    counts = _counted(columns, edges, weights, float)
    return _density(counts, edges) if density else counts, edges


@implements(np.histogram2d)
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, ...]:
    is_sequence = isinstance(bins, list | tuple) or shapes.ndim(bins)
    bins = [bins, bins] if is_sequence and len(bins) != 2 else bins
    counts, edges = histogramdd([x, y], bins, range, density, weights)
    return counts, *edges
