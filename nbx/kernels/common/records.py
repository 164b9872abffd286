"""What a sort moves: records of signed integers, which compare word by word.

Integers have one total order, and vectors of them a minimum and a maximum of one instruction each.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr, where
from nbx.ir.index import Mask, Point
from nbx.ir.scalar.elements import Complex, Element, part_dtypes, parts
from nbx.ir.scalar.floats import isnan
from nbx.kernels.common.sources import Source
from nbx.targets.base import Cpu

Record = Sequence[Expr]


def word_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{max(4, part_dtypes(dtype)[0].itemsize)}")


def lanes_for(cpu: Cpu, words: Sequence[np.dtype]) -> int:
    return min(map(cpu.lanes, words))


def _in_order(bits: Expr) -> Expr:
    """Turns a sign and a magnitude into two's complement, and back."""
    return bits ^ (bits >> 8 * bits.dtype.itemsize - 1) & int(np.iinfo(bits.dtype).max)


def _negative_nans(dtype: np.dtype) -> int:
    """How many there are. Taking this from each word wraps them round to the top."""
    return 2 ** np.finfo(dtype).nmant - 1


def encode(x: Element) -> Expr:
    """A word that is in the order of a real element, and keeps all its bits."""
    assert isinstance(x, Expr)
    word = word_dtype(x.dtype)
    if x.dtype.kind == "f":
        return _in_order(x.view(word)) - _negative_nans(x.dtype)
    return x.to(word) ^ _bias(x.dtype)


def decode(word: Element, dtype: np.dtype) -> Expr:
    assert isinstance(word, Expr)
    (held,) = part_dtypes(dtype)
    if held.kind == "f":
        return _in_order(word + _negative_nans(held)).view(held)
    return (word ^ _bias(held)).to(held)


def _bias(dtype: np.dtype) -> int:
    return int(np.iinfo(word_dtype(dtype)).min) if dtype.kind == "u" else 0


def rank(x: Element) -> Record:
    """Words that are the same for elements that tie, as ±0 do, and all NaNs.

    Complex numbers go by which parts are NaN, then by the real part, then by the imaginary part.
    """
    pieces = parts(x)
    if pieces[0].dtype.kind != "f":
        return [encode(x)]
    words = [encode(where(isnan(piece), np.nan, piece + 0.0)) for piece in pieces]
    if not isinstance(x, Complex):
        return words
    real, imag = (isnan(piece).to(words[0].dtype) for piece in pieces)
    return [2 * real + imag, *words]


def rank_words(dtype: np.dtype) -> int:
    return 3 if dtype.kind == "c" else 1


def last(words: Sequence[np.dtype]) -> Record:
    """The record that pads a row, since none comes after it."""
    return [expr.const(np.iinfo(word).max, word) for word in words]


def of(words: Iterable[Element]) -> Record:
    return [part for word in words for part in parts(word)]


def load(b: Builder, words: Sequence[Source], at: Point, mask: Mask = ()) -> Record:
    return of(word.load(b, at, mask) for word in words)


def precedes(x: Record, y: Record) -> Expr:
    first = x[0] < y[0]
    return first | (x[0].eq(y[0]) & precedes(x[1:], y[1:])) if x[1:] else first


def choose(condition: Expr, x: Record, y: Record) -> Record:
    return [where(condition, *pair) for pair in zip(x, y, strict=True)]


def ordered(x: Record, y: Record) -> tuple[Record, Record]:
    """The lesser and the greater, lane by lane."""
    is_less = precedes(x, y)
    return choose(is_less, x, y), choose(is_less, y, x)
