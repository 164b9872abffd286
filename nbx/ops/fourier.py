"""Discrete Fourier transforms along one axis, with no normalisation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Node, Type, Value
from nbx.ops import views
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.elementwise import apply, counter_dtype, full, iota
from nbx.ops.tangents import filled

Kind = Literal["forward", "backward", "from_real", "to_real"]


@dataclass(frozen=True)
class Fft(Primitive):
    """A transform of `length` points, of which there are at least two.

    | Kind        | Exponent | Operand                     | Result                      |
    |-------------|----------|-----------------------------|-----------------------------|
    | "forward"   | Negative | Real or complex             | Complex                     |
    | "backward"  | Positive | Complex                     | Complex                     |
    | "from_real" | Negative | Real                        | The first `length // 2 + 1` |
    | "to_real"   | Positive | The first `length // 2 + 1` | Real                        |
    """

    kind: Kind
    axis: int
    length: int

    uses_all = True

    def __str__(self) -> str:
        return f"fft[{self.kind}, axis {self.axis}]"

    def infer(self, *operands: Value) -> Sequence[Type]:
        (x,) = operands
        size = self.length // 2 + 1 if self.kind == "from_real" else self.length
        dtype = np.finfo(x.dtype).dtype if self.kind == "to_real" else np.result_type(x.dtype, 1j)
        return [Type(views.with_axis(x.shape, self.axis, size), dtype)]

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        return replace(self, axis=self.axis + 1).apply(*operands)

    def flops(self, node: Node) -> float:
        return 5 * min(node.operands[0].size, node.results[0].size) * math.log2(self.length)

    def rereads(self, node: Node, operand: int) -> tuple[int, bool]:
        return node.operands[0].size * (2 if self.kind == "to_real" else 1), True

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return [t and self(t) for t in tangents]

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        """The matrix of a complex transform is symmetric, and the real ones are adjoint."""
        (c,), (x,) = filled(cotangents, node.results), node.operands
        if self.kind == "from_real":
            return [replace(self, kind="to_real")(self._weighted_conjugate(c, 0.5))]
        if self.kind == "to_real":
            return [self._weighted_conjugate(replace(self, kind="from_real")(c), 2)]
        return [self(c) if x.dtype == c.dtype else apply("real", self(c), dtype=x.dtype)]

    def _weighted_conjugate(self, half: Value, weight: float) -> Value:
        """The weight is for the frequencies that also stand for their mirror images."""
        counter = counter_dtype(2 * self.length)
        k = iota(half.shape, self.axis, counter)
        is_paired = apply(
            "logical_and",
            apply("greater", k, full((), 0, counter), dtype=bool),
            apply("less", k, full((), (self.length + 1) // 2, counter), dtype=bool),
        )
        weighted = apply("multiply", half, full((), weight, half.dtype))
        return apply("conjugate", apply("where", is_paired, weighted, half))
