"""The two things that nbx needs of ROCm: its linker, and the HIP library."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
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


def _bundled() -> list[Path]:
    """The packages in which PyTorch's wheels bring a runtime, which it loads whatever else is."""
    specs = () if os.environ.get("ROCM_PATH") else map(find_spec, ("torch", "_rocm_sdk_core"))
    return [Path(spec.origin).parent for spec in specs if spec and spec.origin]


def loaded_hip_libraries() -> list[str]:
    """Found by their files, since a wheel may give its copy any name."""
    try:
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    except OSError:
        return []
    return list(dict.fromkeys(re.findall(r" (/.*/libamdhip64[^/\s]*)$", maps, re.MULTILINE)))


def hip_library() -> ctypes.CDLL:
    """Memory is shared only within a runtime, so one that is loaded, or will be, comes first."""
    places = loaded_hip_libraries()
    places += [str(root / "lib" / name) for root in _bundled() + _roots() for name in _HIP_NAMES]
    for place in (*places, *_HIP_NAMES):
        try:
            return ctypes.CDLL(place)
        except OSError as error:
            if os.path.isabs(place) and os.path.exists(place):
                raise TargetError(f"{place} does not load: {error}") from None
    raise TargetError(f"libamdhip64 was not found; {_INSTALL}")


@functools.lru_cache(1)
def require_one_runtime(modules: int) -> None:
    """A second one comes with an import, so this looks again only when there are more `modules`."""
    if len(loaded := loaded_hip_libraries()) > 1:
        raise TargetError(
            f"arrays cannot be exchanged with two HIP runtimes loaded, {' and '.join(loaded)}; "
            "import PyTorch before anything else uses the GPU"
        )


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
