"""Calls of machine code that others have compiled. A target that cannot make one uses `HostCall`.

The operands start with whether the call is reached, the code's address, and that of a function to
tell if it fails. The first result is a token, or 0 if it has failed. The code has no effects.
"""

from collections.abc import Mapping, Sequence

from nbx.internals.lazy import dataclass
from nbx.ir.graph import Node, Type, Value
from nbx.ops.base import Primitive
from nbx.ops.host_calls import CallOut, HostCall

HEAD = 3
"""How many operands come before the arguments."""


@dataclass(frozen=True)
class NativeCall(HostCall):
    """On whole arrays. The arguments that are `written` become its last results, in place."""

    written: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"native_{super().__str__()}"

    @property
    def overwrites(self) -> Mapping[int, int]:
        first = 1 + len(self.callee.results) - len(self.written)
        return {HEAD + argument: first + n for n, argument in enumerate(self.written)}

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        return super().batch(operands, [m or n in self.overwrites for n, m in enumerate(mapped)])


@dataclass(frozen=True)
class NativeMap(CallOut):
    """On each element, so it is part of a kernel like any other function of scalars.

    On a GPU it has the `symbol` of a device function, and no use for the addresses.
    """

    symbol: str | None = None

    runs_in_row = reads_once = True

    def __str__(self) -> str:
        return f"native_map[{self.callee.name} at {id(self.callee):#x}]"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return self.callee.types(operands[0].shape)

    def row(self, node: Node) -> Primitive:
        return self
