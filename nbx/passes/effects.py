"""What the rest of the compiler must know of calls that have effects."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nbx.errors import UnsupportedError
from nbx.ir.graph import Graph, Node, Op, Value, dependents
from nbx.ops.base import Primitive
from nbx.ops.control import STEP, Loop
from nbx.ops.elementwise import full
from nbx.ops.host_calls import HostCall, MissingTangent
from nbx.passes import branching


def have_effects(nodes: Iterable[Node]) -> bool:
    return any(isinstance(node.op, Primitive) and node.op.has_effects for node in nodes)


def all_ops(graph: Graph) -> Iterator[Op]:
    for node in graph.nodes:
        yield from all_ops(node.op.body) if isinstance(node.op, Loop) else [node.op]


def check_derivatives(graph: Graph) -> None:
    """A derivative may run a loop or a branch again, which is right only for pure work."""
    ops = [op for op in all_ops(graph) if isinstance(op, HostCall | MissingTangent)]
    for op in ops:
        if isinstance(op, MissingTangent):
            raise op.callee.no_derivative()
    for callee, count in Counter(op.callee for op in ops if op.has_effects).items():
        if count > 1:
            raise UnsupportedError(
                f"the derivative of this loop or branch would call {callee.name} a second time, "
                "and it has effects; call it outside, and pass in the result",
                callee.location,
            )


def in_turn(
    batches: Mapping[Value, Value], outputs: Sequence[Value], turn: Value, passed: Value, size: int
) -> dict[Value, Value]:
    """As `batching.batch`, but each element ends before the next starts, as in a Python loop.

    `turn` stands for whether all earlier elements have `passed`.
    """
    inside = dependents([turn, *batches], [passed, *outputs])
    stacked = [x for x in dict.fromkeys(outputs) if x in inside]
    if not size:
        return {x: full((0, *x.shape), 0, x.dtype) for x in stacked}
    running = Value(*turn.type)
    inputs = [Value(*STEP), running, turn, *batches]
    body, captured = branching.enclose(inputs, [running, passed, *stacked], inside)
    true = full((), True, bool)
    results = Loop(body, 2, len(batches), size).apply(true, true, *batches.values(), *captured)
    return dict(zip(stacked, results[2:], strict=True))
