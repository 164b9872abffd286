"""Lowers an `Each`: one kernel that runs every group and loop of a graph, row by row."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import cast

import numpy as np

from nbx.compiler.grain import Survey, place_row
from nbx.compiler.lower import Lowering
from nbx.compiler.regrouping import Split, Tile
from nbx.ir import expr, loops
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Graph, Node, Value
from nbx.ir.index import ZERO, Index, lanes, unravel
from nbx.ir.loops import Buffer, Cell, Kernel, Statement
from nbx.ir.rounding import ceil_div, floor_power_of_two
from nbx.kernels.gpu import thread_rows
from nbx.kernels.gpu.team import GpuTeam
from nbx.kernels.gpu.thread_rows import ThreadRows
from nbx.kernels.memory import Computed, Part, Place, Scratch, Source, row_of
from nbx.kernels.sweep import TASK_WORK, sweep
from nbx.kernels.team import Team
from nbx.kernels.transposing import transposed
from nbx.ops import loop_forms
from nbx.ops.control import STEP, Loop
from nbx.ops.each import Each, Grain
from nbx.ops.elementwise import scalar_constant
from nbx.ops.indexed import Gather, Update
from nbx.ops.views import Reshape
from nbx.targets.base import Cpu, Gpu, Machine

# A guess at the steps of an open-ended loop.
_USUAL_STEPS = 64
# About a second. In a longer kernel, even loops that are sure to end heed Ctrl-C.
_LONG_WORK = 1 << 32
_UNROLLED_STEPS, _UNROLLED_WORK = 8, 20_000
# Enough tiles to share among threads, and enough vectors in each to be worth regrouping.
_FEWEST_TILES, _FEWEST_VECTORS = 32, 4


def lower(
    machine: Machine, op: Each, operands: Sequence[Source], results: Sequence[Place]
) -> Kernel:
    survey, b = Survey.of(op.body), Builder()
    work = _work(op.body)
    name, count = "rows" if op.rows else "loop", math.prod(op.rows)
    is_long = isinstance(machine, Cpu) and count * work > _LONG_WORK

    def sides(number: Index) -> tuple[list[Source], list[Place]]:
        row, pairs = unravel(number, op.rows), zip(operands, op.mapped, strict=True)
        return [row_of(x, row) if m else x for x, m in pairs], [row_of(x, row) for x in results]

    if op.grain is Grain.LANE and isinstance(machine, Cpu):
        width = min(_lanes(machine, op.body, survey), floor_power_of_two(count))
        _in_lanes(Row(b, Team(width), is_long), op, sides, work)
        return transposed(b.finish(name, count * work))
    if op.grain is Grain.LANE and isinstance(machine, Gpu):
        _in_threads(b, machine, op, operands, results)
        return b.finish(name, count * work)
    for worker, number in _workers(b, machine, count, survey, work):
        Row(b, worker, is_long).run(op.body, *sides(number))
    return b.finish(name, count * work)


def lower_loop(
    machine: Machine, node: Node, op: Loop, operands: Sequence[Source], results: Sequence[Place]
) -> Kernel:
    """The results hold the state already, and `operands` are the others."""
    survey, b = Survey.of(op.body, op.carried), Builder()
    work = (op.steps or _USUAL_STEPS) * _work(op.body)
    for worker, _ in _workers(b, machine, 1, survey, work):
        Row(b, worker, isinstance(machine, Cpu) and work > _LONG_WORK).loop(
            node, op, operands, results
        )
    return b.finish("loop", work)


def _work(graph: Graph) -> int:
    def of(node: Node) -> int:
        if isinstance(node.op, Loop):
            return (node.op.steps or _USUAL_STEPS) * _work(node.op.body)
        # A read or a write by index costs only what it touches.
        is_indexed = isinstance(node.op, Gather | Update)
        touched = node.operands[1:] if is_indexed else (*node.operands, *node.results)
        return max(x.size for x in touched) * getattr(node.op, "cost", 2)

    return 1 + sum(map(of, graph.nodes))


def _workers(
    b: Builder, machine: Machine, count: int, survey: Survey, work: int
) -> Iterator[tuple[Cpu | GpuTeam, Index]]:
    """What works on each row, and the row's number."""
    if isinstance(machine, Gpu):
        needs = survey.largest, survey.nbytes, bool(survey.loops)
        yield from GpuTeam.for_each_row(b, machine, count, *needs)
    else:
        for (number,) in sweep(b, machine, [count], 1, work):
            yield machine, number


