"""Turns a sort into passes over records: tuples of integers, compared word by word.

Records that compare equal have the same bits, so no pass needs to be stable. On the CPU, a network
takes many short rows, and a quicksort the rest. On a GPU, runs are merged in pairs, and all those
passes share one kernel.
"""

import math
from collections.abc import Sequence

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir import dtypes
from nbx.ir.builder import Builder
from nbx.ir.graph import Node, Type, Value
from nbx.ir.index import Mask, Point
from nbx.ir.loops import Kernel
from nbx.ir.scalar.elements import Element
from nbx.kernels.common import records
from nbx.kernels.common.lowering import Worker, expand, lower
from nbx.kernels.common.sources import Sink, Source
from nbx.kernels.cpu import network, quicksort
from nbx.kernels.gpu import merge
from nbx.ops.base import Fusible, Primitive, Read
from nbx.ops.elementwise import counter_dtype, full, iota
from nbx.ops.sorting import Argsort, Sort, in_order
from nbx.targets.base import Cpu, Gpu, Machine

# A network sorts a row this short sooner than a quicksort would, even with its other lanes idle.
_SHORT = 32
# The same beside a selection, for each lane of a network that has them all full.
_SHORT_TO_SELECT = 64
# With more ranks than this, selection would do most of a sort.
_MOST_RANKS = 32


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
class Quicksort(Primitive):
    """As `Network`. After the `words`, there may be the only ranks that are wanted."""

    words: int

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [x.type for x in operands[: self.words]]


@dataclass(frozen=True)
class Merge(Primitive):
    """Merges each pair of sorted runs along the last axis.

    The first operand is the length of a run, which is a power of two, with the shape of the other
    axes. The rest are the words.
    """

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [x.type for x in operands[1:]]


@lower.register
def _(op: Network, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    assert isinstance(worker, Cpu)
    return network.schedule(worker, operands, sink)


@lower.register
def _(op: Quicksort, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    assert isinstance(worker, Cpu)
    ranks = operands[-1] if operands[op.words :] else None
    return quicksort.schedule(quicksort.Problem(worker, operands[: op.words], ranks, sink))


@lower.register
def _(op: Merge, worker: Worker, operands: Sequence[Source], sink: Sink) -> list[Kernel]:
    assert isinstance(worker, Gpu)
    return merge.schedule(worker, operands[0], operands[1:], sink)


@expand.register
def _(op: Sort | Argsort, machine: Machine, operands: Sequence[Value]) -> Sequence[Value]:
    x, *ranks = operands
    return [_in_passes(op, x, [r for r in ranks if 0 < r.shape[-1] <= _MOST_RANKS], machine)]


def _in_passes(op: Sort | Argsort, x: Value, ranks: Sequence[Value], machine: Machine) -> Value:
    word, last = records.word_dtype(x.dtype), x.ndim - 1
    if isinstance(op, Argsort):
        keys = [_Encode(word, n)(x) for n in range(records.rank_words(x.dtype))]
        positions = iota(x.shape, last, counter_dtype(x.shape[last]))
        return _sorted([*keys, positions], ranks, machine)[-1]
    if x.dtype.kind == "c" or (op.stable and dtypes.kind(x.dtype) == "f"):
        return in_order(x, _in_passes(Argsort(), x, ranks, machine))
    return _Decode(x.dtype)(*_sorted([_Encode(word)(x)], ranks, machine))


def _sorted(words: Sequence[Value], ranks: Sequence[Value], machine: Machine) -> Sequence[Value]:
    *rows, length = words[0].shape
    if length < 2 or 0 in rows:
        return words
    if not isinstance(machine, Cpu):
        for level in range((length - 1).bit_length()):
            words = Merge().apply(full(tuple(rows), 1 << level, np.int64), *words)
        return words
    types = [x.dtype for x in words]
    lanes = records.lanes_for(machine, types)
    longest = _SHORT_TO_SELECT * lanes if ranks else network.longest(machine, types)
    if length <= (longest if 2 * math.prod(rows) >= lanes else _SHORT):
        return Network().apply(*words)
    return Quicksort(len(words)).apply(*words, *ranks)
