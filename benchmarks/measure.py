"""Times one workload in one library. `run.py` gives each library a process of its own."""

import functools
import resource
import statistics
import time
from dataclasses import dataclass, field

import numpy as np
import psutil

from benchmarks.libraries import LIBRARIES

TURNS = 5
# The warm-up outlasts the spinning of another library's idle threads.
_WARM_UP_SECONDS, _TURN_SECONDS, _FEWEST_CALLS = 0.25, 0.15, 3
_SAMPLE = 1_000_003

_calls = []


@dataclass(frozen=True)
class Measurement:
    """`data` counts the bytes of the inputs and results.

    `memory` is the peak resident size, less that before the inputs were made. It means something
    only for the first workload of a process.
    """

    first_call: float
    data: int
    memory: int
    answer: list[np.ndarray]
    times: list[float] = field(default_factory=list)

    @property
    def seconds(self):
        return statistics.median(self.times)


@functools.cache
def _library(name):
    return LIBRARIES[name]()


def start(workload, name):
    """Makes the first call, and leaves this process ready for `take_turn`."""
    _calls.clear()
    library = _library(name)
    function = getattr(workload, library.dialect)()
    if function is None:
        return None
    idle = psutil.Process().memory_info().rss
    inputs = workload.inputs(np.random.default_rng(0))
    function = library.compile(function)

    def call():
        # A workload that writes to its arguments starts from the same data each time.
        args = [library.to_array(x.copy()) for x in inputs] if workload.writes else arrays
        began = time.perf_counter()
        result = library.wait(function(*args))
        return time.perf_counter() - began, result

    arrays = [library.to_array(x) for x in inputs]
    first_call, result = call()
    memory = peak_bytes() - idle
    results = [np.asarray(x) for x in (result if isinstance(result, tuple) else [result])]
    data = sum(x.nbytes for x in (*inputs, *results))
    _calls.append(call)
    return Measurement(first_call, data, memory, [workload.comparable(sample(x)) for x in results])


def take_turn():
    """The times of some warm calls of the workload that was last started."""
    _repeat(*_calls, _WARM_UP_SECONDS, 1)
    return _repeat(*_calls, _TURN_SECONDS, _FEWEST_CALLS)


def measure(workload, name):
    """With no other library to take turns with."""
    found = start(workload, name)
    for _ in range(TURNS):
        found.times.extend(take_turn())
    return found


def _repeat(call, seconds, fewest):
    times, end = [], time.perf_counter() + seconds
    while len(times) < fewest or time.perf_counter() < end:
        times.append(call()[0])
    return times


def sample(x):
    """The whole of a small result, and a million elements from all over a large one."""
    if x.size <= _SAMPLE:
        return x.copy()
    return x[np.unravel_index(np.linspace(0, x.size - 1, _SAMPLE, dtype=np.int64), x.shape)]


def peak_bytes():
    if psutil.LINUX:  # There `getrusage` also counts the process that started this one.
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
