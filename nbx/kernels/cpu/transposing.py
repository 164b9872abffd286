"""Moves rows to and from vector lanes by whole vectors, and transposes them in registers.

With a row in each lane, one access is strided, and costs an instruction or two for each lane. But
accesses to neighbouring elements of the rows cover, between them, a run of memory for each lane.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from nbx.ir import expr, loops
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.index import Index, lanes
from nbx.ir.loops import Block, Buffer, Cell, Kernel, Load, Statement, Store

_LONGEST_RUN = 8


def transposed(kernel: Kernel) -> Kernel:
    read, written = (
        {s.buffer for s in loops.walk(kernel.body) if isinstance(s, kind)} for kind in (Load, Store)
    )
    return replace(kernel, body=_rewritten(kernel.body, read ^ written))


def _rewritten(body: Sequence[Statement], movable: set[Buffer]) -> tuple[Statement, ...]:
    """A run is loaded where it is first read, and stored where it is last written."""
    changes: dict[int, Sequence[Statement]] = {}
    for numbers in _neighbours(body, movable):
        accesses = {n: s for n in numbers if isinstance(s := body[n], Load | Store)}
        for run in _runs(
            {s.address.const for s in accesses.values()}, accesses[numbers[0]].address
        ):
            found = {n: s for n, s in accesses.items() if s.address.const in run}
            loads = [s for s in found.values() if isinstance(s, Load)]
            stores = [s for s in found.values() if isinstance(s, Store)]
            changes |= dict.fromkeys(found, ())
            changes[min(found) if loads else max(found)] = (
                _load(loads, run) if loads else _store(stores, run)
            )
    inner = (
        replace(s, body=_rewritten(s.body, movable)) if isinstance(s, Block) else s for s in body
    )
    return tuple(new for n, s in enumerate(inner) for new in changes.get(n, [s]))


def _neighbours(body: Sequence[Statement], movable: set[Buffer]) -> Iterable[list[int]]:
    """The places of strided accesses whose addresses differ only by constants."""
    found: defaultdict[object, list[int]] = defaultdict(list)
    # A store cannot be put off past one that may touch the same element.
    latest: dict[Buffer, tuple[Index, int]] = {}
    for number, s in enumerate(body):
        if isinstance(s, Block):
            latest.clear()
        elif isinstance(s, Load | Store) and s.buffer in movable:
            base, since = s.address - s.address.const, 0
            if isinstance(s, Store):
                if latest.get(s.buffer, (None,))[0] != base:
                    latest[s.buffer] = base, number
                since = latest[s.buffer][1]
            if _stride(base) > 1 and (isinstance(s, Store) or s.mask is None):
                found[s.buffer, base, since].append(number)
    return found.values()


def _stride(address: Index) -> int:
    """From lane to lane, if that is constant and the lanes can be halved down to one."""
    lane = address.lane
    return (address.stride(lane) or 0) if lane and lane.extent.bit_count() == 1 else 0


def _runs(offsets: set[int], address: Index) -> Iterator[range]:
    """Each has a power of two for its length."""
    while offsets:
        first, length = min(offsets), min(_LONGEST_RUN, address.lanes)
        while length > _stride(address) or not offsets.issuperset(range(first, first + length)):
            length //= 2
        offsets = offsets.difference(run := range(first, first + length))
        if length > 1:
            yield run


def _addresses(address: Index, run: range) -> list[Index]:
    """Of the run in each lane, or of several lanes' runs at once if no gaps lie between them."""
    assert address.lane
    first, stride = address.without(address.lane) - address.const + run.start, _stride(address)
    if stride == len(run):
        return [first + n * address.lanes + lanes(address.lanes) for n in range(len(run))]
    return [first + n * stride + lanes(len(run)) for n in range(address.lanes)]


def _pairs(vectors: Sequence[Expr]) -> Iterator[tuple[Expr, Expr]]:
    return zip(vectors[::2], vectors[1::2], strict=True)


def _load(loads: Sequence[Load], run: range) -> Sequence[Statement]:
    b, width = Builder(), loads[0].address.lanes
    vectors = [b.load(loads[0].buffer, at) for at in _addresses(loads[0].address, run)]
    while len(vectors) > len(run):
        vectors = [expr.permute(range(2 * x.lanes), x, y) for x, y in _pairs(vectors)]
    for _ in range(len(run).bit_length() - 1):
        halves = range(0, 2 * width, 2), range(1, 2 * width, 2)
        vectors = [expr.permute(half, x, y) for half in halves for x, y in _pairs(vectors)]
    for load in loads:
        b.set(cell := Cell(load.result.dtype, width), vectors[run.index(load.address.const)])
        b.splice([loops.Get(load.result, cell)])
    return b.finish("load", 0).body


def _store(stores: Sequence[Store], run: range) -> Sequence[Statement]:
    width, values = stores[0].address.lanes, {s.address.const: s.value for s in stores}
    vectors, middle = [values[offset] for offset in run], len(run) // 2
    woven = [n // 2 + n % 2 * width for n in range(2 * width)]
    for _ in range(middle.bit_length()):
        pairs = zip(vectors[:middle], vectors[middle:], strict=True)
        halves = woven[:width], woven[width:]
        vectors = [expr.permute(half, x, y) for x, y in pairs for half in halves]
    addresses = _addresses(stores[0].address, run)
    size = addresses[0].lanes
    pieces = (expr.permute(range(n, n + size), x) for x in vectors for n in range(0, width, size))
    return [Store(stores[0].buffer, at, x) for at, x in zip(addresses, pieces, strict=True)]
