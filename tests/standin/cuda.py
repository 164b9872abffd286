"""libcuda.so.1, for NVIDIA's real bindings. Its prototypes and constants are read from cuda.h."""

import ctypes
import re
import threading
from collections import defaultdict
from functools import partial
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

from nbx.targets.gpu.cuda.capabilities import capabilities
from tests.standin import cubin, library
from tests.standin.core import DEVICES, StandIn, require
from tests.standin.prototypes import address_of, callback_type, structure

_TEXT = (Path(find_nvidia_header_directory("cudart")) / "cuda.h").read_text()
_CODE = re.sub(r"/\*.*?\*/", "", _TEXT, flags=re.DOTALL)
CONSTANTS = {
    name: int(number, 0)
    for name, number in re.findall(r"\b(CU(?:DA)?_\w+)\s*=\s*(0x[\da-f]+|[1-9]\d*|0)\s*[,}]", _CODE)
}
_FIRST_CONTEXT, _LEGACY_STREAM = 0xC0, 1

FUNCTIONS = {
    "cuDriverGetVersion": "version",
    "cuInit": "init",
    "cuDeviceGetCount": "count_devices",
    "cuDeviceGet": "get_device",
    "cuDeviceGetName": "device_name",
    "cuDeviceTotalMem": "total_memory",
    "cuDeviceGetAttribute": "attribute",
    "cuDevicePrimaryCtxRetain": "retain_context",
    "cuCtxPushCurrent": "push_context",
    "cuCtxPopCurrent": "pop_context",
    "cuCtxSynchronize": "synchronize_device",
    "cuModuleLoadData": "load",
    "cuModuleUnload": "unload",
    "cuModuleGetFunction": "get_function",
    "cuFuncSetAttribute": "set_attribute",
    "cuMemAlloc": "allocate",
    "cuMemFree": "free",
    "cuMemcpyHtoD": "copy_in",
    "cuMemcpyHtoDAsync": "queue_copy_in",
    "cuMemcpyDtoH": "copy_out",
    "cuMemcpyDtoDAsync": "queue_copy",
    "cuPointerGetAttribute": "pointer_attribute",
    "cuStreamSynchronize": "synchronize",
    "cuStreamWaitEvent": "wait_event",
    "cuEventCreate": "create_event",
    "cuEventRecord": "record",
    "cuEventQuery": "query",
    "cuEventElapsedTime": "elapsed",
    "cuGraphCreate": "create_graph",
    "cuGraphAddKernelNode": "add_kernel",
    "cuGraphInstantiateWithFlags": "instantiate",
    "cuGraphLaunch": "launch_graph",
    "cuGraphDestroy": "destroy_graph",
    "cuGraphExecDestroy": "destroy_executable",
    "cuLaunchKernel": "launch",
}


def _prototype(function):
    declared = function.removesuffix("WithFlags")  # A macro in cuda.h gives it the longer name.
    parameters = re.search(rf"CUresult CUDAAPI {declared}\((.*?)\);", _CODE, re.DOTALL)[1]
    return callback_type(re.sub(r"(?<=[ *])\w+(?=,|$)", "", parameters))


_KernelNode = structure(re.search(r"CUDA_KERNEL_NODE_PARAMS_v2_st {(.*?)}", _CODE, re.DOTALL)[1])


class CudaStandIn(StandIn):
    name, gpu, functions_by_symbol = "cuda", capabilities("sm_86"), FUNCTIONS
    STATIC_BYTES = 48 * 1024
    NO_TIMING = CONSTANTS["CU_EVENT_DISABLE_TIMING"]

    def __init__(self):
        super().__init__()
        self._retained, self._stacks = set(), defaultdict(list)

    def install(self, folder):
        self._callbacks = {
            symbol: _prototype(symbol)(partial(self.call, method))
            for symbol, method in FUNCTIONS.items()
        }
        self._lookup = _prototype("cuGetProcAddress")(self._get_proc_address)
        exports = {"cuGetProcAddress_v2": address_of(self._lookup)}
        ctypes.CDLL(library.write(folder / "libcuda.so.1", exports))

    def _get_proc_address(self, symbol, result, version, flags, found):
        name = ctypes.string_at(symbol).decode()
        # From CUDA 13, this name is that of a function which takes a context.
        later = name == "cuCtxSynchronize" and version >= 13000
        result[0] = None if later else address_of(self._callbacks.get(name))
        return 0

    def status(self, name):
        return CONSTANTS[self.spelled(name)] if name else 0

    def spelled(self, status):
        return f"CUDA_ERROR_{status}"

    def read(self, image):
        module, arch = cubin.read(cubin.image_at(image)), self.gpu.arch
        require(module.arch[:-1] == arch[:-1] and module.arch <= arch, "NO_BINARY_FOR_GPU")
        return module.entries

    def read_node(self, address):
        node = _KernelNode.from_address(address)
        require(not node.kern and not node.ctx, "NOT_SUPPORTED")
        grid, block = (tuple(getattr(node, f"{x}Dim{y}") for y in "XYZ") for x in ("grid", "block"))
        return node.func, grid, block, node.sharedMemBytes, node.kernelParams, node.extra

    @property
    def _stack(self):
        return self._stacks[threading.get_ident()]

    @property
    def device(self):
        require(self._stack, "INVALID_CONTEXT")
        return self._stack[-1]

    @property
    def chosen(self):
        """The devices that threads have been left with."""
        return [device for stack in self._stacks.values() for device in stack]

    def stream(self, handle):
        return super().stream(None if handle == _LEGACY_STREAM else handle)

    def version(self, result):
        result[0] = 13000

    def get_device(self, result, ordinal):
        require(0 <= ordinal < DEVICES, "INVALID_DEVICE")
        result[0] = ordinal

    def device_name(self, result, room, device):
        name = b"NVIDIA stand-in\0"[:room]
        ctypes.memmove(result, name, len(name))

    def total_memory(self, result, device):
        result[0] = self.capacity

    def attribute(self, result, attribute, device):
        values = {"COMPUTE_CAPABILITY_MAJOR": 8, "COMPUTE_CAPABILITY_MINOR": 6}
        values |= {f"MAX_GRID_DIM_{x}": n for x, n in zip("XYZ", self.gpu.max_grid, strict=True)}
        result[0] = {CONSTANTS[f"CU_DEVICE_ATTRIBUTE_{x}"]: values[x] for x in values}[attribute]

    def set_attribute(self, function, attribute, value):
        known = CONSTANTS["CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"]
        require(attribute == known, "NOT_SUPPORTED")
        require(function in self.functions and value <= self.gpu.shared_bytes, "INVALID_VALUE")
        self.dynamic_limits[function] = value

    def retain_context(self, result, device):
        self._retained.add(_FIRST_CONTEXT + device)
        result[0] = _FIRST_CONTEXT + device

    def push_context(self, context):
        require(context in self._retained, "INVALID_CONTEXT")
        self._stack.append(context - _FIRST_CONTEXT)

    def pop_context(self, result):
        result[0] = _FIRST_CONTEXT + self._stack.pop()

    def pointer_attribute(self, result, attribute, address):
        require(attribute == CONSTANTS["CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL"], "NOT_SUPPORTED")
        owners = [d for at, (d, data) in self.memory.items() if 0 <= address - at < data.size]
        require(owners, "INVALID_VALUE")
        ctypes.c_int.from_address(result).value = owners[0]
