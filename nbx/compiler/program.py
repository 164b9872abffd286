"""A graph as a list of kernels for one target, and the loop that runs them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nbx.compiler.fusion import fuse
from nbx.compiler.lower import lower
from nbx.ir.graph import Graph, Value
from nbx.ir.loops import Buffer, Kernel
from nbx.kernels.memory import Array
from nbx.ops.elementwise import Const
from nbx.targets.base import Memory, Runner, Target


def lift_constants(graph: Graph) -> tuple[Graph, list[np.ndarray]]:
    """The graph with its constant arrays as further inputs, and those arrays."""
    found = {
        node.results[0]: node.op.array
        for node in graph.nodes
        if isinstance(node.op, Const) and node.op.array.ndim
    }
    return Graph((*graph.inputs, *found), graph.outputs), list(found.values())


class _Arrays(dict[Value, Array]):
    def __missing__(self, value: Value) -> Array:
        return self.setdefault(value, Array.new(value.shape, value.dtype))


class Program:
    """Made from a graph with no constant arrays. Machine code is compiled on the first run."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.target = target
        groups, results = fuse(graph)
        arrays = _Arrays()
        self.kernels: list[Kernel] = [
            kernel for group in groups for kernel in lower(target.machine, group, arrays)
        ]
        last_use = {b: step for step, k in enumerate(self.kernels) for b in k.parameters}
        inputs = enumerate(arrays[value].buffer for value in graph.inputs)
        self._inputs = [(number, buffer) for number, buffer in inputs if buffer in last_use]
        self._outputs = [(arrays[value].buffer, value.type) for value in results]
        for buffer, _ in self._outputs:
            last_use.pop(buffer, None)
        self._finished: list[list[Buffer]] = [[] for _ in self.kernels]
        for buffer, step in last_use.items():
            self._finished[step].append(buffer)

    @cached_property
    def _runners(self) -> list[Runner]:
        return [self.target.load(kernel) for kernel in self.kernels]

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The inputs are C-contiguous, aligned and in native byte order."""
        target = self.target
        memory: dict[Buffer, Memory] = {}
        with target.activate():
            try:
                runners = self._runners
                for number, buffer in self._inputs:
                    memory[buffer] = target.upload(inputs[number])
                for kernel, run, finished in zip(
                    self.kernels, runners, self._finished, strict=True
                ):
                    for buffer in kernel.parameters:
                        if buffer not in memory:
                            memory[buffer] = target.allocate(buffer)
                    run([memory[buffer] for buffer in kernel.parameters])
                    for buffer in finished:
                        target.free(memory.pop(buffer))
                return [
                    target.download(memory[buffer], type_) if buffer.size else np.empty(*type_)
                    for buffer, type_ in self._outputs
                ]
            finally:
                for allocation in memory.values():
                    target.free(allocation)
