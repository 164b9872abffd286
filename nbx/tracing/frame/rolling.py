"""Compiles the steps that a loop has left as one `Loop`.

The body is traced on stand-ins for its state, again and again, until it shows nothing new.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Past, Value, dependents, nodes_behind
from nbx.ops.control import MOST_AFTER_FAILURE, MOST_STEPS, STEP, Loop
from nbx.ops.elementwise import apply, full, scalar_constant
from nbx.ops.indexed import Update
from nbx.passes import branching
from nbx.tracing import convert, freezing, ranges
from nbx.tracing.frame import heap
from nbx.tracing.frame.frame import Frame, Path, Reached, Stack
from nbx.tracing.frame.growing import Appended, Appender
from nbx.tracing.frame.joining import Sharing, Template
from nbx.tracing.frame.outline import Label
from nbx.tracing.frame.patterns import Scalar
from nbx.tracing.frame.regions import Contents, Region, Side, declined
from nbx.tracing.frame.sequences import Cursor
from nbx.tracing.frame.unifying import Reader
from nbx.tracing.freezing import Decline, Speculation
from nbx.tracing.ranges import COUNTER
from nbx.tracing.trace import both, current, earlier, has_passed, is_ok, ok
from nbx.tracing.tracer import Tracer
from nbx.tracing.views.storage import Memory, Storage

# A bound past this says nothing of how long a loop takes.
_LOOSEST_BOUND = 1 << 24
_LONGEST_ROTATION = 4
_LARGE = 1 << 12
# A Python int that the steps cannot take much further than this needs no check for overflow.
_SLACK = COUNTER // 8

Step = Callable[[object], None]
"""Runs the frame's only path from the header to the latch, with what its iterator gave."""


@dataclass(frozen=True)
class _Guess:
    """What the steps so far have shown of the loop."""

    template: Template
    sharing: Sharing = field(default_factory=Sharing)
    written: tuple[Storage, ...] = ()
    stale: frozenset[Storage] = frozenset()
    # The ids of the lists that grow.
    growing: tuple[int, ...] = ()
    # The parts of the state that are Python ints, and may grow fast enough to overflow.
    may_overflow: frozenset[int] = frozenset()
    # How many of Python's steps make one of the loop's.
    stride: int = 1


class Rolling:
    """The frame has a path at `latch`. Its others have left the loop.

    `older` has the objects from before the loop's first step, if it has taken any.
    """

    may_peel = False
    """Whether Python should take a step that changes an array's order or class."""

    def __init__(
        self,
        frame: Frame,
        latch: Label,
        cursor: Cursor | None,
        step: Step,
        older: heap.Heap | None,
        is_open_ended: bool,
    ) -> None:
        self.frame, self.latch, self.cursor, self.step = frame, latch, cursor, step
        self.start = cursor.known_position if cursor else 0
        length = cursor.sequence.length if cursor else None
        self.count = length - self.start if isinstance(length, int) else None
        self.length = length if isinstance(length, Value) else None
        self.site, self.older = frame.site(latch, is_loop=True), older
        self.is_open_ended, self.is_entered = is_open_ended, len(frame.paths) == 1
        kept = [older.objects[key] for key in older.contents] if older else ()
        steps = None if is_open_ended or self.length else self.count or MOST_STEPS
        self.region = Region(frame, self.site, steps, kept)
        self.reader = Reader(self.site, self.region.heap.__contains__, self._is_private)

    def _is_private(self, x: object) -> bool:
        is_new = self.older is not None and x not in self.older
        return is_new and self.region.heap.references[id(x)] == 1

    def settled(self) -> Body:
        Speculation.current().is_folded = True
        guess = _Guess(Template.of(self.region, self.reader, [self.region.entry]))
        while (following := (body := Body(self, guess)).learnt()) != guess:
            guess = following
        body.close()
        return body


