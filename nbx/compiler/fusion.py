"""Decides which values are stored, and so cuts a graph into groups that each run as one kernel.

A value is a function from a position to an element, and is computed wherever it is read. It is
stored only if it is an output, the result of an anchor (a reduction, scan or product), costly and
read more than once, or made from something that is overwritten before it is read. An anchor whose
only reader visits each of its elements once is then delayed, and that reader becomes its epilogue.
"""

import math
from collections import Counter, defaultdict
from dataclasses import field
from typing import NamedTuple

from nbx.compiler.hazards import Hazards
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Graph, Node, Op, Shape, Value
from nbx.ops import views
from nbx.ops.base import Fusible, Primitive
from nbx.ops.control import Loop
from nbx.ops.elementwise import Map, Unset, scalar_constant
from nbx.ops.indexed import Update
from nbx.ops.joins import Concat, Pad
from nbx.ops.products import Conv
from nbx.ops.views import Rearrangement, View

# The most work, in simple instructions, that is repeated to save a store and a load.
_REPEATED = 4
# The same for work that is repeated rarely: once for each packed block, or outside a loop.
_RARELY_REPEATED = 32
# Limits on one kernel, which keep its compile time and its index expressions in bounds.
_MOST_COST, _MOST_MOVES = 1000, 12
# An empty array up to this size is filled all the same.
_CLEARED = 1 << 12
_FIRST = views.Coordinate(0, ())


class Move(NamedTuple):
    """A step from a reader toward what it reads, at which the position changes."""

    op: Op
    operand: int
    shape: Shape

    @property
    def is_invertible(self) -> bool:
        return isinstance(self.op, Rearrangement) and self.op.is_invertible(self.shape)


Path = tuple[Move, ...]


@dataclass(eq=False)
class Group:
    """Computes `value` into `destination`, or runs `anchor`, or both.

    With `update`, it writes only the part that this names, at `indices`. With an anchor too, `path`
    leads from `value` to the anchor's results, of which `kept` are stored as well.
    """

    value: Value | None = None
    destination: Value | None = None
    update: Update | None = None
    indices: tuple[Value, ...] = ()
    anchor: Node | None = None
    path: Path = ()
    kept: list[Value] = field(default_factory=list)
    # Each stored value that it reads, and whether only at the position that it is writing.
    reads: dict[Value, bool] = field(default_factory=dict)
    anchor_reads: set[Value] = field(default_factory=set)
    cost: int = 0
    time: float = math.inf
    # If the next group updates what this one writes: whether it can still read `value` meanwhile.
    may_share: bool | None = None
    # Why its work is not part of the kernel that reads it.
    reason: str | None = None

    @property
    def writes(self) -> list[Value]:
        return [self.destination, *self.kept] if self.destination else self.kept


class Use(NamedTuple):
    """One way in which a group reads a value, and how many elements that computes."""

    group: Group
    path: Path
    elements: int
    budget: int = _REPEATED


