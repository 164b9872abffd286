"""`jit`: trace a function once for each kind of call, and run it as machine code."""

import functools
import os
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, overload

from nbx.device import device_operations
from nbx.targets.base import Target
from nbx.tracing.python import intercept
from nbx.tracing.slices.capacities import Outgrown
from nbx.tracing.trace import current, is_tracing
from nbx.transforms import pickling, shortcut
from nbx.transforms.call import Call, static_parameters
from nbx.transforms.explanation import Explanation
from nbx.transforms.history import History
from nbx.transforms.lowered import Lowered
from nbx.transforms.profile import Profile
from nbx.transforms.staging import Overlap, Staged, run_overlapping
from nbx.transforms.wrapper import Wrapper, require_function

# Traces for one key differ in the scalar arguments that they fixed, such as a loop's bound, and in
# the globals that they read. The oldest are dropped.
_MOST_KEYS, _MOST_VARIANTS = 256, 64
# A trace whose globals have changed is seldom of use again, and keeps the old ones alive.
_MOST_STALE = 2


class Jitted(Wrapper):
    """A function that `jit` has wrapped."""

    def __init__(
        self,
        fun: Callable[..., Any],
        target: str | Target | None = None,
        static_argnums: int | Sequence[int] = (),
        static_argnames: str | Iterable[str] = (),
    ) -> None:
        require_function("jit", fun, "; pass options by keyword")
        super().__init__(fun)
        self._target = target
        self._static = static_parameters(fun, static_argnums, static_argnames)
        self._traces: dict[Hashable, list[Staged]] = {}
        self._shortcuts: dict[Hashable, shortcut.Shortcut] = {}
        self._history, self._is_copy = History(fun), False

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if is_tracing():
            return self._inline(args, keywords)
        plain = None if keywords or self._static else shortcut.signature(args)
        if (way := self._shortcuts.get(plain)) and (result := way.take(args)) is not NotImplemented:
            return result
        if (lazy := self._lazily(self, (args, keywords))) is not NotImplemented:
            return lazy
        call = Call(self._fun, args, keywords, self._static)
        staged, scalars = self._stage(call)
        staged.side_effects.note_run()
        try:
            result = staged.run(call.arguments, scalars)
        except Outgrown as outgrown:
            outgrown.grow(staged.graph)
            staged.holds.undo()
            return self(*args, **keywords)
        except Overlap:
            staged.holds.undo()
            return run_overlapping(call, call.arguments.tree, self._target, [self, *call.roots])
        if plain and not staged.side_effects.pending and (way := staged.shortcut(call.arguments)):
            self._shortcuts[plain] = way
        return result

    def lower(self, /, *args: Any, **keywords: Any) -> Lowered:
        """The program for these arguments, not run. Arrays may be `ShapeDtypeStruct`s."""
        return Lowered(self._staged(*args, **keywords))

    def explain(self, /, *args: Any, **keywords: Any) -> Explanation:
        """A report of the kernels for these arguments, and of why the function was traced again."""
        staged = self._staged(*args, **keywords)
        return Explanation(self._history.name, staged, self._history.reasons)

    def profile(self, /, *args: Any, **keywords: Any) -> Profile:
        """Calls the function, and reports the time of each kernel beside the lines that it is from.

        A program that writes to no argument and has no effects is run several times.
        """
        call = Call(self._fun, args, keywords, self._static)
        staged, scalars = self._stage(call)
        return Profile(self._history.name, staged, lambda x: x.run(call.arguments, scalars))

    def _staged(self, /, *args: Any, **keywords: Any) -> Staged:
        staged, _ = self._stage(Call(self._fun, args, keywords, self._static))
        staged.holds.undo()
        return staged

    def _lazily(self, compiled: Any, tree: tuple[Any, ...]) -> Any:
        fun = self._fun
        return fun._lazily(compiled, tree) if isinstance(fun, Wrapper) else NotImplemented

    def __reduce__(self) -> Any:
        return pickling.reduce(self)

    def _by_value(self) -> Any:
        return _copy, (self._fun, self._target, self._static)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _inline(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        targets = current().recording.targets
        before = len(targets)
        result = intercept.call(self._fun, *args, **keywords)
        if self._target is not None:
            targets[before:] = [self._target]
        return result

    def _stage(self, call: Call) -> tuple[Staged, Sequence[Any]]:
        """A trace that serves the call, and the values on its tape."""
        key = call.key, self._target or os.environ.get("NBX_TARGET")
        variants = self._traces.get(key, [])
        for staged in variants:
            scalars = staged.tape.replay(call.arguments.scalars)
            if scalars is not None and staged.holds():
                return staged, scalars
        staged = Staged(call, call.arguments, self._target, [self, *call.roots])
        dropped = [x for x in variants if not x.holds()][_MOST_STALE:]
        useful = [x for x in variants if x not in dropped][: _MOST_VARIANTS - 1]
        traces = self._traces | {key: [staged, *useful]}
        if len(traces) > _MOST_KEYS:
            del traces[next(iter(traces))]
        self._traces = traces
        self._shortcuts = {}  # They must not keep a dropped trace alive.
        self._history.record(call.arguments, call.static, variants)
        if self._is_copy:
            staged.keep_program()
        return staged, staged.tape.values


@functools.lru_cache(1024)
def _device_operation(function: Callable[..., Any], target: str | Target | None) -> Jitted:
    made = Jitted(function, target)
    made._history.warns = False  # It serves every shape in the user's program.
    return made


device_operations.COMPILER.jitted = _device_operation


def _copy(fun: Callable[..., Any], target: str | Target | None, static: list[int | str]) -> Jitted:
    """Dask may unpickle a function for each task, so copies leave their programs behind."""
    copy = Jitted(fun, target)
    copy._static, copy._is_copy = static, True
    return copy


@overload
def jit(
    fun: Callable[..., Any],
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
) -> Callable[[Callable[..., Any]], Jitted]: ...


def jit(
    fun: Callable[..., Any] | None = None,
    *,
    target: str | Target | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Any:
    """Compile a NumPy function. Use it as `@jit`, as `@jit(...)` or as `jit(fun, ...)`.

    The function is traced and compiled once for each combination of shapes, dtypes and static
    arguments. Static arguments reach it as they are, and must be hashable. `target` is a name or
    what `get_target` returns; without one, `NBX_TARGET` decides, or else the CPU is used.
    """
    wrap = functools.partial(
        Jitted, target=target, static_argnums=static_argnums, static_argnames=static_argnames
    )
    return wrap if fun is None else wrap(fun)
