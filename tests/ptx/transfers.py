"""Loads, stores and asynchronous copies."""

from typing import NamedTuple

import numpy as np

from tests.ptx.isa import TYPES, Fault, instruction

_DATA = r"(?:\.v([24]))?\.([bsu](?:8|16|32|64)|f32|f64)"
_SHARED = r"shared(?:::cta)?"
_SPACE = r"(global|local|shared)(?:(?<=shared)::cta)?"

# Hints change only how fast an access is.
_HINTS = (
    r"(?:\.L1::(?:evict_(?:normal|unchanged|first|last)|no_allocate))?"
    r"(?:\.L2::evict_(?:normal|first|last))?(?:\.L2::cache_hint)?"
)
_PREFETCH = r"(?:\.L2::(?:64|128|256)B)?"


def _size(count, type_):
    return int(count or 1) * TYPES[type_].itemsize


@instruction(rf"ld\.{_SPACE}(?:\.(?:ca|cg|cs|lu|cv))?(){_HINTS}{_PREFETCH}{_DATA}")
@instruction(rf"ld\.(global)(?:\.(?:ca|cg|cs))?\.(nc){_HINTS}{_PREFETCH}{_DATA}")
def _load(grid, space, nc, count, type_, d, a, cache_policy=None):
    rows = grid.spaces[space].load(grid.active, grid.address(a), _size(count, type_), bool(nc))
    grid.write_vector(d, rows.view(TYPES[type_]))


@instruction(rf"st\.{_SPACE}(?:\.(?:wb|cg|cs|wt))?{_HINTS}{_DATA}")
def _store(grid, space, count, type_, a, b, cache_policy=None):
    grid.spaces[space].store(grid.active, grid.address(a), _bytes(grid, count, type_, b))


def _bytes(grid, count, type_, operands):
    rows = grid.read_vector(type_, operands).view(np.uint8)
    if rows.shape[1] != _size(count, type_):
        raise Fault(f"the value takes {count or 1} registers")
    return rows


@instruction(rf"ld\.param{_DATA}")
def _load_parameter(grid, count, type_, d, a):
    grid.write_vector(d, _field(grid, a, _size(count, type_))[grid.active].view(TYPES[type_]))


@instruction(rf"st\.param{_DATA}")
def _store_parameter(grid, count, type_, a, b):
    _field(grid, a, _size(count, type_))[grid.active] = _bytes(grid, count, type_, b)


def _field(grid, address, size):
    variable, offset = address
    if variable not in grid.parameters or offset not in range(0, variable.size - size + 1, size):
        raise Fault("the address is not an aligned part of a parameter")
    return grid.parameters[variable][:, offset : offset + size]


class _Copy(NamedTuple):
    """One instruction's copies, with an item in each array for each thread."""

    threads: np.ndarray
    groups: np.ndarray
    addresses: np.ndarray
    rows: np.ndarray

    def where(self, chosen):
        return _Copy(*(x[chosen] for x in self))


@instruction(rf"cp\.async\.(ca|cg)\.{_SHARED}\.global{_PREFETCH}")
def _copy(grid, cache, to, source, size, wanted=None):
    """The bytes arrive as late as they may: at the wait that covers them."""
    if size not in ((4, 8, 16) if cache == "ca" else (16,)):
        raise Fault(f"a copy cannot have {size} bytes")
    size, counts = int(size), _source_sizes(grid, size, wanted)
    rows = _zero_filled(grid.spaces["global"], grid.active, grid.address(source), counts, size)
    copy = _Copy(grid.active, grid.groups[grid.active], grid.address(to), rows)
    grid.spaces["shared"].begin_copy(copy.threads, copy.addresses, size)
    grid.copies.append(copy)


def _source_sizes(grid, size, wanted):
    """The last operand is a count of bytes, or a predicate that says to read none."""
    if wanted is not None and wanted.dtype == bool:
        return np.where(grid.read("pred", wanted), 0, size)
    counts = grid.read("u32", size if wanted is None else wanted)
    if (counts > size).any():
        raise Fault("the source is larger than the copy")
    return counts


def _zero_filled(space, threads, addresses, counts, size):
    """Only bytes that are read need exist."""
    rows, whole = np.zeros((len(threads), size), np.uint8), counts == size
    space.check_alignment(addresses[counts > 0], size)
    rows[whole] = space.load(threads[whole], addresses[whole], size)
    for byte in range(counts[~whole].max(initial=0)):
        some = ~whole & (byte < counts)
        rows[some, byte : byte + 1] = space.load(threads[some], addresses[some] + byte, 1)
    return rows


@instruction(r"cp\.async\.commit_group")
def _commit(grid):
    grid.groups[grid.active] += 1


@instruction(r"cp\.async\.wait_group")
def _wait(grid, pending):
    complete = np.zeros(grid.size, int)
    complete[grid.active] = grid.groups[grid.active] - int(pending)
    copies, grid.copies = grid.copies, []
    for copy in copies:
        due = copy.groups < complete[copy.threads]
        if due.any():
            threads, _, addresses, rows = copy.where(due)
            grid.spaces["shared"].end_copy(threads, addresses, rows)
        if not due.all():
            grid.copies.append(copy.where(~due))


@instruction(r"cp\.async\.wait_all")
def _wait_for_all(grid):
    _commit(grid)
    _wait(grid, 0)
