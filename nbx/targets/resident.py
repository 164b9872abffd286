"""An array in a GPU's memory, laid out as NumPy would lay it out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from nbx.errors import ArgumentError
from nbx.ir.graph import Shape, Type
from nbx.targets.base import Memory
from nbx.targets.gpu import GpuTarget
from nbx.tracing import convert
from nbx.tracing.layout import Layout

_BYTE = np.dtype(np.uint8)


class Phantom(np.ndarray):
    """A NumPy array at a device's address, for NumPy to make views of. Reading one would crash."""

    def __repr__(self) -> str:
        return f"Phantom({Type(self.shape, self.dtype)})"

    __str__ = __repr__


@dataclass(slots=True, eq=False)
class Resident:
    """`address` is that of its first element. The memory lasts for as long as `owner` does."""

    target: GpuTarget
    address: int
    layout: Layout
    dtype: np.dtype
    owner: Any
    writeable: bool = True

    @staticmethod
    def filling(target: GpuTarget, memory: Memory, type_: Type) -> Resident:
        address, owner = target.locate(memory)
        return Resident(target, address, Layout.contiguous(type_.shape), type_.dtype, owner)

    @staticmethod
    def uploaded(target: GpuTarget, array: np.ndarray) -> Resident:
        """A copy of a host array, with its axes in the same order in memory."""
        order = list(range(array.ndim))
        if not array.flags.c_contiguous and 0 not in array.strides:
            order.sort(key=lambda axis: -abs(array.strides[axis]))
        data = np.require(array.transpose(order), convert.dtype(array.dtype), ["C", "A"])
        with target.activate():
            found = Resident.filling(target, target.upload(data), Type(data.shape, data.dtype))
        found.layout = found.layout.transpose(np.argsort(order).tolist())
        return found

    @staticmethod
    def described(target: GpuTarget, interface: dict[str, Any], owner: Any) -> Resident:
        """From a dict in the form of NumPy's array interface."""
        (address, read_only), dtype = interface["data"], np.dtype(interface["typestr"])
        layout, steps = Layout.contiguous(tuple(interface["shape"])), interface.get("strides")
        if convert.dtype(dtype) != dtype:
            raise ArgumentError("an array on a GPU must be in native byte order")
        if not layout.size:
            return Resident(target, 0, layout, dtype, None, not read_only)
        taken = (step for step, size in zip(steps or (), layout.shape, strict=False) if size > 1)
        if any(x % dtype.itemsize for x in (address, *taken)):
            raise ArgumentError(
                f"the elements of a {dtype} array on a GPU must lie at multiples of "
                f"{dtype.itemsize} bytes; pass a copy of the array"
            )
        if steps:
            layout = Layout(layout.shape, tuple(step // dtype.itemsize for step in steps))
        return Resident(target, address, layout, dtype, owner, not read_only)

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.layout.strides)

    @property
    def interface(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address if self.layout.size else 0, not self.writeable),
            "strides": None if self.layout.is_contiguous else self.strides,
        }

    @property
    def bounds(self) -> tuple[int, int]:
        """The address of its lowest byte, and of the one after its highest."""
        if not self.layout.size:
            return self.address, self.address
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(x, 0) for x in reaches), sum(max(x, 0) for x in reaches)
        return self.address + low, self.address + high + self.dtype.itemsize

    def phantom(self) -> Phantom:
        holder = SimpleNamespace(__array_interface__=self.interface, owner=self.owner)
        return np.asarray(holder).view(Phantom)

    def viewed(self, view: Callable[[Any], np.ndarray]) -> Resident:
        """What a NumPy function makes of it. The function must give a view, and read no element."""
        return Resident.described(self.target, view(self.phantom()).__array_interface__, self.owner)

    def download(self) -> np.ndarray:
        """A host array of the same layout. Any gaps between the elements are copied too."""
        target, (low, high) = self.target, self.bounds
        with target.activate():
            memory = target.memory_at(low, high - low, self.owner)
            data = target.download(memory, Type((high - low,), _BYTE))
        strides = self.strides if self.layout.size else None
        return np.ndarray(self.shape, self.dtype, data, self.address - low, strides)
