"""State that the steps only combine into, so that each can give its term without the others."""

from collections.abc import Iterator, Sequence

from nbx.compiler.loops.linear import INT, integer
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Graph, Shape, Type, Value
from nbx.ops import indexed, reductions, views
from nbx.ops.elementwise import apply, cast, iota, scalar_constant
from nbx.ops.status import OK, Earlier, Passed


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
