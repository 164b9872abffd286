"""The state of one trace. Every transform, and every path through an `if`, opens one of its own."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import field
from types import GeneratorType
from typing import Any, NamedTuple, Self
from weakref import ref

import numpy as np

from nbx.errors import Location, NbxError, RefusedError, TracerError, user_location
from nbx.internals.lazy import dataclass
from nbx.internals.typing import T
from nbx.ir.graph import Node, Past, Sharing, Value, nodes_behind
from nbx.ops import reductions
from nbx.ops.elementwise import apply, full, scalar_constant
from nbx.ops.status import OK, Earlier, Passed
from nbx.targets.base import Target
from nbx.targets.gpu.resident import Resident
from nbx.tracing.journal import Journal
from nbx.tracing.python.outside import Outside
from nbx.tracing.tape import Observe, Slot, Tape
from nbx.tracing.unwinding import Abandon, Fallback, Misguess, Unwind

MOST_NODES = 500_000
# A loop that has made this many nodes is judged by its rate so far.
_SAMPLE = 10_000

_current: ContextVar[Trace | None] = ContextVar("nbx_trace", default=None)


Failure = tuple[int, Callable[[], BaseException]]
"""The status that stands for an error, and what makes that error."""


class Site(NamedTuple):
    """A branch or a loop in the user's code."""

    key: Hashable
    location: Location


class Trial:
    """A side of a branch, or a loop's body, whose trace may yet be thrown away."""

    site: Site
    parent: Trial | None
    # None for a loop that Python could not run to its end.
    steps: int | None
    # The objects that it can reach, and that were there before it.
    heap: Container[object]

    @property
    def total_steps(self) -> int:
        """Of one that can be undone: how often it may run, with all that it lies in."""
        return (self.steps or 1) * (self.parent.total_steps if self.parent else 1)

    @property
    def can_be_undone(self) -> bool:
        """Whether Python could run it, and all that it lies in."""
        return self.steps is not None and (not self.parent or self.parent.can_be_undone)


class SideTable:
    """What one module keeps for the length of a recording."""

    @classmethod
    def current(cls) -> Self:
        return current().recording.table(cls)


@dataclass
class Checks:
    failures: dict[Hashable, Failure] = field(default_factory=dict)
    # When each check fails, in the order they were made.
    conditions: list[Value] = field(default_factory=list)
    # The entries of `failures`, each time that one is used.
    raised: list[Failure] = field(default_factory=list)
    # Whether Python must run a call that fails, to make its stores, its text or its handlers' work.
    need_python: bool = False
    # Whether the program has a branch that gives a warning.
    may_warn: bool = False


@dataclass
class Recording:
    """What a trace shares with all its children.

    `frozen` has the outside arrays, by id, and the tape's slots whose values Python needs, and the
    sites of the branches and loops that it must run itself.
    """

    frozen: set[object] = field(default_factory=set)
    tape: Tape = field(default_factory=Tape)
    outside: Outside = field(default_factory=Outside)
    journal: Journal = field(default_factory=Journal)
    checks: Checks = field(default_factory=Checks)
    # Whether the function has changed anything outside itself so far.
    has_pending: Callable[[], bool] = bool
    # Watches all that a call of the prologue might change.
    observe: Observe | None = None
    # The inputs that stand for long lists of numbers, and the slot that would fix each.
    lists: dict[Value, Slot] = field(default_factory=dict)
    # The inputs that stand for arrays which the prologue reads: the slot, and what would fix it.
    fetched: dict[Value, tuple[Slot, Hashable]] = field(default_factory=dict)
    # By id, the containers that have been made for arguments.
    containers: dict[int, object] = field(default_factory=dict)
    # The objects that the epilogue changes.
    changed: list[object] = field(default_factory=list)
    # Whether it also moves a random generator on.
    has_draws: bool = False
    # Whether a branch or a loop changes any, and whether text has been left to be made later.
    has_changes_on_trial: bool = False
    has_text: bool = False
    # How often the text of a traced value has been asked for, and could not be given.
    placeholders: int = 0
    # The inputs that stand for outside arrays: the array that owns the memory, and that memory.
    borrowed: dict[Value, tuple[object, np.ndarray | Resident]] = field(default_factory=dict)
    # Errors of nbx's own that reached one of the user's handlers.
    refusals: list[BaseException] = field(default_factory=list)
    # The targets that jitted functions asked for, when called within this trace.
    targets: list[str | Target] = field(default_factory=list)
    # Each is called with the target once that is chosen, and raises if it will not do.
    requirements: list[Callable[[Target], None]] = field(default_factory=list)
    # Why the last branch or loop was declined.
    obstacle: str | None = None
    size: int = 0
    _tables: dict[type, Any] = field(default_factory=dict)

    def table(self, kind: type[T]) -> T:
        return self._tables.get(kind) or self._tables.setdefault(kind, kind())

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that undoes all that the user's code does to the world from now on."""
        outside, rewind_journal = self.outside, self.journal.checkpoint()
        saved, lengths = outside.save(), {key: len(x.items) for key, x in outside.growing.items()}

        def rewind() -> None:
            outside.restore(saved)
            rewind_journal()
            for key, history in outside.growing.items():
                del history.items[lengths.get(key, 0) :]

        return rewind

    def grow(self, size: int) -> None:
        self.size = size
        if size > MOST_NODES:
            raise self.too_long()

    def too_long(self) -> RefusedError:
        cause = f"A loop was not compiled as one because {self.obstacle}\n" if self.obstacle else ""
        return RefusedError(
            f"with its loops unrolled, this trace would pass the limit of {MOST_NODES:,} "
            f"operations\n{cause}Loop over a range or an array, "
            "or jit one step and call it in the loop"
        )


