"""Works through the live part of some axes a chunk at a time, so that time follows its length.

A slice is apt to be short, and to lie in a loop, so it is swept by a loop over small chunks. What a
mask picks is apt to be long, so it is taken as one chunk, of the smallest size that will hold it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nbx.ir.graph import Node, Value, dependents, nodes_behind
from nbx.ir.layout import Layout
from nbx.ops import indexed, strided, views
from nbx.ops.base import Fusible, Primitive
from nbx.ops.compress import WORD, Compress, Uninitialised
from nbx.ops.control import FLAG, STEP, Loop
from nbx.ops.elementwise import apply, cast, full, iota, scalar_constant
from nbx.ops.indexed import Gather, Update
from nbx.passes import branching
from nbx.tracing.slices.masks import LONG, Mask
from nbx.tracing.slices.windows import INT, Window, number, plus
from nbx.tracing.trace import both, current

_CHUNK, _WIDE_CHUNK, _MANY_ROWS = 8, 128, 256
# An axis with no more room than this is quicker done whole, under a mask.
_SHORT = 2 * _CHUNK
# The sizes of one long chunk, as shares of the capacity.
_SHARES = 64, 8, 1
# In simple instructions: the work that repays those branches, and that for each element which
# repays moving it out from among the others.
_WORTH_BRANCHES, _WORTH_MOVING = 1 << 20, 16


class Chunk(NamedTuple):
    """Some positions along a live axis. If there is a `length`, those from it on are not live.

    In one that `repeats`, those are the last live position again. With a `mask`, it has a place for
    each element of that, and those that are picked are the live positions, in order.

    What is read through a `guard` belongs to the branch that this is the true condition of.
    """

    offset: Value
    size: int
    length: Value | None = None
    mask: Mask | None = None
    repeats: bool = False
    guard: Value | None = None

    @staticmethod
    def of(window: Window, repeats: bool = False) -> Chunk:
        mask = window.mask if window.is_all_picked and not repeats else None
        return Chunk(number(0), window.capacity, window.length, mask, repeats)

    def guarded(self, x: Value) -> Value:
        return apply("where", self.guard, x, x) if self.guard else x

    @property
    def is_prefix(self) -> bool:
        return scalar_constant(self.offset) == 0 and not (self.mask or self.repeats)

    @property
    def positions(self) -> Value:
        if self.mask:
            return cast(self.mask.mapped(self.guarded).ranks, INT)
        found = plus(self.guarded(self.offset), iota((self.size,), 0, INT))
        if self.repeats and self.length:
            return apply("minimum", found, plus(self.length, number(-1)))
        return found

    @property
    def is_live(self) -> Value | None:
        if self.mask:
            return self.guarded(self.mask.value)
        every = self._replace(repeats=False).positions
        return self.length and apply("less", every, self.length, dtype=bool)


Chunks = Mapping[int, Chunk]
"""By axis."""

Step = Callable[[Chunks, Value], Value]


def whole(windows: Mapping[int, Window], repeats: bool = False) -> dict[int, Chunk]:
    return {axis: Chunk.of(x, repeats) for axis, x in windows.items()}


def masked(x: Value, chunks: Chunks, other: Value) -> Value:
    """`x` where it is live, and `other` elsewhere."""
    for axis, chunk in chunks.items():
        if is_live := chunk.is_live:
            x = apply("where", views.place(is_live, x.shape, [axis]), x, other)
    return x


def zeroed(x: Value, chunks: Chunks) -> Value:
    return masked(x, chunks, full((), 0, x.dtype))


class Block:
    """Where some chunks of some windows lie in an array.

    Along each axis that is a plain slice, one of the overlapping runs of its size, or else a
    `scattered` list of positions.
    """

    def __init__(self, x: Value, windows: Mapping[int, Window], chunks: Chunks) -> None:
        self.x, self.windows, self.chunks = x, windows, chunks
        strides = Layout.contiguous(x.shape).strides
        starts = {n: _start(x.shape[n], w, chunks[n]) for n, w in windows.items()}
        self.scattered = [axis for axis, start in starts.items() if start is None]
        sizes = tuple(chunks[axis].size for axis in self.scattered)
        picked, self.indices, offset = [], [], 0
        for axis, start in starts.items():
            window, chunk, reach = windows[axis], chunks[axis], 0
            if isinstance(start, int):
                offset += start * strides[axis]
                continue
            if start is None:
                index = _places(window, chunk)
                self.indices.append(views.place(index, sizes, [self.scattered.index(axis)]))
            else:
                reach = (chunk.size - 1) * window.step
                self.indices.append(views.broadcast(plus(start, number(min(reach, 0))), sizes))
            offset -= min(reach, 0) * strides[axis]
            picked.append((x.shape[axis] - abs(reach), strides[axis]))
        rest = [axis for axis in range(x.ndim) if axis not in self.scattered]
        kept = [
            (chunks[n].size, strides[n] * windows[n].step)
            if n in windows
            else (x.shape[n], strides[n])
            for n in rest
        ]
        shape, steps = zip(*picked, *kept, strict=True)
        self.layout, self.order = Layout(shape, steps, offset), [*self.scattered, *rest]

    def read(self) -> Value:
        return self._compressed() or self.gathered()

    def gathered(self) -> Value:
        """Even where it is not live, each element comes from the place that `write` puts it."""
        found = strided.read(self.layout, self.x)
        if self.indices:
            found = indexed.gather(found, self.indices)
        for axis in self.windows.keys() - self.scattered:
            found = self.chunks[axis].guarded(found)
        return views.transpose(found, [self.order.index(axis) for axis in range(self.x.ndim)])

    def _compressed(self) -> Value | None:
        """A vector needs no list of positions."""
        if self.x.ndim != 1 or not self.scattered or current().differentiation.order:
            return None
        window, chunk = self.windows[0], self.chunks[0]
        if not (window.mask and window.is_all_picked and chunk.is_prefix):
            return None
        packed = window.mask.mapped(chunk.guarded).packed
        fits = WORD <= chunk.size <= window.capacity
        return Compress(chunk.size)(self.x, *packed) if packed and fits else None

    def write(self, new: Value) -> Value:
        """An index that is not live may be any other. So those go first, and are written over."""
        new, indices = views.transpose(new, self.order), self.indices
        if not indices:
            return strided.write(self.layout, self.x, new)
        for axis in range(len(self.scattered)):
            new, indices = views.flip(new, axis), [views.flip(x, axis) for x in indices]
        op = Update(*strided.locate(self.layout, self.x.shape), distinct=not self.scattered)
        return indexed.update(self.x, op, new, indices)


def _start(size: int, window: Window, chunk: Chunk) -> int | Value | None:
    """Where a chunk starts along an axis, if it is evenly spaced and sure to lie within that."""
    if window.mask or chunk.mask or chunk.repeats:
        return 0 if window.is_all_picked and window.mask == chunk.mask else None
    start = plus(window.start, chunk.offset, window.step)
    if not chunk.length:
        return start
    if (first := scalar_constant(start)) is None or not chunk.size:
        return None
    ends = int(first), int(first) + (chunk.size - 1) * window.step
    return ends[0] if min(ends) >= 0 and max(ends) < size else None


def _places(window: Window, chunk: Chunk) -> Value:
    mask = window.mask and window.mask.mapped(chunk.guarded)
    if mask and window.is_all_picked and chunk.is_prefix and chunk.size <= window.capacity:
        return views.take_range(mask.positions(chunk.size), 0, range(chunk.size))
    return window._replace(mask=mask).places(chunk.positions)


def sweep(
    windows: Mapping[int, Window],
    step: Step,
    state: Value,
    is_writing: bool = False,
    repeats: bool = False,
) -> Value:
    """The state after a step for each chunk. With `repeats`, no chunk has anything but live values.

    The last axis has long chunks, and then single elements for what is left. The others have only
    those. Reverse mode would keep the state of each step, so it takes all in one.
    """
    is_short = all(x.capacity <= _SHORT for x in windows.values())
    if is_short or is_bulk(windows) or current().differentiation.order:
        return at_once(windows, step, state, repeats)
    (axis, window), *others = windows.items()

    def run(first: Value, size: int, count: Value, most: int, state: Value) -> Value:
        def visit(n: Value, _: Value, state: Value) -> Value:
            chunk = Chunk(plus(first, n, size), size)
            return sweep(
                dict(others), lambda xs, x: step({axis: chunk, **xs}, x), state, is_writing, repeats
            )

        return _repeated(count, most, visit, state, is_writing)

    if others:
        return run(number(0), 1, window.length, window.capacity, state)

    def runs(sizes: Sequence[int], state: Value) -> Iterator[Value]:
        done, most = number(0), window.capacity
        for size in sizes:
            left = plus(window.length, done, -1)
            count = left if size == 1 else apply("floor_divide", left, number(size))
            yield (state := run(done, size, count, most // size, state))
            done, most = plus(done, count, size), size

    first, last = runs([_CHUNK, 1], state)
    if window.capacity >= 2 * _WIDE_CHUNK and _reads_columns(first):
        *_, last = runs([_WIDE_CHUNK, _CHUNK, 1], state)
    return last


def _reads_columns(swept: Value) -> bool:
    """Whether each chunk takes a little from each of many rows, which is slow to fetch."""
    nodes = swept.op.body.nodes if isinstance(swept.op, Loop) else ()
    blocks = (node.results[0] for node in nodes if isinstance(node.op, Gather))
    return any(x.shape[-1:] == (_CHUNK,) and x.size >= _CHUNK * _MANY_ROWS for x in blocks)


def is_bulk(windows: Mapping[int, Window]) -> bool:
    return any(x.is_bulk for x in windows.values())


def at_once(
    windows: Mapping[int, Window], step: Step, state: Value, repeats: bool = False
) -> Value:
    """The state after one step, on chunks with all that is live. If none is, it may be left out."""
    chunks = whole(windows, repeats)
    if _is_worth_branches(windows, chunks, step, state):
        ((axis, window),) = windows.items()
        smaller = 0
        for size in (window.capacity // share for share in _SHARES):
            chunk = chunks[axis]
            chunk = chunk if size == chunk.size else chunk._replace(size=size, mask=None)
            fits = _is_between(window.length, smaller, size)
            state, smaller = _when(fits, {axis: chunk}, step, state), size
        return state
    if not (repeats and windows):
        return step(chunks, state)
    is_any = functools.reduce(
        both, (_is_between(x.length, 0, x.capacity) for x in windows.values())
    )
    if state.shape:
        return _when(is_any, chunks, step, state)
    return apply("where", is_any, step(chunks, state), state)


def _is_between(x: Value, low: int, high: int) -> Value:
    above = apply("less", number(low), x, dtype=bool)
    return both(above, apply("less_equal", x, number(high), dtype=bool))


def _is_worth_branches(
    windows: Mapping[int, Window], chunks: Chunks, step: Step, state: Value
) -> bool:
    trace = current()
    if len(windows) != 1 or trace.is_mapped or trace.differentiation.order:
        return False
    ((axis, chunk),) = chunks.items()
    if chunk.size < LONG:
        return False
    guard = Value(*FLAG)
    result = step({axis: chunk._replace(guard=guard)}, state)
    inside = dependents([guard], [result])
    work = sum(_work(node) for node in nodes_behind([result]) if node.results[0] in inside)
    return work >= max(_WORTH_BRANCHES, chunk.size * _WORTH_MOVING if chunk.mask else chunk.size)


def _work(node: Node) -> int:
    """A guess, at the part that a smaller chunk would save."""
    op, operands = node.op, node.operands
    assert isinstance(op, Primitive)
    is_guard = len(operands) == 3 and operands[1] is operands[2]
    if is_guard or isinstance(op, Compress):
        return 0
    if isinstance(op, Update):
        return operands[1].size * (_WORTH_MOVING if operands[2:] else 0)
    if isinstance(op, Fusible):
        return op.cost * node.results[0].size
    return op.positions(node) * (1 if op.runs_in_row else 4 * _WORTH_MOVING)


def _when(condition: Value, chunks: Chunks, step: Step, state: Value) -> Value:
    def visit(_: Value, running: Value, state: Value) -> Value:
        return step({axis: x._replace(guard=running) for axis, x in chunks.items()}, state)

    return _repeated(cast(condition, INT), 1, visit, state, is_writing=True)


def _repeated(
    count: Value,
    most: int,
    step: Callable[[Value, Value, Value], Value],
    state: Value,
    is_writing: bool,
) -> Value:
    """`step` takes its number, the loop's flag and the state."""
    inputs = n, running, _ = Value(*STEP), Value(*FLAG), Value(*state.type)
    more = both(running, apply("less", plus(n, number(1)), count, dtype=bool))
    outputs = [more if most > 1 else running, step(*inputs)]
    inside = dependents(inputs, outputs)
    body, captured = branching.enclose(inputs, outputs, inside)
    if not is_writing:
        body, captured = branching.enclose(inputs, outputs, inside | _rows(captured))
    is_any = apply("less", number(0), count, dtype=bool)
    return Loop(body, 2, steps=max(most, 1)).apply(is_any, state, *captured)[1]


def _rows(values: Sequence[Value]) -> set[Value]:
    """Rows at a traced index, which are better read where they lie than copied whole."""
    return {x for x in values if isinstance(x.op, Gather) and x.shape}


def built(
    windows: Mapping[int, Window], read: Callable[[Chunks], Value], is_one_chunk: bool = False
) -> Value:
    """An array that starts, along each live axis, with what `read` gives. The rest is arbitrary."""
    model, packed = read(whole(windows)), {axis: x.packed for axis, x in windows.items()}

    def step(chunks: Chunks, state: Value) -> Value:
        plain = {axis: x._replace(mask=None) for axis, x in chunks.items()}
        return Block(state, packed, plain).write(read(chunks))

    room = full(model.shape, 0, model.dtype)
    if not (is_one_chunk or is_bulk(windows)):
        return sweep(windows, step, room, is_writing=True)
    if model.node and model.size >= LONG:
        room = Uninitialised(model.type, model.node.serial)()
    return at_once(windows, step, room)
