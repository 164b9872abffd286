"""A plan as launches whose arguments are packed once, and replayed as a graph where that pays."""

import functools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nbx.ir.expr import BOOL
from nbx.ir.graph import Type
from nbx.ir.loops import Buffer, Kernel
from nbx.ir.plan import Call, HostStep, Plan
from nbx.targets.arena import arrange
from nbx.targets.base import Handle, Launch
from nbx.targets.gpu.runtime.device import Device
from nbx.targets.gpu.runtime.driver import Setup
from nbx.targets.gpu.runtime.entry import Binary
from nbx.targets.gpu.runtime.memory import Span

# What the drivers align an allocation to, so that a warp's accesses take the fewest lines.
_ALIGNMENT = 256
# With fewer launches than this, a graph has too little to save.
_LAUNCHES_FOR_A_GRAPH = 4
_MOST_GRAPHS = 16

# Each word is one of a call's base addresses plus a constant. Inputs and outputs follow these two.
_ZERO, _ARENA = 0, 1

_address = operator.attrgetter("address")


class _Launch(NamedTuple):
    """Among the program's words, its own start at `words`, and `table` is any that it needs."""

    kernel: str
    setup: Setup
    words: int
    table: slice | None


class Executable:
    """Calls of it never overlap, since they are made within `with device`, but they may nest."""

    def __init__(
        self,
        device: Device,
        plan: Plan,
        compile_: Callable[[Kernel], tuple[Sequence[Launch], Binary]],
    ) -> None:
        self._device, self._plan = device, plan
        self._graphs: dict[tuple[int, ...], Handle] = {}
        self._output_bytes = [buffer.nbytes for buffer in plan.outputs]
        offsets, self._arena_bytes = arrange(plan, _ALIGNMENT)
        self._places = {buffer: (_ARENA, offset) for buffer, offset in offsets.items()}
        self._places |= {x: (n, 0) for n, x in enumerate([*plan.inputs, *plan.outputs], _ARENA + 1)}

        words: list[tuple[int, int]] = []
        compiled = {kernel: compile_(kernel) for kernel in plan.kernels}
        self._steps = [
            self._pack(step, *compiled[step.kernel], words) if isinstance(step, Call) else []
            for step in plan.steps
        ]
        self._sums = [(base, constant % 2**64) for base, constant in words]
        self._words = np.zeros(len(words), np.uint64)
        self._store = functools.partial(struct.pack_into, f"{len(words)}Q", self._words.data, 0)
        self._pointers = self._words.ctypes.data + 8 * np.arange(len(words), dtype=np.uint64)
        self._first_pointer = self._pointers.ctypes.data

        self._launches = [launch for step in self._steps for launch in step]
        self._names = dict.fromkeys(launch.kernel for launch in self._launches)
        self._jumps = len(plan.calls) < len(plan.steps)
        has_tables = any(launch.table for launch in self._launches)
        self._replays = len(self._launches) >= _LAUNCHES_FOR_A_GRAPH and not has_tables

    def _pack(
        self, call: Call, launches: Sequence[Launch], binary: Binary, words: list[tuple[int, int]]
    ) -> list[_Launch]:
        function = self._device.function(binary, call.kernel.name)
        given = [self._places[x] for x in call.buffers] + [(_ZERO, x) for x in call.arguments]
        table = None
        if binary.needs_table:
            table = slice(len(words), len(words) + len(given))
            words += given
            given = [(_ZERO, 0)]
        packed = []
        for launch in launches:
            setup = Setup(function, launch.grid, launch.block, binary.dynamic_bytes)
            packed.append(_Launch(launch.kernel, setup, len(words), table))
            words += [(_ZERO, launch.offset), *given]
        return packed

    def __call__(self, inputs: Sequence[Span]) -> list[Span]:
        device = self._device
        outputs = [*map(device.allocate, self._output_bytes)]
        arena = device.allocate(self._arena_bytes)
        bases = (0, arena.address, *map(_address, inputs), *map(_address, outputs))
        if self._jumps:
            self._follow(bases)
        elif self._replays and (graph := self._graph(bases)):
            device.driver.call("GraphLaunch", graph, device.stream, about=self._about)
            device.in_flight.update(self._names)
        else:
            self._bind(bases)
            self._enqueue(self._launches)
        return outputs

    @functools.cached_property
    def _about(self) -> str:
        return f" for kernels {', '.join(self._names)}"

    def _bind(self, bases: Sequence[int]) -> None:
        self._store(*[bases[base] + constant for base, constant in self._sums])

    def _follow(self, bases: Sequence[int]) -> None:
        self._bind(bases)
        for at in self._plan.follow(lambda flag: bool(self._read(bases, flag, Type((), BOOL)))):
            step = self._plan.steps[at]
            self._enqueue(self._steps[at])
            if isinstance(step, HostStep):
                read = functools.partial(self._read, bases)
                step.take(read, functools.partial(self._write, bases))
                self._bind(bases)  # The host may have run this very program.

    def _span(self, bases: Sequence[int], buffer: Buffer) -> Span:
        base, offset = self._places[buffer]
        return Span(bases[base] + offset, buffer.nbytes, None)

    def _read(self, bases: Sequence[int], buffer: Buffer, type_: Type) -> np.ndarray:
        return self._device.download(self._span(bases, buffer), type_)

    def _write(self, bases: Sequence[int], buffer: Buffer, array: np.ndarray) -> None:
        self._device.fill(self._span(bases, buffer), array)

    def _enqueue(self, launches: Sequence[_Launch]) -> None:
        """The driver copies a launch's words before it returns."""
        device, extra = self._device, 0
        for kernel, (function, grid, block, shared), words, table in launches:
            if table:
                span = device.upload(self._words[table])
                self._words[words + 1] = span.address
            pointers = self._first_pointer + 8 * words
            status, _ = device.driver.attempt(
                "LaunchKernel", function, *grid, *block, shared, device.stream, pointers, extra
            )
            if status:
                raise device.driver.error("LaunchKernel", status, f" for kernel {kernel}")
            device.in_flight[kernel] = None

    def _graph(self, bases: tuple[int, ...]) -> Handle:
        """A graph fixes its addresses, so one is built only for addresses that come again.

        In a loop they soon do, since the pool hands out the blocks that it was last given.
        """
        seen, graph = bases in self._graphs, self._graphs.pop(bases, None)
        if seen and graph is None:
            self._bind(bases)
            nodes = ((x.setup, self._first_pointer + 8 * x.words) for x in self._launches)
            graph = self._device.graph(nodes)
        self._graphs[bases] = graph
        if len(self._graphs) > _MOST_GRAPHS:
            self._discard(self._graphs.pop(next(iter(self._graphs))))
        return graph

    def _discard(self, graph: Handle) -> None:
        if graph is not None:
            driver = self._device.driver  # At exit, a finalizer may find no modules to use.
            self._device.defer(lambda: driver.call("GraphExecDestroy", graph))

    def __del__(self) -> None:
        for graph in self._graphs.values():
            self._discard(graph)
