"""Ufuncs and their methods. NumPy itself picks the dtypes."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, DTypeError, IndexingError, ShapeError, UnsupportedError
from nbx.ir.graph import Graph, Value
from nbx.ir.scalar import table
from nbx.ops import elementwise, indexed, reductions, views
from nbx.ops.elementwise import apply, cast, full
from nbx.tracing import convert, dispatch, indexing, ranges, tracer
from nbx.tracing.dispatch import implements
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_REORDERABLE = frozenset(
    "add multiply maximum minimum fmax fmin logical_and logical_or logical_xor bitwise_and "
    "bitwise_or bitwise_xor hypot logaddexp logaddexp2 gcd".split()
)
# The scalar functions that give a ufunc's results, where they are not just its name.
_SPELLINGS = {
    "divmod": ("floor_divide", "remainder"),
    "modf": ("fraction", "trunc"),
    "frexp": ("mantissa", "exponent"),
    "float_power": ("power",),
}


def spelling(ufunc: np.ufunc) -> tuple[str, ...]:
    """The scalar function for each result. Another library's ufunc may have only the same name."""
    name = ufunc.__name__
    names = _SPELLINGS.get(name, (name,))
    makers = (np, sys.modules.get("scipy.special"))
    if names[0] not in table.FUNCTIONS or all(getattr(m, name, None) is not ufunc for m in makers):
        raise dispatch.unsupported(name)
    return names


@implements("__call__")
def call(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Any = (),
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
) -> Any:
    names = spelling(ufunc)
    inputs = tuple(x if convert.is_weak(x) else convert.asarray(x) for x in inputs)
    if ufunc in _COMPARISONS:
        inputs = _within_range(inputs)
    outs = [None if x is None else convert.asarray(x) for x in out] or [None] * ufunc.nout
    kinds = (*map(convert.promotes_as, inputs), *(None if x is None else x.dtype for x in outs))
    loop = loop_for(ufunc, kinds, dtype and convert.dtype(dtype), casting)
    operands = [convert.value(x, as_type) for x, as_type in zip(inputs, loop, strict=False)]
    mask = None if where is True else _mask(where)
    convert.common_shape(*(x.shape for x in (*operands, mask, *outs) if x is not None))
    if mask and names == ("power",):
        operands[1] = apply("where", mask, operands[1], full((), 1, operands[1].dtype))
    values = [_apply(name, operands, t) for name, t in zip(names, loop[ufunc.nin :], strict=True)]
    arrays = [x for x in inputs if type(x) is Tracer]
    results = tuple(
        _new(value, mask, arrays, order) if into is None else _store(value, mask, into)
        for value, into in zip(values, outs, strict=True)
    )
    return results if ufunc.nout > 1 else results[0]


def _mask(where: Any) -> Value:
    mask = convert.value(where)
    convert.require_cast(mask.dtype, np.dtype(bool), "safe")
    return mask


def _new(value: Value, mask: Value | None, operands: Sequence[Tracer], order: str) -> Tracer:
    value = apply("where", mask, value, full((), 0, value.dtype)) if mask else value
    if order == "K":
        axes = result_order(operands)
        return tracer.result(value, axes if axes and len(axes) == value.ndim else None)
    return tracer.result(value, range(value.ndim)[::-1] if order == "F" else None)


def _store(value: Value, mask: Value | None, out: Tracer) -> Tracer:
    value = cast(value, out.dtype)
    value = apply("where", mask, value, out.value) if mask else value
    convert.require_broadcast(value.shape, out.shape)
    out.write(views.broadcast(value, out.shape))
    return out


@functools.lru_cache(1024)
def loop_for(
    ufunc: np.ufunc,
    kinds: tuple[Any, ...],
    dtype: Any = None,
    casting: Any = "same_kind",
    reduction: bool = False,
) -> tuple[np.dtype, ...]:
    """The dtypes of the operands and results of the loop that NumPy would run."""
    wanted = (dtype, None, None) if reduction else (None,) * ufunc.nin + (dtype,) * ufunc.nout
    options: dict[str, Any] = {} if dtype is None else {"signature": wanted}
    try:
        loop = ufunc.resolve_dtypes(kinds, casting=casting, reduction=reduction, **options)
    except TypeError as error:
        given = ", ".join(getattr(k, "__name__", str(k)) for k in kinds if k is not None)
        raise DTypeError(f"{ufunc.__name__} cannot take ({given}); use astype. {error}") from None
    return tuple(map(convert.dtype, loop))


