"""Every kind of Fourier transform as a forward complex one, with more work fused round it."""

import math
from collections.abc import Callable

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Shape
from nbx.ir.index import Index, Mask, Point, lanes, unravel, within
from nbx.ir.printer import listing
from nbx.ir.scalar import complex_arithmetic, elements
from nbx.ir.scalar.elements import Complex, Element, swapped
from nbx.kernels.common.access import Access, Run
from nbx.kernels.common.butterflies import minus, plus, roots, times
from nbx.kernels.common.sources import Computed, Sink, Source
from nbx.kernels.common.tables import tabulated

Spectrum = Callable[[Index], Complex]
"""A row's transform at a frequency, or at a vector of rising ones. It repeats at the length."""

Emit = Callable[[Builder, Point, Spectrum], None]


@dataclass(frozen=True)
class Transform:
    """Of the last axis of `source`. `emit` is called at the first `count` positions of each row.

    It reads only the frequency at its own position, unless it `mirrors`.
    """

    source: Source
    count: int
    emit: Emit
    mirrors: bool = False

    @property
    def batch(self) -> Shape:
        return self.source.shape[:-1]

    @property
    def length(self) -> int:
        return self.source.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    @property
    def work(self) -> int:
        """For one row."""
        return self.length * (self.length.bit_length() + self.source.cost + 2)

    @property
    def is_plain(self) -> bool:
        """Whether each frequency can be emitted as soon as it is known."""
        return self.count == self.length and not self.mirrors

    @property
    def emit_cost(self) -> int:
        """In lines of loop IR."""
        self.emit_zero(b := Builder(), (*(Index() for _ in self.batch), Index()))
        return listing(b.finish("emit", 0)).text.count("\n")

    def load(self, b: Builder, at: Point, mask: Mask = ()) -> Complex:
        return as_complex(self.source.load(b, at, mask))

    def emit_zero(self, b: Builder, at: Point) -> None:
        self.emit(b, at, lambda k: as_complex(elements.constant(0, self.dtype)))


class Rows:
    """A transform's batch as `groups` of `size` rows, which may be worked on side by side.

    The source, or the sink, lies `across` them if its elements are much easier to reach from row
    to row than within one.
    """

    def __init__(self, t: Transform) -> None:
        shape, rank = (*t.batch, max(t.length, t.count)), len(t.batch)
        sides = Access(shape, t.load), Access(shape, t.emit_zero)

        def both(b: Builder, at: Point) -> None:
            t.load(b, at)
            t.emit_zero(b, at)

        def across(run: Run) -> list[bool]:
            return [2 * side.scatter(run.axes[-1]) < side.scatter(rank) for side in sides]

        runs = [run for run in Access(shape, both).runs(range(rank)) if any(across(run))]
        best = max(runs, key=lambda run: (sum(across(run)), run.size), default=None)
        self.loads_across, self.stores_across = across(best) if best else (False, False)
        inner = best.axes if best else range(rank)
        self._axes = [axis for axis in range(rank) if axis not in inner], list(inner)
        self._shapes = [[shape[axis] for axis in axes] for axes in self._axes]
        self.groups, self.size = map(math.prod, self._shapes)

    @property
    def is_across(self) -> bool:
        return self.loads_across or self.stores_across

    def point(self, group: Index, row: Index) -> Point:
        found: dict[int, Index] = {}
        for number, axes, shape in zip((group, row), self._axes, self._shapes, strict=True):
            found.update(zip(axes, unravel(number, shape), strict=True))
        return tuple(found[axis] for axis in sorted(found))


def as_complex(x: Element) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, expr.const(0, x.dtype))


def computed(
    like: Source, length: int, element: Callable[[Builder, Point, Mask], Complex]
) -> Source:
    """A complex source with the batch of another."""
    dtype = np.result_type(like.dtype, 1j)
    return Computed((*like.shape[:-1], length), dtype, like.cost, element)


def forward(x: Source, sink: Sink) -> Transform:
    n = x.shape[-1]
    if x.dtype.kind == "f" and _can_halve(n):
        return _from_pairs(x, sink, is_whole=True)
    source = computed(x, n, lambda b, at, mask: as_complex(x.load(b, at, mask)))
    return Transform(source, n, lambda b, at, spectrum: sink(b, at, [spectrum(at[-1])]))


def backward(x: Source, sink: Sink) -> Transform:
    n = x.shape[-1]
    source = computed(x, n, lambda b, at, mask: swapped(as_complex(x.load(b, at, mask))))
    return Transform(source, n, lambda b, at, spectrum: sink(b, at, [swapped(spectrum(at[-1]))]))


