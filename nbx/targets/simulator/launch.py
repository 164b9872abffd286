"""Runs launches on the simulated hardware, and says what went wrong."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbx.errors import SimulatorError
from nbx.ir.index import ceil_div
from nbx.ir.loops import Kernel
from nbx.targets.base import Gpu, Launch
from nbx.targets.gpu import launch_fault
from nbx.targets.host import aligned_bytes
from nbx.targets.simulator import engine
from nbx.targets.simulator.codegen import Steps

_FAULTS = {
    engine.OUT_OF_BOUNDS: "out-of-bounds access to {place}, which has {size}",
    engine.MISALIGNED: "misaligned access to {place}",
    engine.UNWRITTEN: "read of unwritten memory at {place}",
    engine.UNWRITTEN_SHARED: "read of unwritten memory at {place}; a barrier may be missing",
    engine.RACE: "shared-memory race with {rival} on {place}; a barrier is missing",
    engine.DIVERGED: "threads diverged: some of them missed a barrier or a shuffle",
}


def simulate(
    gpu: Gpu, kernel: Kernel, steps: Steps, launches: Sequence[Launch], words: Sequence[Any]
) -> None:
    """Run some launches of a kernel, and raise at the first fault."""
    count = len(kernel.parameters)
    memory, arguments = words[:count], np.array(words[count:], np.uint64)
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
    state["arguments"] = arguments.ctypes.data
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
