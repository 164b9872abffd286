"""State that the steps only combine into, so that each can give its term without the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nbx.compiler.loops.linear import INT, integer
from nbx.compiler.loops.nests import Nest
from nbx.compiler.loops.simplify import identity
from nbx.ir import dtypes
from nbx.ir.graph import Graph, Node, Shape, Type, Value
from nbx.ops import indexed, reductions, views
from nbx.ops.control import Loop
from nbx.ops.elementwise import Map, apply, cast, full, iota, scalar_constant
from nbx.ops.indexed import Gather, Update
from nbx.ops.status import OK, Earlier, Passed

_STATUS = "status"
_UNCHANGED = "unchanged"

Way = tuple[str, Sequence[Value]]
"""A function by which a running total is changed, and the operands that have the total."""


@dataclass(frozen=True)
class Reduction:
    """Of the state with these `numbers`. A step gives `terms`, and no step `blanks`."""

    numbers: Sequence[int]
    terms: Sequence[Value]
    blanks: Sequence[Value]


class Last(Reduction):
    """No step reads it."""

    def pick(self, stack: Value, initial: Value, count: Value) -> Value:
        if known := scalar_constant(count):
            return views.take(stack, 0, int(known) - 1)
        last = indexed.gather(stack, [apply("subtract", count, integer(1))])
        return apply("where", apply("less", integer(0), count, dtype=bool), last, initial)


class Folded(Reduction):
    """The stacks of its terms are encoded as arrays, which may be combined in any order."""

    def encode(self, stacks: Sequence[Value]) -> list[Value]:
        raise NotImplementedError

    def combine(self, x: Sequence[Value], y: Sequence[Value]) -> list[Value]:
        raise NotImplementedError

    def decode(self, totals: Sequence[Value], initial: Sequence[Value]) -> list[Value]:
        raise NotImplementedError


@dataclass(frozen=True)
class Total(Folded):
    """A step's term is what it makes of the blank, which is the identity of `function`."""

    function: str

    def encode(self, stacks: Sequence[Value]) -> list[Value]:
        return [cast(x, dtypes.widened(x.dtype)) for x in stacks]

    def combine(self, x: Sequence[Value], y: Sequence[Value]) -> list[Value]:
        return [apply(self.function, *x, *y)]

    def decode(self, totals: Sequence[Value], initial: Sequence[Value]) -> list[Value]:
        return self.combine(initial, [cast(totals[0], initial[0].dtype)])


class FirstFailure(Folded):
    """The step goes in the high bits of a key, and the status in the low."""

    def encode(self, stacks: Sequence[Value]) -> list[Value]:
        (statuses,) = stacks
        order = apply("multiply", iota(statuses.shape, 0, INT), integer(2**32))
        keys = apply("add", order, cast(statuses, INT))
        return [apply("where", Passed()(statuses), integer(2**63 - 2**32 + int(OK)), keys)]

    def combine(self, x: Sequence[Value], y: Sequence[Value]) -> list[Value]:
        return [apply("minimum", *x, *y)]

    def decode(self, totals: Sequence[Value], initial: Sequence[Value]) -> list[Value]:
        return [Earlier()(initial[0], cast(totals[0], OK.dtype))]


@dataclass(frozen=True)
class Search(Folded):
    """All are replaced when the first term `beats` the first state, as in a search for a least."""

    beats: str

    def encode(self, stacks: Sequence[Value]) -> list[Value]:
        keys, *others = stacks
        keys = apply("where", apply("equal", keys, keys, dtype=bool), keys, self.blanks[0])
        return [iota(keys.shape, 0, INT), keys, *others]

    def combine(self, x: Sequence[Value], y: Sequence[Value]) -> list[Value]:
        """Of equal keys the earlier stays."""
        is_earlier = apply("less", y[0], x[0], dtype=bool)
        ties = apply("logical_and", apply("equal", y[1], x[1], dtype=bool), is_earlier)
        wins = apply("logical_or", apply(self.beats, y[1], x[1], dtype=bool), ties)
        return [apply("where", wins, new, old) for old, new in zip(x, y, strict=True)]

    def decode(self, totals: Sequence[Value], initial: Sequence[Value]) -> list[Value]:
        wins = apply(self.beats, totals[1], initial[0], dtype=bool)
        return [apply("where", wins, x, y) for x, y in zip(totals[1:], initial, strict=True)]


def finished(
    found: Sequence[Reduction], stacks: Iterator[Value], initial: Sequence[Value], count: Value
) -> dict[int, Value]:
    """The last state, by number. Folds of one shape share a pass, and so their work."""
    state: dict[int, Value] = {}
    passes: dict[Shape, list[tuple[Folded, list[Value]]]] = {}
    for x in found:
        own = [next(stacks) for _ in x.terms]
        if isinstance(x, Last):
            state[x.numbers[0]] = x.pick(own[0], initial[x.numbers[0]], count)
        elif isinstance(x, Folded):
            passes.setdefault(own[0].shape, []).append((x, x.encode(own)))
    for folds in passes.values():
        for (x, _), totals in zip(folds, _folded(folds), strict=True):
            last = x.decode(totals, [initial[n] for n in x.numbers])
            state.update(zip(x.numbers, last, strict=True))
    return state


def _folded(folds: Sequence[tuple[Folded, list[Value]]]) -> list[list[Value]]:
    arrays = [array for _, own in folds for array in own]

    def split(values: Sequence[Value]) -> list[list[Value]]:
        rest = iter(values)
        return [[next(rest) for _ in own] for _, own in folds]

    def combine(*both: Value) -> list[Value]:
        parts = zip(folds, split(both), split(both[len(arrays) :]), strict=True)
        return [value for (fold, _), x, y in parts for value in fold.combine(x, y)]

    reducer = reductions.Reducer(Graph.of(combine, [Type((), x.dtype) for x in arrays] * 2))
    return split(reductions.reduce(reducer, arrays, [0]))


