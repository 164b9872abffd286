"""Compiles a kernel to a cubin: LLVM IR inside a numba-cuda intrinsic, then NVVM and nvJitLink."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import nvjitlink
from llvmlite import ir

from nbx.errors import TargetError
from nbx.ir.loops import Kernel
from nbx.targets.cache import by_content
from nbx.targets.gpu_llvm import GpuEmitter
from nbx.targets.llvm_values import I1, I32, I64, llvm_type

_GLOBAL, _SHARED = 1, 3
_REGISTERS = {
    "thread": "tid.x",
    **{f"block_{axis}": f"ctaid.{axis}" for axis in "xyz"},
    **{f"grid_{axis}": f"nctaid.{axis}" for axis in "xy"},
}


@dataclass(frozen=True)
class Binary:
    """The entry takes the launch's block offset and then each buffer's address, all as 64 bits."""

    entry: str
    llvm: str
    ptx: str
    cubin: bytes


class _CudaEmitter(GpuEmitter):
    def __init__(self, builder: ir.IRBuilder, kernel: Kernel, words: Sequence[ir.Value]) -> None:
        super().__init__(builder)
        self.offset, *addresses = words
        for buffer, address in zip(kernel.parameters, addresses, strict=True):
            type_ = llvm_type(buffer.dtype).as_pointer(_GLOBAL)
            self.pointers[buffer] = builder.inttoptr(address, type_)
        for number, buffer in enumerate(kernel.locals):
            type_ = ir.ArrayType(llvm_type(buffer.dtype), buffer.size)
            array = ir.GlobalVariable(builder.module, type_, f"nbx_shared{number}", _SHARED)
            array.linkage, array.align, array.initializer = "internal", 16, type_(ir.Undefined)
            self.pointers[buffer] = builder.gep(array, [I32(0), I32(0)])

    def special(self, name: str) -> ir.Value:
        if name == "offset":
            return self.offset
        return self.ir.zext(self.call(f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[name]}", I32, []), I64)

    def barrier(self) -> None:
        self.call("llvm.nvvm.barrier0", ir.VoidType(), [])

    def shuffle(self, value: ir.Value, xor: int) -> ir.Value:
        every_lane, butterfly, last_lane = I32(-1), I32(3), I32(31)
        args = [every_lane, butterfly, value, I32(xor), last_lane]
        pair = self.call("llvm.nvvm.shfl.sync.i32", ir.LiteralStructType([I32, I1]), args)
        return self.ir.extract_value(pair, 0)

    def arithmetic(self, instruction: str, x: ir.Value, y: ir.Value) -> ir.Value:
        if instruction != "fmul":
            return super().arithmetic(instruction, x, y)
        # NVVM would fuse a plain product into the sum after it, and round unlike NumPy.
        name = "__nv_fmul_rn" if isinstance(x.type, ir.FloatType) else "__nv_dmul_rn"
        return self.call(name, x.type, [x, y])

    def native(self, name: str, args: Sequence[ir.Value]) -> ir.Value:
        return self.libm("fma" if name == "fmuladd" else name, args)

    def libm(self, name: str, args: Sequence[ir.Value]) -> ir.Value:
        return super().libm(f"__nv_{name}", args)


@functools.cache
def _numba_cuda() -> Any:
    """numba-cuda registers `np.row_stack` as it starts, a name that NumPy 2.5 removed."""
    lent = not hasattr(np, "row_stack")
    if lent:
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        from numba import cuda
        from numba.cuda.descriptor import cuda_target

        cuda_target.target_context.refresh()
    finally:
        if lent:
            del vars(np)["row_stack"]
    return cuda


@by_content
def compile_binary(kernel: Kernel, symbol: str, arch: str) -> Binary:
    cuda = _numba_cuda()
    modules: list[ir.Module] = []
    count = 1 + len(kernel.parameters)

    @cuda.extending.intrinsic
    def body(typing_context: Any, words: Any) -> Any:
        def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            values = [builder.extract_value(args[0], n) for n in range(count)]
            _CudaEmitter(builder, kernel, values).block(kernel.body)
            modules.append(builder.module)
            return context.get_dummy_value()

        return cuda.types.void(words), emit

    def shell(words: Any) -> None:
        body(words)

    shell.__name__ = shell.__qualname__ = symbol
    signature = (cuda.types.UniTuple(cuda.types.uint64, count),)
    capability = divmod(int(arch.removeprefix("sm_")), 10)
    if capability not in cuda.cudadrv.nvrtc.get_supported_ccs():
        raise TargetError(f"the installed CUDA toolkit cannot compile for {arch}")
    ptx, _ = cuda.compile_ptx(shell, signature, cc=capability, launch_bounds=kernel.threads)
    (entry,) = re.findall(r"\.entry (\w+)", ptx)
    return Binary(entry, str(modules[0]), ptx, _link(ptx, arch))


def _link(ptx: str, arch: str) -> bytes:
    """A driver older than the toolkit rejects its PTX, but loads its cubins."""
    linker = nvjitlink.create(1, [f"-arch={arch}"])
    try:
        source = ptx.encode()
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), "kernel")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    finally:
        nvjitlink.destroy(linker)
