"""Compiles a GPU kernel for the host."""

from collections.abc import Sequence
from dataclasses import dataclass

from llvmlite import ir

from nbx.ir import loops
from nbx.ir.loops import Kernel
from nbx.targets.cache import by_content
from nbx.targets.gpu.simulator import instructions
from nbx.targets.gpu.simulator.stepper import StepEmitter
from nbx.targets.llvm.host import HostCode, load_for_host

# Checks take most of a run, so optimising a smaller kernel would cost more time than it saves.
_WORTH_OPTIMISING = 1 << 26


@dataclass(frozen=True)
class Steps:
    code: HostCode
    frame_words: int


@by_content
def compile_steps(kernel: Kernel, symbol: str) -> Steps:
    return Emitter(kernel, f"{symbol}_step", kernel.work >= _WORTH_OPTIMISING).compile()


class Emitter(StepEmitter):
    def compile(self) -> Steps:
        source, name = str(self.ir.module), self.ir.function.name
        return Steps(load_for_host(source, lambda: source, name)[0], self.frame_words)

    def instruction(self, instruction: loops.Instruction) -> Sequence[ir.Value]:
        return instructions.emit(self, instruction)
