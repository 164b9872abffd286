"""The rules that a primitive supplies."""

from collections.abc import Callable, Sequence

from nbx.ir.builder import Builder
from nbx.ir.graph import Node, Op, Value
from nbx.ir.index import Mask, Point
from nbx.ir.scalar.elements import Element

Read = Callable[[Value, Point, Mask], Element]
"""Gives one element of an operand. Where the mask is off, the point may be out of range."""


class Primitive(Op):
    def __call__(self, *operands: Value) -> Value:
        (result,) = self.apply(*operands)
        return result

    def apply(self, *operands: Value) -> tuple[Value, ...]:
        return Node(self, operands).results

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        """The results with a new first axis, which the operands all have.

        An operand that is not `mapped` is the same all along that axis.
        """
        return self.apply(*operands)


class Fusible(Primitive):
    """A primitive that can compute any one element of its result, and so needs no kernel."""

    @property
    def cost(self) -> int:
        """Simple instructions for each element."""
        return 1

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        raise NotImplementedError
