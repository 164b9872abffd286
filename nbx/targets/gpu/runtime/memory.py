"""Device memory, and the pool that it comes from."""

import functools
from collections import defaultdict
from dataclasses import dataclass

from nbx.ir.rounding import round_up_loosely
from nbx.targets.gpu.runtime.driver import DeviceMemoryError, Driver

# Blocks are at most a sixteenth too large, so that arrays of like size can share them.
_block_size = functools.lru_cache(1024)(lambda nbytes: round_up_loosely(nbytes, 512, bits=5))


@dataclass(slots=True, eq=False)
class Span:
    """Some bytes of device memory, which last for as long as `owner` does."""

    address: int
    nbytes: int
    owner: object


class Block:
    """A block of the pool, which goes back to it with the last reference."""

    __slots__ = ("_pool", "_size", "address", "on_other_streams")

    def __init__(self, pool: "Pool", address: int, size: int) -> None:
        self._pool, self.address, self._size = pool, address, size
        self.on_other_streams = False

    def __del__(self) -> None:
        # This runs on any thread, between any two lines, so it only appends to a list.
        lists = self._pool.unsettled if self.on_other_streams else self._pool.idle
        lists[self._size].append(self.address)


class Pool:
    """Keeps freed blocks by size, since the driver takes long to allocate, and waits to free.

    All of nbx's work is on one stream, so a block can be reused while its last reader is queued.
    One that another stream may be using is unsettled until the whole device has been waited for.
    """

    def __init__(self, driver: Driver, device: str) -> None:
        self._driver, self._device = driver, device
        self.idle: defaultdict[int, list[int]] = defaultdict(list)
        self.unsettled: defaultdict[int, list[int]] = defaultdict(list)

    def take(self, nbytes: int) -> Span:
        size = _block_size(nbytes)
        idle = self.idle[size]
        if not idle and self.unsettled.get(size):
            self._settle()
        block = Block(self, idle.pop() if idle else self._allocate(size, nbytes), size)
        return Span(block.address, nbytes, block)

    def _allocate(self, size: int, nbytes: int) -> int:
        about = f" of {nbytes} bytes on {self._device}"
        if size >= 2**63:
            raise DeviceMemoryError(f"there is no room for an array{about}; use smaller arrays")
        return int(self._driver.call("MemAlloc", size, about=about))

    def _settle(self) -> None:
        counts = {size: len(blocks) for size, blocks in self.unsettled.copy().items() if blocks}
        if counts:
            self._driver.call("CtxSynchronize")
        for size, count in counts.items():
            self.idle[size] += [self.unsettled[size].pop(0) for _ in range(count)]

    def empty(self) -> None:
        """Give every idle block back to the driver. The stream must have been waited for."""
        self._settle()
        for blocks in self.idle.copy().values():
            while blocks:
                self._driver.call("MemFree", blocks.pop())
