"""Operations that take real NumPy values and traced ones alike.

A sampler that is written with these folds what is constant, and can be run at once beside NumPy's.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from nbx.errors import ArgumentError, NbxError
from nbx.library.typing import Array
from nbx.ops import indexed
from nbx.ops.elementwise import apply
from nbx.tracing import convert, tracer
from nbx.tracing.slices.live import Live, elementwise
from nbx.tracing.tracer import Tracer

Scalar: TypeAlias = Array | Live
"""A NumPy scalar or the tracer of one, and where a function is elementwise, an array."""

ScalarLike: TypeAlias = Scalar | np.generic | float

U64 = np.uint64


def scalar(number: float, dtype: type) -> Scalar:
    return np.array(number, dtype)[()]


def is_traced(*values: object) -> bool:
    return any(type(x) in (Tracer, Live) for x in values)


def select(condition: ScalarLike, x: ScalarLike, y: ScalarLike) -> Scalar:
    return np.where(condition, x, y)[()]


def require(is_wrong: ScalarLike, message: str, error: type[NbxError] = ArgumentError) -> None:
    if is_traced(is_wrong):
        convert.check(np.any(is_wrong), error, message)
    elif np.any(is_wrong):
        raise error(message)


def item(array: Scalar, index: Scalar) -> Scalar:
    """The index is known to be in range."""
    if not is_traced(array, index):
        return array[index]
    return tracer.result(indexed.gather(convert.value(array), [convert.value(index)]))


def with_item(array: Scalar, index: Scalar, new: Scalar) -> Array:
    if not is_traced(array, index, new):
        return np.where(np.arange(len(array)) == index, new, array)
    old, place, value = map(convert.value, (array, index, new))
    return tracer.array(indexed.scatter(old, [place], value))


def _function(name: str, real: Callable[..., object]) -> Callable[..., Scalar]:
    def traced(*args: Scalar) -> Tracer:
        return tracer.result(apply(name, *map(convert.value, args)))

    def function(*args: Scalar) -> Scalar:
        if Live in map(type, args):
            return elementwise(traced, *args)
        if is_traced(*args):
            return traced(*args)
        return np.vectorize(real, [np.result_type(*args)])(*args)[()]

    return function


def _of_c(name: str, ufunc: np.ufunc) -> Callable[..., Scalar]:
    """NumPy's samplers call the C library, which rounds otherwise than its ufuncs and nbx do."""

    def real(*args: float) -> float:
        try:
            return getattr(math, name)(*args)
        except (OverflowError, ValueError):
            return ufunc(*args)

    return _function(f"libm_{ufunc.__name__}", real)


exp, expm1 = _of_c("exp", np.exp), _of_c("expm1", np.expm1)
log, log1p = _of_c("log", np.log), _of_c("log1p", np.log1p)
power = _of_c("pow", np.power)
multiply_high = _function("multiply_high", lambda x, y: int(x) * int(y) >> 64)
