"""How a kernel is called, on both vendors' GPUs.

Its entry takes 64-bit words: the launch's block offset, each buffer's address, and each argument.
One with too many takes the offset, and the address of a table of the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from llvmlite import ir

from nbx.ir.loops import Buffer, Kernel
from nbx.targets.gpu_llvm import GpuEmitter
from nbx.targets.instructions import WIDEST
from nbx.targets.llvm_values import I32, I64, llvm_type

# LLVM's back ends give these two address spaces the same numbers.
GLOBAL, SHARED = 1, 3


@dataclass(frozen=True)
class Binary:
    """A compiled kernel. `image` is what the driver loads, and `entry` the function in it."""

    entry: str
    llvm: str
    image: bytes
    needs_table: bool


class EntryEmitter(GpuEmitter):
    most_words: ClassVar[int]
    table_space: ClassVar[int]
    """The address space through which a table is read."""

    offset: ir.Value

    @classmethod
    def needs_table(cls, kernel: Kernel) -> bool:
        return 1 + _count(kernel) > cls.most_words

    @classmethod
    def word_count(cls, kernel: Kernel) -> int:
        return 2 if cls.needs_table(kernel) else 1 + _count(kernel)

    def entry(self, kernel: Kernel, words: Sequence[ir.Value]) -> None:
        """Emit the kernel, given the words that its entry takes."""
        b, (self.offset, *words) = self.ir, words
        if self.needs_table(kernel):
            table = b.inttoptr(words[0], I64.as_pointer(self.table_space))
            words = [b.load(b.gep(table, [I32(n)])) for n in range(_count(kernel))]
        for buffer, word in zip(kernel.parameters, words, strict=False):
            self.pointers[buffer] = b.inttoptr(word, llvm_type(buffer.dtype).as_pointer(GLOBAL))
        for number, buffer in enumerate(kernel.locals):
            self.pointers[buffer] = self._shared(buffer, f"nbx_shared{number}")
        self.kernel(kernel, words[len(kernel.parameters) :])

    def _shared(self, buffer: Buffer, name: str) -> ir.Value:
        type_ = ir.ArrayType(llvm_type(buffer.dtype), buffer.size)
        array = ir.GlobalVariable(self.ir.module, type_, name, SHARED)
        array.linkage, array.initializer, array.align = "internal", type_(ir.Undefined), WIDEST
        return self.ir.gep(array, [I32(0), I32(0)])


def _count(kernel: Kernel) -> int:
    return len(kernel.parameters) + len(kernel.arguments)
