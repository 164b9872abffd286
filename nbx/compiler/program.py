"""A graph as a list of kernels for one target, and the loop that runs them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from nbx.compiler.fusion import fuse
from nbx.compiler.lower import lower
from nbx.ir.graph import Graph, Value
from nbx.ir.loops import Kernel
from nbx.ir.plan import Call, Plan
from nbx.kernels.memory import Array
from nbx.ops.elementwise import Const
from nbx.targets.base import Executable, Memory, Target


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
        self._types = [value.type for value in results]
        self.plan = Plan(
            [Call(kernel, tuple(kernel.parameters)) for kernel in self.kernels],
            [arrays[value].buffer for value in graph.inputs],
            [arrays[value].buffer for value in results],
        )

    @cached_property
    def _run(self) -> Executable:
        return self.target.prepare(self.plan)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The inputs are C-contiguous, aligned and in native byte order."""
        target = self.target
        memory: list[Memory] = []
        with target.activate():
            try:
                run = self._run
                memory.extend(map(target.upload, inputs))
                memory += run(memory)
                return list(map(target.download, memory[len(inputs) :], self._types))
            finally:
                for allocation in memory:
                    target.free(allocation)
