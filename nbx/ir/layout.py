"""Shapes and strides as NumPy keeps them, which decide what is a view and what is a copy."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Shape


@dataclass(frozen=True)
class Layout:
    """Strides and the offset count elements of flat storage."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    @functools.lru_cache(1024)
    def contiguous(shape: Shape) -> Layout:
        return Layout(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, Layout.contiguous(self.shape).strides, strict=True)
        return self.size == 0 or all(size == 1 or stride == dense for size, stride, dense in axes)

    @property
    def memory_order(self) -> list[int]:
        """The axes from the largest stride to the smallest."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    @property
    def overlaps_itself(self) -> bool:
        reach = 0
        for axis in reversed(self.memory_order):
            if self.shape[axis] > 1:
                if abs(self.strides[axis]) <= reach:
                    return self.size > 0 and self._has_repeats()
                reach += abs(self.strides[axis]) * (self.shape[axis] - 1)
        return False

    def _has_repeats(self) -> bool:
        axes = [(n, abs(s)) for n, s in zip(self.shape, self.strides, strict=True) if n > 1]
        if self.size > 1 + sum((n - 1) * s for n, s in axes):
            return True
        places = functools.reduce(np.add.outer, (np.arange(n) * s for n, s in axes))
        return np.unique(places).size < self.size

    def overlaps(self, other: Layout) -> bool:
        """NumPy solves this, given arrays with the same addresses. They are never read."""
        origin = np.empty(1, np.uint8)
        x, y = (
            as_strided(as_strided(origin, (v.offset + 1,), (1,))[v.offset :], v.shape, v.strides)
            for v in (self, other)
        )
        return np.may_share_memory(x, y, max_work=100)  # type: ignore[arg-type, unused-ignore]

    def model(self, dtype: type) -> np.ndarray:
        """Zeros with axes in the same order, of at most two elements each."""
        order = self.memory_order
        sizes = [2 if self.shape[axis] > 1 and self.strides[axis] else 1 for axis in order]
        return np.zeros(sizes, dtype).transpose(np.argsort(order))

    def transpose(self, order: Sequence[int]) -> Layout:
        shape, strides = (tuple(x[axis] for axis in order) for x in (self.shape, self.strides))
        return Layout(shape, strides, self.offset)

    def broadcast(self, shape: Shape) -> Layout:
        kept = (
            0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True)
        )
        return Layout(shape, (0,) * (len(shape) - len(self.shape)) + tuple(kept), self.offset)

    def reshape(self, shape: Shape) -> Layout | None:
        """None where NumPy would have to copy."""
        if self.is_contiguous:
            return Layout(shape, Layout.contiguous(shape).strides, self.offset)
        axes = [(n, step) for n, step in zip(self.shape, self.strides, strict=True) if n != 1]
        strides: list[int] = []
        left, stride = 1, 1  # What remains of the run of old axes that is being cut up.
        for size in reversed(shape):
            while left % size:
                outer, outer_stride = axes.pop()
                if left == 1:
                    stride = outer_stride
                elif outer_stride != left * stride:
                    return None
                left *= outer
            strides.append(stride)
            left, stride = left // size, stride * size
        return Layout(shape, tuple(reversed(strides)), self.offset)

    def moved(self, old: Layout, new: Layout) -> Layout:
        """This view of `old`, as the same view of `new`. Those have one shape and the same gaps."""
        if not self.size:
            return Layout(self.shape, self.strides)

        def place(offset: int) -> int:
            return new.offset + sum(map(operator.mul, old._position(offset), new.strides))

        first, axes = place(self.offset), zip(self.shape, self.strides, strict=True)
        strides = (place(self.offset + step) - first if size > 1 else 0 for size, step in axes)
        return Layout(self.shape, tuple(strides), first)

    def _position(self, offset: int) -> list[int]:
        """Of the element that lies there. The axes must not interleave."""
        axes = list(zip(self.shape, self.strides, strict=True))
        rest = offset - self.offset - sum((size - 1) * step for size, step in axes if step < 0)
        position = [0] * len(axes)
        for axis in self.memory_order:
            size, step = axes[axis]
            if size > 1 and step:
                index, rest = divmod(rest, abs(step))
                position[axis] = index if step > 0 else size - 1 - index
        return position


def order_of(x: np.ndarray) -> list[int] | None:
    """The axes from the largest stride down, if that is not C order."""
    if x.flags.c_contiguous:
        return None
    return sorted(range(x.ndim), key=lambda axis: -x.strides[axis])


def broadcast_shapes(*shapes: Shape) -> Shape:
    """As NumPy's, but it only compares the sizes, which may be symbolic."""
    found = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(found) - len(shape)):
            if found[axis] == 1:
                found[axis] = size
            elif size not in (1, found[axis]):
                raise ValueError(f"shapes {shapes} cannot be broadcast together")
    return tuple(found)
