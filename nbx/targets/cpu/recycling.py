"""Memory for large results. What one call's dropped result held is lent to the next call.

The C library gives such memory back to the system: always from 32 MiB, and below that whenever a
few arrays are freed together. Each page is then cleared again when it is first touched, which takes
longer than a simple kernel does.
"""

import contextlib
import ctypes
import math
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nbx.ir.graph import Shape, Type
from nbx.targets.llvm.host import aligned_bytes

LARGE = 2 << 20
"""In bytes. For anything smaller, a lease would be a noticeable share of a call."""

_MOST_SPARE_BYTES, _IDLE_SECONDS = 1 << 30, 0.5
_BYTE = np.dtype(np.uint8)


class _Spares:
    """Only its own thread keeps it alive, so it goes, with its blocks, when calls stop."""

    def __init__(self) -> None:
        self.blocks: dict[int, np.ndarray] = {}
        self.is_in_use = True
        self.keeper = threading.Thread(target=self._wait_until_idle, name="nbx", daemon=True)
        with contextlib.suppress(RuntimeError):  # No thread starts once Python has begun to exit.
            self.keeper.start()

    def _wait_until_idle(self) -> None:
        while self.is_in_use:
            self.is_in_use = False
            time.sleep(_IDLE_SECONDS)

    def take(self, nbytes: int) -> np.ndarray:
        """Blocks of other sizes are freed before a new one is made, so the peak is no higher."""
        self.is_in_use = True
        if (block := self._spare(nbytes)) is not None:
            return block
        self.blocks.clear()
        return aligned_bytes(nbytes)

    def _spare(self, nbytes: int) -> np.ndarray | None:
        for key, block in self.blocks.copy().items():
            if block.size == nbytes and self.blocks.pop(key, None) is block:
                return block
        return None

    def keep(self, block: np.ndarray) -> None:
        """Any thread may come here at any moment, even one that is in `take`, so it has no lock."""
        if sum(x.size for x in (block, *self.blocks.copy().values())) <= _MOST_SPARE_BYTES:
            self.blocks[id(block)] = block


_latest: Callable[[], _Spares | None] = lambda: None  # noqa: E731


def _spares() -> _Spares:
    global _latest
    spares = _latest()
    if spares is None or not spares.keeper.is_alive():  # A forked child has no such thread.
        _latest = weakref.ref(spares := _Spares())
    return spares


def empty(size: int, dtype: np.dtype = _BYTE) -> np.ndarray:
    """A large one starts on a cache line. NumPy allocates it too, since it asks for huge pages."""
    nbytes = size * dtype.itemsize
    if nbytes < LARGE:
        return np.empty(size, dtype)
    block = _spares().take(nbytes)
    # Every view of the result holds the lease, so it ends only when nothing can reach the block.
    lease: Any = (ctypes.c_char * nbytes).from_buffer(block.data)
    weakref.finalize(lease, _give_back, block).atexit = False
    return np.frombuffer(lease, dtype)


def allocator(types: Iterable[Type]) -> Callable[[Shape, np.dtype], np.ndarray]:
    """The quickest `np.empty` that suits arrays of all these types."""
    if all(math.prod(shape) * dtype.itemsize < LARGE for shape, dtype in types):
        return np.empty
    return lambda shape, dtype: np.ndarray(shape, dtype, empty(math.prod(shape) * dtype.itemsize))


def _give_back(block: np.ndarray) -> None:
    if spares := _latest():
        spares.keep(block)
