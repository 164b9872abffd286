"""Functions that NumPy writes in Python, with others that nbx has. Their own source is traced."""

import inspect
import re
import types

import numpy as np

from nbx.internals.typing import Function
from nbx.tracing import adoption, dispatch
from nbx.tracing.python import intercept

_FAMILIES = "polynomial chebyshev legendre hermite hermite_e laguerre"
SERIES = [getattr(np.polynomial, name) for name in _FAMILIES.split()]
# The others trim their coefficients, or solve for them.
_OF_SERIES = re.compile(r"[a-z]+((val|grid|vander)([23]d)?|der|int|weight|valfromroots)")


def _public(module: types.ModuleType) -> list[Function]:
    return [getattr(module, name) for name in module.__all__]


FUNCTIONS: list[Function] = [
    *(np.i0, np.poly, np.polydiv, np.real_if_close, np.isfortran, np.common_type),
    *_public(np.emath),
    np.polynomial.polyutils.mapdomain,
    np.polynomial.polyutils.mapparms,
    *(
        function
        for series in SERIES
        for function in _public(series)
        if _OF_SERIES.fullmatch(getattr(function, "__name__", ""))
    ),
]
_IDS = frozenset(map(id, FUNCTIONS))
_FILES = frozenset(inspect.unwrap(function).__code__.co_filename for function in FUNCTIONS)


def _is_their_helper(callee: object) -> bool:
    if not (inspect.isfunction(callee) and callee.__name__.startswith("_")):
        return False
    is_method = "." in callee.__qualname__.rpartition("<locals>.")[2]
    return not is_method and callee.__code__.co_filename in _FILES


@dispatch.ADAPTERS.append
def _adapter(callee: object) -> Function | None:
    is_theirs = id(callee) in _IDS or _is_their_helper(callee)
    if not is_theirs or not callable(callee) or callee in dispatch.FUNCTIONS:
        return None
    return adoption.unless_known(callee, intercept.rewritten(inspect.unwrap(callee)))
