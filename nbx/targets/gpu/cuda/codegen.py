"""Compiles a kernel to a cubin: LLVM IR inside a numba-cuda intrinsic, then NVVM and nvJitLink."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from nbx.ir.loops import CALL_DEVICE, Instruction, Kernel
from nbx.targets import disk
from nbx.targets.cache import by_content
from nbx.targets.gpu.cuda import assembly, toolkit
from nbx.targets.gpu.runtime.entry import GLOBAL, Binary, EntryEmitter
from nbx.targets.llvm.expressions import I1, I32, I64, Values, llvm_type

_REGISTERS = {
    "thread": "tid.x",
    **{f"block_{axis}": f"ctaid.{axis}" for axis in "xyz"},
    **{f"grid_{axis}": f"nctaid.{axis}" for axis in "xy"},
}

DEVICE_FUNCTIONS: dict[str, str] = {}
"""The PTX of users' functions that kernels call. Each symbol is a hash of it."""


@dataclass(frozen=True)
class Cubin(Binary):
    ptx: str


class _CudaEmitter(EntryEmitter):
    most_words = 4096 // 8  # Every driver takes 4 KiB of parameters.
    table_space = GLOBAL
    most_static_bytes = 48 * 1024
    shortcuts = assembly.SHORTCUTS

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

    def instruction(self, instruction: Instruction) -> Sequence[ir.Value]:
        operands = [self.value(operand) for operand in instruction.operands]
        if instruction.name.startswith(CALL_DEVICE):
            return [self._call_device(instruction, operands)]
        places = ((buffer, self.offset_of(address)) for buffer, address in instruction.places)
        pointers = [self.element(*place, 1, writing=False) for place in places]
        return assembly.emit(self.ir, instruction, operands, pointers)

    def _call_device(self, instruction: Instruction, operands: Sequence[ir.Value]) -> ir.Value:
        symbol = instruction.name.removeprefix(CALL_DEVICE).strip()
        return self.call(symbol, llvm_type(instruction.results[0].dtype), operands)

    def arithmetic(self, instruction: str, x: ir.Value, y: ir.Value) -> ir.Value:
        if instruction != "fmul":
            return super().arithmetic(instruction, x, y)
        # NVVM would fuse a plain product into the sum after it, and round unlike NumPy.
        name = "__nv_fmul_rn" if isinstance(x.type, ir.FloatType) else "__nv_dmul_rn"
        return self.call(name, x.type, [x, y])

    def native(self, name: str, args: Sequence[ir.Value]) -> ir.Value:
        return self.libm("fma" if name == "fmuladd" else name, args)

    def libm(self, name: str, args: Sequence[ir.Value]) -> ir.Value:
        if name == "lgamma":  # libdevice's loses its accuracy between the negative poles.
            return super().libm(name, args)
        return Values.libm(self, f"__nv_{name}", args)


@by_content
def compile_cubin(kernel: Kernel, symbol: str, arch: str) -> Cubin:
    def build() -> bytes:
        llvm, ptx = _compile_ptx(kernel, symbol, arch)
        called = [code for name, code in DEVICE_FUNCTIONS.items() if name in ptx]
        return b"\0".join([llvm.encode(), ptx.encode(), toolkit.link(ptx, arch, called)])

    entry = disk.remembered(f"{toolkit.versions()}, for {arch}\n{symbol}", build)
    llvm, ptx, cubin = entry.split(b"\0", 2)
    needs = _CudaEmitter.needs_table(kernel), _CudaEmitter.dynamic_bytes(kernel)
    return Cubin(symbol, llvm.decode(), cubin, *needs, ptx.decode())


def _compile_ptx(kernel: Kernel, symbol: str, arch: str) -> tuple[str, str]:
    """The kernel as LLVM IR, and as PTX."""
    cuda = toolkit.numba_cuda()
    modules: list[ir.Module] = []
    count = _CudaEmitter.word_count(kernel)

    @cuda.extending.intrinsic
    def body(typing_context: object, words: object) -> tuple[object, object]:
        def emit(
            context: Any, builder: ir.IRBuilder, signature: object, args: list[ir.Value]
        ) -> ir.Value:
            values = [builder.extract_value(args[0], n) for n in range(count)]
            _CudaEmitter(builder).entry(kernel, values)
            modules.append(builder.module)
            return context.get_dummy_value()

        return cuda.types.void(words), emit

    def shell(words: object) -> None:
        body(words)

    ptx, _ = cuda.compile_ptx(
        shell,
        (cuda.types.UniTuple(cuda.types.uint64, count),),
        cc=divmod(int(arch.removeprefix("sm_")), 10),
        launch_bounds=kernel.threads,
        debug=False,  # Numba's environment variables would otherwise decide these two.
        opt=True,
    )
    # Profilers show the entry's name, and the PTX repeats it for every parameter.
    (mangled,) = re.findall(r"\.entry (\w+)", ptx)
    return str(modules[0]), ptx.replace(mangled, symbol)
