"""Times work on a GPU: by its own events on CUDA, and otherwise by the host's clock."""

import functools
import statistics
import time

from benchmarks.gpu.libraries import is_simulated
from nbx.targets.gpu.runtime.driver import DEFAULT_STREAM

_BATCH_SECONDS, _LONGEST_BATCH, _BATCHES = 0.05, 20, 7
# A call this slow is too far behind for its exact time to matter.
_SLOW_SECONDS = 1


def seconds_per_call(target, call, wait):
    """The median of several batches of calls. Only the last call of a batch is waited for.

    So a launch is queued while the one before it runs, as it would be in a real program.
    """

    def batch(count):
        for _ in range(count - 1):
            call()
        wait(call())

    once = elapsed(target, functools.partial(batch, 1))
    if once > _SLOW_SECONDS or is_simulated(target):
        return once
    count = max(1, min(_LONGEST_BATCH, int(_BATCH_SECONDS / once)))
    times = [elapsed(target, functools.partial(batch, count)) for _ in range(_BATCHES)]
    return statistics.median(times) / count


def elapsed(target, work):
    """`work` waits for its own end, since a peer may use a stream that the events do not see."""
    if target.name != "cuda":
        start = time.perf_counter()
        work()
        return time.perf_counter() - start
    start, end = _events(target)
    driver_call(target, "EventRecord", start, DEFAULT_STREAM)
    work()
    driver_call(target, "EventRecord", end, DEFAULT_STREAM)
    target.wait()
    return driver_call(target, "EventElapsedTime", start, end) / 1000


@functools.cache
def _events(target):
    return [driver_call(target, "EventCreate", 0) for _ in range(2)]


def driver_call(target, name, *args):
    with target.activate() as device:
        return device.driver.call(name, *args)
