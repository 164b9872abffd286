"""Traces a user's combining function into a graph of scalars."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nbx.errors import DTypeError, ShapeError, UnsupportedError
from nbx.ir.graph import Graph, Node, Type, Value
from nbx.ops import elementwise, views
from nbx.ops.base import Fusible
from nbx.ops.elementwise import Map
from nbx.ops.reductions import Reducer
from nbx.tracing import convert, tracer, trees
from nbx.tracing.trace import Trace
from nbx.tracing.trees import Structure

_MOST_PATHS = 64


def call_on_states(
    function: Callable[[Any, Any], Any],
    structure: Structure,
    x: Sequence[Value],
    y: Sequence[Value],
) -> list[Value]:
    """Calls a combining function, and checks that it gives a state like those it was given."""
    returned = function(*(structure.unflatten(map(tracer.result, state)) for state in (x, y)))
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


class _Paths:
    """Runs a function once for each way through its `if` statements, and joins the results."""

    def __init__(self, run: Callable[[], list[Value]]) -> None:
        self.run, self.count = run, 0
        self.answers: list[bool] = []
        self.asked: list[Value] = []

    def decide(self, condition: Value) -> bool:
        self.asked.append(condition)
        if len(self.asked) > len(self.answers):
            self.answers.append(True)
            self._count_path()
        return self.answers[len(self.asked) - 1]

    def _count_path(self) -> None:
        self.count += 1
        if self.count >= _MOST_PATHS:
            raise UnsupportedError(
                f"the reducer has over {_MOST_PATHS} paths through its if and while statements; "
                "use np.where"
            )

    def explore(self, given: Sequence[bool] = ()) -> list[Value]:
        self.answers, self.asked = list(given), []
        results = self.run()
        answers, asked = self.answers, self.asked
        for depth in reversed(range(len(given), len(asked))):
            others = self.explore([*answers[:depth], False])
            results = [
                elementwise.apply("where", asked[depth], *pair)
                for pair in zip(results, others, strict=True)
            ]
        return results


def trace_reducer(
    function: Callable[[Any, Any], Any], structure: Structure, dtypes: Sequence[np.dtype]
) -> Reducer:
    x, y = ([Value((), dtype) for dtype in dtypes] for _ in range(2))
    paths = _Paths(lambda: call_on_states(function, structure, x, y))
    with Trace(paths.decide).opened() as trace:
        outputs = paths.explore()
    inside, outside = _partition(trace, [*x, *y], outputs)
    if trace.checks or not all(isinstance(node.op, Fusible) for node in inside):
        raise UnsupportedError(
            "a reducer cannot hold a reduction, a product, or an integer power "
            "that may be negative; write it with elementwise operations"
        )
    if any(value.shape and elementwise.scalar_constant(value) is None for value in outside):
        raise UnsupportedError(
            "a reducer works on scalars; index any array that it uses from outside"
        )
    captured = tuple(value for value in outside if elementwise.scalar_constant(value) is None)
    return Reducer(Graph((*x, *y, *captured), tuple(outputs)), captured)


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
    function: Callable[[Any, Any], Any], structure: Structure, types: Sequence[Type], axis: int
) -> Reducer | None:
    """The scalar form of a function of arrays, if it treats each position alike and alone.

    What it captures has the arrays' shape without `axis`, along which it must not vary.
    """
    x, y = ([Value(*type_) for type_ in types] for _ in range(2))
    with Trace().opened() as trace:
        outputs = call_on_states(function, structure, x, y)
    inside, outside = _partition(trace, [*x, *y], outputs)
    if (
        trace.checks
        or len({t.shape for t in types}) > 1
        or not all(isinstance(n.op, Map) for n in inside)
    ):
        return None
    if not all(
        isinstance(v.op, views.View) and not any(c.steps[axis] for c in v.op.coordinates)
        for v in outside
    ):
        return None
    scalars = {value: Value((), value.dtype) for value in (*x, *y)}
    varying = [value for value in outside if elementwise.scalar_constant(value) is None]
    for value in outside:
        known = elementwise.scalar_constant(value)
        scalars[value] = (
            Value((), value.dtype) if known is None else elementwise.full((), known, value.dtype)
        )
    for node in inside:
        scalars.update(
            zip(
                node.results,
                Node(node.op, tuple(scalars[v] for v in node.operands)).results,
                strict=True,
            )
        )
    graph = Graph(tuple(scalars[v] for v in (*x, *y, *varying)), tuple(scalars[v] for v in outputs))
    return Reducer(graph, tuple(views.take(value, axis, 0) for value in varying))
