"""Shares device memory with other libraries, by DLPack and by the CUDA array interface."""

import sys
from contextlib import AbstractContextManager
from typing import Any

from nbx.errors import ArgumentError, DTypeError
from nbx.ir import dtypes
from nbx.targets import lookup
from nbx.targets.gpu import dlpack
from nbx.targets.gpu.dlpack import Interface
from nbx.targets.gpu.resident import Resident
from nbx.targets.gpu.runtime.target import DriverTarget

_TARGETS = {dlpack.CUDA: "cuda", dlpack.CUDA_MANAGED: "cuda", dlpack.ROCM: "rocm"}


def borrow(x: object) -> Resident | None:
    """The memory of another library's array, if that is on a GPU.

    Work that nbx queues from now on follows whatever the library has queued for the array.
    """
    if isinstance(x, type):
        return None
    if hasattr(x, "__dlpack_device__"):
        try:
            kind, index = x.__dlpack_device__()
        except (BufferError, TypeError):  # DLPack cannot describe it, though NumPy may.
            return None
        if kind not in _TARGETS:
            return None
        target = lookup.get_target(f"{_TARGETS[kind]}:{index}")
        assert isinstance(target, DriverTarget)
        return _from_dlpack(x, target)
    interface = getattr(x, "__cuda_array_interface__", None)
    return interface and _from_interface(x, interface)


def _from_dlpack(x: Any, target: DriverTarget) -> Resident:
    with _made_current(x, target):
        try:
            capsule = x.__dlpack__(stream=target.driver.stream, max_version=dlpack.VERSION)
        except TypeError:  # The standard's way to find a producer from before DLPack 1.
            capsule = x.__dlpack__(stream=target.driver.stream)
    return Resident.described(target, dlpack.interface(capsule), target.loan(capsule))


def _made_current(x: object, target: DriverTarget) -> AbstractContextManager[object]:
    """A producer orders its current device's stream, and PyTorch exports from no other device.

    PyTorch keeps its own note of that device, which overrides the driver's.
    """
    if (torch := sys.modules.get("torch")) and isinstance(x, torch.Tensor):
        return torch.cuda.device(target.index)
    return target.activate()


def _from_interface(x: object, interface: Interface) -> Resident:
    if interface.get("mask") is not None:
        raise DTypeError("nbx would ignore the mask of a masked array; fill it first")
    target: DriverTarget = lookup.get_target("cuda")  # type: ignore[assignment]
    if all(interface["shape"]):  # An empty array has no address, and so no device.
        target = lookup.get_target(f"cuda:{target.device_of(interface['data'][0])}")  # type: ignore[assignment, attr-defined]
    return Resident.described(target, interface, target.loan(x, interface.get("stream")))


def dlpack_device(array: Resident) -> tuple[int, int]:
    kind = array.target.dlpack_type
    return kind, 0 if kind == dlpack.CPU else array.target.index


def to_dlpack(
    array: Resident, stream: int | None, max_version: tuple[int, int] | None, is_copy: bool
) -> object:
    """NumPy makes the capsule, since its deleter is safe on any thread and as Python exits."""
    if stream is not None and (not isinstance(stream, int) or stream < dlpack.NO_ORDER):
        raise ArgumentError(f"stream must be None or an integer from -1 up, not {stream!r}")
    phantom, is_bfloat16 = array.phantom(), dtypes.is_bfloat16(array.dtype)
    capsule = (phantom.view("u2") if is_bfloat16 else phantom).__dlpack__(max_version=max_version)
    dlpack.relabel(capsule, dlpack_device(array), is_copy, is_bfloat16)
    array.target.share(array.owner, None if stream == dlpack.NO_ORDER else stream)
    return capsule


def to_interface(array: Resident) -> Interface:
    """Here it is the consumer that waits, for the stream that is named."""
    if not isinstance(target := array.target, DriverTarget) or target.dlpack_type != dlpack.CUDA:
        raise AttributeError(f"an array on {target} has no __cuda_array_interface__")
    target.share(array.owner, None)
    return {**array.interface, "stream": target.driver.stream}
