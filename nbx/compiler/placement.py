"""Gives each stored value a home, reusing the memory of what is no longer needed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nbx.compiler import hazards
from nbx.compiler.fusion import Group, fuse
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Graph, Node, Value
from nbx.ops.indexed import Update
from nbx.ops.views import Reshape, View, identity

# Below this size, one copy of a whole array is quicker than a copy of each of its edges.
_SMALL = 1 << 12


@dataclass(frozen=True)
class Placement:
    """A home is named by the first value that lives in it. `results` hold the graph's outputs.

    Groups from `guarded` on may write to inputs. The `deliveries` are the last of them, which only
    copy a result from a temporary to the input where it belongs.
    """

    groups: list[Group]
    homes: dict[Value, Value]
    results: list[Value]
    guarded: int
    deliveries: list[Group]


def place(
    graph: Graph,
    writes: Mapping[int, int],
    guard: Value | None = None,
    late: bool = False,
    unguarded: Sequence[Value] = (),
) -> Placement:
    """`writes` maps the number of an output to that of the input whose memory it must end up in.

    No other input is written, and only the `unguarded` are before the output `guard` is computed.
    With `late`, an input's memory is slow, and is not sought out for values that are read again.
    """
    kept = [
        n
        for n, x in enumerate(graph.outputs)
        if n not in writes or x is not graph.inputs[writes[n]]
    ]
    groups, found = fuse(Graph(graph.inputs, tuple(graph.outputs[n] for n in kept)))
    results = list(graph.outputs)
    for number, value in zip(kept, found, strict=True):
        results[number] = value
    targets = {results[n]: graph.inputs[writes[n]] for n in kept if n in writes}
    placer = _Placer(graph.inputs, groups, found, targets)
    placer.wanted = _finished(groups, targets) if late else _chains(groups, targets)
    placer.open = placer.writable if guard is None else set(unguarded)
    for number, group in enumerate(groups):
        placer.add(number, group)
        if guard in group.writes:
            placer.open, placer.guarded = placer.writable, len(placer.groups)
    results = placer.deliver(results)
    return Placement(placer.groups, placer.homes, results, placer.guarded, placer.deliveries)


def _chains(groups: list[Group], targets: dict[Value, Value]) -> dict[Value, Value]:
    """A chain of updates is best begun in the memory where it has to end."""
    wanted = dict(targets)
    for group in reversed(groups):
        if group.value and group.destination and not group.update and group.destination in wanted:
            wanted.setdefault(group.value, wanted[group.destination])
    return wanted


def _finished(groups: list[Group], targets: dict[Value, Value]) -> dict[Value, Value]:
    read = {value for group in groups for value in group.reads}
    return {value: home for value, home in targets.items() if value not in read}


class _Placer:
    def __init__(
        self,
        inputs: tuple[Value, ...],
        groups: list[Group],
        results: list[Value],
        targets: dict[Value, Value],
    ) -> None:
        self.fused, self.targets, self.inputs = groups, targets, set(inputs)
        self.writable = set(targets.values())
        self.last: dict[Value, float] = {x: n for n, g in enumerate(groups) for x in g.reads}
        self.last |= dict.fromkeys(results, math.inf)
        self.homes = {x: x for x in inputs}
        self.tenants = {x: x for x in inputs}
        self.groups: list[Group] = []
        self.deliveries: list[Group] = []
        self.open, self.guarded = set[Value](), 0
        self.wanted: dict[Value, Value] = {}

    def is_free(self, home: Value, after: int) -> bool:
        """Whether nothing in `home` is read after a group, and it may be written."""
        allowed = home not in self.inputs or home in self.open
        return allowed and self.last.get(self.tenants[home], -1) <= after

    def settle(self, value: Value, home: Value) -> None:
        self.homes[value], self.tenants[home] = home, value

    def add(self, number: int, group: Group) -> None:
        if home := self.copied_home(number, group):
            self.settle(group.writes[0], home)
            return
        for value in group.writes:
            if value not in self.homes:
                self.settle(value, self.choose_home(number, group, value))
        self.groups += self.trimmed(number, group)

    def copied_home(self, number: int, group: Group) -> Value | None:
        """The home of what a group merely copies, if the copy can take it over instead."""
        source = group.value
        while source and source.node and source not in group.reads and _keeps_order(source.node):
            (source,) = source.node.operands
        if group.update or not source or source not in group.reads:
            return None
        if group.may_share and source is group.value:
            number += source not in self.fused[number + 1].anchor_reads
        return self.homes[source] if self.is_free(self.homes[source], number) else None

    def choose_home(self, number: int, group: Group, value: Value) -> Value:
        """An elementwise result can replace an operand that it is the last to read."""
        wanted = self.wanted.get(value)
        if wanted and self.is_free(wanted, number - 1):
            return wanted
        if value is not group.destination or group.update:
            return value
        aligned = (
            self.homes[x] for x, same in group.reads.items() if same and x.type == value.type
        )
        free = [home for home in aligned if self.is_free(home, number)]
        return wanted if wanted and wanted in free else next(iter(free), value)

    def trimmed(self, number: int, group: Group) -> list[Group]:
        """A copy that is about to be updated can leave out the part that will be overwritten."""
        old = group.value
        if group.may_share is None or group.anchor or not old or old.size < _SMALL:
            return [group]
        is_in_place = self.homes[group.writes[0]] in map(self.homes.get, group.reads)
        large = (x for x in self.overwrites(number) if 2 * math.prod(x.region.shape) >= old.size)
        op = next(large, None)
        if is_in_place or not op or (boxes := hazards.outside(op.base, op.region)) is None:
            return [group]
        whole = old if op.base == old.shape else Reshape(op.base)(old)
        return [replace(group, value=box(whole), update=Update(op.base, box)) for box in boxes]

    def overwrites(self, number: int) -> Iterator[Update]:
        """The plain updates that follow a copy, for as long as nothing else reads the array."""
        for at in range(number + 1, len(self.fused), 2):
            update, (array, *_) = self.fused[at], self.fused[at].writes
            assert update.update
            if update.indices or update.update.combine:
                return
            yield update.update
            copy = self.fused[at + 1] if self.last.get(array) == at + 1 else None
            if not copy or copy.may_share is None or copy.value is not array:
                return

    def deliver(self, results: list[Value]) -> list[Value]:
        """Moves results that are in the wrong input out of it, and then others into theirs."""
        moved = {}
        for value in dict.fromkeys(results):
            home = self.homes.setdefault(value, value)
            if home in self.inputs and home is not value and home is not self.targets.get(value):
                moved[value] = self.copy(value, None)
        for value, home in self.targets.items():
            if self.homes[value] is not home:
                moved[value] = self.copy(moved.get(value, value), home)
        return [moved.get(value, value) for value in results]

    def copy(self, value: Value, home: Value | None) -> Value:
        copied = Value(*value.type)
        self.settle(copied, home or copied)
        if value.size:
            self.groups.append(Group(value, copied, reads={value: True}))
            if home and self.homes[value] not in self.inputs:
                self.deliveries.append(self.groups[-1])
        return copied


def _keeps_order(node: Node) -> bool:
    if not isinstance(node.op, View):
        return isinstance(node.op, Reshape)
    (x,), shape = node.operands, node.op.shape
    return x.size == math.prod(shape) and node.op.flat(x.shape) == identity(shape).flat(shape)
