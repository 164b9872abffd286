"""The parts of a call that nbx only passes on."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

Function = Callable[..., object]
Args = Sequence[object]
Keywords = Mapping[str, object]
F = TypeVar("F", bound=Function)
