"""The arithmetic of a forward FFT: short transforms in registers, and passes made of them."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from nbx.ir.builder import Builder
from nbx.ir.expr import Expr, const, muladd
from nbx.ir.index import Index
from nbx.ir.scalar.elements import Complex
from nbx.kernels.common.sources import Variables
from nbx.kernels.common.tables import tabulated

LARGEST_PRIME = 61
"""A pass of a prime radix takes time in proportion to it. Past this, Bluestein's method wins."""

# The points of a butterfly fit in registers, or nearly.
_LARGEST_RADIX = 10
# A schedule may look up a whole vector of frequencies past the last.
_OVERRUN = 16


def prime_factors(n: int) -> list[int]:
    """In rising order."""
    found, p = [], 2
    while p * p <= n:
        if n % p:
            p += 1
        else:
            found.append(p)
            n //= p
    return [*found, n] if n > 1 else found


def radices(n: int) -> list[int]:
    """As few as will do, and as even. The largest comes last, where it needs no twiddles."""
    primes = prime_factors(n)
    for count in itertools.count(min(1, len(primes))):
        found = [1] * count
        for prime in reversed(primes):
            found = sorted([found[0] * prime, *found[1:]])
        if all(radix <= _LARGEST_RADIX or radix in primes for radix in found):
            break
    return found


def roots(powers: ArrayLike, n: int) -> np.ndarray:
    """`exp(-2πi powers / n)`. The angle is reduced exactly, to within 45° of an axis."""
    quadrant, rest = np.divmod(8 * (np.asarray(powers, np.int64) % n) + n, 2 * n)
    return np.exp((rest - n) / n * (-0.25j * np.pi)) * np.array([1, -1j, -1, 1j, 1])[quadrant]


@tabulated
def twiddles(rows: int, columns: int, step: int, n: int, dtype: np.dtype) -> np.ndarray:
    """Entry (i, j) is the `step * i * j`th power of the `n`th root of unity."""
    return roots(np.outer(np.arange(rows) * step, np.arange(columns)), n).astype(dtype)


def plus(x: Complex, y: Complex) -> Complex:
    return Complex(x.real + y.real, x.imag + y.imag)


def minus(x: Complex, y: Complex) -> Complex:
    return Complex(x.real - y.real, x.imag - y.imag)


def times(x: Complex, y: Complex) -> Complex:
    real = muladd(x.real, y.real, -(x.imag * y.imag))
    return Complex(real, muladd(x.real, y.imag, x.imag * y.real))


def _constant(power: int, n: int, like: Complex) -> Complex:
    root = roots(power, n)
    return Complex(const(root.real, like.real.dtype), const(root.imag, like.real.dtype))


