"""Decides, step by step, whether Python runs a loop or the rest of it is compiled as one."""

import math

from nbx.errors import RefusedError
from nbx.ir.graph import Graph, Value
from nbx.ops.control import Loop
from nbx.ops.elementwise import Const
from nbx.ops.indexed import Update
from nbx.ops.segments import SegmentSum
from nbx.ops.views import Rearrangement
from nbx.tracing import freezing
from nbx.tracing.frame import branches, catching, sequences
from nbx.tracing.frame.basic_blocks import UNBOUND, End
from nbx.tracing.frame.branches import Advance
from nbx.tracing.frame.frame import Frame
from nbx.tracing.frame.heap import Heap
from nbx.tracing.frame.outline import Label
from nbx.tracing.frame.rolling import Body, Rolling
from nbx.tracing.frame.sequences import Cursor, Stream
from nbx.tracing.freezing import Decline
from nbx.tracing.trace import Pace, current

# How many operations a loop may be unrolled into. Steps fuse if they work on whole arrays, or
# keep their state in registers if they are mapped. Work on constants leaves no operations at all.
_SMALL, _FUSED, _CONSTANT = 128, 2000, 200_000
_LARGE_ARRAY = 1024
_FEW_STEPS = 2
# Python takes this many steps of a `while` on known values, in the hope that it ends.
_HOPEFUL_STEPS = 16
# A first step may change the state's types, and a second those that follow from them.
_MOST_TRIES = 3


