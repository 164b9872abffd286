"""Sums, extremes, statistics and running totals."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbx.errors import ShapeError
from nbx.ir.graph import Graph, Value
from nbx.ops import elementwise, reductions
from nbx.ops.elementwise import apply
from nbx.tracing import convert, ufuncs
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.functions import shapes
from nbx.tracing.tracer import Tracer


def _reduction(ufunc: np.ufunc, fixed_dtype: Any = None) -> Callable[..., Tracer]:
    def reduce(
        a: Any,
        axis: Any = None,
        dtype: Any = fixed_dtype,
        keepdims: bool = False,
        initial: Any = ufuncs.NOTHING,
        where: Any = True,
    ) -> Tracer:
        return ufuncs.reduce(ufunc, a, axis, dtype, keepdims, initial, where)

    return reduce


total = implements(np.sum)(_reduction(np.add))
implements(np.prod)(_reduction(np.multiply))
implements(np.max, np.amax)(_reduction(np.maximum))
implements(np.min, np.amin)(_reduction(np.minimum))
implements(np.any)(_reduction(np.logical_or, bool))
implements(np.all)(_reduction(np.logical_and, bool))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, keepdims: bool = False) -> Tracer:
    return total(asarray(a).astype(bool), axis, np.intp, keepdims)


def _count(a: Tracer, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return np.intp(shapes.size(a, axis))
    return total(shapes.broadcast_to(where, a.shape), axis, np.intp, keepdims)


def _divide(x: Tracer, count: Any) -> Any:
    """Divides by a count, and keeps the dtype of `x`."""
    return (x / (count.astype(x.dtype) if x.dtype.char in "fF" else count)).astype(x.dtype)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, where: Any = True
) -> Tracer:
    a = asarray(a)
    final = dtype if dtype is not None else np.float64 if a.dtype.kind in "biu" else a.dtype
    running = np.float32 if dtype is None and a.dtype == np.float16 else final
    summed = total(a, axis, running, keepdims, where=where)
    return _divide(summed, _count(a, axis, keepdims, where)).astype(final)


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Tracer:
    a = asarray(a)
    gap = a - mean(a, axis, dtype, True, where)
    squares = gap.real**2 + gap.imag**2 if gap.dtype.kind == "c" else gap**2
    freedom = np.maximum(_count(a, axis, keepdims, where) - ddof, 0)
    return _divide(total(squares, axis, dtype, keepdims, where=where), freedom)


@implements(np.std)
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Tracer:
    variance: Any = var(a, axis, dtype, ddof, keepdims, where)
    return np.sqrt(variance).astype(variance.dtype)


@functools.cache
def _first_best(better: str, dtype: np.dtype, counter: np.dtype) -> reductions.Reducer:
    """Of two (value, index) pairs the better, where NaN beats all and the first wins a tie."""
    inputs = x, i, y, j = tuple(Value((), each) for each in (dtype, counter) * 2)

    def beats(p: Value, q: Value) -> Value:
        return apply("bitwise_or", apply(better, p, q, dtype=bool), apply("isnan", p, dtype=bool))

    x_beats, y_beats = beats(x, y), beats(y, x)
    keep = apply(
        "where", apply("bitwise_xor", x_beats, y_beats), x_beats, apply("less", i, j, dtype=bool)
    )
    return reductions.Reducer(
        Graph(inputs, (apply("where", keep, x, y), apply("where", keep, i, j)))
    )


def _position_of_best(better: str) -> Callable[..., Tracer]:
    def position(a: Any, axis: Any = None, keepdims: bool = False) -> Tracer:
        a = asarray(a)
        x = (shapes.ravel(a) if axis is None or not a.ndim else a).value
        along = convert.axis(0 if axis is None else axis, x.ndim)
        if not x.shape[along]:
            raise ShapeError(f"an empty axis, as in shape {a.shape}, has no best element")
        counter = np.dtype(np.int32 if x.shape[along] < 2**31 else np.int64)
        index = elementwise.iota(x.shape, along, counter)
        _, best = reductions.reduce(_first_best(better, x.dtype, counter), [x, index], [along])
        axes = range(a.ndim) if axis is None else [along]
        return ufuncs.reduced(elementwise.cast(best, np.intp), a.copy(), axes, keepdims)

    return position


implements(np.argmax)(_position_of_best("greater"))
implements(np.argmin)(_position_of_best("less"))


def _running(ufunc: np.ufunc) -> Callable[..., Tracer]:
    def accumulate(a: Any, axis: Any = None, dtype: Any = None) -> Tracer:
        a = shapes.ravel(a) if axis is None or not shapes.ndim(a) else a
        return ufuncs.accumulate(ufunc, a, 0 if axis is None else axis, dtype)

    return accumulate


implements(np.cumsum)(_running(np.add))
implements(np.cumprod)(_running(np.multiply))
