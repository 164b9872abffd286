"""The CPU's worker threads, and who gets to use them."""

import atexit
import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from nbx.errors import TargetError
from nbx.targets.cpu.executor import BOARD_WORDS, FRAME, LEADING, STOP, executor

Frame = ctypes.Array[ctypes.c_uint64]


@functools.cache
def thread_count() -> int:
    setting = os.environ.get("NBX_NUM_THREADS")
    # Dask, joblib and batch systems tell each of their processes its share of the cores this way.
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    if not setting and share.isdecimal() and int(share):
        return int(share)
    if not setting:
        has_affinity = hasattr(os, "sched_getaffinity")
        return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise TargetError(f"NBX_NUM_THREADS is {setting!r}; set it to a positive whole number")
    return int(setting)


class _Team:
    """Workers that help one leader at a time. Each sleeps on a lock until it is wanted."""

    def __init__(self) -> None:
        self.board = (ctypes.c_int64 * BOARD_WORDS)()
        self.taken = threading.Lock()
        # The frames of the callers that work without the team, on a core each.
        self.serial_callers: set[int] = set()
        self._workers: list[tuple[threading.Thread, threading.Lock]] = []
        self._dismissed = False

    def wake(self, count: int) -> None:
        with contextlib.suppress(RuntimeError):  # No thread starts once Python has begun to exit.
            while len(self._workers) < count and not self._dismissed:
                wakeup, number = threading.Lock(), len(self._workers) + 1
                thread = threading.Thread(None, self._serve, "nbx", (wakeup, number), daemon=True)
                thread.start()
                self._workers.append((thread, wakeup))
        for _, wakeup in self._workers[:count]:
            if wakeup.locked():
                wakeup.release()

    def _serve(self, wakeup: threading.Lock, number: int) -> None:
        native = executor()
        while wakeup.acquire() and not self._dismissed:
            native.serve(self.board, number, native.yield_)

    def dismiss(self) -> None:
        """No worker may be running machine code when Python frees it."""
        self._dismissed = True
        if self.taken.acquire(timeout=1):
            self.wake(len(self._workers))
            for thread, _ in self._workers:
                thread.join()


_team = functools.cache(_Team)
_proxies = functools.cache(lambda: ThreadPoolExecutor(1, thread_name_prefix="nbx"))
atexit.register(lambda: _team().dismiss())

# A forked child has none of its parent's threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.cache_clear)
    os.register_at_fork(after_in_child=_proxies.cache_clear)


def lead(steps: int, place: int, frame: Frame, threads: int) -> int:
    """Take the steps at an address, from a place among them up to the one that is returned.

    If another caller has the workers, do without them.
    """
    native, team = executor(), _team()
    if threads == 1:
        return native.lead(steps, place, frame, None, None)
    threads = min(threads, thread_count() - len(team.serial_callers))
    if threads <= 1 or not team.taken.acquire(blocking=False):
        team.serial_callers.add(id(frame))
        try:
            return native.lead(steps, place, frame, None, None)
        finally:
            team.serial_callers.discard(id(frame))
    try:
        team.board[FRAME], team.board[LEADING] = ctypes.addressof(frame), 1
        team.wake(threads - 1)
        return native.lead(steps, place, frame, team.board, native.yield_)
    finally:
        team.board[LEADING] = 0
        team.taken.release()


def interruptibly(run: Callable[[], int], frame: Frame) -> int:
    """Python handles Ctrl-C only on the main thread, so that waits while another does the work."""
    if threading.current_thread() is not threading.main_thread():
        return run()
    try:
        running = _proxies().submit(run)
    except RuntimeError:  # Executors take no work once Python has begun to exit.
        return run()
    try:
        return running.result()
    except BaseException:
        frame[STOP] = 1
        wait([running])
        raise
