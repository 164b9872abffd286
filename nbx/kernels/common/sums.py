"""Register tiles: many sums of products advanced together, so that they share their loads."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.index import Index, Point, as_index
from nbx.ir.loops import Role
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Element
from nbx.kernels.common.sources import Variables

RUN = 128
"""A float sum much longer than this is made of subtotals, so that rounding errors stay small."""

_LONGEST = RUN * 3 // 2


@dataclass(frozen=True)
class Span:
    """The terms of one summed axis: `count` of them, from `start`."""

    count: Index | int
    start: Index | int = 0
    role: Role = "serial"

    @property
    def longest(self) -> int:
        return as_index(self.count).high


class Tile:
    """`count` running sums. Their lanes follow `lanes`, over and over."""

    def __init__(
        self, b: Builder, dtype: np.dtype, count: int, lanes: int | Sequence[int] = 1
    ) -> None:
        self.b, self.dtype, self.count, self.lanes = b, dtype, count, lanes
        widths = itertools.cycle([lanes] if isinstance(lanes, int) else lanes)
        self.sums = [
            Variables(b, [elements.constant(0, dtype)], next(widths)) for _ in range(count)
        ]

    def get(self) -> list[Element]:
        return [total.get()[0] for total in self.sums]

    def add_products(self, factors: Iterator[tuple[Element, Element]]) -> None:
        for number, pair in zip(range(self.count), factors, strict=True):
            self.add_product(number, *pair)

    def add_product(self, number: int, x: Element, y: Element) -> None:
        total = self.sums[number]
        total.set([elements.multiply_add(x, y, total.get()[0])])

    def accumulate(
        self, spans: Sequence[Span], step: Callable[["Tile", Point], None], terms: int = 1
    ) -> None:
        """Run `step`, which adds `terms` products to the tile it is given, over all `spans`."""
        if not spans:
            step(self, ())
            return
        span, *inner = spans
        depth = self._depth(inner, terms)
        group = max(1, RUN // depth)
        if self.dtype.kind in "iu" or span.longest * depth <= _LONGEST:
            for index in self.b.loop(span.count, role=span.role):
                self.accumulate(inner, _bind(step, index + span.start), terms)
            return

        def subtotal(tile: Tile, number: Point) -> None:
            first = number[0] * group
            part = Tile(self.b, self.dtype, self.count, self.lanes)
            for index in self.b.loop(1 if group == 1 else (span.count - first).clamp(0, group)):
                part.accumulate(inner, _bind(step, first + index + span.start), terms)
            for total, value in zip(tile.sums, part.get(), strict=True):
                total.set([elements.add(total.get()[0], value)])

        self.accumulate([Span((as_index(span.count) + (group - 1)) // group)], subtotal)

    def _depth(self, spans: Sequence[Span], terms: int) -> int:
        """How many additions `accumulate` makes directly to its tile."""
        for span in reversed(spans):
            count = span.longest
            if count * terms > _LONGEST:
                count, terms = ceil_div(count, max(1, RUN // terms)), 1
            terms = max(1, count * terms)
        return terms


def _bind(step: Callable[[Tile, Point], None], index: Index) -> Callable[[Tile, Point], None]:
    return lambda tile, rest: step(tile, (index, *rest))


def longest_run(dtype: np.dtype, terms: int) -> int:
    """How many of some products may be summed in one go. A complex one adds twice to each part."""
    most = _LONGEST // len(elements.part_dtypes(dtype))
    return min(terms, most) if dtype.kind in "fc" else terms
