"""The rules that a primitive supplies."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeVar

from nbx.errors import UnsupportedError
from nbx.ir.builder import Builder
from nbx.ir.graph import Node, Op, Value, make
from nbx.ir.index import Mask, Point
from nbx.ir.scalar.elements import Element

Read = Callable[[Value, Point, Mask], Element]
"""Gives one element of an operand. Where the mask is off, the point may be out of range."""

Derivatives = Sequence[Value | None]
"""A tangent or a cotangent for each of some values. None stands for zero."""


F = TypeVar("F", bound=Callable[..., object])


class Primitive(Op):
    """One that is not `Fusible` has a kernel of its own: see `nbx.kernels.common.lowering`."""

    runs_in_row: ClassVar[bool] = False
    """Whether it also has a schedule for one row of a larger kernel."""

    takes_epilogue: ClassVar[bool] = True
    """Whether its kernel can hand each element of its results straight to their reader."""

    gains_from_tiles: ClassVar[bool] = False
    """Whether it reads each element many times, so that a large one wants the whole machine."""

    reads_memory: ClassVar[bool] = False
    """Whether its operands must be stored, since no work can be fused before it."""

    is_sequential: ClassVar[bool] = False
    """Whether it has much work for each row, and no way to share that among threads."""

    reads_once: ClassVar[bool] = False
    """Whether it reads each element of its operands just once, in its inner loop."""

    uses_all: ClassVar[bool] = False
    """Whether every element of its operands is sure to have a part in the results."""

    @property
    def has_effects(self) -> bool:
        """Whether it must run exactly as often as it is reached, and in order."""
        return False

    @property
    def overwrites(self) -> Mapping[int, int]:
        """By the number of an operand, that of the result which starts as a copy of it."""
        return {}

    @classmethod
    def defines(cls, name: str) -> Callable[[F], F]:
        """Sets a method from a later module, for a rule that is written with later primitives."""
        assert hasattr(cls, name)

        def define(function: F) -> F:
            setattr(cls, name, function)
            return function

        return define

    def __call__(self, *operands: Value) -> Value:
        (result,) = self.apply(*operands)
        return result

    def apply(self, *operands: Value) -> tuple[Value, ...]:
        return make(self, operands)

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        """The results with a new first axis, which the operands all have.

        An operand that is not `mapped` is the same all along that axis. A result that turns out
        to be the same all along it may be given without it. This default suits a primitive that
        treats all leading axes alike.
        """
        return self.apply(*operands)

    def row(self, node: Node) -> Primitive | None:
        """Undoes `batch`: what makes one row of the results from the same row of each operand."""
        return None

    def positions(self, node: Node) -> int:
        """How many positions its kernel visits."""
        return node.results[0].size

    def flops(self, node: Node) -> float:
        """How many operations its kernel does on floats, for `profile`. NaN if that is unknown."""
        return math.nan

    def read_with(self, operand: int) -> int:
        """The first operand that its kernel reads at the same times and positions as this one."""
        return operand

    def rereads(self, node: Node, operand: int) -> tuple[int, bool]:
        """How many elements of an operand it computes, and whether outside its inner loop."""
        size = node.operands[operand].size
        return (size, False) if self.reads_once else (2 * size, True)

    def varies(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        """Which results have a derivative, given which operands have."""
        return [True] * len(node.results)

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        """The tangents of the results, given those of the operands."""
        raise self._no_derivative(node)

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        """The cotangents of the operands that are `active`, given those of the results."""
        raise self._no_derivative(node)

    def vjp_of_all(
        self, node: Node, cotangents: Derivatives, active: Sequence[bool]
    ) -> Derivatives:
        """The same, if it drops nothing, and every element of the results is known to be used."""
        return self.vjp(node, cotangents, active)

    def drops(self, node: Node) -> bool:
        """Whether some element of an operand may have no part in the results."""
        return not self.uses_all

    @property
    def routes(self) -> bool:
        """Whether the one result is only picked, or summed, from the elements of the operands."""
        return False

    def added_to(self, node: Node, total: Value) -> Value | None:
        """The result plus `total`, if there is a cheaper way than to add every element."""
        return None

    def _no_derivative(self, node: Node) -> UnsupportedError:
        message = f"nbx cannot differentiate {type(self).__name__}; use nbx.custom_jvp round it"
        return UnsupportedError(message, node.origin)


class Fusible(Primitive):
    """A primitive that can compute any one element of its result, and so needs no kernel."""

    @property
    def cost(self) -> int:
        """Simple instructions for each element."""
        return 1

    def keeps_position(self, operand: int) -> bool:
        """Whether an operand is read just where the result is wanted."""
        return False

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        """The result at a position, each index of which may be a vector. Pass `mask` to `read`."""
        raise NotImplementedError(
            f"{type(self).__name__} is fusible, but has no rule for `element`"
        )
