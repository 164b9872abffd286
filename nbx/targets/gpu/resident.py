"""An array in a GPU's memory, laid out as NumPy would lay it out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import final

import numpy as np

from nbx.errors import ArgumentError
from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Shape, Type
from nbx.ir.layout import Layout
from nbx.targets.base import Memory
from nbx.targets.gpu.dlpack import Interface
from nbx.targets.gpu.instructions import WIDEST
from nbx.targets.gpu.target import GpuTarget

_BYTE = np.dtype(np.uint8)

Bounds = tuple[int, int]
"""The address of the lowest byte, and of the one after the highest."""


class Phantom(np.ndarray):
    """A NumPy array at a device's address, for NumPy to make views of. Reading one would crash."""

    def __repr__(self) -> str:
        return f"Phantom({Type(self.shape, self.dtype)})"

    __str__ = __repr__


@final
@dataclass(slots=True, eq=False)
class Resident:
    """`address` is that of its first element.

    It lies within `allocation`, as all its views do, and that lasts for as long as `owner` does.
    """

    target: GpuTarget
    address: int
    layout: Layout
    dtype: np.dtype
    owner: object
    allocation: Bounds
    writeable: bool = True

    @staticmethod
    def filling(target: GpuTarget[Memory], memory: Memory, type_: Type) -> Resident:
        (address, owner), layout = target.locate(memory), Layout.contiguous(type_.shape)
        bounds = address, address + layout.size * type_.dtype.itemsize
        return Resident(target, address, layout, type_.dtype, owner, bounds)

    @staticmethod
    def uploaded(target: GpuTarget, array: np.ndarray) -> Resident:
        """A copy of a host array, with its axes in the same order in memory."""
        order = list(range(array.ndim))
        if not array.flags.c_contiguous and 0 not in array.strides:
            order.sort(key=lambda axis: -abs(array.strides[axis]))
        data = np.require(array.transpose(order), dtypes.supported(array.dtype), ["C", "A"])
        with target.activate():
            found = Resident.filling(target, target.upload(data), Type(data.shape, data.dtype))
        return found.at(found.layout.transpose(np.argsort(order).tolist()))

    @staticmethod
    def described(target: GpuTarget, interface: Interface, owner: object) -> Resident:
        """From a dict in the form of NumPy's array interface."""
        (address, read_only), dtype = interface["data"], np.dtype(interface["typestr"])
        layout, steps = Layout.contiguous(tuple(interface["shape"])), interface.get("strides")
        if dtypes.supported(dtype) != dtype:
            raise ArgumentError("an array on a GPU must be in native byte order")
        if not layout.size:
            return Resident(target, 0, layout, dtype, None, (0, 0), not read_only)
        taken = (step for step, size in zip(steps or (), layout.shape, strict=False) if size > 1)
        if any(x % dtype.itemsize for x in (address, *taken)):
            raise ArgumentError(
                f"the elements of a {dtype} array on a GPU must lie at multiples of "
                f"{dtype.itemsize} bytes; pass a copy of the array"
            )
        if steps:
            layout = Layout(layout.shape, tuple(step // dtype.itemsize for step in steps))
        found = Resident(target, address, layout, dtype, owner, (0, 0), not read_only)
        found.allocation = found.bounds
        return found

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.layout.strides)

    @property
    def nbytes(self) -> int:
        return self.layout.size * self.dtype.itemsize

    @property
    def interface(self) -> Interface:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address if self.layout.size else 0, not self.writeable),
            "strides": None if self.layout.is_contiguous else self.strides,
        }

    @property
    def bounds(self) -> Bounds:
        if not self.layout.size:
            return self.address, self.address
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(x, 0) for x in reaches), sum(max(x, 0) for x in reaches)
        return self.address + low, self.address + high + self.dtype.itemsize

    def is_same(self, other: Resident) -> bool:
        """Whether they are one view of one memory."""
        return self.owner is other.owner and self.interface == other.interface

    def overlaps(self, other: Resident) -> bool:
        """Whether their bounds do."""
        lows, highs = zip(self.bounds, other.bounds, strict=True)
        return max(lows) < min(highs)

    # Views

    def at(self, layout: Layout) -> Resident:
        """A view, whose offset counts from this array's first element."""
        address = self.address + layout.offset * self.dtype.itemsize
        return replace(self, address=address, layout=Layout(layout.shape, layout.strides))

    def span(self, bounds: Bounds | None = None) -> tuple[Resident, Layout | None]:
        """Memory that a kernel can take, and the array's layout in it, unless it is all of it.

        Kernels need an aligned start. Allocations have one, so rounding down stays within them.
        """
        layout = self.layout
        if layout.is_contiguous and not bounds and (self.address % WIDEST == 0 or not layout.size):
            return self, None
        (low, high), size = bounds or self.bounds, self.dtype.itemsize
        low -= low % WIDEST
        flat = replace(self, address=low, layout=Layout.contiguous(((high - low) // size,)))
        return flat, replace(layout, offset=(self.address - low) // size)

    def phantom(self) -> Phantom:
        holder = SimpleNamespace(__array_interface__=self.interface, owner=self.owner)
        return np.asarray(holder).view(self.dtype, Phantom)

    def viewed(self, view: Callable[[np.ndarray], np.ndarray]) -> Resident:
        """What a NumPy function makes of it. The function must give a view, and read no element."""
        shown = view(self.phantom())
        data, strides = map(shown.__array_interface__.__getitem__, ("data", "strides"))
        interface = Interface(shape=shown.shape, typestr=shown.dtype, data=data, strides=strides)
        found = Resident.described(self.target, interface, self.owner)
        return replace(found, allocation=self.allocation) if found.layout.size else found

    def download(self) -> np.ndarray:
        """A host array of the same layout. Any gaps between the elements are copied too."""
        target, (low, high) = self.target, self.bounds
        with target.activate():
            memory = target.memory_at(low, high - low, self.owner)
            data = target.download(memory, Type((high - low,), _BYTE))
        strides = self.strides if self.layout.size else None
        return np.ndarray(self.shape, self.dtype, data, self.address - low, strides)
