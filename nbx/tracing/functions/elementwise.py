"""Elementwise functions that are not ufuncs, and questions about dtypes."""

from typing import Any

import numpy as np

from nbx.errors import UnsupportedError
from nbx.ops.elementwise import apply
from nbx.tracing import convert, tracer
from nbx.tracing.convert import asarray
from nbx.tracing.dispatch import implements
from nbx.tracing.functions.creation import zeros_like
from nbx.tracing.tracer import Tracer
from nbx.tracing.ufuncs import result_order


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Tracer:
    if x is None or y is None:
        raise UnsupportedError(
            "the shape of np.where(condition) depends on the data; use np.where(condition, x, y)"
        )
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
    return tracer.result(apply(name, a.value, dtype=np.finfo(a.dtype).dtype), result_order([a]))


@implements(np.real)
def real(val: Any) -> Tracer:
    val = asarray(val)
    return _part("real", val) if val.dtype.kind == "c" else val


@implements(np.imag)
def imag(val: Any) -> Tracer:
    val = asarray(val)
    return _part("imag", val) if val.dtype.kind == "c" else zeros_like(val)


@implements(np.iscomplexobj)
def iscomplexobj(x: Any) -> bool:
    return asarray(x).dtype.kind == "c"


@implements(np.isrealobj)
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    def model(x: Any) -> Any:
        return x.dtype if type(x) is Tracer else x.example if convert.is_traced(x) else x

    return np.result_type(*map(model, arrays_and_dtypes))


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Tracer:
    a = asarray(a)
    low, high = (a_min if min is None else min), (a_max if max is None else max)
    if a.dtype.kind in "iu":
        # A Python int beyond the dtype's range is no limit at all.
        limits = np.iinfo(a.dtype)
        low = (
            None
            if low is not None and convert.promotes_as(low) is int and low <= limits.min
            else low
        )
        high = (
            None
            if high is not None and convert.promotes_as(high) is int and high >= limits.max
            else high
        )
    clipped: Any = a.astype(convert.result_type(*(x for x in (a, low, high) if x is not None)))
    clipped = clipped if low is None else np.maximum(clipped, low)
    return clipped if high is None else np.minimum(clipped, high)


@implements(np.fix)
def fix(x: Any) -> Any:
    return np.trunc(x)
