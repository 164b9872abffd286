"""How library code calls a function on the host while the program runs."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from nbx.errors import Location, UnsupportedError, user_location
from nbx.ir.graph import Type, Value, nodes_behind
from nbx.ops.host_calls import Callee, HostCall
from nbx.passes import batching, effects
from nbx.tracing.trace import SideTable, Trace, both, current, has_passed

Function = Callable[..., Sequence[np.ndarray]]


def call(
    name: str,
    function: Function,
    operands: Sequence[Value],
    results: Sequence[Type],
    has_effects: bool = False,
    is_vectorized: bool = False,
    constants: Hashable = None,
) -> list[Value]:
    """`function(*arrays)` is run each time that this point is reached with every check passed.

    It may keep or change the arrays, and must give one of each type in `results`. What it raises
    comes through to the caller. Under `vmap`, one that `has_effects` is called for each element
    in the order of a Python loop, and one that `is_vectorized` is called once, with a new first
    axis on every array. It has no derivative.

    Calls on one line that differ only in what `function` closes over must differ in `constants`.
    """
    trace, table, location = current(), _Calls.current(), user_location()
    is_reached = trace.allowed
    for each in _enclosing(trace):
        if has_effects and each in table.turns:
            is_reached = both(table.turns[each], is_reached)
    if any(each.scope.handlers for each in _enclosing(trace)):
        function = _unhandled(function, name, location)
    callee = Callee(name, function, tuple(results), has_effects, is_vectorized, location)
    given = (is_reached, *operands)
    key = name, constants, location, callee.results, *map(table.number, given)
    token, *found = HostCall(table.callees.setdefault(key, callee)).apply(*given)
    trace.absorb(token)
    return found


def _enclosing(trace: Trace | None) -> Iterator[Trace]:
    while trace:
        yield trace
        trace = trace.parent


def _unhandled(function: Function, name: str, location: Location | None) -> Function:
    def run(*arrays: np.ndarray) -> Sequence[np.ndarray]:
        try:
            return function(*arrays)
        except Exception as error:
            raise UnsupportedError(
                f"{name} raised {error!r} on the host, where no `except` of a compiled function "
                "can catch it; catch it inside the callback",
                location,
            ) from error

    return run


@dataclass
class _Calls(SideTable):
    """A function is run again for each path through it, and makes new closures each time.

    A call is known again by its line and by how its operands were computed, so it is made once.
    """

    callees: dict[Hashable, Callee] = field(default_factory=dict)
    # For the trace of each `vmap`: whether the elements before this one have all passed.
    turns: dict[Trace, Value] = field(default_factory=dict)
    _numbers: dict[Value, int] = field(default_factory=dict)
    _recipes: dict[Hashable, int] = field(default_factory=dict)

    def number(self, value: Value) -> int:
        """The same for values that are computed alike from parameters of the same types."""
        for node in nodes_behind([value], self._numbers):
            operands = tuple(map(self._known, node.operands))
            for place, x in enumerate(node.results):
                self._numbers[x] = self._intern((node.op, operands, place))
        return self._known(value)

    def _known(self, value: Value) -> int:
        return self._numbers[value] if value.node else self._intern(value.type)

    def _intern(self, recipe: Hashable) -> int:
        return self._recipes.setdefault(recipe, len(self._recipes))


class Batcher:
    """Made as the trace of a `vmap` opens. It batches that trace, unless order matters."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._turn = _Calls.current().turns[trace] = Value((), np.dtype(bool))

    def batch(
        self, inputs: Mapping[Value, Value], outputs: Sequence[Value], statuses: Value, size: int
    ) -> dict[Value, Value]:
        nodes = self._trace.nodes([*outputs, statuses])
        if not effects.have_effects(nodes):
            return batching.batch(nodes, inputs, size)
        passed = both(self._turn, has_passed(statuses))
        return effects.in_turn(inputs, [*outputs, statuses], self._turn, passed, size)
