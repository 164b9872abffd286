"""Decides whether the graph of one row should run in one kernel, and on how much of a machine."""

import itertools
import math
from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

from nbx.compiler.fusion import Group
from nbx.compiler.placement import Placement, place
from nbx.compiler.rows.each import Granularity
from nbx.compiler.rows.short_folds import written_out
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Graph, Node, Shape, Value
from nbx.kernels.gpu import block_team
from nbx.kernels.gpu.sweep import BLOCK
from nbx.ops.base import Primitive
from nbx.ops.control import Loop
from nbx.ops.indexed import Update
from nbx.targets.base import Cpu, Gpu, Machine

TINY = 64
"""The most elements in a row that are worth moving one by one, to and from a vector lane."""

# What a row may hold at once: on a CPU for all the lanes to stay in cache, on a GPU in registers.
_LANE_BYTES, _THREAD_BYTES = 4 << 10, 768
# Temporaries that LLVM cannot keep in registers each have their own place on the stack.
_TURNOVER = 8
# What one step of an unmapped loop may cost, before it is worth sharing out.
_STEP_WORK = 1 << 16
# The temporaries that each thread may have for a step of a parallel loop.
_STEP_BYTES = 16 << 20
# A product with a larger shared operand is better as one GEMM over all the rows.
_SHARED_WEIGHTS = 1 << 10
# Past this, tiles beat the plain sums that a lane or a block would make.
_PLAIN_PRODUCT = 1 << 14
_STREAMED_BYTES, _STREAMED_GROUPS = 128, 8
# A GPU's block gets through this many in about the time of a launch.
_BLOCK_ELEMENTS = 1 << 14


_Placed = tuple[Placement, tuple[Value, ...]]
_placed: WeakKeyDictionary[Graph, dict[int, _Placed]] = WeakKeyDictionary()


def place_row(body: Graph, carried: int = 0) -> _Placed:
    """Places a row's graph, or a loop's body. Also gives a stand-in for each output's memory."""
    known = _placed.setdefault(body, {})
    return known.get(carried) or known.setdefault(carried, _place_row(body, carried))


def _place_row(body: Graph, carried: int) -> _Placed:
    outputs = tuple(Value(*x.type) for x in body.outputs[carried:])
    writes = {n: n + 1 for n in range(carried)}
    writes |= {carried + n: len(body.inputs) + n for n in range(len(outputs))}
    return place(Graph((*body.inputs, *outputs), body.outputs), writes, late=True), outputs


def _held_bytes(x: Value) -> int:
    return x.size * max(4, x.dtype.itemsize)


@dataclass(frozen=True)
class Footprint:
    """Every group of a row's graph and of the loops in it, and the temporaries that they need.

    `peak` is the most bytes of those that are in use at once.
    """

    groups: list[Group]
    temporaries: list[Value]
    peak: int

    @staticmethod
    def of(body: Graph, carried: int = 0) -> "Footprint":
        placement, outputs = place_row(body, carried)
        groups = list(placement.groups)
        temporaries = set(placement.homes.values()) - {*body.inputs, *outputs}
        used = [{placement.homes.get(x, x) for x in (*g.reads, *g.writes)} for g in groups]
        last = {home: number for number, homes in enumerate(used) for home in homes}
        nested: list[Value] = []
        live: set[Value] = set()
        peak = 0
        for number, group in enumerate(placement.groups):
            live = {x for x in live | (used[number] & temporaries) if last[x] >= number}
            inner = Footprint([], [], 0)
            if group.anchor and isinstance(loop := group.anchor.op, Loop):
                inner = Footprint.of(loop.body, loop.carried)
            groups += inner.groups
            nested += inner.temporaries
            peak = max(peak, sum(map(_held_bytes, live)) + inner.peak)
        return Footprint(groups, [*temporaries, *nested], peak)

    @property
    def nbytes(self) -> int:
        return sum(_held_bytes(x) + 16 * (x.size > 1) for x in self.temporaries)

    @property
    def loops(self) -> list[Loop]:
        return [g.anchor.op for g in self.groups if g.anchor and isinstance(g.anchor.op, Loop)]

    @property
    def anchors(self) -> list[tuple[Primitive, Node]]:
        nodes = (group.anchor for group in self.groups if group.anchor)
        return [(node.op, node) for node in nodes if isinstance(node.op, Primitive)]

    @property
    def can_be_spliced(self) -> bool:
        return all(op.runs_in_row for op, _ in self.anchors)

    @property
    def work(self) -> int:
        """With one step of each loop."""
        return sum(n * (1 + g.cost) for g, n in zip(self.groups, self.sizes(), strict=True))

    @property
    def largest_product(self) -> int:
        return max((op.positions(x) for op, x in self.anchors if op.gains_from_tiles), default=0)

    @property
    def largest(self) -> int:
        """The most elements in a value that some group makes or folds."""
        sizes = [group.value.size for group in self.groups if group.value]
        for op, node in self.anchors:
            sizes += [node.results[0].size, 0 if op.gains_from_tiles else op.positions(node)]
        return max(sizes)

    def sizes(self) -> Iterator[int]:
        """How many positions each group visits."""
        for group in self.groups:
            if group.anchor and isinstance(op := group.anchor.op, Primitive):
                yield op.positions(group.anchor)
            else:
                yield group.value.size if group.value else 1


