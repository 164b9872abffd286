"""What nbx knows of NumPy beyond its manual."""

import copy
import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy._core import umath

from nbx.internals.python import FIRST_FIELD

NO_VALUE: Any = vars(np)["_NoValue"]
"""The default of a keyword, such as `initial`, for which None has a meaning of its own."""

MASK = "_mask"
"""Where a masked array keeps its mask. The public attribute gives a new view each time."""

CORE = "numpy._core"
"""The package of its array methods, and of what its public functions call."""

error_state: Callable[[], object] = vars(umath)["_extobj_contextvar"].get
"""Gives the same object for as long as `np.geterr` would give the same, in a tenth of the time."""


def with_function(vectorized: np.vectorize, function: Callable[..., object]) -> np.vectorize:
    """A copy that calls another function, and so has none of the ufuncs made for the first."""
    other = copy.copy(vectorized)
    vars(other).update(pyfunc=function, _ufunc={})
    return other


class _Header(ctypes.Structure):
    """The fields of an array, as NumPy's ABI fixes them. The strides follow the sizes."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("ndim", ctypes.c_int),
        ("sizes", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("base", ctypes.c_void_p),
        ("dtype", ctypes.c_void_p),
        ("flags", ctypes.c_int),
    )


def header_guard(x: np.ndarray) -> Callable[[], bool]:
    """Tells whether `x` still describes the same memory in the same way. It reads no element.

    Each call of a function asks, and the array's attributes would take several times as long.
    """
    start = id(x) + FIRST_FIELD
    fields = (ctypes.c_char * ctypes.sizeof(_Header)).from_address(start)
    axes = (ctypes.c_char * (16 * x.ndim)).from_address(_Header.from_address(start).sizes or start)
    # The array and its dtype are kept, so that nothing else takes their addresses.
    before = fields.raw, axes.raw, x, x.dtype
    return lambda: fields.raw == before[0] and axes.raw == before[1]
