"""Lists of tangents or cotangents, in which None stands for zero."""

from collections.abc import Iterable, Sequence

from nbx.internals.typing import T
from nbx.ir import dtypes
from nbx.ir.graph import Value
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.elementwise import apply, full


def is_continuous(x: Value) -> bool:
    return dtypes.kind(x.dtype) in "fc" and x.size > 0


def zeros_like(x: Value) -> Value:
    return full(x.shape, 0, x.dtype)


def filled(given: Derivatives, values: Sequence[Value]) -> list[Value]:
    """With arrays of zeros for the derivatives that are None."""
    return [d or zeros_like(x) for d, x in zip(given, values, strict=True)]


def present(items: Iterable[T | None]) -> list[T]:
    return [x for x in items if x is not None]


def refilled(model: Derivatives, values: Iterable[Value]) -> Derivatives:
    """Undoes `present`."""
    rest = iter(values)
    return [x and next(rest) for x in model]


def plus(total: Value | None, term: Value | None) -> Value | None:
    if not total or not term:
        return total or term
    for x, y in ((total, term), (term, total)):
        if y.node and isinstance(y.op, Primitive) and (found := y.op.added_to(y.node, x)):
            return found
    return apply("add", total, term)
