"""A ufunc's methods: `reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, IndexingError, ShapeError, UnsupportedError
from nbx.internals.numpy import NO_VALUE
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ir.scalar import table
from nbx.library.numpy import indexing
from nbx.library.numpy.live import indexing as live
from nbx.library.numpy.live.table import AnyArray, arrayed, makes
from nbx.library.numpy.ufuncs import check_exponents, checked_mask, loop_for, result_order, spelling
from nbx.library.typing import ArrayLike, Arrays, Axes, DTypeLike
from nbx.ops import indexed, joins, reductions, segments, views
from nbx.ops.elementwise import apply, cast, full
from nbx.tracing import convert, ranges, tracer
from nbx.tracing.dispatch import implements
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

REORDERABLE = frozenset(
    "add multiply maximum minimum fmax fmin logical_and logical_or logical_xor bitwise_and "
    "bitwise_or bitwise_xor hypot logaddexp logaddexp2 gcd".split()
)


@makes("outer")
def outer(
    ufunc: np.ufunc, x: ArrayLike, y: ArrayLike, out: Arrays | None = None, **keywords: Any
) -> AnyArray:
    left, right = arrayed(x), arrayed(y)[...]
    left = left[(..., *[None] * right.ndim)]
    return ufunc(left, right, **keywords, **({"out": out} if out else {}))


def _folding(ufunc: np.ufunc, x: Tracer, dtype: DTypeLike) -> tuple[np.dtype, reductions.Reducer]:
    """The dtype of a reduction's result, and how to combine two running values."""
    (name,) = spelling(ufunc)
    dtype = None if dtype is None else dtypes.supported(dtype)
    final, *others = loop_for(ufunc, (None, x.dtype, None), dtype, "unsafe", reduction=True)
    if set(others) != {final} or table.FUNCTIONS[name].rule(final) is None:
        raise UnsupportedError(f"nbx cannot fold {x.dtype} with {name}; use nbx.scan")
    return final, reductions.binary_reducer(name, final)


def _scan(ufunc: np.ufunc, reducer: reductions.Reducer, terms: Value, axis: int) -> Value:
    if ufunc is np.power:
        check_exponents(views.take_range(terms, axis, range(terms.shape[axis])[1:]))
    return reductions.scan(reducer, [terms], axis, ufunc.__name__ in REORDERABLE)[0]


@implements("reduce")
def reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Axes = 0,
    dtype: DTypeLike = None,
    keepdims: bool = False,
    initial: ArrayLike = NO_VALUE,
    where: ArrayLike = True,
) -> Tracer:
    x = convert.asarray(array)
    axes = () if not x.ndim and axis in (0, -1) else convert.axes(axis, x.ndim)
    final, reducer = _folding(ufunc, x, dtype)
    if ufunc.__name__ not in REORDERABLE:
        total = _in_order(ufunc, reducer, convert.cast(x.value, final), axes, initial, where)
        return reduced(total, x, axes, keepdims)
    running = dtypes.widened(final)
    terms = cast(convert.cast(x.value, final), running)
    identity = start = None
    if ufunc.identity is not None:
        identity = start = full((), np.array(ufunc.identity).astype(running), running)
    if initial is not NO_VALUE:
        start = None if initial is None else cast(convert.stored(initial, final), running)
    if start is not None and start.shape:
        raise ShapeError(f"initial must be a scalar, not an array of shape {start.shape}")
    if start is None and (where is not True or any(x.shape[n] == 0 for n in axes)):
        raise ShapeError(
            f"{ufunc.__name__} has no identity, so it cannot reduce a zero-size or masked axis "
            f"of shape {x.shape}; pass initial="
        )
    if where is not True and start is not None:
        mask = checked_mask(where)
        convert.require_broadcast(mask.shape, x.shape)
        # The ufuncs with no identity pick one operand, so a repeated initial value does no harm.
        terms = apply("where", mask, terms, identity or start)
    reducer = reductions.binary_reducer(ufunc.__name__, running)
    (total,) = reductions.reduce(reducer, [terms], axes, [start] if start else [])
    return reduced(cast(total, final), x, axes, keepdims)


