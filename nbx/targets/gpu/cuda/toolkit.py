"""NVIDIA's compilers, which need no GPU: whether they are installed, and how to start them."""

import functools
import importlib.metadata
import re
from collections.abc import Sequence
from types import ModuleType

import numpy as np
from cuda import bindings
from cuda.bindings import nvjitlink, nvrtc, nvvm

from nbx.errors import TargetError

Release = tuple[int, int]

_EXTRA = "cuda12" if bindings.__version__.startswith("12.") else "cuda"
_INSTALL = f'in the nbx folder, run: pip install ".[{_EXTRA}]"'
_EMPTY_MODULE = b"""
target triple = "nvptx64-nvidia-cuda"
target datalayout = "e-p:64:64:64-i64:64-i128:128-v16:16-v32:32-n16:32:64"
!nvvmir.version = !{!0}
!0 = !{i32 2, i32 0}
"""


@functools.cache
def architectures() -> list[str]:
    """What the toolkit compiles for. The bindings load each library on the first call to it."""
    probes = {"NVVM": nvvm.version, "nvJitLink": nvjitlink.version, "NVRTC": nvrtc.nvrtcVersion}
    for library, probe in probes.items():
        try:
            probe()
        except RuntimeError:
            raise TargetError(
                f'target "cuda" needs NVIDIA\'s {library} library; {_INSTALL}'
            ) from None
    _, numbers = nvrtc.nvrtcGetSupportedArchs()
    return [f"sm_{number}" for number in numbers]


@functools.cache
def compiler_release() -> Release:
    """NVVM tells its release only at the head of the PTX that it writes."""
    program = nvvm.create_program()
    try:
        nvvm.add_module_to_program(program, _EMPTY_MODULE, len(_EMPTY_MODULE), "empty")
        nvvm.compile_program(program, 0, [])
        ptx = bytearray(nvvm.get_compiled_result_size(program))
        nvvm.get_compiled_result(program, ptx)
    except nvvm.nvvmError as error:
        raise TargetError(f"NVVM does not compile ({error}); {_INSTALL}") from None
    finally:
        nvvm.destroy_program(program)
    found = re.search(rb"release (\d+)\.(\d+)", ptx)
    return (int(found[1]), int(found[2])) if found else nvrtc.nvrtcVersion()[1:]


def linker_release() -> Release:
    architectures()
    return nvjitlink.version()


@functools.cache
def versions() -> str:
    releases = f"NVVM {_text(compiler_release())}, nvJitLink {_text(linker_release())}"
    return f"numba-cuda {importlib.metadata.version('numba-cuda')}, {releases}"


def _text(release: Release) -> str:
    return ".".join(map(str, release))


def check_driver(version: int) -> None:
    """A cubin loads on any driver of its own major version, or of a later one."""
    driver, linker = (version // 1000, version % 1000 // 10), linker_release()
    if driver[0] < linker[0]:
        fallback = '; or, in a new environment, run: pip install ".[cuda12]"'
        raise TargetError(
            f"the NVIDIA driver is for CUDA {_text(driver)}, but the toolkit is {_text(linker)}; "
            f"update the driver{fallback if driver[0] == 12 else ''}"
        )


def check(arch: str) -> None:
    if (linker := linker_release()) < (compiler := compiler_release()):
        package = "nvidia-nvjitlink-cu12" if compiler[0] == 12 else "nvidia-nvjitlink"
        raise TargetError(
            f"nvJitLink {_text(linker)} cannot read the PTX of NVVM {_text(compiler)}; "
            f'run: pip install "{package}>={_text(compiler)},<{compiler[0] + 1}"'
        )
    if arch not in architectures():
        raise TargetError(
            f"the installed CUDA toolkit cannot compile for {arch}; "
            f"install one that can, or use one of {', '.join(architectures())}"
        )


@functools.cache
def numba_cuda() -> ModuleType:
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
    except ImportError as error:  # cuda-core refuses bindings that are older than it.
        cause = re.split(r"\. |\n", str(error))[0]
        raise TargetError(f"numba-cuda does not import ({cause}); {_INSTALL}") from error
    finally:
        if lent:
            del vars(np)["row_stack"]
    return cuda


def link(ptx: str, arch: str, called: Sequence[str] = ()) -> bytes:
    """PTX as a cubin. A driver of an earlier minor version rejects the one and loads the other."""
    linker = nvjitlink.create(1, [f"-arch={arch}"])
    try:
        for source in map(str.encode, (ptx, *called)):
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
