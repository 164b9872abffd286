"""Transforms that fit in a GPU's shared memory. A block takes a few rows through every pass."""

from collections.abc import Iterator
from functools import partial

from nbx.ir.builder import Builder
from nbx.ir.index import Index, unravel, within
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, floor_power_of_two, round_up
from nbx.ir.scalar.elements import Complex
from nbx.kernels.common.butterflies import Passes
from nbx.kernels.common.fft_problem import Rows, Transform, as_complex
from nbx.kernels.common.sources import Scratch
from nbx.kernels.gpu.sweep import BLOCK
from nbx.targets.base import Gpu
from nbx.targets.gpu.instructions import SECTOR

# Past this, a core would hold too few blocks to hide their waits.
_MOST_BYTES = 48 << 10
_POINTS_EACH = 8


def whole(gpu: Gpu, t: Transform) -> Kernel | None:
    """One kernel, unless the rows of a block would not fit."""
    rows, passes = Rows(t), Passes(t.length, t.dtype, 8)
    pitch = passes.room | 1
    most = min(gpu.shared_bytes, _MOST_BYTES) // (pitch * t.dtype.itemsize)
    # Rows that lie side by side in memory are read a whole sector at a time.
    fewest = min(rows.size, SECTOR // t.dtype.itemsize if rows.is_across else 1)
    if most < fewest:
        return None
    wanted = max(fewest, BLOCK * _POINTS_EACH // t.length)
    height = min(floor_power_of_two(min(most, wanted)), rows.size)
    threads = min(BLOCK, round_up(height * t.length // passes.radices[0], gpu.warp))
    b, shared = Builder(), Scratch((height, pitch), t.dtype)
    counts = rows.groups, ceil_div(rows.size, height)

    def load(row: Index, place: Index) -> Complex:
        return as_complex(shared.load(b, (row, place)))

    def store(row: Index, place: Index, x: Complex) -> None:
        shared.store(b, (row, place), x)

    def frequency(row: Index, k: Index) -> Complex:
        return load(row, passes.result(b, k))

    def shares(top: Index, thread: Index, count: int, across: bool) -> Iterator[tuple[Index, ...]]:
        """This thread's share of `count` items in each row. Neighbours take those that are near."""
        for step in b.loop(ceil_div(height * count, threads)):
            number = step * threads + thread
            row, item = divmod(number, height)[::-1] if across else divmod(number, count)
            inside = within(number, height * count)
            inside += within(top + row, rows.size) if rows.size % height else ()
            yield from ((row, item) for _ in b.where(inside))

    for block, thread in b.grid(counts[0] * counts[1], threads):
        group, number = unravel(block, counts)
        mine = partial(shares, top := number * height, thread)
        for row, j in mine(t.length, rows.loads_across):
            store(row, passes.place(j), t.load(b, (*rows.point(group, top + row), j)))
        for level, (radix, span) in enumerate(zip(passes.radices, passes.spans, strict=True)):
            b.barrier()
            for row, item in mine(t.length // radix, False):
                part, offset = divmod(item, span)
                access = partial(load, row), partial(store, row)
                passes.butterfly(b, level, part * (span * radix), offset, *access)
        b.barrier()
        for row, k in mine(t.count, rows.stores_across):
            t.emit(b, (*rows.point(group, top + row), k), partial(frequency, row))
    return b.finish("fft", rows.groups * rows.size * t.work)
