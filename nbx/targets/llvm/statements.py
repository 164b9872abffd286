"""Statements of the loop IR as LLVM IR. A target supplies its tasks, threads and local memory."""

from collections.abc import Sequence

from llvmlite import ir

from nbx.ir import loops
from nbx.ir.index import Index
from nbx.ir.loops import Buffer, Cell, Kernel, Statement
from nbx.targets.llvm.expressions import I32, I64, Values, lanes_of, llvm_type, suffix


class Emitter(Values):
    unrolls = True

    def __init__(self, builder: ir.IRBuilder) -> None:
        super().__init__(builder)
        self.pointers: dict[Buffer | Cell, ir.Value] = {}

    # What a target supplies

    def tasks(self, loop: loops.For) -> None:
        raise NotImplementedError

    def threads(self, loop: loops.For) -> None:
        raise NotImplementedError

    def barrier(self) -> None:
        raise NotImplementedError

    def shuffle(self, value: ir.Value, xor: int) -> ir.Value:
        raise NotImplementedError

    def instruction(self, instruction: loops.Instruction) -> Sequence[ir.Value]:
        """Emit it, and give its results."""
        raise NotImplementedError

    def may_go_on(self, again: ir.Value) -> ir.Value:
        """Lets a target break off a loop that might never end."""
        return again

    def reserve(self, type_: ir.Type) -> ir.Value:
        """Room for one thread's variable."""
        with self.ir.goto_entry_block():
            return self.ir.alloca(type_)

    # Statements

    def kernel(self, kernel: Kernel, arguments: Sequence[ir.Value]) -> None:
        for var, value in zip(kernel.arguments, arguments, strict=True):
            self.define(var, value)
        for buffer in kernel.privates:
            array = self.reserve(ir.ArrayType(llvm_type(buffer.dtype), buffer.size))
            with self.ir.goto_entry_block():
                self.pointers[buffer] = self.ir.gep(array, [I32(0), I32(0)])
        self.block(kernel.body)

    def block(self, body: tuple[Statement, ...]) -> None:
        with self.scope():
            for statement in body:
                self.statement(statement)

    def statement(self, statement: Statement) -> None:
        match statement:
            case loops.Load():
                self.define(statement.result, self.masked_load(statement))
            case loops.Store(buffer, address, value):
                self.store(buffer, address, self.value(value))
            case loops.Get(result, cell):
                self.define(result, self.ir.load(self.cell(cell)))
            case loops.Set(cell, value):
                self.ir.store(self.value(value), self.cell(cell))
            case loops.For(role="tasks"):
                self.tasks(statement)
            case loops.For(role="threads"):
                self.threads(statement)
            case loops.For():
                self.loop(statement)
            case loops.If(condition, body):
                with self.ir.if_then(self.value(condition)):
                    self.block(body)
            case loops.Repeat():
                self.repeat(statement)
            case loops.Instruction(_, results):
                for result, found in zip(results, self.instruction(statement), strict=True):
                    self.define(result, found)
            case loops.Barrier():
                self.barrier()
            case loops.Shuffle(result, value, xor):
                self.define(result, self.shuffle(self.value(value), xor))

    def cell(self, cell: Cell) -> ir.Value:
        if cell not in self.pointers:
            self.pointers[cell] = self.reserve(llvm_type(cell.dtype, cell.lanes))
        return self.pointers[cell]

    def loop(self, loop: loops.For) -> None:
        type_ = self.index_type(loop.start, loop.stop)
        if self.unrolls and (loop.role == "unrolled" or self.runs_once(loop)):
            for number in range(loop.start.low, loop.stop.low):
                self.define(loop.var, type_(number))
                self.block(loop.body)
        else:
            self.count(loop, *(self.wrapping_index(end, type_) for end in (loop.start, loop.stop)))

    def runs_once(self, loop: loops.For) -> bool:
        """As may the tasks of a kernel that is part of another, which has none of its sizes."""
        start, stop = loop.start, loop.stop
        is_one = start.low == start.high == stop.low - 1 == stop.high - 1
        return is_one and self.known.keys().isdisjoint(start.variables() | stop.variables())

    def count(self, loop: loops.For, start: ir.Value, stop: ir.Value) -> None:
        b = self.ir
        counter, limit = self.reserve(start.type), self.reserve(start.type)
        b.store(start, counter)
        b.store(stop, limit)
        body, after = b.append_basic_block("loop"), b.append_basic_block("done")
        b.cbranch(b.icmp_signed("<", start, stop), body, after)
        b.position_at_end(body)
        self.define(loop.var, b.load(counter))
        self.block(loop.body)
        following = b.add(b.load(counter), start.type(1), flags=["nuw", "nsw"])
        b.store(following, counter)
        branch = b.cbranch(b.icmp_signed("<", following, b.load(limit)), body, after)
        branch.set_metadata("llvm.loop", self.loop_hints(loop.role == "expanded" and self.unrolls))
        b.position_at_end(after)

    def repeat(self, loop: loops.Repeat) -> None:
        b, again = self.ir, Cell(loop.condition.dtype, 1)
        body, after = b.append_basic_block("repeat"), b.append_basic_block("done")
        b.branch(body)
        b.position_at_end(body)
        self.block((*loop.body, loops.Set(again, loop.condition)))
        wanted = b.load(self.cell(again))
        branch = b.cbranch(wanted if loop.is_brief else self.may_go_on(wanted), body, after)
        branch.set_metadata("llvm.loop", self.loop_hints())
        b.position_at_end(after)

    def loop_hints(self, unroll: bool = False) -> ir.MDValue:
        """Schedules choose their own unrolling and vectors. LLVM's guesses only cost time."""
        module = self.ir.module
        hints = [
            module.add_metadata(
                ["llvm.loop.unroll.full" if unroll else "llvm.loop.unroll.disable"]
            ),
            module.add_metadata(["llvm.loop.vectorize.width", I32(1)]),
            module.add_metadata(["llvm.loop.interleave.count", I32(1)]),
        ]
        # A loop's node must name itself first, which `add_metadata` cannot express.
        node = ir.MDValue(module, [], name=str(len(module.metadata)))
        node.operands = (node, *hints)
        return node

    # Memory

    def element(self, buffer: Buffer, offset: ir.Value, lanes: int, writing: bool) -> ir.Value:
        """A pointer to `lanes` adjacent elements."""
        pointer = self.ir.gep(self.pointers[buffer], [self.ir.sext(offset, I64)])
        if lanes == 1:
            return pointer
        vector = llvm_type(buffer.dtype, lanes).as_pointer(pointer.type.addrspace)
        return self.ir.bitcast(pointer, vector)

    def offsets(self, address: Index) -> tuple[list[ir.Value], int]:
        """Where each run of adjacent elements starts, and the length of a run."""
        lane = address.lane
        if lane is None:
            return [self.index(address)], 1
        stride = address.stride(lane)
        if stride is None:
            return self.unpack(self.index(address)), 1
        first = self.wrapping_index(address.without(lane), I64)
        if stride == 1:
            return [first], lane.extent
        return [self.ir.add(first, I64(stride * n)) for n in range(lane.extent)], 1

    def store(self, buffer: Buffer, address: Index, value: ir.Value) -> None:
        offsets, run = self.offsets(address)
        for offset, piece in zip(offsets, [value] if run > 1 else self.unpack(value), strict=True):
            pointer = self.element(buffer, offset, run, writing=True)
            self.ir.store(piece, pointer, align=buffer.dtype.itemsize)

    def load(self, buffer: Buffer, offset: ir.Value, run: int) -> ir.Value:
        pointer = self.element(buffer, offset, run, writing=False)
        return self.ir.load(pointer, align=buffer.dtype.itemsize)

    def masked_load(self, load: loops.Load) -> ir.Value:
        buffer, (offsets, run) = load.buffer, self.offsets(load.address)
        if load.mask is None:
            return self.pack([self.load(buffer, offset, run) for offset in offsets])
        mask = self.value(load.mask)
        if lanes_of(mask) == 1 or load.result.lanes == 1:
            some = self.any(mask)
            before = self.ir.block
            with self.ir.if_then(some):
                value = self.pack([self.load(buffer, offset, run) for offset in offsets])
                inside = self.ir.block
            return self.join((value.type(None), before), (value, inside))
        if run > 1:
            type_ = llvm_type(buffer.dtype, run)
            pointer = self.element(buffer, offsets[0], run, writing=False)
            args = [pointer, I32(buffer.dtype.itemsize), mask, type_(None)]
            return self.call(f"llvm.masked.load.{suffix(type_)}.p0", type_, args)
        # A lane that is off reads the buffer's first element, which needs no branch.
        flags = zip(self.unpack(mask), offsets, strict=True)
        safe = [self.ir.select(on, offset, offset.type(0)) for on, offset in flags]
        return self.pack([self.load(buffer, offset, 1) for offset in safe])
