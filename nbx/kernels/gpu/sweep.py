"""Kernels that visit every position of a shape once."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from nbx.ir.builder import Builder
from nbx.ir.graph import Shape
from nbx.ir.index import Index, Point, Var, lanes, unravel, within
from nbx.ir.loops import Buffer, Kernel
from nbx.ir.rounding import ceil_div, floor_power_of_two, round_up
from nbx.kernels.common.access import Access, Body, best_last
from nbx.kernels.gpu import vectors
from nbx.targets.base import Gpu
from nbx.targets.gpu.instructions import SECTOR, WIDEST

BLOCK = 256
"""Threads in a block."""

# Vectors multiply a kernel's code, and long code is not waiting for memory anyway.
_MOST_VECTOR_COST = 1200
_TURNS = 4


def pointwise(name: str, gpu: Gpu, shape: Shape, body: Body, cost: int) -> Kernel:
    """A thread for each vector of adjacent positions, and for each position left over."""
    access = Access(shape, body)
    runs = best_last(access.runs(range(len(shape))), gpu.warp)
    sizes, size = [run.size for run in runs], math.prod(shape)

    def visit(b: Builder, at: Point) -> None:
        body(b, access.point(runs, at))

    def visit_flat(b: Builder, flat: Index) -> None:
        visit(b, unravel(flat, sizes))

    b = Builder()
    if (crossing := _crossing(sizes, visit)) is not None:
        for at in _in_patches(b, gpu, sizes, crossing, SECTOR // access.itemsize):
            visit(b, at)
    else:
        width, stride = _lanes(gpu, size, visit_flat, cost) if is_large(gpu, size) else (1, 1)
        whole, rest = size // (width * stride) * stride, size % (width * stride)
        for (thread,) in sweep(b, gpu, [whole + rest]):
            for _ in b.where((whole - 1 - thread,) if rest else ()):
                group, member = divmod(thread, stride)
                visit_flat(b, (group * width + lanes(width)) * stride + member)
            for _ in b.where((thread - whole,)) if rest else ():
                visit_flat(b, thread + whole * (width - 1))
    return b.finish(name, size * (cost + access.traffic))


def sweep(b: Builder, gpu: Gpu, shape: Sequence[int]) -> Iterator[Point]:
    """A thread for every position."""
    size = math.prod(shape)
    for flat in whole_warps(b, gpu, size):
        for _ in b.where(within(flat, size)):
            yield unravel(flat, shape)


def whole_warps(b: Builder, gpu: Gpu, count: int) -> Iterator[Index]:
    """A thread's number, in a grid of at least `count` threads."""
    threads = min(BLOCK, round_up(count, gpu.warp))
    for block, thread in b.grid(ceil_div(count, threads), threads):
        yield block * threads + thread


def is_large(gpu: Gpu, size: int) -> bool:
    """Whether there are elements enough to give a thread several, and still fill the machine."""
    return 4 * size >= gpu.resident_threads


Visit = Callable[[Builder, Index], None]


def _lanes(gpu: Gpu, size: int, visit: Visit, cost: int) -> tuple[int, int]:
    """How many elements a thread has, and how far apart they are.

    Where a vector could not be moved whole, a warp's lanes take turns, which keeps it coalesced.
    """
    pairs = _streams(size, visit, 2)
    # A narrow element would make too small an access, and a complex one is a vector already.
    if all(x.is_wide for x in pairs) or any(x.itemsize < 4 or x.is_complex for x in pairs):
        return flat_width(size, visit, cost), 1
    most = min(_TURNS, _MOST_VECTOR_COST // (cost + 1), size // gpu.warp)
    return (floor_power_of_two(most), gpu.warp) if most > 1 else (1, 1)


def flat_width(size: int, visit: Visit, cost: int) -> int:
    """Vectors that fill the widest access of the widest dtype, if most accesses can take them."""
    width = min(WIDEST // max((x.itemsize for x in _streams(size, visit, 2)), default=1), size)
    width = floor_power_of_two(width)
    while width > 1:
        wide = [x.is_wide for x in _streams(size, visit, width)]
        if 2 * sum(wide) >= len(wide) and width * cost <= _MOST_VECTOR_COST:
            break
        width //= 2
    return width


class _Stream(NamedTuple):
    """One access of a vector: the bytes of an element, and whether it moves whole."""

    itemsize: int
    is_wide: bool
    is_complex: bool


def _streams(size: int, visit: Visit, width: int) -> list[_Stream]:
    def stream(buffer: Buffer, address: Index) -> _Stream:
        parts = address.lanes // width
        return _Stream(buffer.dtype.itemsize * parts, vectors.is_wide(buffer, address), parts > 1)

    at = Index.of(Var(max(1, size // width))) * width + lanes(width)
    found = vectors.addresses(lambda b, at: visit(b, *at), [at])
    return [stream(buffer, address) for buffer, address in found if address.lane]


def _crossing(sizes: Sequence[int], visit: Body) -> int | None:
    """In a transposition, the axis along which lies an array that does not lie along the last."""
    variables = [Var(size) for size in sizes]
    for buffer, address in vectors.addresses(visit, [Index.of(var) for var in variables]):
        strides = [abs(address.stride(var) or 0) * buffer.dtype.itemsize for var in variables]
        near = [n for n, stride in enumerate(strides) if 0 < stride <= WIDEST]
        if strides[-1] >= SECTOR and near and min(sizes[near[-1]], sizes[-1]) >= 16:
            return near[-1]
    return None


def _in_patches(
    b: Builder, gpu: Gpu, sizes: Sequence[int], axis: int, wide: int
) -> Iterator[Point]:
    """A block covers a square of `axis` and the last axis, and a warp a few sectors of both."""
    side = math.isqrt(BLOCK)
    wide = min(wide, gpu.warp // 4)
    tall = gpu.warp // wide
    counts = [
        ceil_div(size, side) if n in (axis, len(sizes) - 1) else size
        for n, size in enumerate(sizes)
    ]
    for block, thread in b.grid(math.prod(counts), BLOCK):
        down, across, row, column = unravel(thread, (side // tall, side // wide, tall, wide))
        at = list(unravel(block, counts))
        at[axis] = at[axis] * side + down * tall + row
        at[-1] = at[-1] * side + across * wide + column
        for _ in b.where((*within(at[axis], sizes[axis]), *within(at[-1], sizes[-1]))):
            yield tuple(at)
