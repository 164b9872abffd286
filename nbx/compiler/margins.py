"""Cuts the thin margins off elementwise work on padded arrays, so that the rest has no masks."""

import math

from nbx.compiler import hazards
from nbx.compiler.fusion import Group
from nbx.ir.graph import nodes_behind
from nbx.ops import views
from nbx.ops.joins import Pad
from nbx.ops.views import View

# Each box is compiled apart, which only many masked loads repay.
_FEWEST_LOADS = 1 << 18


def boxes(group: Group) -> list[View]:
    """The inside of its value, and then the margins. Empty if it is better left whole."""
    assert group.value
    shape = group.value.shape
    nodes = (x for x in nodes_behind([group.value], group.reads) if x.results[0].shape == shape)
    pads = [node.op.widths for node in nodes if isinstance(node.op, Pad)]
    if group.indices or len(pads) < 2 or len(pads) * group.value.size < _FEWEST_LOADS:
        return []
    spans = [
        range(max(0, *(x[0] for x in widths)), size - max(0, *(x[1] for x in widths)))
        for size, *widths in zip(shape, *pads, strict=True)
    ]
    inside = views.box(spans)
    if 2 * math.prod(inside.shape) < group.value.size:
        return []
    return [inside, *(hazards.outside(shape, inside) or ())]
