"""Works through the live part of some axes a chunk at a time, so that time follows its length."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from nbx.ir.graph import Value, dependents
from nbx.ir.layout import Layout
from nbx.ops import indexed, strided, views
from nbx.ops.control import STEP, Loop
from nbx.ops.elementwise import apply, full, iota
from nbx.ops.indexed import Gather, Update
from nbx.passes import branching
from nbx.tracing.slices.windows import INT, Window, number, plus
from nbx.tracing.trace import both, current

_CHUNK = 8
# An axis with no more room than this is quicker done whole, under a mask.
_SHORT = 2 * _CHUNK


class Chunk(NamedTuple):
    """Some positions along a live axis. If there is a `length`, those from it on are not live."""

    offset: Value
    size: int
    length: Value | None = None

    @property
    def positions(self) -> Value:
        return plus(self.offset, iota((self.size,), 0, INT))


Chunks = Mapping[int, Chunk]
"""By axis."""


def whole(windows: Mapping[int, Window]) -> dict[int, Chunk]:
    return {axis: Chunk(number(0), x.capacity, x.length) for axis, x in windows.items()}


def masked(x: Value, chunks: Chunks, other: Value) -> Value:
    """`x` where it is live, and `other` elsewhere."""
    for axis, chunk in chunks.items():
        if chunk.length:
            is_live = apply("less", chunk.positions, chunk.length, dtype=bool)
            x = apply("where", views.place(is_live, x.shape, [axis]), x, other)
    return x


class Block:
    """Where some chunks of some windows lie in an array.

    A chunk that is all live is one of the overlapping runs of its size, and so is read in order.
    """

    def __init__(self, x: Value, windows: Mapping[int, Window], chunks: Chunks) -> None:
        self.x, strides = x, Layout.contiguous(x.shape).strides
        self.ragged = [axis for axis in windows if chunks[axis].length]
        sizes = tuple(chunks[axis].size for axis in self.ragged)
        picked, self.indices, offset = [], [], 0
        for axis, window in windows.items():
            chunk, reach = chunks[axis], 0
            if chunk.length:
                index = plus(window.start, chunk.positions, window.step)
                self.indices.append(views.place(index, sizes, [self.ragged.index(axis)]))
            else:
                reach = (chunk.size - 1) * window.step
                index = plus(plus(window.start, chunk.offset, window.step), number(min(reach, 0)))
                self.indices.append(views.broadcast(index, sizes))
            offset -= min(reach, 0) * strides[axis]
            picked.append((x.shape[axis] - abs(reach), strides[axis]))
        rest = [axis for axis in range(x.ndim) if axis not in self.ragged]
        kept = [
            (chunks[n].size, strides[n] * windows[n].step)
            if n in windows
            else (x.shape[n], strides[n])
            for n in rest
        ]
        shape, steps = zip(*picked, *kept, strict=True)
        self.layout, self.order = Layout(shape, steps, offset), [*self.ragged, *rest]

    def read(self) -> Value:
        found = indexed.gather(strided.read(self.layout, self.x), self.indices)
        return views.transpose(found, [self.order.index(axis) for axis in range(self.x.ndim)])

    def write(self, new: Value) -> Value:
        """An index past the end counts as the last. So those go first, and are written over."""
        new, indices = views.transpose(new, self.order), self.indices
        for axis in range(len(self.ragged)):
            new, indices = views.flip(new, axis), [views.flip(x, axis) for x in indices]
        op = Update(*strided.locate(self.layout, self.x.shape), distinct=not self.ragged)
        return indexed.update(self.x, op, new, indices)


def sweep(
    windows: Mapping[int, Window],
    step: Callable[[Chunks, Value], Value],
    state: Value,
    is_writing: bool = False,
) -> Value:
    """The state after a step for each chunk.

    The last axis has long chunks, and then single elements for what is left. The others have only
    those. Reverse mode would keep the state of each step, so it takes all in one.
    """
    if current().differentiation.order or all(x.capacity <= _SHORT for x in windows.values()):
        return step(whole(windows), state)
    (axis, window), *others = windows.items()

    def run(first: Value, size: int, count: Value, most: int, state: Value) -> Value:
        def visit(n: Value, state: Value) -> Value:
            chunk = Chunk(plus(first, n, size), size)
            return sweep(
                dict(others), lambda xs, x: step({axis: chunk, **xs}, x), state, is_writing
            )

        return _repeated(count, most, visit, state, is_writing)

    if others:
        return run(number(0), 1, window.length, window.capacity, state)
    count = apply("floor_divide", window.length, number(_CHUNK))
    state = run(number(0), _CHUNK, count, window.capacity // _CHUNK, state)
    done = plus(number(0), count, _CHUNK)
    return run(done, 1, plus(window.length, done, -1), _CHUNK, state)


def _repeated(
    count: Value, most: int, step: Callable[[Value, Value], Value], state: Value, is_writing: bool
) -> Value:
    inputs = n, running, old = (
        Value(*STEP),
        Value((), full((), True, bool).dtype),
        Value(*state.type),
    )
    outputs = [both(running, apply("less", plus(n, number(1)), count, dtype=bool)), step(n, old)]
    inside = dependents(inputs, outputs)
    body, captured = branching.enclose(inputs, outputs, inside)
    if not is_writing:
        body, captured = branching.enclose(inputs, outputs, inside | _rows(captured))
    is_any = apply("less", number(0), count, dtype=bool)
    return Loop(body, 2, steps=max(most, 1)).apply(is_any, state, *captured)[1]


def _rows(values: Sequence[Value]) -> set[Value]:
    """Rows at a traced index, which are better read where they lie than copied whole."""
    return {x for x in values if isinstance(x.op, Gather) and x.shape}
