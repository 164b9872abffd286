"""Binary search, unrolled and with no branches, so that it fuses."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr, where
from nbx.ir.graph import Node, Type, Value
from nbx.ir.index import Index, Mask, Point, lanes
from nbx.ir.scalar import elements, floats, table
from nbx.ir.scalar.elements import Element
from nbx.ops.base import Fusible, Primitive, Read
from nbx.ops.elementwise import counter_dtype, full

Test = Callable[..., Expr]


@dataclass(frozen=True)
class Search(Fusible):
    """How many of a sorted row come before each wanted element, or with `ties`, not after it.

    The operands are (batch..., size) and (batch..., wanted...).
    """

    size: int
    ties: bool

    def __str__(self) -> str:
        return f"search[{'right' if self.ties else 'left'}]"

    @property
    def cost(self) -> int:
        return 4 * self.size.bit_length()

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type(operands[1].shape, counter_dtype(self.size))]

    def keeps_position(self, operand: int) -> bool:
        return operand == 1

    def row(self, node: Node) -> Primitive | None:
        return self if node.operands[0].ndim > 1 else None

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        """The lanes of a vector search one row as scalars, since each probe waits for the last."""
        rows, dtype = node.operands[0], node.results[0].dtype
        row, wanted = at[: rows.ndim - 1], read(node.operands[1], at, mask)
        (passes, key), mask = self._test(wanted, rows.dtype), mask if row else ()

        def probe(place: Index, key: Element) -> Expr:
            return passes(read(rows, (*row, place), mask), key)

        step = 1 << self.size.bit_length() - 1
        first = probe(Index(step - 1), key).to(dtype) * (self.size - step + 1)
        count = 1 if mask or any(index.lane for index in row) else first.lanes
        keys, places = (
            _apart(key, count),
            [elements.parts(x)[0].to(np.int64) for x in _apart(first, count)],
        )
        while step := step // 2:
            for n, place in enumerate(places):
                index = b.index(place, self.size - step + 1, in_bounds=True) + (step - 1)
                places[n] = place + probe(index, keys[n]).to(np.int64) * step
        found = places[0].to(dtype)
        for n, place in enumerate(places[1:], 1):
            found = where(expr.position(lanes(count), dtype).eq(n), place.to(dtype), found)
        if self.ties and isinstance(wanted, Expr) and wanted.dtype.kind == "f":
            return where(floats.isnan(wanted), self.size, found)
        return found

    def _test(self, wanted: Element, dtype: np.dtype) -> tuple[Test, Element]:
        """One comparison, and the key for it. NaN sorts last, and is dealt with just once."""
        if not isinstance(wanted, Expr):
            before = table.FUNCTIONS["sorts_before"].rule(dtype)
            assert before is not None
            return (lambda x, y: ~before(y, x)) if self.ties else before, wanted
        if self.ties or wanted.dtype.kind != "f":
            return operator.le if self.ties else operator.lt, wanted
        below = floats.nextafter(wanted, expr.const(-np.inf, wanted.dtype))
        below = where(wanted.eq(-np.inf), np.nan, below)
        return operator.le, where(floats.isnan(wanted), np.inf, below)


def _apart(x: Element, count: int) -> list[Element]:
    if count == 1:
        return [x]
    return [elements.partwise(partial(expr.permute, [n]), x) for n in range(count)]


def count_before(row: Value, wanted: Value, ties: bool) -> Value:
    return Search(row.size, ties)(row, wanted) if row.size else full(wanted.shape, 0, np.int32)
