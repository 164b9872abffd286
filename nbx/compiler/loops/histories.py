"""Follows an array that a loop carries through one step, and lists what is done with it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import field, replace

from nbx.compiler.loops.accesses import Access, of_read, of_view, of_write
from nbx.compiler.loops.nests import Nest
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Node, Value
from nbx.ops import views
from nbx.ops.control import Loop
from nbx.ops.indexed import Gather, Update
from nbx.ops.views import Reshape, View


@dataclass(frozen=True)
class Use:
    """`value` is what is read from a `version` of an array, or the version that a write makes."""

    access: Access
    version: Value
    value: Value
    node: Node | None
    is_write: bool = False
    is_nested: bool = False


@dataclass
class History:
    """All that one step does with an array that the loop carries."""

    nest: Nest
    versions: set[Value]
    uses: list[Use] = field(default_factory=list)

    @staticmethod
    def of(nest: Nest, number: int) -> History | None:
        """None unless the step only updates parts of it."""
        x = nest.state[number]
        if not x.shape or not _keeps(nest, number):
            return None
        history = History(nest, {x})
        return history if history._follow({number}) else None

    def _follow(self, carried: set[int]) -> bool:
        """Whether each of the state that is `carried` stays the same array, but for its writes."""
        for node in self.nest.nodes:
            if not any(map(self._version_under, node.operands)):
                continue
            if isinstance(node.op, Loop) and not node.op.mapped:
                if not self._enter(node, node.op):
                    return False
            elif not self._version_under(node.results[0]):
                self._note(node)
        for number, x in enumerate(self.nest.outputs):
            if number not in carried:
                self._read(x, None)
        return all(self.nest.outputs[n] in self.versions and _keeps(self.nest, n) for n in carried)

    def _version_under(self, x: Value) -> Value | None:
        for kind in (View, Reshape):
            if x not in self.versions and x.node and isinstance(x.op, kind):
                x = x.node.operands[0]
        return x if x in self.versions else None

    def _note(self, node: Node) -> None:
        (first, *rest), op, facts = node.operands, node.op, self.nest.facts
        if isinstance(op, Update) and first in self.versions:
            self.versions.add(result := node.results[0])
            self.uses.append(Use(of_write(facts, op, rest[1:]), first, result, node, True))
        elif isinstance(op, Gather) and (version := self._version_under(first)):
            access = of_read(facts, op, node.operands)
            self.uses.append(Use(access, version, node.results[0], node))
        else:
            rest = list(node.operands)
        for x in rest:
            self._read(x, node)

    def _read(self, x: Value, node: Node | None) -> None:
        if version := self._version_under(x):
            is_whole = x is version
            view, base = views.identity(x.shape), x.shape
            facts = self.nest.facts
            access = Access.of(facts, view, base, 0, ()) if is_whole else of_view(facts, x)
            self.uses.append(Use(access, version, x, node))

    def _enter(self, node: Node, op: Loop) -> bool:
        inner = Nest.open(op, node.operands, self.nest.facts)
        carried = {n for n, x in enumerate(inner.initial) if x in self.versions}
        for x in inner.initial:
            if x not in self.versions:
                self._read(x, node)
        nested = History(inner, self.versions | {inner.state[n] for n in carried})
        is_kept = nested._follow(carried)
        self.uses += (replace(use, is_nested=True) for use in nested.uses)
        self.versions.update(node.results[n] for n in carried)
        return is_kept

    @property
    def writes(self) -> Iterator[Use]:
        return (use for use in self.uses if use.is_write)


def _keeps(nest: Nest, number: int) -> bool:
    return first_version(nest.outputs[number]) is nest.state[number]


def writers(x: Value) -> Iterator[tuple[Node, int]]:
    """The updates and loops that pass an array on, the last first, and its number in each."""
    while (node := x.node) and isinstance(node.op, Update | Loop):
        number = node.results.index(x)
        if isinstance(node.op, Loop) and number >= node.op.carried:
            return
        yield node, number
        x = node.operands[number]


def first_version(x: Value) -> Value:
    for node, number in writers(x):
        x = node.operands[number]
    return x
