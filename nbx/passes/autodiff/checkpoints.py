"""Ways to reverse a loop that keep a few of its states, and run the steps between them again."""

from collections.abc import Sequence

from nbx.ir.graph import Value
from nbx.ops import indexed, joins, views
from nbx.ops.control import STEP
from nbx.ops.elementwise import apply, empty, full
from nbx.ops.tangents import present
from nbx.passes.autodiff.frames import (
    RUNNING,
    Frame,
    add,
    divide,
    integer,
    less,
    looped,
    multiply,
    name_for,
    subtract,
)
from nbx.passes.autodiff.steps import FIRST, Step
from nbx.passes.autodiff.tapes import (
    COUNT,
    Counted,
    Schedule,
    Stacked,
    backwards,
    described,
    entered,
)


class Strips(Schedule):
    """For a loop that takes all its steps: `count` strips of `width`, and then a shorter `tail`.

    The forward pass keeps the state at the start of each strip. So each level of strips costs one
    more pass, and memory grows as a root of the number of steps.
    """

    def __init__(self, count: int, width: int, strip: Schedule, tail: Schedule | None) -> None:
        self.step, self.strip, self.tail = strip.step, strip, tail
        self.count, self.width = count, width
        self.starts = {name_for(x): x for x in self.step.replayed}
        self.saved = [*self.starts, *(tail.saved if tail else ())]

    def __str__(self) -> str:
        state = described(self.step.replayed)
        return f"{state} at {self.count:,} checkpoints, and between two of them {self.strip}"

    def record(self, frame: Frame, state: Sequence[Value], stacks: Frame) -> Frame:
        def forward(number: Value, inner: Frame) -> Frame:
            found = Stacked(self.step, self.width).run(self._at(number, inner), state, stacks)
            del found[RUNNING]
            return found | {name: inner[x] for name, x in self.starts.items()}

        rows = self.step.rows
        head, tail = self._cut(frame, rows)
        found = looped(forward, head, state, self.count, rows, [*stacks, *self.starts])
        rest = (
            self.tail.record(tail | {x: found[x] for x in state}, state, stacks)
            if self.tail
            else {}
        )
        return found | rest | self._joined(list(stacks), found, rest)

    def reverse(self, frame: Frame) -> Frame:
        step = self.step

        def backward(number: Value, inner: Frame) -> Frame:
            inner = self._at(number, inner) | {x: inner[name] for name, x in self.starts.items()}
            tape = self.strip.record(inner, step.replayed, {})
            found = self.strip.reverse(inner | {name: tape[name] for name in self.strip.saved})
            del found[RUNNING]
            return found

        head, tail = self._cut(frame, [*step.rows, *present(step.seeds)])
        rest = self.tail.reverse(tail) if self.tail else {}
        head |= {name: rest[name] for name in step.carried.values() if rest}
        found = backwards(backward, step, head, self.count, list(self.starts))
        return found | self._joined(list(step.row_terms.values()), found, rest)

    def _at(self, number: Value, frame: Frame) -> Frame:
        first = add(frame[FIRST], multiply(number, self.width))
        return frame | {FIRST: first, RUNNING: full((), True, bool)}

    def _cut(self, frame: Frame, stacks: Sequence[Value]) -> tuple[Frame, Frame]:
        """Frames for the strips, where a stack has a row for each, and for the tail."""
        head, tail = dict(frame), self._at(integer(self.count), frame)
        end = self.count * self.width
        for name in stacks:
            length, *row = frame[name].shape
            rows = views.take_range(frame[name], 0, range(end))
            head[name] = views.reshape(rows, (self.count, self.width, *row))
            tail[name] = views.take_range(frame[name], 0, range(end, length))
        return head, tail

    def _joined(self, stacks: Sequence[Value], head: Frame, tail: Frame) -> Frame:
        found = {x: views.reshape(head[x], (self.count * self.width, *x.shape)) for x in stacks}
        return {x: joins.concatenate([y, tail[x]], 0) if tail else y for x, y in found.items()}


_TOP, _LEFT, _PLACES = (Value(*STEP) for _ in range(3))


