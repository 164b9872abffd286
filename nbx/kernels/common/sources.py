"""Arrays of NumPy elements, and how they sit in the flat buffers of the loop IR."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import dtypes, expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Shape
from nbx.ir.index import Index, Mask, Point, lanes, ravel
from nbx.ir.loops import Buffer, Cell
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Complex, Element, from_parts, part_dtypes, parts


class Source(Protocol):
    """An operand of a kernel: an array in memory, or the fused work that makes one."""

    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def cost(self) -> int:
        """Simple instructions for each element, beyond its loads."""

    def load(self, b: Builder, at: Point, mask: Mask = ()) -> Element:
        """Where `mask` is off, `at` may be out of range and the result is arbitrary."""


@dataclass(frozen=True)
class Computed:
    """A source made from a function."""

    shape: Shape
    dtype: np.dtype
    cost: int
    element: Callable[[Builder, Point, Mask], Element]

    def load(self, b: Builder, at: Point, mask: Mask = ()) -> Element:
        return self.element(b, at, mask)


def reindexed(source: Source, shape: Shape, where: Callable[[Point], Point]) -> Source:
    """The source whose element `at` is element `where(at)` of this one."""
    return Computed(
        shape, source.dtype, source.cost, lambda b, at, mask: source.load(b, where(at), mask)
    )


def parts_last(partials: Source) -> Source:
    """Partial results are stored with a first axis of parts, and folded along the last."""
    parts, *shape = partials.shape
    return reindexed(partials, (*shape, parts), lambda at: (at[-1], *at[:-1]))


class Place(Source, Protocol):
    """Memory that holds an array."""

    def store(self, b: Builder, at: Point, value: Element) -> None: ...


@dataclass(frozen=True)
class Part:
    """The place whose element `at` is element `where(at)` of another."""

    whole: Place
    shape: Shape
    where: Callable[[Point], Point]

    @property
    def cost(self) -> int:
        return self.whole.cost

    @property
    def dtype(self) -> np.dtype:
        return self.whole.dtype

    def load(self, b: Builder, at: Point, mask: Mask = ()) -> Element:
        return self.whole.load(b, self.where(at), mask)

    def store(self, b: Builder, at: Point, value: Element) -> None:
        self.whole.store(b, self.where(at), value)


def row_of(whole: Source, row: Point) -> Place:
    """It can be stored to if `whole` can."""
    return Part(whole, whole.shape[len(row) :], lambda at: (*row, *at))  # type: ignore[arg-type]


Sink = Callable[[Builder, Point, Sequence[Element]], None]
"""Takes one element of each of a kernel's results, and does any fused work that follows."""

ABSENT = Expr("absent", (), expr.BOOL)
"""For a kernel whose results differ in shape: what a sink gets for all of them but one."""


def load_or_zero(b: Builder, source: Source, at: Point, mask: Mask) -> Element:
    """Padding is applied after fused work, since that need not keep zero at zero."""
    value = source.load(b, at, mask)
    if not mask:
        return value
    return elements.select(b.holds(mask), value, elements.constant(0, source.dtype))


