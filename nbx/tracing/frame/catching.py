"""Lets `except` catch an error that depends on the data, such as a bad index or a singular matrix.

Such an error is a status, and the code carries on. So a block in a `try` is first run on trial, and
then becomes a branch between that and its handler. Stores have blocks of their own there, so a
block that fails has done nothing.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from nbx.ir.graph import Value
from nbx.ops.elementwise import apply, full
from nbx.ops.status import OK
from nbx.tracing import freezing
from nbx.tracing.frame import handlers
from nbx.tracing.frame.basic_blocks import UNBOUND
from nbx.tracing.frame.branches import Advance, Branch
from nbx.tracing.frame.frame import Frame
from nbx.tracing.frame.outline import Label
from nbx.tracing.frame.regions import Contents, Region, Side
from nbx.tracing.freezing import Decline
from nbx.tracing.trace import current, is_ok


def run_block(frame: Frame, label: Label, advance: Advance, item: object = UNBOUND) -> None:
    block = frame.outline.blocks[label]
    if block.handler and handlers.may_catch(block, frame.paths[label].stack):
        _Protected(frame, label, advance, item).run()
    else:
        frame.run(label, item)


class _Protected:
    def __init__(self, frame: Frame, label: Label, advance: Advance, item: object) -> None:
        self.frame, self.label, self.advance, self.item = frame, label, advance, item
        self.block, self.stack = frame.outline.blocks[label], frame.paths[label].stack

    def run(self) -> None:
        """Trials cost time, so they start only once some block of the function has had a check."""
        trace = current()
        if self.frame.outline in trace.recording.frozen and (caught := self._caught()) is not None:
            self._branch(caught)
            return
        checks = trace.recording.checks.conditions
        before = len(checks)
        with _handled_by(*trace.scope.handlers, self.frame.outline):
            self.frame.run(self.label, self.item)
        for failed in checks[before:]:
            freezing.freeze([self.frame.outline])
            freezing.unfold(failed)  # Python can still raise those that it would know of.

    def _fail(self, error: BaseException) -> None:
        if not self.frame.handle(self.block, self.stack, error):
            raise error
        self.advance(self.frame, 0)

    def _trial(self, action: Callable[[], None]) -> Side | None:
        region = Region(self.frame, self.frame.site(self.label))
        try:
            with _handled_by():
                return region.run(full((), True, bool), action)
        except Decline as decline:
            region.abandon(decline)
            return None

    def _caught(self) -> list[tuple[Value, BaseException]] | None:
        """When the block raises each kind of error that is handled. None if that is not enough."""
        recording = current().recording
        before = len(recording.checks.raised)
        side = self._trial(lambda: self.frame.run(self.label, self.item))
        if not side or side.error or is_ok(side.status):
            return None
        if side.trace.has_effects:
            return None
        if not self.block.is_store and (side.writes or Contents in map(type, side.state)):
            return None
        kinds: dict[tuple[type, bool], dict[int, BaseException]] = defaultdict(dict)
        for code, make in recording.checks.raised[before:]:
            error = make()
            kinds[type(error), getattr(error, "is_limit", False)][code] = error
        found = []
        for (_, is_limit), errors in kinds.items():
            error = next(iter(errors.values()))
            if is_limit:
                recording.checks.need_python = True
                continue
            if not (handling := self._trial(functools.partial(self._fail, error))):
                return None
            if handling.error is error:
                recording.checks.need_python = True  # For what the handler does on the way out.
            else:
                found.append((_is_among(side.status, list(errors)), error))
        return found

    def _branch(self, caught: Sequence[tuple[Value, BaseException]]) -> None:
        if not caught:
            self.frame.run(self.label, self.item)
            self.advance(self.frame, 0)
            return
        (condition, error), *others = caught
        sides = functools.partial(self._fail, error), lambda _: self._branch(others)
        Branch(self.frame, self.label, condition, *sides).run()


@contextmanager
def _handled_by(*functions: object) -> Iterator[None]:
    scope = current().scope
    outer, scope.handlers = scope.handlers, functions
    try:
        yield
    finally:
        scope.handlers = outer


def _is_among(status: Value, codes: Sequence[int]) -> Value:
    tests = (apply("equal", status, full((), code, OK.dtype), dtype=bool) for code in codes)
    return functools.reduce(functools.partial(apply, "logical_or"), tests)
