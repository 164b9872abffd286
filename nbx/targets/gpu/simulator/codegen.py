"""Compiles a GPU kernel for the host, with a simulated thread's side of each `Instruction`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from nbx.ir import expr
from nbx.ir.expr import Expr
from nbx.ir.loops import Instruction, Kernel
from nbx.ir.scalar.elements import half_from_bits
from nbx.targets.cache import by_content
from nbx.targets.gpu import instructions as names
from nbx.targets.gpu.simulator import engine, warp
from nbx.targets.gpu.simulator.stepper import StepEmitter
from nbx.targets.llvm.expressions import I32, I64, llvm_type
from nbx.targets.llvm.host import HostCode, load_for_host

_TF32_BITS = 0xFFFFE000
_SPARE_BITS = np.finfo(np.float64).nmant - np.finfo(np.float32).nmant
_COLLECTIVE = ir.FunctionType(ir.VoidType(), [I64.as_pointer(), I64]).as_pointer()
# Checks take most of a run, so optimising a smaller kernel would cost more time than it saves.
_WORTH_OPTIMISING = 1 << 26


@dataclass(frozen=True)
class Steps:
    code: HostCode
    frame_words: int


@by_content
def compile_steps(kernel: Kernel, symbol: str) -> Steps:
    return Emitter(kernel, f"{symbol}_step", kernel.work >= _WORTH_OPTIMISING).compile()


class Emitter(StepEmitter):
    def compile(self) -> Steps:
        source, name = str(self.ir.module), self.ir.function.name
        return Steps(load_for_host(source, lambda: source, name)[0], self.frame_words)

    def instruction(self, instruction: Instruction) -> Sequence[ir.Value]:
        match instruction.name:
            case names.COPY:
                _copy(self, instruction)
            case names.COMMIT:
                committed = _groups(self, engine.COMMITTED)
                self.ir.store(self.ir.add(self.ir.load(committed), I64(1)), committed)
            case names.WAIT:
                _wait(self, instruction.operands[0].detail)
            case names.ROUND_TF32:
                return [self.value(_round_tf32(instruction.operands[0]))]
            case names.LOAD_MATRICES | names.LOAD_TRANSPOSED:
                ((buffer, address),) = instruction.places
                row = [
                    self.ir.zext(x, I64)
                    for x in self.unpack(self.load(buffer, self.offset_of(address), 8))
                ]
                return [self.ir.trunc(word, I32) for word in _together(self, instruction, row)]
            case _:
                return _multiply(self, instruction)
        return []


def _copy(e: StepEmitter, instruction: Instruction) -> None:
    """The bytes move at once, and the engine refuses to show them until they are waited for."""
    (shared, to), (source, address) = instruction.places
    size, _, wanted = instruction.operands
    count = size.detail // source.dtype.itemsize
    value = e.load_if(e.value(wanted), source, e.offset_of(address), count)
    e.ir.store(value, e.checked(shared, e.offset_of(to), count, engine.COPYING), align=size.detail)


def _groups(e: StepEmitter, which: int) -> ir.Value:
    table = e.ir.inttoptr(e.special("groups"), ir.ArrayType(I64, engine.GROUP_WORDS).as_pointer())
    return e.ir.gep(table, [e.special("thread"), I32(which)])


def _wait(e: StepEmitter, pending: int) -> None:
    waited = _groups(e, engine.WAITED)
    old, new = e.ir.load(waited), e.ir.sub(e.ir.load(_groups(e, engine.COMMITTED)), I64(pending))
    e.ir.store(e.ir.select(e.ir.icmp_signed(">", new, old), new, old), waited)


def _round_tf32(x: Expr) -> Expr:
    """Ties go away from zero."""
    return expr.where(x.ne(x), 0x7FFFFFFF, x.view(np.uint32) + 0x1000) & _TF32_BITS


def _multiply(e: StepEmitter, instruction: Instruction) -> list[ir.Value]:
    mma, count = names.MMAS[instruction.name], len(instruction.results)
    factors, sums = instruction.operands[:-count], instruction.operands[-count:]
    if mma.factors == "f16":
        halves = ((x >> shift).to(np.uint16) for x in factors for shift in (0, 16))
        factors = tuple(map(half_from_bits, halves))
    elif mma.factors == "bf16":
        factors = tuple(y.view(np.float32) for x in factors for y in (x << 16, x & 0xFFFF0000))
    elif mma.factors == "tf32":
        factors = tuple((x & _TF32_BITS).view(np.float32) for x in factors)
    elif mma.factors == "u8":
        factors = tuple((x >> shift).to(np.uint8) for x in factors for shift in range(0, 32, 8))
    sent = [e.value(x.to(np.float64).view(np.int64)) for x in (*factors, *sums)]
    words = _together(e, instruction, sent)
    if mma.takes_halves or mma.factors == "tf32":
        # PTX leaves the rounding open. Tensor cores are measured to truncate, which is the worst.
        words = [e.ir.and_(word, I64(-1 << _SPARE_BITS)) for word in words]
    totals = [e.ir.bitcast(word, ir.DoubleType()) for word in words]
    if mma.sums.kind == "i":
        return [e.ir.trunc(e.ir.fptosi(total, I64), I32) for total in totals]
    return [e.ir.fptrunc(total, llvm_type(mma.sums)) for total in totals]


def _together(e: StepEmitter, instruction: Instruction, sent: Sequence[ir.Value]) -> list[ir.Value]:
    """The lanes meet, and the first of them to go on works out the results of all."""
    for number, word in enumerate(sent):
        e.ir.store(word, e.word(engine.SENT + number))
    lanes = warp.lanes(instruction.name)
    e.ir.store(I64(lanes - 1), e.word(engine.XOR))  # So a warp with lanes missing is a fault.
    e.stop(engine.SHUFFLE)
    lane = e.ir.urem(e.special("thread"), I64(lanes))
    first = e.ir.mul(e.special("backwards"), I64(lanes - 1))
    with e.ir.if_then(e.ir.icmp_unsigned("==", lane, first)):
        table = e.ir.inttoptr(e.special("collectives"), _COLLECTIVE.as_pointer())
        function = e.ir.load(e.ir.gep(table, [I64(warp.COLLECTIVES.index(instruction.name))]))
        pitch = e.special("pitch")
        e.ir.call(function, [e.ir.gep(e.frame, [e.ir.neg(e.ir.mul(lane, pitch))]), pitch])
    return [e.ir.load(e.word(engine.RECEIVED + n)) for n in range(len(instruction.results))]
