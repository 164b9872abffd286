"""Array-likes with arithmetic of their own, such as pandas', xarray's and pint's.

Labels, units or missing values change what their operators and methods mean. So a trace takes one
only where NumPy itself would first make a plain array of it. So it does with any other subclass
of `ndarray`, whose class and attributes pass to all that is made from it. Python does the rest.
"""

import functools
import numbers
import sys
from collections.abc import Sized
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from nbx.errors import RefusedError, UnsupportedError
from nbx.tracing.views import host_arrays

# What an array may do its own way, and still compute as NumPy's does.
_BOOKKEEPING = """__new__ __init__ __doc__ __repr__ __str__ __reduce__ __reduce_ex__ __setstate__
__array_finalize__ __array_priority__""".split()
# What is no array, but only a source of one, has these too.
_ACCESS = """__array__ __array_interface__ __len__ __iter__ __getitem__ __setitem__ __delitem__
__contains__ __bool__ __copy__ __deepcopy__ __class_getitem__ astype copy data dtype itemsize nbytes
ndim resize shape size strides tobytes tolist""".split()
_OF_ARRAYS = frozenset(vars(np.ndarray)).difference(_BOOKKEEPING)
_ARITHMETIC = _OF_ARRAYS.difference(_ACCESS, vars(object))

# These make a plain array of any operand, and the rest of one without `__array_function__`.
CONVERSIONS = frozenset({np.array, np.asarray, np.ascontiguousarray, np.asfortranarray})
_CONVERTING = frozenset(
    getattr(np, name)
    for name in """allclose array_equal asanyarray bincount column_stack concatenate convolve
    correlate diff digitize dot einsum histogram hstack inner interp isin median ndim outer polyval
    shape stack tensordot vstack where""".split()
)


def is_dask(x: object) -> bool:
    return "dask.array" in sys.modules and isinstance(x, sys.modules["dask.array"].Array)


@functools.lru_cache(256)
def _has_arithmetic(cls: type) -> bool:
    if (
        not hasattr(cls, "__array__")
        or cls in host_arrays.ARRAYS
        or cls.__module__.startswith("nbx.")
    ):
        return False
    if issubclass(cls, np.generic | np.ma.MaskedArray | np.matrix):
        return False  # The last two are never converted, and have errors of their own.
    if issubclass(cls, np.ndarray):
        added = (
            base for base in cls.__mro__ if base not in (*host_arrays.ARRAYS, np.recarray, object)
        )
        return any(_OF_ARRAYS.intersection(vars(base)) for base in added)
    return not hasattr(cls, "__dlpack__") and not _ARITHMETIC.isdisjoint(dir(cls))


def is_subclass(cls: type) -> bool:
    """Whether it is one of `ndarray` that computes as that does, but that no tracer stands for."""
    if np.ndarray not in cls.__mro__ or cls in host_arrays.ARRAYS:
        return False
    return not (_has_arithmetic(cls) or issubclass(cls, np.ma.MaskedArray | np.matrix))


def is_foreign(x: object) -> bool:
    cls: type = type(x)
    return cls is Foreign or is_subclass(cls) or (_has_arithmetic(cls) and not is_dask(x))


class Foreign(NDArrayOperatorsMixin):
    """The stand-in for such an argument. `array` is the tracer of its data."""

    def __init__(self, example: object, array: Sized, name: str) -> None:
        self._example, self._array, self._name = example, array, name

    def __len__(self) -> int:
        return len(self._array)

    def __getattr__(self, name: str) -> object:
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self._array, name)
        if name.startswith("__") or (name.startswith("_") and not hasattr(self._example, name)):
            raise AttributeError(name)
        refuse(self)

    def _refuse(self, *args: object, **keywords: object) -> NoReturn:
        refuse(self)

    __array_ufunc__ = __array_function__ = __array__ = __round__ = __bool__ = _refuse
    __iter__ = __contains__ = __getitem__ = __setitem__ = _refuse
    __float__ = __int__ = __index__ = _refuse


def example_of(x: object) -> Any:
    return x._example if type(x) is Foreign else x


def data_of(x: object) -> object:
    return x._array if type(x) is Foreign else x


def refuse(x: object) -> NoReturn:
    name = x._name if type(x) is Foreign else "an operand"
    if is_subclass(cls := type(example_of(x))):
        raise UnsupportedError(
            f"{name} is a {cls.__name__}, and nbx would lose that class and its attributes; "
            "convert it with np.asarray, as in f(np.asarray(x))"
        )
    raise RefusedError(
        f"{name} is a {type(example_of(x)).__name__}, which has arithmetic of its own that nbx "
        "cannot compile; convert it with np.asarray, as in f(np.asarray(x)), to use NumPy's"
    )


def require_plain(x: object, function: object = None) -> None:
    """Refuses `x`, unless NumPy's `function` would make a plain array of it."""
    if is_foreign(x) and function not in CONVERSIONS:
        overrides = hasattr(type(example_of(x)), "__array_function__")
        if overrides or function not in _CONVERTING:
            refuse(x)


def require_plain_rows(x: object) -> None:
    """For a loop over `x`. The items of a pandas Series are plain numbers."""
    own = example_of(x)
    if is_foreign(x) and not (np.ndim(own) == 1 and isinstance(next(iter(own), 0), numbers.Number)):
        refuse(x)
