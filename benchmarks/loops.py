"""Times programs written with Python's own loops: `python -m benchmarks.loops [NAME ...]`.

Each first result comes from a new process with an empty cache, and is checked against Python.
"""

import copy
import sys
import time

import numpy as np

from benchmarks import report, run
from benchmarks.loop_programs import PROGRAMS, lu_by_rows

SCALE = 10_000


def stencil(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


FULL_SIZE = {
    "lu_200": (lu_by_rows, PROGRAMS[lu_by_rows], 200**2),
    "stencil_10000": (stencil, lambda rng, n: (rng.random((64, 64)), n), 10_000),
}
CASES = {f.__name__: (f, arguments, SCALE) for f, arguments in PROGRAMS.items()} | FULL_SIZE


def timed(function, args):
    """The processor's seconds, and all that the call gives and leaves."""
    args = copy.deepcopy(args)
    start = time.process_time()
    result = function(*args)
    seconds = time.process_time() - start
    results = result if type(result) is tuple else [result]
    return seconds, [x for x in (*results, *args) if x is not None]


def assert_close(got, want):
    for x, y in zip(got, want, strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-9, atol=1e-11, strict=True)


def measure(name, factor):
    """The first call, the next and, at the usual scale, plain Python."""
    import nbx

    function, arguments, scale = CASES[name]
    args = arguments(np.random.default_rng(0), scale * factor)
    compiled = nbx.jit(function)
    (first, got), (second, _) = timed(compiled, args), timed(compiled, args)
    if factor > 1:
        return first, second
    plain, want = timed(function, args)
    assert_close(got, want)
    return first, second, plain


def main(names):
    lines = []
    for name in names or CASES:
        first, second, plain = run.in_new_process(measure, name, 1)
        seconds = [f"{first:.2f} s", f"{first - second:.2f} s", ""]
        if name not in FULL_SIZE:
            long_first, long_second = run.in_new_process(measure, name, 100)
            seconds[-1] = f"{long_first - long_second:.2f} s"
        lines.append([name, *seconds, *(f"{1000 * x:.2f} ms" for x in (second, plain))])
    heads = ["Program", "First result", "Compiling", "With 100× the trips", "Run", "Python"]
    print(report.markdown(heads, lines))


if __name__ == "__main__":
    main(sys.argv[1:])