def fuse(graph: Graph) -> tuple[list[Group], list[Value]]:
    """The groups in running order, and where each output ends up. No two outputs share memory."""
    return _Fuser(graph).run()


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.outputs = set(graph.outputs)
        self.forced = set(graph.outputs)
        self.uses: defaultdict[Value, dict[Use, None]] = defaultdict(dict)
        self.groups: list[Group] = []  # Last first.
        self.costs, self.hazards = _costs(graph), Hazards(graph)
        self.readers = Counter(x for node in graph.nodes for x in node.operands)
        self.time = math.inf

    def run(self) -> tuple[list[Group], list[Value]]:
        results, taken = [], set(self.graph.inputs)
        for output in self.graph.outputs:
            results.append(Value(output.shape, output.dtype) if output in taken else output)
            if output in taken:
                self.copy(output, results[-1])
            taken.add(output)
        for node in reversed(self.graph.nodes):
            self.time = node.serial
            if any(x.size and (x in self.outputs or x in self.uses) for x in node.results):
                self.visit(node)
        for value in self.graph.inputs:
            self.leave_in_memory(value)
        return self.groups[::-1], results

    def visit(self, node: Node) -> None:
        match node.op:
            case Fusible():
                self.fusible(node)
            case Update():
                self.update(node, node.op)
            case Loop():
                self.loop(node, node.op)
            case Primitive():
                self.anchor(node, node.op)

    def new_group(self, group: Group) -> Group:
        group.time = self.time
        self.groups.append(group)
        return group

    def copy(self, value: Value, destination: Value, update: Update | None = None) -> Group:
        if not update and value.size > _CLEARED and (zero := _unset(value)):
            # One element is written, so that the memory is the array's from here on.
            value, update = zero, Update(value.shape, views.affine((), [_FIRST] * value.ndim))
        group = Group(value, destination, update)
        if value.size:
            self.read(value, Use(self.new_group(group), (), value.size))
        return group

    def read(self, value: Value, use: Use) -> None:
        self.uses[value][use] = None

    def leave_in_memory(self, value: Value) -> None:
        for use in self.uses.pop(value, ()):
            use.group.reads[value] = use.group.reads.get(value, True) and not use.path
            if use.path and not isinstance(use.path[0].op, Fusible):
                use.group.anchor_reads.add(value)

    def fusible(self, node: Node) -> None:
        (value,) = node.results
        if (reason := self.reason_to_store(node)) is None:
            for use in self.uses.pop(value):
                self.inline(node, use)
            return
        self.leave_in_memory(value)
        if isinstance(node.op, Concat):
            for piece, start in zip(node.operands, node.op.starts, strict=True):
                region = views.offset_along(piece.shape, node.op.axis, start)
                self.copy(piece, value, Update(value.shape, region)).reason = reason
        else:
            self.inline(
                node, Use(self.new_group(Group(value, value, reason=reason)), (), value.size)
            )

    def reason_to_store(self, node: Node) -> str | None:
        (value,) = node.results
        if value in self.forced:
            return (
                ""
                if value in self.outputs
                else "a loop, a call or an in-place write reads it whole"
            )
        # A broadcast is larger than what it reads, so that is the better thing to store.
        if not node.operands or (isinstance(node.op, View) and value.size > node.operands[0].size):
            return None
        uses, own = self.uses[value], _own_cost(node)
        if any(u.group.cost + own > _MOST_COST or len(u.path) >= _MOST_MOVES for u in uses):
            return "its reader is already as large as a kernel may be"
        # To read it later would take a copy of the whole array that is overwritten meanwhile.
        expiry = self.hazards.expiry(node)
        if 2 * value.size <= expiry.size and any(use.group.time > expiry.time for use in uses):
            return "what it is made from is overwritten before it is read"
        if _orders_channels(node) and (len(uses) > 1 or any(use.group.anchor for use in uses)):
            return "a convolution writes it, in the order in which it is read"
        if isinstance(node.op, Rearrangement) or sum(use.elements for use in uses) <= value.size:
            is_long = isinstance(node.op, Concat) and own > _RARELY_REPEATED
            return "it has too many pieces to choose among" if is_long else None
        budget = _RARELY_REPEATED if value.size == 1 else min(use.budget for use in uses)
        is_costly = self.costs[value] > budget and not self.scales_what_is_shared(node)
        return "it is costly, and is read more than once" if is_costly else None

    def scales_what_is_shared(self, node: Node) -> bool:
        """Whether it is one instruction on a value that others read too. That is stored instead."""
        (value,), given = node.results, [x for x in node.operands if scalar_constant(x) is None]
        is_simple = isinstance(node.op, Map) and node.op.cost == 1 and len(given) == 1
        return is_simple and given[0].type == value.type and self.readers[given[0]] > 1

    def inline(self, node: Node, use: Use) -> None:
        assert isinstance(node.op, Fusible)
        use.group.cost += node.op.cost
        for number, operand in enumerate(node.operands):
            if node.op.keeps_position(number):
                self.read(operand, use)
            else:
                path = (*use.path, Move(node.op, number, operand.shape))
                self.read(operand, use._replace(path=path, elements=_share(node, operand, use)))

    def update(self, node: Node, op: Update) -> None:
        """Copies the old array and writes the new part. Placement drops the copy where it can."""
        (result,), (old, new, *indices) = node.results, node.operands
        self.leave_in_memory(result)
        group = self.copy(new, result, op)
        group.indices = tuple(indices)
        for index in indices:
            self.read(index, Use(group, (), index.size))
        clashing = [x for x in (new, *indices) if self.hazards.clashes(node, x)]
        # Setting a small part aside is cheaper than copying the rest.
        if indices or 2 * new.size <= old.size:
            self.forced.update(clashing)
        self.copy(old, result).may_share = not clashing

    def loop(self, node: Node, op: Loop) -> None:
        """A loop works on its state in place, and reads everything else from memory."""
        group = self.new_group(Group(anchor=node, kept=list(node.results[op.carried :])))
        for value in node.operands[op.carried :]:
            self.forced.add(value)
            self.read(value, Use(group, (), value.size))
        for value in node.results:
            self.leave_in_memory(value)
        # Large arrays are taken over last, since the rest may be computed from them.
        pairs = zip(node.operands[: op.carried], node.results, strict=False)
        for initial, state in sorted(pairs, key=lambda pair: -pair[0].size):
            group.reads[state] = False
            self.copy(initial, state)

    def anchor(self, node: Node, op: Primitive) -> None:
        uses = {use for value in node.results for use in self.uses.get(value, ())}
        if op.takes_epilogue and len(uses) == 1 and self.is_epilogue(node, use := next(iter(uses))):
            group = use.group
            group.path = use.path
            group.kept = [value for value in node.results if value in self.outputs]
        else:
            needed = [x for x in node.results if x in self.outputs or x in self.uses]
            reason = "it is read more than once, or by another reduction, product or loop"
            group = self.new_group(Group(kept=needed, reason=reason if uses else None))
            for value in node.results:
                self.leave_in_memory(value)
        group.anchor = node
        for number, operand in enumerate(node.operands):
            if number in op.overwrites:
                state = node.results[op.overwrites[number]]
                group.kept, group.reads[state] = [x for x in group.kept if x is not state], False
                self.copy(operand, state)
                continue
            if op.reads_memory:
                self.forced.add(operand)
            path = (Move(op, op.read_with(number), operand.shape),)
            elements, is_rare = op.rereads(node, number)
            budget = _RARELY_REPEATED if is_rare else _REPEATED
            self.read(operand, Use(group, path, elements, budget))

    def is_epilogue(self, node: Node, use: Use) -> bool:
        group = use.group
        return (
            not (group.anchor or group.indices)
            and all(move.is_invertible for move in use.path)
            and not self.hazards.expiry(node).time <= group.time < math.inf
        )


