"""Finds data races, which threads that run in lockstep would otherwise hide.

A thread's identity is its block's number followed by ten bits of its own. So the XOR of two
identities, their distance, tells whether they are one thread, or share a warp or a block.
"""

import numpy as np

from tests.ptx.isa import WARP, Fault

_BLOCK = 1024
_NEVER = -1
# An asynchronous copy is as far from every thread as another block is.
_COPIER = 1 << 30


class Clock:
    """When each thread last passed a barrier with its block, and with each lane of its warp."""

    def __init__(self, blocks, tids):
        self.now = 0
        self.identities = (blocks * _BLOCK + tids).astype(np.int32)
        self._block = np.zeros(len(tids), np.int32)
        self._lanes = np.zeros((len(tids), WARP), np.int32)

    def synchronize_block(self, threads):
        self.now += 1
        self._block[threads] = self.now

    def synchronize_lanes(self, threads, members):
        self.now += 1
        self._lanes[threads] = np.where(members, self.now, self._lanes[threads])

    def has_seen(self, threads, witness, distance, time):
        """Whether accesses at `time`, by `witness` and others within `distance`, came first."""
        seen = (time == _NEVER) | (distance == 0)
        seen |= (distance < _BLOCK) & (time < self._block[threads])
        if seen.all():
            return seen
        return seen | (distance < WARP) & (time < self._lanes[threads, witness % WARP])


class _Accesses:
    """For each cell: a thread that last touched it, how far off any others were, and when."""

    def __init__(self, clock, cells):
        self._clock = clock
        self.witness, self.spread = np.zeros((2, cells), np.int32)
        self.time = np.full(cells, _NEVER, np.int32)

    def split(self, parts):
        self.witness, self.spread, self.time = (
            x.repeat(parts) for x in (self.witness, self.spread, self.time)
        )

    def unseen(self, threads, cells):
        """How far each thread is from accesses that are not ordered before its own, or else 0."""
        witness = self.witness[cells]
        distance = self.spread[cells] | witness ^ self._clock.identities[threads]
        return distance * ~self._clock.has_seen(threads, witness, distance, self.time[cells])

    def record(self, identities, cells, distance=0):
        self.witness[cells], self.spread[cells], self.time[cells] = identities, 0, self._clock.now
        np.maximum.at(self.spread, cells, distance | self.witness[cells] ^ identities)


class Shadow:
    """The history of a space's memory, in cells as wide as the narrowest access so far."""

    def __init__(self, clock, size, widest):
        self._clock, self._width = clock, widest
        self._reads, self._writes = (_Accesses(clock, size // widest) for _ in range(2))
        self._is_constant = np.zeros(size // widest, bool)

    def read(self, threads, places, size, is_constant):
        threads, cells = self._cells(threads, places, size)
        if is_constant:
            self._is_constant[cells] = True
            _forbid(self._writes.time[cells] != _NEVER, "ld.global.nc of bytes that are stored to")
        self._follow_writes(threads, cells)
        earlier = self._reads.unseen(threads, cells)
        self._reads.record(self._clock.identities[threads], cells, earlier)

    def write(self, threads, places, size):
        threads, cells = self._cells(threads, places, size)
        _forbid(self._is_constant[cells], "a store to bytes that ld.global.nc reads")
        self._follow_writes(threads, cells)
        _forbid(self._reads.unseen(threads, cells), "a race with another thread's load")
        self._writes.record(self._clock.identities[threads], cells)
        _forbid(self._writes.spread[cells], "a race between threads that store together")

    def begin_copy(self, threads, places, size):
        self.write(threads, places, size)
        _, cells = self._cells(threads, places, size)
        self._writes.witness[cells] = _COPIER

    def end_copy(self, threads, places, size):
        """The bytes are now the waiting thread's own store, which others see after a barrier."""
        threads, cells = self._cells(threads, places, size)
        self._writes.record(self._clock.identities[threads], cells)

    def _follow_writes(self, threads, cells):
        distance = self._writes.unseen(threads, cells)
        _forbid(distance >= _COPIER, "a race with a cp.async that has not been waited for")
        _forbid(distance, "a race with another thread's store")

    def _cells(self, threads, places, size):
        """Each cell that is touched, and the thread that touches it."""
        if size < self._width:
            parts, self._width = self._width // size, size
            self._reads.split(parts)
            self._writes.split(parts)
            self._is_constant = self._is_constant.repeat(parts)
        count = size // self._width
        return threads.repeat(count), (places[:, None] // self._width + np.arange(count)).ravel()


def _forbid(found, what):
    if found.any():
        raise Fault(what)
