"""Chooses the fewest bytes to keep, from which the rest can be computed again: a minimum cut."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable

from nbx.ir.graph import Value, dependents, nodes_behind

# A value is two vertices, its way in and its way out, and the edge between them has its cost.
_Vertex = tuple[Value | None, bool]
_Network = defaultdict[_Vertex, dict[_Vertex, float]]
_SOURCE: _Vertex = None, False
_SINK: _Vertex = None, True


def cheapest(sources: set[Value], wanted: list[Value], cost: Callable[[Value], int]) -> list[Value]:
    """Values from which all that is `wanted` follows with no other of the `sources`.

    Of choices that cost the same, it is the one nearest to the sources.
    """
    lost = dependents(sources, wanted)
    values = [x for node in nodes_behind(wanted, sources) for x in node.operands]
    values = [x for x in dict.fromkeys((*values, *wanted)) if x in lost]
    room = _network(values, sources, set(wanted), cost)
    while _SINK in (parents := _search(room)):
        _augment(room, parents)
    return [x for x in values if (x, False) in parents and (x, True) not in parents]


def _network(
    values: Iterable[Value],
    sources: Container[Value],
    wanted: Container[Value],
    cost: Callable[[Value], int],
) -> _Network:
    room: _Network = defaultdict(dict)
    for x in values:
        room[x, False][x, True] = cost(x)
        if x in wanted:
            room[x, True][_SINK] = math.inf
        if x in sources:
            room[_SOURCE][x, False] = math.inf
        elif x.node:
            for operand in x.node.operands:
                room[operand, True][x, False] = math.inf
    return room


def _search(room: _Network) -> dict[_Vertex, _Vertex]:
    """The vertices that more could flow to, and where it would come from."""
    parents, queue = {_SOURCE: _SOURCE}, deque([_SOURCE])
    while queue and _SINK not in parents:
        for vertex, left in room[parent := queue.popleft()].items():
            if left and vertex not in parents:
                parents[vertex] = parent
                queue.append(vertex)
    return parents


def _augment(room: _Network, parents: dict[_Vertex, _Vertex]) -> None:
    path, vertex = [], _SINK
    while vertex != _SOURCE:
        path.append((parents[vertex], vertex))
        vertex = parents[vertex]
    flow = min(room[start][end] for start, end in path)
    for start, end in path:
        room[start][end] -= flow
        room[end][start] = room[end].get(start, 0) + flow
