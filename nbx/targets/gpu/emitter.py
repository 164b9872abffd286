"""The part of a GPU kernel's LLVM IR that is the same on every vendor and on the simulator."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from llvmlite import ir

from nbx.ir import loops
from nbx.ir.expr import Expr, any_lane
from nbx.ir.index import Data, Index, lanes
from nbx.ir.loops import Buffer, Statement
from nbx.targets.gpu.alignment import access_run, adjacent
from nbx.targets.llvm.expressions import I32, I64, lanes_of, llvm_type, vector_of
from nbx.targets.llvm.statements import Emitter

_MOST_CHOICES = 16


class GpuEmitter(Emitter):
    """A thread runs the bodies of the task and thread loops once, with its own numbers.

    A GPU has no vector arithmetic. A thread's vectors are for moving memory in wide pieces.
    """

    narrow_indices = True

    def __init__(self, builder: ir.IRBuilder) -> None:
        super().__init__(builder)
        self.packed: dict[ir.Value, list[ir.Value]] = {}

    def special(self, name: str) -> ir.Value:
        """In 64 bits: thread, block_x, block_y, block_z, grid_x, grid_y or the launch's offset."""
        raise NotImplementedError

    def tasks(self, loop: loops.For) -> None:
        b, number = self.ir, self.special("block_z")
        for axis in "yx":
            number = b.add(
                b.mul(number, self.special(f"grid_{axis}")), self.special(f"block_{axis}")
            )
        self._once(loop, b.add(number, self.special("offset")))

    def threads(self, loop: loops.For) -> None:
        self._once(loop, self.special("thread"))

    def _once(self, loop: loops.For, number: ir.Value) -> None:
        self.define(loop.var, self.resize(number, self.index_type(loop.stop)))
        self.block(loop.body)

    # Vectors

    def emit(self, node: Expr) -> ir.Value:
        if node.lanes == 1 or node.op in ("index", "permute"):
            return super().emit(node)
        if node.op == "splat":
            return self.pack([self.recall(node.args[0])] * node.lanes)
        holes = tuple(Expr("register", (), arg.dtype) for arg in node.args)
        scalar, results = replace(node, args=holes, lanes=1), []
        vectors = (self.unpack(self.recall(arg)) for arg in self.eager_operands(node))
        for operands in zip(*vectors, strict=True):
            self.known.update(zip(self.eager_operands(scalar), operands, strict=True))
            results.append(super().emit(scalar))
        return self.pack(results)

    def pack(self, scalars: Sequence[ir.Value]) -> ir.Value:
        vector = super().pack(scalars)
        if len(scalars) > 1:
            self.packed[vector] = list(scalars)
        return vector

    def unpack(self, x: ir.Value) -> list[ir.Value]:
        known = isinstance(x, ir.InsertElement) and self.packed.get(x)
        return known or super().unpack(x)

    def permute(self, picks: Sequence[int], x: ir.Value, y: ir.Value) -> ir.Value:
        scalars = self.unpack(x) + self.unpack(y)
        return self.pack([scalars[pick] for pick in picks])

    def any(self, mask: ir.Value) -> ir.Value:
        return reduce(self.ir.or_, self.unpack(mask))

    # Memory

    def block(self, body: tuple[Statement, ...]) -> None:
        """Scalars that are moved one after another, as a complex number's are, move as a vector."""
        with self.scope():
            for group in adjacent(body):
                if len(group) == 1:
                    self.statement(group[0])
                elif loads := [s for s in group if isinstance(s, loops.Load)]:
                    self._load_together(loads)
                else:
                    self._store_together([s for s in group if isinstance(s, loops.Store)])

    def _load_together(self, loads: Sequence[loops.Load]) -> None:
        # A scalar is loaded if any lane wants it. Those lanes are not the ones that are made here.
        mask = None if loads[0].mask is None else any_lane(loads[0].mask)
        whole = replace(loads[0], address=loads[0].address + lanes(len(loads)), mask=mask)
        for load, value in zip(loads, self.unpack(self.masked_load(whole)), strict=True):
            self.define(load.result, value)

    def _store_together(self, stores: Sequence[loops.Store]) -> None:
        values = self.pack([self.value(store.value) for store in stores])
        self.store(stores[0].buffer, stores[0].address + lanes(len(stores)), values)

    def offset_of(self, address: Index) -> ir.Value:
        """The constant is added last and in 64 bits, so that it can join the instruction."""
        varying = self.ir.sext(self.index(address - address.const), I64)
        return self.ir.add(varying, I64(address.const))

    def _starts(self, address: Index, run: int) -> list[ir.Value]:
        """The offset of each run of lanes."""
        lane = address.lane
        if lane is None:
            return [self.offset_of(address)]
        if (stride := address.stride(lane)) is None:
            return self.unpack(self.index(address))
        first = self.offset_of(address.without(lane))
        return [self.ir.add(first, I64(stride * n)) for n in range(0, lane.extent, run)]

    def _choices(self, buffer: Buffer, address: Index) -> list[tuple[ir.Value, ir.Value]]:
        """The few places that data can pick in a private array, and whether each is the one.

        Registers cannot be indexed, so a plain access would send the whole array to memory.
        """
        is_picked = address.terms and all(isinstance(atom, Data) for atom in address.terms)
        if not buffer.private or not is_picked or address.lane:
            return []
        places = range(address.low, address.high + 1, math.gcd(*address.terms.values()))
        if len(places) > _MOST_CHOICES or address.low < 0 or address.high >= buffer.size:
            return []
        picked = self.index(address)
        return [(self.ir.icmp_signed("==", picked, picked.type(n)), I64(n)) for n in places]

    def store(self, buffer: Buffer, address: Index, value: ir.Value) -> None:
        if choices := self._choices(buffer, address):
            for is_chosen, offset in choices:
                kept = self.ir.select(is_chosen, value, self.load(buffer, offset, 1))
                self.ir.store(kept, self.element(buffer, offset, 1, writing=True))
            return
        run, scalars = access_run(buffer, address), self.unpack(value)
        for number, offset in enumerate(self._starts(address, run)):
            piece = scalars[number * run :][:run]
            pointer = self.element(buffer, offset, run, writing=True)
            if shifts := _shifts_in_a_word(buffer, run):
                pointer, each = self._as_words(pointer, run // len(shifts)), len(shifts)
                piece = [self._word(piece[n : n + each], shifts) for n in range(0, run, each)]
            self.ir.store(self.pack(piece), pointer, align=run * buffer.dtype.itemsize)

    def _as_words(self, pointer: ir.Value, count: int) -> ir.Value:
        return self.ir.bitcast(pointer, vector_of(I32, count).as_pointer(pointer.type.addrspace))

    def _word(self, pieces: Sequence[ir.Value], shifts: range) -> ir.Value:
        pairs = zip(pieces, shifts, strict=True)
        return reduce(self.ir.or_, (self.ir.shl(self.ir.zext(x, I32), I32(n)) for x, n in pairs))

    def load(self, buffer: Buffer, offset: ir.Value, run: int) -> ir.Value:
        pointer = self.element(buffer, offset, run, writing=False)
        align, type_ = run * buffer.dtype.itemsize, llvm_type(buffer.dtype)
        if not (shifts := _shifts_in_a_word(buffer, run)):
            return self.read(buffer, pointer, align)
        words = self.unpack(self.read(buffer, self._as_words(pointer, run // len(shifts)), align))
        return self.pack(
            [self.ir.trunc(self.ir.lshr(word, I32(n)), type_) for word in words for n in shifts]
        )

    def read(self, buffer: Buffer, pointer: ir.Value, align: int) -> ir.Value:
        return self.ir.load(pointer, align=align)

    def masked_load(self, load: loops.Load) -> ir.Value:
        buffer, run = load.buffer, access_run(load.buffer, load.address)
        if choices := self._choices(buffer, load.address):
            value = self.load(buffer, choices[0][1], 1)
            for is_chosen, offset in choices[1:]:
                value = self.ir.select(is_chosen, self.load(buffer, offset, 1), value)
            return value
        mask = None if load.mask is None else self.value(load.mask)
        if mask is not None and lanes_of(mask) > 1 and load.address.lane:
            offsets = zip(self._starts(load.address, 1), self.unpack(mask), strict=True)
            return self.pack([self.load_if(on, buffer, offset, 1) for offset, on in offsets])
        on = None if mask is None else self.any(mask)
        runs = [self.load_if(on, buffer, at, run) for at in self._starts(load.address, run)]
        return self.pack([scalar for piece in runs for scalar in self.unpack(piece)])

    def load_if(self, on: ir.Value | None, buffer: Buffer, offset: ir.Value, run: int) -> ir.Value:
        if on is None:
            return self.load(buffer, offset, run)
        before = self.ir.block
        with self.ir.if_then(on):
            value, inside = self.load(buffer, offset, run), self.ir.block
        return self.join((llvm_type(buffer.dtype, run)(None), before), (value, inside))


def _shifts_in_a_word(buffer: Buffer, run: int) -> range:
    """PTX moves at most four of anything, so more than that of a narrow type move as words."""
    return range(0, 32 if run > 4 else 0, 8 * buffer.dtype.itemsize)
