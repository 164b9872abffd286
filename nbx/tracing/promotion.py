"""The dtype of a function's result, where the data decides the type of a scalar that it is given.

`max(x[0], 0)` may be NumPy's float or Python's int. The graph has the wider result, and for data
that would give another, Python runs the call. The lists here only spare it that.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbx.ir.graph import Value
from nbx.tracing import adoption, convert, narrowing, ranges, stacking
from nbx.tracing.number import example_of
from nbx.tracing.trace import both, current
from nbx.tracing.tracer import Kind, Tracer

# Of ints, these give the floats that they give of the same floats.
_GIVE_FLOATS = frozenset(
    """angle average corrcoef cov det geomspace gradient interp inv linspace logspace mean median
    nanmean norm sinc solve std trapezoid var""".split()
)
# These give an int of the same value.
_KEEP_VALUES = frozenset(
    "amax amin around ceil clip floor fmax fmin max min round sum trunc".split()
)


def settled(function: Callable[..., Any], name: str, operands: Sequence[Any], result: Any) -> Any:
    numbers = narrowing.numbers_in(operands)
    if not any(map(_is_uncertain, numbers)) or stacking.has_fixed_types():
        return result
    if type(result) is Tracer and type(result.storage) is stacking.Stack:
        return result
    if isinstance(result, np.dtype) or (name == "squeeze" and result is numbers[0]):
        for when in filter(None, (*map(narrowing.flag, numbers), *map(_when_python, numbers))):
            current().exit(when, f"the data decides the type of what `{name}` is given")
    _require_promotion(function, name, operands[name == "where" :], result)
    results = result if isinstance(result, tuple) else (result,)
    floats = [x for x in results if _is_float(x) and not narrowing.when_int(x)]
    if not floats or name in _GIVE_FLOATS or _gives_floats(function):
        return result
    others = [x for x in numbers if not narrowing.when_int(x)]
    flags = [*filter(None, map(narrowing.when_int, numbers))]
    if not flags or any(convert.result_type(x).kind in "fc" for x in others):
        return result
    are_ints = functools.reduce(both, flags)
    is_scalar = type(result) is Tracer and result.kind is Kind.SCALAR
    if is_scalar and name in _KEEP_VALUES and result.dtype == np.float64:
        return narrowing.marked(+result, are_ints)
    narrowing.leave_ints(are_ints, f"`{name}` gives")
    return result


def _is_uncertain(x: object) -> bool:
    return bool(narrowing.when_int(x) or convert.mixed(x))


def _when_python(x: object) -> Value | None:
    return mixed.is_python if (mixed := convert.mixed(x)) else None


def _is_float(x: object) -> bool:
    return isinstance(x, Tracer | adoption.Unsized) and x.dtype.kind in "fc"  # type: ignore[union-attr]


def _gives_floats(function: Callable[..., object]) -> bool:
    return isinstance(function, np.ufunc) and _result_dtype(function, np.dtype(int)).kind in "fc"


def _result_dtype(ufunc: np.ufunc, dtype: np.dtype) -> np.dtype:
    try:
        return ufunc.resolve_dtypes((*[dtype] * ufunc.nin, *[None] * ufunc.nout))[-ufunc.nout]
    except TypeError:
        return dtype


def _dtypes(operands: Sequence[object], is_weak: bool) -> tuple[np.dtype, np.dtype]:
    """What they promote to if each scalar that may be Python's is so, and if none is.

    Only a ufunc and its like keep a Python number weak, and not one that is in a list.
    """
    pythons, numpys = [], []
    for operand in operands:
        for x in narrowing.numbers_in([operand]):
            kind, mixed = convert.promotes_as(x), convert.mixed(x)
            own = kind if isinstance(kind, np.dtype) else kind()
            python = mixed.number.dtype.type().item() if mixed else own
            stays = is_weak and x is operand
            pythons.append(python if stays else np.result_type(python))
            numpys.append(own if stays else np.result_type(own))
    return np.result_type(*pythons), np.result_type(*numpys)


def _is_size(x: object) -> bool:
    return all(map(_is_size, x)) if type(x) is tuple else type(example_of(x)) is int


def _is_repeated() -> bool:
    trace = current()
    return trace.is_mapped or any(x.region and x.region.steps != 1 for x in trace.enclosing())


def _require_promotion(
    function: Callable[..., object], name: str, operands: Sequence[object], result: object
) -> None:
    """Beside a float32, Python's float gives a float32. Alone, it gives a float64."""
    flags = [*filter(None, map(_when_python, narrowing.numbers_in(operands)))]
    if not (flags and isinstance(result, Tracer | adoption.Unsized)):
        return
    if convert.mixed(result) or name == "imag":
        return
    is_ufunc = isinstance(function, np.ufunc) and not function.signature
    is_weak = is_ufunc or name in ("clip", "where")
    # An int may be a size or an axis, which takes no part.
    numbers = [x for x in operands if is_weak or not _is_size(x)]
    python, numpy = _dtypes(numbers, is_weak)
    if isinstance(function, np.ufunc):
        python, numpy = (_result_dtype(function, x) for x in (python, numpy))
    is_marked = python.kind in "iu" and numpy in (np.float64, np.complex128)
    if python == numpy or is_marked or result.dtype == bool:  # type: ignore[union-attr]
        return
    when = functools.reduce(both, flags)
    if type(result) is Tracer and result.is_scalar and _is_repeated():
        # Some step is likely to meet Python's number. An integer that wraps is what would show.
        are_whole = python.kind in "iu" and result.dtype.kind in "iu"
        if not (wraps := are_whole and ranges.misfits(result.value, python)):
            return
        when = both(when, wraps)
    current().exit(when, f"the data decides whether `{name}` gives {python} or {numpy}")
