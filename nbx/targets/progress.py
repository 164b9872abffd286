"""Says how a long compile is getting on, on a terminal or in a notebook and nowhere else."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

PATIENCE = 2.0
"""The seconds before anything is shown."""

_REFRESH = 0.25
# Stages this close together are one compile.
_GAP = 0.1

Show = Callable[[str], None]
"""Replaces what was shown before. The last text is empty."""


class _State(threading.local):
    stage: "_Stage | None" = None
    began = ended = -float("inf")


_state = _State()


class _Stage(threading.Thread):
    """Another thread does the showing, since one kernel can take LLVM a long time."""

    def __init__(self, task: str, total: int, show: Show, began: float) -> None:
        super().__init__(name="nbx progress", daemon=True)
        self.task, self.total, self.show, self.began = task, total, show, began
        self.done, self.is_over, self.owner = 0, threading.Event(), threading.get_ident()

    def run(self) -> None:
        is_shown, pause = False, max(0.0, self.began + PATIENCE - time.monotonic())
        while not self.is_over.wait(pause):
            if not _is_in_a_debugger(self.owner):
                count = (
                    f" kernel {min(self.done, self.total)} of {self.total}" if self.total else ""
                )
                self.show(f"nbx: {self.task}{count}, {time.monotonic() - self.began:.0f} s")
                is_shown = True
            pause = _REFRESH
        if is_shown:
            self.show("")


@contextmanager
def stage(task: str, kernels: int = 0) -> Iterator[None]:
    if _state.stage or not (show := _display()):
        yield
        return
    if time.monotonic() > _state.ended + _GAP:
        _state.began = time.monotonic()
    own = _Stage(task, kernels, show, _state.began)
    with suppress(RuntimeError):  # No thread starts once Python has begun to exit.
        own.start()
    _state.stage = own
    try:
        yield
    finally:
        _state.stage = None
        own.is_over.set()
        if own.is_alive():
            own.join()
        _state.ended = time.monotonic()


def next_kernel() -> None:
    if _state.stage:
        _state.stage.done += 1


def _display() -> Show | None:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        return _in_a_notebook()
    try:
        return _on_a_terminal if sys.stderr.isatty() else None
    except (AttributeError, ValueError):  # It is missing, or closed.
        return None


def _on_a_terminal(text: str) -> None:
    print(f"\r{text:<60}\r{text}", end="", file=sys.stderr, flush=True)


def _in_a_notebook() -> Show:
    import uuid

    display, name = sys.modules["IPython.display"].display, uuid.uuid4().hex
    is_shown = False

    def show(text: str) -> None:
        nonlocal is_shown
        display({"text/plain": text}, raw=True, display_id=name, update=is_shown)
        is_shown = True

    return show


def _is_in_a_debugger(thread: int) -> bool:
    frames = traceback.walk_stack(frame) if (frame := sys._current_frames().get(thread)) else ()
    return any(frame.f_globals.get("__name__") in ("bdb", "pdb") for frame, _ in frames)
