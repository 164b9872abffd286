"""The driver's functions, each under its name in cuda.h and holding to what that says of it."""

import ctypes
import itertools
import math
import threading
import traceback
from collections import Counter, defaultdict

import numpy as np

from nbx.errors import SimulatorError
from nbx.targets.base import Gpu, Launch
from nbx.targets.simulator.codegen import compile_steps
from nbx.targets.simulator.launch import simulate
from nbx.targets.simulator.memory import Allocation
from tests.standin import cubin, header, library

GPU = Gpu("sm_86")
CONTEXT = 0xC0
_ATTRIBUTES = {
    header.CONSTANTS[f"CU_DEVICE_ATTRIBUTE_{name}"]: value
    for name, value in {
        "COMPUTE_CAPABILITY_MAJOR": 8,
        "COMPUTE_CAPABILITY_MINOR": 6,
        "MAX_GRID_DIM_X": GPU.max_grid[0],
        "MAX_GRID_DIM_Y": GPU.max_grid[1],
        "MAX_GRID_DIM_Z": GPU.max_grid[2],
    }.items()
}
_NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuCtxPushCurrent")


class Refusal(Exception):
    """A call that breaks the driver's rules."""


def require(condition, status):
    if not condition:
        raise Refusal(status)


def _status(name):
    return header.CONSTANTS[f"CUDA_ERROR_{name}"]


def _address(callback):
    return ctypes.cast(callback, ctypes.c_void_p).value


