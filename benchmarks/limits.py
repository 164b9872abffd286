"""What this machine can do at best: its rate of multiply-adds, and its memory bandwidth."""

import functools
import time

import numpy as np

import nbx
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.index import lanes
from nbx.ir.loops import Buffer, Cell
from nbx.ir.plan import Call, Plan

_CHAINS, _STEPS, _TASKS = 12, 1 << 14, 1 << 10


def _best_seconds(call):
    """Over a whole second, since a peer's threads may still be spinning at first."""
    times, end = [], time.perf_counter() + 1
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return min(times)


@functools.cache
def multiply_adds_per_second(dtype):
    """Independent chains that never leave the registers."""
    target, b = nbx.get_target("cpu"), Builder()
    width = target.machine.lanes(dtype)
    given, result = Buffer(dtype, _CHAINS * width), Buffer(dtype, _TASKS * width)
    for task in b.tasks(_TASKS):
        cells = [Cell(dtype, width) for _ in range(_CHAINS)]
        for n, cell in enumerate(cells):
            b.set(cell, factor := b.load(given, n * width + lanes(width)))
        for _ in b.loop(_STEPS):
            for cell in cells:
                b.set(cell, expr.muladd(b.get(cell), factor, factor))
        b.store(result, task * width + lanes(width), sum(map(b.get, cells)))
    kernel = b.finish("chains", _TASKS * _STEPS * _CHAINS * width)
    run = target.prepare(Plan([Call(kernel, tuple(kernel.parameters))], [given], [result]))
    return kernel.work / _best_seconds(lambda: run([np.full(given.size, 0.5).astype(dtype)]))


@functools.cache
def bytes_per_second():
    """Reading four arrays at once, which between them are far larger than the caches."""
    arrays = np.random.default_rng(0).integers(0, 100, (4, 1 << 25))
    total = nbx.jit(lambda *xs: sum(xs).sum())
    return arrays.nbytes / _best_seconds(lambda: total(*arrays))


def least_seconds(workload, nbytes, bandwidth=bytes_per_second, rate=multiply_adds_per_second):
    """How long the arithmetic or the traffic takes at the best rate, and which takes longer."""
    bounds = [(nbytes / bandwidth(), "memory")]
    if count := workload.multiply_adds():
        dtype = np.dtype(workload.dtype)
        if dtype.kind == "c":
            count, dtype = 4 * count, np.finfo(dtype).dtype
        bounds.append((count / rate(dtype), "arithmetic"))
    return max(bounds)
