"""Traces a function as often as it takes to find what must be frozen."""

from collections.abc import Callable, Sequence

import numpy as np

from nbx.errors import NbxError, RefusedError, TracerError, UnsupportedError
from nbx.ir.graph import Graph
from nbx.tracing import float_errors, freezing
from nbx.tracing.freezing import Speculation
from nbx.tracing.journal import Journal
from nbx.tracing.python import changes, histories, intercept, overhearing
from nbx.tracing.python.outside import Hints, Outside
from nbx.tracing.stacking import Guesses
from nbx.tracing.tape import Tape
from nbx.tracing.trace import Recording, Trace
from nbx.tracing.unwinding import Abandon, Fallback, Retrace

# Objects that are new in each attempt could have it find new variables for ever.
_MOST_LESSONS = 32


def settled(
    function: Callable[[Trace], Graph],
    scalars: Sequence[object],
    journal: Journal,
    hints: Hints,
    frozen: set[object],
) -> tuple[Graph, Recording]:
    """An error may come only of a stand-in, a join or a rolled loop, so it is tried without them.

    If that is refused too, the first error says more.
    """
    first: Exception | None = None
    obstacle: str | None = None
    rewind, lessons = journal.checkpoint(), 0
    while True:
        outside = Outside(hints)
        outside.packages -= journal.packages
        outside.lift = None if freezing.VARIABLES in frozen else histories.lift
        recording = Recording(frozen, Tape(scalars), outside, journal, obstacle=obstacle)
        recording.has_pending = changes.are_pending
        variables = len(hints.variables)
        try:
            return _attempt(function, recording), recording
        except Retrace as retrace:
            obstacle = str(retrace) or obstacle
            if (lessons := lessons + (len(hints.variables) > variables)) > _MOST_LESSONS:
                frozen.add(freezing.VARIABLES)
        except Abandon as abandon:
            raise Fallback(*abandon.args) from None
        except Fallback:
            recording.table(Guesses).forget()
            raise
        except Exception as error:
            is_refusal = isinstance(error, UnsupportedError | TracerError)
            reported = first if first and is_refusal else error
            if not (remedy := _remedy(error, recording)):
                recording.table(Guesses).forget()
                if (final := _final(reported, error, recording)) is error:
                    raise
                raise final from None
            first = reported
            frozen.add(remedy)
        rewind()


def _attempt(function: Callable[[Trace], Graph], recording: Recording) -> Graph:
    outside = recording.outside
    outside.watch("errstate", float_errors.guard())
    with Trace(recording=recording).opened() as trace, np.errstate():
        try:
            with outside.patches.in_force(intercept.implicit_call), overhearing.tracing():
                return function(trace)
        finally:
            outside.reset()


def _remedy(error: Exception, recording: Recording) -> str | None:
    """What to freeze, if that might avoid the error."""
    speculation, frozen = recording.table(Speculation), recording.frozen
    is_refusal = isinstance(error, UnsupportedError | TracerError)
    if isinstance(error, RecursionError):
        # A function that is run a block at a time takes several of Python's frames.
        return None if freezing.FRAMES in frozen else freezing.FRAMES
    if not freezing.is_artefact(error) or (is_refusal and speculation.refused_at == recording.size):
        return None
    if (recording.tape.has_reads or recording.has_text) and freezing.VARIABLES not in frozen:
        return freezing.VARIABLES
    return freezing.FRAMES if speculation.is_folded and freezing.FRAMES not in frozen else None


def _final(error: Exception, last: Exception, recording: Recording) -> BaseException:
    """Python runs a call that has effects before its error, or that they keep from compiling.

    It also runs one whose error may come of a wrong guess, and one that needs what nbx lacks.
    """
    if isinstance(error, UnsupportedError | TracerError):
        needs_python = recording.has_changes_on_trial and bool(recording.obstacle)
    else:
        needs_python = recording.checks.need_python or bool(recording.table(Guesses).made)
        needs_python |= isinstance(error.__cause__, TracerError)  # NumPy has reworded it.
        needs_python |= isinstance(error, RecursionError)  # Python may need fewer frames.
    if needs_python or recording.outside.hints.packages:
        return Fallback(str(error).partition("\n  at ")[0], getattr(error, "location", None), error)
    if isinstance(last, UnsupportedError | TracerError) and not isinstance(error, RefusedError):
        return Fallback.instead_of(error if isinstance(error, NbxError) else last)
    return error
