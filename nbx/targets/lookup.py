"""Targets by name. A GPU's packages are imported only when it is asked for."""

import importlib.util
import numbers
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from nbx.errors import TargetError
from nbx.targets.base import Gpu, Target
from nbx.targets.cpu.target import CpuTarget
from nbx.targets.cuda.capabilities import capabilities
from nbx.targets.gpu import missing_extra

_NAMES = ("cpu", "cuda", "cuda-sim")


def get_target(
    name: str, *, arch: str | None = None, max_grid: Sequence[int] | None = None
) -> Target:
    """The target called `name`: "cpu", "cuda" or "cuda-sim".

    `arch`, such as "sm_90", names the GPU architecture, so that lowering needs no GPU. `max_grid`
    lowers the limit on a launch's blocks along x, y and z; larger grids take several launches.
    """
    if name not in _NAMES:
        raise TargetError(f"unknown target {name!r}; the targets are {', '.join(_NAMES)}")
    if name == "cpu":
        if arch is not None or max_grid is not None:
            raise TargetError("arch and max_grid describe a GPU; leave them out for the CPU")
        return CpuTarget()
    if arch is not None and not re.fullmatch(r"sm_[1-9][0-9]{1,2}", str(arch)):
        raise TargetError(f'{arch!r} is not a CUDA architecture; give one such as "sm_90"')
    if name == "cuda-sim":
        from nbx.targets.simulator.target import SimulatorTarget

        return SimulatorTarget(_limited(capabilities(arch or "sm_90"), max_grid))
    return _cuda(arch, max_grid)


def _cuda(arch: str | None, max_grid: Sequence[int] | None) -> Target:
    if importlib.util.find_spec("numba_cuda") is None:
        raise missing_extra("cuda", "the cuda extra")
    try:
        from nbx.targets.cuda import driver, toolkit
        from nbx.targets.cuda.target import CudaTarget
    except ImportError as error:
        raise missing_extra("cuda", f"the module {error.name}") from error

    gpu = capabilities(arch or driver.device().arch)
    gpu = gpu if arch else replace(gpu, max_grid=driver.device().max_grid)
    toolkit.check(gpu.arch)
    return CudaTarget(_limited(gpu, max_grid))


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
