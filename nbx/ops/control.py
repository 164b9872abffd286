"""The one control primitive. A branch is a loop of at most one step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from nbx.ir.graph import Graph, Node, Op, Type, Value, copying, make
from nbx.ops import batching, indexed, reductions, views
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.elementwise import apply, full, scalar_constant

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


def dependents(graph: Graph, sources: Sequence[Value]) -> set[Value]:
    found = set(sources)
    for node in graph.nodes:
        if not found.isdisjoint(node.operands):
            found.update(node.results)
    return found


def spreading(loop: Loop, marked: Sequence[bool]) -> set[Value]:
    """The values of the body that the marked operands reach, after any number of steps."""
    inputs = loop.body.inputs[1:]
    sources = [x for x, is_marked in zip(inputs, marked, strict=True) if is_marked]
    while True:
        reached = dependents(loop.body, sources)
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
    changing = dependents(loop.body, [slot.inside for slot in shared]) - varying
    handed = [x for x in dict.fromkeys(read) if x in changing]
    if loop.steps * sum(x.size * x.dtype.itemsize for x in handed) > _MOST_HOISTED_BYTES:
        return ()

    def run(*parts: Sequence[_Slot], outputs: Sequence[Value]) -> tuple[Value, ...]:
        slots = [slot for part in parts for slot in part]
        carried = [slot.following for slot in slots if slot.following]
        body = Graph((step, *(slot.inside for slot in slots)), (*carried, *outputs))
        flags = tuple(slot.mapped for slot in slots)
        op = Loop(detached(body), len(carried), len(parts[1]), loop.steps, flags * any(flags))
        return op.apply(*(slot.operand for slot in slots))

    plain_rows, plain_fixed = ([s for s in part if not s.mapped] for part in (rows, fixed))
    first = run([running, *shared], plain_rows, plain_fixed, outputs=handed)
    given = [_Slot(x, y, False) for x, y in zip(first[1 + len(shared) :], handed, strict=True)]
    second = run([running, *own], [*rows, *given], fixed, outputs=stacked)
    final = dict(zip([running, *own], second, strict=False))
    final |= dict(zip([running, *shared], first, strict=False))
    return (*(final[slot] for slot in state), *second[1 + len(own) :])


def detached(graph: Graph) -> Graph:
    """A copy whose inputs are not the results of any node."""
    inputs = tuple(Value(*x.type) for x in graph.inputs)
    copies = dict(zip(graph.inputs, inputs, strict=True))
    for node in copying(graph.nodes):
        results = make(node.op, [copies[x] for x in node.operands])
        copies |= {x: y for x, y in zip(node.results, results, strict=True) if x not in copies}
    return Graph(inputs, tuple(copies[x] for x in graph.outputs))


def restrained(graph: Graph, arguments: Sequence[Value], allowed: Value) -> tuple[Value, ...]:
    """Inlines `graph` so that it surely ends unless `allowed`, though its results are then junk."""

    def remake(op: Op, operands: list[Value]) -> tuple[Value, ...]:
        if not isinstance(op, Loop) or not op.may_not_end:
            return make(op, operands)
        if not op.stacks:
            return op.apply(apply("logical_and", operands[0], allowed), *operands[1:])
        types = [x.type for x in (*op.body.inputs, allowed)]
        body = Graph.of(lambda *args: restrained(op.body, args[:-1], args[-1]), types)
        mapped = op.mapped and (*op.mapped, False)
        return replace(op, body=body, mapped=mapped).apply(*operands, allowed)

    return graph.inline(arguments, remake)


def patient(loop: Loop) -> Loop:
    """The same loop, but with a body that does no harm if it is run after the loop has ended."""

    def body(*args: Value) -> list[Value]:
        running, state = args[1], args[1 : 1 + loop.carried]
        new = restrained(loop.body, args, running)
        return [
            x if x is y else apply("where", running, y, x) for x, y in zip(state, new, strict=True)
        ]

    if loop.stacks:
        return loop
    return replace(loop, body=Graph.of(body, (x.type for x in loop.body.inputs)))


def in_step(
    loop: Loop, operands: Sequence[Value], run: Callable[[Loop, list[Value]], Sequence[Value]]
) -> tuple[Value, ...]:
    """A mapped loop as one plain loop over whole batches, which goes on until all of it is done.

    `run` gives the results of that loop.
    """
    size = loop.batch_size(operands)
    together = loop.is_steady and not loop.mapped[0]
    body = (loop if together else patient(loop)).body
    state, rows, fixed = loop.split(list(zip(operands, loop.mapped, strict=True)))
    initial = [x if mapped else batching.repeat(x, size) for x, mapped in state]
    scanned = [views.moveaxis(x, 0, 1) if mapped else x for x, mapped in rows]

    def any_running(flags: Value) -> Value:
        return reductions.over_all("logical_or", flags, False)

    def whole(step: Value, running: Value, *args: Value) -> list[Value]:
        new = batching.batch(body.nodes, dict(zip(body.inputs, (step, *args), strict=True)), size)
        outputs = [batching.as_batch(x, new, size) for x in body.outputs]
        return [running if loop.is_steady else any_running(outputs[0]), *outputs]

    running = operands[0] if together else any_running(initial[0])
    types = [x.type for x in (running, *initial)] + [Type(x.shape[1:], x.dtype) for x in scanned]
    graph = Graph.of(whole, [STEP, *types, *(x.type for x, _ in fixed)])
    op = Loop(graph, 1 + loop.carried, loop.scanned, loop.steps)
    _, *results = run(op, [running, *initial, *scanned, *(x for x, _ in fixed)])
    stacks = (views.moveaxis(x, 1, 0) for x in results[loop.carried :])
    return (*results[: loop.carried], *stacks)


def as_while(
    loop: Loop, operands: Sequence[Value], finish: Callable[[Graph], Graph]
) -> tuple[Value, ...]:
    """A plain loop as one that has only state: it counts its own steps and fills its own stacks.

    `finish` has the last word on its body.
    """
    state, scanned, fixed = loop.split(operands)
    stacks = [full(shape, 0, dtype) for shape, dtype in loop.infer(*operands)[loop.carried :]]
    initial = [state[0], full((), 0, STEP.dtype), *state, *stacks]
    op = Loop(Graph((), ()), len(initial), steps=1 if loop.steps == 1 else None)
    unpacked = _from_smaller([*scanned, *fixed])

    def body(_: Value, *args: Value) -> list[Value]:
        (_, step, *carried), given = args[: op.carried], unpacked.inline(args[op.carried :])
        arrays, rest = given[: loop.scanned], given[loop.scanned :]
        rows = (indexed.gather(x, [step]) for x in arrays)
        new = loop.body.inline([step, *carried[: loop.carried], *rows, *rest])
        filled = zip(carried[loop.carried :], new[loop.carried :], strict=True)
        following = apply("add", step, full((), 1, STEP.dtype))
        more = apply("less", following, full((), loop.steps or 2**63 - 1, STEP.dtype), dtype=bool)
        running = apply("logical_and", more, new[0])
        stacked = [indexed.scatter(stack, [step], row) for stack, row in filled]
        return [running, following, *new[: loop.carried], *stacked]

    everything = [*initial, *unpacked.inputs]
    graph = Graph.of(body, [STEP, *(x.type for x in everything)])
    return replace(op, body=finish(graph)).apply(*everything)[2:]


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


def _from_smaller(values: Sequence[Value]) -> Graph:
    """Makes the values, from whichever arrays they repeat. A loop need store only those."""

    def smallest(x: Value) -> Value:
        chain = [x]
        while (node := chain[-1].node) and isinstance(node.op, views.Rearrangement):
            chain += node.operands
        return min(chain, key=lambda value: value.size)

    return Graph(tuple(dict.fromkeys(map(smallest, values))), tuple(values))
