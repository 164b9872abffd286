"""NVIDIA's compilers, which need no GPU: whether they are installed, and how to start them."""

import functools
import importlib.metadata
from typing import Any

import numpy as np
from cuda.bindings import nvjitlink, nvrtc, nvvm

from nbx.errors import TargetError
from nbx.targets.gpu import missing_extra


@functools.cache
def architectures() -> list[str]:
    """What the toolkit compiles for. The bindings load each library on the first call to it."""
    probes = {"NVVM": nvvm.version, "nvJitLink": nvjitlink.version, "NVRTC": nvrtc.nvrtcVersion}
    for library, probe in probes.items():
        try:
            probe()
        except RuntimeError:
            raise missing_extra("cuda", f"NVIDIA's {library} library") from None
    _, numbers = nvrtc.nvrtcGetSupportedArchs()
    return [f"sm_{number}" for number in numbers]


@functools.cache
def versions() -> str:
    """NVVM tells only the version of its IR, but is released together with NVRTC."""
    found = nvvm.version(), nvrtc.nvrtcVersion()[1:], nvjitlink.version()
    return f"numba-cuda {importlib.metadata.version('numba-cuda')}, CUDA {found}"


def check(arch: str) -> None:
    if arch not in architectures():
        raise TargetError(
            f"the installed CUDA toolkit cannot compile for {arch}; "
            f"install one that can, or use one of {', '.join(architectures())}"
        )


@functools.cache
def numba_cuda() -> Any:
    """numba-cuda registers `np.row_stack` as it starts, a name that NumPy 2.5 removed."""
    lent = not hasattr(np, "row_stack")
    if lent:
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        from numba import cuda

        if cuda.core.config.ENABLE_CUDASIM:
            raise TargetError(
                'NUMBA_ENABLE_CUDASIM turns the CUDA compiler off; unset it, or use "cuda-sim"'
            )
        from numba.cuda.descriptor import cuda_target

        cuda_target.target_context.refresh()
    finally:
        if lent:
            del vars(np)["row_stack"]
    return cuda


def link(ptx: str, arch: str) -> bytes:
    """PTX as a cubin. A driver of an earlier minor version rejects the one and loads the other."""
    linker = nvjitlink.create(1, [f"-arch={arch}"])
    try:
        source = ptx.encode()
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    except nvjitlink.nvJitLinkError as error:
        raise TargetError(f"nvJitLink failed for {arch}: {_log(linker) or error}") from None
    finally:
        nvjitlink.destroy(linker)


def _log(linker: int) -> str:
    log = bytearray(nvjitlink.get_error_log_size(linker))
    nvjitlink.get_error_log(linker, log)
    return log.decode(errors="replace").strip("\0\n ")