class Body:
    """One trace of a step. Its values are the template's parts, and then the arrays written."""

    def __init__(self, loop: Rolling, guess: _Guess) -> None:
        self.loop, self.guess, self.template = loop, guess, guess.template
        self.steps, self.past = self._most_steps(), Past()
        self.number = ranges.promise(Value(*STEP), 0, (self.steps or MOST_STEPS) - 1)
        self.running, self.status = Value((), np.dtype(bool)), Value(*ok().type)
        self.initial = [*self.template.parts(loop.region.entry), *(x.value for x in guess.written)]
        self.inputs = [Value(*x.type) for x in self.initial]
        self.counters = [n for n in self._python_ints() if n not in guess.may_overflow]
        self.counters = [n for n in self.counters if ranges.magnitude(self.initial[n]) <= COUNTER]
        for n in self.counters:
            most = ranges.magnitude(self.initial[n]) + 2 * _SLACK
            ranges.promise(self.inputs[n], -most, most)
        self._fold(self.number, [])
        for inside, first in zip(self.inputs, self.initial, strict=True):
            self._fold(inside, [first])
        self.appenders = {key: Appender() for key in guess.growing}
        guard = both(self.running, has_passed(self.status))
        self.side: Side = loop.region.run(guard, self._trace)
        if self.side.error:
            raise declined(self.side.error)

    def _most_steps(self) -> int | None:
        loop = self.loop
        if loop.count is not None:
            return loop.count // self.guess.stride
        most = ranges.bounds(loop.length)[1] - loop.start if loop.length else MOST_STEPS
        return most if most <= _LOOSEST_BOUND else None

    def _python_ints(self) -> Iterator[int]:
        leaves = (leaf for leaf in self.template.kinds for _ in leaf.types)
        for n, (leaf, (_, dtype)) in enumerate(zip(leaves, self.template.types, strict=True)):
            if type(leaf) is Scalar and leaf.numpy is None and dtype == np.int64:
                yield n

    def _fold(self, x: Value, sources: Sequence[Value]) -> None:
        """Notes that `x` would be known with the loop unrolled, if the sources are."""
        if not (loop := self.loop).is_open_ended:
            given = [*sources, loop.length] if loop.length else sources
            freezing.fold(x, loop.site, given, self.steps or MOST_STEPS)

    def _trace(self) -> None:
        loop, frame, values = self.loop, self.loop.frame, iter(self.inputs)
        self.stand_ins = self.template.stand_ins(values)
        self.guess.sharing.link(self.stand_ins, loop.site)
        loop.region.load(state := self.template.build(self.stand_ins))
        for storage in self.guess.written:
            storage.set(next(values))
        Memory.current().stale.update(dict.fromkeys(self.guess.stale, loop.site))
        frame.keep({loop.latch: Path(state[Stack(loop.latch)])})
        lists = [(loop.region.heap.objects[key], x) for key, x in self.appenders.items()]
        for real, appender in lists:
            self._substitute(real, appender)
        for offset in range(self.guess.stride):
            if list(frame.paths) == [loop.latch]:
                loop.step(self._item(offset))
            else:
                raise Decline("it may stop between two turns of its buffers")
        for real, appender in lists:
            self._substitute(appender, real)
        self.is_written = any(self._is_written(x) for x in self.stand_ins)

    def _is_written(self, stand_in: Tracer) -> bool:
        return not stand_in.is_scalar and stand_in.storage.is_written

    def _item(self, offset: int) -> tuple[bool, object] | None:
        if not (cursor := self.loop.cursor):
            return None
        number, stride = self.number, self.guess.stride
        number = number if stride == 1 else apply("multiply", number, full((), stride, np.int64))
        if first := self.loop.start + offset:
            number = apply("add", number, full((), first, np.int64))
        return True, cursor.sequence.item(number)

    def _substitute(self, old: object, new: object) -> None:
        """Wherever the frame or an object holds it."""

        def swapped(items: Sequence[object]) -> tuple[object, ...]:
            return tuple(new if x is old else x for x in items)

        region = self.loop.region
        state = region.frame.save()
        region.frame.load(
            {k: swapped(x) if type(k) is Stack else swapped([x])[0] for k, x in state.items()}
        )
        for owner in map(region.heap.objects.get, region.heap.contents):
            if any(x is old for x in heap.read(owner)):
                heap.write(owner, swapped(heap.read(owner)))

    # What the step showed

    def learnt(self) -> _Guess:
        loop, guess, side = self.loop, self.guess, self.side
        if grown := [k.owner for k in side.state if type(k) is Contents and self._has_grown(k)]:
            return replace(guess, growing=(*guess.growing, *grown))
        if self._rotates():
            return replace(guess, stride=guess.stride + 1)
        entry = loop.region.entry
        template = self.template.widened(loop.reader, entry, side.state)
        written = tuple(dict.fromkeys((*guess.written, *side.writes)))
        stale = frozenset(x for x in side.stale if x.trace.is_open and x not in loop.region.stale)
        self._require_stable_types(template)
        if loop.may_peel and template.blurred > self.template.blurred:
            raise Decline("an array changes its order or class", loop.site.location, may_pass=True)
        self.sharing = Sharing.of(template.leaves(side.state))
        sharing = Sharing.of(template.leaves(entry)) | self.sharing
        if template != self.template:
            # What was written may have been an array that is now part of the state.
            written = written if template.arrays == self.template.arrays else ()
            return _Guess(template, sharing, written, growing=guess.growing, stride=guess.stride)
        found = replace(guess, sharing=guess.sharing | sharing, written=written)
        if (found := replace(found, stale=guess.stale | stale)) != guess:
            return found
        with side.resumed():
            self.following = [*template.parts(side.state), *(x.value for x in written)]
        if guess.stride == 1 and self._alternates():
            return replace(guess, stride=2)
        may_overflow = (n for n in self.counters if self._growth(n, _SLACK) > _SLACK)
        return replace(guess, may_overflow=guess.may_overflow.union(may_overflow))

    def _growth(self, n: int, floor: int) -> int:
        """The most by which all the steps take a counter's magnitude past its first, or `floor`."""
        return (self.steps or MOST_STEPS) * ranges.growth(self.following[n], self.inputs[n], floor)

    def _has_grown(self, key: Contents) -> bool:
        found = self.loop.region.heap
        if type(found.objects[key.owner]) is not list:
            return False
        old, new = found.contents[key.owner], self.side.state[key]
        if len(new) <= len(old) or not heap.is_same(new[: len(old)], old):
            return False
        if key.owner in found.embedded or key.owner in self.guess.growing:
            raise Decline(f"it appends to {self.loop.region.name(key)} by way of another object")
        if not (self.is_sure and self.has_fixed_trips):
            raise Decline(
                f"how often it appends to {self.loop.region.name(key)} depends on the data; "
                "write into an array that is large enough, and count the items"
            )
        return True

    @property
    def has_fixed_trips(self) -> bool:
        """Whether only the end of its items ends the loop."""
        return self.side.state.get(Reached(self.loop.latch)) is True

    @property
    def is_sure(self) -> bool:
        """Whether its number of steps is known, but for leaving early."""
        return self.loop.is_entered and self.loop.count is not None

    def _rotates(self) -> bool:
        """Whether buffers change places, so that a few steps on they are back where they were."""
        loop, stride = self.loop, self.guess.stride
        if not (
            self.is_sure
            and self.has_fixed_trips
            and stride < min(_LONGEST_ROTATION, loop.count or 0)
        ):
            return False
        moves = {}
        for key, state in self.side.state.items():
            is_held = type(key) is Contents
            olds = loop.region.heap.contents[key.owner] if is_held else [loop.region.entry.get(key)]  # type: ignore[attr-defined]
            for old, new in zip(olds, state if is_held else [state], strict=False):
                if type(old) is Tracer and type(new) is Tracer and old is not new and old.shape:
                    moves[id(old)] = id(new)
        return any(_comes_back(x, moves) for x in moves)

    def _alternates(self) -> bool:
        """Whether it is a stencil. One step would copy its result back, and a second saves that."""
        if not (self.is_sure and self.has_fixed_trips and self.steps and self.steps > 2):
            return False
        nodes = nodes_behind(self.following, self.past)
        updates = (x.operands for x in nodes if type(x.op) is Update and len(x.operands) == 2)
        is_flat = not any(isinstance(node.op, Loop) for node in nodes)
        return is_flat and any(2 * new.size > old.size >= _LARGE for old, new in updates)

    def _require_stable_types(self, template: Template) -> None:
        """It is quicker, and more exact, to let Python take a step that changes a scalar's type."""
        if not self.is_sure or self.loop.older:
            return
        before, after = map(template.leaves, (self.loop.region.entry, self.side.state))
        for (leaf, old), (_, new) in zip(before, after, strict=True):
            is_changed = type(leaf) is Scalar and convert.is_weak(old) and not convert.mixed(new)
            if is_changed and convert.result_type(old) != leaf.types[0].dtype:
                raise Decline("a scalar changes its type", may_pass=True)

    # The loop

    def close(self) -> None:
        loop, side = self.loop, self.side
        self.appended = [Appended(x.items, loop.reader) for x in self.appenders.values()]
        with side.resumed():
            stacked = [value for appended in self.appended for value in appended.values()]
            goes_on = convert.value(side.state.get(Reached(loop.latch), False))
        self._require_kept(self.appended)
        self.goes_on, status = goes_on, self.status
        running = self.running if self.has_fixed_trips else goes_on
        if loop.length:
            taken = apply("add", self.number, full((), loop.start + 1, np.int64))
            running = both(goes_on, apply("less", taken, loop.length, dtype=bool))
        if not is_ok(side.status):
            status = earlier(status, side.status)
            if not self.steps or (self.steps > MOST_AFTER_FAILURE and not stacked):
                running = both(running, has_passed(status))
        if not self.steps and running is self.running and status is self.status:
            raise Decline("nothing in it ends the loop")
        self.carried = [n for n, x in enumerate(self.inputs) if self.following[n] is not x]
        outputs = [running, *(self.following[n] for n in self.carried)]
        read = {x for node in nodes_behind([*outputs, *stacked]) for x in node.operands}
        self.has_status = status is not self.status or self.status in read
        inputs = [self.running, *(self.inputs[n] for n in self.carried)]
        if self.has_status:
            inputs, outputs = [*inputs, self.status], [*outputs, status]
        self.fixed = [n for n, x in enumerate(self.inputs) if self.following[n] is x]
        given = [self.number, *inputs, *(self.inputs[n] for n in self.fixed)]
        outputs += stacked
        graph, self.captured = branching.enclose(given, outputs, dependents(given, outputs))
        self.op = Loop(graph, len(inputs), steps=self.steps)
        for inside, first, then in zip(self.inputs, self.initial, self.following, strict=True):
            self._fold(inside, [first, then])

    def _require_kept(self, lists: Sequence[Appended]) -> None:
        """An array that has been appended is a copy, so no later step may write to the original."""
        leaves = [*self.template.leaves(self.side.state), *(x for y in lists for x in y.leaves)]
        self.sharing, first = Sharing.of(leaves), len(self.stand_ins)
        own = {x.storage for x in self.stand_ins}
        is_state = any(m < first <= n for m, n in self.sharing.pairs)
        is_state |= any(
            type(x) is Tracer and x.shape and x.storage.roots & own for _, x in leaves[first:]
        )
        is_older = any(n >= first and x in self.guess.written for n, x in self.sharing.older)
        if is_older or (is_state and self.is_written):
            raise Decline("it writes to an array that it has appended to a list; append a copy")

    @property
    def operands(self) -> list[Value]:
        loop = self.loop
        running = convert.value(loop.region.entry[Reached(loop.latch)])
        if loop.length:
            is_left = apply("less", full((), loop.start, np.int64), loop.length, dtype=bool)
            running = both(running, is_left)
        if not self.steps:
            running = both(running, current().allowed)
        state = [self.initial[n] for n in self.carried]
        fixed = [self.initial[n] for n in self.fixed]
        return [running, *state, *([ok()] if self.has_status else ()), *fixed, *self.captured]

    def commit(self) -> None:
        loop, guess = self.loop, self.guess
        Speculation.current().has_open_loop |= loop.is_open_ended
        _, *results = self.op.apply(*self.operands)
        found, final = iter(results), list(self.initial)
        is_run = loop.is_entered and not loop.length
        for n in self.carried:
            final[n] = self._result(n, next(found), is_run)
        status = next(found) if self.has_status else ok()
        values = iter(final)
        stand_ins = self.template.stand_ins(values)
        for storage in guess.written:
            storage.set(next(values))
        Memory.current().stale.update(dict.fromkeys(guess.stale, loop.site))
        stacks = [appended.stacks(found) for appended in self.appended]
        for stack in (x for each in stacks for x in each):
            self._fold(stack.value, [*self.initial, *self.captured])
        sharing = self.sharing if is_run else self.sharing | guess.sharing
        sharing.link([*stand_ins, *(x for each in stacks for x in each)], loop.site)
        loop.region.load(self.template.build(stand_ins))
        for key, appended, rows in zip(guess.growing, self.appended, stacks, strict=True):
            loop.region.heap.objects[key].extend(appended.items(rows, self.steps or 0))
        current().absorb(status)

    def _result(self, n: int, result: Value, is_run: bool) -> Value:
        first, last = self.initial[n], self.following[n]
        if is_run and (known := scalar_constant(last)) is not None:
            return full(last.shape, known, last.dtype)
        if n in self.counters:
            ranges.promise_near(result, first, min(self._growth(n, 0), 2 * _SLACK))
        else:
            ranges.promise_either(result, (first, last))
        self._fold(result, [first, last] if self.steps else [first, last, self.goes_on])
        return result


def _comes_back(start: int, moves: dict[int, int]) -> bool:
    places = itertools.accumulate(moves, lambda x, _: moves.get(x, 0), initial=start)
    return start in itertools.islice(places, 1, None)
