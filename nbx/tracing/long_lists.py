"""A loop may append millions of rows to a list, and most often they are only stacked again.

So each item starts as a blank tracer, which is filled in when it is first looked at. `np.array` and
its like take all the rows at once, and look at none.
"""

import operator
from collections import deque
from collections.abc import Callable
from dataclasses import field
from functools import cached_property
from itertools import islice, repeat
from typing import Any

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.internals.typing import Args, Keywords
from nbx.tracing import convert, dispatch
from nbx.tracing.trace import SideTable
from nbx.tracing.tracer import Tracer

LONG = 1024
_STACKERS = np.array, np.asarray, np.stack


class Rows:
    """`row` makes the item with a given number. They are evenly spaced in one storage."""

    def __init__(self, row: Callable[[int], Tracer], count: int) -> None:
        self._row, self.items = row, list(map(object.__new__, repeat(Tracer, count)))
        deque(map(vars(Tracer)["_fill_in"].__set__, self.items, repeat(self._fill)), maxlen=0)
        _Made.current().rows.append(self)

    @cached_property
    def _numbers(self) -> dict[int, int]:
        return dict(zip(map(id, self.items), range(len(self.items)), strict=True))

    def _fill(self, blank: Tracer) -> None:
        model = self._row(self._numbers[id(blank)])
        Tracer.__init__(blank, model.storage, model.layout, model.kind)

    def start_in(self, items: list[object]) -> int | None:
        """Where a list has them all, in order, and with their shapes as they were."""
        first = next((n for n, x in enumerate(items[:LONG]) if x is self.items[0]), len(items))
        is_whole = len(items) - first >= len(self.items) and "_numbers" not in vars(self)
        matches = map(operator.is_, islice(items, first, None), self.items)
        return first if is_whole and all(matches) else None

    def stacked(self, stack: Callable[..., Tracer], items: list[object], start: int) -> Tracer:
        """`stack` gets the list with the first row for them all, to check it and pick a dtype."""
        first, count = self._row(0), len(self.items)
        few = stack([*items[:start], first, *items[start + count :]])
        rest = convert.rows_from(
            self._row(1), self._row(1).layout.offset - first.layout.offset, count - 1
        )
        pieces = few[: start + 1], dispatch.function(np.array, [rest], {}), few[start + 1 :]
        return dispatch.function(np.concatenate, [pieces], {})


@dataclass
class _Made(SideTable):
    rows: list[Rows] = field(default_factory=list)


def call(callee: object, args: Args, keywords: Keywords, otherwise: Callable[..., Any]) -> object:
    """NotImplemented, unless the call only stacks a list that has some `Rows`."""
    items = args[0] if len(args) == 1 and not keywords else None
    if type(items) is list and len(items) >= LONG and any(callee is f for f in _STACKERS):
        for rows in _Made.current().rows:
            if (start := rows.start_in(items)) is not None:
                return rows.stacked(lambda few: otherwise(callee, few), items, start)
    return NotImplemented