def choose(
    machine: Machine, body: Graph, mapped: Sequence[bool], rows: Shape, is_strided: bool
) -> Granularity | None:
    """None if the work is better done a whole batch at a time."""
    footprint = Footprint.of(body)
    if len(footprint.groups) < 2 or not footprint.can_be_spliced:
        return None
    if math.prod(rows) < 8 and footprint.work > _STEP_WORK:
        return None
    shared = [x for x, is_mapped in zip(body.inputs, mapped, strict=True) if not is_mapped]
    if rows and footprint.largest_product > _SHARED_WEIGHTS < max(
        (x.size for x in shared), default=0
    ):
        return None
    is_plain = footprint.largest_product <= _PLAIN_PRODUCT
    has_updates = any(isinstance(node.op, Update) for node in body.nodes)
    can_be_shared = not is_strided and bool(footprint.anchors or has_updates)
    # Threads that share a row read adjacent memory, which matters if they do little else.
    is_streamed = isinstance(machine, Gpu) and can_be_shared and _streams(footprint, body, mapped)
    if is_plain and not is_streamed and _suits_a_lane(machine, footprint, body, mapped, rows):
        return Granularity.LANE
    return (
        Granularity.CORE
        if can_be_shared and _suits_a_core(machine, footprint, math.prod(rows))
        else None
    )


def has_small_steps(machine: Machine, loop: Loop) -> bool:
    """Whether one core can run it, however large its state, since each step touches little."""
    footprint = Footprint.of(loop.body, loop.carried)
    is_small = footprint.groups and footprint.can_be_spliced and footprint.work <= _STEP_WORK
    return bool(is_small) and _suits_a_core(machine, footprint, 1)


def of_steps(machine: Machine, loop: Loop) -> Granularity | None:
    """What works on each step of a parallel loop, if anything can."""
    footprint = Footprint.of(loop.body, loop.carried)
    if not footprint.groups or not footprint.can_be_spliced:
        return None
    if isinstance(machine, Cpu):
        return Granularity.CORE if footprint.nbytes <= _STEP_BYTES else None
    if footprint.largest <= TINY and footprint.peak <= _THREAD_BYTES:
        return Granularity.LANE
    return Granularity.CORE if _suits_a_core(machine, footprint, loop.steps or 1) else None


def _suits_a_core(machine: Machine, footprint: Footprint, rows: int) -> bool:
    if isinstance(machine, Cpu):
        return footprint.nbytes <= machine.l2_bytes
    is_plain = footprint.largest_product <= _PLAIN_PRODUCT
    return is_plain and _suits_a_team(machine, footprint, rows)


def for_a_thread(
    machine: Machine, body: Graph, mapped: Sequence[bool], rows: Shape
) -> Graph | None:
    """A row with fewer temporaries, if that lets each of a GPU's threads have one of very many."""
    if not isinstance(machine, Gpu) or math.prod(rows) < machine.resident_threads // 4:
        return None
    leaner = written_out(body)
    before, after = Footprint.of(body), Footprint.of(leaner)
    is_freed = before.peak > _THREAD_BYTES and not after.loops
    return leaner if is_freed and _suits_a_lane(machine, after, leaner, mapped, rows) else None


def _streams(footprint: Footprint, body: Graph, mapped: Sequence[bool]) -> bool:
    moved = [*itertools.compress(body.inputs, mapped), *body.outputs]
    is_long = any(x.size * x.dtype.itemsize >= _STREAMED_BYTES for x in moved)
    is_busy = footprint.loops or any(op.is_sequential for op, _ in footprint.anchors)
    return is_long and not is_busy and len(footprint.groups) <= _STREAMED_GROUPS


def _suits_a_team(gpu: Gpu, footprint: Footprint, rows: int) -> bool:
    """A few long rows would leave most of the machine idle."""
    is_spread = rows * BLOCK >= gpu.resident_threads // 4 or footprint.largest <= _BLOCK_ELEMENTS
    fits = footprint.nbytes + 256 * len(footprint.anchors) <= block_team.room(gpu)
    return fits and (is_spread or bool(footprint.loops))


def _suits_a_lane(
    machine: Machine, footprint: Footprint, body: Graph, mapped: Sequence[bool], rows: Shape
) -> bool:
    room = _LANE_BYTES if isinstance(machine, Cpu) else _THREAD_BYTES
    if footprint.peak > room or footprint.nbytes > _TURNOVER * room:
        return False
    if math.prod(rows) < 4:
        return max(footprint.sizes()) <= TINY
    # A loop has time to make up for slow loads and stores, unless it makes them at every step.
    if any(x.size > TINY for op in footprint.loops for x in op.split(op.body.inputs[1:])[1]):
        return False
    moved = [x for x, is_mapped in zip(body.inputs, mapped, strict=True) if is_mapped]
    return bool(footprint.loops) or all(x.size <= TINY for x in (*moved, *body.outputs))
