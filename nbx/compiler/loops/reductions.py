"""State that the steps only combine into, so that each can give its term without the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from nbx.compiler.loops.linear import INT, integer
from nbx.compiler.loops.nests import Nest
from nbx.compiler.loops.simplify import identity
from nbx.ir.graph import Graph, Node, Shape, Type, Value
from nbx.ops import indexed, reductions, views
from nbx.ops.control import Loop
from nbx.ops.elementwise import Map, apply, cast, full, iota, scalar_constant
from nbx.ops.indexed import Gather, Update
from nbx.ops.status import OK, Earlier, Passed

_STATUS = "status"
_UNCHANGED = "unchanged"


class _Link(NamedTuple):
    """A `function` by which a running total is changed, and the operands that have the total."""

    function: str
    sources: Sequence[Value]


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
        return list(stacks)

    def combine(self, x: Sequence[Value], y: Sequence[Value]) -> list[Value]:
        return [apply(self.function, *x, *y)]

    def decode(self, totals: Sequence[Value], initial: Sequence[Value]) -> list[Value]:
        return self.combine(initial, totals)


class FirstFailure(Folded):
    """The step goes in the high bits of a key, and the status in the low."""

    MOST_STEPS = 2**31 - 1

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


def find(nest: Nest, numbers: Sequence[int]) -> list[Reduction]:
    """Those among some of the state. None is in two."""
    counts = _readers(nest.nodes, nest.outputs)
    # Searches go first. A flag that one sets looks like a total, but its terms depend on the best.
    found: list[Reduction] = [x for n in numbers if (x := _search(nest, n, counts))]
    rest = [n for n in numbers if not any(n in x.numbers for x in found)]
    return found + [y for n in rest if (y := _alone(nest, n, counts))]


def _readers(nodes: Sequence[Node], outputs: Sequence[Value]) -> Counter[Value]:
    """A test of a status does not count. It only keeps junk from being worked on."""
    read = (x for node in nodes if not isinstance(node.op, Passed) for x in node.operands)
    return Counter([*read, *outputs])


def _alone(nest: Nest, number: int, counts: Mapping[Value, int]) -> Reduction | None:
    old, new = nest.state[number], nest.outputs[number]
    if function := _accumulation(nest.nodes, old, new, counts):
        if function == _STATUS:
            return FirstFailure([number], [new], [full(old.shape, OK, old.dtype)])
        blank = full(old.shape, identity(function, old.dtype), old.dtype)
        return Total([number], [new], [blank], function)
    if not any(old in node.operands for node in nest.nodes) and old not in nest.outputs:
        return Last([number], [new], [full(old.shape, 0, old.dtype)])
    return None


def _accumulation(
    nodes: Sequence[Node], old: Value, new: Value, counts: Mapping[Value, int]
) -> str | None:
    """The one function that leads from `old` to `new`, if nothing else reads what is between."""
    links = {old: _Link(_UNCHANGED, ())}
    for node in nodes:
        if not links.keys().isdisjoint(node.operands):
            for x in node.results:
                if link := next(_links(x, links), None):
                    links[x] = link
    if new not in links:
        return None
    chain = _behind(new, links)
    reads = Counter([new, *(y for x in chain for y in links[x].sources)])
    functions = {links[x].function for x in chain} - {_UNCHANGED}
    is_private = all(counts[x] == reads[x] for x in chain)
    is_aligned = all(
        _stays_put(x.node, x.op, links) for x in chain if x.node and isinstance(x.op, Update)
    )
    return functions.pop() if len(functions) == 1 and is_private and is_aligned else None


def _behind(x: Value, links: Mapping[Value, _Link], only_scalars: bool = False) -> set[Value]:
    """It, and the earlier values of the total."""
    found, waiting = {x}, [x]
    while waiting:
        more = {y for y in links[waiting.pop()].sources if not (only_scalars and y.shape)} - found
        found |= more
        waiting += more
    return found


def _stays_put(node: Node, op: Update, links: Mapping[Value, _Link]) -> bool:
    """Whether what it writes comes from just that same element, as in `counts[k] += 1`."""
    array, new, *indices = node.operands
    reads = (x.node for x in _behind(new, links, only_scalars=True) if isinstance(x.op, Gather))
    is_whole = op.region == views.identity(array.shape)
    return is_whole and {x and x.operands for x in reads} == {(array, *indices)}


def _links(x: Value, totals: Container[Value]) -> Iterator[_Link]:
    """The ways in which it is made of `totals`."""
    op, operands = x.op, x.node.operands if x.node else ()
    if x.node and isinstance(op, Loop):
        number, body = x.node.results.index(x), op.body
        if not op.mapped and 0 < number < op.carried and operands[number] in totals:
            old, new = body.inputs[1 + number], body.outputs[number]
            if function := _accumulation(body.nodes, old, new, _readers(body.nodes, body.outputs)):
                yield _Link(function, [operands[number]])
    else:
        yield from (y for y in _ways(x, operands) if all(z in totals for z in y.sources))


def _ways(x: Value, operands: Sequence[Value]) -> Iterator[_Link]:
    match x.op:
        case Earlier():
            yield _Link(_STATUS, operands[:1])
        case Gather() if not x.shape:
            yield _Link(_UNCHANGED, operands[:1])
        case Update(combine=None) if not operands[1].shape:
            yield _Link(_UNCHANGED, operands[:2])
        case Map("where"):
            yield _Link(_UNCHANGED, operands[1:])
            for flag, other in permutations(operands[1:]):
                if x.dtype == bool and (known := scalar_constant(flag)) is not None:
                    yield _Link("logical_or" if known else "logical_and", [other])
        case Map("subtract") if identity("add", x.dtype) is not None:
            yield _Link("add", operands[:1])
        case Map(function) if identity(function, x.dtype) is not None:
            if all(y.dtype == x.dtype for y in operands):
                yield from (_Link(function, [y]) for y in operands)


def _search(nest: Nest, number: int, counts: Mapping[Value, int]) -> Search | None:
    best, new = nest.state[number], nest.outputs[number]
    if best.shape or best.dtype.kind not in "iuf" or not new.node:
        return None
    if new.op != Map("where", new.dtype) or counts[best] != 2:
        return None
    test, key, _ = new.node.operands
    names = {Map(name, test.dtype): name for name in ("less", "greater")}
    if not test.node or test.op not in names or set(test.node.operands) != {key, best}:
        return None
    is_least = (names[test.op] == "less") == (test.node.operands[0] is key)
    terms = {
        n: x.node.operands[1]
        for n, (old, x) in enumerate(zip(nest.state, nest.outputs, strict=False))
        if x.node and x.op == Map("where", x.dtype) and x.node.operands[::2] == (test, old)
        if counts[x] == 1 and counts[old] == (2 if n == number else 1)
    }
    if number not in terms or counts[test] != len(terms):
        return None
    terms = {number: key} | terms
    limits = (-np.inf, np.inf) if best.dtype.kind == "f" else _limits(best.dtype)
    blanks = [full((), limits[is_least] if n == number else 0, x.dtype) for n, x in terms.items()]
    return Search([*terms], [*terms.values()], blanks, "less" if is_least else "greater")


def _limits(dtype: np.dtype) -> tuple[float, float]:
    return np.iinfo(dtype).min, np.iinfo(dtype).max
