"""The forward and reverse passes. They only add nodes, so the function's own work is shared.

A cotangent `c` of a value `z` stands for the linear map `dz -> real(sum(c * dz))`. So no rule
conjugates a factor, which is JAX's convention. None stands for a derivative that is zero.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from itertools import compress

from nbx.ir.graph import Graph, Node, Value, copying
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.control import Loop
from nbx.ops.elementwise import scalar_constant
from nbx.ops.tangents import is_continuous, plus, present, refilled
from nbx.passes.autodiff import usage
from nbx.passes.autodiff.rows import Rows, UsedRows
from nbx.passes.autodiff.usage import Use


def _primitive(node: Node) -> Primitive:
    assert isinstance(node.op, Primitive)
    return node.op


def varying(graph: Graph, active: Iterable[bool]) -> set[Value]:
    """The values that have a derivative with respect to the `active` inputs."""
    found = set(filter(is_continuous, compress(graph.inputs, active)))
    for node in graph.nodes:
        if any(flags := [x in found for x in node.operands]):
            results = compress(node.results, _primitive(node).varies(node, flags))
            found.update(filter(is_continuous, results))
    return found


def forward(graph: Graph, tangents: Derivatives) -> Derivatives:
    """The tangents of the outputs, given those of the inputs."""
    moving = varying(graph, map(bool, tangents))
    found = {x: t for x, t in zip(graph.inputs, tangents, strict=True) if x in moving}
    for node in copying(graph.nodes):
        if not moving.isdisjoint(node.results) and any(given := [*map(found.get, node.operands)]):
            results = zip(node.results, _primitive(node).jvp(node, given), strict=True)
            found.update((x, t) for x, t in results if x in moving)
    return [found.get(x) for x in graph.outputs]


def backward(
    graph: Graph,
    cotangents: Derivatives,
    active: Sequence[bool],
    totals: Derivatives = (),
    transient: Container[Value] = (),
    batch: int = 1,
    uses_all: bool = False,
) -> Derivatives:
    """The cotangents of the `active` inputs, given those of the outputs, and added to `totals`.

    For the body of a loop, `transient` and `batch` are as `Loop.vjp_onto` takes them. If the
    caller `uses_all`, every element of the outputs reaches its result.
    """
    moving = varying(graph, active)
    found = dict(zip(graph.inputs, totals, strict=False))
    uses: dict[Value, Use] = {}
    rows = UsedRows()

    def add(values: Sequence[Value], terms: Derivatives, parts: Iterable[Use]) -> None:
        for x, term, use in zip(values, terms, parts, strict=True):
            if term and x in moving:
                found[x], uses[x] = plus(found.get(x), term), uses.get(x, use) | use

    add(
        graph.outputs,
        cotangents,
        (usage.WHOLE if uses_all else usage.of_seed(c) for c in cotangents),
    )
    for node in copying(reversed(graph.nodes)):
        if not any(given := [found.pop(x, None) for x in node.results]):
            continue
        used = [uses.pop(x, usage.UNKNOWN) for x in node.results]
        flags = [x in moving for x in node.operands]
        if isinstance(node.op, Loop):
            so_far = [found.pop(x, None) for x in node.operands]
            terms = node.op.vjp_onto(node, given, flags, so_far, transient, batch)
            add(node.operands, terms, [usage.UNKNOWN] * len(flags))
        elif isinstance(node.op, Rows):
            add(node.operands[:1], [rows.passed(node.op, node, present(given)[0], used[0])], used)
        else:
            add(node.operands, *usage.vjp(node, given, used, flags))
    return [found.get(x) for x in graph.inputs]


def push(graph: Graph, operands: Sequence[Value], tangents: Derivatives) -> Derivatives:
    """`forward`, for a call of `graph`."""
    return _call(graph, operands, tangents, lambda given: forward(graph, given))


def pull(
    graph: Graph,
    operands: Sequence[Value],
    cotangents: Derivatives,
    active: Sequence[bool],
    uses_all: bool = False,
) -> Derivatives:
    """`backward`, for a call of `graph`."""
    return _call(
        graph, operands, cotangents, lambda given: backward(graph, given, active, uses_all=uses_all)
    )


def _call(
    graph: Graph,
    operands: Sequence[Value],
    given: Derivatives,
    run: Callable[[Derivatives], Derivatives],
) -> Derivatives:
    # A constant stands for itself, so that `backward` can tell that all of a result is used.
    stand_ins = [x and (x if scalar_constant(x) else Value(*x.type)) for x in given]
    results = run(stand_ins)
    derived = Graph((*graph.inputs, *present(stand_ins)), tuple(present(results)))
    return refilled(results, derived.inline([*operands, *present(given)]))
