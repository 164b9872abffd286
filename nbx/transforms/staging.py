"""One call of a function, from its arguments to a trace, and from a trace to its results."""

from collections import deque
from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from nbx.compiler.program import AnyMemory, Numbers, Program, lift_constants
from nbx.errors import ArgumentError, TargetError, UnsupportedError
from nbx.internals.typing import Unary
from nbx.ir.graph import Graph, Type, Value
from nbx.ops.status import OK
from nbx.passes.autodiff import records
from nbx.passes.autodiff.cleanup import tidied
from nbx.passes.effects import have_effects, repeated, repetition
from nbx.targets import lookup
from nbx.targets.base import Target
from nbx.targets.gpu.resident import Resident
from nbx.tracing import freezing, retracing, trees
from nbx.tracing.flow import paths
from nbx.tracing.journal import Journal, Observer
from nbx.tracing.python import effects
from nbx.tracing.python.outside import Hints
from nbx.tracing.trace import Recording, Trace, has_passed, is_ok
from nbx.tracing.unwinding import Fallback, Misguess
from nbx.transforms.arguments import Arguments, ShapeDtypeStruct
from nbx.transforms.results import Results
from nbx.transforms.shortcut import Runner, Shortcut, if_apart, on_device, on_host

# Graphs up to this size share their programs, which is found by comparing their text.
_MOST_COMPARED = 2000

_programs: WeakValueDictionary[Hashable, Program] = WeakValueDictionary()
_recent: deque[Program] = deque(maxlen=256)

P = TypeVar("P", bound=Program)


class Overlap(Exception):
    """The call writes to memory that it also reaches by another way."""


class Context(NamedTuple):
    """`roots` are the objects through which a function reaches what is outside it."""

    target: str | Target | None
    roots: Sequence[object]
    journal: Journal
    hints: Hints


