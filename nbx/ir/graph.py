"""The array graph: immutable values, each made by one node from earlier values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nbx.errors import Location, user_location
from nbx.internals.lazy import dataclass
from nbx.ir.printer import type_name

Shape = tuple[int, ...]

_serial = itertools.count()


class Type(NamedTuple):
    shape: Shape
    dtype: np.dtype

    def __str__(self) -> str:
        return f"{type_name(self.dtype)}[{','.join(map(str, self.shape))}]"


class Op:
    """What a node does. The primitives are in `nbx.ops`.

    Equal operations share a node, and bodies with equal text share a graph. So each is a frozen
    dataclass, and its `str` shows every field that the types of its operands and results do not.
    """

    def infer(self, *operands: Value) -> Sequence[Type]:
        """The types of the results."""
        raise NotImplementedError(f"{type(self).__name__} has no rule for `infer`")


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """An array: a result of `node`, or a parameter if there is none."""

    shape: Shape
    dtype: np.dtype
    node: Node | None = None

    @property
    def type(self) -> Type:
        return Type(self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def op(self) -> Op | None:
        return self.node.op if self.node else None

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.node.operands if self.node else ()


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: Op
    operands: tuple[Value, ...]
    origin: Location | None = None
    serial: int = field(default_factory=lambda: next(_serial))

    @cached_property
    def results(self) -> tuple[Value, ...]:
        return tuple(Value(*type_, self) for type_ in self.op.infer(*self.operands))


class Sharing:
    """While one is in force, the same operation on the same operands gives the same node."""

    def __init__(self, on_growth: Callable[[int], None]) -> None:
        self._nodes: dict[tuple[Op, tuple[Value, ...]], Node] = {}
        self._on_growth = on_growth
        self.graphs: dict[str, Graph] = {}

    @contextmanager
    def in_force(self) -> Iterator[None]:
        token = _sharing.set(self)
        try:
            yield
        finally:
            _sharing.reset(token)
            self._nodes.clear()

    def node(self, op: Op, operands: tuple[Value, ...]) -> Node:
        found = self._nodes.get(key := (op, operands))
        if found is None:
            self._nodes[key] = found = Node(op, operands, _origin.get() or user_location())
            self._on_growth(len(self._nodes))
        return found


_sharing: ContextVar[Sharing | None] = ContextVar("nbx_sharing", default=None)
_origin: ContextVar[Location | None] = ContextVar("nbx_origin", default=None)


def make(op: Op, operands: Iterable[Value]) -> tuple[Value, ...]:
    """The results of `op`."""
    if sharing := _sharing.get():
        return sharing.node(op, tuple(operands)).results
    return Node(op, tuple(operands), _origin.get()).results


def origin() -> Location | None:
    """The line of the node that a pass is rewriting."""
    return _origin.get()


def copying(nodes: Iterable[Node]) -> Iterator[Node]:
    """For a pass that rewrites a graph: what it makes from a node keeps that node's line."""
    before = _origin.get()
    try:
        for node in nodes:
            _origin.set(node.origin or before)
            yield node
    finally:
        _origin.set(before)


Remake = Callable[[Op, list[Value]], Sequence[Value]]


def remade(
    nodes: Iterable[Node],
    copies: dict[Value, Value],
    wanted: Iterable[Value],
    remake: Remake = make,
) -> tuple[Value, ...]:
    """Makes the nodes again from the `copies` of their operands, and gives those of the `wanted`.

    Each result that has no copy yet gains one. `remake` may put something else in a node's place.
    """
    for node in copying(nodes):
        results = remake(node.op, [copies.get(x, x) for x in node.operands])
        for old, new in zip(node.results, results, strict=True):
            copies.setdefault(old, new)
    return tuple(copies.get(x, x) for x in wanted)


def interned(graph: Graph) -> Graph:
    """One object for all equal bodies, so that the nodes which hold them can be shared too."""
    sharing = _sharing.get()
    return sharing.graphs.setdefault(str(graph), graph) if sharing else graph


def nodes_behind(values: Iterable[Value], stop: Container[Value] = ()) -> list[Node]:
    """The nodes that `values` depend on, oldest first, looking no further back than `stop`."""
    seen: set[Node] = set()
    stack = list(values)
    while stack:
        value = stack.pop()
        if value.node and value.node not in seen and value not in stop:
            seen.add(value.node)
            stack.extend(value.node.operands)
    return sorted(seen, key=lambda node: node.serial)


def dependents(sources: Iterable[Value], outputs: Iterable[Value]) -> set[Value]:
    """`sources`, and the values on the way from them to `outputs`."""
    found = set(sources)
    for node in nodes_behind(outputs, found):
        if not found.isdisjoint(node.operands):
            found.update(node.results)
    return found


class Past:
    """Holds every value made by a node before this was, so that a search can stop at them."""

    def __init__(self) -> None:
        self.serial = next(_serial)

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and bool(value.node and value.node.serial < self.serial)


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @cached_property
    def nodes(self) -> list[Node]:
        return nodes_behind(self.outputs, set(self.inputs))

    def inline(self, arguments: Sequence[Value], remake: Remake = make) -> tuple[Value, ...]:
        """The outputs for other inputs."""
        copies = dict(zip(self.inputs, arguments, strict=True))
        return remade(self.nodes, copies, self.outputs, remake)

    def detached(self) -> Graph:
        """A copy whose inputs are not the results of any node."""
        inputs = tuple(Value(*x.type) for x in self.inputs)
        return Graph(inputs, self.inline(inputs))

    @staticmethod
    def of(function: Callable[..., Sequence[Value]], types: Iterable[Type]) -> Graph:
        inputs = tuple(Value(*type_) for type_ in types)
        return Graph(inputs, tuple(function(*inputs)))

    def __reduce__(self) -> tuple[Callable[..., Graph], tuple[object, ...]]:
        """As a flat list, since a graph is too deep for pickle, and serials are a process's own."""
        values = [*self.inputs, *(x for node in self.nodes for x in node.results)]
        numbers = {x: n for n, x in reversed(list(enumerate(values)))}
        steps = [(node.op, [*map(numbers.get, node.operands)], node.origin) for node in self.nodes]
        return _rebuild, ([x.type for x in self.inputs], steps, [*map(numbers.get, self.outputs)])

    def __str__(self) -> str:
        names: dict[Value, str] = {}

        def define(values: Iterable[Value]) -> str:
            return ", ".join(f"{names.setdefault(v, f'%{len(names)}')}: {v.type}" for v in values)

        def use(values: Iterable[Value]) -> str:
            return ", ".join(names[value] for value in values)

        lines = [f"graph({define(self.inputs)}):"]
        for node in self.nodes:
            head, *body = str(node.op).splitlines()
            lines.append(f"  {define(node.results)} = {head} {use(node.operands)}".rstrip())
            lines += [f"    {line}" for line in body]
        return "\n".join([*lines, f"  return {use(self.outputs)}"])


def _rebuild(
    inputs: Sequence[Type],
    steps: Sequence[tuple[Op, Sequence[int], Location | None]],
    outputs: Sequence[int],
) -> Graph:
    values = [Value(*type_) for type_ in inputs]
    for op, operands, line in steps:
        values += Node(op, tuple(values[n] for n in operands), line).results
    return Graph(tuple(values[: len(inputs)]), tuple(values[n] for n in outputs))
