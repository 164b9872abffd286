"""Times programs written with Python's own loops: `python -m benchmarks.loops [NAME ...]`.

The peer is the fastest of `njit`, `njit(parallel=True)` and plain Python on the same source. Each
runs in a new process with an empty cache. `--growth` shows how nbx's costs follow the trips.
"""

import argparse
import contextlib
import copy
import inspect
import statistics
import time
import tracemalloc
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import (  # noqa: F401
    applied_loop_programs,
    later_loop_programs,
    numerical_loop_programs,
    parallel_loop_programs,
    report,
    run,
)
from benchmarks.loop_programs import PROGRAMS, lu_by_rows

SCALE, SMALL_SCALE = 1_000_000, 10_000
_SECONDS = 0.1


def stencil(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


FIXED_SIZE = {
    "lu_200": (lu_by_rows, lambda rng, _: PROGRAMS[lu_by_rows](rng, 200**2)),
    "stencil_10000": (stencil, lambda rng, _: (rng.random((64, 64)), 10_000)),
}
CASES = {f.__name__: (f, arguments) for f, arguments in PROGRAMS.items()} | FIXED_SIZE


class Timing(NamedTuple):
    first: float
    run: float
    answer: list


def call(function, args):
    """The seconds, and all that the call gives and leaves."""
    args = copy.deepcopy(args)
    start = time.perf_counter()
    result = function(*args)
    seconds = time.perf_counter() - start
    results = result if type(result) is tuple else [result]
    return seconds, [np.asarray(x) for x in (*results, *args) if x is not None]


def timed(function, args, warm=True):
    first, answer = call(function, args)
    times, end = [], time.perf_counter() + _SECONDS
    while warm and (len(times) < 3 or time.perf_counter() < end):
        times.append(call(function, args)[0])
    return Timing(first, statistics.median(times or [first]), answer)


def assert_close(got, want):
    """Only that the same work was timed. A long run amplifies each difference in rounding."""
    for x, y in zip(got, want, strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-9, atol=1e-11, strict=True)


def case(name, scale):
    function, arguments = CASES[name]
    return function, arguments(np.random.default_rng(0), scale)


def by_nbx(name, scale):
    import nbx

    function, args = case(name, scale)
    return timed(nbx.jit(function), args)


def by_numba(name):
    """Serial and then parallel, for as many of the two as Numba can compile."""
    import numba

    warnings.simplefilter("ignore")
    function, args = case(name, SCALE)
    for helper in map(function.__globals__.get, function.__code__.co_names):
        if inspect.isfunction(helper):
            numba.extending.register_jitable(helper)
    found = []
    # It meets `zip(strict=True)` with a bare assertion.
    refusals = numba.errors.NumbaError, numba.errors.UnsupportedBytecodeError, AssertionError
    with contextlib.suppress(*refusals):
        for parallel in (False, True):
            found.append(timed(numba.njit(function, parallel=parallel), args))
    return found


def by_python(name):
    """Only where it has a chance, since a loop over scalars would take minutes."""
    small, large = (
        partial(timed, *case(name, scale), warm=False) for scale in (SMALL_SCALE, SCALE)
    )
    return large() if min(small().run for _ in range(3)) < 4e-3 else None


def compare(name):
    ours, numbas = run.in_new_process(by_nbx, name, SCALE), run.in_new_process(by_numba, name)
    peers = dict(zip(("njit", "parallel"), numbas, strict=False))
    if numbas:
        assert_close(ours.answer, numbas[0].answer)
        peers |= {"Python": plain} if (plain := by_python(name)) else {}
    return ours, peers


def speed(names):
    lines, ratios, firsts = [], [], []
    for name in names:
        ours, peers = compare(name)
        line = [
            name,
            report.milliseconds(ours.run),
            "Numba refuses it",
            "",
            f"{ours.first:.2f}",
            "",
        ]
        if peers:
            best = min(peers, key=lambda peer: peers[peer].run)
            ratios.append(peers[best].run / ours.run)
            firsts.append(peers["njit"].first / ours.first)
            line[2:4] = f"{report.milliseconds(peers[best].run)} ({best})", f"{ratios[-1]:.2f}×"
            line[5] = f"{peers['njit'].first:.2f}"
        lines.append(line)
    heads = ["Program", "nbx, ms", "Fastest peer, ms", "Ratio", "First result, s", "Numba's, s"]
    mean = statistics.geometric_mean
    summary = f"By geometric mean: {mean(ratios):.2f}×, and {mean(firsts):.2f}× for a first result."
    return f"{report.markdown(heads, lines)}\n\n{summary}"


def costs(name, scale):
    """The seconds to compile and to run, and the most bytes that a call holds."""
    import nbx

    function, args = case(name, scale)
    compiled = nbx.jit(function)
    start = time.process_time()
    compiled.lower(*args).as_text("asm")
    compiling = time.process_time() - start
    tracemalloc.start()
    compiled(*copy.deepcopy(args))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return compiling, min(call(compiled, args)[0] for _ in range(3)), peak


def growth(names):
    lines = []
    for name in names:
        scales = SMALL_SCALE, SCALE // 10, SCALE
        small, middle, large = (run.in_new_process(costs, name, scale) for scale in scales)
        ratios = (f"{x / y:.1f}×" for x, y in zip(large[1:], middle[1:], strict=True))
        lines.append([name, f"{small[0]:.2f}", f"{large[0]:.2f}", *ratios])
    heads = ["Program", "Compiling, s", "At 100× the scale", "Time at 10×", "Memory at 10×"]
    return report.markdown(heads, lines)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.loops", description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--later", action="store_true", help="those written after the tuning")
    parser.add_argument("--growth", action="store_true")
    options = parser.parse_args()
    later = later_loop_programs.__name__
    own = [f.__name__ for f in PROGRAMS if (f.__module__ == later) == options.later]
    print((growth if options.growth else speed)(options.names or own))


if __name__ == "__main__":
    main()
