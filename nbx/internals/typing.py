"""The parts of a call that nbx only passes on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, ParamSpec, TypeVar

Function = Callable[..., object]
Unary = Callable[[Any], object]
Args = Sequence[object]
Keywords = Mapping[str, object]
ArgTree = tuple[Args, Keywords]
Casting = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
F = TypeVar("F", bound=Function)
P = ParamSpec("P")
T = TypeVar("T")


def by_place(args: Sequence[T], keywords: Mapping[str, T]) -> dict[int | str, T]:
    """Each argument, by its number or its name."""
    return dict([*enumerate(args), *keywords.items()])


def replaced(
    args: Args, keywords: Keywords, new: Mapping[int | str, object]
) -> tuple[tuple[object, ...], dict[str, object]]:
    positional = tuple(new.get(n, x) for n, x in enumerate(args))
    return positional, {name: new.get(name, x) for name, x in keywords.items()}
