"""The state of a generator as it changes, and the loops in which samplers draw from it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType

import numpy as np

from nbx.ir.graph import Value, dependents
from nbx.library.numpy.random.scalars import Scalar, ScalarLike, is_traced, item, scalar, with_item
from nbx.library.typing import Array, DTypeLike
from nbx.ops.control import FLAG, STEP, Loop
from nbx.passes import branching
from nbx.tracing import convert, tracer

Sampler = Callable[..., Scalar]
"""Takes a stream and any parameters, and gives one number."""

Scalars = Sequence[Scalar]
Body = Callable[..., Scalars]


class Stream:
    """It is made from a state's vector, and keeps the parts that are `changing`."""

    def __init__(self, vector: Array, changing: Mapping[int | EllipsisType, Scalar]) -> None:
        self.is_traced, self._first = is_traced(vector), changing
        self._changing = list(self._first.values())

    def store(self, vector: Array) -> None:
        for (place, old), new in zip(self._first.items(), self._changing, strict=True):
            if new is not old:
                vector[place] = new

    def half(self) -> Scalar:
        """32 bits, as a uint64."""
        raise NotImplementedError

    def double(self) -> Scalar:
        """From 0 up to 1."""
        raise NotImplementedError

    def doubles(self, count: int) -> Scalar:
        return self.fill(type(self).double, count, np.float64)

    # Control. Besides what is named, each of these carries the stream.

    def repeat(self, running: ScalarLike, body: Body, *state: Scalar) -> Scalars:
        """`body` takes the state, and gives whether to go on and then the next state."""
        if self.is_traced and (is_traced(running) or running):
            return self._loop(running, lambda _, *old: body(*old), state)
        while running:
            running, *state = body(*state)  # type: ignore[assignment]
        return state

    def until(self, attempt: Callable[[], Scalars], dtype: type = float) -> Scalar:
        """The first result that `attempt` accepts."""

        def body(_: Scalar) -> tuple[Scalar, Scalar]:
            is_accepted, found = attempt()
            return ~is_accepted, found

        return self.repeat(np.True_, body, np.zeros((), dtype)[()])[0]

    def when(self, condition: Scalar, draw: Callable[[], Scalars], *otherwise: Scalar) -> Scalars:
        if not is_traced(condition):
            return draw() if condition else otherwise
        return self._loop(condition, lambda *_: (None, *draw()), otherwise, steps=1)

    def cases(self, otherwise: Scalar, *cases: tuple[Scalar, Callable[[], Scalar]]) -> Scalar:
        """Of conditions that exclude each other, what the one that holds draws."""
        (condition, draw), *rest = cases
        (found,) = self.when(condition, lambda: [draw()], otherwise)
        return self.cases(found, *rest) if rest else found

    def count(self, steps: Scalar | int, body: Body, *state: Scalar) -> Scalars:
        """`body` takes the step's number and the state, and gives the next state."""
        if not self.is_traced:
            return functools.reduce(lambda old, n: (*body(n, *old),), np.arange(int(steps)), state)
        if is_traced(steps):
            return self._loop(steps > 0, lambda n, *old: (n + 1 < steps, *body(n, *old)), state)
        if steps <= 0:
            return state
        return self._loop(np.True_, lambda n, *old: (None, *body(n, *old)), state, int(steps))

    def fill(
        self,
        sampler: Sampler,
        size: int,
        dtype: DTypeLike,
        *parameters: Scalar,
        length: Scalar | None = None,
    ) -> Scalar:
        """A vector of draws, or its first `length`. A parameter is a scalar or such a vector."""

        def draw(n: Scalar) -> Scalar:
            return sampler(self, *(item(x, n) if np.ndim(x) else x for x in parameters))

        if length is None and size and self.is_traced:
            if size == 1:
                return convert.asarray(draw(scalar(0, np.int64)))[None]
            return self._loop(np.True_, lambda n: (None, draw(n)), (), size)[0]
        steps, zeros = size if length is None else length, np.zeros(size, dtype)
        return self.count(steps, lambda n, found: [with_item(found, n, draw(n))], zeros)[0]

    def _loop(
        self,
        running: ScalarLike,
        body: Callable[..., Sequence[Scalar | None]],
        state: Scalars,
        steps: int | None = None,
    ) -> list[Scalar]:
        """`body` gives a flag, or None to take all `steps`; the state; and anything to stack."""
        olds = [convert.value(x) for x in (*self._changing, *state)]
        slots, own = [Value(*x.type) for x in olds], len(self._changing)
        step, flag = Value(*STEP), Value(*FLAG)
        before, self._changing = self._changing, list(map(tracer.result, slots[:own]))
        more, *found = body(tracer.result(step), *map(tracer.result, slots[own:]))
        news = [convert.value(x) for x in (*self._changing, *found)]
        changed = [n for n, slot in enumerate(slots) if news[n] is not slot]
        fixed = [n for n in range(len(slots)) if n not in changed]
        inputs = [step, flag, *(slots[n] for n in (*changed, *fixed))]
        outputs = [flag if more is None else convert.value(more)]
        outputs += [*(news[n] for n in changed), *news[len(slots) :]]
        graph, captured = branching.enclose(inputs, outputs, dependents(inputs, outputs))
        operands = convert.value(running), *(olds[n] for n in (*changed, *fixed)), *captured
        _, *results = map(tracer.result, Loop(graph, 1 + len(changed), 0, steps).apply(*operands))
        final = dict(enumerate((*before, *state))) | dict(zip(changed, results, strict=False))
        self._changing = [final[n] for n in range(own)]
        return [*(final[n] for n in range(own, len(slots))), *results[len(changed) :]]
