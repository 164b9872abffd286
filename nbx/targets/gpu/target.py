"""What all GPU targets share: memory that stays on a device, and launches within the limits."""

import math
import operator
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import field
from typing import ClassVar

from nbx.errors import TargetError
from nbx.internals.lazy import dataclass
from nbx.ir.loops import Buffer, Kernel
from nbx.ir.rounding import round_up
from nbx.targets.base import Dim3, Gpu, Kept, Launch, Memory, Target
from nbx.targets.gpu.instructions import WIDEST


@dataclass(frozen=True, repr=False)
class GpuTarget(Target[Memory]):
    """`index` is the device's number among those of its kind."""

    gpu: Gpu = field(hash=False)  # Each call hashes the target of each device array.
    index: int = 0

    dlpack_type: ClassVar[int]
    """DLPack's number for the kind of memory that it has."""

    def __str__(self) -> str:
        return f"{self.name}:{self.index}"

    def __repr__(self) -> str:
        return f"<target {self}, {self.gpu.arch}>"

    @property
    def machine(self) -> Gpu:
        return self.gpu

    @abstractmethod
    def allocate(self, buffer: Buffer) -> Memory: ...

    @abstractmethod
    def locate(self, memory: Memory) -> tuple[int, object]:
        """Its address, and an owner: an object that keeps the bytes for as long as it lives."""

    @abstractmethod
    def memory_at(self, address: int, nbytes: int, *owners: object) -> Memory:
        """A handle on bytes that already exist. Freeing it leaves them to their owners."""

    def hardware(self) -> str | None:
        """Names the device, its driver and the toolkit, if a real GPU here can run the code."""
        return None

    def share(self, owner: object, stream: int | None) -> None:
        """Get memory ready for another library, whose `stream` must wait for what is queued."""

    def kept_for(self, user: object) -> Kept:
        """A place for memory that is worth keeping while `user` lives, unless room runs out."""
        return {}

    def free_unused_memory(self) -> None:
        """Give back to the driver what the pool keeps for later arrays."""

    def launches(self, kernel: Kernel) -> list[Launch]:
        """Covers the kernel's blocks exactly, each time with the largest grid that fits."""
        widest, *others = self.gpu.max_grid
        limits = (min(widest, self.gpu.max_grid_threads // kernel.threads), *others)
        planned, offset = [], 0
        while offset < kernel.tasks:
            grid = _largest_grid(kernel.tasks - offset, limits)
            planned.append(Launch(kernel.name, grid, (kernel.threads, 1, 1), offset))
            offset += math.prod(grid)
        # No later launch is larger than the first.
        if fault := launch_fault(self.gpu, kernel, planned[0]):
            raise TargetError(f"kernel {kernel.name} cannot run on {self.gpu.arch}: {fault}")
        return planned


def _largest_grid(blocks: int, limits: Sequence[int]) -> Dim3:
    x = min(blocks, limits[0])
    y = min(blocks // x, limits[1])
    return x, y, min(blocks // (x * y), limits[2])


def shared_bytes(buffers: Sequence[Buffer]) -> int:
    return sum(round_up(buffer.nbytes, WIDEST) for buffer in buffers)


def launch_fault(gpu: Gpu, kernel: Kernel, launch: Launch) -> str | None:
    """Why the hardware would refuse a launch, if it would."""
    if not all(1 <= size <= limit for size, limit in zip(launch.grid, gpu.max_grid, strict=True)):
        return f"a grid of {launch.grid} is outside the limit of {gpu.max_grid}"
    if (threads := math.prod(launch.block)) > gpu.max_threads:
        return f"a block of {threads} threads is over the limit of {gpu.max_threads}"
    if (threads := max(map(operator.mul, launch.grid, launch.block))) > gpu.max_grid_threads:
        return f"{threads} threads along one axis are over the limit of {gpu.max_grid_threads}"
    if (private := sum(buffer.nbytes for buffer in kernel.privates)) > gpu.private_bytes:
        return f"{private} bytes for each thread are over the limit of {gpu.private_bytes}"
    if (shared := shared_bytes(kernel.locals)) > gpu.shared_bytes:
        return f"{shared} bytes of shared memory are over the limit of {gpu.shared_bytes}"
    return None
