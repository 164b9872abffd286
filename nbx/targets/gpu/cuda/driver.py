"""The CUDA driver, through NVIDIA's bindings."""

import functools
from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as bindings

from nbx.errors import TargetError
from nbx.targets.base import Handle
from nbx.targets.gpu.runtime.driver import Description, Driver, Setup

DEVICE_ORDINAL = bindings.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
_MOST_DYNAMIC_BYTES = bindings.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


@functools.cache
def _bound(name: str) -> Callable[..., tuple[Any, ...]]:
    return getattr(bindings, "cu" + name)


class Cuda(Driver):
    vendor = "CUDA"
    outdated = "update the NVIDIA driver"
    # CU_STREAM_LEGACY. A variable in the environment can make stream 0 each thread's own.
    stream = 1

    def __init__(self) -> None:
        super().__init__()
        self._contexts: dict[int, Handle] = {}
        try:
            _, self.version = bindings.cuDriverGetVersion()
        except RuntimeError:  # The bindings could not load the driver's library.
            raise TargetError("no NVIDIA driver for CUDA 12 or later was found") from None

    def attempt(self, name: str, *args: object) -> tuple[int, Any]:
        returned = _bound(name)(*args)
        return returned[0], returned[-1]

    def symbol(self, name: str) -> str:
        return "cu" + name

    def status_name(self, status: int) -> str:
        return bindings.CUresult(status).name

    def describe(self, index: int) -> Description:
        handle = self.call("DeviceGet", index)

        def attribute(name: str) -> int:
            which = getattr(bindings.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return self.call("DeviceGetAttribute", which, handle)

        return Description(
            self.call("DeviceGetName", 256, handle).partition(b"\0")[0].decode(),
            f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
            self.call("DeviceTotalMem", handle),
            tuple(attribute(f"MAX_GRID_DIM_{axis}") for axis in "XYZ"),
        )

    def add_kernel(self, graph: Handle, after: list[Handle], setup: Setup, words: int) -> Handle:
        node = bindings.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.sharedMemBytes = setup.function, setup.shared_bytes
        node.gridDimX, node.gridDimY, node.gridDimZ = setup.grid
        node.blockDimX, node.blockDimY, node.blockDimZ = setup.block
        node.kernelParams = words
        return self.call("GraphAddKernelNode", graph, after, len(after), node)

    def allow_shared(self, function: Handle, nbytes: int) -> None:
        self.call("FuncSetAttribute", function, _MOST_DYNAMIC_BYTES, nbytes)

    def enter(self, index: int) -> None:
        """Uses the primary context, which other CUDA libraries share."""
        # Made on first use, since a context takes device memory that lowering does not need.
        if index not in self._contexts:
            handle = self.call("DeviceGet", index)
            self._contexts[index] = self.call("DevicePrimaryCtxRetain", handle)
        self.call("CtxPushCurrent", self._contexts[index])

    def leave(self, index: int, outer: object) -> None:
        self.call("CtxPopCurrent")
