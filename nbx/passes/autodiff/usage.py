"""Follows, in reverse mode, which elements of a value reach the result.

One that does not has a cotangent of zero, which an infinite slope would make NaN. So its term is
dropped. One that does keeps its NaN: in `sqrt(x) ** 2` at 0 there is no telling what 0 × ∞ is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nbx.ir.graph import Node, Value
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.elementwise import ADDITIVE, Map, apply, cast, full, scalar_constant
from nbx.ops.indexed import Gather, Update

# To follow a mask costs as much as to follow a cotangent, so it is done only through so many steps.
_MOST_STEPS = 4
_SPARSE = 16


@dataclass(frozen=True)
class Use:
    """No element outside `mask` is used, and if that `is_exact`, all inside are. None has them all.

    Otherwise, as after a loop or a product, one whose cotangent is zero counts as unused too.
    `nonzero` has the others, as found before any slope of the elementwise work was applied.
    """

    mask: Value | None = None
    is_exact: bool = True
    steps: int = 0
    nonzero: Value | None = None

    def __or__(self, other: Use) -> Use:
        if WHOLE in (self, other):
            return WHOLE
        mask, nonzero = _either(self.mask, other.mask), _either(self.nonzero, other.nonzero)
        return Use(mask, self.is_exact and other.is_exact, max(self.steps, other.steps), nonzero)


WHOLE, UNKNOWN = Use(), Use(is_exact=False)


def _either(x: Value | None, y: Value | None) -> Value | None:
    return x if x is y else x and y and apply("logical_or", x, y)


def _is_nonzero(x: Value) -> Value:
    return apply("not_equal", x, full((), 0, x.dtype), dtype=bool)


def of_seed(cotangent: Value | None) -> Use:
    return WHOLE if cotangent and scalar_constant(cotangent) else UNKNOWN


def vjp(
    node: Node, cotangents: Derivatives, uses: Sequence[Use], active: Sequence[bool]
) -> tuple[Derivatives, Sequence[Use]]:
    """The cotangent and the use of each operand, given those of the results."""
    op, use, count = node.op, uses[0], len(node.operands)
    assert isinstance(op, Primitive)
    terms = op.vjp(node, cotangents, active)
    if all(each == WHOLE for each in uses) and not op.drops(node):
        return terms, [WHOLE] * count
    if op.routes(node) and use.steps < _MOST_STEPS and (use.is_exact or not _is_sparse(node)):
        return terms, _routed(op, node, use, active)
    if not isinstance(op, Map) or op.drops(node):
        return terms, [UNKNOWN] * count
    if _has_finite_slopes(op, node, active):
        return terms, [use] * count
    if not (use.is_exact or use.nonzero):
        use = replace(use, nonzero=cotangents[0] and _is_nonzero(cotangents[0]))
    return [term and _where_used(term, use) for term in terms], [use] * count


def _is_sparse(node: Node) -> bool:
    """Whether it touches so little of an array that a mask of all of it would cost far more."""
    if not isinstance(node.op, Gather | Update):
        return False
    return _SPARSE * node.operands[1].size <= node.operands[0].size


def _routed(op: Primitive, node: Node, use: Use, active: Sequence[bool]) -> list[Use]:
    """The mask takes the way of a cotangent."""
    (result,) = node.results
    if not (use.mask or op.drops(node)):
        return [UNKNOWN] * len(active)
    ones = cast(use.mask, result.dtype) if use.mask else full(result.shape, 1, result.dtype)
    found = op.vjp(node, [ones], active)
    return [Use(x and _is_nonzero(x), use.is_exact, use.steps + 1) for x in found]


def _has_finite_slopes(op: Map, node: Node, active: Sequence[bool]) -> bool:
    if op.function in ("multiply", "divide") and sum(active) == 1:
        factor = scalar_constant(node.operands[1 if op.function == "divide" else active[0]])
        return bool(factor and np.isfinite(factor))
    return op.function in ADDITIVE


def _where_used(term: Value, use: Use) -> Value:
    zero = full((), 0, term.dtype)
    if use.nonzero:
        # A cotangent that merely happens to be zero has derivatives, so only NaN is dropped.
        is_number = apply("equal", term, term, dtype=bool)
        term = apply("where", apply("logical_or", use.nonzero, is_number), term, zero)
    return apply("where", use.mask, term, zero) if use.mask else term
