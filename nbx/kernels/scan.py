"""Scans in order. A long row is cut into chunks, whose totals are scanned to give their carries."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from nbx.ir.builder import Builder
from nbx.ir.index import Index, Point
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div
from nbx.kernels.access import Access, best_last
from nbx.kernels.folds import Folding
from nbx.kernels.gpu import scan as gpu_scan
from nbx.kernels.memory import Array, Variables, store_each
from nbx.kernels.sweep import TASK_WORK, sweep, vector_width
from nbx.targets.base import Gpu, Machine


def schedule(machine: Machine, problem: Folding, associative: bool = True) -> list[Kernel]:
    """A function that is not associative takes the elements of a row strictly one by one."""
    if isinstance(machine, Gpu):
        return gpu_scan.schedule(machine, problem, associative)
    *kept, length = problem.shape
    chunk = _chunk_length(math.prod(kept), length) if associative else length
    chunks = ceil_div(length, chunk)
    if chunks == 1:
        return [_scan_chunks(machine, problem, chunk, carries=())]
    totals, carries = problem.partials(chunks - 1), problem.partials(chunks - 1)
    store_carry = store_each(carries)
    across = replace(
        problem.over(totals), sink=lambda b, at, x: store_carry(b, (at[-1], *at[:-1]), x)
    )
    return [
        _total_chunks(machine, problem, chunk, totals),
        *schedule(machine, across),
        _scan_chunks(machine, problem, chunk, carries),
    ]


def _chunk_length(rows: int, length: int) -> int:
    """Chunks cost a second pass, so they pay only when rows are too few to fill the machine."""
    return TASK_WORK if rows < 8 and length >= 16 * TASK_WORK else length


def _each_chunk(
    machine: Machine,
    problem: Folding,
    name: str,
    chunks: int,
    chunk: int,
    body: Callable[[Builder, Point, Index, int], None],
) -> Kernel:
    """A kernel that calls `body` with a row, a chunk's number, and the row's lanes."""
    access = Access(problem.shape, lambda b, at: problem.sink(b, at, problem.load(b, at)))
    width = vector_width(machine, access)
    runs = best_last(access.runs(range(problem.kept)), width)
    width = 1 if runs[-1].scatter else width
    b = Builder()
    for at in sweep(b, machine, [chunks, *(run.size for run in runs)], width, chunk * problem.work):
        body(b, access.point(runs, at[1:])[:-1], at[0], at[-1].lanes)
    return b.finish(name, math.prod(problem.shape) * problem.work)


def _total_chunks(
    machine: Machine, problem: Folding, chunk: int, totals: Sequence[Array]
) -> Kernel:
    def body(b: Builder, row: Point, number: Index, lanes: int) -> None:
        folder = problem.folder(b, row, lanes)
        total = folder.fold([chunk], lambda at: problem.load(b, (*row, number * chunk + at[0])))
        store_each(totals)(b, (number, *row), total)

    return _each_chunk(machine, problem, "scan_totals", totals[0].shape[0], chunk, body)


def _scan_chunks(
    machine: Machine, problem: Folding, chunk: int, carries: Sequence[Array]
) -> Kernel:
    length = problem.shape[-1]

    def body(b: Builder, row: Point, number: Index, lanes: int) -> None:
        folder, start = problem.folder(b, row, lanes), number * chunk
        state = Variables(b, problem.load(b, (*row, start)), lanes)
        for _ in b.where((number - 1,)):
            carry = [array.load(b, (number - 1, *row)) for array in carries]
            state.set(folder.combine(carry, state.get()))
        problem.sink(b, (*row, start), state.get())
        for offset in b.loop((length - start).clamp(1, chunk), start=1):
            at = (*row, start + offset)
            state.set(folder.combine(state.get(), problem.load(b, at)))
            problem.sink(b, at, state.get())

    return _each_chunk(machine, problem, "scan", ceil_div(length, chunk), chunk, body)
