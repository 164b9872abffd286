"""Emits a GPU kernel as a function that advances one thread to its next stop.

A thread stops at each barrier, and wherever its warp acts together. Whatever it needs afterwards
lives in its frame.
"""

from llvmlite import ir

from nbx.ir import loops
from nbx.ir.expr import Expr
from nbx.ir.index import Atom, Var
from nbx.ir.loops import Buffer, Kernel, Statement
from nbx.ir.rounding import round_up
from nbx.targets.gpu.emitter import GpuEmitter
from nbx.targets.gpu.simulator import engine, warp
from nbx.targets.llvm.expressions import I32, I64, llvm_type

_WORDS = I64.as_pointer()
_ACCESS = ir.FunctionType(I64, [_WORDS, I64, I64, I64, I64]).as_pointer()


def _stops(body: tuple[Statement, ...]) -> bool:
    return any(
        isinstance(s, loops.Barrier | loops.Shuffle)
        or (isinstance(s, loops.Instruction) and s.name in warp.COLLECTIVES)
        for s in loops.walk(body)
    )


class StepEmitter(GpuEmitter):
    unrolls = False  # Checking accesses takes nearly all the time, so it would only slow compiling.

    def __init__(self, kernel: Kernel, name: str, optimise: bool) -> None:
        function = ir.Function(ir.Module(name), ir.FunctionType(I64, [_WORDS, _WORDS]), name)
        if not optimise:
            function.attributes.add("noinline")  # LLVM takes "optnone" only with this.
            function.attributes.add("optnone")
        super().__init__(ir.IRBuilder(function.append_basic_block("entry")))
        self.state, self.frame = function.args
        self.frame.add_attribute("noalias")
        self.frame_words = engine.FRAME_HEADER
        self.numbers = {buffer: n for n, buffer in enumerate(kernel.parameters + kernel.locals)}
        self.slots: dict[Expr | Atom, ir.Value] = {}
        self.access = self.ir.inttoptr(self.special("access"), _ACCESS)
        given = self.ir.inttoptr(self.special("arguments"), _WORDS)
        words = [self.ir.load(self.ir.gep(given, [I64(n)])) for n in range(len(kernel.arguments))]
        start = function.append_basic_block("start")
        self.resumes = self.ir.switch(self.ir.load(self.word(engine.RESUME)), start)
        self.ir.position_at_end(start)
        self.kernel(kernel, words)
        self.ir.ret(I64(engine.DONE))

    def word(self, number: int) -> ir.Value:
        return self.ir.gep(self.frame, [I64(number)])

    def special(self, name: str) -> ir.Value:
        return self.ir.load(self.ir.gep(self.state, [I64(engine.word_of(name))]))

    def reserve(self, type_: ir.Type) -> ir.Value:
        count = type_.count if isinstance(type_, ir.VectorType | ir.ArrayType) else 1
        # Frames are aligned for a vector of words, and so is each slot.
        size = 1 << (count - 1).bit_length()
        first = round_up(self.frame_words, size)
        self.frame_words = first + size
        with self.ir.goto_entry_block():
            return self.ir.bitcast(self.word(first), type_.as_pointer())

    def define(self, key: Expr | Var, value: ir.Value) -> None:
        super().define(key, value)
        self.slots[key] = self.reserve(value.type)
        self.ir.store(value, self.slots[key])

    def recall(self, key: Expr | Atom) -> ir.Value:
        return self.ir.load(self.slots[key]) if key in self.slots else super().recall(key)

    def forget(self) -> None:
        """Code after a stop is reached from the entry, where only the frame has survived."""
        self.known = {key: value for key, value in self.known.items() if key in self.slots}

    def block(self, body: tuple[Statement, ...]) -> None:
        if _stops(body):
            self.forget()
        super().block(body)

    def statement(self, statement: Statement) -> None:
        super().statement(statement)
        if _stops((statement,)):
            self.forget()

    def stop(self, kind: int) -> None:
        site = I64(2 * len(self.resumes.cases) + kind)
        self.ir.store(site, self.word(engine.RESUME))
        self.ir.ret(site)
        self.ir.position_at_end(self.ir.append_basic_block("resume"))
        self.resumes.add_case(site, self.ir.block)

    def barrier(self) -> None:
        self.stop(engine.BARRIER)

    def shuffle(self, value: ir.Value, xor: int) -> ir.Value:
        self.ir.store(self.ir.zext(value, I64), self.word(engine.SENT))
        self.ir.store(I64(xor), self.word(engine.XOR))
        self.stop(engine.SHUFFLE)
        return self.ir.trunc(self.ir.load(self.word(engine.RECEIVED)), I32)

    def element(self, buffer: Buffer, offset: ir.Value, lanes: int, writing: bool) -> ir.Value:
        if buffer.private:
            return super().element(buffer, offset, lanes, writing)
        return self.checked(buffer, offset, lanes, engine.WRITING if writing else engine.READING)

    def checked(self, buffer: Buffer, offset: ir.Value, lanes: int, kind: int) -> ir.Value:
        number, offset = I64(self.numbers[buffer]), self.ir.sext(offset, I64)
        address = self.ir.call(self.access, [self.state, number, offset, I64(lanes), I64(kind)])
        return self.ir.inttoptr(address, llvm_type(buffer.dtype, lanes).as_pointer())