class Stepper:
    """Runs the frame's only path, which is at a loop's header, until every path has left it."""

    def __init__(self, frame: Frame, header: Label, advance: Advance) -> None:
        self.frame, self.header, self.advance = frame, header, advance
        self.latch, self.block = frame.outline.latches[header], frame.outline.blocks[header]
        self.site = frame.site(self.latch, is_loop=True)
        is_for = self.block.end is End.NEXT and not self.block.instrs
        self.iterator = frame.paths[header].stack[-1] if is_for else None
        self.cursor = self.iterator if type(self.iterator) is Cursor else None
        self.tries = _MOST_TRIES if self.cursor or not is_for else 0
        self.taken, self.next_try = 0, math.inf if self.site in current().recording.frozen else 0
        self.older: Heap | None = None
        self.is_cut_short = False

    def run(self) -> None:
        frame, pace = self.frame, Pace()
        frame.paths = {self.latch: frame.paths[self.header]}
        while self.latch in frame.paths:
            if not (self._is_due() and self._roll()):
                self._step()
                pace.check(self.taken, self._left() or 0)
        if self.cursor and (self.is_cut_short or self._left() is None):
            self.cursor.give_up()

    @property
    def is_certain(self) -> bool:
        return len(self.frame.paths) == 1

    def _left(self) -> int | None:
        """How many items, if that is known."""
        if not (self.cursor and isinstance(length := self.cursor.sequence.length, int)):
            return None
        return length - self.cursor.known_position

    @property
    def is_open_ended(self) -> bool:
        """Whether Python cannot tell when to stop."""
        if self.cursor:
            return self._left() is None
        return self.iterator is None and not self.is_certain

    def _is_due(self) -> bool:
        """Whether to try to roll the rest now."""
        if self.cursor:
            most = sequences.bounds(self.cursor.sequence.length)[1] - self.cursor.known_position
            few = 0 if self.is_open_ended else current().scope.unrolled.get(self.site, _FEW_STEPS)
            if most <= few:
                return False
        return bool(self.tries) and (self.is_open_ended or self.taken >= self.next_try)

    def _require_length(self, cursor: Cursor) -> None:
        obstacle = current().recording.obstacle
        freezing.attempt(sequences.constant(cursor.sequence.length), scalars=True)
        raise RefusedError(
            f"this loop's length depends on the data, and it cannot be compiled: {obstacle}"
        )

    def _take_step(self, item: object) -> None:
        self.frame.paths = {self.header: self.frame.paths[self.latch]}
        catching.run_block(self.frame, self.header, self.advance, item or UNBOUND)
        self.advance(self.frame, self.latch)

    def _take_certain_step(self) -> None:
        outer, is_first = self.frame.peeled, self.taken == 1 and self.iterator is None
        self.frame.peeled = self.header if is_first else outer
        try:
            self._take_step(None)
        finally:
            self.frame.peeled = outer

    def _step(self) -> None:
        self.taken += 1
        if self.is_certain:
            self._take_certain_step()
            return
        # An item that no one else can see may as well be taken whether it is wanted or not.
        is_private = self.cursor or (type(self.iterator) is Stream and self.iterator.is_private)
        item = self.frame.at(self.block, sequences.take, self.iterator) if is_private else None
        self.is_cut_short = True
        branch = branches.between_paths(
            self.frame, self.latch, self.advance, lambda: self._take_step(item)
        )
        if is_private or self.tries:
            branch.run()
        else:
            branch.split()

    def _roll(self) -> bool:
        is_endless = self.is_open_ended and not self.cursor
        loop = Rolling(self.frame, self.latch, self.cursor, self._take_step, self.older, is_endless)
        is_early = self.tries > 1 and self.taken < _FEW_STEPS
        loop.may_peel = is_early and freezing.FORMS in current().recording.frozen
        self.older = self.older or loop.region.heap
        try:
            body = loop.settled()
        except Decline as decline:
            loop.region.abandon(decline)
            self._declined(decline)
            return False
        if not self._is_worthwhile(body):
            return False
        self.frame.at(self.block, body.commit)
        self._finish(body)
        return True

    def _declined(self, decline: Decline) -> None:
        if not (self.cursor or self.is_open_ended):
            # Python can go on for now, and the data may yet come to decide.
            self.next_try = self.taken + 1 if decline.may_pass and self.taken < 2 else math.inf
            return
        self.tries = self.tries - 1 if decline.may_pass else 0
        if not self.tries and not self.is_open_ended:
            current().scope.unrolled[self.site] = math.inf
        elif not self.tries and self.cursor:
            self.frame.at(self.block, self._require_length, self.cursor)

    def _is_worthwhile(self, body: Body) -> bool:
        if self.is_open_ended:
            return True
        is_constant = _is_constant(body)
        steps = _budget(body, is_constant) // _size(body.op.body) * body.guess.stride
        if (left := self._left()) is not None:
            if not is_constant:
                current().scope.unrolled[self.site] = max(steps, _FEW_STEPS)
            self.tries = self.tries if left > steps else 0
            return left > steps
        if not freezing.is_foreseen(body.goes_on, self.site):
            return True
        self.next_try = steps if is_constant else min(steps, _HOPEFUL_STEPS)
        return self.taken >= self.next_try

    def _finish(self, body: Body) -> None:
        """What is still at the latch has used up the items, but for any too few for a stride."""
        paths, cursor = dict(self.frame.paths), self.cursor
        self.tries = 0
        if not cursor:
            paths.pop(self.latch, None)
            self.frame.keep(paths)
            return
        self.is_cut_short |= len(paths) > 1 or self.latch not in paths
        if self._left() is None:
            cursor.position = sequences.bounds(cursor.sequence.length)[1]
        else:
            cursor.position = cursor.known_position + (body.steps or 0) * body.guess.stride


def _is_constant(body: Body) -> bool:
    """Whether NumPy itself would do all the work, were the loop unrolled."""

    def is_known(x: Value) -> bool:
        if x.node and isinstance(x.op, Rearrangement):
            return is_known(x.node.operands[0])
        return isinstance(x.op, Const)

    are_own = all(x.is_known and x.is_own for x in body.guess.written)
    return are_own and all(map(is_known, body.operands))


def _size(graph: Graph) -> float:
    """About how many operations it would have with its loops unrolled."""
    ops = [node.op for node in graph.nodes if not isinstance(node.op, Const | Rearrangement)]
    return 1 + sum((op.steps or 1e9) * _size(op.body) if type(op) is Loop else 1 for op in ops)


def _budget(body: Body, is_constant: bool) -> int:
    if is_constant:
        return _CONSTANT
    if not body.has_fixed_trips:  # Unrolled, it would take the steps that it might have skipped.
        return _SMALL
    graph = body.op.body
    is_large = any(x.size >= _LARGE_ARRAY for node in graph.nodes for x in node.results)
    ops = (node.op for node in graph.nodes)
    is_whole = is_large and not any(isinstance(op, Update | Loop | SegmentSum) for op in ops)
    return _FUSED if is_whole or current().is_mapped else _SMALL
