"""Python's own functions and arithmetic, on traced scalars."""

import cmath
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, DivisionError, DTypeError, RangeError, ShapeError
from nbx.ops.elementwise import apply, cast, scalar_constant
from nbx.tracing import adoption, convert, tracer
from nbx.tracing.dispatch import BUILTINS, implements
from nbx.tracing.number import Number, example_of, is_scalar
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer

_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)


def _weak(x: Any, type_: type | None = None) -> Tracer:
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
    return _weak((_power if function is tracer.power else function)(*arrays))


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


def _replaces(original: Any) -> Callable[[Callable[..., Any]], Any]:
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


_replaces(float)(lambda x: _weak(x, float))


@_replaces(int)
def _int(x: Any) -> Tracer:
    x = convert.asarray(x)
    if x.dtype.kind == "f" or x.dtype == np.uint64:
        message = "cannot convert NaN, infinity or a number beyond 63 bits to a traced integer"
        current().check(convert.value(~(abs(x.astype(float)) < 2.0**63)), RangeError, message)
    return _weak(x, int)


@_replaces(complex)
def _complex(real: Any = 0, imag: Any = 0) -> Tracer:
    x, y = (_weak(part, complex) for part in (real, imag))
    parts = (convert.value(part) for part in (x.real - y.imag, x.imag + y.real))
    return _weak(tracer.result(apply("complex", *parts, dtype=complex)))


@implements("round")
def _round(x: Tracer, digits: int | None) -> Any:
    if digits is None:
        return _int(np.round(x))
    return _weak(np.round(x, digits)) if x.kind is Kind.WEAK else np.round(x, digits)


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

    _replaces(original)(traced)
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
        return example_of(x)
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


def _real_function(name: str, function: Callable[..., Any]) -> None:
    """As Python does, it raises where numbers give NaN, or finite ones give infinity."""

    @_replaces(getattr(math, name))
    def traced(*args: Any) -> Tracer:
        arrays = [tracer.result(_weak(x, float).value) for x in args]
        result = function(*arrays)
        if name in _MAY_FAIL:
            given = np.stack(arrays)
            undefined = np.isnan(result) & ~np.isnan(given).any()
            infinite = np.isinf(result) & np.isfinite(given).all()
            if name in ("exp", "exp2", "expm1", "sinh", "cosh", "pow"):
                current().check(infinite.value, RangeError, "math range error")
            else:
                undefined |= infinite
            current().check(undefined.value, ArgumentError, "math domain error")
        return _weak(result)


def _whole(rounding: np.ufunc, x: Any) -> Tracer:
    return _int(rounding(x))


def _from_table(name: str) -> Callable[[Tracer], Tracer]:
    return lambda x: tracer.result(apply(name, x.value))


_MAY_FAIL = """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh asin acos acosh atanh
pow fmod lgamma""".split()
_SAME_NAME = "cbrt tanh atan atan2 asinh fabs copysign degrees radians isnan isinf isfinite".split()
_COMPOSED: dict[str, Callable[..., Any]] = {
    "log": lambda x, *base: np.log(x) / np.log(*base) if base else np.log(x),
    "hypot": lambda *sides: abs(functools.reduce(np.hypot, sides)),
    "erf": _from_table("erf"),
    "erfc": _from_table("erfc"),
    "lgamma": _from_table("gammaln"),
}
for _name in {*_MAY_FAIL, *_SAME_NAME, *_COMPOSED}:
    _real_function(_name, _COMPOSED.get(_name) or getattr(np, _name))
for _name in ("floor", "ceil", "trunc"):
    _replaces(getattr(math, _name))(functools.partial(_whole, getattr(np, _name)))


@_replaces(math.dist)
def _dist(p: Any, q: Any) -> Any:
    return BUILTINS[math.hypot](*(x - y for x, y in zip(p, q, strict=True)))


@_replaces(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Tracer:
    x, y = (tracer.result(_weak(each, float).value) for each in (a, b))
    tolerance = np.maximum(rel_tol * np.maximum(abs(x), abs(y)), abs_tol)
    return _weak((x == y) | (np.isfinite(x - y) & (abs(x - y) <= tolerance)))


def _of_complex(function: np.ufunc, z: Any) -> Tracer:
    given = _weak(z, complex)
    result = function(given)
    failed = np.isfinite(given) & ~np.isfinite(result)
    error = ArgumentError if function is np.log else RangeError
    current().check(failed.value, error, f"cmath.{function.__name__} has no finite result here")
    return _weak(result)


for _name in "sqrt exp log sin cos tan sinh cosh tanh".split():
    _replaces(getattr(cmath, _name))(functools.partial(_of_complex, getattr(np, _name)))
