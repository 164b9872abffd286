"""Simulated device memory."""

import numpy as np

from nbx.errors import SimulatorError
from nbx.ir.loops import Buffer
from nbx.targets.llvm.host import aligned_bytes


class Allocation:
    """Knows which of its elements have been written."""

    def __init__(self, nbytes: int) -> None:
        self.bytes = aligned_bytes(nbytes)
        self._filled = nbytes == 0
        self._written: np.ndarray | None = None

    @classmethod
    def over(cls, written: np.ndarray) -> "Allocation":
        """Bytes that already exist."""
        memory = cls(0)
        memory.bytes = written
        return memory

    def fill(self, data: np.ndarray) -> None:
        self.bytes[:] = data.reshape(-1).view(np.uint8)
        self._filled, self._written = True, None

    def shadow(self, buffer: Buffer) -> np.ndarray:
        if buffer.nbytes != self.bytes.size:
            raise SimulatorError(f"a kernel needs {buffer.nbytes} bytes, and got {self.bytes.size}")
        if self._written is None:
            self._written = np.full(buffer.size, self._filled)
        return self._written

    def contents(self) -> np.ndarray:
        if not self._filled and (self._written is None or not self._written.all()):
            raise SimulatorError("a copy to the host reads unwritten memory")
        self._filled = True
        return self.bytes
