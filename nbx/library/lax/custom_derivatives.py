"""Calls of functions that have derivative rules of their own.

A rule is traced where the function is called, so it may close over anything. It is traced one
order of derivative lower, which is why it may call the function itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nbx.errors import ShapeError, UnsupportedError
from nbx.internals.typing import Args, Function
from nbx.ir.graph import Past, Value, dependents, nodes_behind
from nbx.library.typing import Array
from nbx.ops.control import STEP, Checkpoint
from nbx.ops.elementwise import apply, full
from nbx.ops.tangents import filled, is_continuous, zeros_like
from nbx.passes import branching
from nbx.passes.autodiff.cleanup import tidied
from nbx.passes.autodiff.custom_rules import Custom, CustomJvp, CustomVjp, OwnJvp
from nbx.passes.autodiff.linearity import zero_outputs
from nbx.passes.effects import have_effects
from nbx.tracing import convert, tracer, trees
from nbx.tracing.flow import subgraphs
from nbx.tracing.flow.outcome import Held
from nbx.tracing.flow.subgraphs import Call
from nbx.tracing.trace import current
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.views.storage import Constant, Storage

_HAS_OFFSET = (
    "this function's custom_jvp rule is not linear: for tangents of zero it does not give zero; "
    "multiply each term by a tangent"
)


def stop_gradient(x: object) -> Any:
    def stopped(leaf: object) -> object:
        if type(leaf) is not Tracer or leaf.storage.is_known:
            return leaf
        kind = leaf.kind if leaf.is_scalar else Kind.ARRAY
        return tracer.in_form(apply("stop_gradient", leaf.value), leaf.form, kind)

    return trees.mapped(stopped, x)


def checkpointed(call: Callable[[], object], arguments: object) -> Any:
    """The call is traced as usual. Then the work behind its results is put in a `Checkpoint`."""
    past = Past()
    result = call()
    leaves = trees.flatten((result, arguments))[0]
    storages = (x.storage.base for x in leaves if type(x) is Tracer and not x.storage.is_known)
    made = {
        x: x.value for x in storages if type(x) in (Storage, Constant) and is_continuous(x.value)
    }
    inside = {x for node in nodes_behind(made.values(), past) for x in node.results}
    if made := {storage: x for storage, x in made.items() if x in inside}:
        running, slots = Value((), np.dtype(bool)), [Value(*x.type) for x in made.values()]
        inputs, outputs = [Value(*STEP), running, *slots], [running, *made.values()]
        body, captured = branching.enclose(inputs, outputs, inside)
        op = Checkpoint(body, len(outputs), steps=1)
        _, *values = op.apply(full((), True, bool), *map(zeros_like, slots), *captured)
        for storage, value in zip(made, values, strict=True):
            storage.restore(value)
    return result


class _Floats:
    """The arrays of floats among some nested values."""

    def __init__(self, tree: object) -> None:
        self.leaves, self.structure = trees.flatten(tree)
        self.all = list(map(subgraphs.held, self.leaves))
        self.held = {n: x for n, x in enumerate(self.all) if x and subgraphs.is_inexact(x)}
        self.values = [x.value for x in self.held.values()]

    def replaced(self, arrays: Sequence[Array]) -> Any:
        new = dict(zip(self.held, arrays, strict=True))
        return self.structure.unflatten(new.get(n, x) for n, x in enumerate(self.leaves))

    def zeros(self) -> list[Held]:
        return [Held(zeros_like(x), Kind.ARRAY if x.shape else Kind.SCALAR) for x in self.values]

    def derivatives(self, arrays: Sequence[Tracer]) -> Any:
        """For a rule. Those of integers are zeros."""
        new = dict(zip(self.held, arrays, strict=True))
        zeros = (x and tracer.result(zeros_like(x.value)) for x in self.all)
        return self.structure.unflatten(new.get(n, x) for n, x in enumerate(zeros))

    def read(self, tree: object, name: str) -> list[Tracer]:
        """The derivatives that a rule gave."""
        leaves = subgraphs.leaves_like(self.structure, tree, name)
        found = [subgraphs.derivative(leaves[n], x.value.type, name) for n, x in self.held.items()]
        return list(map(tracer.result, filled(found, self.values)))


def _trace(function: Callable[[list[Tracer]], object], arguments: Sequence[Held]) -> Call:
    mode = current().differentiation
    call = Call(function, arguments, mode._replace(order=mode.order - 1, is_forward=False))
    if call.outcome.writes:
        raise UnsupportedError(
            "a function with a custom derivative cannot write to an array from outside it; "
            "return the new values"
        )
    return call


def _unchanged(function: Function, arguments: _Floats, arrays: list[Tracer]) -> tuple[Any, ...]:
    before = [x.value for x in arrays]
    result = function(arguments.replaced(arrays))
    if before != [x.value for x in arrays]:
        raise UnsupportedError(
            "a function with a custom derivative cannot write to its arguments; copy them"
        )
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ShapeError(f"a jvp rule or a forward rule must return a pair, not {result!r}")
    return tuple(result)


def _require_unseen(call: Call, first: int) -> None:
    """The arguments from the `first` on are derivatives, for which the call has only zeros."""
    shown = dependents(call.graph.inputs[first : len(call.values)], call.graph.outputs[-1:])
    if have_effects(x.node for x in shown if x.node):
        raise UnsupportedError(
            "a custom rule cannot print or log a tangent or a cotangent; look at what nbx.vjp or "
            "nbx.jvp gives instead"
        )


def _closed_over(call: Call) -> list[Value]:
    """What the first of a call's two results took from outside."""
    count = call.outcome.nesting.child(0).num_leaves
    graph = call.part([n for n in call.results if n < count])
    read = {*graph.outputs, *(x for node in graph.nodes for x in node.operands)}
    pairs = zip(call.captured, graph.inputs[len(call.values) :], strict=True)
    return [x for x, inside in pairs if inside in read and is_continuous(x)]