def readers(nodes: Sequence[Node], outputs: Sequence[Value]) -> Counter[Value]:
    """A test of a status does not count. It only keeps junk from being worked on."""
    read = (x for node in nodes if not isinstance(node.op, Passed) for x in node.operands)
    return Counter([*read, *outputs])


def find(nest: Nest, number: int, counts: Mapping[Value, int]) -> Reduction | None:
    old, new = nest.state[number], nest.outputs[number]
    if function := _accumulation(old, new, counts):
        if function == _STATUS:
            return FirstFailure([number], [new], [full(old.shape, OK, old.dtype)])
        blank = full(old.shape, identity(function, old.dtype), old.dtype)
        return Total([number], [new], [blank], function)
    if not any(old in node.operands for node in nest.nodes) and old not in nest.outputs:
        return Last([number], [new], [full(old.shape, 0, old.dtype)])
    return _search(nest, number, counts)


def _accumulation(old: Value, new: Value, counts: Mapping[Value, int]) -> str | None:
    """The one function that leads from `old` to `new`, if nothing else reads what is between."""
    links: dict[Value, Way | None] = {old: (_UNCHANGED, ())}

    def link(x: Value) -> Way | None:
        if x not in links:
            links[x] = None
            links[x] = next((way for way in _ways(x) if all(map(link, way[1]))), None)
        return links[x]

    if not link(new):
        return None
    functions, reads, waiting = set(), Counter([new]), [new]
    while waiting:
        function, sources = links[waiting.pop()] or (_UNCHANGED, ())
        functions.add(function)
        waiting += (x for x in dict.fromkeys(sources) if x not in reads)
        reads.update(sources)
    functions.discard(_UNCHANGED)
    is_private = all(counts[x] == count for x, count in reads.items())
    updates = (x.node for x in reads if x.node and isinstance(x.op, Update))
    is_aligned = all(_stays_put(node, node.operands[1], links) for node in updates)
    return functions.pop() if len(functions) == 1 and is_private and is_aligned else None


def _stays_put(update: Node, x: Value, links: Mapping[Value, Way | None]) -> bool:
    """Whether `x` comes from just the element that it is written to, as in `counts[k] += 1`."""
    assert isinstance(update.op, Update)
    array, _, *indices = update.operands
    if x.node and isinstance(x.op, Gather):
        is_whole = update.op.region == views.identity(array.shape)
        return is_whole and x.node.operands == (array, *indices)
    _, sources = links[x] or (_UNCHANGED, ())
    return bool(sources) and all(_stays_put(update, y, links) for y in sources)


def _ways(x: Value) -> list[Way]:
    op, operands = x.op, x.node.operands if x.node else ()
    if isinstance(op, Earlier):
        return [(_STATUS, operands[:1])]
    if isinstance(op, Gather):
        return [(_UNCHANGED, operands[:1])] if not x.shape else []
    if isinstance(op, Update):
        return [(_UNCHANGED, operands[:2])] if not (op.combine or operands[1].shape) else []
    if x.node and isinstance(op, Loop) and not op.mapped:
        number, body = x.node.results.index(x), op.body
        if not 0 < number < op.carried:
            return []
        counts = readers(body.nodes, body.outputs)
        function = _accumulation(body.inputs[1 + number], body.outputs[number], counts)
        return [(function, [operands[number]])] if function else []
    if not isinstance(op, Map):
        return []
    if op.function == "where":
        ways: list[Way] = [(_UNCHANGED, operands[1:])]
        for flag, other in (operands[1:], operands[:0:-1]) if x.dtype == bool else ():
            if (known := scalar_constant(flag)) is not None:
                ways.append(("logical_or" if known else "logical_and", [other]))
        return ways
    function = "add" if op.function == "subtract" else op.function
    if identity(function, x.dtype) is None or operands[0].dtype != x.dtype:
        return []
    return [(function, [y]) for y in operands[: 1 if op.function == "subtract" else 2]]


def _search(nest: Nest, number: int, counts: Mapping[Value, int]) -> Search | None:
    best, new = nest.state[number], nest.outputs[number]
    if best.shape or dtypes.kind(best.dtype) not in "iuf" or not new.node:
        return None
    if new.op != Map("where", new.dtype) or counts[best] != 2:
        return None
    test, key, _ = new.node.operands
    names = {Map(name, test.dtype): name for name in ("less", "greater")}
    if not test.node or test.op not in names or set(test.node.operands) != {key, best}:
        return None
    is_least = (names[test.op] == "less") == (test.node.operands[0] is key)
    terms = {}
    for n, (old, x) in enumerate(zip(nest.state, nest.outputs, strict=False)):
        is_own = counts[x] == 1 and counts[old] == (2 if n == number else 1)
        if (
            x.node
            and x.op == Map("where", x.dtype)
            and x.node.operands[::2] == (test, old)
            and is_own
        ):
            terms[n] = x.node.operands[1]
    if number not in terms or counts[test] != len(terms):
        return None
    terms = {number: key} | terms
    limits = (-np.inf, np.inf) if dtypes.kind(best.dtype) == "f" else _limits(best.dtype)
    blanks = [full((), limits[is_least] if n == number else 0, x.dtype) for n, x in terms.items()]
    return Search([*terms], [*terms.values()], blanks, "less" if is_least else "greater")


def _limits(dtype: np.dtype) -> tuple[float, float]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max
