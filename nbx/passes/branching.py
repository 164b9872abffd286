"""Makes bodies out of parts of a graph, and joins the two sides of a branch."""

from collections.abc import Container, Sequence

from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.graph import Graph, Value, interned, make, nodes_behind
from nbx.ops.base import Fusible
from nbx.ops.control import STEP, Loop
from nbx.ops.elementwise import Const, Iota, Map, apply, full
from nbx.ops.host_calls import HostCall
from nbx.ops.indexed import Update
from nbx.ops.reductions import Reduce
from nbx.ops.views import Rearrangement

# Work, in simple instructions, that is quicker done than branched round.
_CHEAP = 400
# The same for each element of the results, which have to be chosen between in any case.
_CHEAP_EACH = 4

Pair = tuple[Value, Value]


@dataclass(frozen=True)
class _Beyond:
    """Holds what a body takes from outside. What costs nothing is made again inside."""

    inputs: set[Value]
    inside: Container[Value]

    def __contains__(self, x: object) -> bool:
        assert isinstance(x, Value)
        if x in self.inputs or isinstance(x.op, Const):
            # A constant array is data, which the program takes as an input.
            return x in self.inputs or bool(x.shape)
        return not (isinstance(x.op, Rearrangement | Iota) or x in self.inside)


def enclose(
    inputs: Sequence[Value], outputs: Sequence[Value], inside: Container[Value]
) -> tuple[Graph, list[Value]]:
    """A graph of the values that are `inside`, and the others, which follow its own inputs."""
    beyond = _Beyond(set(inputs), inside)
    read = [*(x for node in nodes_behind(outputs, beyond) for x in node.operands), *outputs]
    captured = [x for x in dict.fromkeys(read) if x in beyond and x not in beyond.inputs]
    return interned(Graph((*inputs, *captured), tuple(outputs)).detached()), captured


def join(
    condition: Value,
    xs: Sequence[Value],
    ys: Sequence[Value],
    past: Container[Value],
    has_derivatives: bool = False,
) -> list[Value]:
    """Each of `xs` if `condition`, and otherwise each of `ys`. Neither side is run for nothing.

    `past` holds what was there before the branch.
    """
    left, right, asked = (_behind(values, past) for values in (xs, ys, [condition]))
    left, right = left - right - asked, right - left - asked
    alike, differing = _compare(list(zip(xs, ys, strict=True)), left, right)
    may_select = not has_derivatives or all(map(_has_finite_slope, left | right))
    chosen = _choose(condition, differing, left, right, may_select)
    joined = dict(zip(differing, chosen, strict=True))
    for x, y in sorted(alike, key=lambda pair: pair[0].node.serial if pair[0].node else 0):
        assert x.node and y.node
        pairs = zip(x.node.operands, y.node.operands, strict=True)
        results = make(x.node.op, [joined.get(pair, pair[0]) for pair in pairs])
        joined[x, y] = results[x.node.results.index(x)]
    return [joined.get(pair, pair[0]) for pair in zip(xs, ys, strict=True)]


def _behind(values: Sequence[Value], past: Container[Value]) -> set[Value]:
    return {x for node in nodes_behind(values, past) for x in node.results}


def _compare(
    pairs: list[Pair], left: set[Value], right: set[Value]
) -> tuple[list[Pair], list[Pair]]:
    """What follows an `if` is traced on both sides. Finds it, and the pairs that truly differ."""
    is_alike: dict[Pair, bool] = {}
    while pairs:
        x, y = pair = pairs.pop()
        if x is not y and pair not in is_alike:
            is_alike[pair] = x in left and y in right and _match(x, y, left, right)
            if is_alike[pair]:
                pairs += zip(x.operands, y.operands, strict=True)
    return [p for p in is_alike if is_alike[p]], [p for p in is_alike if not is_alike[p]]


def _match(x: Value, y: Value, left: set[Value], right: set[Value]) -> bool:
    """Not where that would mean choosing between two arrays that a batch might share."""
    assert x.node and y.node
    return (
        x.op == y.op
        and [p.type for p in x.node.operands] == [q.type for q in y.node.operands]
        and x.node.results.index(x) == y.node.results.index(y)
        and all(
            p is q or p in left or q in right or p.size <= x.size
            for p, q in zip(x.node.operands, y.node.operands, strict=True)
        )
    )


def _choose(
    condition: Value, pairs: Sequence[Pair], left: set[Value], right: set[Value], may_select: bool
) -> Sequence[Value]:
    xs, ys = [x for x, _ in pairs], [y for _, y in pairs]
    if may_select and _is_cheap(xs, left) and _is_cheap(ys, right):
        return [apply("where", condition, x, y) for x, y in pairs]
    olds = [y if y not in right else _origin(x, left) for x, y in pairs]
    middle = _when(apply("logical_not", condition), ys, olds, olds, right)
    return _when(condition, xs, olds, middle, left)


def _has_finite_slope(x: Value) -> bool:
    """Otherwise, on the side that is not taken, a zero cotangent could become NaN."""
    if isinstance(x.op, Map) and dtypes.kind(x.dtype) in "fc":
        return x.op.function in ("add", "subtract", "negative", "where", "cast")
    return dtypes.kind(x.dtype) not in "fc" or isinstance(x.op, Fusible)


def _is_cheap(values: Sequence[Value], side: set[Value]) -> bool:
    work = 0
    for node in nodes_behind(values, _Beyond(set(), side)):
        is_large_update = isinstance(node.op, Update) and node.results[0].size > 16
        if isinstance(node.op, Loop | HostCall) or is_large_update:
            return False
        if isinstance(node.op, Fusible):
            work += node.op.cost * node.results[0].size * (node.results[0].size > 1)
        else:
            size = max(x.size for x in (*node.operands, *node.results))
            work += 2 * size * (1 if isinstance(node.op, Reduce | Update) else size)
    return work <= _CHEAP + _CHEAP_EACH * sum(x.size for x in values)


def _origin(x: Value, side: set[Value]) -> Value:
    """The array from before the branch that `x` is an update of, or else zeros."""
    while x in side and x.node and isinstance(x.op, Update):
        x = x.node.operands[0]
    return full(x.shape, 0, x.dtype) if x in side else x


def _when(
    condition: Value,
    new: Sequence[Value],
    olds: Sequence[Value],
    state: Sequence[Value],
    side: set[Value],
) -> list[Value]:
    """`new` if `condition`, in which case `state` holds `olds`. Otherwise `state`."""
    changed = [n for n, (x, old) in enumerate(zip(new, olds, strict=True)) if x is not old]
    results = list(state)
    if not changed:
        return results
    # Reading an old value from the state lets it be updated in place.
    slots: list[Value] = []
    for old in (olds[n] for n in changed):
        slots.append(Value(*old.type) if old in slots else old)
    running = Value(*condition.type)
    body, captured = enclose(
        [Value(*STEP), running, *slots], [running, *(new[n] for n in changed)], side
    )
    op = Loop(body, 1 + len(changed), steps=1)
    _, *final = op.apply(condition, *(state[n] for n in changed), *captured)
    for n, value in zip(changed, final, strict=True):
        results[n] = value
    return results
