"""Python's own functions and arithmetic, on traced scalars."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, DivisionError, DTypeError, RangeError, ShapeError
from nbx.ops.elementwise import apply, cast, scalar_constant
from nbx.tracing import adoption, convert, foreign, tracer
from nbx.tracing.dispatch import BUILTINS, implements
from nbx.tracing.number import Number, example_of, is_scalar
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer

_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)


def weak(x: Any, type_: type | None = None) -> Tracer:
    """A scalar as a Python number."""
    foreign.require_plain(x)
    value = convert.asarray(x).value
    if value.shape:
        raise ShapeError(f"an array of shape {value.shape} cannot become a Python number")
    if type_ in (int, float) and value.dtype.kind == "c":
        raise DTypeError(f"a complex number cannot become {type_.__name__}; take its real part")
    return tracer.of_kind(cast(value, type_) if type_ else value, Kind.WEAK)


@implements(Kind.WEAK)
def _arithmetic(function: Callable[..., Any], *operands: Any) -> Any:
    """An operator on Python numbers, of which some are traced."""
    if function is np.divmod:
        return _arithmetic(np.floor_divide, *operands), _arithmetic(np.remainder, *operands)
    arrays = [convert.asarray(x) for x in operands]
    arrays = [tracer.result(x.value) for x in arrays]
    if function not in _BITWISE:
        arrays = [x.astype(np.int64) if x.dtype == bool else x for x in arrays]
    if function in _DIVISIONS and not scalar_constant(arrays[1].value):
        current().check(convert.value(arrays[1] == 0), DivisionError, "division by zero")
    return weak((_power if function is tracer.power else function)(*arrays))


def _power(base: Any, exponent: Any) -> Any:
    known: Any = scalar_constant(exponent.value)
    if known is None or known.real < 0:
        failed = (base == 0) & (exponent.real < 0)
        current().check(failed.value, DivisionError, "zero cannot be raised to a negative power")
    is_real = base.dtype.kind != "c" and exponent.dtype.kind == "f"
    if is_real and (known is None or not float(known).is_integer()):
        message = "a negative number to a fractional power is complex; convert it with complex(x)"
        current().check(((base < 0) & (exponent % 1 > 0)).value, ArgumentError, message)
    return np.power(base * 1.0 if known is not None and known.real < 0 else base, exponent)


def replaces(original: Any) -> Callable[[Callable[..., Any]], Any]:
    """Registers what to do for traced arrays. Scalar arguments go on the tape."""

    def register(traced: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **keywords: Any) -> Any:
            numbers = [x for x in args if type(x) is Number]
            if numbers and not keywords and all(map(is_scalar, args)):
                return numbers[0].derive(original, *args)
            if adoption.is_known((*args, *keywords.values())):
                return adoption.call_on_real(original, args, keywords)
            return traced(*args, **keywords)

        BUILTINS[original] = call
        return traced

    return register


replaces(float)(lambda x: weak(x, float))


@replaces(int)
def to_int(x: Any) -> Tracer:
    foreign.require_plain(x)
    x = convert.asarray(x)
    if x.dtype.kind == "f" or x.dtype == np.uint64:
        message = "cannot convert NaN, infinity or a number beyond 63 bits to a traced integer"
        current().check(convert.value(~(abs(x.astype(float)) < 2.0**63)), RangeError, message)
    return weak(x, int)


@replaces(complex)
def _complex(real: Any = 0, imag: Any = 0) -> Tracer:
    x, y = (weak(part, complex) for part in (real, imag))
    parts = (convert.value(part) for part in (x.real - y.imag, x.imag + y.real))
    return weak(tracer.result(apply("complex", *parts, dtype=complex)))


@implements("round")
def _round(x: Tracer, digits: int | None) -> Any:
    if digits is None:
        return to_int(np.round(x))
    return weak(np.round(x, digits)) if x.kind is Kind.WEAK else np.round(x, digits)


def _extreme(original: Any, beats: Callable[[Any, Any], Any]) -> None:
    """With no branch, as long as the operands are scalars whose dtypes agree."""

    def pick(best: Any, other: Any) -> Any:
        wins = beats(other, best)
        kinds = {k for k in map(convert.promotes_as, (best, other)) if isinstance(k, np.dtype)}
        if type(wins) is not Tracer or wins.shape or len(kinds) > 1:
            return other if wins else best
        chosen = convert.value(np.where(wins, other, best))
        return tracer.of_kind(chosen, Kind.SCALAR if kinds else Kind.WEAK)

    def traced(*args: Any, **keywords: Any) -> Any:
        if keywords or not (items := list(args[0] if len(args) == 1 else args)):
            return original(*args, **keywords)
        is_numeric = all(is_scalar(x) or type(x) is Tracer for x in items)
        return functools.reduce(pick, items) if is_numeric else original(items)

    replaces(original)(traced)
    known = BUILTINS[original]
    # A generator hides what it holds.
    BUILTINS[original] = lambda *args, **keywords: known(
        *([list(args[0])] if len(args) == 1 else args), **keywords
    )


_extreme(max, lambda x, y: x > y)
_extreme(min, lambda x, y: x < y)


def _model(x: Any) -> Any:
    """An object of the type that `x` stands for."""
    if type(x) is not Tracer:
        return foreign.example_of(example_of(x))
    if x.is_scalar:
        return x.dtype.type().item() if x.kind is Kind.WEAK else x.dtype.type()
    return [] if x.kind is Kind.LIST else np.empty((0,) * x.ndim, x.dtype)


BUILTINS[isinstance] = lambda x, classes: isinstance(_model(x), classes)
BUILTINS[type] = lambda x, *rest, **keywords: type(_model(x), *rest, **keywords)
BUILTINS[hasattr] = lambda x, name: hasattr(_model(x), name)
BUILTINS[np.isscalar] = lambda x: np.isscalar(_model(x))
BUILTINS[np.iterable] = lambda x: np.iterable(_model(x))


def _scalar_type(type_: type, x: Any) -> Any:
    """A call such as `np.float32(x)`."""
    if type(x) is Number:
        return x.derive(type_, x)
    if adoption.is_known(x):
        return adoption.call_on_real(type_, [x], {})
    if type(x) is Tracer and x.ndim:
        return x.astype(type_, copy=False)
    return tracer.result(convert.value(x, convert.dtype(type_)))


BUILTINS[np.generic] = _scalar_type
