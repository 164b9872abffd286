"""Traces a user's combining function into a graph of scalars."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbx.errors import DTypeError, ShapeError, UnsupportedError
from nbx.ir.graph import Graph, Node, Type, Value, interned
from nbx.ops import elementwise, views
from nbx.ops.base import Fusible
from nbx.ops.elementwise import Map
from nbx.ops.reductions import Reducer
from nbx.tracing import convert, tracer, trees
from nbx.tracing.flow import paths
from nbx.tracing.flow.outcome import Outcome
from nbx.tracing.python import effects
from nbx.tracing.trace import Trace, current, is_ok
from nbx.tracing.trees import Structure

Combine = Callable[[Any, Any], Any]
"""Takes two states, which are nested as the operands are."""


def call_on_states(
    function: Combine, structure: Structure, x: Sequence[Value], y: Sequence[Value]
) -> list[Value]:
    """Calls a combining function, and checks that it gives a state like those it was given."""
    states = (structure.unflatten(map(tracer.result, state)) for state in (x, y))
    returned = effects.confined(function, *states)
    leaves = trees.leaves_like(structure, returned)
    if leaves is None:
        raise ShapeError(
            f"the combining function returned {returned!r}; "
            f"it must return {len(x)} values, nested as its arguments are"
        )
    return [_like(leaf, model) for leaf, model in zip(leaves, x, strict=True)]


def _like(leaf: Any, model: Value) -> Value:
    dtype = convert.result_type(leaf, tracer.result(model))
    weak = not isinstance(convert.promotes_as(leaf), np.dtype)
    value = convert.value(leaf, dtype if weak else None)
    if value.dtype != model.dtype:
        raise DTypeError(
            f"the combining function turns {model.dtype} into {value.dtype}; "
            "convert the operand first, or end with astype"
        )
    if value.shape not in ((), model.shape):
        raise ShapeError(
            f"the combining function turns shape {model.shape} into {value.shape}; "
            "it must keep the shape"
        )
    return views.broadcast(value, model.shape)


def _explore(function: Combine, structure: Structure, x: list[Value], y: list[Value]) -> Outcome:
    trace = current()  # The reducer's own.
    trace.differentiation = trace.differentiation._replace(keeps_branches=False)
    found = paths.explore(lambda: [*map(tracer.result, call_on_states(function, structure, x, y))])
    if found.writes:
        raise UnsupportedError("a combining function cannot write to an array from outside it")
    return found


def trace_reducer(function: Combine, structure: Structure, dtypes: Sequence[np.dtype]) -> Reducer:
    x, y = ([Value((), dtype) for dtype in dtypes] for _ in range(2))
    with Trace().opened() as trace:
        found = _explore(function, structure, x, y)
    outputs = [leaf.value for leaf in found.leaves]
    inside, outside = _partition(trace, [*x, *y], outputs)
    if not is_ok(found.statuses) or not all(isinstance(node.op, Fusible) for node in inside):
        raise UnsupportedError(
            "a reducer cannot hold a reduction, a product, a loop, or anything that may raise "
            "an error; write it with elementwise operations"
        )
    if any(value.shape and elementwise.scalar_constant(value) is None for value in outside):
        raise UnsupportedError(
            "a reducer works on scalars; index any array that it uses from outside"
        )
    captured = tuple(value for value in outside if elementwise.scalar_constant(value) is None)
    return Reducer(interned(Graph((*x, *y, *captured), tuple(outputs))), captured)


def _partition(
    trace: Trace, inputs: list[Value], outputs: list[Value]
) -> tuple[list[Node], list[Value]]:
    """The nodes that depend on `inputs`, and the other values that they or the outputs read."""
    dependent, inside = set(inputs), []
    for node in trace.nodes(outputs):
        if dependent.intersection(node.operands):
            dependent.update(node.results)
            inside.append(node)
    read = [*(x for node in inside for x in node.operands), *outputs]
    return inside, [value for value in dict.fromkeys(read) if value not in dependent]


def elementwise_reducer(
    function: Combine, structure: Structure, types: Sequence[Type], axis: int
) -> Reducer | None:
    """The scalar form of a function of arrays, if it treats each position alike and alone.

    What it captures has the arrays' shape without `axis`, along which it must not vary.
    """
    x, y = ([Value(*type_) for type_ in types] for _ in range(2))
    with Trace().opened() as trace:
        found = _explore(function, structure, x, y)
    outputs = [leaf.value for leaf in found.leaves]
    inside, outside = _partition(trace, [*x, *y], outputs)
    if not is_ok(found.statuses) or not all(isinstance(node.op, Map) for node in inside):
        return None
    if len({t.shape for t in types}) > 1 or not all(_is_repeated(v, axis) for v in outside):
        return None
    scalars = {value: Value((), value.dtype) for value in (*x, *y)}
    varying = [value for value in outside if elementwise.scalar_constant(value) is None]
    for value in outside:
        known = elementwise.scalar_constant(value)
        scalars[value] = (
            Value((), value.dtype) if known is None else elementwise.full((), known, value.dtype)
        )
    for node in inside:
        scalar = Node(node.op, tuple(scalars[v] for v in node.operands))
        scalars.update(zip(node.results, scalar.results, strict=True))
    graph = Graph(tuple(scalars[v] for v in (*x, *y, *varying)), tuple(scalars[v] for v in outputs))
    return Reducer(graph, tuple(views.take(value, axis, 0) for value in varying))


def _is_repeated(x: Value, axis: int) -> bool:
    """Whether the graph shows that `x` is the same all along an axis."""
    return isinstance(x.op, views.View) and x.op.repeats(axis)
