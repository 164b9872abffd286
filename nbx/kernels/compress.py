"""Masks as bits, compression by them, and memory that is left as it comes.

On the CPU each word of the mask visits only its set bits, so time follows the count. On a GPU each
element has a thread, which works out where it goes.
"""

import math
from collections.abc import Sequence

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Type, Value
from nbx.ir.index import Index, Point, lanes
from nbx.ir.loops import Cell, Kernel
from nbx.ir.scalar.elements import parts
from nbx.kernels.common.lowering import Worker, expand, lower
from nbx.kernels.common.sources import Sink, Source
from nbx.kernels.common.sweep import sweep
from nbx.ops import compress, views
from nbx.ops.base import Primitive
from nbx.ops.compress import WORD, Compress, Pack, Uninitialised
from nbx.ops.elementwise import full
from nbx.targets.base import Cpu, Machine


@dataclass(frozen=True)
class _ByWords(Primitive):
    size: int

    takes_epilogue = False
    reads_once = True
    infer = Compress.infer


@dataclass(frozen=True)
class _ByLanes(Primitive):
    dtype: np.dtype

    reads_once = True
    infer = Pack.infer


@dataclass(frozen=True)
class Untouched(Primitive):
    """Memory that costs nothing until it is written."""

    type: Type

    takes_epilogue = False

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [self.type]


@expand.register
def _(op: Uninitialised, machine: Machine, operands: Sequence[Value]) -> Sequence[Value]:
    shape, dtype = op.type
    return [Untouched(op.type)() if isinstance(machine, Cpu) else full(shape, 0, dtype)]


@lower.register
def _(op: Untouched, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    return []


@expand.register
def _(op: Pack, machine: Machine, operands: Sequence[Value]) -> Sequence[Value]:
    if isinstance(machine, Cpu):
        return _ByLanes(op.dtype).apply(*operands)
    rows = views.reshape(operands[0], (*op.infer(*operands)[0].shape, 8 * op.dtype.itemsize))
    return [compress.folded_bits(rows, op.dtype)]


@lower.register
def _(op: _ByLanes, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    assert isinstance(worker, Cpu)
    (x,), b, size = operands, Builder(), 8 * op.dtype.itemsize
    shape, work = (*x.shape[:-1], x.shape[-1] // size), size * (1 + x.cost)
    for *row, words in sweep(b, worker, shape, WORD // size, work):
        first, count = words - lanes(words.lanes), words.lanes * size
        (flags,) = parts(x.load(b, (*row, first * size + lanes(count))))
        bits = expr.lane_bits(expr.splat(flags, count)).to(np.uint32)
        shifts = b.position(lanes(words.lanes) * size, np.uint32)
        sink(b, (*row, words), [(bits >> shifts).to(op.dtype)])
    return [b.finish("pack", math.prod(shape) * work)]


@expand.register
def _(op: Compress, machine: Machine, operands: Sequence[Value]) -> Sequence[Value]:
    if isinstance(machine, Cpu):
        return _ByWords(op.size).apply(*operands)
    x, words, starts = operands
    moved = compress.partitioned(x, *compress.unpacked(words, starts, x.shape[-1]))
    return [views.take_range(moved, x.ndim - 1, range(op.size))]


@lower.register
def _(op: _ByWords, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    assert isinstance(worker, Cpu)
    x, words, starts = operands
    b, width = Builder(), min(WORD, worker.lanes(x.dtype))

    def move(row: Point, source: Index, destination: Index) -> None:
        sink(b, (*row, destination), [x.load(b, (*row, source))])

    for at in sweep(b, worker, words.shape, 1, WORD):
        word, first = words.load(b, at), starts.load(b, at)
        assert isinstance(word, Expr) and isinstance(first, Expr)
        is_full = word.eq(2**WORD - 1) & (first <= op.size - WORD)
        with b.when(is_full):
            source = at[-1].clamp(0, x.shape[-1] // WORD - 1) * WORD
            destination = b.index(first, op.size - WORD + 1)
            for vector in b.loop(WORD // width):
                step = vector * width + lanes(width)
                move(at[:-1], source + step, destination + step)
        with b.when(word.ne(0) & ~is_full):
            b.set(left := Cell(word.dtype, 1), word)
            count, room = _count(word).to(first.dtype), op.size - first
            for n in b.loop(b.index(expr.where(count < room, count, room), WORD + 1)):
                bits = b.get(left)
                place = b.position(at[-1] * WORD, np.int64) + _count(~bits & bits - 1).to(np.int64)
                rank = first.to(np.int64) + b.position(n, np.int64)
                move(at[:-1], b.index(place, x.shape[-1]), b.index(rank, op.size))
                b.set(left, bits & bits - 1)
    return [b.finish("compress", math.prod(x.shape) * (2 + x.cost))]


def _count(bits: Expr) -> Expr:
    return expr.native("ctpop", bits)
