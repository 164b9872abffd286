"""Bilinear algorithms, which trade products for additions.

Each transforms its inputs and its taps to a few points, multiplies point by point, and transforms
the products to outputs. One for each axis, and one for the parts of complex numbers, make an
algorithm of any rank.

In all of these an output reads no input outside its own window. F(4, 3) has fewer products, but
lacks that property, and its largest rounding errors are three times a direct sum's.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.expr import Expr
from nbx.ir.rounding import ceil_div

Matrix = Sequence[Sequence[int]]
Digits = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Algorithm:
    """The results are too large by a factor of `2 ** doublings`, so that entries can be whole."""

    of_inputs: Matrix
    of_taps: Matrix
    to_outputs: Matrix
    doublings: int = 0

    @property
    def points(self) -> int:
        return len(self.of_taps)

    @property
    def taps(self) -> int:
        return len(self.of_taps[0])

    @property
    def outputs(self) -> int:
        return len(self.to_outputs)


def _nested(outer: Algorithm, inner: Algorithm) -> Algorithm:
    """`outer` on blocks, each of whose products is a correlation that `inner` does."""
    spread = np.kron(outer.of_inputs, np.eye(1, inner.taps, dtype=int))[:, : 1 - inner.taps]
    return Algorithm(
        [np.convolve(x, y).tolist() for x in spread for y in inner.of_inputs],
        np.kron(outer.of_taps, inner.of_taps).tolist(),
        np.kron(outer.to_outputs, inner.to_outputs).tolist(),
        outer.doublings + inner.doublings,
    )


DIRECT = Algorithm([[1]], [[1]], [[1]])
# F(m, r) gives m outputs of r taps.
F22 = Algorithm(
    [[1, -1, 0], [0, 1, 0], [0, -1, 1]], [[1, 0], [1, 1], [0, 1]], [[1, 1, 0], [0, 1, 1]]
)
F23 = Algorithm(
    [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    [[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]],
    [[1, 1, 1, 0], [0, 1, -1, -1]],
    doublings=1,
)
F44, F46 = _nested(F22, F22), _nested(F23, F22)
# A complex product from three real ones.
GAUSS = Algorithm([[1, 1], [1, 0], [0, 1]], [[1, 0], [-1, 1], [1, 1]], [[1, 0, -1], [1, 1, 0]])


def for_taps(taps: int) -> list[Algorithm]:
    """Those that save products. One with as many outputs as taps can take a filter in pieces."""
    fit = (x for x in (F22, F23, F44, F46) if x.taps >= taps or x.taps == x.outputs)
    return [x for x in fit if x.points * ceil_div(taps, x.taps) <= 0.9 * x.outputs * taps]


def transformed(
    matrices: Sequence[Matrix], element: Callable[[Digits], Expr]
) -> Iterator[tuple[Digits, Expr]]:
    """Each element of an array times a matrix along each axis, as straight-line code."""
    if not matrices:
        yield (), element(())
        return
    for number, row in enumerate(matrices[0]):
        combined = functools.cache(functools.partial(_combination, row, element))
        yield from (((number, *at), x) for at, x in transformed(matrices[1:], combined))


def _combination(row: Sequence[int], element: Callable[[Digits], Expr], at: Digits) -> Expr:
    terms = [(weight, element((n, *at))) for n, weight in enumerate(row) if weight]
    terms = [(weight, x * abs(weight) if abs(weight) > 1 else x) for weight, x in terms]
    (sign, total), *rest = sorted(terms, key=lambda term: term[0] < 0)
    total = total if sign > 0 else -total
    for weight, x in rest:
        total = total + x if weight > 0 else total - x
    return total
