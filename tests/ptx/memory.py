"""State spaces, in which every access is checked for bounds, alignment and races."""

import numpy as np

from tests.ptx.isa import POISON, Fault
from tests.ptx.races import Shadow

_WIDEST = 16
# Each variable has a page of addresses to itself, so that a stray access meets no neighbour.
# Shared addresses must fit in 32 bits, and global ones must not.
_PAGE_BITS = {"global": 36, "shared": 22, "local": 22}


class Space:
    """There is one instance of each variable for each owner, and `owners` gives each thread's.

    A variable has no more alignment than it declares. `sizes` maps it to its size in bytes.
    """

    def __init__(self, name, sizes, owners, clock):
        self._name, self._bits = name, _PAGE_BITS[name]
        self._pages = {variable: page for page, variable in enumerate(sizes, 1)}
        # The empty pages at either end catch all other addresses.
        self._starts = np.array([0, *(variable.alignment for variable in sizes), 0])
        self._ends = self._starts + np.array([0, *sizes.values(), 0])
        room = -(-self._ends // _WIDEST) * _WIDEST
        self._bases, self._instances = room.cumsum() - room, owners * room.sum()
        self._bytes = np.full((owners.max() + 1) * room.sum(), POISON, np.uint8)
        self._shadow = Shadow(clock, len(self._bytes), _WIDEST)
        for variable in sizes:
            if variable.initial:
                self.contents(variable)[:] = np.frombuffer(variable.initial, np.uint8)

    def address(self, variable):
        return (self._pages[variable] << self._bits) + variable.alignment

    def contents(self, variable):
        """The bytes of its first instance."""
        page = self._pages[variable]
        return self._bytes[self._bases[page] :][self._starts[page] : self._ends[page]]

    def load(self, threads, addresses, size, is_constant=False):
        """A row of bytes for each thread."""
        places = self._locate(threads, addresses, size)
        self._shadow.read(threads, places, size, is_constant)
        return self._bytes.reshape(-1, size).take(places // size, axis=0)

    def store(self, threads, addresses, rows):
        places = self._locate(threads, addresses, rows.shape[1])
        self._shadow.write(threads, places, rows.shape[1])
        self._put(places, rows)

    def begin_copy(self, threads, addresses, size):
        self._shadow.begin_copy(threads, self._locate(threads, addresses, size), size)

    def end_copy(self, threads, addresses, rows):
        places = self._locate(threads, addresses, rows.shape[1])
        self._shadow.end_copy(threads, places, rows.shape[1])
        self._put(places, rows)

    def _put(self, places, rows):
        size = rows.shape[1]
        self._bytes.reshape(-1, size)[places // size] = rows

    def _locate(self, threads, addresses, size):
        """Where in the array of bytes each access starts."""
        addresses = addresses.astype(np.int64)
        pages = np.minimum(np.maximum(addresses >> self._bits, 0), len(self._starts) - 1)
        offsets = addresses & (1 << self._bits) - 1
        outside = (offsets < self._starts[pages]) | (offsets + size > self._ends[pages])
        self._forbid(outside, addresses, "out of bounds")
        self.check_alignment(addresses, size)
        return self._instances[threads] + self._bases[pages] + offsets

    def check_alignment(self, addresses, size):
        self._forbid(addresses & size - 1, addresses, f"misaligned for {size} bytes")

    def _forbid(self, found, addresses, what):
        if found.any():
            raise Fault(f"the {self._name} address {addresses[found != 0][0]:#x} is {what}")