def _marked(
    kind: Callable[..., Custom],
    results: _Floats,
    arguments: _Floats,
    closed: Sequence[Value],
    given: Sequence[Value],
    found: Sequence[Value],
) -> Any:
    """The results, under a rule that makes the derivatives `found` from those `given`."""
    if not results.values:
        return results.replaced([])
    rule, needed = branching.enclose(given, found, dependents(given, found))
    op = kind(rule, len(results.values), len(arguments.values), len(closed))
    values = op.apply(*results.values, *arguments.values, *closed, *needed)
    pairs = zip(values, results.held.values(), strict=True)
    return results.replaced([replace(x, value=value).released() for value, x in pairs])


def with_jvp(rule: Function, args: Args, kind: type[Custom] = CustomJvp) -> Any:
    """`rule(args, tangents)` gives the result and its tangent."""
    arguments = _Floats(args)
    count = len(arguments.values)

    def run(arrays: list[Tracer]) -> tuple[object, list[Tracer]]:
        tangents = arguments.derivatives(arrays[count:])
        result, tangent = _unchanged(lambda xs: rule(xs, tangents), arguments, arrays[:count])
        return result, _Floats(result).read(tangent, "the tangent from a custom_jvp rule")

    call = _trace(run, [*arguments.held.values(), *arguments.zeros()])
    _require_unseen(call, count)
    result, tangents = call.commit()
    given = [Value(*x.type) for x in arguments.values]
    linear = call.part(list(call.results)[len(call.results) - len(tangents) :])
    if kind is CustomJvp:
        flags = [count <= n < 2 * count for n in range(len(linear.inputs))]
        for tangent, is_zero in zip(tangents, zero_outputs(tidied(linear), flags), strict=True):
            if not is_zero:
                convert.check(abs(tangent) > 0, UnsupportedError, _HAS_OFFSET)
    found = linear.inline([*arguments.values, *given, *call.captured])
    return _marked(kind, _Floats(result), arguments, _closed_over(call), given, found)


def with_vjp(forward: Function, backward: Function, args: Args) -> Any:
    """`forward(args)` gives the result and residuals, which `backward` takes with a cotangent."""
    arguments = _Floats(args)
    first = _trace(lambda xs: _unchanged(forward, arguments, xs), [*arguments.held.values()])
    result, residuals = first.commit()
    results = _Floats(result)

    def run(arrays: list[Tracer]) -> list[Tracer]:
        found = backward(trees.copied(residuals), results.derivatives(arrays))
        if not isinstance(found, tuple | list) or len(found) != len(args):
            raise ShapeError(
                f"a backward rule must return a tuple of {len(args)}, with a cotangent or None "
                f"for each argument, not {found!r}"
            )
        return arguments.read(tuple(found), "the cotangent from a backward rule")

    second = _trace(run, results.zeros())
    _require_unseen(second, 0)
    second.commit()  # For the checks that it makes of the residuals.
    given = [Value(*x.type) for x in results.values]
    found = second.part([*second.results]).inline([*given, *second.captured])
    kind = partial(CustomVjp, under_reverse=not current().differentiation.is_forward)
    return _marked(kind, results, arguments, _closed_over(first), given, found)


def with_rule(rule: Function) -> Callable[[Function], Callable[..., Any]]:
    """As `custom_jvp`, for nbx's own compositions."""

    def decorate(function: Function) -> Callable[..., Any]:
        return lambda *args: (
            with_jvp(rule, args, OwnJvp) if current().differentiation.order else function(*args)
        )

    return decorate
