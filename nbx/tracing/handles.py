"""Stand-ins for a library's objects that have a state, such as generators of random numbers."""

from typing import NoReturn

from nbx.tracing import freezing
from nbx.tracing.number import Number
from nbx.tracing.unwinding import Fallback


class Handle:
    """For an argument, so that one trace serves every object of its type."""

    def __init__(self, held: Number) -> None:
        self.held = held

    def __nbx_type__(self) -> object:
        return self.held.example

    def pin(self, *_: object) -> NoReturn:
        """Starts again, with the object itself."""
        freezing.freeze([self.held.slot])
        raise Fallback("it needs the very object that it was given")

    __eq__ = __hash__ = __repr__ = __reduce_ex__ = pin


TYPES: dict[type, type[Handle]] = {}


class Made:
    """For one that the function makes."""

    def recipe(self) -> tuple[object, ...]:
        """A function and its arguments, which make the object if it outlives the call."""
        raise NotImplementedError
