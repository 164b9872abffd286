"""Reads at positions that come from data, and writes to part of an array."""

from collections.abc import Sequence
from dataclasses import replace

from nbx.internals.lazy import dataclass
from nbx.ir.builder import Builder
from nbx.ir.expr import Expr
from nbx.ir.graph import Node, Shape, Type, Value, make
from nbx.ir.index import Mask, Point
from nbx.ir.scalar.elements import Element
from nbx.ops import views
from nbx.ops.base import Derivatives, Fusible, Primitive, Read
from nbx.ops.elementwise import full, scalar_constant
from nbx.ops.tangents import zeros_like
from nbx.ops.views import View


def picked(
    b: Builder, op: "Gather | Update", shape: Shape, indices: Sequence[Element], at: Point
) -> Point:
    """Position `at` of (batch, picks, rest) in a `shape` of (batch, indexed, rest).

    An index out of range counts as the nearest one in range, so no stray memory is touched.
    Only the compiler sets `in_bounds`, where it has proved that none is.
    """
    batch, chosen = op.batch_rank, []
    for index, size in zip(indices, shape[batch:], strict=False):
        assert isinstance(index, Expr)
        chosen.append(b.index(index, size, op.in_bounds))
    rest = len(shape) - batch - len(indices)
    return (*at[:batch], *chosen, *at[len(at) - rest :])


@dataclass(frozen=True)
class Gather(Fusible):
    """Picks from the first operand, as `picked` says. The indices have the result's shape."""

    batch_rank: int
    in_bounds: bool = False

    routes = True

    @property
    def cost(self) -> int:
        """Indices that are in bounds are scalars, so it reads much as a view does."""
        return 1 if self.in_bounds else 5

    def __str__(self) -> str:
        return f"gather[batch {self.batch_rank}{', in bounds' if self.in_bounds else ''}]"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [Type(operands[1].shape, operands[0].dtype)]

    def picks(self, operands: Sequence[Value]) -> tuple[Sequence[Value], Shape]:
        """The indices, and the sizes of the axes that they pick along."""
        return operands[1:], operands[0].shape[self.batch_rank :][: len(operands) - 1]

    def keeps_position(self, operand: int) -> bool:
        return operand > 0

    def element(self, node: Node, b: Builder, read: Read, at: Point, mask: Mask) -> Element:
        x, *indices = node.operands
        found = [read(index, at, mask) for index in indices]
        return read(x, picked(b, self, x.shape, found, at), mask)

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        return Gather(self.batch_rank + 1).apply(*operands)

    def row(self, node: Node) -> Primitive | None:
        return Gather(self.batch_rank - 1) if self.batch_rank else None

    def jvp(self, node: Node, tangents: Derivatives) -> Derivatives:
        return [tangents[0] and self(tangents[0], *node.operands[1:])]

    def vjp(self, node: Node, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
        (c,), (x, *indices) = cotangents, node.operands
        op = Update(x.shape, views.identity(x.shape), self.batch_rank, "add")
        return [c and op(zeros_like(x), c, *indices), *(None for _ in indices)]


@dataclass(frozen=True)
class Update(Primitive):
    """The first operand, with the second written to `region` of it once reshaped to `base`.

    Any further operands are indices into that region, as `picked` says, with the second's shape.
    Picks are written in order, unless they are known to be `distinct`. `combine` names a scalar
    function of the old element and the new, or of the old one "alone", as in "negative alone".
    It works in the dtype of the new.
    """

    base: Shape
    region: View
    batch_rank: int = 0
    combine: str | None = None
    distinct: bool = False
    in_bounds: bool = False

    def __str__(self) -> str:
        flags = {"distinct": self.distinct, "in bounds": self.in_bounds}
        options = [str(self.region), f"batch {self.batch_rank}", self.combine]
        options += (name for name, is_set in flags.items() if is_set)
        return f"update[{list(self.base)} {', '.join(filter(None, options))}]"

    def infer(self, *operands: Value) -> Sequence[Type]:
        return [operands[0].type]

    def batch(self, operands: Sequence[Value], mapped: Sequence[bool]) -> tuple[Value, ...]:
        size = operands[0].shape[0]
        base, region = (size, *self.base), self.region.batched(size)
        op = replace(self, base=base, region=region, batch_rank=self.batch_rank + 1)
        return op.apply(*operands)

    def row(self, node: Node) -> Primitive | None:
        region, is_indexed = self.region.unbatched(self.base), len(node.operands) > 2
        if not region or self.base[0] != node.results[0].shape[0] or is_indexed > self.batch_rank:
            return None
        batch_rank = max(0, self.batch_rank - 1)
        return replace(self, base=self.base[1:], region=region, batch_rank=batch_rank)

    @property
    def routes(self) -> bool:
        return self.combine in (None, "add")

    def picks(self, operands: Sequence[Value]) -> tuple[Sequence[Value], Shape]:
        return operands[2:], self.region.shape[self.batch_rank :][: len(operands) - 2]

    def added_to(self, node: Node, total: Value) -> Value | None:
        return added(total, parts) if (parts := additions(node.results[0])) else None

    def read(self, x: Value, indices: Sequence[Value]) -> Value:
        """The part of `x` that would be written."""
        part = views.view(views.reshape(x, self.base), self.region.shape, self.region.coordinates)
        return Gather(self.batch_rank)(part, *indices) if indices else part


def additions(x: Value) -> list[Node]:
    """The updates that add to parts of an array of zeros, if that is all that `x` is."""
    parts = []
    while x.node and isinstance(x.op, Update) and x.op.combine == "add":
        parts.append(x.node)
        x = x.node.operands[0]
    return parts[::-1] if scalar_constant(x) == 0 else []


def added(total: Value, parts: Sequence[Node]) -> Value:
    """`total`, with some `additions` made to it."""
    for part in parts:
        (total,) = make(part.op, [total, *part.operands[1:]])
    return total


def picks_shape(shape: Shape, indices: Sequence[Value], batch: int) -> Shape:
    return (*indices[0].shape, *shape[batch + len(indices) :])


def _widened(indices: Sequence[Value], shape: Shape) -> list[Value]:
    return [views.place(index, shape, range(index.ndim)) for index in indices]


def gather(x: Value, indices: Sequence[Value], batch: int = 0) -> Value:
    """`x` is (batch..., indexed..., rest...), and each of `indices` is (batch..., picks...)."""
    shape = picks_shape(x.shape, indices, batch)
    return Gather(batch)(x, *_widened(indices, shape)) if x.size else full(shape, 0, x.dtype)


def update(old: Value, op: Update, new: Value, indices: Sequence[Value] = ()) -> Value:
    """`indices` are as `gather` takes them."""
    if not new.size or not old.size or 0 in op.region.shape:
        return old
    return op(old, new, *_widened(indices, new.shape))


def scatter(
    old: Value,
    indices: Sequence[Value],
    new: Value,
    batch: int = 0,
    combine: str | None = None,
    distinct: bool = False,
) -> Value:
    """`old`, with `new` put where `gather` would pick."""
    op = Update(old.shape, views.identity(old.shape), batch, combine, distinct)
    return update(old, op, views.broadcast(new, picks_shape(old.shape, indices, batch)), indices)
