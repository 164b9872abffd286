"""Binary search, unrolled so that it fuses."""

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
from nbx.ir.loops import Cell
from nbx.ir.scalar import elements, floats, table
from nbx.ir.scalar.elements import Element
from nbx.ops.base import Fusible, Primitive, Read
from nbx.ops.elementwise import counter_dtype, full

Test = Callable[..., Expr]
_Advance = Callable[[Expr, Expr, int], Expr]

_WORTH_GUESSING = 32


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

        def search(key: Element, count: int, advance: _Advance = _by_arithmetic) -> Expr:
            step = 1 << self.size.bit_length() - 1
            first = probe(Index(step - 1), key).to(dtype) * (self.size - step + 1)
            places = [elements.parts(x)[0].to(np.int64) for x in _apart(first, count)]
            keys = _apart(key, count)
            while step := step // 2:
                for n, place in enumerate(places):
                    index = b.index(place, self.size - step + 1, in_bounds=True) + (step - 1)
                    places[n] = advance(probe(index, keys[n]), place, step)
            found = places[0].to(dtype)
            for n, place in enumerate(places[1:], 1):
                found = where(expr.position(lanes(count), dtype).eq(n), place.to(dtype), found)
            return found

        def is_place(place: Expr) -> Expr:
            below, above = (probe(b.index(x, self.size), key) for x in (place - 1, place))
            return (below | place.eq(0)) & (~above | place.eq(self.size))

        count = 1 if mask or any(index.lane for index in row) else elements.parts(key)[0].lanes
        if count == 1 or self.size < _WORTH_GUESSING:
            found = search(key, count)
        else:
            # Keys that are sorted, or that repeat, mostly fall where their neighbours do. Then
            # the first lane's search is predictable, so it takes branches.
            result, is_known = Cell(dtype, count), Cell(expr.BOOL, 1)
            b.set(result, expr.const(0, dtype))
            b.set(is_known, is_monotonic := _is_monotonic(elements.parts(key)[0]))
            with b.aside(is_monotonic):
                b.set(result, guess := search(_apart(key, count)[0], 1, _by_branch))
                b.set(is_known, ~expr.any_lane(~is_place(guess)))
            with b.aside(~b.get(is_known)):
                b.set(result, search(key, count))
            found = b.get(result)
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


def _is_monotonic(x: Expr) -> Expr:
    following = expr.permute([*range(1, x.lanes), x.lanes - 1], x)
    return ~expr.any_lane(following < x) | ~expr.any_lane(x < following)


def _by_arithmetic(passes: Expr, place: Expr, step: int) -> Expr:
    return place + passes.to(place.dtype) * step


def _by_branch(passes: Expr, place: Expr, step: int) -> Expr:
    return expr.unlikely(passes, place + step, place)


def _apart(x: Element, count: int) -> list[Element]:
    if count == 1:
        return [x]
    return [elements.partwise(partial(expr.permute, [n]), x) for n in range(count)]


def count_before(row: Value, wanted: Value, ties: bool) -> Value:
    return Search(row.size, ties)(row, wanted) if row.size else full(wanted.shape, 0, np.int32)
