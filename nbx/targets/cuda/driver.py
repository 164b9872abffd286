"""The few CUDA driver calls that nbx makes, each with its status checked."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import driver

from nbx.errors import TargetError
from nbx.targets.base import Dim3, Launch

_NO_GPU = (
    'Use target="cpu", or "cuda-sim" to simulate one. To compile without a GPU, '
    'name an architecture, as in nbx.get_target("cuda", arch="sm_90")'
)


def _call(name: str, *args: Any, about: str = "") -> Any:
    status, *results = getattr(driver, name)(*args)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(f"the GPU ran out of memory in {name}{about}")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise TargetError(f"{name}{about} failed with {status.name}")
    return results[0] if results else None


class Device:
    """The first GPU, through its primary context, which other CUDA libraries share."""

    def __init__(self) -> None:
        _call("cuInit", 0)
        self._handle = _call("cuDeviceGet", 0)
        major, minor = (
            self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
        )
        self.arch = f"sm_{major}{minor}"
        x, y, z = (self._attribute(f"MAX_GRID_DIM_{axis}") for axis in "XYZ")
        self.max_grid: Dim3 = (x, y, z)
        self._context = _call("cuDevicePrimaryCtxRetain", self._handle)

    def _attribute(self, name: str) -> int:
        attribute = driver.CUdevice_attribute[f"CU_DEVICE_ATTRIBUTE_{name}"]
        return _call("cuDeviceGetAttribute", attribute, self._handle)

    @contextmanager
    def current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent")


@functools.cache
def device() -> Device:
    try:
        return Device()
    except RuntimeError as error:  # The bindings' error for a missing driver, and TargetError.
        cause = str(error).splitlines()[0]
        raise TargetError(f"no CUDA GPU is available ({cause}). {_NO_GPU}") from None


@functools.cache
def load_function(cubin: bytes, entry: str, kernel: str) -> Any:
    about = f" for kernel {kernel}"
    module = _call("cuModuleLoadData", cubin, about=about)
    return _call("cuModuleGetFunction", module, entry.encode(), about=about)


def allocate(nbytes: int) -> int:
    return int(_call("cuMemAlloc", nbytes, about=f" of {nbytes} bytes"))


def free(address: int) -> None:
    _call("cuMemFree", address)


def copy_to_device(address: int, array: np.ndarray) -> None:
    _call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)


def copy_to_host(array: np.ndarray, address: int) -> None:
    _call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)


def run(function: Any, launches: Sequence[Launch], addresses: Sequence[int]) -> None:
    """Launch in order on the default stream, and wait, so that a fault names its own kernel."""
    words = np.array([0, *addresses], np.uint64)
    pointers = words.ctypes.data + words.itemsize * np.arange(words.size, dtype=np.uint64)
    about = f" for kernel {launches[0].kernel}"
    for launch in launches:
        words[0] = launch.offset  # The driver copies the arguments before it returns.
        shape = (*launch.grid, *launch.block)
        _call("cuLaunchKernel", function, *shape, 0, 0, pointers.ctypes.data, 0, about=about)
    _call("cuStreamSynchronize", 0, about=about)
