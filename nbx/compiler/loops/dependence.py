"""Proves that the steps of a loop are independent, or says what keeps them in order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from nbx.compiler.loops import reductions
from nbx.compiler.loops.histories import History, Use
from nbx.compiler.loops.nests import Nest, Remake
from nbx.compiler.loops.recognition import reductions_among
from nbx.compiler.loops.reductions import FirstFailure, Reduction
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Node, Value
from nbx.ops.control import Loop
from nbx.ops.elementwise import full
from nbx.ops.host_calls import HostCall


class Dependence(NamedTuple):
    """`reason` has a `{}` for the line of each of the `nodes`."""

    reason: str
    nodes: Sequence[Node | None] = ()


SPARED = "a step may raise, and so spare a later one the loop at {}"


@dataclass(frozen=True)
class Independent:
    """Each step has its own part of the `arrays`, which are some of the state, by number."""

    nest: Nest
    arrays: dict[int, History]
    reductions: Sequence[Reduction]

    @property
    def term_size(self) -> int:
        return sum(term.size for x in self.reductions for term in x.terms)

    def apart(self, remake: Remake) -> Nest:
        """With only the arrays as state. Each step stacks its terms, after the loop's own rows."""
        nest, shared = self.nest, [0, *self.arrays]
        new = {x: nest.initial[n] for n, x in enumerate(nest.state) if n not in shared}
        new[nest.state[0]] = full((), True, bool)
        for x in self.reductions:
            new |= {nest.state[n]: blank for n, blank in zip(x.numbers, x.blanks, strict=True)}
        outputs = [*(nest.outputs[n] for n in self.arrays), *nest.stacked]
        outputs += [term for x in self.reductions for term in x.terms]
        outputs = [nest.state[0], *replace(nest, outputs=outputs).changed(new, remake).outputs]
        state, initial = ([xs[n] for n in shared] for xs in (nest.state, nest.initial))
        return replace(nest, state=state, initial=initial, outputs=outputs)

    def results(self, found: Sequence[Value], count: Value) -> list[Value]:
        """The loop's, given those of `apart` but for the running flag."""
        nest, rest = self.nest, iter(found)
        last = {n: next(rest) for n in self.arrays}
        stacks = [next(rest) for _ in nest.stacked]
        last |= reductions.finished(self.reductions, rest, nest.initial, count)
        return [*(last.get(n, x) for n, x in enumerate(nest.initial)), *stacks]


def analyse(nest: Nest) -> Independent | Dependence:
    if not nest.is_counted:
        return Dependence(
            "the test at {} decides when it ends", [next(iter(nest.exits), nest.step).node]
        )
    for node in all_nodes(nest.nodes):
        if isinstance(node.op, HostCall):
            return Dependence("{} calls the host", [node])
    changed = [n for n, x in enumerate(nest.state) if n and nest.outputs[n] is not x]
    arrays = {n: history for n in changed if (history := History.of(nest, n))}
    later = nest.later() if arrays else nest
    conflicts = {n: why for n in arrays if (why := next(_conflicts(arrays[n], later, n), None))}
    arrays = {n: history for n, history in arrays.items() if n not in conflicts}
    found = reductions_among(nest, [n for n in changed if n not in arrays])
    for n in sorted(set(changed).difference(arrays, *(x.numbers for x in found))):
        return conflicts.get(n) or _recurrence(nest, n)
    may_fail = any(isinstance(x, FirstFailure) for x in found)
    if may_fail and (endless := next(_endless(nest), None)):
        return Dependence(SPARED, [endless])
    return Independent(nest, arrays, found)


def all_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node.op, Loop):
            yield from all_nodes(node.op.body.nodes)


def _endless(nest: Nest) -> Iterator[Node]:
    for node in nest.nodes:
        if isinstance(op := node.op, Loop) and op.may_not_end:
            inner = None if op.mapped else Nest.open(op, node.operands, nest.facts)
            yield from _endless(inner) if inner and (inner.steps or inner.limit) else [node]


def _recurrence(nest: Nest, number: int) -> Dependence:
    old, new = nest.state[number], nest.outputs[number]
    reader = next((node for node in nest.nodes if old in node.operands), None)
    return Dependence("{} reads a value that {} set in the step before", [reader, new.node])


def _conflicts(first: History, later: Nest, number: int) -> Iterator[Dependence]:
    second = History.of(later, number)
    assert second
    for x in first.uses:
        for y in second.uses:
            if (x.is_write or y.is_write) and not x.access.avoids(y.access, later.facts):
                yield _conflict(x, y)


def _conflict(earlier: Use, later: Use) -> Dependence:
    does = "writes" if later.is_write else "reads"
    did = "written" if earlier.is_write else "read"
    nodes = [later.node, earlier.node]
    return Dependence(f"{{}} {does} an element that {{}} may have {did} in an earlier step", nodes)
