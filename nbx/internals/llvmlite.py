"""What llvmlite has no public way to do."""

from llvmlite import binding, ir

lock = binding.ffi.lib._lock
"""Held round every call into LLVM, a finalizer's included."""

add_attribute = set.add
"""To a function's `attributes`, whose own `add` knows only some of LLVM's."""

insert = ir.IRBuilder._insert
"""At a builder's position. The block needs nothing of an instruction but its `str`."""


def close(passes: binding.NewPassManager) -> None:
    """Its own `close` finds another base class's `_dispose` first, and leaks 70 kB."""
    binding.NewPassManager._dispose(passes)
    passes.detach()


class Alloca(ir.AllocaInstr):
    """One with an address space. It is emitted as it is made."""

    def __init__(self, b: ir.IRBuilder, type_: ir.Type, space: int) -> None:
        super().__init__(b.block, type_, None, "")
        self.type = type_.as_pointer(space)
        insert(b, self)

    def descr(self, text: list[str]) -> None:
        text.append(f"alloca {self.allocated_type}, addrspace({self.type.addrspace})")
