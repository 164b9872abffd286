"""Python's own functions, on traced scalars."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nbx.errors import DTypeError, MissingDTypeError, NbxError, RankError
from nbx.internals.typing import F, Function
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.library.python.arithmetic import INT, select
from nbx.library.typing import Array, ArrayLike, Numeric
from nbx.ops.elementwise import apply
from nbx.tracing import (
    adoption,
    convert,
    foreign,
    freezing,
    host_calls,
    narrowing,
    ranges,
    tracer,
    varying,
)
from nbx.tracing.dispatch import BUILTINS, implements
from nbx.tracing.freezing import Speculation
from nbx.tracing.number import Number, example_of, is_scalar
from nbx.tracing.python import stand_ins
from nbx.tracing.slices.live import Live
from nbx.tracing.trace import both, current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views import memory_maps

# A float holds this power of ten exactly.
_MOST_EXACT_DIGITS = 22


def weak(x: ArrayLike, type_: type) -> Tracer:
    """A scalar as a Python number of some type."""
    foreign.require_plain(x)
    x = convert.asarray(varying.widest(x))
    if x.shape:
        error = DTypeError if x.size == 1 else RankError  # Older NumPy takes the one element.
        raise error(f"an array of shape {x.shape} cannot become a Python number")
    if type_ in (int, float) and x.dtype.kind == "c":
        error = DTypeError if convert.is_weak(x) else MissingDTypeError  # NumPy's only warns.
        raise error(f"a complex number cannot become {type_.__name__}; take its real part")
    if type_ is int:
        ranges.require_fit(either.wrapped if (either := convert.mixed(x)) else x.value, INT)
    return tracer.of_kind(convert.value(x, np.dtype(type_)), Kind.WEAK)


def replaces(original: Function) -> Callable[[F], F]:
    """Registers what to do for traced arrays. Scalar arguments go on the tape."""

    def register(traced: F) -> F:
        def call(*args: object, **keywords: object) -> object:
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


replaces(int)(lambda x: weak(x, int))


@replaces(complex)
def _complex(real: Numeric = 0, imag: Numeric = 0) -> Tracer:
    x, y = (weak(part, complex) for part in (real, imag))
    parts = (convert.value(part) for part in (x.real - y.imag, x.imag + y.real))
    return weak(tracer.result(apply("complex", *parts, dtype=complex)), complex)


@replaces(pow)
def _power(base: Numeric, exp: Numeric, mod: Numeric | None = None) -> Numeric:
    if mod is None:
        return base**exp
    if all(map(is_scalar, (base, exp, mod))):
        return BUILTINS[pow](base, exp, mod)
    raise Fallback("it gives `pow` a modulus, with numbers that depend on the data")


def require_method(x: Tracer, name: str) -> None:
    """Arrays and some of NumPy's scalars lack methods that Python's real numbers have."""
    if not convert.may_be_weak(x) and not hasattr(
        x.dtype.type if x.is_scalar else np.ndarray, name
    ):
        raise Fallback(f"it needs `{name}` of a value that has none")


@implements("round")
def _round(x: Tracer, digits: int | None) -> Array:
    require_method(x, "__round__")
    if digits is None:
        return weak(np.round(x) if x.dtype.kind not in "biu" else x, int)
    if mixed := convert.mixed(x):
        python = _round(tracer.of_kind(mixed.number, Kind.WEAK), digits)
        found = select(mixed.is_python, python, np.round(tracer.result(mixed.wrapped), digits))
        return narrowing.marked(found, when) if (when := narrowing.flag(x)) else found  # type: ignore[arg-type, return-value]
    if x.kind is not Kind.WEAK:
        return np.round(x, digits)
    if x.dtype.kind in "biu":
        return _to_multiple(weak(x, int), 10 ** max(-operator.index(digits), 0))
    found = weak(_to_places(tracer.result(x.value), operator.index(digits)), float)
    return narrowing.marked(found, when) if (when := narrowing.flag(x)) else found


def _to_places(x: Tracer, digits: int) -> Array:
    """Python rounds the exact value, so what only scaling has made a tie is not one."""
    if abs(digits) > _MOST_EXACT_DIGITS:
        return _by_python(x, digits)
    scale = float(10 ** abs(digits))
    if digits >= 0:
        scaled = x * scale
        excess = _product_error(x, scale)
    else:
        scaled = x / scale
        excess = (x - scaled * scale) - _product_error(scaled, scale)
    whole = np.rint(scaled)
    is_false_tie = (abs(scaled - whole) == 0.5) & (excess != 0)
    whole = np.where(is_false_tie, np.where(excess > 0, np.ceil(scaled), np.floor(scaled)), whole)
    rounded = whole / scale if digits >= 0 else whole * scale
    return np.where(abs(scaled) < 2.0**53, rounded, x)


def _by_python(x: Tracer, digits: int) -> Tracer:
    def run(number: np.ndarray) -> list[np.ndarray]:
        return [np.array(round(float(number), digits))]

    (value,) = host_calls.call("round", run, [x.value], [x.value.type], constants=digits)
    return tracer.result(value)


def _product_error(x: Numeric, y: Numeric) -> Numeric:
    """What rounding takes from `x * y`, by Dekker's method."""
    (x_high, x_low), (y_high, y_low) = map(_halves, (x, y))
    return x_high * y_high - x * y + x_high * y_low + x_low * y_high + x_low * y_low


