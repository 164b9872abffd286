"""Ways to reverse a loop that keep, for every step, what its reverse reads."""

from collections.abc import Callable, Iterable, Sequence

from nbx.ir.graph import Value
from nbx.ops import indexed, views
from nbx.ops.control import STEP
from nbx.ops.elementwise import empty
from nbx.ops.tangents import present, zeros_like
from nbx.passes.autodiff.frames import (
    RUNNING,
    Frame,
    add,
    integer,
    less,
    looped,
    name_for,
    subtract,
)
from nbx.passes.autodiff.steps import Step

COUNT = Value(*STEP)
"""In a frame, the number of steps that were taken."""


class Schedule:
    """`saved` names all that `reverse` needs from `record`."""

    step: Step
    saved: list[Value]

    def record(self, frame: Frame, state: Sequence[Value], stacks: Frame) -> Frame:
        """Runs the loop. Gives some of its state and stacks, and what is `saved`."""
        raise NotImplementedError

    def reverse(self, frame: Frame) -> Frame:
        """The cotangents before the first step, from those after the last."""
        raise NotImplementedError


def described(values: Iterable[Value]) -> str:
    return ", ".join(str(x.type) for x in values) or "nothing"


class _Tape(Schedule):
    def __init__(self, step: Step, steps: int | None) -> None:
        self.step, self.steps = step, steps
        self.tape = {name_for(x): x for x in step.kept}
        self.saved = list(self.tape)

    def __str__(self) -> str:
        return f"{described(self.step.kept)} for each of {self.steps:,} steps"

    def _backward(self, number: Value, frame: Frame) -> Frame:
        return self.step.backward(number, frame | {x: frame[n] for n, x in self.tape.items()})


class Stacked(_Tape):
    """For a loop that takes all its steps."""

    def record(self, frame: Frame, state: Sequence[Value], stacks: Frame) -> Frame:
        return self.run(frame, state, stacks | self.tape)

    def run(self, frame: Frame, state: Sequence[Value], stacks: Frame) -> Frame:
        def forward(number: Value, inner: Frame) -> Frame:
            return self.step.forward(number, inner, state, stacks)

        return looped(forward, frame, state, self.steps, self.step.rows, stacks)

    def reverse(self, frame: Frame) -> Frame:
        return backwards(self._backward, self.step, frame, self.steps or 0, self.saved)


def backwards(
    body: Callable[[Value, Frame], Frame],
    step: Step,
    frame: Frame,
    steps: int,
    saved: Sequence[Value],
) -> Frame:
    """A loop from the last row of every stack to the first. `body` takes the row's number."""
    scanned, terms = [*step.rows, *present(step.seeds), *saved], step.row_terms.values()

    def backward(number: Value, inner: Frame) -> Frame:
        return body(subtract(steps - 1, number), inner)

    flipped = {name: views.flip(frame[name], 0) for name in scanned}
    found = looped(backward, frame | flipped, step.carried.values(), steps, scanned, terms)
    return found | {name: views.flip(found[name], 0) for name in terms}


class Branch(_Tape):
    """What is kept is more state, which is zero if the branch is not taken."""

    def __str__(self) -> str:
        return described(self.step.kept)

    def record(self, frame: Frame, state: Sequence[Value], stacks: Frame) -> Frame:
        def forward(number: Value, inner: Frame) -> Frame:
            return self.step.forward(number, inner, state, self.tape | {RUNNING: self.step.goes_on})

        blanks = {name: zeros_like(name) for name in self.tape}
        return looped(forward, frame | blanks, [*state, *blanks], 1)

    def reverse(self, frame: Frame) -> Frame:
        return looped(self._backward, frame, self.step.carried.values(), 1)


class Counted(_Tape):
    """For a loop that may stop early. It writes a row of each tape, which is state, at each step.

    If it keeps nothing, it needs no bound on its steps.
    """

    def __init__(self, step: Step, steps: int | None) -> None:
        super().__init__(step, steps)
        self.saved.append(COUNT)

    def __str__(self) -> str:
        if not self.tape:
            return "only the number of steps"
        return f"{described(self.step.kept)} for each of up to {self.steps:,} steps"

    def record(self, frame: Frame, state: Sequence[Value], stacks: Frame) -> Frame:
        blanks = self._blanks()

        def forward(number: Value, inner: Frame) -> Frame:
            found = self._forward(number, inner, state, {RUNNING: self.step.goes_on})
            return found | {COUNT: add(inner[COUNT], 1)}

        start = frame | blanks | {COUNT: integer(0)}
        return looped(forward, start, [*state, *blanks, COUNT], self.steps)

    def replay(self, frame: Frame) -> Frame:
        """Fills the tapes again, for steps whose number is known."""
        state, blanks = self.step.replayed, self._blanks()

        def forward(number: Value, inner: Frame) -> Frame:
            found = self._forward(number, inner, state, {})
            return found | {RUNNING: less(add(number, 1), inner[COUNT])}

        return looped(
            forward, frame | blanks | entered(frame[COUNT]), [*state, *blanks], self.steps
        )

    def _blanks(self) -> Frame:
        return {x: empty((self.steps or 0, *x.shape), x.dtype) for x in self.tape}

    def _forward(self, number: Value, frame: Frame, state: Sequence[Value], others: Frame) -> Frame:
        found = self.step.forward(number, frame, state, others | self.tape)
        rows = ((name, found[name]) for name in self.tape)
        return found | {x: indexed.scatter(frame[x], [number], y, distinct=True) for x, y in rows}

    def reverse(self, frame: Frame) -> Frame:
        def backward(number: Value, inner: Frame) -> Frame:
            at = subtract(subtract(inner[COUNT], 1), number)
            rows = {name: indexed.gather(inner[name], [at]) for name in self.tape}
            return self._backward(at, inner | rows) | {RUNNING: less(add(number, 1), inner[COUNT])}

        start = frame | entered(frame[COUNT])
        return looped(backward, start, self.step.carried.values(), self.steps)


def entered(count: Value) -> Frame:
    return {RUNNING: less(0, count)}
