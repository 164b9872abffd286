"""Follows, in reverse mode, which elements of a value reach the result.

One that does not has a cotangent of zero, which an infinite slope would make NaN. So its term is
dropped. One that does keeps its NaN: in `sqrt(x) ** 2` at 0 there is no telling what 0 × ∞ is.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Node, Past, Value
from nbx.ops import reductions, views
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.control import Loop
from nbx.ops.elementwise import ADDITIVE, Const, Map, apply, cast, full, scalar_constant
from nbx.ops.indexed import Gather, Update
from nbx.ops.products import Contract, Conv
from nbx.passes import branching

# To follow a mask costs as much as to follow a cotangent, so it is done only through so many steps.
_MOST_STEPS = 4


@dataclass(frozen=True)
class Use:
    """No element outside `mask` is used, and if that `is_exact`, all inside are. None has them all.

    Otherwise, as after a loop or a product, one whose cotangent is zero counts as unused too.
    `nonzero` has the others, as found before any slope of the elementwise work was applied.
    `is_picked` says that indexing or a broadcast test made the mask, which may drop whole rows.
    """

    mask: Value | None = None
    is_exact: bool = True
    steps: int = 0
    nonzero: Value | None = None
    is_picked: bool = False

    def __or__(self, other: Use) -> Use:
        if WHOLE in (self, other):
            return WHOLE
        mask, nonzero = _either(self.mask, other.mask), _either(self.nonzero, other.nonzero)
        is_exact, steps = self.is_exact and other.is_exact, max(self.steps, other.steps)
        return Use(mask, is_exact, steps, nonzero, self.is_picked and other.is_picked)

    def elements(self, cotangent: Value) -> Value:
        """Which of them count as used."""
        return self.mask if self.mask and self.is_exact else is_nonzero(cotangent)


WHOLE, UNKNOWN = Use(), Use(is_exact=False)


def _either(x: Value | None, y: Value | None) -> Value | None:
    return x if x is y else x and y and apply("logical_or", x, y)


def is_nonzero(x: Value) -> Value:
    return apply("not_equal", x, full((), 0, x.dtype), dtype=bool)


def of_seed(cotangent: Value | None) -> Use:
    return WHOLE if cotangent and scalar_constant(cotangent) else UNKNOWN


def vjp(
    node: Node, cotangents: Derivatives, uses: Sequence[Use], active: Sequence[bool]
) -> tuple[Derivatives, Sequence[Use]]:
    """The cotangent and the use of each operand, given those of the results."""
    op, use, count = node.op, uses[0], len(node.operands)
    assert isinstance(op, Primitive)
    if all(each == WHOLE for each in uses) and not op.drops(node):
        return op.vjp_of_all(node, cotangents, active), [WHOLE] * count
    terms = op.vjp(_without_unused_rows(node, use), cotangents, active)
    if isinstance(op, Conv) and cotangents[0] and use != WHOLE:
        terms = [
            x and _of_used_windows(node, n, x, cotangents[0], use) for n, x in enumerate(terms)
        ]
    if op.routes and use.steps < _MOST_STEPS and (use.is_exact or not _works_on_state(node)):
        return terms, _routed(op, node, use, active)
    if not isinstance(op, Map) or op.drops(node):
        return terms, [UNKNOWN] * count
    if _has_finite_slopes(op, node, active):
        return terms, [use] * count
    if not (use.is_exact or use.nonzero):
        use = replace(use, nonzero=cotangents[0] and is_nonzero(cotangents[0]))
    return [term and _where_used(term, use) for term in terms], [use] * count


def _works_on_state(node: Node) -> bool:
    """Whether it reads or writes part of what a loop carries. A mask of it all would cost more."""
    if not isinstance(node.op, Gather | Update):
        return False
    x = node.operands[0]
    while x.node and isinstance(x.op, Update | views.Rearrangement):
        x = x.node.operands[0]
    return not x.node or isinstance(x.op, Loop)


def _without_unused_rows(node: Node, use: Use) -> Node:
    """A product would spread the NaN of a row that has no part in the result."""
    if type(node.op) is not Contract or not use.mask:
        return node
    operands = list(node.operands)
    for n, axis in enumerate((use.mask.ndim - 1, use.mask.ndim - 2)):
        if use.is_picked or use.mask.shape[axis] == 1:
            either = reductions.binary_reducer("logical_or", use.mask.dtype)
            (is_used,) = reductions.reduce(either, [use.mask], [axis])
            is_used = views.reshape(is_used, views.with_axis(use.mask.shape, axis, 1))
            operands[n] = apply("where", is_used, operands[n], full((), 0, operands[n].dtype))
    return node.op.apply(*operands)[0].node or node


def _of_used_windows(node: Node, n: int, term: Value, cotangent: Value, use: Use) -> Value:
    """The `term` of a convolution's operand `n`, without the NaN of windows that are not used.

    That takes two more convolutions, so it is on a branch that finite data never takes.
    """
    op, other = node.op, node.operands[1 - n]
    assert isinstance(op, Conv)
    if _is_finite_constant(other):
        return term

    def pulled(c: Value, factor: Value) -> Value:
        lhs, rhs = (factor, node.operands[1]) if n else (node.operands[0], factor)
        return (op.to_left, op.to_right)[n](c, lhs, rhs)

    smaller = min(term, other, key=lambda x: x.size)
    is_doubtful = reductions.over_all("logical_or", _is_special(smaller), False)
    past, is_special = Past(), _is_special(other)
    used = use.elements(cotangent)
    counts = cast(pulled(cast(used, other.dtype), cast(is_special, other.dtype)), np.float32)
    is_reached = apply("greater", counts, full((), 0.5, np.float32), dtype=bool)
    finite = pulled(cotangent, apply("where", is_special, full((), 0, other.dtype), other))
    exact = apply("where", is_reached, term, finite)
    return branching.join(is_doubtful, [exact], [term], past, has_derivatives=True)[0]


def _is_special(x: Value) -> Value:
    return apply("logical_not", apply("isfinite", x, dtype=bool))


def _is_finite_constant(x: Value) -> bool:
    while x.node and isinstance(x.op, views.Rearrangement):
        x = x.node.operands[0]
    return isinstance(x.op, Const) and bool(np.isfinite(x.op.array).all())


def _routed(op: Primitive, node: Node, use: Use, active: Sequence[bool]) -> list[Use]:
    """The mask takes the way of a cotangent."""
    (result,) = node.results
    if not (use.mask or op.drops(node)):
        return [UNKNOWN] * len(active)
    ones = cast(use.mask, result.dtype) if use.mask else full(result.shape, 1, result.dtype)
    found = op.vjp(node, [ones], active)
    is_by_rows = not isinstance(op, Map) or isinstance(node.operands[0].op, views.View)
    is_picked = use.is_picked or (op.drops(node) and is_by_rows)
    return [Use(x and is_nonzero(x), use.is_exact, use.steps + 1, None, is_picked) for x in found]


def _has_finite_slopes(op: Map, node: Node, active: Sequence[bool]) -> bool:
    if op.function in ("multiply", "divide") and sum(active) == 1:
        factor = scalar_constant(node.operands[1 if op.function == "divide" else active[0]])
        return bool(factor and np.isfinite(factor))
    return op.function in ADDITIVE


def _where_used(term: Value, use: Use) -> Value:
    if use.nonzero:
        term = without_stray_nans(term, use.nonzero)
    return apply("where", use.mask, term, full((), 0, term.dtype)) if use.mask else term


def without_stray_nans(term: Value, is_used: Value) -> Value:
    """A cotangent that merely happens to be zero has derivatives, so only NaN is dropped."""
    is_number = apply("equal", term, term, dtype=bool)
    return apply("where", apply("logical_or", is_used, is_number), term, full((), 0, term.dtype))
