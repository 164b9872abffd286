"""What the rest of the compiler must know of calls that have effects."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nbx.errors import UnsupportedError
from nbx.ir.graph import Graph, Node, Op, Value, dependents
from nbx.ops.base import Primitive
from nbx.ops.control import FLAG, STEP, Loop
from nbx.ops.elementwise import full
from nbx.ops.host_calls import Callee, HostCall, MissingTangent
from nbx.passes import branching


def have_effects(nodes: Iterable[Node]) -> bool:
    return any(isinstance(node.op, Primitive) and node.op.has_effects for node in nodes)


def all_ops(graph: Graph) -> Iterator[Op]:
    for node in graph.nodes:
        yield from all_ops(node.op.body) if isinstance(node.op, Loop) else [node.op]


def check_derivatives(graph: Graph) -> None:
    for op in all_ops(graph):
        if isinstance(op, MissingTangent):
            raise op.callee.no_derivative()


def repeated(graph: Graph) -> Callee | None:
    """A call with effects that the graph makes twice, as where a derivative runs a loop again."""
    calls = (op.callee for op in all_ops(graph) if isinstance(op, HostCall) and op.has_effects)
    return next((callee for callee, count in Counter(calls).items() if count > 1), None)


def repetition(callee: Callee) -> UnsupportedError:
    return UnsupportedError(
        f"the derivative of this loop or branch would call {callee.name} a second time, "
        "and it has effects; call it outside, and pass in the result",
        callee.location,
    )


def in_turn(
    batches: Mapping[Value, Value],
    outputs: Sequence[Value],
    carried: Mapping[Value, tuple[Value, Value]],
    size: int,
) -> tuple[dict[Value, Value], list[Value]]:
    """As `batching.batch`, but each element ends before the next starts, as in a Python loop.

    For what one element hands to the next, `carried` has the first value and what it hands on.
    The last values are given too.
    """
    firsts, nexts = zip(*carried.values(), strict=True)
    inside = dependents([*carried, *batches], [*nexts, *outputs])
    stacked = [x for x in dict.fromkeys(outputs) if x in inside]
    if not size:
        return {x: full((0, *x.shape), 0, x.dtype) for x in stacked}, list(firsts)
    running, count = Value(*FLAG), 1 + len(carried)
    inputs = [Value(*STEP), running, *carried, *batches]
    body, captured = branching.enclose(inputs, [running, *nexts, *stacked], inside)
    operands = full((), True, bool), *firsts, *batches.values(), *captured
    results = Loop(body, count, len(batches), size).apply(*operands)
    return dict(zip(stacked, results[count:], strict=True)), list(results[1:count])
