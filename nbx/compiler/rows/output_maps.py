"""Lets a row kernel store straight into an output that rearranges or crops its result."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from nbx.compiler.rows.each import Each, OutputMap
from nbx.internals.lazy import dataclass
from nbx.ir import expr
from nbx.ir.builder import Builder
from nbx.ir.graph import Graph, Node, Shape, Value, copying, make
from nbx.ir.index import Index, Mask, Point, Var, lanes, ravel, within
from nbx.ir.scalar.elements import Element
from nbx.kernels.common.sources import Array, Part, Place, Scratch
from nbx.ops.views import Rearrangement, View


def redirected(graph: Graph) -> Graph:
    """The same graph, with such rearrangements made part of each `Each`."""
    readers = Counter(x for node in graph.nodes for x in node.operands) + Counter(graph.outputs)
    found = {}
    for output in graph.outputs:
        source, output_map = _traced_back(output, readers)
        if output_map and isinstance(source.op, Each) and _keeps_runs(source.shape, output_map):
            found[source] = output, output_map
    if not found:
        return graph
    copies = {x: x for x in graph.inputs}
    for node in copying(graph.nodes):
        if node.results[0] in copies or any(x not in copies for x in node.operands):
            continue
        op, results = node.op, node.results
        if isinstance(op, Each):
            results, output_maps = zip(*(found.get(x, (x, ())) for x in results), strict=True)
            op = replace(op, output_maps=output_maps)
        copies.update(zip(results, make(op, [copies[x] for x in node.operands]), strict=True))
    return Graph(graph.inputs, tuple(copies[x] for x in graph.outputs))


def _traced_back(output: Value, readers: Counter[Value]) -> tuple[Value, OutputMap]:
    x, moves = output, []
    while x.size and x.node and isinstance(x.op, Rearrangement):
        (operand,) = x.node.operands
        is_undone = x.op.is_invertible(operand.shape) or (x is output and _is_crop(x.node))
        if readers[operand] > 1 or not is_undone:
            break
        moves.append(x.op)
        x = operand
    return x, tuple(reversed(moves))


def _is_crop(node: Node) -> bool:
    """Whether a view takes a box from the start of its operand, with the axes in any order."""
    if not isinstance(op := node.op, View):
        return False
    steps = np.array([c.steps for c in op.coordinates]).reshape(len(op.coordinates), len(op.shape))
    return (
        not any(c.start for c in op.coordinates)
        and set(steps.flat) <= {0, 1}
        and steps.sum(0).tolist() == [int(size > 1) for size in op.shape]
        and steps.sum(1).max(initial=0) <= 1
    )


def _destination(shape: Shape, output_map: OutputMap, at: Point) -> Point:
    for move in output_map:
        at, shape = move.destination(at, shape), move.shape
    return at


def _keeps_runs(shape: Shape, output_map: OutputMap) -> bool:
    """Neighbours must stay neighbours, or else a copy of its own would transpose them faster."""
    axes = list(map(Var, shape))
    address = ravel(
        _destination(shape, output_map, tuple(map(Index.of, axes))), output_map[-1].shape
    )
    return all(address.stride(axis) == 1 for axis in [x for x in axes if x.extent > 1][-1:])


def places(op: Each, arrays: list[Array]) -> list[Place]:
    """Each result as the rows see it, given the memory that it ends up in."""

    def place(array: Array, row: Value, output_map: OutputMap) -> Place:
        shapes = [(*op.rows, *row.shape), *(move.shape for move in output_map)]
        whole: Place = array
        if (
            output_map
            and isinstance(last := output_map[-1], View)
            and not last.is_invertible(shapes[-2])
        ):
            whole, output_map = _Cropped(array, shapes[-2], last), output_map[:-1]
        return Part(whole, shapes[0], partial(_destination, shapes[0], output_map))

    return list(map(place, arrays, op.body.outputs, op.output_maps or [()] * len(arrays)))


@dataclass(frozen=True)
class _Cropped:
    """An array of which only a `view` is kept. Stores to the rest are dropped."""

    array: Array
    shape: Shape
    view: View
    cost = 0

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def _inside(self, at: Point) -> Mask:
        last = self.view.source(tuple(Index(size - 1) for size in self.view.shape), self.shape)
        pairs = zip(at, last, strict=True)
        return tuple(side for index, end in pairs for side in within(index, end + 1))

    def load(self, b: Builder, at: Point, mask: Mask = ()) -> Element:
        return self.array.load(b, self.view.destination(at, self.shape), mask + self._inside(at))

    def store(self, b: Builder, at: Point, value: Element) -> None:
        inside, at = self._inside(at), self.view.destination(at, self.shape)
        for _ in b.where(tuple(side for side in inside if not side.lane)):
            if not (by_lane := tuple(side for side in inside if side.lane)):
                self.array.store(b, at, value)
                continue
            is_kept = b.holds(by_lane)
            is_cut = expr.any_lane(~is_kept)
            with b.when(~is_cut):
                self.array.store(b, at, value)
            with b.when(is_cut & expr.any_lane(is_kept)):
                address = b.position(ravel(at, self.array.shape), np.int64)
                self._store_by_lane(b, expr.where(is_kept, address, -1), value)

    def _store_by_lane(self, b: Builder, addresses: expr.Expr, value: Element) -> None:
        count, size = addresses.lanes, int(np.prod(self.array.shape))
        where, what = (Scratch((count,), x, private=True) for x in (addresses.dtype, self.dtype))
        where.store(b, (lanes(count),), addresses)
        what.store(b, (lanes(count),), value)
        for lane in b.loop(count):
            address = where.load(b, (lane,))
            assert isinstance(address, expr.Expr)
            with b.when(address >= 0):
                flat = replace(self.array, shape=(size,))
                flat.store(b, (b.index(address, size),), what.load(b, (lane,)))
