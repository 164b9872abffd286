"""The one control primitive. A branch is a loop of at most one step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from nbx.ir.graph import Graph, Node, Type, Value, dependents
from nbx.ops import views
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.elementwise import full, scalar_constant

T = TypeVar("T")

STEP = Type((), np.dtype(np.int64))

# The most memory that may go to the step-by-step results of work hoisted out of a mapped loop.
_MOST_HOISTED_BYTES = 64 << 20


@dataclass(frozen=True)
class Loop(Primitive):
    """Runs `body` for as long as the first of its `carried` values is true, and at most `steps`.

    The operands are the initial state, then `scanned` arrays with a row for each step, then fixed
    values. The body takes the step's number, the state, the rows and the fixed values. It gives the
    next state and then any rows to stack, which only a loop that takes all its steps may do. The
    results are the last state and the stacks.

    Operands that are `mapped` have an extra first axis, and if any has, so has every result. Each
    element along it is a loop of its own.
    """

    body: Graph
    carried: int
    scanned: int = 0
    steps: int | None = None
    mapped: tuple[bool, ...] = ()

    def __str__(self) -> str:
        options = f"carried {self.carried}, scanned {self.scanned}, steps {self.steps}"
        mapped = [n for n, is_mapped in enumerate(self.mapped) if is_mapped]
        return f"loop[{options}{f', mapped {mapped}' if mapped else ''}]\n{self.body}"

    def split(self, operands: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        """The state, the scanned and the fixed."""
        first, last = self.carried, self.carried + self.scanned
        return operands[:first], operands[first:last], operands[last:]

    @property
    def stacks(self) -> bool:
        return len(self.body.outputs) > self.carried

    @property
    def is_steady(self) -> bool:
        """Whether the body leaves the running flag as it is."""
        return self.body.outputs[0] is self.body.inputs[1]

    @cached_property
    def may_not_end(self) -> bool:
        inner = (node.op for node in self.body.nodes)
        return self.steps is None or any(isinstance(op, Loop) and op.may_not_end for op in inner)

    def batch_size(self, operands: Sequence[Value]) -> int:
        return operands[self.mapped.index(True)].shape[0]

    def infer(self, *operands: Value) -> Sequence[Type]:
        batch = (self.batch_size(operands),) if self.mapped else ()
        return [
            Type((*batch, *[self.steps or 0] * (n >= self.carried), *x.shape), x.dtype)
            for n, x in enumerate(self.body.outputs)
        ]

    def row(self, node: Node) -> Primitive | None:
        return replace(self, mapped=()) if self.mapped else None

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        size = operands[0].shape[0]
        single = [x if m else views.take(x, 0, 0) for x, m in zip(operands, mapped, strict=True)]
        if self.mapped:
            return _nested(self, single, mapped, size)
        return _hoisted(self, single, mapped) or replace(self, mapped=tuple(mapped)).apply(*single)

    def varies(self, node: Node, active: Sequence[bool]) -> Sequence[bool]:
        from nbx.ops import loop_derivatives

        return loop_derivatives.moving(self, active)[1]

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        from nbx.ops import loop_derivatives

        return loop_derivatives.forward(self, node, tangents)

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        from nbx.ops import loop_derivatives

        return loop_derivatives.backward(self, node, cotangents, active)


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
        axes = [*[0] * by_outer, *[1] * by_inner, *range(2, 2 + len(rest))]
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
    if not (shared and loop.steps and loop.is_steady and scalar_constant(running.operand)):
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
        op = Loop(body.detached(), len(carried), len(parts[1]), loop.steps, flags * any(flags))
        return op.apply(*(slot.operand for slot in slots))

    plain_rows, plain_fixed = ([s for s in part if not s.mapped] for part in (rows, fixed))
    first = run([running, *shared], plain_rows, plain_fixed, outputs=handed)
    given = [_Slot(x, y, False) for x, y in zip(first[1 + len(shared) :], handed, strict=True)]
    second = run([running, *own], [*rows, *given], fixed, outputs=stacked)
    final = dict(zip([running, *own], second, strict=False))
    final |= dict(zip([running, *shared], first, strict=False))
    return (*(final[slot] for slot in state), *second[1 + len(own) :])


def counted(
    steps: int,
    step: Callable[..., Sequence[Value]],
    state: Sequence[Value],
    scanned: Sequence[Value],
    fixed: Sequence[Value] = (),
) -> tuple[Value, ...]:
    """The last state and the stacks. `step` takes the state, the rows and the fixed values."""
    running = full((), True, bool)
    types = [STEP, *(x.type for x in (running, *state))]
    types += [*(Type(x.shape[1:], x.dtype) for x in scanned), *(x.type for x in fixed)]
    body = Graph.of(lambda _, flag, *args: [flag, *step(*args)], types)
    op = Loop(body, 1 + len(state), len(scanned), steps)
    return op.apply(running, *state, *scanned, *fixed)[1:]
