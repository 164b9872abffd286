"""Keeps vector lanes busy in a loop whose rows take different numbers of steps.

A vector goes on until its slowest lane is done. So a task takes a tile of rows through the loop in
ever longer rounds, and between rounds packs the rows that are still running into fewer vectors.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from nbx.compiler.rows.row import Row
from nbx.internals.lazy import dataclass
from nbx.ir import expr
from nbx.ir.expr import Expr
from nbx.ir.graph import Graph, Node, Value, dependents, nodes_behind
from nbx.ir.index import Index, lanes
from nbx.ir.loops import Buffer, Cell
from nbx.kernels.common.sources import Part, Place, Scratch, Source
from nbx.ops.control import STEP, Loop

_FIRST_ROUND, _GROWTH = 8, 4
_TILE_BYTES, _MOST_ROWS = 64 << 10, 1024

_SLOT = np.dtype(np.int32)


@dataclass(frozen=True)
class Split:
    """A row's graph, cut at a loop. `before` makes the state, then the values that are `kept`.

    `after` takes the graph's inputs, the last state and the kept values.
    """

    inputs: Sequence[Value]
    before: Graph
    loop: Node
    kept: Sequence[Value]
    after: Graph

    @staticmethod
    def of(body: Graph, mapped: Sequence[bool]) -> Split | None:
        """At the first open-ended loop, if there is one."""
        node = next((n for n in body.nodes if isinstance(n.op, Loop) and not n.op.steps), None)
        if node is None:
            return None
        state, fixed = node.operands[: len(node.results)], node.operands[len(node.results) :]
        done = set(nodes_behind(node.operands))
        read = [x for n in body.nodes if n not in done and n is not node for x in n.operands]
        shared = {x for x, is_mapped in zip(body.inputs, mapped, strict=True) if not is_mapped}
        varying = dependents(body.inputs, body.outputs)
        handed = [x for x in (*read, *body.outputs) if x.node in done and x in varying]
        kept = list(dict.fromkeys([*(x for x in fixed if x not in shared), *handed]))
        given = (x if x.node else Value(*x.type) for x in kept)
        after = Graph((*body.inputs, *node.results, *given), body.outputs).detached()
        return Split(body.inputs, Graph(body.inputs, (*state, *kept)), node, kept, after)

    @property
    def most_rows(self) -> int:
        """For a tile that stays in cache."""
        nbytes = sum(x.size * x.dtype.itemsize for x in self.before.outputs)
        return min(_TILE_BYTES // nbytes, _MOST_ROWS)


class Tile:
    """Up to `size` rows, which are a whole number of vectors. Each has a slot in local memory."""

    def __init__(self, row: Row, split: Split, size: int) -> None:
        self.row, self.b, self.split, self.size = row, row.b, split, size
        self.arrays = [Scratch((*x.shape, size), x.dtype) for x in split.before.outputs]
        # The slots of the rows that are running, and then the last again to fill a vector.
        self.slots = Buffer(_SLOT, size + row.lanes, local=True)

    def places(self, slots: Index) -> list[Place]:
        return [Part(x, x.shape[:-1], lambda at: (*at, slots)) for x in self.arrays]

    def vector(self, number: Index) -> Index:
        return number * self.row.lanes + lanes(self.row.lanes)

    def enter(self, number: Index, inputs: Sequence[Source]) -> None:
        slots = self.vector(number)
        self.row.run(self.split.before, inputs, self.places(slots))
        self.b.store(self.slots, slots, self.b.position(slots, _SLOT))

    def leave(self, number: Index, inputs: Sequence[Source], outputs: Sequence[Place]) -> None:
        self.row.run(self.split.after, [*inputs, *self.places(self.vector(number))], outputs)

    def iterate(self, vectors: Index, inputs: Sequence[Source]) -> None:
        """Takes every row to the end of the loop. Only those `inputs` that rows share are read."""
        b, whole = self.b, self.b.position(vectors * self.row.lanes, _SLOT)
        b.set(running := Cell(_SLOT, 1), whole)
        b.set(taken := Cell(STEP.dtype, 1), expr.const(0, STEP.dtype))

        def round_() -> Expr:
            count, start = b.get(running), b.get(taken)
            stop = expr.where(start < 2**58, start * _GROWTH + _FIRST_ROUND, 2**62)
            rows = b.index(count, self.size + 1)
            for number in b.loop((rows + self.row.lanes - 1) // self.row.lanes):
                self._advance(number, count.eq(whole), inputs, start, stop)
            self._pack(rows, running)
            b.set(taken, stop)
            return b.get(running) > 0

        b.repeat(round_)

    def _advance(
        self, number: Index, is_whole: Expr, inputs: Sequence[Source], start: Expr, stop: Expr
    ) -> None:
        row, split, node = self.row, self.split, self.split.loop
        assert isinstance(node.op, Loop)
        carried, fixed = node.op.carried, node.operands[node.op.carried :]
        state = [row.allocate(x) for x in node.results]
        own = {x: row.allocate(x) for x in split.kept if x in fixed}
        for places in self._places_of(number, is_whole):
            kept = dict(zip(split.kept, places[carried:], strict=True))
            row.copy([*places[:carried], *map(kept.__getitem__, own)], [*state, *own.values()])
        sources = dict(zip(split.inputs, inputs, strict=True)) | own
        row.loop(node, node.op, [sources[x] for x in fixed], state, (start, stop))
        for places in self._places_of(number, is_whole):
            row.copy(state, places[:carried])

    def _places_of(self, number: Index, is_whole: Expr) -> Iterator[list[Place]]:
        """Until some row has finished, a vector's slots are adjacent and need no gather."""
        b = self.b
        with b.when(is_whole):
            yield self.places(self.vector(number))
        with b.when(~is_whole):
            yield self.places(b.index(b.load(self.slots, self.vector(number)), self.size))

    def _pack(self, rows: Index, running: Cell) -> None:
        b = self.b
        b.set(running, expr.const(0, _SLOT))
        for number in b.loop(rows):
            slot, count = b.load(self.slots, number), b.get(running)
            flag = self.arrays[0].load(b, (b.index(slot, self.size),))
            assert isinstance(flag, Expr)
            b.store(self.slots, b.index(count, self.size), slot)
            b.set(running, count + flag.to(_SLOT))
        count = b.get(running)
        last = b.load(self.slots, b.index(count - 1, self.size))
        b.store(self.slots, b.index(count, self.size + 1) + lanes(self.row.lanes), last)
