"""One call of a function, from its arguments to a trace, and from a trace to its results."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from nbx.compiler.program import Program, lift_constants
from nbx.errors import ArgumentError, TargetError, UnsupportedError
from nbx.ir.graph import Graph, Type, Value
from nbx.ops.status import OK
from nbx.passes.autodiff.cleanup import tidied
from nbx.targets import lookup
from nbx.targets.base import Target
from nbx.targets.gpu.resident import Resident
from nbx.tracing import retracing, trees
from nbx.tracing.flow import paths
from nbx.tracing.python import effects
from nbx.tracing.slices import returning
from nbx.tracing.slices.capacities import Outgrown
from nbx.tracing.trace import Trace, has_passed, is_ok
from nbx.transforms.arguments import Arguments, ShapeDtypeStruct
from nbx.transforms.results import Results
from nbx.transforms.shortcut import Shortcut, on_device, on_host

# Graphs up to this size share their programs, which is found by comparing their text.
_MOST_COMPARED = 2000

_programs: WeakValueDictionary[Hashable, Program] = WeakValueDictionary()
_recent: deque[Program] = deque(maxlen=256)

P = TypeVar("P", bound=Program)


class Overlap(Exception):
    """The call writes to memory that it also reaches by another way."""


class Staged:
    """A traced function. It serves calls with the same key while `holds` and the tape agree.

    `roots` are the objects through which the function reaches what is outside it.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        arguments: Arguments,
        target: str | Target | None,
        roots: Sequence[Any],
    ) -> None:
        graph, recording = retracing.settled(partial(self._trace, function, arguments), roots)
        self.graph, constants = lift_constants(tidied(graph))
        self.tape, self.holds = recording.tape, recording.outside.guard()
        self.side_effects = recording.outside.side_effects()
        self._errors = [error for _, error in recording.checks.failures.values()]
        self._borrowed = [span for _, span in recording.borrowed.values()]
        self._rest, self._copied = [*self._borrowed, *constants], recording.copied
        self._constants = len(constants)
        devices = [x.target for x in (*arguments.memories, *self._borrowed) if type(x) is Resident]
        self._is_resident = bool(devices)
        if devices:
            self.target = _target_with(devices, recording.targets if target is None else [target])
        else:
            self.target = _choose_target(target, recording.targets)
        for require in recording.requirements:
            require(self.target)

    def _trace(self, function: Callable[[Any], Any], arguments: Arguments, trace: Trace) -> Graph:
        """Inputs are the arguments, scalars and borrowed arrays. Any statuses come first."""
        leaves, tracers = arguments.stand_ins(trace)
        found = paths.explore(
            lambda: returning.padded(effects.call(function, arguments.structure, leaves))
        )
        recording = trace.recording
        given = [x.storage.input for x in tracers if x.storage.input]
        memories = {x: n for n, x in enumerate((*given, *recording.borrowed))}
        written = {s.input: x for s, x in found.writes.items() if s.input and x is not s.input}
        self._results = Results(found, tracers, memories)
        self._written = [memories[x] for x in written]
        checks: list[Value] = [] if is_ok(found.statuses) else [found.statuses]
        # Arguments stay as they were if a check fails, so then the program itself has to know.
        if checks and written:
            checks = [has_passed(found.statuses), found.statuses]
        self._checks = len(checks)
        inputs = (*given, *recording.tape.feeds.values(), *recording.borrowed)
        outputs = (*checks, *self._results.values)
        self._writes = tuple((len(outputs) + n, inputs.index(x)) for n, x in enumerate(written))
        return Graph(inputs, (*outputs, *written.values()))

    def new_program(self, kind: type[P] = Program) -> P:  # type: ignore[assignment]
        return kind(self.graph, self.target, dict(self._writes), self._checks == 2)

    @cached_property
    def program(self) -> Program:
        if len(self.graph.nodes) > _MOST_COMPARED:
            return self.new_program()
        key = str(self.graph), self.target, self._writes, self._checks
        return _programs.get(key) or _programs.setdefault(key, self.new_program())

    def keep_program(self) -> None:
        """For a trace that will not last, so that the next one like it is not compiled again."""
        if len(self.graph.nodes) <= _MOST_COMPARED and self.program not in list(_recent):
            _recent.append(self.program)

    @property
    def has_writes(self) -> bool:
        return bool(self._written)

    def result_types(self) -> tuple[list[Type | None], trees.Structure]:
        return self._results.types, self._results.structure

    def inputs(self, arguments: Arguments, scalars: Sequence[Any]) -> list[Any]:
        feeds = [scalars[slot.number] for slot in self.tape.feeds]
        return [*arguments.memories, *feeds, *self._rest]

    def run_once(self, arguments: Arguments) -> Any:
        self.keep_program()
        return self.run(arguments, self.tape.values)

    def run(self, arguments: Arguments, scalars: Sequence[Any]) -> Any:
        """`scalars` has the value of each slot of the tape."""
        if ShapeDtypeStruct in map(type, arguments.memories):
            raise ArgumentError(
                "a ShapeDtypeStruct has no data; pass it to lower, or pass an array"
            )
        if self._written:
            self._require_apart(arguments)
        inputs = self.inputs(arguments, scalars)
        if self._is_resident:
            outputs = self.program.on_device(inputs, self._checks, self._constants)
        else:
            outputs = self.program(inputs)
        if self._checks and (status := outputs[self._checks - 1].min(initial=OK)) != OK:
            raise _in_element(self._errors[status](), outputs[self._checks - 1] == status)
        for number in self._written:
            if number in arguments.copies:
                arguments.arrays[number][...] = arguments.copies[number]
        given = arguments.arrays, [*arguments.memories, *self._borrowed], arguments.copies
        return self._results.build(outputs[self._checks :], scalars, *given)

    def shortcut(self, arguments: Arguments) -> Shortcut | None:
        """For later calls whose arguments are as plain as these."""
        if self._written or self._checks or arguments.copies:
            return None
        if self._is_resident:
            run = on_device(self.program, self._results, self._constants)
        else:
            run = on_host(
                self.program, self._results, len(arguments.memories), len(self.tape.feeds)
            )
        return run and Shortcut(self.holds, self.tape, tuple(self._rest), run)

    def _require_apart(self, arguments: Arguments) -> None:
        spans = [*map(arguments.footprint, range(len(arguments.memories))), *self._borrowed]
        for number in self._written:
            if isinstance(spans[number], np.ndarray) and not spans[number].flags.writeable:
                raise ArgumentError("the function writes to an array that has become read-only")
            others = (*spans[:number], *spans[number + 1 :], *self._copied)
            if any(_may_overlap(spans[number], x) for x in others):
                raise Overlap


