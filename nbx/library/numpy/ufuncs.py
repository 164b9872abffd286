"""Calls of ufuncs. NumPy itself picks the dtypes."""

import functools
import sys
from collections.abc import Callable, Sequence

import numpy as np

from nbx.errors import ArgumentError, DTypeError, UnsupportedError
from nbx.internals.typing import Casting
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ir.scalar import table
from nbx.library.typing import Array, ArrayLike, DTypeLike
from nbx.ops import elementwise, views
from nbx.ops.elementwise import apply, cast, full
from nbx.tracing import convert, dispatch, float_errors, freezing, ranges, stacking, tracer
from nbx.tracing.dispatch import implements
from nbx.tracing.mixed import Mixed
from nbx.tracing.number import is_int
from nbx.tracing.trace import Trace, current, is_ok, ok
from nbx.tracing.tracer import Kind, Tracer

COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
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
    *inputs: ArrayLike,
    out: Sequence[Array | None] = (),
    where: ArrayLike = True,
    dtype: DTypeLike = None,
    casting: str = "same_kind",
    order: str = "K",
) -> Tracer | tuple[Tracer, ...]:
    names = spelling(ufunc)
    inputs = tuple(x if convert.is_weak(x) else convert.asarray(x) for x in inputs)
    if ufunc in COMPARISONS:
        inputs = _within_range(inputs)
    outs = [None if x is None else convert.asarray(x) for x in out] or [None] * ufunc.nout
    kinds = (*map(convert.promotes_as, inputs), *(None if x is None else x.dtype for x in outs))
    loop = loop_for(ufunc, kinds, None if dtype is None else dtypes.supported(dtype), casting)
    narrower = [x for x in map(convert.mixed, inputs) if x and _is_narrower(x, inputs, loop[0])]
    for mixed in narrower:
        freezing.unfold(mixed.is_python)
    operands = [convert.value(x, as_type) for x, as_type in zip(inputs, loop, strict=False)]
    mask = None if where is True else checked_mask(where)
    convert.common_shape(*(x.shape for x in (*operands, mask, *outs) if x is not None))
    if mask and names == ("power",):
        operands[1] = apply("where", mask, operands[1], full((), 1, operands[1].dtype))
    values = [_apply(name, operands, t) for name, t in zip(names, loop[ufunc.nin :], strict=True)]
    if names == ("power",) and values[0].dtype.kind == "f":
        is_loop = ufunc is np.power and not float_errors.is_operator.get()
        takes_root = is_loop and _is_lone(inputs[1], values[0].size)
        values = [_at_half(values[0], operands[0], operands[1], takes_root)]
    arrays = [x for x in inputs if type(x) is Tracer]
    results = tuple(
        _new(value, mask, arrays, order) if into is None else _store(value, mask, into)
        for value, into in zip(values, outs, strict=True)
    )
    if narrower and not (out or mask or dtype) and ufunc.nout == 1 and loop[-1] == loop[0]:
        return _either_dtype(ufunc, inputs, narrower[0], results[0])
    return results if ufunc.nout > 1 else results[0]


def _is_narrower(x: Mixed, inputs: Sequence[ArrayLike], dtype: np.dtype) -> bool:
    """Where `x` is a Python number it takes the other operands' dtype, which may hold less."""
    others = [y for y in inputs if not convert.mixed(y) and not convert.is_weak(y)]
    own = convert.result_type(x.number.dtype.type().item(), *others)
    is_weak = x.type.dtype != bool  # NumPy takes Python's bool for its own.
    return is_weak and bool(others) and own != dtype and (own.kind in "fc" or own.itemsize < 4)


def _either_dtype(ufunc: np.ufunc, inputs: Sequence[ArrayLike], x: Mixed, wide: Tracer) -> Tracer:
    """`wide` is the result where `x` is NumPy's."""
    number = tracer.of_kind(x.number, Kind.WEAK)
    with Trace().opened() as python:
        narrow = convert.value(call(ufunc, *(number if convert.mixed(y) else y for y in inputs)))
    if narrow.dtype == wide.dtype:
        return wide
    if not is_ok(python.statuses):
        current().absorb(apply("where", x.is_python, python.statuses, ok()))
    value = apply("where", x.is_python, cast(narrow, wide.dtype), wide.value)
    present = {wide.dtype: apply("logical_not", x.is_python), narrow.dtype: x.is_python}
    return stacking.result(stacking.Variants(value, value, present), order=wide.form.order or None)


def checked_mask(where: ArrayLike) -> Value:
    mask = convert.value(where)
    convert.require_cast(mask.dtype, np.dtype(bool), "safe")
    return mask


def _new(value: Value, mask: Value | None, operands: Sequence[Tracer], order: str) -> Tracer:
    value = apply("where", mask, value, full((), 0, value.dtype)) if mask else value
    if order == "K":
        axes = result_order(operands)
        return tracer.result(value, axes if axes and len(axes) == value.ndim else None)
    reversals = (x.layout.transpose(range(x.ndim)[::-1]) for x in operands)
    is_fortran = order == "F" or (order == "A" and all(x.is_contiguous for x in reversals))
    return tracer.result(value, range(value.ndim)[::-1] if is_fortran else None)


def _store(value: Value, mask: Value | None, out: Tracer) -> Tracer:
    if mask:
        convert.cast(out.value, value.dtype)  # NumPy reads `out` in this dtype, and may warn.
    value = convert.cast(value, out.dtype)
    value = apply("where", mask, value, out.value) if mask else value
    convert.require_broadcast(value.shape, out.shape)
    out.write(views.broadcast(value, out.shape))
    return out


