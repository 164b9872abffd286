"""The one control primitive. A branch is a loop of at most one step."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import cached_property
from operator import or_

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.internals.typing import T
from nbx.ir.graph import Graph, Node, Type, Value
from nbx.ops.base import Derivatives, Primitive
from nbx.ops.elementwise import full

STEP, FLAG = Type((), np.dtype(np.int64)), Type((), np.dtype(bool))
MOST_STEPS = 2**52
"""No loop lives to take more steps than this: they would last for weeks."""
MOST_AFTER_FAILURE = 2**32
"""A counted loop goes on after a check has failed, so as to be parallel, unless it is longer."""


@dataclass(frozen=True)
class Loop(Primitive):
    """Runs `body` for as long as the first of its `carried` values is true, and at most `steps`.

    The operands are the initial state, then `scanned` arrays with a row for each step, then fixed
    values. The body takes the step's number, the state, the rows and the fixed values. It gives the
    next state and then any rows to stack, which only a loop that takes all its steps may do. The
    results are the last state and the stacks. Only of a branch may the last flag be read.

    Operands that are `mapped` have an extra first axis, and if any has, so has every result. Each
    element along it is a loop of its own.
    """

    body: Graph
    carried: int
    scanned: int = 0
    steps: int | None = None
    mapped: tuple[bool, ...] = ()

    runs_in_row = True

    def __str__(self) -> str:
        options = f"carried {self.carried}, scanned {self.scanned}, steps {self.steps}"
        mapped = [n for n, is_mapped in enumerate(self.mapped) if is_mapped]
        return f"loop[{options}{f', mapped {mapped}' if mapped else ''}]\n{self.body}"

    def split(self, operands: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        """The state, the scanned and the fixed."""
        first, last = self.carried, self.carried + self.scanned
        return operands[:first], operands[first:last], operands[last:]

    def settled(
        self, flags: Sequence[bool], step: Callable[[list[bool]], list[bool]], meet: Callable = or_
    ) -> tuple[list[bool], list[bool]]:
        """A fixed point: flags for the operands after any number of steps, and for the results."""
        flags = list(flags)
        while True:
            results = step(flags)
            state = list(map(meet, flags[: self.carried], results))
            if state == flags[: self.carried]:
                return flags, [*state, *results[self.carried :]]
            flags[: self.carried] = state

    @property
    def stacks(self) -> bool:
        return len(self.body.outputs) > self.carried

    @property
    def has_fixed_trips(self) -> bool:
        """Whether the body leaves the running flag as it is."""
        return self.body.outputs[0] is self.body.inputs[1]

    @cached_property
    def may_not_end(self) -> bool:
        inner = (node.op for node in self.body.nodes)
        return self.steps is None or any(isinstance(op, Loop) and op.may_not_end for op in inner)

    @cached_property
    def has_effects(self) -> bool:
        return any(isinstance(x.op, Primitive) and x.op.has_effects for x in self.body.nodes)

    def batch_size(self, operands: Sequence[Value]) -> int:
        return operands[self.mapped.index(True)].shape[0]

    def infer(self, *operands: Value) -> Sequence[Type]:
        batch = (self.batch_size(operands),) if self.mapped else ()
        state, rows = self.body.outputs[: self.carried], self.body.outputs[self.carried :]
        stacks = (Type((*batch, self.steps or 0, *x.shape), x.dtype) for x in rows)
        return [*(Type((*batch, *x.shape), x.dtype) for x in state), *stacks]

    def row(self, node: Node) -> Primitive | None:
        return replace(self, mapped=()) if self.mapped else None

    def positions(self, node: Node) -> int:
        """Those of its body are counted apart."""
        return 1

    def vjp_onto(
        self,
        node: Node,
        cotangents: Derivatives,
        active: Sequence[bool],
        totals: Derivatives,
        transient: Container[Value],
        batch: int,
    ) -> Derivatives:
        """In place of `vjp`: the operands' cotangents, added to their `totals`.

        It may be inside other loops. Those would have to keep any value that is `transient`, and
        have `batch` elements if they are mapped.
        """
        raise NotImplementedError


class Checkpoint(Loop):
    """A branch that is always taken, of which reverse mode keeps only the operands."""

    def __str__(self) -> str:
        return f"checkpoint {super().__str__()}"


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
