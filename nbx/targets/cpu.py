"""The CPU target. Every thread calls the same function, and claims tasks from a shared counter."""

import ctypes
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from nbx.ir import loops
from nbx.ir.graph import Type
from nbx.ir.index import ceil_div
from nbx.ir.loops import Buffer, Kernel
from nbx.targets import threads
from nbx.targets.base import Cpu, Launch, Runner, Target
from nbx.targets.cache import by_content
from nbx.targets.host import HostCode, compile_for_host, host_cpu
from nbx.targets.llvm import Emitter
from nbx.targets.llvm_values import I8, I64, llvm_type

# Waking a thread takes tens of microseconds, in which one core does about this much.
_WORK_PER_THREAD = 1 << 18
# Enough claims to even out the load, and few enough that threads keep to their own pages.
_CLAIMS_PER_THREAD = 16

# kernel(words, scratch), where the words are the next task, the tasks in a claim, and the buffers.
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


@dataclass(frozen=True)
class CpuTarget(Target):
    name = "cpu"

    @property
    def machine(self) -> Cpu:
        return host_cpu()

    def launches(self, kernel: Kernel) -> list[Launch]:
        return [Launch(kernel.name, (kernel.tasks, 1, 1), (1, 1, 1))]

    def code(self, kernel: Kernel, stage: str) -> str:
        return _compile(kernel).text(stage)

    def load(self, kernel: Kernel) -> Runner:
        function = _SIGNATURE(_compile(kernel).address)
        count = max(1, min(threads.thread_count(), kernel.tasks, kernel.work // _WORK_PER_THREAD))
        claim = ceil_div(kernel.tasks, count * _CLAIMS_PER_THREAD)
        words_type = ctypes.c_uint64 * (2 + len(kernel.parameters))
        scratch_bytes = _scratch_offsets(kernel)[-1]

        def run(arrays: Sequence[np.ndarray]) -> None:
            words = words_type(0, claim, *[array.ctypes.data for array in arrays])

            # Workers hold the arrays, in case Ctrl-C makes the caller drop them.
            held = list(arrays)

            def work(held: list[np.ndarray] = held) -> None:
                function(words, threads.scratch(scratch_bytes).ctypes if scratch_bytes else None)

            threads.run_on_threads(work, count)
            held.clear()

        return run

    def allocate(self, buffer: Buffer) -> np.ndarray:
        # NumPy asks for huge pages, which makes a large result several times faster to fill.
        return np.empty(buffer.size, buffer.dtype)

    def free(self, memory: np.ndarray) -> None:
        """Dropping the last reference frees an array."""

    def upload(self, array: np.ndarray) -> np.ndarray:
        return array

    def download(self, memory: np.ndarray, type_: Type) -> np.ndarray:
        return np.ndarray(type_.shape, type_.dtype, memory)


class _CpuEmitter(Emitter):
    def __init__(self, function: ir.Function, buffers: Sequence[Buffer]) -> None:
        super().__init__(ir.IRBuilder(function.append_basic_block("entry")))
        self.words, *pointers = function.args
        self.pointers.update(zip(buffers, pointers, strict=True))

    def tasks(self, loop: loops.For) -> None:
        b, total = self.ir, I64(loop.stop.const)
        size = b.load(b.gep(self.words, [I64(1)]))
        claim = b.append_basic_block("claim")
        b.branch(claim)
        b.position_at_end(claim)
        start = b.atomic_rmw("add", self.words, size, "monotonic")
        with b.if_then(b.icmp_signed("<", start, total)):
            end = b.add(start, size)
            stop = b.select(b.icmp_signed("<", end, total), end, total)
            self.count(loop, start, stop)
            b.branch(claim)


def _scratch_offsets(kernel: Kernel) -> list[int]:
    """Where each local buffer starts, and then the total size."""
    sizes = (ceil_div(b.nbytes, threads.ALIGNMENT) * threads.ALIGNMENT for b in kernel.locals)
    return list(itertools.accumulate(sizes, initial=0))


def _define_body(module: ir.Module, kernel: Kernel, name: str) -> ir.Function:
    """The kernel with each buffer as an argument, the one place where LLVM takes `noalias`."""
    buffers = kernel.parameters + kernel.locals
    types = [I64.as_pointer(), *(llvm_type(buffer.dtype).as_pointer() for buffer in buffers)]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), name)
    function.linkage = "internal"
    function.attributes.add("noinline")
    for argument in function.args[1:]:
        argument.add_attribute("noalias")
    emitter = _CpuEmitter(function, buffers)
    emitter.block(kernel.body)
    emitter.ir.ret_void()
    return function


@by_content
def _compile(kernel: Kernel, symbol: str) -> HostCode:
    module = ir.Module(symbol)
    body = _define_body(module, kernel, f"{symbol}_body")
    signature = ir.FunctionType(ir.VoidType(), [I64.as_pointer(), I8.as_pointer()])
    entry = ir.Function(module, signature, symbol)
    b = ir.IRBuilder(entry.append_basic_block())
    words, scratch = entry.args
    given = (b.load(b.gep(words, [I64(2 + n)])) for n in range(len(kernel.parameters)))
    pointers = [b.inttoptr(word, I8.as_pointer()) for word in given]
    pointers += [b.gep(scratch, [I64(offset)]) for offset in _scratch_offsets(kernel)[:-1]]
    typed = [b.bitcast(p, arg.type) for p, arg in zip(pointers, body.args[1:], strict=True)]
    b.call(body, [words, *typed])
    b.ret_void()
    return compile_for_host(entry)
