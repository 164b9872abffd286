"""What all GPU targets share: the launch planner, and the check of a launch against the limits."""

import math
from dataclasses import dataclass

from nbx.errors import TargetError
from nbx.ir.index import ceil_div
from nbx.ir.loops import Kernel
from nbx.targets.base import Dim3, Gpu, Launch, Target

SHARED_ALIGNMENT = 16
"""Of each shared buffer: the widest load that a thread can make."""


@dataclass(frozen=True)
class GpuTarget(Target):
    gpu: Gpu

    @property
    def machine(self) -> Gpu:
        return self.gpu

    def launches(self, kernel: Kernel) -> list[Launch]:
        """Covers the kernel's blocks exactly, each time with the largest grid that fits."""
        planned, offset = [], 0
        while offset < kernel.tasks:
            grid = _largest_grid(kernel.tasks - offset, self.gpu.max_grid)
            planned.append(Launch(kernel.name, grid, (kernel.threads, 1, 1), offset))
            offset += math.prod(grid)
        # No later launch is larger than the first.
        if fault := launch_fault(self.gpu, kernel, planned[0]):
            raise TargetError(f"kernel {kernel.name} cannot run on {self.gpu.arch}: {fault}")
        return planned


def _largest_grid(blocks: int, limits: Dim3) -> Dim3:
    x = min(blocks, limits[0])
    y = min(blocks // x, limits[1])
    return x, y, min(blocks // (x * y), limits[2])


def launch_fault(gpu: Gpu, kernel: Kernel, launch: Launch) -> str | None:
    """Why the hardware would refuse a launch, if it would."""
    if not all(1 <= size <= limit for size, limit in zip(launch.grid, gpu.max_grid, strict=True)):
        return f"a grid of {launch.grid} is outside the limit of {gpu.max_grid}"
    if (threads := math.prod(launch.block)) > gpu.max_threads:
        return f"a block of {threads} threads is over the limit of {gpu.max_threads}"
    shared = SHARED_ALIGNMENT * sum(ceil_div(b.nbytes, SHARED_ALIGNMENT) for b in kernel.locals)
    if shared > gpu.shared_bytes:
        return f"{shared} bytes of shared memory are over the limit of {gpu.shared_bytes}"
    return None


def missing_extra(target: str, what: str) -> TargetError:
    return TargetError(
        f'target "{target}" needs {what}; in the nbx folder, run: pip install ".[{target}]"'
    )
