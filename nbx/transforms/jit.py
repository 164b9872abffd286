"""`jit`: trace a function once for each kind of call, and run it as machine code."""

import functools
import os
import random
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar, overload

from nbx.device import device_operations
from nbx.errors import MissingDTypeError
from nbx.internals.typing import ArgTree, Function
from nbx.targets import progress
from nbx.targets.base import Target
from nbx.tracing import prologue, trees
from nbx.tracing.journal import Journal
from nbx.tracing.python import intercept
from nbx.tracing.python.effects import ChangesArguments
from nbx.tracing.python.outside import Hints
from nbx.tracing.tape import Missed
from nbx.tracing.trace import active, current
from nbx.tracing.unwinding import Fallback, Misguess
from nbx.transforms import interpreting, shortcut
from nbx.transforms.call import Call, static_parameters
from nbx.transforms.explanation import Explanation
from nbx.transforms.history import History
from nbx.transforms.interpreting import is_disabled
from nbx.transforms.lowered import Lowered
from nbx.transforms.profile import Profile
from nbx.transforms.resizing import Resizer
from nbx.transforms.staging import Context, Overlap, Staged, run_afresh
from nbx.transforms.wrapper import Wrapper, require_function

# Traces for one key differ in the scalar arguments that they fixed, such as a loop's bound, and in
# the globals that they read. The oldest of those are dropped.
_MOST_KEYS, _MOST_VARIANTS = 256, 64
# A trace whose globals have changed is seldom of use again, and keeps the old ones alive.
_MOST_STALE = 2
# One for another batch size has no trace of its own, and takes about 2 kB.
_MOST_SHORTCUTS = 2048
_chance = random.Random(0)

K = TypeVar("K")
V = TypeVar("V")
Args = tuple[object, ...]
Keywords = dict[str, object]
Signature = tuple[object, ...] | None


