"""How a kernel is called, on both vendors' GPUs.

Its entry takes 64-bit words: the launch's block offset, each buffer's address, and each argument.
One with too many takes the offset, and the address of a table of the rest.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from llvmlite import ir

from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.loops import Buffer, Kernel
from nbx.targets.gpu import libm
from nbx.targets.gpu.emitter import GpuEmitter
from nbx.targets.gpu.instructions import WIDEST
from nbx.targets.gpu.target import shared_bytes
from nbx.targets.llvm.expressions import I8, I32, I64, llvm_type

# LLVM's back ends give these two address spaces the same numbers.
GLOBAL, SHARED = 1, 3


@dataclass(frozen=True)
class Binary:
    """A compiled kernel. `image` is what the driver loads, and `entry` the function in it.

    `dynamic_bytes` is the shared memory that each launch must ask for.
    """

    entry: str
    llvm: str
    image: bytes
    needs_table: bool
    dynamic_bytes: int


class EntryEmitter(GpuEmitter):
    most_words: ClassVar[int]
    table_space: ClassVar[int]
    """The address space through which a table is read."""
    most_static_bytes: ClassVar[int]
    """The shared memory that a kernel can declare. Any more must come with the launch."""

    offset: ir.Value

    @classmethod
    def needs_table(cls, kernel: Kernel) -> bool:
        return 1 + _count(kernel) > cls.most_words

    @classmethod
    def word_count(cls, kernel: Kernel) -> int:
        return 2 if cls.needs_table(kernel) else 1 + _count(kernel)

    @classmethod
    def dynamic_bytes(cls, kernel: Kernel) -> int:
        total = shared_bytes(kernel.locals)
        return total if total > cls.most_static_bytes else 0

    def entry(self, kernel: Kernel, words: Sequence[ir.Value]) -> None:
        """Emit the kernel, given the words that its entry takes."""
        b, (self.offset, *words) = self.ir, words
        if self.needs_table(kernel):
            table = b.inttoptr(words[0], I64.as_pointer(self.table_space))
            words = [b.load(b.gep(table, [I32(n)])) for n in range(_count(kernel))]
        for buffer, word in zip(kernel.parameters, words, strict=False):
            self.pointers[buffer] = b.inttoptr(word, llvm_type(buffer.dtype).as_pointer(GLOBAL))
        place = self._dynamic if self.dynamic_bytes(kernel) else self._static
        self.pointers |= zip(kernel.locals, place(kernel.locals), strict=True)
        self._read_only = {*kernel.parameters} - kernel.written
        self.kernel(kernel, words[len(kernel.parameters) :])

    def _static(self, buffers: Sequence[Buffer]) -> Iterator[ir.Value]:
        for number, buffer in enumerate(buffers):
            type_ = ir.ArrayType(llvm_type(buffer.dtype), buffer.size)
            array = self._shared(type_, f"nbx_shared{number}")
            array.linkage, array.initializer = "internal", type_(ir.Undefined)
            yield self.ir.gep(array, [I32(0), I32(0)])

    def _dynamic(self, buffers: Sequence[Buffer]) -> Iterator[ir.Value]:
        """An external array of no size stands for the launch's shared memory."""
        array = self._shared(ir.ArrayType(I8, 0), "nbx_shared")
        for number, buffer in enumerate(buffers):
            start = self.ir.gep(array, [I32(0), I32(shared_bytes(buffers[:number]))])
            yield self.ir.bitcast(start, llvm_type(buffer.dtype).as_pointer(SHARED))

    def _shared(self, type_: ir.Type, name: str) -> ir.GlobalVariable:
        array = ir.GlobalVariable(self.ir.module, type_, name, SHARED)
        array.align = WIDEST
        return array

    def libm(self, name: str, args: Sequence[ir.Value]) -> ir.Value:
        dtype = np.dtype(np.float32 if isinstance(args[0].type, ir.FloatType) else np.float64)
        b, operands = Builder(), [Expr("register", (), dtype) for _ in args]
        result = libm.FUNCTIONS[name](b, *operands)
        with self.scope():
            for operand, value in zip(operands, args, strict=True):
                self.define(operand, value)
            for statement in b.finish(name, 0).body:
                self.statement(statement)
            return self.value(result)

    def read(self, buffer: Buffer, pointer: ir.Value, align: int) -> ir.Value:
        """Parameters never overlap, so what the kernel does not write cannot change under it.

        Such a load may pass any store, and takes the hardware's path for constant data.
        """
        load = super().read(buffer, pointer, align)
        if buffer in self._read_only:
            load.set_metadata("invariant.load", self.ir.module.add_metadata([]))
        return load


def _count(kernel: Kernel) -> int:
    return len(kernel.parameters) + len(kernel.arguments)
