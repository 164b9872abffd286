"""A traced mask, and the maps between the positions that it picks and their ranks."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbx.ir.graph import Value
from nbx.ops import compress, reductions, views
from nbx.ops.compress import Compress
from nbx.ops.elementwise import cast, counter_dtype, iota
from nbx.tracing import ranges
from nbx.tracing.trace import current

LONG = 2048
"""A shorter axis is not worth a kernel, or a branch, of its own."""


class Mask(NamedTuple):
    """A vector of bools, and how many are true. A long one also has the operands of `Compress`."""

    value: Value
    total: Value
    packed: tuple[Value, Value] | None = None

    @staticmethod
    def of(value: Value) -> Mask:
        counter, packed = counter_dtype(value.size), None
        counts = cast(value, counter)
        # A mapped function is left with the work that one kernel can do for each element.
        if value.size >= LONG and not current().is_mapped:
            counts = compress.counts_of(words := compress.words_of(value), counter)
            packed = words, compress.totals_before(counts)
        count = cast(reductions.over_all("add", counts, 0), np.int64)
        return Mask(value, ranges.promise(count, 0, value.size), packed)

    def mapped(self, function: Callable[[Value], Value]) -> Mask:
        """The same mask, as a function that changes no element gives it."""
        packed = self.packed and (function(self.packed[0]), self.packed[1])
        return Mask(function(self.value), self.total, packed)

    @property
    def ranks(self) -> Value:
        """How many are picked before each element."""
        if self.packed:
            return compress.unpacked(*self.packed, self.value.size)[1]
        return compress.totals_before(cast(self.value, counter_dtype(self.value.size)))

    def positions(self, size: int | None = None) -> Value:
        """Of the first picked elements. Any past the count are arbitrary."""
        whole = self.value.size
        size = whole if size is None else min(max(size, compress.WORD), whole)
        every = iota((whole,), 0, counter_dtype(whole))
        if self.packed:
            return Compress(size)(every, *self.packed)
        moved = compress.partitioned(every, self.value, self.ranks)
        return views.take_range(moved, 0, range(size))
