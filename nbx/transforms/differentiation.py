"""What `jvp`, `vjp`, `grad` and the Jacobians do in a trace. The signatures are JAX's."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nbx.errors import ArgumentError, DTypeError, ShapeError
from nbx.internals.lazy import dataclass
from nbx.internals.typing import Args, Function, Keywords, Unary
from nbx.ir import dtypes
from nbx.ir.graph import Graph, Type, Value, dependents
from nbx.ops import views
from nbx.ops.base import Derivatives
from nbx.ops.elementwise import apply, cast, full, iota
from nbx.ops.tangents import filled, present
from nbx.passes import batching, branching
from nbx.passes.autodiff import modes
from nbx.tracing import convert, tracer, trees
from nbx.tracing.flow import subgraphs
from nbx.tracing.flow.outcome import Held
from nbx.tracing.flow.subgraphs import Call
from nbx.tracing.python import effects, epilogue, intercept
from nbx.tracing.trace import Differentiation, current
from nbx.tracing.tracer import Kind, Tracer


@dataclass(frozen=True)
class Nest:
    """The nesting of some arrays, and the type of each. A leaf that is None has none.

    Nor have the `settings`, the fields of dataclasses that are not numbers, which are passed on.
    """

    structure: trees.Structure
    types: tuple[Type | None, ...]
    settings: tuple[tuple[int, object], ...] = ()

    def read(self, tree: object, name: str) -> Derivatives:
        """The derivatives that a user gave for these arrays."""
        pairs = zip(subgraphs.leaves_like(self.structure, tree, name), self.types, strict=True)
        return [subgraphs.derivative(leaf, type_, name) for leaf, type_ in pairs if type_]

    def build(self, items: Sequence[object]) -> Any:
        rest, settings = iter(items), dict(self.settings)
        leaves = (next(rest) if x else settings.get(n) for n, x in enumerate(self.types))
        return self.structure.unflatten(leaves)

    def release(self, found: Derivatives) -> Any:
        pairs = zip(found, present(self.types), strict=True)
        return self.build([tracer.result(x or full(t.shape, 0, t.dtype)) for x, t in pairs])


class _Differentiated:
    """A call of `fun`, as a function of the arrays in `primals`."""

    def __init__(
        self, fun: Unary, primals: object, has_aux: bool, is_forward: bool, allow_int: bool = False
    ) -> None:
        leaves, structure = trees.flatten(primals, lists_are_arrays=True)
        settings = {n: leaves[n] for n in trees.settings_in(leaves, structure)}
        given = [
            None
            if leaf is None or number in settings
            else _primal(leaf, allow_int, structure, number)
            for number, leaf in enumerate(leaves)
        ]
        self.inputs = Nest(
            structure, tuple(x.value.type if x else None for x in given), tuple(settings.items())
        )

        def run(arrays: list[Tracer]) -> tuple[object, ...]:
            rest, before = iter(arrays), current().recording.outside.save()
            own = [next(rest) if x else settings.get(n) for n, x in enumerate(given)]
            result = effects.call(fun, structure, own)
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise ShapeError(f"with has_aux the function must return a pair, not {result!r}")
            pair = tuple(result) if has_aux else (result, None)
            return *pair, epilogue.taken_back(before, pair)

        mode = Differentiation(current().differentiation.order + 1, is_forward, keeps_branches=True)
        call = Call(run, present(given), mode)
        nesting = call.outcome.nesting.child(0)
        leaves = list(call.outcome.leaves[: nesting.num_leaves])
        if odd := [x for n, x in enumerate(leaves) if x is not None and n not in call.results]:
            raise DTypeError(f"the function must return arrays and numbers, not {odd[0]!r}")
        self.outputs = Nest(
            nesting, tuple(x if x is None else Held.of(x).value.type for x in leaves)
        )
        self.graph = call.part([n for n, x in enumerate(leaves) if x is not None])
        self.operands, self.count = call.operands, len(call.values)
        value, aux, stores = call.commit()
        self.value, self.aux = stores.make((value, aux))

    def push(self, tangents: Derivatives) -> Derivatives:
        fixed = [None] * (len(self.operands) - self.count)
        return modes.push(self.graph, self.operands, [*tangents, *fixed])

    def pull(self, cotangents: Derivatives) -> Derivatives:
        active = [n < self.count for n in range(len(self.operands))]
        return modes.pull(self.graph, self.operands, cotangents, active)[: self.count]


def _primal(leaf: object, allow_int: bool, structure: trees.Structure, number: int) -> Held:
    if (x := subgraphs.held(leaf)) is None:
        raise DTypeError(f"cannot differentiate with respect to {leaf!r}; close over it instead")
    if not (subgraphs.is_inexact(x) or allow_int):
        place = trees.place_of(structure, number)
        raise DTypeError(
            f"cannot differentiate with respect to an input of {x.value.dtype}"
            f"{place and f', at {place}'}; "
            "convert it to float, as in 2.0 or x.astype(float), or close over it"
        )
    return x


def jvp(fun: Function, primals: Args, tangents: Args, has_aux: bool) -> object:
    f = _Differentiated(lambda args: intercept.call(fun, *args), primals, has_aux, is_forward=True)
    found = f.outputs.release(f.push(f.inputs.read(tangents, "the tangent")))
    return (f.value, found, f.aux) if has_aux else (f.value, found)


@dataclass(frozen=True)
class Transpose:
    """`graph` takes a cotangent for each of the `outputs`, and then some saved values."""

    graph: Graph
    inputs: Nest
    outputs: Nest

    def __call__(self, saved: Sequence[object], cotangent: object) -> object:
        given = self.outputs.read(cotangent, "the cotangent")
        values = [*filled(given, self.graph.inputs[: len(given)]), *map(convert.value, saved)]
        return self.inputs.release(self.graph.inline(values))


def vjp(fun: Function, primals: Args, has_aux: bool) -> tuple[object, Transpose, Args, object]:
    """The value, the transpose, what that needs, and the auxiliary result."""
    f = _Differentiated(lambda args: intercept.call(fun, *args), primals, has_aux, is_forward=False)
    seeds = [Value(*x.type) for x in f.graph.outputs]
    found = filled(f.pull(seeds), f.operands[: f.count])
    graph, saved = branching.enclose(seeds, found, dependents(seeds, found))
    arrays = [tracer.of_kind(x, Kind.ARRAY) for x in saved]
    return f.value, Transpose(graph, f.inputs, f.outputs), arrays, f.aux


@dataclass(frozen=True)
class Request:
    """The options that `grad` and the Jacobians share."""

    argnums: int | tuple[int, ...]
    has_aux: bool
    holomorphic: bool
    allow_int: bool = False

    def trace(
        self, fun: Function, args: Args, keywords: Keywords, is_forward: bool
    ) -> _Differentiated:
        numbers = self.argnums if isinstance(self.argnums, tuple) else (self.argnums,)
        places = [n % len(args) for n in numbers if -len(args) <= n < len(args)]
        if len(set(places)) < len(numbers):
            raise ArgumentError(
                f"argnums {self.argnums} must name different ones of the {len(args)} positional "
                "arguments; one that is passed by keyword cannot be differentiated"
            )

        def partly(chosen: Any) -> object:
            new = dict(zip(places, chosen if numbers is self.argnums else [chosen], strict=True))
            return intercept.call(fun, *(new.get(n, x) for n, x in enumerate(args)), **keywords)

        primals = tuple(args[n] for n in places) if numbers is self.argnums else args[places[0]]
        f = _Differentiated(partly, primals, self.has_aux, is_forward, self.allow_int)
        self._check(present(f.inputs.types), present(f.outputs.types), is_forward)
        return f

    def _check(self, inputs: Sequence[Type], outputs: Sequence[Type], is_forward: bool) -> None:
        if odd := [x for x in outputs if dtypes.kind(x.dtype) not in "fc"]:
            raise DTypeError(
                f"the function returns {odd[0].dtype}, which has no derivative; "
                "return floats, and anything else through has_aux"
            )
        if self.holomorphic:
            if odd := [x for x in (*inputs, *outputs) if x.dtype.kind != "c"]:
                raise DTypeError(f"holomorphic=True is for complex values, not {odd[0].dtype}")
        elif any(x.dtype.kind == "c" for x in (inputs if is_forward else outputs)):
            side, other = ("input", "jacrev or jvp") if is_forward else ("result", "jacfwd or vjp")
            raise DTypeError(
                f"the function has a complex {side}; pass holomorphic=True if it is holomorphic, "
                f"or else use {other}"
            )


def value_and_grad(
    fun: Function, request: Request, args: Args, keywords: Keywords
) -> tuple[Any, object]:
    f = request.trace(fun, args, keywords, is_forward=False)
    if not f.outputs.structure.is_leaf() or [x.shape for x in f.graph.outputs] != [()]:
        described = f.outputs.build([str(x.type) for x in f.graph.outputs])
        raise ShapeError(
            f"grad needs a function that returns a scalar, not {described}; "
            "sum the result, pass has_aux=True for further results, or use jacrev or vjp"
        )
    gradient = f.inputs.release(f.pull([full((), 1, f.graph.outputs[0].dtype)]))
    return ((f.value, f.aux) if request.has_aux else f.value), gradient


def grad(fun: Function, request: Request, args: Args, keywords: Keywords) -> Any:
    value, gradient = value_and_grad(fun, request, args, keywords)
    return (gradient, value[1]) if request.has_aux else gradient


def jacfwd(fun: Function, request: Request, args: Args, keywords: Keywords) -> object:
    f = request.trace(fun, args, keywords, is_forward=True)
    columns = [*_on_bases(f.push, f.operands[: f.count], f.graph.outputs)]
    blocks = [[views.moveaxis(x[n], 0, -1) for x in columns] for n in range(len(f.graph.outputs))]
    return _jacobian(f, blocks, request)


def jacrev(fun: Function, request: Request, args: Args, keywords: Keywords) -> object:
    f = request.trace(fun, args, keywords, is_forward=False)
    return _jacobian(f, [*_on_bases(f.pull, f.graph.outputs, f.operands[: f.count])], request)


def _on_bases(
    linear: Callable[[Derivatives], Derivatives], sources: Sequence[Value], results: Sequence[Value]
) -> Iterator[list[Value]]:
    """For each source, the results for a batch of all its unit arrays."""
    for number, x in enumerate(sources):
        unit, size = Value(*x.type), x.size
        found = filled(
            linear([unit if n == number else None for n in range(len(sources))]), results
        )
        graph, captured = branching.enclose([unit], found, dependents([unit], found))
        rows, columns = (iota((size, size), axis, np.dtype(np.int64)) for axis in range(2))
        units = views.reshape(
            cast(apply("equal", rows, columns, dtype=bool), x.dtype), (size, *x.shape)
        )
        yield batching.call(graph, [units, *captured], size)


def _jacobian(f: _Differentiated, blocks: Sequence[Sequence[Value]], request: Request) -> object:
    """Nested as the result is, and within that as the arguments are."""

    def row(y: Value, found: Sequence[Value]) -> object:
        pairs = zip(found, f.operands, strict=False)
        return f.inputs.release([views.reshape(block, y.shape + x.shape) for block, x in pairs])

    jacobian = f.outputs.build(list(map(row, f.graph.outputs, blocks)))
    return (jacobian, f.aux) if request.has_aux else jacobian