class Jitted(Wrapper):
    """A function that `jit` has wrapped."""

    def __init__(
        self,
        fun: Function,
        target: str | Target | None = None,
        static_argnums: int | Sequence[int] = (),
        static_argnames: str | Iterable[str] = (),
    ) -> None:
        require_function("jit", fun, "; pass options by keyword")
        super().__init__(fun)
        self._target, self._may_be_disabled = target, interpreting.has_plain_form(fun)
        self._static = static_parameters(fun, static_argnums, static_argnames)
        self._traces: dict[Hashable, list[Staged]] = {}
        self._shortcuts: dict[Hashable, shortcut.Shortcut] = {}
        self._resizer = Resizer()
        self._history, self._is_copy, self._hints = History(fun), False, Hints()
        # By id, the containers that it has been seen to change.
        self._kept: dict[int, object] = {}
        # For each kind of call that only Python could make: why, and how many there have been.
        self._fallbacks: dict[Hashable, tuple[Fallback, int]] = {}

    def __call__(self, /, *args: object, **keywords: object) -> Any:
        if active() is not None:
            return self._inline(args, keywords)
        if is_disabled() and self._may_be_disabled:
            return interpreting.call(self._fun, *args, **keywords)
        plain = None if keywords or self._static else shortcut.signature(args)
        if way := self._shortcuts.get(plain):
            if type(result := way.take(args)) is not Missed:
                return result
            return self._call(args, keywords, way.journal(result), plain)
        if plain and (result := self._resized(args, plain)) is not NotImplemented:
            return result
        return self._call(args, keywords, Journal(), plain)

    def _resized(self, args: Args, plain: tuple[object, ...]) -> object:
        """The result by way of a trace for another batch size, or else NotImplemented."""

        def retrace(model: Staged, lengths: dict[int, int]) -> Staged | None:
            call, journal = Call(self._fun, args, {}, (), self._kept), Journal()
            if model.prologue(call.arguments, journal) is None:
                return None
            return Staged(call, call.arguments.resized(lengths), self._context(call, journal))

        for way in self._resizer.shortcuts(plain, retrace):
            if type(result := way.take(args)) is not Missed:
                _bounded(self._shortcuts, _MOST_SHORTCUTS)[plain] = way
                return result
        return NotImplemented

    def _resumed(self, journal: Journal, /, *args: object, **keywords: object) -> object:
        """For a call from a function that has had some of its effects already."""
        return self._call(args, keywords, journal)

    def _call(
        self, args: Args, keywords: Keywords, journal: Journal, plain: Signature = None
    ) -> object:
        if (lazy := self._lazily(self, (args, keywords))) is not NotImplemented:
            return lazy
        rewind = journal.checkpoint()
        try:
            return self._compiled(args, keywords, journal, plain)
        except Fallback as raised:
            fallback = raised.with_traceback(None)
        if fallback.cause and not self._may_be_disabled:
            raise fallback.refusal()
        rewind()
        result = interpreting.run(self._fun, args, keywords, fallback, journal, self._hints)
        self._history.record_fallback(fallback)
        return result

    def _compiled(
        self, args: Args, keywords: Keywords, journal: Journal, plain: Signature
    ) -> object:
        rewind = journal.checkpoint()
        call, staged, scalars = self._stage(args, keywords, journal)
        try:
            result = staged.run(call.arguments, scalars, journal)
        except Misguess:
            rewind()
            return self._compiled(args, keywords, journal, plain)
        except Overlap:
            rewind()
            return run_afresh(call, call.arguments.borrowed(), self._context(call, journal))
        if plain and (way := staged.shortcut(call.arguments)):
            _bounded(self._shortcuts, _MOST_SHORTCUTS)[plain] = way
            if staged.is_resizable(call.arguments):
                self._resizer.offer(plain, staged, way)
        return result

    def lower(self, /, *args: object, **keywords: object) -> Lowered:
        """The program for these arguments, not run. Arrays may be `ShapeDtypeStruct`s."""
        try:
            return Lowered(self._staged(*args, **keywords))
        except Fallback as fallback:
            raise fallback.refusal() from None

    def explain(self, /, *args: object, **keywords: object) -> Explanation:
        """A report of the kernels for these arguments, and of why the function was traced again."""
        name, reasons = self._history.name, self._history.reasons
        try:
            return Explanation(name, self._staged(*args, **keywords), reasons)
        except Fallback as fallback:
            if fallback.error or not interpreting.has_plain_form(self._fun):
                raise fallback.refusal() from None
            return Explanation(name, fallback, reasons)

    def profile(self, /, *args: object, **keywords: object) -> Profile:
        """Calls the function, and reports the time of each kernel beside the lines that it is from.

        A program that writes to no argument and has no effects is run several times.
        """
        return self._profile(args, keywords, Journal())

    def _profile(self, args: Args, keywords: Keywords, journal: Journal) -> Profile:
        rewind = journal.checkpoint()
        try:
            call, staged, scalars = self._stage(args, keywords, journal)
            run = functools.partial(
                Staged.run, arguments=call.arguments, scalars=scalars, journal=journal
            )
            return Profile(self._history.name, staged, run)
        except Misguess:
            rewind()
            return self._profile(args, keywords, journal)
        except Fallback as fallback:
            raise fallback.error or fallback.refusal() from None

    def _staged(self, /, *args: object, **keywords: object) -> Staged:
        return self._stage(args, keywords, Journal(is_dry=True))[1]

    def _lazily(self, compiled: Wrapper, tree: ArgTree) -> object:
        fun = self._fun
        return fun._lazily(compiled, tree) if isinstance(fun, Wrapper) else NotImplemented

    def __reduce__(self) -> str | tuple[object, ...]:
        from nbx.transforms import pickling

        return pickling.reduce(self)

    def _by_value(self) -> str | tuple[object, ...]:
        return _copy, (self._fun, self._target, self._static)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _inline(self, args: Sequence[object], keywords: dict[str, object]) -> object:
        targets = current().recording.targets
        before = len(targets)
        result = intercept.call(self._fun, *args, **keywords)
        if self._target is not None:
            targets[before:] = [self._target]
        return result

    def _context(self, call: Call, journal: Journal) -> Context:
        return Context(self._target, [self, *call.roots], journal, self._hints)

    def _stage(
        self, args: Args, keywords: Keywords, journal: Journal
    ) -> tuple[Call, Staged, Sequence[object]]:
        """A trace that serves the call, and the values on its tape."""
        try:
            call = Call(self._fun, args, keywords, self._static, self._kept)
        except MissingDTypeError as error:
            raise Fallback.instead_of(error) from None
        key = call.key, self._target or os.environ.get("NBX_TARGET")
        rewind = journal.checkpoint()
        for staged in self._traces.get(key, ()):
            if (scalars := staged.prologue(call.arguments, journal)) is not None:
                return call, staged, scalars
            rewind()
        try:
            staged = self._trace(call, key, journal)
        except ChangesArguments as changes:
            rewind()
            self._keep(changes.containers)
            return self._stage(args, keywords, journal)
        return call, staged, staged.tape.values

    def _trace(self, call: Call, key: Hashable, journal: Journal) -> Staged:
        """What has needed Python is tried again after twice as many calls each time."""
        fallback, count = self._fallbacks.pop(key, (None, 0))
        variants = self._traces.get(key, [])
        try:
            if fallback and count & (count - 1):
                raise fallback
            self._learn_from(variants)
            with progress.stage(f"tracing {self._history.name}"):
                staged = Staged(call, call.arguments, self._context(call, journal))
        except Fallback as raised:
            if not (raised.error or journal.is_dry):
                _bounded(self._fallbacks)[key] = raised.again(), count + 1
            raise
        self._keep(staged.changed)
        dropped = [x for x in variants if x.tape.pins or not x.holds()][_MOST_STALE:]
        useful = [x for x in variants if x not in dropped][: _MOST_VARIANTS - 1]
        may_drop = bool(variants) or len(self._traces) >= _MOST_KEYS
        self._traces = _bounded(dict(self._traces)) | {key: [staged, *useful]}
        if may_drop:
            self._forget_dropped()
        self._history.record(call.arguments, call.static, variants)
        if self._is_copy or variants:
            staged.keep_program()
        return staged

    def _forget_dropped(self) -> None:
        """No shortcut may keep a dropped trace alive."""
        alive = {x for variants in self._traces.values() for x in variants}
        tapes = {x.tape for x in alive}
        self._shortcuts = {k: way for k, way in self._shortcuts.copy().items() if way.tape in tapes}
        self._resizer.keep(alive)

    def _learn_from(self, variants: Sequence[Staged]) -> None:
        """What has changed between two calls is likely to change again."""
        self._hints.prune()
        for place in variants[0].holds.changed() if variants else ():
            if not place.is_container and prologue.can_vary(place.first):
                self._hints.variables.add(place.hint)

    def _keep(self, containers: Iterable[object]) -> None:
        for x in containers:
            if trees.children(x) is not None:
                _bounded(self._kept)[id(x)] = x