def _within_range(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """NumPy compares an integer array even with a Python int that its dtype cannot hold."""
    for x, other in (inputs, inputs[::-1]):
        if convert.promotes_as(x) is int and type(other) is Tracer and other.dtype.kind in "iu":
            if type(x) is Tracer:
                return tuple(tracer.result(x.value) if y is x else y for y in inputs)
            limits = np.iinfo(other.dtype)
            if not limits.min <= x <= limits.max:
                beyond = np.float32(np.inf if x > 0 else -np.inf)
                return tuple(convert.asarray(beyond) if y is x else y for y in inputs)
    return inputs


def result_order(operands: Sequence[Tracer]) -> list[int] | None:
    """NumPy lays a result out like its operands. Ask it how, with tiny arrays laid out alike."""
    if all(x.layout.memory_order == sorted(range(x.ndim)) for x in operands):
        return None
    models: list[Any] = [x.layout.model(bool) for x in operands]
    strides = np.nditer([*models, None]).operands[-1].strides
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def _apply(name: str, operands: Sequence[Value], dtype: np.dtype) -> Value:
    if table.FUNCTIONS[name].rule(operands[0].dtype) is None:
        raise UnsupportedError(f"nbx has no {name} for {operands[0].dtype}; use astype")
    if name == "power":
        return _power(*operands)
    return apply(name, *operands, dtype=dtype)


_SIMPLE_POWERS: dict[float, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: apply("square", x),
    3: lambda x: apply("multiply", apply("square", x), x),
    4: lambda x: apply("square", apply("square", x)),
    -1: lambda x: apply("reciprocal", x),
    0.5: lambda x: apply("sqrt", x),
}


def _power(x: Value, y: Value) -> Value:
    known: Any = elementwise.scalar_constant(y)
    if y.dtype.kind == "i" and (negative := ranges.beyond(y, 0, 2**63)):
        message = "integers to negative integer powers are not allowed; convert the base to float"
        current().check(negative, ArgumentError, message)
    elif known in _SIMPLE_POWERS and (known not in (3, 4) or x.dtype != np.float16):
        return views.broadcast(_SIMPLE_POWERS[known](x), convert.common_shape(x.shape, y.shape))
    return apply("power", x, y)


@implements("outer")
def outer(ufunc: np.ufunc, x: Any, y: Any, **keywords: Any) -> Any:
    x, y = convert.asarray(x), convert.asarray(y)
    return ufunc(x[(..., *[None] * y.ndim)], y, **keywords)


def _folding(ufunc: np.ufunc, x: Tracer, dtype: Any) -> tuple[np.dtype, reductions.Reducer]:
    """The dtype of a reduction's result, and how to combine two running values."""
    (name,) = spelling(ufunc)
    dtype = dtype and convert.dtype(dtype)
    final, *others = loop_for(ufunc, (None, x.dtype, None), dtype, "unsafe", reduction=True)
    if set(others) != {final} or table.FUNCTIONS[name].rule(final) is None:
        raise UnsupportedError(f"nbx cannot fold {x.dtype} with {name}; use nbx.scan")
    if name == "power" and final.kind == "i":
        _power(x.value, cast(x.value, final))  # For its check.
    return final, reductions.binary_reducer(name, final)


NOTHING: Any = vars(np)["_NoValue"]


@implements("reduce")
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = NOTHING,
    where: Any = True,
) -> Tracer:
    x = convert.asarray(array)
    axes = () if not x.ndim and axis in (0, -1) else convert.axes(axis, x.ndim)
    final, reducer = _folding(ufunc, x, dtype)
    if ufunc.__name__ not in _REORDERABLE:
        return reduced(
            _in_order(reducer, cast(x.value, final), axes, initial, where), x, axes, keepdims
        )
    running = np.dtype(np.float32) if final == np.float16 else final
    terms = cast(cast(x.value, final), running)
    identity = start = None
    if ufunc.identity is not None:
        identity = start = full((), np.array(ufunc.identity).astype(running), running)
    if initial is not NOTHING:
        start = None if initial is None else cast(convert.value(initial, final), running)
    if start is not None and start.shape:
        raise ShapeError(f"initial must be a scalar, not an array of shape {start.shape}")
    if start is None and (where is not True or any(x.shape[n] == 0 for n in axes)):
        raise ShapeError(
            f"{ufunc.__name__} has no identity, so it cannot reduce a zero-size or masked axis "
            f"of shape {x.shape}; pass initial="
        )
    if where is not True and start is not None:
        mask = _mask(where)
        convert.require_broadcast(mask.shape, x.shape)
        # The ufuncs with no identity pick one operand, so a repeated initial value does no harm.
        terms = apply("where", mask, terms, identity or start)
    reducer = reductions.binary_reducer(ufunc.__name__, running)
    (total,) = reductions.reduce(reducer, [terms], axes, [start] if start else [])
    return reduced(cast(total, final), x, axes, keepdims)


