"""The two things that nbx needs of ROCm: its linker, and the HIP library."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from nbx.errors import TargetError

_HIP_NAMES = ("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so")
_OLDEST_LLD = 15
_INSTALL = "install ROCm 6 or later, or set ROCM_PATH to its folder"


def _version(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)]


def _newest_first(folder: str, pattern: str) -> list[Path]:
    return sorted(Path(folder).glob(pattern), key=_version, reverse=True)


def _roots() -> list[Path]:
    if chosen := os.environ.get("ROCM_PATH"):
        return [Path(chosen)]
    return [Path(sys.prefix), Path("/opt/rocm"), *_newest_first("/opt", "rocm-*")]


def hip_library() -> ctypes.CDLL:
    """One that PyTorch or CuPy has loaded comes first: memory is shared only within a runtime."""
    places = [(name, os.RTLD_NOLOAD) for name in _HIP_NAMES] if sys.platform == "linux" else []
    places += [(str(root / "lib" / name), 0) for root in _roots() for name in _HIP_NAMES]
    places += [(name, 0) for name in _HIP_NAMES]
    for place, mode in places:
        try:
            return ctypes.CDLL(place, mode)
        except OSError as error:
            if os.path.isabs(place) and os.path.exists(place):
                raise TargetError(f"{place} does not load: {error}") from None
    raise TargetError(f"libamdhip64 was not found; {_INSTALL}")


@functools.cache
def linker() -> str:
    folders = [root / inner for root in _roots() for inner in ("llvm/bin", "lib/llvm/bin", "bin")]
    versioned = _newest_first("/usr/lib", "llvm-*")
    folders += [path / "bin" for path in versioned if _version(path) >= [_OLDEST_LLD]]
    found = shutil.which("ld.lld", path=os.pathsep.join([*map(str, folders), *os.get_exec_path()]))
    if found is None:
        raise TargetError(
            f'target "rocm" needs the linker ld.lld; {_INSTALL}, '
            f"or install LLD {_OLDEST_LLD} or later"
        )
    return found


def link(unlinked: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "kernel.o"), Path(folder, "kernel.hsaco")
        source.write_bytes(unlinked)
        command = [linker(), "-shared", "--no-undefined", str(source), "-o", str(result)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise TargetError(
                f"{command[0]} failed: {done.stderr.strip()}. It must be LLD {_OLDEST_LLD} or later"
            )
        return result.read_bytes()
