"""The CUDA target. It compiles anywhere, and asks for a GPU only to run."""

from collections.abc import Callable

from nbx.ir.loops import Kernel
from nbx.targets.gpu import dlpack
from nbx.targets.gpu.cuda import toolkit
from nbx.targets.gpu.cuda.codegen import DEVICE_FUNCTIONS, Cubin, compile_cubin
from nbx.targets.gpu.cuda.driver import DEVICE_ORDINAL, Cuda
from nbx.targets.gpu.runtime.device import Device
from nbx.targets.gpu.runtime.target import DriverTarget


class CudaTarget(DriverTarget):
    name = "cuda"
    driver = Cuda
    example_arch = "sm_90"
    dlpack_type = dlpack.CUDA

    @classmethod
    def _open(cls) -> list[Device]:
        devices = super()._open()
        toolkit.check_driver(devices[0].driver.version)
        return devices

    def check_tools(self) -> None:
        toolkit.check(self.gpu.arch)

    def tools(self) -> str:
        return toolkit.versions()

    def binary(self, kernel: Kernel) -> Cubin:
        return compile_cubin(kernel, self.gpu.arch)

    def link(self, for_cuda: Callable[[str], tuple[str, str]]) -> str:
        symbol, ptx = for_cuda(self.gpu.arch)
        DEVICE_FUNCTIONS[symbol] = ptx
        return symbol

    def code(self, kernel: Kernel, stage: str) -> str:
        binary = self.binary(kernel)
        return binary.llvm if stage == "llvm" else binary.ptx

    def runs_on(self, arch: str) -> bool:
        """A cubin runs on its own architecture and on later minor versions of it."""
        return arch[:-1] == self.gpu.arch[:-1] and arch >= self.gpu.arch

    def device_of(self, address: int) -> int:
        """The number of the device that some memory is on."""
        return self.device.driver.call("PointerGetAttribute", DEVICE_ORDINAL, address)
