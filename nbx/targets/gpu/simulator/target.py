"""The simulator as a target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from nbx.ir.expr import BOOL
from nbx.ir.graph import Type
from nbx.ir.loops import Buffer, Kernel
from nbx.ir.plan import Call, HostStep, Plan
from nbx.targets.base import Executable
from nbx.targets.gpu import dlpack
from nbx.targets.gpu.simulator.codegen import compile_steps
from nbx.targets.gpu.simulator.launch import simulate
from nbx.targets.gpu.simulator.memory import Allocation
from nbx.targets.gpu.target import GpuTarget

Runner = Callable[[Sequence[Allocation | int]], None]
"""Runs a whole kernel, given memory for each of its parameters and then each argument."""


@dataclass(frozen=True, repr=False)
class SimulatorTarget(GpuTarget[Allocation]):
    """Its memory is the host's. Each buffer has an allocation of its own, so none hides a fault."""

    name: str = "cuda-sim"

    dlpack_type = dlpack.CPU

    def summary(self) -> str:
        return f"{self.gpu.arch}, simulated on the CPU"

    def code(self, kernel: Kernel, stage: str) -> str:
        return compile_steps(kernel).code.text(stage)

    def load(self, kernel: Kernel) -> Runner:
        launches, steps = self.launches(kernel), compile_steps(kernel)
        return lambda words: simulate(self.gpu, kernel, steps, launches, words)

    def prepare(self, plan: Plan) -> Executable:
        runners = {kernel: self.load(kernel) for kernel in plan.kernels}

        def run(inputs: Sequence[Allocation]) -> list[Allocation]:
            memory = dict(zip(plan.inputs, inputs, strict=True))
            memory |= {buffer: self.allocate(buffer) for buffer in plan.outputs}
            self._follow(plan, runners, memory)
            return [memory[buffer] for buffer in plan.outputs]

        return run

    def _follow(
        self, plan: Plan, runners: dict[Kernel, Runner], memory: dict[Buffer, Allocation]
    ) -> None:
        """Takes the plan's steps. Memory is allocated when first used, and freed when finished."""
        before = 0
        for at in plan.follow(lambda flag: bool(self.download(memory[flag], Type((), BOOL)))):
            for buffer in set().union(*plan.finished[before:at]) & memory.keys():
                del memory[buffer]
            step, before = plan.steps[at], at
            memory.update({x: self.allocate(x) for x in step.buffers if x not in memory})
            if isinstance(step, Call):
                runners[step.kernel]([*(memory[x] for x in step.buffers), *step.arguments])
            elif isinstance(step, HostStep):
                step.take(
                    lambda buffer, type_: self.download(memory[buffer], type_),
                    lambda buffer, array: memory[buffer].fill(array),
                )

    def allocate(self, buffer: Buffer) -> Allocation:
        return Allocation(buffer.nbytes)

    def locate(self, memory: Allocation) -> tuple[int, object]:
        return memory.bytes.ctypes.data, memory.contents()

    def memory_at(self, address: int, nbytes: int, *owners: object) -> Allocation:
        if not nbytes:
            return Allocation(0)
        interface = {"shape": (nbytes,), "typestr": "u1", "data": (address, False), "version": 3}
        holder = SimpleNamespace(__array_interface__=interface, owners=owners)
        return Allocation.over(np.asarray(holder))

    def upload(self, array: np.ndarray) -> Allocation:
        memory = Allocation(array.nbytes)
        memory.fill(array)
        return memory

    def download(self, memory: Allocation, type_: Type) -> np.ndarray:
        return np.ndarray(type_.shape, type_.dtype, memory.contents().copy())
