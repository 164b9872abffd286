"""Kernels that visit every position of a shape once."""

import math
from collections.abc import Iterator, Sequence

from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import Point, ceil_div, unravel, within
from nbx.ir.loops import Kernel
from nbx.kernels.access import Access, Body, best_last
from nbx.targets.base import Gpu

BLOCK = 256
"""Threads in a block."""


def pointwise(name: str, gpu: Gpu, shape: Shape, body: Body, cost: int) -> Kernel:
    access = Access(shape, body)
    runs = best_last(access.runs(range(len(shape))), gpu.warp)
    b = Builder()
    for indices in sweep(b, gpu, [run.size for run in runs]):
        body(b, access.point(runs, indices))
    return b.finish(name, math.prod(shape) * (cost + access.traffic))


def sweep(b: Builder, gpu: Gpu, shape: Sequence[int]) -> Iterator[Point]:
    """A thread for every position."""
    size = math.prod(shape)
    threads = min(BLOCK, ceil_div(size, gpu.warp) * gpu.warp)
    for block, thread in b.grid(ceil_div(size, threads), threads):
        flat = block * threads + thread
        for _ in b.where(within(flat, size)):
            yield unravel(flat, shape)