def from_real(x: Source, sink: Sink) -> Transform:
    n = x.shape[-1]
    if _can_halve(n):
        return _from_pairs(x, sink, is_whole=False)

    def emit(b: Builder, at: Point, spectrum: Spectrum) -> None:
        sink(b, at, [_real_where(b, (-at[-1],), spectrum(at[-1]))])

    return Transform(forward(x, sink).source, n // 2 + 1, emit)


def to_real(x: Source, sink: Sink, n: int) -> Transform:
    if _can_halve(n):
        return _to_pairs(x, sink, n)

    def doubled(b: Builder, at: Point, mask: Mask) -> Complex:
        """A frequency and its mirror image add up to twice the real part of either."""
        k = at[-1]
        given, unpaired = within(k, n // 2 + 1), (-k,) if n > 2 else ()
        z = as_complex(x.load(b, at, (*mask, *given)))
        z = _select(b, unpaired, as_complex(z.real), plus(z, z))
        return swapped(_select(b, given, z, as_complex(expr.const(0, z.real.dtype))))

    source = computed(x, n, doubled)
    return Transform(source, n, lambda b, at, spectrum: sink(b, at, [spectrum(at[-1]).imag]))


def _select(b: Builder, mask: Mask, x: Complex, y: Complex) -> Complex:
    return as_complex(elements.select(b.holds(mask), x, y))


def _real_where(b: Builder, mask: Mask, x: Complex) -> Complex:
    return Complex(x.real, expr.where(b.holds(mask), 0, x.imag))


# Real rows of even length, as complex ones of half the length


def _can_halve(n: int) -> bool:
    return n > 2 and n % 2 == 0


@tabulated
def _half_turns(n: int, dtype: np.dtype) -> np.ndarray:
    """The roots of unity up to a half turn, times -i."""
    return roots(4 * np.arange(n // 2 + 1) + n, 4 * n).astype(dtype)


def _vector_along(at: Point, mask: Mask = ()) -> Index | None:
    """The first of a vector of adjacent positions along the last axis, if that is what `at` is."""
    *rest, index = at
    return index.first if index.lane and not any(x.lane for x in (*rest, *mask)) else None


def _mirrored(load: Spectrum, end: int, at: Point, mask: Mask = ()) -> Complex:
    """The conjugate of the element at `end - at[-1]`. A vector is loaded whole, and reversed."""
    if (first := _vector_along(at, mask)) is None:
        return complex_arithmetic.conjugate(load(end - at[-1]))
    count = at[-1].lanes
    z = load(end - first - (count - 1) + lanes(count))
    return Complex(*(expr.permute(reversed(range(count)), part) for part in (z.real, -z.imag)))


def _from_pairs(x: Source, sink: Sink, is_whole: bool) -> Transform:
    """The even points are the real parts and the odd the imaginary. Symmetry parts them again."""
    half = x.shape[-1] // 2

    def paired(b: Builder, at: Point, mask: Mask) -> Complex:
        def load(index: Index) -> Expr:
            return as_complex(x.load(b, (*at[:-1], index), mask)).real

        if (first := _vector_along(at, mask)) is None:
            return Complex(load(2 * at[-1]), load(2 * at[-1] + 1))
        both = load(2 * first + lanes(count := 2 * at[-1].lanes))
        return Complex(*(expr.permute(range(part, count, 2), both) for part in (0, 1)))

    def emit(b: Builder, at: Point, spectrum: Spectrum) -> None:
        z, mirror = spectrum(k := at[-1]), _mirrored(spectrum, half, at)
        even, odd = plus(z, mirror), times(minus(z, mirror), turns.number(b, k))
        for shift, op in [(0, plus), (half, minus)] if is_whole else [(0, plus)]:
            halved = elements.partwise(lambda part: part * 0.5, op(even, odd))
            sink(b, (*at[:-1], k + shift), [halved])

    source = computed(x, half, paired)
    turns = _half_turns(2 * half, source.dtype)
    return Transform(source, half if is_whole else half + 1, emit, mirrors=True)


def _to_pairs(x: Source, sink: Sink, n: int) -> Transform:
    """Undoes `_from_pairs`. The first frequency and the last have no imaginary parts."""
    half, turns = n // 2, _half_turns(n, x.dtype)

    def joined(b: Builder, at: Point, mask: Mask) -> Complex:
        def load(k: Index) -> Complex:
            return as_complex(x.load(b, (*at[:-1], k), mask))

        k = at[-1]
        z, mirror = (_real_where(b, (-k,), y) for y in (load(k), _mirrored(load, half, at, mask)))
        turn = complex_arithmetic.conjugate(turns.number(b, k, mask=mask))
        return swapped(plus(plus(z, mirror), times(minus(z, mirror), turn)))

    def emit(b: Builder, at: Point, spectrum: Spectrum) -> None:
        z, count = swapped(spectrum(at[-1])), at[-1].lanes
        if (first := _vector_along(at)) is None:
            for shift, part in enumerate(elements.parts(z)):
                sink(b, (*at[:-1], 2 * at[-1] + shift), [part])
            return
        picks = (lane + count * part for lane in range(count) for part in (0, 1))
        woven = expr.permute(picks, expr.splat(z.real, count), z.imag)
        sink(b, (*at[:-1], 2 * first + lanes(2 * count)), [woven])

    return Transform(computed(x, half, joined), half, emit)
