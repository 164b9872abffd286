"""Traces part of a frame on trial: a side of a branch, or a loop's body.

The program will run that code any number of times, and Python only once. So it must do nothing
that cannot be undone, and what it changes must become state. Otherwise it is declined.
"""

import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from nbx.errors import Location, NbxError, is_users
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Value
from nbx.ops.elementwise import apply
from nbx.tracing import freezing
from nbx.tracing.frame import heap
from nbx.tracing.frame.frame import Frame, Stack, State, Variable
from nbx.tracing.freezing import Decline, Speculation
from nbx.tracing.python import changes as outside_changes
from nbx.tracing.python.places import Place
from nbx.tracing.trace import Site, Trace, Trial, current, first_failure
from nbx.tracing.unwinding import Abandon, Fallback
from nbx.tracing.views.storage import Memory, Storage, written_in


class Contents(NamedTuple):
    """The place in a state of what an object holds, by its id."""

    owner: int
    is_object: None = None  # Tuples are equal whatever their class.


@dataclass
class Side:
    """What came of one trial. If it raised an `error`, it has no state."""

    trace: Trace
    state: State
    writes: dict[Storage, Value]
    stale: dict[Storage, Site]
    error: Exception | Fallback | None = None

    @property
    def status(self) -> Value:
        return first_failure(self.trace.statuses)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Puts the arrays back as they were at its end, so that they can be read."""
        stale = Memory.current().stale
        try:
            with self.trace.opened():
                Memory.current().stale = dict(self.stale)
                for storage, value in self.writes.items():
                    storage.restore(value)
                yield
        finally:
            Memory.current().stale = stale


class Region(Trial):
    heap: heap.Heap

    def __init__(
        self, frame: Frame, site: Site, steps: int | None = 1, roots: Iterable[object] = ()
    ) -> None:
        trace = current()
        self.frame, self.site, self.steps, self.parent = frame, site, steps, trace.region
        self.entry = frame.save()
        held = (y for key, x in self.entry.items() for y in (x if type(key) is Stack else [x]))
        self.heap = heap.Heap([*held, *frame.captured, *roots])
        self.stale = dict(Memory.current().stale)
        self._unrolled = dict(trace.scope.unrolled)

    @property
    def may_put_off(self) -> bool:
        """Whether values that cannot be joined may be left until they are used."""
        return self.site not in current().recording.frozen

    @property
    def _recurs(self) -> bool:
        """Whether it lies within a trial of the same code."""
        outer = self.parent
        while outer and outer.site != self.site:
            outer = outer.parent
        return outer is not None

    def run(self, guard: Value, action: Callable[[], None]) -> Side:
        """Afterwards all is as it was before."""
        if self.heap.opaque is not None:
            kind = type(self.heap.opaque).__name__
            raise Decline(
                f"it can reach a {kind}, whose state nbx cannot follow", self.site.location
            )
        Speculation.current().trials += 1
        try:
            with Trace(_decide).opened() as trace, np.errstate():
                trace.guard, trace.region = guard, self
                return self._side(trace, action)
        finally:
            self.heap.restore()
            self.frame.load(self.entry)
            Memory.current().stale = dict(self.stale)

    def _side(self, trace: Trace, action: Callable[[], None]) -> Side:
        error: Exception | Fallback | None = None
        recording = trace.recording
        try:
            action()
        except Fallback as fallback:
            error = fallback
        except Exception as raised:
            if isinstance(raised, RecursionError) and self._recurs and not trace.has_fixed_types:
                raise Abandon("the data decides how deep it recurses", self.site.location) from None
            if freezing.is_artefact(raised):
                raise declined(raised) from None
            error = raised
        if error:
            trace.stop_generators()
            recording.checks.need_python |= outside_changes.are_pending()
            return Side(trace, {}, {}, {}, error)
        if trace.has_placeholder:
            return Side(trace, {}, {}, {}, Fallback("a library makes text of traced data"))
        outside_changes.promote(outside_changes.since(self.heap.places))
        recording.has_changes_on_trial |= (
            bool(self.heap.add_places()) or outside_changes.are_pending()
        )
        changes = {Contents(key): x for key, x in self.heap.changes().items()}
        writes = written_in(trace)
        return Side(trace, self.frame.save() | changes, writes, Memory.current().stale)

    def load(self, state: State) -> None:
        self.frame.load(state)
        for key, contents in state.items():
            if type(key) is Contents:
                heap.write(owner := self.heap.objects[key.owner], contents)
                if type(owner) is Place and owner not in self.heap.places:
                    owner.is_read = True  # It may have been joined with what it held.

    def abandon(self, decline: Decline) -> None:
        """Passes the refusal on, if it is meant for a loop further out."""
        trace = current()
        trace.scope.unrolled = self._unrolled
        if decline.site and decline.site != self.site:
            raise decline
        if decline.reason:
            location = decline.location or self.site.location
            trace.recording.obstacle = f"{decline.reason}\n  at {location}"

    def name(self, key: Hashable) -> str:
        if type(key) is Variable:
            return f"`{key.name}`"
        if type(key) is not Contents:
            return "the value"
        owner = self.heap.objects[key.owner]
        if type(owner) is Place:
            return f"`{owner.name}`"
        for name, cell in self.frame.cells.items():
            if cell is owner or heap.read(cell)[0] is owner:
                return f"`{name}`"
        return f"a {type(owner).__name__}"


def _decide(condition: Value) -> bool:
    """For a truth that Python must have. A branch that was declined has given its reason."""
    guard = current().guard
    if guard is condition or guard is apply("logical_not", condition):
        return guard is condition
    if Speculation.current().is_splitting:
        raise Decline("")
    raise Decline("Python needs the truth of a traced value, in code that nbx cannot join")


def declined(error: Exception | Fallback) -> Decline | Fallback:
    if isinstance(error, Fallback):
        return error
    if isinstance(error, NbxError):
        return Decline(error.args[0], error.location)
    lines = [(f, n) for f, n in traceback.walk_tb(error.__traceback__) if is_users(f)]
    location = Location(lines[-1][0].f_code.co_filename, lines[-1][1]) if lines else None
    return Decline(f"{type(error).__name__}: {error}", location)
