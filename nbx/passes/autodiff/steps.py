"""One step of a loop and its reverse, and what the reverse needs to have kept."""

from collections.abc import Iterable, Sequence
from itertools import compress

from nbx.ir.graph import Value, dependents, nodes_behind
from nbx.ops.base import Fusible
from nbx.ops.control import STEP, Checkpoint, Loop
from nbx.ops.indexed import Update
from nbx.ops.tangents import present, zeros_like
from nbx.passes.autodiff import cuts, frames, modes
from nbx.passes.autodiff.frames import RUNNING, Frame, name_for, nbytes

FIRST = Value(*STEP)
"""In a frame, the number of the step that some run of steps starts with."""


class Step:
    """Its names are the inputs of the body, and these:

    - `stacks`, for the rows that a step gives, and `seeds`, for their cotangents or None;
    - `carried`, for the cotangent of each state and the running total of each fixed value;
    - `row_terms`, for the cotangents of the rows that it reads.

    The operands that are `transient` would have to be kept too, by a loop round this one. There are
    `batch` such loops at once.
    """

    def __init__(
        self,
        loop: Loop,
        seeded: Sequence[bool],
        active: Sequence[bool],
        transient: Sequence[bool],
        batch: int,
    ) -> None:
        self.loop, self.batch = loop, batch
        self._number, *inputs = loop.body.inputs
        (self._running, *self.state), self.rows, self.fixed = loop.split(inputs)
        self.goes_on, *following = loop.body.outputs[: loop.carried]
        self.following = dict(zip(self.state, following, strict=True))
        self.stacks = {name_for(x): x for x in loop.body.outputs[loop.carried :]}
        pairs = zip(self.stacks, seeded[loop.carried :], strict=True)
        self.seeds = [name_for(x) if is_seeded else None for x, is_seeded in pairs]
        self.transient = set(compress(inputs, transient)) - {self._running}
        self._lost = self.transient if loop.steps == 1 else self.transient | {*self.state}
        self._differentiate([*compress(self.state, seeded[1:])], active)
        self.kept = [] if isinstance(loop, Checkpoint) else self._cheapest_to_keep()
        self.replayed = self._state_behind(self.kept)

    def _differentiate(self, seeded: Sequence[Value], active: Sequence[bool]) -> None:
        body = self.loop.body
        totals = {x: name_for(x) for x in compress(body.inputs[1:], active) if x in self.fixed}
        carried = {x: name_for(x) for x in seeded}
        around = dependents(self._lost, body.outputs), self.batch
        while True:
            seeds = [None, *map(carried.get, self.state), *self.seeds]
            given = [*map(totals.get, body.inputs)]
            terms = modes.backward(body, seeds, [False, *active], given, *around)
            found = dict(zip(body.inputs, terms, strict=True))
            more = {x: name_for(x) for x in self.state if found[x] and x not in carried}
            carried |= more
            if not more or self.loop.steps == 1:
                break
        self.carried = carried | {x: total for x, total in totals.items() if found[x] is not total}
        self.row_terms = {x: name_for(x) for x in self.rows if found[x]}
        named = (self.carried | self.row_terms).items()
        self._terms = {name: found[x] or zeros_like(x) for x, name in named}

    def _cheapest_to_keep(self) -> list[Value]:
        """Elementwise work may be done again, but not a product, a reduction or a loop."""
        loop, terms = self.loop, list(self._terms.values())
        backward = dependents([*self.carried.values(), *present(self.seeds)], terms)
        nodes = nodes_behind(terms)
        read = [x for node in nodes if node.results[0] in backward for x in node.operands]
        wanted = [x for x in (*read, *terms) if x not in backward]
        is_branch, given = loop.steps == 1, loop.body.inputs
        changing = dependents(given if is_branch else [given[0], *self.state, *self.rows], wanted)
        lost = dependents(self._lost, wanted)
        anchors = {
            x
            for x in changing
            if x.node and not isinstance(x.op, Fusible)
            if x in lost or not isinstance(x.op, Update)
        }
        at_hand = {*self.rows, *self.fixed, *(self.state if is_branch else ())}

        def cost(x: Value) -> int:
            return nbytes([x]) * (1 if x in self.fixed else loop.steps or _MANY_STEPS)

        return [x for x in cuts.cheapest(self._lost | anchors, wanted, cost) if x not in at_hand]

    def _state_behind(self, values: Iterable[Value]) -> list[Value]:
        """The state that it takes to compute them, at any step."""
        read, values = set[Value](), list(values)
        while values:
            new = {*values, *(x for node in nodes_behind(values, read) for x in node.operands)}
            values = [self.following[x] for x in self.state if x in new and x not in read]
            read |= new
        return [x for x in self.state if x in read]

    def forward(
        self, number: Value, frame: Frame, state: Iterable[Value], others: Frame | None = None
    ) -> Frame:
        """The next value of some of the state, and any other values of the body."""
        return self._evaluate({x: self.following[x] for x in state} | (others or {}), number, frame)

    def backward(self, number: Value, frame: Frame) -> Frame:
        """The `carried` and the `row_terms`, from a frame that has the `kept`."""
        return self._evaluate(self._terms, number, frame)

    def _evaluate(self, outputs: Frame, number: Value, frame: Frame) -> Frame:
        own = {self._number: frames.add(frame[FIRST], number), self._running: frame[RUNNING]}
        return frames.evaluate(outputs, frame | own)


# What a loop with no bound is taken to last for.
_MANY_STEPS = 1 << 20
