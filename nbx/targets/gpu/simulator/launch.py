"""Runs launches on the simulated hardware, and says what went wrong."""

import math
from collections.abc import Sequence

import numpy as np

from nbx.errors import SimulatorError
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div
from nbx.targets.base import Gpu, Launch
from nbx.targets.gpu.simulator import engine, warp
from nbx.targets.gpu.simulator.codegen import Steps
from nbx.targets.gpu.simulator.memory import Allocation
from nbx.targets.gpu.target import launch_fault
from nbx.targets.llvm.host import aligned_bytes

_FAULTS = {
    engine.OUT_OF_BOUNDS: "out-of-bounds access to {place}, which has {size}",
    engine.MISALIGNED: "misaligned access to {place}",
    engine.UNWRITTEN: "read of unwritten memory at {place}",
    engine.UNWRITTEN_SHARED: "read of unwritten memory at {place}; a barrier may be missing",
    engine.RACE: "shared-memory race with {rival} on {place}; a barrier is missing",
    engine.IN_FLIGHT: "a copy to {place} may be under way; a wait or a barrier is missing",
    engine.DIVERGED: "threads diverged: some of them missed a barrier or a shuffle",
}


def simulate(
    gpu: Gpu, kernel: Kernel, steps: Steps, launches: Sequence[Launch], words: Sequence[object]
) -> None:
    """Run some launches of a kernel, and raise at the first fault."""
    count = len(kernel.parameters)
    memory = [x for x in words if isinstance(x, Allocation)]
    arguments = np.array(words[count:], np.uint64)
    held = [(m.bytes, m.shadow(b)) for m, b in zip(memory, kernel.parameters, strict=True)]
    places = [(data.ctypes.data, shadow.ctypes.data) for data, shadow in held]
    run_launches(gpu, kernel, steps, launches, places, arguments)


def run_launches(
    gpu: Gpu,
    kernel: Kernel,
    steps: Steps,
    launches: Sequence[Launch],
    places: Sequence[tuple[int, int]],
    arguments: np.ndarray,
    log: int = 0,
) -> None:
    """`places` has the address of each parameter and of its shadow."""
    shared = [(aligned_bytes(b.nbytes), np.zeros(b.size, engine.HISTORY)) for b in kernel.locals]
    places = [*places, *((data.ctypes.data, shadow.ctypes.data) for data, shadow in shared)]
    rows = zip(places, kernel.parameters + kernel.locals, strict=True)
    buffers = np.array(
        [(base, b.size, b.dtype.itemsize, shadow, b.local) for (base, shadow), b in rows],
        engine.BUFFER,
    )
    spare, states = aligned_bytes(256), np.zeros(1, engine.STATE)
    state, collectives = states[0], warp.addresses(kernel)
    state["collectives"] = collectives.ctypes.data
    state["access"], state["spare"] = engine.access().address, spare.ctypes.data
    state["buffers"], state["buffer_count"] = buffers.ctypes.data, len(buffers)
    state["arguments"], state["log"] = arguments.ctypes.data, log
    # Hardware promises no order. With one vendor's blocks and threads run last to first, a race on
    # global memory gives a wrong answer on one simulator or the other.
    state["backwards"] = gpu.arch.startswith("gfx")
    for launch in launches:
        if fault := launch_fault(gpu, kernel, launch):
            raise SimulatorError(f"kernel {kernel.name}: oversized launch: {fault}")
        threads, pitch = math.prod(launch.block), ceil_div(steps.frame_words, 8) * 8
        frames = aligned_bytes(8 * threads * pitch).view(np.int64).reshape(threads, pitch)
        groups = np.zeros((threads, engine.GROUP_WORDS), np.int64)
        state["groups"], state["threads"], state["pitch"] = groups.ctypes.data, threads, pitch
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
