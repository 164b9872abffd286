"""The dtypes that arrays may have."""

import functools

import numpy as np
from numpy.typing import DTypeLike

from nbx.errors import DTypeError, MissingDTypeError

_OF_NUMPY = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()))


def bfloat16() -> np.dtype:
    """It comes from `ml_dtypes`, which only those who use it need have."""
    try:
        import ml_dtypes
    except ImportError:
        raise DTypeError("bfloat16 needs the package ml_dtypes; pip install ml_dtypes") from None
    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_half(dtype: np.dtype) -> bool:
    """Whether it is a float of 16 bits."""
    return dtype.char == "e" or is_bfloat16(dtype)


def widened(dtype: np.dtype) -> np.dtype:
    """The dtype in which to work on it."""
    return np.dtype(np.float32) if is_half(dtype) else dtype


def kind(dtype: np.dtype) -> str:
    """As `dtype.kind`, to which bfloat16 is no float. Many of NumPy's functions go by that."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def is_number(type_: type) -> bool:
    """Whether it is the type of one of NumPy's scalars that is a number, and no bool."""
    is_scalar = issubclass(type_, np.generic)
    return issubclass(type_, np.number) or (is_scalar and type_.__name__ == "bfloat16")


@functools.cache
def limits(dtype: np.dtype) -> tuple[float, float]:
    """The least and the greatest of a real dtype's values."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)


def native(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.isnative else dtype.newbyteorder()


def is_native(dtype: np.dtype) -> bool:
    """Whether kernels take it as it is."""
    return dtype in _OF_NUMPY or (is_bfloat16(dtype) and dtype.isnative)


def is_supported(dtype: np.dtype) -> bool:
    return kind(dtype) in "biufc" and is_native(native(dtype))


def supported(given: DTypeLike) -> np.dtype:
    if not is_supported(dtype := np.dtype(given)):
        raise MissingDTypeError(
            f"nbx does not support dtype {dtype}; convert to bool, an integer type, "
            "float16, bfloat16, float32, float64, complex64 or complex128"
        )
    return native(dtype)
