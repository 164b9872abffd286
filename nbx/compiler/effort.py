"""What a fused group has to do at the least, for rates such as GFLOP/s and GB/s."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from nbx.compiler.fusion import Group
from nbx.compiler.rows.each import Each
from nbx.ir.graph import Node, Value, nodes_behind
from nbx.ops.base import Fusible, Primitive
from nbx.ops.control import Loop
from nbx.ops.elementwise import Map
from nbx.ops.host_calls import CallOut
from nbx.ops.indexed import Update

_MOVES = frozenset("cast where real imag complex positive stop_gradient".split())


class Effort(NamedTuple):
    """A function of floats counts as one operation. `flops` is NaN if the data decides it."""

    flops: float
    nbytes: int


def effort(group: Group) -> Effort:
    roots = [x for x in (group.value, *group.indices) if x]
    roots += group.anchor.results if group.anchor else ()
    flops, wanted = _count(roots, group.reads)
    written = [group.value, *group.kept] if group.update and group.value else group.writes
    nbytes = sum(min(wanted[x], x.size) * x.dtype.itemsize for x in group.reads)
    return Effort(flops, nbytes + sum(x.size * x.dtype.itemsize for x in written))


def _count(roots: Iterable[Value], stored: Container[Value]) -> tuple[float, Mapping[Value, int]]:
    """Fused work is done only for the elements that are wanted. Also gives how many those are."""
    wanted, flops = Counter({x: x.size for x in roots}), 0.0
    for node in reversed(nodes_behind(list(wanted), stored)):
        op, result = node.op, node.results[0]
        count = min(wanted[result], result.size)
        if isinstance(op, Map) and op.function not in _MOVES:
            flops += count * (node.operands[0].dtype.kind in "fc")
        elif not isinstance(op, Fusible):
            flops += _of_anchor(node)
        wanted.update({x: count if isinstance(op, Fusible) else x.size for x in node.operands})
    return flops, wanted


def _of_anchor(node: Node) -> float:
    op, first, size = node.op, node.operands[0] if node.operands else None, node.results[0].size
    if isinstance(op, Each):
        return math.prod(op.rows) * _count(op.body.outputs, ())[0]
    if isinstance(op, Loop):
        steps = op.steps if op.steps and op.has_fixed_trips else math.nan
        return size * steps * each if (each := _count(op.body.outputs, ())[0]) else 0
    if isinstance(op, CallOut):
        return math.nan
    if isinstance(op, Update) or not first or first.dtype.kind not in "fc":
        return 0
    assert isinstance(op, Primitive)
    return op.flops(node)
