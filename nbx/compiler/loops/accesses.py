"""Which elements of an array a step reads and writes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from nbx.compiler.loops.linear import Facts, Linear, positions, through
from nbx.compiler.loops.nests import Nest
from nbx.ir.graph import Node, Shape, Value
from nbx.ir.index import Var
from nbx.ops import indexed, views
from nbx.ops.control import Loop
from nbx.ops.indexed import Gather, Update
from nbx.ops.views import Coordinate, Reshape, View


@dataclass(frozen=True)
class Access:
    """Element `at` of a part of `shape` is element `point` of an array of shape `base`.

    Unless it `is_exact`, some coordinate stands for anywhere along its axis.
    """

    shape: Shape
    at: Sequence[Linear]
    base: Shape
    point: Sequence[Linear]
    is_exact: bool = True

    @staticmethod
    def of(facts: Facts, view: View, base: Shape, batch: int, indices: Sequence[Value]) -> Access:
        """As a `Gather` or an `Update` picks from a view."""
        shape = indices[0].shape if indices else view.shape
        at, picks, is_exact = positions(shape), [], True
        for index, size in zip(indices, view.shape[batch:], strict=False):
            form = facts.element(index, at)
            if not (form and facts.is_within(form, size)):
                form, is_exact = Linear.of(Var(size)), False
            picks.append(form)
        rest = len(view.shape) - batch - len(indices)
        point = through(view, (*at[:batch], *picks, *at[len(at) - rest :]))
        return Access(shape, at, base, point, is_exact)

    @property
    def scalars(self) -> set[Value]:
        return {x for index in self.point for x in index.scalars}

    @property
    def key(self) -> Hashable:
        """Exact accesses with one key have the same elements in the same order."""
        axes = [axis for index in self.at for axis in index.terms]
        parts = ((index.without(*axes), self._steps(index)) for index in self.point)
        return self.shape, self.base, *parts

    def _steps(self, index: Linear) -> tuple[int, ...]:
        return tuple(sum(index.terms.get(axis, 0) for axis in i.terms) for i in self.at)

    @property
    def _address(self) -> Linear:
        strides = (math.prod(self.base[axis + 1 :]) for axis in range(len(self.base)))
        return sum(map(Linear.__mul__, self.point, strides), Linear())

    def avoids(self, other: Access, facts: Facts) -> bool:
        pairs = [*zip(self.point, other.point, strict=True)] if self.base == other.base else []
        if len(pairs) != 1:
            pairs.append((self._address, other._address))
        return any(facts.is_nonzero(x - y) for x, y in pairs)

    def window(self) -> tuple[View, list[Value]] | None:
        """A view with an axis for each coordinate that slides, and the scalars that pick."""
        axes = [axis for index in self.at for axis in index.terms]
        sliding = [n for n, index in enumerate(self.point) if index.scalars]
        sizes, starts, coordinates = [], [], []
        for n, (index, size) in enumerate(zip(self.point, self.base, strict=True)):
            steps, first = self._steps(index), index.without(*axes)
            reach = [step * (count - 1) for step, count in zip(steps, self.shape, strict=True)]
            back, room = sum(min(x, 0) for x in reach), size - sum(map(abs, reach))
            if room <= 0 or not (n in sliding or 0 <= first.const + back < room):
                return None  # The proof that it is in range holds only since no step is taken.
            if n in sliding:
                sizes.append(room)
                starts.append((first + back).value())
            slides = tuple(int(n == axis) for axis in sliding)
            coordinates.append(Coordinate(-back if n in sliding else first.const, slides + steps))
        return views.affine((*sizes, *self.shape), coordinates), starts

    def read(self, x: Value) -> Value | None:
        if not (window := self.window()):
            return None
        view, starts = window
        part = views.view(views.reshape(x, self.base), view.shape, view.coordinates)
        return indexed.gather(part, starts) if starts else part

    def written(self, x: Value, new: Value, combine: str | None = None) -> Value | None:
        """No element may be picked twice."""
        if not (window := self.window()):
            return None
        view, starts = window
        if view == views.identity(self.base) and not starts and not combine:
            return views.reshape(new, x.shape)
        return indexed.update(x, Update(self.base, view, 0, combine, bool(starts)), new, starts)


def viewed(x: Value) -> tuple[Value, View]:
    if x.node and isinstance(x.op, View):
        return x.node.operands[0], x.op
    return x, views.identity(x.shape)


def of_read(facts: Facts, x: Value, batch: int = 0, indices: Sequence[Value] = ()) -> Access:
    array, view = viewed(x)
    return Access.of(facts, view, array.shape, batch, indices)


def of_write(facts: Facts, op: Update, indices: Sequence[Value]) -> Access:
    return Access.of(facts, op.region, op.base, op.batch_rank, indices)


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
            access = of_read(facts, first, op.batch_rank, rest)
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
            access = Access.of(facts, view, base, 0, ()) if is_whole else of_read(facts, x)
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
