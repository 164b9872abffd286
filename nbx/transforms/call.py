"""One call of a jitted function, with its static arguments set apart from the rest."""

import inspect
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from nbx.errors import ArgumentError, DTypeError
from nbx.internals.typing import Args, Function, Keywords, by_place, replaced
from nbx.tracing import convert
from nbx.tracing.number import is_scalar
from nbx.tracing.python import intercept
from nbx.tracing.tape import exact
from nbx.transforms.arguments import Arguments


class Call:
    """Called with stand-ins for its `arguments`, it calls the function."""

    def __init__(
        self,
        fun: Function,
        args: tuple[object, ...],
        keywords: dict[str, object],
        static: Sequence[int | str],
        kept: Container[int] = (),
    ) -> None:
        self._fun, self.static = fun, {}
        if static:
            given = by_place(args, keywords)
            places = [n + len(args) if isinstance(n, int) and n < 0 else n for n in static]
            self.static = {place: given[place] for place in places if place in given}
            args, keywords = replaced(args, keywords, dict.fromkeys(self.static))
        self.arguments = Arguments((args, keywords), kept=kept)
        self.key = self.arguments.key, _static_key(self.static) if static else None

    @property
    def roots(self) -> list[object]:
        return list(self.static.values())

    def __call__(self, tree: tuple[Args, Keywords]) -> object:
        args, keywords = replaced(tree[0], tree[1], self.static)
        return intercept.call(self._fun, *args, **keywords)


def _static_key(static: dict[int | str, object]) -> Hashable:
    for place, value in static.items():
        try:
            hash(value)
        except TypeError:
            raise DTypeError(
                f"static argument {place!r} is a {type(value).__name__}, which cannot be hashed; "
                "pass a tuple, or do not make it static"
            ) from None
    return exact(tuple(static.items())), _numbers_in(static.values())


def _numbers_in(values: Iterable[Any]) -> Hashable:
    """Dataclasses that are equal may yet hold numbers that differ, as 1 and 1.0 do."""
    found: list[Hashable] = []
    for x in values:
        if is_scalar(x):
            found.append(exact(x))
        elif isinstance(x, tuple):
            found.append(_numbers_in(x))
        elif is_dataclass(type(x)) and type(x).__eq__ is not object.__eq__:
            found.append(_numbers_in(getattr(x, f.name, None) for f in fields(x) if f.compare))
    return tuple(found)


def static_parameters(
    fun: Function, argnums: int | Sequence[int] | None, argnames: str | Iterable[str] | None
) -> list[int | str]:
    """Positions and names. A parameter named either way is static however it is passed."""
    numbers = convert.integers(() if argnums is None else argnums, "static_argnums")
    names = (argnames,) if isinstance(argnames, str) else tuple(argnames or ())
    if not numbers and not names:
        return []
    signature = inspect.signature(fun)
    kinds = {p.kind for p in signature.parameters.values()}
    positional = positional_names(signature)
    unknown: list[int | str] = []
    if inspect.Parameter.VAR_POSITIONAL not in kinds:
        unknown += [n for n in numbers if not -len(positional) <= n < len(positional)]
    if inspect.Parameter.VAR_KEYWORD not in kinds:
        unknown += [name for name in names if name not in signature.parameters]
    if unknown:
        raise ArgumentError(f"static argument {unknown[0]!r} is not a parameter of {signature}")
    places: list[int | str] = [*numbers, *names]
    for number, name in enumerate(positional):
        if number in numbers or name in names:
            places += number, name
    return list(dict.fromkeys(places))


def positional_names(signature: inspect.Signature) -> list[str]:
    return [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
