"""What becomes of a call from the user's code into NumPy, Python or any other library."""

import types
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from nbx.errors import NbxError
from nbx.internals.typing import Args, Function, Keywords
from nbx.ir import dtypes
from nbx.tracing import adoption, advice, convert, dispatch, freezing
from nbx.tracing.adoption import adopt
from nbx.tracing.number import is_scalar
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Fallback
from nbx.tracing.views import orders

# Their results must be the same on every trace.
_UNINITIALISED: dict[object, object] = {np.empty: np.zeros}
# These take any objects as they are.
_GENERIC = frozenset(
    """bisect builtins collections contextlib copy dataclasses functools heapq
    itertools operator""".split()
)
_HASHABLE = (type, types.FunctionType, types.BuiltinFunctionType, type(np.sum))


def call(callee: Any, args: Args, keywords: Keywords) -> Any:
    owner = getattr(callee, "__self__", None)
    if adapter := dispatch.adapted(callee):
        return adapter(*args, **keywords)
    if (array := adopt(owner)) is not owner:
        return getattr(array, callee.__name__)(*args, **keywords)
    if isinstance(callee, np.ufunc) or isinstance(owner, np.ufunc):
        return _call_ufunc(callee, args, keywords)
    if isinstance(callee, np.poly1d):
        return dispatch.function(np.polyval, [callee, *args], keywords)
    if isinstance(callee, _HASHABLE) or type(callee).__module__ == "uarray":  # As in `scipy.fft`.
        callee = _UNINITIALISED.get(callee, callee)
        if callee in dispatch.BUILTINS:
            return dispatch.BUILTINS[callee](*args, **keywords)
        if callee in dispatch.FUNCTIONS and not _is_generic(callee):
            run = partial(dispatch.function, callee, args, keywords)
            return orders.call(callee.__name__, run, args, keywords)
    if callee is np.ndarray and len(args) < 3 and "buffer" not in keywords:
        callee = np.zeros
    if isinstance(owner, list | dict | set | str) or _is_generic(callee):
        return adopt(callee(*args, **keywords))
    if (
        isinstance(callee, type)
        and (callee is np.bool_ or dtypes.is_number(callee))
        and len(args) == 1
    ):
        return dispatch.BUILTINS[np.generic](callee, *args)
    if str(getattr(callee, "__module__", "")).startswith("numpy") and _is_function(callee):
        with _doubting(callee):
            return dispatch.function(callee, args, keywords)
    for x in (*args, *keywords.values()):
        if type(x) is Tracer:
            freezing.unfold(x.value)  # There is no telling what the library makes of a stand-in.
    with advice.calling(callee), _doubting(callee):
        return adoption.call_on_real(callee, args, keywords)


@contextmanager
def _doubting(callee: object) -> Iterator[None]:
    """A library that nbx knows nothing of may have failed only because it met a stand-in."""
    try:
        yield
    except (AttributeError, TypeError, ValueError) as error:
        if isinstance(error, NbxError):
            raise
        name = getattr(callee, "__name__", type(callee).__name__)
        raise Fallback(f"`{name}` has raised an error, perhaps for want of real values") from None


def _is_function(callee: object) -> bool:
    return isinstance(callee, Hashable) and not isinstance(callee, type)


def _is_generic(callee: object) -> bool:
    module = str(getattr(callee, "__module__", None) or type(callee).__module__)
    if isinstance(callee, type):
        return not module.startswith(("ml_dtypes", "numpy", "scipy"))
    return module.lstrip("_") in _GENERIC and not hasattr(callee, "cache_info")


def _call_ufunc(callee: Function, args: Args, keywords: Keywords) -> object:
    """NumPy does not look for tracers inside a sequence."""

    def operand(place: int, x: object) -> object:
        is_index = callee.__name__ == "at" and place == 1 and isinstance(x, tuple)
        is_hiding = adoption.is_sequence(x) and not is_index and not adoption.is_known(x)
        return convert.asarray(x) if is_hiding else x

    if isinstance(callee, np.ufunc) and "where" in keywords and len(args) == callee.nin:
        if "out" not in keywords:  # NumPy warns, but does not tell a stand-in if `out` was None.
            np.positive(0, where=keywords["where"] is True or np.True_)
        keywords = {"out": (None,) * callee.nout, **keywords}
    # What follows a method's operands, such as a tuple of axes, is no array.
    count = len(args) if callee.__name__ not in ("reduce", "accumulate") else 1
    operands = map(operand, range(count), args)
    return adoption.mapped(adopt, callee(*operands, *args[count:], **keywords))


def subscript(container: Any, key: object) -> tuple[object] | None:
    """`container[key]`, where Python or NumPy would need the data. Otherwise None."""
    if type(container) in (list, tuple) and type(key) is Tracer and key.known() is None:
        if key.dtype == bool and not convert.is_weak(key):
            raise Fallback("it takes one of NumPy's bools as an index into a list")
        if len(set(map(_kind, container))) > 1 or not all(map(_is_scalar, container)):
            freezing.unfold(key.value)  # A table has copies of the items, and few types.
        if _is_uniform(container) and key.is_scalar:
            return (dispatch.FUNCTIONS[Kind.LIST](container, key),)
        return None
    if container is np.r_ or container is np.c_:
        items = key if type(key) is tuple else (key,)
        if not adoption.is_known(items) and not any(isinstance(x, str) for x in items):
            return (_join(items, container is np.c_),)
        return (adoption.call_on_real(container.__getitem__, [key], {}),)
    return None


def _is_scalar(x: object) -> bool:
    return is_scalar(x) or (type(x) is Tracer and x.is_scalar)


def _kind(x: object) -> np.dtype | type | None:
    return convert.promotes_as(x) if _is_scalar(x) else None


def _is_uniform(items: Sequence[object]) -> bool:
    """Whether they are Python numbers, or else scalars or arrays of one shape and dtype."""
    if all(map(convert.is_weak, items)):
        return bool(items)
    is_numeric = all(is_scalar(x) or type(adopt(x)) is Tracer for x in items)
    types = ((x.shape, x.dtype, x.is_scalar) for x in map(convert.asarray, items))
    return is_numeric and len(set(types)) == 1


def _join(items: Sequence[object], as_columns: bool) -> np.ndarray:
    pieces = [np.r_[adoption.real(x)] if type(x) is slice else x for x in items]
    dtype = convert.result_type(*pieces)
    arrays = [convert.asarray(x).astype(dtype) for x in pieces]
    return np.column_stack(arrays) if as_columns else np.concatenate([*map(np.atleast_1d, arrays)])