def _in_order(
    reducer: reductions.Reducer, terms: Value, axes: Sequence[int], initial: Any, where: Any
) -> Value:
    """Folds with a function such as `subtract`, which allows no reordering."""
    if len(axes) > 1:
        raise ArgumentError("this ufunc is not reorderable, so it can reduce only one axis")
    if where is not True:
        raise UnsupportedError("nbx does not support where= for a ufunc that is not reorderable")
    for axis in axes:
        if initial is not NOTHING and initial is not None:
            first = convert.value(initial, terms.dtype)
            first = views.broadcast(first, views.with_axis(terms.shape, axis, 1))
            terms = views.concatenate([first, terms], axis)
        if not terms.shape[axis]:
            raise ShapeError("this ufunc has no identity, so it cannot reduce a zero-size axis")
        (prefixes,) = reductions.scan(reducer, [terms], axis, associative=False)
        terms = views.take(prefixes, axis, terms.shape[axis] - 1)
    return terms


def reduced(total: Value, x: Tracer, axes: Sequence[int], keepdims: bool) -> Tracer:
    """The result of reducing `x`, laid out like it."""
    kept = [axis for axis in range(x.ndim) if keepdims or axis not in axes]
    total = views.reshape(total, tuple(1 if axis in axes else x.shape[axis] for axis in kept))
    order = result_order([x])
    return tracer.result(total, order and [kept.index(axis) for axis in order if axis in kept])


@implements("accumulate")
def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None) -> Tracer:
    x = convert.asarray(array)
    final, reducer = _folding(ufunc, x, dtype)
    terms, axis = cast(x.value, final), convert.axis(axis, x.ndim)
    (prefixes,) = reductions.scan(reducer, [terms], axis, ufunc.__name__ in _REORDERABLE)
    return tracer.result(prefixes, result_order([x]))


@implements("reduceat")
def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Tracer:
    """A scan that starts afresh at each index, read where each segment ends."""
    x, starts = convert.asarray(array), convert.asarray(indices)
    if starts.ndim != 1 or (starts.size and starts.dtype.kind not in "iu"):
        raise ArgumentError("the indices of reduceat must be a vector of integers")
    (final, _), axis = _folding(ufunc, x, dtype), convert.axis(axis, x.ndim)
    running = np.dtype(np.float32) if final == np.float16 else final
    terms = views.moveaxis(cast(cast(x.value, final), running), axis, 0)
    terms, firsts, lasts = _segments(terms, starts.astype(np.intp))
    marks = indexed.scatter(full(terms.shape[:1], False, bool), [firsts], full((), True, bool))
    _, prefixes = reductions.scan(
        _restarting(spelling(ufunc)[0], running),
        [views.place(marks, terms.shape, [0]), terms],
        0,
        ufunc.__name__ in _REORDERABLE,
    )
    return tracer.array(cast(views.moveaxis(indexed.gather(prefixes, [lasts]), 0, axis), final))


def _segments(terms: Value, starts: Any) -> tuple[Value, Value, Value]:
    """Terms in which no segments overlap, and where each segment starts and ends."""
    size, known = terms.shape[0], starts.known()
    if outside := ranges.beyond(starts.value, 0, size - 1):
        current().check(outside, IndexingError, f"an index of reduceat is outside 0 to {size - 1}")
    lasts = np.maximum(np.append(starts, size)[1:] - 1, starts)
    goes_back = np.any(starts[1:] < starts[:-1])
    if known is None:
        message = "traced indices of reduceat must not decrease; sort them, or make them constant"
        current().check(convert.value(goes_back), UnsupportedError, message)
    elif goes_back:
        spans = list(map(np.arange, known.clip(0, size), lasts.known().clip(0, size) + 1))
        ends = np.cumsum([0, *map(len, spans)])
        terms = indexed.gather(terms, [convert.value(np.concatenate(spans))])
        starts, lasts = ends[:-1], ends[1:] - 1
    return terms, convert.value(starts), convert.value(lasts)


@functools.cache
def _restarting(name: str, dtype: np.dtype) -> reductions.Reducer:
    """Combines pairs of a mark and a term. A marked term forgets what came before it."""
    inputs = marked, x, restarts, y = tuple(Value((), t) for t in (np.dtype(bool), dtype) * 2)
    outputs = apply("logical_or", marked, restarts), apply("where", restarts, y, apply(name, x, y))
    return reductions.Reducer(Graph(inputs, outputs))


@implements("at", writes=True)
def at(ufunc: np.ufunc, a: Any, indices: Any, *b: Any) -> None:
    a, name = convert.asarray(a), spelling(ufunc)[0]
    loop = loop_for(ufunc, (a.dtype, *(convert.asarray(x).dtype for x in b), None), None, "unsafe")
    a, name = convert.asarray(a), spelling(ufunc)[0]
    loop = loop_for(ufunc, (a.dtype, *(convert.asarray(x).dtype for x in b), None), None, "unsafe")
    if len(set(loop[:-1])) > 1 and ufunc is not np.ldexp:
        raise UnsupportedError(f"nbx cannot apply {name}.at with these dtypes; use astype")
    operand = cast(convert.value(b[0]), loop[0]) if b else full((), 0, loop[0])
    if name == "power":
        _power(operand, operand)  # For its check.
    indexing.combine(a, indices, operand, name if b else f"{name} alone")
