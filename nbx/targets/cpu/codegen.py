"""Compiles a kernel for the CPU. The executor calls it for each run of tasks that a thread claims.

The entry is `kernel(frame, words, scratch, start, stop)`. The words are a slot of the frame and an
offset from it for each buffer, then the kernel's arguments and `sizes`.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
from llvmlite import binding, ir

from nbx.internals.llvmlite import add_attribute
from nbx.ir import loops
from nbx.ir.expr import Expr
from nbx.ir.index import Index
from nbx.ir.loops import Buffer, Kernel, Statement
from nbx.ir.printer import listing
from nbx.ir.rounding import round_up
from nbx.targets.base import CACHE_LINE
from nbx.targets.cache import by_content
from nbx.targets.cpu import executor, streams
from nbx.targets.cpu.combiner import Combiner
from nbx.targets.llvm.expressions import I8, I32, I64, lanes_of, llvm_type, suffix
from nbx.targets.llvm.host import HostCode, host_cpu, load_for_host
from nbx.targets.llvm.quick_builder import QuickBuilder, constant_vector, opname
from nbx.targets.llvm.statements import Emitter

_WORDS = I64.as_pointer()
_LOCALITY = {"prefetch.l1": 3, "prefetch.l2": 2}


def _bits(type_: ir.Type) -> int:
    return type_.width if isinstance(type_, ir.IntType) else 64 if type_ == ir.DoubleType() else 32


def _lacks_64_bit_lanes() -> bool:
    """Before AVX-512, x86 converts such integers one at a time."""
    return host_cpu().vector_bytes == 32


def _as_float(x: Expr) -> Expr:
    """Each half goes in the mantissa of a power of two. Only their sum rounds."""
    bits = x.view(np.uint64)
    high = ((bits >> 32) ^ (int(np.float64(2**84).view(np.uint64)) | 2**31)).view(np.float64)
    low = ((bits & (2**32 - 1)) | int(np.float64(2**52).view(np.uint64))).view(np.float64)
    return (high - float(2**84 + 2**63 + 2**52)) + low


class _CpuEmitter(Emitter):
    predicts_branches = is_host = True

    def __init__(self, function: ir.Function, buffers: Sequence[Buffer]) -> None:
        super().__init__(QuickBuilder(function.append_basic_block("entry")))
        self.frame, self.start, self.stop, *rest = function.args
        self.pointers.update(zip(buffers, rest, strict=False))
        self.arguments = rest[len(buffers) :]
        self.far: set[Expr] = set()
        self.nest: list[loops.For] = []
        self.requested: set[tuple[Buffer, Index, int]] = set()
        self.pieces: list[streams.Piece] = []
        self.combiners: dict[Buffer, Combiner] = {}

    def kernel(self, kernel: Kernel, arguments: Sequence[ir.Value]) -> None:
        self.far = streams.worth_reading_ahead(kernel)
        # Arm cores notice runs of writes by themselves.
        self.pieces = streams.pieces(kernel) if self.ir.module.triple.startswith("x86_64") else []
        for buffer in dict.fromkeys(piece.buffer for piece in self.pieces):
            largest = max(piece.size for piece in self.pieces if piece.buffer is buffer)
            itemsize = buffer.dtype.itemsize
            self.combiners[buffer] = Combiner(self, largest * itemsize, itemsize)
        super().kernel(replace(kernel, arguments=kernel.arguments + kernel.sizes), arguments)
        for combiner in self.combiners.values():
            combiner.finish()

    def block(self, body: tuple[Statement, ...]) -> None:
        with self.combining(body):
            super().block(body)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, loops.For):
            outer = self.requested
            self.requested = outer if statement.role == "unrolled" else set()
            self.nest.append(statement)
            super().statement(statement)
            self.nest.pop()
            self.requested = outer
            return
        if isinstance(statement, loops.Load) and statement.result in self.far:
            self.read_ahead(statement)
        with self.combining(statement):
            super().statement(statement)

    def store(self, buffer: Buffer, address: Index, value: ir.Value) -> None:
        super().store(buffer, address, self.unmasked(value))

    def unmasked(self, value: ir.Value) -> ir.Value:
        """LLVM makes a masked store of a choice between a value and what is there already.

        With AVX on AMD's cores, that takes ten times as long as a blend and a whole store.
        """
        is_choice = opname(value) == "select" and isinstance(value.type, ir.VectorType)
        if not is_choice or "load" not in map(opname, value.operands):
            return value
        if (bits := value.type.count * _bits(value.type.element)) not in (128, 256):
            return value
        floats = ir.VectorType(ir.FloatType(), bits // 32)
        name = f"llvm.arithmetic.fence.{suffix(floats)}"
        return self.ir.bitcast(
            self.call(name, floats, [self.ir.bitcast(value, floats)]), value.type
        )

    @contextmanager
    def combining(self, code: object) -> Iterator[None]:
        """While a piece is emitted, its buffer is replaced by the combiner's stand-in."""
        found = [piece for piece in self.pieces if piece.code is code]
        if not found:
            yield
            return
        arrays = {piece.buffer: self.pointers[piece.buffer] for piece in found}
        with self.scope(), ExitStack() as stack:
            for piece in found:
                buffer, start = piece.buffer, self.wrapping_index(piece.start, I64)
                self.pointers[buffer] = stack.enter_context(
                    self.combiners[buffer].piece(
                        arrays[buffer], start, piece.size * buffer.dtype.itemsize
                    )
                )
            yield
        self.pointers.update(arrays.items())

    def splat(self, x: ir.Value, lanes: int) -> ir.Value:
        if type(x) is not ir.Constant or lanes_of(x) == lanes:
            return super().splat(x, lanes)
        return constant_vector(x, lanes)

    def read_ahead(self, load: loops.Load) -> None:
        """Asks for each line once in a step of a loop."""
        if (start := streams.ahead(load, self.nest)) is None:
            return
        for loop in self.nest:
            if loop.role == "unrolled" and (stride := start.stride(loop.var)):
                start = start.without(loop.var) + stride * self.recall(loop.var).constant
        step = CACHE_LINE // load.buffer.dtype.itemsize
        for offset in range(0, load.address.lanes, step):
            line = load.buffer, start - start.const, (start.const + offset) // step
            if line not in self.requested:
                self.requested.add(line)
                self.prefetch(load.buffer, start + offset, _LOCALITY["prefetch.l1"])

    def masked_load(self, load: loops.Load) -> ir.Value:
        """Lanes that lie close together, in any fixed pattern, are picked out of whole vectors."""
        buffer, count = load.buffer, load.address.lanes
        # What was stored in scratch a moment ago is slow to load in other pieces.
        is_plain = load.mask is None and count >= 4 and not (buffer.local or buffer.private)
        if not is_plain or (pattern := load.address.by_lane()) is None:
            return super().masked_load(load)
        base, offsets = pattern
        low, high = min(offsets), max(offsets) + 1
        run = min(high - low, count)
        if run == 1 or offsets == [*range(low, high)] or high - low > count * min(4, count // 2):
            return super().masked_load(load)
        found = None
        for start in (*range(low, high - run, run), high - run):
            piece = self.load(buffer, self.wrapping_index(base + start, I64), run)
            piece = self.permute([(x - start) % run for x in offsets], piece, piece)
            picks = [n + count * (x >= start) for n, x in enumerate(offsets)]
            found = piece if found is None else self.permute(picks, found, piece)
        return found

    def emit(self, node: Expr) -> ir.Value:
        is_widest = node.op == "convert" and (node.args[0].dtype, node.dtype) == (np.int64, float)
        # An integer that has been widened is converted from what it was.
        if is_widest and node.lanes > 2 and node.args[0].op != "convert" and _lacks_64_bit_lanes():
            return self.value(_as_float(node.args[0]))
        return super().emit(node)

    def convert(self, x: ir.Value, old: np.dtype, new: np.dtype, type_: ir.Type) -> ir.Value:
        """Lanes that are repeated are converted first."""
        if isinstance(x, ir.ShuffleVector):
            few, other, picks = x.operands
            if few is other and lanes_of(few) < lanes_of(x):
                few = super().convert(few, old, new, llvm_type(new, lanes_of(few)))
                return self.ir.shuffle_vector(few, few, picks)
        return super().convert(x, old, new, type_)

    def instruction(self, instruction: loops.Instruction) -> Sequence[ir.Value]:
        if instruction.name == loops.CLOCK:
            return [self.call("llvm.readcyclecounter", I64, [])]
        if instruction.name == loops.CALL:
            return [self.call_out(instruction)]
        for buffer, address in instruction.places:
            self.prefetch(buffer, address, _LOCALITY[instruction.name])
        return ()

    def call_out(self, call: loops.Instruction) -> ir.Value:
        b, pointer = self.ir, I8.as_pointer()
        table = self.reserve(ir.ArrayType(pointer, len(call.places)))
        for number, (buffer, address) in enumerate(call.places):
            place = b.gep(self.pointers[buffer], [self.wrapping_index(address, I64)])
            b.store(b.bitcast(place, pointer), b.gep(table, [I32(0), I32(number)]))
        args = [b.bitcast(x, pointer) for x in (self.reserve(I64), self.reserve(pointer), table)]
        types = ir.FunctionType(I32, [pointer] * 3), ir.FunctionType(ir.VoidType(), [pointer])
        entry, reporter = (
            b.inttoptr(self.value(x), t.as_pointer())
            for x, t in zip(call.operands, types, strict=True)
        )
        code = b.call(entry, args)
        with b.if_then(b.icmp_signed("!=", code, I32(0)), likely=False):
            b.call(reporter, args[-1:])
        return code

    def prefetch(self, buffer: Buffer, address: Index, locality: int) -> None:
        """The address need not be valid."""
        place = self.ir.gep(self.pointers[buffer], [self.wrapping_index(address, I64)])
        args = [self.ir.bitcast(place, I8.as_pointer()), I32(0), I32(locality), I32(1)]
        self.call("llvm.prefetch.p0", ir.VoidType(), args)

    def tasks(self, loop: loops.For) -> None:
        self.count(loop, self.start, self.stop)

    def may_go_on(self, again: ir.Value) -> ir.Value:
        stop = self.ir.load_atomic(self.ir.gep(self.frame, [I64(executor.STOP)]), "monotonic", 8)
        return self.ir.and_(again, self.ir.icmp_unsigned("==", stop, I64(0)))


def sizes(kernel: Kernel) -> list[int]:
    """What the code is told at run time, so that it serves any batch size."""
    return [size.bounds[0] for size in kernel.sizes]


def scratch_offsets(kernel: Kernel) -> list[int]:
    """Where each local buffer starts, and then the total size."""
    return [0, *itertools.accumulate(round_up(b.nbytes, CACHE_LINE) for b in kernel.locals)]


def _define_body(module: ir.Module, kernel: Kernel, name: str) -> ir.Function:
    """The kernel with each buffer as an argument, the one place where LLVM takes `noalias`."""
    buffers = kernel.parameters + kernel.locals
    pointers = [llvm_type(buffer.dtype).as_pointer() for buffer in buffers]
    types = [_WORDS, I64, I64, *pointers, *[I64] * (len(kernel.arguments) + len(kernel.sizes))]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    # LLVM spills vectors to wherever the stack happens to be, and then each straddles two lines.
    function.attributes.alignstack = CACHE_LINE
    # Or short copying loops become calls.
    add_attribute(function.attributes, '"no-builtins"')
    for argument in function.args[3 : 3 + len(buffers)]:
        argument.add_attribute("noalias")
    emitter = _CpuEmitter(function, buffers)
    emitter.kernel(kernel, emitter.arguments)
    emitter.ir.ret_void()
    return function


def _only_streams(kernel: Kernel) -> bool:
    """Whether it has no tiles to unroll, no checks, and no stores that a load might reuse."""
    updated = kernel.written.intersection(kernel.parameters)

    def streams(statement: Statement) -> bool:
        match statement:
            case loops.For(_, start, stop, role):
                trips = stop - start
                is_pair = trips.low == trips.high == 2  # Only all passes unroll it.
                return role == "tasks" or (role == "serial" and not is_pair)
            case loops.Load() if statement.buffer in updated:
                return False
            case loops.Load(_, buffer, address) | loops.Store(buffer, address):
                return address.low == address.high if buffer.private else not address.needs_data
        return isinstance(statement, loops.Get | loops.Set | loops.If)

    return all(map(streams, kernel.statements))


def _compile(kernel: Kernel, symbol: str) -> HostCode:
    source = partial(llvm_module, kernel, symbol, binding.get_process_triple())
    return load_for_host(symbol, source, symbol, is_simple=_only_streams(kernel))[0]


compile_kernel = by_content(_compile, streams.size_class)


def symbol_of(kernel: Kernel) -> str:
    """Kernels with the same symbol have the same machine code."""
    return listing(kernel, streams.size_class).symbol


def llvm_module(kernel: Kernel, symbol: str, triple: str) -> ir.Module:
    module = ir.Module(symbol)
    module.triple = triple
    body = _define_body(module, kernel, f"{symbol}_body")
    signature = ir.FunctionType(ir.VoidType(), [_WORDS, _WORDS, I8.as_pointer(), I64, I64])
    entry = ir.Function(module, signature, symbol)
    b = QuickBuilder(entry.append_basic_block())
    frame, words, scratch, start, stop = entry.args
    given = (b.load(b.gep(words, [I64(n)])) for n in itertools.count())
    pointers = []
    for _ in kernel.parameters:
        address = b.add(b.load(b.gep(frame, [next(given)])), next(given))
        pointers.append(b.inttoptr(address, I8.as_pointer()))
    pointers += [b.gep(scratch, [I64(offset)]) for offset in scratch_offsets(kernel)[:-1]]
    typed = [b.bitcast(p, arg.type) for p, arg in zip(pointers, body.args[3:], strict=False)]
    numbers = [next(given) for _ in (*kernel.arguments, *kernel.sizes)]
    b.call(body, [frame, start, stop, *typed, *numbers])
    b.ret_void()
    return module
