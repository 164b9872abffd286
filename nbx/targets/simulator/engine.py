"""The simulated hardware, compiled by Numba: a scheduler of threads, and checked memory."""

import ctypes
from typing import Any

import numba
import numpy as np
from numba import carray, types
from numba.extending import intrinsic

# The words at the start of a thread's frame.
RESUME, SENT, XOR, RECEIVED, FRAME_HEADER = range(5)
# A step returns DONE, or the number of its stop, which is odd for a shuffle.
DONE, SHUFFLE, BARRIER = 0, 1, 2

OUT_OF_BOUNDS, MISALIGNED, UNWRITTEN, UNWRITTEN_SHARED, RACE, DIVERGED = range(1, 7)
_SEVERAL = -1


def _record(names: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in names.split()], align=True)


STATE = _record(
    "thread block_x block_y block_z grid_x grid_y offset access buffers buffer_count spare "
    "arguments epoch block_epoch fault fault_buffer fault_element rival"
)
BUFFER = _record("base size itemsize shadow shared")
"""A global buffer's shadow is a byte for each element, set once it is written."""

HISTORY = _record("write_epoch writer read_epoch reader")
"""A shared buffer's shadow. An epoch ends at each barrier."""

STEP = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


def word_of(field: str) -> int:
    return (STATE.names or ()).index(field)


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), emit


@numba.njit(forceinline=True)
def _shared_fault(state: Any, past: Any, writing: int) -> int:
    thread, epoch = state.thread, state.epoch
    if past.write_epoch == epoch and past.writer != thread:
        state.rival = past.writer
        return RACE
    shares_reads = past.read_epoch == epoch and past.reader != thread
    if not writing:
        past.read_epoch, past.reader = epoch, _SEVERAL if shares_reads else thread
        return UNWRITTEN_SHARED if past.write_epoch < state.block_epoch else 0
    past.write_epoch, past.writer = epoch, thread
    state.rival = past.reader
    return RACE if shares_reads else 0


@numba.njit(forceinline=True)
def _fault(state: Any, buffer: Any, first: int, count: int, writing: int) -> int:
    if first < 0 or first > buffer.size - count:
        return OUT_OF_BOUNDS
    if (buffer.base + first * buffer.itemsize) & (count * buffer.itemsize - 1):
        return MISALIGNED
    written = carray(_pointer(buffer.shadow), buffer.size, np.uint8)
    history = carray(_pointer(buffer.shadow), buffer.size, HISTORY)
    fault = 0
    for element in range(first, first + count):
        if buffer.shared:
            fault = max(fault, _shared_fault(state, history[element], writing))
        elif writing:
            written[element] = 1
        elif not written[element]:
            fault = UNWRITTEN
    return fault


@numba.cfunc(types.int64(types.voidptr, *[types.int64] * 4))
def access(pointer: Any, number: int, first: int, count: int, writing: int) -> int:
    """The address of some elements. After a fault it is that of spare memory."""
    state = carray(pointer, 1, STATE)[0]
    buffer = carray(_pointer(state.buffers), state.buffer_count, BUFFER)[number]
    if not state.fault:
        state.fault = _fault(state, buffer, first, count, writing)
        state.fault_buffer, state.fault_element = number, first
    return state.spare if state.fault else buffer.base + first * buffer.itemsize


@numba.njit
def _run_warp(step: Any, states: Any, frames: Any, first: int, last: int) -> int:
    """Runs some threads to a barrier or to their end, which they must all reach together."""
    state = states[0]
    while True:
        stop = DONE
        for thread in range(first, last):
            state.thread = thread
            reached = step(states.ctypes.data, frames.ctypes.data + thread * frames.strides[0])
            if not state.fault and thread > first and reached != stop:
                state.fault = DIVERGED
            if state.fault:
                return DONE
            stop = reached
        if stop % 2 != SHUFFLE:
            return stop
        for thread in range(first, last):
            partner = thread ^ frames[thread, XOR]
            if not first <= partner < last:
                state.fault = DIVERGED
                return DONE
            frames[thread, RECEIVED] = frames[partner, SENT]


@numba.njit
def _run_block(step: Any, states: Any, frames: Any, warp: int) -> None:
    state, threads = states[0], len(frames)
    state.block_epoch = state.epoch + 1
    frames[:, RESUME] = 0
    stop = BARRIER
    while stop != DONE:
        state.epoch += 1
        for first in range(0, threads, warp):
            reached = _run_warp(step, states, frames, first, min(first + warp, threads))
            if not state.fault and first and reached != stop:
                state.fault = DIVERGED
            if state.fault:
                return
            stop = reached


@numba.njit(nogil=True)
def run_grid(step: Any, states: Any, frames: Any, warp: int, grid_z: int) -> None:
    """Runs every block of a launch, or up to the first fault."""
    state = states[0]
    for z in range(grid_z):
        for y in range(state.grid_y):
            for x in range(state.grid_x):
                state.block_x, state.block_y, state.block_z = x, y, z
                _run_block(step, states, frames, warp)
                if state.fault:
                    return