def _in_element(error: BaseException, failed: np.ndarray) -> BaseException:
    """The statuses of a mapped function have an axis for each `vmap`."""
    if failed.ndim:
        place = ", ".join(map(str, np.unravel_index(failed.argmax(), failed.shape)))
        error.add_note(f"  in element [{place}] of the batch")
    return error


def _may_overlap(x: Any, y: Any) -> bool:
    if type(x) is Resident and type(y) is Resident:
        return x.overlaps(y)
    if Resident in (type(x), type(y)):
        return False
    return np.may_share_memory(x, y, 1000)  # type: ignore[call-arg, arg-type, unused-ignore]


def run_overlapping(
    function: Callable[[Any], Any], tree: Any, target: str | Target | None, roots: Sequence[Any]
) -> Any:
    """Traces for just these arrays, and so for the very way in which they overlap."""
    arguments = Arguments(tree, borrow=True)
    staged = Staged(function, arguments, target, roots)
    try:
        return staged.run_once(arguments)
    except Outgrown as outgrown:
        outgrown.grow(staged.graph)
        staged.holds.undo()
        return run_overlapping(function, tree, target, roots)
    except Overlap:
        raise UnsupportedError(
            "the function writes to memory that it also sees with another dtype, byte-swapped, "
            "unaligned, or through an unrelated array; pass a copy"
        ) from None


def _target_with(devices: Sequence[Target], named: Sequence[Any]) -> Target:
    """Work runs where its arrays are. A target that is named may add options, and must agree."""
    home = devices[0]
    for other in devices:
        if str(other) != str(home):
            raise TargetError(
                f"one call has arrays on both {home} and {other}; move some with nbx.device_put"
            )
    for target in named:
        if not lookup.accepts(target, home):
            raise TargetError(
                f"the function's target is {target}, but it has arrays on {home}; "
                "move them with nbx.device_put, or leave out target="
            )
    chosen = [target for target in named if isinstance(target, Target)]
    return _choose_target(None, chosen) if chosen else home


def _choose_target(outer: str | Target | None, inner: Sequence[Any]) -> Target:
    """The outermost function that names a target decides."""
    if outer is not None or not inner:
        return lookup.resolve(outer)
    first, *others = dict.fromkeys(map(lookup.resolve, dict.fromkeys(inner)))
    if others:
        raise TargetError(
            f"one program cannot run on both {first} and {others[0]}; "
            "give the outer function a target"
        )
    return first
