"""Times one workload in one library. `run.py` gives each call a process of its own."""

import resource
import statistics
import time
from dataclasses import dataclass

import numpy as np
import psutil

from benchmarks.libraries import LIBRARIES

_WARM_UP_SECONDS, _SECONDS, _FEWEST_CALLS = 0.5, 1.5, 7
_SAMPLE = 1_000_003


@dataclass(frozen=True)
class Measurement:
    """`memory` is the peak resident size, less the interpreter, the inputs and the results."""

    seconds: float
    first_call: float
    memory: int
    answer: list[np.ndarray]


def measure(workload, name):
    library = LIBRARIES[name]()
    function = getattr(workload, library.dialect)()
    if function is None:
        return None
    idle = psutil.Process().memory_info().rss
    inputs = workload.inputs(np.random.default_rng(0))
    function = library.compile(function)

    def call():
        # A workload that writes to its arguments starts from the same data each time.
        args = [library.to_array(x.copy()) for x in inputs] if workload.writes else arrays
        start = time.perf_counter()
        result = library.wait(function(*args))
        return time.perf_counter() - start, result

    arrays = [library.to_array(x) for x in inputs]
    first_call, result = call()
    results = [np.asarray(x) for x in (result if isinstance(result, tuple) else [result])]
    data = sum(x.nbytes for x in (*inputs, *results))
    answer = [_sample(x) for x in results]
    del result, results
    _repeat(call, _WARM_UP_SECONDS, 1)
    seconds = statistics.median(_repeat(call, _SECONDS, _FEWEST_CALLS))
    return Measurement(seconds, first_call, _peak_bytes() - idle - data, answer)


def _repeat(call, seconds, fewest):
    times, end = [], time.perf_counter() + seconds
    while len(times) < fewest or time.perf_counter() < end:
        times.append(call()[0])
    return times


def _sample(x):
    """The whole of a small result, and a million elements from all over a large one."""
    if x.size <= _SAMPLE:
        return x.copy()
    return x[np.unravel_index(np.linspace(0, x.size - 1, _SAMPLE, dtype=np.int64), x.shape)]


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