def _rotated(x: Complex, power: int, n: int) -> Complex:
    if 4 * power % n:
        return times(x, _constant(power, n, x))
    for _ in range(4 * power // n):
        x = Complex(x.imag, -x.real)
    return x


def dft(b: Builder, n: int, point: Callable[[int], Complex]) -> Iterator[tuple[int, Complex]]:
    """Each frequency of `n` points, as straight-line code.

    A point is asked for late and a frequency given early, so that few values are live at once.
    """
    if len(primes := prime_factors(n)) < 2:
        yield from enumerate(_prime_dft(b, [point(j) for j in range(n)]))
        return
    p, m = primes[0], n // primes[0]
    # Good and Thomas's order of the points needs no twiddles.
    is_coprime = m % p > 0
    steps = (m, p) if is_coprime else (m, 1)
    parts = [
        _prime_dft(b, [point((steps[0] * i + steps[1] * j) % n) for i in range(p)])
        for j in range(m)
    ]
    for i in range(p):
        column = [_rotated(part[i], 0 if is_coprime else i * j, n) for j, part in enumerate(parts)]
        for k, x in dft(b, m, column.__getitem__):
            yield next(f for f in range(k, n, m) if f % p == i) if is_coprime else k * p + i, x


def _prime_dft(b: Builder, x: Sequence[Complex]) -> list[Complex]:
    """The results are computed at this point of the code, and not where they are first used."""
    if (n := len(x)) <= 2:
        found = [plus(*x), minus(*x)] if n == 2 else list(x)
    else:
        total, pair = _odd_dft(x)
        pairs = [pair([_constant(j * k, n, total) for j in range(n)]) for k in range(1, n // 2 + 1)]
        found = [total, *(low for low, _ in pairs), *(high for _, high in reversed(pairs))]
    width = max(part.lanes for y in found for part in (y.real, y.imag))
    return cast(list[Complex], Variables(b, found, width).get())


_Pair = Callable[[Sequence[Complex]], tuple[Complex, Complex]]


def _odd_dft(x: Sequence[Complex]) -> tuple[Complex, _Pair]:
    """Frequency 0, and what makes frequencies `k` and `-k` from the powers of the `k`th root."""
    half = range(1, len(x) // 2 + 1)
    sums, differences = ([op(x[j], x[-j]) for j in half] for op in (plus, minus))

    def pair(powers: Sequence[Complex]) -> tuple[Complex, Complex]:
        weights = [powers[j] for j in half]
        even = _combination([w.real for w in weights], sums, x[0])
        odd = _combination([w.imag for w in weights], differences, None)
        turned = Complex(-odd.imag, odd.real)
        return plus(even, turned), minus(even, turned)

    return reduce(plus, sums, x[0]), pair


def _combination(weights: Sequence[Expr], xs: Sequence[Complex], total: Complex | None) -> Complex:
    for w, x in zip(weights, xs, strict=True):
        if total is None:
            total = Complex(w * x.real, w * x.imag)
        else:
            total = Complex(muladd(w, x.real, total.real), muladd(w, x.imag, total.imag))
    assert total
    return total


@tabulated
def _frequencies(radices: tuple[int, ...], gaps: tuple[int, ...]) -> np.ndarray:
    points = np.arange(math.prod(radices), dtype=np.int32).reshape(radices).T.ravel()
    return np.resize(points + sum(points // gap for gap in gaps), len(points) + _OVERRUN)


class Passes:
    """Decimation in frequency, in place. A pass cuts each block of points into `radix` smaller.

    A gap follows each block whose size is a multiple of `aligned`. Otherwise the points of a
    butterfly would fall in one set of a cache, or in one bank of shared memory.
    """

    def __init__(self, length: int, dtype: np.dtype, aligned: int) -> None:
        self.length, self.dtype, self.radices = length, dtype, tuple(radices(length))
        self.spans = [math.prod(self.radices[n + 1 :]) for n in range(len(self.radices))]
        self._gaps = tuple(span for span in self.spans if span % aligned == 0)
        self.room = self.place(Index(length + _OVERRUN)).const

    def place(self, point: Index) -> Index:
        """Where a point is before the first pass."""
        return sum((point // gap for gap in self._gaps), point)

    def result(self, b: Builder, frequency: Index) -> Index:
        """Where a frequency is after the last. They repeat, from `length` on."""
        return _frequencies(self.radices, self._gaps).index(b, frequency, self.room)

    def butterfly(
        self,
        b: Builder,
        level: int,
        start: Index,
        offset: Index,
        load: Callable[[Index], Complex],
        store: Callable[[Index, Complex], None],
        fetch: Callable[[Index], Complex] | None = None,
    ) -> None:
        """On the points that are `offset` past each multiple of the span, in the block at `start`.

        `load` and `store` take places. With `fetch`, the points come from that, by their numbers.
        """
        radix, span = self.radices[level], self.spans[level]
        first, step = self.place(start + offset), self.place(Index(span)).const
        table = twiddles(span, radix, 1, span * radix, self.dtype)

        def point(j: int) -> Complex:
            return fetch(start + offset + j * span) if fetch else load(first + j * step)

        for k, x in self._outputs(b, radix, point):
            is_turned = span > 1 and k.high > 0
            store(first + k * step, times(x, table.number(b, offset, k)) if is_turned else x)

    def _outputs(
        self, b: Builder, n: int, point: Callable[[int], Complex]
    ) -> Iterator[tuple[Index, Complex]]:
        if n <= _LARGEST_RADIX:
            yield from ((Index(k), x) for k, x in dft(b, n, point))
            return
        total, pair = _odd_dft([point(j) for j in range(n)])
        yield Index(), total
        table = twiddles(n // 2 + 1, n // 2 + 1, 1, n, self.dtype)
        for k in b.loop(n // 2 + 1, 1):
            low, high = pair([table.number(b, k, Index(j)) for j in range(n // 2 + 1)])
            yield from ((k, low), (n - k, high))
