"""What all GPU targets share: following a plan, and fitting each launch within the limits."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nbx.errors import TargetError
from nbx.ir.expr import BOOL
from nbx.ir.graph import Type
from nbx.ir.index import ceil_div
from nbx.ir.loops import Buffer, Kernel
from nbx.ir.plan import Call, Plan
from nbx.targets.base import Dim3, Executable, Gpu, Launch, Memory, Target

SHARED_ALIGNMENT = 16
"""Of each shared buffer: the widest load that a thread can make."""

Runner = Callable[[Sequence[Memory | int]], None]
"""Runs a whole kernel, given memory for each of its parameters and then each argument."""


@dataclass(frozen=True)
class GpuTarget(Target):
    gpu: Gpu

    @property
    def machine(self) -> Gpu:
        return self.gpu

    @abstractmethod
    def load(self, kernel: Kernel) -> Runner: ...

    @abstractmethod
    def allocate(self, buffer: Buffer) -> Memory: ...

    def prepare(self, plan: Plan) -> Executable:
        runners = {kernel: self.load(kernel) for kernel in plan.kernels}

        def run(inputs: Sequence[Memory]) -> list[Memory]:
            memory = dict(zip(plan.inputs, inputs, strict=True))
            try:
                self._follow(plan, runners, memory)
                for buffer in plan.outputs:
                    if buffer not in memory:
                        memory[buffer] = self.allocate(buffer)
                return [memory.pop(buffer) for buffer in plan.outputs]
            finally:
                for buffer in memory.keys() - set(plan.inputs):
                    self.free(memory[buffer])

        return run

    def _follow(
        self, plan: Plan, runners: dict[Kernel, Runner], memory: dict[Buffer, Memory]
    ) -> None:
        """Takes the plan's steps. Memory is allocated when first used, and freed when finished."""
        at = 0
        while at < len(plan.steps):
            step, following = plan.steps[at], at + 1
            if isinstance(step, Call):
                for buffer in step.buffers:
                    if buffer not in memory:
                        memory[buffer] = self.allocate(buffer)
                runners[step.kernel]([*(memory[x] for x in step.buffers), *step.arguments])
            elif not step.unless or not self.download(memory[step.unless], Type((), BOOL)):
                following = at + step.by
            for finished in plan.finished[at:following]:
                for buffer in finished & memory.keys():
                    self.free(memory.pop(buffer))
            at = following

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