@dataclass(frozen=True)
class Array:
    """A C-contiguous array in main memory, laid out as NumPy lays it out."""

    shape: Shape
    dtype: np.dtype
    buffer: Buffer
    cost = 0

    @staticmethod
    def new(shape: Shape, dtype: np.dtype) -> "Array":
        pieces = part_dtypes(dtype)
        is_bits = dtype.kind == "b" or dtypes.is_half(dtype)
        raw = np.dtype(f"u{dtype.itemsize}") if is_bits else pieces[0]
        return Array(shape, dtype, Buffer(raw, math.prod(shape) * len(pieces)))

    def load(self, b: Builder, at: Point, mask: Mask = ()) -> Element:
        address = ravel(at, self.shape)
        if self.dtype.kind == "c":
            return self._load_complex(b, address, mask)
        raw = b.load(self.buffer, address, mask)
        return (
            elements.from_bits(raw, self.dtype)
            if dtypes.is_half(self.dtype)
            else raw.to(self.dtype)
        )

    def _load_complex(self, b: Builder, address: Index, mask: Mask) -> Complex:
        pairs = _interleaved(address)
        sides = [side for index in mask if (side := _for_both_parts(index)) is not None]
        if pairs is None or len(sides) < len(mask):
            return Complex(*(b.load(self.buffer, address * 2 + part, mask) for part in (0, 1)))
        both = b.load(self.buffer, pairs, tuple(sides))
        return Complex(*(expr.permute(range(part, both.lanes, 2), both) for part in (0, 1)))

    def store(self, b: Builder, at: Point, value: Element) -> None:
        address = ravel(at, self.shape)
        if isinstance(value, Complex):
            self._store_complex(b, address, value)
        elif dtypes.is_half(self.dtype):
            b.store(self.buffer, address, elements.to_bits(value, self.dtype))
        else:
            b.store(self.buffer, address, value.to(self.buffer.dtype))

    def _store_complex(self, b: Builder, address: Index, value: Complex) -> None:
        count, pairs = address.lanes, _interleaved(address)
        if pairs is None:
            for part, piece in enumerate(parts(value)):
                b.store(self.buffer, address * 2 + part, piece)
        elif count == 4 and self.dtype == np.complex128:
            # LLVM weaves two whole vectors with twice the shuffles that it needs for this.
            real, first = expr.splat(value.real, count), pairs - lanes(2 * count)
            halves = [expr.permute((n, n + 4, n + 2, n + 6), real, value.imag) for n in (0, 1)]
            for n in range(count):
                pair = expr.permute(range(n // 2 * 2, n // 2 * 2 + 2), halves[n % 2])
                b.store(self.buffer, first + 2 * n + lanes(2), pair)
        else:
            picks = (lane + count * part for lane in range(count) for part in (0, 1))
            b.store(
                self.buffer, pairs, expr.permute(picks, expr.splat(value.real, count), value.imag)
            )


def _interleaved(address: Index) -> Index | None:
    """The address of both parts of a vector of adjacent complex numbers."""
    first = address.first if address.lane else None
    return None if first is None else first * 2 + lanes(2 * address.lanes)


def _for_both_parts(index: Index) -> Index | None:
    """With each lane twice over."""
    if (lane := index.lane) is None:
        return index
    stride = index.stride(lane)
    return None if stride is None else index.without(lane) + lanes(2 * lane.extent) // 2 * stride


class Scratch:
    """A local array, held as registers hold it: each part of a complex number has its own plane.

    Elements are adjacent along the `innermost` axis, and otherwise in C order.
    """

    cost = 0

    def __init__(
        self, shape: Shape, dtype: np.dtype, innermost: int = -1, private: bool = False
    ) -> None:
        self.shape, self.dtype = shape, dtype
        self.order = sorted(range(len(shape)), key=lambda axis: axis == innermost % len(shape))
        held = (np.dtype(np.uint8) if part.kind == "b" else part for part in part_dtypes(dtype))
        self.planes = [Buffer(raw, math.prod(shape), not private, private) for raw in held]

    def address(self, at: Point) -> Index:
        return ravel([at[axis] for axis in self.order], [self.shape[axis] for axis in self.order])

    def load(self, b: Builder, at: Point, mask: Mask = ()) -> Element:
        address, held = self.address(at), part_dtypes(self.dtype)[0]
        return from_parts([b.load(plane, address, mask).to(held) for plane in self.planes])

    def store(self, b: Builder, at: Point, value: Element) -> None:
        address = self.address(at)
        for plane, piece in zip(self.planes, parts(value), strict=True):
            b.store(plane, address, piece.to(plane.dtype))


def store_each(arrays: Sequence[Place]) -> Sink:
    def sink(b: Builder, at: Point, values: Sequence[Element]) -> None:
        for array, value in zip(arrays, values, strict=True):
            array.store(b, at, value)

    return sink


class Variables:
    """Elements that change as a loop runs."""

    def __init__(self, b: Builder, initial: Sequence[Element], lanes: int) -> None:
        self.b = b
        self.cells = [[Cell(part.dtype, lanes) for part in parts(x)] for x in initial]
        self.set(initial)

    def get(self) -> list[Element]:
        return [from_parts([self.b.get(cell) for cell in cells]) for cells in self.cells]

    def set(self, values: Sequence[Element]) -> None:
        for cells, value in zip(self.cells, values, strict=True):
            for cell, part in zip(cells, parts(value), strict=True):
                self.b.set(cell, part)


def map_parts(function: Callable[[Expr], Expr], values: Sequence[Element]) -> list[Element]:
    return [elements.partwise(function, value) for value in values]
