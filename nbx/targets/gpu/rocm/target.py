"""The ROCm target. It compiles wherever there is a linker, and asks for a GPU only to run."""

from llvmlite.binding import llvm_version_info

from nbx.ir.loops import Kernel
from nbx.targets.gpu import dlpack
from nbx.targets.gpu.rocm import toolkit
from nbx.targets.gpu.rocm.codegen import assembly, compile_code_object
from nbx.targets.gpu.rocm.driver import Hip
from nbx.targets.gpu.runtime.entry import Binary
from nbx.targets.gpu.runtime.target import DriverTarget


class RocmTarget(DriverTarget):
    name = "rocm"
    driver = Hip
    example_arch = "gfx942"
    dlpack_type = dlpack.ROCM

    def check_tools(self) -> None:
        toolkit.linker()

    def tools(self) -> str:
        return f"LLVM {llvm_version_info} and {toolkit.linker()}"

    def binary(self, kernel: Kernel) -> Binary:
        self.launches(kernel)  # Refuses what is over the limits before LLVM sees it.
        return compile_code_object(kernel, self.gpu.arch)

    def code(self, kernel: Kernel, stage: str) -> str:
        binary = self.binary(kernel)
        return binary.llvm if stage == "llvm" else assembly(binary, self.gpu.arch)

    def runs_on(self, arch: str) -> bool:
        return arch == self.gpu.arch
