"""How library code calls a function on the host while the program runs."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import field, replace
from functools import partial

import numpy as np

from nbx.errors import Location, UnsupportedError, user_location
from nbx.internals.lazy import dataclass
from nbx.ir.graph import Type, Value, nodes_behind
from nbx.ops import views
from nbx.ops.elementwise import Const, apply, full
from nbx.ops.host_calls import Callee, HostCall
from nbx.ops.native_calls import NativeCall, NativeMap
from nbx.passes import batching, effects
from nbx.tracing.trace import SideTable, Trace, both, current, has_passed, ok
from nbx.tracing.views.storage import Memory, Storage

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
    trace, location = current(), user_location()
    is_reached, turns = trace.allowed, _Calls.current().turns
    for each in trace.enclosing() if has_effects else ():
        each.has_effects = True
        if each in turns:
            is_reached = both(turns[each], is_reached)
    if is_in_a_try():
        function = _unhandled(function, name, location)
    callee = Callee(name, function, tuple(results), has_effects, is_vectorized)
    given = (is_reached, *operands)
    token, *found = HostCall(_Calls.current().known(callee, given, constants)).apply(*given)
    trace.absorb(token)
    return found


def call_native(
    callee: Callee,
    addresses: np.ndarray,
    operands: Sequence[Value],
    written: tuple[int, ...] = (),
    error: Callable[[], BaseException] | None = None,
    constants: Hashable = (),
) -> list[Value]:
    """As `call`, for machine code that has no effects: see `nbx.ops.native_calls`.

    If it can fail, `error` gives the exception.
    """
    trace, table = current(), Const(addresses)()
    given = (trace.allowed, views.take(table, 0, 0), views.take(table, 0, 1), *operands)
    callee = _Calls.current().known(callee, given, constants)
    is_scalar = not (
        written or any(x.shape for x in (*(y.type for y in operands), *callee.results))
    )
    token, *found = (NativeMap(callee) if is_scalar else NativeCall(callee, (), written)).apply(
        *given
    )
    if error:
        failure = trace.failure(callee, partial(_located, error, callee.location))
        trace.absorb(apply("where", apply("equal", token, ok(), dtype=bool), ok(), failure))
    return found


def _located(make: Callable[[], BaseException], location: Location | None) -> BaseException:
    (error := make()).add_note(f"  at {location}")
    return error


def is_in_a_try() -> bool:
    return any(trace.scope.handlers for trace in current().enclosing())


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

    def known(self, callee: Callee, operands: Sequence[Value], constants: Hashable) -> Callee:
        location = user_location()
        key = callee.name, constants, location, callee.results, *map(self.number, operands)
        return self.callees.setdefault(key, replace(callee, location=location))

    def number(self, value: Value) -> int:
        """The same for values that are computed alike from parameters of the same types."""
        for node in nodes_behind([value], self._numbers):
            operands = tuple(map(self._number, node.operands))
            for place, x in enumerate(node.results):
                self._numbers[x] = self._intern((node.op, operands, place))
        return self._number(value)

    def _number(self, value: Value) -> int:
        return self._numbers[value] if value.node else self._intern(value.type)

    def _intern(self, recipe: Hashable) -> int:
        return self._recipes.setdefault(recipe, len(self._recipes))


class Batcher:
    """Made as the trace of a `vmap` opens. It batches that trace, unless order matters."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._turn = _Calls.current().turns[trace] = Value((), np.dtype(bool))
        # For each generator's state: as an element finds it, and as the first does.
        states = [x for x in Memory.current().states if x.trace.is_open]
        self._states = {x: (Value(*x.type), x.value) for x in states}
        for x, (slot, _) in self._states.items():
            x.restore(slot)

    def batch(
        self,
        inputs: Mapping[Value, Value],
        outputs: Sequence[Value],
        statuses: Value,
        size: int,
        states: Mapping[Storage, Value],
    ) -> dict[Value, Value]:
        """`states` has those that an element writes to."""
        nodes = self._trace.nodes(wanted := [*outputs, statuses])
        used = {*wanted, *(x for node in nodes for x in node.operands)}
        states = {x: slot for x, (slot, _) in self._states.items() if slot in used} | {**states}
        if not (states or effects.have_effects(nodes)):
            return batching.batch(nodes, inputs, size)
        carried = {self._turn: (full((), True, bool), both(self._turn, has_passed(statuses)))}
        for x, following in states.items():
            slot, first = self._states.get(x) or (x.value, x.value)
            carried[slot] = first, following
        new, (_, *lasts) = effects.in_turn(inputs, wanted, carried, size)
        for x, last in zip(states, lasts, strict=True):
            x.set(last)
        return new
