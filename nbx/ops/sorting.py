"""Sorts along the last axis, with NaN last. The compiler turns them into passes over integers."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    """Unless it is `stable`, equal floats with different bits, such as ±0, may change places."""

    stable: bool

    def __str__(self) -> str:
        return "sort[stable]" if self.stable else "sort"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [operands[0].type]

    def drops(self, node: Node) -> bool:
        return False

    def routes(self, node: Node) -> bool:
        return True

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return [t and in_order(t, Argsort()(*node.operands)) for t in tangents]

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        (c,), origins = cotangents, Argsort()(*node.operands)
        return [c and indexed.scatter(zeros_like(c), [origins], c, c.ndim - 1, distinct=True)]


def in_order(x: Value, origins: Value) -> Value:
    return indexed.gather(x, [origins], x.ndim - 1)


def along(op: Sort | Argsort, x: Value, axis: int) -> Value:
    return views.moveaxis(op(views.moveaxis(x, axis, -1)), -1, axis)
