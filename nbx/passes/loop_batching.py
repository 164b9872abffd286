"""Maps a loop. What the whole batch shares is hoisted out, into a loop of its own."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from nbx.ir.graph import Graph, Value, dependents
from nbx.ops import views
from nbx.ops.control import Loop
from nbx.ops.elementwise import scalar_constant

# The most memory that may go to the step-by-step results of work hoisted out of a mapped loop.
_MOST_HOISTED_BYTES = 64 << 20


@Loop.defines("batch")
def _batch(loop: Loop, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
    size = operands[0].shape[0]
    single = [x if m else views.take(x, 0, 0) for x, m in zip(operands, mapped, strict=True)]
    if loop.mapped:
        return _nested(loop, single, mapped, size)
    return _hoisted(loop, single, mapped) or replace(loop, mapped=tuple(mapped)).apply(*single)


def _nested(
    loop: Loop, operands: Sequence[Value], mapped: Sequence[bool], size: int
) -> tuple[Value, ...]:
    """Maps a mapped loop again, by merging the two axes."""
    number = loop.mapped.index(True)
    inner = operands[number].shape[mapped[number]]

    def merged(x: Value, by_outer: bool, by_inner: bool) -> Value:
        if not by_outer and not by_inner:
            return x
        rest = x.shape[by_outer + by_inner :]
        axes = [*compress((0, 1), (by_outer, by_inner)), *range(2, 2 + len(rest))]
        return views.reshape(views.place(x, (size, inner, *rest), axes), (size * inner, *rest))

    either = tuple(x or y for x, y in zip(mapped, loop.mapped, strict=True))
    results = replace(loop, mapped=either).apply(*map(merged, operands, mapped, loop.mapped))
    return tuple(views.reshape(x, (size, inner, *x.shape[1:])) for x in results)


def spreading(loop: Loop, marked: Sequence[bool]) -> set[Value]:
    """The values of the body that the marked operands reach, after any number of steps."""
    inputs = loop.body.inputs[1:]
    sources = [x for x, is_marked in zip(inputs, marked, strict=True) if is_marked]
    while True:
        reached = dependents(sources, loop.body.outputs)
        pairs = zip(inputs[: loop.carried], loop.body.outputs, strict=False)
        if not (more := [x for x, y in pairs if y in reached and x not in reached]):
            return reached
        sources += more


class _Slot(NamedTuple):
    """An operand of a loop, what stands for it in the body, and for state its next value."""

    operand: Value
    inside: Value
    mapped: bool
    following: Value | None = None


def _hoisted(loop: Loop, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
    """Splits off the part of a loop that the whole batch shares. Empty if there is none."""
    varying, (step, *inputs) = spreading(loop, mapped), loop.body.inputs
    following = [*loop.body.outputs[: loop.carried], *[None] * (len(inputs) - loop.carried)]
    state, rows, fixed = loop.split(list(map(_Slot, operands, inputs, mapped, following)))
    running, shared = state[0], [slot for slot in state[1:] if slot.inside not in varying]
    own = [slot for slot in state[1:] if slot.inside in varying]
    if not (shared and loop.steps and loop.has_fixed_trips and scalar_constant(running.operand)):
        return ()
    stacked = loop.body.outputs[loop.carried :]
    read = [x for node in loop.body.nodes if node.results[0] in varying for x in node.operands]
    read += [*stacked, *(slot.following for slot in own if slot.following)]
    changing = dependents([slot.inside for slot in shared], loop.body.outputs) - varying
    handed = [x for x in dict.fromkeys(read) if x in changing]
    if loop.steps * sum(x.size * x.dtype.itemsize for x in handed) > _MOST_HOISTED_BYTES:
        return ()

    def run(*parts: Sequence[_Slot], outputs: Sequence[Value]) -> tuple[Value, ...]:
        slots = [slot for part in parts for slot in part]
        carried = [slot.following for slot in slots if slot.following]
        body = Graph((step, *(slot.inside for slot in slots)), (*carried, *outputs))
        flags = tuple(slot.mapped for slot in slots)
        flags = flags if any(flags) else ()
        op = Loop(body.detached(), len(carried), len(parts[1]), loop.steps, flags)
        return op.apply(*(slot.operand for slot in slots))

    plain_rows, plain_fixed = ([s for s in part if not s.mapped] for part in (rows, fixed))
    first = run([running, *shared], plain_rows, plain_fixed, outputs=handed)
    given = [_Slot(x, y, False) for x, y in zip(first[1 + len(shared) :], handed, strict=True)]
    second = run([running, *own], [*rows, *given], fixed, outputs=stacked)
    final = dict(zip([running, *own], second, strict=False))
    final |= dict(zip([running, *shared], first, strict=False))
    return (*(final[slot] for slot in state), *second[1 + len(own) :])
