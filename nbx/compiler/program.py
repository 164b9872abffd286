"""A graph compiled for one target, and the moving of its data there and back."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from nbx.compiler import native_calls, probes
from nbx.compiler.planner import plan
from nbx.ir.graph import Graph, Type
from nbx.ir.loops import Kernel
from nbx.ir.plan import Plan
from nbx.ops.elementwise import Const
from nbx.targets import progress
from nbx.targets.base import Executable, Target
from nbx.targets.gpu.resident import Resident
from nbx.targets.gpu.target import GpuTarget

_COMPARED_BYTES = 4096

Numbers = tuple[tuple[object, ...], tuple[tuple[int, ...], ...], tuple[int, ...]]
"""A program's table of words, the shapes of its outputs, and the inputs that it uses."""

AnyMemory = np.ndarray | Resident
Fill = Callable[[tuple[np.ndarray, ...]], None]


def lift_constants(graph: Graph) -> tuple[Graph, list[np.ndarray]]:
    """The graph with its constant arrays as further inputs, and those arrays."""
    found = {
        node.results[0]: node.op.array
        for node in graph.nodes
        if isinstance(node.op, Const) and node.op.array.ndim
    }
    return Graph((*graph.inputs, *found), graph.outputs) if found else graph, list(found.values())


class Program:
    """Made from a graph with no constant arrays. Machine code is compiled on the first run.

    `writes` maps the number of an output to that of the input that it overwrites. If `guarded`, the
    first output says whether to go on: when it is false, only the second is worth reading.
    """

    def __init__(
        self, graph: Graph, target: Target, writes: Mapping[int, int], guarded: bool
    ) -> None:
        self.target, self._guarded = target, guarded
        self._gpu = target if isinstance(target, GpuTarget) else None
        graph = native_calls.resolved(graph, target)
        with progress.stage("scheduling"):
            self.plan = plan(graph, probes.machine(target), writes, 0 if guarded else None)
        used = {buffer for step in self.plan.steps for buffer in step.buffers}
        self._used = [n for n, buffer in enumerate(self.plan.inputs) if buffer in used]
        self._written = [self._used.index(n) for n in writes.values() if n in self._used]
        given = [self.plan.inputs[n] for n in self._used]
        self._sizes = [(n, x.nbytes) for n, x in zip(self._used, given, strict=True)]
        self._tables = tuple(self.plan.tables.values())
        self.plan = replace(self.plan, inputs=[*given, *self.plan.tables])
        self._types = [x.type for n, x in enumerate(graph.outputs) if n not in writes]

    @property
    def kernels(self) -> list[Kernel]:
        """One for each call, in order."""
        return [call.kernel for call in self.plan.calls]

    @cached_property
    def _run(self) -> Executable:
        return self._prepared(self.plan)

    def _prepared(self, plan: Plan) -> Executable:
        with progress.stage("compiling", len(plan.kernels)):
            return self.target.prepare(plan)

    @property
    def addresses(self) -> tuple[int, ...]:
        """Of its kernels' machine code, on the CPU."""
        return getattr(self._run, "addresses", ())

    def numbers(self, model: "Program | None" = None) -> Numbers | None:
        """On the CPU: all that sets it apart from a `model`, if that has the same machine code."""
        table = (model or self)._run
        own = table.numbers_for(self.plan) if model else table.numbers  # type: ignore[attr-defined]
        return own and (own, tuple(x.shape for x in self._types), tuple(self._used))

    def direct(self, numbers: Numbers | None = None) -> tuple[list[int], list[Type], Fill] | None:
        """If the caller may allocate the outputs: the inputs used, the outputs, and the runner.

        They are for another program, if its `numbers` are given.
        """
        own, shapes, _ = numbers or ((), [x.shape for x in self._types], ())
        if not (direct := getattr(self._run, "direct", None)):
            return None
        types = [Type(shape, x.dtype) for shape, x in zip(shapes, self._types, strict=True)]
        fill, count, tables = direct(own), len(self._used), self._tables

        def with_tables(arrays: tuple[np.ndarray, ...]) -> None:
            fill(arrays[:count] + tables + arrays[count:])

        return self._used, types, with_tables if tables else fill

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The inputs are C-contiguous, aligned and in native byte order."""
        target, arrays = self.target, [*(inputs[n] for n in self._used), *self._tables]
        memory: list[object] = []
        with target.activate():
            try:
                run = self._run
                memory.extend(map(target.upload, arrays))
                memory += run(memory)
                outputs = map(target.download, memory[len(arrays) :], self._types)
                found = list(itertools.islice(outputs, 2 * self._guarded))
                if found and not found[0]:
                    return found
                found += outputs
                for number in self._written:
                    target.download_into(memory[number], arrays[number])
                return found
            finally:
                for allocation in memory:
                    target.free(allocation)

    def on_device(
        self, inputs: Sequence[AnyMemory], fetched: int, constants: int
    ) -> list[AnyMemory]:
        """Inputs may be `Resident`s, and all but the first `fetched` outputs are.

        The last `constants` inputs never change.
        """
        target = self._gpu
        assert target
        memory: list[object] = []
        with target.activate():
            try:
                run = self._run
                for number, nbytes in self._sizes:
                    if type(x := inputs[number]) is Resident:
                        memory.append(target.memory_at(x.address, nbytes, x.owner))
                    else:
                        is_constant = len(inputs) - number <= constants
                        memory.append(self._sent(target, len(memory), x, is_constant))
                for table in self._tables:
                    memory.append(self._sent(target, len(memory), table, True))
                outputs = run(memory)
                found: list[AnyMemory]
                found = [*map(target.download, outputs, self._types[:fetched])] if fetched else []
                if self._guarded and not found[0]:
                    return found
                for place in self._written:
                    if type(array := inputs[self._used[place]]) is not Resident:
                        target.download_into(memory[place], array)
                for number in range(fetched, len(outputs)):
                    found.append(Resident.filling(target, outputs[number], self._types[number]))
                return found
            finally:
                memory.clear()  # A traceback would keep it.

    def _sent(self, target: GpuTarget, place: int, x: np.ndarray, is_constant: bool) -> object:
        """A constant, or a small input that is the same as last time, is not copied again."""
        if place in self._written or not (is_constant or x.nbytes <= _COMPARED_BYTES):
            return target.upload(x)
        kept, version = target.kept_for(self), id(x) if is_constant else x.tobytes()
        if place not in kept or kept[place][0] != version:
            kept.pop(place, None)  # First, so that the address stays the same for a graph.
            kept[place] = version, target.locate(target.upload(x)), x if is_constant else None
        address, owner = kept[place][1]
        return target.memory_at(address, x.nbytes, owner)
