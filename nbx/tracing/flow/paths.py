"""The last resort for a test of traced data: the function is run again for each answer.

It serves where Python must have the truth, as in `sorted`, and for branches that cannot be joined.
"""

import heapq
import re
import traceback
from collections.abc import Callable, Sequence

from nbx.errors import NbxError, RefusedError, TracerError, UnsupportedError, user_location
from nbx.ir.graph import Past, Value
from nbx.ops.elementwise import apply, scalar_constant
from nbx.tracing import freezing, stacking, trees
from nbx.tracing.flow import outcome
from nbx.tracing.flow.outcome import Outcome
from nbx.tracing.freezing import Speculation
from nbx.tracing.number import Number
from nbx.tracing.python import changes
from nbx.tracing.python.text import Text
from nbx.tracing.trace import Scope, Trace, both, current, is_ok
from nbx.tracing.tracer import Tracer
from nbx.tracing.unwinding import Abandon, Fallback

MOST_PATHS = 256
# Each path traces the other branches again. This many take a few seconds, but a few paths
# are worth any time, as the work grows only with the length of the function.
_MOST_REPEATED_TRIALS, _FEW_PATHS = 2000, 16

Answers = tuple[bool, ...]

# A class of nbx's, as Python's own errors quote it.
_STAND_IN = re.compile(r"['\"](Tracer|Number|Live)['\"]")

_ADVICE = (
    "Give both sides of the test values of one shape and dtype, and no effects; "
    "or choose with np.where(test, a, b)"
)


def explore(
    function: Callable[[], object], guard: Value | None = None, is_sequential: bool = False
) -> Outcome:
    """The outcome over all paths. With a `guard`, the code runs only if that holds.

    Code that `is_sequential` is run once each time that Python gets here, so it may have effects.
    """
    rewind = current().recording.checkpoint()
    while (found := _Explorer(function, guard, rewind, is_sequential).explore()) is None:
        rewind()
    if found.error and guard is None:
        raise found.error
    return found


class _Path:
    """Gives the `answers`, and then True to every new question."""

    def __init__(self, answers: Sequence[bool], on_fork: Callable[[], None]) -> None:
        self.answers, self.given, self.on_fork = list(answers), len(answers), on_fork
        self.questions: dict[Value, int] = {}

    def decide(self, condition: Value) -> bool:
        if (known := scalar_constant(condition)) is not None:
            return bool(known)
        number = self.questions.setdefault(condition, len(self.questions))
        if number == len(self.answers):
            self.on_fork()
            self.answers.append(True)
        answer, trace = self.answers[number], current()
        trace.guard = both(trace.guard, condition if answer else apply("logical_not", condition))
        return answer

    def forks(self) -> list[tuple[Value, Answers]]:
        """Each new question, and the answers that lead to its other side."""
        new = list(enumerate(self.questions))[self.given :]
        return [(condition, (*self.answers[:depth], False)) for depth, condition in new]


