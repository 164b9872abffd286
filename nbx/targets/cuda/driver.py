"""The few CUDA driver calls that nbx makes, each with its status checked."""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from cuda.bindings import driver

from nbx.errors import TargetError
from nbx.targets.base import Dim3, Launch

_NO_GPU = (
    'Use target="cpu", or "cuda-sim" to simulate one. To compile without a GPU, '
    'name an architecture, as in nbx.get_target("cuda", arch="sm_90")'
)
_FORKED = 'CUDA does not survive a fork; start processes with the "spawn" method'
# What cuda.h says leaves every later call failing in the same way.
_STICKY = (
    "ILLEGAL_ADDRESS ILLEGAL_INSTRUCTION MISALIGNED_ADDRESS INVALID_ADDRESS_SPACE INVALID_PC "
    "HARDWARE_STACK_ERROR LAUNCH_FAILED LAUNCH_TIMEOUT ASSERT"
)
_ADVICE = {
    **dict.fromkeys(_STICKY.split(), "CUDA cannot be used again until the process restarts"),
    **dict.fromkeys(
        ["INVALID_IMAGE", "NO_BINARY_FOR_GPU"],
        "update the NVIDIA driver if it is older than the CUDA toolkit's major version",
    ),
    "NOT_INITIALIZED": _FORKED,
    "OUT_OF_MEMORY": "use smaller arrays, or free what else is on the GPU",
}
_DEFAULT_STREAM = 0

_clean_up_errors: ContextVar[list[TargetError]] = ContextVar("clean_up_errors")


class DeviceMemoryError(TargetError, MemoryError):
    """The GPU is out of memory."""


def _call(name: str, *args: Any, about: str = "") -> Any:
    status, *results = getattr(driver, name)(*args)
    if status == driver.CUresult.CUDA_SUCCESS:
        return results[0] if results else None
    cause = status.name.removeprefix("CUDA_ERROR_")
    advice = f"; {_ADVICE[cause]}" if cause in _ADVICE else ""
    error = DeviceMemoryError if cause == "OUT_OF_MEMORY" else TargetError
    raise error(f"{name}{about} failed with {status.name}{advice}")


def _clean_up(name: str, *args: Any) -> None:
    """A failure waits for the end of `Device.current`, so as not to hide the one that caused it."""
    try:
        _call(name, *args)
    except TargetError as error:
        _clean_up_errors.get().append(error)


class Device:
    """The first GPU, through its primary context, which other CUDA libraries share."""

    def __init__(self) -> None:
        _call("cuInit", 0)
        self._process = os.getpid()
        self._handle = _call("cuDeviceGet", 0)
        major, minor = (
            self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
        )
        self.arch = f"sm_{major}{minor}"
        x, y, z = (self._attribute(f"MAX_GRID_DIM_{axis}") for axis in "XYZ")
        self.max_grid: Dim3 = (x, y, z)
        self._functions: dict[bytes, Any] = {}
        self._loading = threading.Lock()

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return _call("cuDeviceGetAttribute", attribute, self._handle)

    @functools.cached_property
    def _context(self) -> Any:
        """Made on first use, since a context takes device memory that lowering does not need."""
        return _call("cuDevicePrimaryCtxRetain", self._handle)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Use the GPU from this thread, and then give back whatever context it had."""
        if os.getpid() != self._process:
            raise TargetError(_FORKED)
        _call("cuCtxPushCurrent", self._context)
        errors: list[TargetError] = []
        outer = _clean_up_errors.set(errors)
        try:
            yield
        finally:
            _clean_up("cuCtxPopCurrent")
            _clean_up_errors.reset(outer)
        if errors:
            raise errors[0]

    def function(self, cubin: bytes, entry: str, kernel: str) -> Any:
        """Each cubin is loaded once, and stays for the life of the process."""
        with self._loading:
            if cubin not in self._functions:
                self._functions[cubin] = _load(cubin, entry, f" for kernel {kernel}")
            return self._functions[cubin]


@functools.cache
def device() -> Device:
    try:
        return Device()
    except TargetError as error:
        cause = error.args[0]
    except RuntimeError:  # The bindings could not load the driver's library.
        cause = "no NVIDIA driver was found"
    raise TargetError(f"no CUDA GPU is available ({cause}). {_NO_GPU}")


def _load(cubin: bytes, entry: str, about: str) -> Any:
    module = _call("cuModuleLoadData", cubin, about=about)
    try:
        return _call("cuModuleGetFunction", module, entry.encode(), about=about)
    except BaseException:
        _clean_up("cuModuleUnload", module)
        raise


def allocate(nbytes: int) -> int:
    """The driver refuses an empty allocation, so that has the null address."""
    return int(_call("cuMemAlloc", nbytes, about=f" of {nbytes} bytes")) if nbytes else 0


def free(address: int) -> None:
    if address:
        _clean_up("cuMemFree", address)


def upload(array: np.ndarray) -> int:
    address = allocate(array.nbytes)
    try:
        if address:
            _call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)
    except BaseException:
        free(address)
        raise
    return address


def download(address: int, array: np.ndarray) -> None:
    if address:
        _call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)


def run(function: Any, launches: Sequence[Launch], addresses: Sequence[int]) -> None:
    """Launch in order on the default stream, and wait, so that a fault names its own kernel."""
    words = np.array([0, *addresses], np.uint64)
    pointers = words.ctypes.data + words.itemsize * np.arange(words.size, dtype=np.uint64)
    about = f" for kernel {launches[0].kernel}"
    dynamic_shared_bytes, extra = 0, 0
    for launch in launches:
        words[0] = launch.offset  # The driver copies the arguments before it returns.
        setup = (*launch.grid, *launch.block, dynamic_shared_bytes, _DEFAULT_STREAM)
        _call("cuLaunchKernel", function, *setup, pointers.ctypes.data, extra, about=about)
    _call("cuStreamSynchronize", _DEFAULT_STREAM, about=about)


def run_with_table(function: Any, launches: Sequence[Launch], addresses: Sequence[int]) -> None:
    """As `run`, for a kernel that reads its buffers' addresses from device memory."""
    table = upload(np.array(addresses, np.uint64))
    try:
        run(function, launches, [table])
    finally:
        free(table)