def _in_threads(
    b: Builder, gpu: Gpu, op: Each, operands: Sequence[Source], results: Sequence[Place]
) -> None:
    for block in thread_rows.blocks(b, gpu, op.rows):
        for rows, outputs in block.rows(b, list(compress(operands, op.mapped)), results):
            own = iter(rows)
            inputs = [next(own) if m else x for x, m in zip(operands, op.mapped, strict=True)]
            Row(b, Team(), False, block).run(op.body, inputs, outputs)


def _in_lanes(
    row: "Row", op: Each, sides: Callable[[Index], tuple[list[Source], list[Place]]], work: int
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


def _lanes(cpu: Cpu, body: Graph, survey: Survey) -> int:
    """A loop with little state runs on several vectors at once, to hide their latency."""
    values = (*body.inputs, *body.outputs, *survey.temporaries)
    floats = [x.dtype for x in values if x.dtype.kind in "fc"] or [x.dtype for x in values]
    width = min(cpu.vector_bytes // 4, *map(cpu.lanes, floats))
    rolled = (loop.body.outputs for loop in survey.loops if not _is_unrolled(loop))
    state = max((sum(x.size * x.dtype.itemsize for x in xs) for xs in rolled), default=math.inf)
    return width * 2 if 4 * width * state <= cpu.registers * cpu.vector_bytes else width


def _is_unrolled(loop: Loop) -> bool:
    """With the step's number constant, masks fold away and the state can stay in registers."""
    steps = loop.steps if loop.is_steady and loop.steps else math.inf
    return steps <= _UNROLLED_STEPS and steps * _work(loop.body) <= _UNROLLED_WORK


def _always_runs(node: Node, loop: Loop) -> bool:
    return loop.is_steady and bool(scalar_constant(node.operands[0]))


def _counter(number: Index) -> Source:
    return Computed((), STEP.dtype, 0, lambda b, at, mask: b.position(number, np.int64))


@dataclass(frozen=True)
class Row:
    """With a `block`, every thread of that runs this code, though it may have no row."""

    b: Builder
    worker: Cpu | Team | GpuTeam
    is_long: bool
    block: ThreadRows | None = None

    @property
    def lanes(self) -> int:
        return self.worker.lanes if isinstance(self.worker, Team) else 1

    def synchronise(self) -> None:
        if isinstance(self.worker, GpuTeam):
            self.b.barrier()

    def run(
        self, graph: Graph, inputs: Sequence[Source], outputs: Sequence[Place], carried: int = 0
    ) -> None:
        placement, stand_ins = place_row(graph, carried)
        given = zip((*graph.inputs, *stand_ins), (*inputs, *outputs), strict=True)
        homes = {value: cast(Place, source) for value, source in given}  # No input is written.

        def find(value: Value) -> Place:
            home = placement.homes.get(value, value)
            if home not in homes:
                homes[home] = self.allocate(home)
            where = partial(Reshape(value.shape).source, operand=home.shape)
            return (
                homes[home] if home.shape == value.shape else Part(homes[home], value.shape, where)
            )

        for group in placement.groups:
            node = group.anchor
            if node and isinstance(node.op, Loop):
                rest = list(map(find, node.operands[node.op.carried :]))
                results = list(map(find, node.results))
                if not self._loop_in_chunks(node, node.op, rest, results):
                    for row in self._if_live():
                        row.loop(node, node.op, rest, results)
                continue
            places = {value: find(value) for value in (*group.reads, *group.writes)}
            for row in self._if_live():
                row.splice(Lowering(group, places).kernels(self.worker))
            self.synchronise()

    def _if_live(self) -> Iterator["Row"]:
        for _ in self.b.where(self.block.live if self.block else ()):
            yield replace(self, block=None)

    def _loop_in_chunks(
        self, node: Node, op: Loop, operands: Sequence[Source], results: Sequence[Place]
    ) -> bool:
        """Run a loop whose block moves a few steps' data at a time, if that suits it."""
        if not (self.block and op.steps and _always_runs(node, op)):
            return False
        scanned, stacks = operands[: op.scanned], results[op.carried :]
        if not (chunks := self.block.chunks(op.steps, scanned, stacks)):
            return False
        state, rest = results[: op.carried], operands[op.scanned :]
        for number, rows, outputs in chunks.steps(self.b):
            inputs = [_counter(number), *state, *rows, *rest]
            replace(self, block=None).run(op.body, inputs, outputs, op.carried)
        return True

    def allocate(self, value: Value) -> Place:
        if isinstance(self.worker, GpuTeam):
            return self.worker.allocate(*value.type)
        private = isinstance(self.worker, Team)
        memory = Scratch((*value.shape, self.lanes), value.dtype, private=private)
        return Part(memory, value.shape, lambda at: (*at, lanes(self.lanes)))

    def splice(self, kernels: Sequence[Kernel]) -> None:
        """Runs kernels on this thread. What they pass among themselves becomes local memory."""
        stored = [
            s.buffer for k in kernels[:-1] for s in loops.walk(k.body) if isinstance(s, loops.Store)
        ]
        own = {x: replace(x, local=True) for x in stored if not x.local and not x.private}
        for kernel in kernels:
            self.b.splice(_serial(kernel.body, own))

    def copy(self, sources: Sequence[Source], places: Sequence[Place]) -> None:
        assert isinstance(self.worker, Team)
        for source, place in zip(sources, places, strict=True):
            for at in self.worker.positions(self.b, place.shape, self.lanes):
                place.store(self.b, at, source.load(self.b, at))

    def loop(
        self,
        node: Node,
        op: Loop,
        operands: Sequence[Source],
        results: Sequence[Place],
        span: tuple[Expr, Expr] | None = None,
    ) -> None:
        """With a `span`, an open-ended loop takes only the steps from its start to its stop."""
        start, stop = span or (expr.const(n, STEP.dtype) for n in (0, op.steps or 2**62))
        b, state, stacks = self.b, results[: op.carried], results[op.carried :]
        always = _always_runs(node, op)
        body = (loop_forms.patient(op) if self.lanes > 1 and not always else op).body

        def step(number: Index) -> None:
            rows = [row_of(x, (number,)) for x in operands[: op.scanned]]
            inputs = [_counter(number), *state, *rows, *operands[op.scanned :]]
            self.run(body, inputs, [row_of(x, (number,)) for x in stacks], op.carried)

        def is_running() -> Expr:
            flag = state[0].load(b, ())
            assert isinstance(flag, Expr)
            self.synchronise()
            return expr.any_lane(flag)

        def counted_step() -> Expr:
            number = b.get(taken)
            step(b.index(number, op.steps or 2**62))
            b.set(taken, number + 1)
            return is_running() & (number + 1 < stop)

        is_watched = self.is_long and not _is_unrolled(op)
        with b.when(expr.const(True, bool) if always else is_running()):
            if op.steps and (op.steps == 1 or (op.is_steady and not is_watched)):
                is_unrolled = isinstance(self.worker, Team) and _is_unrolled(op)
                for number in b.loop(op.steps, role="expanded" if is_unrolled else "serial"):
                    step(number)
            else:
                b.set(taken := Cell(STEP.dtype, 1), start)
                b.repeat(counted_step)


def _serial(body: Sequence[Statement], buffers: dict[Buffer, Buffer]) -> tuple[Statement, ...]:
    def changed(s: Statement) -> Statement:
        if isinstance(s, loops.Load | loops.Store):
            return replace(s, buffer=buffers[s.buffer]) if s.buffer in buffers else s
        if isinstance(s, loops.For) and s.role == "tasks":
            s = replace(s, role="serial")
        return replace(s, body=_serial(s.body, buffers)) if isinstance(s, loops.Block) else s

    return tuple(map(changed, body))
