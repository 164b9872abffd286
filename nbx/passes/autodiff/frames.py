"""Builds loops over named values. A name is any `Value`, and most are those of a loop's body."""

from collections.abc import Callable, Iterable, Sequence

from nbx.ir.graph import Graph, Value, interned, nodes_behind, remade
from nbx.ops.control import FLAG, STEP, Loop
from nbx.ops.elementwise import apply, full, scalar_constant

Frame = dict[Value, Value]
"""What each name stands for."""

RUNNING = Value(*FLAG)
"""The flag of the loop that is being built."""


def name_for(x: Value) -> Value:
    return Value(*x.type)


def stand_in(x: Value) -> Value:
    """A constant stands for itself, so that rules can still see it."""
    return name_for(x) if scalar_constant(x) is None else x


def nbytes(values: Iterable[Value]) -> int:
    return sum(x.size * x.dtype.itemsize for x in values)


def evaluate(outputs: Frame, frame: Frame) -> Frame:
    """The `outputs`, made again with what the frame has in place of its names."""
    found = remade(nodes_behind(outputs.values(), frame), dict(frame), outputs.values())
    return dict(zip(outputs, found, strict=True))


def looped(
    step: Callable[[Value, Frame], Frame],
    frame: Frame,
    state: Iterable[Value],
    steps: int | None,
    scanned: Sequence[Value] = (),
    stacked: Iterable[Value] = (),
) -> Frame:
    """The last `state` and `RUNNING`, and the stacks. The loop reads only what it needs.

    `step` takes its number and a frame of its own. It gives the state that changes, and the rows.
    """
    number, state, stacked = Value(*STEP), [RUNNING, *state], list(stacked)
    inner = {name: stand_in(x) for name, x in frame.items()}
    inner |= {name: name_for(frame[name]) for name in state}
    inner |= {name: Value(frame[name].shape[1:], frame[name].dtype) for name in scanned}
    new = inner | step(number, dict(inner))
    outputs = tuple(new[name] for name in (*state, *stacked))
    read = {*outputs, *(x for node in nodes_behind(outputs) for x in node.operands)}
    rows = [name for name in scanned if inner[name] in read]
    others = (name for name in frame if name not in state and name not in rows)
    names = [*state, *rows, *(x for x in others if inner[x] in read and not inner[x].node)]
    body = interned(Graph((number, *(inner[name] for name in names)), outputs))
    results = Loop(body, len(state), len(rows), steps).apply(*(frame[name] for name in names))
    return dict(zip((*state, *stacked), results, strict=True))


def integer(x: Value | int) -> Value:
    return x if isinstance(x, Value) else full((), x, STEP.dtype)


def add(x: Value, y: Value | int) -> Value:
    return integer(y) if scalar_constant(x) == 0 else apply("add", x, integer(y))


def subtract(x: Value | int, y: Value | int) -> Value:
    return apply("subtract", integer(x), integer(y))


def multiply(x: Value, y: Value | int) -> Value:
    return apply("multiply", x, integer(y))


def divide(x: Value, y: Value | int) -> Value:
    return apply("floor_divide", x, integer(y))


def less(x: Value | int, y: Value | int) -> Value:
    return apply("less", integer(x), integer(y), dtype=bool)
