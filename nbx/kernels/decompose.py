"""Factorisations of matrices, and solves with triangular ones.

| Matrices | On the CPU                                   | On a GPU                           |
|----------|----------------------------------------------|------------------------------------|
| Small    | One to a vector lane (`small_matrices.py`)   | One to a thread                    |
| Large    | Panels, with look-ahead (`cpu/factorise.py`) | The library's loops round products |
"""

import math
from collections.abc import Sequence

from nbx.ir.builder import Builder
from nbx.ir.graph import Shape, Value
from nbx.ir.index import Point, lanes, unravel
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, floor_power_of_two
from nbx.ir.scalar.elements import Element
from nbx.kernels.common.lane_team import Team
from nbx.kernels.common.lowering import Worker, expand, lower
from nbx.kernels.common.small_matrices import Decomposition
from nbx.kernels.common.sources import ABSENT, Sink, Source, reindexed, row_of
from nbx.kernels.common.sweep import stored, sweep
from nbx.kernels.cpu import factorise
from nbx.kernels.cpu.transposing import transposed
from nbx.ops.decompositions import Blocked, Decompose
from nbx.passes.autodiff.matrix_rules import written_out
from nbx.targets.base import Cpu, Machine

# A cost at which a team neither unrolls a body, nor gives a thread a vector of positions.
_NO_VECTORS = 1 << 12
_FEW_COLUMNS = 8


def _only(sink: Sink, count: int, number: int, b: Builder, at: Point, x: Element) -> None:
    sink(b, at, [x if n == number else ABSENT for n in range(count)])


@lower.register
def _(op: Decompose, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    (a,), b = operands, Builder()
    batch, types = a.shape[:-2], op.infer(Value(op.shape, a.dtype))
    count, work = math.prod(batch), op.cost * math.prod(op.shape)
    width = worker.lanes if isinstance(worker, Team) else 1
    if isinstance(worker, Cpu):
        width = min(worker.lanes(a.dtype), floor_power_of_two(count))

    def body(b: Builder, matrix: Point) -> None:
        each = Decomposition(b, width, op, row_of(a, matrix))
        for number, (result, type_) in enumerate(zip(each.results(), types, strict=True)):
            for at in each.points(type_.shape):
                _only(sink, len(types), number, b, (*matrix, *at), result(at))

    if not isinstance(worker, Machine):
        return [worker.pointwise(batch, body, max(work, _NO_VECTORS))]
    # The last vector backs up to end with the batch. What it stores again is the same.
    for (vector,) in sweep(b, worker, [ceil_div(count, width)], 1, work * width):
        first = b.at_most(vector * width, count - width) if count % width else vector * width
        body(b, unravel(first + lanes(width), batch))
    kernel = b.finish(op.kind, count * work)
    return [transposed(kernel) if isinstance(worker, Cpu) else kernel]


@expand.register
def _(op: Blocked, machine: Machine, operands: Sequence[Value]) -> Sequence[Value]:
    if isinstance(machine, Cpu):
        return op.apply(*operands)
    return written_out(op, operands).inline(operands)


@lower.register
def _(op: Blocked, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    assert isinstance(worker, Cpu)
    batch: Shape = operands[0].shape[:-2]
    shapes = [x.shape for x in op.portable.outputs]

    def unflattened(at: Point) -> Point:
        return (*unravel(at[0], batch), *at[1:])

    def emit(b: Builder, number: int, at: Point, x: Element) -> None:
        _only(sink, len(shapes), number, b, unflattened(at), x)

    a, *rest = (reindexed(x, (math.prod(batch), *x.shape[-2:]), unflattened) for x in operands)
    match op.routine:
        case "lu":
            return factorise.Lu(worker, a, emit).kernels()
        case "cholesky":
            return factorise.Cholesky(worker, a, emit).kernels()
        case "qr":
            return factorise.Qr(worker, a, emit, shapes[2][1] if shapes[2:] else 0).kernels()
    # Fused work would be done again for each tile, and take its registers.
    a, first = stored(worker, a) if a.cost and rest[0].shape[2] > _FEW_COLUMNS else (a, [])
    return [*first, factorise.solve(worker, a, rest[0], emit, op.routine == "unit_lower")]
