"""Sorts along the last axis, with NaN last. The compiler turns them into passes over integers.

A second operand gives some ranks for each row. Only those places need then be right, with no
greater element before each and no lesser one after it.
"""

from collections.abc import Sequence

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Node, Type, Value
from nbx.ops import indexed, views
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.elementwise import counter_dtype
from nbx.ops.tangents import zeros_like


@dataclass(frozen=True)
class Argsort(Primitive):
    """Where each element of the sorted rows comes from. Equal elements keep their order."""

    def __str__(self) -> str:
        return "argsort"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type(shape := operands[0].shape, counter_dtype(shape[-1]))]

    def varies(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        return [False]


@dataclass(frozen=True)
class Sort(Primitive):
    """Unless it is `stable`, equal floats with different bits, such as ±0, may change places.

    Given ranks, it is for a reader of those places alone.
    """

    stable: bool

    routes = uses_all = True

    def __str__(self) -> str:
        return "sort[stable]" if self.stable else "sort"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [operands[0].type]

    def origins(self, node: Node) -> Value:
        return Argsort()(*node.operands)

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return [tangents[0] and in_order(tangents[0], self.origins(node))]

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        (c,), (_, *ranks) = cotangents, node.operands
        return [c and _put_back(c, self.origins(node)), *(None for _ in ranks)]


@dataclass(frozen=True)
class Partition(Sort):
    """For a reader of every place, whose derivative must follow each element to where it went."""

    stable: bool = False

    def __str__(self) -> str:
        return "partition"

    def origins(self, node: Node) -> Value:
        return _put_back(Argsort()(node.operands[0]), Argsort()(*node.results))


def _put_back(x: Value, origins: Value) -> Value:
    return indexed.scatter(zeros_like(x), [origins], x, x.ndim - 1, distinct=True)


def in_order(x: Value, origins: Value) -> Value:
    return indexed.gather(x, [origins], x.ndim - 1)


def along(op: Sort | Argsort, x: Value, axis: int, *ranks: Value) -> Value:
    x = views.moveaxis(x, axis, -1)
    each = (views.broadcast(r, (*x.shape[:-1], r.shape[-1])) for r in ranks)
    return views.moveaxis(op(x, *each), -1, axis)
