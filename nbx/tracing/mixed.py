"""A scalar such as `min(x[0], 100)`, which is NumPy's integer for some data and Python's for other.

The one wraps and the other does not, so arithmetic with Python numbers is done both ways. Where the
Python int is sure to fit the dtype, that work is never read and costs nothing.
"""

import numpy as np

from nbx.ir.graph import Value
from nbx.ops.elementwise import apply, cast, full
from nbx.tracing import ranges
from nbx.tracing.views.storage import Storage


class Mixed(Storage):
    """Where it `is_python`, the scalar is the int64 `number`, and `wrapped` is that, cast."""

    def __init__(self, wrapped: Value, is_python: Value, number: Value) -> None:
        super().__init__(wrapped)
        self.is_python, self.number = is_python, number
        self.fits = not ranges.misfits(number, wrapped.dtype)

    @property
    def wrapped(self) -> Value:
        return super().value

    @property
    def value(self) -> Value:
        return self.converted(self.type.dtype)

    def converted(self, dtype: np.dtype) -> Value:
        number = apply("where", self.is_python, self.number, full((), 0, np.int64))
        if dtype.kind in "iu":
            ranges.require_fit(number, dtype)
        if self.fits or dtype == self.type.dtype:
            return cast(self.wrapped, dtype)
        return apply("where", self.is_python, cast(number, dtype), cast(self.wrapped, dtype))
