"""A call of a user's function on stand-ins, kept as a graph that can be differentiated."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nbx.errors import DTypeError, ShapeError
from nbx.ir import dtypes
from nbx.ir.graph import Graph, Type, Value, dependents
from nbx.ops.elementwise import cast
from nbx.passes import branching
from nbx.tracing import convert, foreign, trees
from nbx.tracing.flow import outcome, paths
from nbx.tracing.flow.outcome import Held, Outcome
from nbx.tracing.trace import Differentiation, Trace
from nbx.tracing.tracer import Kind, Tracer


def held(leaf: object) -> Held | None:
    """An array or a number as it is now. None for anything else."""
    if type(leaf) is list or (hasattr(leaf, "__array__") and not outcome.is_numeric(leaf)):
        foreign.require_plain(leaf)
        x = convert.asarray(leaf)
        return Held(x.value, x.kind) if x.is_scalar else Held(x.value, Kind.ARRAY, x.form)
    return Held.of(leaf) if outcome.is_numeric(leaf) else None


def is_inexact(x: Held | None) -> bool:
    return x is not None and dtypes.kind(x.value.dtype) in "fc"


class Call:
    """`function` takes a list with a new array for each of `arguments`.

    `graph` takes their values and then those that it `captured` from outside. It gives the arrays
    and numbers among the results, then what was written to arrays outside, then the statuses.
    """

    def __init__(
        self,
        function: Callable[[list[Tracer]], object],
        arguments: Sequence[Held],
        mode: Differentiation,
    ) -> None:
        self.values = [x.value for x in arguments]
        inputs = [Value(*x.type) for x in self.values]
        stand_ins = [replace(x, value=value) for value, x in zip(inputs, arguments, strict=True)]
        with Trace().opened() as trace:
            trace.differentiation, trace.is_sequential = mode, True
            self.outcome = paths.explore(
                lambda: function([x.released() for x in stand_ins]), is_sequential=True
            )
        leaves = self.outcome.leaves
        self.results = {n: Held.of(x) for n, x in enumerate(leaves) if outcome.is_numeric(x)}
        outputs = [x.value for x in self.results.values()]
        outputs += [*self.outcome.writes.values(), self.outcome.statuses]
        inside = dependents(inputs, outputs)
        self.graph, self.captured = branching.enclose(inputs, outputs, inside)

    @property
    def operands(self) -> list[Value]:
        return [*self.values, *self.captured]

    def part(self, leaves: Sequence[int]) -> Graph:
        """The graph of just some leaves of the result."""
        outputs = dict(zip(self.results, self.graph.outputs, strict=False))
        return Graph(self.graph.inputs, tuple(outputs[n] for n in leaves))

    def commit(self) -> Any:
        """Makes the call happen in the current trace, and gives its result."""
        found = iter(self.graph.inline(self.operands))
        new = {n: replace(x, value=next(found)) for n, x in self.results.items()}
        leaves = [new[n] if type(x) is Held else x for n, x in enumerate(self.outcome.leaves)]
        writes = {storage: next(found) for storage in self.outcome.writes}
        return Outcome(next(found), self.outcome.structure, leaves, writes).commit()


def leaves_like(structure: trees.Structure, tree: object, name: str) -> list[object]:
    """A list of numbers may stand for an array, and None for a whole branch."""
    for lists_are_arrays in (False, True):
        leaves, own = trees.flatten(tree, lists_are_arrays)
        found = dict(zip(own.paths(), leaves, strict=True))
        wanted = structure.paths()
        whole = {path for path in found if found[path] is None}
        cut = [path for path in wanted if any(path[:n] in whole for n in range(len(path) + 1))]
        if found.keys() - whole == {*wanted} - {*cut}:
            return [found.get(path) for path in wanted]
    model = structure.unflatten([...] * structure.num_leaves)
    raise ShapeError(
        f"{name} must be nested as {model} is, but is {tree!r}".replace("Ellipsis", "*")
    )


def derivative(leaf: object, model: Type, name: str) -> Value | None:
    """A tangent or a cotangent that a user gave for a value of some type."""
    if leaf is None or dtypes.kind(model.dtype) not in "fc":
        return None
    if (x := held(leaf)) is None:
        raise DTypeError(f"{name} must hold arrays and numbers, not {leaf!r}")
    if x.value.shape != model.shape:
        raise ShapeError(f"{name} has shape {x.value.shape}, but is for a value of {model.shape}")
    if not np.can_cast(x.value.dtype, model.dtype, "same_kind"):
        raise DTypeError(f"{name} is {x.value.dtype}, but is for a value of {model.dtype}")
    return cast(x.value, model.dtype)
