"""Reductions and scans, whose state is a tuple of scalars combined by a graph."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Graph, Node, Type, Value
from nbx.ops import elementwise, joins, views
from nbx.ops.base import Primitive
from nbx.ops.elementwise import apply

Combine = Callable[[list[Value], list[Value]], list[Value]]

_SEARCHES = {"logical_or": True, "maximum": True, "logical_and": False, "minimum": False}


@dataclass(frozen=True)
class Reducer:
    """A scalar graph of two states, and then of any values that it captured from outside."""

    graph: Graph
    captured: tuple[Value, ...] = ()


@functools.cache
def binary_reducer(function: str, dtype: np.dtype) -> Reducer:
    x, y = Value((), dtype), Value((), dtype)
    return Reducer(Graph((x, y), (apply(function, x, y),)))


@functools.cache
def _first_best(better: str, dtype: np.dtype, counter: np.dtype) -> Reducer:
    """Of two (value, index) pairs the better, where NaN beats all and the first wins a tie."""
    inputs = x, i, y, j = tuple(Value((), each) for each in (dtype, counter) * 2)

    def beats(p: Value, q: Value) -> Value:
        return apply("bitwise_or", apply(better, p, q, dtype=bool), apply("isnan", p, dtype=bool))

    x_beats, y_beats = beats(x, y), beats(y, x)
    keep = apply(
        "where", apply("bitwise_xor", x_beats, y_beats), x_beats, apply("less", i, j, dtype=bool)
    )
    return Reducer(Graph(inputs, (apply("where", keep, x, y), apply("where", keep, i, j))))


@dataclass(frozen=True)
class Fold(Primitive):
    """The operands are the arrays to fold, then others with the shape of the axes that are kept."""

    body: Graph

    runs_in_row = reads_once = True

    @property
    def width(self) -> int:
        return len(self.body.outputs)

    @property
    def function(self) -> str | None:
        """The name of the scalar function that is the whole body, if one is."""
        node = self.body.outputs[0].node
        if node and isinstance(node.op, elementwise.Map) and len(self.body.inputs) == 2:
            return node.op.function if set(node.operands) == set(self.body.inputs) else None
        return None

    def drops(self, node: Node) -> bool:
        return self.function in (None, *elementwise.EXTREMES)

    @property
    def routes(self) -> bool:
        return self.function in ("add", *elementwise.EXTREMES)

    def positions(self, node: Node) -> int:
        return node.operands[0].size

    flops = positions

    def read_with(self, operand: int) -> int:
        return 0 if operand < self.width else operand


@dataclass(frozen=True)
class Reduce(Fold):
    """Combines the last `rank` axes, which are not empty, in any order.

    After the arrays come their initial values if `seeded`, then what the body captured. An initial
    value is combined exactly once, so it need not be an identity.
    """

    rank: int
    seeded: bool

    def __str__(self) -> str:
        return f"reduce[last {self.rank}{', seeded' if self.seeded else ''}]\n{self.body}"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type(x.shape[: x.ndim - self.rank], x.dtype) for x in operands[: self.width]]

    def row(self, node: Node) -> Primitive:
        return self

    @property
    def seeks_most(self) -> bool | None:
        """If it is a search, whether for the greatest element or the least."""
        dtypes = [x.dtype for x in self.body.outputs]
        if dtypes == [bool]:
            return _SEARCHES.get(self.function or "")
        if len(dtypes) == 2 and dtypes[0].kind != "c" and dtypes[1].kind == "i":
            for better in ("greater", "less"):
                if self.body is _first_best(better, *dtypes).graph:
                    return better == "greater"
        return None


@dataclass(frozen=True)
class Scan(Fold):
    """Combines every prefix of the last axis, in order. After the arrays come captured values."""

    associative: bool = True

    def __str__(self) -> str:
        return f"scan{'' if self.associative else '[one by one]'}\n{self.body}"

    def row(self, node: Node) -> Primitive | None:
        return self if node.results[0].ndim > 1 else None

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [x.type for x in operands[: self.width]]


def reduce(
    reducer: Reducer, arrays: Sequence[Value], axes: Sequence[int], initial: Sequence[Value] = ()
) -> tuple[Value, ...]:
    """`initial` may be left out unless one of `axes` is empty."""
    shape = arrays[0].shape
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    result = tuple(shape[axis] for axis in kept)
    extras = [views.broadcast(x, result) for x in (*initial, *reducer.captured)]
    if any(shape[axis] == 0 for axis in axes):
        return tuple(extras[: len(arrays)])
    arrays = [views.transpose(x, [*kept, *sorted(axes)]) for x in arrays]
    if arrays[0].size == math.prod(result) and not initial:
        return tuple(views.reshape(x, result) for x in arrays)
    return Reduce(reducer.graph, len(axes), bool(initial)).apply(*arrays, *extras)


def scan(
    reducer: Reducer, arrays: Sequence[Value], axis: int, associative: bool = True
) -> tuple[Value, ...]:
    if arrays[0].shape[axis] < 2:
        return tuple(arrays)
    arrays = [views.moveaxis(x, axis, -1) for x in arrays]
    captured = [views.broadcast(x, arrays[0].shape[:-1]) for x in reducer.captured]
    prefixes = Scan(reducer.graph, associative).apply(*arrays, *captured)
    return tuple(views.moveaxis(x, -1, axis) for x in prefixes)


def position_of_best(better: str, x: Value, axis: int) -> Value:
    counter = elementwise.counter_dtype(x.shape[axis])
    positions = elementwise.iota(x.shape, axis, counter)
    return reduce(_first_best(better, x.dtype, counter), [x, positions], [axis])[1]


def flat_position_of_best(better: str, x: Value, nearest: int) -> Value:
    """In C order. It searches along the axis whose elements lie `nearest`, and then the winners."""
    counter = elementwise.counter_dtype(x.size)
    positions = views.reshape(elementwise.iota((x.size,), 0, counter), x.shape)
    winners = reduce(_first_best(better, x.dtype, counter), [x, positions], [nearest])
    # Their positions do not rise, so this must be a reducer that `seeks_most` does not know.
    return reduce(_first_best.__wrapped__(better, x.dtype, counter), winners, range(x.ndim - 1))[1]


def over_all(function: str, x: Value, empty: object) -> Value:
    """All of `x` reduced to a scalar by a function from the scalar table."""
    if not x.size:
        return elementwise.full((), empty, x.dtype)
    return reduce(binary_reducer(function, x.dtype), [x], range(x.ndim))[0]


def scan_by_halves(combine: Combine, arrays: list[Value], axis: int) -> list[Value]:
    """For states that are whole arrays, such as matrices: scan the pairs, then fill in between."""
    length = arrays[0].shape[axis]
    if length < 2:
        return arrays

    def every(state: list[Value], *span: int) -> list[Value]:
        return [views.take_range(x, axis, range(*span)) for x in state]

    pairs = combine(every(arrays, 0, length - 1, 2), every(arrays, 1, length, 2))
    odd = scan_by_halves(combine, pairs, axis)
    even = combine(every(odd, (length - 1) // 2), every(arrays, 2, length, 2))
    firsts = every(arrays, 1)
    return [
        _interleave(joins.concatenate([a, b], axis), c, axis)
        for a, b, c in zip(firsts, even, odd, strict=True)
    ]


def _interleave(even: Value, odd: Value, axis: int) -> Value:
    count = odd.shape[axis]
    columns = (*odd.shape[: axis + 1], 1, *odd.shape[axis + 1 :])
    pairs = joins.concatenate(
        [views.reshape(views.take_range(x, axis, range(count)), columns) for x in (even, odd)],
        axis + 1,
    )
    last = views.take_range(even, axis, range(count, even.shape[axis]))
    return joins.concatenate(
        [views.reshape(pairs, views.with_axis(odd.shape, axis, 2 * count)), last], axis
    )
