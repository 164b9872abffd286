"""The HIP runtime, through ctypes, under the names that CUDA gives its functions."""

import ctypes
import functools
import sys
from collections.abc import Callable
from ctypes import POINTER, c_char, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from typing import Any, NamedTuple

from nbx.errors import TargetError
from nbx.targets.base import Handle
from nbx.targets.gpu.rocm import toolkit
from nbx.targets.gpu.runtime.driver import Description, Driver, Setup

_OLDEST_VERSION, _SURVIVES_FAULTS = 60_000_000, 70_000_000


class Properties(ctypes.Structure):
    """`hipDeviceProp_t` as ROCm 6.0 fixed it. The fields that nbx does not read are unnamed."""

    _fields_ = (
        ("name", c_char * 256),
        ("", c_char * 32),
        ("totalGlobalMem", c_size_t),
        ("", c_char * 40),
        ("maxGridSize", c_int * 3),
        ("", c_char * 812),
        ("gcnArchName", c_char * 256),
        ("", c_char * 56),
    )


class KernelNode(ctypes.Structure):
    """`hipKernelNodeParams`. Its function may be one from a module."""

    _fields_ = (
        ("blockDim", c_uint * 3),
        ("extra", c_void_p),
        ("func", c_void_p),
        ("gridDim", c_uint * 3),
        ("kernelParams", c_void_p),
        ("sharedMemBytes", c_uint),
    )


class Function(NamedTuple):
    """A `result` is written through a pointer, which comes first."""

    symbol: str
    parameters: tuple[type, ...] = ()
    result: type | None = None

    @property
    def types(self) -> tuple[type, ...]:
        return (POINTER(self.result), *self.parameters) if self.result else self.parameters


_HANDLE = c_void_p
FUNCTIONS = {
    "Init": Function("hipInit", (c_uint,)),
    "RuntimeGetVersion": Function("hipRuntimeGetVersion", (), c_int),
    "GetLastError": Function("hipGetLastError"),
    "DeviceGetCount": Function("hipGetDeviceCount", (), c_int),
    "GetDeviceProperties": Function("hipGetDevicePropertiesR0600", (c_int,), Properties),
    "GetDevice": Function("hipGetDevice", (), c_int),
    "SetDevice": Function("hipSetDevice", (c_int,)),
    "CtxSynchronize": Function("hipDeviceSynchronize"),
    "MemAlloc": Function("hipMalloc", (c_size_t,), c_void_p),
    "MemFree": Function("hipFree", (c_void_p,)),
    "MemcpyHtoD": Function("hipMemcpyHtoD", (c_void_p, c_void_p, c_size_t)),
    "MemcpyHtoDAsync": Function("hipMemcpyHtoDAsync", (c_void_p, c_void_p, c_size_t, _HANDLE)),
    "MemcpyDtoH": Function("hipMemcpyDtoH", (c_void_p, c_void_p, c_size_t)),
    "ModuleLoadData": Function("hipModuleLoadData", (c_void_p,), _HANDLE),
    "ModuleGetFunction": Function("hipModuleGetFunction", (_HANDLE, ctypes.c_char_p), _HANDLE),
    "ModuleUnload": Function("hipModuleUnload", (_HANDLE,)),
    "LaunchKernel": Function(
        "hipModuleLaunchKernel", (_HANDLE, *[c_uint] * 7, _HANDLE, c_void_p, c_void_p)
    ),
    "StreamSynchronize": Function("hipStreamSynchronize", (_HANDLE,)),
    "StreamWaitEvent": Function("hipStreamWaitEvent", (_HANDLE, _HANDLE, c_uint)),
    "EventCreate": Function("hipEventCreateWithFlags", (c_uint,), _HANDLE),
    "EventRecord": Function("hipEventRecord", (_HANDLE, _HANDLE)),
    "EventQuery": Function("hipEventQuery", (_HANDLE,)),
    "GraphCreate": Function("hipGraphCreate", (c_uint,), _HANDLE),
    "GraphAddKernelNode": Function(
        "hipGraphAddKernelNode", (_HANDLE, POINTER(_HANDLE), c_size_t, POINTER(KernelNode)), _HANDLE
    ),
    "GraphInstantiate": Function("hipGraphInstantiateWithFlags", (_HANDLE, c_ulonglong), _HANDLE),
    "GraphLaunch": Function("hipGraphLaunch", (_HANDLE, _HANDLE)),
    "GraphDestroy": Function("hipGraphDestroy", (_HANDLE,)),
    "GraphExecDestroy": Function("hipGraphExecDestroy", (_HANDLE,)),
}


class Hip(Driver):
    vendor = "ROCm"
    outdated = "update ROCm, and check that it supports this GPU"
    stream = 0

    def __init__(self) -> None:
        super().__init__()
        self._library = toolkit.hip_library()
        self.version = self.call("RuntimeGetVersion")
        if self.version < _OLDEST_VERSION:
            raise TargetError(f"HIP is version {self.version // 10**7}; install ROCm 6 or later")
        if self.version < _SURVIVES_FAULTS:
            self.caveat = "before ROCm 7, a fault in a kernel may end the process"

    @functools.cache  # noqa: B019  There is one driver, for the life of the process.
    def _bound(self, name: str) -> Callable[..., int]:
        function = FUNCTIONS[name]
        return ctypes.CFUNCTYPE(c_int, *function.types)((function.symbol, self._library))

    def attempt(self, name: str, *args: object) -> tuple[int, Any]:
        function = FUNCTIONS[name]
        result = function.result and function.result()
        status = self._bound(name)(*(args if result is None else (result, *args)))
        if status:
            self._bound("GetLastError")()  # Or another library would take the error for its own.
        return status, getattr(result, "value", result)

    def symbol(self, name: str) -> str:
        return FUNCTIONS[name].symbol

    def status_name(self, status: int) -> str:
        lookup = ctypes.CFUNCTYPE(ctypes.c_char_p, c_int)(("hipGetErrorName", self._library))
        return lookup(status).decode()

    def describe(self, index: int) -> Description:
        found = self.call("GetDeviceProperties", index)
        # Features follow the name, as in "gfx90a:sramecc+:xnack-". nbx's code suits them all.
        arch = found.gcnArchName.decode().partition(":")[0]
        return Description(
            found.name.decode(), arch, found.totalGlobalMem, tuple(found.maxGridSize)
        )

    def add_kernel(self, graph: Handle, after: list[Any], setup: Setup, words: int) -> Handle:
        function, grid, block, shared_bytes = setup
        node = KernelNode(block, None, function, grid, words, shared_bytes)
        earlier = (_HANDLE * len(after))(*after) if after else None
        return self.call("GraphAddKernelNode", graph, earlier, len(after), node)

    def require_shared(self) -> None:
        toolkit.require_one_runtime(len(sys.modules))

    def enter(self, index: int) -> int:
        outer = self.call("GetDevice")
        if outer != index:
            self.call("SetDevice", index)
        return outer

    def leave(self, index: int, outer: object) -> None:
        if outer != index:
            self.call("SetDevice", outer)