class Staged:
    """A traced function. It serves calls with the same key while `holds` and the tape agree."""

    def __init__(self, function: Unary, arguments: Arguments, context: Context) -> None:
        target, roots, journal, hints = context
        frozen: set[object] = {freezing.VARIABLES} if arguments.borrow else set()
        trace = partial(self._trace, function, arguments, roots)
        graph, recording = retracing.settled(trace, arguments.scalars, journal, hints, frozen)
        arguments.require_own(self._written)
        self.graph, constants = lift_constants(tidied(graph))
        if callee := repeated(self.graph):
            # Two paths may each have a copy of it. A derivative's copy is an error.
            fallback = Fallback(f"its program would call {callee.name} twice", callee.location)
            fallback.cause = partial(repetition, callee)
            raise fallback
        self.kept = list(records.summaries(graph))
        self._outside, self.changed = recording.outside, recording.changed
        self.changed += [history.__nbx_real__() for history in recording.outside.growing.values()]
        self.tape, self.holds = recording.tape, recording.outside.guard()
        self._errors = [error for _, error in recording.checks.failures.values()]
        self._need_python, self._has_draws = recording.checks.need_python, recording.has_draws
        self.has_effects = have_effects(self.graph.nodes)
        self._may_warn = recording.checks.may_warn
        self._fetched = [slot.number for slot, _ in recording.fetched.values()]
        self._borrowed = [span for _, span in recording.borrowed.values()]
        self._rest, self._copied = [*self._borrowed, *constants], recording.outside.copied
        self._constants = len(constants)
        devices = [
            x.target for x in self._memories(arguments, self.tape.values) if type(x) is Resident
        ]
        self._is_resident = bool(devices)
        if devices:
            self.target = _target_with(devices, recording.targets if target is None else [target])
        else:
            self.target = _choose_target(target, recording.targets)
        for require in recording.requirements:
            require(self.target)

    def _trace(
        self, function: Unary, arguments: Arguments, roots: Sequence[object], trace: Trace
    ) -> Graph:
        """Inputs are the arguments, scalars, fetched and borrowed arrays. Statuses come first."""
        recording = trace.recording
        recording.observe = lambda: recording.outside.observe(_arrays_in(arguments, recording))
        leaves, tracers = arguments.stand_ins(trace)
        recording.outside.note(*roots)

        def run() -> object:
            return effects.whole_call(
                function, arguments.structure.unflatten(leaves), arguments.tree
            )

        found = paths.explore(run, is_sequential=True)
        recording.observe = None
        given = [x.storage.input for x in tracers if x.storage.input]
        memories = {x: n for n, x in enumerate((*given, *recording.fetched, *recording.borrowed))}
        written = {s.input: x for s, x in found.writes.items() if s.input and x is not s.input}
        self._results = Results(found, tracers, memories)
        self._written = [memories[x] for x in written]
        checks: list[Value] = [] if is_ok(found.statuses) else [found.statuses]
        # Arguments stay as they were if a check fails, so then the program itself has to know.
        if checks and written:
            checks = [has_passed(found.statuses), found.statuses]
        self._checks = len(checks)
        inputs = (*given, *recording.tape.feeds.values(), *recording.fetched, *recording.borrowed)
        outputs = (*checks, *self._results.values)
        self._writes = tuple((len(outputs) + n, inputs.index(x)) for n, x in enumerate(written))
        return Graph(inputs, (*outputs, *written.values()))

    def new_program(self) -> Program:
        return self.compiled_as(Program)

    def compiled_as(self, kind: type[P]) -> P:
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

    @property
    def exits(self) -> list[Fallback]:
        """The paths that are left to Python."""
        return [x for make in self._errors if isinstance(x := make(), Fallback)]

    @property
    def has_epilogue(self) -> bool:
        return bool(self.changed) or self._has_draws

    def result_types(self) -> tuple[list[Type | None], trees.Structure]:
        """For a function that gives only arrays."""
        types = self._results.types
        numbers, structure = trees.flatten(self._results.structure.build(range(len(types))))  # type: ignore[union-attr]
        return [None if n is None else types[n] for n in numbers], structure

    def prologue(self, arguments: Arguments, journal: Journal) -> Sequence[object] | None:
        """The values on the tape. None if this trace does not serve the call."""
        if not self.holds():
            return None

        def observe() -> Observer:
            arrays = (*arguments.arrays, *self._borrowed)
            return self._outside.observe([x for x in arrays if isinstance(x, np.ndarray)])

        values = self.tape.replay(arguments.scalars, journal, observe)
        return None if self.tape.may_change and not self.holds() else values

    def _memories(self, arguments: Arguments, scalars: Sequence[object]) -> list[AnyMemory]:
        return [*arguments.memories, *(scalars[n] for n in self._fetched), *self._borrowed]  # type: ignore[list-item]

    def inputs(self, arguments: Arguments, scalars: Sequence[object]) -> list[AnyMemory]:
        return [*arguments.memories, *(scalars[n] for n in self._from_tape), *self._rest]  # type: ignore[list-item]

    @cached_property
    def _from_tape(self) -> list[int]:
        return [*(slot.number for slot in self.tape.feeds), *self._fetched]

    def run_once(self, arguments: Arguments, journal: Journal) -> object:
        self.keep_program()
        return self.run(arguments, self.tape.values, journal)

    def run(self, arguments: Arguments, scalars: Sequence[object], journal: Journal) -> object:
        """`scalars` has the value of each slot of the tape."""
        if ShapeDtypeStruct in map(type, arguments.memories):
            raise ArgumentError(
                "a ShapeDtypeStruct has no data; pass it to lower, or pass an array"
            )
        memories = self._memories(arguments, scalars)
        if self._written:
            self._require_apart(arguments, memories)
        inputs = self.inputs(arguments, scalars)
        is_pure = not (self.has_effects or self._may_warn)
        outputs = self._outputs(inputs) if is_pure else self._with_effects(inputs, journal)
        if self._checks and (status := outputs[self._checks - 1].min(initial=OK)) != OK:  # type: ignore[union-attr]
            error = self._errors[status]()
            raise self._failure(error, outputs[self._checks - 1] == status, journal)
        for number in self._written:
            if number in arguments.copies:
                arguments.arrays[number][...] = arguments.copies[number]  # type: ignore[index]
        given = arguments.arrays, memories, arguments.copies, arguments.tree
        return self._results.build(outputs[self._checks :], scalars, *given)

    def _outputs(self, inputs: Sequence[AnyMemory]) -> Sequence[AnyMemory]:
        if self._is_resident:
            return self.program.on_device(inputs, self._checks, self._constants)
        return self.program(inputs)  # type: ignore[arg-type]

    def _with_effects(self, inputs: Sequence[AnyMemory], journal: Journal) -> Sequence[AnyMemory]:
        """The journal would grow with each effect, so it is kept only where it may be needed."""
        if not (self._errors or self._need_python or self._may_warn) and journal.is_empty:
            return self._outputs(inputs)
        try:
            with journal.in_force():
                return self._outputs(inputs)
        except Exception as error:
            if journal.has_raised and self._need_python:
                raise Fallback("one of its effects has raised an error", error=error) from None
            raise

    def _failure(self, error: BaseException, failed: np.ndarray, journal: Journal) -> BaseException:
        if isinstance(error, Misguess):
            error.correct(journal)
        if isinstance(error, Fallback | Misguess):
            return error
        _name_element(error, failed)
        if not self._need_python:
            return error
        return Fallback("it has raised an error", error=error)

    def shortcut(self, arguments: Arguments) -> Shortcut | None:
        """For later calls whose arguments are as plain as these."""
        if arguments.copies or self.tape.may_change or (self._written and self._is_resident):
            return None
        may_repeat = self._need_python or self.has_effects or self._may_warn
        if self._checks and (self._is_resident or may_repeat):
            return None
        if self._results.has_arguments and any(map(_is_strided, arguments.arrays)):
            return None
        if self._is_resident:
            run = on_device(self.program, self._results, self._constants)
        else:
            run = self.host_runner()
        if not (run and arguments.are_shallow):
            return None
        way = Shortcut(self.holds, self.tape, arguments, self._from_tape, self._rest, run)
        return way if way.is_sound else None

    def host_runner(self, numbers: Numbers | None = None) -> Runner | None:
        """For its program, or for the one with other `numbers`."""
        feeds = len(self.tape.feeds)
        given = len(self.graph.inputs) - len(self._from_tape) - len(self._rest)
        way = self.program.direct(numbers)
        run = way and on_host(way, self._results, given, feeds, self._checks)
        if not (run and self._writes):
            return run
        read = [*range(given), *range(given + feeds, len(self.graph.inputs) - self._constants)]
        return if_apart(run, [number for _, number in self._writes], read, [*self._copied])

    def is_resizable(self, arguments: Arguments) -> bool:
        """For one with a shortcut: whether it can be traced unseen, and has no sizes elsewhere."""
        is_pure = not (self.has_effects or self.changed or self._need_python or self.tape.has_reads)
        is_pure &= not self._written
        is_plain = all(type(x) is np.ndarray and x.flags.c_contiguous for x in arguments.arrays)
        return is_pure and is_plain and not (self._is_resident or self._results.has_views)

    def is_like(self, other: "Staged") -> bool:
        """Whether it has the same graph and prologue, and builds its results without sizes."""
        is_same = str(self.graph) == str(other.graph) and self.tape.is_like(other.tape)
        own, others = self._results, other._results
        return is_same and own.structure == others.structure and not own.has_views

    def _require_apart(self, arguments: Arguments, memories: Sequence[AnyMemory]) -> None:
        count = len(arguments.memories)
        spans = [*map(arguments.footprint, range(count)), *memories[count:]]
        for number in self._written:
            if isinstance(span := spans[number], np.ndarray) and not span.flags.writeable:
                raise ArgumentError("the function writes to an array that has become read-only")
            others = (*spans[:number], *spans[number + 1 :], *self._copied)
            if any(_may_overlap(span, x) for x in others):
                raise Overlap


