"""Fourier transforms of any length.

Every kind becomes a forward complex transform (`fft_problem.py`), and then the length decides:

| Length                    | Method                                                        |
|---------------------------|---------------------------------------------------------------|
| It fits in fast memory    | One kernel: load, passes in place (`butterflies.py`), store   |
| Longer                    | Four steps: transforms of the columns and then of the rows    |
| With a large prime factor | Bluestein's: a convolution, by two transforms of a good length |

Work that is fused before a transform is done as it is loaded, and after it as it is stored.
"""

import math
from collections.abc import Sequence

import numpy as np

from nbx.ir.builder import Builder
from nbx.ir.index import ZERO, Index, Mask, Point, within
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, smooth_length
from nbx.ir.scalar import elements
from nbx.ir.scalar.elements import Complex, Element, swapped
from nbx.kernels.common import fft_problem
from nbx.kernels.common.butterflies import LARGEST_PRIME, prime_factors, roots, times, twiddles
from nbx.kernels.common.fft_problem import Spectrum, Transform, as_complex, computed
from nbx.kernels.common.lowering import Worker, lower
from nbx.kernels.common.sources import Array, Computed, Sink, Source, reindexed
from nbx.kernels.common.sweep import pointwise
from nbx.kernels.common.tables import tabulated
from nbx.kernels.cpu import fft as on_cpu
from nbx.kernels.gpu import fft as on_gpu
from nbx.ops.fourier import Fft
from nbx.targets.base import Cpu, Machine


@lower.register
def _(op: Fft, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    assert isinstance(worker, Machine)
    (x,), axis = operands, op.axis

    def restored(at: Point) -> Point:
        return (*at[:axis], at[-1], *at[axis:-1])

    def emit(b: Builder, at: Point, values: Sequence[Element]) -> None:
        sink(b, restored(at), values)

    rows = reindexed(x, (*x.shape[:axis], *x.shape[axis + 1 :], x.shape[axis]), restored)
    match op.kind:
        case "forward":
            return _kernels(worker, fft_problem.forward(rows, emit))
        case "backward":
            return _kernels(worker, fft_problem.backward(rows, emit))
        case "from_real":
            return _kernels(worker, fft_problem.from_real(rows, emit))
        case "to_real":
            return _kernels(worker, fft_problem.to_real(rows, emit, op.length))


def _kernels(machine: Machine, t: Transform) -> list[Kernel]:
    if prime_factors(t.length)[-1] > LARGEST_PRIME:
        return _through_memory(machine, t) if t.mirrors else _bluestein(machine, t)
    whole = on_cpu.whole(machine, t) if isinstance(machine, Cpu) else on_gpu.whole(machine, t)
    if whole:
        return [whole]
    return _four_steps(machine, t) if t.is_plain else _through_memory(machine, t)


def _stored(source: Source) -> tuple[Transform, Array]:
    array = Array.new(source.shape, source.dtype)
    return fft_problem.forward(source, lambda b, at, values: array.store(b, at, *values)), array


def _through_memory(machine: Machine, t: Transform) -> list[Kernel]:
    """For a transform whose kernels cannot give it its frequencies as it asks for them."""
    plain, array = _stored(t.source)

    def finish(b: Builder, at: Point) -> None:
        def spectrum(k: Index) -> Complex:
            inside = (t.length - 1 - k,) if k.high >= t.length else ()
            found, first = array.load(b, (*at[:-1], k), inside), array.load(b, (*at[:-1], ZERO))
            return as_complex(elements.select(b.holds(inside), found, first))

        t.emit(b, at, spectrum)

    last = pointwise("fft_finish", machine, (*t.batch, t.count), finish, 8)
    return [*_kernels(machine, plain), last]


def _four_steps(machine: Machine, t: Transform) -> list[Kernel]:
    """With each row as a matrix: transform its columns, twiddle, transform its rows, transpose."""
    n = t.length
    height = next(d for d in range(math.isqrt(n), 0, -1) if n % d == 0)
    width = n // height
    columns, middle = _stored(
        reindexed(
            t.source, (*t.batch, width, height), lambda at: _joined(at[:-2], at[:-3:-1], width)
        )
    )
    # A twiddle is the product of two from small tables, so that it need not come from far away.
    step = math.isqrt(width)
    coarse = twiddles(ceil_div(width, step), height, step, n, t.dtype)
    fine = twiddles(step, height, 1, n, t.dtype)

    def twiddled(b: Builder, at: Point, mask: Mask) -> Complex:
        *batch, k, j = at
        twiddle = times(coarse.number(b, j // step, k), fine.number(b, j % step, k))
        return times(as_complex(middle.load(b, (*batch, j, k), mask)), twiddle)

    def emit(b: Builder, at: Point, spectrum: Spectrum) -> None:
        t.emit(b, _joined(at[:-2], at[:-3:-1], height), lambda _: spectrum(at[-1]))

    rows = Transform(Computed((*t.batch, height, width), t.dtype, 4, twiddled), width, emit)
    return [*_kernels(machine, columns), *_kernels(machine, rows)]


def _joined(batch: Point, digits: Point, base: int) -> Point:
    return (*batch, digits[0] * base + digits[1])


def _chirp(n: int) -> np.ndarray:
    return roots(np.arange(n) ** 2, 2 * n)


@tabulated
def _chirp_table(n: int, dtype: np.dtype) -> np.ndarray:
    return _chirp(n).astype(dtype)


@tabulated
def _chirp_response(n: int, length: int, dtype: np.dtype) -> np.ndarray:
    taps = _chirp(n).conj()
    wrapped = np.concatenate([taps, np.zeros(length - 2 * n + 1), taps[:0:-1]])
    return np.fft.fft(wrapped, norm="forward").astype(dtype)


def _bluestein(machine: Machine, t: Transform) -> list[Kernel]:
    """Since 2jk = j² + k² - (k - j)², a transform is a convolution between two chirps."""
    n, length = t.length, smooth_length(2 * t.length - 1, twos=4)  # It fills whole vectors.
    chirp, response = _chirp_table(n, t.dtype), _chirp_response(n, length, t.dtype)
    middle = Array.new((*t.batch, length), t.dtype)

    def chirped(b: Builder, at: Point, mask: Mask) -> Complex:
        inside = within(at[-1], n)
        found = times(t.load(b, at, (*mask, *inside)), chirp.number(b, at[-1], mask=inside))
        return as_complex(elements.select(b.holds(inside), found, elements.constant(0, t.dtype)))

    def filtered(b: Builder, at: Point, spectrum: Spectrum) -> None:
        middle.store(b, at, swapped(times(spectrum(at[-1]), response.number(b, at[-1]))))

    def emit(b: Builder, at: Point, spectrum: Spectrum) -> None:
        t.emit(b, at, lambda k: times(swapped(spectrum(k)), chirp.number(b, k)))

    there = Transform(computed(t.source, length, chirped), length, filtered)
    return [*_kernels(machine, there), *_kernels(machine, Transform(middle, t.count, emit))]