def _orders_channels(node: Node) -> bool:
    """Whether it only reorders a depthwise convolution's result, which has its channels first."""
    x = node.results[0]
    while x.node and isinstance(x.op, Rearrangement):
        if not x.op.is_invertible((operand := x.node.operands[0]).shape):
            return False
        x = operand
    return isinstance(x.op, Conv) and x.shape[-1] == 1 and x.ndim > len(x.op.windows) + 2


def _share(node: Node, operand: Value, use: Use) -> int:
    """How many elements of an operand are computed. Those under a thin padding do not count."""
    size = node.results[0].size
    is_thin = isinstance(node.op, Pad) and 7 * size <= 8 * operand.size <= 8 * size
    return use.elements * operand.size // size if is_thin and size else use.elements


def _unset(x: Value) -> Value | None:
    """The scalar that it repeats, if it is an array with no contents."""
    return x.operands[0] if isinstance(x.op, View) and isinstance(x.operands[0].op, Unset) else None


def _own_cost(node: Node) -> int:
    return node.op.cost if isinstance(node.op, Fusible) else 0


def _costs(graph: Graph) -> dict[Value, int]:
    """The work for one element of each value, if nothing that can fuse were stored."""
    costs: dict[Value, int] = {}
    outputs = set(graph.outputs)
    for node in graph.nodes:
        if isinstance(node.op, Fusible):
            below = sum(costs.get(x, 0) for x in set(node.operands) if x not in outputs)
            costs[node.results[0]] = min(node.op.cost + below, _MOST_COST)
    return costs
