"""Straight-line Python that runs on every call is compiled, since a loop over steps is slower."""

import functools
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any


@functools.lru_cache(1024)
def _compiled(source: str) -> CodeType:
    return compile(source, "<nbx>", "exec")


class Script:
    """No object's text is ever part of the source: each is reached through a name."""

    def __init__(self) -> None:
        self._space: dict[str, Any] = {"__name__": __name__}

    def name(self, constant: object) -> str:
        self._space[name := f"c{len(self._space)}"] = constant
        return name

    def function(self, parameters: str, lines: Iterable[str]) -> Callable[..., Any]:
        exec(_compiled("\n ".join([f"def run({parameters}):", *lines])), self._space)
        return self._space.pop("run")
