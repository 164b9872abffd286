"""The CUDA target. It compiles anywhere, and asks for a GPU only to run."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from nbx.errors import TargetError
from nbx.ir.graph import Type
from nbx.ir.loops import Buffer, Kernel
from nbx.targets.cuda import driver
from nbx.targets.cuda.codegen import Binary, compile_binary
from nbx.targets.gpu import GpuTarget, Runner


@dataclass(frozen=True)
class CudaTarget(GpuTarget):
    name = "cuda"

    def binary(self, kernel: Kernel) -> Binary:
        return compile_binary(kernel, self.gpu.arch)

    def code(self, kernel: Kernel, stage: str) -> str:
        binary = self.binary(kernel)
        return binary.llvm if stage == "llvm" else binary.ptx

    def activate(self) -> AbstractContextManager[object]:
        device = driver.device()
        # A cubin runs on its own architecture and on later minor versions of it.
        if device.arch[:-1] != self.gpu.arch[:-1] or device.arch < self.gpu.arch:
            raise TargetError(
                f"code for {self.gpu.arch} cannot run on this GPU, which is {device.arch}; "
                "leave out arch= to compile for it"
            )
        return device.current()

    def load(self, kernel: Kernel) -> Runner:
        launches, binary = self.launches(kernel), self.binary(kernel)
        function = driver.device().function(binary.cubin, binary.entry, kernel.name)
        run = driver.run_with_table if binary.table else driver.run
        return lambda words: run(function, launches, words)

    def allocate(self, buffer: Buffer) -> int:
        return driver.allocate(buffer.nbytes)

    def free(self, memory: int) -> None:
        driver.free(memory)

    def upload(self, array: np.ndarray) -> int:
        return driver.upload(array)

    def download(self, memory: int, type_: Type) -> np.ndarray:
        array = np.empty(*type_)
        driver.download(memory, array)
        return array
