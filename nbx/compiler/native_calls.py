"""Decides, for a target, how each call of others' machine code is made."""

from collections.abc import Sequence
from dataclasses import replace

from nbx.ir.graph import Graph, Op, Value, make
from nbx.ops.control import Loop
from nbx.ops.host_calls import HostCall
from nbx.ops.native_calls import HEAD, NativeCall, NativeMap
from nbx.passes import effects
from nbx.targets.base import Cpu, Target


def resolved(graph: Graph, target: Target) -> Graph:
    """Those that the target cannot make go through Python on the host."""
    if not any(isinstance(op, NativeCall | NativeMap) for op in effects.all_ops(graph)):
        return graph

    def remake(op: Op, operands: list[Value]) -> Sequence[Value]:
        if isinstance(op, Loop):
            return replace(op, body=resolved(op.body, target)).apply(*operands)
        if not isinstance(op, NativeCall | NativeMap):
            return make(op, operands)
        if op.callee.for_cuda is None and isinstance(target.machine, Cpu):
            return make(op, operands)
        for_cuda = op.callee.for_cuda
        if isinstance(op, NativeMap) and for_cuda and (symbol := target.link(for_cuda)):
            return replace(op, symbol=symbol).apply(*operands)
        batch = operands[0].shape if isinstance(op, NativeMap) else op.batch_shape
        return HostCall(op.callee, batch).apply(operands[0], *operands[HEAD:])

    return Graph(graph.inputs, graph.inline(graph.inputs, remake))
