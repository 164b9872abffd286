"""The derivatives of reductions and scans.

Sums, extremes and log-sums have rules of their own. Any other fold is written out as steps on
whole arrays, which are then differentiated: a tree if it is associative, and otherwise a loop.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from nbx.ir.graph import Graph, Node, Value
from nbx.ops import adjoints, control, joins, reductions, slopes, views
from nbx.ops.base import Derivatives
from nbx.ops.elementwise import EXTREMES, apply, cast
from nbx.ops.reductions import Fold, Reduce, Scan
from nbx.ops.segments import SegmentFold
from nbx.ops.slopes import Term
from nbx.ops.tangents import filled, plus
from nbx.passes import batching
from nbx.passes.autodiff import modes

_EXPONENTIALS = {"logaddexp": "exp", "logaddexp2": "exp2"}


@Fold.defines("jvp")
def forward(op: Fold, node: Node, tangents: Derivatives) -> Derivatives:
    if op.function == "add":
        return op.apply(*filled(tangents, node.operands))
    if shares := _shares(op, node):
        terms = (t and apply("multiply", t, x) for t, x in zip(tangents, shares, strict=True))
        return [reduce(plus, (x and _summed(x, node) for x in terms))]
    return modes.push(_expansion(op, node), node.operands, tangents)


@Fold.defines("vjp")
def backward(op: Fold, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
    c = filled(cotangents, node.results)[0]
    if op.function == "add" and isinstance(op, Scan):
        last = c.ndim - 1
        return [views.flip(op(views.flip(c, last)), last)]
    if op.function == "add":
        return [_spread(c, x) for x in node.operands]
    if shares := _shares(op, node):
        return [apply("multiply", _spread(c, x), x) for x in shares]
    return modes.pull(_expansion(op, node), node.operands, cotangents, active)


@SegmentFold.defines("jvp")
def _(op: SegmentFold, node: Node, tangents: Derivatives) -> Derivatives:
    return modes.push(op.as_scan([x.type for x in node.operands]), node.operands, tangents)


@SegmentFold.defines("vjp")
def _(op: SegmentFold, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
    graph = op.as_scan([x.type for x in node.operands])
    return modes.pull(graph, node.operands, cotangents, active)


def _spread(x: Value, model: Value) -> Value:
    """Repeats `x` along the last axes of `model`."""
    return views.place(x, model.shape, range(x.ndim))


def _summed(x: Value, node: Node) -> Value:
    return adjoints.total(x, range(node.results[0].ndim, x.ndim))


def _shares(op: Fold, node: Node) -> list[Value]:
    """The slope of a reduction in each of its terms, and in its initial value.

    The slopes add up to 1. They are scaled to do so, since terms may tie and the result is rounded.
    """
    if isinstance(op, Scan) or op.function not in (*EXTREMES, *_EXPONENTIALS):
        return []
    y = node.results[0]
    weights = [_weight(op.function, x, _spread(y, x)) for x in node.operands]
    total = reduce(partial(apply, "add"), (_summed(x, node) for x in weights))
    # No term equals an extreme that is NaN.
    scale = apply("reciprocal", slopes.nonzero(Term(total)).value)
    return [cast(apply("multiply", x, _spread(scale, x)), y.dtype) for x in weights]


def _weight(function: str, x: Value, result: Value) -> Value:
    """In proportion to the slope in each term."""
    dtype = np.result_type(np.finfo(x.dtype).dtype, np.float32)
    if function in EXTREMES:
        return cast(apply("equal", x, result, dtype=bool), dtype)
    gap = slopes.gap(Term(cast(x, dtype)), Term(cast(result, dtype)))
    return apply(_EXPONENTIALS[function], gap.value)


def _expansion(op: Fold, node: Node) -> Graph:
    rule: Callable[..., list[Value]] = _reduce_by_halves
    if isinstance(op, Scan):
        rule = _scan_by_halves if op.associative else _in_turn
    return Graph.of(partial(rule, op), (x.type for x in node.operands))


def _combine(
    op: Fold, captured: Sequence[Value], x: Sequence[Value], y: Sequence[Value]
) -> list[Value]:
    """The body, at each position of two states that are arrays."""
    shape, size = x[0].shape, x[0].size
    if not size:
        return list(x)
    operands = [*x, *y, *(_spread(value, x[0]) for value in captured)]
    flat = batching.call(op.body, [views.reshape(value, (size,)) for value in operands], size)
    return [views.reshape(value, shape) for value in flat]


def _reduce_by_halves(op: Reduce, *operands: Value) -> list[Value]:
    kept, seeds = operands[0].shape[: operands[0].ndim - op.rank], op.width * op.seeded
    length, axis = math.prod(operands[0].shape[len(kept) :]), len(kept)
    state = [views.reshape(x, (*kept, length)) for x in operands[: op.width]]
    initial, captured = operands[op.width :][:seeds], operands[op.width + seeds :]
    while length > 1:
        half = length // 2
        spans = (range(half), range(half, 2 * half), range(2 * half, length))
        first, second, odd = ([views.take_range(x, axis, n) for x in state] for n in spans)
        pairs = zip(_combine(op, captured, first, second), odd, strict=True)
        state, length = [joins.concatenate(pair, axis) for pair in pairs], length - half
    state = [views.reshape(x, kept) for x in state]
    return _combine(op, captured, initial, state) if initial else state


def _scan_by_halves(op: Scan, *operands: Value) -> list[Value]:
    combine = partial(_combine, op, operands[op.width :])
    return reductions.scan_by_halves(combine, list(operands[: op.width]), operands[0].ndim - 1)


def _in_turn(op: Scan, *operands: Value) -> list[Value]:
    width, length = op.width, operands[0].shape[-1]
    arrays = [views.moveaxis(x, -1, 0) for x in operands[:width]]

    def step(*args: Value) -> list[Value]:
        return 2 * _combine(op, args[2 * width :], args[:width], args[width : 2 * width])

    firsts, rest = (
        [views.take_range(x, 0, n) for x in arrays] for n in (range(1), range(1, length))
    )
    state = [views.take(x, 0, 0) for x in firsts]
    stacks = control.counted(length - 1, step, state, rest, operands[width:])[width:]
    pairs = zip(firsts, stacks, strict=True)
    return [views.moveaxis(joins.concatenate(pair, 0), 0, -1) for pair in pairs]
