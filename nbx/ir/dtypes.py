"""The dtypes that arrays may have."""

import numpy as np
from numpy.typing import DTypeLike

from nbx.errors import DTypeError

DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()))


def native(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.isnative else dtype.newbyteorder()


def supported(given: DTypeLike) -> np.dtype:
    result = native(np.dtype(given))
    if result not in DTYPES:
        raise DTypeError(
            f"nbx does not support dtype {result}; convert to bool, an integer type, "
            "float16, float32, float64, complex64 or complex128"
        )
    return result
