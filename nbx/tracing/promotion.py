"""The dtype of a function's result, where the data decides the type of a scalar that it is given.

`max(x[0], 0)` may be NumPy's float or Python's int. The graph has the wider result, and for data
that would give another, Python runs the call. The lists here only spare it that.
"""

import functools
from typing import Any

import numpy as np

from nbx.internals.typing import Args, Function
from nbx.ir.graph import Value
from nbx.ops.elementwise import apply
from nbx.tracing import adoption, convert, narrowing, stacking, varying
from nbx.tracing.number import is_int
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


def settled(
    function: Function, name: str, operands: Args, result: Any, elementwise: Function | None = None
) -> object:
    """If the function is `elementwise`, that calls it on other operands."""
    numbers = narrowing.numbers_in(operands)
    if not any(map(_is_uncertain, numbers)) or stacking.has_fixed_types():
        return result
    if type(result) is Tracer and isinstance(result.storage, stacking.Unchecked):
        return result
    if isinstance(result, np.dtype) or (name == "squeeze" and result is numbers[0]):
        for when in filter(None, (*map(narrowing.flag, numbers), *map(_when_python, numbers))):
            current().exit(when, f"the data decides the type of what `{name}` is given")
    given = operands[name == "where" :]
    differs = _when_promoted_otherwise(function, name, given, result)
    if differs := differs or _when_other_int(function, name, given, result):
        is_simple = type(result) is Tracer and result.is_scalar
        found = varying.by_cases(elementwise, operands) if elementwise and is_simple else None
        if found is not None:
            return found
        current().exit(differs, f"the data decides the dtype that `{name}` gives")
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


def _gives_floats(function: Function) -> bool:
    return isinstance(function, np.ufunc) and _result_dtype(function, np.dtype(int)).kind in "fc"


def _result_dtype(ufunc: np.ufunc, dtype: np.dtype) -> np.dtype:
    try:
        return ufunc.resolve_dtypes((*[dtype] * ufunc.nin, *[None] * ufunc.nout))[-ufunc.nout]
    except TypeError:
        return dtype


def _dtypes(operands: Args, is_weak: bool) -> tuple[np.dtype, np.dtype]:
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


def _when_other_int(function: Function, name: str, operands: Args, result: object) -> Value | None:
    """Beside an int32, Python's int gives an int32, but a mark can stand only for an int64."""
    is_ufunc = isinstance(function, np.ufunc)
    if not (is_ufunc or name in ("clip", "where")) or current().differentiation.order:
        return None
    numbers = narrowing.numbers_in(operands)
    flags = [*filter(None, map(narrowing.when_int, filter(convert.may_be_weak, numbers)))]
    if not (flags and _is_float(result)):
        return None
    dtype = convert.result_type(0, *(x for x in numbers if not narrowing.when_int(x)))
    if dtype.kind not in "iu" or dtype == np.int64:
        return None
    if isinstance(function, np.ufunc) and _result_dtype(function, dtype) == np.float64:
        return None
    return functools.reduce(both, flags)


def _is_size(x: object) -> bool:
    return all(map(_is_size, x)) if type(x) is tuple else is_int(x)


def _when_promoted_otherwise(
    function: Function, name: str, operands: Args, result: object
) -> Value | None:
    """Beside a float32, Python's float gives a float32. Alone, it gives a float64."""
    flags = [*filter(None, map(_when_python, narrowing.numbers_in(operands)))]
    if not (flags and isinstance(result, Tracer | adoption.Unsized)):
        return None
    if convert.mixed(result) or name == "imag":
        return None
    is_ufunc = isinstance(function, np.ufunc) and not function.signature
    is_weak = is_ufunc or name in ("clip", "where")
    # An int may be a size or an axis, which takes no part.
    numbers = [x for x in operands if is_weak or not _is_size(x)]
    python, numpy = _dtypes(numbers, is_weak)
    if isinstance(function, np.ufunc):
        python, numpy = (_result_dtype(function, x) for x in (python, numpy))
    is_marked = python.kind in "iu" and numpy in (np.float64, np.complex128)
    if python == numpy or is_marked or result.dtype == bool:  # type: ignore[union-attr]
        return None
    return functools.reduce(both if is_weak else functools.partial(apply, "logical_or"), flags)
