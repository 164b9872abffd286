"""`jit`: trace a function once for each kind of call, and run it as machine code."""

import functools
import inspect
import os
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, overload

from nbx.errors import ArgumentError, DTypeError
from nbx.targets.base import Target
from nbx.tracing import convert
from nbx.tracing.python import intercept
from nbx.tracing.tape import exact
from nbx.tracing.trace import current, is_tracing
from nbx.transforms import pickling, shortcut
from nbx.transforms.arguments import Arguments
from nbx.transforms.explanation import Explanation
from nbx.transforms.history import History
from nbx.transforms.lowered import Lowered
from nbx.transforms.staging import Overlap, Staged, run_overlapping

# Traces for one key differ in the scalar arguments that they fixed, such as a loop's bound, and in
# the globals that they read. The oldest are dropped.
_MOST_KEYS, _MOST_VARIANTS = 256, 64
# A trace whose globals have changed is seldom of use again, and keeps the old ones alive.
_MOST_STALE = 2


class Jitted:
    """A function that `jit` has wrapped."""

    __nbx__ = True

    def __init__(
        self,
        fun: Callable[..., Any],
        target: str | Target | None = None,
        static_argnums: int | Sequence[int] = (),
        static_argnames: str | Iterable[str] = (),
    ) -> None:
        if not callable(fun):
            raise DTypeError(f"jit needs a function, not {fun!r}; pass options by keyword")
        functools.update_wrapper(self, fun, updated=())
        self._fun, self._target = fun, target
        self._static = _static_parameters(fun, static_argnums, static_argnames)
        self._traces: dict[Hashable, list[Staged]] = {}
        self._shortcuts: dict[Hashable, shortcut.Shortcut] = {}
        self._history, self._is_copy = History(fun), False
        # The options of the `vmap` that this is, or directly wraps.
        self._mapping = getattr(fun, "_mapping", None) if hasattr(type(fun), "__nbx__") else None

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if is_tracing():
            return self._inline(args, keywords)
        plain = None if keywords or self._static else shortcut.signature(args)
        if (way := self._shortcuts.get(plain)) and (result := way.take(args)) is not NotImplemented:
            return result
        if self._mapping and "dask.array" in sys.modules:
            from nbx.transforms import chunked

            if chunked.is_lazy((args, keywords)):
                return chunked.call(self, self._staged, (args, keywords), self._mapping)
        call = _Call(self._fun, args, keywords, self._static)
        staged, scalars = self._stage(call)
        try:
            result = staged.run(call.arguments, scalars)
        except Overlap:
            return run_overlapping(call, call.arguments.tree, self._target, [self, *call.roots])
        if plain and (way := staged.shortcut(call.arguments)):
            self._shortcuts[plain] = way
        return result

    def lower(self, /, *args: Any, **keywords: Any) -> Lowered:
        """The program for these arguments, not run. Arrays may be `ShapeDtypeStruct`s."""
        return Lowered(self._staged(*args, **keywords))

    def explain(self, /, *args: Any, **keywords: Any) -> Explanation:
        """A report of the kernels for these arguments, and of why the function was traced again."""
        staged = self._staged(*args, **keywords)
        return Explanation(self._history.name, staged, self._history.reasons)

    def _staged(self, /, *args: Any, **keywords: Any) -> Staged:
        return self._stage(_Call(self._fun, args, keywords, self._static))[0]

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

    def _stage(self, call: "_Call") -> tuple[Staged, Sequence[Any]]:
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
        self._traces = dict(list(self._traces.items())[-_MOST_KEYS:]) | {key: [staged, *useful]}
        self._shortcuts = {}  # They must not keep a dropped trace alive.
        self._history.record(call.arguments, call.static, variants)
        if self._is_copy:
            staged.keep_program()
        return staged, staged.tape.values


def _copy(fun: Callable[..., Any], target: str | Target | None, static: list[int | str]) -> Jitted:
    """Dask may unpickle a function for each task, so copies leave their programs behind."""
    copy = Jitted(fun, target)
    copy._static, copy._is_copy = static, True
    return copy


class _Call:
    """Called with stand-ins for its `arguments`, it calls the function."""

    def __init__(
        self,
        fun: Callable[..., Any],
        args: tuple[Any, ...],
        keywords: dict[str, Any],
        static: Sequence[int | str],
    ) -> None:
        self._fun, self.static = fun, {}
        if static:
            given: dict[Any, Any] = {**dict(enumerate(args)), **keywords}
            places = [n + len(args) if isinstance(n, int) and n < 0 else n for n in static]
            self.static = {place: given[place] for place in places if place in given}
            args, keywords = _replaced(args, keywords, dict.fromkeys(self.static))
        self.arguments = Arguments((args, keywords))
        self.key = self.arguments.key, _static_key(self.static) if static else None

    @property
    def roots(self) -> list[Any]:
        return list(self.static.values())

    def __call__(self, tree: Any) -> Any:
        args, keywords = _replaced(tree[0], tree[1], self.static)
        return intercept.call(self._fun, *args, **keywords)


def _replaced(args: Any, keywords: dict[str, Any], new: dict[Any, Any]) -> Any:
    positional = tuple(new.get(n, x) for n, x in enumerate(args))
    return positional, {name: new.get(name, x) for name, x in keywords.items()}


def _static_key(static: dict[Any, Any]) -> Hashable:
    for place, value in static.items():
        try:
            hash(value)
        except TypeError:
            raise DTypeError(
                f"static argument {place!r} is a {type(value).__name__}, which cannot be hashed; "
                "pass a tuple, or do not make it static"
            ) from None
    return exact(tuple(static.items()))


def _static_parameters(fun: Callable[..., Any], argnums: Any, argnames: Any) -> list[int | str]:
    """Positions and names. A parameter named either way is static however it is passed."""
    numbers = convert.integers(() if argnums is None else argnums, "static_argnums")
    names = (argnames,) if isinstance(argnames, str) else tuple(argnames or ())
    if not numbers and not names:
        return []
    parameters = inspect.signature(fun).parameters.values()
    kinds = {p.kind for p in parameters}
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    unknown: list[int | str] = []
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        unknown += [n for n in numbers if not -len(positional) <= n < len(positional)]
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        unknown += [name for name in names if name not in {p.name for p in parameters}]
    if unknown:
        raise ArgumentError(
            f"static argument {unknown[0]!r} is not a parameter of {inspect.signature(fun)}"
        )
    both = [
        place
        for pair in enumerate(positional)
        if pair[0] in numbers or pair[1] in names
        for place in pair
    ]
    return list(dict.fromkeys([*numbers, *names, *both]))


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
    options: Any = {
        "target": target,
        "static_argnums": static_argnums,
        "static_argnames": static_argnames,
    }
    return functools.partial(Jitted, **options) if fun is None else Jitted(fun, **options)