class Revolve(Schedule):
    """For any number of steps: Griewank's binomial checkpointing, over strips of `width` steps.

    The forward pass only counts. The reverse has a stack of states, with their places and a `_TOP`,
    and some strips `_LEFT`. It runs from the top to the last of those, pushing states.
    """

    def __init__(self, step: Step, slots: int, width: int) -> None:
        self.step, self.slots, self.width = step, slots, width
        self.strip, self.saved = Counted(step, width), [COUNT]
        self.stack = {name_for(x): x for x in step.replayed}

    def __str__(self) -> str:
        state = described(self.step.replayed)
        return f"{state} at up to {self.slots} moving checkpoints, and after one {self.strip}"

    def record(self, frame: Frame, state: Sequence[Value], stacks: Frame) -> Frame:
        def forward(number: Value, inner: Frame) -> Frame:
            found = self.step.forward(number, inner, state, {RUNNING: self.step.goes_on})
            return found | {COUNT: add(inner[COUNT], 1)}

        return looped(forward, frame | {COUNT: integer(0)}, [*state, COUNT], self.step.loop.steps)

    def reverse(self, frame: Frame) -> Frame:
        size = self.slots + 1  # The last slot is for the strip that is about to be reversed.
        strips = divide(add(frame[COUNT], self.width - 1), self.width)
        own = {
            name: indexed.scatter(empty((size, *x.shape), x.dtype), [integer(0)], frame[x])
            for name, x in self.stack.items()
        }
        own |= {_PLACES: full((size,), 0, STEP.dtype), _TOP: integer(0), _LEFT: strips}
        state = [*self.step.carried.values(), *own]
        return looped(self._reverse_strip, frame | own | entered(strips), state, None)

    def _reverse_strip(self, _: Value, frame: Frame) -> Frame:
        left = subtract(frame[_LEFT], 1)
        frame |= {_LEFT: left, RUNNING: less(self._place(frame), left)}
        frame |= looped(self._push, frame, [*self.stack, _PLACES, _TOP], None)
        count = subtract(frame[COUNT], multiply(left, self.width))
        strip = self._from_top(frame, apply("minimum", count, integer(self.width)))
        tapes = self.strip.replay(strip)
        found = self.strip.reverse(strip | {name: tapes[name] for name in self.strip.tape})
        return frame | found | {_TOP: subtract(frame[_TOP], 1)} | entered(left)

    def _push(self, _: Value, frame: Frame) -> Frame:
        def forward(number: Value, inner: Frame) -> Frame:
            found = self.step.forward(number, inner, self.step.replayed)
            return found | {RUNNING: less(add(number, 1), inner[COUNT])}

        place, top = self._place(frame), add(frame[_TOP], 1)
        length = add(subtract(frame[_LEFT], place), 1)
        gap = next_checkpoint(length, subtract(self.slots, frame[_TOP]))
        start = self._from_top(frame, multiply(gap, self.width))
        found = looped(forward, start | entered(start[COUNT]), self.step.replayed, None)
        rows = {name: found[x] for name, x in self.stack.items()} | {_PLACES: add(place, gap)}
        pushed = {x: indexed.scatter(frame[x], [top], y, distinct=True) for x, y in rows.items()}
        return pushed | {_TOP: top, RUNNING: less(rows[_PLACES], frame[_LEFT])}

    def _place(self, frame: Frame) -> Value:
        return indexed.gather(frame[_PLACES], [frame[_TOP]])

    def _from_top(self, frame: Frame, count: Value) -> Frame:
        """For so many steps from the state on top of the stack."""
        state = {x: indexed.gather(frame[name], [frame[_TOP]]) for name, x in self.stack.items()}
        return frame | state | {FIRST: multiply(self._place(frame), self.width), COUNT: count}


def next_checkpoint(length: Value, slots: Value) -> Value:
    """How far on it is, for the fewest steps in all. One of the `slots` has the present state.

    With s slots and r passes, C(s + r, r) steps can be reversed. So for the least r that is enough,
    at most C(s + r - 1, r) may lie past the checkpoint, and C(s + r - 2, r - 2) should lie before.
    """
    reach, one_less, two_less = (Value(*STEP) for _ in range(3))

    def widen(number: Value, frame: Frame) -> Frame:
        passes = add(number, 1)
        wider = divide(multiply(frame[reach], add(frame[slots], passes)), passes)
        shifted = {reach: wider, one_less: frame[reach], two_less: frame[one_less]}
        return shifted | {RUNNING: less(wider, frame[length])}

    start = {reach: integer(1), one_less: integer(0), two_less: integer(0)}
    frame = start | {length: length, slots: slots, RUNNING: less(1, length)}
    found = looped(widen, frame, start, None)
    least = subtract(length, subtract(found[reach], found[one_less]))
    return apply("maximum", apply("maximum", least, found[two_less]), integer(1))
