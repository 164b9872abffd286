"""Tells whether a user's rule is linear, as it must be to have a transpose."""

import operator
from collections.abc import Container, Iterable, Sequence
from functools import partial
from itertools import compress

from nbx.ir import dtypes
from nbx.ir.graph import Graph, Node, Value, nodes_behind
from nbx.ops.base import Primitive
from nbx.ops.control import Loop
from nbx.ops.elementwise import ADDITIVE, Map, scalar_constant
from nbx.ops.products import Product
from nbx.ops.tangents import present
from nbx.passes.autodiff import modes
from nbx.passes.autodiff.records import Recorded

# These single out special values, as `np.interp` does, and almost everywhere they are constant.
_GUARDS = frozenset({"isnan", "isinf", "isfinite", "equal", "not_equal"})


def is_linear(graph: Graph, active: Sequence[bool]) -> bool:
    """Whether its derivative in the `active` inputs is the same wherever it is taken."""
    seeds = [Value(*x.type) for x in graph.outputs]
    slopes = present(modes.backward(graph, seeds, active))
    moving = _reached(compress(graph.inputs, active), slopes, _guards(graph))
    return moving.isdisjoint(slopes)


def _guards(graph: Graph) -> set[Node]:
    return {n for n in graph.nodes if isinstance(n.op, Map) and n.op.function in _GUARDS}


def _reached(
    sources: Iterable[Value], outputs: Sequence[Value], guards: Container[Node] = ()
) -> set[Value]:
    """The values that change with the sources."""
    moving = set(sources)
    for node in nodes_behind(outputs):
        op, flags = node.op, [x in moving for x in node.operands]
        if isinstance(op, Recorded):
            moving.update(compress(node.results, flags))
        elif isinstance(op, Loop):
            _, results = op.settled(flags, partial(_reached_by_a_step, op))
            moving.update(compress(node.results, results))
        elif any(flags) and node not in guards:
            moving.update(node.results)
    return moving


def _reached_by_a_step(loop: Loop, flags: list[bool]) -> list[bool]:
    moving = _reached(compress(loop.body.inputs[1:], flags), loop.body.outputs)
    return [flags[0] or x in moving for x in loop.body.outputs]


def zero_outputs(graph: Graph, is_zero: Sequence[bool]) -> list[bool]:
    """Which outputs are sure to be zero, or else NaN, if the inputs marked `is_zero` are."""
    zeros = set(compress(graph.inputs, is_zero))
    for node in graph.nodes:
        zeros.update(
            compress(node.results, _zero_results(node, [x in zeros for x in node.operands]))
        )
    return [x in zeros for x in graph.outputs]


def _zero_results(node: Node, is_zero: list[bool]) -> Sequence[bool]:
    op, name = node.op, node.op.function if isinstance(node.op, Map) else None
    assert isinstance(op, Primitive)
    if isinstance(op, Loop):
        return op.settled(is_zero, lambda xs: zero_outputs(op.body, [False, *xs]), operator.and_)[1]
    if isinstance(op, Product) or name == "multiply":
        return [any(is_zero)]
    if name in ("divide", "ldexp"):
        return is_zero[:1]
    if name in ADDITIVE or op.routes:
        pairs = zip(node.operands, is_zero, strict=True)
        terms = [flag for x, flag in pairs if dtypes.kind(x.dtype) in "fc"]
        return [bool(terms) and all(terms)]
    return [scalar_constant(x) == 0 for x in node.results]
