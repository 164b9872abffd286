"""Traces a user's combining function into a graph of scalars."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbx.errors import DTypeError, ShapeError, UnsupportedError
from nbx.ir.graph import Graph, Node, Type, Value, dependents, interned
from nbx.library.typing import ArrayLike
from nbx.ops import elementwise, views
from nbx.ops.base import Fusible
from nbx.ops.elementwise import Map
from nbx.ops.reductions import Reducer
from nbx.tracing import convert, tracer, trees
from nbx.tracing.flow import paths
from nbx.tracing.python import effects
from nbx.tracing.trace import Trace, is_ok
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


def _like(leaf: ArrayLike, model: Value) -> Value:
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


class _Traced:
    """A combining function, run on two states of these types.

    `inside` has the nodes that depend on them, and `outside` the other values that it reads.
    """

    def __init__(self, function: Combine, structure: Structure, types: Sequence[Type]) -> None:
        x, y = ([Value(*type_) for type_ in types] for _ in range(2))
        with Trace().opened() as trace:
            trace.differentiation = trace.differentiation._replace(keeps_branches=False)
            found = paths.explore(
                lambda: [*map(tracer.result, call_on_states(function, structure, x, y))]
            )
            if found.writes:
                raise UnsupportedError(
                    "a combining function cannot write to an array from outside it"
                )
        self.inputs, self.outputs = (*x, *y), tuple(leaf.value for leaf in found.leaves)
        self.may_raise, dependent = not is_ok(found.statuses), dependents(self.inputs, self.outputs)
        self.inside = [
            node for node in trace.nodes([*self.outputs]) if node.results[0] in dependent
        ]
        read = [*(value for node in self.inside for value in node.operands), *self.outputs]
        self.outside = [value for value in dict.fromkeys(read) if value not in dependent]
        self.varying = tuple(v for v in self.outside if elementwise.scalar_constant(v) is None)


def trace_reducer(function: Combine, structure: Structure, dtypes: Sequence[np.dtype]) -> Reducer:
    f = _Traced(function, structure, [Type((), dtype) for dtype in dtypes])
    if f.may_raise or not all(isinstance(node.op, Fusible) for node in f.inside):
        raise UnsupportedError(
            "a reducer cannot hold a reduction, a product, a loop, or anything that may raise "
            "an error; write it with elementwise operations"
        )
    if any(value.shape for value in f.varying):
        raise UnsupportedError(
            "a reducer works on scalars; index any array that it uses from outside"
        )
    return Reducer(interned(Graph(f.inputs + f.varying, f.outputs)), f.varying)


def elementwise_reducer(
    function: Combine, structure: Structure, types: Sequence[Type], axis: int
) -> Reducer | None:
    """The scalar form of a function of arrays, if it treats each position alike and alone.

    What it captures has the arrays' shape without `axis`, along which it must not vary.
    """
    f = _Traced(function, structure, types)
    if f.may_raise or not all(isinstance(node.op, Map) for node in f.inside):
        return None
    if len({t.shape for t in types}) > 1 or not all(views.repeats(v, axis) for v in f.outside):
        return None
    scalars = {value: Value((), value.dtype) for value in f.inputs}
    for value in f.outside:
        known = elementwise.scalar_constant(value)
        scalars[value] = (
            Value((), value.dtype) if known is None else elementwise.full((), known, value.dtype)
        )
    for node in f.inside:
        scalar = Node(node.op, tuple(scalars[v] for v in node.operands))
        scalars.update(zip(node.results, scalar.results, strict=True))
    graph = Graph(*(tuple(scalars[v] for v in vs) for vs in (f.inputs + f.varying, f.outputs)))
    return Reducer(graph, tuple(views.take(value, axis, 0) for value in f.varying))
