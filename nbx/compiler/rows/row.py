"""Emits the groups and loops of one row's graph, one after another, into a kernel."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from nbx.compiler.fusion import Group
from nbx.compiler.lower import Lowering
from nbx.compiler.rows.granularity import place_row
from nbx.internals.lazy import dataclass
from nbx.ir import expr, loops
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Graph, Node, Value
from nbx.ir.index import Index, lanes
from nbx.ir.loops import Buffer, Cell, Kernel, Role, Statement
from nbx.kernels.common.lane_team import Team
from nbx.kernels.common.sources import Computed, Part, Place, Scratch, Source, row_of
from nbx.kernels.gpu.block_team import GpuTeam
from nbx.kernels.gpu.thread_rows import ThreadRows
from nbx.ops.base import Fusible
from nbx.ops.control import STEP, Loop
from nbx.ops.elementwise import scalar_constant
from nbx.ops.indexed import Update
from nbx.ops.views import Reshape
from nbx.passes import loop_forms
from nbx.targets.base import Cpu

_USUAL_STEPS = 64
"""A guess at the steps of an open-ended loop."""

_UNROLLED_STEPS, _UNROLLED_WORK = 8, 20_000
# Temporaries up to this size go on the stack, from where LLVM can take them into registers.
_PRIVATE, _LIGHT_FORMULA = 16, 32
# Masks are a large share of a step with no more work than this.
_LIGHT_STEP = 256


def most_steps(loop: Loop) -> int:
    return loop.steps or _USUAL_STEPS


def work_of(graph: Graph, steps: Callable[[Loop], int] = most_steps) -> int:
    """Fused work is done only for the elements that are read, and a write costs what it touches."""
    wanted, total = Counter({x: x.size for x in graph.outputs}), 1
    for node in reversed(graph.nodes):
        op, operands = node.op, node.operands
        touched = operands[1:] if isinstance(op, Update) else (*operands, *node.results)
        count = max(x.size for x in touched)
        if isinstance(op, Loop):
            total += steps(op) * work_of(op.body, steps)
        elif isinstance(op, Fusible):
            count = min(wanted[node.results[0]], node.results[0].size)
            total += count * op.cost
        else:
            total += 2 * count
        wanted.update(dict.fromkeys(operands, count))
    return total


def is_unrolled(loop: Loop) -> bool:
    """With the step's number constant, masks fold away and the state can stay in registers."""
    steps = loop.steps if loop.has_fixed_trips and loop.steps else math.inf
    return steps <= _UNROLLED_STEPS and steps * work_of(loop.body) <= _UNROLLED_WORK


def _always_runs(node: Node, loop: Loop) -> bool:
    return loop.has_fixed_trips and bool(scalar_constant(node.operands[0]))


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
                kernels = Lowering(group, places).kernels(self._worker_for(group))
                row.splice(kernels, "expanded" if self._stays_in_registers(group) else "serial")
            self.synchronise()

    def _worker_for(self, group: Group) -> Cpu | Team | GpuTeam:
        """Scalars need no schedule."""
        is_scalar = not group.anchor and group.value and group.value.size == 1
        return Team() if is_scalar and isinstance(self.worker, Cpu) else self.worker

    def _stays_in_registers(self, group: Group) -> bool:
        """A few vectors of light work can, once their positions are constants."""
        is_small = not group.anchor and group.value and group.value.size <= _PRIVATE
        return bool(is_small) and isinstance(self.worker, Cpu) and group.cost <= _LIGHT_FORMULA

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
        private = isinstance(self.worker, Team) or value.size <= _PRIVATE
        memory = Scratch((*value.shape, self.lanes), value.dtype, private=private)
        return Part(memory, value.shape, lambda at: (*at, lanes(self.lanes)))

    def splice(self, kernels: Sequence[Kernel], role: Role) -> None:
        """Runs kernels on this thread. What they pass among themselves becomes local memory."""
        stored = [
            s.buffer for k in kernels[:-1] for s in loops.walk(k.body) if isinstance(s, loops.Store)
        ]
        own = {x: replace(x, local=True) for x in stored if not x.local and not x.private}
        for kernel in kernels:
            self.b.splice(_serial(kernel.body, own, role))

    def copy(self, sources: Sequence[Source], places: Sequence[Place]) -> None:
        assert isinstance(self.worker, Team)
        for source, place in zip(sources, places, strict=True):
            for at in self.worker.positions(self.b, place.shape, self.lanes):
                place.store(self.b, at, source.load(self.b, at))

    def step(
        self, op: Loop, number: Index, operands: Sequence[Source], results: Sequence[Place]
    ) -> None:
        rows = [row_of(x, (number,)) for x in operands[: op.scanned]]
        inputs = [_counter(number), *results[: op.carried], *rows, *operands[op.scanned :]]
        self.run(op.body, inputs, [row_of(x, (number,)) for x in results[op.carried :]], op.carried)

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
        b, always = self.b, _always_runs(node, op)
        safe = loop_forms.predicated(op) if self.lanes > 1 and not always else op

        def flags() -> Expr:
            found = results[0].load(b, ())
            assert isinstance(found, Expr)
            self.synchronise()
            return found

        def is_running() -> Expr:
            return expr.any_lane(flags())

        def all_running() -> Expr:
            return ~expr.any_lane(~flags())

        def counted_step(form: Loop, goes_on: Callable[[], Expr]) -> Expr:
            number = b.get(taken)
            self.step(form, b.index(number, op.steps or 2**62, in_bounds=True), operands, results)
            b.set(taken, number + 1)
            return goes_on() & (number + 1 < stop) if span or op.steps else goes_on()

        is_watched = self.is_long and not is_unrolled(op)
        with b.when(expr.const(True, bool) if always else is_running()):
            if op.steps and (op.steps == 1 or (op.has_fixed_trips and not is_watched)):
                expands = isinstance(self.worker, Team) and is_unrolled(op)
                for number in b.loop(op.steps, role="expanded" if expands else "serial"):
                    self.step(safe, number, operands, results)
                return
            b.set(taken := Cell(STEP.dtype, 1), start)
            masked = partial(counted_step, safe, is_running)
            if not span or work_of(op.body) > _LIGHT_STEP:
                b.repeat(masked, is_brief=bool(op.steps) and not is_watched)
                return
            # Rows that have been regrouped mostly run together, and then need no masks.
            with b.when(all_running()):
                b.repeat(partial(counted_step, op, all_running))
            with b.when(is_running() & (b.get(taken) < stop)):
                b.repeat(masked)


def _serial(
    body: Sequence[Statement], buffers: dict[Buffer, Buffer], role: Role
) -> tuple[Statement, ...]:
    def changed(s: Statement) -> Statement:
        if isinstance(s, loops.Load | loops.Store):
            return replace(s, buffer=buffers[s.buffer]) if s.buffer in buffers else s
        if isinstance(s, loops.For) and s.role in ("tasks", "serial"):
            s = replace(s, role=role)
        return replace(s, body=_serial(s.body, buffers, role)) if isinstance(s, loops.Block) else s

    return tuple(map(changed, body))
