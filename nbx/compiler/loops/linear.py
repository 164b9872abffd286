"""Integers of a graph as linear forms, over scalars and over positions along axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from nbx.ir.graph import Shape, Value
from nbx.ir.index import Var
from nbx.ops.elementwise import apply, cast, full
from nbx.ops.views import View

INT = np.dtype(np.int64)

Term = Value | Var
"""A scalar of the graph, or a position along an axis."""


class Linear:
    __slots__ = ("const", "terms")

    def __init__(self, const: int = 0, terms: Iterable[tuple[Term, int]] = ()) -> None:
        self.const, self.terms = const, {term: factor for term, factor in terms if factor}

    @staticmethod
    def of(term: Term) -> Linear:
        return Linear(0, [(term, 1)])

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.const + other, self.terms.items())
        terms = self.terms | {x: self.terms.get(x, 0) + n for x, n in other.terms.items()}
        return Linear(self.const + other.const, terms.items())

    def __mul__(self, by: int) -> Linear:
        return Linear(self.const * by, ((x, n * by) for x, n in self.terms.items()))

    def __neg__(self) -> Linear:
        return self * -1

    def __sub__(self, other: Linear | int) -> Linear:
        return self + -other

    def __eq__(self, other: object) -> bool:
        return type(other) is Linear and (self.const, self.terms) == (other.const, other.terms)

    def __hash__(self) -> int:
        return hash((self.const, frozenset(self.terms.items())))

    @property
    def scalars(self) -> dict[Value, int]:
        return {x: n for x, n in self.terms.items() if isinstance(x, Value)}

    def without(self, *terms: Term) -> Linear:
        return Linear(self.const, ((x, n) for x, n in self.terms.items() if x not in terms))

    def value(self) -> Value:
        """In the graph, if it has no positions."""
        parts = [
            cast(x, INT) if n == 1 else apply("multiply", cast(x, INT), integer(n))
            for x, n in self.scalars.items()
        ]
        if self.const or not parts:
            parts.append(integer(self.const))
        return reduce(lambda x, y: apply("add", x, y), parts)


def integer(number: int) -> Value:
    """It wraps, as the arithmetic that it comes from does."""
    return full((), (number + 2**63) % 2**64 - 2**63, INT)


def is_index(x: Value) -> bool:
    return not x.shape and x.dtype == INT


def positions(shape: Shape) -> tuple[Linear, ...]:
    return tuple(Linear.of(Var(size)) if size > 1 else Linear() for size in shape)


def through(view: View, at: Sequence[Linear]) -> tuple[Linear, ...]:
    """The position in a view's operand."""
    return tuple(
        sum((i * step for i, step in zip(at, c.steps, strict=True) if step), Linear(c.start))
        for c in view.coordinates
    )
