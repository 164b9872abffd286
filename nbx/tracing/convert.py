"""Turns whatever users pass into what the graph needs: arrays, dtypes, shapes and axes."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, AxisError, DTypeError, ShapeError
from nbx.ir.graph import Shape, Value
from nbx.ops import elementwise, views
from nbx.ops.elementwise import Const
from nbx.tracing import tracer
from nbx.tracing.number import WEAK, Number
from nbx.tracing.trace import current
from nbx.tracing.tracer import Tracer

_DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()))


def dtype(given: Any) -> np.dtype:
    result = np.dtype(given)
    result = result if result.isnative else result.newbyteorder()
    if result not in _DTYPES:
        raise DTypeError(
            f"nbx does not support dtype {result}; convert to bool, an integer type, "
            "float16, float32, float64, complex64 or complex128"
        )
    return result


def compact(x: Any) -> np.ndarray:
    """The data as kernels read them: aligned, native, in C order, and with broadcasts undone."""
    if isinstance(x, np.ma.MaskedArray):
        raise DTypeError("nbx would ignore the mask of a masked array; pass x.filled(value)")
    x = np.asarray(x)
    if x.flags.c_contiguous and x.flags.aligned and x.dtype in _DTYPES:
        return x
    x = x[(*(slice(None if stride else 1) for stride in x.strides), ...)]
    return np.require(x, dtype(x.dtype), ["C", "A"])


def is_traced(x: Any) -> bool:
    return type(x) in (Tracer, Number) or (type(x) in (list, tuple) and any(map(is_traced, x)))


def promotes_as(x: Any) -> Any:
    """A dtype, or for a Python number its type, which NumPy treats as weak."""
    x = x.example if type(x) is Number else x
    return type(x) if type(x) in WEAK else asarray(x).dtype


def result_type(*operands: Any) -> np.dtype:
    kinds = map(promotes_as, operands)
    return np.result_type(*(kind if isinstance(kind, np.dtype) else kind() for kind in kinds))


def value(x: Any, as_type: np.dtype | None = None) -> Value:
    """`x` in the graph. A Python number goes straight to `as_type`, and must fit in it."""
    if type(x) is Tracer:
        found = x.value
    elif type(x) is Number:
        weak = type(x.example) in WEAK and as_type is not None
        found = current().recording.tape.feed(
            x.slot, dtype(as_type if weak else np.asarray(x.example).dtype)
        )
    elif is_traced(x):
        found = _stack([value(item) for item in x])
    else:
        found = _capture(np.array(x, as_type) if type(x) in WEAK else x)
    return found if as_type is None else elementwise.cast(found, as_type)


def asarray(x: Any) -> Tracer:
    if type(x) is Tracer:
        return x
    return (tracer.array if isinstance(x, np.ndarray) else tracer.result)(value(x))


def _stack(items: Sequence[Value]) -> Value:
    if len(shapes := {item.shape for item in items}) > 1:
        raise ShapeError(
            f"the items of a list must have one shape to form an array, not {sorted(shapes)}"
        )
    common = np.result_type(*(item.dtype for item in items))
    return views.concatenate(
        [views.reshape(elementwise.cast(x, common), (1, *x.shape)) for x in items], 0
    )


def _capture(x: Any) -> Value:
    """Copies an array that the function read, since the function may go on to change it."""
    data, captured = compact(x), current().recording.captured
    if data.size == 1:
        return elementwise.full(np.shape(x), data.reshape(()), data.dtype)
    if id(x) in captured:
        _, copy, found = captured[id(x)]
        if found.type == (np.shape(x), data.dtype) and np.array_equal(_bytes(copy), _bytes(data)):
            return found
    copy = data.copy()
    captured[id(x)] = x, copy, views.broadcast(Const(copy)(), np.shape(x))
    return captured[id(x)][2]


def _bytes(x: np.ndarray) -> np.ndarray:
    return x.reshape(-1).view(np.uint8)


def integer(x: Any, name: str) -> int:
    if not hasattr(x, "__index__") or (isinstance(x, np.ndarray) and x.ndim):
        raise DTypeError(f"{name} must be an integer, not {x!r}")
    return operator.index(x)


def integers(x: Any, name: str) -> tuple[int, ...]:
    """One integer or a sequence of them."""
    several = isinstance(x, Iterable) and getattr(x, "ndim", 1) > 0
    return tuple(integer(item, name) for item in (x if several else [x]))


def shape(x: Any) -> Shape:
    sizes = integers(x, "a size")
    if any(size < 0 for size in sizes):
        raise ShapeError(f"shape {sizes} has a negative size")
    return sizes


def axis(given: Any, rank: int) -> int:
    number = integer(given, "an axis")
    if not -rank <= number < rank:
        choices = f"; use one from {-rank} to {rank - 1}" if rank else ""
        raise AxisError(f"axis {number} is out of bounds for an array of dimension {rank}{choices}")
    return number % rank


def axes(given: Any, rank: int) -> tuple[int, ...]:
    """None means every axis."""
    if given is None:
        return tuple(range(rank))
    found = tuple(axis(number, rank) for number in integers(given, "an axis"))
    if len(set(found)) < len(found):
        raise ArgumentError(f"axes {given} name an axis twice; give each once")
    return found


def common_shape(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ShapeError(
            f"shapes {' and '.join(map(str, shapes))} cannot be broadcast together; "
            "from the last axis back, sizes must be equal or 1"
        ) from None


def require_broadcast(source: Shape, target: Shape) -> None:
    pairs = zip(reversed(source), reversed(target), strict=False)
    if len(source) > len(target) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ShapeError(
            f"shape {source} cannot be broadcast to {target}; "
            "from the last axis back, sizes must be equal or 1"
        )


def require_cast(old: np.dtype, new: np.dtype, casting: Any) -> None:
    if not np.can_cast(old, new, casting):
        raise DTypeError(f"cannot cast {old} to {new} under the rule {casting!r}; use astype")
