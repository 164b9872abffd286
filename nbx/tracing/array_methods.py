"""What tracers and device arrays do alike, as NumPy's arrays do."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from nbx.errors import RankError
from nbx.ir.graph import Shape


class ArrayMethods:
    """All that follows from a shape, a dtype, indexing and a way to get at the data."""

    __slots__ = ()
    __getitem__: Callable[..., Any]
    copy: Callable[..., Any]
    is_map: bool | None = False

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype:
        raise NotImplementedError

    def _number(self) -> np.ndarray:
        """The real array, for Python to make a number of."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise RankError("a 0-d array has no len(), and cannot be iterated")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[n] for n in range(len(self)))

    def __contains__(self, x: object) -> bool:
        if getattr(self, "is_scalar", False):
            raise RankError("a scalar is not a container")
        return bool(np.any(self == x))

    def __copy__(self, memo: object = None) -> Self:
        made = self.copy("K")
        if made.is_map is not self.is_map:  # Only a tracer can stand for an `np.memmap`.
            made.is_map = self.is_map
        return made

    __deepcopy__ = __copy__

    def __int__(self) -> int:
        return int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __complex__(self) -> complex:
        return complex(self._number())
