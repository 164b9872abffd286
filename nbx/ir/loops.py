"""The loop IR: structured statements over flat buffers, for every target."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Literal

import numpy as np

from nbx.internals.lazy import dataclass
from nbx.ir.expr import Expr
from nbx.ir.index import Index, Size, Var


@dataclass(frozen=True, eq=False)
class Buffer:
    """Flat memory. A local buffer belongs to one CPU thread, or is shared by one GPU block.

    A private buffer is a small one on a thread's stack, which LLVM may keep in registers.
    """

    dtype: np.dtype
    size: int
    local: bool = False
    private: bool = False
    # A table that its kernels only read, and that the program passes to them.
    contents: np.ndarray | None = None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_far(self) -> bool:
        """Whether it is too large to be found in a cache near a CPU core."""
        return self.nbytes >= 4 << 20 and not self.local


@dataclass(frozen=True, eq=False)
class Cell:
    """A mutable variable of one thread."""

    dtype: np.dtype
    lanes: int


@dataclass(frozen=True)
class Load:
    """Lanes that the mask turns off touch no memory, and their result is arbitrary."""

    result: Expr
    buffer: Buffer
    address: Index
    mask: Expr | None


@dataclass(frozen=True)
class Store:
    buffer: Buffer
    address: Index
    value: Expr


@dataclass(frozen=True)
class Get:
    result: Expr
    cell: Cell


@dataclass(frozen=True)
class Set:
    cell: Cell
    value: Expr


Role = Literal["serial", "unrolled", "expanded", "tasks", "threads"]


@dataclass(frozen=True)
class For:
    """A loop. `tasks` are shared out among CPU threads or GPU blocks; `threads` fill one block.

    An `expanded` loop is left for LLVM to unroll, which is quicker than emitting a long body again.
    Only a serial loop may have bounds that are not constants.
    """

    var: Var
    start: Index
    stop: Index
    role: Role
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class If:
    condition: Expr
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Repeat:
    """Run the body, and again for as long as it leaves `condition` true."""

    body: tuple[Statement, ...]
    condition: Expr
    # Whether it is sure to end soon, and so need not heed Ctrl-C.
    is_brief: bool = False


@dataclass(frozen=True)
class Barrier:
    """Wait for every thread of the block, and see what they wrote to local buffers."""


@dataclass(frozen=True)
class Shuffle:
    """Take a 32-bit value from the warp lane whose number differs by `xor`. All lanes must join."""

    result: Expr
    value: Expr
    xor: int


@dataclass(frozen=True)
class Instruction:
    """Something that only some machines can do. `places` are the memory that it touches."""

    name: str
    results: tuple[Expr, ...]
    operands: tuple[Expr, ...]
    places: tuple[tuple[Buffer, Index], ...]


CALL = "call"
"""Calls the first operand with a table of pointers to the places. If its result is not 0, also the
second. The first has Numba's convention, in which pointers for a result and an error come first."""

CLOCK = "clock"
"""Gives the CPU's count of ticks."""

CALL_DEVICE = "call_device"
"""Followed by the symbol of a function that `Target.link` has taken, which gets the operands."""

Block = For | If | Repeat
Statement = Load | Store | Get | Set | Block | Barrier | Shuffle | Instruction


def walk(body: tuple[Statement, ...]) -> Iterator[Statement]:
    stack = [*reversed(body)]
    while stack:
        yield (statement := stack.pop())
        if isinstance(statement, Block):
            stack += reversed(statement.body)


@dataclass(frozen=True, eq=False)
class Kernel:
    """`name` says which schedule made it. `work` is a rough count of scalar operations.

    Each call gives it memory for its `parameters`, and a 64-bit value for each of its `arguments`.
    """

    name: str
    body: tuple[Statement, ...]
    work: int
    arguments: tuple[Var, ...] = ()
    sizes: tuple[Size, ...] = ()

    @cached_property
    def statements(self) -> list[Statement]:
        """At any depth."""
        return list(walk(self.body))

    @cached_property
    def _buffers(self) -> list[Buffer]:
        found: list[Buffer] = []
        for statement in self.statements:
            if isinstance(statement, Load | Store):
                found.append(statement.buffer)
            elif isinstance(statement, Instruction):
                found += [buffer for buffer, _ in statement.places]
        return list(dict.fromkeys(found))

    @cached_property
    def parameters(self) -> list[Buffer]:
        return [buffer for buffer in self._buffers if not buffer.local and not buffer.private]

    @cached_property
    def locals(self) -> list[Buffer]:
        return [buffer for buffer in self._buffers if buffer.local]

    @cached_property
    def privates(self) -> list[Buffer]:
        return [buffer for buffer in self._buffers if buffer.private]

    @cached_property
    def written(self) -> set[Buffer]:
        """Those that a `Store` changes. On a GPU, an `Instruction` writes only to local ones."""
        return {s.buffer for s in self.statements if isinstance(s, Store)}

    @cached_property
    def may_not_end(self) -> bool:
        return any(isinstance(s, Repeat) and not s.is_brief for s in self.statements)

    @cached_property
    def tasks(self) -> int:
        return self._extent("tasks")

    @cached_property
    def threads(self) -> int:
        return self._extent("threads")

    def _extent(self, role: Role) -> int:
        loops = (s for s in self.statements if isinstance(s, For) and s.role == role)
        return next((loop.stop.const for loop in loops), 1)
