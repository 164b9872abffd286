"""libamdhip64, in a folder that ROCM_PATH names."""

import ctypes
import os
import struct
import threading
from collections import defaultdict
from functools import partial

from nbx.targets.gpu.rocm.capabilities import capabilities
from tests.standin import code_object, cubin, library
from tests.standin.core import DEVICES, StandIn, require
from tests.standin.hip_header import (
    CONSTANTS,
    FUNCTIONS,
    PROPERTIES_BYTES,
    PROPERTY_OFFSETS,
    KernelNode,
)
from tests.standin.prototypes import address_of, callback_type

_NAMES = {
    number: ctypes.create_string_buffer(name.encode())
    for name, number in CONSTANTS.items()
    if name.startswith("hipError")
}


class HipStandIn(StandIn):
    name, gpu = "rocm", capabilities("gfx90a")
    functions_by_symbol = {symbol: method for symbol, (method, _) in FUNCTIONS.items()}  # noqa: RUF012
    STATIC_BYTES = 64 * 1024
    NO_TIMING = CONSTANTS["hipEventDisableTiming"]

    def __init__(self):
        super().__init__()
        self._devices, self.uncollected = defaultdict(int), 0

    def install(self, folder):
        self._callbacks = {
            symbol: callback_type(types)(partial(self.call, method))
            for symbol, (method, types) in FUNCTIONS.items()
        }
        self._callbacks["hipGetErrorName"] = callback_type("hipError_t", ctypes.c_void_p)(
            lambda status: ctypes.addressof(_NAMES[status])
        )
        (folder / "lib").mkdir()
        exports = {symbol: address_of(callback) for symbol, callback in self._callbacks.items()}
        library.write(folder / "lib" / "libamdhip64.so.7", exports)
        os.environ["ROCM_PATH"] = str(folder)

    def call(self, method, *args):
        """A thread's last error stays until it is asked for, by whichever library."""
        if method == "last_error":
            status, self.uncollected = self.uncollected, 0
            return status
        status = super().call(method, *args)
        self.uncollected = status or self.uncollected
        return status

    def status(self, name):
        return CONSTANTS[self.spelled(name)] if name else 0

    def spelled(self, status):
        return "hipError" + status.title().replace("_", "")

    def read(self, image):
        found = code_object.read(cubin.image_at(image))
        require(found.arch == self.gpu.arch, "NO_BINARY_FOR_GPU")
        assert all(kernel[".wavefront_size"] == self.gpu.warp for kernel in found.kernels)
        return found.entries

    def read_node(self, address):
        node = KernelNode.from_address(address)
        grid, block = tuple(node.gridDim), tuple(node.blockDim)
        return node.func, grid, block, node.sharedMemBytes, node.kernelParams, node.extra

    @property
    def device(self):
        return self._devices[threading.get_ident()]

    @property
    def chosen(self):
        """The devices that threads have been left with, other than the first."""
        return [device for device in self._devices.values() if device]

    def version(self, result):
        result[0] = 70_125_424

    def properties(self, result, device):
        require(0 <= device < DEVICES, "INVALID_DEVICE")
        ctypes.memset(result, 0xEE, PROPERTIES_BYTES)
        fields = {
            "name": b"AMD stand-in\0",
            "totalGlobalMem": struct.pack("Q", self.capacity),
            "maxGridSize": struct.pack("3i", 2**31 - 1, 65536, 65536),
            "gcnArchName": f"{self.gpu.arch}:sramecc+:xnack-\0".encode(),
        }
        for field, value in fields.items():
            ctypes.memmove(result + PROPERTY_OFFSETS[field], value, len(value))

    def get_device(self, result):
        result[0] = self.device

    def set_device(self, device):
        require(0 <= device < DEVICES, "INVALID_DEVICE")
        self._devices[threading.get_ident()] = device

    def work(self, function, grid, block, *rest):
        require(all(x * y < 2**32 for x, y in zip(grid, block, strict=True)), "INVALID_VALUE")
        return super().work(function, grid, block, *rest)
