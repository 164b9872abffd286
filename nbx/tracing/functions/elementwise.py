"""Elementwise functions that are not ufuncs, and questions about dtypes."""

from typing import Any

import numpy as np

from nbx.errors import ArgumentError
from nbx.ir.graph import Type, Value
from nbx.ops.elementwise import apply, full
from nbx.tracing import convert, dispatch, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.layout import Layout
from nbx.tracing.number import Number
from nbx.tracing.storage import Lens
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.ufuncs import result_order

dispatch.REWRITES[np.nonzero] = "keep the mask, and use np.where(mask, x, y) or x[mask] = value"


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return dispatch.function(np.nonzero, [condition], {})
    if x is None or y is None:
        raise ArgumentError("np.where takes both x and y, or neither")
    dtype = convert.result_type(x, y)
    operands = [
        convert.value(condition, np.dtype(bool)),
        convert.value(x, dtype),
        convert.value(y, dtype),
    ]
    convert.common_shape(*(operand.shape for operand in operands))
    order = result_order([a for a in (condition, x, y) if type(a) is Tracer])
    return tracer.array(apply("where", *operands), order)


def _part(name: str, a: Tracer) -> Tracer:
    """A view of the real or the imaginary parts."""
    dtype = np.finfo(a.dtype).dtype

    def get(name: str = name) -> Value:
        return apply(name, a.value, dtype=dtype)

    def put(new: Value) -> None:
        parts = (new if each == name else get(each) for each in ("real", "imag"))
        a.write(apply("complex", *parts, dtype=a.dtype))

    def real() -> np.ndarray | None:
        return None if (known := a.known()) is None else getattr(known, name)

    if a.is_scalar:
        return tracer.of_kind(get(), a.kind)
    return Tracer(Lens(Type(a.shape, dtype), get, put, real), Layout.contiguous(a.shape), a.kind)


@implements(np.real, always=True)
def real(val: Any) -> Tracer:
    val = asarray(val)
    return _part("real", val) if val.dtype.kind == "c" else val


@implements(np.imag, always=True)
def imag(val: Any) -> Tracer:
    val = asarray(val)
    if val.dtype.kind == "c":
        return _part("imag", val)
    zeros = full(val.shape, 0, val.dtype)
    return tracer.of_kind(zeros, val.kind if val.is_scalar else Kind.READ_ONLY)


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> bool:
    return asarray(x).dtype.kind == "c"


@implements(np.isrealobj)
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    def model(x: Any) -> Any:
        if type(x) is Tracer:
            return x.dtype.type().item() if x.kind is Kind.WEAK else x.dtype
        return x.example if type(x) is Number else x

    return np.result_type(*map(model, arrays_and_dtypes))


def _is_int(x: Any) -> bool:
    return type(x.example if type(x) is Number else x) is int


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Tracer:
    a = asarray(a)
    low, high = (a_min if min is None else min), (a_max if max is None else max)
    if a.dtype.kind in "iu":
        # A Python int beyond the dtype's range is no limit at all.
        limits = np.iinfo(a.dtype)
        low = None if _is_int(low) and low <= limits.min else low
        high = None if _is_int(high) and high >= limits.max else high
    clipped: Any = a.astype(convert.result_type(*(x for x in (a, low, high) if x is not None)))
    clipped = clipped if low is None else np.maximum(clipped, low)
    return clipped if high is None else np.minimum(clipped, high)


@implements(np.fix)
def fix(x: Any) -> Any:
    return np.trunc(x)


@implements(np.round, np.around)
def round_(a: Any, decimals: Any = 0) -> Any:
    a, decimals = asarray(a), convert.integer(decimals, "decimals")
    if a.dtype.kind == "c":
        parts = (round_(part, decimals).value for part in (a.real, a.imag))
        return tracer.result(apply("complex", *parts, dtype=a.dtype))
    if a.dtype.kind in "iu" and decimals >= 0:
        return tracer.result(a.value)
    scale = 10.0 ** abs(decimals)
    if decimals >= 0:
        return np.rint(a * scale) / scale if decimals else np.rint(a)
    return (np.rint(a / scale) * scale).astype(a.dtype)
