"""Follows the paths of a frame both ways from a test of traced data, and joins them again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Past, Value
from nbx.ops.elementwise import apply
from nbx.passes import branching
from nbx.tracing import freezing, ranges, tracer
from nbx.tracing.flow import paths
from nbx.tracing.frame.frame import Frame, Reached
from nbx.tracing.frame.joining import Sharing, Template
from nbx.tracing.frame.outline import Label
from nbx.tracing.frame.patterns import DEAD, Array
from nbx.tracing.frame.regions import Region, Side, declined
from nbx.tracing.frame.unifying import Reader
from nbx.tracing.freezing import Decline, Speculation
from nbx.tracing.trace import current, ok
from nbx.tracing.tracer import Tracer
from nbx.tracing.views.storage import Memory

Advance = Callable[[Frame, Label], None]
"""Runs a frame until none of its paths is short of a label."""


def between_paths(
    frame: Frame, limit: Label, advance: Advance, step: Callable[[], None] | None = None
) -> Branch:
    """The frame's earliest path runs until it meets another, or takes one `step`."""
    label, *later = sorted(frame.paths)
    waiting = frame.paths

    def first() -> None:
        frame.keep({label: waiting[label]})
        step() if step else advance(frame, min(later[0], limit))

    def second(reached: Label) -> None:
        frame.keep({other: waiting[other] for other in later})
        advance(frame, min(reached, limit))

    condition = waiting[label].condition
    assert condition
    return Branch(frame, label, condition, first, second)


@dataclass
class Branch:
    """`first` runs if the condition holds. `second` is told the earliest label it reached."""

    frame: Frame
    label: Label
    condition: Value
    first: Callable[[], None]
    second: Callable[[Label], None]

    def run(self) -> None:
        site, outer = self.frame.site(self.label), current().region
        if site in current().recording.frozen and (not outer or outer.can_be_undone):
            self.split()
            return
        region = Region(self.frame, site)
        try:
            go_on = self._attempt(region)
        except Decline as decline:
            region.abandon(decline)
            go_on = self.split
        go_on()

    def split(self) -> None:
        """Takes one side, and leaves the other to another run of the whole function."""
        block = self.frame.outline.blocks[self.label]
        Speculation.current().is_splitting = True
        try:
            is_taken = self.frame.at(block, bool, tracer.result(self.condition))
        finally:
            Speculation.current().is_splitting = False
        self.first() if is_taken else self.second(0)

    def _attempt(self, region: Region) -> Callable[[], None]:
        """Gives what is left to do. A side that raises is only a check, and needs no join."""
        past, otherwise = Past(), apply("logical_not", self.condition)
        x = region.run(self.condition, self.first)
        if x.error:
            self._check(x, self.condition, past)
            return lambda: self.second(0)
        reached = min(key.label for key in x.state if type(key) is Reached)
        y = region.run(otherwise, lambda: self.second(reached))
        if y.error:
            self._check(y, otherwise, past)
            return self.first
        return _Join(region, self.condition, [x, y], past).commit

    def _check(self, side: Side, condition: Value, past: Past) -> None:
        assert side.error
        if (handlers := current().scope.handlers) and isinstance(side.error, Exception):
            freezing.freeze(handlers)
            raise declined(side.error)
        side.trace.absorb(paths.deferred(side.error, side.trace))
        current().absorb(*branching.join(condition, [side.status], [ok()], past))


class _Join:
    def __init__(self, region: Region, condition: Value, sides: Sequence[Side], past: Past) -> None:
        self.region, self.sides = region, sides
        reader = Reader(region.site, region.heap.__contains__)
        self.template = Template.of(region, reader, [side.state for side in sides])
        self.written = list(sides[0].writes | sides[1].writes)
        self.leaves = [self.template.leaves(side.state) for side in sides]
        xs, ys = map(self._values, sides)
        found = branching.join(condition, xs, ys, past, current().differentiation.keeps_branches)
        self.values = list(map(self._noted, found, xs, ys))

    def _values(self, side: Side) -> list[Value]:
        with side.resumed():
            parts = self.template.parts(side.state)
            return [*(storage.value for storage in self.written), *parts, side.status]

    def _noted(self, joined: Value, x: Value, y: Value) -> Value:
        if x is y:
            return joined
        ranges.promise_either(joined, (x, y))
        freezing.fold(joined, self.region.site, (x, y))
        return joined

    def commit(self) -> None:
        values, site = iter(self.values), self.region.site
        Speculation.current().is_folded = True
        for storage in self.written:
            storage.set(next(values))
        Memory.current().stale = self.sides[0].stale | self.sides[1].stale
        # To split a branch that is met again and again, as in a loop, would take too many paths.
        joined = Speculation.current().joined
        stand_ins = self.template.stand_ins(values)
        (Sharing.of(self.leaves[0]) | Sharing.of(self.leaves[1])).link(stand_ins, site)
        for made, (leaf, x), (_, y) in zip(stand_ins, *self.leaves, strict=True):
            arrays = [z for z in (x, y) if z is not DEAD]
            if type(leaf) is Array and _is_view(arrays):
                made.storage.joined_at = site
            if type(leaf) is Array and len({(z.kind, *(z.form.order or ())) for z in arrays}) > 1:
                made.storage.blurred_at = site
            if type(leaf) is Array and leaf.form.blurs:
                made.storage.blur(frozenset({None if site in joined else site}))
        joined.add(site)
        self.region.load(self.template.build(stand_ins))
        current().absorb(next(values))


def _is_view(arrays: Sequence[Tracer]) -> bool:
    """Whether every path has a view of an older array."""
    bases = [x.storage.base for x in arrays]
    return all(base.trace.is_open or base.joined_at for base in bases)
