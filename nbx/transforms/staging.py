"""One call of a function, from its arguments to a trace, and from a trace to its results."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from nbx.compiler.program import Program, lift_constants
from nbx.errors import ArgumentError, DTypeError, TargetError
from nbx.ir.graph import Graph, Shape, Type, Value
from nbx.ops import views
from nbx.targets import lookup
from nbx.targets.base import Target
from nbx.tracing import convert, tracer, trees
from nbx.tracing.number import WEAK, Number
from nbx.tracing.tape import Slot, exact
from nbx.tracing.trace import Trace
from nbx.tracing.tracer import Tracer


@dataclass(frozen=True, init=False)
class ShapeDtypeStruct:
    """Stands for an array in `lower`, which needs no data."""

    shape: Shape
    dtype: np.dtype

    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        object.__setattr__(self, "shape", convert.shape(shape))
        object.__setattr__(self, "dtype", convert.dtype(dtype))


class _ArraySpec(NamedTuple):
    """`stored` is the shape once broadcasts are undone."""

    shape: Shape
    stored: Type


class Arguments:
    """A call's arrays and scalars, and a key that is equal for calls that can share a trace.

    With `keep_others`, only arrays are traced, and any other leaf passes through as it is.
    """

    def __init__(self, tree: Any, keep_others: bool = False) -> None:
        self.leaves, self.structure = trees.flatten(tree, lists_are_arrays=True)
        self.keep_others = keep_others
        self.arrays: list[Any] = []
        self.scalars: list[Any] = []
        self.specs = tuple(map(self._classify, self.leaves))

    @property
    def key(self) -> Hashable:
        return self.structure, self.specs

    def _classify(self, leaf: Any) -> Any:
        if type(leaf) is ShapeDtypeStruct:
            self.arrays.append(leaf)
            return _ArraySpec(leaf.shape, Type(leaf.shape, leaf.dtype))
        if type(leaf) in WEAK or isinstance(leaf, np.number | np.bool_):
            if self.keep_others:
                return None
            self.scalars.append(leaf)
            return type(leaf)
        if type(leaf) is list or (hasattr(leaf, "__array__") and not isinstance(leaf, str | type)):
            leaf = np.asanyarray(leaf)
            self.arrays.append(data := convert.compact(leaf))
            return _ArraySpec(leaf.shape, Type(data.shape, data.dtype))
        if self.keep_others:
            return None
        if leaf is None or isinstance(leaf, bool | str | np.dtype | type):
            return (exact(leaf),)
        raise DTypeError(
            f"an argument of type {type(leaf).__name__} is not an array or a number; "
            "name it in static_argnums or static_argnames"
        )

    def stand_ins(self, trace: Trace) -> tuple[Any, list[Value]]:
        """The arguments to trace with, and the graph's inputs."""
        leaves: list[Any] = []
        inputs: list[Value] = []
        for leaf, spec in zip(self.leaves, self.specs, strict=True):
            if isinstance(spec, _ArraySpec):
                inputs.append(Value(*spec.stored))
                leaves.append(tracer.array(views.broadcast(inputs[-1], spec.shape)))
            elif isinstance(spec, type):
                leaves.append(Number(trace, trace.recording.tape.argument(leaf)))
            else:
                leaves.append(leaf)
        return self.structure.unflatten(leaves), inputs


class _Output(NamedTuple):
    number: int
    is_scalar: bool


class Staged:
    """A traced function, which serves any call with the same key that its tape accepts."""

    def __init__(
        self, function: Callable[[Any], Any], arguments: Arguments, target: str | Target | None
    ) -> None:
        outputs: list[Value] = []
        with Trace().opened() as trace:
            tree, inputs = arguments.stand_ins(trace)
            leaves, self._structure = trees.flatten(function(tree))
            self._results = [self._result(leaf, outputs) for leaf in leaves]
        self.tape, self._checks = trace.recording.tape, trace.checks
        flags = (check.failed for check in self._checks)
        graph = Graph((*inputs, *self.tape.feeds), (*outputs, *flags))
        self.graph, self._constants = lift_constants(graph)
        self.target = _choose_target(target, trace.recording.targets)

    @staticmethod
    def _result(leaf: Any, outputs: list[Value]) -> Any:
        if type(leaf) is Number:
            return leaf.slot
        if isinstance(leaf, Tracer | np.ndarray):
            outputs.append(convert.value(leaf))
            return _Output(len(outputs) - 1, type(leaf) is Tracer and leaf.is_scalar)
        if leaf is None or isinstance(leaf, (*WEAK, str, np.generic, np.dtype, type)):
            return leaf
        raise DTypeError(
            f"a compiled function cannot return a {type(leaf).__name__}; "
            "return arrays and numbers, in tuples, lists or dicts"
        )

    @cached_property
    def program(self) -> Program:
        return Program(self.graph, self.target)

    def run(self, program: Program, arrays: Sequence[Any], scalars: Sequence[Any]) -> Any:
        """`scalars` has the value of each slot of the tape."""
        if any(type(array) is ShapeDtypeStruct for array in arrays):
            raise ArgumentError(
                "a ShapeDtypeStruct has no data; pass it to lower, or pass an array"
            )
        feeds = (scalars[slot.number] for slot in self.tape.feeds.values())
        outputs = program([*arrays, *feeds, *self._constants])
        for check, failed in zip(reversed(self._checks), reversed(outputs), strict=False):
            if failed:
                raise check.error(check.message, check.location)

        def fill(result: Any) -> Any:
            if type(result) is _Output:
                return outputs[result.number][()] if result.is_scalar else outputs[result.number]
            return scalars[result.number] if type(result) is Slot else result

        return self._structure.unflatten(map(fill, self._results))


def _choose_target(outer: str | Target | None, inner: Sequence[Any]) -> Target:
    """The outermost function that names a target decides."""
    if outer is not None or not inner:
        return lookup.resolve(outer)
    first, *others = dict.fromkeys(map(lookup.resolve, dict.fromkeys(inner)))
    if others:
        raise TargetError(
            f"one program cannot run on both {first} and {others[0]}; "
            "give the outer function a target"
        )
    return first
