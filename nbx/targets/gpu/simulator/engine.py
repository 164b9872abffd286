"""The simulated hardware, compiled by Numba: a scheduler of threads, and checked memory."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, Protocol

import numba
import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.extending import intrinsic

from nbx.internals.typing import Args

# The words at the start of a thread's frame.
RESUME, XOR, SENT, RECEIVED, FRAME_HEADER = 0, 1, 2, 30, 34
# A step returns DONE, or the number of its stop, which is odd for a shuffle.
DONE, SHUFFLE, BARRIER = 0, 1, 2
# The kinds of access. The last is the write of an asynchronous copy.
READING, WRITING, COPYING = range(3)
# How many groups of copies a thread has closed, has waited for, and had waited for at a barrier.
COMMITTED, WAITED, SETTLED, GROUP_WORDS = range(4)

OUT_OF_BOUNDS, MISALIGNED, UNWRITTEN, UNWRITTEN_SHARED, RACE, IN_FLIGHT, DIVERGED = range(1, 8)
_SEVERAL = -1


def _record(names: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in names.split()], align=True)


STATE = _record(
    "thread block_x block_y block_z grid_x grid_y offset access buffers buffer_count spare "
    "arguments groups threads pitch collectives log backwards "
    "epoch block_epoch fault fault_buffer fault_element rival"
)
BUFFER = _record("base size itemsize shadow shared")
"""A global buffer's shadow is a byte for each element, set once it is written. It is optional."""

HISTORY = _record("write_epoch writer read_epoch reader group")
"""A shared buffer's shadow. An epoch ends at each barrier. A copy's `group` counts from 1."""

STEP = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


def word_of(field: str) -> int:
    return (STATE.names or ()).index(field)


@intrinsic
def pointer_to(typing_context: object, address: object) -> tuple[object, object]:
    def emit(context: Any, builder: ir.IRBuilder, signature: object, args: Args) -> object:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), emit


@numba.njit(forceinline=True)
def _shared_fault(state: np.record, past: np.record, kind: int) -> int:
    thread, epoch = state.thread, state.epoch
    groups = carray(pointer_to(state.groups), (state.threads, GROUP_WORDS), np.int64)
    seen = groups[past.writer, WAITED if past.writer == thread else SETTLED]
    if past.write_epoch >= state.block_epoch and past.group > seen:
        return IN_FLIGHT
    if past.write_epoch == epoch and past.writer != thread:
        state.rival = past.writer
        return RACE
    shares_reads = past.read_epoch == epoch and past.reader != thread
    if kind == READING:
        past.read_epoch, past.reader = epoch, _SEVERAL if shares_reads else thread
        return UNWRITTEN_SHARED if past.write_epoch < state.block_epoch else 0
    past.write_epoch, past.writer = epoch, thread
    past.group = groups[thread, COMMITTED] + 1 if kind == COPYING else 0
    state.rival = past.reader
    return RACE if shares_reads else 0


@numba.njit(forceinline=True)
def _fault(state: np.record, buffer: Any, first: int, count: int, kind: int) -> int:
    if first < 0 or first > buffer.size - count:
        return OUT_OF_BOUNDS
    if (buffer.base + first * buffer.itemsize) & (count * buffer.itemsize - 1):
        return MISALIGNED
    if not buffer.shadow:
        return 0
    written = carray(pointer_to(buffer.shadow), buffer.size, np.uint8)
    history = carray(pointer_to(buffer.shadow), buffer.size, HISTORY)
    fault = 0
    for element in range(first, first + count):
        if buffer.shared:
            fault = max(fault, _shared_fault(state, history[element], kind))
        elif kind == WRITING:
            written[element] = 1
        elif not written[element]:
            fault = UNWRITTEN
    return fault


def _access(pointer: int, number: int, first: int, count: int, kind: int) -> int:
    """The address of some elements. After a fault it is that of spare memory."""
    state = carray(pointer, 1, STATE)[0]
    buffer = carray(pointer_to(state.buffers), state.buffer_count, BUFFER)[number]
    if not state.fault:
        state.fault = _fault(state, buffer, first, count, kind)
        state.fault_buffer, state.fault_element = number, first
    return state.spare if state.fault else buffer.base + first * buffer.itemsize


class CFunction(Protocol):
    address: int


@functools.cache
def access() -> CFunction:
    """As a C function. It takes seconds to compile, so that waits until a kernel is run."""
    return numba.cfunc(types.int64(types.voidptr, *[types.int64] * 4))(_access)


@numba.njit
def _whose(state: np.record, turn: int, count: int) -> int:
    return count - 1 - turn if state.backwards else turn


@numba.njit
def _run_warp(step: Callable, states: np.ndarray, frames: np.ndarray, first: int, last: int) -> int:
    """Runs some threads to a barrier or to their end, which they must all reach together."""
    state = states[0]
    while True:
        stop = DONE
        for turn in range(last - first):
            state.thread = thread = first + _whose(state, turn, last - first)
            reached = step(states.ctypes.data, frames.ctypes.data + thread * frames.strides[0])
            if not state.fault and turn and reached != stop:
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
def _run_block(step: Callable, states: np.ndarray, frames: np.ndarray, warp: int) -> None:
    state, threads = states[0], len(frames)
    state.block_epoch = state.epoch + 1
    groups = carray(pointer_to(state.groups), (threads, GROUP_WORDS), np.int64)
    for thread in range(threads):
        frames[thread, RESUME] = groups[thread, COMMITTED] = groups[thread, WAITED] = 0
    stop, warps = BARRIER, (threads + warp - 1) // warp
    while stop != DONE:
        state.epoch += 1
        for thread in range(threads):
            groups[thread, SETTLED] = groups[thread, WAITED]
        for turn in range(warps):
            first = warp * _whose(state, turn, warps)
            reached = _run_warp(step, states, frames, first, min(first + warp, threads))
            if not state.fault and turn and reached != stop:
                state.fault = DIVERGED
            if state.fault:
                return
            stop = reached


@numba.njit(nogil=True)
def run_grid(
    step: Callable, states: np.ndarray, frames: np.ndarray, warp: int, grid_z: int
) -> None:
    """Runs every block of a launch, or up to the first fault."""
    state = states[0]
    for z in range(grid_z):
        for y in range(state.grid_y):
            for x in range(state.grid_x):
                state.block_x = _whose(state, x, state.grid_x)
                state.block_y = _whose(state, y, state.grid_y)
                state.block_z = _whose(state, z, grid_z)
                _run_block(step, states, frames, warp)
                if state.fault:
                    return