def _is_strided(x: object) -> bool:
    return isinstance(x, np.ndarray) and not x.flags.c_contiguous


def _arrays_in(arguments: Arguments, recording: Recording) -> list[np.ndarray]:
    arrays = (*arguments.arrays, *(span for _, span in recording.borrowed.values()))
    return [x for x in arrays if isinstance(x, np.ndarray)]


def _name_element(error: BaseException, failed: np.ndarray) -> None:
    """The statuses of a mapped function have an axis for each `vmap`."""
    if failed.ndim:
        place = ", ".join(map(str, np.unravel_index(failed.argmax(), failed.shape)))
        error.add_note(f"  in element [{place}] of the batch")


def _may_overlap(x: np.ndarray | Resident, y: np.ndarray | Resident) -> bool:
    if type(x) is Resident and type(y) is Resident:
        return x.overlaps(y)
    if isinstance(x, Resident) or isinstance(y, Resident):
        return False
    return np.may_share_memory(x, y, 1000)  # type: ignore[call-arg, arg-type, unused-ignore]


def run_afresh(function: Unary, arguments: Arguments, context: Context) -> object:
    """With a trace that is not kept."""
    rewind = context.journal.checkpoint()
    try:
        return Staged(function, arguments, context).run_once(arguments, context.journal)
    except Misguess:
        pass
    except Overlap:
        if arguments.borrow:
            raise Fallback.instead_of(_overlap_error()) from None
        arguments = arguments.borrowed()
    rewind()
    return run_afresh(function, arguments, context)


def _overlap_error() -> UnsupportedError:
    return UnsupportedError(
        "the function writes to memory that it also sees with another dtype, byte-swapped, "
        "unaligned, or through an unrelated array; pass a copy"
    )


def _target_with(devices: Sequence[Target], named: Sequence[str | Target]) -> Target:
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


def _choose_target(outer: str | Target | None, inner: Sequence[str | Target]) -> Target:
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
