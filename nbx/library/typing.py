"""The types of what users pass to the library, and of what it gives back."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from nbx.tracing.tracer import Tracer

Array: TypeAlias = Tracer | np.ndarray
"""What NumPy's own functions give during a trace: a real array if the operands are all known."""

Numeric: TypeAlias = Array | float
"""An array or a number: unlike a list, it has arithmetic."""

ArrayLike: TypeAlias = Array | np.generic | complex | Sequence["ArrayLike"]
Arrays: TypeAlias = Array | tuple[Array, ...]
MaybeArray: TypeAlias = ArrayLike | None
Axes: TypeAlias = int | Sequence[int] | None
DTypeLike: TypeAlias = npt.DTypeLike | None
Padding: TypeAlias = str | Sequence[Sequence[int]]
ShapeLike: TypeAlias = int | Sequence[int]
MaybeShape: TypeAlias = ShapeLike | None
