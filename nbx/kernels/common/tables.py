"""Constant arrays that a schedule works out for itself, such as an FFT's roots of unity."""

import functools
from collections.abc import Callable, Hashable
from weakref import WeakValueDictionary

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.internals.typing import P
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.index import Data, Index, Mask, Point, ravel
from nbx.ir.loops import Buffer
from nbx.ir.scalar.elements import Complex


@dataclass(frozen=True)
class Table:
    """Complex numbers have a plane for each part, so that a vector of them needs no shuffle."""

    buffer: Buffer

    def load(self, b: Builder, at: Point, mask: Mask = ()) -> Expr:
        assert self.buffer.contents is not None
        return b.load(self.buffer, ravel(at, self.buffer.contents.shape), mask)

    def number(self, b: Builder, *at: Index, mask: Mask = ()) -> Complex:
        return Complex(*(self.load(b, (Index(part), *at), mask) for part in (0, 1)))

    def index(self, b: Builder, at: Index, extent: int) -> Index:
        """From a table whose entries are all in `range(extent)`, and so need no clamp."""
        if not at.terms:
            assert self.buffer.contents is not None
            return Index(int(self.buffer.contents[at.const]))
        return Index.of(Data(self.load(b, (at,)).to(np.int64), extent, at))


def tabulated(compute: Callable[P, np.ndarray]) -> Callable[P, Table]:
    """Kernels share the table for the same arguments, for as long as one of them is alive."""
    buffers: WeakValueDictionary[Hashable, Buffer] = WeakValueDictionary()

    @functools.wraps(compute)
    def table(*args: P.args, **keywords: P.kwargs) -> Table:
        if (buffer := buffers.get(key := (*args, *keywords.items()))) is None:
            data = compute(*args, **keywords)
            data = np.array([data.real, data.imag] if data.dtype.kind == "c" else data, order="C")
            buffers[key] = buffer = Buffer(data.dtype, data.size, contents=data)
        return Table(buffer)

    return table
