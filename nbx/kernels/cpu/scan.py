"""Scans on the CPU, with a row or a chunk of one in each vector lane."""

import math
from collections.abc import Callable, Sequence

from nbx.ir.builder import Builder
from nbx.ir.index import Index, Point
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div
from nbx.kernels.common.access import Access, best_last
from nbx.kernels.common.folding import Folding
from nbx.kernels.common.sources import Array, Variables, store_each
from nbx.kernels.common.sweep import TASK_WORK, sweep, vector_width
from nbx.targets.base import Cpu


def schedule(cpu: Cpu, problem: Folding, associative: bool = True) -> list[Kernel]:
    *kept, length = problem.shape
    chunk = _chunk_length(math.prod(kept), length) if associative else length
    chunks = ceil_div(length, chunk)
    if chunks == 1:
        return [_scan_chunks(cpu, problem, chunk, carries=())]
    totals, carries = problem.partials(chunks - 1), problem.partials(chunks - 1)
    return [
        _total_chunks(cpu, problem, chunk, totals),
        *schedule(cpu, problem.carrying(totals, carries)),
        _scan_chunks(cpu, problem, chunk, carries),
    ]


def _chunk_length(rows: int, length: int) -> int:
    """Chunks cost a second pass, so they pay only when rows are too few to fill the machine."""
    return TASK_WORK if rows < 8 and length >= 16 * TASK_WORK else length


def _each_chunk(
    cpu: Cpu,
    problem: Folding,
    name: str,
    chunks: int,
    chunk: int,
    body: Callable[[Builder, Point, Index, int], None],
) -> Kernel:
    """A kernel that calls `body` with a row, a chunk's number, and the row's lanes."""
    access = Access(problem.shape, lambda b, at: problem.sink(b, at, problem.load(b, at)))
    width = vector_width(cpu, access)
    runs = best_last(access.runs(range(problem.kept)), width)
    width = 1 if runs[-1].scatter else width
    b = Builder()
    for at in sweep(b, cpu, [chunks, *(run.size for run in runs)], width, chunk * problem.work):
        body(b, access.point(runs, at[1:])[:-1], at[0], at[-1].lanes)
    return b.finish(name, math.prod(problem.shape) * problem.work)


def _total_chunks(cpu: Cpu, problem: Folding, chunk: int, totals: Sequence[Array]) -> Kernel:
    def body(b: Builder, row: Point, number: Index, lanes: int) -> None:
        folder = problem.folder(b, row, lanes)
        total = folder.fold([chunk], lambda at: problem.load(b, (*row, number * chunk + at[0])))
        store_each(totals)(b, (number, *row), total)

    return _each_chunk(cpu, problem, "scan_totals", totals[0].shape[0], chunk, body)


def _scan_chunks(cpu: Cpu, problem: Folding, chunk: int, carries: Sequence[Array]) -> Kernel:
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

    return _each_chunk(cpu, problem, "scan", ceil_div(length, chunk), chunk, body)
