"""What `jit(f).lower(...)` returns: the program at each stage, without running it."""

from nbx.errors import ArgumentError
from nbx.internals.lazy import dataclass
from nbx.ir.printer import listing
from nbx.targets.base import Launch
from nbx.transforms.staging import Staged

_STAGES = ("graph", "optimised", "loops", "llvm", "asm")


@dataclass(frozen=True)
class KernelInfo:
    """One kernel. Its name is that of the schedule that made it."""

    name: str
    launches: tuple[Launch, ...]


class Lowered:
    def __init__(self, staged: Staged) -> None:
        self._staged = staged

    def as_text(self, stage: str = "graph") -> str:
        """The array "graph", that with its loops "optimised", or the kernels as "loops", "llvm"
        or "asm" (PTX on CUDA)."""
        if stage not in _STAGES:
            raise ArgumentError(f"stage is {stage!r}; give one of {', '.join(map(repr, _STAGES))}")
        if stage == "graph":
            return str(self._staged.graph)
        if stage == "optimised":
            from nbx.compiler.loops.optimiser import optimised

            return str(optimised(self._staged.graph, self._staged.target.machine)[0])
        kernels, code = self._staged.program.kernels, self._staged.target.code
        return "\n\n".join(listing(k).text if stage == "loops" else code(k, stage) for k in kernels)

    @property
    def kernels(self) -> list[KernelInfo]:
        """In the order in which they run."""
        launches = self._staged.target.launches
        return [KernelInfo(k.name, tuple(launches(k))) for k in self._staged.program.kernels]

    @property
    def launches(self) -> list[Launch]:
        """Each has a `grid` and a `block`. On the CPU a kernel is one launch of `grid[0]` tasks."""
        return [launch for kernel in self.kernels for launch in kernel.launches]
