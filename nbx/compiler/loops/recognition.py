"""Finds which of a loop's state is only a total, a search or a last value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from nbx.compiler.loops.nests import Nest, conjuncts
from nbx.compiler.loops.reductions import FirstFailure, Last, Reduction, Search, Total
from nbx.compiler.loops.simplify import identity
from nbx.ir import dtypes
from nbx.ir.graph import Node, Value, dependents
from nbx.ops import views
from nbx.ops.control import Loop
from nbx.ops.elementwise import Map, apply, full, scalar_constant
from nbx.ops.indexed import Gather, Update
from nbx.ops.status import OK, Earlier, Passed

_STATUS = "status"
_UNCHANGED = "unchanged"
_LESS, _GREATER = (Map(name, np.dtype(bool)) for name in ("less", "greater"))


class _Link(NamedTuple):
    """A `function` by which a running total is changed, and the operands that have the total."""

    function: str
    sources: Sequence[Value]


def reductions_among(nest: Nest, numbers: Sequence[int]) -> list[Reduction]:
    """Of the state with these numbers. None of it is in two."""
    counts = _readers(nest.nodes, nest.outputs)
    # Searches go first. A flag that one sets looks like a total, but its terms depend on the best.
    found = [x for n in numbers if (x := _search(nest, n))]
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
    if op.combine:
        return True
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
        case Update(combine="add") if operands[1].dtype == x.dtype and not operands[1].shape:
            if identity("add", x.dtype) is not None:
                yield _Link("add", operands[:1])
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


class _Assignment(NamedTuple):
    """State takes `value` if each of the `tests` comes out as it is paired, and otherwise stays."""

    tests: dict[Value, bool]
    value: Value

    @staticmethod
    def of(old: Value, new: Value) -> _Assignment:
        tests: dict[Value, bool] = {}
        while new.op == Map("where", new.dtype) and old in new.operands[1:] and not new.shape:
            test, taken, other = new.operands
            found = dict.fromkeys(conjuncts(test), True) if other is old else {test: False}
            if not tests.keys().isdisjoint(found):
                break
            tests, new = tests | found, taken if other is old else other
        return _Assignment(tests, new)


def _search(nest: Nest, number: int) -> Reduction | None:
    """As in `if wanted and x < least: least, place = x, i`."""
    best = nest.state[number]
    tests, key = _Assignment.of(best, nest.outputs[number])
    test = next(
        (x for x in tests if x.op in (_LESS, _GREATER) and set(x.operands) == {key, best}), None
    )
    if not test or not tests[test] or dtypes.kind(best.dtype) not in "iuf":
        return None
    assigned = enumerate(map(_Assignment.of, nest.state, nest.outputs))
    terms = {number: key} | {n: x.value for n, x in assigned if x.tests == tests}
    guards = [x for x in tests if x is not test]
    apart = [*guards, *terms.values(), *(x for n, x in enumerate(nest.outputs) if n not in terms)]
    if not dependents((nest.state[n] for n in terms), apart).isdisjoint(apart):
        return None
    is_least = (test.op == _LESS) == (test.operands[0] is key)
    worst = full((), dtypes.limits(best.dtype)[is_least], best.dtype)
    for guard in guards:
        key = apply("where", guard, *((key, worst) if tests[guard] else (worst, key)))
    others = [x for n, x in terms.items() if n != number]
    if not others and best.dtype.kind in "iu":  # Unlike zeros, equal integers are all alike.
        return Total([number], [key], [worst], "minimum" if is_least else "maximum")
    blanks = [worst, *(full((), 0, x.dtype) for x in others)]
    return Search([*terms], [key, *others], blanks, "less" if is_least else "greater")
