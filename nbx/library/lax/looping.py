"""Traces the body of a loop, again and again until it is clear what its state is."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nbx.errors import DTypeError, Location, NbxError, ShapeError, user_location
from nbx.ir.graph import Value, dependents, nodes_behind
from nbx.ops.control import MOST_AFTER_FAILURE, MOST_STEPS, STEP, Loop
from nbx.ops.elementwise import apply, full
from nbx.passes import branching
from nbx.tracing import adoption, freezing, ranges, tracer, trees
from nbx.tracing.flow import outcome, paths
from nbx.tracing.flow.outcome import Held
from nbx.tracing.frame.joining import Sharing
from nbx.tracing.python import changes, effects
from nbx.tracing.ranges import COUNTER
from nbx.tracing.trace import Site, Trace, both, current, earlier, has_passed, is_ok, ok
from nbx.tracing.tracer import Kind, Tracer
from nbx.tracing.unwinding import Unwind
from nbx.tracing.views.storage import NEW, Origin, Storage


class NeedsPythonLoop(Unwind):
    """Only Python's own kind of loop would do what this one does.

    Its body may change a container of its state, write to an array and give another, or raise.
    """


class Looping:
    """`step(number, state, rows)` gives the next state, and what to stack.

    It runs `steps` times, or for as long as `test(number, state)` holds. `last_rows` are views
    of what the last step reads from `scanned`.
    """

    def __init__(
        self,
        step: Callable[[Tracer, object, Sequence[Tracer]], Sequence[object]],
        init: object,
        steps: int | None = None,
        test: Callable[[Tracer | int, object], Value] | None = None,
        scanned: Sequence[Value] = (),
        last_rows: Sequence[Tracer] = (),
    ) -> None:
        self.last_rows = last_rows
        self.step, self.steps, self.test, self.scanned = step, steps, test, scanned
        location = user_location() or Location("nbx", 0)
        self.site = Site(("loop", location), location)
        leaves, self.structure = trees.flatten(init)
        self.given = [adoption.adopt(leaf) for leaf in leaves]
        # The state that is passed from step to step, by the number of its leaf. An array that the
        # body updates and returns is not: like one that it closes over, it is among the `written`.
        self.state = {n: self._initial(n, x) for n, x in enumerate(self.given) if x is not None}
        self.written: list[Storage] = []
        # Python ints that are taken to be far from overflow, and so need no check, until a step
        # shows that they grow too fast.
        self.counters = {n for n, x in self.state.items() if _may_count(x)}

    def name(self, number: int) -> str:
        return f"state{self.structure.accessors()[number].codify('')}"

    def _initial(self, number: int, leaf: object) -> Held:
        held = outcome.hold(leaf, current())
        if not outcome.is_numeric(held):
            raise DTypeError(f"{self.name(number)} is {leaf!r}; a loop carries arrays and numbers")
        held = Held.of(held)
        return replace(held, form=held.form.without_gaps(), view=None)

    def run(self) -> tuple[Any, Any]:
        """The last state, and the stacks."""
        if self.site in current().recording.frozen:
            raise NeedsPythonLoop
        rewind = current().recording.checkpoint()
        while not (body := _Body(self)).settles():
            rewind()
        history, last = self._sharing(body)
        if any(x in self.written for each in history for _, x in each.older):
            raise NeedsPythonLoop
        running = self._first_test()
        initial = [running, *(x.value for x in self.state.values())]
        initial += [storage.value for storage in self.written]
        _, *results = body.apply([*initial, ok()] if body.has_status else initial)
        found = iter(results)
        state = {n: self.stand_in(n, next(found)) for n in self.state}
        if self.test:
            history[0].link(state, self.site)
            for number, result in state.items():
                _note_origin(result, self.given[number], running)
        for each in last:
            each.link_views(state, self.site)
        state |= body.kept_rows()
        for storage in self.written:
            storage.set(next(found))
        current().absorb(next(found) if body.has_status else ok())
        stacks = (None if y is None else tracer.array(next(found)) for y in body.ys)
        return self.tree(state), body.nesting.unflatten(stacks)

    def _sharing(self, body: "_Body") -> tuple[list[Sharing], list[Sharing]]:
        """What the state may share before any step, and after the last, if it takes one."""
        arrays = {n: x for n in self.state if type(x := self.given[n]) is Tracer}
        reach = {n: x.storage.reach for n, x in arrays.items() if not x.is_scalar}
        history = [Sharing.among(reach, reach)]
        while len(history) - 1 != self.steps:
            if (following := body.sharing_after(history[-1])) in history[1:]:
                return history, history[1 if self.test else history.index(following, 1) :]
            history.append(following)
        return history[:-1], history[-1:]

    def stand_in(self, number: int, value: Value) -> Tracer:
        if number in self.counters:
            ranges.promise(value, -2 * COUNTER, 2 * COUNTER)
        return replace(self.state[number], value=value).released()

    def tree(self, state: dict[int, Tracer]) -> object:
        return self.structure.unflatten(state.get(n, x) for n, x in enumerate(self.given))

    def _first_test(self) -> Value:
        if not (test := self.test):
            return full((), True, bool)
        state = {n: x.released() for n, x in self.state.items()}
        found = paths.explore(lambda: tracer.result(test(0, self.tree(state)))).commit()
        return both(found.value, current().allowed)

    def settle(self, number: int, new: object) -> Held:
        """The next value of some state. A Python number may have to take another dtype first."""
        old = self.state[number]
        if not outcome.is_numeric(new):
            raise DTypeError(f"{self.name(number)} is {old.value.type}, but a step gives {new!r}")
        start, new = outcome.promoted(old, Held.of(new))
        if start.value.type != new.value.type:
            error = DTypeError if start.value.shape == new.value.shape else ShapeError
            raise error(
                f"{self.name(number)} starts as {old.value.type}, but a step gives "
                f"{new.value.type}; a loop's state must keep its shape and dtype"
            )
        kind = new.kind if old.kind is Kind.WEAK else old.kind
        if (kind, start.value) != (old.kind, old.value):
            self.state[number] = Held(start.value, kind)
            self.counters.discard(number)
            current().absorb(start.overflow or ok())
        elif (form := old.form.shared_with(new.form.without_gaps())).blurs != old.form.blurs:
            if None in form.blurs and freezing.FORMS in current().recording.frozen:
                raise NeedsPythonLoop
            self.state[number] = replace(old, form=form)
        return new


def _note_origin(result: Tracer, given: object, is_run: Value) -> None:
    """After no steps, the result is the array that was given."""
    if type(given) is Tracer and not given.is_scalar and given.storage.input:
        number = apply("where", is_run, *(full((), n, np.int64) for n in (NEW, 0)))
        result.storage.origin = Origin(number, [given], result.layout)


def _may_count(x: Held) -> bool:
    is_int = x.kind is Kind.WEAK and x.value.dtype == np.int64
    return is_int and ranges.magnitude(x.value) <= COUNTER


class _Body:
    """One trace of a step, with the state as far as it is known."""

    def __init__(self, loop: Looping) -> None:
        self.loop, self.before = loop, dict(loop.state)
        self.steps = loop.steps or MOST_STEPS
        self.number = ranges.promise(Value(*STEP), 0, self.steps - 1)
        self.running, self.status = Value((), np.dtype(bool)), Value(*ok().type)
        self.inputs = [Value(*x.value.type) for x in loop.state.values()]
        self.memories = [Value(*storage.type) for storage in loop.written]
        self.rows = [Value(x.shape[1:], x.dtype) for x in loop.scanned]
        self.viewed: dict[Storage, frozenset[Storage]] = {}
        with Trace().opened() as trace:
            trace.guard, trace.has_fixed_types = has_passed(self.status), True
            trace.guard = both(trace.guard, self.running) if loop.test else trace.guard
            for storage, value in zip(loop.written, self.memories, strict=True):
                storage.set(value)
            pairs = zip(loop.state, self.inputs, strict=True)
            self.tracers = {n: loop.stand_in(n, value) for n, value in pairs}
            try:
                self.outcome = paths.explore(self._step)
            except Exception as error:
                if loop.test and not isinstance(error, NbxError):
                    raise NeedsPythonLoop from None  # It may take no step.
                raise
        self.is_running, *rest = self.outcome.leaves
        self.leaves, self.ys = rest[: len(loop.given)], rest[len(loop.given) :]
        self.nesting = self.outcome.nesting.child(2)
        self.statuses, self.has_status = self.outcome.statuses, True

    def _step(self) -> tuple[Tracer, Sequence[object], object]:
        loop, number = self.loop, tracer.of_kind(self.number, Kind.WEAK)
        rows = [tracer.of_kind(x, Kind.GUARDED if x.shape else Kind.SCALAR) for x in self.rows]
        for row, last in zip(rows, loop.last_rows, strict=False):
            if row.shape:
                self.viewed[row.storage.base] = last.storage.reach
        before = effects.contents(given := loop.tree(self.tracers))
        state, ys = loop.step(number, given, rows)
        if not changes.is_alike(effects.contents(given), before):
            raise NeedsPythonLoop
        if (leaves := trees.leaves_like(loop.structure, state)) is None:
            raise ShapeError(
                f"a step gives the state {state!r}, which is not nested as "
                f"{loop.tree(self.tracers)!r} is"
            )
        running = self.running
        if loop.test:
            running = loop.test(number + 1, loop.structure.unflatten(leaves))
        return tracer.result(running), leaves, ys

    def settles(self) -> bool:
        """Tells the loop what the step showed. False if that calls for a new trace."""
        loop, writes = self.loop, self.outcome.writes
        own = {x.storage for x in self.tracers.values()}
        more = [storage for storage in writes if storage not in own and storage not in loop.written]
        loop.written += more
        self.following = []
        for number, leaf in enumerate(self.leaves):
            if number not in self.tracers:
                self._require_kept(number, leaf)
            elif self._is_in_place(number, leaf):
                del loop.state[number]
            elif self.tracers[number].storage in writes:
                raise NeedsPythonLoop
            else:
                self.following.append((new := loop.settle(number, leaf)).value)
                self.statuses = earlier(self.statuses, new.overflow or ok())
        if self._may_end_with_a_view():
            raise NeedsPythonLoop
        if more or loop.state != self.before or not self._counters_hold():
            return False
        self._close()
        return True

    def kept_rows(self) -> dict[int, Tracer]:
        """The state that is always the step's own row, as the last step leaves it."""
        last = dict(zip(self.rows, self.loop.last_rows, strict=False))
        held = {n: x for n in self.tracers if type(x := self.leaves[n]) is Held and x.reach}
        views = {n: x.value for n, x in held.items() if x.reach <= self.viewed.keys()}
        return {n: last[value] for n, value in views.items() if value in last}

    def sharing_after(self, before: Sharing) -> Sharing:
        """What the state shares after a step."""
        own = {n: x.storage.base for n, x in self.tracers.items()}
        shared = defaultdict(set, {row: set(x) for row, x in self.viewed.items()})
        for n, storage in before.older:
            shared[own[n]].add(storage)
        for m, n in before.pairs:
            shared[own[m]].add(own[n])
        leaves = {n: x for n in own if type(x := self.leaves[n]) is Held}
        reach = {n: x.reach.union(*(shared[y] for y in x.reach)) for n, x in leaves.items()}
        return Sharing.among(reach, reach)

    def _may_end_with_a_view(self) -> bool:
        """Whether a result may be an older array, as it is for buffers that change places."""
        owners = {x.storage: n for n, x in self.tracers.items()}
        views = (
            (n, x.view)
            for n, x in enumerate(self.leaves)
            if type(x) is Held and n in self.loop.state
        )
        sources = {n: owners.get(x.storage) for n, x in views if x is not None and not x.is_scalar}
        is_short = self.loop.test or self.steps <= len(sources)
        return bool(sources) and bool(
            is_short or all(n is None or n in sources for n in sources.values())
        )

    def _counters_hold(self) -> bool:
        counters, steps = self.loop.counters, zip(self.following, self.inputs, strict=True)
        may_overflow = {
            n
            for n, (new, old) in zip(self.loop.state, steps, strict=True)
            if n in counters and self.steps * ranges.growth(new, old, COUNTER) > COUNTER
        }
        counters -= may_overflow
        return not may_overflow

    def _is_in_place(self, number: int, leaf: object) -> bool:
        own, given = self.tracers[number], self.loop.given[number]
        if not (type(leaf) is Held and leaf.views(own) and type(given) is Tracer):
            return False
        is_updated = own.storage in self.outcome.writes and given.kind is Kind.ARRAY
        return is_updated or own.storage not in self.outcome.writes

    def _require_kept(self, number: int, leaf: object) -> None:
        given = self.loop.given[number]
        if not (leaf is None if given is None else type(leaf) is Held and leaf.views(given)):
            raise DTypeError(f"{self.loop.name(number)} must stay {given!r} from step to step")

    def _close(self) -> None:
        loop, writes = self.loop, self.outcome.writes
        pairs = zip(loop.written, self.memories, strict=True)
        following = [*self.following, *(writes.get(storage, old) for storage, old in pairs)]
        stacked = [Held.of(y).value for y in self.ys if y is not None]
        running, status = self.is_running.value, self.status
        if not is_ok(self.statuses):
            status = earlier(status, self.statuses)
            if loop.test or ((loop.steps or 0) > MOST_AFTER_FAILURE and not stacked):
                running = both(running, has_passed(status))
        read = {x for node in nodes_behind([running, *following, *stacked]) for x in node.operands}
        self.has_status = status is not self.status or status in read
        before, after = ([self.status], [status]) if self.has_status else ([], [])
        inputs = [self.running, *self.inputs, *self.memories, *before]
        outputs = [running, *following, *after, *stacked]
        self.carried, inputs = len(inputs), [self.number, *inputs, *self.rows]
        inside = dependents(inputs, outputs)
        self.graph, self.captured = branching.enclose(inputs, outputs, inside)

    def apply(self, initial: Sequence[Value]) -> Sequence[Value]:
        loop = self.loop
        if loop.steps == 0:
            stacked = self.graph.outputs[self.carried :]
            return [*initial, *(full((0, *y.shape), 0, y.dtype) for y in stacked)]
        op = Loop(self.graph, self.carried, len(self.rows), loop.steps)
        return op.apply(*initial, *loop.scanned, *self.captured)
