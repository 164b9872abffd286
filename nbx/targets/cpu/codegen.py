"""Compiles a kernel for the CPU. Every thread calls it, and claims tasks from a shared counter.

The entry is `kernel(frame, words, scratch)`. The words are the number of tasks in a claim, then a
slot of the frame and an offset from it for each buffer, then the kernel's arguments.
"""

import itertools
from collections.abc import Sequence
from functools import partial

from llvmlite import ir

from nbx.ir import loops
from nbx.ir.loops import Buffer, Kernel
from nbx.targets.cache import by_content
from nbx.targets.cpu import executor
from nbx.targets.host import HostCode, aligned_size, load_for_host
from nbx.targets.llvm import Emitter
from nbx.targets.llvm_values import I8, I64, llvm_type

_WORDS = I64.as_pointer()


class _CpuEmitter(Emitter):
    def __init__(self, function: ir.Function, buffers: Sequence[Buffer]) -> None:
        super().__init__(ir.IRBuilder(function.append_basic_block("entry")))
        self.frame, self.claim, *rest = function.args
        self.pointers.update(zip(buffers, rest, strict=False))
        self.arguments = rest[len(buffers) :]

    def tasks(self, loop: loops.For) -> None:
        b, total = self.ir, I64(loop.stop.const)
        counter, claim = b.gep(self.frame, [I64(executor.NEXT_TASK)]), b.append_basic_block("claim")
        b.branch(claim)
        b.position_at_end(claim)
        start = b.atomic_rmw("add", counter, self.claim, "monotonic")
        with b.if_then(b.icmp_signed("<", start, total)):
            end = b.add(start, self.claim)
            stop = b.select(b.icmp_signed("<", end, total), end, total)
            self.count(loop, start, stop)
            b.branch(claim)

    def may_go_on(self, again: ir.Value) -> ir.Value:
        stop = self.ir.load_atomic(self.ir.gep(self.frame, [I64(executor.STOP)]), "monotonic", 8)
        return self.ir.and_(again, self.ir.icmp_unsigned("==", stop, I64(0)))


def scratch_offsets(kernel: Kernel) -> list[int]:
    """Where each local buffer starts, and then the total size."""
    return list(itertools.accumulate((aligned_size(b.nbytes) for b in kernel.locals), initial=0))


def _define_body(module: ir.Module, kernel: Kernel, name: str) -> ir.Function:
    """The kernel with each buffer as an argument, the one place where LLVM takes `noalias`."""
    buffers = kernel.parameters + kernel.locals
    pointers = [llvm_type(buffer.dtype).as_pointer() for buffer in buffers]
    types = [_WORDS, I64, *pointers, *[I64] * len(kernel.arguments)]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    for argument in function.args[2 : 2 + len(buffers)]:
        argument.add_attribute("noalias")
    emitter = _CpuEmitter(function, buffers)
    emitter.kernel(kernel, emitter.arguments)
    emitter.ir.ret_void()
    return function


@by_content
def compile_kernel(kernel: Kernel, symbol: str) -> HostCode:
    return load_for_host(symbol, partial(llvm_module, kernel, symbol), symbol)[0]


def llvm_module(kernel: Kernel, symbol: str) -> ir.Module:
    module = ir.Module(symbol)
    body = _define_body(module, kernel, f"{symbol}_body")
    signature = ir.FunctionType(ir.VoidType(), [_WORDS, _WORDS, I8.as_pointer()])
    entry = ir.Function(module, signature, symbol)
    b = ir.IRBuilder(entry.append_basic_block())
    frame, words, scratch = entry.args
    given = (b.load(b.gep(words, [I64(n)])) for n in itertools.count())
    claim, pointers = next(given), []
    for _ in kernel.parameters:
        address = b.add(b.load(b.gep(frame, [next(given)])), next(given))
        pointers.append(b.inttoptr(address, I8.as_pointer()))
    pointers += [b.gep(scratch, [I64(offset)]) for offset in scratch_offsets(kernel)[:-1]]
    typed = [b.bitcast(p, arg.type) for p, arg in zip(pointers, body.args[2:], strict=False)]
    b.call(body, [frame, claim, *typed, *(next(given) for _ in kernel.arguments)])
    b.ret_void()
    return module
