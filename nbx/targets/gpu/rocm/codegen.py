"""Compiles a kernel to an AMD code object: LLVM's amdgcn back end, and then the linker."""

import functools
from collections.abc import Sequence

from llvmlite import binding, ir

from nbx.internals.llvmlite import Alloca, add_attribute
from nbx.ir.loops import Instruction, Kernel
from nbx.targets import disk
from nbx.targets.cache import by_content
from nbx.targets.gpu.instructions import MMAS
from nbx.targets.gpu.rocm import toolkit
from nbx.targets.gpu.runtime.entry import Binary, EntryEmitter
from nbx.targets.llvm.expressions import I32, I64
from nbx.targets.llvm.host_compiler import global_compiler_lock

_TRIPLE = "amdgcn-amd-amdhsa"
_CODE_OBJECT_VERSION = 500
_CONSTANT, _PRIVATE = 4, 5


class _RocmEmitter(EntryEmitter):
    most_words = (4096 - 256) // 8  # Of 4 KiB of parameters, the runtime's hidden ones take 256.
    table_space = _CONSTANT
    most_static_bytes = 64 * 1024

    def reserve(self, type_: ir.Type) -> ir.Value:
        with self.ir.goto_entry_block():
            return Alloca(self.ir, type_, _PRIVATE)

    def special(self, name: str) -> ir.Value:
        kind, _, axis = name.partition("_")
        if kind == "offset":
            return self.offset
        if kind == "grid":
            # The hidden parameters start with the number of blocks along each axis.
            hidden = self.call("llvm.amdgcn.implicitarg.ptr", I32.as_pointer(_CONSTANT), [])
            number = self.ir.load(self.ir.gep(hidden, [I32("xyz".index(axis))]))
        else:
            register = "workitem.id.x" if kind == "thread" else f"workgroup.id.{axis}"
            number = self.call(f"llvm.amdgcn.{register}", I32, [])
        return self.ir.zext(number, I64)

    def barrier(self) -> None:
        """The instruction only waits. It is the fences that make writes visible."""
        self.ir.fence("release", "workgroup")
        self.call("llvm.amdgcn.s.barrier", ir.VoidType(), [])
        self.ir.fence("acquire", "workgroup")

    def shuffle(self, value: ir.Value, xor: int) -> ir.Value:
        lane = I32(0)
        for half in ("lo", "hi"):  # Each counts the lanes below this one, among 32.
            lane = self.call(f"llvm.amdgcn.mbcnt.{half}", I32, [I32(-1), lane])
        byte_address = self.ir.shl(self.ir.xor(lane, I32(xor)), I32(2))
        return self.call("llvm.amdgcn.ds.bpermute", I32, [byte_address, value])

    def instruction(self, instruction: Instruction) -> Sequence[ir.Value]:
        """An MFMA. Its last three arguments would pass factors from lane to lane."""
        mma = MMAS[instruction.name]
        left, right, *rest = map(self.value, instruction.operands)
        name = f"llvm.amdgcn.mfma.{mma.factors}.{mma.m}x{mma.n}x{mma.k}{mma.factors}"
        sums = self.pack(rest)
        return self.unpack(self.call(name, sums.type, [left, right, sums, *[I32(0)] * 3]))


def _module(kernel: Kernel, symbol: str) -> ir.Module:
    module, words, threads = ir.Module(symbol), _RocmEmitter.word_count(kernel), kernel.threads
    module.triple = _TRIPLE
    version = [I32(1), "amdhsa_code_object_version", I32(_CODE_OBJECT_VERSION)]
    module.add_named_metadata("llvm.module.flags", version)
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * words), symbol)
    entry.calling_convention = "amdgpu_kernel"
    add_attribute(entry.attributes, f'"amdgpu-flat-work-group-size"="{threads},{threads}"')
    add_attribute(entry.attributes, '"uniform-work-group-size"="true"')
    b = ir.IRBuilder(entry.append_basic_block("entry"))
    _RocmEmitter(b).entry(kernel, entry.args)
    b.ret_void()
    return module


@functools.cache
def _machine(arch: str) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(_TRIPLE)
    return target.create_target_machine(arch, opt=3, reloc="pic", codemodel="default")


def _optimised(llvm: str, arch: str) -> binding.ModuleRef:
    machine, module = _machine(arch), binding.parse_assembly(llvm)
    module.data_layout = str(machine.target_data)
    module.verify()
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(module, passes)
    return module


@by_content
def compile_code_object(kernel: Kernel, symbol: str, arch: str) -> Binary:
    """The kernel must be within the limits of `arch`, or LLVM ends the process."""
    llvm = str(_module(kernel, symbol))

    def build() -> bytes:
        with global_compiler_lock:
            return toolkit.link(_machine(arch).emit_object(_optimised(llvm, arch)))

    tools = f"LLVM {binding.llvm_version_info} and {toolkit.linker()}"
    image = disk.remembered(f"{tools}, for {arch}\n{llvm}", build)
    return Binary(
        symbol, llvm, image, _RocmEmitter.needs_table(kernel), _RocmEmitter.dynamic_bytes(kernel)
    )


def assembly(code: Binary, arch: str) -> str:
    with global_compiler_lock:
        return _machine(arch).emit_assembly(_optimised(code.llvm, arch))
