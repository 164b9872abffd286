"""NumPy's functions on arrays with a live length: reductions, products and a few more."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from nbx.errors import ShapeError
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.library.typing import Axes
from nbx.ops import views
from nbx.ops.elementwise import cast, full
from nbx.tracing import convert, ranges, tracer
from nbx.tracing.slices import chunks
from nbx.tracing.slices.chunks import Chunks
from nbx.tracing.slices.live import FUNCTIONS, Live, Operands, computed, elementwise
from nbx.tracing.slices.windows import Window
from nbx.tracing.trace import current


def _reduce(ufunc: np.ufunc, x: Live, axis: Axes, keepdims: bool, dtype: np.dtype) -> Any:
    """Narrow floats are summed wide, since the chunks are added up in turn."""
    axes, read = convert.axes(axis, x.ndim), x.reader()
    is_sum = ufunc is np.add and dtypes.kind(dtype) in "fc"
    wide = np.result_type(dtype, np.float64) if is_sum else dtype
    start = full((), _identity(ufunc, wide), wide)
    gone = {n: window for n, window in x.windows.items() if n in axes}
    left = {n: Window.of(w.length, w.capacity) for n, w in x.windows.items() if n not in axes}

    def total(outer: Chunks) -> Value:
        def part(inner: Chunks) -> Any:
            block = chunks.masked(cast(read({**outer, **inner}), wide), inner, start)
            return ufunc.reduce(tracer.array(block), axes, wide, keepdims=True)

        def step(inner: Chunks, state: Value) -> Value:
            return ufunc(tracer.array(state), part(inner)).value

        first = views.broadcast(start, part(chunks.whole(gone)).shape)
        return cast(chunks.sweep(gone, step, first), dtype)

    key = tuple(0 if n in axes and not keepdims else slice(None) for n in range(x.ndim))
    if not left:
        return tracer.array(total({}))[key]
    return _stored(computed(total, left, x))[key]


def _stored(x: Live) -> Live:
    """For what is too costly to compute again wherever it is read."""
    found = Live(tracer.array(full(x.base.shape, 0, x.dtype)), x.windows)
    found.assign(x)
    return found


def _identity(ufunc: np.ufunc, dtype: np.dtype) -> complex:
    if ufunc.identity is not None:
        return ufunc.identity
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if ufunc is np.maximum else np.iinfo(dtype).max
    return ufunc is np.minimum if dtype.kind == "b" else np.inf * (1 if ufunc is np.minimum else -1)


def _count(x: Live, axis: Axes) -> Any:
    count: Any = 1
    for n in convert.axes(axis, x.ndim):
        count = x.shape[n] if type(count) is int and count == 1 else count * x.shape[n]
    return count


def _reduction(
    function: Callable[..., Any],
    ufunc: np.ufunc,
    x: Live,
    axis: Axes = None,
    *,
    keepdims: bool = False,
) -> Any:
    if ufunc.identity is None:
        if x.dtype.kind == "c":
            return NotImplemented
        count = convert.value(_count(x, axis))
        if is_empty := ranges.beyond(count, 1, 2**63):
            current().check(is_empty, ShapeError, f"an empty slice has no {function.__name__}")
    return _reduce(ufunc, x, axis, keepdims, function(np.ones(1, x.dtype)).dtype)


_UFUNCS: dict[Any, np.ufunc] = {
    np.sum: np.add, np.prod: np.multiply, np.any: np.logical_or, np.all: np.logical_and,
    np.max: np.maximum, np.amax: np.maximum, np.min: np.minimum, np.amin: np.minimum,
}  # fmt: skip
for _function, _ufunc in _UFUNCS.items():
    FUNCTIONS[_function] = partial(_reduction, _function, _ufunc)


def _mean(x: Live, axis: Axes = None, *, keepdims: bool = False) -> Any:
    dtype = np.ones(1, x.dtype).mean().dtype
    total = _reduce(np.add, x, axis, keepdims, np.result_type(dtype, np.float64))
    return (total / _count(x, axis)).astype(dtype)


def _var(x: Live, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    squares = abs(x - _mean(x, axis, keepdims=True)) ** 2
    total = _reduce(np.add, squares, axis, keepdims, np.dtype(np.float64))
    return (total / np.maximum(_count(x, axis) - ddof, 0)).astype(squares.dtype)


def _std(x: Live, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return np.sqrt(_var(x, axis, ddof=ddof, keepdims=keepdims))


def _norm(x: Live) -> Any:
    return np.sqrt((abs(x if dtypes.kind(x.dtype) in "fc" else x.astype(float)) ** 2).sum())


def _place_of(extreme: Callable[[Any], Any], x: Live) -> Any:
    if x.ndim != 1:
        return NotImplemented
    window = Operands([x]).windows[0]
    places = computed(lambda parts: parts[0].positions, {0: window}, x)
    found = np.where((x == extreme(x)) | (x != x), places, window.capacity).min()
    return np.clip(found, 0, max(window.capacity - 1, 0))  # For the sake of its bounds.


def _product(x: Any, y: Any) -> Any:
    """Of vectors and matrices."""
    x, y = (z if type(z) is Live else convert.asarray(z) for z in (x, y))
    if not {x.ndim, y.ndim} <= {1, 2}:
        return NotImplemented
    left = x[..., None] if y.ndim == 2 else x
    inner = [(z.base if type(z) is Live else z).shape[n] for z, n in ((x, -1), (y, 0))]
    is_fixed = [type(z) is not Live or n % z.ndim not in z.windows for z, n in ((x, -1), (y, 0))]
    if any(fixed and size == 1 for fixed, size in zip(is_fixed, inner, strict=True)):
        return NotImplemented  # It would be broadcast, which a product does not allow.
    dtype = np.result_type(x.dtype, y.dtype)
    terms = np.multiply(left, y, dtype=np.float32) if dtypes.is_half(dtype) else left * y
    return _reduce(np.logical_or if dtype.kind == "b" else np.add, terms, x.ndim - 1, False, dtype)


def _outer(x: Any, y: Any) -> Any:
    x, y = (z if type(z) is Live else convert.asarray(z) for z in (x, y))
    return x[:, None] * y if x.ndim == y.ndim == 1 else NotImplemented


def _of_vectors(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda x, y: function(x, y) if np.ndim(x) == np.ndim(y) == 1 else NotImplemented


def _flip(x: Live, axis: Axes = None) -> Any:
    axes = convert.axes(axis, x.ndim)
    return x[tuple(slice(None, None, -1 if n in axes else None) for n in range(x.ndim))]


FUNCTIONS |= {
    np.mean: _mean,
    np.var: _var,
    np.std: _std,
    np.linalg.norm: _norm,
    np.argmax: partial(_place_of, np.max),
    np.argmin: partial(_place_of, np.min),
    np.count_nonzero: lambda x: (x != 0).sum(),
    np.matmul: _product,
    np.dot: _product,
    np.inner: _of_vectors(_product),
    np.vdot: _of_vectors(lambda x, y: _product(np.conjugate(x) if x.dtype.kind == "c" else x, y)),
    np.outer: _outer,
    np.flip: _flip,
    np.transpose: lambda x: x.T,
    np.ndim: lambda x: x.ndim,
    np.shape: lambda x: x.shape,
    np.size: lambda x: x.size,
    np.copy: lambda x: elementwise(np.copy, x),
    np.zeros_like: lambda x: elementwise(np.zeros_like, x),
    np.ones_like: lambda x: elementwise(np.ones_like, x),
    np.astype: lambda x, dtype: elementwise(lambda y: y.astype(dtype), x),
    np.round: lambda x, decimals=0: elementwise(lambda y: np.round(y, decimals), x),
    np.where: lambda test, x, y: elementwise(np.where, test, x, y),
    np.clip: lambda x, low, high: elementwise(np.clip, x, low, high),
}
