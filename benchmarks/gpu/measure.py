"""Times one workload in one library. Each library has a process of its own."""

import copy
import functools
import itertools
import math
from dataclasses import dataclass
from unittest import mock

import numpy as np

import nbx
from benchmarks.gpu import limits
from benchmarks.gpu.clock import seconds_per_call
from benchmarks.gpu.libraries import LIBRARIES, is_simulated
from benchmarks.limits import least_seconds as least_seconds_at
from nbx.kernels.gpu import tiling
from nbx.transforms import staging

_SAMPLE = 1 << 20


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


def prepared(workload, stem, target):
    """The workload with its inputs in files, and with nbx's kernels in the cache. Needs no GPU."""
    inputs, workload = _inputs(workload), copy.copy(workload)
    workload.files = [f"{stem}-{number}.npy" for number in range(len(inputs))]
    for file, x in zip(workload.files, inputs, strict=True):
        np.save(file, x)
    if not is_simulated(target):
        nbx.jit(workload.nbx(), target=target).lower(*inputs).as_text("asm")
    return workload


def _inputs(workload):
    if workload.files:
        return [np.asarray(np.load(file, mmap_mode="c")) for file in workload.files]
    return workload.inputs(np.random.default_rng(0))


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
    inputs = _inputs(workload)
    call = functools.partial(function, *map(library.to_array, inputs))
    result = call()
    results = result if isinstance(result, tuple) else [result]
    data = sum(x.nbytes for x in (*inputs, *results))
    answer = [library.to_host(_sample(x)) for x in results]
    del result, results
    return Measurement(seconds_per_call(target, call, library.wait), data, answer)


def _sample(x):
    """About a million elements, at a step that reaches every position along every axis."""
    size = math.prod(x.shape)
    step = next(n for n in itertools.count(1 + size // _SAMPLE) if math.gcd(n, size) == 1)
    return x.reshape(-1)[::step]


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
