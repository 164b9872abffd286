"""Python's `math` and `cmath`, on traced scalars."""

import cmath
import functools
import math
from collections.abc import Callable, Iterable

import numpy as np

from nbx.errors import ArgumentError, DivisionError, RangeError
from nbx.library.python.builtins import replaces, require_method, weak
from nbx.library.typing import Array, Numeric
from nbx.ops.elementwise import apply
from nbx.tracing import convert, tracer
from nbx.tracing.dispatch import BUILTINS
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer


def _real_function(name: str, function: Callable[..., Tracer]) -> None:
    """As Python does, it raises where numbers give NaN, or finite ones give infinity."""

    @replaces(getattr(math, name))
    def traced(*args: Numeric) -> Tracer:
        arrays = [tracer.result(weak(x, float).value) for x in args]
        result = function(*arrays)
        if name == "log" and len(arrays) == 2:
            is_outside = (arrays[0] <= 0) | (arrays[1] <= 0)
            current().check(is_outside.value, ArgumentError, "math domain error")
            current().check((arrays[1] == 1).value, DivisionError, "float division by zero")
        elif name == "sqrt":
            current().check((arrays[0] < 0).value, ArgumentError, "math domain error")
        elif name in _MAY_FAIL:
            undefined, infinite = np.isnan(result), np.isinf(result)
            for x in arrays:
                undefined, infinite = undefined & ~np.isnan(x), infinite & np.isfinite(x)
            if name == "pow":
                undefined = undefined | infinite & (arrays[0] == 0)
                infinite = infinite & (arrays[0] != 0)
            if name in ("exp", "exp2", "expm1", "sinh", "cosh", "pow"):
                current().check(convert.value(infinite), RangeError, "math range error")
            else:
                undefined |= infinite
            current().check(convert.value(undefined), ArgumentError, "math domain error")
        return weak(result, bool if result.dtype == bool else float)


def _whole(rounding: np.ufunc, x: Tracer) -> Tracer:
    if rounding is np.trunc:
        require_method(x, "__trunc__")
    return weak(x if x.dtype.kind in "biu" else rounding(x), int)


def _from_table(name: str) -> Callable[[Tracer], Tracer]:
    return lambda x: tracer.result(apply(name, x.value))


_MAY_FAIL = """sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh asin acos acosh atanh
pow fmod lgamma""".split()
_SAME_NAME = "cbrt tanh atan atan2 asinh fabs copysign degrees radians isnan isinf isfinite".split()
_COMPOSED: dict[str, Callable[..., Tracer]] = {
    "log": lambda x, *base: np.log(x) / np.log(*base) if base else np.log(x),
    "hypot": lambda *sides: abs(functools.reduce(np.hypot, sides)),
    "pow": np.float_power,
    "erf": _from_table("erf"),
    "erfc": _from_table("erfc"),
    "lgamma": _from_table("gammaln"),
}
for _name in {*_MAY_FAIL, *_SAME_NAME, *_COMPOSED}:
    _real_function(_name, _COMPOSED.get(_name) or getattr(np, _name))
for _name in ("floor", "ceil", "trunc"):
    replaces(getattr(math, _name))(functools.partial(_whole, getattr(np, _name)))


@replaces(math.dist)
def _dist(p: Iterable[Numeric], q: Iterable[Numeric]) -> Array:
    return BUILTINS[math.hypot](*(x - y for x, y in zip(p, q, strict=True)))


@replaces(math.isclose)
def _isclose(a: Numeric, b: Numeric, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Tracer:
    x, y = (tracer.result(weak(each, float).value) for each in (a, b))
    tolerance = np.maximum(rel_tol * np.maximum(abs(x), abs(y)), abs_tol)
    return weak((x == y) | (np.isfinite(x - y) & (abs(x - y) <= tolerance)), bool)


def _of_complex(function: np.ufunc, z: Array | complex) -> Tracer:
    given = weak(z, complex)
    result = function(given)
    failed = np.isfinite(given) & ~np.isfinite(result)
    error = ArgumentError if function is np.log else RangeError
    current().check(failed.value, error, f"cmath.{function.__name__} has no finite result here")
    return weak(result, complex)


for _name in "sqrt exp log sin cos tan sinh cosh tanh".split():
    replaces(getattr(cmath, _name))(functools.partial(_of_complex, getattr(np, _name)))
