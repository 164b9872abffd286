"""Block kernels: a `vmap` over the grid's axes that write apart, round a `scan` of the rest."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

import numpy as np

from nbx.errors import ArgumentError, DTypeError, TracerError
from nbx.internals.lazy import dataclass
from nbx.internals.typing import Args, Function, Keywords
from nbx.ir.graph import Shape, Value
from nbx.library.lax import control
from nbx.library.lax.tilings import INDEX, Tiling
from nbx.library.typing import Array, ArrayLike, Numeric
from nbx.ops import indexed, views
from nbx.ops.elementwise import full, iota
from nbx.tracing import convert, ranges, tracer
from nbx.tracing.flow import mapping
from nbx.tracing.python import effects, intercept
from nbx.tracing.trace import is_tracing
from nbx.tracing.tracer import Kind, Tracer

# For each axis of the grid of the kernel being traced, the program's position and the size.
_program: ContextVar[Sequence[tuple[Value, int]] | None] = ContextVar("nbx_program", default=None)


def program_id(axis: int) -> Tracer:
    """The position of this program along an axis of the grid. It acts as a Python int."""
    return tracer.of_kind(_grid_axis(axis)[0], Kind.WEAK)


def num_programs(axis: int) -> int:
    """The size of the grid along an axis."""
    return _grid_axis(axis)[1]


def _grid_axis(axis: int) -> tuple[Value, int]:
    if (axes := _program.get()) is None:
        raise ArgumentError("only a kernel that is run by nbx.kernel_call has a grid")
    return axes[convert.axis(axis, len(axes))]


def when(condition: ArrayLike, /) -> Callable[[Callable[[], object]], None]:
    """A decorator that calls a function at once, if `condition` holds."""

    def decorator(function: Callable[[], object]) -> None:
        def run() -> None:
            effects.confined(function)

        if is_tracing():
            control.cond(condition, run, lambda: None)
        elif condition:
            function()

    return decorator


def ds(start: Numeric, size: int | None = None, stride: int | None = None) -> slice:
    """The slice of `size` elements from `start`, which may be traced.

    `ds(n)` is the first `n` elements, and `ds(None)` is all of them.
    """
    if size is None:
        return slice(None, start, stride)
    step = 1 if stride is None else convert.integer(stride, "stride")
    if (size := convert.integer(size, "size")) < 0 or step < 1:
        raise ArgumentError(f"ds cannot take {size} elements with a stride of {step}")
    # In 64 bits, since the end could overflow a narrower integer.
    if isinstance(start, Tracer | np.integer):
        start = start.astype(INDEX, casting="same_kind")
    return slice(start, start + (size - 1) * step + 1, step) if size else slice(0)


class Ref:
    """An output block. What is read from it is a copy, which later writes leave as it is."""

    def __init__(self, array: Tracer) -> None:
        self._array = array
        self.shape, self.dtype = array.shape, array.dtype
        self.ndim, self.size = array.ndim, array.size

    def __repr__(self) -> str:
        return f"Ref({self._array.value.type})"

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Tracer]:
        return iter(self[...])

    def __getitem__(self, key: object) -> Array:
        part = self._array[key]
        is_array = type(part) is Tracer and not part.is_scalar
        return tracer.of_kind(part.value, Kind.LOADED) if is_array else part

    def __setitem__(self, key: object, value: ArrayLike) -> None:
        self._array[key] = value

    def __array_function__(self, func: Function, _: Args, args: Args, kwargs: Keywords) -> object:
        """For the likes of `np.zeros_like(out)`."""
        if not args or args[0] is not self:
            return NotImplemented
        return intercept.call(func, self[...], *args[1:], **kwargs)

    def __array__(self, *args: object, **keywords: object) -> np.ndarray:
        raise TracerError("an output block is not an array; read and write it as out[...]")


class _Feed(NamedTuple):
    """Something that each program gets, with a leading axis for each way in which it varies."""

    value: Value
    mapped: bool
    scanned: bool


@dataclass(frozen=True)
class _Grid:
    """The `parallel` axes make one batch of chains. The others make the steps of each chain."""

    shape: Shape
    parallel: Sequence[int]

    @property
    def serial(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.parallel]

    def count(self, axes: Sequence[int]) -> int:
        return math.prod(self.shape[axis] for axis in axes)

    def feed(self, table: Value, item: Shape = ()) -> _Feed:
        """`table` has an `item` for each program."""
        rank, groups = len(self.shape), (self.parallel, self.serial)
        varies = [any(table.shape[axis] > 1 for axis in axes) for axes in groups]
        kept = [axes for axes, is_kept in zip(groups, varies, strict=True) if is_kept]
        sizes = [n if any(a in axes for axes in kept) else 1 for a, n in enumerate(self.shape)]
        table = views.broadcast(table, (*sizes, *table.shape[rank:]))
        table = views.transpose(table, [*self.parallel, *self.serial, *range(rank, table.ndim)])
        return _Feed(views.reshape(table, (*map(self.count, kept), *item)), *varies)

    def position(self, axis: int) -> _Feed:
        shape = views.with_axis((1,) * len(self.shape), axis, self.shape[axis])
        return self.feed(iota(shape, axis, INDEX))

    def by_chain(self, table: np.ndarray) -> np.ndarray:
        """A table as a row for each chain, with one column if no step differs."""
        if any(table.shape[axis] > 1 for axis in self.serial):
            table = np.broadcast_to(table, self.shape)
        table = table.transpose([*self.parallel, *self.serial])
        return table.reshape(self.count(self.parallel), -1)


class _Input:
    """Evenly spaced blocks are fed to the programs. Any others they pick by number."""

    def __init__(self, x: Value, tiling: Tiling, grid: _Grid) -> None:
        if strided := tiling.strided(x):
            self.feed, self.blocks = grid.feed(strided, tiling.seen), None
        else:
            self.feed, self.blocks = grid.feed(convert.value(tiling.numbers)), tiling.cut(x)

    def block(self, fed: Value) -> Tracer:
        block = indexed.gather(self.blocks, [fed]) if self.blocks else fed
        return tracer.of_kind(block, Kind.LOADED)


class _Output:
    """A chain holds a slot for each block that it visits, and is fed the slot for each step.

    Where it visits none twice, it holds nothing, and its steps' blocks are stacked.
    """

    def __init__(self, dtype: np.dtype, tiling: Tiling, grid: _Grid) -> None:
        self.tiling, numbers = tiling, grid.by_chain(tiling.numbers)
        (chains, steps), total = numbers.shape, math.prod(tiling.counts)
        first = np.arange(chains)[:, None]
        ranks = first
        if steps > 1:
            ranks = np.unique(first * total + numbers, return_inverse=True)[1].reshape(-1, steps)
        slots = ranks - ranks.min(1, keepdims=True)
        self.is_stacked = steps > 1 and ranks.max() + 1 == ranks.size
        if self.is_stacked:
            slots = np.arange(steps)[None]
        self.slots = int(slots.max()) + 1
        self.owners = np.full(total, -1)
        self.owners[numbers] = first * self.slots + slots
        self.is_indexed = self.slots > 1 and not self.is_stacked
        self.initial = full(
            (self.slots, *tiling.seen) if self.is_indexed else tiling.seen, 0, dtype
        )
        fed = convert.value(slots) if self.is_indexed else full((), 0, INDEX)
        self.feed = _Feed(fed, self.is_indexed, self.is_indexed)

    def block(self, held: Tracer, slot: Value) -> Ref:
        number = tracer.result(ranges.promise(slot, 0, self.slots - 1)) if self.is_indexed else None
        return Ref(held if number is None else held[number, ...])

    def whole(self, blocks: Value) -> Tracer:
        blocks = views.reshape(blocks, (blocks.shape[0] * self.slots, *self.tiling.seen))
        return tracer.array(self.tiling.joined(blocks, self.owners))


class Call:
    """`kernel` takes a list of input blocks and a list of output blocks."""

    def __init__(
        self,
        kernel: Callable[[list[Tracer], list[Ref]], object],
        shape: Shape,
        inputs: Sequence[tuple[Value, Tiling]],
        outputs: Sequence[tuple[np.dtype, Tiling]],
    ) -> None:
        parallel = [a for a in range(len(shape)) if all(t.separates(a) for _, t in outputs)]
        self.kernel, self.grid = kernel, _Grid(shape, parallel)
        self.inputs = [_Input(*pair, self.grid) for pair in inputs]
        self.outputs = [_Output(*pair, self.grid) for pair in outputs]
        self.feeds = [x.feed for x in self.inputs] + [x.feed for x in self.outputs]
        self.feeds += map(self.grid.position, range(len(shape)))

    def results(self) -> list[Tracer]:
        given = [tracer.array(feed.value) for feed in self.feeds]
        axes = [0 if feed.mapped else None for feed in self.feeds]
        size = self.grid.count(self.grid.parallel)
        found = mapping.call(self._chain, given, {}, axes, axis_size=size)
        return [out.whole(x.value) for out, x in zip(self.outputs, found, strict=True)]

    def _chain(self, *given: Tracer) -> list[Tracer]:
        state = [None if out.is_stacked else tracer.array(out.initial) for out in self.outputs]
        step = partial(self._step, given)
        if not self.grid.serial:
            return step(state, [None] * len(given))[0]  # type: ignore[return-value]
        rows = [x if feed.scanned else None for x, feed in zip(given, self.feeds, strict=True)]
        state, stacks = control.scan(step, state, rows, self.grid.count(self.grid.serial))
        return [y if x is None else x for x, y in zip(state, stacks, strict=True)]

    def _step(
        self, given: Sequence[Tracer], state: Sequence[Tracer | None], rows: Sequence[Tracer | None]
    ) -> tuple[list[Tracer | None], ...]:
        fed = ((x if row is None else row).value for x, row in zip(given, rows, strict=True))
        pairs = zip(self.outputs, state, strict=True)
        held = [(out, tracer.array(out.initial if x is None else x.value)) for out, x in pairs]
        inputs = [x.block(next(fed)) for x in self.inputs]
        outputs = [out.block(x, next(fed)) for out, x in held]
        token = _program.set([(ranges.promise(next(fed), 0, n - 1), n) for n in self.grid.shape])
        try:
            returned = self.kernel(inputs, outputs)
        finally:
            _program.reset(token)
        if returned is not None:
            raise DTypeError(
                f"the kernel returns {returned!r}; write to its output block, as in out[...] = x"
            )
        kept = [None if out.is_stacked else x for out, x in held]
        return kept, [x if out.is_stacked else None for out, x in held]
