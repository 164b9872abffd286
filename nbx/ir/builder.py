"""Writes loop IR. A Python `for` over one of the builder's loops emits that loop once."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbx.internals.typing import T
from nbx.ir import expr, loops
from nbx.ir.expr import Expr
from nbx.ir.index import Clamp, Data, Index, Mask, Size, Var, as_index, lanes
from nbx.ir.loops import Buffer, Cell, Kernel, Role, Statement


class Builder:
    def __init__(self) -> None:
        self._body: list[Statement] = []
        self._sizes: dict[int, Size] = {}
        self._memo: dict[Hashable, Any] = {}
        # What the code so far depends on, from which schedules learn its memory layout.
        self.addresses: list[tuple[Buffer, Index]] = []
        self.positions: list[Index] = []

    def finish(self, name: str, work: int) -> Kernel:
        """`work` is roughly how many simple instructions it runs in all."""
        return Kernel(name, tuple(self._body), work, sizes=tuple(self._sizes.values()))

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Reuse the result for `key` until the block ends or memory changes."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def position(self, index: Index, dtype: DTypeLike) -> Expr:
        self.positions.append(index)
        return expr.position(index, dtype)

    def holds(self, mask: Mask) -> Expr:
        self.positions.extend(mask)
        return expr.holds(mask)

    def index(self, value: Expr, extent: int, in_bounds: bool = False) -> Index:
        """An integer as an index. Unless known to be `in_bounds`, it is clamped to be safe."""
        value = value.to(np.int64)
        if value.op == "const":
            return Index(min(max(value.detail, 0), extent - 1))
        if value.op == "index" and value.detail.low >= 0 and value.detail.high < extent:
            return value.detail
        safe = value if in_bounds else _clamped(value, extent)
        return Index.of(Data(safe, extent, _dependence(value) + lanes(value.lanes)))

    def load(self, buffer: Buffer, address: Index, mask: Mask = ()) -> Expr:
        def emit() -> Expr:
            result = _register(buffer.dtype, address.lanes, address)
            self.addresses.append((buffer, address))
            self._body.append(
                loops.Load(result, buffer, address, self.holds(mask) if mask else None)
            )
            return result

        return self.once((buffer, address, mask), emit)

    def store(self, buffer: Buffer, address: Index, value: Expr) -> None:
        assert value.dtype == buffer.dtype, f"{value.dtype} stored in {buffer.dtype}"
        self.addresses.append((buffer, address))
        self._body.append(loops.Store(buffer, address, expr.splat(value, address.lanes)))
        self._memo.clear()

    def get(self, cell: Cell) -> Expr:
        result = _register(cell.dtype, cell.lanes)
        self._body.append(loops.Get(result, cell))
        return result

    def set(self, cell: Cell, value: Expr) -> None:
        assert value.dtype == cell.dtype, f"{value.dtype} assigned to {cell.dtype}"
        self._body.append(loops.Set(cell, expr.splat(value, cell.lanes)))

    def barrier(self) -> None:
        self._body.append(loops.Barrier())
        self._memo.clear()

    def shuffle(self, value: Expr, xor: int) -> Expr:
        """`value` as the warp lane `lane ^ xor` has it, moved 32 bits at a time."""
        if value.dtype.itemsize == 8:
            bits = value.view(np.uint64)
            low, high = (
                self.shuffle(x.to(np.uint32), xor).to(np.uint64) for x in (bits, bits >> 32)
            )
            return (high << 32 | low).view(value.dtype)
        if value.dtype.itemsize < 4:
            return self.shuffle(value.to(np.uint32), xor).to(value.dtype)
        result = _register(np.dtype(np.uint32), 1)
        self._body.append(loops.Shuffle(result, value.view(np.uint32), xor))
        return result.view(value.dtype)

    def instruction(
        self,
        name: str,
        dtypes: Sequence[DTypeLike],
        operands: Sequence[Expr] = (),
        places: Sequence[tuple[Buffer, Index]] = (),
    ) -> tuple[Expr, ...]:
        """One of the target's own instructions, with a scalar result for each of `dtypes`."""
        results = tuple(_register(np.dtype(dtype), 1) for dtype in dtypes)
        self._body.append(loops.Instruction(name, results, tuple(operands), tuple(places)))
        if places:
            self._memo.clear()
        return results

    def splice(self, statements: Sequence[Statement]) -> None:
        self._body.extend(statements)
        self._memo.clear()

    def repeat(self, body: Callable[[], Expr], is_brief: bool = False) -> None:
        """Run `body` until the condition that it returns is false."""
        with self._block(lambda statements: loops.Repeat(statements, condition, is_brief)):
            condition = body()

    def loop(
        self, stop: Index | int, start: Index | int = 0, role: Role = "serial"
    ) -> Iterator[Index]:
        """Count from `start >= 0` up to `stop`."""
        start, stop = as_index(start), as_index(stop)
        if stop.high <= start.low:
            return
        if role in ("serial", "unrolled") and stop == start + 1:
            yield start
            return
        var = Var(stop.high)
        with self._block(lambda body: loops.For(var, start, stop, role, body)):
            yield Index.of(var)

    def tasks(self, count: int) -> Iterator[Index]:
        return self.loop(count, role="tasks")

    def grid(self, blocks: int, threads: int) -> Iterator[tuple[Index, Index]]:
        """The block and thread numbers of a GPU kernel."""
        for block in self.tasks(blocks):
            for thread in self.loop(threads, role="threads"):
                yield block, thread

    def size(self, value: int) -> Index:
        """A constant that is apt to change with the batch size, and is kept out of the code."""
        return Index(0, [(self._size(value), 1)])

    def at_most(self, index: Index, size: int) -> Index:
        """A non-negative index, clamped to a constant that is kept out of the code."""
        return Index.of(Clamp(index, (0, size), self._size(size)))

    def _size(self, value: int) -> Size:
        return self._sizes.setdefault(value, Size(value + 1))

    def chunk(self, number: Index, size: int, total: Index | int) -> Iterator[Index]:
        """Count through one of the chunks of `size` that cover `range(total)`."""
        left = total - number * size
        is_open = isinstance(total, Index) and size > 1 and total.high > 1
        for offset in self.loop(left.loosely(0, size) if is_open else left.clamp(0, size)):
            yield number * size + offset

    def exact_chunk(self, number: Index, size: int, total: Index | int) -> Iterator[Index]:
        """As `chunk`, with one counter that is known to stay below `total`."""
        return self.loop(((number + 1) * size).clamp(0, as_index(total).high), number * size)

    def where(self, mask: Mask) -> Iterator[None]:
        """Run the body where `mask` holds. It is not emitted if the mask never can."""
        if any(index.high < 0 for index in mask):
            return
        if mask := tuple(index for index in mask if index.low < 0):
            with self.when(self.holds(mask)):
                yield
        else:
            yield

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        with self._block(lambda body: loops.If(condition, body)):
            yield

    @contextmanager
    def aside(self, condition: Expr) -> Iterator[None]:
        """As `when`, for a block that changes no memory. What was known is still known after it."""
        memo, self._memo = self._memo, {}
        with self.when(condition):
            yield
        self._memo = memo

    @contextmanager
    def _block(self, wrap: Callable[[tuple[Statement, ...]], Statement]) -> Iterator[None]:
        outer, self._body = self._body, []
        self._memo.clear()
        yield
        outer.append(wrap(tuple(self._body)))
        self._body = outer
        self._memo.clear()


def _register(dtype: np.dtype, lanes: int, address: Index | None = None) -> Expr:
    """The result of a statement. That of a load remembers its address."""
    return Expr("register", (), dtype, lanes, address)


def _clamped(value: Expr, extent: int) -> Expr:
    """One test also rules out an index that counts from the end, which `value` may allow for."""
    clamped = expr.where(value < 0, 0, expr.where(value < extent, value, extent - 1))
    if value.lanes > 1:
        return clamped
    usual = value
    if value.op == "select":
        test, _, otherwise = value.args
        if test.op == "lt" and test.args[0] is otherwise and _is_zero(test.args[1]):
            usual = otherwise
    return expr.unlikely(usual.view(np.uint64) >= extent, clamped, usual)


def _is_zero(x: Expr) -> bool:
    return x.op == "const" and x.detail == 0


def _dependence(value: Expr) -> Index:
    """The sum of the loop variables on which the loads and positions in `value` depend."""
    seen: dict[Expr, None] = {}
    for node in expr.postorder(value, seen, lambda node: node.args):
        seen[node] = None
    found = {var for x in seen if isinstance(x.detail, Index) for var in x.detail.variables()}
    return Index(0, ((var, 1) for var in found if not var.is_lane))