def _in_order(
    ufunc: np.ufunc,
    reducer: reductions.Reducer,
    terms: Value,
    axes: Sequence[int],
    initial: ArrayLike,
    where: ArrayLike,
) -> Value:
    """Folds with a function such as `subtract`, which allows no reordering."""
    if len(axes) > 1:
        raise ArgumentError("this ufunc is not reorderable, so it can reduce only one axis")
    if where is not True:
        raise UnsupportedError("nbx does not support where= for a ufunc that is not reorderable")
    for axis in axes:
        if initial is not NO_VALUE and initial is not None:
            first = convert.stored(initial, terms.dtype)
            first = views.broadcast(first, views.with_axis(terms.shape, axis, 1))
            terms = joins.concatenate([first, terms], axis)
        if not terms.shape[axis]:
            raise ShapeError("this ufunc has no identity, so it cannot reduce a zero-size axis")
        terms = views.take(_scan(ufunc, reducer, terms, axis), axis, terms.shape[axis] - 1)
    return terms


def reduced(total: Value, x: Tracer, axes: Sequence[int], keepdims: bool) -> Tracer:
    """The result of reducing `x`, laid out like it."""
    kept = [axis for axis in range(x.ndim) if keepdims or axis not in axes]
    total = views.reshape(total, tuple(1 if axis in axes else x.shape[axis] for axis in kept))
    order = result_order([x])
    return tracer.result(total, order and [kept.index(axis) for axis in order if axis in kept])


@implements("accumulate")
def accumulate(ufunc: np.ufunc, array: ArrayLike, axis: int = 0, dtype: DTypeLike = None) -> Tracer:
    x = convert.asarray(array)
    final, reducer = _folding(ufunc, x, dtype)
    terms, axis = convert.cast(x.value, final), convert.axis(axis, x.ndim)
    return tracer.result(_scan(ufunc, reducer, terms, axis), result_order([x]))


@implements("reduceat")
def reduceat(
    ufunc: np.ufunc, array: ArrayLike, indices: ArrayLike, axis: int = 0, dtype: DTypeLike = None
) -> Tracer:
    x, starts = convert.asarray(array), convert.asarray(indices)
    if starts.ndim != 1 or (starts.size and starts.dtype.kind not in "iu"):
        raise ArgumentError("the indices of reduceat must be a vector of integers")
    (final, _), axis = _folding(ufunc, x, dtype), convert.axis(axis, x.ndim)
    running = dtypes.widened(final)
    terms = views.moveaxis(cast(convert.cast(x.value, final), running), axis, 0)
    terms, firsts, lasts = _segments(terms, starts.astype(np.intp))
    if ufunc is np.power:
        marks = segments.marked(firsts, terms.shape[0])
        begun = tracer.array(marks).cumsum().astype(bool).value
        is_exponent = views.place(apply("logical_xor", begun, marks), terms.shape, [0])
        check_exponents(apply("where", is_exponent, terms, full((), 0, running)))
    is_reorderable = ufunc.__name__ in REORDERABLE
    found = segments.fold(spelling(ufunc)[0], terms, firsts, lasts, is_reorderable)
    return tracer.array(cast(views.moveaxis(found, 0, axis), final))


def _segments(terms: Value, starts: Tracer) -> tuple[Value, Value, Value]:
    """Terms in which no segments overlap, and where each segment starts and ends."""
    size, known = terms.shape[0], starts.known()
    if outside := ranges.beyond(starts.value, 0, size - 1):
        current().check(outside, IndexingError, f"an index of reduceat is outside 0 to {size - 1}")
    lasts = np.maximum(np.append(starts, size)[1:] - 1, starts)
    goes_back = np.any(starts[1:] < starts[:-1])
    if known is None:
        message = "traced indices of reduceat must not decrease; sort them, or make them constant"
        convert.check(goes_back, UnsupportedError, message)
    elif goes_back:
        spans = list(map(np.arange, known.clip(0, size), lasts.known().clip(0, size) + 1))
        ends = np.cumsum([0, *map(len, spans)])
        terms = indexed.gather(terms, [convert.value(np.concatenate(spans))])
        return terms, convert.value(ends[:-1]), convert.value(ends[1:] - 1)
    return terms, convert.value(starts), convert.value(lasts)


@implements("at", writes=True)
def at(ufunc: np.ufunc, a: ArrayLike, indices: ArrayLike, *b: ArrayLike) -> None:
    a, name = convert.asarray(a), spelling(ufunc)[0]
    if live.is_live_key(a, indices):
        return live.at(ufunc, a, indices, *b)
    loop = loop_for(ufunc, (a.dtype, *(convert.asarray(x).dtype for x in b), None), None, "unsafe")
    if len(set(loop[:-1])) > 1 and ufunc is not np.ldexp:
        raise UnsupportedError(f"nbx cannot apply {name}.at with these dtypes; use astype")
    operand = cast(convert.value(b[0]), loop[0]) if b else full((), 0, loop[0])
    if name == "power":
        check_exponents(operand)
    indexing.combine(a, indices, operand, name if b else f"{name} alone")
