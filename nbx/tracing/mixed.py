"""A scalar such as `min(x[0], 100)`, which is NumPy's for some data and Python's for other.

The one wraps or rounds where the other does not, so arithmetic with Python numbers is done both
ways. Where the Python number is sure to fit the dtype, that work is never read and costs nothing.
"""

import numpy as np

from nbx.errors import RangeError
from nbx.ir.graph import Value
from nbx.ir.layout import Layout
from nbx.ops.elementwise import apply, cast, full
from nbx.tracing import ranges
from nbx.tracing.trace import current
from nbx.tracing.views.storage import Storage


class Mixed(Storage):
    """Where it `is_python`, the scalar is `number`, and `wrapped` is that, cast."""

    def __init__(self, wrapped: Value, is_python: Value, number: Value) -> None:
        super().__init__(wrapped)
        self.is_python, self.number = is_python, number
        is_whole = wrapped.dtype.kind in "iu"
        self.fits = not ranges.misfits(number, wrapped.dtype) if is_whole else number is wrapped

    @property
    def wrapped(self) -> Value:
        return super().value

    @property
    def value(self) -> Value:
        return self.converted(self.type.dtype)

    def converted(self, dtype: np.dtype) -> Value:
        number = apply("where", self.is_python, self.number, full((), 0, self.number.dtype))
        if dtype.kind in "iu" and number.dtype.kind != "c":
            if dtype == self.type.dtype != np.int64 and number.dtype.kind == "i":
                _leave_misfits(number, dtype)
            ranges.require_fit(number, dtype)
        if self.fits or dtype == self.type.dtype:
            return cast(self.wrapped, dtype)
        return apply("where", self.is_python, cast(number, dtype), cast(self.wrapped, dtype))


def _leave_misfits(number: Value, dtype: np.dtype) -> None:
    """It is given NumPy's dtype, where Python's int might have been given a wider one."""
    trace = current()
    if not trace.has_fixed_types and (misfits := ranges.misfits(number, dtype)):
        error = RangeError(ranges.out_of_bounds(dtype))
        trace.exit(misfits, f"the data decides whether an int must fit in {dtype}", error)


class MixedRows(Storage):
    """The scalars that a loop has appended to a list. Those that are Python's lose nothing here."""

    def __init__(self, value: Value, is_python: Value, python: np.dtype) -> None:
        super().__init__(value)
        self.is_python, self.python = Storage(is_python), python

    def item(self, layout: Layout) -> Mixed:
        wrapped = self.read(layout)
        return Mixed(wrapped, self.is_python.read(layout), cast(wrapped, self.python))
