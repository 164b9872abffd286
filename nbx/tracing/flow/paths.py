"""Python's `if` on traced data: the function is run again for each answer, and the paths joined."""

import heapq
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from nbx.errors import NbxError, TracerError, UnsupportedError, user_location
from nbx.ir.graph import Past, Value
from nbx.ops.elementwise import apply, scalar_constant
from nbx.tracing.flow import outcome
from nbx.tracing.flow.outcome import Outcome
from nbx.tracing.trace import Trace, both, current

MOST_PATHS = 256

Answers = tuple[bool, ...]

_FOR_WHILE = "For `while test(x): x = step(x)`, write x = nbx.while_loop(test, step, x)"
_FOR_IF = (
    "Each `if` can double them. Choose with np.where(test, a, b), max or min, as in "
    "n += np.where(v > 0, 1, 0)\n"
    "Or move the test into the body of nbx.fori_loop, or write nbx.cond(test, f, g, x)"
)


def explore(function: Callable[[], Any], guard: Value | None = None) -> Outcome:
    """The outcome over all paths. With a `guard`, the code runs only if that holds."""
    found = _Explorer(function, guard).explore()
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
    def __init__(self, function: Callable[[], Any], guard: Value | None) -> None:
        self.function, self.guard, self.paths = function, guard, 1
        self.rewind, self.past = current().recording.outside.checkpoint(), Past()
        # By the answers that it was given, each path and what came of it.
        self.runs: dict[Answers, tuple[_Path, Outcome]] = {}

    def explore(self) -> Outcome:
        """Early forks go first. Most others lie behind them, so too many are found in few runs."""
        waiting: list[tuple[int, Answers]] = [(0, ())]
        outside, effects = current().recording.outside, []
        while waiting:
            _, given = heapq.heappop(waiting)
            if given:
                self.rewind()
            path = _Path(given, self.count_path)
            self.runs[given] = path, (found := self.run(path))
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
            here = user_location()
            is_while = here and here.source.startswith("while")
            advice = (_FOR_WHILE, _FOR_IF) if is_while else (_FOR_IF, _FOR_WHILE)
            problem = f"there are over {MOST_PATHS} paths through the tests of traced data here"
            raise UnsupportedError("\n".join((problem, *advice)))

    def run(self, path: _Path) -> Outcome:
        with Trace(path.decide).opened() as trace:
            trace.guard = self.guard or trace.guard
            try:
                return Outcome.of(self.function(), trace)
            except (UnsupportedError, TracerError):
                raise
            except Exception as error:
                if not path.questions and self.guard is None:
                    raise
                trace.absorb(_deferred(error, trace))
                return Outcome(trace.statuses, error=error)


def _deferred(error: Exception, trace: Trace) -> Value:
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
