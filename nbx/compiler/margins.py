"""Cuts elementwise work on padded or joined arrays at the seams, so that most has no masks."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

from nbx.compiler.fusion import Group
from nbx.ir.builder import Builder
from nbx.ir.graph import Shape, nodes_behind
from nbx.ir.index import Point
from nbx.kernels.common.access import Access, Body, Run
from nbx.ops.joins import Concat, Pad

# Each box is compiled apart, which only many masked loads repay.
_FEWEST_LOADS, _MOST_BOXES = 1 << 18, 9
# A box should hold this many adjacent elements, and this share of a run.
_SHORTEST, _LEAST_SHARE = 16, 1 / 8

_Box = tuple[range, ...]


def boxes(group: Group, body: Body) -> list[tuple[Shape, Body]]:
    """The parts of its work. Empty if that is better left whole."""
    assert group.value
    shape, size = group.value.shape, group.value.size
    ops = [node.op for node in nodes_behind([group.value], group.reads)]
    loads = sum(len(op.lengths) if isinstance(op, Concat) else isinstance(op, Pad) for op in ops)
    if group.indices or loads < 2 or loads * size < _FEWEST_LOADS:
        return []
    access = Access(shape, body)
    runs = access.runs(range(len(shape)))
    found = list(_cut(access, runs))

    def within(box: _Box, b: Builder, at: Point) -> None:
        body(b, access.point(runs, [n + span.start for n, span in zip(at, box, strict=True)]))

    parts = [(tuple(map(len, box)), partial(within, box)) for box in found]
    return [*parts] if 1 < len(parts) <= _MOST_BOXES else []


def _cut(access: Access, runs: Sequence[Run]) -> Iterator[_Box]:
    """Short spans are joined to their short neighbours, and cut no further."""
    if not runs:
        yield ()
        return
    run, *rest = runs
    least = max(_LEAST_SHARE * run.size, _SHORTEST / math.prod(x.size for x in rest))
    ends = sorted({0, run.size, *access.cuts(run)})
    spans = itertools.starmap(range, itertools.pairwise(ends))
    for is_long, some in itertools.groupby(spans, lambda span: len(span) >= least):
        neighbours = list(some)
        if is_long:
            yield from ((span, *box) for span in neighbours for box in _cut(access, rest))
        else:
            yield range(neighbours[0].start, neighbours[-1].stop), *(range(x.size) for x in rest)
