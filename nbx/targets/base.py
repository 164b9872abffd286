"""What a target is: a capability record for the schedules, a compiler, and memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Generic, TypeVar

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Type
from nbx.ir.loops import Kernel
from nbx.ir.plan import Plan

Dim3 = tuple[int, int, int]
CACHE_LINE = 64  # In bytes, on the CPU.


@dataclass(frozen=True)
class Cpu:
    vector_bytes: int
    registers: int
    # The smallest private caches of current server and laptop cores.
    l1_bytes: int = 32 * 1024
    l2_bytes: int = 512 * 1024
    # How many places in memory a core should read at once, to draw the most from it.
    streams: int = 2
    # The cache into which to fetch the next block of a product.
    prefetch_level: int = 1
    # It may decide how outputs are shared out, but never the order of a sum.
    threads: int = 1
    # For the schedules of one row: how many rows will run their code.
    repeats: int = 1

    def __str__(self) -> str:
        return f"{self.registers} vector registers of {8 * self.vector_bytes} bits"

    def lanes(self, dtype: np.dtype) -> int:
        """Elements to a vector. Real and imaginary parts have a vector each."""
        return self.vector_bytes * (2 if dtype.kind == "c" else 1) // dtype.itemsize


@dataclass(frozen=True)
class Core:
    """One multiprocessor or compute unit of a GPU, and the most that it does in a cycle."""

    threads: int = 2048
    registers: int = 1 << 16
    # Multiply-adds by its plain lanes, and by its matrix cores for each type of factor.
    f32: int = 128
    f64: int = 64
    i32: int = 64
    mma_f16: int = 0
    mma_tf32: int = 0
    mma_f32: int = 0
    mma_f64: int = 0
    mma_u8: int = 0
    # The lanes to which its schedulers can issue an instruction.
    issue: int = 128
    # Its share, in bytes, of the last cache's bandwidth and of main memory's.
    cache: int = 32
    memory: int = 13


@dataclass(frozen=True)
class Gpu:
    arch: str
    warp: int = 32
    max_grid: Dim3 = (2**31 - 1, 65535, 65535)
    max_threads: int = 1024
    shared_bytes: int = 48 * 1024
    # The most threads that the largest devices run at once; a kernel wants about this many.
    resident_threads: int = 2**18
    # The names of the `Instruction`s that it has.
    instructions: frozenset[str] = frozenset()
    # The most threads along one axis of a grid, over all its blocks.
    max_grid_threads: int = 2**63
    # For one thread's private buffers.
    private_bytes: int = 256 * 1024
    core: Core = Core()


Machine = Cpu | Gpu


@dataclass(frozen=True)
class Launch:
    """One launch of a kernel. Its blocks are numbered from `offset`, x fastest."""

    kernel: str
    grid: Dim3
    block: Dim3
    offset: int = 0


Handle = object
"""A driver's name for a function, a graph or an event, which only it understands."""

Memory = TypeVar("Memory")
"""A target's handle on an allocation."""

Kept = dict[int, tuple[Hashable, tuple[int, object], object]]
"""By an input's place: its version, its address and owner on the device, and its source."""

Executable = Callable[[Sequence[Memory]], list[Memory]]
"""Runs a plan on memory for each of its inputs, and gives new memory for each of its outputs."""


class Target(ABC, Generic[Memory]):
    """Where compiled code runs. `nbx.get_target` makes one."""

    name: str

    def __str__(self) -> str:
        """The device. Targets that differ only in their options share one, and its arrays."""
        return self.name

    @property
    @abstractmethod
    def machine(self) -> Machine: ...

    def summary(self) -> str:
        """A line about the hardware, for people."""
        return str(self.machine)

    @abstractmethod
    def launches(self, kernel: Kernel) -> list[Launch]: ...

    @abstractmethod
    def code(self, kernel: Kernel, stage: str) -> str:
        """The kernel as "llvm" or "asm" text."""

    @abstractmethod
    def prepare(self, plan: Plan) -> Executable[Memory]: ...

    def link(self, for_cuda: Callable[[str], tuple[str, str]]) -> str | None:
        """Lets kernels call a device function, if they can here. Gives its symbol."""
        return None

    def activate(self) -> AbstractContextManager[object]:
        """Entered round every use of the device."""
        return nullcontext()

    def wait(self) -> None:
        """Block until everything that was started on the device is done."""

    def free(self, memory: Memory) -> None:
        """For a target on which it is not enough to drop the last reference."""

    @abstractmethod
    def upload(self, array: np.ndarray) -> Memory:
        """Memory with the contents of a C-contiguous array."""

    @abstractmethod
    def download(self, memory: Memory, type_: Type) -> np.ndarray: ...

    def download_into(self, memory: Memory, array: np.ndarray) -> None:
        """Bring back what kernels wrote to an array that was uploaded."""
        array[...] = self.download(memory, Type(array.shape, array.dtype))
