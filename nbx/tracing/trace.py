"""The state of one trace. `vmap` and reducers open a child trace within it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from nbx.errors import Location, NbxError, TracerError, user_location
from nbx.ir.graph import Node, Past, Value, nodes_behind
from nbx.tracing.tape import Tape

_current: ContextVar[Trace | None] = ContextVar("nbx_trace", default=None)


class Check(NamedTuple):
    """An error to raise at run time if `failed`, a bool scalar, is true."""

    failed: Value
    error: type[NbxError]
    message: str
    location: Location | None


@dataclass
class Recording:
    """What a trace shares with all its children."""

    tape: Tape = field(default_factory=Tape)
    # By id: an array that the function read, a copy of it, and its value in the graph.
    captured: dict[int, tuple[np.ndarray, np.ndarray, Value]] = field(default_factory=dict)
    # The targets that jitted functions asked for, when called within this trace.
    targets: list[object] = field(default_factory=list)


class Trace:
    def __init__(self, decide: Callable[[Value], bool] | None = None) -> None:
        """`decide` answers when Python asks for the truth of a traced scalar."""
        self.parent = _current.get()
        self.recording: Recording = self.parent.recording if self.parent else Recording()
        self.decide = decide
        self.checks: list[Check] = []
        self.origin = user_location()
        self.is_open = False
        self._past = Past()

    @contextmanager
    def opened(self) -> Iterator[Trace]:
        token = _current.set(self)
        self.is_open = True
        try:
            yield self
        finally:
            self.is_open = False
            _current.reset(token)

    def nodes(self, values: list[Value]) -> list[Node]:
        """The nodes behind `values` that were made during this trace."""
        return nodes_behind(values, self._past)

    def check(self, failed: Value, error: type[NbxError], message: str) -> None:
        self.checks.append(Check(failed, error, message, user_location()))

    def require_open(self) -> None:
        """Refuse a tracer of this trace that has outlived it, or left its thread."""
        now = _current.get()
        if not self.is_open or now is None or now.recording is not self.recording:
            raise TracerError(
                f"a traced value escaped from the call at {self.origin}\n"
                "Return it from that function, and do not keep it in a global, an attribute, "
                "a list or another thread"
            )


def is_tracing() -> bool:
    return _current.get() is not None


def current() -> Trace:
    trace = _current.get()
    if trace is None:
        raise TracerError("a traced value was used outside its trace; return it from the function")
    return trace
