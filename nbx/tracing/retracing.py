"""Traces a function as often as it takes to find what must be frozen."""

from collections.abc import Callable, Sequence
from typing import Any

from nbx.errors import TracerError, UnsupportedError
from nbx.ir.graph import Graph
from nbx.tracing import freezing
from nbx.tracing.freezing import Speculation
from nbx.tracing.python import effects
from nbx.tracing.trace import Recording, Trace


def settled(function: Callable[[Trace], Graph], roots: Sequence[Any]) -> tuple[Graph, Recording]:
    """An error may come only of a join or a rolled loop, so then the function is run whole.

    If that is refused too, the first error says more.
    """
    frozen: set[object] = set()
    first: Exception | None = None
    obstacle: str | None = None
    while True:
        recording = Recording(frozen, obstacle=obstacle)
        recording.outside.note(*roots)
        rewind = recording.outside.checkpoint()
        try:
            with Trace(recording=recording).opened() as trace, effects.contained():
                return function(trace), recording
        except freezing.Retrace as retrace:
            obstacle = str(retrace) or obstacle
        except Exception as error:
            if first and isinstance(error, UnsupportedError | TracerError):
                raise first from None
            if first or not _may_be_avoided(error, recording):
                raise
            first = error
            frozen.add(freezing.FRAMES)
        rewind()


def _may_be_avoided(error: Exception, recording: Recording) -> bool:
    if isinstance(error, RecursionError):
        return True  # A function that is run a block at a time takes several of Python's frames.
    is_refusal = isinstance(error, UnsupportedError | TracerError)
    needs_data = is_refusal and recording.table(Speculation).refused_at == recording.size
    return recording.table(Speculation).is_folded and freezing.is_artefact(error) and not needs_data