def _halves(x: Numeric) -> tuple[Numeric, Numeric]:
    spread = x * (2.0**27 + 1)
    return (high := spread - (spread - x)), x - high


def _to_multiple(n: Tracer, unit: int) -> Array:
    """The nearest, or of two the even one."""
    count, rest = divmod(n, unit)
    return (count + (2 * rest + count % 2 > unit)) * unit if unit > 1 else n


@implements("sum")
def _sum(items: Live, start: Numeric = 0) -> Numeric:
    """Of no items, it is `start` itself."""
    dtype = convert.result_type(start, items.dtype.type(0))
    total, is_empty = start + items.sum(axis=0, dtype=dtype), convert.value(items.length() == 0)
    if items.ndim == 1 and convert.is_weak(start):
        return select(is_empty, start, total)
    if not current().differentiation.order:
        current().exit(is_empty, "the data leaves `sum` with no items")
    return total


def _decided(x: Numeric, y: Numeric) -> tuple[Numeric, Numeric]:
    """Beside an infinity any integer compares as 0 does, so the winner's type is known."""
    for whole, other in ((x, y), (y, x)):
        is_whole = type(whole) is Tracer and whole.is_scalar and whole.dtype.kind in "biu"
        if is_whole and type(other) is float and math.isinf(other):
            return (0, y) if whole is x else (x, 0)
    return x, y


def _extreme(original: Function, beats: Callable[[Numeric, Numeric], object]) -> None:
    """With no branch, as long as the operands are scalars whose dtypes agree."""

    def pick(best: Numeric, other: Numeric) -> Numeric:
        wins = beats(*_decided(other, best))
        kinds = {k for k in map(convert.promotes_as, (best, other)) if isinstance(k, np.dtype)}
        is_complex = any(kind.kind == "c" for kind in kinds)  # No `Mixed` is.
        if type(wins) is not Tracer or wins.shape or len(kinds) > 1 or is_complex:
            return other if wins else best
        return select(wins.value, other, best)

    def traced(*args: Any, **keywords: object) -> object:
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


def _model(x: Any) -> object:
    """An object of the type that `x` stands for."""
    if hasattr(type(x), "__nbx_type__"):
        return x.__nbx_type__()
    if type(x) is not Tracer:
        stand_ins.require_unseen(model := foreign.example_of(example_of(x)))
        return model
    if x.is_scalar:
        x.storage.check_dtype()
        return x.dtype.type(0).item() if x.kind is Kind.WEAK else x.dtype.type(0)
    return np.empty((0,) * x.ndim, x.dtype)


def _about_type(question: Function, x: object, *args: object, **keywords: object) -> object:
    if question is type and isinstance(x, NbxError):
        raise Fallback("it asks for the class of an error that it has caught")
    answer = question(model := _model(x), *args, **keywords)
    mapped = memory_maps.model() if type(model) is np.ndarray and model is not x else None
    if mapped is not None and question(mapped, *args) != answer:
        raise Fallback("it asks about the class of an array that may be an np.memmap")
    if (mixed := convert.mixed(x)) and question(mixed.number.dtype.type(0).item(), *args) != answer:
        freezing.unfold(mixed.is_python)
    if type(x) is Tracer and x.is_scalar and (widened := Speculation.current().widened):
        narrower = (False, 0, np.int64(0), *([0.0] if x.dtype.kind == "c" else ()))
        if any(question(model, *args) != answer for model in narrower):
            freezing.freeze(widened & freezing.sites_behind(x.value))
    for when, model in _other_models(x):
        if (other := question(model, *args)) != answer and tracer.result(when):
            return other
    return answer


def _other_models(x: object) -> Iterator[tuple[Value, object]]:
    """Each other type that the data may give a scalar, and when. The first that holds counts."""
    if type(x) is not Tracer or current().has_fixed_types:
        return
    mixed = convert.mixed(x)
    for when, python in ((narrowing.flag(x), 0), (narrowing.real_flag(x), 0.0)):
        if when and mixed:
            yield both(when, mixed.is_python), python
        if when:
            yield when, python if x.kind is Kind.WEAK else np.array(python)[()]
    if mixed:
        yield mixed.is_python, mixed.number.dtype.type(0).item()


for _question in (isinstance, type, hasattr):
    BUILTINS[_question] = functools.partial(_about_type, _question)
BUILTINS[np.isscalar] = lambda x: np.isscalar(_model(x))
BUILTINS[np.iterable] = lambda x: np.iterable(_model(x))


def _scalar_type(type_: type, x: object) -> Tracer | Number | np.generic:
    """A call such as `np.float32(x)`."""
    if type(x) is Number:
        return x.derive(type_, x)
    if adoption.is_known(x):
        return adoption.call_on_real(type_, [x], {})
    if type(x) is Tracer and x.ndim:
        return x.astype(type_, copy=False)
    return tracer.result(convert.value(varying.widest(x), dtypes.supported(type_)))


BUILTINS[np.generic] = _scalar_type
