"""The one way out of the program: a call of a function on the host."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nbx.errors import Location, UnsupportedError
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Node, Shape, Type, Value
from nbx.ops import views
from nbx.ops.base import Derivatives, Primitive

TOKEN = np.int32(2**31 - 1)
"""What a call gives once it has returned. As a status, it says that nothing has failed."""


@dataclass(frozen=True, eq=False)
class Callee:
    """`function` takes arrays that are its own to keep, and gives an array of each of `results`.

    One that `is_vectorized` also takes a batch, along one new first axis of every array.
    """

    name: str
    function: Callable[..., Sequence[np.ndarray]]
    results: tuple[Type, ...]
    has_effects: bool = False
    is_vectorized: bool = False
    location: Location | None = None
    # For a device function: from an architecture, its symbol and its PTX.
    for_cuda: Callable[[str], tuple[str, str]] | None = None

    def types(self, batch: Shape) -> list[Type]:
        """Of the token and the results."""
        return [
            Type((*batch, *shape), dtype) for shape, dtype in (((), TOKEN.dtype), *self.results)
        ]

    def no_derivative(self) -> UnsupportedError:
        return UnsupportedError(
            f"nbx cannot differentiate {self.name}, which is not traced; "
            "give it a rule with nbx.custom_jvp, or pass it nbx.stop_gradient(x)",
            self.location,
        )


@dataclass(frozen=True)
class CallOut(Primitive):
    """What is called has no derivative."""

    callee: Callee

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return [MissingTangent(self.callee)(x) for x in node.results]

    def _no_derivative(self, node: Node) -> UnsupportedError:
        return self.callee.no_derivative()


@dataclass(frozen=True)
class HostCall(CallOut):
    """Calls a function on its other operands if the first is true, and otherwise gives zeros.

    Its first result is a token. The first operand of each later call is computed from that, so
    calls keep their order and none is dropped, with no rule but that data flows.

    Results have the axes of `batch_shape` in front. So have operands, where each may have size 1.
    """

    batch_shape: Shape = ()

    takes_epilogue = False
    reads_memory = True

    def __str__(self) -> str:
        return f"host_call[{self.callee.name} at {id(self.callee):#x}]"

    @property
    def has_effects(self) -> bool:
        return self.callee.has_effects

    def infer(self, *operands: Value) -> Sequence[Type]:
        return self.callee.types(self.batch_shape)

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        pairs = zip(operands, mapped, strict=True)
        size = operands[0].shape[0]
        given = (x if m else views.take_range(x, 0, range(min(size, 1))) for x, m in pairs)
        return replace(self, batch_shape=(size, *self.batch_shape)).apply(*given)

    def run(self, is_reached: np.ndarray, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        """The results, for real operands."""
        callee, rank = self.callee, len(self.batch_shape)
        if not rank and is_reached:
            return [np.asarray(TOKEN), *callee.function(*arrays)]
        token, *results = (np.zeros(*type_) for type_ in callee.types(self.batch_shape))
        token[...] = TOKEN
        is_reached = np.broadcast_to(is_reached, self.batch_shape)
        batches = [np.broadcast_to(x, (*self.batch_shape, *x.shape[rank:])) for x in arrays]
        if callee.is_vectorized and is_reached.any():
            found = callee.function(*(x[is_reached] for x in batches))
            for result, rows in zip(results, found, strict=True):
                result[is_reached] = rows
            return [token, *results]
        for at in map(tuple, np.argwhere(is_reached)):
            found = callee.function(*(np.array(x[at]) for x in batches))
            for result, row in zip(results, found, strict=True):
                result[at] = row
        return [token, *results]


@dataclass(frozen=True)
class MissingTangent(Primitive):
    """That of a call's result. It is an error only if it is used, and no rule replaces it."""

    callee: Callee

    def __str__(self) -> str:
        return "missing_tangent"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [operands[0].type]

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return node.results

    def _no_derivative(self, node: Node) -> UnsupportedError:
        return self.callee.no_derivative()
