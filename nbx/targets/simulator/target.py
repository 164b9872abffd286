"""The simulator as a target: its memory, its launches, and what it says about a fault."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbx.errors import SimulatorError
from nbx.ir.graph import Type
from nbx.ir.index import ceil_div
from nbx.ir.loops import Buffer, Kernel
from nbx.targets.base import Gpu, Launch, Runner
from nbx.targets.gpu import GpuTarget, launch_fault
from nbx.targets.simulator import engine
from nbx.targets.simulator.codegen import Steps, compile_steps
from nbx.targets.threads import aligned_bytes

_FAULTS = {
    engine.OUT_OF_BOUNDS: "out-of-bounds access to {place}, which has {size}",
    engine.MISALIGNED: "misaligned access to {place}",
    engine.UNWRITTEN: "read of unwritten memory at {place}",
    engine.UNWRITTEN_SHARED: "read of unwritten memory at {place}; a barrier may be missing",
    engine.RACE: "shared-memory race with {rival} on {place}; a barrier is missing",
    engine.DIVERGED: "threads diverged: some of them missed a barrier or a shuffle",
}


class Allocation:
    """Simulated device memory, which knows which of its elements have been written."""

    def __init__(self, nbytes: int) -> None:
        self.bytes = aligned_bytes(nbytes)
        self._filled = False
        self._written: np.ndarray | None = None

    def fill(self, data: np.ndarray) -> None:
        self.bytes[:] = data
        self._filled, self._written = True, None

    def shadow(self, buffer: Buffer) -> np.ndarray:
        if buffer.nbytes != self.bytes.size:
            raise SimulatorError(f"a kernel needs {buffer.nbytes} bytes, and got {self.bytes.size}")
        if self._written is None:
            self._written = np.full(buffer.size, self._filled)
        return self._written

    def contents(self) -> np.ndarray:
        if not (self._filled if self._written is None else self._written.all()):
            raise SimulatorError("a copy to the host reads unwritten memory")
        return self.bytes


@dataclass(frozen=True)
class SimulatorTarget(GpuTarget):
    name = "cuda-sim"

    def code(self, kernel: Kernel, stage: str) -> str:
        return compile_steps(kernel).code.text(stage)

    def load(self, kernel: Kernel) -> Runner:
        launches, steps = self.launches(kernel), compile_steps(kernel)
        return lambda memory: simulate(self.gpu, kernel, steps, launches, memory)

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


def simulate(
    gpu: Gpu, kernel: Kernel, steps: Steps, launches: Sequence[Launch], memory: Sequence[Allocation]
) -> None:
    """Run some launches of a kernel, and raise at the first fault."""
    held = [(m.bytes, m.shadow(b)) for m, b in zip(memory, kernel.parameters, strict=True)]
    held += [(aligned_bytes(b.nbytes), np.zeros(b.size, engine.HISTORY)) for b in kernel.locals]
    rows = zip(held, kernel.parameters + kernel.locals, strict=True)
    buffers = np.array(
        [(x.ctypes.data, b.size, b.dtype.itemsize, s.ctypes.data, b.local) for (x, s), b in rows],
        engine.BUFFER,
    )
    spare, states = aligned_bytes(256), np.zeros(1, engine.STATE)
    state = states[0]
    state["access"], state["spare"] = engine.access.address, spare.ctypes.data
    state["buffers"], state["buffer_count"] = buffers.ctypes.data, len(buffers)
    for launch in launches:
        if fault := launch_fault(gpu, kernel, launch):
            raise SimulatorError(f"kernel {kernel.name}: oversized launch: {fault}")
        threads, pitch = math.prod(launch.block), ceil_div(steps.frame_words, 8) * 8
        frames = aligned_bytes(8 * threads * pitch).view(np.int64).reshape(threads, pitch)
        state["grid_x"], state["grid_y"], state["offset"] = *launch.grid[:2], launch.offset
        engine.run_grid(engine.STEP(steps.code.address), states, frames, gpu.warp, launch.grid[2])
        if state["fault"]:
            raise SimulatorError(_report(kernel, state))


def _report(kernel: Kernel, state: np.void) -> str:
    buffers = [(f"arg{n}", buffer.size) for n, buffer in enumerate(kernel.parameters)]
    buffers += [(f"local{n}", buffer.size) for n, buffer in enumerate(kernel.locals)]
    name, size = buffers[state["fault_buffer"]] if buffers else ("", 0)
    fault = _FAULTS[state["fault"]].format(
        place=f"element {state['fault_element']} of {name}",
        size=size,
        rival=f"thread {state['rival']}" if state["rival"] >= 0 else "several threads",
    )
    block = tuple(int(state[f"block_{axis}"]) for axis in "xyz")
    return f"kernel {kernel.name}, block {block}, thread {state['thread']}: {fault}"
