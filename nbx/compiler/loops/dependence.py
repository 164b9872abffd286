"""Proves that the steps of a loop are independent, or says what keeps them in order."""

import itertools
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
    """`reason` has a `{}` for the line of each of the `nodes`.

    If it `is_control` alone, no value passes between steps, and they may be tried in parallel.
    """

    reason: str
    nodes: Sequence[Node | None] = ()
    is_control: bool = False


@dataclass(frozen=True)
class Independent:
    """Each step writes its own part of the `arrays`, which are some of the state, by number.

    With an `anti` dependence, a step reads what a later one overwrites. The steps may then go in
    lockstep, which makes those reads first, but not on separate threads.
    """

    nest: Nest
    arrays: dict[int, History]
    reductions: Sequence[Reduction]
    anti: Dependence | None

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
    conflicts = {n: x for n in arrays if (x := _worst_conflict(arrays[n], later, n))}
    arrays = {n: x for n, x in arrays.items() if n not in conflicts or conflicts[n].is_anti}
    found = reductions_among(nest, [n for n in changed if n not in arrays])
    for n in sorted(set(changed).difference(arrays, *(x.numbers for x in found))):
        return conflicts[n].dependence if n in conflicts else _recurrence(nest, n)
    anti = next((conflicts[n].dependence for n in arrays if n in conflicts), None)
    may_fail = any(isinstance(x, FirstFailure) for x in found)
    if may_fail and (endless := next(_endless(nest), None)):
        reason = "a step may raise, and so spare a later one the loop at {}"
        return anti or Dependence(reason, [endless], is_control=True)
    return Independent(nest, arrays, found, anti)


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


class _Conflict(NamedTuple):
    """Two steps touch one element. If it `is_anti`, the earlier only reads it, before any write."""

    earlier: Use
    later: Use
    is_anti: bool

    @property
    def dependence(self) -> Dependence:
        does = "writes" if self.later.is_write else "reads"
        did = "written" if self.earlier.is_write else "read"
        reason = f"{{}} {does} an element that {{}} may have {did} in an earlier step"
        return Dependence(reason, [self.later.node, self.earlier.node])


def _worst_conflict(first: History, later: Nest, number: int) -> _Conflict | None:
    second, worst = History.of(later, number), None
    assert second
    for x, y in itertools.product(first.uses, second.uses):
        if (x.is_write or y.is_write) and not x.access.avoids(y.access, later.facts):
            worst = _Conflict(x, y, not x.is_write and x.version is first.nest.state[number])
            if not worst.is_anti:
                break
    return worst
