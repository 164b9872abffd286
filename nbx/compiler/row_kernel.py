"""Lowers an `Each`: one kernel that runs every group and loop of a graph, row by row."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nbx.compiler.grain import Survey, place_row
from nbx.compiler.lower import Lowering
from nbx.ir import expr, loops
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Graph, Node, Value
from nbx.ir.index import Index, Point, ceil_div, lanes, unravel
from nbx.ir.loops import Buffer, Cell, Kernel, Statement
from nbx.kernels.memory import Computed, Part, Place, Scratch, Source
from nbx.kernels.reduce_plan import floor_power_of_two
from nbx.kernels.sweep import sweep
from nbx.kernels.team import Team
from nbx.ops import control
from nbx.ops.control import STEP, Loop
from nbx.ops.each import Each, Grain
from nbx.ops.elementwise import scalar_constant
from nbx.ops.views import Reshape
from nbx.targets.base import Cpu, Gpu, Machine

_LARGEST_BLOCK = 256
# A guess at the steps of an open-ended loop, and the most that a loop takes without heeding Ctrl-C.
_USUAL_STEPS, _UNWATCHED_STEPS = 64, 1 << 12


def lower(
    machine: Machine, op: Each, operands: Sequence[Source], results: Sequence[Place]
) -> Kernel:
    survey, b = Survey.of(op.body), Builder()
    work = _work(op.body)
    for worker, row in _rows(b, machine, op, survey, work):
        inputs = [_row_of(x, row) if m else x for x, m in zip(operands, op.mapped, strict=True)]
        _Row(b, worker).run(op.body, inputs, [_row_of(x, row) for x in results])
    return b.finish("rows" if op.rows else "loop", math.prod(op.rows) * work)


def _work(graph: Graph) -> int:
    def of(node: Node) -> int:
        if isinstance(node.op, Loop):
            return (node.op.steps or _USUAL_STEPS) * _work(node.op.body)
        return max(x.size for x in (*node.operands, *node.results)) * getattr(node.op, "cost", 2)

    return 1 + sum(map(of, graph.nodes))


def _rows(
    b: Builder, machine: Machine, op: Each, survey: Survey, work: int
) -> Iterator[tuple[Cpu | Team, Point]]:
    """What works on each row, and the row's position."""
    count = math.prod(op.rows)
    if op.grain is Grain.LANE:
        width = min(_lanes(machine, op.body, survey), count) if isinstance(machine, Cpu) else 1
        for (number,) in sweep(b, machine, [ceil_div(count, width)], 1, work):
            # Spare lanes repeat the last row.
            yield Team(width), unravel((number * width + lanes(width)).clamp(0, count - 1), op.rows)
    elif isinstance(machine, Gpu):
        size = floor_power_of_two(min(max(max(survey.sizes()) // 4, machine.warp), _LARGEST_BLOCK))
        for block, thread in b.grid(count, size):
            yield Team(1, size, thread, machine), unravel(block, op.rows)
    else:
        for (number,) in sweep(b, machine, [count], 1, work):
            yield machine, unravel(number, op.rows)


def _lanes(cpu: Cpu, body: Graph, survey: Survey) -> int:
    """A loop with little state runs on several vectors at once, to hide their latency."""
    values = (*body.inputs, *body.outputs, *survey.temporaries)
    floats = [x.dtype for x in values if x.dtype.kind in "fc"] or [x.dtype for x in values]
    width = min(cpu.vector_bytes // 4, *map(cpu.lanes, floats))
    return width * 2 if survey.loops and survey.nbytes <= 256 else width


def _row_of(whole: Source, row: Point) -> Place:
    """It can be stored to if `whole` can."""
    return Part(whole, whole.shape[len(row) :], lambda at: (*row, *at))  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Row:
    b: Builder
    worker: Cpu | Team

    @property
    def lanes(self) -> int:
        return self.worker.lanes if isinstance(self.worker, Team) else 1

    @property
    def is_shared(self) -> bool:
        return isinstance(self.worker, Team) and self.worker.size > 1

    def synchronise(self) -> None:
        if self.is_shared:
            self.b.barrier()

    def run(
        self, graph: Graph, inputs: Sequence[Source], outputs: Sequence[Place], carried: int = 0
    ) -> None:
        placement, stand_ins = place_row(graph, carried)
        given = zip((*graph.inputs, *stand_ins), (*inputs, *outputs), strict=True)
        homes = {value: _row_of(source, ()) for value, source in given}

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
                rest = map(find, node.operands[node.op.carried :])
                self.loop(node, node.op, list(rest), list(map(find, node.results)))
                continue
            places = {value: find(value) for value in (*group.reads, *group.writes)}
            self.splice(Lowering(group, places).kernels(self.worker))
            self.synchronise()

    def allocate(self, value: Value) -> Place:
        private = isinstance(self.worker, Team) and not self.is_shared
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

    def loop(self, node: Node, op: Loop, operands: list[Place], results: list[Place]) -> None:
        b, state, stacks = self.b, results[: op.carried], results[op.carried :]
        always = op.is_steady and bool(scalar_constant(node.operands[0]))
        body = (control.patient(op) if self.lanes > 1 and not always else op).body

        def step(number: Index) -> None:
            counter = Computed((), STEP.dtype, 0, lambda b, at, mask: b.position(number, np.int64))
            rows = [_row_of(x, (number,)) for x in operands[: op.scanned]]
            inputs = [counter, *state, *rows, *operands[op.scanned :]]
            self.run(body, inputs, [_row_of(x, (number,)) for x in stacks], op.carried)

        def is_running() -> Expr:
            flag = state[0].load(b, ())
            assert isinstance(flag, Expr)
            self.synchronise()
            return expr.any_lane(flag)

        def counted_step() -> Expr:
            number = b.get(taken)
            step(b.index(number, op.steps or 2**62))
            b.set(taken, number + 1)
            return is_running() & (number + 1 < (op.steps or 2**62))

        with b.when(expr.const(True, bool) if always else is_running()):
            if op.steps is not None and op.steps <= (_UNWATCHED_STEPS if op.is_steady else 1):
                for number in b.loop(op.steps):
                    step(number)
            else:
                b.set(taken := Cell(STEP.dtype, 1), expr.const(0, STEP.dtype))
                b.repeat(counted_step)


def _serial(body: Sequence[Statement], buffers: dict[Buffer, Buffer]) -> tuple[Statement, ...]:
    def changed(s: Statement) -> Statement:
        if isinstance(s, loops.Load | loops.Store):
            return replace(s, buffer=buffers[s.buffer]) if s.buffer in buffers else s
        if isinstance(s, loops.For) and s.role == "tasks":
            s = replace(s, role="serial")
        is_block = isinstance(s, loops.For | loops.If | loops.Repeat)
        return replace(s, body=_serial(s.body, buffers)) if is_block else s  # type: ignore

    return tuple(map(changed, body))