def _bounded(entries: dict[K, V], most: int = 0) -> dict[K, V]:
    """With room for one more. To drop the oldest would make every call of a longer cycle miss."""
    if len(entries) >= (most or _MOST_KEYS):
        entries.pop(_chance.choice(list(entries)), None)
    return entries


@functools.lru_cache(1024)
def _device_operation(function: Function, target: str | Target | None) -> Jitted:
    made = Jitted(function, target)
    made._history.warns = False  # It serves every shape in the user's program.
    made._may_be_disabled = False  # Its plain form would be this very operation.
    return made


device_operations.COMPILER.jitted = _device_operation


def _copy(fun: Function, target: str | Target | None, static: list[int | str]) -> Jitted:
    """Dask may unpickle a function for each task, so copies leave their programs behind."""
    copy = Jitted(fun, target)
    copy._static, copy._is_copy = static, True
    return copy


@overload
def jit(
    fun: Function,
    *,
    target: str | Target | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Jitted: ...


@overload
def jit(
    *,
    target: str | Target | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Callable[[Function], Jitted]: ...


def jit(
    fun: Function | None = None,
    *,
    target: str | Target | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Jitted | Callable[[Function], Jitted]:
    """Compile a NumPy function. Use it as `@jit`, as `@jit(...)` or as `jit(fun, ...)`.

    The function is traced and compiled once for each combination of shapes, dtypes and static
    arguments. Static arguments reach it as they are, and must be hashable. `target` is a name or
    what `get_target` returns; without one, `NBX_TARGET` decides, or else the CPU is used.
    """
    wrap = functools.partial(
        Jitted, target=target, static_argnums=static_argnums, static_argnames=static_argnames
    )
    return wrap if fun is None else wrap(fun)
