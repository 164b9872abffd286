"""Counting into bins."""

from collections.abc import Sequence

import numpy as np

from nbx.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.library.numpy import linspaces, models, picking, shapes
from nbx.library.numpy.live.table import AnyArray, arrayed, base_of, makes, sizes_of
from nbx.library.typing import Array, ArrayLike, DTypeLike, MaybeArray, Numeric
from nbx.ops import indexed, views
from nbx.ops.elementwise import counter_dtype, full, scalar_constant
from nbx.tracing import convert, freezing, ranges, stacking, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.slices import capacities, chunks
from nbx.tracing.slices.chunks import Chunks
from nbx.tracing.slices.live import Live, Operands, unchecked
from nbx.tracing.tracer import Tracer


def _tally(places: Numeric | Live, weights: MaybeArray, n: int, dtype: np.dtype | type) -> Tracer:
    weights = 1 if weights is None else arrayed(weights).astype(dtype)
    if type(places) is type(weights) is Tracer and weights.shape != places.shape:
        raise ShapeError(f"{places.size} samples cannot have weights {weights.shape}")
    operands = Operands([places, weights], strict=[0])

    def step(parts: Chunks, state: Value) -> Value:
        index, amounts = operands.zeroed(0, parts, parts).value, operands.block(1, parts)  # type: ignore[union-attr]
        spread = views.broadcast(convert.value(amounts, np.dtype(dtype)), index.shape)
        return indexed.scatter(state, [index], chunks.zeroed(spread, parts), combine="add")

    return tracer.array(chunks.sweep(operands.windows, step, full((n,), 0, dtype), True))


@makes(np.bincount)
def bincount(x: ArrayLike, weights: MaybeArray = None, minlength: int = 0) -> AnyArray:
    """It is taken to have just `minlength` bins, until some call needs more."""
    given, (least,) = arrayed(x), convert.shape(minlength)
    if given.ndim != 1 or (weights is not None and arrayed(weights).ndim != 1):
        raise ShapeError("np.bincount takes vectors")
    is_empty = not picking.positions(base_of(given)).size
    if weights is not None:
        convert.require_cast(arrayed(weights).dtype, np.dtype(float), "safe")
    places, dtype = given.astype(np.intp), np.intp if weights is None or is_empty else float
    if not least:
        freezing.attempt(*convert.values_in(places), scalars=True)
    length = _bins_for(places, least)

    def tally(size: int) -> Tracer:
        found = _tally(places, weights, size, dtype)
        return _ints_if_empty(found, places) if dtype is float else found

    if (known := scalar_constant(length)) is not None:
        return tally(int(known))
    if least and (room := capacities.room_for(length, least)) == least:
        return tally(least)
    window = capacities.window_in(length, room) if least else capacities.window_for(length)
    return Live(tally(window.capacity), {0: window}, is_own=True)


def _ints_if_empty(totals: Tracer, places: AnyArray) -> Tracer:
    """NumPy ignores the weights when there are none."""
    if type(places) is not Live:
        return totals
    size = places.sizes[0]
    present = {totals.dtype: convert.value(size > 0), np.dtype(np.intp): convert.value(size == 0)}
    return stacking.result(stacking.Variants(totals.value, totals.value, present))


def _bins_for(places: Live | Tracer, least: int) -> Value:
    """With a check that no place is negative. As an unsigned number, that would be the largest."""
    low, high = ranges.bounds(base_of(places).value)
    if low >= 0 and high < least:
        return convert.value(least)
    largest = np.max(places.astype(np.uint64), initial=0)
    message = "np.bincount got a number that is negative"
    convert.check(largest >= 2**62, ArgumentError, message)
    needed = np.minimum(largest, min(high, 2**62)).astype(np.intp) + (sizes_of(places)[0] > 0)
    return convert.value(np.maximum(needed, least))


def _range_of(x: AnyArray) -> tuple[Numeric, Numeric]:
    if type(x) is not Live:
        return (x.min(), x.max()) if x.size else (0, 1)
    low, high = (tracer.result(unchecked(lambda f=f: f(x).value)) for f in (np.min, np.max))
    return np.where(x.sizes[0] > 0, low, 0)[()], np.where(x.sizes[0] > 0, high, 1)[()]


def _edges(
    x: Live | Tracer, bins: ArrayLike, limits: Sequence[Numeric] | None, dtype: DTypeLike = None
) -> Tracer:
    if x.dtype.kind == "c":
        raise DTypeError("complex numbers cannot go into bins; take their real parts")
    if isinstance(bins, str):
        raise UnsupportedError(f"with bins={bins!r} the shape depends on the data; give a number")
    if shapes.ndim(bins):
        if (edges := asarray(bins)).ndim != 1:
            raise ShapeError(f"the edges of bins must be a vector, not shape {edges.shape}")
        convert.check(edges[:-1] > edges[1:], ArgumentError, "bins must increase")
        return edges
    if (count := convert.integer(bins, "bins")) < 1:
        raise ArgumentError(f"a histogram cannot have {count} bins")
    low, high = limits if limits is not None else _range_of(x)
    is_valid = np.isfinite(low) & np.isfinite(high) & (low <= high)
    message = "the range of a histogram must be finite and increasing"
    convert.check(~is_valid, ArgumentError, message)
    low, high = np.where(low == high, low - 0.5, low), np.where(low == high, high + 0.5, high)
    return asarray(linspaces.linspace(low, high, count + 1, dtype=dtype))


