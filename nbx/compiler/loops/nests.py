"""A loop opened up, so that its body reads the values round it, and all share one set of facts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nbx.compiler.loops.facts import Facts, margin
from nbx.compiler.loops.linear import Linear, integer, is_index
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Graph, Node, Past, Remake, Value, dependents, make, nodes_behind, remade
from nbx.ops import indexed
from nbx.ops.control import MOST_STEPS, STEP, Loop
from nbx.ops.elementwise import Map, apply, full, scalar_constant
from nbx.passes import branching

_BOOL = np.dtype(bool)
# A bound past this says nothing of how long a loop takes.
_LOOSEST = 1 << 24


@dataclass(frozen=True)
class Since:
    """Holds the values that nodes have made since `past`."""

    past: Past

    def __contains__(self, x: object) -> bool:
        return isinstance(x, Value) and x.node is not None and x not in self.past


def rewritten(
    outputs: Sequence[Value], past: Past, new: Mapping[Value, Value], remake: Remake = make
) -> list[Value]:
    """Makes all since `past` again, with some values replaced."""
    nodes = (n for n in nodes_behind(outputs, past) if any(x not in new for x in n.results))
    return list(remade(nodes, dict(new), outputs, remake))


@dataclass(frozen=True)
class Nest:
    """`outputs` are the next `state`, and then the rows to stack. It has no scanned operands.

    `limit` is a number of steps that it cannot pass, once it has been entered.
    """

    facts: Facts
    past: Past
    steps: int | None
    limit: Linear | None
    step: Value
    state: Sequence[Value]
    initial: Sequence[Value]
    outputs: Sequence[Value]

    @staticmethod
    def open(op: Loop, operands: Sequence[Value], facts: Facts, remake: Remake = make) -> Nest:
        initial, scanned, fixed = op.split(operands)
        past, step = Past(), Value(*STEP)
        highs = [Linear((op.steps or MOST_STEPS) - 1)]
        facts.counter(step, [Linear()], highs)
        state = [Value(*x.type) for x in initial]
        inner = [step, *_inductions(op, initial, state, step, facts)]
        inner += (indexed.gather(x, [step]) for x in scanned)
        inner += (_narrowed(x, initial[0], facts) if op.steps == 1 else x for x in fixed)
        nest = Nest(facts, past, op.steps, None, step, state, initial, ())
        if op.steps != 1 and not op.has_fixed_trips:
            (flag,) = Graph(op.body.inputs, op.body.outputs[:1]).inline(inner)
            if limit := next(filter(None, map(nest._limit, conjuncts(flag))), None):
                facts.counter(step, [Linear()], [*highs, limit - 1])
                most = max(facts.interval(limit)[1], 2)
                nest = replace(
                    nest,
                    limit=limit,
                    steps=min(op.steps or most, most) if most <= _LOOSEST else op.steps,
                )
        return replace(nest, outputs=op.body.inline(inner, remake))

    def _limit(self, test: Value) -> Linear | None:
        """From a test for another step, of which the like has been made before the first."""
        found = _margin(self.facts, test)
        if not found or found.terms.get(self.step) != -1:
            return None
        limit = found.without(self.step) + 2
        entries = [Linear(), *(_margin(self.facts, x) for x in conjuncts(self.initial[0]))]
        is_entered = any(x and self.facts.proves(limit - 1 - x) for x in entries)
        fits = self.facts.interval(limit)[1] < 2**64
        return limit if is_entered and fits and all(map(self.is_invariant, limit.scalars)) else None

    def is_invariant(self, x: Value) -> bool:
        """Whether it could be computed before the loop."""
        nodes = nodes_behind([x], self.past)
        read = {x, *(y for node in nodes for y in node.operands)}
        has_loops = any(isinstance(node.op, Loop) for node in nodes)
        return read.isdisjoint((self.step, *self.state)) and not has_loops

    @cached_property
    def nodes(self) -> list[Node]:
        return nodes_behind(self.outputs, self.past)

    @property
    def stacked(self) -> Sequence[Value]:
        return self.outputs[len(self.state) :]

    @cached_property
    def exits(self) -> list[Value]:
        """The tests that may end it before its count is reached."""
        last = self.limit and self.limit - Linear.of(self.step) - 2
        tests = (x for x in conjuncts(self.outputs[0]) if x is not self.state[0])
        return [
            x
            for x in tests
            if not (scalar_constant(x) or (last and _margin(self.facts, x) == last))
        ]

    @property
    def is_counted(self) -> bool:
        """Whether its number of steps is settled before the first."""
        return bool(self.steps or self.limit) and not self.exits

    @property
    def count(self) -> Value:
        """Of a counted loop's steps."""
        most = Linear(self.steps or MOST_STEPS)
        if not self.limit or self.facts.proves(self.limit - most):
            count = most.value()
        elif not self.steps or self.facts.proves(most - self.limit):
            count = _saturated(self.facts, self.limit)
        else:
            count = apply("minimum", _saturated(self.facts, self.limit), most.value())
        entry = self.initial[0]
        if scalar_constant(entry):
            return count
        if self.limit and _margin(self.facts, entry) == self.facts.exact(count) - 1:
            return apply("maximum", count, integer(0))
        return apply("where", entry, count, integer(0))

    def changed(self, new: Mapping[Value, Value], remake: Remake = make) -> Nest:
        return replace(self, outputs=rewritten(self.outputs, self.past, new, remake))

    def later(self) -> Nest:
        """Another step, which is any that comes after this one."""
        step = Value(*STEP)
        highs = [Linear((self.steps or MOST_STEPS) - 1), *([self.limit - 1] if self.limit else ())]
        self.facts.counter(step, [Linear.of(self.step) + 1], highs)
        state = [Value(*x.type) for x in self.state]
        new = dict(zip((self.step, *self.state), (step, *state), strict=True))
        varying = dependents(new, self.outputs)
        new |= {x: x for node in self.nodes for x in node.results if x not in varying}
        return replace(self.changed(new), step=step, state=state)

    def close(self) -> list[Value]:
        op, operands, carried = self.closed()
        return self.results(op.apply(*operands), carried)

    def closed(self) -> tuple[Loop, list[Value], list[int]]:
        """Also gives the numbers of the state that it carries. The rest never changes."""
        pairs = list(enumerate(zip(self.state, self.outputs, strict=False)))
        carried = [n for n, (old, new) in pairs if n == 0 or new is not old]
        fixed = {old: self.initial[n] for n, (old, _) in pairs if n not in carried}
        outputs = [*(self.outputs[n] for n in carried), *self.stacked]
        outputs = rewritten(outputs, self.past, fixed) if fixed else outputs
        inputs = [self.step, *(self.state[n] for n in carried)]
        body, captured = branching.enclose(inputs, outputs, Since(self.past))
        operands = [*(self.initial[n] for n in carried), *captured]
        return Loop(body, len(carried), steps=self.steps), operands, carried

    def results(self, found: Sequence[Value], carried: Sequence[int]) -> list[Value]:
        last = dict(zip(carried, found, strict=False))
        return [*(last.get(n, x) for n, x in enumerate(self.initial)), *found[len(carried) :]]

    def taken(self, step: Value, state: Sequence[Value], remake: Remake = make) -> list[Value]:
        """The outputs of one step."""
        new = dict(zip((self.step, *self.state), (step, *state), strict=True))
        return rewritten(self.outputs, self.past, new, remake)