class _Explorer:
    def __init__(
        self,
        function: Callable[[], object],
        guard: Value | None,
        rewind: Callable[[], None],
        is_sequential: bool,
    ) -> None:
        self.function, self.guard, self.paths = function, guard, 1
        self.rewind, self.past, self.is_sequential = rewind, Past(), is_sequential
        self.places = current().recording.outside.save()
        # By the answers that it was given, each path and what came of it.
        self.runs: dict[Answers, tuple[_Path, Outcome]] = {}

    def explore(self) -> Outcome | None:
        """Early forks go first. Most others lie behind them, so too many are found in few runs.

        None if a scalar was fixed after it was traced, since later runs could ask other questions.
        """
        tape = current().recording.tape
        fixed = tape.fixed_feeds
        waiting: list[tuple[int, Answers]] = [(0, ())]
        speculation, most = Speculation.current(), 0
        while waiting:
            _, given = heapq.heappop(waiting)
            if given:
                most = most or speculation.trials + _MOST_REPEATED_TRIALS
                is_slow = speculation.trials > most and len(self.runs) > _FEW_PATHS
                if is_slow and not stacking.has_fixed_types():
                    raise Abandon("it has too many long paths that cannot be joined")
                self.rewind()
            path = _Path(given, self.count_path)
            self.runs[given] = path, self.run(path)
            if path.answers and tape.fixed_feeds != fixed:
                return None
            for _, other in path.forks():
                heapq.heappush(waiting, (len(other), other))
        if self.paths > 1 or not self.is_sequential:
            current().recording.outside.restore(self.places)
        if self.paths > 1 and all(found.error for _, found in self.runs.values()):
            current().recording.checks.need_python = True  # The data decides which error it is.
        return self.joined(())

    def joined(self, given: Answers) -> Outcome:
        path, found = self.runs.pop(given)
        for condition, other in reversed(path.forks()):
            found = outcome.join(condition, found, self.joined(other), self.past)
        return found

    def count_path(self) -> None:
        self.paths += 1
        if self.paths > MOST_PATHS:
            cause = Speculation.current().is_splitting and current().recording.obstacle
            raise RefusedError(
                f"there are over {MOST_PATHS} paths through tests of traced data that cannot be "
                f"joined, since {cause or 'Python needs their truth'}\n{_ADVICE}"
            )

    def run(self, path: _Path) -> Outcome:
        with Trace(path.decide).opened() as trace:
            trace.guard, trace.scope = self.guard or trace.guard, Scope()
            trace.is_sequential = self.is_sequential
            try:
                return self._finish(self.function(), trace, path)
            except (UnsupportedError, TracerError):
                raise
            except (Exception, Fallback) as error:
                is_certain = not path.questions and self.guard is None
                checks = trace.recording.checks
                checks.need_python |= changes.are_pending() or _has_placeholder(error, trace)
                if is_certain or (Speculation.current().is_folded and freezing.is_artefact(error)):
                    is_preceded = not (is_ok(trace.statuses) or isinstance(error, NbxError))
                    checks.need_python |= is_preceded or trace.has_effects
                    raise
                trace.absorb(deferred(error, trace))
                return Outcome(trace.statuses, error=error)

    def _finish(self, result: object, trace: Trace, path: _Path) -> Outcome:
        if trace.has_placeholder:
            raise Fallback("a library makes text of traced data")
        if not trace.is_whole_call and (path.questions or not self.is_sequential):
            changes.promote(changed := changes.since(self.places))
            for place in changed:
                raise Fallback(
                    f"it changes `{place.name}` for each element, or in a function that "
                    "the program may run any number of times"
                )
        return Outcome.of(result, trace)


def _has_placeholder(error: BaseException, trace: Trace) -> bool:
    """Whether it has a stand-in where Python's would have a value."""
    if isinstance(error, NbxError | Fallback):
        return False
    parts = trees.flatten((error.args, vars(error)))[0]
    is_named = any(type(x) is str and _STAND_IN.search(x) for x in parts)
    return (
        trace.has_placeholder or is_named or any(type(x) in (Tracer, Number, Text) for x in parts)
    )


def deferred(error: Exception | Fallback, trace: Trace) -> Value:
    """The status that raises an error again, if the path that raised it is taken."""
    if isinstance(error, Fallback):
        reason, line = error.reason, error.location
        return trace.failure((reason, line), lambda: Fallback(reason, line))
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    location = None if isinstance(error, NbxError) else user_location(frames[-1])
    kind, args, fields = type(error), error.args, dict(vars(error))
    is_vague = _has_placeholder(error, trace)
    trace.recording.checks.need_python |= is_vague

    def again() -> Exception:
        """A copy, since the error's own traceback would keep the call's arguments alive."""
        copy = kind.__new__(kind, *args)
        vars(copy).update(fields, **{"__notes__": [f"  at {location}"]} if location else {})
        return copy

    return trace.failure((kind, None if is_vague else repr(args), location), again)
