"""Arrays with a live length that are put together, repeated or made from nothing."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, DTypeError, ShapeError
from nbx.ir.graph import Value
from nbx.library.numpy.live.table import (
    AnyArray,
    AnyArrayLike,
    arrayed,
    base_of,
    implements,
    on_axis,
    sizes_of,
)
from nbx.library.numpy.shapes import along
from nbx.library.typing import ArrayLike, MaybeArray, Numeric
from nbx.ops import indexed, views
from nbx.ops.elementwise import apply, full
from nbx.tracing import adoption, convert, freezing, ranges, tracer
from nbx.tracing.slices import capacities, chunks, live
from nbx.tracing.slices.chunks import Chunks
from nbx.tracing.slices.live import Live, Operands, chunked, computed
from nbx.tracing.slices.windows import INT, Window, number, plus
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer


def depends_on_data(x: object) -> bool:
    """Whether some sizes or counts do, even once all that can be frozen has been."""
    if adoption.is_known(convert.without_scalars(x)):
        return False
    freezing.attempt(*convert.values_in(x), scalars=True)
    return type(x) is not Tracer or x.known() is None


def _length(size: Tracer) -> Value:
    if size.shape or size.dtype.kind not in "iu":
        raise DTypeError(f"a size must be an integer, not {size!r}")
    length = convert.value(size, INT)
    if negative := ranges.beyond(length, 0, 2**63):
        current().check(negative, ShapeError, "an array cannot have a negative size")
        return apply("maximum", length, number(0))
    return length


def filled(shape: MaybeArray, fill: Value) -> Live | Tracer:
    """A new array, of which some sizes are traced."""
    sizes = list(shape) if np.iterable(shape) and np.ndim(arrayed(shape)) else [shape]
    traced = {n: x for n, x in enumerate(sizes) if type(x) is Tracer and x.known() is None}
    own = {n: capacities.window_for(_length(x)) for n, x in traced.items()}
    fixed = convert.shape([1 if n in own else size for n, size in enumerate(sizes)])
    convert.require_broadcast(fill.shape, fixed)

    def read(parts: Chunks) -> Value:
        return views.broadcast(
            fill, tuple(parts[n].size if n in own else x for n, x in enumerate(fixed))
        )

    return computed(read, own)


def arange(start: Numeric, stop: Numeric, step: Numeric, dtype: np.dtype) -> Live:
    """Of integers."""
    first, end, stride = (tracer.result(convert.value(x, INT)) for x in (start, stop, step))
    if not ranges.bounds(stride.value)[0] > 0:
        convert.check(stride == 0, ArgumentError, "the step of a range is zero")
    is_plain = all(type(x) is int for x in (start, step)) and (start, step) == (0, 1)
    count = np.maximum(end if is_plain else -((first - end) // stride), 0)
    numbers = live.counting(capacities.window_for(convert.value(count)))
    return (numbers if is_plain else first + stride * numbers).astype(dtype)


@implements(np.concatenate, anywhere=True)
def concatenate(arrays: Sequence[AnyArrayLike], axis: int | None = 0, **options: Any) -> AnyArray:
    pieces = [arrayed(np.ravel(arrayed(x))) if axis is None else arrayed(x) for x in arrays]
    if "out" in options or len({x.ndim for x in pieces}) > 1:
        return NotImplemented
    axes = {n for x in pieces if type(x) is Live for n in x.windows}
    if (axis := convert.axis(axis or 0, pieces[0].ndim)) in axes:
        return _end_to_end(pieces, axis, options) if len(axes) == 1 else NotImplemented
    operands = Operands(pieces, strict=axes)

    def read(parts: Chunks) -> Value:
        return convert.value(np.concatenate(operands.blocks(parts), axis, **options))  # type: ignore[arg-type]

    return computed(read, operands.windows)


def _end_to_end(pieces: Sequence[Live | Tracer], axis: int, options: dict[str, Any]) -> Live:
    """Each piece has its whole capacity, and a position skips the gaps that come before it."""
    padded = [tracer.array(x.padded()) if type(x) is Live else x for x in pieces]
    table = views.moveaxis(convert.value(np.concatenate(padded, axis, **options)), axis, 0)
    end, gaps = number(0), []
    for piece, room in zip(pieces, padded, strict=True):
        end = plus(end, length := convert.value(sizes_of(piece)[axis]))
        if type(piece) is Live and room is not padded[-1]:
            gaps.append((end, plus(number(room.shape[axis]), length, -1)))

    def read(parts: Chunks) -> Value:
        index = positions = parts[axis].positions
        for end, gap in gaps:
            is_past = apply("less_equal", end, positions, dtype=bool)
            index = apply("add", index, apply("where", is_past, gap, number(0)))
        return views.moveaxis(indexed.gather(table, [index]), 0, axis)

    is_bulk = any(type(x) is Live and chunks.is_bulk(x.windows) for x in pieces)
    return chunked(read, {axis: Window.of(end, table.shape[0], is_bulk)})


@implements(np.stack, anywhere=True)
def _stack(arrays: Sequence[AnyArrayLike], axis: int = 0, **options: object) -> AnyArray:
    return concatenate([np.expand_dims(arrayed(x), axis) for x in arrays], axis, **options)


@implements(np.roll)
def _roll(a: Live | Tracer, shift: ArrayLike, axis: int | None = None) -> AnyArray:
    if np.ndim(shift) or not (isinstance(axis, int) or a.ndim == 1):  # type: ignore[arg-type]
        return NotImplemented
    a, axis = along(a, axis)
    size = np.maximum(a.sizes[axis], 1)
    return a[on_axis(axis, (live.counting(a.windows[axis].packed) - shift % size) % size)]


@implements(np.repeat, anywhere=True)
def repeat(a: AnyArrayLike, repeats: AnyArrayLike, axis: int | None = None) -> AnyArray:
    (a, axis), counts = along(a, axis), arrayed(repeats)
    if counts.ndim > 1:
        raise ShapeError("repeats must be one count, or a vector of them")
    if not convert.is_weak(repeats):
        convert.require_cast(counts.dtype, INT, "safe")
    counts, size = counts.astype(INT), convert.value(sizes_of(a)[axis])
    convert.check(np.any(counts < 0), ShapeError, "repeats cannot be negative")
    guess = 4 * base_of(a).shape[axis]
    if type(counts) is not Live and counts.size == 1:
        count = np.maximum(counts.reshape(())[()], 0)
        window = capacities.window_for(apply("multiply", size, convert.value(count)), guess)
        return a[on_axis(axis, live.counting(window) // np.maximum(count, 1))]
    live.require_equal(size, convert.value(sizes_of(counts)[0]))
    window = capacities.window_for(convert.value(np.maximum(counts.sum(), 0)), guess)
    if type(counts) is Live:
        counts = tracer.array(chunks.zeroed(counts.padded(), chunks.whole(counts.packed_windows)))
    read = functools.partial(_owners, convert.value(np.cumsum(counts)))
    sources = ranges.promise(chunks.built({0: window}, read), 0, max(len(counts) - 1, 0))
    return a[on_axis(axis, Live(tracer.array(sources), {0: window}))]


def _owners(ends: Value, parts: Chunks) -> Value:
    """For each position, how many runs have ended by then."""
    (chunk,) = parts.values()
    marks = full((chunk.size + 1,), 0, INT)
    marks = indexed.scatter(marks, [chunk.guarded(ends)], number(1), combine="add")
    return convert.value(np.cumsum(tracer.array(marks)[:-1]))


@implements(np.delete, anywhere=True)
def delete(arr: AnyArrayLike, obj: AnyArrayLike | slice, axis: int | None = None) -> AnyArray:
    arr, axis = along(arr, axis)
    if type(arr) is Live and axis in arr.windows:
        is_kept: AnyArray = live.counting(arr.windows[axis]) >= 0
    else:
        is_kept = tracer.array(full((base_of(arr).shape[axis],), True, bool))
    is_kept[obj if type(obj) is slice else arrayed(obj)] = False
    return arr[on_axis(axis, is_kept)]


@implements(np.compress, anywhere=True)
def compress(condition: AnyArrayLike, a: AnyArrayLike, axis: int | None = None) -> AnyArray:
    (a, axis), mask = along(a, axis), arrayed(condition).astype(bool)
    if mask.ndim != 1:
        raise ShapeError(f"the condition must be flat, not of {mask.ndim} axes")
    lengths = sizes_of(a)[axis], sizes_of(mask)[0]
    if convert.value(lengths[0]) is convert.value(lengths[1]):
        return a[on_axis(axis, mask)]
    return a[on_axis(axis, np.flatnonzero(mask))]
