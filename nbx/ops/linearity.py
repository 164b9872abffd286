"""Tells whether a user's rule is linear, as it must be to have a transpose."""

from collections.abc import Sequence

from nbx.ir.graph import Graph, Value, nodes_behind
from nbx.ops import derivatives
from nbx.ops.elementwise import Map

# These single out special values, as `np.interp` does, and almost everywhere they are constant.
_GUARDS = frozenset({"isnan", "isinf", "isfinite", "equal", "not_equal"})


def is_linear(graph: Graph, active: Sequence[bool]) -> bool:
    """Whether its derivative in the `active` inputs is the same wherever it is taken."""
    seeds = [Value(*x.type) for x in graph.outputs]
    slopes = derivatives.present(derivatives.backward(graph, seeds, active))
    moving = {x for x, is_active in zip(graph.inputs, active, strict=True) if is_active}
    guards = {n for n in graph.nodes if isinstance(n.op, Map) and n.op.function in _GUARDS}
    for node in nodes_behind(slopes):
        if node not in guards and not moving.isdisjoint(node.operands):
            moving.update(node.results)
    return moving.isdisjoint(slopes)
