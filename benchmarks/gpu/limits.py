"""What a GPU can do at best: its rate of multiply-adds, and that of a copy within its memory."""

import functools

import numpy as np

import nbx
from benchmarks.gpu.clock import driver_call, seconds_per_call
from benchmarks.gpu.libraries import is_simulated
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.loops import Buffer, Cell
from nbx.ir.plan import Call, Plan
from nbx.kernels.gpu import units
from nbx.kernels.gpu.sweep import BLOCK
from nbx.targets.gpu.runtime.driver import DEFAULT_STREAM

_CHAINS, _UNROLLED, _STEPS, _WAVES = 8, 32, 64, 16
_COPY_BYTES = 1 << 30


def _seconds(target, call):
    call()
    return seconds_per_call(target, call, lambda result: target.wait())


def _chains(gpu, dtype, blocks, steps):
    """Independent sums that stay in registers, on the tensor cores if nbx would use those."""
    b, unit = Builder(), units.choose(gpu, dtype, "full")
    mma, dtype = unit.mma, unit.sums
    *factors, width = mma.registers if mma else (1,)
    given, result = Buffer(dtype, BLOCK + _CHAINS), Buffer(dtype, blocks * BLOCK)
    for block, thread in b.grid(blocks, BLOCK):
        x, chains = b.load(given, thread), np.empty((_CHAINS, width), object)
        for at in np.ndindex(chains.shape):
            chains[at] = Cell(dtype, 1)
            b.set(chains[at], b.load(given, thread + at[0]))
        for _ in b.loop(steps):
            for cells in [*chains] * _UNROLLED:
                sums = [b.get(cell) for cell in cells]
                if mma:
                    sums = b.instruction(mma.name, [dtype] * width, [x] * sum(factors) + sums)
                for cell, total in zip(cells, sums, strict=True):
                    b.set(cell, total if mma else expr.muladd(total, x, x))
        b.store(result, block * BLOCK + thread, sum(map(b.get, chains.flat)))
    each = mma.m * mma.n * unit.terms // (unit.limbs * gpu.warp) if mma else 1
    return b.finish("chains", blocks * BLOCK * steps * _UNROLLED * _CHAINS * each)


@functools.cache
def multiply_adds_per_second(target, dtype):
    blocks = int(_WAVES * target.gpu.resident_threads) // BLOCK
    kernel = _chains(target.gpu, dtype, *((1, 2) if is_simulated(target) else (blocks, _STEPS)))
    given, result = kernel.parameters
    with target.activate():
        run = target.prepare(Plan([Call(kernel, (given, result))], [given], [result]))
        memory = target.upload(np.full(given.size, 0.5).astype(given.dtype))
        return kernel.work / _seconds(target, lambda: run([memory]))


@functools.cache
def bytes_per_second(target):
    """Counting both what is read and what is written. On CUDA the copy is the driver's own."""
    nbytes = 1 << 16 if is_simulated(target) else _COPY_BYTES
    if target.name != "cuda":
        copy = nbx.jit(np.negative, target=target)
        x = nbx.device_put(np.ones(nbytes // 4, np.int32), target)
        return 2 * nbytes / _seconds(target, lambda: copy(x))
    with target.activate():
        spans = [target.allocate(Buffer(np.dtype(np.uint8), nbytes)) for _ in range(2)]
    args = "MemcpyDtoDAsync", *(span.address for span in spans), nbytes, DEFAULT_STREAM
    return 2 * nbytes / _seconds(target, lambda: driver_call(target, *args))
