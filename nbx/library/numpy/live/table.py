"""The functions that have their own way with a live length."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar, overload

import numpy as np

from nbx.internals.typing import Args, F, Function, Keywords
from nbx.library.typing import Array, ArrayLike
from nbx.tracing import convert, dispatch
from nbx.tracing.slices.live import Live
from nbx.tracing.tracer import Tracer

L = TypeVar("L", bound=Live)
"""In `L | ArrayLike -> L | Tracer`, the result is live only if the operand may be."""

AnyArray: TypeAlias = Array | Live
AnyArrayLike: TypeAlias = ArrayLike | Live

moveaxis: Callable[..., AnyArray] = np.moveaxis
"""NumPy declares it for its own arrays alone."""

FUNCTIONS: dict[object, tuple[Function, bool]] = {}


def implements(*keys: object, anywhere: bool = False) -> Callable[[F], F]:
    """Register a function, or a ufunc's method by name. It may give NotImplemented.

    Its first operand is live, unless it takes a live one `anywhere`.
    """

    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(keys, (implementation, anywhere)))
        return implementation

    return register


def makes(*keys: object, anywhere: bool = True) -> Callable[[F], F]:
    """Register a function that takes ordinary operands and live ones alike."""
    return lambda f: implements(*keys, anywhere=anywhere)(dispatch.implements(*keys)(f))


def call(function: Function | str, args: Args, keywords: Keywords) -> object:
    if function not in FUNCTIONS:
        return NotImplemented
    implementation, anywhere = FUNCTIONS[function]
    if not isinstance(function, str | np.ufunc):
        args, keywords = dispatch.bind(function, args, keywords)
    try:
        bound = dispatch.signature(implementation).bind(*args, **keywords)
    except TypeError:
        return NotImplemented
    first = (*args, *keywords.values())[1 if isinstance(function, str) else 0]
    if not anywhere and type(first) is not Live:
        return NotImplemented
    return implementation(*bound.args, **bound.kwargs)


@overload
def arrayed(x: ArrayLike) -> Tracer: ...
@overload
def arrayed(x: object) -> Live | Tracer: ...
def arrayed(x: object) -> Live | Tracer:
    return x if type(x) is Live else convert.asarray(x)


def base_of(x: Live | Tracer) -> Tracer:
    return x.base if isinstance(x, Live) else x


def sizes_of(x: AnyArray) -> tuple[Tracer | int, ...]:
    """Its shape. Unlike the user's, it is never worth a new trace to know."""
    return x.sizes if isinstance(x, Live) else x.shape


def on_axis(axis: int, item: object) -> tuple[object, ...]:
    """An index."""
    return (*[slice(None)] * axis, item)
