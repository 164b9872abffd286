"""Chooses how to reverse a loop, by the memory that each way would take."""

import math

from nbx.passes.autodiff.checkpoints import Revolve, Strips
from nbx.passes.autodiff.frames import nbytes
from nbx.passes.autodiff.steps import Step
from nbx.passes.autodiff.tapes import Branch, Counted, Schedule, Stacked

# The bytes that a loop's tape may take. Each level of checkpoints may take twice as many.
_BUDGET = 128 << 20
# A tape that may be left unused is still copied by a loop round it, so it has to be far smaller.
_UNUSED = 16 << 10
# With the most checkpoints, three passes reverse 6,545 strips.
_FEWEST_SLOTS, _MOST_SLOTS = 4, 32
# The steps in a strip, which share the cost of finding and copying a checkpoint.
_WIDTH = 16
# If its steps keep little, it is made wide enough to keep as much as so many checkpoints.
_STATES = 4


def schedule(step: Step, takes_all_steps: bool) -> Schedule:
    steps = step.loop.steps
    if takes_all_steps:
        return _for_all(step, steps or 0)
    if steps == 1:
        return Branch(step, 1)
    if not step.kept or (steps and step.loop.has_effects):
        return Counted(step, steps)
    row, state = _sizes(step)
    slots = min(max(_BUDGET // state, _FEWEST_SLOTS), _MOST_SLOTS)
    width = max(min(_WIDTH, _BUDGET // row), _STATES * state // row, 1)
    revolving = slots * state + width * row + step.batch * nbytes(step.transient)
    if steps and steps * row <= max(min(_UNUSED * step.batch, _BUDGET), revolving):
        return Counted(step, steps)
    return Revolve(step, slots, width)


def _sizes(step: Step) -> tuple[int, int]:
    """The bytes in a row of the tape, and in a checkpoint."""
    row, state = (max(step.batch * nbytes(part), 1) for part in (step.kept, step.replayed))
    return row, state


def _for_all(step: Step, steps: int) -> Schedule:
    row, state = _sizes(step)
    if steps * row <= _BUDGET or step.loop.has_effects:
        return Stacked(step, steps)
    # This balances the tape of a strip with the checkpoints, if both are then within the budget.
    widest = max(min(math.isqrt(steps * state // row), _BUDGET // row), 1)
    width = max(widest, steps // max(2 * _BUDGET // state, _FEWEST_SLOTS))
    # With no tail, the step is compiled fewer times.
    width = next((n for n in range(width, width * 3 // 4, -1) if not steps % n), width)
    count, rest = divmod(steps, width)
    if 2 * (count * state + width * row) > steps * row:
        return Stacked(step, steps)
    return Strips(count, width, _for_all(step, width), _for_all(step, rest) if rest else None)
