"""The last resort for a test of traced data: the function is run again for each answer.

It serves where Python must have the truth, as in `sorted`, and for branches that cannot be joined.
"""

import heapq
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from nbx.errors import NbxError, TracerError, UnsupportedError, user_location
from nbx.ir.graph import Past, Value
from nbx.ops.elementwise import apply, scalar_constant
from nbx.tracing import freezing
from nbx.tracing.flow import outcome
from nbx.tracing.flow.outcome import Outcome
from nbx.tracing.freezing import Speculation
from nbx.tracing.trace import Scope, Trace, both, current

MOST_PATHS = 256

Answers = tuple[bool, ...]

_ADVICE = (
    "Give both sides of the test values of one shape and dtype, and no effects; "
    "or choose with np.where(test, a, b)"
)


def explore(function: Callable[[], Any], guard: Value | None = None) -> Outcome:
    """The outcome over all paths. With a `guard`, the code runs only if that holds."""
    rewind = current().recording.outside.checkpoint()
    while (found := _Explorer(function, guard, rewind).explore()) is None:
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
        self, function: Callable[[], Any], guard: Value | None, rewind: Callable[[], None]
    ) -> None:
        self.function, self.guard, self.paths = function, guard, 1
        self.rewind, self.past = rewind, Past()
        # By the answers that it was given, each path and what came of it.
        self.runs: dict[Answers, tuple[_Path, Outcome]] = {}

    def explore(self) -> Outcome | None:
        """Early forks go first. Most others lie behind them, so too many are found in few runs.

        None if a scalar was fixed after it was traced, since later runs could ask other questions.
        """
        tape = current().recording.tape
        fixed = tape.fixed_feeds
        waiting: list[tuple[int, Answers]] = [(0, ())]
        outside, effects = current().recording.outside, []
        while waiting:
            _, given = heapq.heappop(waiting)
            if given:
                self.rewind()
            path = _Path(given, self.count_path)
            self.runs[given] = path, (found := self.run(path))
            if path.answers and tape.fixed_feeds != fixed:
                return None
            if path.answers and not found.error:
                effects.append(outside.effects())
            for _, other in path.forks():
                heapq.heappush(waiting, (len(other), other))
        outside.compare(effects)
        return self.joined(())

    def joined(self, given: Answers) -> Outcome:
        path, found = self.runs.pop(given)
        for condition, other in reversed(path.forks()):
            found = outcome.join(condition, found, self.joined(other), self.past)
        return found

    def count_path(self) -> None:
        self.paths += 1
        if self.paths > MOST_PATHS:
            recording = current().recording
            cause = Speculation.current().is_splitting and recording.obstacle
            raise UnsupportedError(
                f"there are over {MOST_PATHS} paths through tests of traced data that cannot be "
                f"joined, since {cause or 'Python needs their truth'}\n{_ADVICE}"
            )

    def run(self, path: _Path) -> Outcome:
        with Trace(path.decide).opened() as trace:
            trace.guard, trace.scope = self.guard or trace.guard, Scope()
            try:
                return Outcome.of(self.function(), trace)
            except (UnsupportedError, TracerError):
                raise
            except Exception as error:
                is_certain = not path.questions and self.guard is None
                if is_certain or (Speculation.current().is_folded and freezing.is_artefact(error)):
                    raise
                trace.absorb(deferred(error, trace))
                return Outcome(trace.statuses, error=error)


def deferred(error: Exception, trace: Trace) -> Value:
    """The status that raises an error again, if the path that raised it is taken."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    location = None if isinstance(error, NbxError) else user_location(frames[-1])
    kind, args, fields = type(error), error.args, dict(vars(error))

    def again() -> Exception:
        """A copy, since the error's own traceback would keep the call's arguments alive."""
        copy = kind.__new__(kind, *args)
        vars(copy).update(fields, **{"__notes__": [f"  at {location}"]} if location else {})
        return copy

    return trace.failure((kind, str(error), location), again)
