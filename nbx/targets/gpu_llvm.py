"""The part of a GPU kernel's LLVM IR that is the same on every vendor and on the simulator."""

from llvmlite import ir

from nbx.ir import loops
from nbx.targets.llvm import Emitter


class GpuEmitter(Emitter):
    """A thread runs the bodies of the task and thread loops once, with its own numbers."""

    narrow_indices = True

    def special(self, name: str) -> ir.Value:
        """In 64 bits: thread, block_x, block_y, block_z, grid_x, grid_y or the launch's offset."""
        raise NotImplementedError

    def tasks(self, loop: loops.For) -> None:
        b, number = self.ir, self.special("block_z")
        for axis in "yx":
            number = b.add(
                b.mul(number, self.special(f"grid_{axis}")), self.special(f"block_{axis}")
            )
        self._once(loop, b.add(number, self.special("offset")))

    def threads(self, loop: loops.For) -> None:
        self._once(loop, self.special("thread"))

    def _once(self, loop: loops.For, number: ir.Value) -> None:
        self.define(loop.var, self.resize(number, self.index_type(loop.stop)))
        self.block(loop.body)
