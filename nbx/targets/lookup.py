"""Targets by name. A GPU's packages are imported only when it is asked for."""

import importlib.util
import numbers
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from nbx.errors import TargetError
from nbx.targets.base import Gpu, Target
from nbx.targets.cpu.target import CpuTarget

if TYPE_CHECKING:
    from nbx.targets.gpu.runtime.target import DriverTarget

NAMES = ("cpu", "cuda", "cuda-sim", "rocm", "rocm-sim")
SIMULATED = {"cuda-sim": "sm_90", "rocm-sim": "gfx90a"}
"""The architecture of each simulator, unless another is asked for."""

_SIMULATED_DEVICES = 2


def get_target(
    name: str, *, arch: str | None = None, max_grid: Sequence[int] | None = None
) -> Target:
    """The target called `name`: "cpu", "cuda", "rocm", "cuda-sim" or "rocm-sim".

    A GPU's name may end in the number of a device, as in "cuda:1". `arch`, such as "sm_90" or
    "gfx942", names the GPU architecture, so that lowering needs no GPU. `max_grid` lowers the limit
    on a launch's blocks along x, y and z; larger grids take several launches.
    """
    kind, index = _parse(name)
    if kind == "cpu":
        if arch is not None or max_grid is not None or index:
            raise TargetError("arch, max_grid and an index describe a GPU; the CPU takes none")
        return CpuTarget()
    if kind in SIMULATED:
        from nbx.targets.gpu.simulator.target import SimulatorTarget

        if index >= _SIMULATED_DEVICES:
            raise TargetError(f"there is no {name}; a simulator has {_SIMULATED_DEVICES} devices")
        gpu = _capabilities(kind, SIMULATED[kind] if arch is None else arch)
        return SimulatorTarget(_limited(gpu, max_grid), index, kind)
    vendor = _vendor(kind)
    if arch is None:
        device = vendor.numbered(index).description
        gpu = _capabilities(kind, device.arch)
        x, y, z = map(min, gpu.max_grid, device.max_grid)
        gpu = replace(gpu, max_grid=(x, y, z))
    else:
        gpu = _capabilities(kind, arch)
    target = vendor(_limited(gpu, max_grid), index)
    target.check_tools()
    return target


def devices(backend: str | None = None) -> list[Target]:
    """The devices that can be used here: GPUs first, then the CPU, and then simulated GPUs.

    With `backend`, such as "cuda", only those; if there are none, the error says why.
    """
    if backend is None:
        found: list[Target] = []
        for name in ("cuda", "rocm", "cpu", *SIMULATED):
            with suppress(TargetError):
                found += devices(name)
        return found
    kind, _ = _parse(backend)
    if kind == "cpu" or kind != backend:
        return [get_target(backend)]
    count = _SIMULATED_DEVICES if kind in SIMULATED else len(_vendor(kind).present())
    return [get_target(f"{kind}:{index}") for index in range(count)]


def _parse(name: str) -> tuple[str, int]:
    found = re.fullmatch(r"([a-z-]+)(?::([0-9]{1,9}))?", name) if isinstance(name, str) else None
    if not found or found[1] not in NAMES:
        raise TargetError(
            f'unknown target {name!r}; the targets are {", ".join(NAMES)}, or one like "cuda:1"'
        )
    return found[1], int(found[2] or 0)


def _capabilities(kind: str, arch: str) -> Gpu:
    if kind.startswith("rocm"):
        from nbx.targets.gpu.rocm import capabilities as amd

        return amd.capabilities(arch)
    from nbx.targets.gpu.cuda import capabilities as nvidia

    return nvidia.capabilities(arch)


def _vendor(kind: str) -> type["DriverTarget"]:
    if kind == "rocm":
        from nbx.targets.gpu.rocm.target import RocmTarget

        return RocmTarget
    install = 'in the nbx folder, run: pip install ".[cuda]"'
    if importlib.util.find_spec("numba_cuda") is None:
        raise TargetError(f'target "cuda" needs the cuda extra; {install}')
    try:
        from nbx.targets.gpu.cuda.target import CudaTarget
    except ImportError as error:
        raise TargetError(f'target "cuda" needs the module {error.name}; {install}') from error
    return CudaTarget


def _limited(gpu: Gpu, max_grid: Sequence[int] | None) -> Gpu:
    match max_grid:
        case None:
            return gpu
        case [x, y, z] if all(
            isinstance(size, numbers.Integral) and 1 <= size <= most
            for size, most in zip((x, y, z), gpu.max_grid, strict=True)
        ):
            return replace(gpu, max_grid=(int(x), int(y), int(z)))
    raise TargetError(f"max_grid is {max_grid!r}; give three sizes from 1 up to {gpu.max_grid}")


def resolve(target: str | Target | None) -> Target:
    if isinstance(target, Target):
        return target
    return get_target((os.environ.get("NBX_TARGET") or "cpu") if target is None else target)


def accepts(target: str | Target, device: Target) -> bool:
    """Whether work for `target` can use arrays on `device`. "cuda" alone names no one device."""
    return target == device.name or str(resolve(target)) == str(device)