def _edges_passed(x: Live | Tracer, edges: Tracer) -> Array:
    """For even bins. Arithmetic comes within one of the right bin, and its edges settle it."""
    count, (low, high) = len(edges) - 1, (edges[n].astype(float) for n in (0, -1))
    estimate = np.fmin(np.fmax((x.astype(float) - low) / (high - low) * count, 0), count - 1)
    guess = convert.value(estimate, counter_dtype(count + 2))
    ends = (tracer.array(indexed.gather(e.value, [guess])) for e in (edges[:-1], edges[1:]))
    return sum((x >= end for end in ends), tracer.array(guess))


def _counted(
    columns: Sequence[Live | Tracer],
    edges: Sequence[Tracer],
    weights: MaybeArray,
    dtype: np.dtype | type,
    is_even: bool = False,
) -> Tracer:
    """Each axis has a spare bin at both ends, for what is out of range."""
    places: Numeric = 0
    for x, e in zip(columns, edges, strict=True):
        is_quick = is_even and type(x) is Tracer
        passed = _edges_passed(x, e) if is_quick else np.searchsorted(e, x, "right")
        places = places * (len(e) + 1) + passed - (x == e[-1])
    sizes = [len(e) + 1 for e in edges]
    counts = _tally(places, weights, int(np.prod(sizes)), dtype)
    return counts.reshape(sizes)[(slice(1, -1),) * len(sizes)].copy()


def _density(counts: Array, edges: Sequence[Tracer]) -> Tracer:
    total = counts.sum()
    for widths in np.meshgrid(*map(np.diff, edges), sparse=True, indexing="ij"):
        counts = counts / widths.astype(float)
    return counts / total


def _samples(a: ArrayLike) -> Tracer:
    a = arrayed(np.ravel(arrayed(a)))
    return a.astype(np.uint8) if a.dtype == bool else a


@makes(np.histogram_bin_edges)
def histogram_bin_edges(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[float] | None = None,
    weights: MaybeArray = None,
) -> Tracer:
    """Weights move no edge."""
    if arrayed(a).dtype == bool:
        np.histogram_bin_edges([True], [0, 1])  # For its warning.
    a = _samples(a)
    ends = () if range is None else [models.tiny(end) for end in range]
    dtype = np.result_type(a.dtype, *ends)
    dtype = dtype if dtypes.kind(dtype) == "f" else np.result_type(dtype, float)
    edges = _edges(a, bins, range, dtype)
    if not shapes.ndim(bins):
        message = f"the range is too narrow for {len(edges) - 1} bins"
        convert.check(edges[:-1] >= edges[1:], ArgumentError, message)
    return edges


@makes(np.histogram)
def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[float] | None = None,
    density: bool | None = None,
    weights: MaybeArray = None,
) -> tuple[Array, Array]:
    edges, dtype = histogram_bin_edges(a, bins, range), np.dtype(np.intp)
    if weights is not None:
        if Live not in (type(a), type(weights)) and shapes.shape(weights) != shapes.shape(a):
            raise ShapeError(f"weights must have the shape of the samples, {shapes.shape(a)}")
        weights = np.ravel(arrayed(weights))
        dtype = weights.dtype
    # A running sum in float32 would stall.
    running = np.result_type(dtype, float) if dtype.kind in "fc" else dtype
    counts = _counted([_samples(a)], [edges], weights, running, not shapes.ndim(bins)).astype(dtype)
    return _density(counts, [edges]) if density else counts, edges


@makes(np.histogramdd)
def histogramdd(
    sample: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[Sequence[Numeric] | None] | None = None,
    density: bool | None = None,
    weights: MaybeArray = None,
) -> tuple[Array, list[Tracer]]:
    if isinstance(sample, list | tuple):
        rows: AnyArray = np.atleast_2d(np.stack(list(map(arrayed, sample))))
    else:
        rows = arrayed(sample).T if np.ndim(sample) == 2 else np.atleast_2d(arrayed(sample))  # type: ignore[arg-type]
    columns = list(rows)
    bins = bins if isinstance(bins, list | tuple) or shapes.ndim(bins) else [bins] * len(columns)
    range = [None] * len(columns) if range is None else range
    if not len(columns) == len(bins) == len(range):  # type: ignore[arg-type]
        raise ShapeError(f"give bins and a range for each of the {len(columns)} coordinates")
    edges = list(map(_edges, columns, bins, range))  # type: ignore[arg-type]
    counts = _counted(columns, edges, weights, float)
    return _density(counts, edges) if density else counts, edges


@makes(np.histogram2d)
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[Sequence[Numeric]] | None = None,
    density: bool | None = None,
    weights: MaybeArray = None,
) -> tuple[Array, ...]:
    is_sequence = isinstance(bins, list | tuple) or shapes.ndim(bins)
    bins = [bins, bins] if is_sequence and len(bins) != 2 else bins  # type: ignore[arg-type]
    counts, edges = histogramdd([x, y], bins, range, density, weights)
    return counts, *edges
