"""Constants, counting, and functions applied element by element."""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.expr import rarely
from nbx.ir.graph import Node, Shape, Type, Value
from nbx.ir.index import Mask, Point
from nbx.ir.layout import broadcast_shapes
from nbx.ir.printer import constant_text
from nbx.ir.scalar import elements, table
from nbx.ir.scalar.elements import Element
from nbx.ops import views
from nbx.ops.base import Fusible, Primitive, Read

EXTREMES = ("maximum", "minimum", "fmax", "fmin")
# These only add, negate or convert their operands, or parts of them.
ADDITIVE = frozenset("add subtract negative positive cast real imag complex conjugate".split())


@dataclass(frozen=True, eq=False)
class Const(Fusible):
    """A scalar, which becomes part of the code, or an array, which the program takes as input."""

    array: np.ndarray

    cost = 0

    def _identity(self) -> Hashable:
        return id(self.array) if self.array.ndim else (self.array.dtype, self.array.tobytes())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __str__(self) -> str:
        return "const" if self.array.ndim else f"const {constant_text(self.array.item())}"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type(self.array.shape, self.array.dtype)]

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        return elements.constant(self.array[()], self.array.dtype)


class Unset(Const):
    """A zero that no one depends on. So a large array of them need not be written."""

    def _identity(self) -> Hashable:
        return self.array.dtype, None

    def __str__(self) -> str:
        return "unset"


@dataclass(frozen=True)
class Iota(Fusible):
    """0, 1, 2, ... as integers, which wrap."""

    size: int
    dtype: np.dtype

    def __str__(self) -> str:
        return "iota"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type((self.size,), self.dtype)]

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        return b.position(at[0], self.dtype)


@dataclass(frozen=True)
class Map(Fusible):
    """A cast, or a function from the scalar table, on operands of one shape."""

    function: str
    dtype: np.dtype

    def __str__(self) -> str:
        return self.function

    @property
    def cost(self) -> int:
        return 1 if self.function == "cast" else table.FUNCTIONS[self.function].cost

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type(operands[0].shape, self.dtype)]

    def keeps_position(self, operand: int) -> bool:
        return True

    def row(self, node: Node) -> Primitive:
        return self

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        args = [read(operand, at, mask) for operand in node.operands]
        if self.function == "cast":
            return elements.cast(args[0], self.dtype)
        return table.evaluate(self.function, args, node.operands[0].dtype, self.dtype)

    @property
    def routes(self) -> bool:
        return self.function in ("where", *EXTREMES)

    def drops(self, node: Node) -> bool:
        return self.routes


class Rarely(Map):
    """A `where` whose condition seldom holds, so that what it picks is computed only then."""

    def __str__(self) -> str:
        return "where[rarely]"

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        condition, x, y = (read(operand, at, mask) for operand in node.operands)
        return elements.partwise(partial(rarely, *elements.parts(condition)), x, y)


def full(shape: Shape, fill: object, dtype: DTypeLike) -> Value:
    return views.broadcast(Const(np.array(fill, dtype))(), shape)


def empty(shape: Shape, dtype: DTypeLike) -> Value:
    return views.broadcast(Unset(np.zeros((), dtype))(), shape)


def scalar_constant(x: Value) -> np.number | np.bool_ | None:
    """The number that fills `x`, or None if the graph does not show that one does."""
    if x.node and isinstance(x.op, views.View):
        (x,) = x.node.operands
    return x.op.array.flat[0] if isinstance(x.op, Const) and not x.shape else None


def counter_dtype(count: int) -> np.dtype:
    """The narrowest index type for `range(count)`, so that the most fit in a vector."""
    return np.dtype(np.int32 if count < 2**31 else np.int64)


def iota(shape: Shape, axis: int, dtype: np.dtype) -> Value:
    counter = dtype if dtype.kind in "iu" else counter_dtype(shape[axis])
    return views.place(cast(Iota(shape[axis], counter)(), dtype), shape, [axis])


def cast(x: Value, dtype: DTypeLike) -> Value:
    return x if x.dtype == dtype else Map("cast", np.dtype(dtype))(x)


def apply(function: str, *operands: Value, dtype: DTypeLike | None = None) -> Value:
    """Map with broadcasting. The result has the last operand's dtype unless told otherwise."""
    shapes = {operand.shape for operand in operands}
    shape = shapes.pop() if len(shapes) == 1 else broadcast_shapes(*shapes)
    op = Map(function, operands[-1].dtype if dtype is None else np.dtype(dtype))
    return op(*(views.broadcast(operand, shape) for operand in operands))
