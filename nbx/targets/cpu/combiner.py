"""Gathers writes to adjacent memory on the stack, and sends whole lines of them past the caches."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from nbx.targets.base import CACHE_LINE
from nbx.targets.llvm.expressions import I8, I32, I64
from nbx.targets.llvm.statements import Emitter

_BATCH_BYTES = 8 * CACHE_LINE
_LINE_TYPE = ir.VectorType(I64, CACHE_LINE // 8)


class Combiner:
    """What is meant for the addresses from `first` up to `end` waits in `staging`.

    The start of `staging` stands for the start of the line that `first` is in.
    """

    def __init__(self, emitter: Emitter, largest_piece: int, itemsize: int) -> None:
        self.emitter, self.ir, self.itemsize = emitter, emitter.ir, itemsize
        room = emitter.reserve(ir.ArrayType(I8, _BATCH_BYTES + largest_piece + CACHE_LINE))
        room.align = CACHE_LINE
        self.staging = self.ir.bitcast(room, I8.as_pointer())
        self.first, self.end, self.place = (emitter.reserve(I64) for _ in range(3))
        self.ir.store(I64(0), self.first)
        self.ir.store(I64(0), self.end)

    @contextmanager
    def piece(self, array: ir.Value, offset: ir.Value, nbytes: int) -> Iterator[ir.Value]:
        """Gives a stand-in for `array`, through which to write `nbytes` from element `offset`."""
        b, address = self.ir, self.ir.ptrtoint(self.ir.gep(array, [offset]), I64)
        with b.if_then(b.icmp_unsigned("!=", address, b.load(self.end)), likely=False):
            self.copy_up_to(b.load(self.end))
            b.store(address, self.first)
        yield b.bitcast(self._staged(b.ptrtoint(array, I64)), array.type)
        b.store(end := b.add(address, I64(nbytes)), self.end)
        waiting = b.sub(end, self._line_of(b.load(self.first)))
        with b.if_then(b.icmp_unsigned(">=", waiting, I64(_BATCH_BYTES))):
            self._send_up_to(self._line_of(end))

    def finish(self) -> None:
        """Such stores are weakly ordered, so other threads see them only after a fence."""
        self.copy_up_to(self.ir.load(self.end))
        self.emitter.call("llvm.x86.sse.sfence", ir.VoidType(), [])

    def copy_up_to(self, end: ir.Value) -> None:
        """By ordinary stores, since the rest of a line may be another thread's.

        A call of `memcpy`, however rare, would drive a loop's constants out of their registers.
        """
        b = self.ir
        b.store(b.load(self.first), self.place)
        for size in (CACHE_LINE // 2, self.itemsize):
            pointer = ir.VectorType(I8, size).as_pointer()
            for place in self._steps(end, size):
                piece = b.load(b.bitcast(self._staged(place), pointer), align=1)
                b.store(piece, b.inttoptr(place, pointer), align=1)

    def _steps(self, end: ir.Value, size: int) -> Iterator[ir.Value]:
        """A loop that moves `place` on by `size` for as long as that does not pass `end`."""
        b = self.ir
        test, step, done = map(b.append_basic_block, ("test", "step", "done"))
        b.branch(test)
        b.position_at_end(test)
        following = b.add(place := b.load(self.place), I64(size))
        b.cbranch(b.icmp_unsigned("<=", following, end), step, done)
        b.position_at_end(step)
        yield place
        b.store(following, self.place)
        b.branch(test).set_metadata("llvm.loop", self.emitter.loop_hints())
        b.position_at_end(done)

    def _send_up_to(self, end: ir.Value) -> None:
        b, first = self.ir, self.ir.load(self.first)
        whole = self._line_of(b.add(first, I64(CACHE_LINE - 1)))
        with b.if_then(b.icmp_unsigned("!=", whole, first), likely=False):
            self.copy_up_to(whole)
        b.store(whole, self.place)
        for line in self._steps(end, CACHE_LINE):
            data, pointer = self._load(line), b.inttoptr(line, _LINE_TYPE.as_pointer())
            store = b.store(data, pointer, align=CACHE_LINE)
            store.set_metadata("nontemporal", b.module.add_metadata([I32(1)]))
        b.store(self._load(end), b.bitcast(self.staging, _LINE_TYPE.as_pointer()), align=CACHE_LINE)
        b.store(end, self.first)

    def _line_of(self, address: ir.Value) -> ir.Value:
        return self.ir.and_(address, I64(-CACHE_LINE))

    def _staged(self, address: ir.Value) -> ir.Value:
        offset = self.ir.sub(address, self._line_of(self.ir.load(self.first)))
        return self.ir.gep(self.staging, [offset])

    def _load(self, line: ir.Value) -> ir.Value:
        pointer = self.ir.bitcast(self._staged(line), _LINE_TYPE.as_pointer())
        return self.ir.load(pointer, align=CACHE_LINE)
