"""What stands in the way of writing an update into the memory of the array that it replaces."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from nbx.compiler.loops import accesses
from nbx.compiler.loops.facts import Facts
from nbx.ir.graph import Graph, Node, Shape, Value
from nbx.ir.layout import Layout
from nbx.ops import views
from nbx.ops.base import Fusible
from nbx.ops.control import Loop
from nbx.ops.indexed import Gather, Update
from nbx.ops.views import Coordinate, Reshape, View


class Expiry(NamedTuple):
    """When an array is overwritten, as the serial number of a node, and its size."""

    time: float
    size: int


NEVER = Expiry(math.inf, 0)


class Hazards:
    def __init__(self, graph: Graph) -> None:
        self._expiries: dict[Value, Expiry] = {}
        # Only the last update of an array, or loop that carries it, can be in place.
        for node in graph.nodes:
            if isinstance(node.op, Update):
                self._expiries[node.operands[0]] = Expiry(node.serial, node.operands[0].size)
            elif isinstance(node.op, Loop):
                state = (x for x in node.operands[: node.op.carried] if x.size > 1)
                self._expiries |= {x: Expiry(node.serial, x.size) for x in state}
        for node in graph.nodes if self._expiries else ():
            if isinstance(node.op, Fusible) and (expiry := self.expiry(node)) is not NEVER:
                (value,) = node.results
                self._expiries[value] = min(expiry, self._expiries.get(value, NEVER))

    def expiry(self, node: Node) -> Expiry:
        """The first overwriting of anything that `node` would read, if all its work were fused."""
        found = (self._expiries.get(x, NEVER) for x in node.operands)
        return min((expiry for expiry in found if expiry.time > node.serial), default=NEVER)

    def clashes(self, update: Node, operand: Value) -> bool:
        """Whether computing an operand might read an element that the update has written."""
        assert isinstance(update.op, Update)
        old, region = update.operands[0], update.op.region
        written = region.flat(update.op.base)
        stack, seen = [(operand, operand is update.operands[1])], set()
        while stack:
            value, is_aligned = entry = stack.pop()
            if entry in seen:
                continue
            seen.add(entry)
            if (read := _view_of(value, old)) is not None:
                is_same = is_aligned and read == written and len(update.operands) == 2
                if not is_same and _overlap((value.shape, read), (region.shape, written)):
                    return True
            elif value.node and isinstance(value.op, Fusible) and _is_newer(value, old):
                keeps, given = value.op.keeps_position, list(enumerate(value.operands))
                given = given[1:] if _is_harmless(value, update, is_aligned) else given
                stack += [(x, is_aligned and keeps(n)) for n, x in given]
        return False


def _is_harmless(value: Value, update: Node, is_aligned: bool) -> bool:
    """Whether it picks what an update leaves alone, or each element just as that is replaced."""
    read, write, (old, _, *indices) = value.op, update.op, update.operands
    if not (isinstance(read, Gather) and isinstance(write, Update)):
        return False
    if not (read.in_bounds and write.in_bounds) or _view_of(value.operands[0], old) is None:
        return False
    facts = Facts()
    x, y = accesses.of_read(facts, read, value.operands), accesses.of_write(facts, write, indices)
    return x.avoids(y, facts) or (is_aligned and write.distinct and x.key == y.key)


def _is_newer(value: Value, old: Value) -> bool:
    return not old.node or bool(value.node and value.node.serial > old.node.serial)


def _view_of(value: Value, old: Value) -> Coordinate | None:
    """Where `value` lies in `old`, laid out flat, if it is a view of that."""

    def is_old(x: Value) -> bool:
        return x is old or bool(x.node and isinstance(x.op, Reshape) and x.node.operands[0] is old)

    if is_old(value):
        return views.identity(value.shape).flat(value.shape)
    if value.node and isinstance(value.op, View) and is_old(value.node.operands[0]):
        return value.op.flat(value.node.operands[0].shape)
    return None


def _overlap(*regions: tuple[Shape, Coordinate]) -> bool:
    x, y = (Layout(shape, c.steps, c.start) for shape, c in regions)
    return x.offset == y.offset if x.size == y.size == 1 else x.overlaps(y)


def outside(base: Shape, region: View) -> Iterable[View] | None:
    """Boxes that cover what `region` leaves of an array. None unless it is a box itself."""
    spans = []
    for c in region.coordinates:
        reach = [step * (size - 1) for step, size in zip(c.steps, region.shape, strict=True)]
        low = c.start + sum(min(0, n) for n in reach)
        spans.append(range(low, low + sum(map(abs, reach)) + 1))
    if math.prod(map(len, spans)) != math.prod(region.shape):
        return None
    boxes = (
        [*spans[:axis], side, *map(range, base[axis + 1 :])]
        for axis, span in enumerate(spans)
        for side in (range(span.start), range(span.stop, base[axis]))
        if side
    )
    return list(map(views.box, boxes))
