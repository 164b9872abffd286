"""Counts how well a kernel uses memory: the sectors and the banks that each warp's request meets.

A request is one access in the code, made by the lanes of one warp in the same turn of every loop.
"""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import carray, types

from nbx.errors import SimulatorError
from nbx.ir import loops
from nbx.ir.index import Var
from nbx.ir.loops import Buffer, Kernel
from nbx.targets.base import Gpu, Launch
from nbx.targets.gpu.instructions import BANK_ROW, SECTOR
from nbx.targets.gpu.simulator.codegen import Emitter
from nbx.targets.gpu.simulator.engine import pointer_to
from nbx.targets.gpu.simulator.launch import run_launches
from nbx.targets.llvm.expressions import I64

_BANK_BYTES = 4
_BANKS = BANK_ROW // _BANK_BYTES
_ENOUGH, _MOST_ACCESSES = 1 << 18, 1 << 21
_FIELDS = 5
_RECORD = ir.FunctionType(ir.VoidType(), [I64] * (1 + _FIELDS)).as_pointer()
_MIXER = 0x1E3779B97F4A7C15


@dataclass(frozen=True)
class Traffic:
    """What one block does, or the first part of it if that is very long.

    Its requests to global memory touch `sectors`, and would touch `least_sectors` if the bytes of
    each were adjacent. With a cache, it needs each of `distinct_sectors` once, for `used_bytes`.
    Its requests to shared memory take `passes`, of which `conflicts` are due to bank conflicts.
    """

    sectors: int
    least_sectors: int
    distinct_sectors: int
    used_bytes: int
    passes: int
    conflicts: int

    @property
    def coalescing(self) -> float:
        return self.least_sectors / self.sectors

    @property
    def sector_use(self) -> float:
        return self.used_bytes / (self.distinct_sectors * SECTOR)


def count_traffic(gpu: Gpu, kernel: Kernel, block: int = 0) -> Traffic:
    """Runs one block on zeros. Memory that it does not touch costs nothing, so any size will do."""
    memory = [np.frombuffer(mmap.mmap(-1, b.nbytes), np.uint8) for b in kernel.parameters]
    log = np.zeros((1 + _MOST_ACCESSES, _FIELDS), np.int64)
    run_launches(
        gpu,
        kernel,
        _LoggingEmitter(kernel).compile(),
        [Launch(kernel.name, (1, 1, 1), (kernel.threads, 1, 1), block)],
        [(data.ctypes.data, 0) for data in memory],
        np.zeros(len(kernel.arguments), np.uint64),
        log.ctypes.data,
    )
    accesses = log[1 : 1 + log[0, 0]]
    # Warps take turns, so the log can be cut between turns and leave every request whole.
    (ends,) = np.nonzero(np.diff(accesses[_ENOUGH:, 1] // gpu.warp))
    if ends.size:
        accesses = accesses[: _ENOUGH + ends[0] + 1]
    elif log[0, 0] > _MOST_ACCESSES:
        raise SimulatorError(f"a warp of kernel {kernel.name} makes too many accesses to count")
    is_shared = accesses[:, 2] >= len(kernel.parameters)
    return Traffic(*_sectors(gpu, *accesses[~is_shared].T), *_passes(*accesses[is_shared].T))


def _sectors(gpu: Gpu, *columns: np.ndarray) -> tuple[int, int, int, int]:
    """An access is aligned to its size, so it lies in one sector."""
    moment, thread, buffer, start, size = columns
    request, sector = _numbered(moment, thread // gpu.warp), start // SECTOR
    distinct = _firsts(request, start)
    least = np.ceil(np.bincount(request[distinct], size[distinct]) / SECTOR).sum()
    place, masks = _numbered(buffer, sector), ((1 << size) - 1) << start % SECTOR
    used = np.zeros(place.max(initial=-1) + 1, np.int64)
    np.bitwise_or.at(used, place, masks)
    return len(_firsts(request, sector)), int(least), len(used), int(np.bitwise_count(used).sum())


def _passes(*columns: np.ndarray) -> tuple[int, int]:
    """Lanes go in phases that move a word for each bank. Lanes that want one word share it."""
    moment, thread, _, start, size = columns
    width = np.maximum(size, _BANK_BYTES)
    phase, word = _numbered(moment, thread // (BANK_ROW // width)), start // _BANK_BYTES
    distinct = _firsts(phase, word)
    demand = np.zeros((phase.max(initial=-1) + 1, _BANKS), np.int64)
    # Wide accesses are aligned, so they collide exactly when their first words do.
    np.add.at(demand, (phase[distinct], word[distinct] % _BANKS), 1)
    passes = int(demand.max(1).sum())
    return passes, passes - len(demand)


def _numbered(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A number for each distinct pair, from 0."""
    x, y = (np.unique(column, return_inverse=True)[1] for column in (x, y))
    return np.unique(x * len(y) + y, return_inverse=True)[1]


def _firsts(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.unique(_numbered(x, y), return_index=True)[1]


@numba.cfunc(types.void(*[types.int64] * (1 + _FIELDS)))
def _record(address: int, moment: int, thread: int, buffer: int, start: int, size: int) -> None:
    """The log's first word counts its rows."""
    log: Any = carray(pointer_to(address), (1 + _MOST_ACCESSES, _FIELDS), np.int64)
    log[0, 0] += 1
    if log[0, 0] <= _MOST_ACCESSES:
        for field, value in enumerate((moment, thread, buffer, start, size)):
            log[log[0, 0], field] = value


class _LoggingEmitter(Emitter):
    def __init__(self, kernel: Kernel) -> None:
        self.counters: Sequence[Var] = ()
        self.sites = 0
        super().__init__(kernel, "nbx_counted_step", optimise=False)

    def loop(self, loop: loops.For) -> None:
        outer, self.counters = self.counters, (*self.counters, loop.var)
        super().loop(loop)
        self.counters = outer

    def checked(self, buffer: Buffer, offset: ir.Value, lanes: int, kind: int) -> ir.Value:
        b, itemsize = self.ir, buffer.dtype.itemsize
        self.sites += 1
        moment = I64(self.sites * _MIXER % 2**63)
        for var in self.counters:
            moment = b.mul(b.add(moment, self.resize(self.recall(var), I64)), I64(_MIXER))
        start, size = b.mul(b.sext(offset, I64), I64(itemsize)), I64(lanes * itemsize)
        row = [moment, self.special("thread"), I64(self.numbers[buffer]), start, size]
        b.call(b.inttoptr(I64(_record.address), _RECORD), [self.special("log"), *row])
        return super().checked(buffer, offset, lanes, kind)
