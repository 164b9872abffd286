"""Follows the paths of a frame both ways from a test of traced data, and joins them again."""

from collections.abc import Callable, Sequence

from nbx.ir.graph import Past, Value
from nbx.ops import branching
from nbx.ops.elementwise import apply
from nbx.tracing import freezing, ranges, tracer
from nbx.tracing.flow import paths
from nbx.tracing.frame.frame import Frame
from nbx.tracing.frame.joining import Sharing, Template
from nbx.tracing.frame.outline import Label
from nbx.tracing.frame.patterns import DEAD, Array, Reader
from nbx.tracing.frame.regions import Region, Side, declined
from nbx.tracing.freezing import Decline
from nbx.tracing.trace import current, ok
from nbx.tracing.tracer import Tracer

Advance = Callable[[Frame, Label], None]
"""Runs a frame until none of its paths is short of a label."""


class Branch:
    """Between the frame's earliest path, which `first` runs, and all its others."""

    def __init__(
        self, frame: Frame, limit: Label, advance: Advance, first: Callable[[], None] | None = None
    ) -> None:
        self.frame, self.limit, self.advance = frame, limit, advance
        self.label, *later = sorted(frame.paths)
        self.taken = {self.label: frame.paths[self.label]}
        self.others = {label: frame.paths[label] for label in later}
        self.first = first or (lambda: advance(frame, min(later[0], limit)))
        condition = frame.paths[self.label].condition
        assert condition
        self.condition, self.site = condition, frame.site(self.label)

    def run(self) -> None:
        outer = current().region
        if self.site in current().recording.frozen and (not outer or outer.can_be_undone):
            self.split()
            return
        region = Region(self.frame, self.site)
        try:
            go_on = self._attempt(region)
        except Decline as decline:
            region.abandon(decline)
            go_on = self.split
        go_on()

    def split(self) -> None:
        """Takes one side, and leaves the other to another run of the whole function."""
        recording, block = current().recording, self.frame.outline.blocks[self.label]
        recording.is_splitting = True
        try:
            is_taken = self.frame.at(block, bool, tracer.result(self.condition))
        finally:
            recording.is_splitting = False
        (self._take if is_taken else self._skip)()

    def _take(self) -> None:
        self.frame.keep(self.taken)
        self.first()

    def _skip(self, limit: Label = 0) -> None:
        self.frame.keep(self.others)
        self.advance(self.frame, limit)

    def _attempt(self, region: Region) -> Callable[[], None]:
        """Gives what is left to do. A side that raises is only a check, and needs no join."""
        past, reached = Past(), [self.limit]

        def take() -> None:
            self._take()
            reached.extend(self.frame.paths)

        x = region.run(self.condition, take)
        if x.error:
            self._check(x, self.condition, past)
            return self._skip
        otherwise = apply("logical_not", self.condition)
        y = region.run(otherwise, lambda: self._skip(min(reached)))
        if y.error:
            self._check(y, otherwise, past)
            return self._take
        return _Join(region, self.condition, [x, y], past).commit

    def _check(self, side: Side, condition: Value, past: Past) -> None:
        assert side.error
        if current().scope.handlers:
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
        current().recording.is_folded = True
        for storage in self.written:
            storage.set(next(values))
        current().recording.stale = self.sides[0].stale | self.sides[1].stale
        stand_ins = self.template.stand_ins(values)
        (Sharing.of(self.leaves[0]) | Sharing.of(self.leaves[1])).link(stand_ins, site)
        for made, (leaf, x), (_, y) in zip(stand_ins, *self.leaves, strict=True):
            if type(leaf) is Array and _is_view([z for z in (x, y) if z is not DEAD]):
                made.storage.joined_at = site
        self.region.load(self.template.build(stand_ins))
        current().absorb(next(values))


def _is_view(arrays: Sequence[Tracer]) -> bool:
    """Whether every path has a view of an older array."""
    bases = [x.storage.base for x in arrays]
    return all(base.trace.is_open or base.joined_at for base in bases)