class Driver:
    def __init__(self):
        self.kernels = {}  # The loop IR behind each entry, which a cubin does not hold.
        self.initialised = self.retained = False
        self.stacks = defaultdict(list)
        self.memory, self.modules, self.functions = {}, {}, {}
        # Handles and addresses need all 64 bits, and are never reused.
        self._handles = itertools.count(1 << 46, 1 << 36)
        self._lock = threading.Lock()
        self._callbacks = {}
        self.reset()

    def reset(self):
        self.calls, self.launches, self.complaints = Counter(), [], []
        self.sticky, self._failures = None, {}

    def fail(self, function, status, nth=1, sticky=False):
        """Make the nth call from now fail. A sticky failure fails every later call too."""
        self._failures[function, self.calls[function] + nth] = status, sticky

    def install(self):
        self._lookup = header.prototype("cuGetProcAddress")(self._get_proc_address)
        library.preload("libcuda.so.1", "cuGetProcAddress_v2", _address(self._lookup))

    def _get_proc_address(self, symbol, result, version, flags, found):
        name = symbol.decode()
        if hasattr(self, name) and name not in self._callbacks:
            self._callbacks[name] = header.prototype(name)(lambda *args: self._call(name, args))
        result[0] = _address(self._callbacks.get(name))
        return 0

    def _call(self, name, args):
        with self._lock:
            self.calls[name] += 1
            if failure := self._injected(name):
                # Taken to have let go, so that only the caller's own leaks are left to find.
                if name in ("cuMemFree", "cuCtxPopCurrent", "cuModuleUnload"):
                    self._checked(name, args)
                return _status(failure)
            return self._checked(name, args)

    def _injected(self, name):
        status, sticky = self._failures.pop((name, self.calls[name]), (None, False))
        if sticky:
            self.sticky = status
        return self.sticky or status

    def _checked(self, name, args):
        try:
            require(self.initialised or name == "cuInit", "NOT_INITIALIZED")
            require(self._stack or name.startswith(_NEED_NO_CONTEXT), "INVALID_CONTEXT")
            getattr(self, name)(*args)
        except Refusal as refusal:
            self.complaints.append(f"{name}: {refusal}")
            return _status(refusal)
        except Exception:  # ctypes would print it and return an arbitrary status.
            self.complaints.append(traceback.format_exc())
            return _status("UNKNOWN")
        return 0

    @property
    def _stack(self):
        return self.stacks[threading.get_ident()]

    def _add(self, table, thing):
        handle = next(self._handles)
        table[handle] = thing
        return handle

    # Devices and contexts

    def cuInit(self, flags):
        require(flags == 0, "INVALID_VALUE")
        self.initialised = True

    def cuDeviceGet(self, result, ordinal):
        require(ordinal == 0, "INVALID_DEVICE")
        result[0] = 0

    def cuDeviceGetAttribute(self, result, attribute, device):
        require(device == 0, "INVALID_DEVICE")
        result[0] = _ATTRIBUTES[attribute]

    def cuDevicePrimaryCtxRetain(self, result, device):
        require(device == 0, "INVALID_DEVICE")
        self.retained, result[0] = True, CONTEXT

    def cuCtxPushCurrent(self, context):
        require(self.retained and context == CONTEXT, "INVALID_CONTEXT")
        self._stack.append(context)

    def cuCtxPopCurrent(self, result):
        result[0] = self._stack.pop()

    # Modules

    def cuModuleLoadData(self, result, image):
        require(image and ctypes.string_at(image, 4) == b"\x7fELF", "INVALID_IMAGE")
        module = cubin.read(cubin.image_at(image))
        require(module.arch[:-1] == GPU.arch[:-1] and module.arch <= GPU.arch, "NO_BINARY_FOR_GPU")
        result[0] = self._add(self.modules, module)

    def cuModuleUnload(self, module):
        require(self.modules.pop(module, None), "INVALID_VALUE")

    def cuModuleGetFunction(self, result, module, name):
        require(module in self.modules, "INVALID_VALUE")
        entry = self.modules[module].entries.get(name.decode())
        require(entry, "NOT_FOUND")
        result[0] = self._add(self.functions, (module, entry, self.kernels[name.decode()]))

    # Memory

    def cuMemAlloc(self, result, size):
        require(size > 0, "INVALID_VALUE")
        result[0] = self._add(self.memory, Allocation(size))

    def cuMemFree(self, address):
        require(self.memory.pop(address, None), "INVALID_VALUE")

    def cuMemcpyHtoD(self, address, host, size):
        self._whole(address, size).fill(_host_bytes(host, size))

    def cuMemcpyDtoH(self, host, address, size):
        _host_bytes(host, size)[:] = self._whole(address, size).contents()

    def _whole(self, address, size):
        """Stricter than the real driver, which also copies part of an allocation."""
        require(address in self.memory and self.memory[address].bytes.size == size, "INVALID_VALUE")
        return self.memory[address]

    # Launches

    def cuLaunchKernel(self, function, *args):
        grid, block, (shared, stream, parameters, extra) = args[:3], args[3:6], args[6:]
        require(function in self.functions and not stream, "INVALID_HANDLE")
        module, entry, kernel = self.functions[function]
        require(module in self.modules, "INVALID_HANDLE")
        require(_fits(grid, GPU.max_grid) and _fits(block, (1024, 1024, 64)), "INVALID_VALUE")
        require(math.prod(block) <= math.prod(entry.max_threads), "INVALID_VALUE")
        require(parameters and not extra and not shared, "INVALID_VALUE")
        require(sum(entry.parameter_sizes) <= 4096, "INVALID_VALUE")
        offset, *addresses = (
            int.from_bytes(ctypes.string_at(parameters[n], size), "little")
            for n, size in enumerate(entry.parameter_sizes)
        )
        self.launches.append(Launch(kernel.name, grid, block, offset))
        try:
            memory = self._buffers(kernel, addresses)
            simulate(GPU, kernel, compile_steps(kernel), self.launches[-1:], memory)
        except SimulatorError as error:
            # A launch returns before its kernel runs, so a fault shows in the next call.
            self.complaints.append(error.args[0])
            self.sticky = "ILLEGAL_ADDRESS"

    def _buffers(self, kernel, words):
        count = len(kernel.parameters) + len(kernel.arguments)
        if len(words) == 1 < count:
            words = self._whole(words[0], 8 * count).contents().view(np.uint64).tolist()
        assert len(words) == count
        return [
            self._whole(address, buffer.nbytes) if buffer.size else Allocation(0)
            for address, buffer in zip(words, kernel.parameters, strict=False)
        ] + words[len(kernel.parameters) :]

    def cuStreamSynchronize(self, stream):
        require(not stream, "INVALID_HANDLE")


def _fits(sizes, limits):
    return all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True))


def _host_bytes(address, size):
    require(address, "INVALID_VALUE")
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)
