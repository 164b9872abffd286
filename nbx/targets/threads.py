"""The CPU's worker threads, and each thread's scratch memory."""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nbx.errors import TargetError

ALIGNMENT = 64
_KEPT_SCRATCH_BYTES = 4 << 20

_local = threading.local()


@functools.cache
def thread_count() -> int:
    setting = os.environ.get("NBX_NUM_THREADS")
    if not setting:
        has_affinity = hasattr(os, "sched_getaffinity")
        return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise TargetError(f"NBX_NUM_THREADS is {setting!r}; set it to a positive whole number")
    return int(setting)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count() - 1, thread_name_prefix="nbx")


# A forked child has none of its parent's threads.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_on_threads(work: Callable[[], None], count: int) -> None:
    """Call `work` on up to `count` threads. Any one call finishes whatever the others leave."""
    try:
        helpers = [_pool().submit(work) for _ in range(count - 1)]
    except RuntimeError:  # Executors take no work once the interpreter starts to exit.
        helpers = []
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


def aligned_bytes(count: int) -> np.ndarray:
    memory = np.zeros(count + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:count]


def scratch(nbytes: int) -> np.ndarray:
    """At least `nbytes` of aligned memory for this thread, which is reused unless it is large."""
    memory = getattr(_local, "scratch", None)
    if memory is None or memory.size < nbytes:
        memory = aligned_bytes(nbytes)
        if nbytes <= _KEPT_SCRATCH_BYTES:
            _local.scratch = memory
    return memory
