"""Lowers an `Each`: one kernel that runs every group and loop of a graph, row by row."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress

from nbx.compiler.rows.compaction import Split, Tile
from nbx.compiler.rows.each import Each, Granularity, ParallelLoop
from nbx.compiler.rows.granularity import Footprint, of_steps
from nbx.compiler.rows.row import Row, is_unrolled, most_steps, work_of
from nbx.ir import dtypes
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Graph, Node
from nbx.ir.index import ZERO, Index, lanes, unravel
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, floor_power_of_two
from nbx.kernels.common.lane_team import Team
from nbx.kernels.common.sources import Place, Source, row_of
from nbx.kernels.common.sweep import TASK_WORK, sweep
from nbx.kernels.cpu.transposing import transposed
from nbx.kernels.gpu import thread_rows
from nbx.kernels.gpu.block_team import GpuTeam
from nbx.ops.control import Loop
from nbx.targets.base import Cpu, Gpu, Machine

# About a second. In a longer kernel, even loops that are sure to end heed Ctrl-C.
_LONG_WORK = 1 << 32
# Enough tiles to share among threads, and enough vectors in each to be worth regrouping.
_FEWEST_TILES, _FEWEST_VECTORS = 32, 4
# So much work repays the time to compile twice as much code.
_WORTH_CODE = 1 << 26


def lower(
    machine: Machine, op: Each, operands: Sequence[Source], results: Sequence[Place]
) -> Kernel:
    footprint, b = Footprint.of(op.body), Builder()
    work = work_of(op.body)
    name, count = "rows" if op.rows else "loop", math.prod(op.rows)
    is_long = isinstance(machine, Cpu) and count * work > _LONG_WORK

    def sides(number: Index) -> tuple[list[Source], list[Place]]:
        row, pairs = unravel(number, op.rows), zip(operands, op.mapped, strict=True)
        return [row_of(x, row) if m else x for x, m in pairs], [row_of(x, row) for x in results]

    if op.granularity is Granularity.LANE and isinstance(machine, Cpu):
        width = min(_lanes(machine, op.body, footprint, count * work), floor_power_of_two(count))
        _in_lanes(Row(b, Team(width), is_long), op, sides, work)
        return transposed(b.finish(name, count * work))
    if op.granularity is Granularity.LANE and isinstance(machine, Gpu):
        _in_threads(b, machine, op, operands, results)
        return b.finish(name, count * work)
    for worker, number in _workers(b, machine, count, footprint, work):
        Row(b, worker, is_long).run(op.body, *sides(number))
    return b.finish(name, count * work)


def lower_loop(
    machine: Machine, node: Node, op: Loop, operands: Sequence[Source], results: Sequence[Place]
) -> Kernel:
    """The results hold the state already, and `operands` are the others."""
    footprint, b = Footprint.of(op.body, op.carried), Builder()
    work = most_steps(op) * work_of(op.body)
    if isinstance(op, ParallelLoop):
        _in_parallel(b, machine, op, operands, results, work)
        return b.finish("steps", work)
    for worker, _ in _workers(b, machine, 1, footprint, work):
        Row(b, worker, isinstance(machine, Cpu) and work > _LONG_WORK).loop(
            node, op, operands, results
        )
    return b.finish("loop", work)


def _in_parallel(
    b: Builder,
    machine: Machine,
    op: Loop,
    operands: Sequence[Source],
    results: Sequence[Place],
    work: int,
) -> None:
    steps, footprint = op.steps or 1, Footprint.of(op.body, op.carried)
    workers: Iterator[tuple[Cpu | Team | GpuTeam, Index]]
    if isinstance(machine, Cpu):
        workers = _workers(b, machine, steps, footprint, work // steps)
    elif of_steps(machine, op) is Granularity.LANE:
        workers = ((Team(), number) for (number,) in sweep(b, machine, [steps], 1, work))
    else:
        needs = footprint.largest, footprint.nbytes
        workers = GpuTeam.for_each_row(b, machine, steps, *needs, may_diverge=True)
    for worker, number in workers:
        count = operands[-1].load(b, ())
        assert isinstance(count, Expr)
        with b.when(b.position(number, count.dtype) < count):
            is_long = isinstance(machine, Cpu) and work > _LONG_WORK
            Row(b, worker, is_long).step(op, number, operands, results)


def _workers(
    b: Builder, machine: Machine, count: int, footprint: Footprint, work: int
) -> Iterator[tuple[Cpu | GpuTeam, Index]]:
    """What works on each row, and the row's number."""
    if isinstance(machine, Gpu):
        needs = footprint.largest, footprint.nbytes, bool(footprint.loops)
        yield from GpuTeam.for_each_row(b, machine, count, *needs)
    else:
        for (number,) in sweep(b, machine, [count], 1, work):
            yield replace(machine, repeats=count), number


def _in_threads(
    b: Builder, gpu: Gpu, op: Each, operands: Sequence[Source], results: Sequence[Place]
) -> None:
    for block in thread_rows.blocks(b, gpu, op.rows):
        for rows, outputs in block.rows(b, list(compress(operands, op.mapped)), results):
            own = iter(rows)
            inputs = [next(own) if m else x for x, m in zip(operands, op.mapped, strict=True)]
            Row(b, Team(), False, block).run(op.body, inputs, outputs)


def _in_lanes(
    row: Row, op: Each, sides: Callable[[Index], tuple[list[Source], list[Place]]], work: int
) -> None:
    """The last vector backs up to end with the rows, so its task also has the one before it."""
    b, width, count = row.b, row.lanes, math.prod(op.rows)
    split = Split.of(op.body, op.mapped)
    each = min(split.most_rows, floor_power_of_two(count) // _FEWEST_TILES) // width if split else 0
    if each < _FEWEST_VECTORS:
        split, each = None, max(1, TASK_WORK // (work * width))
    whole, rest = divmod(count, width)
    tasks = ceil_div(whole, each)
    for task in b.tasks(tasks):
        vectors = (b.size(whole) - task * each).loosely(1, each if whole > 1 else 1)
        if rest:
            vectors += (task + 2 - b.size(tasks)).loosely(0, 1)

        def at(vector: Index, task: Index = task) -> tuple[list[Source], list[Place]]:
            first = (task * each + vector) * width
            return sides((b.at_most(first, count - width) if rest else first) + lanes(width))

        if not split:
            for vector in b.loop(vectors):
                row.run(op.body, *at(vector))
            continue
        tile = Tile(row, split, vectors.high * width)
        for vector in b.loop(vectors):
            tile.enter(vector, at(vector)[0])
        tile.iterate(vectors, at(ZERO)[0])
        for vector in b.loop(vectors):
            tile.leave(vector, *at(vector))


def _lanes(cpu: Cpu, body: Graph, footprint: Footprint, work: int) -> int:
    """A loop with little state runs on several vectors at once, to hide their latency."""
    values = (*body.inputs, *body.outputs, *footprint.temporaries)
    floats = [x.dtype for x in values if dtypes.kind(x.dtype) in "fc"] or [x.dtype for x in values]
    width = min(cpu.vector_bytes // 4, *map(cpu.lanes, floats))
    rolled = (loop.body.outputs for loop in footprint.loops if not is_unrolled(loop))
    state = max((sum(x.size * x.dtype.itemsize for x in xs) for xs in rolled), default=math.inf)
    if 4 * width * state > cpu.registers * cpu.vector_bytes:
        return width
    # Spilling costs less than waiting. But where rows may stop early, more lanes would idle.
    is_steady = work >= _WORTH_CODE and all(loop.has_fixed_trips for loop in footprint.loops)
    return width * (4 if is_steady else 2)
