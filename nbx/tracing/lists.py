"""Warns where nbx takes a list argument in one way, and plain Python would take it in another."""

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from nbx.errors import ListWarning, is_users, warn
from nbx.tracing import convert, tracer
from nbx.tracing.number import example_of

_ORDERINGS = (np.less, np.less_equal, np.greater, np.greater_equal)


def check_operator(function: Callable[..., Any], other: Any, caller: FrameType) -> None:
    """A list of numbers is an array. That is a surprise wherever lists have the operator too."""
    # The user's arithmetic comes by way of a hook. nbx's own functions mean arrays.
    is_asked = is_users(caller) or caller.f_code.co_qualname == "_Hooks.operation"
    if is_asked and (meaning := _in_python(function, example_of(other))):
        warn(
            "a list argument is taken as an array, so this works on each element, where Python "
            f"would {meaning}; pass np.array(x) to keep this, or a tuple for Python's meaning",
            ListWarning,
        )


def _in_python(function: Callable[..., Any], other: Any) -> str | None:
    is_traced = type(other) is tracer.Tracer
    is_list = other.kind is tracer.Kind.LIST if is_traced else type(other) is list
    if function is np.multiply:
        is_count = is_traced and other.is_scalar and other.dtype.kind in "biu"
        return "repeat the list" if is_count or isinstance(other, int | np.integer) else None
    if function is np.add:
        return "join the lists" if is_list else None
    if function in (np.equal, np.not_equal):
        return "compare the whole list" if is_list or convert.is_weak(other) else None
    return "compare the whole lists" if is_list and function in _ORDERINGS else None


def check_mapped(args: Sequence[Any], in_axes: Any) -> None:
    """A list of arrays is several arguments, as in JAX. If they are alike, it may be the batch."""
    axes = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
    for number, (x, axis) in enumerate(zip(args, axes, strict=False)):
        shapes = {getattr(item, "shape", ()) for item in x} if type(x) is list else set()
        if isinstance(axis, int) and len(shapes) == 1 and () not in shapes and len(x) > 1:
            warn(
                f"argument {number} is a list of arrays, and vmap maps over each array, not over "
                "the list; pass np.stack(x) to map over the list, or a tuple to keep this",
                ListWarning,
            )
