"""Tests many bounds with one addition, so that a loop need not test each axis of a convolution."""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from nbx.ir import expr
from nbx.ir.expr import Expr
from nbx.ir.index import ZERO, Index, Mask

_WORD_BITS = 32


def all_hold(mask: Mask) -> Expr:
    """As `expr.holds`, with as many indices side by side in each word as will fit."""
    words: list[list[Index]] = [[]]
    for index in sorted(mask, key=_bits):
        if words[-1] and sum(map(_bits, (*words[-1], index))) > _WORD_BITS:
            words.append([])
        words[-1].append(index)
    return reduce(operator.and_, map(_word_holds, words))


def _bits(index: Index) -> int:
    return max(index.high, -index.low - 1).bit_length() + 1


def _word_holds(indices: Sequence[Index]) -> Expr:
    """Each index is biased so that the top bit of its field says whether it is non-negative.

    The word is linear in them, so the part that a loop does not change is added up outside it.
    """
    if len(indices) < 2:
        return expr.holds(tuple(indices))
    word, tops, shift = ZERO, 0, 0
    for index in indices:
        word += index * (1 << shift)
        shift += _bits(index)
        tops |= 1 << shift - 1
    return (expr.position(word + tops, np.uint32) & tops).eq(tops)
