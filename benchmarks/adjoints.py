"""The time and memory of gradients through long loops: `python -m benchmarks.adjoints [NAME...]`.

Each figure comes from a process of its own. Memory is the peak resident size, less that after the
library was imported, and so includes the compiler.
"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import psutil

from benchmarks import report
from benchmarks.measure import peak_bytes


def reaction(u):
    """The inside of the next step of the Allen-Cahn equation."""
    centre = u[1:-1, 1:-1]
    around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
    return centre + 0.2 * (around - 4 * centre) + 0.001 * (centre - centre * centre * centre)


def stencil(steps, library, rng):
    def in_numpy(u):
        u = u.copy()
        for _ in range(steps):
            u[1:-1, 1:-1] = reaction(u)
        return (u * u).sum()

    def in_jax(u):
        u = library.lax.fori_loop(0, steps, lambda _, u: u.at[1:-1, 1:-1].set(reaction(u)), u)
        return (u * u).sum()

    return in_jax if library.__name__ == "jax" else in_numpy, [rng.uniform(-1, 1, (512, 512))]


def table(size, library, rng):
    def warping_distance(cost):
        best = np.full((size + 1, size + 1), np.inf)
        best[0, 0] = 0
        for i in range(size):
            for j in range(size):
                best[i + 1, j + 1] = cost[i, j] + min(best[i, j], best[i, j + 1], best[i + 1, j])
        return best[-1, -1]

    return warping_distance, [rng.random((size, size))]


def lookup(size, library, rng):
    def total(t, i):
        return library.vmap(lambda j: t[j] ** 2 if j % 2 else t[j])(i).sum()

    return total, [rng.random(size), rng.integers(size, size=size)]


CASES = {
    "stencil_100": (partial(stencil, 100), ["nbx", "jax"]),
    "stencil_5000": (partial(stencil, 5000), ["nbx"]),
    "table_1000": (partial(table, 1000), ["nbx"]),
    "table_2000": (partial(table, 2000), ["nbx"]),
    "lookup_10000": (partial(lookup, 10_000), ["nbx"]),
    "lookup_100000": (partial(lookup, 100_000), ["nbx"]),
}


def _least_time(function, args):
    times, end = [], time.perf_counter() + 0.5
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        np.asarray(function(*args))
        times.append(time.perf_counter() - start)
    return min(times)


def _measure(name, library_name):
    library = __import__(library_name)
    if library_name == "jax":
        library.config.update("jax_enable_x64", True)
    idle = psutil.Process().memory_info().rss
    loss, args = CASES[name][0](library, np.random.default_rng(0))
    gradient = _least_time(library.jit(library.grad(loss)), args)
    memory = peak_bytes() - idle
    return _least_time(library.jit(loss), args), gradient, memory


def main(names):
    lines = []
    for name in names or CASES:
        for library in CASES[name][1]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                try:
                    forward, gradient, memory = process.submit(_measure, name, library).result()
                except ModuleNotFoundError:
                    continue
            times = map(report.milliseconds, (forward, gradient))
            lines.append(
                [name, library, *times, f"{gradient / forward:.2f}×", f"{memory / 1e6:.0f}"]
            )
    print(report.markdown(["Workload", "Library", "Forward", "Gradient", "Cost", "MB"], lines))


if __name__ == "__main__":
    main(sys.argv[1:])
