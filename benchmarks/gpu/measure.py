"""Times one workload in one library. Each library has a process of its own."""

import functools
from dataclasses import dataclass
from unittest import mock

import numpy as np

import nbx
from benchmarks.gpu import limits
from benchmarks.gpu.clock import seconds_per_call
from benchmarks.gpu.libraries import LIBRARIES
from benchmarks.limits import least_seconds as least_seconds_at
from benchmarks.measure import sample
from nbx.kernels.gpu import tiling
from nbx.transforms import staging


@dataclass(frozen=True)
class Measurement:
    """`data` counts the bytes of the inputs and results."""

    seconds: float
    data: int
    answer: list[np.ndarray]


@functools.cache
def _library(name, target):
    return LIBRARIES[name](nbx.get_target(target))


def version(name, target):
    return _library(name, target).version


def measure(workload, name, target):
    """None if the library has no way to do the work."""
    library = _library(name, target)
    if (function := getattr(workload, library.dialect)()) is None:
        return None
    try:
        return _measure(workload, library, library.compile(function), nbx.get_target(target))
    finally:
        library.release()


def _measure(workload, library, function, target):
    inputs = workload.inputs(np.random.default_rng(0))
    call = functools.partial(function, *map(library.to_array, inputs))
    result = call()
    results = [library.to_host(x) for x in (result if isinstance(result, tuple) else [result])]
    data, answer = sum(x.nbytes for x in (*inputs, *results)), list(map(sample, results))
    del result, results
    return Measurement(seconds_per_call(target, call, library.wait), data, answer)


def with_tiling(rank, workload, target):
    """The cost model's choice of that rank, and its measurement. None if there is no such one."""
    chosen = []

    def choose(gpu, problem):
        ranked = tiling.ranked(gpu, problem)
        chosen.extend(ranked[rank : rank + 1])
        return ranked[min(rank, len(ranked) - 1)]

    # Equal graphs share a program, and the last tiling's may not have been collected yet.
    with mock.patch.object(tiling, "choose", choose), mock.patch.object(staging, "_programs", {}):
        found = measure(workload, "nbx", target)
    return (str(chosen[0]), found) if chosen else None


def least_seconds(workload, nbytes, target):
    rates = limits.bytes_per_second, limits.multiply_adds_per_second
    on_target = (functools.partial(rate, nbx.get_target(target)) for rate in rates)
    return least_seconds_at(workload, nbytes, *on_target)