def counted(
    count: Value, most: int | None, body: Callable[[Value, Sequence[Value]], Sequence[Value]],
    initial: Sequence[Value], remake: Remake,
) -> Sequence[Value]:  # fmt: skip
    """The state after `count` steps of `body`, which are at `most` so many."""
    if (known := scalar_constant(count)) is not None and known <= 0:
        return initial
    (entry,) = [full((), True, bool)] if known else remake(Map("less", _BOOL), [integer(0), count])
    past, step, running = Past(), Value(*STEP), Value((), _BOOL)
    state = [Value(*x.type) for x in initial]
    more = running if known else apply("less", apply("add", step, integer(1)), count, dtype=bool)
    outputs = [more, *body(step, state)]
    graph, captured = branching.enclose([step, running, *state], outputs, Since(past))
    op = Loop(graph, 1 + len(state), steps=int(known) if known else most)
    return remake(op, [entry, *initial, *captured])[1:]


def conjuncts(test: Value) -> Iterator[Value]:
    name = test.op.function if isinstance(test.op, Map) else None
    operands = test.node.operands if test.node else ()
    if name == "where" and scalar_constant(operands[2]) == 0:
        name, operands = "logical_and", operands[:2]
    if name == "logical_and" and operands[0].dtype == bool:
        yield from (x for operand in operands for x in conjuncts(operand))
    else:
        yield test


def _saturated(facts: Facts, limit: Linear) -> Value:
    """It is positive, but may be too large for its dtype, as that of `while i <= n` is."""
    count = limit.value()
    if facts.interval(limit)[1] < 2**63:
        return count
    return apply("where", apply("less", integer(0), count, dtype=bool), count, integer(MOST_STEPS))


def _margin(facts: Facts, test: Value) -> Linear | None:
    if not test.node or not isinstance(test.op, Map):
        return None
    return margin(facts, test.op.function, test.node.operands)


def _narrowed(x: Value, test: Value, facts: Facts) -> Value:
    """The same wherever `test` holds. If that bounds it, as in `0 <= x < n`, the facts can tell."""
    if not is_index(x) or facts.form(x) != Linear.of(x):
        return x
    margins = [form for y in conjuncts(test) if (form := _margin(facts, y))]
    low = max((-margin.const for margin in margins if margin.terms == {x: 1}), default=None)
    high = min((margin.const for margin in margins if margin.terms == {x: -1}), default=None)
    if low is None or high is None or facts.is_within(Linear.of(x) - low, high - low + 1):
        return x
    return apply("minimum", apply("maximum", x, integer(low)), integer(high))


def _inductions(
    op: Loop, initial: Sequence[Value], state: Sequence[Value], step: Value, facts: Facts
) -> Iterator[Value]:
    """The state, in terms of the counters wherever it can be, and otherwise with any bounds."""
    slots = zip(initial, state, op.body.inputs[1:], op.body.outputs, strict=False)
    for first, x, old, new in slots:
        if not is_index(x):
            yield x
        elif op.steps == 1:
            form = facts.form(first)
            yield first if form.terms and facts.is_within(form + MOST_STEPS, 2 * MOST_STEPS) else x
        elif (gain := facts.form(new) - Linear.of(old)).const and not gain.terms:
            yield (Linear.of(first) + Linear.of(step) * gain.const).value()
        else:
            lows, highs = zip(*(facts.interval(facts.exact(y)) for y in (first, new)), strict=True)
            if max(highs) - min(lows) <= MOST_STEPS:
                facts.counter(x, [Linear(min(lows))], [Linear(max(highs))])
            yield x