@functools.lru_cache(1024)
def loop_for(
    ufunc: np.ufunc,
    kinds: tuple[np.dtype | type | None, ...],
    dtype: np.dtype | None = None,
    casting: Casting = "same_kind",
    reduction: bool = False,
) -> tuple[np.dtype, ...]:
    """The dtypes of the operands and results of the loop that NumPy would run."""
    wanted = (dtype, None, None) if reduction else (None,) * ufunc.nin + (dtype,) * ufunc.nout
    options = {} if dtype is None else {"signature": wanted}
    try:
        loop = ufunc.resolve_dtypes(kinds, casting=casting, reduction=reduction, **options)
    except TypeError as error:
        given = ", ".join(getattr(k, "__name__", str(k)) for k in kinds if k is not None)
        raise DTypeError(f"{ufunc.__name__} cannot take ({given}); use astype. {error}") from None
    return tuple(map(dtypes.supported, loop))


def _within_range(inputs: tuple[ArrayLike, ...]) -> tuple[ArrayLike, ...]:
    """NumPy compares an integer array even with a Python int that its dtype cannot hold."""
    if all(convert.promotes_as(x) is int for x in inputs):
        inputs = tuple(tracer.result(x.value) if type(x) is Tracer else x for x in inputs)
    for x, other in (inputs, inputs[::-1]):
        if convert.promotes_as(x) is int and type(other) is Tracer and other.dtype.kind in "iu":
            if type(x) is Tracer:
                return tuple(tracer.result(x.value) if y is x else y for y in inputs)
            limits = np.iinfo(other.dtype)
            if is_int(x) and not limits.min <= x <= limits.max:
                beyond = np.float32(np.inf if x > 0 else -np.inf)
                return tuple(convert.asarray(beyond) if y is x else y for y in inputs)
    return inputs


def result_order(operands: Sequence[Tracer]) -> list[int] | None:
    """NumPy lays a result out like its operands. Ask it how, with tiny arrays laid out alike."""
    if all(x.layout.memory_order == sorted(range(x.ndim)) for x in operands):
        return None
    models: list[np.ndarray] = [x.layout.model(bool) for x in operands]
    strides = np.nditer([*models, None]).operands[-1].strides
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def _apply(name: str, operands: Sequence[Value], dtype: np.dtype) -> Value:
    if table.FUNCTIONS[name].rule(operands[0].dtype) is None:
        raise UnsupportedError(f"nbx has no {name} for {operands[0].dtype}; use astype")
    if name == "power":
        return _power(*operands)
    return apply(name, *operands, dtype=dtype)


_SIMPLE_POWERS: dict[object, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: apply("square", x),
    3: lambda x: apply("multiply", apply("square", x), x),
    4: lambda x: apply("square", apply("square", x)),
    -1: lambda x: apply("reciprocal", x),
    0.5: lambda x: apply("sqrt", x),
}


def _is_lone(x: object, size: int) -> bool:
    """Whether NumPy's loop over so many elements meets it with a stride of 0."""
    if type(x) is not Tracer or not x.shape:
        return True
    steps = zip(x.shape, x.layout.strides, strict=True)
    return size > 1 and all(length == 1 or not stride for length, stride in steps)


def _at_half(power: Value, x: Value, y: Value, takes_root: bool) -> Value:
    """`sqrt` and `pow` differ at -0.0 and -inf. NumPy `takes_root` for a lone exponent of 0.5."""
    known = elementwise.scalar_constant(y)
    takes_root = takes_root and x.dtype != np.float16
    is_right = not takes_root if known is None else takes_root or known != 0.5
    if is_right or 0 in power.shape or current().differentiation.order:
        return power
    zero, lowest, half = (full((), n, x.dtype) for n in (0, -np.inf, 0.5))
    equal = functools.partial(apply, "equal", dtype=bool)
    is_edge = apply("logical_or", equal(x, zero), equal(x, lowest))
    edge = apply("multiply", x, zero) if takes_root else apply("absolute", x)
    return apply("where", apply("logical_and", equal(y, half), is_edge), edge, power)


def check_exponents(y: Value) -> None:
    if y.dtype.kind == "i" and (negative := ranges.beyond(y, 0, 2**63)):
        message = "integers to negative integer powers are not allowed; convert the base to float"
        current().check(negative, ArgumentError, message)


def _power(x: Value, y: Value) -> Value:
    known = elementwise.scalar_constant(y)
    shape = convert.common_shape(x.shape, y.shape)
    if 0 in shape:
        return views.broadcast(x, shape)
    check_exponents(y)
    is_simple = known in _SIMPLE_POWERS and ((known or 0) > 0 or x.dtype.kind != "i")
    if is_simple and x.dtype.kind == "c" and not current().differentiation.order:
        if known not in (1, 2, 3):
            return apply("power", x, y)
        zero = full((), 0, x.dtype)  # NumPy drops the signs of a zero base.
        is_zero = apply("equal", x, zero, dtype=bool)
        return views.broadcast(apply("where", is_zero, zero, _SIMPLE_POWERS[known](x)), shape)
    if is_simple and (known not in (3, 4) or not dtypes.is_half(x.dtype)):
        return views.broadcast(_SIMPLE_POWERS[known](x), shape)
    return apply("power", x, y)
