"""The simulator as a target."""

from dataclasses import dataclass

import numpy as np

from nbx.ir.graph import Type
from nbx.ir.loops import Buffer, Kernel
from nbx.targets.gpu import GpuTarget, Runner
from nbx.targets.simulator.codegen import compile_steps
from nbx.targets.simulator.launch import simulate
from nbx.targets.simulator.memory import Allocation


@dataclass(frozen=True)
class SimulatorTarget(GpuTarget):
    name = "cuda-sim"

    def code(self, kernel: Kernel, stage: str) -> str:
        return compile_steps(kernel).code.text(stage)

    def load(self, kernel: Kernel) -> Runner:
        launches, steps = self.launches(kernel), compile_steps(kernel)
        return lambda words: simulate(self.gpu, kernel, steps, launches, words)

    def allocate(self, buffer: Buffer) -> Allocation:
        return Allocation(buffer.nbytes)

    def free(self, memory: Allocation) -> None:
        """Dropping the last reference frees an allocation."""

    def upload(self, array: np.ndarray) -> Allocation:
        memory = Allocation(array.nbytes)
        memory.fill(array.reshape(-1).view(np.uint8))
        return memory

    def download(self, memory: Allocation, type_: Type) -> np.ndarray:
        return np.ndarray(type_.shape, type_.dtype, memory.contents())
