"""Kernels that call others' machine code, which takes a table of pointers to its data."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Shape
from nbx.ir.index import Index, Point, lanes, ravel, unravel
from nbx.ir.loops import CALL, CALL_DEVICE, Buffer, Kernel
from nbx.ir.rounding import ceil_div
from nbx.ir.scalar.elements import Element, part_dtypes, parts
from nbx.kernels.common.lane_team import Team
from nbx.kernels.common.lowering import Worker, lower
from nbx.kernels.common.sources import Array, Sink, Source
from nbx.kernels.common.sweep import TASK_WORK, pointwise
from nbx.kernels.gpu.block_team import GpuTeam
from nbx.ops.host_calls import TOKEN
from nbx.ops.native_calls import HEAD, NativeCall, NativeMap

# A guess, in simple instructions. It is too high for a schedule to unroll its loop.
_COST = 400


@lower.register
def _(op: NativeMap, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    def body(b: Builder, at: Point) -> None:
        given = [x.load(b, at) for x in operands]
        if op.symbol:
            sink(b, at, _on_device(b, op, given))
        else:
            sink(b, at, _in_each_lane(b, op, given, [x.dtype for x in operands]))

    shape = operands[0].shape
    if isinstance(worker, Team | GpuTeam):
        return [worker.pointwise(shape, body, _COST)]
    return [pointwise("native_map", worker, shape, body, _COST)]


def _in_each_lane(
    b: Builder, op: NativeMap, given: Sequence[Element], dtypes: Sequence[np.dtype]
) -> list[Element]:
    width = max(part.lanes for x in given for part in parts(x))
    operands = [_on_the_stack(width, dtype) for dtype in dtypes]
    results = [_on_the_stack(width, dtype) for _, dtype in op.callee.types(())]
    for place, x in zip(operands, given, strict=True):
        place.store(b, (lanes(width),), x)
    for lane in b.loop(width):
        _call(b, (lane,), operands, results)
    return [place.load(b, (lanes(width),)) for place in results]


def _on_the_stack(count: int, dtype: np.dtype) -> Array:
    array = Array.new((count,), dtype)
    return replace(array, buffer=replace(array.buffer, private=True))


def _on_device(b: Builder, op: NativeMap, given: Sequence[Element]) -> list[Element]:
    is_reached, *arguments = (part for x in (given[0], *given[HEAD:]) for part in parts(x))
    ((_, dtype),) = op.callee.results
    width = max(x.lanes for x in (is_reached, *arguments))
    result = _on_the_stack(width, dtype)
    for lane in range(width):
        flag, *own = (
            expr.permute([lane], x) if x.lanes > 1 else x for x in (is_reached, *arguments)
        )
        result.store(b, (Index(lane),), expr.const(0, dtype))
        with b.when(flag):
            (found,) = b.instruction(f"{CALL_DEVICE} {op.symbol}", [dtype], own)
            result.store(b, (Index(lane),), found)
    return [expr.const(TOKEN, TOKEN.dtype), result.load(b, (lanes(width),))]


def whole_arrays(op: NativeCall, operands: Sequence[Array], results: Sequence[Array]) -> Kernel:
    """An operand that is overwritten is given as the result that it becomes."""
    b, count = Builder(), math.prod(op.batch_shape)
    work = _COST + sum(math.prod(x.shape[len(op.batch_shape) :]) for x in operands)
    each = max(1, TASK_WORK // work)
    for task in b.tasks(ceil_div(count, each)):
        for number in b.chunk(task, each, count):
            own = results[: len(results) - len(op.written)]
            _call(b, unravel(number, op.batch_shape), operands, own)
    return b.finish("native_call", count * work)


def _call(b: Builder, at: Point, operands: Sequence[Array], results: Sequence[Array]) -> None:
    """For one element of a batch. An operand has size 1 along an axis that it is shared along."""

    def within(shape: Shape) -> Point:
        return tuple(
            index if size > 1 else Index(0) for index, size in zip(at, shape, strict=False)
        )

    def pointer(x: Array) -> tuple[Buffer, Index]:
        size = math.prod(x.shape[len(at) :]) * len(part_dtypes(x.dtype))
        return x.buffer, ravel(within(x.shape), x.shape[: len(at)]) * size

    is_reached, *addresses = (parts(x.load(b, within(x.shape)))[0] for x in operands[:HEAD])
    token, *others = results
    passed: Expr = expr.const(TOKEN, TOKEN.dtype)
    token.store(b, at, passed)
    with b.when(is_reached):
        pointers = [*map(pointer, (*operands[HEAD:], *others))]
        (code,) = b.instruction(CALL, [np.int32], addresses, pointers)
        token.store(b, at, expr.where(code.eq(0), passed, 0))
