"""Turns a sort into passes over records: tuples of integers, compared word by word.

Records that compare equal have the same bits, so no pass needs to be stable. On the CPU a network
sorts runs that fit in cache. Runs are then merged in pairs, and all those passes share one kernel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nbx.ir import dtypes
from nbx.ir.builder import Builder
from nbx.ir.graph import Node, Type, Value
from nbx.ir.index import Mask, Point
from nbx.ir.loops import Kernel
from nbx.ir.rounding import ceil_div, round_up
from nbx.ir.scalar.elements import Element
from nbx.kernels.common import merge, records
from nbx.kernels.common.lowering import Worker, expand, lower
from nbx.kernels.common.sources import Sink, Source
from nbx.kernels.cpu import network
from nbx.ops import joins, views
from nbx.ops.base import Fusible, Primitive, Read
from nbx.ops.elementwise import counter_dtype, full, iota
from nbx.ops.sorting import Argsort, Sort, in_order
from nbx.targets.base import Cpu, Machine

# A network sorts a row this short sooner than merges would, even with its other lanes idle.
_SHORT = 256


@dataclass(frozen=True)
class _Coding(Fusible):
    """An element as a word of its record, or the reverse."""

    dtype: np.dtype

    cost = 4

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type(operands[0].shape, self.dtype)]

    def keeps_position(self, operand: int) -> bool:
        return True


@dataclass(frozen=True)
class _Encode(_Coding):
    """With no `word`, the whole element, in a form that `_Decode` takes back."""

    word: int | None = None

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        x = read(node.operands[0], at, mask)
        return records.encode(x) if self.word is None else records.rank(x)[self.word]


class _Decode(_Coding):
    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        return records.decode(read(node.operands[0], at, mask), self.dtype)


@dataclass(frozen=True)
class Network(Primitive):
    """Sorts records along the last axis. There is an operand for each word."""

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [x.type for x in operands]


@dataclass(frozen=True)
class Merge(Primitive):
    """Merges each pair of sorted runs along the last axis.

    The first operand is the length of a run, which is `shortest` times a power of two, with the
    shape of the other axes. The rest are the words.
    """

    shortest: int

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [x.type for x in operands[1:]]


@lower.register
def _(op: Network, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    assert isinstance(worker, Cpu)
    return network.schedule(worker, operands, sink)


@lower.register
def _(op: Merge, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    assert isinstance(worker, Machine)
    return merge.schedule(worker, op.shortest, operands[0], operands[1:], sink)


@expand.register
def _(op: Sort | Argsort, machine: Machine, operands: Sequence[Value]) -> Sequence[Value]:
    return [_in_passes(op, operands[0], machine)]


def _in_passes(op: Sort | Argsort, x: Value, machine: Machine) -> Value:
    word, last = records.word_dtype(x.dtype), x.ndim - 1
    if isinstance(op, Argsort):
        ranks = [_Encode(word, n)(x) for n in range(records.rank_words(x.dtype))]
        return _sorted([*ranks, iota(x.shape, last, counter_dtype(x.shape[last]))], machine)[-1]
    if x.dtype.kind == "c" or (op.stable and dtypes.kind(x.dtype) == "f"):
        return in_order(x, _in_passes(Argsort(), x, machine))
    return _Decode(x.dtype)(*_sorted([_Encode(word)(x)], machine))


def _sorted(words: Sequence[Value], machine: Machine) -> Sequence[Value]:
    *rows, length = words[0].shape
    if length < 2 or 0 in rows:
        return words
    if not isinstance(machine, Cpu):
        return _merged(words, 1)
    dtypes = [x.dtype for x in words]
    lanes, longest = records.lanes_for(machine, dtypes), network.longest(machine, dtypes)
    if length <= (longest if 2 * math.prod(rows) >= lanes else _SHORT):
        return Network().apply(*words)
    count = lanes << (ceil_div(length, lanes * longest) - 1).bit_length()
    run = round_up(ceil_div(length, count), merge.width(machine, dtypes))
    runs = Network().apply(*(_dealt(x, count, run) for x in words))
    merged = _merged([views.reshape(x, (*rows, count * run)) for x in runs], run)
    return [views.take_range(x, len(rows), range(length)) for x in merged]


def _dealt(x: Value, count: int, run: int) -> Value:
    """Each row as `count` runs, dealt like cards so that a vector takes one element for each."""
    *rows, length = x.shape
    widths = [*[(0, 0, 0)] * len(rows), (0, count * run - length, 0)]
    padded = joins.pad(x, full((), np.iinfo(x.dtype).max, x.dtype), widths)
    return views.moveaxis(views.reshape(padded, (*rows, run, count)), -1, -2)


def _merged(words: Sequence[Value], run: int) -> Sequence[Value]:
    *rows, length = words[0].shape
    for level in range((ceil_div(length, run) - 1).bit_length()):
        words = Merge(run).apply(full(tuple(rows), run << level, np.int64), *words)
    return words
