"""Times the waits that a notebook's user meets, beside JAX."""

import argparse
import functools
import os
import subprocess
import sys
import time
import timeit
import warnings

import numpy as np

import nbx
from benchmarks import report
from benchmarks.libraries import LIBRARIES
from benchmarks.run import fresh_process

_TRIALS = 15
_START = {
    "nbx": "import nbx; jit, xp = nbx.jit, np",
    "JAX": "import jax; jit, xp = jax.jit, jax.numpy",
}
_FIRST_RESULT = """
def softmax(x):
    e = xp.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)
np.asarray(jit(softmax)(np.random.default_rng(0).random((64, 1024), np.float32)))
"""


def _jit_and_numpy(name):
    return LIBRARIES[name]().compile, np if name == "nbx" else sys.modules["jax"].numpy


def _softmax(name, sharpness):
    """Compiled, with NumPy arrays in and out."""
    jit, xp = _jit_and_numpy(name)

    @jit
    def softmax(x):
        e = xp.exp(sharpness * (x - x.max(-1, keepdims=True)))
        return e / e.sum(-1, keepdims=True)

    return lambda x: np.asarray(softmax(x))


def _rows(count, length=1024):
    return np.random.default_rng(0).random((count, length), np.float32)


def _seconds(function, *args, **keywords):
    start = time.perf_counter()
    function(*args, **keywords)
    return time.perf_counter() - start


def small_call(name, trial):
    """A call on 8-element arrays"""
    function, (x, y) = _jit_and_numpy(name)[0](lambda x, y: 2 * x + y), _rows(2, 8)
    function(x, y)
    return timeit.timeit(lambda: np.asarray(function(x, y)), number=5000) / 5000


def same_array_twice(name, trial):
    """The same, with one array passed twice"""
    function, (x,) = _jit_and_numpy(name)[0](lambda x, y: 2 * x + y), _rows(1, 8)
    function(x, x)
    return timeit.timeit(lambda: np.asarray(function(x, x)), number=5000) / 5000


class _Timed:
    def __init__(self):
        self.calls, self.last = 0, 0.0

    def step(self, x, y):
        self.calls += 1
        self.last = time.perf_counter()
        return 2 * x + y


def effects():
    """Microseconds for a small pure call, and for a method that also counts and reads the clock."""
    (x, y), timed = _rows(2, 8), _Timed()
    pure, step = nbx.jit(lambda x, y: 2 * x + y), nbx.jit(_Timed.step)
    calls = lambda: pure(x, y), lambda: step(timed, x, y)
    times = [
        [timeit.timeit(call, number=5000) / 5000 for call in calls] for _ in range(_TRIALS + 1)
    ]
    assert timed.calls == 5000 * len(times)
    return 1e6 * np.median(times[1:], axis=0)


def new_function(name, trial):
    """Compiling a new softmax, in a warm process"""
    # Both the constant and the row length are new, so that no kernel can be reused.
    return _seconds(_softmax(name, 3.0 + trial), _rows(64, 1024 + 64 * trial))


_same_softmax = functools.cache(_softmax)


def new_batch_size(name, trial):
    """Its first call at a new batch size"""
    warnings.filterwarnings("ignore", "(?s).* has been traced ")
    return _seconds(_same_softmax(name, 2.0), _rows(64 + 23 * trial))


def new_process(name, trial):
    """A new process to its first result, cache warm"""
    command = [sys.executable, "-c", f"import numpy as np; {_START[name]}\n{_FIRST_RESULT}"]
    settings = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": os.environ["NBX_CACHE_DIR"],
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    return _seconds(subprocess.check_call, command, env=settings)


def medians(wait):
    """For nbx and JAX, which take turns. The first trial of each only warms it up."""
    with fresh_process() as ours, fresh_process() as theirs:
        sides = list(zip(_START, (ours, theirs), strict=True))
        times = [
            [process.submit(wait, name, trial).result() for name, process in sides]
            for trial in range(_TRIALS + 1)
        ]
    return np.median(times[1:], axis=0)


def _in_units(seconds):
    return f"{1e6 * seconds:.1f} µs" if seconds < 1e-3 else f"{1e3 * seconds:.1f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docs", action="store_true", help="put the results in the manual")
    parser.add_argument("--effects", action="store_true", help="time only the cost of effects")
    options, lines = parser.parse_args(), []
    pure, method = effects()
    print(
        f"A pure call takes {pure:.2f} µs, and a method that counts its calls and reads the clock"
    )
    print(f"takes {method:.2f} µs: {method / pure:.2f} times as long.")
    if options.effects:
        return
    for wait in (small_call, same_array_twice, new_function, new_batch_size, new_process):
        ours, theirs = medians(wait)
        lines.append([wait.__doc__, _in_units(ours), _in_units(theirs), f"{ours / theirs:.2f}×"])
    print(table := report.markdown(["Wait", "nbx", "JAX", "nbx over JAX"], lines))
    if options.docs:
        report.fill_in("latency", table)


if __name__ == "__main__":
    main()
