"""Finds groups that differ only in offsets and constants, as the steps of a Python loop do.

Such a family is lowered once, with a kernel argument for each number that differs.
"""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nbx.compiler.fusion import Group
from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.builder import Builder
from nbx.ir.expr import postorder
from nbx.ir.graph import Node, Op, Value
from nbx.ir.index import Index, Mask, Point, Var
from nbx.ir.scalar.elements import Element, part_dtypes
from nbx.ops.base import Fusible, Read
from nbx.ops.elementwise import Const
from nbx.ops.indexed import Update
from nbx.ops.views import Coordinate, View


class Member:
    """A group, taken apart into its `skeleton`, its `numbers`, and the `homes` that it touches."""

    def __init__(self, group: Group, homes: Mapping[Value, Value]) -> None:
        self.group = group
        self.numbers: list[int] = []
        self.nodes: list[Node] = []
        self.homes: dict[Value, int] = {}
        self._all_homes = homes
        self._names: dict[Value, int] = {}
        self._parts: list[Hashable] = []
        roots = [x for x in (group.value, *group.indices) if x] + group.kept
        for root in roots:
            self._visit(root)
        update = group.update and replace(group.update, region=self._blank(group.update.region))
        written = tuple(map(self._stored, group.writes))
        self.skeleton = (*self._parts, tuple(map(self._names.get, roots)), update, written)

    def _stored(self, value: Value) -> Hashable:
        return value.type, self.homes.setdefault(self._all_homes[value], len(self.homes))

    def _visit(self, root: Value) -> None:
        names, reads = self._names, self.group.reads
        for value in postorder(root, names, lambda x: () if x in reads else x.operands):
            if value in reads or not value.node:
                names[value] = len(names)
                self._parts.append(self._stored(value) if value in reads else value.type)
            else:
                node = value.node
                self.nodes.append(node)
                self._parts.append((self._outline(node.op), *(names[x] for x in node.operands)))
                for result in node.results:
                    names[result] = len(names)

    def _outline(self, op: Op) -> Hashable:
        if isinstance(op, View):
            return self._blank(op)
        if isinstance(op, Const) and _can_vary(op):
            held = op.array.astype(part_dtypes(op.array.dtype)[0])
            self.numbers.append(int(held.view(f"u{held.itemsize}")))
            return op.array.dtype.char
        return op

    def _blank(self, view: View) -> View:
        self.numbers += [c.start for c in view.coordinates]
        return View(view.shape, tuple(Coordinate(0, c.steps) for c in view.coordinates))


def _can_vary(op: Const) -> bool:
    return dtypes.kind(op.array.dtype) in "iuf"


@dataclass(frozen=True)
class _Shifted(View):
    """A view whose starts are indices. Those of its coordinates are 0."""

    starts: Point = ()

    def source(self, at: Point, operand: tuple[int, ...]) -> Point:
        return tuple(map(Index.__add__, super().source(at, operand), self.starts))


@dataclass(frozen=True)
class _Argument(Fusible):
    """A constant, given as the bits that a register would hold."""

    bits: Index

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        held = part_dtypes(node.results[0].dtype)[0]
        return b.position(self.bits, np.dtype(f"u{held.itemsize}")).view(held)


class Family:
    """`group`, with the `substitutes` for its ops, stands for every member."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.variables: list[Var] = []
        self._columns: dict[tuple[int, ...], Index] = {}
        first = members[0]
        self.group, self.homes = first.group, first.homes
        self.substitutes: dict[Node, Op] = {}
        if len(members) > 1:
            columns = zip(*(member.numbers for member in members), strict=True)
            self._generalise(first, map(self._index, columns))
        rows = list(zip(*self._columns, strict=True)) or [()] * len(members)
        self.arguments = dict(zip(members, rows, strict=True))

    def _index(self, numbers: tuple[int, ...]) -> Index:
        """Numbers that move in step share one argument, so the index algebra can cancel them."""
        low = min(numbers)
        if not (step := math.gcd(*(number - low for number in numbers))):
            return Index(low)
        column = tuple((number - low) // step for number in numbers)
        if column not in self._columns:
            self.variables.append(Var(max(column) + 1))
            self._columns[column] = Index.of(self.variables[-1])
        return self._columns[column] * step + low

    def _generalise(self, first: Member, numbers: Iterator[Index]) -> None:
        def shifted(view: View) -> View:
            coordinates = tuple(Coordinate(0, c.steps) for c in view.coordinates)
            return _Shifted(view.shape, coordinates, tuple(next(numbers) for _ in coordinates))

        for node in first.nodes:
            if isinstance(node.op, View):
                self.substitutes[node] = shifted(node.op)
            elif isinstance(node.op, Const) and _can_vary(node.op) and (n := next(numbers)).terms:
                self.substitutes[node] = _Argument(n)
        update: Update | None = first.group.update
        if update:
            self.group = replace(first.group, update=replace(update, region=shifted(update.region)))


def families(members: Sequence[Member]) -> dict[Member, Family]:
    alike: dict[Hashable, list[Member]] = {}
    for member in members:
        alike.setdefault(member.skeleton, []).append(member)
    found: dict[Member, Family] = {}
    for relatives in alike.values():
        found |= dict.fromkeys(relatives, Family(relatives))
    return found