class Pace:
    """Refuses to unroll a loop, as soon as it is plain that the trace would grow too long."""

    def __init__(self) -> None:
        self._recording = current().recording
        self._before = self._recording.size

    def check(self, done: int, left: int) -> None:
        made = self._recording.size - self._before
        if made > _SAMPLE and done > 16 and made * (done + left) > 2 * MOST_NODES * done:
            raise self._recording.too_long()


class Differentiation(NamedTuple):
    """How many derivatives are being taken of the code that is traced, and the innermost's mode."""

    order: int = 0
    is_forward: bool = False
    # A branch made into `where` would pass on the NaN derivatives of the side that is not taken.
    keeps_branches: bool = False


@dataclass(eq=False)
class Scope:
    """One run of a function that a transform has called."""

    # The functions that are in a `try` block.
    handlers: Sequence[object] = ()
    # For each loop, a number of steps up to which it is better unrolled.
    unrolled: dict[Site, float] = field(default_factory=dict)


class Trace:
    def __init__(
        self, decide: Callable[[Value], bool] | None = None, recording: Recording | None = None
    ) -> None:
        """`decide` answers when Python asks for the truth of a traced scalar."""
        self.parent, self.decide = _current.get(), decide
        self.root: Trace = self.parent.root if self.parent else self
        self.recording: Recording = recording or current().recording
        # How to put back each earlier storage that this trace has written to.
        self.journal: dict[object, Callable[[], None]] = {}
        # The outcome of the checks so far. It has axes if they were made under vmap.
        self.statuses = ok()
        # Whether the code being traced would be reached at all.
        self.guard = full((), True, bool)
        self.origin = user_location()
        self.differentiation: Differentiation = (
            self.parent.differentiation if self.parent else Differentiation()
        )
        # The innermost branch or loop that is on trial.
        self.region: Trial | None = self.parent.region if self.parent else None
        # Whether all that is left for it to do is to make an error, and raise it.
        self.is_noreturn = False
        # Whether it has text with a placeholder in it.
        self.has_placeholder = False
        # Its nodes do not tell, since an earlier path may have made the same call.
        self.has_effects = False
        # Whether it is run just once for each run of its parent, tests of the data aside.
        self.is_sequential = self.parent is None
        self.is_mapped: bool = self.parent.is_mapped if self.parent else False
        # Whether it works on chunks of a live axis, so that Python's one call has become several.
        self.is_chunked: bool = self.parent.is_chunked if self.parent else False
        # Whether the data may decide no dtype, as in JAX's functions and in derivatives.
        self.has_fixed_types: bool = bool(
            self.parent and (self.parent.has_fixed_types or self.parent.differentiation.order)
        )
        self.scope: Scope = self.parent.scope if self.parent else Scope()
        # The user's generators that it has made, and that would run a handler when collected.
        self.generators: list[ref[GeneratorType[Any, Any, Any]]] = []
        self.is_open = False
        self._checked: set[Value] = set()
        self._past = Past()

    @contextmanager
    def opened(self) -> Iterator[Trace]:
        token = _current.set(self)
        self.is_open = True
        try:
            if self.parent:
                yield self
            else:
                with Sharing(self.recording.grow).in_force():
                    yield self
            if self.stop_generators():
                raise Abandon("it leaves unfinished a generator that has a `try` or a `with`")
        finally:
            self.stop_generators()
            self.is_open = False
            _current.reset(token)
            for restore in self.journal.values():
                restore()

    def stop_generators(self) -> bool:
        """Ends those that are suspended, with no handler run. Whether there were any."""
        suspended = [x for made in self.generators if (x := made()) and x.gi_suspended]
        self.generators.clear()
        for generator in suspended:
            with suppress(Unwind):
                generator.throw(Unwind())
        return bool(suspended)

    @property
    def is_whole_call(self) -> bool:
        """Whether this is a path through the outermost function, whose results the caller gets."""
        return self.parent is self.root

    def enclosing(self) -> Iterator[Trace]:
        """Itself, and then each that it lies in."""
        trace: Trace | None = self
        while trace:
            yield trace
            trace = trace.parent

    @property
    def runs_once(self) -> bool:
        """Whether Python would get here exactly once in each call, unless it has raised."""
        return all(x.is_sequential and scalar_constant(x.guard) for x in self.enclosing())

    def expect_handlers(self) -> None:
        """For what may fail within a `try` that the program knows nothing of."""
        self.recording.checks.need_python |= any(x.scope.handlers for x in self.enclosing())

    def nodes(self, values: list[Value]) -> list[Node]:
        """The nodes behind `values` that were made during this trace."""
        return nodes_behind(values, self._past)

    def check(
        self, failed: Value, error: type[NbxError], message: str, is_limit: bool = False
    ) -> None:
        """Raise an error at run time, if any element of `failed` is true.

        It `is_limit` if Python might not have raised it. Python then runs the call, unless the
        limit is that of an int's 64 bits.
        """
        if failed.size and failed not in self._checked:
            self._checked.add(failed)
            self.recording.checks.conditions.append(failed)
            location = user_location()

            def make() -> NbxError | Fallback:
                made = error(message, location)
                made.is_limit |= is_limit
                is_left = made.is_limit and not isinstance(made, OverflowError)
                return Fallback.instead_of(made) if is_left else made

            code = self.failure((error, message, location), make)
            self.absorb(
                apply("where", reductions.over_all("logical_or", failed, False), code, ok())
            )

    def exit(self, when: Value, reason: str, error: BaseException | None = None) -> None:
        """Leave the call to plain Python, if any element of `when` is true."""
        location = user_location()
        code = self.failure((reason, location), lambda: Fallback(reason, location, error))
        self.absorb(apply("where", reductions.over_all("logical_or", when, False), code, ok()))

    def failure(self, key: object, error: Callable[[], BaseException]) -> Value:
        """The status that stands for an error."""
        failures = self.recording.checks.failures
        self.expect_handlers()
        if not self.recording.checks.need_python:  # The function may yet undo its changes.
            self.recording.checks.need_python = self.recording.has_pending()
        self.recording.checks.raised.append(
            found := failures.setdefault(key, (len(failures), error))
        )
        return full((), found[0], OK.dtype)

    def misguess(self, key: object, error: Callable[[], Misguess]) -> Value:
        """The same, for one that no handler of the user's may see."""
        failures = self.recording.checks.failures
        return full((), failures.setdefault(key, (len(failures), error))[0], OK.dtype)

    def absorb(self, statuses: Value) -> None:
        self.statuses = earlier(self.statuses, statuses)

    @property
    def allowed(self) -> Value:
        """Whether this point is reached with every check passed. Otherwise values are junk."""
        own = both(self.guard, has_passed(self.statuses))
        return both(self.parent.allowed, own) if self.parent else own

    def require_open(self) -> None:
        """Refuse a tracer of this trace that has outlived it, or left its thread."""
        now = _current.get()
        if not self.is_open or now is None or now.recording is not self.recording:
            raise TracerError(
                f"a traced value escaped from the call at {self.origin}\n"
                "Return it from that function, and do not keep it in a global, an attribute, "
                "a list or another thread"
            )


def ok() -> Value:
    return full((), OK, OK.dtype)


def is_ok(statuses: Value) -> bool:
    """Whether the graph shows that no check can have failed."""
    return bool(scalar_constant(statuses) == OK)


def first_failure(statuses: Value) -> Value:
    return reductions.over_all("minimum", statuses, OK)


def earlier(first: Value, second: Value) -> Value:
    if is_ok(first) or is_ok(second):
        return second if is_ok(first) else first
    if first.shape != second.shape:
        first, second = first_failure(first), first_failure(second)
    return Earlier()(first, second)


def has_passed(statuses: Value) -> Value:
    if is_ok(statuses):
        return full((), True, bool)
    return Passed()(first_failure(statuses))


def both(x: Value, y: Value) -> Value:
    return x if scalar_constant(y) else y if scalar_constant(x) else apply("logical_and", x, y)


@contextmanager
def suspended() -> Iterator[None]:
    """For code that is no part of the trace."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)


active = _current.get
"""Gives the current trace or None, sooner than any function written in Python could."""


def is_tracing() -> bool:
    return _current.get() is not None


def current() -> Trace:
    trace = _current.get()
    if trace is None:
        raise TracerError("a traced value was used outside its trace; return it from the function")
    return trace
